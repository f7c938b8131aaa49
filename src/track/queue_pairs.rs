//! The queue pairs of one shard: finds each packet's direction and counts its requests and data.

mod finish;
mod lookup;
mod memory;
mod oddities;
mod passes;
mod peers;
mod responses;
mod steady;
mod table;

use super::copies::{Copies, Marking, Print};
use super::direction::{Direction, Edge, Passes};
use super::lane_keys::LaneKeys;
use super::latencies::Latencies;
use super::notices::{Event, Lapse, Passing};
use super::pairing::{Block, Pairer};
use super::psn::{BETWEEN_JOBS, Context, Novelty, Transmission};
use super::reads::packets_of;
use super::sending::BurstRoom;
use super::storage::Storage;
use crate::base::budgets::Budgets;
use crate::base::chunked::Chunked;
use crate::base::frame::FrameRef;
use crate::base::limits::DIRECTIONS_PER_POINT;
use crate::base::rate::FRAME_OVERHEAD;
use crate::base::series::{Series, Volume};
use crate::base::time::Nanos;
use crate::decode::{Icrc, Rdma};
use crate::ingest::Arrival;
use crate::observations::{PacketKind, Sample, Station};
pub(super) use lookup::{BLOCK, LOOK_AHEAD};
pub(super) use memory::Usage;
use rocescope_parsers::opcode::{Layout, Operation, Service};
use rocescope_parsers::transport::{Bth, Verdict, aeth, extensions};
use rustc_hash::FxHashMap;
use std::num::NonZeroU16;

/// NICs pace CNPs at 4 to 64 us. A mark later than this after a CNP should get the next at once.
const CNP_PACING: Nanos = Nanos::micros(100);
/// A READ this short is one packet at every MTU.
const SMALLEST_MTU: u32 = 256;

pub(super) enum Taken {
    Original,
    /// A mirror's second copy, which does not count, and whether it has a mark that the first lacked.
    Copy {
        adds_ce: bool,
    },
}

pub(super) struct QueuePairs {
    directions: Chunked<Direction>,
    table: table::Table,
    /// The direction that the packet in hand probably has.
    guess: u32,
    /// By the flow's own direction, the stations and the TTL.
    further_passes: FxHashMap<(u32, [Station; 2], u8), u32>,
    latencies: Latencies,
    pairer: Pairer,
    pub series: Series,
    most_directions: usize,
    burst_room: BurstRoom,
    /// When idle directions are next looked for.
    next_sweep: Nanos,
    /// The round trip that the packet in hand has ended, if that was slow.
    slow_trip: Option<Nanos>,
    /// Whether the packet in hand is of a flow that passes several links, and in order on its own.
    is_in_order_on_its_pass: bool,
    pub copies: Copies,
    copies_elsewhere: Copies,
    /// Packets beyond the limit on directions.
    pub untracked: u64,
}

#[inline]
fn transmission(arrival: &Arrival<'_>, rdma: &Rdma, direction: &Direction) -> Transmission {
    let packet = arrival.packet;
    Transmission {
        psn: rdma.bth.psn,
        span: 1,
        frame: arrival.frame,
        ip_id: packet.ip_id,
        payload: rdma.payload_len,
        ce: packet.congested(rdma),
        opcode: rdma.bth.opcode,
        ack_request: rdma.bth.ack_request,
        rerouted: packet.ttl != direction.ttl,
    }
}

#[inline]
fn is_nak(arrival: &Arrival<'_>, rdma: &Rdma) -> bool {
    aeth(arrival.batch.bytes(rdma.rest)).is_ok_and(|(_, header)| header.syndrome.verdict() != Verdict::Ack)
}

fn kind_of(rdma: &Rdma) -> PacketKind {
    match rdma.bth.opcode.layout().operation {
        Operation::Cnp => PacketKind::Cnp,
        Operation::ReadResponse => PacketKind::ReadResponse,
        Operation::Ack | Operation::AtomicAck | Operation::Opaque => PacketKind::Answer,
        _ if rdma.bth.dst_qpn.is_management() => PacketKind::Answer,
        _ => PacketKind::Request,
    }
}

