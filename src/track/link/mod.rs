//! The state of a point's link, which needs all its packets in order.

mod archive;
mod clock;
mod holes;
mod inlet;
mod lanes;
mod pause;
mod samples;
mod spells;
mod streak;
mod tape;
mod zoom;

pub(super) use archive::Archive;
pub(super) use inlet::{Inlet, Numbers};
pub(super) use lanes::UNPACED_GAP;
pub use spells::spells_among;

use super::notices::{Event, Lapse, Notice, Passing, Steady};
use crate::base::budgets::Budgets;
use crate::base::frame::FrameRef;
use crate::base::rate::{BitRate, FRAME_OVERHEAD};
use crate::base::time::{Nanos, Window};
use crate::observations::{LaneKey, PacketFlags, PacketKind, PacketRecord, PauseFrame, PointFacts, Sample, Speed, SpeedSource};
use clock::Clock;
use holes::Holes;
use lanes::Lanes;
use pause::Pauses;
use rocescope_parsers::ids::Mac;
use samples::Samples;
use tape::{Cue, Tape};

/// A pause is often ended early, and each frame of a long one is a sign of its own.
const PAUSE_SIGN: Nanos = Nanos::micros(200);

pub struct Link {
    /// How many numbers the shards have been given for their flows.
    pub flow_numbers: u32,
    speed: Option<Speed>,
    clock: Clock,
    lanes: Lanes,
    pauses: Pauses,
    samples: Samples,
    pub tape: Tape,
    holes: Holes,
}

impl Link {
    pub fn new(speed: Option<Speed>, budgets: &Budgets) -> Self {
        let mut tape = Tape::default();
        speed.inspect(|speed| tape.cue(Cue::Speed { rate: speed.rate, since: Nanos::EARLIEST }));
        Self {
            flow_numbers: 0,
            speed,
            clock: Clock::default(),
            lanes: Lanes::new(budgets),
            pauses: Pauses::new(budgets.pauses),
            samples: Samples::new(budgets.samples),
            tape,
            holes: Holes::default(),
        }
    }

    /// The speed that was given, else the one that the spacing of frames has shown so far.
    fn speed_so_far(&self) -> Option<BitRate> {
        self.speed.map(|speed| speed.rate).or(self.lanes.spacing.guess())
    }

    fn number_lane(&mut self, key: LaneKey, first: FrameRef) -> u32 {
        self.lanes.number(key, first, &mut self.tape)
    }

    #[inline(always)]
    fn tick(&mut self, frame: FrameRef) {
        if let Some(before) = self.clock.tick(frame) {
            self.holes.note_silence(before, frame);
        }
    }

    /// Its lane and its flow have the link's numbers.
    #[inline(never)]
    pub(super) fn take_steady(&mut self, packet: &Steady) {
        self.tick(packet.frame);
        self.pass(packet.frame, &packet.passing());
    }

    /// Takes any other frame from the shard behind `inlet`.
    #[inline(never)]
    pub(super) fn take(&mut self, notice: &Notice, inlet: &mut Inlet) {
        let frame = notice.frame;
        self.tick(frame);
        match &notice.event {
            Event::Passes(packet) => {
                if packet.shows_several_ports && !self.lanes.keys.is_split {
                    self.lanes.split(&mut self.tape);
                }
                let (lane, flow) = (inlet.lane(packet.lane, self), inlet.flow(packet.flow, self));
                self.pass(frame, &Passing { lane, flow, ..*packet });
            }
            Event::Marks { lane } => {
                let lane = inlet.lane(*lane, self);
                self.lanes.note_mark(lane, frame);
                self.tape.cue(Cue::Sign(Window::at(frame.time)));
            }
            Event::Pauses { source, quanta } => self.pause(*source, quanta, frame),
            Event::Nothing => {}
        }
    }

