//! Load on the link by direction and traffic class, and the silences that betray a pause.

use super::clock::Spacing;
use super::tape::{Cue, Tape};
use crate::base::budgets::Budgets;
use crate::base::frame::FrameRef;
use crate::base::series::{Cursor, Series, Volume};
use crate::base::spans::Spans;
use crate::base::time::{Nanos, Window};
use crate::observations::{LaneFacts, LaneKey, PacketKind, Sides};
use crate::track::lane_keys::LaneKeys;
use crate::track::notices::{Lapse, Passing, Steady};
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

/// The lane's usual gap after one that is too short for a silence.
#[inline(always)]
fn after_short_gap(usual: Nanos, gap: Nanos) -> Nanos {
    Nanos(usual.0 + ((gap.0 - usual.0) >> 3))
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
            lane.usual_gap = after_short_gap(lane.usual_gap, gap.max(Nanos::ZERO));
        }
        self.series.count(frame.time, at, &mut lane.cursor, Volume::of(packet.wire, packet.goodput, weight));
        if packet.ce || is_cnp {
            let load = self.series.cell(frame.time, at, &mut lane.cursor);
            load.ce = load.ce.saturating_add(u32::from(packet.ce) * packet.weight);
            load.cnps = load.cnps.saturating_add(u32::from(is_cnp) * packet.weight);
        }
        let is_pair = packet.wire == Spacing::partner(lane.previous_wire);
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

    /// Does what `pass` would while the packets are of one lane, and returns their number. It stops at one that is
    /// as rare as a sample, begins a bin, ends a long gap or is to be timed.
    #[inline(always)]
    pub(super) fn pass_streak(&mut self, at: u16, packets: &[Steady], least_rarity: u8) -> usize {
        let Some(lane) = self.lanes.get_mut(usize::from(at)).filter(|lane| lane.previous_flow != u32::MAX) else { return 0 };
        let (until, mut previous, mut usual_gap) = (self.series.open_until(), lane.previous.time, lane.usual_gap);
        let (mut partner, mut pairs_to_skip) = (Spacing::partner(lane.previous_wire), self.spacing.to_skip);
        let (mut wire, mut goodput) = (0, 0);
        let take = |packet: &&Steady| {
            let (time, bytes) = (packet.frame.time, u32::from(packet.wire));
            let is_close = || time < until && (Nanos::ZERO..=MIN_SILENCE).contains(&(time - previous));
            if packet.rarity >= least_rarity || packet.lane != at || !is_close() {
                return false;
            }
            let Some(left) = pairs_to_skip.checked_sub((bytes == partner).into()) else { return false };
            (usual_gap, previous) = (after_short_gap(usual_gap, time - previous), time);
            (partner, pairs_to_skip) = (Spacing::partner(bytes), left);
            (wire, goodput) = (wire + u64::from(bytes), goodput + u64::from(packet.goodput));
            true
        };
        let streak @ [.., last] = &packets[..packets.iter().take_while(take).count()] else { return 0 };
        self.series.count(last.frame.time, at.into(), &mut lane.cursor, Volume { wire, goodput, packets: streak.len() as u64 });
        let alike = streak.iter().rev().take_while(|packet| packet.flow == last.flow).count();
        let is_unchanged = alike == streak.len() && last.flow == lane.previous_flow;
        lane.same_flow_run = if is_unchanged { lane.same_flow_run + alike as u64 } else { alike as u64 - 1 };
        (lane.previous, lane.previous_wire, lane.previous_flow) = (last.frame, last.wire.into(), last.flow);
        (lane.usual_gap, lane.mid_message, self.spacing.to_skip) = (usual_gap, last.progress.is_mid_message(), pairs_to_skip);
        streak.len()
    }

    pub(super) fn finish(self, last: Nanos) -> Vec<LaneFacts> {
        let capacity = self.runs_per_lane;
        let bins = self.series.finish(self.lanes.iter().map(|lane| lane.cursor.total()).collect(), 0..self.lanes.len(), last);
        let finish = |(mut lane, bins): (Lane, _)| {
            if lane.is_silence(last - lane.previous.time) {
                lane.note_silence(last, capacity);
            }
            LaneFacts { bins, ..lane.facts }
        };
        self.lanes.into_iter().zip(bins).map(finish).collect()
    }
}