impl QueuePairs {
    pub fn new(budgets: &Budgets) -> Self {
        Self {
            directions: Chunked::default(),
            table: table::Table::with_room_for(0),
            guess: 0,
            further_passes: FxHashMap::default(),
            latencies: Latencies::default(),
            pairer: Pairer::default(),
            series: Series::new(budgets.flow_bins),
            most_directions: DIRECTIONS_PER_POINT,
            burst_room: BurstRoom { used: 0, limit: budgets.bursts },
            next_sweep: Nanos::EARLIEST,
            slow_trip: None,
            is_in_order_on_its_pass: false,
            copies: Copies::default(),
            copies_elsewhere: Copies::default(),
            untracked: 0,
        }
    }

    fn context(&self, id: u32) -> Context {
        Context {
            paired: self.directions[id as usize].peer.is_some(),
            doubling: self.copies.doubling(self.copies_elsewhere),
            is_in_order_on_its_pass: self.is_in_order_on_its_pass,
        }
    }

    /// The direction's first packet, or one in another class than the last.
    #[cold]
    fn classify(&mut self, id: u32, arrival: &Arrival<'_>, rdma: &Rdma, lanes: &mut LaneKeys) -> u32 {
        let (direction, packet, layout) = (&mut self.directions[id as usize], arrival.packet, rdma.bth.opcode.layout());
        let lane = lanes.find(arrival, true);
        // CNPs have a class and a source port of their own, and ACKs may have.
        let defines = match layout.operation {
            Operation::Cnp => !direction.seen,
            Operation::Ack | Operation::AtomicAck => direction.packets() == 0,
            _ => true,
        };
        if !direction.seen {
            (direction.seen, direction.ttl) = (true, packet.ttl);
            (direction.facts.first, direction.facts.network) = (arrival.frame, packet.network);
        }
        if defines && packet.ttl == direction.ttl {
            direction.close_class();
            (direction.lane, direction.dscp, direction.facts.src_port) = (lane, packet.dscp(), rdma.src_port);
            if layout.service != Service::Other {
                direction.facts.service = layout.service;
            }
        }
        lane
    }

    #[inline(always)]
    fn lane(&mut self, id: u32, arrival: &Arrival<'_>, rdma: &Rdma, lanes: &mut LaneKeys) -> u32 {
        let direction = &self.directions[id as usize];
        if direction.seen && direction.dscp == arrival.packet.dscp() {
            direction.lane
        } else {
            self.classify(id, arrival, rdma, lanes)
        }
    }

    #[cold]
    fn copy(
        &mut self,
        id: u32,
        further_pass: Option<u32>,
        arrival: &Arrival<'_>,
        rdma: &Rdma,
        lanes: &mut LaneKeys,
    ) -> Option<Passing> {
        self.copies.count += 1;
        let passes = self.passes(id);
        let shows_several_ports = passes == Passes::OnSeveralLinks;
        lanes.is_split |= shows_several_ports;
        (passes != Passes::Once)
            .then(|| Passing { shows_several_ports, ..self.pass_untracked(further_pass.unwrap_or(id), arrival, rdma, lanes) })
    }

