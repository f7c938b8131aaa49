//! Rows for what switches report through sFlow and LLDP.

use crate::base::order::Order;
use crate::fabric::Fabric;
use crate::model::{Application, DropRow, NeighbourRow, SwitchPortRow};
use crate::observations::{DropFacts, DroppedTraffic};
use crate::rules::switches::switches;
use rocescope_parsers::lldp::AppPriority;
use rocescope_parsers::sflow::{COUNTER_NAMES, reason_name};
use std::collections::BTreeMap;

pub(super) fn drops(fabric: &Fabric) -> Vec<DropRow> {
    let mut places: BTreeMap<_, Vec<&DropFacts>> = BTreeMap::new();
    for (_, switch) in switches(fabric) {
        switch.drops.iter().for_each(|drop| places.entry((switch.agent, drop.notice)).or_default().push(drop));
    }
    let flow =
        |drop: &&DropFacts| if let DroppedTraffic::Rdma(key) = drop.traffic { fabric.flows.find(key)?.number } else { None };
    let rows = places.into_iter().map(|((agent, notice), drops)| DropRow {
        agent: agent.to_string().into(),
        in_port: notice.in_port,
        out_port: notice.out_port,
        queue: notice.queue,
        reason: reason_name(notice.reason),
        notices: drops.iter().map(|drop| drop.notices.count).sum(),
        rdma_notices: drops.iter().filter(|drop| drop.traffic.is_rdma()).map(|drop| drop.notices.count).sum(),
        flows: drops.iter().filter_map(flow).collect(),
    });
    let mut rows: Vec<DropRow> = rows.collect();
    rows.order_by(|row| std::cmp::Reverse((row.rdma_notices, row.notices)));
    rows
}

pub(super) fn ports(fabric: &Fabric) -> Vec<SwitchPortRow> {
    let mut rows = Vec::new();
    for (agent, port) in switches(fabric).flat_map(|(_, switch)| switch.ports.iter().map(|port| (switch.agent, port))) {
        for ((counter, value), rise) in COUNTER_NAMES.into_iter().zip(port.last).zip(port.rises) {
            let Some(value) = value.filter(|value| *value > 0 || rise > 0) else { continue };
            let rise = (port.samples.count > 1).then_some(rise);
            rows.push(SwitchPortRow { agent: agent.to_string().into(), port: port.port, counter: counter.into(), value, rise });
        }
    }
    rows.order_by(|row| std::cmp::Reverse(row.rise));
    rows
}

fn application(AppPriority { selector, protocol, priority }: AppPriority) -> Application {
    let traffic = match selector {
        1 => format!("ethertype {protocol:#06x}"),
        2 => format!("TCP {protocol}"),
        3 => format!("UDP {protocol}"),
        5 => format!("DSCP {protocol}"),
        _ => format!("port {protocol}"),
    };
    Application { traffic, priority }
}

pub(super) fn neighbours(fabric: &Fabric) -> Vec<NeighbourRow> {
    let all = fabric.points.iter().flat_map(|point| point.neighbours.iter().map(move |end| (point, end)));
    let rows = all.map(|(point, end)| NeighbourRow {
        point: point.name.clone(),
        mac: end.mac.to_string(),
        system: end.system.clone(),
        port: end.port.clone(),
        pfc_priorities: end.dcbx.pfc.map(|pfc| (0..8).filter(|priority| pfc.enabled >> priority & 1 == 1).collect()),
        willing: end.dcbx.pfc.map(|pfc| pfc.willing),
        ets_percent: end.dcbx.ets.iter().flat_map(|ets| ets.percent_of_class).collect(),
        applications: end.dcbx.apps.iter().copied().map(application).collect(),
    });
    rows.collect()
}
