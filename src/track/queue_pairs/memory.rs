//! Keeps a shard's queue pairs within their point's budgets, and frees what idle ones hold.

use super::QueuePairs;
use crate::base::budgets::Budgets;
use crate::base::limits::DIRECTIONS_PER_POINT;

use crate::base::time::Nanos;
use crate::track::copies::Copies;
use crate::track::latencies::Latencies;

/// An idle queue pair then gives up what it needs to time messages.
const RETIRE_AFTER: Nanos = Nanos::secs(10);
/// Its last packets tell a resend from a new connection. A timeout of 22, as large jobs set it, is 17 s, and a NIC may take four times that.
const FORGET_AFTER: Nanos = Nanos::secs(70);
const SWEEP_EVERY: Nanos = Nanos::secs(2);

/// What one shard has taken of its point's budgets and seen of its mirror, or all of them together.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub directions: usize,
    bursts: usize,
    copies: Copies,
    waiting_latencies: usize,
    room_for_latencies: usize,
}

impl Usage {
    pub fn latencies_are_due(&self) -> bool {
        self.waiting_latencies >= self.room_for_latencies
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.directions += other.directions;
        self.bursts += other.bursts;
        self.waiting_latencies += other.waiting_latencies;
        self.room_for_latencies += other.room_for_latencies;
        self.copies.count += other.copies.count;
        self.copies.originals += other.copies.originals;
    }
}

impl QueuePairs {
    pub fn usage(&self) -> Usage {
        Usage {
            directions: self.directions.len(),
            bursts: self.burst_room.used,
            copies: self.copies,
            waiting_latencies: self.latencies.len(),
            room_for_latencies: Latencies::room(self.directions.len()),
        }
    }

    pub fn flush_latencies(&mut self) {
        self.latencies.flush(&mut self.directions);
    }

    /// Each shard may take all that is left, so a point can overshoot by what one round adds.
    pub fn fit_into(&mut self, all: Usage, budgets: &Budgets) {
        let own = self.usage();
        self.most_directions = DIRECTIONS_PER_POINT.saturating_sub(all.directions - own.directions);
        self.burst_room.limit = budgets.bursts.saturating_sub(all.bursts - own.bursts);
        self.copies_elsewhere =
            Copies { count: all.copies.count - own.copies.count, originals: all.copies.originals - own.copies.originals };
    }

    pub fn retire_idle(&mut self, now: Nanos) {
        if now < self.next_sweep {
            return;
        }
        self.next_sweep = now + SWEEP_EVERY;
        self.directions.iter_mut().for_each(|direction| direction.retire_if_idle(now - RETIRE_AFTER, now - FORGET_AFTER));
    }
}
