//! The middle stage: the shards of a group's points track a round, and then tell each other what concerns their whole point.

use super::links::Tracked;
use super::notices::Outbox;
use super::queue_pairs::Usage;
use super::routing::Routed;
use super::shard::Shard;
use crate::base::budgets::Budgets;
use crate::base::series::{Keys, widen_together};
use rayon::prelude::*;

struct Member {
    point: usize,
    /// Its point has older shards, from which it has not yet learnt how the mirror behaves.
    is_newcomer: bool,
    shard: Shard,
}

/// The sum of one point's shards.
#[derive(Clone, Copy, Default)]
struct Pooled {
    shards: usize,
    queue_pairs: Usage,
    flows_with_bins: Keys,
    bins: usize,
    call_rows: usize,
    carries_several_ports: bool,
}

pub(super) struct Shards<'a> {
    members: Vec<Member>,
    /// By point.
    has_shard: Vec<bool>,
    budgets: &'a Budgets,
}

impl<'a> Shards<'a> {
    pub fn new(budgets: &'a Budgets) -> Self {
        Self { members: Vec::new(), has_shard: Vec::new(), budgets }
    }

    pub fn add(&mut self, point: usize) {
        self.has_shard.resize(self.has_shard.len().max(point + 1), false);
        let is_newcomer = std::mem::replace(&mut self.has_shard[point], true);
        self.members.push(Member { point, is_newcomer, shard: Shard::new(self.budgets) });
    }

    pub fn track(&mut self, routed: &mut Routed, into: &mut Tracked) {
        into.outboxes.resize_with(self.members.len(), Outbox::default);
        self.take_turn(false, routed, &mut into.outboxes);
        if self.members.iter().any(|member| member.is_newcomer) {
            self.take_turn(true, routed, &mut into.outboxes);
            self.members.iter_mut().for_each(|member| member.is_newcomer = false);
        }
        std::mem::swap(&mut routed.order, &mut into.order);
    }

    fn take_turn(&mut self, newcomers: bool, routed: &Routed, outboxes: &mut [Outbox]) {
        let inbox = |at: usize| routed.inboxes.get(at).map_or(&[][..], Vec::as_slice);
        let all = self.members.par_iter_mut().zip(outboxes).enumerate();
        all.filter(|(at, (member, _))| member.is_newcomer == newcomers && !inbox(*at).is_empty())
            .for_each(|(at, (member, outbox))| member.shard.track(&routed.round, inbox(at), inbox(at + 1), outbox));
        self.pool();
    }

    fn pool(&mut self) {
        let mut points = vec![Pooled::default(); self.has_shard.len()];
        for Member { point, shard, .. } in &self.members {
            let all = &mut points[*point];
            all.shards += 1;
            all.queue_pairs += shard.queue_pairs.usage();
            all.flows_with_bins += shard.queue_pairs.series.keys;
            all.bins += shard.queue_pairs.series.bins();
            all.call_rows += shard.storage.rows();
            all.carries_several_ports |= shard.lanes.is_split;
        }
        // A lone shard keeps within the room by itself.
        for (point, all) in points.iter().enumerate().filter(|(_, all)| all.shards > 1) {
            let room = self.budgets.flow_bins.for_keys(all.flows_with_bins);
            if all.bins > room {
                let own = self.members.iter_mut().filter(|member| member.point == point);
                widen_together(&mut own.map(|member| &mut member.shard.queue_pairs.series).collect::<Vec<_>>(), room);
            }
        }
        // All shards of a point do this at once, since one alone would keep the other threads waiting.
        let due = self.members.iter_mut().filter(|member| points[member.point].queue_pairs.latencies_are_due());
        due.collect::<Vec<_>>().into_par_iter().for_each(|member| member.shard.queue_pairs.flush_latencies());
        for Member { point, shard, .. } in &mut self.members {
            let all = points[*point];
            shard.queue_pairs.fit_into(all.queue_pairs, self.budgets);
            shard.queue_pairs.series.keys_sharing = all.flows_with_bins;
            shard.lanes.is_split = all.carries_several_ports;
            if all.call_rows > self.budgets.nfs_call_rows {
                shard.storage.halve_rows();
            }
        }
    }

    /// Each shard with its point.
    pub fn finish(self) -> impl Iterator<Item = (usize, Shard)> {
        self.members.into_iter().map(|member| (member.point, member.shard))
    }
}
