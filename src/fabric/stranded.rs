//! Packets that entered a switch and never left it. Capture loss looks the same, so that needs proof.

use super::{Fabric, Flow, NodeId, PointId, Queue, QueueId, Sighting, Stay, WaitCause};
use crate::base::addr::Addr;
use crate::base::spans::Span;
use crate::base::time::{Nanos, Window};
use crate::observations::{PacketKind, PacketRecord};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// Fewer packets may all have been missed.
pub(super) const PROOF: usize = 3;
/// Taps that stop together end within this of each other, and a switch that is held goes on filling for longer.
const OUTLASTS: Nanos = Nanos::micros(8);
/// A flow that was stuck for less than this at the end lost nothing that can be measured.
const SHORTEST: Nanos = Nanos::micros(10);

/// No sender times out sooner than this, and aligned clocks differ by less.
const RESENT_AFTER: Nanos = Nanos::micros(50);

/// A packet is overtaken by no more than this many.
const OVERTAKEN: usize = 64;

/// The last packets of a flow at one sighting, which no later sighting has.
struct Remainder<'a> {
    flow: &'a Flow,
    here: &'a Sighting,
    /// Where its earlier packets went next.
    next: Option<&'a Sighting>,
    packets: Vec<&'a PacketRecord>,
    /// Others went missing too, and were delivered.
    latest_delivered: Option<Nanos>,
}

fn last_packet<'a>(fabric: &'a Fabric, sighting: &'a Sighting, is_response: bool) -> Option<&'a PacketRecord> {
    let packets = fabric.history(sighting).packets_in(Window::ALL).rev();
    let latest = packets.filter(|packet| packet.kind != PacketKind::Cnp && packet.kind.is_response() == is_response);
    // Sprayed packets overtake each other, so the last to come need not be the last that was sent.
    let is_sprayed = sighting.count(|trouble| trouble.reordered.count) > 0;
    latest
        .take(if is_sprayed { OVERTAKEN } else { 1 })
        .reduce(|last, other| if other.psn.since(last.psn) > 0 { other } else { last })
}

/// The kept packets from the last stretch that was kept up to the point's end.
fn tail<'a>(fabric: &'a Fabric, sighting: &'a Sighting) -> impl DoubleEndedIterator<Item = &'a PacketRecord> {
    let last = fabric.points[sighting.point].log.covered().last().filter(|last| last.end >= fabric.window.end);
    fabric
        .history(sighting)
        .packets_in(last.copied().unwrap_or(Window::at(Nanos::LATEST)))
        .filter(|packet| packet.kind != PacketKind::Cnp)
}

fn remainder<'a>(fabric: &'a Fabric, flow: &'a Flow, nth: usize) -> Option<Remainder<'a>> {
    let here = &flow.sightings[nth];
    let later = || {
        flow.sightings[nth + 1..].iter().filter(|other| other.facts.ttl < here.facts.ttl || other.previous == Some(nth as u32))
    };
    let is_kept =
        |other: &Sighting| fabric.points[other.point].log.covered().last().is_some_and(|last| last.contains(other.facts.last));
    if fabric.direction(here.direction).head().is_host || !later().all(is_kept) {
        return None;
    }
    let is_fed_from_here = |other: &&Sighting| fabric.queue(other.queue).fed_by.contains_key(&here.queue);
    // After a change of route, its packets go the way that they took last.
    let ways_on = later().filter(|other| other.previous == Some(nth as u32));
    let next = ways_on.max_by_key(|other| other.facts.last).or_else(|| later().find(is_fed_from_here));
    let reverse = fabric.flows.reverse_of(flow).into_iter().flat_map(|reverse| &reverse.sightings);
    let answers: Vec<&PacketRecord> = reverse.filter_map(|other| last_packet(fabric, other, true)).collect();
    let (mut packets, mut latest_delivered) = (Vec::new(), None);
    for is_response in [false, true] {
        let passed = |other: &'a Sighting| last_packet(fabric, other, is_response);
        let (at_next, further): (_, Vec<&PacketRecord>) = (next.and_then(passed), later().filter_map(passed).collect());
        // A resend that entered after its first try had left is still there.
        let is_resend = |other: &PacketRecord, packet: &PacketRecord| packet.time > other.time + RESENT_AFTER;
        let has = |other: &PacketRecord, packet: &PacketRecord| other.psn.since(packet.psn) >= 0 && !is_resend(other, packet);
        for packet in tail(fabric, here).rev().filter(|packet| packet.kind.is_response() == is_response) {
            if at_next.is_some_and(|other| has(other, packet)) {
                break;
            }
            if further.iter().chain(answers.iter().filter(|_| !is_response)).any(|other| has(other, packet)) {
                latest_delivered = latest_delivered.max(Some(packet.time));
                break;
            }
            packets.push(packet);
        }
    }
    packets.sort_by_key(|packet| packet.time);
    (!packets.is_empty() || latest_delivered.is_some()).then_some(Remainder { flow, here, next, packets, latest_delivered })
}

