//! The link's short way: plain WRITEs that follow each other closely in one lane, while nothing else is due.

use super::Link;
use crate::observations::{PacketFlags, PacketKind, PacketRecord};
use crate::track::notices::Steady;

impl Link {
    /// Does what `take_steady` would for the first packets, as far as they make a streak, and returns their number.
    #[inline(never)]
    pub fn take_streak(&mut self, packets: &[Steady]) -> usize {
        let is_calm =
            |first: &&Steady| self.clock.only_ticks_at(first.frame.time) && !self.pauses.may_run_after(first.frame.time);
        let Some(first) = packets.first().filter(is_calm) else { return 0 };
        let streak = &packets[..self.lanes.pass_streak(first.lane, packets, self.samples.least_rarity())];
        let record = |packet: &Steady| PacketRecord {
            time: packet.frame.time,
            id: packet.frame.id,
            flow: packet.flow,
            lane: packet.lane,
            psn: packet.psn,
            wire: packet.wire,
            goodput: packet.goodput,
            kind: PacketKind::Request,
            flags: PacketFlags::new(false, packet.progress.is_mid_message(), false),
        };
        self.tape.packets.extend(streak.iter().map(record));
        streak.last().into_iter().for_each(|last| self.clock.skip_to(last.frame));
        streak.len()
    }
}
