//! Merges a group's strands in time order, a round of some thousand packets at a time.
//!
//! Where a round ends depends on the files alone, and never on the threads.

use super::strand::{Front, Spares, Strand};
use super::{Group, Plan, Taps};
use crate::base::frame::{FrameId, FrameRef};
use crate::base::{index, prefetch};
use crate::decode::{Batch, Brief, Packet};
use rayon::prelude::*;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

/// A packet, with the time that its point's best clock gives it.
#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub frame: FrameRef,
    /// The packet stands for this many.
    pub sampling: Option<u32>,
    pub flow_hash: u64,
    pub packet: &'a Packet,
    pub batch: &'a Batch,
}

impl Arrival<'_> {
    /// How many packets it counts as.
    #[inline]
    pub fn weight(&self) -> u32 {
        self.sampling.unwrap_or(1)
    }
}

/// The batches that hold a round's packets, each with its first frame.
#[derive(Default)]
pub struct Round(Vec<(FrameId, Arc<Batch>)>);

impl Round {
    #[inline]
    pub fn frame(&self, brief: &Brief) -> FrameRef {
        FrameRef { time: brief.time, id: self.0[brief.batch as usize].0.later_by(brief.record) }
    }

    #[inline(always)]
    pub fn batch(&self, brief: &Brief) -> &Batch {
        &self.0[brief.batch as usize].1
    }

    #[inline]
    pub fn prefetch(&self, brief: &Brief) {
        if let Some(packet) = self.batch(brief).decoded(brief) {
            prefetch::value_to_read(packet);
            prefetch::value_to_read(&packet.body);
        }
    }

    /// Shows the whole packet to `visit`.
    #[inline(always)]
    pub fn open<T>(&self, brief: &Brief, visit: impl FnOnce(&Arrival<'_>) -> T) -> T {
        let batch = self.batch(brief);
        let packet = &*batch.packet(brief);
        let sampling = batch.wrapper(packet).and_then(|wrapper| wrapper.sampling);
        visit(&Arrival { frame: batch.frame(brief), sampling, flow_hash: brief.flow_hash, packet, batch })
    }
}

pub struct Reader<'a> {
    strands: Vec<Strand<'a>>,
    spares: Spares,
    pub taps: Taps,
    pub is_done: bool,
}

impl<'a> Reader<'a> {
    pub fn new(plan: &'a Plan, group: &'a Group) -> Self {
        let strand = |files: &'a Vec<_>| Strand::new(&plan.files, files, group.strands.len());
        Self {
            strands: group.strands.iter().map(strand).collect(),
            spares: Spares::default(),
            taps: Taps::new(group),
            is_done: false,
        }
    }

    /// Replaces `round` by the next, which may be empty, and shows its packets with the index of their tap and the place of their batch.
    pub fn read(&mut self, round: &mut Round, visit: impl FnMut(usize, u32, &[Brief])) {
        if let Ok(spares) = self.spares.get_mut() {
            spares.extend(round.0.drain(..).filter_map(|(_, batch)| Arc::into_inner(batch)));
        }
        self.strands.par_iter_mut().for_each(|strand| strand.read_ahead(&self.spares));
        crate::base::timings::timed("routing", || self.merge(round, visit));
    }

    /// Goes on until a strand has to read more.
    fn merge(&mut self, round: &mut Round, mut visit: impl FnMut(usize, u32, &[Brief])) {
        let mut fronts = BinaryHeap::new();
        for (at, strand) in self.strands.iter_mut().enumerate() {
            match strand.front(&mut self.taps) {
                Front::At(time) => fronts.push(Reverse((time, at))),
                Front::Unread => return,
                Front::Ended => {}
            }
        }
        while let Some(Reverse((_, lead))) = fronts.pop() {
            let (strand, limit) = (&mut self.strands[lead], fronts.peek().map(|Reverse((time, _))| *time));
            let place = *strand.place.get_or_insert_with(|| {
                round.0.push((strand.current.first_frame, strand.current.clone()));
                index(round.0.len() - 1)
            });
            let left = &strand.current.briefs[strand.taken..];
            let due = limit.map_or(left.len(), |limit| left.iter().take_while(|brief| brief.time <= limit).count());
            self.taps.place(&strand.current, &left[..due], |tap, briefs| visit(tap, place, briefs));
            strand.taken += due;
            match strand.front(&mut self.taps) {
                Front::At(time) => fronts.push(Reverse((time, lead))),
                Front::Unread => return,
                Front::Ended => {}
            }
        }
        self.is_done = true;
    }

    /// Hands the packets to `visit` one by one, each with its point's name, until it returns `false`.
    pub fn each_packet(&mut self, mut visit: impl FnMut(&str, &Arrival<'_>) -> bool) {
        let mut round = Round::default();
        while !self.is_done {
            let mut all = Vec::new();
            self.read(&mut round, |tap, batch, briefs| all.extend(briefs.iter().map(|brief| (tap, Brief { batch, ..*brief }))));
            if !all.iter().all(|(tap, brief)| round.open(brief, |arrival| visit(&self.taps.list[*tap].name, arrival))) {
                return;
            }
        }
    }
}
