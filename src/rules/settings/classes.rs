//! Traffic in the wrong class: `class_mismatch` and `cnp_in_data_class`.

use super::SettingFault;
use crate::base::addr::Addr;
use crate::base::order::Order;
use crate::base::priority_bits;
use crate::decode::Network;
use crate::fabric::{FLOWS_AT_ONCE, Fabric, Flow, FlowId, PointId};
use crate::model::{Confidence, Kind, Severity};
use crate::observations::Ecn;
use crate::rules::draft::{Draft, Proof, Shows};
use crate::rules::thresholds::{CONTROL_WRITE, CONTROL_WRITES_PER_MESSAGE};
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use std::collections::{BTreeMap, BTreeSet};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Mismatch {
    /// A tunnel's header has another DSCP than the packet inside.
    Overlay {
        inner: u8,
        outer: u8,
        point: PointId,
    },
    Remarked {
        old: u8,
        new: u8,
        from: PointId,
        to: PointId,
    },
    /// Each DSCP with the number of flows on it.
    SeveralClasses {
        ends: [Addr; 2],
        classes: Vec<(u8, usize)>,
    },
    /// Data with one DSCP has several VLAN priorities, a bit for each.
    SeveralPriorities {
        point: PointId,
        dscp: u8,
        priorities: u8,
    },
}

type ByClass<'a> = BTreeMap<u8, Vec<&'a Flow>>;

fn has_routable_data(flow: &Flow) -> bool {
    flow.has_data && flow.fullest().facts.network == Network::Ip && flow.fullest().facts.sent.traffic.data_packets > 0
}

fn has_small_writes_alone(flow: &Flow) -> bool {
    let (facts, made) = (&flow.fullest().facts, flow.fullest().facts.sent.messages);
    made.write > 0 && made.send + made.read == 0 && facts.sent.traffic.payload_bytes <= made.write * CONTROL_WRITE
}

/// The flows with data that routers may class, in the order of their two hosts.
fn by_ends(fabric: &Fabric) -> Vec<&Flow> {
    let mut host_pairs: Vec<&[Flow]> = fabric.flows.by_host_pair().collect();
    host_pairs.order_by(|flows| flows[0].ends());
    host_pairs.into_iter().flatten().filter(|flow| has_routable_data(flow)).collect()
}

/// Flows that only tell their peer where to put bulk data, as NCCL's FIFO does. They may have a class of their own.
pub fn control_flows(fabric: &Fabric) -> FxHashSet<FlowId> {
    let mut control = FxHashSet::default();
    if !fabric.flows.with_data().any(has_small_writes_alone) {
        return control;
    }
    for between in by_ends(fabric).chunk_by(|a, b| a.ends() == b.ends()) {
        let (small, bulk): (Vec<&Flow>, Vec<&Flow>) = between.iter().partition(|flow| has_small_writes_alone(flow));
        let messages = |flows: &[&Flow]| {
            flows.iter().map(|flow| flow.fullest().facts.sent.messages).map(|made| made.send + made.write).sum::<u64>()
        };
        if messages(&small) <= messages(&bulk) * CONTROL_WRITES_PER_MESSAGE {
            control.extend(small.iter().map(|flow| flow.id));
        }
    }
    control
}

/// The first place where a flow's DSCP changes.
fn remarking(flow: &Flow) -> Option<Mismatch> {
    flow.sightings.iter().filter(|here| here.previous.is_some() || here.facts.outer.is_some()).find_map(|here| {
        let new = here.facts.dscp()?;
        // A tunnel that gives unclassed packets a class is set up to do so.
        if let Some(inner) =
            here.facts.outer.as_ref().and_then(|outer| outer.inner_dscp).filter(|inner| ![0, new].contains(inner))
        {
            return Some(Mismatch::Overlay { inner, outer: new, point: here.point });
        }
        let before = flow.before(here)?;
        let old = before.facts.dscp()?;
        (old != new).then_some(Mismatch::Remarked { old, new, from: before.point, to: here.point })
    })
}

fn cite_rarest_first(proof: &mut Proof, by_class: ByClass<'_>, shows: fn(u8) -> Shows) {
    let mut rarest_first: Vec<_> = by_class.into_iter().collect();
    rarest_first.order_by(|(_, flows)| flows.len());
    rarest_first.into_iter().for_each(|(class, flows)| proof.observe_flows(flows, shows(class)));
}

/// Flows whose VLAN priorities should agree.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Peers {
    /// Pauses show that the priority matters on this link.
    OnPausedLink,
    Between([Addr; 2]),
}

