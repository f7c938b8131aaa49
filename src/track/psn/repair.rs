//! Why a sender went back: a loss, a late packet, a receiver that was not ready, or a hasty timer.
//!
//! A single old PSN does not tell. What does is the run that it begins, and what came before it.

use super::echo::Echo;
use super::holes::Holes;
use super::timeout::{Retry, Timeout};
use super::{Position, Transmission};
use crate::base::frame::FrameRef;
use crate::base::time::{Nanos, Window};
use crate::observations::{Silence, Stuck, Trouble};
use std::collections::VecDeque;
use std::mem::take;
use std::ops::Range;

/// An unasked packet later than this was resent: common ACK timeouts start at 67 ms.
pub(super) const LATEST_ARRIVAL: Nanos = Nanos::millis(50);
/// No ACK timeout in use is shorter.
const SHORTEST_TIMEOUT: Nanos = Nanos::millis(1);
const LATE_RUNS: usize = 16;
const RECOVERIES: usize = 256;

type Faults<'a> = &'a mut Option<Box<Trouble>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    /// A sequence NAK, or a READ asked again after responses had come.
    Asked,
    NotReady,
    Reordering,
    /// Nothing was seen to ask for it.
    Unasked,
}

/// A run of old PSNs.
struct Rewind {
    range: Range<Position>,
    cause: Cause,
    evidence: FrameRef,
    /// When its first packet was first sent, and when its last one passed.
    window: Window,
    /// Packets not seen before, and seen before.
    fills: u64,
    repeats: u64,
    repeated_bytes: u64,
    largest: u16,
    /// Packets that ask for an ACK.
    asks: u64,
    begins_with_read: bool,
    began_in_hole: bool,
    was_acked: bool,
    paired: bool,
}

pub(super) struct Repair {
    pub holes: Holes,
    pub echo: Echo,
    /// When a resend was last asked for.
    pub asked: Nanos,
    /// The latest NAK of any kind, and one past the highest position sent by then.
    pub refusal: Option<(Position, FrameRef)>,
    responses: bool,
    rewind: Option<Rewind>,
    /// A hole filled after its NAK: a selective resend, unless the sender then goes back over it.
    doubtful: Option<Rewind>,
    nak: Option<(Position, FrameRef)>,
    not_ready: Option<Position>,
    late: VecDeque<Range<Position>>,
    timeout: Option<Timeout>,
}

fn lose(window: Window, evidence: FrameRef, upstream: bool, trouble: Faults<'_>) {
    let trouble = trouble.get_or_insert_default();
    trouble.losses.add(evidence);
    trouble.losses_upstream += u64::from(upstream);
    trouble.recoveries.add_or_fuse(window, evidence, RECOVERIES);
    trouble.recovery_times.add_time(window.len());
}

impl Repair {
    pub fn new(responses: bool) -> Self {
        Self {
            holes: Holes::default(),
            echo: Echo::default(),
            asked: Nanos::EARLIEST,
            refusal: None,
            responses,
            rewind: None,
            doubtful: None,
            nak: None,
            not_ready: None,
            late: VecDeque::new(),
            timeout: None,
        }
    }

    /// This many resent or late packets were a mirror's copies. If the direction has had others, all stay, since they
    /// cannot be taken apart.
    #[cold]
    pub fn excuse(&mut self, copies: u64, acked: Position, trouble: Faults<'_>) {
        self.close(acked, trouble);
        if trouble.as_ref().is_none_or(|facts| facts.retransmitted + facts.reordered.count > copies) {
            return;
        }
        self.settle_timeout(false, trouble);
        self.late.clear();
        let facts = trouble.get_or_insert_default();
        self.echo.excused = Some(Box::new(Trouble {
            retransmitted: take(&mut facts.retransmitted),
            wasted_bytes: take(&mut facts.wasted_bytes),
            losses: take(&mut facts.losses),
            losses_upstream: take(&mut facts.losses_upstream),
            recoveries: take(&mut facts.recoveries),
            recovery_times: take(&mut facts.recovery_times),
            silences: take(&mut facts.silences),
            unexplained: take(&mut facts.unexplained),
            early_timeouts: take(&mut facts.early_timeouts),
            resent_after_ack: take(&mut facts.resent_after_ack),
            reordered: take(&mut facts.reordered),
            ..Trouble::default()
        }));
    }

    /// Whether the sender had reason to send again what it sent at `sent`.
    pub fn explains(&self, position: Position, sent: Nanos) -> bool {
        self.asked >= sent
            || self.nak.is_some_and(|(wanted, _)| wanted == position)
            || self.rewind.as_ref().is_some_and(|rewind| rewind.range.end <= position)
            || self
                .doubtful
                .as_ref()
                .or(self.rewind.as_ref())
                .is_some_and(|run| run.repeats == 0 && run.cause == Cause::Asked && run.range.contains(&position))
    }

