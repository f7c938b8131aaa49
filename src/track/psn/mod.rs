//! One PSN space: tells new packets, mirror copies, resends, late packets and gaps apart.

mod copies;
mod echo;
mod holes;
mod repair;
mod ring;
mod timeout;

use crate::base::frame::FrameRef;
use crate::base::time::Nanos;
use crate::observations::Trouble;
use repair::Repair;
use ring::{Ring, Slot};
use rocescope_parsers::ids::Psn;
use rocescope_parsers::opcode::{Opcode, Operation};

/// A PSN without its wrap.
pub(super) type Position = i64;

/// Jumps beyond these are a new connection on the same QPN: no NIC has 512 MiB in flight, and a
/// capture that misses a million packets in a row has nothing to say about them.
const RESTART_BEHIND: i64 = 1 << 17;
const RESTART_AHEAD: i64 = 1 << 20;
/// Between two jobs a queue pair is idle for at least this long.
pub(super) const BETWEEN_JOBS: Nanos = Nanos::secs(1);
/// A sender goes back over acknowledged packets if their ACKs were lost, but hardly if this many were.
const CONVINCING_ACKS: u8 = 3;
/// A shorter gap after a rest is more likely the mirror's doing than a later job's.
const SHORTEST_LEAP: i64 = 64;
/// Packets remembered while nothing acknowledges them, and at most.
const UNPAIRED_MEMORY: usize = 256;
const MEMORY: usize = 1 << 14;

#[derive(Clone, Copy)]
pub(super) struct Transmission {
    pub psn: Psn,
    /// PSNs that it takes: more than one for a READ request.
    pub span: u32,
    pub frame: FrameRef,
    pub ip_id: u16,
    pub payload: u16,
    pub ce: bool,
    pub opcode: Opcode,
    pub ack_request: bool,
    /// Its TTL differs from the flow's: it has been through a router since it was mirrored.
    pub rerouted: bool,
}

impl Transmission {
    fn is_read(&self) -> bool {
        self.opcode.layout().operation == Operation::ReadRequest
    }
}

/// What the point knows that bears on a repeated PSN.
#[derive(Clone, Copy)]
pub(super) struct Context {
    /// The opposite direction is seen, so a NAK would have been.
    pub paired: bool,
    pub doubling: bool,
    /// The flow is mirrored into a switch and out of it, and the packet follows those that came the same way.
    pub is_in_order_on_its_pass: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Novelty {
    New,
    /// New, and packets before it are absent.
    AfterGap,
    /// First seen here, after later ones.
    Filler,
    Repeat,
    Copy {
        adds_ce: bool,
    },
    /// The first packet of another connection.
    Restart,
}

impl Novelty {
    pub fn is_first_sight(self) -> bool {
        matches!(self, Self::New | Self::AfterGap | Self::Filler | Self::Restart)
    }
}

/// What every packet touches comes first.
#[repr(C)]
#[derive(Default)]
pub(super) struct PsnSpace {
    /// One past the highest position seen.
    next: Position,
    /// One past the highest position acknowledged.
    acked: Position,
    ring: Ring,
    /// Started, and not in the middle of a resend.
    steady: bool,
    started: bool,
    /// READ responses, which skip the PSNs of other requests and are never acknowledged.
    responses: bool,
    /// ACKs that brought news, up to 255.
    acks: u8,
    /// Positions of which a mirror's copy came.
    copied: u32,
    first: Position,
    last_acked: Nanos,
    repair: Option<Box<Repair>>,
}

impl PsnSpace {
    pub fn of_responses() -> Self {
        Self { responses: true, ..Self::default() }
    }

    #[inline]
    pub fn position(&self, psn: Psn) -> Position {
        self.next + i64::from(psn.since(Psn::new(self.next as u32)))
    }

    #[inline]
    pub fn prefetch(&self) {
        self.ring.prefetch(self.next);
    }

    /// Asks for the start of its ring, which freeing it writes to.
    #[inline]
    pub fn prefetch_start(&self) {
        self.ring.prefetch(0);
    }

    pub fn next(&self) -> Position {
        self.next
    }

    /// The highest PSN of the connection, once it has had a packet.
    pub fn latest(&self) -> Option<Psn> {
        self.started.then(|| Psn::new((self.next - 1) as u32))
    }

    /// How far `psn` lies beyond what was sent: 0 for a packet that was, `None` for one before all.
    pub fn lead(&self, psn: Psn) -> Option<i64> {
        let position = self.position(psn);
        (self.started && position >= self.first.max(self.next - RESTART_BEHIND)).then(|| (position + 1 - self.next).max(0))
    }

