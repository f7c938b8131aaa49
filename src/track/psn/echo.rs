//! Tells from the order of a flow's repeated packets that a mirror doubles it, where nothing in the packets does.
//!
//! A mirror repeats every packet, in order, while new ones go on coming. A sender that goes back sends nothing new
//! until it has caught up, and a selective one repeats only some.

use super::Position;
use crate::observations::Trouble;
use std::ops::Range;

/// Repeats have to give way to new packets and then go on this often. A resend whose tail was lost does so once.
const CONVINCING_TURNS: u8 = 16;

/// A packet below the highest PSN.
pub(super) struct Repeat {
    pub positions: Range<Position>,
    /// Nothing in it, and no NAK before it, tells it from a copy.
    pub may_be_copy: bool,
    pub is_known_copy: bool,
    /// An earlier packet with its PSN is on record, so it is not merely late.
    pub was_seen: bool,
}

/// Repeats that follow each other and may all be copies.
struct Run {
    /// What was still to be repeated after the last of them.
    lag: Range<Position>,
    turns: u8,
    /// How many of them were taken for resent or late.
    mistaken: u64,
}

#[derive(Default)]
pub(super) struct Echo {
    run: Option<Run>,
    /// Positions that came again and may have been copies.
    repeated: i64,
    /// The trouble that was put down to the mirror by the order alone.
    pub excused: Option<Box<Trouble>>,
}

impl Echo {
    /// `next` is one past the flow's highest position. For a copy, it returns how many before it were newly found to be.
    pub fn take(&mut self, repeat: &Repeat, next: Position) -> Option<u64> {
        let Repeat { positions, may_be_copy, is_known_copy, was_seen } = repeat;
        // The mirror may have dropped one.
        let earlier = self.run.take().filter(|run| (run.lag.start..run.lag.start + 2).contains(&positions.start));
        if !may_be_copy {
            return None;
        }
        self.repeated += positions.end - positions.start;
        let run = self.run.insert(earlier.unwrap_or(Run { lag: next..next, turns: 0, mistaken: 0 }));
        let gave_way_to_new_packets = *was_seen && !run.lag.is_empty() && run.lag.end < next;
        run.turns = run.turns.saturating_add((gave_way_to_new_packets || *is_known_copy).into());
        run.lag = positions.end..next;
        if run.turns < CONVINCING_TURNS {
            run.mistaken += u64::from(!is_known_copy);
            return None;
        }
        Some(std::mem::take(&mut run.mistaken))
    }

    /// Gives back what it excused, unless most of the flow's `length` positions came twice: a selective resend of a
    /// long burst looks like a mirror for a while.
    pub fn finish(self, length: i64, trouble: &mut Option<Box<Trouble>>) {
        if let Some(mut excused) = self.excused.filter(|_| self.repeated * 2 < length) {
            trouble.take().into_iter().for_each(|later| excused.append(*later));
            *trouble = Some(excused);
        }
    }
}