    pub fn refuse(&mut self, position: Position, not_ready: bool, frame: FrameRef) {
        self.asked = frame.time;
        if not_ready {
            self.not_ready = Some(position);
        } else {
            self.nak = Some((position, frame));
        }
        if let Some(timeout) = &mut self.timeout {
            timeout.answered_at.get_or_insert(frame.time);
        }
    }

    pub fn acknowledge(&mut self, position: Position, news: bool, now: Nanos, trouble: Faults<'_>) {
        self.not_ready.take_if(|refused| position >= *refused);
        // Acknowledged before any resend passed: the NAKed packet was late beyond this point.
        if let Some((wanted, frame)) = self.nak.take_if(|(wanted, _)| position >= *wanted) {
            trouble.get_or_insert_default().reordered.add(frame);
            self.note_late(wanted..wanted + 1);
        }
        if self
            .rewind
            .as_ref()
            .is_some_and(|rewind| position + 1 >= rewind.range.end && rewind.cause == Cause::Unasked && rewind.repeats > 0)
        {
            self.close(position, trouble);
        }
        if let Some(timeout) = &mut self.timeout {
            timeout.answer(position, news, now);
        }
    }

    fn note_late(&mut self, range: Range<Position>) {
        if self.late.len() == LATE_RUNS {
            self.late.pop_front();
        }
        self.late.push_back(range);
    }

    fn arrived_late(&mut self, run: &Rewind, trouble: Faults<'_>) {
        trouble.get_or_insert_default().reordered.add_many(run.fills, run.evidence);
        self.note_late(run.range.clone());
    }

    fn cause(&mut self, position: Position, packet: &Transmission, sent: Option<Nanos>, acked: Position) -> (Cause, FrameRef) {
        let nak = self.nak.take_if(|(wanted, _)| position <= *wanted);
        let wanted = nak.map_or(position, |(wanted, _)| wanted);
        // A requester asks again at once when a response is out of sequence; a timer takes longer.
        let read_again = packet.is_read()
            && acked > position
            && (acked > position + i64::from(packet.span) || sent.is_none_or(|sent| packet.frame.time - sent < SHORTEST_TIMEOUT));
        let cause = if self.not_ready.is_some() {
            Cause::NotReady
        } else if self.late.iter().any(|late| late.contains(&wanted)) {
            Cause::Reordering
        } else if nak.is_some() || read_again {
            Cause::Asked
        } else {
            Cause::Unasked
        };
        (cause, nak.map_or(packet.frame, |(_, frame)| frame))
    }

    /// Takes a packet below the highest PSN, and says whether this point had not seen it.
    pub fn see(
        &mut self,
        position: Position,
        packet: &Transmission,
        sent: Option<Nanos>,
        acked: Position,
        paired: bool,
        trouble: Faults<'_>,
    ) -> bool {
        let now = packet.frame.time;
        // Inside an expected gap, a READ request is the retry of the one that made the gap.
        let hole = self.holes.fill(position).filter(|hole| !(hole.expected && packet.is_read()));
        let continues = |rewind: &Rewind| position == rewind.range.end || position > rewind.range.end && rewind.repeats > 0;
        let asked_anew = self.nak.is_some_and(|(wanted, _)| wanted == position);
        if asked_anew || !self.rewind.as_ref().is_some_and(continues) {
            self.close(acked, trouble);
            if let Some(run) = self.doubtful.take() {
                if self.nak.is_none() && run.range.contains(&position) && now - run.window.end < LATEST_ARRIVAL {
                    self.arrived_late(&run, trouble);
                } else {
                    self.commit(&run, acked, trouble);
                }
            }
            if self.not_ready == Some(position) && !packet.opcode.layout().needs_receive_buffer() {
                trouble.get_or_insert_default().page_faults += 1;
            }
            let (mut cause, evidence) = self.cause(position, packet, sent, acked);
            let start = sent.or(hole.as_ref().map(|hole| hole.frame.time)).unwrap_or(now).min(now);
            if self.responses && self.asked >= start {
                cause = Cause::Asked;
            }
            self.rewind = Some(Rewind {
                range: position..position,
                cause,
                evidence,
                window: Window::new(start, now),
                fills: 0,
                repeats: 0,
                repeated_bytes: 0,
                largest: 0,
                asks: 0,
                begins_with_read: packet.is_read(),
                began_in_hole: hole.as_ref().is_some_and(|hole| !hole.expected || self.responses),
                was_acked: position < acked,
                paired,
            });
        }
        if let Some(rewind) = &mut self.rewind {
            (rewind.range.end, rewind.window.end) = (position + i64::from(packet.span), now);
            rewind.largest = rewind.largest.max(packet.payload);
            rewind.asks += u64::from(packet.ack_request);
            if hole.is_some() {
                rewind.fills += 1;
            } else {
                rewind.repeats += 1;
                rewind.repeated_bytes += u64::from(packet.payload);
            }
        }
        hole.is_some()
    }

