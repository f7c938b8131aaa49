//! A mergeable histogram with under 1% error.
//!
//! It is sparse because a run may hold several for each of 100,000 flows, most with few samples;
//! the dense histogram crates take kilobytes each.

use super::time::Nanos;
use serde::{Deserialize, Serialize};
use thin_vec::ThinVec;

/// 64 buckets per power of two put a bucket's middle within 0.8% of every value in it.
const BITS: u32 = 6;

/// The quantiles that stay exact in an abridged histogram: all that reports and rules ask for, and some between.
const LANDMARKS: [f64; 8] = [0.0, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 1.0];

/// One allocation, or none: the least and the greatest value in two words each, and then the cells in rising order.
///
/// A cell has a bucket, a digit's place and that digit of the bucket's count. Few counts need a second.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Option<Stored>", into = "Option<Stored>")]
pub struct Histogram(ThinVec<u32>);

const EXTREMES: usize = 4;
const DIGIT_BITS: u32 = 18;
const DIGIT_MASK: u32 = (1 << DIGIT_BITS) - 1;
const PLACE_BITS: u32 = 2;

/// The form in a digest.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Stored {
    /// The bucket in the top 16 bits and its count below.
    cells: Vec<u64>,
    min: u64,
    max: u64,
}

const COUNT_BITS: u32 = 48;

impl From<Option<Stored>> for Histogram {
    fn from(stored: Option<Stored>) -> Self {
        let (Stored { cells, min, max }, mut all) = (stored.unwrap_or_default(), Self::default());
        if !cells.is_empty() {
            all.widen_to(min, max, cells.len());
            cells.iter().for_each(|cell| all.add_to((cell >> COUNT_BITS).min(bucket(u64::MAX)), cell & ((1 << COUNT_BITS) - 1)));
        }
        all
    }
}

impl From<Histogram> for Option<Stored> {
    fn from(all: Histogram) -> Self {
        let cells = all.buckets().map(|(bucket, count)| bucket << COUNT_BITS | count).collect();
        Some(Stored { cells, min: all.min()?, max: all.max()? })
    }
}

fn bucket(value: u64) -> u64 {
    let shift = (value | 1).ilog2().saturating_sub(BITS);
    (u64::from(shift) << BITS) + (value >> shift)
}

fn empty_cell(bucket: u64) -> u32 {
    (bucket as u32) << (PLACE_BITS + DIGIT_BITS)
}

fn middle(bucket: u64) -> u64 {
    let shift = (bucket >> BITS).saturating_sub(1).min(56);
    ((bucket - (shift << BITS)) << shift) + (1 << shift >> 1)
}

fn rank(count: u64, share: f64) -> u64 {
    ((count as f64 * share).ceil() as u64).max(1)
}

impl Histogram {
    fn extreme(&self, at: usize) -> Option<u64> {
        Some(u64::from(*self.0.get(at)?) << 32 | u64::from(*self.0.get(at + 1)?))
    }

    /// `cells` is the room that it gets if it is new.
    fn widen_to(&mut self, min: u64, max: u64, cells: usize) {
        let (min, max) = (self.min().map_or(min, |known| known.min(min)), self.max().map_or(max, |known| known.max(max)));
        if self.0.is_empty() {
            self.0.reserve_exact(EXTREMES + cells);
            self.0.resize(EXTREMES, 0);
        }
        self.0[..EXTREMES].copy_from_slice(&[(min >> 32) as u32, min as u32, (max >> 32) as u32, max as u32]);
    }

    fn add_to(&mut self, bucket: u64, count: u64) {
        self.add_at(EXTREMES + self.0[EXTREMES..].partition_point(|cell| *cell < empty_cell(bucket)), bucket, count);
    }

    /// The bucket's first cell is `at`, or belongs there.
    #[inline]
    fn add_at(&mut self, mut at: usize, bucket: u64, mut count: u64) {
        let mut zero = empty_cell(bucket);
        while count > 0 {
            if self.0.get(at).is_none_or(|cell| cell & !DIGIT_MASK != zero) {
                self.0.insert(at, zero);
            }
            count += u64::from(self.0[at] & DIGIT_MASK);
            self.0[at] = zero | count as u32 & DIGIT_MASK;
            (count, zero, at) = (count >> DIGIT_BITS, zero.wrapping_add(1 << DIGIT_BITS), at + 1);
        }
    }

