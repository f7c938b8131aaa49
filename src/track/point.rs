//! Puts a capture point together from its shards and its link, when the capture has ended.

use super::link::{Archive, Inlet, Link};
use super::shard::Shard;
use super::unread::Tally;
use crate::base::index;
use crate::base::limits::DIRECTIONS_PER_POINT;
use crate::base::time::Nanos;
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
    /// The earliest packet outside the range.
    pub left_out_since: Option<Nanos>,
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
            origin: self.link.window().map(|window| window.start).into_iter().chain(self.left_out_since).min(),
            quality: Quality {
                snap_len: self.shards.iter().map(|shard| shard.longest_cut).max().filter(|bytes| *bytes > 0),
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
        let mut flows = Vec::new();
        for (own_flows, mounts, switch, control, mut inlet) in
            self.shards.into_par_iter().zip(self.inlets).map(finish).collect::<Vec<_>>()
        {
            for (own, mut flow) in own_flows {
                flow.lane = inlet.lane(flow.lane, &mut link);
                flows.push((flow.key, inlet.flow(own, &mut link), flow));
            }
            facts.mounts.extend(mounts);
            facts.switch = facts.switch.or(switch);
            control.finish(&mut facts);
        }
        facts.mounts.sort_by_key(|mount| mount.mount);
        facts.obstacles.sort_by_key(|obstacle| (obstacle.from, obstacle.to, obstacle.kind));
        facts.connected.sort_unstable();
        flows.par_sort_unstable_by_key(|(key, number, _)| (*key, *number));
        let mut places = vec![None; link.flow_numbers as usize];
        for (_, number, flow) in flows {
            places[number as usize] = Some(index(facts.flows.len()));
            facts.flows.push(flow);
        }
        link.finish(&mut facts, &places);
        self.archive.finish(&mut facts, &places);
        facts.warnings.iter_mut().for_each(|warning| *warning = format!("{}: {warning}", facts.name));
        facts
    }
}
