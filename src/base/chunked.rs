//! A list that grows without moving what it holds, and so leaves no holes in memory.

use super::prefetch;

/// A little under 1,024, since the allocator adds a header and then rounds up to 64 KiB.
const CHUNK: usize = 1000;
/// An item's place is fetched this many items before it is filled.
const LOOK_AHEAD: usize = 8;

pub struct Chunked<T> {
    chunks: Vec<Vec<T>>,
    len: usize,
}

impl<T> Default for Chunked<T> {
    fn default() -> Self {
        Self { chunks: Vec::new(), len: 0 }
    }
}

impl<T> Chunked<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn push(&mut self, item: T) {
        match self.chunks.last_mut().filter(|last| last.len() < last.capacity().min(CHUNK)) {
            Some(last) => {
                prefetch::to_write(last, last.len() + LOOK_AHEAD);
                last.push(item);
            }
            None => self.make_room().push(item),
        }
        self.len += 1;
    }

    /// Only the first chunk grows bit by bit, so that a short list stays small.
    #[cold]
    fn make_room(&mut self) -> &mut Vec<T> {
        if self.len.is_multiple_of(CHUNK) {
            self.chunks.push(Vec::with_capacity(self.len.min(CHUNK)));
        }
        let last = &mut self.chunks[self.len / CHUNK];
        last.reserve_exact(last.len().max(2).min(CHUNK - last.len()));
        last
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
        self.chunks.truncate(self.len.div_ceil(CHUNK));
        self.chunks.get_mut(self.len / CHUNK).into_iter().for_each(|last| last.truncate(self.len % CHUNK));
    }

    #[inline(always)]
    pub fn get(&self, at: usize) -> Option<&T> {
        self.chunks.get(at / CHUNK)?.get(at % CHUNK)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, at: usize) -> Option<&mut T> {
        self.chunks.get_mut(at / CHUNK)?.get_mut(at % CHUNK)
    }

    /// All of it, while that is one chunk.
    #[inline]
    pub fn as_short_slice(&mut self) -> Option<&mut [T]> {
        if let [only] = &mut self.chunks[..] { Some(only) } else { None }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.chunks.iter().flatten()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.chunks.iter_mut().flatten()
    }
}

impl<T> std::ops::Index<usize> for Chunked<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, at: usize) -> &T {
        &self.chunks[at / CHUNK][at % CHUNK]
    }
}

impl<T> std::ops::IndexMut<usize> for Chunked<T> {
    #[inline(always)]
    fn index_mut(&mut self, at: usize) -> &mut T {
        &mut self.chunks[at / CHUNK][at % CHUNK]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_keep_their_places_across_chunks() {
        let (mut list, len) = (Chunked::default(), 2 * CHUNK + 5);
        (0..len).for_each(|item| list.push(item));
        assert!((0..len).all(|at| list[at] == at && list.get(at) == Some(&at)));
        assert!(list.iter_mut().map(|item| *item).eq(0..len));
        assert_eq!((list.len(), list.get(len), list.get(u32::MAX as usize)), (len, None, None));
    }

    #[test]
    fn it_grows_on_from_wherever_it_was_cut() {
        for kept in [0, 7, CHUNK, CHUNK + 7, 3 * CHUNK] {
            let mut list = Chunked::default();
            (0..3 * CHUNK).for_each(|item| list.push(item));
            list.truncate(kept);
            (kept..4 * CHUNK).for_each(|item| list.push(item));
            assert!(list.iter().copied().eq(0..4 * CHUNK));
            assert!((0..4 * CHUNK).all(|at| list[at] == at));
        }
    }
}
