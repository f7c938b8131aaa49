//! The time that victims lost, by flow, by sending host and by each further column of the inventory.

use super::Summed;
use super::culprits::sender_in;
use super::table::{Summary, group_by, integers, largest_first, table, texts};
use crate::base::order::Order;
use crate::base::time::Nanos;
use crate::fabric::{Fabric, Flow};
use crate::model::{Cost, FlowNumber, Impact, Name, end_label, flow_label};
use polars_core::prelude::PolarsResult;
use rustc_hash::FxHashMap;

/// What one incident cost one flow, under one of that flow's names.
struct Loss {
    /// 0 for the flow itself, and then the inventory's columns.
    level: usize,
    name: Name,
    /// Tells flows of one name apart at level 0, and is 0 above it.
    own: FlowNumber,
    flow: FlowNumber,
    finding: u32,
    lost: Nanos,
}

fn losses<'a>(
    fabric: &Fabric,
    incidents: impl Iterator<Item = (u32, &'a Summed)>,
    is_listed: impl Fn(FlowNumber) -> bool,
) -> Vec<Loss> {
    let mut losses = Vec::new();
    for (finding, summed) in incidents {
        for victim in &summed.victims {
            let Flow { number, key, .. } = fabric.flows[victim.flow];
            let Some(flow) = number.filter(|number| is_listed(*number)) else { continue };
            let loss = |level, name, own| Loss { level, name, own, flow, finding, lost: victim.lost };
            let ends = [key.src, key.dst].map(|end| end_label(&fabric.names.host(end), &fabric.names.address(end)));
            losses.push(loss(0, flow_label(&ends, key.dst_qpn.0).into(), flow));
            let columns = 0..fabric.knowledge.inventory.columns.len().max(1);
            losses.extend(columns.map(|column| loss(column + 1, sender_in(fabric, &summed.incident, victim.flow, column), 0)));
        }
    }
    losses
}

/// Each incident comes with its finding's id. Only listed flows count. The greatest loss comes first at each level.
pub fn impact<'a>(
    fabric: &Fabric,
    incidents: impl Iterator<Item = (u32, &'a Summed)>,
    is_listed: impl Fn(FlowNumber) -> bool,
) -> PolarsResult<Vec<Impact>> {
    const LOST: (&str, Summary, &str) = ("lost", Summary::Sum, "lost");
    let losses = losses(fabric, incidents, is_listed);
    let losses = table!(losses, |l| level: l.level, name: &l.name, own: l.own, flow: l.flow, finding: l.finding, lost: l.lost)?;
    let by_flow = group_by(&losses, &["level", "name", "own", "flow"], &[LOST])?;
    let totals = group_by(
        &by_flow,
        &["level", "name", "own"],
        &[LOST, ("worst", Summary::Max, "lost"), ("flows", Summary::Count, "lost")],
    )?;
    let totals = largest_first(&totals, "lost")?;
    let by_finding = largest_first(&group_by(&losses, &["level", "name", "own", "finding"], &[LOST])?, "lost")?;

    let mut costs: FxHashMap<_, Vec<Cost>> = FxHashMap::default();
    for ([level, own, finding, lost], name) in
        integers(&by_finding, ["level", "own", "finding", "lost"])?.into_iter().zip(texts(&by_finding, "name")?)
    {
        costs.entry((level, own, name)).or_default().push(Cost { finding: finding as u32, lost_ns: Nanos(lost) });
    }
    let mut rows: Vec<_> =
        integers(&totals, ["level", "own", "flows", "lost", "worst"])?.into_iter().zip(texts(&totals, "name")?).collect();
    rows.order_by(|([level, ..], _)| *level);
    let row = |([level, own, flows, lost, worst], name): ([i64; 5], Option<String>)| Impact {
        by: (level as usize).checked_sub(1).map_or("flow", |column| fabric.knowledge.inventory.column(column)).into(),
        costs: costs.remove(&(level, own, name.clone())).unwrap_or_default(),
        name: name.unwrap_or_default(),
        flow: (level == 0).then_some(own as FlowNumber),
        flows: flows.cast_unsigned(),
        lost_ns: Nanos(lost),
        worst_flow_ns: Nanos(worst),
    };
    Ok(rows.into_iter().map(row).collect())
}
