//! What only a direction with data needs: its messages, its bursts, and what awaits an answer.

use super::psn::Position;
use crate::base::frame::FrameRef;
use crate::base::prefetch;
use crate::base::slim::Slim;
use crate::base::time::{Nanos, Window};
use crate::observations::{Sent, SentFacts};
use rocescope_parsers::opcode::{Layout, Operation};
use std::collections::VecDeque;
use thin_vec::ThinVec;

/// Messages awaiting their ACK, and the fewer kept while no ACK is in sight.
const MESSAGES: usize = 4096;
const UNPAIRED_MESSAGES: usize = 32;
/// Bursts that every flow keeps. Its later ones come out of the point's budget.
const OWN_BURSTS: usize = 32;
/// Messages this close, or within a quarter of the burst so far, are one burst.
const BURST_GAP: Nanos = Nanos::micros(2);
const SIZE_RECORDS: usize = 8;

/// How many bursts beyond each flow's first few were kept, and may be.
#[derive(Clone, Copy)]
pub(super) struct BurstRoom {
    pub used: usize,
    pub limit: usize,
}

#[repr(C, align(64))]
#[derive(Default)]
pub(super) struct Sending {
    /// SENDs and WRITEs whose first packet was seen, and whose last.
    begun: [u64; 2],
    ended: [u64; 2],
    pub message_start: Slim<Nanos>,
    burst: Slim<Window>,
    /// The last position and the start of each message that awaits its ACK: the oldest, and the rest.
    oldest_message: Slim<(Position, Nanos)>,
    #[expect(clippy::box_collection, reason = "many flows never have two messages in flight")]
    later_messages: Option<Box<VecDeque<(Position, Nanos)>>>,
    /// The last packet of a message that asked for an ACK.
    pub last_ask: FrameRef,
    /// Each packet that was larger than all before it, until it is acknowledged.
    pub size_records: ThinVec<(Position, u16)>,
    /// The first marked packet that no ACK has covered yet.
    pub marked: Slim<Position>,
    /// A mark that came long enough after the last CNP to expect a prompt one.
    pub awaiting_cnp: Slim<Nanos>,
    pub last_cnp: Slim<Nanos>,
    pub facts: SentFacts,
}

impl Sending {
    /// Goes on from the facts that a direction had when it retired, if it has.
    #[cold]
    pub fn resume(sent: &mut Sent) -> Box<Self> {
        Box::new(Self { facts: sent.0.take().map(|facts| *facts).unwrap_or_default(), ..Self::default() })
    }

    #[inline]
    pub fn prefetch(&self) {
        prefetch::record_to_write(&self.begun[0], size_of::<Self>());
    }

    #[inline]
    pub fn prefetch_awaited(&self) {
        prefetch::record_to_write(&self.begun[0], std::mem::offset_of!(Self, facts));
    }

    /// Asks for its lists, which its first ACK or the end of the capture frees or grows.
    #[inline]
    pub fn prefetch_lists(&self) {
        prefetch::to_read(&self.size_records, 0);
        prefetch::to_read(&self.facts.asked.0, 0);
        prefetch::to_write(&self.facts.bursts, 0);
    }

    /// Counts the first or last packet of a message. Those of one packet count in the facts at once.
    pub fn count(&mut self, layout: Layout, weight: u64) {
        let (begun, ended) = (weight * u64::from(layout.first), weight * u64::from(layout.last));
        match layout.operation {
            Operation::Send | Operation::Write => {
                let kind = usize::from(layout.operation == Operation::Write);
                (self.begun[kind], self.ended[kind]) = (self.begun[kind] + begun, self.ended[kind] + ended);
            }
            Operation::ReadRequest => self.facts.messages.read += ended,
            Operation::Atomic => self.facts.messages.atomic += ended,
            _ => {}
        }
    }

    pub fn record_size(&mut self, position: Position, payload: u16) {
        if self.size_records.len() == SIZE_RECORDS {
            self.size_records.remove(1);
        }
        self.size_records.reserve_exact(1);
        self.size_records.push((position, payload));
    }

    pub fn note_burst(&mut self, message: Window, room: &mut BurstRoom) {
        let facts = &mut self.facts;
        match self.burst.get() {
            _ if facts.bursts_cut => {}
            Some(open) if message.start - open.end <= BURST_GAP.max(open.len().min(message.len() * 4) / 4) => {
                self.burst.set(Window { end: message.end, ..open });
            }
            _ if facts.bursts.len() >= OWN_BURSTS && room.used >= room.limit => facts.bursts_cut = true,
            open => {
                room.used += usize::from(facts.bursts.len() >= OWN_BURSTS);
                facts.bursts.extend(open);
                self.burst.set(message);
            }
        }
    }

    pub fn await_ack(&mut self, last: Position, start: Nanos, is_paired: bool) {
        if self.oldest_message.get().is_none() {
            return self.oldest_message.set((last, start));
        }
        let later = self.later_messages.get_or_insert_default();
        if later.len() >= if is_paired { MESSAGES } else { UNPAIRED_MESSAGES } {
            self.oldest_message.set(later.pop_front());
        }
        later.push_back((last, start));
    }

    /// The start of the oldest message, if an ACK of `position` completes it.
    pub fn complete(&mut self, position: Position) -> Option<Nanos> {
        let (_, start) = self.oldest_message.get().filter(|(last, _)| *last <= position)?;
        self.oldest_message.set(self.later_messages.as_mut().and_then(|later| later.pop_front()));
        Some(start)
    }

    pub fn awaited_messages(&self) -> u64 {
        u64::from(self.oldest_message.get().is_some()) + self.later_messages.as_ref().map_or(0, |later| later.len() as u64)
    }

    /// Drops what awaits an ACK that will not come.
    pub fn forget_connection(&mut self) {
        self.oldest_message.set(None);
        self.later_messages = None;
        self.size_records.clear();
    }

    pub fn finish(self) -> SentFacts {
        let mut facts = self.facts;
        // The capture may have missed either end of a message.
        facts.messages.send += self.begun[0].max(self.ended[0]);
        facts.messages.write += self.begun[1].max(self.ended[1]);
        facts.bursts.extend(self.burst.get());
        facts
    }
}
