//! A bounded list of intervals, each with the frame that began it. It says what its bound has cost.

use super::frame::FrameRef;
use super::intervals::{Intervals, join_near};
use super::time::{Nanos, Window};
use serde::{Deserialize, Serialize};

/// One interval, or several that were fused.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Span {
    pub window: Window,
    /// Time inside the window that the original intervals covered.
    pub covered: Nanos,
    pub longest: Nanos,
    pub count: u64,
    /// The frame that began it.
    pub frame: FrameRef,
}

impl Span {
    pub fn new(window: Window, frame: FrameRef) -> Self {
        Self { window, covered: window.len(), longest: window.len(), count: 1, frame }
    }

    /// Without the part after `end`, which can only belong to its last interval.
    pub fn ending_by(self, end: Nanos) -> Self {
        let excess = (self.window.end - end.max(self.window.start)).max(Nanos::ZERO);
        let covered = (self.covered - excess).max(Nanos::ZERO);
        Self {
            window: Window::new(self.window.start, self.window.end - excess),
            covered,
            longest: self.longest.min(covered),
            ..self
        }
    }

    fn absorb(&mut self, next: &Self) {
        let both = self.window.cut_to(next.window).len().min(self.covered).min(next.covered);
        self.covered += next.covered - both;
        self.window = self.window.hull(next.window);
        self.longest = self.longest.max(next.longest);
        self.count += next.count;
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Spans {
    items: Vec<Span>,
    /// Intervals this near each other are fused.
    gap: Nanos,
    /// Short spans that were left out for want of room.
    dropped: u64,
}

fn fuse(items: &mut Vec<Span>, gap: Nanos) {
    join_near(items, gap, |span| span.window, |kept, next| kept.absorb(next));
}

impl Spans {
    pub fn fusing(gap: Nanos) -> Self {
        Self { gap, ..Self::default() }
    }

    fn push(&mut self, window: Window, frame: FrameRef) {
        let mut span = Span::new(window, frame);
        // An interval may reach back over several earlier ones.
        while let Some(mut last) = self.items.pop_if(|last| span.window.start - last.window.end <= self.gap) {
            last.absorb(&span);
            span = last;
        }
        self.items.push(span);
    }

    /// Past `capacity`, near spans fuse: the totals stay exact, and the gaps between them are lost.
    pub fn add_or_fuse(&mut self, window: Window, frame: FrameRef, capacity: usize) {
        self.push(window, frame);
        if self.items.len() > capacity {
            while self.items.len() > (capacity * 3 / 4).max(1) {
                self.gap = (self.gap * 2).max(Nanos::micros(1));
                fuse(&mut self.items, self.gap);
            }
        }
    }

    /// Past `capacity`, the shortest spans are dropped: the others stay exact, and the totals are low.
    pub fn add_or_drop(&mut self, window: Window, frame: FrameRef, capacity: usize) {
        self.push(window, frame);
        if self.items.len() > capacity {
            // The latest may still grow.
            let latest = self.items.pop();
            self.keep_longest(capacity / 2);
            self.items.extend(latest);
        }
    }

    pub fn keep_longest(&mut self, count: usize) {
        let before = self.items.len();
        super::keep_heaviest(&mut self.items, count, |span| (span.window.len(), span.count), |_| 1);
        self.items.shrink_to_fit();
        self.dropped += (before - self.items.len()) as u64;
    }

    /// Takes back the latest span if it is a mistake, and says whether it was.
    pub fn retract(&mut self, is_mistake: impl Fn(&Span) -> bool) -> bool {
        self.items.pop_if(|latest| is_mistake(latest)).is_some()
    }

    /// The union of spans in any order.
    pub fn union(spans: impl IntoIterator<Item = Span>) -> Self {
        Self::default().with(spans)
    }

    /// The union of lists, which is as rough as the roughest of them.
    pub fn merged<'a>(lists: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let gap = lists.clone().map(|list| list.gap).max().unwrap_or_default();
        let dropped = lists.clone().map(|list| list.dropped).sum();
        Self { items: Vec::new(), gap, dropped }.with(lists.flat_map(Self::all).copied())
    }

    /// Other spans that derive from these, and so are as rough.
    pub fn with(&self, spans: impl IntoIterator<Item = Span>) -> Self {
        let mut items: Vec<Span> = spans.into_iter().collect();
        items.sort_by_key(|span| span.window);
        fuse(&mut items, Nanos::ZERO);
        Self { items, ..*self }
    }

    /// Becomes what `merged` makes of both, without going over its spans that end before the `later` ones begin.
    pub fn append(&mut self, later: &Self) {
        let start = later.items.first().map_or(Nanos::LATEST, |first| first.window.start);
        let reaching = self.items.split_off(self.items.partition_point(|span| span.window.end < start));
        self.items.extend(later.with(reaching.into_iter().chain(later.items.iter().copied())).items);
        (self.gap, self.dropped) = (self.gap.max(later.gap), self.dropped + later.dropped);
    }

    /// Its spans, with those that are at most `gap` apart as one.
    pub fn runs(&self, gap: Nanos) -> Vec<Span> {
        let mut runs = self.items.clone();
        fuse(&mut runs, gap);
        runs
    }

    /// Intervals this near each other cannot be told apart.
    pub fn gap(&self) -> Nanos {
        self.gap
    }

    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    pub fn all(&self) -> &[Span] {
        &self.items
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn touching(&self, window: Window) -> &[Span] {
        window.slice(&self.items, |span| span.window)
    }

    pub fn covered_in(&self, window: Window) -> Nanos {
        self.touching(window).iter().map(|span| span.covered.scaled(span.window.share_in(window))).sum()
    }

    pub fn covered_in_all(&self, windows: &Intervals) -> Nanos {
        windows.iter().map(|window| self.covered_in(*window)).sum()
    }

    pub fn covered(&self) -> Nanos {
        self.items.iter().map(|span| span.covered).sum()
    }

    pub fn longest(&self) -> Nanos {
        self.items.iter().map(|span| span.longest).max().unwrap_or_default()
    }

    /// For a change of clock, which keeps their order.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Span> {
        self.items.iter_mut()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn in_a_row(gaps_and_lengths: &[(i64, i64)]) -> Vec<Window> {
        let mut now = Nanos::ZERO;
        let next = |&(gap, length): &(i64, i64)| {
            let window = Window::new(now + Nanos(gap), now + Nanos(gap + length));
            now = window.end;
            window
        };
        gaps_and_lengths.iter().map(next).collect()
    }

    proptest! {
        #[test]
        fn appending_is_merging(lists in [(); 2].map(|()| prop::collection::vec((0..5i64, 0..5i64), 0..12)), shift in 0..60i64) {
            let [mut earlier, later] = [(&lists[0], 0), (&lists[1], shift)].map(|(steps, shift)| {
                let mut spans = Spans::default();
                let moved = in_a_row(steps).into_iter().map(|own| Window::new(own.start + Nanos(shift), own.end + Nanos(shift)));
                moved.for_each(|window| spans.add_or_drop(window, FrameRef::default(), 100));
                spans
            });
            let merged = Spans::merged([&earlier, &later].into_iter());
            earlier.append(&later);
            prop_assert_eq!(format!("{earlier:?}"), format!("{merged:?}"));
        }

        #[test]
        fn a_full_list_keeps_its_promise(steps in prop::collection::vec((1..1_000_000i64, 1..10_000i64), 1..200)) {
            let (windows, mut fused, mut thinned) = (in_a_row(&steps), Spans::default(), Spans::default());
            for window in &windows {
                fused.add_or_fuse(*window, FrameRef::default(), 16);
                thinned.add_or_drop(*window, FrameRef::default(), 16);
            }
            let longest = windows.iter().map(|window| window.len()).max().unwrap();
            prop_assert!(fused.all().len() <= 16 && thinned.all().len() <= 16);
            prop_assert_eq!(fused.covered(), windows.iter().map(|window| window.len()).sum());
            prop_assert_eq!(fused.gap() > Nanos::ZERO, windows.len() > 16);
            prop_assert_eq!((fused.longest(), thinned.longest()), (longest, longest));
            prop_assert_eq!(thinned.all().len() + thinned.dropped() as usize, windows.len());
            prop_assert!(thinned.all().iter().all(|span| windows.contains(&span.window)));
        }
    }
}
