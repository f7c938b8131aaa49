//! `path_imbalance`: one link is busy while an equally good one from the same switch has room.

use crate::base::order::Order;
use crate::base::time::Nanos;
use crate::episodes::Incident;
use crate::fabric::{Direction, DirectionId, Fabric, Flow, NodeId, Sighting};
use crate::model::{Confidence, Kind, Severity};
use crate::rules::draft::Proof;
use crate::rules::thresholds::{BUSY_LINK, IMBALANCE, LASTING_OVERLOAD};
use crate::rules::{Claim, Draft, Shows};
use petgraph::graphmap::UnGraphMap;
use std::collections::BTreeMap;

/// Two links out of one switch, each with the share of its speed that it carried.
pub struct Imbalance {
    pub busy: (DirectionId, f64),
    pub spare: (DirectionId, f64),
}

type Switches = UnGraphMap<NodeId, ()>;

/// The other links from the same switch that are as near to where the heaviest flow is going.
fn alternatives<'a>(fabric: &'a Fabric, switches: &Switches, busy: Direction<'a>, heaviest: &Flow) -> Vec<Direction<'a>> {
    let head = |id: DirectionId| fabric.direction(id.opposite()).tail_id;
    let onward =
        heaviest.sightings.iter().rev().map(|sighting| head(sighting.direction)).find(|node| switches.contains_node(*node));
    let distances = petgraph::algo::dijkstra(switches, onward.unwrap_or(head(busy.id)), None, |_| 1);
    let is_as_good = |other: &&DirectionId| {
        fabric.direction(**other).point_id != busy.point_id
            && distances.get(&head(**other)).is_some_and(|distance| Some(distance) == distances.get(&head(busy.id)))
    };
    busy.tail().exits.iter().filter(is_as_good).map(|id| fabric.direction(*id)).collect()
}

fn finding(fabric: &Fabric, switches: &Switches, busy: Direction<'_>, overload: Option<&Incident>) -> Option<Draft> {
    let windows = overload.map_or_else(|| vec![fabric.window].into(), |incident| incident.windows.clone());
    let load = Some(busy).filter(|busy| !busy.is_speed_a_guess)?.load_in(&windows).filter(|load| *load >= BUSY_LINK)?;
    let bytes =
        |seen: &Sighting| windows.iter().map(|window| fabric.history(seen).sum(*window, |load| load.wire as f64)).sum::<f64>();
    let mut flows: Vec<(f64, &Flow)> =
        busy.flows().map(|(flow, seen)| (bytes(seen), flow)).filter(|(bytes, _)| *bytes >= 1.0).collect();
    flows.order_with(|a, b| b.0.total_cmp(&a.0));
    // One flow cannot be split.
    let [(_, heaviest), _, ..] = flows[..] else { return None };
    let is_free = |other: &Direction<'_>| other.queues().all(|queue| queue.held.covered_in_all(&windows) == Nanos::ZERO);
    let others = alternatives(fabric, switches, busy, heaviest).into_iter().filter(is_free);
    let idlest = others.filter_map(|other| Some((other.id, other.load_in(&windows)?))).min_by(|a, b| a.1.total_cmp(&b.1));
    let spare = idlest.filter(|(_, spare)| *spare < load * IMBALANCE)?;
    let proof = Proof::of_flows(flows.into_iter().map(|(_, flow)| flow), Shows::FlowOnBusyLink);
    let proof = Proof { point: Some(busy.point_id), window: windows.hull(), ..proof };
    let severity = if overload.is_some() { Severity::Warning } else { Severity::Info };
    Some(proof.shows(
        Kind::PathImbalance,
        severity,
        Confidence::Likely,
        Claim::Imbalance(Imbalance { busy: (busy.id, load), spare }),
    ))
}

/// One switch gives one finding.
pub(in crate::rules) fn path_imbalance<'a>(fabric: &Fabric, incidents: impl Iterator<Item = &'a Incident>) -> Vec<Draft> {
    let trunks = fabric.directions().filter(|direction| !direction.tail().is_host && !direction.head().is_host);
    let switches: Switches = trunks.clone().map(|trunk| (trunk.tail_id, trunk.opposite().tail_id)).collect();
    let mut overloads: BTreeMap<DirectionId, &Incident> = BTreeMap::new();
    for incident in
        incidents.filter(|incident| incident.kind == Kind::LinkOverload && incident.windows.total() >= LASTING_OVERLOAD)
    {
        incident.tree.roots().for_each(|root| _ = overloads.entry(fabric.queue(root).direction_id).or_insert(incident));
    }
    let mut by_switch: BTreeMap<NodeId, Draft> = BTreeMap::new();
    for busy in trunks.filter(|trunk| trunk.tail().exits.len() > 1) {
        if !by_switch.contains_key(&busy.tail_id) {
            by_switch
                .extend(finding(fabric, &switches, busy, overloads.get(&busy.id).copied()).map(|draft| (busy.tail_id, draft)));
        }
    }
    by_switch.into_values().collect()
}
