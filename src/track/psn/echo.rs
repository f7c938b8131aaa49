//! Tells from the order of a flow's repeated packets that a mirror doubles it, where nothing in the packets does.
//!
//! A mirror repeats every packet from the first on, in order, while new ones go on coming. A sender that goes back
//! sends nothing new until it has caught up, and a selective one repeats only some.

use super::Position;
use std::ops::Range;

/// Repeats have to give way to new packets and then go on this often. A resend whose tail was lost does so once.
const CONVINCING_TURNS: u8 = 4;

#[derive(Clone, Copy, Default)]
pub(super) enum Echo {
    #[default]
    Unheard,
    Possible {
        /// What is still to be repeated, as of the last repeat.
        lag: (Position, Position),
        turns: u8,
        taken_for_resends: u64,
    },
    Proven,
    RuledOut,
}

/// A packet below the highest PSN.
pub(super) struct Repeat {
    pub positions: Range<Position>,
    /// Nothing in it, and no NAK before it, tells it from a copy.
    pub may_be_copy: bool,
    pub is_known_copy: bool,
    /// An earlier packet with its PSN is on record, so it is not merely late.
    pub was_seen: bool,
}

impl Echo {
    /// `seen` are the flow's positions so far. With the proof, it returns how many copies were taken for resends.
    pub fn take(&mut self, repeat: &Repeat, seen: Range<Position>) -> Option<u64> {
        let Repeat { positions, may_be_copy, is_known_copy, was_seen } = repeat;
        let (turns, taken_for_resends) = match *self {
            Self::Proven => return None,
            Self::Unheard if *may_be_copy && positions.start <= seen.start => (0, 0),
            Self::Possible { lag: (start, end), turns, taken_for_resends } if *may_be_copy && positions.start == start => {
                let gave_way_to_new_packets = *was_seen && start < end && end < seen.end;
                (turns + u8::from(gave_way_to_new_packets || *is_known_copy), taken_for_resends)
            }
            _ => {
                *self = Self::RuledOut;
                return None;
            }
        };
        if turns == CONVINCING_TURNS {
            *self = Self::Proven;
            return Some(taken_for_resends);
        }
        let taken_for_resends = taken_for_resends + u64::from(!is_known_copy);
        *self = Self::Possible { lag: (positions.end, seen.end), turns, taken_for_resends };
        None
    }
}
