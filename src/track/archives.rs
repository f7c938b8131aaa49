//! The last stage: the archives of the points that are read together, which share the room for packet records.

use super::link::Archive;
use rayon::prelude::*;

/// Even the smallest file of a large run can keep an episode.
const LEAST: usize = 1 << 15;
/// Files that must hold this many times the budget cannot be kept whole, even if half of their frames get no record.
const FAR_TOO_LONG: f64 = 2.0;
/// The records are counted this often at least.
const COUNT_EVERY: usize = 1 << 14;

pub(super) struct Archives {
    pub by_point: Vec<Archive>,
    /// How many counts the tapes call for.
    pub counts: usize,
    /// How much of the files has been read, at most. A pipe does not tell.
    pub share_read: Option<f64>,
    /// The most records that the points may have together and still keep all.
    whole_limit: usize,
    /// The most that they hold of a longer capture.
    limit: usize,
    may_keep_all: bool,
}

impl Archives {
    /// For files that are `share` of a run with this budget.
    pub fn new(budget: usize, share: f64) -> Self {
        let least = LEAST.min(budget);
        let whole_limit = ((budget as f64 * share) as usize).max(least);
        let limit = (whole_limit / 3).max(least);
        Self { by_point: Vec::new(), counts: 0, share_read: None, whole_limit, limit, may_keep_all: true }
    }

    /// Frames from one count to the next.
    pub fn count_every(&self) -> usize {
        1 + COUNT_EVERY.min(self.limit / 8)
    }

    /// The points run side by side between two counts.
    pub fn play(&mut self) {
        for _ in 0..std::mem::take(&mut self.counts) {
            self.by_point.par_iter_mut().for_each(Archive::play);
            self.keep_within_room();
        }
        self.by_point.par_iter_mut().for_each(Archive::play);
    }

    fn is_too_long(&self) -> bool {
        let records: usize = self.by_point.iter().map(Archive::held_packets).sum();
        let is_bound_to_be = |share_read: f64| records as f64 > self.whole_limit as f64 * FAR_TOO_LONG * share_read;
        records > self.whole_limit || records > self.limit && self.share_read.is_some_and(is_bound_to_be)
    }

    /// The zooms are chosen as for a long capture from the start, so it does not matter when one turns out to be.
    fn keep_within_room(&mut self) {
        let sizes: Vec<usize> = self.by_point.iter().map(Archive::zoomed_packets).collect();
        self.may_keep_all = self.may_keep_all && !self.is_too_long();
        if sizes.iter().sum::<usize>() > self.limit {
            let room = crate::base::fair_share(sizes, self.limit / 2);
            let crowded = self.by_point.iter_mut().filter(|archive| archive.zoomed_packets() > room);
            crowded.for_each(|archive| archive.shrink_zoom(room));
        }
        if !self.may_keep_all {
            self.by_point.iter_mut().for_each(Archive::drop_set_aside);
        }
    }
}
