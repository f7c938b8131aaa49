//! The short way for the packet that most of a busy fabric consists of: a flow's next plain WRITE.

use super::QueuePairs;
use super::lookup::{FAR_DIRECTIONS, LOOK_AHEAD};
use crate::base::chunked::Chunked;
use crate::base::series::Series;
use crate::decode::{Brief, Gist, PlainWrite};
use crate::ingest::Round;
use crate::observations::Sample;
use crate::track::direction::{Direction, Edge};
use crate::track::lane_keys::LaneKeys;
use crate::track::notices::{Progress, Steady};
use crate::track::pairing::Block;
use crate::track::psn::Novelty;
use crate::track::sending::BurstRoom;
use rocescope_parsers::opcode::Opcode;

/// A shard's directions. The short way is compiled once for few of them, and once for many.
trait Directions {
    /// Fetches for the packets after the one that has the first guess.
    fn look_ahead(&self, guesses: &[u32; LOOK_AHEAD + 1], series: &Series);
    fn guessed(&mut self, guess: u32) -> Option<&mut Direction>;
}

impl Directions for [Direction] {
    #[inline(always)]
    fn look_ahead(&self, guesses: &[u32; LOOK_AHEAD + 1], _: &Series) {
        self.get(guesses[LOOK_AHEAD / 4] as usize).into_iter().for_each(Direction::prefetch);
    }

    #[inline(always)]
    fn guessed(&mut self, guess: u32) -> Option<&mut Direction> {
        self.get_mut(guess as usize)
    }
}

impl Directions for Chunked<Direction> {
    #[inline(always)]
    fn look_ahead(&self, guesses: &[u32; LOOK_AHEAD + 1], series: &Series) {
        self.get(guesses[LOOK_AHEAD] as usize).into_iter().for_each(Direction::prefetch);
        self.get(guesses[LOOK_AHEAD / 2] as usize).into_iter().for_each(|direction| direction.prefetch_counts(series));
    }

    #[inline(always)]
    fn guessed(&mut self, guess: u32) -> Option<&mut Direction> {
        self.get_mut(guess as usize)
    }
}

/// What the short way needs besides the directions.
struct ShortWay<'a> {
    round: &'a Round,
    series: &'a mut Series,
    burst_room: &'a mut BurstRoom,
    notices: &'a mut Vec<Option<Steady>>,
}

impl QueuePairs {
    /// Goes on up to a packet that needs `take`, and returns how many came before it.
    #[inline(always)]
    pub fn take_while_steady(
        &mut self,
        round: &Round,
        briefs: &[Brief],
        guesses: &[u32],
        lanes: &LaneKeys,
        notices: &mut Vec<Option<Steady>>,
    ) -> usize {
        let (passes_once, before) = (!lanes.is_split && self.further_passes.is_empty(), notices.len());
        if passes_once && briefs.first().is_some_and(|brief| matches!(brief.gist, Gist::Write(_))) {
            let way = ShortWay { round, series: &mut self.series, burst_room: &mut self.burst_room, notices };
            match self.directions.as_short_slice() {
                Some(few) => way.take_while_steady(few, briefs, guesses),
                None => way.take_while_steady(&mut self.directions, briefs, guesses),
            }
        }
        let taken = notices.len() - before;
        self.copies.originals += taken as u64;
        self.guess = guesses[taken];
        if self.directions.len() >= FAR_DIRECTIONS
            && let Some(ahead) = guesses[taken..].first_chunk()
        {
            self.directions.look_ahead(ahead, &self.series);
        }
        taken
    }
}

impl ShortWay<'_> {
    #[inline(never)]
    fn take_while_steady(mut self, directions: &mut (impl Directions + ?Sized), briefs: &[Brief], guesses: &[u32]) {
        for (brief, guesses @ &[flow, ..]) in briefs.iter().zip(guesses.array_windows::<{ LOOK_AHEAD + 1 }>()) {
            let Gist::Write(write) = &brief.gist else { break };
            directions.look_ahead(guesses, self.series);
            // The flow is known by its hash alone: two flows do not share 64 bits of hash and their next PSN.
            let direction = directions.guessed(flow).filter(|direction| direction.hash == brief.flow_hash);
            let Some(steady) = direction.and_then(|direction| self.take(direction, flow, brief, write)) else { break };
            self.notices.push(Some(steady));
        }
    }

    /// Does what `QueuePairs::take` would, if the packet follows the last of its flow and is like it. Otherwise it changes nothing.
    #[inline(always)]
    fn take(&mut self, direction: &mut Direction, flow: u32, brief: &Brief, write: &PlainWrite) -> Option<Steady> {
        let is_like_the_last =
            direction.ttl == write.ttl && direction.dscp == write.tos >> 2 && write.payload_len <= direction.largest;
        let is_paired = direction.peer.is_some();
        let is_indexed = is_paired || direction.block == Some(Block::of(write.psn));
        if !(is_like_the_last && direction.requests.is_next(write.psn) && is_indexed) || direction.is_storage {
            return None;
        }
        let frame = self.round.frame(brief);
        direction.requests.append_unmarked(frame.time, write.ip_id, is_paired);
        let mut progress = Progress::new(direction.mid_message, true);
        direction.last_data = frame.time;
        direction.traffic.packets += 1;
        direction.traffic.data_packets += 1;
        direction.traffic.payload_bytes += u64::from(write.payload_len);
        direction.traffic.not_ect += u64::from(write.tos.trailing_zeros() >= 2);
        if write.is_icrc_checked {
            direction.facts.icrc_checked += 1;
        }
        if write.opcode != Opcode::WRITE_MIDDLE {
            let layout = write.opcode.layout();
            progress = Progress::new(direction.mid_message && !layout.first, !layout.last);
            let PlainWrite { psn, payload_len, ack_request, .. } = *write;
            let edge = Edge { layout, psn, payload_len, ack_request, frame, weight: 1 };
            direction.message_edge(&edge, Novelty::New, self.burst_room);
        }

        direction.mid_message = progress.is_mid_message();
        self.series.load(frame.time, flow, &mut direction.cursor).add(write.wire.into(), write.payload_len, 1);
        Some(Steady {
            frame,
            flow,
            psn: write.psn,
            lane: direction.lane as u16,
            wire: write.wire,
            goodput: write.payload_len,
            rarity: Sample::rarity(brief.flow_hash, write.psn),
            progress,
        })
    }
}
