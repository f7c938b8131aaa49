//! What a capture point reduces to. Everything after tracking reads only this.
//!
//! These types are the digest format. A field may be added, and is then absent from older digests;
//! to rename one or change its meaning takes a new digest version.

mod abridge;
mod append;
pub mod columns;
mod flow;
mod interruptions;
mod packets;
mod pauses;
mod point;
mod probes;
mod relocate;
mod sent;
mod sides;
mod spells;
mod storage;
mod switch;
mod unread;

pub use abridge::Detail;
pub use append::FlowPlaces;
pub use flow::*;
pub use interruptions::*;
pub use packets::*;
pub use pauses::*;
pub use point::*;
pub use probes::Probes;
pub use relocate::Relocation;
pub use sent::*;
pub use sides::*;
pub use spells::*;
pub use storage::*;
pub use switch::*;
pub use unread::*;

use crate::base::addr::Addr;
use crate::base::time::Window;
use rocescope_parsers::ids::Qpn;
use serde::{Deserialize, Serialize};

/// Which flows a report lists. The others still count in the diagnosis, which needs all traffic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    pub hosts: Vec<Addr>,
    pub qpns: Vec<Qpn>,
}

impl Selection {
    pub fn is_all(&self) -> bool {
        self.hosts.is_empty() && self.qpns.is_empty()
    }

    pub fn has_host(&self, ends: [Addr; 2]) -> bool {
        self.hosts.is_empty() || ends.iter().any(|end| self.hosts.contains(end))
    }

    pub fn has(&self, ends: [Addr; 2], qpns: [Option<Qpn>; 2]) -> bool {
        self.has_host(ends) && (self.qpns.is_empty() || qpns.iter().flatten().any(|qpn| self.qpns.contains(qpn)))
    }
}

/// Some files that were read together, and their points. A `FileId` in them indexes `files`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reduction {
    pub files: Vec<String>,
    pub records: u64,
    pub warnings: Vec<String>,
    pub points: Vec<PointFacts>,
    pub selection: Selection,
    /// The part of the capture that was analyzed.
    pub range: Option<Window>,
    /// `None` in digests from before this was counted.
    pub unread: Option<UnreadFacts>,
}
