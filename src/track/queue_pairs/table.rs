//! From a flow's hash to its direction.
//!
//! A general hash table takes twice the instructions and twice the cache misses, and every packet pays them.

use crate::base::prefetch;

/// A direction's index below some bits of its hash. One word keeps the table in the cache.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Entry(u32);

impl Entry {
    const IDS: u32 = 1 << 20;
    /// No direction has its index.
    const FREE: Self = Self(u32::MAX);

    #[inline(always)]
    fn new(hash: u64, id: u32) -> Self {
        Self((hash >> 32) as u32 & !(Self::IDS - 1) | id)
    }

    #[inline(always)]
    fn id(self) -> u32 {
        self.0 % Self::IDS
    }

    #[inline(always)]
    fn fits(self, hash: u64) -> bool {
        self.0 ^ ((hash >> 32) as u32) < Self::IDS
    }
}

const _: () = assert!(crate::base::limits::DIRECTIONS_PER_POINT < Entry::IDS as usize);

/// An entry lies at its hash's place, or at the first free one after it. The length is a power of two.
pub(super) struct Table(Box<[Entry]>);

impl Table {
    /// Most entries are at their own place while two fifths are taken.
    pub fn with_room_for(directions: usize) -> Self {
        Self(vec![Entry::FREE; (directions * 5 / 2 + 1).next_power_of_two()].into())
    }

    pub fn has_room_for(&self, directions: usize) -> bool {
        directions * 5 / 2 < self.0.len()
    }

    #[inline(always)]
    fn place(&self, hash: u64) -> usize {
        hash as usize & self.0.len().wrapping_sub(1)
    }

    /// The first place from the hash's own on that is free or whose entry `is_wanted`.
    #[inline(always)]
    fn search(&self, hash: u64, is_wanted: impl Fn(Entry) -> bool) -> usize {
        let mut place = self.place(hash);
        while !is_wanted(self.0[place]) && self.0[place] != Entry::FREE {
            place = self.place(place as u64 + 1);
        }
        place
    }

    pub fn insert(&mut self, hash: u64, id: u32) {
        self.0[self.search(hash, |_| false)] = Entry::new(hash, id);
    }

    pub fn find(&self, hash: u64, is_wanted: impl Fn(u32) -> bool) -> Option<u32> {
        let entry = self.0[self.search(hash, |entry| entry.fits(hash) && entry != Entry::FREE && is_wanted(entry.id()))];
        (entry != Entry::FREE).then(|| entry.id())
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        prefetch::to_read(&self.0, self.place(hash));
    }

    /// For each hash, the direction that probably has it, or an index that none has.
    ///
    /// A branch on each entry would often be mispredicted, so nearly all are found without one.
    #[inline(always)]
    pub fn guess(&self, hash_of: impl Fn(usize) -> u64, guesses: &mut [u32]) {
        let (mut displaced, mut count) = ([0u16; super::BLOCK.next_power_of_two()], 0);
        for (at, guess) in guesses.iter_mut().enumerate() {
            let hash = hash_of(at);
            let [own, next] = [hash, hash.wrapping_add(1)].map(|hash| self.0[self.place(hash)]);
            let entry = std::hint::select_unpredictable(own.fits(hash), own, next);
            (*guess, displaced[count % displaced.len()]) = (entry.id(), at as u16);
            count += usize::from(!entry.fits(hash));
        }
        for at in displaced[..count].iter().map(|at| usize::from(*at)) {
            let hash = hash_of(at);
            guesses[at] = self.0[self.search(hash, |entry| entry.fits(hash))].id();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn all_are_found_however_their_hashes_collide(hashes in prop::collection::vec((0..4u64, 0..8u64), 0..40)) {
            // Few tags and few places, at the end of the table, with the tag of a free entry among them.
            let hashes: Vec<u64> = hashes.into_iter().map(|(tag, place)| !(tag << 52 | place)).collect();
            let mut table = Table::with_room_for(hashes.len());
            (0..).zip(&hashes).for_each(|(id, hash)| table.insert(*hash, id));
            let mut guesses = vec![0; hashes.len() + 1];
            table.guess(|at| hashes.get(at).copied().unwrap_or(1), &mut guesses);
            for (id, &hash) in (0..).zip(&hashes) {
                prop_assert_eq!(table.find(hash, |found| found == id), Some(id));
                prop_assert_eq!(hashes[guesses[id as usize] as usize] >> 52, hash >> 52);
                prop_assert_eq!(table.find(hash, |_| false), None);
            }
            prop_assert!(guesses[hashes.len()] as usize >= hashes.len());
        }
    }
}
