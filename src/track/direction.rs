//! One direction of a queue pair: its own requests, and its responses to the other's.

use super::copies::Recent;
use super::facts::{Facts, RareFacts};
use super::link::UNPACED_GAP;
use super::pairing::{Block, Candidates};
use super::psn::{Novelty, Position, PsnSpace};
use super::reads::Reads;
use super::sending::{BurstRoom, Sending};
use crate::base::addr::FlowKey;
use crate::base::frame::FrameRef;
use crate::base::prefetch;
use crate::base::series::{Cursor, Volume};
use crate::base::time::{Nanos, Window};
use crate::decode::Network;
use crate::observations::{FlowFacts, Probes, Sent, SentFacts, Traffic, Unacked, count_class};
use rocescope_parsers::ids::Psn;
use rocescope_parsers::opcode::{Layout, Operation};
use std::collections::VecDeque;
use std::num::NonZeroU16;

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
    /// When it last sent a NAK before the pairing was clear.
    pub stray_nak: Option<Nanos>,
    pub responses: Option<PsnSpace>,
    pub reads: Reads,
    pub facts: RareFacts,
    /// Its packets that are requests without data, such as READs.
    pub bare_requests: u64,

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

/// Five cache lines, of which most packets touch two. `facts` gets its counts when the capture ends.
#[repr(C, align(64))]
#[derive(Default)]
pub(super) struct Direction {
    pub lane: u32,
    pub peer: Option<u32>,
    pub largest: u16,
    pub path_mtu: Option<NonZeroU16>,
    /// The block of PSNs under which it is indexed for pairing.
    pub block: Option<Block>,
    pub dscp: u8,
    pub ttl: u8,
    pub mid_message: bool,
    /// It carries storage calls, so its READs and WRITEs may be their data.
    pub is_storage: bool,
    pub seen: bool,
    /// After a long rest it began with a new PSN, so its QPN may serve a later job, and nothing has answered yet.
    pub may_have_new_peer: bool,
    /// It counts the requests and READ responses.
    pub cursor: Cursor,
    /// Its key's hashes: that by which its packets are sampled, and that by which it is found.
    pub stable_hash: u64,
    pub quick_hash: u64,
    pub last_data: Nanos,
    pub requests: PsnSpace,

    pub rare: Option<Box<Rare>>,
    sending: Option<Box<Sending>>,
    pub recent: Option<Box<Recent>>,
    pub shortest_round_trip: Nanos,
    /// The message sequence number of its last ACK, which wraps as a PSN does.
    pub msn: Option<Psn>,
    pub facts: Facts,
}

const _: () = assert!(size_of::<Direction>() == 5 * 64);

impl Direction {
    pub fn new(key: FlowKey) -> Self {
        Self {
            stable_hash: key.stable_hash(),
            quick_hash: key.quick_hash(),
            shortest_round_trip: Nanos::LATEST,
            facts: Facts { key, ..Facts::default() },
            ..Self::default()
        }
    }

    /// Asks for what every packet needs.
    #[inline(always)]
    pub fn prefetch(&self) {
        prefetch::value_to_write(&self.lane);
        prefetch::value_to_write(&self.quick_hash);
    }

    #[inline(always)]
    pub fn packets(&self) -> u64 {
        self.cursor.total().packets
    }

    /// Asks for the line that leads to its boxed parts.
    #[inline]
    pub fn prefetch_pointers(&self) {
        prefetch::value_to_write(&self.sending);
    }

    #[inline]
    pub fn prefetch_all(&self) {
        prefetch::record_to_write(&self.lane, size_of::<Self>());
    }

    /// Asks for the memory after it, where the next new direction will be.
    #[inline]
    pub fn prefetch_next_place(&self) {
        prefetch::record_to_write(&self.lane, 2 * size_of::<Self>());
    }

    #[inline]
    pub fn prefetch_sending(&self) {
        self.sending.as_deref().into_iter().for_each(Sending::prefetch);
    }

    #[inline]
    pub fn prefetch_lists(&self) {
        self.sending.as_deref().into_iter().for_each(Sending::prefetch_lists);
    }

