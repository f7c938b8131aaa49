//! References to frames, which findings give as evidence.

use super::time::{Nanos, Window};
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

/// Index into the list of a run's capture files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileId(pub u32);

/// A file, and a frame's number in it, from 1 as Wireshark counts. One word holds 4 million files of 4 trillion frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FrameId(u64);

impl FrameId {
    pub const NONE: Self = Self(0);
    const NUMBER_BITS: u32 = 42;
    const LAST_NUMBER: u64 = (1 << Self::NUMBER_BITS) - 1;

    #[inline]
    pub fn new(file: FileId, number: u64) -> Self {
        Self(u64::from(file.0).min(u64::MAX >> Self::NUMBER_BITS) << Self::NUMBER_BITS | number.min(Self::LAST_NUMBER))
    }

    #[inline]
    pub fn file(self) -> FileId {
        FileId((self.0 >> Self::NUMBER_BITS) as u32)
    }

    #[inline]
    pub fn number(self) -> u64 {
        self.0 & Self::LAST_NUMBER
    }

    #[inline]
    pub fn in_file(self, file: FileId) -> Self {
        Self::new(file, self.number())
    }

    #[inline]
    pub fn later_by(self, frames: u32) -> Self {
        Self(self.0 + u64::from(frames))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "StoredFrame", into = "StoredFrame")]
pub struct FrameRef {
    pub time: Nanos,
    pub id: FrameId,
}

#[derive(Serialize, Deserialize)]
struct StoredFrame {
    time: Nanos,
    file: FileId,
    number: u64,
}

impl From<StoredFrame> for FrameRef {
    fn from(StoredFrame { time, file, number }: StoredFrame) -> Self {
        Self { time, id: FrameId::new(file, number) }
    }
}

impl From<FrameRef> for StoredFrame {
    fn from(FrameRef { time, id }: FrameRef) -> Self {
        Self { time, file: id.file(), number: id.number() }
    }
}

/// How often something happened, with the first few frames that show it and the latest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Events {
    pub count: u64,
    pub frames: SmallVec<[FrameRef; 1]>,
    pub last: Nanos,
}

impl Events {
    const FIRST_FRAMES: usize = 4;

    pub fn add(&mut self, frame: FrameRef) {
        self.add_many(1, frame);
    }

    pub fn add_many(&mut self, count: u64, frame: FrameRef) {
        self.count += count;
        self.last = self.last.max(frame.time);
        self.frames.truncate(Self::FIRST_FRAMES);
        // Most have one or all five, and a list would double to eight.
        self.frames.reserve_exact(1);
        self.frames.push(frame);
    }

    /// Adds what happened afterwards.
    pub fn append(&mut self, later: &Self) {
        later.frames.iter().for_each(|frame| self.add_many(0, *frame));
        (self.count, self.last) = (self.count + later.count, self.last.max(later.last));
    }

    /// Keeps the first frame and the latest.
    pub fn abridge(&mut self) {
        if let [first, _, .., latest] = self.frames[..] {
            self.frames = smallvec![first, latest];
        }
    }

    pub fn any(&self) -> bool {
        self.count > 0
    }

    pub fn window(&self) -> Option<Window> {
        self.frames.first().map(|first| Window::new(first.time, self.last))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_beyond_four_billion_keeps_its_number_and_its_order() {
        let late = FrameId::new(FileId(99_999), 5_000_000_000).later_by(7);
        assert_eq!((late.file(), late.number()), (FileId(99_999), 5_000_000_007));
        assert_eq!(late.in_file(FileId(3)).number(), 5_000_000_007);
        assert!(late < FrameId::new(FileId(100_000), 1));
    }
}
