//! Load on the link by direction and traffic class, and the silences that betray a pause.

use super::clock::Spacing;
use super::tape::{Cue, Tape};
use crate::base::budgets::Budgets;
use crate::base::frame::FrameRef;
use crate::base::series::{Cursor, Series};
use crate::base::spans::Spans;
use crate::base::time::{Nanos, Window};
use crate::observations::{LaneFacts, LaneKey, PacketKind, PacketRecord, Sides};
use crate::track::lane_keys::LaneKeys;
use crate::track::notices::{Lapse, Passing};
use rustc_hash::FxHashMap;

/// Shorter gaps are pacing: a 4 KiB frame every 3 us is still 11 Gb/s.
const MIN_SILENCE: Nanos = Nanos::micros(3);
/// A silence is this many times the lane's recent gap.
const SILENCE_GAPS: i64 = 6;
/// No sender paces a message this slowly: 4 KiB at 100 Mb/s, where DCQCN stops cutting.
pub const UNPACED_GAP: Nanos = Nanos::micros(350);
/// Flows share a silence if the lane changed between them within this many packets before it.
const SHARING_PACKETS: u64 = 256;
/// Runs that a lane may keep, however many lanes share the budget.
const LEAST_RUNS: usize = 64;
/// Marks this close belong to one spell of marking, and so do slow round trips.
const CE_GAP: Nanos = Nanos::micros(50);

struct Lane {
    /// The first lane of its link direction.
    direction: Option<u32>,
    cursor: Cursor,
    previous: FrameRef,
    previous_wire: u32,
    previous_flow: u32,
    same_flow_run: u64,
    mid_message: bool,
    usual_gap: Nanos,
    facts: LaneFacts,
}

pub struct Lanes {
    lanes: Vec<Lane>,
    pub keys: LaneKeys,
    sides: Sides,
    series: Series,
    pub(super) spacing: Spacing,
    /// Runs of marks, and of silences, for all lanes together.
    run_budget: usize,
    runs_per_lane: usize,
}

/// What tells whether a lane's next packet fits a streak.
pub(super) struct LaneStreak {
    lane: u16,
    /// The end of the open bin.
    until: Nanos,
    previous: Nanos,
    previous_wire: u16,
    pairs_to_skip: u64,
}

/// The lane's usual gap after one that is too short for a silence.
#[inline(always)]
fn after_short_gap(usual: Nanos, gap: Nanos) -> Nanos {
    Nanos(usual.0 + ((gap.0.max(0) - usual.0) >> 3))
}

impl LaneStreak {
    /// Goes on to the packet, if that begins no bin, ends no long gap and is not to be timed.
    #[inline(always)]
    pub fn take(&mut self, packet: &PacketRecord) -> bool {
        let gap = packet.time - self.previous;
        let is_pair = Spacing::is_pair(self.previous_wire.into(), packet.wire.into());
        let Some(pairs_to_skip) = self.pairs_to_skip.checked_sub(is_pair.into()) else { return false };
        let fits = packet.lane == self.lane && (0..=MIN_SILENCE.0).contains(&gap.0) && packet.time < self.until;
        if fits {
            (self.previous, self.previous_wire, self.pairs_to_skip) = (packet.time, packet.wire, pairs_to_skip);
        }
        fits
    }
}

impl Lane {
    fn is_silence(&self, gap: Nanos) -> bool {
        gap > MIN_SILENCE && self.mid_message && gap > self.usual_gap * SILENCE_GAPS
    }

    #[inline(never)]
    fn long_gap(&mut self, gap: Nanos, packets_missed: bool, capacity: usize, tape: &mut Tape) {
        if !self.is_silence(gap) {
            self.usual_gap += (gap.min(self.usual_gap * SILENCE_GAPS + MIN_SILENCE) - self.usual_gap) / 8;
        } else if !packets_missed {
            // A lane that is silent before every packet has merely slowed down.
            self.usual_gap += self.usual_gap / 4 + Nanos(1);
            tape.cue(Cue::Sign(self.note_silence(self.previous.time + gap, capacity)));
        }
    }