    /// Asks for what is freed when it is finished, since the allocator writes to that.
    #[inline]
    pub fn prefetch_for_finish(&self) {
        self.prefetch_sending();
        self.requests.prefetch_start();
        self.recent.as_deref().into_iter().for_each(Recent::prefetch);
    }

    /// Asks for what an ACK needs of both directions of its queue pair.
    #[inline]
    pub fn prefetch_for_ack(&self) {
        prefetch::record_to_write(&self.lane, 4 * prefetch::LINE_BYTES);
    }

    /// Asks for what an ACK, a mark or a CNP needs beyond them.
    #[inline]
    pub fn prefetch_details(&self) {
        self.sending.as_deref().into_iter().for_each(Sending::prefetch_awaited);
        self.facts.ecn.iter().flat_map(|ecn| [&ecn.ce, &ecn.cnps]).for_each(prefetch::value_to_write);
        self.recent.as_deref().into_iter().for_each(Recent::prefetch);
    }

    /// When its last packet came, if the PSNs that it has just skipped may account for the time since.
    #[cold]
    pub fn skip_since(&self, now: Nanos) -> Option<Nanos> {
        let is_stray_loss =
            self.requests.latest_gap().is_some_and(|skipped| skipped <= STRAY_LOSS) && now - self.last_data >= UNPACED_GAP;
        (!is_stray_loss).then_some(self.last_data)
    }

    fn sent(&self) -> &SentFacts {
        self.sending.as_ref().map_or_else(|| &*self.facts.sent, |sending| &sending.facts)
    }

    /// Whether a response of any direction may be taken to answer it.
    pub fn seeks_peer(&self) -> bool {
        self.peer.is_none() || self.may_have_new_peer
    }

    pub fn last_active(&self) -> Nanos {
        self.last_data.max(self.facts.last).max(self.facts.first.time)
    }

    pub fn has_reads(&self) -> bool {
        self.sent().messages.read > 0
    }

    #[inline]
    pub fn sending(&mut self) -> &mut Sending {
        self.sending.get_or_insert_with(|| Sending::resume(&mut self.facts.sent))
    }

    /// Once it is paired here, no other point needs to find its opposite.
    pub fn drop_probes(&mut self) {
        self.rare.iter_mut().for_each(|rare| rare.facts.answered = Probes::default());
        let sent = self.sending.as_mut().map(|sending| &mut sending.facts).or(self.facts.sent.0.as_deref_mut());
        sent.into_iter().for_each(|sent| sent.asked = Probes::default());
    }

    /// A response to one of its READs was seen for the first time.
    pub fn read_answered(&mut self, position: Position, payload: u16, now: Nanos, mtu: Option<u16>) {
        let sent = &mut self.sending.get_or_insert_with(|| Sending::resume(&mut self.facts.sent)).facts;
        sent.largest_acked = sent.largest_acked.max(Some(payload));
        self.rare.get_or_insert_default().reads.response(position, now, mtu, &mut sent.read_latency);
    }

