//! One direction of a queue pair: its own requests, and its responses to the other's.

use super::copies::Recent;
use super::link::UNPACED_GAP;
use super::pairing::Candidates;
use super::psn::{Novelty, Position, PsnSpace};
use super::reads::Reads;
use super::sending::{BurstRoom, Sending};
use crate::base::addr::FlowKey;
use crate::base::frame::FrameRef;
use crate::base::prefetch;
use crate::base::series::Cursor;
use crate::base::time::{Nanos, Window};
use crate::decode::Network;
use crate::observations::{FlowFacts, Traffic, Unacked, count_class};
use rocescope_parsers::ids::Psn;
use rocescope_parsers::opcode::{Layout, Operation};
use std::collections::VecDeque;

/// An answer that takes longer than this is not merely in flight.
const OVERDUE: Nanos = Nanos::millis(1);

/// Any mirror loses this many packets in a row now and then, which makes no hole in the recording.
const STRAY_LOSS: i64 = 2;

/// State that only unpaired or unusual directions need.
#[derive(Default)]
pub(super) struct Rare {
    pub candidates: Candidates,
    /// ACKs that wait for the pairing to become clear.
    pub backlog: VecDeque<(Psn, FrameRef)>,
    pub responses: Option<PsnSpace>,
    pub reads: Reads,

    pub passes: Passes,
    /// The highest TTL of any of its passes, and the highest PSNs that came with that.
    pub entry_ttl: u8,
    pub highest_entered: [Option<Psn>; 2],
    /// The highest PSN of a request, and of a response, among the packets that came as copies or on a further pass.
    pub highest: [Option<Psn>; 2],
}

/// Where a flow was seen at its point.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Passes {
    #[default]
    Once,
    /// Back and forth on one link, as in a routing loop.
    OnOneLink,
    OnSeveralLinks,
}

/// The first or last packet of a message.
pub(super) struct Edge {
    pub layout: Layout,
    pub psn: Psn,
    pub payload_len: u16,
    pub ack_request: bool,
    pub frame: FrameRef,
    pub weight: u64,
}

/// The first three cache lines are what every packet touches. `facts` gets their counts when the capture ends.
#[repr(C, align(64))]
#[derive(Default)]
pub(super) struct Direction {
    pub key: FlowKey,
    pub lane: u32,
    pub peer: Option<u32>,
    pub cursor: Cursor,
    pub dscp: u8,
    pub ttl: u8,
    pub mid_message: bool,
    /// It carries storage calls, so its READs and WRITEs may be their data.
    pub is_storage: bool,
    pub largest: u16,
    pub seen: bool,

    pub last_data: Nanos,
    pub traffic: Traffic,
    /// The block of PSNs under which it is indexed for pairing.
    pub block: Option<u32>,
    /// Responses that fitted its pairing.
    pub votes: u64,

    pub requests: PsnSpace,
    pub rare: Option<Box<Rare>>,

    sending: Option<Box<Sending>>,
    pub recent: Option<Box<Recent>>,
    pub facts: Box<FlowFacts>,
    pub shortest_round_trip: Option<Nanos>,
    pub path_mtu: Option<u16>,
    /// The message sequence number of its last ACK, which wraps as a PSN does.
    pub msn: Option<Psn>,
}

impl Direction {
    pub fn new(key: FlowKey) -> Self {
        let mut direction = Self::default();
        (direction.key, direction.facts.key) = (key, key);
        direction
    }

    #[inline]
    pub fn prefetch(&self) {
        prefetch(&self.key);
        prefetch(&self.last_data);
        prefetch(&self.requests);
        prefetch(&self.facts);
    }

    #[inline]
    pub fn prefetch_sending(&self) {
        if let Some(sending) = &self.sending {
            prefetch(&**sending);
            prefetch(&sending.later_messages);
            prefetch(&sending.last_ask);
            prefetch(&self.facts.bursts);
            prefetch(&self.facts.bursts_cut);
        }
    }

    #[inline]
    pub fn prefetch_answers(&self) {
        self.recent.as_deref().into_iter().for_each(prefetch);
        prefetch(&self.facts.last);
        prefetch(&self.facts.answers);
        prefetch(&self.facts.icrc_checked);
    }

    /// When its last packet came, if the PSNs that it has just skipped may account for the time since.
    #[cold]
    pub fn skip_since(&self, now: Nanos) -> Option<Nanos> {
        let is_stray_loss =
            self.requests.latest_gap().is_some_and(|skipped| skipped <= STRAY_LOSS) && now - self.last_data >= UNPACED_GAP;
        (!is_stray_loss).then_some(self.last_data)
    }

    pub fn has_reads(&self) -> bool {
        self.facts.messages.read > 0
    }

    pub fn sending(&mut self) -> &mut Sending {
        self.sending.get_or_insert_default()
    }

    pub fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    /// Packets since the last change of class belong to the class that ends here.
    pub fn close_class(&mut self) {
        let counted: u64 = self.facts.classes.iter().map(|(_, packets)| packets).sum();
        count_class(&mut self.facts.classes, self.dscp, self.traffic.packets - counted);
    }

    /// Notes a payload larger than any before.
    #[cold]
    pub fn record_size(&mut self, payload: u16, layout: Layout) {
        self.largest = payload;
        if layout.operation != Operation::ReadResponse {
            let position = self.requests.next() - 1;
            self.sending().record_size(position, payload);
        }
    }

