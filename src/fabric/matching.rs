//! Finds the same packet at two points, which gives the time that it took between them.

use super::PointId;
use super::flows::{Flow, Flows, Sighting, SightingId};
use super::history::ByFlow;
use crate::base::ids::IdVec;
use crate::base::time::Nanos;
use crate::base::{index, median};
use crate::observations::{PacketKind, PointFacts};
use rayon::prelude::*;

/// Two sightings further apart than this are of different packets, or on hopeless clocks.
const FURTHEST: Nanos = Nanos::secs(600);
/// PSNs take longer than this to wrap, so a PSN that comes again sooner is a resend.
const RESEND: Nanos = Nanos::millis(100);
/// No packet arrives this much earlier than most of its flow: it was matched across a wrap.
const TOO_EARLY: Nanos = Nanos::millis(250);
/// A flow's packets share a queue, so one that later ones overtake by this much was matched to another try.
const OVERTAKEN: Nanos = Nanos::millis(1);
/// How many sightings back a packet's previous one is looked for, as when packets are sprayed.
const LOOK_BACK: usize = 64;
/// A further way into a sighting counts if it brings this part of the packets. Fewer were missed at the point between.
const FURTHER_WAY: usize = 16;

/// One packet's way from one point to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Transit {
    pub entered: Nanos,
    pub left: Nanos,
    /// It was chosen by hash, and not for being near an episode.
    pub is_fair: bool,
}

impl Transit {
    pub fn delay(self) -> Nanos {
        self.left - self.entered
    }
}

/// A flow's way from one sighting to the next.
pub(super) struct Hop {
    pub from: SightingId,
    pub to: SightingId,
    pub transits: Vec<Transit>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Seen {
    /// Whether it is a response, and its PSN.
    identity: (bool, u32),
    time: Nanos,
    is_fair: bool,
}

/// Sorts by identity, and leaves out the packets that were sent more than once.
fn distinct(mut packets: Vec<Seen>) -> Vec<Seen> {
    packets.sort_unstable();
    let tries = packets.chunk_by(|a, b| a.identity == b.identity && b.time - a.time < RESEND);
    // A packet may be both a sample and a record, and the sample sorts last.
    tries.filter_map(|tries| tries.last().filter(|last| last.time == tries[0].time)).copied().collect()
}

/// Both are sorted by identity. A PSN that has wrapped matches the nearest in time.
fn transits(mut before: &[Seen], after: &[Seen]) -> Vec<Transit> {
    let matched = after.iter().filter_map(|seen| {
        before = &before[before.iter().take_while(|other| other.identity < seen.identity).count()..];
        let same = before.iter().take_while(|other| other.identity == seen.identity);
        let nearest = same.min_by_key(|other| (seen.time - other.time).abs())?;
        Some(Transit { entered: nearest.time, left: seen.time, is_fair: seen.is_fair && nearest.is_fair })
    });
    let mut transits: Vec<Transit> = matched.filter(|transit| transit.delay().abs() < FURTHEST).collect();
    let usual = median(transits.iter().map(|transit| transit.delay())).unwrap_or_default();
    transits.retain(|transit| transit.delay() > usual - TOO_EARLY);
    transits.sort_unstable_by_key(|transit| std::cmp::Reverse((transit.entered, transit.left)));
    let mut first_to_leave = Nanos::LATEST;
    transits.retain(|transit| {
        first_to_leave = first_to_leave.min(transit.left);
        transit.left - first_to_leave <= OVERTAKEN
    });
    transits
}

/// A point's kept packets and samples, by flow.
struct PointIndex<'a> {
    facts: &'a PointFacts,
    packets: ByFlow,
    samples: Vec<(u32, Seen)>,
}

impl<'a> PointIndex<'a> {
    fn new(facts: &'a PointFacts) -> Self {
        let samples = facts.samples.iter().map(|sample| {
            (sample.flow, Seen { identity: (sample.response, sample.psn.get()), time: sample.time, is_fair: true })
        });
        let mut samples: Vec<_> = samples.collect();
        samples.sort_unstable();
        Self { facts, packets: ByFlow::new(&facts.zoom.packets), samples }
    }

    fn seen(&self, sighting: &Sighting) -> Vec<Seen> {
        let packets = self.packets.of(sighting.index).iter().map(|at| &self.facts.zoom.packets[*at as usize]);
        let zoomed = packets.filter(|packet| packet.kind != PacketKind::Cnp).map(|packet| Seen {
            identity: (packet.kind.is_response(), packet.psn.get()),
            time: packet.time,
            is_fair: false,
        });
        let samples = &self.samples[self.samples.partition_point(|(flow, _)| *flow < sighting.index)..];
        distinct(samples.iter().take_while(|(flow, _)| *flow == sighting.index).map(|(_, seen)| *seen).chain(zoomed).collect())
    }
}