    pub fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    /// Packets since the last change of class belong to the class that ends here.
    pub fn close_class(&mut self) {
        let counted: u64 = self.sent().classes.iter().map(|(_, packets)| packets).sum();
        let (dscp, packets) = (self.dscp, self.packets());
        if packets > counted {
            count_class(&mut self.sending().facts.classes, dscp, packets - counted);
        }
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
    #[inline(always)]
    pub fn message_edge(&mut self, edge: &Edge, novelty: Novelty, burst_room: &mut BurstRoom) {
        let (layout, payload, now) = (edge.layout, edge.payload_len, edge.frame.time);
        if !layout.last && payload.is_power_of_two() && (256..=4096).contains(&payload) {
            self.path_mtu = NonZeroU16::new(payload);
        }
        let sending = self.sending.get_or_insert_with(|| Sending::resume(&mut self.facts.sent));
        if self.peer.is_none() && (edge.ack_request || layout.operation == Operation::ReadRequest) {
            sending.facts.asked.offer(edge.psn, now);
        }
        sending.count(layout, edge.weight);
        if edge.ack_request {
            sending.last_ask = edge.frame;
        }
        if novelty == Novelty::Filler {
            return;
        }
        if layout.first {
            sending.message_start.set(now);
        }
        let Some(start) = layout.last.then(|| sending.message_start.take()).flatten() else { return };
        sending.note_burst(Window::new(start, now), burst_room);
        if layout.service.is_reliable() && matches!(layout.operation, Operation::Send | Operation::Write | Operation::Atomic) {
            sending.await_ack(self.requests.next() - 1, start, self.peer.is_some());
        }
    }

    /// After a gap, the last packet of a message may not belong to the first that was seen.
    pub fn forget_message(&mut self) {
        self.sending().message_start.set(None);
    }

    /// A response acknowledges `position`. Returns the round trip, where it is unambiguous.
    pub fn acknowledged(&mut self, position: Position, now: Nanos, mut completed: impl FnMut(Nanos)) -> Option<Nanos> {
        self.may_have_new_peer = false;
        let round_trip = self.requests.acknowledge(position, now, &mut self.facts.trouble);
        if let Some(sending) = &mut self.sending {
            while let Some(start) = sending.complete(position) {
                completed(now - start);
            }
            while let Some(&(_, payload)) = sending.size_records.first().filter(|(at, _)| self.requests.is_acknowledged(*at)) {
                sending.facts.largest_acked = Some(payload);
                sending.size_records = sending.size_records[1..].into();
            }
            if sending.marked.get().is_some_and(|marked| marked <= position) {
                sending.marked.set(None);
                self.facts.ecn_mut().ce_delivered = true;
            }
        }
        round_trip.filter(|time| *time >= Nanos::ZERO)
    }

    /// Forgets the connection's sequence, as when the QPN is used for another.
    pub fn reset(&mut self) {
        let (tail, frame) = (self.requests.unseen_tail(), self.facts.first);
        if tail > 0 && self.packets() > 0 {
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

    fn finish_sending(&mut self) {
        if let Some(sending) = self.sending.take() {
            self.facts.sent = Sent(Some(Box::new(sending.finish())));
        }
    }

    /// Frees what only traffic in flight needs. The direction keeps its place in the sequence, and can go on.
    pub fn retire_if_idle(&mut self, retire_before: Nanos, forget_before: Nanos) {
        let last = self.last_active();
        let awaits_answer = self.requests.outstanding().0 > 0 && (self.peer.is_some() || self.facts.trouble.is_some());
        if last < retire_before && !awaits_answer && !self.mid_message {
            self.finish_sending();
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
            self.sending.as_ref().map(|sending| sending.last_ask).filter(|ask| ask.id.number() > 0 && ask.time == self.last_data);
        let is_overdue = packets > 0 && self.peer.is_some() && end - self.last_data >= OVERDUE;
        if let Some(frame) = refusal.or(ask).filter(|_| is_overdue) {
            let messages = self.sending.as_ref().map_or(0, |sending| sending.awaited_messages());
            let unacked = Unacked { since: self.last_data, packets, messages, was_refused: refusal.is_some(), frame };
            self.facts.trouble_mut().unacked = Some(unacked);
        }
    }

    /// Gives up its facts.
    pub fn finish(&mut self, end: Nanos) -> FlowFacts {
        self.note_unacked(end);
        self.close_class();
        self.reset();
        if self.facts.pairing.is_some() {
            self.drop_probes();
        }
        self.finish_sending();
        self.recent = None;
        let (rare_facts, bare_requests) = self.rare.take().map(|rare| (rare.facts, rare.bare_requests)).unwrap_or_default();
        let mut facts = std::mem::take(&mut self.facts).into_flow_facts(rare_facts);
        (facts.lane, facts.ttl) = (self.lane, self.ttl);
        (facts.last, facts.path_mtu) = (facts.last.max(self.last_data), self.path_mtu.map(NonZeroU16::get));
        facts.sent.0.take_if(|_| self.packets() == 0);
        if let Some(sent) = &mut facts.sent.0 {
            let Volume { packets, goodput: payload_bytes, .. } = self.cursor.total();
            let data_packets = packets - bare_requests;
            let not_ect = if facts.network == Network::Ip { sent.traffic.not_ect } else { 0 };
            sent.traffic = Traffic { packets, data_packets, payload_bytes, not_ect, ..sent.traffic };
            (sent.last_data, sent.ends_mid_message, sent.largest_payload) = (self.last_data, self.mid_message, self.largest);
            sent.bursts.shrink_to_fit();
        }
        facts
    }
}
