//! The link's short way: plain WRITEs that follow each other closely in one lane, while nothing else is due.

use super::lanes::LaneStreak;
use super::{Inlet, Link};
use crate::observations::{PacketFlags, PacketKind, PacketRecord};
use crate::track::notices::Steady;

/// Its packets go on the tape one by one, and are counted together when it ends.
pub struct Streak<'a> {
    link: &'a mut Link,
    lane: LaneStreak,
    /// The length of the tape when it began.
    start: usize,
}

impl Link {
    /// Goes on from the last packet, which must have been a plain WRITE.
    #[inline(always)]
    pub fn streak(&mut self) -> Option<Streak<'_>> {
        let last = self.tape.packets.last().filter(|last| self.clock.is_settled() && !self.pauses.may_run_after(last.time))?;
        Some(Streak { lane: self.lanes.streak(last)?, start: self.tape.packets.len(), link: self })
    }
}

impl Streak<'_> {
    /// Does what `Link::take_steady` would, if the packet fits the streak. Otherwise it changes nothing.
    #[inline(always)]
    pub fn take(&mut self, packet: &Steady, inlet: &Inlet) -> bool {
        let Some((lane, flow)) = inlet.known(packet.lane, packet.flow) else { return false };
        let record = PacketRecord {
            time: packet.frame.time,
            id: packet.frame.id,
            flow,
            lane: lane as u16,
            psn: packet.psn,
            wire: packet.wire,
            goodput: packet.goodput,
            kind: PacketKind::Request,
            flags: PacketFlags::new(false, packet.progress.is_mid_message(), false),
        };
        let fits = !self.link.samples.wants(packet.rarity) && self.lane.take(&record);
        if fits {
            self.link.tape.packets.push(record);
        }
        fits
    }

    #[inline(always)]
    pub fn end(self) {
        let packets = &self.link.tape.packets[self.start..];
        packets.last().into_iter().for_each(|last| self.link.clock.skip_to(last.frame()));
        self.link.lanes.end_streak(&self.lane, packets);
    }
}
