//! Puts a capture point together from its shards and its link, when the capture has ended.

use super::link::{Archive, Inlet, Link};
use super::routing::Cuts;
use super::shard::Shard;
use super::unread::Tally;
use crate::base::index;
use crate::base::limits::DIRECTIONS_PER_POINT;
use crate::base::order::Order;
use crate::ingest::Tap;
use crate::observations::{PointFacts, Quality, UnreadFacts};
use rayon::prelude::*;

pub(super) struct Point {
    pub tap: Tap,
    pub link: Link,
    pub archive: Archive,
    pub shards: Vec<Shard>,
    /// One for each shard.
    pub inlets: Vec<Inlet>,
    pub cuts: Cuts,
}

impl Point {
    /// `records` are all that were read with it.
    pub fn unread(&self, records: u64) -> UnreadFacts {
        let (frames, beside) = (self.shards.iter().map(|shard| shard.packets).sum(), if self.tap.carrier { records } else { 0 });
        Tally::facts(self.shards.iter().map(|shard| &shard.unread), frames, beside)
    }

    pub fn is_of_the_fabric(&self) -> bool {
        !self.tap.carrier || self.shards.iter().any(Shard::has_fabric_traffic)
    }

    fn totals(&self) -> PointFacts {
        let mut facts = PointFacts {
            name: self.tap.name.clone(),
            packets: self.shards.iter().map(|shard| shard.packets).sum(),
            origin: self.link.window().map(|window| window.start).into_iter().chain(self.cuts.left_out_since).min(),
            quality: Quality {
                snap_len: Some(self.cuts.longest_kept).filter(|bytes| *bytes > 0),
                sampling: self.shards.iter().filter_map(|shard| shard.sampling).max(),
                duplicates: self.shards.iter().map(|shard| shard.queue_pairs.copies.count).sum(),
                hardware_time: self.tap.hardware_time,
                dropped: self.tap.dropped,
                mirror_lost: self.tap.mirror_lost.clone(),
                ..Quality::default()
            },
            clock_steps: self.tap.clock_steps.clone(),
            ..PointFacts::default()
        };
        for shard in &self.shards {
            facts.counts.add(&shard.counts);
            facts.counts.malformed += shard.storage.malformed;
        }
        if let count @ 1.. = self.shards.iter().map(|shard| shard.switch.left_out).sum::<u64>() {
            facts.warnings.push(format!("too many different drops or ports; {count} of the switch's reports are left out"));
        }
        if let count @ 1.. = self.shards.iter().map(|shard| shard.queue_pairs.untracked).sum::<u64>() {
            facts.warnings.push(format!(
                "more than {DIRECTIONS_PER_POINT} queue pair directions; {count} packets of the rest are counted but in no flow"
            ));
        }
        facts.warnings.extend(self.shards.iter().find_map(|shard| shard.storage.warning()));
        facts
    }

    pub fn finish(self) -> PointFacts {
        let (mut facts, mut link) = (self.totals(), self.link);
        let last = link.window().unwrap_or_default().end;
        let finish = |(shard, inlet): (Shard, Inlet)| {
            (shard.queue_pairs.finish(last), shard.storage.finish(last), shard.switch.finish(), shard.control, inlet)
        };
        let finished: Vec<_> = self.shards.into_par_iter().zip(self.inlets).map(finish).collect();
        let (mut flows, mut inlets) = (Vec::new(), Vec::new());
        for (shard, (own_flows, mounts, switch, control, inlet)) in finished.into_iter().enumerate() {
            flows.extend(own_flows.into_iter().map(|(hosts, flows)| (hosts, shard, flows)));
            inlets.push(inlet);
            facts.mounts.extend(mounts);
            facts.switch = facts.switch.or(switch);
            control.finish(&mut facts);
        }
        facts.mounts.order_by(|mount| mount.mount);
        facts.obstacles.order_by(|obstacle| (obstacle.from, obstacle.to, obstacle.kind));
        facts.connected.sort_unstable();
        let mut places = Vec::new();
        facts.flows.reserve_exact(flows.iter().map(|(.., flows)| flows.len()).sum());
        // One shard has all flows of a pair of hosts.
        flows.sort_unstable_by_key(|(hosts, shard, _)| (*hosts, *shard));
        let in_key_order = flows.into_iter().flat_map(|(_, shard, flows)| flows.into_iter().map(move |flow| (shard, flow)));
        for (shard, mut flow) in in_key_order {
            let (number, lane) = (inlets[shard].flow(flow.number, &mut link), inlets[shard].lane(flow.lane, &mut link));
            places.resize(link.flow_numbers as usize, None);
            places[number as usize] = Some(index(facts.flows.len()));
            // Most lanes keep their number, and writing it would miss the cache.
            if lane != flow.lane {
                flow.facts.lane = lane;
            }
            facts.flows.push(flow.facts);
        }
        places.resize(link.flow_numbers as usize, None);
        link.finish(&mut facts, &places);
        self.archive.finish(&mut facts, &places);
        facts.warnings.iter_mut().for_each(|warning| *warning = format!("{}: {warning}", facts.name));
        facts
    }
}
