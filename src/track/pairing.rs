//! Finds the request direction that a response answers, since no packet names its sender's QP.

use super::direction::Direction;
use crate::base::addr::{Addr, FlowKey};
use crate::base::chunked::Chunked;
use rocescope_parsers::ids::{Psn, Qpn};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use std::num::NonZeroU16;

/// Unpaired directions are indexed by blocks of 2^10 PSNs, and stay in the last few that they used.
const BLOCK_BITS: u32 = 10;
const BLOCKS_KEPT: i32 = 8;
/// More candidates than this in one block are not told apart.
const MAX_CANDIDATES: usize = 256;
/// How far an ACK may stand before its data, or beyond what the capture kept.
const MAX_LEAD: i64 = 64;

/// It takes this many ACKs to pair with a candidate whose data they ran ahead of, or to part an existing pair.
const REPEATED_ACKS: usize = 3;
/// Many libraries count all queue pairs from PSN 0, so a PSN below this may fit another one by chance.
const COMMON_PSNS: u32 = 1024;

/// What a response says about the request that it answers.
#[derive(Clone, Copy)]
pub(super) struct Response {
    pub psn: Psn,
    pub is_read: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Block(NonZeroU16);

impl Block {
    #[inline]
    pub fn of(psn: Psn) -> Self {
        Self(NonZeroU16::MIN.saturating_add((psn.get() >> BLOCK_BITS) as u16))
    }
}

/// A hash stands for two hosts and a block of PSNs, in a quarter of the memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Place(u64);

impl Place {
    pub fn of(src: Addr, dst: Addr, psn: Psn) -> Self {
        Self(FlowKey { src, dst, dst_qpn: Qpn(psn.get() >> BLOCK_BITS) }.stable_hash())
    }
}

pub(super) type Candidates = SmallVec<[u32; 2]>;

#[derive(Default)]
pub(super) struct Pairer {
    unpaired: FxHashMap<Place, Candidates>,
}

/// Soft-RoCE derives the source port from the sender's own QPN.
fn soft_roce_port(qpn: Qpn) -> u16 {
    0xc000 | (qpn.0.wrapping_mul(0x61c8_8647) >> 18) as u16
}

/// Whether the UDP source ports speak for `requester` being what `responder` answers.
fn ports_agree(requester: &Direction, responder: &Direction) -> bool {
    let (request, response) = (&requester.facts, &responder.facts);
    if request.src_port == soft_roce_port(response.key.dst_qpn) {
        return response.src_port == soft_roce_port(request.key.dst_qpn);
    }
    request.src_port == response.src_port
}

impl Pairer {
    /// Notes the block of an unpaired direction's first `psn`.
    pub fn enter(&mut self, id: u32, key: &FlowKey, psn: Psn) {
        let join = |list: &mut Candidates| list.extend((list.len() <= MAX_CANDIDATES && !list.contains(&id)).then_some(id));
        self.unpaired.entry(Place::of(key.src, key.dst, psn)).and_modify(join).or_insert_with(|| smallvec![id]);
    }

    /// The same for a later `psn`, which also takes it out of the block that is now too far behind.
    pub fn advance(&mut self, id: u32, key: &FlowKey, psn: Psn) {
        self.enter(id, key, psn);
        self.leave(id, Place::of(key.src, key.dst, psn.plus(-(BLOCKS_KEPT << BLOCK_BITS))));
    }

    #[inline]
    pub fn unpaired_at(&self, place: Place) -> &[u32] {
        self.unpaired.get(&place).map_or(&[], |list| list)
    }

    fn leave(&mut self, id: u32, block: Place) {
        if let Some(list) = self.unpaired.get_mut(&block) {
            list.retain(|other| *other != id);
            if list.is_empty() {
                self.unpaired.remove(&block);
            }
        }
    }

    /// Forgets a direction that a response with this PSN has paired. Most are paired soon, and their room is then freed.
    pub fn paired(&mut self, id: u32, key: &FlowKey, psn: Psn) {
        self.leave(id, Place::of(key.src, key.dst, psn));
        if self.unpaired.len() * 8 < self.unpaired.capacity() {
            self.unpaired.shrink_to_fit();
        }
    }

    /// Narrows the candidates of `responder` by a response; returns the one that is left.
    pub fn narrow(
        &mut self,
        directions: &Chunked<Direction>,
        responder: &Direction,
        response: Response,
        earlier: &mut Candidates,
    ) -> Option<u32> {
        let (key, psn) = (responder.facts.key, response.psn);
        let mut near = Candidates::new();
        let mut crowded = false;
        for psn in [psn, psn.plus(-(MAX_LEAD as i32))] {
            let Some(list) = self.unpaired.get_mut(&Place::of(key.dst, key.src, psn)) else { continue };
            crowded |= list.len() > MAX_CANDIDATES;
            if !crowded {
                list.retain(|id| directions[*id as usize].seeks_peer());
            }
            near.extend(list.iter().copied());
        }
        near.sort_unstable();
        near.dedup();
        let lead = |id: &u32| {
            let direction = &directions[*id as usize];
            direction.requests.lead(psn).filter(|_| direction.seeks_peer() && direction.facts.key != key)
        };
        // Where all queue pairs count from PSN 0, a response whose request passed before the capture began fits others too.
        near.retain(|id| {
            lead(id).is_some_and(|lead| lead <= MAX_LEAD) && (!response.is_read || directions[*id as usize].has_reads())
        });
        // One that has a partner comes last, and only for packets that its partner has not answered.
        let has_no_partner = |id: &u32| directions[*id as usize].peer.is_none();
        let is_any_free = near.iter().any(has_no_partner);
        near.retain(|id| has_no_partner(id) || !is_any_free && directions[*id as usize].requests.awaits(psn));
        let is_repeated = responder.rare.as_ref().is_some_and(|rare| rare.backlog.len() + 1 >= REPEATED_ACKS);
        let is_sent = |id: u32| lead(&id) == Some(0) || response.is_read || is_repeated;
        let mut fitting: Candidates = near.iter().copied().filter(|id| near.len() == 1 || lead(id) == Some(0)).collect();
        if fitting.iter().any(|id| earlier.contains(id)) {
            fitting.retain(|id| earlier.contains(id));
        }
        let by_port: Candidates =
            fitting.iter().copied().filter(|id| ports_agree(&directions[*id as usize], responder)).collect();
        // A port that another near direction has as well is one that the library gives to all.
        let by_port_elsewhere = near.iter().any(|id| !fitting.contains(id) && ports_agree(&directions[*id as usize], responder));
        let chosen = match (&fitting[..], &by_port[..]) {
            _ if crowded => None,
            (_, [only]) => Some(*only),
            ([only], _) if !by_port_elsewhere && is_sent(*only) => Some(*only),
            _ => None,
        };
        *earlier = fitting;
        // One answer may fit elsewhere only because the mirror dropped its request. READ responses are not kept for later.
        let may_part_a_pair = is_repeated || response.is_read && psn.get() >= COMMON_PSNS;
        let may_answer_its_partner = responder.peer.is_some_and(|partner| {
            let partner = &directions[partner as usize];
            partner.requests.latest().is_none() || partner.may_have_new_peer
        });
        chosen.filter(|id| may_part_a_pair || (has_no_partner(id) && !may_answer_its_partner))
    }
}