    /// What the link is to know is written straight to `event`, since copying what was just written stalls the processor.
    #[inline(always)]
    pub fn take(
        &mut self,
        arrival: &Arrival<'_>,
        rdma: &Rdma,
        lanes: &mut LaneKeys,
        storage: &mut Storage,
        event: &mut Event,
    ) -> Taken {
        let (packet, frame, layout) = (arrival.packet, &arrival.frame, rdma.bth.opcode.layout());
        let (key, hash) = (packet.key(rdma), arrival.flow_hash);

        let Some(id) = self.find(&key, hash) else {
            self.untracked += 1;
            return Taken::Original;
        };
        if rdma.payload_len == 0 && layout.operation == Operation::ReadResponse && self.is_ack_in_disguise(id, rdma, frame.time) {
            return self.take_as_ack(arrival, rdma, lanes, storage, event);
        }
        let direction = &self.directions[id as usize];
        let is_elsewhere = direction.seen
            && (packet.ttl != direction.ttl || lanes.is_split && lanes.stations_of(direction.lane) != LaneKeys::stations(packet));
        let further_pass = if is_elsewhere && arrival.sampling.is_none() { self.further_pass(id, arrival, lanes) } else { None };
        self.is_in_order_on_its_pass =
            self.passes(id) == Passes::OnSeveralLinks && self.is_in_order(id, further_pass, arrival, rdma);
        let lane = self.lane(id, arrival, rdma, lanes);
        let sequenced = arrival.sampling.is_none() && layout.service != Service::Ud;
        let novelty = match layout.operation {
            Operation::Send | Operation::Write | Operation::ReadRequest | Operation::Atomic | Operation::Flush if sequenced => {
                self.request(id, arrival, rdma, layout)
            }
            Operation::ReadResponse if sequenced => self.read_response(id, arrival, rdma, layout),
            _ => self.unsequenced(id, arrival, rdma),
        };
        if let Novelty::Copy { adds_ce } = novelty {
            if adds_ce {
                self.marked(id, *frame, 1);
                *event = Event::Marks { lane };
            }
            if let Some(passing) = self.copy(id, further_pass, arrival, rdma, lanes) {
                *event = Event::Passes(passing);
            }
            return Taken::Copy { adds_ce };
        }
        self.copies.originals += 1;

        let (weight, kind) = (u64::from(arrival.weight()), kind_of(rdma));
        let is_traffic = kind.is_data();
        if let Some(tunnel) = arrival.batch.wrapper(packet).and_then(|wrapper| wrapper.tunnel) {
            self.tunnelled(id, &tunnel, layout.operation, kind, weight);
        }
        let passing = event.pass(Passing {
            lane,
            flow: id,
            rarity: Sample::rarity(self.directions[id as usize].stable_hash, rdma.bth.psn),
            kind,
            psn: rdma.bth.psn,
            wire: packet.wire_len.saturating_add(FRAME_OVERHEAD),
            goodput: 0,
            weight: arrival.weight(),
            is_sample: arrival.sampling.is_some(),
            ce: is_traffic && packet.congested(rdma),
            nak: kind == PacketKind::Answer && is_nak(arrival, rdma),
            mid_message: None,
            resumes_message: false,
            in_sequence: matches!(novelty, Novelty::New | Novelty::AfterGap) && kind != PacketKind::Cnp,
            shows_several_ports: false,
            lapse: None,
        });
        if let Some(length) = self.slow_trip.take() {
            passing.lapse = Some(Lapse::SlowTrip { length });
        }
        if matches!(novelty, Novelty::AfterGap | Novelty::Restart)
            && let Some(since) = self.directions[id as usize].skip_since(frame.time)
        {
            passing.lapse = Some(Lapse::Skip { since });
        }
        if is_traffic {
            self.traffic(id, arrival, rdma, novelty, passing);
            let direction = &mut self.directions[id as usize];
            if sequenced && novelty.is_first_sight() && (direction.is_storage || layout.operation == Operation::Send) {
                self.offer_to_storage(id, arrival, rdma, storage);
            }
        }
        if rdma.icrc != Icrc::Unchecked {
            let facts = &mut self.directions[id as usize].facts;
            facts.icrc_checked += 1;
            if rdma.icrc == Icrc::Bad {
                facts.trouble_mut().bad_icrc.add(*frame);
            }
        }
        if let Some(pass) = further_pass {
            *passing = Passing { lapse: passing.lapse, ..self.pass_untracked(pass, arrival, rdma, lanes) };
        }
        Taken::Original
    }

