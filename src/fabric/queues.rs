//! A queue for each link direction and priority, and which queue feeds which.

use super::flows::SightingId;
use super::matching::Hop;
use super::stays::Stay;
use super::waits::Wait;
use super::{Direction, DirectionId, Fabric, Flow, Hold, Passage, Point, Sighting};
use crate::base::ids::id;
use crate::base::intervals::Intervals;
use crate::base::spans::Spans;
use crate::base::time::{Nanos, Window};
use crate::config::Policy;
use crate::observations::{LaneKey, PauseFacts};
use std::collections::BTreeMap;

/// Packets that came over several hops leave out of order by up to this.
const DISORDER: Nanos = Nanos::micros(50);

id!(QueueId);

/// Traffic that goes on from one queue to another.
#[derive(Clone, Copy, Debug)]
pub struct Feed {
    /// From the first to the last packet of the flows that take this way.
    pub active: Window,
    /// Some of it is more than ACKs.
    pub has_data: bool,
    /// Only one switch lies between the two.
    pub is_adjacent: bool,
}

#[derive(Debug, Default)]
pub struct QueueFacts {
    pub direction_id: DirectionId,
    /// `None` where one pause stops several priorities, as 802.3x does, which makes them one queue.
    pub priority: Option<u8>,
    /// Indices into the point's lanes, in rising order.
    pub lane_ids: Vec<usize>,
    pub(super) sighting_ids: Vec<SightingId>,
    /// Indices into the direction's holds.
    hold_ids: Vec<usize>,
    pub ce: Spans,
    /// In the order in which the packets left.
    pub waits: Vec<Wait>,
    /// The packets that were kept and waited notably, in the order in which they left. Those that never did come last.
    pub stays: Vec<Stay>,
    /// The packets that show its depth, in the same order. Empty unless it was exercised.
    pub passages: Vec<Passage>,
    pub fed_by: BTreeMap<QueueId, Feed>,
    pub feeds: Vec<QueueId>,
    /// When it was paused. At a point without pause frames, when it stalled.
    pub held: Spans,
    /// When it was silent while the next switch held much of its traffic. It was paused then, or had nothing to send.
    pub maybe_held: Intervals,
}

/// One priority of a link direction, in its fabric.
#[derive(Clone, Copy)]
pub struct Queue<'a> {
    pub(super) fabric: &'a Fabric,
    pub id: QueueId,
}

impl std::ops::Deref for Queue<'_> {
    type Target = QueueFacts;

    fn deref(&self) -> &QueueFacts {
        self.facts()
    }
}

impl<'a> Queue<'a> {
    pub fn facts(self) -> &'a QueueFacts {
        &self.fabric.queues[self.id]
    }

    pub fn direction(self) -> Direction<'a> {
        self.fabric.direction(self.direction_id)
    }

    pub fn point(self) -> &'a Point {
        self.direction().point()
    }

    pub fn flows(self) -> impl Iterator<Item = (&'a Flow, &'a Sighting)> + Clone {
        self.facts().sighting_ids.iter().map(move |id| (&self.fabric.flows[id.flow], self.fabric.flows.sighting(*id)))
    }

    pub fn feeders(self) -> impl Iterator<Item = (Self, &'a Feed)> + Clone {
        self.facts().fed_by.iter().map(move |(id, feed)| (self.fabric.queue(*id), feed))
    }

    /// Whether its packets reach `next` through one switch alone.
    pub fn feeds_directly(self, next: QueueId) -> bool {
        self.fabric.queue(next).fed_by.get(&self.id).is_some_and(|feed| feed.is_adjacent)
    }

    /// The pause frames that stop it.
    pub fn pauses(self) -> impl Iterator<Item = (&'a Hold, &'a PauseFacts)> {
        let holds = &self.direction().facts().holds;
        self.facts().hold_ids.iter().map(move |at| (&holds[*at], &self.point().pauses[holds[*at].pause]))
    }

    /// Whether its stalls were told from silence, without pause frames.
    pub fn is_inferred(self) -> bool {
        !self.direction().has_xoff()
    }

    /// Whether it surely was not paused where no frame says so. A mirror session may carry some ports' pauses and not others.
    pub fn would_show_pauses(self) -> bool {
        let point = self.point();
        !self.is_inferred() || point.is_beside_xoff && !point.quality.carries_several_ports
    }

    /// Of the packets that left during `window`.
    pub fn waits_in(self, window: Window) -> &'a [Wait] {
        window.slice(&self.facts().waits, |wait| Window::at(wait.left))
    }

    /// The stays that overlap `window`. A queue keeps its order, so they follow each other.
    pub fn stays_in(self, window: Window) -> impl Iterator<Item = &'a Stay> + Clone {
        let stays = &self.facts().stays;
        let (left, stranded) = stays.split_at(stays.partition_point(|stay| !stay.is_stranded));
        let left = &left[left.partition_point(|stay| stay.window.end < window.start)..];
        // Packets that were matched over several hops may have waited elsewhere, and only seem out of order.
        let near = left.iter().take_while(move |stay| stay.window.start <= window.end + DISORDER);
        near.chain(stranded).filter(move |stay| stay.window.touches(window))
    }

    pub fn fabric(self) -> &'a Fabric {
        self.fabric
    }

    /// Of the packets that left during `window`, or were still there at its end.
    pub fn passages_in(self, window: Window) -> &'a [Passage] {
        window.slice(&self.facts().passages, |passage| Window::at(passage.window.end))
    }

    /// Of its own point and those before it.
    pub fn worst_jitter(self) -> Nanos {
        self.feeders().map(|(feeder, _)| feeder.point().jitter).fold(self.point().jitter, Nanos::max)
    }

    /// How far a depth may be off: what the time stamps leave open, and the frames at its two ends.
    pub fn depth_doubt(self) -> u64 {
        let frame = self.flows().map(|(_, seen)| u64::from(seen.facts.sent.largest_payload)).max().unwrap_or(0);
        let blur = self.passages.iter().map(|passage| u64::from(passage.blur)).max().unwrap_or(0);
        self.direction().speed.map_or(0, |speed| speed.bytes_in(self.worst_jitter())).max(blur) + frame * 2
    }

    pub fn policy(self) -> &'a Policy {
        self.fabric.policy()
    }

    pub fn has_lane(self, lane: usize) -> bool {
        self.lane_ids.binary_search(&lane).is_ok()
    }
}

