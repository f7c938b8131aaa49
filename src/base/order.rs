//! A stable sort for lists that are short, or sorted once in a run.
//!
//! The standard sort is compiled anew for each place that calls it, and a hundred of those slow the build. This one is compiled once.

use std::cmp::Ordering;

pub trait Order<T> {
    /// As `sort_by`.
    fn order_with(&mut self, compare: impl Fn(&T, &T) -> Ordering);

    /// As `sort_by_key`.
    fn order_by<K: Ord>(&mut self, key: impl Fn(&T) -> K) {
        self.order_with(|a, b| key(a).cmp(&key(b)));
    }
}

impl<T> Order<T> for [T] {
    fn order_with(&mut self, compare: impl Fn(&T, &T) -> Ordering) {
        for (a, b) in swaps(self.len(), &|a, b| compare(&self[a], &self[b])) {
            self.swap(a, b);
        }
    }
}

/// The swaps that put `len` items in order.
fn swaps(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<(usize, usize)> {
    let (mut sources, mut swaps): (Vec<usize>, _) = ((0..len).collect(), Vec::new());
    sources.sort_by(|a, b| compare(*a, *b));
    for start in 0..len {
        // The item from `start` is handed along its cycle, and each place on the way gets its own.
        let mut at = start;
        while sources[at] != start && sources[at] != at {
            let source = std::mem::replace(&mut sources[at], at);
            swaps.push((at, source));
            at = source;
        }
        sources[at] = at;
    }
    swaps
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn it_sorts_as_the_standard_stable_sort_does(mut items in prop::collection::vec((0..8u8, any::<u32>()), 0..60)) {
            let mut expected = items.clone();
            expected.sort_by_key(|(key, _)| *key);
            items.order_by(|(key, _)| *key);
            prop_assert_eq!(items, expected);
        }
    }
}
