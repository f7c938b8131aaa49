//! Turns a shard's directions into the facts of its flows, when the capture has ended.

use super::{LOOK_AHEAD, QueuePairs};
use crate::base::addr::{Addr, FlowKey};
use crate::base::index;
use crate::base::time::Nanos;
use crate::observations::{Answers, FlowFacts};
use crate::track::direction::Direction;
use rustc_hash::FxHashMap;
use std::mem::take;

/// A flow with the shard's numbers for it and for its lane, which can be read without a cache miss on its facts.
pub struct FinishedFlow {
    pub number: u32,
    pub lane: u32,
    pub facts: Box<FlowFacts>,
}

/// A sender and a receiver, and the flows from the one to the other in the order of their QPNs.
pub type FlowsBetween = ((Addr, Addr), Vec<FinishedFlow>);

/// The keys' numbers, in the order of the keys. Many share their hosts, which are then compared only once.
///
/// Within a pair of hosts, one word holds the QPN above the number, which makes for a fast sort.
fn in_key_order(keys: impl Iterator<Item = FlowKey>) -> Vec<u32> {
    let mut by_hosts = FxHashMap::<(Addr, Addr), Vec<u64>>::default();
    for (id, key) in (0..).zip(keys) {
        by_hosts.entry((key.src, key.dst)).or_default().push(u64::from(key.dst_qpn.0) << u32::BITS | id);
    }
    let mut by_hosts = Vec::from_iter(by_hosts);
    by_hosts.sort_unstable_by_key(|(hosts, _)| *hosts);
    by_hosts.iter_mut().for_each(|(_, queue_pairs)| queue_pairs.sort_unstable());
    by_hosts.into_iter().flat_map(|(_, queue_pairs)| queue_pairs).map(|qpn_and_id| qpn_and_id as u32).collect()
}

impl QueuePairs {
    /// A direction with nothing but management packets is no flow.
    pub fn finish(mut self, last: Nanos) -> Vec<FlowsBetween> {
        self.flush_latencies();
        for id in 0..index(self.directions.len()) {
            self.settle_reads(id);
            self.settle_backlog(id);
        }
        let order = in_key_order(self.directions.iter().map(|direction| direction.facts.key));
        let totals = self.directions.iter().map(|direction| direction.cursor.total()).collect();
        let mut bins = self.series.finish(totals, order.iter().map(|id| *id as usize), last);
        let mut by_hosts: Vec<FlowsBetween> = Vec::new();
        // The later stages go through the flows in this order many times, and so find each in memory after the one before.
        for (nth, &id) in order.iter().enumerate() {
            let upcoming = |steps: usize| order.get(nth + steps).map(|id| &self.directions[*id as usize]);
            upcoming(LOOK_AHEAD).into_iter().for_each(Direction::prefetch_all);
            upcoming(LOOK_AHEAD / 2).into_iter().for_each(Direction::prefetch_for_finish);
            upcoming(LOOK_AHEAD / 4).into_iter().for_each(Direction::prefetch_lists);
            let facts = FlowFacts { bins: take(&mut bins[id as usize]), ..self.directions[id as usize].finish(last) };
            let Answers { acks, naks, rnr_naks, cnps } = facts.answers;
            if !facts.is_flow() && acks + naks + rnr_naks + cnps == 0 {
                continue;
            }
            let hosts = (facts.key.src, facts.key.dst);
            let flow = FinishedFlow { number: id, lane: facts.lane, facts: Box::new(facts) };
            match by_hosts.last_mut().filter(|(last, _)| *last == hosts) {
                Some((_, flows)) => flows.push(flow),
                None => by_hosts.push((hosts, vec![flow])),
            }
        }
        by_hosts
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use rocescope_parsers::ids::Qpn;

    proptest! {
        #[test]
        fn the_order_is_that_of_a_stable_sort(keys in prop::collection::vec((0..3u8, 0..3u8, prop_oneof![0..3u32, 0..1u32 << 24]), 0..60)) {
            let key = |(src, dst, qpn)| FlowKey { src: Addr::v4([src; 4]), dst: Addr::v4([dst; 4]), dst_qpn: Qpn(qpn) };
            let mut expected: Vec<u32> = (0..index(keys.len())).collect();
            expected.sort_by_key(|id| key(keys[*id as usize]));
            prop_assert_eq!(in_key_order(keys.into_iter().map(key)), expected);
        }
    }
}