impl LaneKey {
    /// A tag of zero is what hosts write when they leave the priority to the DSCP.
    pub fn priority(&self, policy: &Policy) -> u8 {
        self.tag.filter(|tag| *tag > 0).unwrap_or_else(|| policy.priority_of(self.dscp))
    }
}

fn queues_of(direction: Direction<'_>) -> Vec<QueueFacts> {
    let (lanes, policy) = (&direction.point().lanes, direction.fabric.policy());
    let empty = |priority| QueueFacts { direction_id: direction.id, priority, ..QueueFacts::default() };
    let mut by_priority: BTreeMap<u8, Vec<usize>> = BTreeMap::new();
    for &lane in direction.lane_ids.iter().filter(|lane| lanes[**lane].key.rdma) {
        by_priority.entry(lanes[lane].key.priority(policy)).or_default().push(lane);
    }
    let mut queues: Vec<QueueFacts> =
        by_priority.into_iter().map(|(priority, lane_ids)| QueueFacts { lane_ids, ..empty(Some(priority)) }).collect();
    for (at, (hold, pause)) in direction.pauses().enumerate() {
        // A priority that is shut for long may show no traffic at all.
        if hold.lanes.is_empty() && direction.has_rdma() && pause.spans.longest() < policy.storm {
            continue;
        }
        let is_stopped = |queue: &mut QueueFacts| {
            if hold.lanes.is_empty() {
                queue.priority == pause.priority
            } else {
                queue.lane_ids.iter().any(|lane| hold.lanes.contains(lane))
            }
        };
        let mut joined = QueueFacts { hold_ids: vec![at], ..empty(pause.priority) };
        for stopped in queues.extract_if(.., is_stopped) {
            joined.lane_ids.extend(stopped.lane_ids);
            joined.hold_ids.extend(stopped.hold_ids);
        }
        joined.lane_ids.sort_unstable();
        queues.push(joined);
    }
    for queue in &mut queues {
        queue.ce = Spans::merged(queue.lane_ids.iter().map(|lane| &lanes[*lane].ce));
        queue.held = Spans::merged(queue.hold_ids.iter().map(|at| &direction.point().pauses[direction.holds[*at].pause].spans));
    }
    // Only a damaged digest has flows on no RDMA lane, and they need a queue too.
    queues.extend((queues.is_empty() && direction.has_rdma()).then(|| empty(None)));
    queues
}

pub(super) fn find(fabric: &mut Fabric, hops: &[Hop]) {
    for direction in fabric.directions.ids() {
        let queues = queues_of(fabric.direction(direction));
        let ids: Vec<QueueId> = queues.into_iter().map(|queue| fabric.queues.push(queue)).collect();
        for &id in &fabric.directions[direction].sighting_ids {
            let sighting = &mut fabric.flows[id.flow].sightings[id.nth as usize];
            let has_lane = |queue: &&QueueId| fabric.queues[**queue].lane_ids.binary_search(&(sighting.lane as usize)).is_ok();
            sighting.queue = *ids.iter().find(has_lane).unwrap_or(&ids[0]);
            fabric.queues[sighting.queue].sighting_ids.push(id);
        }
        fabric.directions[direction].queue_ids = ids;
    }
    for hop in hops {
        let ([from, to], flow) = ([hop.from, hop.to].map(|end| fabric.flows.sighting(end).queue), &fabric.flows[hop.to.flow]);
        if !fabric.queues[to].fed_by.contains_key(&from) {
            fabric.queues[from].feeds.push(to);
        }
        let is_adjacent = fabric.flows.sighting(hop.from).facts.ttl - fabric.flows.sighting(hop.to).facts.ttl <= 1;
        let feed = fabric.queues[to].fed_by.entry(from).or_insert(Feed { active: flow.life, has_data: false, is_adjacent });
        (feed.active, feed.has_data) = (feed.active.hull(flow.life), feed.has_data || flow.has_data);
        feed.is_adjacent &= is_adjacent;
    }
}