    /// Takes a stamp that falls back, and says whether the lane goes on from it.
    #[cold]
    fn falls_back(&mut self, time: Nanos) -> bool {
        let fall = self.previous.time - time;
        // A fall as long as the last silence shows that only late stamps made that.
        self.facts.silences.retract(|silence| silence.window.contains(time) && (silence.window.len() - fall).abs() * 4 < fall)
    }

    fn note_silence(&mut self, until: Nanos, capacity: usize) -> Window {
        let silence = Window::new(self.previous.time, until);
        self.facts.silences.add_or_drop(silence, self.previous, capacity);
        self.facts.shared_silences += u64::from(self.same_flow_run < SHARING_PACKETS);
        silence
    }
}

impl Lanes {
    pub(super) fn new(budgets: &Budgets) -> Self {
        Self {
            lanes: Vec::new(),
            keys: LaneKeys::default(),
            sides: Sides::default(),
            series: Series::new(budgets.lane_bins),
            spacing: Spacing::default(),
            run_budget: budgets.signal_runs,
            runs_per_lane: budgets.signal_runs,
        }
    }

    #[cold]
    pub(super) fn split(&mut self, tape: &mut Tape) {
        self.keys.is_split = true;
        self.sort_into_directions(tape);
    }

    #[cold]
    pub(super) fn number(&mut self, key: LaneKey, first: FrameRef, tape: &mut Tape) -> u32 {
        let lane = self.keys.number(key, first);
        if lane as usize == self.lanes.len() {
            self.add(self.keys.list[lane as usize].0, first);
            self.sort_into_directions(tape);
        }
        lane
    }

    fn add(&mut self, key: LaneKey, first: FrameRef) {
        let facts = LaneFacts {
            key,
            first,
            bins: Box::default(),
            silences: Spans::default(),
            shared_silences: 0,
            ce: Spans::fusing(CE_GAP),
            slow_trips: Spans::fusing(CE_GAP),
            unlisted_full: Nanos::ZERO,
        };

        self.lanes.push(Lane {
            direction: None,
            cursor: Cursor::default(),
            previous: first,
            previous_wire: 0,
            previous_flow: u32::MAX,
            same_flow_run: SHARING_PACKETS,
            mid_message: false,
            usual_gap: MIN_SILENCE,
            facts,
        });
        self.runs_per_lane = (self.run_budget / self.lanes.len()).max(LEAST_RUNS.min(self.run_budget));
        // Other traffic places new stations, and never joins two links.
        if key.rdma || !self.sides.knows(key.from) || !self.sides.knows(key.to) {
            self.sides.add(&key);
        }
    }

    fn sort_into_directions(&mut self, tape: &mut Tape) {
        let mut first_lanes = FxHashMap::default();
        for (at, lane) in (0..).zip(&mut self.lanes) {
            let key = &lane.facts.key;
            let direction = (self.sides.of(key), self.keys.is_split.then_some([key.from, key.to]));
            let direction = *first_lanes.entry(direction).or_insert(at);
            if lane.direction.replace(direction) != Some(direction) {
                tape.cue(Cue::Lane { lane: at, direction });
            }
        }
    }

    #[inline(never)]
    pub(super) fn note_mark(&mut self, at: u32, frame: FrameRef) {
        self.lanes[at as usize].facts.ce.add_or_drop(Window::at(frame.time), frame, self.runs_per_lane);
    }

    #[cold]
    pub(super) fn note_slow_trip(&mut self, at: u32, trip: Window, ack: FrameRef) {
        self.lanes[at as usize].facts.slow_trips.add_or_drop(trip, ack, self.runs_per_lane);
    }

