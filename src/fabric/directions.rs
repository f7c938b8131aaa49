//! The two directions of each link, and which direction feeds which.

use super::flows::{Flows, SightingId};
use super::matching::Hop;
use super::{Fabric, Flow, Hold, Node, NodeId, Point, PointId, Queue, QueueId, Sighting};
use crate::base::addr::Addr;
use crate::base::ids::{Id, id};
use crate::base::intervals::Intervals;
use crate::base::rate::BitRate;
use crate::base::series::{Bin, add_up, sum_in};
use crate::base::time::Window;
use crate::model::Name;
use crate::observations::{FullSpell, LaneFacts, PacketRecord, Side, Sides, Station};
use rayon::prelude::*;
use rocescope_parsers::ids::Mac;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// TTLs that senders start with. Headers without one, and hop limit 1, never pass a router.
const INITIAL_TTLS: [u8; 5] = [0, 1, 64, 128, 255];
/// One for each IP version. More sources behind one MAC are behind a gateway.
const HOST_ADDRESSES: usize = 2;

id!(DirectionId);

impl DirectionId {
    /// Directions are made in pairs.
    pub fn opposite(self) -> Self {
        Self(self.0 ^ 1)
    }
}

#[derive(Debug, Default)]
pub struct DirectionFacts {
    pub point_id: PointId,
    /// Indices into the point's lanes.
    pub lane_ids: Vec<usize>,
    pub(super) sighting_ids: Vec<SightingId>,
    pub bins: Vec<Bin>,
    /// The point's speed, unless the traffic shows another.
    pub speed: Option<BitRate>,
    /// Nothing gave the speed, so it is the slowest standard one that could have carried the traffic.
    pub is_speed_a_guess: bool,
    /// The share of its flows' packets that were delivered and are not in the capture.
    pub missed_share: f64,
    /// When it ran at line rate, and who filled it, in time order.
    pub full: Intervals,
    pub spells: Vec<FullSpell>,
    /// The directions whose traffic goes on here, and whether no router but one lies between.
    pub(super) fed_by: BTreeMap<DirectionId, bool>,
    pub(super) feeds_another: bool,
    /// The host at its start, if packets show one.
    pub(super) sender: Option<Addr>,
    pub tail_id: NodeId,
    /// What pause frames did to it.
    pub holds: Vec<Hold>,
    pub(super) queue_ids: Vec<QueueId>,
}

/// One direction of a link, in its fabric.
#[derive(Clone, Copy)]
pub struct Direction<'a> {
    pub(super) fabric: &'a Fabric,
    pub id: DirectionId,
}

impl std::ops::Deref for Direction<'_> {
    type Target = DirectionFacts;

    fn deref(&self) -> &DirectionFacts {
        self.facts()
    }
}