    #[inline(never)]
    fn offer_to_storage(&mut self, id: u32, arrival: &Arrival<'_>, rdma: &Rdma, storage: &mut Storage) {
        let direction = &mut self.directions[id as usize];
        let src_qpn = direction.peer.and(direction.facts.pairing).map(|pairing| pairing.src_qpn);
        if storage.rdma(arrival, rdma, src_qpn) {
            direction.is_storage = true;
            if let Some(peer) = direction.peer {
                self.directions[peer as usize].is_storage = true;
            }
        }
    }

    /// Counts a request or a READ response.
    #[inline(always)]
    fn traffic(&mut self, id: u32, arrival: &Arrival<'_>, rdma: &Rdma, novelty: Novelty, passing: &mut Passing) {
        let (direction, now, layout) = (&mut self.directions[id as usize], arrival.frame.time, rdma.bth.opcode.layout());
        let (weight, payload) = (u64::from(passing.weight), rdma.payload_len);
        let is_data = matches!(layout.operation, Operation::Send | Operation::Write | Operation::ReadResponse);
        let is_first = direction.packets() == 0;
        if is_first {
            direction.sending().facts.first_data = arrival.frame;
        }
        if !is_data {
            direction.rare().bare_requests += weight;
        } else if arrival.packet.ecn() == 0 {
            direction.sending().facts.traffic.not_ect += weight;
        }
        passing.resumes_message = direction.mid_message && !layout.first && novelty == Novelty::New;
        // A packet that others overtook says nothing of what is still to come.
        let mid_message = if novelty == Novelty::Filler { direction.mid_message } else { !layout.last };
        (direction.last_data, direction.mid_message, passing.mid_message) = (now, mid_message, Some(mid_message));
        if novelty.is_first_sight() {
            passing.goodput = payload;
            if payload > direction.largest {
                direction.record_size(payload, layout);
            }
            if novelty == Novelty::AfterGap {
                direction.forget_message();
            }
            if layout.first || layout.last || is_first {
                let Bth { psn, ack_request, .. } = rdma.bth;
                let edge = Edge { layout, psn, payload_len: payload, ack_request, frame: arrival.frame, weight };
                direction.message_edge(&edge, novelty, &mut self.burst_room);
            }
        }
        self.series.count(now, id, &mut direction.cursor, Volume::of(passing.wire, passing.goodput, weight));
        if passing.ce {
            self.marked(id, arrival.frame, weight);
        }
    }

    #[inline(never)]
    fn marked(&mut self, id: u32, frame: FrameRef, weight: u64) {
        let direction = &mut self.directions[id as usize];
        direction.sending().facts.traffic.ce += weight;
        direction.facts.ecn_mut().ce.add_many(weight, frame);
        let position = direction.requests.next() - 1;
        let sending = direction.sending();
        sending.marked.set(sending.marked.get().unwrap_or(position));
        if sending.last_cnp.get().is_none_or(|cnp| frame.time - cnp > CNP_PACING) {
            // A mark that got no CNP is not the start of a very slow one.
            let earlier = sending.awaiting_cnp.get().filter(|since| frame.time - *since < Nanos::millis(10));
            sending.awaiting_cnp.set(earlier.unwrap_or(frame.time));
        }
        let load = self.series.cell(frame.time, id, &mut direction.cursor);
        load.ce = load.ce.saturating_add(weight as u32);
    }

    #[inline(always)]
    fn request(&mut self, id: u32, arrival: &Arrival<'_>, rdma: &Rdma, layout: Layout) -> Novelty {
        if layout.operation == Operation::ReadRequest {
            return self.read_request(id, arrival, rdma);
        }

        let packet = transmission(arrival, rdma, &self.directions[id as usize]);
        let novelty = self.sequence(id, &packet, layout.service);
        if novelty != Novelty::New {
            self.check_psn_reuse(id, &packet);
        }
        novelty
    }

