//! Finds a packet's direction, and fetches the state that the next packets will need.
//!
//! With many flows, much of the time of tracking is cache misses. A packet's state is several
//! pointers away, so each step is asked for, for a whole block of packets, before the next is taken.

use super::QueuePairs;
use crate::base::addr::FlowKey;
use crate::base::{index, prefetch};
use crate::decode::{Brief, Gist};
use crate::ingest::Round;
use crate::track::direction::Direction;
use rocescope_parsers::opcode::Opcode;
use smallvec::SmallVec;

/// The state of this many packets fits a core's own cache.
pub const BLOCK: usize = 384;
/// What every packet writes to is fetched this many packets before it: about the time that memory takes to answer.
pub const LOOK_AHEAD: usize = 16;
/// Fewer directions stay in the cache by themselves.
const CACHED_DIRECTIONS: usize = 16;
/// With this many, their state and their table are in main memory.
pub(super) const FAR_DIRECTIONS: usize = 1000;
/// The guess for a packet whose hash no direction has.
const UNKNOWN: u32 = u32::MAX;

/// A direction's index below some bits of its hash. One word keeps the table in the cache.
#[derive(Clone, Copy)]
pub(super) struct Entry(u32);

impl Entry {
    const ID_BITS: u32 = 20;
    pub const MOST: usize = 1 << Self::ID_BITS;

    #[inline(always)]
    fn new(hash: u64, id: u32) -> Self {
        Self(((hash >> 32) as u32) << Self::ID_BITS | id)
    }

    #[inline(always)]
    fn id(self) -> u32 {
        self.0 % Self::MOST as u32
    }

    #[inline(always)]
    fn fits(self, hash: u64) -> bool {
        self.0 ^ Self::new(hash, 0).0 < Self::MOST as u32
    }
}

const _: () = assert!(crate::base::limits::DIRECTIONS_PER_POINT <= Entry::MOST);

impl QueuePairs {
    #[inline]
    pub(super) fn find(&mut self, key: &FlowKey, hash: u64) -> Option<u32> {
        let is_guessed = self.directions.get(self.guess as usize).is_some_and(|direction| direction.facts.key == *key);
        if is_guessed { Some(self.guess) } else { self.search(*key, hash) }
    }

    #[inline(never)]
    fn search(&mut self, key: FlowKey, hash: u64) -> Option<u32> {
        let known = self.table.find(hash, |entry| entry.fits(hash) && self.directions[entry.id() as usize].facts.key == key);
        known.map(|entry| entry.id()).or_else(|| self.add(key, hash))
    }

    fn add(&mut self, key: FlowKey, hash: u64) -> Option<u32> {
        let id = Some(index(self.directions.len())).filter(|_| self.directions.len() < self.most_directions)?;
        self.directions.push(Direction::new(key, hash));
        self.table.insert_unique(hash, Entry::new(hash, id), |entry| self.directions[entry.id() as usize].hash);
        Some(id)
    }

    /// The direction that each packet of a block probably has, and enough more to look ahead from the last.
    #[inline(never)]
    pub fn guess(&self, round: &Round, briefs: &[Brief], guesses: &mut [u32; BLOCK + LOOK_AHEAD]) {
        // Packets that begin or end a message, and those that are no plain WRITE. A branch on that would often be mispredicted.
        let ([mut edges, mut others], [mut edge_count, mut other_count]) = ([[0u16; BLOCK]; 2], [0; 2]);
        if self.directions.len() >= FAR_DIRECTIONS {
            briefs.iter().filter_map(|brief| self.table.iter_hash(brief.flow_hash).next()).for_each(prefetch);
        }
        for (at, (brief, guess)) in (0..).zip(briefs.iter().zip(&mut *guesses)) {
            *guess = self.table.find(brief.flow_hash, |entry| entry.fits(brief.flow_hash)).map_or(UNKNOWN, |entry| entry.id());
            (edges[edge_count], others[other_count]) = (at, at);
            edge_count += usize::from(matches!(brief.gist, Gist::Write(write) if write.opcode != Opcode::WRITE_MIDDLE));
            other_count += usize::from(!matches!(brief.gist, Gist::Write(_)));
        }
        guesses[briefs.len()..][..LOOK_AHEAD].fill(UNKNOWN);
        let [edges, others] = [&edges[..edge_count], &others[..other_count]].map(|list| list.iter().map(|at| usize::from(*at)));
        others.clone().for_each(|at| round.prefetch(&briefs[at]));
        if self.directions.len() < CACHED_DIRECTIONS {
            return;
        }
        let direction = |at: usize| self.directions.get(guesses[at] as usize);
        others.clone().filter_map(direction).for_each(Direction::prefetch);
        (0..LOOK_AHEAD).filter_map(direction).for_each(Direction::prefetch);
        edges.clone().filter_map(direction).for_each(Direction::prefetch_pointers);
        let mut wanted_whole = SmallVec::<[&Direction; 64]>::new();
        for (at, own) in others.filter_map(|at| Some((at, direction(at)?))) {
            wanted_whole.push(own);
            if let Some(requester) = own.peer.filter(|_| briefs[at].gist == Gist::Ack) {
                wanted_whole.push(&self.directions[requester as usize]);
            }
        }
        wanted_whole.iter().for_each(|direction| direction.prefetch_all());
        edges.filter_map(direction).for_each(Direction::prefetch_sending);
        for direction in wanted_whole {
            direction.prefetch_details();
            direction.prefetch_counts(&self.series);
        }
        (0..LOOK_AHEAD / 2).filter_map(direction).for_each(|direction| direction.prefetch_counts(&self.series));
    }
}
