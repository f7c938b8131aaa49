//! Ties the two directions of a queue pair together, and parts them when a QPN serves another connection.

use super::QueuePairs;
use crate::base::time::Nanos;
use crate::observations::Pairing;
use crate::track::control::Connection;
use crate::track::direction::Direction;
use crate::track::pairing::{Block, Response};
use crate::track::psn::{BETWEEN_JOBS, Position};
use std::num::NonZeroU16;

/// A response this far beyond its partner's requests is about other packets.
const MAX_LEAD: i64 = 1 << 16;

impl QueuePairs {
    fn unpair(&mut self, id: u32) {
        let Some(peer) = self.directions[id as usize].peer.take() else { return };
        let other = &mut self.directions[peer as usize];
        other.peer = None;
        // The answers to its latest requests have to find it again.
        if let Some(latest) = other.requests.latest().filter(|_| other.facts.service.is_reliable()) {
            other.block = Some(Block::of(latest));
            self.pairer.advance(peer, &other.facts.key, latest);
        }
    }

    fn pair(&mut self, ids: [u32; 2], votes: u64) {
        self.unpair(ids[0]);
        self.unpair(ids[1]);
        let is_storage = ids.iter().any(|id| self.directions[*id as usize].is_storage);
        for [id, peer] in [ids, [ids[1], ids[0]]] {
            let src_qpn = self.directions[peer as usize].facts.key.dst_qpn;
            let stray_nak = self.directions[peer as usize].rare.as_mut().and_then(|rare| rare.stray_nak.take());
            let direction = &mut self.directions[id as usize];
            stray_nak.into_iter().for_each(|time| direction.requests.expect_resend(time));
            (direction.peer, direction.is_storage, direction.facts.pairing) =
                (Some(peer), is_storage, Some(Pairing { src_qpn, votes }));
            direction.may_have_new_peer = false;
            direction.drop_probes();
        }
    }

    /// The QPN now serves another connection, whose responses and partner are new too.
    #[cold]
    pub(super) fn restart(&mut self, id: u32) {
        self.directions[id as usize].forget_connection();
        if let Some(peer) = self.directions[id as usize].peer {
            self.directions[peer as usize].finish_responses();
        }
        self.unpair(id);
    }

    /// A CM handshake names both ends.
    pub fn connect(&mut self, connection: &Connection) {
        let [Some(a), Some(b)] = connection.keys.map(|key| self.find(&key, key.quick_hash())) else { return };
        for id in [a, b] {
            let direction = &mut self.directions[id as usize];
            direction.reset();
            direction.path_mtu = connection.path_mtu.and_then(NonZeroU16::new);
        }
        if a != b {
            self.pair([a, b], u64::MAX);
        }
    }

    /// Pairs a direction, if this response leaves one candidate, and returns that.
    #[inline(never)]
    fn pair_by(&mut self, id: u32, response: Response) -> Option<u32> {
        let rare = self.directions[id as usize].rare.as_mut();
        let mut candidates = rare.map(|rare| std::mem::take(&mut rare.candidates)).unwrap_or_default();
        let found = self.pairer.narrow(&self.directions, &self.directions[id as usize], response, &mut candidates);
        // Once it is paired, its candidates would only mislead it when its QPN is used again.
        if found.is_none() {
            self.directions[id as usize].rare().candidates = candidates;
        }
        let requester = found?;
        if self.directions[requester as usize].may_have_new_peer {
            self.directions[requester as usize].requests.excuse_leap(response.psn);
        }
        self.pair([id, requester], 0);
        self.pairer.paired(requester, &self.directions[requester as usize].facts.key, response.psn);
        let backlog = self.directions[id as usize].rare.as_mut().map(|rare| std::mem::take(&mut rare.backlog));
        for (psn, frame) in backlog.into_iter().flatten() {
            self.acknowledge(id, psn, frame);
        }
        found
    }

    /// The direction whose PSN a response of `id` names, and that PSN's position.
    #[inline(always)]
    pub(super) fn requester(&mut self, id: u32, response: Response, now: Nanos) -> Option<(u32, Position)> {
        let (psn, mut peer) = (response.psn, self.directions[id as usize].peer.or_else(|| self.pair_by(id, response))?);
        let lead_over = |requester: &Direction| requester.requests.lead(psn).filter(|lead| *lead <= MAX_LEAD);
        let partner = &self.directions[peer as usize];
        let mut lead = lead_over(partner);
        // Its partner has not sent that PSN and has rested, so its QPN may serve a later job.
        let has_rested = || partner.may_have_new_peer || partner.seen && now - partner.last_active() >= BETWEEN_JOBS;
        if lead.is_none() && has_rested() {
            peer = self.pair_by(id, response)?;
            lead = lead_over(&self.directions[peer as usize]);
        }
        let (requester, lead) = (&mut self.directions[peer as usize], lead?);
        requester.facts.pairing.iter_mut().for_each(|pairing| pairing.votes = pairing.votes.saturating_add(u64::from(lead == 0)));
        Some((peer, requester.requests.position(psn)))
    }
}
