//! The short way for the packet that most of a busy fabric consists of: a flow's next plain WRITE.

use super::QueuePairs;
use super::lookup::{Guess, LOOK_AHEAD};
use crate::base::frame::FrameRef;
use crate::decode::{Brief, Gist, PlainWrite};
use crate::ingest::Round;
use crate::observations::Sample;
use crate::track::direction::Edge;
use crate::track::lane_keys::LaneKeys;
use crate::track::notices::{Progress, Steady};
use crate::track::pairing::Block;
use crate::track::psn::Novelty;
use rocescope_parsers::opcode::Opcode;

impl QueuePairs {
    /// Goes on from the first packet that has no notice yet, up to one that needs `take`.
    #[inline(never)]
    pub fn take_while_steady(
        &mut self,
        round: &Round,
        briefs: &[Brief],
        guesses: &[Guess],
        lanes: &LaneKeys,
        notices: &mut Vec<Option<Steady>>,
    ) {
        let passes_once = !lanes.is_split && self.further_passes.is_empty();
        let taken = notices.len();
        for (brief, ahead) in briefs[taken..].iter().zip(guesses[taken..].array_windows::<LOOK_AHEAD>()) {
            self.look_ahead(ahead);
            let flow = ahead[0].direction;
            if let Gist::Write(write) = &brief.gist
                && passes_once
                && let Some(steady) = self.take_steady(flow, brief.flow_hash, round.frame(brief), write)
            {
                notices.push(Some(steady));
            } else {
                self.guess = flow;
                break;
            }
        }
        self.copies.originals += (notices.len() - taken) as u64;
    }

    /// Does what `take` would, if the packet follows the last of its flow and is like it. Otherwise it changes nothing.
    ///
    /// The flow is known by its hash alone: two flows do not share 64 bits of hash and their next PSN.
    #[inline(always)]
    fn take_steady(&mut self, flow: u32, flow_hash: u64, frame: FrameRef, write: &PlainWrite) -> Option<Steady> {
        let direction = self.directions.get_mut(flow as usize)?;
        let is_like_the_last =
            direction.ttl == write.ttl && direction.dscp == write.tos >> 2 && write.payload_len <= direction.largest;
        let is_paired = direction.peer.is_some();
        let is_indexed = is_paired || direction.block == Some(Block::of(write.psn));
        if !(is_like_the_last && direction.requests.is_next(write.psn) && is_indexed) || direction.is_storage {
            return None;
        }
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
            direction.message_edge(&edge, Novelty::New, &mut self.burst_room);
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
            rarity: Sample::rarity(flow_hash, write.psn),
            progress,
        })
    }
}
