//! A link's spells at line rate, and its packets around the worst episodes. It works a round behind the link.

use super::spells::SpellFinder;
use super::tape::{Cue, Tape};
use super::zoom::Recorder;
use crate::base::budgets::Budgets;
use crate::observations::{PacketKind, PointFacts, Zoom};

/// Threads write to archives that lie next to each other, so none shares a cache line.
#[repr(align(128))]
pub struct Archive {
    pub tape: Tape,
    /// How many of the tape's packets it has taken.
    played: usize,
    /// By lane, the first lane of its link direction.
    directions: Vec<u32>,
    spells: SpellFinder,
    recorder: Recorder,
}

impl Archive {
    pub fn new(budgets: &Budgets) -> Self {
        let (spells, recorder) = (SpellFinder::new(budgets.spell_rows), Recorder::new(budgets.signal_runs));
        Self { tape: Tape::default(), played: 0, directions: Vec::new(), spells, recorder }
    }

    /// Plays the tape up to the next count. Without one it plays all, and leaves the tape empty.
    pub fn play(&mut self) {
        while let Some((packets_before, cue)) = self.tape.cues.pop_front() {
            self.play_until(packets_before);
            match cue {
                Cue::Sign(window) => self.recorder.note_sign(window),
                Cue::Speed { rate, since } => self.spells.set_speed(rate, since),
                Cue::Lane { lane, direction } => {
                    self.directions.resize(self.directions.len().max(lane as usize + 1), 0);
                    self.directions[lane as usize] = direction;
                }
                Cue::Count => return,
            }
        }
        self.play_until(self.tape.packets.len());
        self.tape.packets.clear();
        self.played = 0;
    }

    fn play_until(&mut self, end: usize) {
        let packets = &self.tape.packets[std::mem::replace(&mut self.played, end)..end];
        self.spells.pass(packets, |packet| self.directions[usize::from(packet.lane)]);
        self.recorder.record(packets);
    }

    pub fn zoomed_packets(&self) -> usize {
        self.recorder.packets()
    }

    /// With those that are set aside.
    pub fn held_packets(&self) -> usize {
        self.recorder.packets() + self.recorder.packets_set_aside()
    }

    pub fn drop_set_aside(&mut self) {
        self.recorder.drop_set_aside();
    }

    pub fn shrink_zoom(&mut self, room: usize) {
        self.recorder.shrink(room, self.spells.recent(self.recorder.weighed_until()));
    }

    /// Adds its part to `facts`, which has its lanes. `places` says where each flow went.
    pub fn finish(mut self, facts: &mut PointFacts, places: &[Option<u32>]) {
        // A direction with nothing but management packets is no flow, and has no place.
        let place = |flow: u32| places[flow as usize];
        self.recorder.take_back();
        let recent = self.spells.recent(self.recorder.weighed_until());
        facts.zoom = self.recorder.finish(recent, |mut packet| {
            if packet.kind != PacketKind::Foreign {
                (packet.flow, packet.kind) = place(packet.flow).map_or((0, PacketKind::Foreign), |flow| (flow, packet.kind));
            }
            packet
        });
        if facts.quality.sampling.is_some() {
            facts.zoom = Zoom::default();
        }
        let unlisted_full;
        (facts.spells, unlisted_full) = self.spells.finish();
        for spell in &mut facts.spells.list {
            spell.shares.retain_mut(|share| place(share.flow).map(|flow| share.flow = flow).is_some());
        }
        facts.lanes.iter_mut().zip(unlisted_full).for_each(|(lane, time)| lane.unlisted_full = time);
    }
}