impl<'a> Direction<'a> {
    pub fn facts(self) -> &'a DirectionFacts {
        &self.fabric.directions[self.id]
    }

    pub fn fabric(self) -> &'a Fabric {
        self.fabric
    }

    pub fn opposite(self) -> Self {
        Self { id: self.id.opposite(), ..self }
    }

    pub fn point(self) -> &'a Point {
        &self.fabric.points[self.point_id]
    }

    /// The node that sends on it.
    pub fn tail(self) -> &'a Node {
        &self.fabric.nodes[self.tail_id]
    }

    pub fn head(self) -> &'a Node {
        self.opposite().tail()
    }

    pub fn lanes(self) -> impl Iterator<Item = &'a LaneFacts> + Clone {
        self.facts().lane_ids.iter().map(move |lane| &self.point().lanes[*lane])
    }

    pub fn queues(self) -> impl Iterator<Item = Queue<'a>> + Clone {
        self.facts().queue_ids.iter().map(move |id| self.fabric.queue(*id))
    }

    pub fn flows(self) -> impl Iterator<Item = (&'a Flow, &'a Sighting)> + Clone {
        self.facts().sighting_ids.iter().map(move |id| (&self.fabric.flows[id.flow], self.fabric.flows.sighting(*id)))
    }

    /// Where the ACKs of one of its flows pass the same point.
    pub fn answers_to(self, flow: &'a Flow) -> Option<&'a Sighting> {
        self.fabric.flows.reverse_of(flow)?.at(self.point_id)
    }

    pub fn has_rdma(self) -> bool {
        !self.sighting_ids.is_empty()
    }

    /// Whether it carried anything, or was paused.
    pub fn is_used(self) -> bool {
        !self.bins.is_empty() || self.queues().any(|queue| !queue.held.is_empty())
    }

    /// Whether a frame was seen that pauses it. An XON alone does not show that the mirror passes them all.
    pub fn has_xoff(self) -> bool {
        self.holds.iter().any(|hold| self.point().pauses[hold.pause].xoff.any())
    }

    /// Its point's name, and which link it is if that has several.
    pub fn name(self) -> Name {
        let point = self.point();
        if !point.quality.carries_several_ports {
            return point.name.clone();
        }
        format!("{} ({} to {})", point.name, self.tail().name, self.head().name).into()
    }

    /// Whether a link before it was captured too.
    pub fn is_fed(self) -> bool {
        !self.fed_by.is_empty()
    }

    /// Whether the switch at its start was captured on the way in too, so that a wait is known to be in that switch.
    pub fn is_fed_directly(self) -> bool {
        self.fed_by.values().any(|is_adjacent| *is_adjacent)
    }

    /// Those that were kept.
    pub fn packets_in(self, window: Window) -> impl Iterator<Item = &'a PacketRecord> + Clone {
        let is_own = move |packet: &&PacketRecord| self.lane_ids.binary_search(&packet.lane.into()).is_ok();
        self.point().log.packets_in(window).iter().filter(is_own)
    }

    fn count_missed(self) -> f64 {
        let missed: u64 = self.flows().map(|(_, seen)| seen.count(|trouble| trouble.missed.count)).sum();
        if missed == 0 {
            return 0.0;
        }
        let seen: u64 = self.flows().map(|(_, seen)| seen.facts.sent.traffic.packets).sum();
        missed as f64 / (seen + missed) as f64
    }

    pub fn wire_bytes(self) -> u64 {
        self.bins.iter().map(|bin| bin.load.wire).sum()
    }

    /// Exact where the packets were kept, and an estimate elsewhere.
    pub fn wire_in(self, window: Window) -> f64 {
        sum_in(&self.activity(window), window, |load| load.wire as f64)
    }

    /// The share of some time in which it was sending.
    pub fn load_in(self, windows: &Intervals) -> Option<f64> {
        let bytes: f64 = windows.iter().map(|window| self.wire_in(*window)).sum();
        Some(self.speed?.time_for(bytes as u64).share_of(windows.total()))
    }

    /// What it carried during `window`, packet by packet if those were kept.
    pub fn activity(self, window: Window) -> Vec<Bin> {
        let log = &self.point().log;
        if !log.covered().covers(window) {
            return window.slice(&self.bins, |bin| bin.window).to_vec();
        }
        self.packets_in(window).map(PacketRecord::bin).collect()
    }

    /// The MACs that its frames come from, or that the opposite direction's go to.
    pub fn source_macs(self) -> impl Iterator<Item = Mac> {
        let stations = self.lanes().map(|lane| lane.key.from).chain(self.opposite().lanes().map(|lane| lane.key.to));
        stations.filter_map(|station| match station {
            Station::Mac(mac) if mac.is_station() => Some(mac),
            _ => None,
        })
    }

    /// It starts at a host if one station sends all its RDMA, and none of that has been forwarded.
    fn sole_sender(self) -> Option<Addr> {
        let mut stations = self.lanes().filter(|lane| lane.key.rdma).map(|lane| lane.key.from);
        let station = stations.next()?;
        let is_unrouted = || self.flows().all(|(_, sighting)| INITIAL_TTLS.contains(&sighting.facts.ttl));
        if self.is_fed() || stations.any(|other| other != station) || !is_unrouted() {
            return None;
        }
        // Flows are sorted by source.
        let mut addresses: Vec<Addr> = self.flows().map(|(flow, _)| flow.key.src).collect();
        addresses.dedup();
        addresses.first().copied().filter(|_| addresses.len() <= HOST_ADDRESSES)
    }

    /// The host at its end. With nothing coming back, that is the only destination, if there is one.
    /// `shows_answers` says that other links of the run have ACKs.
    pub(super) fn receiver(self, shows_answers: bool) -> Option<Addr> {
        let opposite = self.opposite();
        // A host answers on its own link. Where the link's far end speaks and the answers come another way, it is a switch.

        let is_two_way = !opposite.lane_ids.is_empty() || !self.point().pauses.is_empty();
        let is_answered_elsewhere = is_two_way && shows_answers;
        if opposite.sender.is_some() || opposite.has_rdma() || self.feeds_another || is_answered_elsewhere {
            return opposite.sender;
        }
        let mut destinations = self.flows().map(|(flow, _)| flow.key.dst);
        destinations.next().filter(|first| self.sender.is_none() && destinations.all(|other| other == *first))
    }
}

