//! Mirror copies of the packets that PSNs cannot sort out: ACKs, CNPs, datagrams.

use crate::base::addr::mix;
use crate::base::prefetch;
use crate::base::time::Nanos;
use rocescope_parsers::ids::Psn;
use rocescope_parsers::opcode::Opcode;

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

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Marking {
    /// A NIC may number its other packets and not its CNPs.
    Cnp,
    Ce,
    None,
}

/// Sixteen bytes, since every direction that answers keeps several.
#[derive(Clone, Copy)]
pub(super) struct Print {
    /// A hash of PSN, opcode and the start of the headers after the BTH.
    pub content: u32,
    pub time: Nanos,
    pub ip_id: u16,
    pub ttl: u8,
    pub marking: Marking,
}

impl Print {
    /// `start` has the first bytes after the BTH.
    #[inline]
    pub fn content(start: u64, psn: Psn, opcode: Opcode) -> u32 {
        mix(start, u64::from(psn.get()) << 8 | u64::from(opcode.0)) as u32
    }
}

/// The latest such packets of one direction that have not been seen twice.
#[derive(Default)]
pub(super) struct Recent {
    prints: [Option<Print>; REMEMBERED],
    next: u8,
    /// For other packets, and for CNPs.
    ids_vary: [bool; 2],
}

impl Recent {
    #[inline]
    pub fn prefetch(&self) {
        prefetch::value_to_write(&self.prints);
        prefetch::value_to_write(&self.next);
    }

    /// Such packets are often truly repeated, so equal bytes alone do not make a copy.
    pub fn original_of(&mut self, print: Print, doubling: bool) -> Option<Print> {
        let is_cnp = |print: &Print| print.marking == Marking::Cnp;
        let ids_vary = &mut self.ids_vary[usize::from(is_cnp(&print))];
        for slot in &mut self.prints {
            let Some(seen) = slot.filter(|seen| is_cnp(seen) == is_cnp(&print)) else { continue };
            *ids_vary |= seen.ip_id != print.ip_id;
            if seen.content == print.content
                && seen.ip_id == print.ip_id
                && (print.time - seen.time).abs() < COPY_DELAY
                && (seen.ttl != print.ttl || *ids_vary || doubling)
            {
                return slot.take();
            }
        }
        self.prints[usize::from(self.next)] = Some(print);
        self.next = (self.next + 1) % REMEMBERED as u8;
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_known_although_a_much_later_stamp_came_between() {
        let ack = |content, micros| Print { content, time: Nanos::micros(micros), ip_id: 0, ttl: 64, marking: Marking::None };
        let mut recent = Recent::default();
        let are_copies =
            [ack(1, 0), ack(2, 1050), ack(1, 900), ack(2, 2100)].map(|print| recent.original_of(print, true).is_some());
        assert_eq!(are_copies, [false, false, true, false]);
    }
}
