//! How many bytes a queue held. It keeps its order, so a packet found in it all that left while it waited.

use super::points::LEAST_JITTER;
use super::stays::Entry;
use super::{Fabric, Queue, QueueId, Stay};
use crate::base::ids::IdVec;
use crate::base::index;
use crate::base::rate::FRAME_OVERHEAD;
use crate::base::time::{Nanos, Window};
use crate::observations::{PacketKind, PacketRecord};
use rayon::prelude::*;

/// A queue that was not marked is worth measuring once a packet waited this long in it.
const EXERCISED: Nanos = Nanos::micros(10);
/// A depth is known if the packets that may or may not have been in it are at most this share of it, or a few frames.
const DOUBTFUL_SHARE: f64 = 0.1;
const FEW_FRAMES: u64 = 20_000;

/// A packet that was seen to enter a queue's switch and to leave the queue.
#[derive(Clone, Copy, Debug)]
pub struct Passage {
    pub window: Window,
    /// The bytes that it found in the queue.
    pub ahead: u32,
    /// The bytes that it left there. `None` where too many of them came over links that were not captured.
    pub behind: Option<u32>,
    /// The bytes that came so near its leaving that the time stamps cannot tell whether they were behind it.
    pub blur: u32,
    /// Whether this queue marked it. `None` if it could not: the packet was marked before, or is not ECN-capable.
    pub is_marked: Option<bool>,
    /// Its place among the packets that the point kept.
    pub number: u32,
}

impl Passage {
    pub fn depth(&self) -> u64 {
        self.behind.unwrap_or(0).max(self.ahead).into()
    }
}

/// One queue's packets in the order in which they left, and then those that never did.
struct Line {
    left: Vec<Nanos>,
    /// When each entered: at the earliest, most likely, and at the latest.
    entered: [Vec<Nanos>; 3],
    bytes_before: Vec<u64>,
}

impl Line {
    /// Each packet is when it left, when it entered if that is known, and its bytes.
    fn of(packets: &[(Nanos, Option<Nanos>, u64)]) -> Self {
        let mut bytes_before = vec![0];
        packets.iter().for_each(|(.., bytes)| bytes_before.push(bytes_before[bytes_before.len() - 1] + bytes));
        let (mut latest, mut next) = (vec![Nanos::LATEST; packets.len()], Nanos::LATEST);
        for (at, (left, entered, _)) in packets.iter().enumerate().rev() {
            next = next.min(entered.unwrap_or(*left));
            latest[at] = next;
        }
        let (mut earliest, mut likely) = (vec![Nanos::EARLIEST; packets.len()], latest.clone());
        let known: Vec<usize> = (0..packets.len()).filter(|at| packets[*at].1.is_some()).collect();
        // Between two packets whose entries were seen, the others are taken to have come evenly.
        for (nth, &from) in known.iter().enumerate() {
            let to = known.get(nth + 1).copied();
            earliest[from..to.unwrap_or(packets.len())].fill(latest[from]);
            for (at, to) in to.into_iter().flat_map(|to| (from + 1..to).map(move |at| (at, to))) {
                let evenly = latest[from] + (latest[to] - latest[from]).scaled((at - from) as f64 / (to - from) as f64);
                likely[at] = evenly.min(latest[at]);
            }
        }
        Self { left: packets.iter().map(|(left, ..)| *left).collect(), entered: [earliest, likely, latest], bytes_before }
    }

    fn ahead_of(&self, at: usize, entered: Nanos) -> u64 {
        self.bytes_before[at] - self.bytes_before[self.left[..at].partition_point(|left| *left <= entered)]
    }

    fn entering(&self, window: Window) -> u64 {
        let by = |time: Nanos| self.bytes_before[self.entered[1].partition_point(|entered| *entered <= time)];
        by(window.end).saturating_sub(by(window.start))
    }

    fn behind(&self, at: usize) -> Option<u64> {
        let [most, likely, least] = self.entered.each_ref().map(|entered| {
            let count = entered[at + 1..].partition_point(|entered| *entered <= self.left[at]);
            self.bytes_before[at + 1 + count] - self.bytes_before[at + 1]
        });
        (most - least <= FEW_FRAMES.max((likely as f64 * DOUBTFUL_SHARE) as u64)).then_some(likely)
    }
}

fn frame_bytes(wire: u16) -> u64 {
    u64::from(wire).saturating_sub(FRAME_OVERHEAD.into())
}

