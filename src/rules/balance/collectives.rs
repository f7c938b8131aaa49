//! Finds the hosts of a collective among other traffic: they pass messages of one size round a cycle.

use crate::base::addr::Addr;
use crate::base::intervals::Intervals;
use crate::base::order::Order;
use crate::base::time::{Nanos, Window};
use crate::fabric::{Fabric, Flow, Sighting};
use crate::rules::thresholds::{COLLECTIVE_HOSTS, ROUNDS};
use petgraph::graphmap::DiGraphMap;
use std::collections::BTreeMap;

/// Bursts of one host this close together are one step.
pub(super) const STEP_GAP: Nanos = Nanos::micros(2);
/// The mean message sizes of a collective's flows differ by no more than a mirror's loss and the capture's edges.
const SAME_SIZE: f64 = 1.1;
/// Smaller messages are control traffic, such as NCCL's clear-to-send, which has a rhythm of its own.
const CONTROL_BYTES: f64 = 512.0;

/// One host of a collective.
pub(super) struct Rank<'a> {
    pub host: Addr,
    /// Those that it sends.
    pub flows: Vec<&'a Flow>,
    pub sent: Intervals,
    pub received: Intervals,
}

fn message_size(fabric: &Fabric, flow: &Flow) -> f64 {
    let facts = &flow.fullest().facts;
    let reads = fabric.flows.reverse_of(flow).map_or(0, |reverse| reverse.fullest().facts.sent.messages.read);
    facts.sent.traffic.payload_bytes as f64 / (facts.sent.messages.send + facts.sent.messages.write + reads).max(1) as f64
}

/// The flows all have both ends among the hosts of one collective.
fn ranks<'a>(flows: &[&'a Flow]) -> Vec<Rank<'a>> {
    let ends = |flow: &'a Flow| [flow.tracked().next(), flow.tracked().next_back()].map(|end| end.unwrap_or(flow.fullest()));
    let cut_at = |seen: &Sighting| seen.facts.sent.bursts.last().filter(|_| seen.facts.sent.bursts_cut).map(|last| last.start);
    let known_until = flows.iter().flat_map(|flow| ends(flow)).filter_map(cut_at).min().unwrap_or(Nanos::LATEST);
    let mut hosts: BTreeMap<Addr, [Vec<&Flow>; 2]> = BTreeMap::new();
    for flow in flows {
        hosts.entry(flow.key.src).or_default()[0].push(flow);
        hosts.entry(flow.key.dst).or_default()[1].push(flow);
    }
    let steps = |flows: &[&'a Flow], end: usize| {
        let bursts = flows.iter().flat_map(|flow| &ends(flow)[end].facts.sent.bursts).copied();
        Intervals::joined(bursts.filter(|burst: &Window| burst.end <= known_until), STEP_GAP)
    };
    let rank = |(host, [sends, receives]): (Addr, [Vec<&'a Flow>; 2])| Rank {
        host,
        sent: steps(&sends, 0),
        received: steps(&receives, 1),
        flows: sends,
    };
    hosts.into_iter().map(rank).collect()
}

/// The sets of flows in which each host can reach every other.
fn cycles<'a>(flows: &[(f64, &'a Flow)]) -> Vec<Vec<&'a Flow>> {
    let sends_to: DiGraphMap<Addr, ()> = flows.iter().map(|(_, flow)| (flow.key.src, flow.key.dst)).collect();
    let groups = petgraph::algo::kosaraju_scc(&sends_to).into_iter().filter(|hosts| hosts.len() >= COLLECTIVE_HOSTS);
    let group_of: BTreeMap<Addr, usize> =
        groups.enumerate().flat_map(|(at, hosts)| hosts.into_iter().map(move |host| (host, at))).collect();
    let mut members: BTreeMap<usize, Vec<&Flow>> = BTreeMap::new();
    for (_, flow) in flows {
        if let Some(group) = group_of.get(&flow.key.src).filter(|group| group_of.get(&flow.key.dst) == Some(group)) {
            members.entry(*group).or_default().push(flow);
        }
    }
    members.into_values().collect()
}

pub(super) fn find(fabric: &Fabric) -> Vec<Vec<Rank<'_>>> {
    let repeating = fabric.flows.with_data().filter(|flow| flow.facts().any(|facts| facts.sent.bursts.len() >= ROUNDS));
    let mut flows: Vec<(f64, &Flow)> =
        repeating.map(|flow| (message_size(fabric, flow), flow)).filter(|(size, _)| *size > CONTROL_BYTES).collect();
    flows.order_with(|a, b| a.0.total_cmp(&b.0));
    flows.chunk_by(|a, b| b.0 <= a.0 * SAME_SIZE).flat_map(cycles).map(|flows| ranks(&flows)).collect()
}