    /// Takes the first or last packet of a message, seen for the first time.
    #[inline(never)]
    pub fn message_edge(&mut self, edge: &Edge, novelty: Novelty, burst_room: &mut BurstRoom) {
        let (layout, payload, now) = (edge.layout, edge.payload_len, edge.frame.time);
        if !layout.last && payload.is_power_of_two() && (256..=4096).contains(&payload) {
            self.path_mtu = Some(payload);
        }
        if self.peer.is_none() && (edge.ack_request || layout.operation == Operation::ReadRequest) {
            self.facts.asked.offer(edge.psn, now);
        }
        let sending = self.sending.get_or_insert_default();
        sending.count(layout, edge.weight, &mut self.facts.messages);
        if edge.ack_request {
            sending.last_ask = edge.frame;
        }
        if novelty == Novelty::Filler {
            return;
        }
        if layout.first {
            sending.message_start = Some(now);
        }
        let Some(start) = sending.message_start.take_if(|_| layout.last) else { return };
        sending.note_burst(Window::new(start, now), &mut self.facts, burst_room);
        if layout.service.is_reliable() && matches!(layout.operation, Operation::Send | Operation::Write | Operation::Atomic) {
            sending.await_ack(self.requests.next() - 1, start, self.peer.is_some());
        }
    }

    /// After a gap, the last packet of a message may not belong to the first that was seen.
    pub fn forget_message(&mut self) {
        self.sending().message_start = None;
    }

    /// A response acknowledges `position`. Returns the round trip, where it is unambiguous.
    pub fn acknowledged(&mut self, position: Position, now: Nanos, mut completed: impl FnMut(Nanos)) -> Option<Nanos> {
        let round_trip = self.requests.acknowledge(position, now, &mut self.facts.trouble);
        if let Some(sending) = &mut self.sending {
            while let Some(start) = sending.complete(position) {
                completed(now - start);
            }
            while let Some(&(_, payload)) = sending.size_records.first().filter(|(at, _)| self.requests.is_acknowledged(*at)) {
                self.facts.largest_acked = Some(payload);
                sending.size_records = sending.size_records[1..].to_vec();
            }
            if sending.marked.take_if(|marked| *marked <= position).is_some() {
                self.facts.ecn_mut().ce_delivered = true;
            }
        }
        round_trip.filter(|time| *time >= Nanos::ZERO)
    }

    /// Forgets the connection's sequence, as when the QPN is used for another.
    pub fn reset(&mut self) {
        let (tail, frame) = (self.requests.unseen_tail(), self.facts.first);
        if tail > 0 && self.traffic.packets > 0 {
            self.facts.trouble_mut().missed.add_many(tail, frame);
        }
        self.requests.finish(&mut self.facts.trouble);
        self.finish_responses();
        self.forget_connection();
    }

    pub fn finish_responses(&mut self) {
        if let Some(responses) = self.rare.as_mut().and_then(|rare| rare.responses.as_mut()) {
            responses.finish(&mut self.facts.trouble);
        }
    }

    /// Drops what awaits an ACK that will not come.
    pub fn forget_connection(&mut self) {
        self.sending.iter_mut().for_each(|sending| sending.forget_connection());
        self.block = None;
    }

    /// Frees what only traffic in flight needs. The direction keeps its place in the sequence, and can go on.
    pub fn retire_if_idle(&mut self, retire_before: Nanos, forget_before: Nanos) {
        let last = self.last_data.max(self.facts.last);
        let awaits_answer = self.requests.outstanding().0 > 0 && (self.peer.is_some() || self.facts.trouble.is_some());
        if last < retire_before && !awaits_answer && !self.mid_message {
            self.sending.take().into_iter().for_each(|sending| sending.finish(&mut self.facts));
            self.recent = None;
            if last < forget_before {
                self.requests.forget_packets();
            }
        }
    }

    /// Notes packets that still await their answer well before the capture's `end`.
    fn note_unacked(&mut self, end: Nanos) {
        let (packets, refusal) = self.requests.outstanding();
        let ask =
            self.sending.as_ref().map(|sending| sending.last_ask).filter(|ask| ask.number > 0 && ask.time == self.last_data);
        let is_overdue = packets > 0 && self.peer.is_some() && end - self.last_data >= OVERDUE;
        if let Some(frame) = refusal.or(ask).filter(|_| is_overdue) {
            let messages = self.sending.as_ref().map_or(0, |sending| sending.awaited_messages());
            let unacked = Unacked { since: self.last_data, packets, messages, was_refused: refusal.is_some(), frame };
            self.facts.trouble_mut().unacked = Some(unacked);
        }
    }

    pub fn finish(mut self, end: Nanos) -> Box<FlowFacts> {
        self.note_unacked(end);
        self.close_class();
        self.reset();
        let mut facts = self.facts;
        self.sending.into_iter().for_each(|sending| sending.finish(&mut facts));
        facts.traffic = Traffic { not_ect: if facts.network == Network::Ip { self.traffic.not_ect } else { 0 }, ..self.traffic };
        (facts.last, facts.last_data, facts.ends_mid_message) =
            (facts.last.max(self.last_data), self.last_data, self.mid_message);
        (facts.path_mtu, facts.largest_payload) = (self.path_mtu, self.largest);
        facts.bursts.shrink_to_fit();
        if let Some(pairing) = &mut facts.pairing {
            pairing.votes = self.votes;
            (facts.asked, facts.answered) = Default::default();
        }
        facts
    }
}
