//! What comes back: ACKs, NAKs, READ responses and CNPs, credited to the direction they answer.

use super::{QueuePairs, transmission};
use crate::base::frame::FrameRef;
use crate::base::time::Nanos;
use crate::decode::Rdma;
use crate::ingest::Arrival;
use crate::observations::is_slow_trip;
use crate::track::latencies::Latency;
use crate::track::pairing::Response;
use crate::track::psn::{Novelty, Position, PsnSpace};
use rocescope_parsers::ids::Psn;
use rocescope_parsers::opcode::Layout;
use rocescope_parsers::transport::{Verdict, aeth};

const BACKLOG: usize = 32;

impl QueuePairs {
    fn acknowledged(&mut self, requester: u32, position: Position, now: Nanos) -> Option<Nanos> {
        self.directions[requester as usize]
            .acknowledged(position, now, |time| self.latencies.add(requester, Latency::Completion, time))
    }

    pub(super) fn acknowledge(&mut self, id: u32, psn: Psn, frame: FrameRef) {
        let Some((peer, position)) = self.requester(id, Response { psn, is_read: false }, frame.time) else {
            let direction = &mut self.directions[id as usize];
            direction.rare().facts.answered.offer(psn, frame.time);
            if !direction.rare().candidates.is_empty() {
                let backlog = &mut direction.rare().backlog;
                backlog.drain(..backlog.len().saturating_sub(BACKLOG - 1));
                backlog.push_back((psn, frame));
            }
            return;
        };
        if let Some(round_trip) = self.acknowledged(peer, position, frame.time) {
            let requester = &mut self.directions[peer as usize];
            let shortest = requester.shortest_round_trip.min(round_trip);
            requester.shortest_round_trip = shortest;
            self.slow_trip = is_slow_trip(round_trip, shortest).then_some(round_trip);
            self.latencies.add(peer, Latency::RoundTrip, round_trip);
            let load = self.series.cell(frame.time, peer, &mut requester.cursor);
            load.rtt_sum = load.rtt_sum.saturating_add(round_trip.0.cast_unsigned());
            load.rtt_samples = load.rtt_samples.saturating_add(1);
        }
    }

    #[inline]
    pub(super) fn positive_ack(&mut self, id: u32, psn: Psn, msn: u32, frame: FrameRef) {
        // A responder counts messages from zero on each connection.
        let direction = &mut self.directions[id as usize];
        let earlier = direction.msn.replace(Psn::new(msn));
        let counts_anew = earlier.is_some_and(|earlier| Psn::new(msn).since(earlier) <= 0);
        if let Some(peer) = direction.peer.filter(|_| counts_anew) {
            self.directions[peer as usize].requests.excuse_leap(psn);
        }
        self.acknowledge(id, psn, frame);
    }

    pub(super) fn ack(&mut self, id: u32, arrival: &Arrival<'_>, rdma: &Rdma) {
        // An ACK cut before its AETH may be a NAK.
        let Ok((_, header)) = aeth(arrival.batch.bytes(rdma.rest)) else { return };
        let (direction, frame, weight) = (&mut self.directions[id as usize], arrival.frame, u64::from(arrival.weight()));
        let verdict = header.syndrome.verdict();
        match verdict {
            Verdict::Ack => direction.facts.acks += weight,
            Verdict::Rnr { wait_us } => {
                direction.rare().facts.rnr_naks += weight;
                let (trouble, wait) = (direction.facts.trouble_mut(), Nanos::micros(wait_us.into()));
                trouble.rnr_naks.add_many(weight, frame);
                (trouble.rnr_wait, trouble.rnr_timer) = (trouble.rnr_wait + wait * weight.cast_signed(), wait);
            }
            Verdict::SequenceNak => {
                direction.rare().facts.naks += weight;
                direction.facts.trouble_mut().naks.add_many(weight, frame);
            }
            Verdict::FatalNak => {
                direction.rare().facts.naks += weight;
                direction.facts.trouble_mut().fatal_naks.add(frame);
                direction.facts.trouble_mut().fatal_syndrome = header.syndrome.0;
            }
            Verdict::Reserved => return,
        }
        if arrival.sampling.is_some() {
            return;
        }
        if verdict == Verdict::Ack {
            return self.positive_ack(id, rdma.bth.psn, header.msn, frame);
        }
        if let Some((peer, position)) = self.requester(id, Response { psn: rdma.bth.psn, is_read: false }, frame.time) {
            let requester = &mut self.directions[peer as usize];
            requester.requests.refuse(position, verdict != Verdict::SequenceNak, frame, &mut requester.facts.trouble);
        } else if let Some(peer) = self.directions[id as usize].peer {
            // It names a packet from before the capture, and the sender will go back over those since.
            self.directions[peer as usize].requests.expect_resend(frame.time);
        } else {
            self.directions[id as usize].rare().stray_nak = Some(frame.time);
        }
    }