/// For each lane, its direction among the point's, which come in pairs.
/// Other traffic between stations that carry no RDMA is not worth a link, and has none.
fn sides(lanes: &[LaneFacts]) -> Vec<Option<usize>> {
    let rdma = || lanes.iter().filter(|lane| lane.key.rdma);
    if rdma().next().is_none() {
        return lanes.iter().map(|lane| Some(usize::from(lane.key.from != lanes[0].key.from))).collect();
    }
    let mut sides = Sides::default();
    rdma().chain(lanes.iter().filter(|lane| !lane.key.rdma)).for_each(|lane| sides.add(&lane.key));
    let mut numbers: FxHashMap<Side, usize> = FxHashMap::default();
    for [here, there] in rdma().map(|lane| sides.of(&lane.key)) {
        if !numbers.contains_key(&here) {
            let next = numbers.len();
            numbers.extend([(here, next), (there, next + 1)]);
        }
    }
    lanes.iter().map(|lane| numbers.get(&sides.of(&lane.key)[0]).copied()).collect()
}

/// The same for a mirror session of several ports. A switch may have one MAC on all its ports and another for
/// its hosts to send to, so a port goes by the station at its far end.
fn sides_by_port(point: &Point, flows: &Flows) -> Vec<Option<usize>> {
    let mut own: FxHashSet<Station> = FxHashSet::default();
    for id in &point.sightings {
        let (flow, here) = (&flows[id.flow], flows.sighting(*id));
        if let Some(before) = flow.before(here).filter(|before| before.point == here.point && before.facts.ttl > here.facts.ttl) {
            own.extend([point.lanes[before.facts.lane as usize].key.to, point.lanes[here.facts.lane as usize].key.from]);
        }
    }
    let ends = |lane: &LaneFacts| match [lane.key.from, lane.key.to].map(|station| (station, own.contains(&station))) {
        [(_, true), (far, false)] => [None, Some(far)],
        [(far, false), (_, true)] => [Some(far), None],
        both => both.map(|(station, _)| Some(station)),
    };
    let mut numbers: FxHashMap<[Option<Station>; 2], usize> = FxHashMap::default();
    for [from, to] in point.lanes.iter().filter(|lane| lane.key.rdma).map(ends) {
        if !numbers.contains_key(&[from, to]) {
            let next = numbers.len().next_multiple_of(2);
            numbers.extend([([to, from], next + 1), ([from, to], next)]);
        }
    }
    point.lanes.iter().map(|lane| numbers.get(&ends(lane)).copied()).collect()
}

pub(super) fn find(fabric: &mut Fabric, hops: &[Hop]) {
    for (point_id, point) in fabric.points.with_ids() {
        let sides = if point.quality.carries_several_ports { sides_by_port(point, &fabric.flows) } else { sides(&point.lanes) };
        let first = fabric.directions.len();
        let links = sides.iter().flatten().max().map_or(1, |last| last / 2 + 1);
        (0..links * 2).for_each(|_| _ = fabric.directions.push(DirectionFacts { point_id, ..DirectionFacts::default() }));
        let direction_of = |lane: usize| sides[lane].map(|side| DirectionId::from_index(first + side));
        for (lane, direction) in (0..sides.len()).filter_map(|lane| Some((lane, direction_of(lane)?))) {
            fabric.directions[direction].lane_ids.push(lane);
        }
        for direction in fabric.directions.iter_mut().skip(first) {
            direction.bins = add_up(direction.lane_ids.iter().flat_map(|lane| &point.lanes[*lane].bins).copied());
        }
        for id in &point.sightings {
            let sighting = &mut fabric.flows[id.flow].sightings[id.nth as usize];
            sighting.direction = direction_of(sighting.lane as usize).unwrap_or(DirectionId::from_index(first));
        }
    }
    for id in fabric.flows.sighting_ids() {
        fabric.directions[fabric.flows.sighting(id).direction].sighting_ids.push(id);
    }
    for hop in hops {
        let [from, to] = [hop.from, hop.to].map(|end| fabric.flows.sighting(end));
        *fabric.directions[to.direction].fed_by.entry(from.direction).or_insert(true) &= from.facts.ttl - to.facts.ttl <= 1;
        fabric.directions[from.direction].feeds_another = true;
    }
    let directions: Vec<_> = fabric.directions().collect();
    let found: Vec<_> = directions.into_par_iter().map(|direction| (direction.sole_sender(), direction.count_missed())).collect();
    for (direction, found) in fabric.directions.iter_mut().zip(found) {
        (direction.sender, direction.missed_share) = found;
    }
}