impl Remainder<'_> {
    /// A packet that is sent again has been dropped, at the latest then.
    fn stays(&self, end: Nanos, is_adjacent: bool) -> Vec<Stay> {
        let mut resent_at: FxHashMap<u32, Nanos> = FxHashMap::default();
        let stay = |packet: &&PacketRecord| {
            let until = resent_at.insert(packet.psn.get(), packet.time).filter(|_| packet.kind == PacketKind::Request);
            let (flow, from, cause, PacketRecord { wire, kind, .. }) =
                (self.flow.id, self.here.queue, WaitCause::Unseen, **packet);
            Stay {
                window: Window::new(packet.time, until.unwrap_or(end)),
                flow,
                from,
                is_adjacent,
                wire,
                kind,
                cause,
                is_stranded: true,
                ended_in_a_queue: false,
            }
        };
        self.packets.iter().rev().map(stay).filter(|stay| stay.window.len() >= SHORTEST).collect()
    }
}

/// Unknown if the queue went on after the last packet that was kept.
fn last_departure(queue: Queue<'_>) -> Option<&PacketRecord> {
    let log = &queue.point().log;
    let kept_until = log.covered().last()?.end;
    let last =
        log.packets_in(Window::ALL).iter().rfind(|packet| packet.kind != PacketKind::Cnp && queue.has_lane(packet.lane.into()));
    last.filter(|_| queue.flows().all(|(_, seen)| seen.facts.last <= kept_until))
}

/// Leaves out the packets that a later arrival has overtaken, since they were dropped or missed.
fn still_waiting(queue: Queue<'_>, mut stays: Vec<Stay>) -> Vec<Stay> {
    let latest_entry = queue.waits.iter().rev().take(PROOF).map(|wait| wait.window().start).min().unwrap_or(Nanos::EARLIEST);
    stays.retain(|stay| !stay.is_adjacent || stay.window.start >= latest_entry - queue.point().jitter * 2);
    stays
}

/// From a queue's last frame to the end of the capture, if packets waited in it all that time.
fn final_silence(queue: Queue<'_>, stays: &[Stay]) -> Option<Span> {
    let (last, adjacent) = (last_departure(queue)?, stays.iter().filter(|stay| stay.is_adjacent));
    let since = adjacent.clone().map(|stay| stay.window.start).min()?.max(last.time);
    let silence = Window::new(since, queue.fabric.window.end);
    (adjacent.count() >= PROOF && silence.len() >= SHORTEST + queue.point().jitter).then(|| Span::new(silence, last.frame()))
}

/// Whether the taps went on recording after a queue's last frame: its own, or one that saw packets enter.
fn was_outlasted(queue: Queue<'_>, stays: &[Stay], silence: Window) -> bool {
    let points = stays.iter().map(|stay| queue.fabric.queue(stay.from).point()).chain([queue.point()]);
    let same_file = queue.fabric.points.iter().filter(|point| point.file == queue.point().file);
    points
        .chain(same_file)
        .filter_map(|point| point.window)
        .any(|window| window.end >= silence.start + OUTLASTS + queue.point().jitter)
}

/// For each queue, the packets that stayed there of the flows that had passed it before.
fn by_known_way(fabric: &Fabric, remainders: &[Remainder<'_>]) -> BTreeMap<QueueId, Vec<Stay>> {
    let known = || remainders.iter().filter_map(|one| Some((one, one.next?)));
    // What was delivered after the last frame of a point, or of a host's only link, shows that its mirror had stopped.
    let delivered_after = |one: &Remainder<'_>, last: Option<Nanos>| {
        last.zip(one.latest_delivered).is_some_and(|(last, delivered)| last + OUTLASTS < delivered)
    };
    let point_stopped = known().filter(|(one, next)| delivered_after(one, fabric.points[next.point].window.map(|own| own.end)));
    let stopped_points: FxHashSet<PointId> = point_stopped.map(|(_, next)| next.point).collect();
    let to_hosts =
        known().filter(|(one, next)| one.latest_delivered.is_some() && fabric.direction(next.direction).head().is_host);
    let link_stopped =
        to_hosts.filter(|(one, next)| delivered_after(one, last_departure(fabric.queue(next.queue)).map(|last| last.time)));
    let stopped_queues: FxHashSet<QueueId> = link_stopped.map(|(_, next)| next.queue).collect();
    let mut by_queue: BTreeMap<QueueId, Vec<Stay>> = BTreeMap::new();
    for (one, next) in known().filter(|(_, next)| !stopped_points.contains(&next.point) && !stopped_queues.contains(&next.queue))
    {
        by_queue.entry(next.queue).or_default().extend(one.stays(fabric.window.end, one.here.facts.ttl - next.facts.ttl <= 1));
    }
    by_queue.into_iter().map(|(queue, stays)| (queue, still_waiting(fabric.queue(queue), stays))).collect()
}