    #[inline(never)]
    pub(super) fn read_response(&mut self, id: u32, arrival: &Arrival<'_>, rdma: &Rdma, layout: Layout) -> Novelty {
        let requester = self.requester(id, Response { psn: rdma.bth.psn, is_read: true }, arrival.frame.time);
        let context = self.context(id);
        let direction = &mut self.directions[id as usize];
        let packet = transmission(arrival, rdma, direction);
        if requester.is_none() && layout.first {
            direction.rare().facts.answered.offer(rdma.bth.psn, arrival.frame.time);
        }
        let responses = direction.rare.get_or_insert_default().responses.get_or_insert_with(PsnSpace::of_responses);
        let novelty = responses.see(&packet, context, &mut direction.facts.trouble);
        if !layout.last && rdma.payload_len.is_power_of_two() && (256..=4096).contains(&rdma.payload_len) {
            direction.path_mtu = std::num::NonZeroU16::new(rdma.payload_len);
        }
        let Some((peer, position)) = requester.filter(|_| !matches!(novelty, Novelty::Copy { .. })) else { return novelty };
        let (mtu, now) = (self.path_mtu(id), arrival.frame.time);
        let requester = &mut self.directions[peer as usize];
        if requester.requests.cover(position) && layout.first && novelty != Novelty::Repeat {
            requester.facts.trouble_mut().missed.add(arrival.frame);
        }
        self.acknowledged(peer, position, now);
        let requester = &mut self.directions[peer as usize];
        if novelty.is_first_sight() {
            requester.read_answered(position, rdma.payload_len, now, mtu);
        }
        novelty
    }

    pub(super) fn cnp(&mut self, id: u32, arrival: &Arrival<'_>, weight: u32) {
        let (direction, frame) = (&mut self.directions[id as usize], arrival.frame);
        direction.facts.cnps += u64::from(weight);
        let ecn = direction.facts.ecn_mut();
        ecn.cnps.add_many(weight.into(), frame);
        (ecn.cnp_dscp, ecn.cnp_priority) = (arrival.packet.dscp(), arrival.packet.priority());
        let load = self.series.cell(frame.time, id, &mut direction.cursor);
        load.cnps = load.cnps.saturating_add(weight);
        let Some(peer) = direction.peer else { return };
        let sender = &mut self.directions[peer as usize];
        sender.sending().last_cnp.set(frame.time);
        if let Some(marked) = sender.sending().awaiting_cnp.take() {
            sender.facts.ecn_mut().ce_to_cnp.add_time(frame.time - marked);
        }
    }

    /// A flow has not stalled if an ACK of its last packet passed, and was only too doubtful to be paired with it.
    pub(super) fn settle_backlog(&mut self, id: u32) {
        let Some(rare) = &self.directions[id as usize].rare else { return };
        let Some(&(psn, _)) = rare.backlog.back() else { return };
        for candidate in rare.candidates.clone() {
            let requester = &mut self.directions[candidate as usize];
            if requester.may_have_new_peer && requester.requests.latest() == Some(psn) {
                requester.sending().last_ask = FrameRef::default();
            }
        }
    }

    /// Responses that the capture missed count on the direction that carried them.
    pub(super) fn settle_reads(&mut self, id: u32) {
        let direction = &self.directions[id as usize];
        if direction.rare.is_none() || !direction.has_reads() {
            return;
        }
        let (mtu, peer) = (self.path_mtu(id), direction.peer);
        let first_mark = peer.and_then(|peer| self.directions[peer as usize].facts.ecn.as_ref()?.ce.window());
        let is_delivered =
            first_mark.zip(direction.rare.as_ref()).is_some_and(|(marks, rare)| rare.reads.went_on_after(marks.start));
        if let Some(peer) = peer.filter(|_| is_delivered) {
            self.directions[peer as usize].facts.ecn_mut().ce_delivered = true;
        }
        let reads = &mut self.directions[id as usize].rare().reads;
        reads.finish(mtu);
        let missed = std::mem::take(&mut reads.missed);
        if let (Some(peer), Some(frame)) = (peer, missed.frames.first().filter(|_| missed.any())) {
            self.directions[peer as usize].facts.trouble_mut().missed.add_many(missed.count, *frame);
        }
    }
}