fn priority_mismatches(fabric: &Fabric, flows: &[&Flow], proof: &mut Proof) -> Vec<Mismatch> {
    let mut groups: BTreeMap<(PointId, u8, Peers), ByClass<'_>> = BTreeMap::new();
    for (flow, seen) in flows.iter().flat_map(|flow| flow.tracked().map(move |seen| (*flow, seen))) {
        let lane = fabric.lane(seen);
        let Some(priority) = lane.tag else { continue };
        let is_paused = fabric.direction(seen.direction).pauses().any(|(_, pause)| pause.priority.is_some());
        let peers = if is_paused { Peers::OnPausedLink } else { Peers::Between(flow.ends()) };
        groups.entry((seen.point, lane.dscp, peers)).or_default().entry(priority).or_default().push(flow);
    }
    let mismatch = |((point, dscp, _), by_priority): ((PointId, u8, Peers), ByClass<'_>)| {
        let priorities = priority_bits(by_priority.keys().copied());
        cite_rarest_first(proof, by_priority, Shows::DataOnPriority);
        Mismatch::SeveralPriorities { point, dscp, priorities }
    };
    groups.into_iter().filter(|(_, by_priority)| by_priority.len() > 1).map(mismatch).collect()
}

/// Separate connections, each with a class that somebody set, may be two applications that send opposite ways.
fn directions_should_agree(fabric: &Fabric, between: &[&Flow], control: &FxHashSet<FlowId>) -> bool {
    let is_two_way =
        |flow: &Flow| fabric.flows.reverse_of(flow).is_some_and(|back| has_routable_data(back) && !control.contains(&back.id));
    between.iter().any(|flow| is_two_way(flow) || flow.sightings[0].facts.dscp() == Some(0))
}

fn dscp_mismatch(between: &[&Flow], proof: &mut Proof) -> Option<Mismatch> {
    let mut by_class = ByClass::new();
    for flow in between {
        flow.sightings[0].facts.sent.classes.iter().for_each(|(dscp, _)| by_class.entry(*dscp).or_default().push(flow));
    }
    (by_class.len() > 1).then(|| {
        let classes = by_class.iter().map(|(dscp, flows)| (*dscp, flows.len())).collect();
        cite_rarest_first(proof, by_class, Shows::DataOnDscp);
        Mismatch::SeveralClasses { ends: between[0].ends(), classes }
    })
}

pub(super) fn mismatch(fabric: &Fabric) -> Option<Draft> {
    let (mut proof, mut mismatches) = (Proof::default(), BTreeSet::new());
    let (mut flows, control) = rayon::join(|| by_ends(fabric), || control_flows(fabric));
    for (flow, mismatch) in flows.iter().filter_map(|flow| Some((*flow, remarking(flow)?))) {
        mismatches.insert(mismatch);
        proof.observe_flows([flow], Shows::Remarked);
    }
    flows.retain(|flow| !control.contains(&flow.id));
    for between in flows.chunk_by(|a, b| a.ends() == b.ends()) {
        let both_ways = directions_should_agree(fabric, between, &control);
        let alike = between.chunk_by(|a, b| both_ways || a.key.src == b.key.src);
        mismatches.extend(alike.filter_map(|flows| dscp_mismatch(flows, &mut proof)));
    }
    mismatches.extend(priority_mismatches(fabric, &flows, &mut proof));
    let found = !mismatches.is_empty();
    found
        .then(|| proof.shows(Kind::ClassMismatch, Severity::Warning, Confidence::Proven, SettingFault::ClassMismatch(mismatches)))
}

/// The flow that `back` answers, and the first point at which its CNPs are in the class of that flow's data.
fn cnps_beside_their_data<'a>(fabric: &'a Fabric, back: &'a Flow) -> Option<(&'a Flow, PointId, &'a Ecn)> {
    back.tracked().find_map(|seen| {
        let ecn = seen.ecn().filter(|ecn| ecn.cnps.any())?;
        let data = fabric.flows.reverse_of(back)?;
        let here = data.at(seen.point)?;
        let shares_class = (Some(ecn.cnp_dscp), ecn.cnp_priority) == (here.facts.dscp(), fabric.lane(here).tag);
        (shares_class && has_routable_data(data) && !has_small_writes_alone(data)).then_some((data, seen.point, ecn))
    })
}

pub(super) fn cnp_in_data_class(fabric: &Fabric) -> Option<Draft> {
    let (mut proof, mut shared) = (Proof::default(), None);
    let all = fabric.flows.par_iter().with_min_len(FLOWS_AT_ONCE);
    for (data, point, ecn) in all.filter_map(|back| cnps_beside_their_data(fabric, back)).collect::<Vec<_>>() {
        proof.observe(point, &ecn.cnps, Shows::CnpOnDscp(ecn.cnp_dscp));
        proof.host.get_or_insert(data.key.dst);
        proof.flows.push(data.id);
        shared.get_or_insert(ecn.cnp_dscp);
    }
    Some(proof.shows(Kind::CnpInDataClass, Severity::Warning, Confidence::Proven, SettingFault::CnpInDataClass { dscp: shared? }))
}
