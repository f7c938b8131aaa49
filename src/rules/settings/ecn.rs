//! Breaks in the ECN loop: `not_ect`, `sender_sets_ce`, `pause_without_ecn`, `ce_without_cnp` and `cnp_ignored`.

use super::SettingFault;
use crate::aggregate::Summed;
use crate::base::order::Order;
use crate::decode::Network;
use crate::episodes::Incident;
use crate::fabric::{Fabric, Flow};
use crate::measure::Measurements;
use crate::model::{Confidence, Kind, Severity};
use crate::observations::FlowFacts;
use crate::rules::draft::Proof;
use crate::rules::thresholds::{ALWAYS_MARKED, ALWAYS_MARKED_PACKETS, UNANSWERED_MARKS};
use crate::rules::{Draft, Shows};
use rustc_hash::{FxHashMap, FxHashSet};

fn lacks_ect(flow: &Flow) -> bool {
    flow.facts().any(|facts| facts.sent.traffic.not_ect * 2 > facts.sent.traffic.data_packets)
}

fn marks(flow: &Flow) -> u64 {
    flow.most(|facts| facts.sent.traffic.ce)
}

pub(super) fn not_ect(fabric: &Fabric, incidents: &[Summed]) -> Option<Draft> {
    let flows: Vec<&Flow> = fabric.flows.with_data().filter(|flow| lacks_ect(flow)).collect();
    // Where no queue grew, nothing was there to mark.
    let has_pauses = fabric.points.iter().any(|point| !point.pauses.is_empty());
    let lost_packets = flows.iter().any(|flow| flow.trouble().is_some_and(|(_, trouble)| trouble.losses.any()));
    let severity = if !incidents.is_empty() || has_pauses || lost_packets { Severity::Warning } else { Severity::Info };
    (!flows.is_empty())
        .then(|| Proof::of_flows(flows, Shows::NotEct).shows(Kind::NotEct, severity, Confidence::Proven, SettingFault::NotEct))
}

pub(super) fn sender_sets_ce(fabric: &Fabric) -> Option<Draft> {
    let at_source = |flow: &Flow| fabric.direction(flow.sightings[0].direction).tail().is_host;
    let marked = fabric.flows.with_data().filter(|flow| flow.sightings[0].ecn().is_some());
    let is_always_marked = |flow: &&Flow| {
        let (queue, facts) = (fabric.queue(flow.sightings[0].queue), &flow.sightings[0].facts);
        let from_the_start = || facts.ecn.as_ref().is_some_and(|ecn| ecn.ce.frames.first() == Some(&facts.sent.first_data));
        let (packets, marked) = (facts.sent.traffic.packets, facts.sent.traffic.ce);
        let throughout = packets >= ALWAYS_MARKED_PACKETS && marked as f64 >= packets as f64 * ALWAYS_MARKED;
        // Behind a full or paused link, a deep queue marks everything too.
        let no_queue_did_it = || at_source(flow) || queue.direction().full.is_empty() && queue.held.is_empty();
        facts.network == Network::Ip && throughout && from_the_start() && no_queue_did_it()
    };
    let flows: Vec<&Flow> = marked.filter(is_always_marked).collect();
    let confidence = if at_source(flows.first()?) { Confidence::Likely } else { Confidence::Possible };
    let proof = Proof { host: Some(flows[0].key.src), ..Proof::of_flows(flows, Shows::MarkedFromTheStart) };
    Some(proof.shows(Kind::SenderSetsCe, Severity::Warning, confidence, SettingFault::SenderSetsCe))
}

/// Flows whose marks reached a receiver that sent no CNP to anybody.
fn unanswered_marks(fabric: &Fabric) -> Vec<&Flow> {
    let by_sender = fabric.flows.chunk_by(|a, b| a.key.src == b.key.src);
    let responsive: FxHashSet<_> =
        by_sender.filter(|flows| flows.iter().any(|flow| flow.carried().cnps > 0)).map(|flows| flows[0].key.src).collect();
    let delivered = |facts: &FlowFacts| facts.network == Network::Ip && facts.ecn.as_ref().is_some_and(|ecn| ecn.ce_delivered);
    let mut flows: Vec<&Flow> =
        fabric.flows.iter().filter(|flow| !responsive.contains(&flow.key.dst) && flow.facts().any(delivered)).collect();
    let mut by_receiver: FxHashMap<_, u64> = FxHashMap::default();
    flows.iter().for_each(|flow| *by_receiver.entry(flow.key.dst).or_default() += marks(flow));
    flows.retain(|flow| by_receiver[&flow.key.dst] >= UNANSWERED_MARKS);
    flows
}

