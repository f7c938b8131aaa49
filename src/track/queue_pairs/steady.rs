//! The short way for the packets that most of a busy fabric consists of: a flow's next plain WRITE, and plain ACKs.
//!
//! Each does what `QueuePairs::take` would, if it is like the last of its flow. Otherwise it changes nothing.

use super::QueuePairs;
use super::lookup::{FAR_DIRECTIONS, LOOK_AHEAD};
use crate::base::chunked::Chunked;
use crate::base::frame::FrameRef;
use crate::base::prefetch;
use crate::base::series::{Series, Volume};
use crate::decode::{Brief, Plain};
use crate::ingest::Round;
use crate::observations::{Counts, PacketKind, Sample};
use crate::track::copies::{Marking, Print};
use crate::track::direction::{Direction, Edge};
use crate::track::lane_keys::LaneKeys;
use crate::track::notices::{Event, Lapse, Passing, Progress, Steady};
use crate::track::pairing::Block;
use crate::track::psn::Novelty;
use crate::track::sending::BurstRoom;
use rocescope_parsers::opcode::Opcode;
use rocescope_parsers::transport::Aeth;

/// A shard's directions. The short way is compiled once for few of them, and once for many.
trait Directions {
    /// Fetches for the packets after the one that has the first guess.
    fn look_ahead(&self, guesses: &[u32; LOOK_AHEAD + 1]);
    fn guessed(&mut self, guess: u32) -> Option<&mut Direction>;
}

impl Directions for [Direction] {
    #[inline(always)]
    fn look_ahead(&self, guesses: &[u32; LOOK_AHEAD + 1]) {
        self.get(guesses[LOOK_AHEAD / 2] as usize).into_iter().for_each(Direction::prefetch);
    }

    #[inline(always)]
    fn guessed(&mut self, guess: u32) -> Option<&mut Direction> {
        self.get_mut(guess as usize)
    }
}

impl Directions for Chunked<Direction> {
    #[inline(always)]
    fn look_ahead(&self, guesses: &[u32; LOOK_AHEAD + 1]) {
        self.get(guesses[LOOK_AHEAD] as usize).into_iter().for_each(Direction::prefetch);
        self.get(guesses[LOOK_AHEAD / 2] as usize).into_iter().for_each(|direction| direction.requests.prefetch());
    }

    #[inline(always)]
    fn guessed(&mut self, guess: u32) -> Option<&mut Direction> {
        self.get_mut(guess as usize)
    }
}

impl Direction {
    /// The flow is known by its hash alone. Among the most flows that a point takes, two share one in one run of 100 million.
    #[inline(always)]
    fn is_on_the_way_of(&self, brief: &Brief, packet: &Plain) -> bool {
        self.quick_hash == brief.flow_hash && self.ttl == packet.ttl && self.dscp == packet.tos >> 2
    }

    #[inline(always)]
    fn expects(&self, brief: &Brief, write: &Plain) -> bool {
        let is_indexed = || !self.seeks_peer() || self.block == Some(Block::of(write.psn()));
        let is_like_the_last = || self.is_on_the_way_of(brief, write) && write.payload_len() <= self.largest;
        is_like_the_last() && self.requests.is_next(write.psn()) && !self.is_storage && is_indexed()
    }
}

/// What a WRITE changes besides its direction.
struct ShortWay<'a> {
    round: &'a Round,
    series: &'a mut Series,
    burst_room: &'a mut BurstRoom,
}

impl QueuePairs {
    #[inline(always)]
    fn all_pass_once(&self, lanes: &LaneKeys) -> bool {
        !lanes.is_split && self.further_passes.is_empty()
    }

    /// Takes unmarked WRITEs, and returns how many came before another packet.
    #[inline(always)]
    pub fn take_while_steady(
        &mut self,
        round: &Round,
        briefs: &[Brief],
        guesses: &[u32],
        lanes: &LaneKeys,
        steady: &mut [Steady],
    ) -> usize {
        let mut taken = 0;
        if self.all_pass_once(lanes) && briefs.first().and_then(unmarked_write).is_some() {
            let way = ShortWay { round, series: &mut self.series, burst_room: &mut self.burst_room };
            taken = match self.directions.as_short_slice() {
                Some(few) => way.take_while_steady(few, briefs, guesses, steady),
                None => way.take_while_steady(&mut self.directions, briefs, guesses, steady),
            };
        }
        self.copies.originals += taken as u64;
        self.guess = guesses[taken];
        if self.directions.len() >= FAR_DIRECTIONS
            && let Some(ahead) = guesses[taken..].first_chunk()
        {
            self.directions.look_ahead(ahead);
        }
        taken
    }

    /// Takes the ACK or the marked WRITE at which `take_while_steady` stopped, and says whether it could.
    #[inline(always)]
    pub fn take_plain(&mut self, round: &Round, brief: &Brief, lanes: &LaneKeys, counts: &mut Counts, event: &mut Event) -> bool {
        let flow = self.guess;
        let (Some(packet), Some(direction)) = (&brief.plain, self.directions.get(flow as usize)) else { return false };
        if !self.all_pass_once(lanes) {
            return false;
        }
        if packet.is_ack() && direction.seen && direction.is_on_the_way_of(brief, packet) {
            counts.rdma += u64::from(self.take_ack(flow, round.frame(brief), packet, event));
        } else if packet.is_marked() && direction.expects(brief, packet) {
            self.take_marked(flow, round, brief, packet, event);
            (counts.rdma, counts.ce) = (counts.rdma + 1, counts.ce + 1);
        } else {
            return false;
        }
        true
    }

