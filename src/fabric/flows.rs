//! One flow from its sightings at several points, in the order of its path.

use super::{DirectionId, PointId, QueueId, pairing};
use crate::base::addr::{Addr, FlowKey};
use crate::base::histogram::Histogram;
use crate::base::ids::{Id, IdVec, id};
use crate::base::index;
use crate::base::intervals::Intervals;
use crate::base::time::{Nanos, Window};
use crate::model::FlowNumber;
use crate::observations::{Answers, Ecn, FlowFacts, PointFacts, Trouble};
use rayon::prelude::*;
use rocescope_parsers::ids::Qpn;
use smallvec::SmallVec;
use std::cmp::Reverse;

id!(FlowId);

/// Fewer are not worth handing to another thread.
pub const FLOWS_AT_ONCE: usize = 1024;

#[derive(Clone, Copy, Debug, Default)]
pub struct SightingId {
    pub flow: FlowId,
    /// Its place on the flow's path.
    pub nth: u32,
}

/// How long a flow's packets took from the point before.
#[derive(Debug, Default)]
pub struct HopDelays {
    /// Of packets chosen by hash, whether near an episode or not.
    pub fair: Vec<Nanos>,
    /// Of all packets that were matched.
    pub shortest: Nanos,
    pub longest: Nanos,
}

/// A flow at one point.
#[derive(Debug)]
pub struct Sighting {
    pub point: PointId,
    /// What the point's packets and spells call the flow.
    pub(super) index: u32,
    pub direction: DirectionId,
    pub queue: QueueId,
    pub is_sampled: bool,
    /// These repeat what `facts` has, which spares the rules a cache miss for each ordinary flow.
    pub lane: u32,
    is_further_pass: bool,
    has_trouble: bool,
    has_ecn: bool,
    has_complaints: bool,
    /// The place on the path at which the same packets were seen last before this one.
    pub previous: Option<u32>,
    pub delays: Option<Box<HopDelays>>,
    pub facts: Box<FlowFacts>,
}

impl Sighting {
    fn new(point: PointId, index: u32, is_sampled: bool, facts: Box<FlowFacts>) -> Self {
        let Answers { naks, rnr_naks, cnps, .. } = facts.answers;
        Self {
            point,
            index,
            direction: DirectionId::default(),
            queue: QueueId::default(),
            is_sampled,
            lane: facts.lane,
            is_further_pass: facts.is_further_pass,
            has_trouble: facts.trouble.is_some(),
            has_ecn: facts.ecn.is_some(),
            has_complaints: naks > 0 || rnr_naks > 0 || cnps > 0,
            previous: None,
            delays: None,
            facts,
        }
    }

    pub fn ecn(&self) -> Option<&Ecn> {
        if self.has_ecn { self.facts.ecn.as_deref() } else { None }
    }

    pub fn trouble(&self) -> Option<&Trouble> {
        if self.has_trouble { self.facts.trouble.as_deref() } else { None }
    }

