//! Flows that pass a point more than once: into a switch and out of it in one mirror session, or round a routing loop.
//!
//! PSNs are tracked once for each flow. The link is told of every pass, so that the time between two is a wait.

use super::{QueuePairs, kind_of};
use crate::base::index;
use crate::base::rate::FRAME_OVERHEAD;
use crate::decode::Rdma;
use crate::ingest::Arrival;
use crate::observations::{PacketKind, Sample};
use crate::track::direction::{Direction, Passes};
use crate::track::lane_keys::LaneKeys;
use crate::track::notices::Passing;
use crate::track::psn::Novelty;
use rocescope_parsers::ids::Psn;

impl QueuePairs {
    #[inline]
    pub(super) fn passes(&self, id: u32) -> Passes {
        // Every packet asks, and a direction's rare state is seldom in the cache.
        if self.further_passes.is_empty() {
            return Passes::Once;
        }
        self.directions[id as usize].rare.as_ref().map_or(Passes::Once, |rare| rare.passes)
    }

    /// The further pass of a packet whose TTL or stations are not its flow's.
    #[inline(never)]
    pub(super) fn further_pass(&mut self, id: u32, arrival: &Arrival<'_>, lanes: &LaneKeys) -> Option<u32> {
        let (own, [from, to]) = (lanes.stations_of(self.directions[id as usize].lane), LaneKeys::stations(arrival.packet));
        // Between the same stations, another TTL alone is a route that changed further off.
        if own == [from, to] && self.passes(id) == Passes::Once {
            self.directions[id as usize].facts.is_rerouted = true;
            return None;
        }
        let key = (id, [from, to], arrival.packet.ttl);
        if let Some(known) = self.further_passes.get(&key) {
            return Some(*known);
        }
        let pass = Some(index(self.directions.len())).filter(|_| self.directions.len() < self.most_directions)?;
        let passes = if own == [from, to] || own == [to, from] { Passes::OnOneLink } else { Passes::OnSeveralLinks };
        let tracked = &mut self.directions[id as usize];
        tracked.rare().passes = tracked.rare().passes.max(passes);
        tracked.rare().entry_ttl = tracked.rare().entry_ttl.max(tracked.ttl).max(arrival.packet.ttl);
        let mut direction = Direction::new(tracked.facts.key);
        direction.facts.is_further_pass = true;
        self.directions.push(direction);
        self.further_passes.insert(key, pass);
        Some(pass)
    }

    /// Whether a packet follows all of its flow that entered the switch before it, or all that left on its link.
    #[inline(never)]
    pub(super) fn is_in_order(&mut self, id: u32, further_pass: Option<u32>, arrival: &Arrival<'_>, rdma: &Rdma) -> bool {
        let (kind, psn, tracked) = (kind_of(rdma), rdma.bth.psn, self.directions[id as usize].rare());
        let follows = |highest: Option<Psn>| kind.is_data() && highest.is_none_or(|highest| psn.since(highest) > 0);
        let space = usize::from(kind.is_response());
        if arrival.packet.ttl < tracked.entry_ttl {
            return follows(self.directions[further_pass.unwrap_or(id) as usize].rare().highest[space]);
        }
        let is_in_order = follows(tracked.highest_entered[space]);
        if is_in_order {
            tracked.highest_entered[space] = Some(psn);
        }
        is_in_order
    }

    /// Describes a packet to the link without regard to its flow's sequence, and counts it on a further pass.
    #[inline(never)]
    pub(super) fn pass_untracked(&mut self, pass: u32, arrival: &Arrival<'_>, rdma: &Rdma, lanes: &mut LaneKeys) -> Passing {
        let (packet, kind, lane) = (arrival.packet, kind_of(rdma), self.lane(pass, arrival, rdma, lanes));
        let direction = &mut self.directions[pass as usize];
        let highest = &mut direction.rare().highest[usize::from(kind.is_response())];
        let in_sequence = kind != PacketKind::Cnp && highest.is_none_or(|highest| rdma.bth.psn.since(highest) > 0);
        if in_sequence {
            *highest = Some(rdma.bth.psn);
        }
        let mut passing = Passing {
            lane,
            flow: pass,
            rarity: Sample::rarity(direction.stable_hash, rdma.bth.psn),
            kind,
            psn: rdma.bth.psn,
            wire: packet.wire_len.saturating_add(FRAME_OVERHEAD),
            goodput: if kind.is_data() && in_sequence { rdma.payload_len } else { 0 },
            weight: 1,
            ce: kind.is_data() && packet.congested(rdma),
            mid_message: kind.is_data().then_some(!rdma.bth.opcode.layout().last),
            nak: kind == PacketKind::Answer && super::is_nak(arrival, rdma),
            in_sequence,
            ..Passing::default()
        };
        match kind {
            _ if !direction.facts.is_further_pass => {}
            PacketKind::Request | PacketKind::ReadResponse => {
                self.traffic(pass, arrival, rdma, if in_sequence { Novelty::New } else { Novelty::Repeat }, &mut passing);
            }
            PacketKind::Cnp => direction.facts.cnps += 1,
            _ => (direction.facts.last, direction.facts.acks) = (arrival.frame.time, direction.facts.acks + 1),
        }
        passing
    }
}
