//! The last stage: the archives of the points that are read together, which share the room for packet records.

use super::link::Archive;
use rayon::prelude::*;

/// Even the smallest file of a large run can keep an episode.
const LEAST: usize = 1 << 15;
/// The records are counted this often at least.
const COUNT_EVERY: usize = 1 << 14;

pub(super) struct Archives {
    pub by_point: Vec<Archive>,
    /// How many counts the tapes call for.
    pub counts: usize,
    /// The most records that the points may hold together.
    limit: usize,
    /// What the limit becomes once a capture has proved too long to keep whole.
    later_limit: usize,
}

impl Archives {
    /// For files that are `share` of a run with this budget.
    pub fn new(budget: usize, share: f64) -> Self {
        let limit = ((budget as f64 * share) as usize).max(LEAST.min(budget));
        Self { by_point: Vec::new(), counts: 0, limit, later_limit: (limit / 3).max(LEAST.min(budget)) }
    }

    /// Frames from one count to the next.
    pub fn count_every(&self) -> usize {
        1 + COUNT_EVERY.min(self.later_limit / 8)
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The points run side by side between two counts.
    pub fn play(&mut self) {
        for _ in 0..std::mem::take(&mut self.counts) {
            self.by_point.par_iter_mut().for_each(Archive::play);
            self.keep_within_room();
        }
        self.by_point.par_iter_mut().for_each(Archive::play);
    }

    fn keep_within_room(&mut self) {
        let sizes: Vec<usize> = self.by_point.iter().map(Archive::zoomed_packets).collect();
        if sizes.iter().sum::<usize>() <= self.limit {
            return;
        }
        self.limit = self.later_limit;
        let room = crate::base::fair_share(sizes, self.limit / 2);
        let crowded = self.by_point.iter_mut().filter(|archive| archive.zoomed_packets() > room);
        crowded.for_each(|archive| archive.shrink_zoom(room));
    }
}