    /// Says whether it is an original, and no mirror's copy.
    #[inline(never)]
    fn take_ack(&mut self, flow: u32, frame: FrameRef, ack: &Plain, event: &mut Event) -> bool {
        let (psn, Plain { ip_id, ttl, .. }) = (ack.psn(), *ack);
        let content = Print::content(ack.aeth().into(), psn, Opcode::ACK);
        if self.original_of(flow, Print { content, time: frame.time, ip_id, ttl, marking: Marking::None }).is_some() {
            self.copies.count += 1;
            return false;
        }
        self.copies.originals += 1;
        let direction = &mut self.directions[flow as usize];
        (direction.facts.last, direction.facts.acks) = (frame.time, direction.facts.acks + 1);
        direction.facts.icrc_checked += u64::from(ack.is_icrc_checked);
        let (lane, rarity) = (direction.lane, Sample::rarity(direction.stable_hash, psn));
        self.positive_ack(flow, psn, Aeth::from(ack.aeth()).msn, frame);
        *event = Event::Passes(Passing {
            lane,
            flow,
            rarity,
            kind: PacketKind::Answer,
            psn,
            wire: ack.wire.into(),
            weight: 1,
            in_sequence: true,
            lapse: self.slow_trip.take().map(|length| Lapse::SlowTrip { length }),
            ..Passing::default()
        });
        true
    }

    #[inline(never)]
    fn take_marked(&mut self, flow: u32, round: &Round, brief: &Brief, write: &Plain, event: &mut Event) {
        let (mut way, mut steady) =
            (ShortWay { round, series: &mut self.series, burst_room: &mut self.burst_room }, Steady::SEE_NOTICE);
        way.take(&mut self.directions[flow as usize], flow, brief, write, true, &mut steady);
        self.copies.originals += 1;
        self.marked(flow, round.frame(brief), 1);
        *event = Event::Passes(Passing { ce: true, ..steady.passing() });
    }
}

#[inline(always)]
fn unmarked_write(brief: &Brief) -> Option<&Plain> {
    brief.plain.as_ref().filter(|packet| !packet.is_ack() && !packet.is_marked())
}

impl ShortWay<'_> {
    #[inline(never)]
    fn take_while_steady(
        mut self,
        directions: &mut (impl Directions + ?Sized),
        briefs: &[Brief],
        guesses: &[u32],
        steady: &mut [Steady],
    ) -> usize {
        let count = briefs.len().min(steady.len()).min(guesses.len().saturating_sub(LOOK_AHEAD));
        for at in 0..count {
            let (brief, Some(guesses @ &[flow, ..])) = (&briefs[at], guesses[at..].first_chunk::<{ LOOK_AHEAD + 1 }>()) else {
                return at;
            };
            let Some(write) = unmarked_write(brief) else { return at };
            directions.look_ahead(guesses);
            let Some(direction) = directions.guessed(flow).filter(|direction| direction.expects(brief, write)) else { return at };
            prefetch::to_write(steady, at + 2 * LOOK_AHEAD);
            self.take(direction, flow, brief, write, false, &mut steady[at]);
        }
        count
    }

    /// Takes a WRITE that `direction` expects. The calls come last, so that little has to be kept across them.
    #[inline(always)]
    fn take(&mut self, direction: &mut Direction, flow: u32, brief: &Brief, write: &Plain, ce: bool, steady: &mut Steady) {
        let frame = self.round.frame(brief);
        *steady = Steady {
            frame,
            flow,
            psn: write.psn(),
            lane: direction.lane as u16,
            wire: write.wire,
            goodput: write.payload_len(),
            rarity: Sample::rarity(direction.stable_hash, write.psn()),
            progress: Progress::new(direction.mid_message, true),
        };
        direction.last_data = frame.time;
        if write.tos.trailing_zeros() >= 2 {
            std::hint::cold_path();
            direction.sending().facts.traffic.not_ect += 1;
        }
        if write.is_icrc_checked {
            direction.facts.icrc_checked += 1;
        }
        direction.requests.append_next(frame.time, write.ip_id, ce, direction.peer.is_some());
        self.series.count(brief.time, flow, &mut direction.cursor, Volume::of(write.wire.into(), write.payload_len(), 1));
        if write.opcode == Opcode::WRITE_MIDDLE {
            direction.mid_message = true;
        } else {
            self.take_edge(direction, write, steady);
        }
    }

    #[inline(never)]
    fn take_edge(&mut self, direction: &mut Direction, write: &Plain, steady: &mut Steady) {
        let (layout, Steady { frame, psn, goodput: payload_len, .. }) = (write.opcode.layout(), *steady);
        steady.progress = Progress::new(direction.mid_message && !layout.first, !layout.last);
        direction.mid_message = !layout.last;
        let edge = Edge { layout, psn, payload_len, ack_request: write.asks_for_ack(), frame, weight: 1 };
        direction.message_edge(&edge, Novelty::New, self.burst_room);
    }
}