    #[inline(always)]
    fn pass(&mut self, frame: FrameRef, packet: &Passing) {
        let has_new_guess = self.lanes.pass(frame, packet, &mut self.tape);
        if has_new_guess && let Some(rate) = self.speed_so_far() {
            self.tape.cue(Cue::Speed { rate, since: frame.time });
        }
        if packet.ce || packet.kind == PacketKind::Cnp {
            self.tape.cue(Cue::Sign(Window::at(frame.time)));
        }
        match packet.lapse {
            Some(Lapse::SlowTrip { length }) => {
                let trip = Window::new(frame.time - length, frame.time);
                self.lanes.note_slow_trip(packet.lane, trip, frame);
                self.tape.cue(Cue::Sign(trip));
            }
            Some(Lapse::Skip { since }) => self.holes.note_skip(packet.flow, since),
            None => {}
        }
        if packet.in_sequence && self.samples.wants(packet.rarity) {
            let sample = Sample { flow: packet.flow, psn: packet.psn, response: packet.kind.is_response(), time: frame.time };
            self.samples.keep(packet.rarity, sample);
        }
        if packet.kind != PacketKind::Foreign {
            self.pauses.pass(packet.lane, frame, packet.wire - FRAME_OVERHEAD);
        }
        // Samples of a link show neither its spells nor its packets.
        if !packet.is_sample {
            self.tape.packets.push(PacketRecord {
                time: frame.time,
                id: frame.id,
                flow: packet.flow,
                lane: packet.lane as u16,
                psn: packet.psn,
                wire: packet.wire.try_into().unwrap_or(u16::MAX),
                goodput: packet.goodput,
                kind: packet.kind,
                flags: PacketFlags::new(packet.ce, packet.mid_message == Some(true), packet.nak),
            });
        }
    }

    #[inline(never)]
    fn pause(&mut self, source: Mac, by_priority: &[Option<u16>; 9], frame: FrameRef) {
        for (priority, quanta) in (0..).zip(by_priority) {
            let Some(quanta) = *quanta else { continue };
            let until =
                self.pauses.take(source, (priority < 8).then_some(priority), PauseFrame { frame, quanta }, self.speed_so_far());
            if quanta > 0 {
                self.tape.cue(Cue::Sign(Window::new(frame.time, until.min(frame.time + PAUSE_SIGN))));
            }
        }
    }

    pub fn window(&self) -> Option<Window> {
        self.clock.window()
    }

    /// Adds the link's part to `facts`, whose flows are in place. `places` says where each of them went.
    pub fn finish(self, facts: &mut PointFacts, places: &[Option<u32>]) {
        let (spaced_at, quality) = (self.lanes.spacing.speed(), &mut facts.quality);
        let inferred = spaced_at.filter(|_| quality.sampling.is_none()).map(|rate| Speed { rate, source: SpeedSource::Spacing });
        facts.speed = self.speed.or(inferred);
        let speed = facts.speed.map(|speed| speed.rate);
        quality.carries_several_ports = self.lanes.keys.is_split;
        (quality.spaced_at, quality.back_to_back) = (spaced_at, spaced_at.is_some());
        (quality.resolution, quality.bunched) = (self.clock.resolution(), self.lanes.spacing.bunched(speed));
        quality.steps_back = self.clock.steps_back + facts.clock_steps.len() as u64;
        facts.window = self.clock.window();
        facts.warnings.extend(self.speed.and_then(|given| given.doubt(spaced_at?)));
        facts.warnings.extend(self.lanes.keys.warning().into_iter().chain(self.pauses.warning()));

        // A direction with nothing but management packets is no flow, and has no place.
        let place = |flow: u32| places[flow as usize];
        facts.samples_thinned = self.samples.is_thinned();
        facts.samples = self.samples.finish().filter_map(|sample| Some(Sample { flow: place(sample.flow)?, ..sample })).collect();
        facts.pauses = self.pauses.finish();
        facts.lanes = self.lanes.finish(facts.window.unwrap_or_default().end);

        let has_missed = |flow: u32| facts.flows[flow as usize].trouble.as_ref().is_some_and(|trouble| trouble.missed.any());
        let holes = self.holes.finish(|flow| place(flow).is_some_and(has_missed));
        let lacking: Vec<Nanos> = holes.iter().filter(|hole| hole.between_files).map(|hole| hole.window.len()).collect();
        if !lacking.is_empty() {
            let (seams, time) = (crate::base::text::count(lacking.len(), "seam"), lacking.into_iter().sum::<Nanos>());
            facts
                .warnings
                .push(format!("{time} of traffic is missing at {seams} between its files, as when a ring lacks a file"));
        }
        facts.holes = holes.into_iter().map(|hole| hole.window).collect();
    }
}
