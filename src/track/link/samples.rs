//! A bounded sample of packets, chosen so that every point keeps the same ones.

use crate::observations::Sample;

/// Keeps the rarest packets. A quieter point asks for less, and so has every packet that a busier point kept.
pub(super) struct Samples {
    kept: Vec<(u8, Sample)>,
    least_rarity: u8,
    capacity: usize,
}

impl Samples {
    pub fn new(capacity: usize) -> Self {
        Self { kept: Vec::new(), least_rarity: 0, capacity }
    }

    pub fn is_thinned(&self) -> bool {
        self.least_rarity > 0
    }

    #[inline]
    pub fn least_rarity(&self) -> u8 {
        self.least_rarity
    }

    #[inline]
    pub fn wants(&self, rarity: u8) -> bool {
        rarity >= self.least_rarity
    }

    #[inline]
    pub fn keep(&mut self, rarity: u8, sample: Sample) {
        self.kept.push((rarity, sample));
        if self.kept.len() > self.capacity {
            self.thin();
        }
    }

    #[cold]
    fn thin(&mut self) {
        while self.kept.len() > self.capacity {
            self.least_rarity += 1;
            self.kept.retain(|(rarity, _)| *rarity >= self.least_rarity);
        }
    }

    pub fn finish(self) -> impl Iterator<Item = Sample> {
        self.kept.into_iter().map(|(_, sample)| sample)
    }
}
