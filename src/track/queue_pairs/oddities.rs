//! What few flows have: a tunnel around them, FLUSH and ATOMIC WRITE, or a sender that miscounts its PSNs.

use super::{QueuePairs, Taken};
use crate::base::time::Nanos;
use crate::decode::{Rdma, Tunnel};
use crate::ingest::Arrival;
use crate::observations::{PacketKind, count_class};
use crate::track::lane_keys::LaneKeys;
use crate::track::notices::Event;
use crate::track::pairing::Response;
use crate::track::psn::Transmission;
use crate::track::storage::Storage;
use rocescope_parsers::opcode::{Opcode, Operation};

impl QueuePairs {
    #[inline(never)]
    pub(super) fn tunnelled(&mut self, id: u32, tunnel: &Tunnel, operation: Operation, kind: PacketKind, weight: u64) {
        let (outer, dscp) = (self.directions[id as usize].rare().facts.outer.get_or_insert_default(), tunnel.tos >> 2);
        outer.ends = [tunnel.src, tunnel.dst];
        if kind.is_data() {
            let has_data = matches!(operation, Operation::Send | Operation::Write | Operation::ReadResponse);
            count_class(&mut outer.classes, dscp, weight);
            outer.not_ect += weight * u64::from(has_data && tunnel.tos.trailing_zeros() >= 2);
        } else if kind == PacketKind::Cnp {
            outer.cnp_dscp = Some(dscp);
        }
    }

    /// FLUSH and ATOMIC WRITE are acknowledged by an empty READ response.
    #[cold]
    pub(super) fn is_ack_in_disguise(&mut self, id: u32, rdma: &Rdma, now: Nanos) -> bool {
        let is_alone = rdma.bth.opcode.0 & 0x1f == Opcode::READ_RESPONSE_ONLY.0;
        if is_alone && self.directions[id as usize].peer.is_none() {
            self.requester(id, Response { psn: rdma.bth.psn, is_read: false }, now);
        }
        let requester = self.directions[id as usize].peer.map(|peer| &self.directions[peer as usize]);
        is_alone && requester.is_some_and(|requester| requester.rare.as_ref().is_none_or(|rare| !rare.reads.has_empty))
    }

    #[inline(never)]
    pub(super) fn take_as_ack(
        &mut self,
        arrival: &Arrival<'_>,
        rdma: &Rdma,
        lanes: &mut LaneKeys,
        storage: &mut Storage,
        event: &mut Event,
    ) -> Taken {
        let mut ack = *rdma;
        ack.bth.opcode = Opcode(rdma.bth.opcode.0 & 0xe0 | Opcode::ACK.0);
        self.take(arrival, &ack, lanes, storage, event)
    }

    /// Takes a request other than a READ whose PSN is not the next one.
    #[inline(never)]
    pub(super) fn check_psn_reuse(&mut self, id: u32, packet: &Transmission) {
        let direction = &mut self.directions[id as usize];
        let position = direction.requests.position(packet.psn);
        if direction.rare.as_ref().is_some_and(|rare| rare.reads.reserves(position)) {
            direction.facts.trouble_mut().psn_reuse.add(packet.frame);
        }
    }
}