    #[inline(always)]
    fn sequence(&mut self, id: u32, packet: &Transmission, service: Service) -> Novelty {
        let context = self.context(id);
        let direction = &mut self.directions[id as usize];
        let is_first = direction.requests.latest().is_none();
        let novelty = direction.requests.see(packet, context, &mut direction.facts.trouble);
        let has_new_psn = is_first || novelty == Novelty::AfterGap;
        if has_new_psn && context.paired && packet.frame.time - direction.last_active() >= BETWEEN_JOBS {
            (direction.may_have_new_peer, direction.block) = (true, None);
        }
        if novelty == Novelty::Restart {
            self.restart(id);
        }
        let (direction, block) = (&mut self.directions[id as usize], Some(Block::of(packet.psn)));
        if direction.seeks_peer() && direction.block != block && service.is_reliable() {
            direction.block = block;
            if direction.packets() == 0 {
                self.pairer.enter(id, &direction.facts.key, packet.psn);
            } else {
                self.pairer.advance(id, &direction.facts.key, packet.psn);
            }
        }
        novelty
    }

    #[inline(never)]
    fn read_request(&mut self, id: u32, arrival: &Arrival<'_>, rdma: &Rdma) -> Novelty {
        let length = extensions(rdma.bth.opcode, arrival.batch.bytes(rdma.rest)).reth.map(|reth| reth.length);
        let (direction, mtu) = (&self.directions[id as usize], self.path_mtu(id));
        let size = length.unwrap_or(0);
        // The size that counts for a READ is that of the packets it asks for.
        let payload = size.min(mtu.unwrap_or(4096).into()) as u16;
        let packet = Transmission { span: packets_of(size, mtu), payload, ..transmission(arrival, rdma, direction) };
        let novelty = self.sequence(id, &packet, rdma.bth.opcode.layout().service);
        let direction = &mut self.directions[id as usize];
        if novelty.is_first_sight() {
            if length.is_none_or(|length| mtu.is_none() && length > SMALLEST_MTU) {
                direction.requests.expect_gap();
            }
            let position = direction.requests.position(packet.psn);
            direction.rare().reads.request(position, size, arrival.frame, mtu);
        }
        if matches!(novelty, Novelty::Repeat | Novelty::Filler)
            && let Some(peer) = direction.peer
            && let Some(responses) = &mut self.directions[peer as usize].rare().responses
        {
            responses.expect_resend(arrival.frame.time);
        }
        novelty
    }

    /// Both directions of a queue pair have the same.
    fn path_mtu(&self, id: u32) -> Option<u16> {
        let direction = &self.directions[id as usize];
        direction.path_mtu.or_else(|| self.directions[direction.peer? as usize].path_mtu).map(NonZeroU16::get)
    }

    #[inline(always)]
    fn original_of(&mut self, id: u32, print: Print) -> Option<Print> {
        let doubling = self.copies.doubling(self.copies_elsewhere);
        self.directions[id as usize].recent.get_or_insert_default().original_of(print, doubling)
    }

    /// A packet that takes no PSN of its direction.
    #[inline(never)]
    fn unsequenced(&mut self, id: u32, arrival: &Arrival<'_>, rdma: &Rdma) -> Novelty {
        let (packet, rest) = (arrival.packet, arrival.batch.bytes(rdma.rest));
        let start = rest.iter().take(8).fold(0, |word, byte| word << 8 | u64::from(*byte));
        let content = Print::content(start, rdma.bth.psn, rdma.bth.opcode);
        let marking = match rdma.bth.opcode.layout().operation {
            Operation::Cnp => Marking::Cnp,
            _ if packet.congested(rdma) => Marking::Ce,
            _ => Marking::None,
        };
        let print = Print { content, time: arrival.frame.time, ip_id: packet.ip_id, ttl: packet.ttl, marking };
        if arrival.sampling.is_none()
            && let Some(first) = self.original_of(id, print)
        {
            return Novelty::Copy { adds_ce: marking == Marking::Ce && first.marking != Marking::Ce && kind_of(rdma).is_data() };
        }
        self.directions[id as usize].facts.last = arrival.frame.time;
        match rdma.bth.opcode.layout().operation {
            Operation::Ack | Operation::AtomicAck => self.ack(id, arrival, rdma),
            Operation::Cnp => self.cnp(id, arrival, arrival.weight()),
            _ => {}
        }
        Novelty::New
    }
}
