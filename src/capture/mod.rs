//! Files to time-stamped records: formats, compression and damage.

mod framer;
mod pcap;
mod pcapng;
mod source;
mod stamps;

pub use framer::Framer;
pub use source::{Bytes, Content, Input, Ticket};
pub use stamps::StampMender;

use crate::base::{rate::BitRate, time::Nanos};

/// Bytes read at a time. With the packets decoded from them they fit a core's own cache.
pub const CHUNK_BYTES: usize = 128 << 10;
/// Room before a chunk for the unfinished record of the one before.
const HEADROOM: usize = 16 << 10;

/// A `LINKTYPE_` number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkType(pub u16);

/// A range of a chunk's bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    pub start: u32,
    pub len: u32,
}

impl Extent {
    /// Where `part` lies in `whole`, which must hold it.
    #[inline]
    pub fn of(part: &[u8], whole: &[u8]) -> Self {
        Self { start: part.as_ptr().addr().wrapping_sub(whole.as_ptr().addr()) as u32, len: part.len() as u32 }
    }

    #[inline]
    pub fn of_in(self, whole: &[u8]) -> &[u8] {
        let start = self.start as usize;
        whole.get(start..start + self.len as usize).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub time: Nanos,
    pub data: Extent,
    pub original_len: u32,
    /// Index among all interfaces of the file, across its sections.
    pub interface: u16,
    pub link: LinkType,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interface {
    pub name: Option<String>,
    /// Tells apart the interfaces of one section that share a name or have none.
    pub namesake: usize,
    pub speed: Option<BitRate>,
}

/// What a file says besides its records.
#[derive(Clone, Debug)]
pub enum Note {
    /// The file's next interface.
    Interface(Interface),
    /// The most that the file says it keeps of a frame. Zero stands for no limit.
    SnapLength(u32),
    /// The running total of packets that the capture tool dropped.
    Dropped {
        interface: u16,
        total: u64,
    },
    /// The stamps of one interface, or of all, stepped back at this time and were mended.
    ClockStep {
        interface: Option<u16>,
        at: Nanos,
    },
    Warning(String),
}

/// A stretch of a file, and the records that end in it.
#[derive(Default)]
pub struct Chunk {
    pub bytes: Vec<u8>,
    filled: std::ops::Range<usize>,
    at_end: bool,
    /// Why reading stopped early.
    failure: Option<String>,
    pub first_frame: u64,
    pub records: Vec<Record>,
    pub notes: Vec<Note>,
}

impl Chunk {
    pub fn is_last(&self) -> bool {
        self.at_end
    }

    pub fn len(&self) -> usize {
        self.filled.len()
    }

    /// Puts what earlier chunks left over before this one's bytes.
    fn prepend(&mut self, parts: &[&[u8]]) {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        if let Some(lacking) = len.checked_sub(self.filled.start).filter(|lacking| *lacking > 0) {
            self.bytes.resize(self.filled.end + lacking, 0);
            self.bytes.copy_within(self.filled.clone(), len);
            self.filled = len..self.filled.end + lacking;
        }
        for part in parts.iter().rev() {
            self.filled.start -= part.len();
            self.bytes[self.filled.start..][..part.len()].copy_from_slice(part);
        }
    }
}
