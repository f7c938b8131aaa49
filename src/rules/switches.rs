//! The switches' own word, from sFlow: `switch_drops` and `port_errors`.

use super::draft::{Claim, Draft, Proof, Shows};
use crate::base::addr::Addr;
use crate::base::order::Order;
use crate::fabric::{Fabric, PointId};
use crate::model::{Confidence, Kind, Severity};
use crate::observations::{DroppedTraffic, SwitchFacts};
use rocescope_parsers::sflow::{COUNTER_NAMES, Notice};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A counter of a port, and how much it has counted.
pub struct Counted {
    pub agent: Addr,
    pub port: u32,
    pub counter: &'static str,
    pub amount: u64,
}

/// The largest come first in each list.
pub enum SwitchFault {
    Drops { places: Vec<((Addr, Notice), u64)>, shows_rdma: bool },
    PortErrors { counters: Vec<Counted>, rose: bool },
}

pub fn switches(fabric: &Fabric) -> impl Iterator<Item = (PointId, &SwitchFacts)> + Clone {
    fabric.points.with_ids().filter_map(|(id, point)| Some((id, point.switch.as_ref()?)))
}

/// Notices without a header count only where none shows RDMA.
fn drops(fabric: &Fabric) -> Option<Draft> {
    let all = switches(fabric).flat_map(|(point, switch)| switch.drops.iter().map(move |drop| (point, switch.agent, drop)));
    let shows_rdma = all.clone().any(|(.., drop)| drop.traffic.is_rdma());
    let counts = |traffic: DroppedTraffic| if shows_rdma { traffic.is_rdma() } else { traffic == DroppedTraffic::Unknown };
    let (mut proof, mut places) = (Proof::default(), BTreeMap::<_, u64>::new());
    for (point, agent, drop) in all.filter(|(.., drop)| counts(drop.traffic)) {
        *places.entry((agent, drop.notice)).or_default() += drop.notices.count;
        proof.observe(point, &drop.notices, Shows::DropNotice);
        if let DroppedTraffic::Rdma(key) = drop.traffic {
            proof.flows.extend(fabric.flows.find(key).map(|flow| flow.id));
        }
    }
    proof.point?;
    let mut places: Vec<_> = places.into_iter().collect();
    places.order_by(|(_, notices)| Reverse(*notices));
    let (severity, confidence) =
        if shows_rdma { (Severity::Critical, Confidence::Proven) } else { (Severity::Warning, Confidence::Possible) };
    Some(proof.shows(Kind::SwitchDrops, severity, confidence, Claim::Switch(SwitchFault::Drops { places, shows_rdma })))
}

/// With `rose`, the counters that rose during the capture. Without, those that were read once and are not zero.
fn port_errors(fabric: &Fabric, rose: bool) -> Option<Draft> {
    let (mut proof, mut counters) = (Proof::default(), Vec::new());
    for (point, switch) in switches(fabric) {
        for port in switch.ports.iter().filter(|port| rose || port.samples.count == 1) {
            let amounts = if rose { port.rises } else { port.last.map(|value| value.unwrap_or(0).into()) };
            for (counter, amount) in COUNTER_NAMES.into_iter().zip(amounts).filter(|(_, amount)| *amount > 0) {
                counters.push(Counted { agent: switch.agent, port: port.port, counter, amount });
                proof.observe(point, &port.samples, Shows::PortCounters);
            }
        }
    }
    proof.point?;
    counters.order_by(|counted| Reverse(counted.amount));
    let severity = if rose { Severity::Warning } else { Severity::Info };
    Some(proof.shows(Kind::PortErrors, severity, Confidence::Proven, Claim::Switch(SwitchFault::PortErrors { counters, rose })))
}

pub(super) fn findings(fabric: &Fabric) -> impl Iterator<Item = Draft> {
    drops(fabric).into_iter().chain(port_errors(fabric, true).or_else(|| port_errors(fabric, false)))
}
