//! A mirror's first copies of a flow, which pass for resends until its ACKs show that nothing asked for them.
//!
//! A mirror repeats every packet in order, so they are the repeats that lead up to the first known copies. The order alone
//! proves nothing, since a selective sender mends a burst in the same way.

use super::Position;
use crate::observations::Trouble;
use std::ops::Range;

/// This many known copies in a run speak for the repeats before them.
const CONVINCING_COPIES: u8 = 4;

/// A turn is a repeat with new packets since the one before. A sender that goes back sends nothing new until it has
/// caught up, but a resend whose tail is lost can show one turn.
const CONVINCING_TURNS: u8 = 2;

/// The mirror may have dropped this many copies in a row.
const DROPPED_COPIES: i64 = 3;

/// A packet below the highest PSN, which nothing tells from a copy.
pub(super) struct Repeat {
    pub positions: Range<Position>,
    pub is_known_copy: bool,
    /// An earlier packet with its PSN is on record, so it is not merely late.
    pub was_seen: bool,
}

/// Repeats that follow each other and may all be copies.
#[derive(Default)]
struct Run {
    positions: Range<Position>,
    known_copies: u8,
    /// One past the flow's highest position at its latest repeat, and how often new packets came between its repeats.
    flow_next: Position,
    turns: u8,
    /// How many of its packets were taken for resent or late.
    mistaken: u64,
}

#[derive(Default)]
pub(super) struct Echo {
    /// The position at which a later job seems to have begun, without a restart of the connection.
    pub job_start: Option<Position>,
    run: Option<Run>,
    /// Positions that came again and may have been copies.
    repeated: i64,
    /// The trouble that was put down to the mirror. That happens once in a job.
    pub excused: Option<Box<Trouble>>,
}

impl Echo {
    pub fn of_job_at(start: Position) -> Self {
        Self { job_start: Some(start), ..Self::default() }
    }

    /// Says whether the repeat shows the earlier ones of its run to have been copies.
    pub fn take(&mut self, Repeat { positions, is_known_copy, was_seen }: Repeat, flow_next: Position) -> bool {
        self.repeated += positions.end - positions.start;
        let earlier = self.run.take().filter(|run| (0..=DROPPED_COPIES).contains(&(positions.start - run.positions.end)));
        let run = self.run.insert(earlier.unwrap_or(Run { positions: positions.clone(), flow_next, ..Run::default() }));
        run.turns = run.turns.saturating_add((was_seen && run.flow_next < flow_next).into());
        (run.positions.end, run.flow_next) = (positions.end, flow_next);
        run.known_copies = run.known_copies.saturating_add(is_known_copy.into());
        run.mistaken += u64::from(!is_known_copy);
        is_known_copy && run.known_copies == CONVINCING_COPIES
    }

    /// The current run and how many of its packets count as resent or late, if any do and could still be excused.
    pub fn mistaken(&self) -> Option<(Range<Position>, u64)> {
        let run = self.run.as_ref().filter(|run| run.mistaken > 0 && self.excused.is_none())?;
        Some((run.positions.clone(), run.mistaken))
    }

    /// Whether the current run began with the connection at `first`, and went on between new packets.
    pub fn trails_flow_from(&self, first: Position) -> bool {
        self.run.as_ref().is_some_and(|run| run.positions.start <= first + 1 && run.turns >= CONVINCING_TURNS)
    }

    /// Takes a repeat that is no copy.
    pub fn interrupt(&mut self) {
        self.run = None;
    }

    /// Gives back what it excused, unless most of the job's `length` positions came twice.
    pub fn finish(self, length: i64, trouble: &mut Option<Box<Trouble>>) {
        if let Some(mut excused) = self.excused.filter(|_| self.repeated * 2 < length) {
            trouble.take().into_iter().for_each(|later| excused.append(*later));
            *trouble = Some(excused);
        }
    }
}