pub(super) fn ce_without_cnp(fabric: &Fabric) -> Option<Draft> {
    let flows = unanswered_marks(fabric);
    let mut proof = Proof { host: Some(flows.first()?.key.dst), ..Proof::default() };
    for flow in &flows {
        let marked = flow
            .sightings
            .iter()
            .rev()
            .filter_map(|seen| Some((seen.point, seen.facts.ecn.as_ref().filter(|ecn| ecn.ce.any())?)));
        marked.take(1).for_each(|(point, ecn)| proof.observe(point, &ecn.ce, Shows::Marked));
        proof.flows.push(flow.id);
    }
    let (receivers, marks) = (flows.iter().map(|flow| flow.key.dst).collect(), flows.into_iter().map(marks).sum());
    Some(proof.shows(Kind::CeWithoutCnp, Severity::Warning, Confidence::Likely, SettingFault::CeWithoutCnp { receivers, marks }))
}

pub(super) fn cnp_ignored(measured: &Measurements) -> Option<Draft> {
    let mut deaf: Vec<_> =
        measured.senders.iter().filter_map(|(host, sender)| Some((*host, sender.ignoring.as_ref()?))).collect();
    deaf.order_by(|(_, run)| std::cmp::Reverse(run.cnps.len()));
    let &(host, longest) = deaf.first()?;
    let mut proof = Proof { host: Some(host), point: Some(longest.point), ..Proof::default() };
    for (_, run) in &deaf {
        proof.span(run.window);
        proof.cite(run.cnps.first().into_iter().chain(run.cnps.last()).copied(), Shows::IgnoredCnp);
        proof.flows.extend(&run.flows);
    }
    let hosts = deaf.iter().map(|(host, _)| *host).collect();
    let fault = SettingFault::CnpIgnored { hosts, cnps: longest.cnps.len(), load: longest.load };
    Some(proof.shows(Kind::CnpIgnored, Severity::Warning, Confidence::Likely, fault))
}

/// Whether the flows over an incident's root had a mark or a CNP during it.
pub fn is_signalled(fabric: &Fabric, incident: &Incident) -> bool {
    let reach = incident.reach();
    let over_root = incident.tree.roots().flat_map(|root| fabric.queue(root).flows());
    let both_ways = over_root.flat_map(|(flow, _)| [Some(flow), fabric.flows.reverse_of(flow)]).flatten();
    both_ways.flat_map(|flow| &flow.sightings).filter(|seen| seen.facts.ecn.is_some()).any(|seen| {
        reach.iter().any(|window| fabric.history(seen).sum(*window, |load| f64::from(load.ce) + f64::from(load.cnps)) > 0.0)
    })
}

pub(super) fn pause_without_ecn(fabric: &Fabric, incidents: &[Summed]) -> Option<Draft> {
    // A host's pauses are none of ECN's business, and a paused link tells only if CNPs could be seen.
    let is_by_switch = |incident: &&Incident| match (incident.kind, incident.root(fabric)) {
        (Kind::Backpressure, root) => root.direction().opposite().has_rdma() && root.held.longest() < fabric.policy().storm,
        (kind, _) => kind.is_queue() && !incident.tree.spread().is_empty(),
    };
    let has_pause_frames = |incident: &&Incident| incident.tree.iter().any(|node| !fabric.queue(node.queue).is_inferred());
    let could_be_marked = |incident: &&Incident| incident.root(fabric).flows().any(|(flow, _)| flow.has_data && !lacks_ect(flow));
    let paused = incidents.iter().map(|summed| &summed.incident).filter(has_pause_frames).filter(is_by_switch);
    let silent = paused.filter(could_be_marked).filter(|incident| !is_signalled(fabric, incident));
    let incident = silent.max_by_key(|incident| (incident.kind.is_queue(), incident.windows.total()))?;
    let (root, root_is_seen) = (incident.root(fabric), incident.kind.is_queue());
    let paused = incident.tree.spread().first().filter(|_| root_is_seen).map_or(root, |node| fabric.queue(node.queue));
    let mut proof = Proof { point: Some(root.direction().point_id), window: Some(incident.hull()), ..Proof::default() };
    proof.cite(paused.held.touching(incident.hull()).iter().take(4).map(|span| span.frame), Shows::XoffWithoutMark);
    let (severity, confidence) =
        if root_is_seen { (Severity::Warning, Confidence::Proven) } else { (Severity::Info, Confidence::Possible) };
    Some(proof.shows(
        Kind::PauseWithoutEcn,
        severity,
        confidence,
        SettingFault::PauseWithoutEcn { paused: paused.direction_id, root_is_seen },
    ))
}
