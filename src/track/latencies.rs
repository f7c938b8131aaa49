//! Latency samples on their way into the flows' histograms.
//!
//! With a thousand flows, each histogram is out of the cache when its next sample comes. Sorted
//! batches visit each one once.

use super::direction::Direction;
use crate::base::chunked::Chunked;
use crate::base::time::Nanos;

const BATCH: usize = 1 << 14;
/// With many flows, this many samples for each direction take less memory than their histograms.
const PER_DIRECTION: usize = 4;
/// The rest of a word holds the direction and the kind. 2^43 ns are 2.4 hours.
const VALUE_BITS: u32 = 43;
const VALUE_MASK: u64 = (1 << VALUE_BITS) - 1;

#[derive(Clone, Copy)]
pub(super) enum Latency {
    RoundTrip = 0,
    Completion = 1,
}

#[derive(Default)]
pub(super) struct Latencies(Vec<u64>);

impl Latencies {
    /// Negative times come from time stamps that step back, and are no samples.
    #[inline]
    pub fn add(&mut self, direction: u32, kind: Latency, time: Nanos) {
        if let Ok(value) = u64::try_from(time.0) {
            // Spare room lies on huge pages, and so counts as memory.
            if self.0.len() == self.0.capacity() {
                self.0.reserve_exact(self.0.len() / 4 + 64);
            }
            self.0.push((u64::from(direction) << 1 | kind as u64) << VALUE_BITS | value.min(VALUE_MASK));
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// What a shard with this many directions adds to the room that all of its point share.
    pub fn room(directions: usize) -> usize {
        BATCH.max(directions * PER_DIRECTION)
    }

    pub fn flush(&mut self, directions: &mut Chunked<Direction>) {
        self.0.sort_unstable();
        for same in self.0.chunk_by(|a, b| a >> VALUE_BITS == b >> VALUE_BITS) {
            let owner = same[0] >> VALUE_BITS;
            let facts = &mut directions[(owner >> 1) as usize].sending().facts;
            if owner & 1 == Latency::RoundTrip as u64 { &mut facts.ack_rtt } else { &mut facts.completion }
                .add_sorted(same, |word| word & VALUE_MASK);
        }
        self.0.clear();
        // A busy shard may have taken the others' room too.
        self.0.shrink_to(2 * Self::room(directions.len()));
    }
}
