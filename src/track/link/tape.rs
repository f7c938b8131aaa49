//! What a link hands on to its archive after each round.

use crate::base::rate::BitRate;
use crate::base::time::{Nanos, Window};
use crate::observations::PacketRecord;

/// Something that happened between two packets.
#[derive(Clone, Copy)]
pub(super) enum Cue {
    /// A mark, a CNP, a pause, a silence or a slow round trip.
    Sign(Window),
    Speed {
        rate: BitRate,
        since: Nanos,
    },
    /// The lane belongs to the link direction whose first lane is `direction`.
    Lane {
        lane: u32,
        direction: u32,
    },
    /// The records of all points are counted here.
    Count,
}

#[derive(Default)]
pub struct Tape {
    pub(super) packets: Vec<PacketRecord>,
    /// Each with the number of packets before it.
    pub(super) cues: std::collections::VecDeque<(usize, Cue)>,
}

impl Tape {
    #[inline(never)]
    pub(super) fn cue(&mut self, cue: Cue) {
        self.cues.push_back((self.packets.len(), cue));
    }

    pub fn cue_count(&mut self) {
        self.cue(Cue::Count);
    }
}
