//! Finds a packet's direction, and fetches the state that the next packets will need.
//!
//! With many flows, much of the time of tracking is cache misses. A packet's state is three
//! pointers away, so each step is asked for ahead of the next.

use super::QueuePairs;
use crate::base::addr::FlowKey;
use crate::base::{index, prefetch, push_sparingly};
use crate::decode::{Brief, Gist};
use crate::ingest::Round;
use crate::track::direction::Direction;
use rocescope_parsers::opcode::Opcode;

/// Packets between two steps: about the time that memory takes to answer.
const STRIDE: usize = 4;
/// Fewer directions stay in the cache by themselves.
const CACHED_DIRECTIONS: usize = 16;

impl QueuePairs {
    #[inline]
    pub(super) fn find(&mut self, key: &FlowKey, hash: u64) -> Option<u32> {
        let is_guessed = self.directions.get(self.guess as usize).is_some_and(|direction| direction.facts.key == *key);
        if is_guessed { Some(self.guess) } else { self.search(*key, hash) }
    }

    #[inline(never)]
    fn search(&mut self, key: FlowKey, hash: u64) -> Option<u32> {
        let known = self.table.find(hash, |(other, id)| *other == hash && self.directions[*id as usize].facts.key == key);
        known.map(|(_, id)| *id).or_else(|| self.add(key, hash))
    }

    fn add(&mut self, key: FlowKey, hash: u64) -> Option<u32> {
        let id = Some(index(self.directions.len())).filter(|_| self.directions.len() < self.most_directions)?;
        push_sparingly(&mut self.directions, Direction::new(key));
        self.table.insert_unique(hash, (hash, id), |(hash, _)| *hash);
        Some(id)
    }

    /// The direction that has a packet's hash. Looked up for many packets in a row, the misses overlap.
    #[inline]
    pub fn guess(&self, hash: u64) -> u32 {
        self.table.find(hash, |(other, _)| *other == hash).map_or(u32::MAX, |(_, id)| *id)
    }

    /// Takes a shard's packets and their guesses, of which that `at` is next. A wrong guess costs time and changes nothing.
    #[inline(always)]
    pub fn look_ahead(&self, round: &Round, briefs: &[Brief], guesses: &[u32], at: usize) {
        if self.directions.len() < CACHED_DIRECTIONS {
            return;
        }
        let ahead = |packets: usize| self.directions.get(*guesses.get(at + packets)? as usize);
        ahead(3 * STRIDE).into_iter().for_each(Direction::prefetch);
        let Some((direction, brief)) = ahead(2 * STRIDE).zip(briefs.get(at + 2 * STRIDE)) else { return };
        direction.requests.prefetch();
        self.series.prefetch(direction.cursor);
        match brief.gist {
            Gist::Write(write) if write.opcode == Opcode::WRITE_MIDDLE => {}
            Gist::Write(_) => direction.prefetch_sending(),
            Gist::Ack | Gist::Other => self.prefetch_more(round, brief, direction),
        }
        if briefs[at + STRIDE].gist == Gist::Ack {
            self.prefetch_requester(guesses[at + STRIDE]);
        }
    }

    #[inline(never)]
    fn prefetch_more(&self, round: &Round, brief: &Brief, direction: &Direction) {
        round.prefetch(brief);
        direction.prefetch_facts();
        direction.prefetch_sending();
        direction.recent.as_deref().into_iter().for_each(prefetch);
        direction.peer.into_iter().for_each(|peer| self.directions[peer as usize].prefetch());
    }

    #[inline(never)]
    fn prefetch_requester(&self, responder: u32) {
        if let Some(peer) = self.directions.get(responder as usize).and_then(|responder| responder.peer) {
            let requester = &self.directions[peer as usize];
            prefetch(&requester.facts.pairing);
            requester.prefetch_sending();
            requester.requests.prefetch();
            self.series.prefetch(requester.cursor);
        }
    }
}
