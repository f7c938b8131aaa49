//! Finds a packet's direction, and fetches the state that the next packets will need.
//!
//! With many flows, much of the time of tracking is cache misses. A packet's state is several
//! pointers away, so each step is asked for, for a whole block of packets, before the next is taken.

use super::QueuePairs;
use super::table::Table;
use crate::base::addr::FlowKey;
use crate::base::index;
use crate::decode::{Brief, Plain};
use crate::ingest::Round;
use crate::track::direction::Direction;
use crate::track::pairing::Place;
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

impl QueuePairs {
    #[inline]
    pub(super) fn find(&mut self, key: &FlowKey, hash: u64) -> Option<u32> {
        let is_guessed = self.directions.get(self.guess as usize).is_some_and(|direction| direction.facts.key == *key);
        if is_guessed { Some(self.guess) } else { self.search(*key, hash) }
    }

    #[inline(never)]
    fn search(&mut self, key: FlowKey, hash: u64) -> Option<u32> {
        self.table.find(hash, |id| self.directions[id as usize].facts.key == key).or_else(|| self.add(key, hash))
    }

    fn add(&mut self, key: FlowKey, hash: u64) -> Option<u32> {
        let id = Some(index(self.directions.len())).filter(|_| self.directions.len() < self.most_directions)?;
        if !self.table.has_room_for(self.directions.len() + 1) {
            self.table = Table::with_room_for(self.directions.len() + 1);
            let tracked = (0..).zip(self.directions.iter_mut()).filter(|(_, direction)| !direction.facts.is_further_pass);
            tracked.for_each(|(id, direction)| self.table.insert(direction.quick_hash, id));
        }
        self.directions.push(Direction::new(key));
        self.directions[id as usize].prefetch_next_place();
        self.table.insert(hash, id);
        Some(id)
    }

    /// Guesses each packet's direction. Lists all but the unmarked ones from the middle of a WRITE, and returns their number.
    #[inline(never)]
    fn look_up(&self, briefs: &[Brief], guesses: &mut [u32], unusual: &mut [u16; BLOCK.next_power_of_two()]) -> usize {
        if self.directions.len() >= FAR_DIRECTIONS {
            briefs.iter().for_each(|brief| self.table.prefetch(brief.flow_hash));
        }
        self.table.guess(|at| briefs[at].flow_hash, &mut guesses[..briefs.len()]);
        let mut count = 0;
        for (at, brief) in briefs.iter().enumerate() {
            // A branch on this would often be mispredicted.
            unusual[count % unusual.len()] = at as u16;
            count += usize::from(brief.plain.is_none_or(|plain| (plain.opcode != Opcode::WRITE_MIDDLE) | plain.is_marked()));
        }
        count
    }

    /// The first packet of a direction is decoded in full, and if it is an ACK, it is paired with what it answers.
    #[inline(never)]
    fn prefetch_for_firsts(&self, round: &Round, firsts: &[&Brief]) {
        firsts.iter().for_each(|brief| round.batch(brief).prefetch_record(brief));
        firsts.iter().for_each(|brief| round.batch(brief).prefetch_headers(brief));
        let place = |brief: &&Brief| {
            let (psn, packet) = (brief.plain.filter(Plain::is_ack)?.psn(), round.batch(brief).packet(brief));
            Some(Place::of(packet.dst, packet.src, psn))
        };
        let places: SmallVec<[Place; 64]> = firsts.iter().filter_map(place).collect();
        let requester = |place: &Place| self.directions.get(*self.pairer.unpaired_at(*place).first()? as usize);
        let requesters: SmallVec<[&Direction; 64]> = places.iter().filter_map(requester).collect();
        requesters.iter().for_each(|requester| requester.prefetch_all());
        for requester in &requesters {
            requester.prefetch_sending();
            requester.requests.prefetch();
            self.series.prefetch(&requester.cursor);
        }
        requesters.into_iter().for_each(Direction::prefetch_lists);
    }

    /// The direction that each packet of a block probably has, and enough more to look ahead from the last.
    #[inline(never)]
    pub fn guess(&self, round: &Round, briefs: &[Brief], guesses: &mut [u32; BLOCK + LOOK_AHEAD]) {
        let mut unusual = [0u16; BLOCK.next_power_of_two()];
        let count = self.look_up(briefs, guesses, &mut unusual);
        guesses[briefs.len()..][..LOOK_AHEAD].fill(UNKNOWN);
        if self.directions.len() < CACHED_DIRECTIONS {
            return;
        }
        let ([mut edges, mut others], [mut edge_count, mut other_count]) = ([[0u16; BLOCK]; 2], [0; 2]);
        for &at in &unusual[..count] {
            let write = briefs[usize::from(at)].plain.filter(|plain| !plain.is_ack());
            (edges[edge_count], others[other_count]) = (at, at);
            edge_count += usize::from(write.is_some());
            other_count += usize::from(write.is_none_or(|write| write.is_marked()));
        }
        let [edges, others] = [&edges[..edge_count], &others[..other_count]].map(|list| list.iter().map(|at| usize::from(*at)));
        others.clone().filter(|at| briefs[*at].plain.is_none()).for_each(|at| round.prefetch(&briefs[at]));
        let direction = |at: usize| self.directions.get(guesses[at] as usize);
        if self.directions.len() >= FAR_DIRECTIONS {
            let firsts = (0..briefs.len()).filter(|at| guesses[*at] as usize >= self.directions.len()).map(|at| &briefs[at]);
            self.prefetch_for_firsts(round, &firsts.filter(|brief| brief.plain.is_some()).collect::<SmallVec<[_; 64]>>());
        }
        others.clone().filter_map(direction).for_each(Direction::prefetch_for_ack);
        (0..LOOK_AHEAD).filter_map(direction).for_each(Direction::prefetch);
        edges.clone().filter_map(direction).for_each(Direction::prefetch_pointers);
        let mut wanted_whole = SmallVec::<[&Direction; 64]>::new();
        for (at, own) in others.filter_map(|at| Some((at, direction(at)?))) {
            wanted_whole.push(own);
            if let Some(requester) = own.peer.filter(|_| briefs[at].plain.is_none_or(|plain| plain.is_ack())) {
                wanted_whole.push(&self.directions[requester as usize]);
                self.directions[requester as usize].prefetch_for_ack();
            }
        }
        edges.filter_map(direction).for_each(Direction::prefetch_sending);
        for direction in wanted_whole {
            direction.prefetch_details();
            direction.requests.prefetch();
            self.series.prefetch(&direction.cursor);
        }
        (0..LOOK_AHEAD / 2).filter_map(direction).for_each(|direction| direction.requests.prefetch());
    }
}