    fn repair(&mut self) -> &mut Repair {
        let responses = self.responses;
        self.repair.get_or_insert_with(|| Box::new(Repair::new(responses)))
    }

    #[inline(always)]
    fn append(&mut self, position: Position, span: u32, slot: Slot, paired: bool) {
        let capacity = if paired && !self.responses { MEMORY } else { UNPAIRED_MEMORY };
        let oldest = self.acked.max(self.first);
        self.ring.push(self.next, position, span, oldest, capacity, slot);
        self.next = position + i64::from(span);
    }

    /// Whether a packet with this PSN simply follows the last.
    #[inline(always)]
    pub fn is_next(&self, psn: Psn) -> bool {
        self.steady && psn == Psn::new(self.next as u32)
    }

    #[inline(always)]
    pub fn append_next(&mut self, time: Nanos, ip_id: u16, ce: bool, paired: bool) {
        let slot = Slot::at(time, ip_id, ce);
        if self.ring.push_within(self.next, self.acked.max(self.first), slot) {
            self.next += 1;
        } else {
            self.append_growing(slot, paired);
        }
    }

    #[cold]
    fn append_growing(&mut self, slot: Slot, paired: bool) {
        self.append(self.next, 1, slot, paired);
    }

    #[inline(always)]
    pub fn see(&mut self, packet: &Transmission, context: Context, trouble: &mut Option<Box<Trouble>>) -> Novelty {
        if self.is_next(packet.psn) {
            self.append(self.next, packet.span, Slot::new(packet), context.paired);
            return Novelty::New;
        }
        self.see_unusual(packet, context, trouble)
    }

    /// Whether the last ACK came as long ago as lies between two jobs. A job that was killed leaves packets without one.
    fn has_rested(&self, now: Nanos) -> bool {
        self.started && self.acked > self.first && now - self.last_acked >= BETWEEN_JOBS
    }

    /// The responder is new at `psn`, or counts anew, so a leap before it began a new connection and skipped nothing.
    pub fn excuse_leap(&mut self, psn: Psn) {
        let (position, acked) = (self.position(psn), self.acked);
        if let Some(repair) = &mut self.repair {
            repair.holes.excuse_leap(acked..=position);
        }
    }

    #[inline(never)]
    fn see_unusual(&mut self, packet: &Transmission, context: Context, trouble: &mut Option<Box<Trouble>>) -> Novelty {
        let mut position = self.position(packet.psn);
        let is_far = !(-RESTART_BEHIND..RESTART_AHEAD).contains(&(position - self.next));
        let has_rested = self.has_rested(packet.frame.time);
        let is_forgotten = || position <= self.first || self.ring.get(position, self.next).is_none();
        let is_beyond_any_resend = position < self.acked && is_forgotten();
        let restart = self.started && (is_far || has_rested && self.acks >= CONVINCING_ACKS && is_beyond_any_resend);
        if restart {
            self.finish(trouble);
        }
        if !self.started {
            position = packet.psn.get().into();
            (self.started, self.first, self.next, self.acked) = (true, position, position, position);
        }
        if position < self.next {
            return self.see_again(position, packet, context, trouble);
        }
        let gap = self.next..position;
        if let Some(repair) = &mut self.repair {
            repair.move_on(self.acked, trouble);
        }
        if !gap.is_empty() {
            let (acked, expected) = (self.acked, self.responses);
            self.repair().holes.open(gap.clone(), packet.frame, expected, acked, trouble);
            self.repair().holes.leap = has_rested.then_some(position);
            if has_rested && gap.end - gap.start >= SHORTEST_LEAP {
                self.begin_job_at(position, trouble);
            }
        }
        self.steady = true;
        self.append(position, packet.span, Slot::new(packet), context.paired);
        match (restart, gap.is_empty()) {
            (true, _) => Novelty::Restart,
            (false, true) => Novelty::New,
            (false, false) => Novelty::AfterGap,
        }
    }

