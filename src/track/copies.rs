//! Mirror copies of the packets that PSNs cannot sort out: ACKs, CNPs, datagrams.

use crate::base::time::Nanos;
use smallvec::SmallVec;

/// The longest that a switch holds a packet between its ingress and its egress mirror.
pub(super) const COPY_DELAY: Nanos = Nanos::millis(1);
const REMEMBERED: usize = 4;

/// A running count of copies.
#[derive(Clone, Copy, Default)]
pub(super) struct Copies {
    pub count: u64,
    pub originals: u64,
}

impl Copies {
    /// Whether the mirror delivers most packets twice, by this count and that of the point's other shards.
    pub fn doubling(self, elsewhere: Self) -> bool {
        (self.count + elsewhere.count) * 4 > self.originals + elsewhere.originals
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Print {
    /// PSN, opcode and the start of the headers after the BTH.
    pub content: u64,
    pub time: Nanos,
    pub ip_id: u16,
    pub ttl: u8,
    /// A NIC may number its other packets and not its CNPs.
    pub is_cnp: bool,
    pub ce: bool,
}

/// The latest such packets of one direction that have not been seen twice.
#[derive(Default)]
pub(super) struct Recent {
    prints: SmallVec<[Print; 1]>,
    /// For other packets, and for CNPs.
    last_ids: [Option<u16>; 2],
    ids_vary: [bool; 2],
}

impl Recent {
    /// Such packets are often truly repeated, so equal bytes alone do not make a copy.
    pub fn original_of(&mut self, print: Print, doubling: bool) -> Option<Print> {
        let kind = usize::from(print.is_cnp);
        self.ids_vary[kind] |= self.last_ids[kind].replace(print.ip_id).is_some_and(|last| last != print.ip_id);
        self.prints.retain(|seen| (print.time - seen.time).abs() < COPY_DELAY);
        let is_original = |seen: &Print| {
            let is_alike = (seen.is_cnp, seen.content, seen.ip_id) == (print.is_cnp, print.content, print.ip_id);
            is_alike && (seen.ttl != print.ttl || self.ids_vary[kind] || doubling)
        };
        if let Some(at) = self.prints.iter().position(is_original) {
            return Some(self.prints.remove(at));
        }
        if self.prints.len() == REMEMBERED {
            self.prints.remove(0);
        }
        self.prints.push(print);
        None
    }
}