/// Where a detour joins a flow's first route again, TTLs no longer tell the order. The hops all lead into one sighting.
fn without_detours(flow: &Flow, mut hops: Vec<Hop>) -> Vec<Hop> {
    let is_rerouted = |end: SightingId| flow.sightings[end.nth as usize].facts.is_rerouted;
    let began = |hop: &Hop| hop.transits.iter().map(|transit| transit.left).min();
    let first_route = hops.iter().filter_map(began).min();
    hops.retain(|hop| match (is_rerouted(hop.from), is_rerouted(hop.to)) {
        (true, false) => false,
        (false, true) => began(hop) == first_route,
        _ => true,
    });
    hops
}

fn hops_of(flow: &Flow, points: &IdVec<PointId, PointIndex<'_>>) -> Vec<Hop> {
    let seen: Vec<Vec<Seen>> = flow.sightings.iter().map(|sighting| points[sighting.point].seen(sighting)).collect();
    let (id, ttl) = (|nth: usize| SightingId { flow: flow.id, nth: index(nth) }, |nth: usize| flow.sightings[nth].facts.ttl);
    let hops_into = |nth: usize| {
        let (mut hops, mut unmatched) = (Vec::new(), seen[nth].clone());
        let few = seen[nth].len() / FURTHER_WAY;
        for previous in (0..nth).rev().take(LOOK_BACK) {
            let transits = transits(&seen[previous], &unmatched);
            let is_parallel = hops.last().is_some_and(|last: &Hop| ttl(last.from.nth as usize) == ttl(previous));
            if transits.len() > if hops.is_empty() || is_parallel { 0 } else { few } {
                unmatched.retain(|packet| seen[previous].binary_search_by_key(&packet.identity, |other| other.identity).is_err());
                hops.push(Hop { from: id(previous), to: id(nth), transits });
            }
            if unmatched.is_empty() {
                break;
            }
        }
        // A short flow may have no packet that both points kept; its TTL still tells the order.
        let has_no_parallel = |previous: &usize| *previous == 0 || ttl(previous - 1) != ttl(*previous);
        let by_ttl = (0..nth).rfind(|previous| ttl(*previous) > ttl(nth)).filter(|_| hops.is_empty()).filter(has_no_parallel);
        hops.extend(by_ttl.map(|previous| Hop { from: id(previous), to: id(nth), transits: Vec::new() }));
        without_detours(flow, hops)
    };
    (1..flow.sightings.len()).flat_map(hops_into).collect()
}

/// A flow's hops follow each other, and of those into one sighting the nearest comes first.
pub(super) fn hops(flows: &Flows, points: &[PointFacts]) -> Vec<Hop> {
    if flows.par_iter().with_min_len(super::FLOWS_AT_ONCE).all(|flow| flow.sightings.len() == 1) {
        return Vec::new();
    }
    let points = points.par_iter().map(PointIndex::new).collect::<Vec<_>>().into();
    flows.par_iter().filter(|flow| flow.sightings.len() > 1).flat_map_iter(|flow| hops_of(flow, &points)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Packets as a PSN and microseconds; delays as microseconds, in the order of entry.
    fn delays(before: &[(u32, i64)], after: &[(u32, i64)]) -> Vec<i64> {
        let seen = |&(psn, time): &(u32, i64)| Seen { identity: (false, psn), time: Nanos::micros(time), is_fair: false };
        let [before, after] = [before, after].map(|packets| distinct(packets.iter().map(seen).collect()));
        transits(&before, &after).iter().rev().map(|transit| transit.delay().0 / 1000).collect()
    }

    #[test]
    fn a_resent_packet_gives_no_delay() {
        assert_eq!(delays(&[(1, 0), (2, 10), (2, 500), (3, 510)], &[(1, 2), (2, 503), (3, 514)]), [2, 4]);
    }

    #[test]
    fn a_wrapped_psn_matches_its_own_round_or_nothing() {
        let second_round = 5_000_000;
        let before = [(1, 0), (2, 10), (3, 20), (2, second_round + 10), (4, second_round + 30)];
        let after = [(2, 12), (3, 23), (4, 34), (1, second_round + 2), (2, second_round + 15)];
        assert_eq!(delays(&before, &after), [2, 3, 5]);
    }
}
