//! Finds a packet's direction, and fetches the state that the next packets will need.
//!
//! With many flows, much of the time of tracking is cache misses. A packet's state is several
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
pub const LOOK_AHEAD: usize = 3 * STRIDE + 1;
/// Fewer directions stay in the cache by themselves.
const CACHED_DIRECTIONS: usize = 16;

/// The direction that has a packet's hash, and how much of its state the packet will touch.
#[derive(Clone, Copy)]
pub struct Guess {
    pub direction: u32,
    reach: Reach,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    Counts,
    Messages,
    Facts,
    Requester,
}

impl Guess {
    pub(super) const NONE: Self = Self { direction: u32::MAX, reach: Reach::Counts };
}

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

    /// One for each packet, and enough more to look ahead from the last. In a row, the lookups' misses overlap.
    #[inline(never)]
    pub fn guesses(&self, round: &Round, briefs: &[Brief]) -> Vec<Guess> {
        let guess = |brief: &Brief| {
            let reach = match brief.gist {
                Gist::Write(write) if write.opcode == Opcode::WRITE_MIDDLE => Reach::Counts,
                Gist::Write(_) => Reach::Messages,
                Gist::Other => Reach::Facts,
                Gist::Ack => Reach::Requester,
            };
            if !matches!(brief.gist, Gist::Write(_)) {
                round.prefetch(brief);
            }
            let known = self.table.find(brief.flow_hash, |(hash, _)| *hash == brief.flow_hash);
            Guess { direction: known.map_or(u32::MAX, |(_, id)| *id), reach }
        };
        briefs.iter().map(guess).chain([Guess::NONE; LOOK_AHEAD - 1]).collect()
    }

    /// Takes the guesses from the next packet on, and only fetches.
    #[inline(always)]
    pub(super) fn look_ahead(&self, guesses: &[Guess; LOOK_AHEAD]) {
        if self.directions.len() < CACHED_DIRECTIONS {
            return;
        }
        let [near, middle, far] = [1, 2, 3].map(|steps| guesses[steps * STRIDE]);
        self.directions.get(far.direction as usize).into_iter().for_each(Direction::prefetch);
        if let Some(direction) = self.directions.get(middle.direction as usize) {
            direction.requests.prefetch();
            self.series.prefetch(direction.cursor);
            if middle.reach != Reach::Counts {
                self.prefetch_more(direction, middle.reach);
            }
        }
        if near.reach == Reach::Requester {
            self.prefetch_requester(near.direction);
        }
    }

    #[inline(never)]
    fn prefetch_more(&self, direction: &Direction, reach: Reach) {
        direction.prefetch_sending();
        if reach != Reach::Messages {
            direction.prefetch_facts();
            direction.recent.as_deref().into_iter().for_each(prefetch);
            direction.peer.into_iter().for_each(|peer| self.directions[peer as usize].prefetch());
        }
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