    /// A new packet follows.
    pub fn move_on(&mut self, acked: Position, trouble: Faults<'_>) {
        self.close(acked, trouble);
        self.timeout.iter_mut().for_each(|timeout| timeout.has_moved_on = true);
    }

    /// The run has ended.
    pub fn close(&mut self, acked: Position, trouble: Faults<'_>) {
        let Some(run) = self.rewind.take() else { return };
        match (run.repeats, run.cause) {
            (0, Cause::Asked) if !self.responses => {
                if let Some(earlier) = self.doubtful.replace(run) {
                    self.commit(&earlier, acked, trouble);
                }
            }
            (0, Cause::Unasked | Cause::Reordering) if run.window.len() < LATEST_ARRIVAL => self.arrived_late(&run, trouble),
            _ => self.commit(&run, acked, trouble),
        }
    }

    /// The run was a resend.
    fn commit(&mut self, run: &Rewind, acked: Position, trouble: Faults<'_>) {
        let facts = trouble.get_or_insert_default();
        facts.retransmitted += run.fills + run.repeats;
        facts.wasted_bytes += run.repeated_bytes;
        match run.cause {
            // A lost READ response counts where it is asked for again.
            _ if self.responses && run.paired => {}
            Cause::NotReady | Cause::Reordering => {}
            Cause::Asked => {
                if run.window.len() >= SHORTEST_TIMEOUT {
                    facts.add_silence(Silence { window: run.window, retries: 0, first_retry: run.evidence });
                }
                lose(run.window, run.evidence, run.began_in_hole, trouble);
            }
            Cause::Unasked if run.began_in_hole => lose(run.window, run.evidence, true, trouble),
            Cause::Unasked if run.was_acked && run.window.len() >= LATEST_ARRIVAL => {
                facts.resent_long_after_ack.add(run.evidence);
            }
            Cause::Unasked if run.was_acked => facts.resent_after_ack.add(run.evidence),
            Cause::Unasked => self.time_out(run, acked, trouble),
        }
    }

    fn time_out(&mut self, run: &Rewind, acked: Position, trouble: Faults<'_>) {
        let retry = Retry {
            range: run.range.clone(),
            first: run.evidence,
            window: run.window,
            packets: run.fills + run.repeats,
            asks: run.asks,
            largest: run.largest,
            is_read: run.begins_with_read,
            paired: run.paired,
        };
        match &mut self.timeout {
            Some(timeout) if timeout.goes_on_with(&retry) => timeout.add(retry),
            _ => {
                self.settle_timeout(false, trouble);
                self.timeout = Some(Timeout::new(retry));
            }
        }
        let is_partly_acknowledged = acked > run.range.start && run.range.end > acked + 1;
        if let Some(timeout) = self.timeout.as_mut().filter(|_| is_partly_acknowledged) {
            timeout.answered_at.get_or_insert(run.window.end);
        }
    }

    fn settle_timeout(&mut self, at_end: bool, trouble: Faults<'_>) {
        let Some(timeout) = self.timeout.take() else { return };
        let (facts, window) = (trouble.get_or_insert_default(), timeout.window());
        let (first_retry, retries) = (timeout.retries.frames[0], timeout.retries.count);
        if timeout.was_early() {
            facts.early_timeouts.append(&timeout.retries);
        } else if timeout.answered_at.is_some() {
            facts.add_silence(Silence { window, retries, first_retry });
            lose(window, first_retry, false, trouble);
        } else if at_end && (timeout.latest.paired || retries > 1 && !timeout.has_moved_on) && window.len() >= SHORTEST_TIMEOUT {
            facts.stuck = Some(Stuck { retries: timeout.retries, since: timeout.since, payload: timeout.latest.largest });
        } else {
            facts.unexplained.add_many(retries, first_retry);
        }
    }

    /// `length` is how many positions the connection has had.
    pub fn finish(mut self, acked: Position, length: i64, trouble: Faults<'_>) {
        self.close(acked, trouble);
        if let Some(run) = self.doubtful.take() {
            self.commit(&run, acked, trouble);
        }
        if let Some(timeout) = self.timeout.as_mut().filter(|timeout| acked > timeout.latest.range.start) {
            timeout.answered_at.get_or_insert(timeout.latest.window.end);
        }
        self.settle_timeout(true, trouble);
        self.holes.finish(acked, trouble);
        self.echo.finish(length, trouble);
    }
}
