//! Tells a mirror's copy of a request or a READ response from a resend.

use super::echo::Likeness;
use super::repair::LATEST_ARRIVAL;
use super::ring::Slot;
use super::{Context, MEMORY, Position, PsnSpace, Transmission};
use crate::base::time::Nanos;
use crate::observations::Trouble;
use crate::track::copies::COPY_DELAY;

/// No NAK can come back and be acted on faster than this.
const FASTEST_RESEND: Nanos = Nanos::micros(2);
/// Among this many packets beside a repeat there are two to compare it with, although some are lost.
const NEIGHBOURS: i64 = 4;

impl PsnSpace {
    /// Follows the order of the repeats. If they turn out to be copies, the first ones are no resends any more.
    pub(super) fn hear_echo(
        &mut self,
        position: Position,
        packet: &Transmission,
        is_known_copy: bool,
        trouble: &mut Option<Box<Trouble>>,
    ) {
        let (slot, now) = (self.ring.get(position, self.next), packet.frame.time);
        let repair = self.repair();
        let is_alike = |slot: Slot| !slot.copied() && slot.ip_id() == packet.ip_id && slot.age(now) < COPY_DELAY;
        let is_unasked = |slot: Slot| repair.asked < now - slot.age(now);
        let likeness = match slot {
            // The first copies are of packets that passed before the capture began, or that the ring no longer holds.
            None => Likeness::Unknown,
            Some(slot) if !(is_alike(slot) && is_unasked(slot)) => return repair.echo.interrupt(),
            Some(_) if is_known_copy => Likeness::KnownCopy,
            Some(_) => Likeness::Alike,
        };
        let is_proven = repair.echo.take(position..position + i64::from(packet.span), likeness);
        // Copies that lag behind their ACKs need a longer memory than resends. It grows only as fast as they come.
        if let Some((_, mistaken)) = repair.echo.mistaken().filter(|_| slot.is_none()) {
            let lag = (self.next - position) as usize;
            self.ring.widen(self.next, (lag.min(mistaken as usize * 4) * 2).min(MEMORY));
        }
        if is_proven {
            self.excuse_echo(trouble);
        }
    }

    /// The latest run of repeats was a mirror's copies.
    fn excuse_echo(&mut self, trouble: &mut Option<Box<Trouble>>) {
        let Some(repair) = &mut self.repair else { return };
        let Some((run, copies)) = repair.echo.mistaken() else { return };
        repair.excuse(copies, self.acked, trouble);
        self.ring.mark_copied(run, self.next);
    }

    /// A first NAK, or the end of a short flow, can come before any copy is known as such. If the whole connection was
    /// repeated until then, nothing asked for that. More than `enough` repeats have to be like the packets before them.
    pub(super) fn excuse_first_repeats(&mut self, enough: i64, trouble: &mut Option<Box<Trouble>>) {
        if self.repair.as_ref().is_some_and(|repair| repair.asked == Nanos::EARLIEST && repair.echo.runs_from(self.first, enough))
        {
            self.excuse_echo(trouble);
        }
    }

    /// Whether two packets on one side of `position` came twice, so that this flow is doubled even if few others are.
    fn is_beside_copies(&self, position: Position) -> bool {
        [-1, 1].into_iter().any(|side| {
            let near = (1..=NEIGHBOURS).filter_map(|steps| self.ring.get(position + side * steps, self.next));
            near.take(2).filter(|slot| slot.copied()).count() == 2
        })
    }

    /// A resend follows a NAK or a timeout; a copy does not.
    pub(super) fn is_copy(&self, position: Position, slot: Slot, packet: &Transmission, context: Context) -> bool {
        if slot.ip_id() != packet.ip_id {
            return false;
        }
        let young = slot.age(packet.frame.time) < COPY_DELAY;
        if !slot.copied() && (packet.rerouted || young && (context.doubling || self.is_beside_copies(position))) {
            return true;
        }
        let prompted =
            self.repair.as_ref().is_some_and(|repair| repair.explains(position, packet.frame.time - slot.age(packet.frame.time)));
        if prompted || packet.is_read() && self.acked > position {
            return false;
        }
        // A sender that numbers its IP packets gives a resend a new number.
        let numbered = [position - 1, position + 1]
            .into_iter()
            .filter_map(|near| self.ring.get(near, self.next))
            .any(|near| near.ip_id() != slot.ip_id());
        let instant = position + i64::from(packet.span) == self.next || slot.age(packet.frame.time) < FASTEST_RESEND;
        young && (context.paired || instant) || numbered && slot.age(packet.frame.time) < LATEST_ARRIVAL
    }
}