    /// Each with its count, in rising order.
    fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        let bucket = |cell: u32| cell >> (PLACE_BITS + DIGIT_BITS);
        let count = |digits: &[u32]| digits.iter().rfold(0, |count, cell| count << DIGIT_BITS | u64::from(cell & DIGIT_MASK));
        let cells = self.0.get(EXTREMES..).unwrap_or_default();
        cells.chunk_by(move |a, b| bucket(*a) == bucket(*b)).map(move |digits| (bucket(digits[0]).into(), count(digits)))
    }

    pub fn add(&mut self, value: u64) {
        self.widen_to(value, value, 1);
        self.add_to(bucket(value), 1);
    }

    /// Adds values that come in rising order.
    pub fn add_sorted<T>(&mut self, items: &[T], value: impl Fn(&T) -> u64) {
        let Some((first, last)) = items.first().zip(items.last()) else { return };
        let alike = || items.chunk_by(|a, b| bucket(value(a)) == bucket(value(b)));
        self.widen_to(value(first), value(last), if self.0.is_empty() { alike().count() } else { 0 });
        let mut at = EXTREMES;
        for same in alike() {
            let bucket = bucket(value(&same[0]));
            at += self.0[at..].iter().take_while(|cell| **cell < empty_cell(bucket)).count();
            self.add_at(at, bucket, same.len() as u64);
        }
    }

    /// Negative lengths come from time stamps that step back, and are no samples.
    pub fn add_time(&mut self, length: Nanos) {
        if let Ok(value) = u64::try_from(length.0) {
            self.add(value);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        let Some((min, max)) = other.min().zip(other.max()) else { return };
        self.widen_to(min, max, other.0.len() - EXTREMES);
        other.buckets().for_each(|(bucket, count)| self.add_to(bucket, count));
    }

    /// Keeps only the buckets of the landmarks. Each other value counts as the landmark below it, so none grows.
    pub fn abridge(&mut self) {
        let Some((min, max)) = self.min().zip(self.max()) else { return };
        let (total, whole) = (self.count(), std::mem::take(self));
        let ranks = LANDMARKS.map(|share| rank(total, share));
        self.widen_to(min, max, LANDMARKS.len());
        let (mut seen, mut landmark) = (0, 0);
        for (bucket, count) in whole.buckets() {
            if ranks.iter().any(|rank| (seen + 1..=seen + count).contains(rank)) {
                landmark = bucket;
            }
            self.add_to(landmark, count);
            seen += count;
        }
    }

    /// Values and their counts, in rising order.
    pub fn iter(&self) -> impl Iterator<Item = (u64, u64)> {
        let (min, max) = self.min().zip(self.max()).unwrap_or_default();
        self.buckets().map(move |(bucket, count)| (middle(bucket).max(min).min(max), count))
    }

    /// Each cell's bucket, and what the cell adds to that bucket's count.
    fn partial_counts(&self) -> impl Iterator<Item = (u64, u64)> {
        let place = |cell: u32| (cell >> DIGIT_BITS) % (1 << PLACE_BITS);
        let digit = move |&cell: &u32| {
            (u64::from(cell >> (PLACE_BITS + DIGIT_BITS)), u64::from(cell & DIGIT_MASK) << (place(cell) * DIGIT_BITS))
        };
        self.0.get(EXTREMES..).unwrap_or_default().iter().map(digit)
    }

    pub fn count(&self) -> u64 {
        self.partial_counts().map(|(_, count)| count).sum()
    }

    pub fn count_above(&self, limit: u64) -> u64 {
        self.iter().filter(|(value, _)| *value > limit).map(|(_, count)| count).sum()
    }

    pub fn min(&self) -> Option<u64> {
        self.extreme(0)
    }

    pub fn max(&self) -> Option<u64> {
        self.extreme(2)
    }

    /// By nearest rank.
    pub fn quantile(&self, share: f64) -> Option<u64> {
        let rank = rank(self.count(), share);
        let mut seen = 0;
        let (bucket, _) = self.partial_counts().find(|(_, count)| {
            seen += count;
            seen >= rank
        })?;
        Some(middle(bucket).max(self.min()?).min(self.max()?))
    }

    pub fn time_at(&self, share: f64) -> Option<Nanos> {
        self.quantile(share).map(|value| Nanos(value.cast_signed()))
    }

    pub fn shortest(&self) -> Option<Nanos> {
        self.min().map(|value| Nanos(value.cast_signed()))
    }

    pub fn longest(&self) -> Option<Nanos> {
        self.max().map(|value| Nanos(value.cast_signed()))
    }
}

impl<'a> FromIterator<&'a Histogram> for Histogram {
    fn from_iter<I: IntoIterator<Item = &'a Self>>(parts: I) -> Self {
        let mut all = Self::default();
        parts.into_iter().for_each(|part| all.merge(part));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn counts_of_any_size_add_up(counts in prop::collection::vec((0..4u64, 0..45u32, 0..3u64), 1..7)) {
            let (mut all, mut expected) = (Histogram::default(), std::collections::BTreeMap::new());
            for (value, bits, less) in counts {
                let count = (4 << bits) - less;
                all.merge(&Some(Stored { cells: vec![value << COUNT_BITS | count], min: value, max: value }).into());
                all.add(value);
                *expected.entry(value).or_insert(0) += count + 1;
            }
            let total: u64 = expected.values().sum();
            let holds_half = |most: &u64| expected.range(..=most).map(|(_, count)| count).sum::<u64>() * 2 >= total;
            prop_assert_eq!((all.count(), all.quantile(0.5)), (total, (0..4).find(holds_half)));
            prop_assert_eq!(all.iter().collect::<Vec<_>>(), Vec::from_iter(expected));
        }
        #[test]
        fn an_abridged_histogram_keeps_its_landmarks(mut values in prop::collection::vec(0..10_000_000u64, 1..500)) {
            let mut histogram = Histogram::default();
            values.iter().for_each(|value| histogram.add(*value));
            histogram.abridge();
            values.sort_unstable();
            prop_assert!(histogram.iter().count() <= LANDMARKS.len());
            prop_assert_eq!(histogram.count(), values.len() as u64);
            for share in LANDMARKS {
                let exact = values[((values.len() as f64 * share).ceil() as usize).max(1) - 1];
                prop_assert!(histogram.quantile(share).unwrap().abs_diff(exact) <= exact / 100);
            }
        }
    }
}
