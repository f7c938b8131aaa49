//! The state that concerns some pairs of hosts at one point: their queue pairs, handshakes and mounts.
//!
//! No packet of one pair touches another pair's state, so shards run side by side. Frames of no pair all go to one.

use super::control::Control;
use super::lane_keys::LaneKeys;
use super::notices::{Event, Notice, Outbox, Passing, Steady};
use super::queue_pairs::{BLOCK, LOOK_AHEAD, QueuePairs, Taken};
use super::storage::Storage;
use super::switch::Switch;
use super::unread::Tally;
use crate::base::budgets::Budgets;
use crate::base::prefetch;
use crate::base::rate::FRAME_OVERHEAD;
use crate::decode::{Body, Brief, Network, Packet, Rdma, Unread};
use crate::ingest::{Arrival, Round};
use crate::observations::Counts;
use rocescope_parsers::cm;
use rocescope_parsers::opcode::{Operation, Service};
use rocescope_parsers::pause::{MacControl, mac_control};

/// Threads write to shards that lie next to each other, so none shares a cache line.
#[repr(align(128))]
pub(super) struct Shard {
    pub packets: u64,
    pub counts: Counts,
    pub sampling: Option<u32>,
    pub unread: Tally,
    pub lanes: LaneKeys,
    announced_lanes: usize,
    pub queue_pairs: QueuePairs,
    pub control: Control,
    pub storage: Storage,
    pub switch: Switch,
}

impl Shard {
    pub fn new(budgets: &Budgets) -> Self {
        Self {
            packets: 0,
            counts: Counts::default(),
            sampling: None,
            unread: Tally::default(),
            lanes: LaneKeys::default(),
            announced_lanes: 0,
            queue_pairs: QueuePairs::new(budgets),
            control: Control::default(),
            storage: Storage::new(budgets.nfs_call_rows),
            switch: Switch::default(),
        }
    }

    pub fn has_fabric_traffic(&self) -> bool {
        self.counts.rdma + self.counts.pfc + self.counts.pause + self.counts.malformed > 0 || self.storage.has_calls()
    }

    /// Tracks its part of a round. Meanwhile it fetches `next_inbox`, which another core filled and this one will probably get.
    pub fn track(&mut self, round: &Round, inbox: &[Brief], next_inbox: &[Brief], outbox: &mut Outbox) {
        outbox.notices.clear();
        // All are overwritten.
        outbox.steady.resize(inbox.len(), Steady::SEE_NOTICE);
        let mut guesses = [0; BLOCK + LOOK_AHEAD];
        let later_blocks = inbox.chunks(BLOCK).skip(1).chain([next_inbox]);
        for ((briefs, later), steady) in inbox.chunks(BLOCK).zip(later_blocks).zip(outbox.steady.chunks_mut(BLOCK)) {
            self.queue_pairs.guess(round, briefs, &mut guesses);
            let mut at = 0;
            loop {
                let start = at;
                at += self.queue_pairs.take_while_steady(round, &briefs[at..], &guesses[at..], &self.lanes, &mut steady[at..]);
                (start..later.len().min(at + 1)).for_each(|nth| prefetch::to_read(later, nth));
                let Some(brief) = briefs.get(at) else { break };
                let event = &mut outbox.notices.push_mut(Notice { frame: round.frame(brief), event: Event::Nothing }).event;
                if !self.queue_pairs.take_plain(round, brief, &self.lanes, &mut self.counts, event) {
                    self.take(round, brief, event);
                }
                steady[at] = Steady::SEE_NOTICE;
                at += 1;
            }
        }
        self.counts.rdma += (outbox.steady.len() - outbox.notices.len()) as u64;
        self.packets += inbox.len() as u64;
        inbox.last().into_iter().for_each(|last| self.queue_pairs.retire_idle(last.time));
        outbox.new_lanes = self.lanes.list[self.announced_lanes..].to_vec();
        self.announced_lanes = self.lanes.list.len();
    }

    #[inline(never)]
    fn take(&mut self, round: &Round, brief: &Brief, event: &mut Event) {
        round.open(brief, |arrival| {
            self.sampling = self.sampling.max(arrival.sampling);
            match &arrival.packet.body {
                Body::Rdma(rdma) => self.rdma(arrival, rdma, event),
                _ => *event = self.other(arrival),
            }
        });
    }

