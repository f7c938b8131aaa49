//! Pairs the directions of a queue pair whose answers return over another captured link, as on a bond.

use super::flows::{Flow, FlowId, Flows, Sighting};
use super::points::PointId;
use crate::base::addr::Addr;
use crate::base::ids::IdVec;
use crate::base::time::Nanos;
use crate::observations::{PointFacts, Station};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A PSN that this many queue pairs of two hosts share tells nothing.
const COMMON: usize = 64;
/// Two files whose shortest round trip is longer than this have different clocks.
const PLAUSIBLE_ROUND_TRIP: Nanos = Nanos::millis(1);

/// By the answers' source, destination and PSN.
type Answerers = FxHashMap<(Addr, Addr, u32), Vec<FlowId>>;

fn asking(flow: &Flow) -> Option<usize> {
    flow.sightings.iter().position(|seen| !seen.facts.sent.asked.is_empty())
}

/// The sighting nearest the requester.
fn answering(flow: &Flow) -> Option<&Sighting> {
    flow.sightings.iter().rev().find(|seen| !seen.facts.answered.is_empty())
}

/// The one direction that answers more of a flow's PSNs than any other. Many NICs use one UDP port both ways, which breaks a tie.
fn partner(flows: &Flows, flow: &Flow, answerers: &Answerers) -> Option<FlowId> {
    let asks = &flow.sightings[asking(flow)?];
    let mut votes: BTreeMap<FlowId, usize> = BTreeMap::new();
    for (psn, _) in &asks.facts.sent.asked.0 {
        let candidates = answerers.get(&(flow.key.dst, flow.key.src, *psn)).filter(|all| all.len() < COMMON);
        candidates.into_iter().flatten().for_each(|id| *votes.entry(*id).or_default() += 1);
    }
    let rank = |(id, votes): (FlowId, usize)| {
        let answers = answering(&flows[id]).filter(|answers| answers.point != asks.point)?;
        Some(((answers.facts.src_port == asks.facts.src_port, votes), id))
    };
    let mut ranked: Vec<_> = votes.into_iter().filter_map(rank).collect();
    ranked.sort_unstable();
    let ((shares_port, votes), best) = ranked.pop()?;
    // Queue pairs that began at the same PSN get about as many votes as the right one.
    let has_rival = ranked.last().is_some_and(|(rival, _)| rival.0 == shares_port && rival.1 * 2 > votes);
    (!has_rival).then_some(best)
}

fn round_trips(points: &IdVec<PointId, PointFacts>, asks: &Sighting, answers: &Sighting) -> Vec<Nanos> {
    let lane = |seen: &Sighting| points[seen.point].lanes[seen.facts.lane as usize].key;
    let is_one_host = matches!(lane(asks).from, Station::Mac(_)) && lane(asks).from == lane(answers).to;
    let shares_clock = asks.facts.first.id.file() == answers.facts.first.id.file() || is_one_host;
    let is_ambiguous = asks.facts.sent.messages.read > 0 || asks.count(|trouble| trouble.retransmitted) > 0;
    let times: Vec<Nanos> =
        asks.facts.sent.asked.0.iter().filter_map(|(psn, asked)| Some(answers.facts.answered.time_of(*psn)? - *asked)).collect();
    let is_plausible = times.iter().min().is_some_and(|shortest| (Nanos::ZERO..PLAUSIBLE_ROUND_TRIP).contains(shortest));
    if shares_clock && is_plausible && !is_ambiguous { times } else { Vec::new() }
}

pub(super) fn pair(flows: &mut Flows, points: &IdVec<PointId, PointFacts>) {
    let (unpaired, mut answerers) = (|| flows.iter().filter(|flow| flow.src_qpn.is_none()), Answerers::default());
    for (flow, answers) in unpaired().filter_map(|flow| Some((flow, answering(flow)?))) {
        answers
            .facts
            .answered
            .0
            .iter()
            .for_each(|(psn, _)| answerers.entry((flow.key.src, flow.key.dst, *psn)).or_default().push(flow.id));
    }
    let pairs: Vec<(FlowId, FlowId)> = unpaired().filter_map(|flow| Some((flow.id, partner(flows, flow, &answerers)?))).collect();
    let mut claims: FxHashMap<FlowId, usize> = FxHashMap::default();
    pairs.iter().for_each(|(_, answerer)| *claims.entry(*answerer).or_default() += 1);
    for (id, answerer) in pairs.into_iter().filter(|(_, answerer)| claims[answerer] == 1) {
        let is_free = |own: FlowId, other: FlowId| flows[own].reverse.is_none_or(|known| known == other);
        let Some((nth, answers)) = asking(&flows[id]).zip(answering(&flows[answerer])) else { continue };
        if !is_free(id, answerer) || !is_free(answerer, id) {
            continue;
        }
        let times = round_trips(points, &flows[id].sightings[nth], answers);
        times.into_iter().for_each(|time| flows[id].sightings[nth].facts.sent.to_mut().ack_rtt.add_time(time));
        for (own, other) in [(id, answerer), (answerer, id)] {
            (flows[own].src_qpn, flows[own].reverse) = (Some(flows[other].key.dst_qpn), Some(other));
        }
    }
}
