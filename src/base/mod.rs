//! Value types and bounded collections that every stage uses.

pub mod addr;
pub mod budgets;
pub mod chunked;
pub mod frame;
pub mod histogram;
pub mod ids;
pub mod intervals;
pub mod limits;
pub mod order;
pub mod prefetch;
pub mod rate;
pub mod series;
pub mod slim;
pub mod spans;
pub mod text;
pub mod time;
pub mod timings;

/// A count as a 32-bit index. The limits keep every collection far below that.
#[inline]
pub fn index(count: usize) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}

/// `part / whole`, or `None` when there is no whole.
pub fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

/// The middle value; the lower one of an even number.
pub fn median<T: Ord + Copy>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut values: Vec<T> = values.into_iter().collect();
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}

/// What one stage has freed is of other sizes than the next one needs, and would add to the peak.
pub fn return_freed_memory() {
    // In KiB. Left alone, the allocator returns only whole huge pages, and few are free as a whole.
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_min_size, 64);
    rayon::broadcast(|_| mimalloc::collect(true));
}

/// The same after a stage that had this many directions of queue pairs, if they are worth the time.
pub fn return_memory_of(directions: usize) {
    const MANY: usize = 1 << 15;
    if directions >= MANY {
        return_freed_memory();
    }
}

/// Keeps the heaviest items whose sizes add up to `room` at most, in their order. Of equal ones, the first stay.
/// Returns the others.
pub fn keep_heaviest<T, W: Ord>(items: &mut Vec<T>, room: usize, weight: impl Fn(&T) -> W, size: impl Fn(&T) -> usize) -> Vec<T> {
    let mut order: Vec<usize> = (0..items.len()).collect();
    order.sort_by_cached_key(|at| std::cmp::Reverse(weight(&items[*at])));
    let (mut keeps, mut used) = (vec![false; items.len()], 0);
    for at in order {
        used += size(&items[at]);
        keeps[at] = used <= room;
    }
    let mut keeps = keeps.into_iter();
    items.extract_if(.., |_| keeps.next() == Some(false)).collect()
}

/// Keeps some of the least items, without sorting the rest.
pub struct Least<T> {
    kept: std::collections::BinaryHeap<T>,
    count: usize,
}

impl<T: Ord> Least<T> {
    pub fn new(count: usize) -> Self {
        Self { kept: std::collections::BinaryHeap::new(), count }
    }

    #[inline]
    pub fn offer(&mut self, item: T) {
        if self.kept.len() < self.count {
            self.kept.push(item);
        } else if let Some(mut greatest) = self.kept.peek_mut().filter(|greatest| item < **greatest) {
            *greatest = item;
        }
    }

    pub fn in_order(self) -> Vec<T> {
        self.kept.into_sorted_vec()
    }
}

/// The most that any may keep of its size so that all fit in `room`: the small keep all, and the others equal parts.
pub fn fair_share(mut sizes: Vec<usize>, room: usize) -> usize {
    sizes.sort_unstable();
    let (mut left, mut share) = (room, room);
    for (at, size) in sizes.iter().enumerate() {
        share = left / (sizes.len() - at);
        left -= share.min(*size);
    }
    share
}

/// A bit for each priority, as in PFC's enable vector.
pub fn priority_bits(priorities: impl IntoIterator<Item = u8>) -> u8 {
    priorities.into_iter().fold(0, |bits, priority| bits | 1 << (priority & 7))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn the_least_are_the_first_of_the_sorted(mut items in prop::collection::vec(0..50u8, 0..40), count in 0..45usize) {
            let mut least = super::Least::new(count);
            items.iter().for_each(|item| least.offer(*item));
            items.sort_unstable();
            items.truncate(count);
            prop_assert_eq!(least.in_order(), items);
        }
    }
}