fn passages(queue: Queue<'_>, entries: &[Entry]) -> Vec<Passage> {
    let (point, fabric) = (queue.point(), queue.fabric);
    // A packet that never left a queue which went on sending was dropped.
    let is_stuck =
        |stay: &&Stay| stay.is_stranded && stay.is_adjacent && queue.held.covered_in(stay.window) * 2 > stay.window.len();
    let stranded = || queue.facts().stays.iter().filter(is_stuck);
    let is_exercised = queue.stays.iter().any(|stay| stay.is_adjacent && stay.window.len() >= EXERCISED + queue.jitter(stay));
    if entries.is_empty() || !is_exercised && queue.ce.is_empty() {
        return Vec::new();
    }
    // CNPs wait in a queue of their own.
    let is_own = |(_, packet): &(u32, &PacketRecord)| queue.has_lane(packet.lane.into()) && packet.kind != PacketKind::Cnp;
    let own: Vec<(u32, &PacketRecord)> = (0..).zip(point.log.packets_in(Window::ALL)).filter(is_own).collect();
    let entry = |number: u32| entries.binary_search_by_key(&number, |entry| entry.number).ok().map(|at| entries[at]);
    let left = own.iter().map(|(number, packet)| (packet.time, entry(*number).map(|entry| entry.time), frame_bytes(packet.wire)));
    let still_there = stranded().map(|stay| (Nanos::LATEST, Some(stay.window.start), frame_bytes(stay.wire)));
    let line = Line::of(&left.chain(still_there).collect::<Vec<_>>());

    let captured_share = (1.0 - queue.direction().missed_share).max(0.5);
    let whole = |bytes: u64| index((bytes as f64 / captured_share) as usize);
    let is_recorded = |window: Window| point.log.covered().covers(window) && !point.is_blind_in(window);
    let (end, scatter) = (point.window.unwrap_or_default().end, queue.worst_jitter() - LEAST_JITTER);
    let passage = |(at, &(number, packet)): (usize, &(u32, &PacketRecord))| {
        let entry = entry(number)?;
        let window = Some(Window::new(entry.time, packet.time)).filter(|window| is_recorded(*window))?;
        // What stood behind a packet shows only as it leaves, up to a wait or two later.
        let drained = Window::new(window.end, window.end + window.len() * 2);
        let is_markable = || {
            let seen = point.sightings.get(packet.flow as usize).map(|id| fabric.flows.sighting(*id));
            seen.is_some_and(|seen| seen.facts.sent.traffic.not_ect == 0)
        };
        Some(Passage {
            window,
            ahead: whole(line.ahead_of(at, entry.time)),
            behind: line.behind(at).filter(|_| is_recorded(drained) && drained.end <= end).map(whole),
            blur: whole(line.entering(Window::at(packet.time).widened(scatter)) / 2),
            is_marked: (packet.kind.is_data() && !entry.was_marked && is_markable()).then(|| packet.ce()),
            number,
        })
    };
    let mut passages: Vec<Passage> = own.iter().enumerate().filter_map(passage).collect();
    let stuck = (own.len()..).zip(stranded()).map(|(at, stay)| {
        let ahead = whole(line.ahead_of(at, stay.window.start));
        Passage { window: stay.window, ahead, behind: None, blur: 0, is_marked: None, number: u32::MAX }
    });
    passages.extend(stuck);
    passages
}

pub(super) fn measure(fabric: &mut Fabric, entries: &IdVec<QueueId, Vec<Entry>>) {
    let queues: Vec<Queue<'_>> = fabric.queues().collect();
    let measured: Vec<Vec<Passage>> = queues.into_par_iter().map(|queue| passages(queue, &entries[queue.id])).collect();
    fabric.queues.iter_mut().zip(measured).for_each(|(queue, passages)| queue.passages = passages);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A packet of 10 kB enters each microsecond, and one leaves every two. Only each `nth` entry is seen.
    fn filling(nth: i64) -> Line {
        let packet = |at: i64| (Nanos::micros(at * 2), (at % nth == 0).then(|| Nanos::micros(at)), 10_000);
        Line::of(&(0..=400).map(packet).collect::<Vec<_>>())
    }

    #[test]
    fn a_packet_finds_half_of_what_it_leaves_behind_in_a_queue_that_is_fed_twice_as_fast() {
        let line = filling(1);
        // Packets 51 to 99 leave during its wait, and 101 to 200 enter.
        assert_eq!(line.ahead_of(100, Nanos::micros(100)), 490_000);
        assert_eq!(line.behind(100), Some(1_000_000));
    }

    #[test]
    fn entries_that_were_not_seen_are_placed_between_their_neighbours_or_leave_the_depth_unknown() {
        assert_eq!(filling(3).behind(100), Some(1_000_000));
        assert_eq!(filling(150).behind(100), None);
    }
}