    #[inline(always)]
    fn rdma(&mut self, arrival: &Arrival<'_>, rdma: &Rdma, event: &mut Event) {
        if let Taken::Copy { adds_ce } = self.queue_pairs.take(arrival, rdma, &mut self.lanes, &mut self.storage, event) {
            self.counts.ce += u64::from(adds_ce);
            return;
        }
        let (layout, weight) = (rdma.bth.opcode.layout(), u64::from(arrival.weight()));
        self.counts.rdma += weight;
        self.counts.ce += weight * u64::from(arrival.packet.congested(rdma));
        if layout.service != Service::Rc || layout.operation == Operation::Opaque || rdma.bth.becn {
            self.unusual_rdma(arrival, rdma, weight);
        }
    }

    #[inline(never)]
    fn unusual_rdma(&mut self, arrival: &Arrival<'_>, rdma: &Rdma, weight: u64) {
        let layout = rdma.bth.opcode.layout();
        if layout.operation == Operation::Opaque {
            self.unread.add(if layout.service == Service::Dc { Unread::Dc } else { Unread::UnknownOpcode });
        }
        self.counts.cnp += weight * u64::from(layout.operation == Operation::Cnp);
        self.counts.dc += weight * u64::from(layout.service == Service::Dc);
        self.counts.becn += weight * u64::from(rdma.bth.becn && arrival.packet.network == Network::Infiniband);
        let is_management = rdma.bth.dst_qpn.0 == 1 && layout.service == Service::Ud;
        if is_management && let Ok((_, message)) = cm::message(arrival.batch.bytes(rdma.payload())) {
            self.storage.management(arrival, message);
            if let Some(connection) = self.control.management(arrival, message) {
                self.queue_pairs.connect(&connection);
            }
        }
    }

    #[inline(never)]
    fn other(&mut self, arrival: &Arrival<'_>) -> Event {
        let (packet, weight) = (arrival.packet, u64::from(arrival.weight()));

        match packet.body {
            Body::Pause(extent) => return self.pause(packet, arrival.batch.bytes(extent), weight),
            Body::Lldp(extent) => {
                self.counts.lldp += weight;
                self.control.lldp(packet.src_mac, arrival.batch.bytes(extent), arrival.frame);
            }
            Body::Arp(extent) if arrival.sampling.is_none() => self.control.arp(arrival.batch.bytes(extent), arrival.frame),
            Body::Icmp(extent) => self.control.icmp(packet, arrival.batch.bytes(extent), arrival.frame),
            Body::Lacp(extent) => self.control.lacp(arrival.batch.bytes(extent)),
            Body::Tcp(segment) => {
                let is_rpc = arrival.sampling.is_none() && self.storage.tcp(arrival, &segment);
                if !is_rpc && segment.payload_len > 0 {
                    self.unread.tcp(arrival, &segment);
                }
            }
            Body::Dropped(notice, dropped) => self.switch.dropped(arrival, notice, dropped),
            Body::PortCounters(port, records) => self.switch.counters(arrival, port, arrival.batch.bytes(records)),
            Body::Cut => {
                self.counts.cut_short += 1;
                self.unread.add(Unread::Cut);
            }
            Body::Malformed => {
                self.counts.malformed += 1;
                self.unread.add(Unread::Malformed);
            }
            Body::Unread(kind) => self.unread.add(kind),
            Body::Rdma(_) | Body::Arp(_) | Body::Other => {}
        }
        if packet.network != Network::Ip || matches!(packet.body, Body::Malformed | Body::Dropped(..) | Body::PortCounters(..)) {
            return Event::Nothing;
        }
        Event::Passes(Passing {
            lane: self.lanes.find(arrival, false),
            wire: packet.wire_len.saturating_add(FRAME_OVERHEAD),
            weight: arrival.weight(),
            is_sample: arrival.sampling.is_some(),
            ..Passing::default()
        })
    }

    fn pause(&mut self, packet: &Packet, bytes: &[u8], weight: u64) -> Event {
        let mut quanta = [None; 9];
        match mac_control(bytes) {
            Ok((_, MacControl::Global(for_all))) => {
                self.counts.pause += weight;
                quanta[8] = Some(for_all);
            }
            Ok((_, MacControl::Priority(by_priority))) => {
                self.counts.pfc += weight;
                quanta[..8].copy_from_slice(&by_priority);
            }
            Ok((_, MacControl::Other)) => {}
            Err(_) if packet.cut_to > 0 => self.counts.cut_short += 1,
            Err(_) => self.counts.malformed += 1,
        }
        Event::Pauses { source: packet.src_mac, quanta }
    }
}
