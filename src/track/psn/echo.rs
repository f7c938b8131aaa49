//! A mirror's first copies of a flow, which pass for resends until its ACKs show that nothing asked for them.
//!
//! A mirror repeats every packet in order, so they are the repeats that lead up to the first known copies. The order alone
//! proves nothing, since a selective sender mends a burst in the same way.

use super::Position;
use crate::observations::Trouble;
use std::ops::Range;

/// This many known copies in a row speak for the repeats before them.
const CONVINCING_COPIES: u8 = 4;

/// Repeats that follow each other and may all be copies.
#[derive(Default)]
struct Run {
    next: Position,
    known_copies: u8,
    /// How many of them were taken for resent or late.
    mistaken: u64,
}

#[derive(Default)]
pub(super) struct Echo {
    run: Option<Run>,
    /// Positions that came again and may have been copies.
    repeated: i64,
    /// The trouble that was put down to the mirror. That happens once in a connection.
    pub excused: Option<Box<Trouble>>,
}

impl Echo {
    /// Takes a repeat that may be a copy. When that shows earlier ones to have been copies, it returns how many.
    pub fn take(&mut self, positions: Range<Position>, is_known_copy: bool) -> Option<u64> {
        self.repeated += positions.end - positions.start;
        // The mirror may have dropped one.
        let earlier = self.run.take().filter(|run| (run.next..run.next + 2).contains(&positions.start));
        let run = self.run.insert(Run { next: positions.end, ..earlier.unwrap_or_default() });
        run.known_copies = run.known_copies.saturating_add(is_known_copy.into());
        run.mistaken += u64::from(!is_known_copy);
        let is_proof = is_known_copy && run.known_copies == CONVINCING_COPIES;
        (is_proof && run.mistaken > 0 && self.excused.is_none()).then_some(run.mistaken)
    }

    /// Takes a repeat that is no copy.
    pub fn interrupt(&mut self) {
        self.run = None;
    }

    /// Gives back what it excused, unless most of the connection's `length` positions came twice.
    pub fn finish(self, length: i64, trouble: &mut Option<Box<Trouble>>) {
        if let Some(mut excused) = self.excused.filter(|_| self.repeated * 2 < length) {
            trouble.take().into_iter().for_each(|later| excused.append(*later));
            *trouble = Some(excused);
        }
    }
}