    /// Says whether the guess at the link's speed has changed.
    #[inline(always)]
    pub(super) fn pass(&mut self, frame: FrameRef, packet: &Passing, tape: &mut Tape) -> bool {
        let (at, is_cnp, weight) = (packet.lane, packet.kind == PacketKind::Cnp, u64::from(packet.weight));
        if packet.ce {
            self.note_mark(at, frame);
        }
        let lane = &mut self.lanes[at as usize];
        let gap = frame.time - lane.previous.time;
        if gap > MIN_SILENCE {
            // The last packet may have ended its own message while another flow's was open.
            lane.mid_message |= packet.resumes_message && gap >= UNPACED_GAP;
            // Packets that the capture missed would fake a silence.
            lane.long_gap(gap, matches!(packet.lapse, Some(Lapse::Skip { .. })), self.runs_per_lane, tape);
        } else {
            lane.usual_gap = after_short_gap(lane.usual_gap, gap);
        }
        let load = self.series.load(frame.time, at, &mut lane.cursor);
        load.add(packet.wire, packet.goodput, weight);
        if packet.ce || is_cnp {
            load.ce = load.ce.saturating_add(u32::from(packet.ce) * packet.weight);
            load.cnps = load.cnps.saturating_add(u32::from(is_cnp) * packet.weight);
        }
        let is_pair = Spacing::is_pair(lane.previous_wire, packet.wire);
        if gap >= Nanos::ZERO || lane.falls_back(frame.time) {
            (lane.previous, lane.previous_wire) = (frame, packet.wire);
        }
        if let Some(mid_message) = packet.mid_message {
            let changed = packet.flow != lane.previous_flow && lane.previous_flow != u32::MAX;
            lane.same_flow_run = if changed { 0 } else { lane.same_flow_run + 1 };
            (lane.previous_flow, lane.mid_message) = (packet.flow, mid_message);
        }
        is_pair && self.spacing.pair(packet.wire, gap)
    }

    /// Goes on from the `last` packet, unless its stamp fell back and the lane passed it over.
    #[inline(always)]
    pub(super) fn streak(&self, last: &PacketRecord) -> Option<LaneStreak> {
        (self.lanes[usize::from(last.lane)].previous == last.frame()).then(|| LaneStreak {
            lane: last.lane,
            until: self.series.open_until(),
            previous: last.time,
            previous_wire: last.wire,
            pairs_to_skip: self.spacing.to_skip,
        })
    }

    /// Does what `pass` would for each of the packets that the streak took.
    #[inline(always)]
    pub(super) fn end_streak(&mut self, streak: &LaneStreak, packets: &[PacketRecord]) {
        let Some(last) = packets.last() else { return };
        let lane = &mut self.lanes[usize::from(streak.lane)];
        let load = self.series.load(last.time, streak.lane.into(), &mut lane.cursor);
        let (mut sums, mut usual_gap, mut previous) = (*load, lane.usual_gap, lane.previous.time);
        for packet in packets {
            sums.add(packet.wire.into(), packet.goodput, 1);
            (usual_gap, previous) = (after_short_gap(usual_gap, packet.time - previous), packet.time);
        }
        let alike = packets.iter().rev().take_while(|packet| packet.flow == last.flow).count();
        let is_unchanged = alike == packets.len() && last.flow == lane.previous_flow;
        lane.same_flow_run = if is_unchanged { lane.same_flow_run + alike as u64 } else { alike as u64 - 1 };
        (lane.previous, lane.previous_wire, lane.previous_flow) = (last.frame(), last.wire.into(), last.flow);
        (*load, lane.usual_gap, lane.mid_message) = (sums, usual_gap, last.is_mid_message());
        self.spacing.to_skip = streak.pairs_to_skip;
    }

    pub(super) fn finish(self, last: Nanos) -> Vec<LaneFacts> {
        let capacity = self.runs_per_lane;
        let bins = self.series.finish(self.lanes.len(), last);
        let finish = |(mut lane, bins): (Lane, _)| {
            if lane.is_silence(last - lane.previous.time) {
                lane.note_silence(last, capacity);
            }
            LaneFacts { bins, ..lane.facts }
        };
        self.lanes.into_iter().zip(bins).map(finish).collect()
    }
}