    fn see_again(
        &mut self,
        position: Position,
        packet: &Transmission,
        context: Context,
        trouble: &mut Option<Box<Trouble>>,
    ) -> Novelty {
        let slot = self.ring.get(position, self.next);
        let original = slot.filter(|slot| self.is_copy(position, *slot, packet, context));
        // A flow whose copies were all known has nothing to take back.
        if !context.is_in_order_on_its_pass && (original.is_none() || self.repair.is_some()) {
            self.hear_echo(position, packet, original.is_some(), trouble);
        }
        if let Some(slot) = original {
            self.ring.set(position, self.next, slot.with_copy(packet.ce));
            self.copied = self.copied.saturating_add(packet.span);
            return Novelty::Copy { adds_ce: packet.ce && !slot.ce() };
        }
        if context.is_in_order_on_its_pass {
            // The mirror missed its other copy, which makes it neither late nor resent.
            let was_absent = self.repair.as_mut().is_some_and(|repair| repair.holes.fill(position).is_some());
            return if was_absent { Novelty::Filler } else { Novelty::Copy { adds_ce: false } };
        }
        self.ring.set(position, self.next, Slot::new(packet).resent());
        let (first, acked) = (self.first, self.acked);
        self.first = first.min(position);
        self.steady = false;
        let repair = self.repair();
        if position < first {
            repair.holes.precede(position..first, packet.frame);
        }
        let sent = slot.map(|slot| packet.frame.time - slot.age(packet.frame.time));
        if repair.see(position, packet, sent, acked, context.paired, trouble) { Novelty::Filler } else { Novelty::Repeat }
    }

    /// Notes that the gap ahead may be the PSNs of a READ, whose number depends on an unknown MTU.
    pub fn expect_gap(&mut self) {
        self.repair().holes.gap_expected = true;
    }

    /// An ACK or a response names `position`. Returns the round trip, where it is unambiguous.
    #[inline]
    pub fn acknowledge(&mut self, position: Position, now: Nanos, trouble: &mut Option<Box<Trouble>>) -> Option<Nanos> {
        let news = position >= self.acked;
        self.acks = self.acks.saturating_add(news.into());
        self.last_acked = now;
        if let Some(repair) = &mut self.repair {
            repair.acknowledge(position, news, now, trouble);
        }
        self.acked = self.acked.max(position + 1);
        let slot = self.ring.get(position, self.next).filter(|slot| news && !slot.was_resent())?;
        Some(slot.age(now))
    }

    /// A READ response has `position`, so that PSN is no lost request. Says whether it was absent.
    pub fn cover(&mut self, position: Position) -> bool {
        if position >= self.next {
            self.ring.push(self.next, position, 1, position, UNPAIRED_MEMORY, Slot::EMPTY);
            self.next = position + 1;
            return true;
        }
        self.repair.as_mut().is_some_and(|repair| repair.holes.fill(position).is_some())
    }

    /// A NAK acknowledges everything before `position` and asks for the rest again.
    pub fn refuse(&mut self, position: Position, not_ready: bool, frame: FrameRef, trouble: &mut Option<Box<Trouble>>) {
        self.excuse_first_repeats(trouble);
        self.acked = self.acked.max(position);
        self.repair().refusal = Some((self.next, frame));
        self.repair().refuse(position, not_ready, frame);
    }

    /// A repeated READ, or a NAK that has no position here, asked for packets again.
    pub fn expect_resend(&mut self, now: Nanos) {
        self.repair().asked = now;
    }

    /// How many PSNs the latest packet skipped, if it left a gap.
    pub fn latest_gap(&self) -> Option<i64> {
        self.repair.as_ref()?.holes.ending_at(self.next - 1)
    }

    /// Drops the times of its packets, which only a resend would need.
    pub fn forget_packets(&mut self) {
        self.ring = Ring::default();
    }

    pub fn awaits(&self, psn: Psn) -> bool {
        !self.is_acknowledged(self.position(psn))
    }

    pub fn is_acknowledged(&self, position: Position) -> bool {
        position < self.acked
    }

    /// Settles what is open, and makes the stream ready for another connection.
    pub fn finish(&mut self, trouble: &mut Option<Box<Trouble>>) {
        if self.acks > 0 {
            self.excuse_first_repeats(trouble);
        }
        let length = self.next - self.start_of_job();
        if let Some(repair) = self.repair.take() {
            repair.finish(self.acked, length, trouble);
        }
        *self = Self { responses: self.responses, ..Self::default() };
    }

    /// How many packets await their answer, and the NAK that asked for some of them again.
    pub fn outstanding(&self) -> (u64, Option<FrameRef>) {
        let refusal = self.repair.as_ref().and_then(|repair| repair.refusal).filter(|(sent, _)| self.acked < *sent);
        (u64::try_from(self.next - self.acked).unwrap_or(0), refusal.map(|(_, frame)| frame))
    }

    /// Packets that were acknowledged beyond the last one captured.
    pub fn unseen_tail(&self) -> u64 {
        u64::try_from(self.acked - self.next).unwrap_or(0)
    }
}
