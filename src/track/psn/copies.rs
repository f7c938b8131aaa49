//! Tells a mirror's copy of a request or a READ response from a resend.

use super::echo::{Echo, Repeat};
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
        let (slot, now, next) = (self.ring.get(position, self.next), packet.frame.time, self.next);
        let repair = self.repair();
        let is_alike = |slot: Slot| !slot.copied() && slot.ip_id() == packet.ip_id && slot.age(now) < COPY_DELAY;
        let is_unasked = |slot: Slot| repair.asked < now - slot.age(now);
        // The first copies may have no slot: their packets passed before the capture began, or have left the ring.
        if slot.is_some_and(|slot| !(is_alike(slot) && is_unasked(slot))) {
            return repair.echo.interrupt();
        }
        let repeat = Repeat { positions: position..position + i64::from(packet.span), is_known_copy, was_seen: slot.is_some() };
        let is_proven = repair.echo.take(repeat, next);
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
        self.copied = self.copied.saturating_add(copies as u32);
        self.ring.mark_copied(run, self.next);
    }

    /// A first NAK, or the end of a short flow, can come before any copy is known as such. Repeats that have trailed the
    /// flow from its first packet, while nothing asked for them, are copies then.
    pub(super) fn excuse_first_repeats(&mut self, trouble: &mut Option<Box<Trouble>>) {
        let start = self.start_of_job();
        let never_asked = self.repair.as_ref().filter(|repair| repair.asked == Nanos::EARLIEST);
        if never_asked.is_some_and(|repair| repair.echo.trails_flow_from(start)) {
            self.excuse_echo(trouble);
        }
    }

    /// Its first position, or the last that it leapt to after a rest.
    pub(super) fn start_of_job(&self) -> Position {
        self.repair.as_ref().and_then(|repair| repair.echo.job_start).unwrap_or(self.first)
    }

    /// A leap after a rest may begin a later job, whose copies are judged by themselves.
    pub(super) fn begin_job_at(&mut self, leap: Position, trouble: &mut Option<Box<Trouble>>) {
        self.excuse_first_repeats(trouble);
        let length = self.next - self.start_of_job();
        std::mem::replace(&mut self.repair().echo, Echo::of_job_at(leap)).finish(length, trouble);
        self.copied = 0;
    }

    /// Whether the mirror shows this flow once at `position`, even if it doubles most others.
    fn is_single_at(&self, position: Position) -> bool {
        let came_once_before = |end: Position| {
            (1..=NEIGHBOURS).all(|steps| self.ring.get(end - steps, self.next).is_some_and(|slot| !slot.copied()))
        };
        // Its neighbours could have been lost between a switch's two mirrors, but packets that arrived were not.
        let have_few_come_twice = i64::from(self.copied) * 4 < position - self.start_of_job();
        came_once_before(position) && (have_few_come_twice || came_once_before(self.acked.min(position)))
    }

    /// Whether the mirror doubles this flow at `position`, even if it doubles few others.
    fn is_doubled_at(&self, position: Position) -> bool {
        // Its neighbours alone could be a resend whose NAK the mirror dropped.
        let have_most_come_twice = i64::from(self.copied) * 4 >= (position - self.start_of_job()) * 3;
        have_most_come_twice
            && [-1, 1].into_iter().any(|side| {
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
        let prompted =
            self.repair.as_ref().is_some_and(|repair| repair.explains(position, packet.frame.time - slot.age(packet.frame.time)));
        let is_doubled_like_the_others = || context.doubling && !(prompted && self.is_single_at(position));
        if !slot.copied() && (packet.rerouted || young && (is_doubled_like_the_others() || self.is_doubled_at(position))) {
            return true;
        }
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
