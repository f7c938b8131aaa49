//! Each incident's culprits over all its episodes, and their shares by host, job or rack.

use super::Summed;
use super::table::{Summary, floats, group_by, integers, join, largest_first, table, texts};
use crate::base::ids::Id;
use crate::base::order::Order;
use crate::config::Inventory;
use crate::episodes::Incident;
use crate::fabric::{Fabric, FlowId};
use crate::model::{Blame, Name};
use polars_core::prelude::{ChunkCompareIneq, DataFrame, PolarsResult};
use rustc_hash::FxHashSet;

pub struct CulpritSum {
    pub flow: FlowId,
    /// The wire bytes that it put on the root, and their share of all.
    pub wire: f64,
    pub share: f64,
}

/// One key for a flow in an incident.
fn key(incident: usize, flow: FlowId) -> u64 {
    (incident as u64) << 32 | flow.index() as u64
}

/// A row for each flow in each episode.
fn shares(incidents: &[Summed]) -> PolarsResult<DataFrame> {
    let mut rows = Vec::new();
    for (at, summed) in incidents.iter().enumerate() {
        let episodes = || summed.incident.episodes.iter().filter_map(|episode| episode.shares.as_ref());
        let total = episodes().map(|shares| shares.total).sum::<f64>().max(1.0);
        let culprits: FxHashSet<FlowId> = summed.incident.culprits().collect();
        rows.extend(episodes().flat_map(|shares| &shares.flows).map(|share| (at, share, total, culprits.contains(&share.flow))));
    }
    table!(rows, |(at, own, total, is_culprit)|
        key: key(*at, own.flow), incident: *at, flow: own.flow, wire: own.wire, share: own.wire / total, blamed: u8::from(*is_culprit),
    )
}

/// What a column of the inventory says of a flow's sender at the time of an incident.
pub(super) fn sender_in(fabric: &Fabric, incident: &Incident, flow: FlowId, column: usize) -> Name {
    let src = fabric.flows[flow].key.src;
    if column == 0 {
        return fabric.names.host(src);
    }
    // Packets do not say which of a host's jobs sent them.
    let names = fabric.knowledge.inventory.values(src, column, fabric.since_epoch(incident.hull()));
    if names.is_empty() { Inventory::NOT_LISTED.into() } else { names.join(" or ").into() }
}

/// A row for each culprit and each column of the inventory.
fn senders(fabric: &Fabric, incidents: &[Summed]) -> PolarsResult<DataFrame> {
    let mut rows = Vec::new();
    for (at, summed) in incidents.iter().enumerate() {
        let name = |flow: FlowId, column: usize| sender_in(fabric, &summed.incident, flow, column);
        for column in 0..fabric.knowledge.inventory.columns.len().max(1) {
            rows.extend(summed.culprits.iter().map(|culprit| (at, culprit.flow, column, name(culprit.flow, column))));
        }
    }
    table!(rows, |(at, flow, column, name)| key: key(*at, *flow), column: *column, name: name)
}

pub(super) fn add(fabric: &Fabric, incidents: &mut [Summed]) -> PolarsResult<()> {
    let sums = [("wire", Summary::Sum, "wire"), ("share", Summary::Sum, "share"), ("blamed", Summary::Sum, "blamed")];
    let whose = ["incident", "flow"].map(|name| (name, Summary::First, name));
    let by_flow = group_by(&shares(incidents)?, &["key"], &[&whose[..], &sums].concat())?;
    let culprits = largest_first(&by_flow.filter(&by_flow.column("blamed")?.i64()?.gt(0))?, "wire")?;
    let amounts = floats(&culprits, "wire")?.into_iter().zip(floats(&culprits, "share")?);
    for ([at, flow], (wire, share)) in integers(&culprits, ["incident", "flow"])?.into_iter().zip(amounts) {
        incidents[at as usize].culprits.push(CulpritSum { flow: FlowId::from_index(flow as usize), wire, share });
    }

    let senders = senders(fabric, incidents)?;
    let blame =
        group_by(&join(&culprits, &senders, "key")?, &["incident", "column", "name"], &[("share", Summary::Sum, "share")])?;
    let blame = largest_first(&blame, "share")?;
    let named = texts(&blame, "name")?.into_iter().zip(floats(&blame, "share")?);
    let mut rows: Vec<_> = integers(&blame, ["incident", "column"])?.into_iter().zip(named).collect();
    rows.order_by(|(key, _)| *key);
    for ([at, column], (name, share)) in rows {
        let by = fabric.knowledge.inventory.column(column as usize);
        incidents[at as usize].blame.push(Blame { by: by.into(), name: name.unwrap_or_default(), share });
    }
    Ok(())
}