    /// One of the counts of what went wrong here.
    pub fn count(&self, count: impl Fn(&Trouble) -> u64) -> u64 {
        self.trouble().map_or(0, count)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Complaints {
    pub naks: u64,
    pub rnr_naks: u64,
    pub cnps: u64,
}

/// One direction of a queue pair.
#[derive(Debug)]
pub struct Flow {
    pub id: FlowId,
    pub key: FlowKey,
    /// From the sender on.
    pub sightings: SmallVec<[Sighting; 1]>,
    fullest: u32,
    /// It carries more than ACKs and CNPs.
    pub has_data: bool,
    pub src_qpn: Option<Qpn>,
    pub reverse: Option<FlowId>,
    /// Its number in the report, if it has a row.
    pub number: Option<FlowNumber>,
    /// How many CNPs came back about it, and whether any NAK did.
    pub cnps: u64,
    pub has_naks: bool,
    /// From the first packet to the last with data.
    pub life: Window,
}

impl Flow {
    /// The sighting with the most packets.
    pub fn fullest(&self) -> &Sighting {
        &self.sightings[self.fullest as usize]
    }

    /// Its two hosts, in the same order for both directions.
    pub fn ends(&self) -> [Addr; 2] {
        [self.key.src.min(self.key.dst), self.key.src.max(self.key.dst)]
    }

    pub fn is_infiniband(&self) -> bool {
        self.fullest().facts.network == crate::decode::Network::Infiniband
    }

    /// One sighting for each point: that whose PSNs were tracked.
    pub fn tracked(&self) -> impl DoubleEndedIterator<Item = &Sighting> + Clone {
        self.sightings.iter().filter(|sighting| !sighting.is_further_pass)
    }

    pub fn facts(&self) -> impl DoubleEndedIterator<Item = &FlowFacts> {
        self.tracked().map(|sighting| &*sighting.facts)
    }

    pub fn at(&self, point: PointId) -> Option<&Sighting> {
        self.tracked().find(|sighting| sighting.point == point)
    }

    pub fn before(&self, sighting: &Sighting) -> Option<&Sighting> {
        sighting.previous.map(|nth| &self.sightings[nth as usize])
    }

    /// The largest count among the points, leaving estimates out if there is an exact one.
    pub fn most(&self, count: impl Fn(&FlowFacts) -> u64) -> u64 {
        self.tracked().map(|sighting| (!sighting.is_sampled, count(&sighting.facts))).max().map_or(0, |(_, count)| count)
    }

    /// The times from a mark to its CNP, at the point nearest the receiver.
    pub fn cnp_delays(&self) -> Option<&Histogram> {
        self.tracked().rev().filter_map(|seen| Some(&seen.ecn()?.ce_to_cnp)).find(|delays| delays.min().is_some())
    }

    pub fn path_mtu(&self) -> Option<u16> {
        self.facts().find_map(|facts| facts.path_mtu)
    }

    /// The NAKs and CNPs that it carried about the opposite direction.
    pub fn carried(&self) -> Complaints {
        if !self.sightings.iter().any(|seen| seen.has_complaints) {
            return Complaints::default();
        }
        Complaints {
            naks: self.most(|facts| facts.answers.naks),
            rnr_naks: self.most(|facts| facts.answers.rnr_naks),
            cnps: self.most(|facts| facts.answers.cnps),
        }
    }

    pub(super) fn has_trouble(&self) -> bool {
        self.sightings.iter().any(|seen| seen.has_trouble)
    }

    /// The best account of why its packets were resent: one that saw the NAKs too.
    pub fn trouble(&self) -> Option<(PointId, &Trouble)> {
        let worth =
            |sighting: &&Sighting| (!sighting.is_sampled, sighting.facts.pairing.is_some(), sighting.facts.sent.traffic.packets);
        self.sightings.iter().find(|sighting| sighting.has_trouble)?;
        let best = self.tracked().rev().max_by_key(worth)?;
        Some((best.point, best.trouble()?))
    }

    /// Whether it was recovering from a loss at some time in `window`.
    pub fn lost_in(&self, window: Window) -> bool {
        self.trouble().is_some_and(|(_, trouble)| !trouble.recoveries.touching(window).is_empty())
    }

    /// Whether some of its packets vanished on the hop that ends at a sighting.
    pub fn lost_just_before(&self, here: &Sighting) -> bool {
        let gaps = |seen: &Sighting| seen.count(|trouble| trouble.losses_upstream);
        // A further pass has no counts of its own, and the loss of a READ response shows on its request.
        let is_unplaced = || self.sightings.iter().all(|seen| gaps(seen) == 0);
        self.lost_in(Window::ALL) && (is_unplaced() || gaps(here) > self.before(here).map_or(0, gaps))
    }

    pub fn lives_in(&self, windows: &Intervals) -> bool {
        windows.touches(self.life)
    }

    /// The sighting nearest the sender that has samples in `histogram`.
    pub fn nearest(&self, histogram: impl Fn(&FlowFacts) -> &Histogram) -> Option<&Sighting> {
        self.sightings.iter().find(|sighting| histogram(&sighting.facts).min().is_some())
    }

    pub(super) fn measure_life(&mut self) {
        let life = |facts: &FlowFacts| {
            if facts.is_flow() {
                Window::new(facts.sent.first_data.time, facts.sent.last_data)
            } else {
                Window::new(facts.first.time, facts.last)
            }
        };
        self.life = self.facts().map(life).reduce(Window::hull).unwrap_or_default();
    }
}

/// A flow's key, its point and its index there, and its facts until a sighting takes them.
type Unsorted = (FlowKey, PointId, u32, Option<Box<FlowFacts>>);

/// Every direction of a queue pair, also those that only answer, in the order of their keys.
pub type Flows = IdVec<FlowId, Flow>;

impl Flows {
    pub(super) fn take_from(points: &mut IdVec<PointId, PointFacts>) -> Self {
        let mut seen = Vec::with_capacity(points.iter().map(|point| point.flows.len()).sum());
        for point in points.ids() {
            let own = std::mem::take(&mut points[point].flows).into_par_iter().with_min_len(FLOWS_AT_ONCE).enumerate();
            seen.par_extend(own.map(|(at, facts)| (facts.key, point, index(at), Some(facts))));
        }
        seen.par_sort_unstable_by_key(|(key, point, index, _)| (*key, *point, *index));
        let by_key: Vec<_> = seen.chunk_by_mut(|a, b| a.0 == b.0).collect();
        let seen_twice: Vec<_> = (0..by_key.len()).filter(|at| by_key[*at].len() > 1).map(FlowId::from_index).collect();
        let flow = |(at, own): (usize, &mut [Unsorted])| {
            let mut sightings = SmallVec::<[Sighting; 1]>::with_capacity(own.len());
            for (_, point, index, facts) in &mut *own {
                let is_sampled = points[*point].quality.sampling.is_some();
                facts.take().into_iter().for_each(|facts| sightings.push(Sighting::new(*point, *index, is_sampled, facts)));
            }
            Flow {
                id: FlowId::from_index(at),
                key: own[0].0,
                has_data: sightings.iter().any(|sighting| sighting.facts.is_flow()),
                sightings,
                fullest: 0,
                src_qpn: None,
                reverse: None,
                number: None,
                cnps: 0,
                has_naks: false,
                life: Window::default(),
            }
        };
        let mut flows = Self::from(by_key.into_par_iter().with_min_len(FLOWS_AT_ONCE).enumerate().map(flow).collect::<Vec<_>>());
        drop(seen);
        pairing::pair(&mut flows, points);
        seen_twice.into_iter().for_each(|id| flows.order_path(id));
        flows
    }

    /// By TTL. Where that is equal, as in a bridged fabric, the round trip shrinks along the path.
    fn order_path(&mut self, id: FlowId) {
        let mut sightings = std::mem::take(&mut self[id].sightings);
        let nearness = |sighting: &Sighting| {
            let round_trip = |seen: &Sighting| seen.facts.sent.ack_rtt.shortest().or(seen.facts.sent.read_latency.shortest());
            let opposite = || round_trip(self.reverse_of(&self[id])?.at(sighting.point)?);
            round_trip(sighting).map(|time| Nanos::ZERO - time).or_else(opposite)
        };
        let timed = sightings.iter().all(|sighting| nearness(sighting).is_some());
        sightings.sort_by_cached_key(|seen| (Reverse(seen.facts.ttl), nearness(seen).filter(|_| timed), seen.facts.first.time));
        // An exact count beats an estimate.
        let size = |nth: &usize| {
            let Sighting { is_sampled, facts, .. } = &sightings[*nth];
            (!facts.is_further_pass, !is_sampled, facts.sent.traffic.packets)
        };
        self[id].fullest = (0..sightings.len()).rev().max_by_key(size).map_or(0, index);
        self[id].sightings = sightings;
    }

    /// Each point's sightings, in the order in which the point numbered them.
    pub(super) fn by_point(&self, points: usize) -> Vec<Vec<SightingId>> {
        let mut lists = vec![Vec::new(); points];
        for (id, sighting) in self.sighting_ids().map(|id| (id, self.sighting(id))) {
            let (list, at) = (&mut lists[sighting.point.index()], sighting.index as usize);
            list.resize(list.len().max(at + 1), SightingId::default());
            list[at] = id;
        }
        lists
    }

    pub(super) fn sighting_ids(&self) -> impl Iterator<Item = SightingId> {
        self.iter().flat_map(|flow| (0..index(flow.sightings.len())).map(|nth| SightingId { flow: flow.id, nth }))
    }

    pub fn sighting(&self, id: SightingId) -> &Sighting {
        &self[id.flow].sightings[id.nth as usize]
    }

    pub fn sightings(&self) -> impl Iterator<Item = &Sighting> {
        self.iter().flat_map(Flow::tracked)
    }

    pub fn find(&self, key: FlowKey) -> Option<&Flow> {
        self.get(self.binary_search_by_key(&key, |flow| flow.key).ok()?)
    }

    pub fn reverse_of(&self, flow: &Flow) -> Option<&Flow> {
        flow.reverse.map(|reverse| &self[reverse])
    }

    /// The trouble of the opposite direction, which holds the NAKs about `flow`.
    pub fn reverse_trouble(&self, flow: &Flow) -> Option<&Trouble> {
        self.reverse_of(flow)?.trouble().map(|(_, trouble)| trouble)
    }

    /// The times from a mark to its CNP, of all flows together.
    pub fn cnp_delays(&self) -> Histogram {
        let of_some = |flows: &[Flow]| flows.iter().filter_map(Flow::cnp_delays).collect();
        self.par_chunks(FLOWS_AT_ONCE).map(of_some).collect::<Vec<Histogram>>().iter().collect()
    }

    pub fn with_data(&self) -> impl Iterator<Item = &Flow> + Clone {
        self.iter().filter(|flow| flow.has_data)
    }

    pub fn between(&self, src: Addr, dst: Addr) -> &[Flow] {
        let start = self.partition_point(|flow| (flow.key.src, flow.key.dst) < (src, dst));
        let (_, rest) = self.split_at(start);
        &rest[..rest.partition_point(|flow| (flow.key.src, flow.key.dst) == (src, dst))]
    }

    /// The flows from one host to another, pair by pair.
    pub fn by_host_pair(&self) -> impl Iterator<Item = &[Flow]> {
        self.chunk_by(|a, b| (a.key.src, a.key.dst) == (b.key.src, b.key.dst))
    }
}