/// A flow that never got past a switch is stuck at one of its exits that are shut, most likely one that leads its way.
fn guess_exit(fabric: &Fabric, one: &Remainder<'_>, ways: &FxHashSet<(QueueId, Addr)>, shut: &[QueueId]) -> Option<QueueId> {
    let (entry, entered) = (fabric.direction(one.here.direction), one.packets.first()?.time);
    let has_a_way = || {
        entry
            .head()
            .exits
            .iter()
            .flat_map(|exit| fabric.direction(*exit).queues())
            .any(|exit| ways.contains(&(exit.id, one.flow.key.dst)))
    };
    let may_hold_it = |exit: &QueueId| {
        let queue = fabric.queue(*exit);
        let latest_entry = queue.waits.last().map_or(Nanos::EARLIEST, |wait| wait.window().start);
        let leads_elsewhere = queue.direction().head().address.is_some_and(|host| host != one.flow.key.dst);
        !leads_elsewhere && latest_entry <= entered + queue.point().jitter
    };
    let mut exits = shut.iter().copied().filter(may_hold_it);
    exits.clone().find(|exit| ways.contains(&(*exit, one.flow.key.dst))).or_else(|| exits.next().filter(|_| !has_a_way()))
}

fn is_shut_at_the_end(queue: Queue<'_>) -> bool {
    queue.held.all().last().is_some_and(|last| last.window.end + SHORTEST >= queue.fabric.window.end)
}

/// For each queue, the packets that never left it, and its last silence if that is proven to be a hold.
fn stranded(fabric: &Fabric) -> Vec<(QueueId, Vec<Stay>, Option<Span>)> {
    let sightings = fabric.flows.par_iter().flat_map_iter(|flow| (0..flow.sightings.len()).map(move |nth| (flow, nth)));
    let remainders: Vec<Remainder<'_>> = sightings.filter_map(|(flow, nth)| remainder(fabric, flow, nth)).collect();
    let mut by_queue = by_known_way(fabric, &remainders);
    let silences: Vec<(Queue<'_>, Span)> =
        by_queue.iter().filter_map(|(id, stays)| Some((fabric.queue(*id), final_silence(fabric.queue(*id), stays)?))).collect();
    let recording = silences.iter().filter(|(queue, span)| was_outlasted(*queue, &by_queue[&queue.id], span.window));
    let recording: FxHashSet<PointId> = recording.map(|(queue, _)| queue.direction().point_id).collect();
    let is_proven = |(queue, _): &(Queue<'_>, Span)| queue.is_inferred() && recording.contains(&queue.direction().point_id);
    let silences: BTreeMap<QueueId, Span> =
        silences.into_iter().filter(is_proven).map(|(queue, span)| (queue.id, span)).collect();

    let mut shut: FxHashMap<NodeId, Vec<QueueId>> = FxHashMap::default();
    for queue in fabric.queues().filter(|queue| is_shut_at_the_end(*queue) || silences.contains_key(&queue.id)) {
        shut.entry(queue.direction().tail_id).or_default().push(queue.id);
    }
    let ways = fabric.queues().flat_map(|queue| queue.flows().map(move |(flow, _)| (queue.id, flow.key.dst)));
    let ways: FxHashSet<(QueueId, Addr)> = if shut.is_empty() { FxHashSet::default() } else { ways.collect() };
    for one in remainders.iter().filter(|one| one.next.is_none()) {
        let exits = shut.get(&fabric.direction(one.here.direction).opposite().tail_id);
        if let Some(exit) = exits.and_then(|exits| guess_exit(fabric, one, &ways, exits)) {
            by_queue.entry(exit).or_default().extend(one.stays(fabric.window.end, true));
        }
    }
    let shut: FxHashSet<QueueId> = shut.into_values().flatten().collect();
    let explain = |(id, mut stays): (QueueId, Vec<Stay>)| {
        // Packets in a queue that still moves wait for the same reason as the last that left.
        let backlog = fabric.queue(id).facts().stays.last().filter(|last| last.window.end + SHORTEST >= fabric.window.end);
        let cause = if shut.contains(&id) { Some(WaitCause::Held) } else { backlog.map(|last| last.cause) };
        stays.retain(|stay| cause.is_some() || !stay.is_adjacent);
        stays.sort_by_key(|stay| stay.window.start);
        stays.iter_mut().for_each(|stay| stay.cause = cause.unwrap_or_default());
        (id, stays, silences.get(&id).copied())
    };
    by_queue.into_iter().map(explain).collect()
}

impl Queue<'_> {
    /// Whether its only long stall lasts to the end, with nothing coming back either. A link that went down looks the same.
    pub fn may_be_down(self) -> bool {
        let Some(last) = self.held.all().last().filter(|_| self.is_inferred() && is_shut_at_the_end(self)) else { return false };
        let second_half = Window::new(last.window.start + last.window.len() / 2, last.window.end);
        last.covered * 2 > self.held.covered() && self.direction().opposite().wire_in(second_half) == 0.0
    }
}

pub(super) fn find(fabric: &mut Fabric) {
    if !fabric.directions().any(super::Direction::is_fed) {
        return;
    }
    for (id, stays, silence) in stranded(fabric) {
        let queue = &mut fabric.queues[id];
        queue.stays.extend(stays);
        queue.held = queue.held.with(queue.held.all().iter().copied().chain(silence));
    }
}
