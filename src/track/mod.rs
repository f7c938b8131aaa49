//! State machines over the packets of one point. They record facts and judge nothing.

mod archives;
mod control;
mod copies;
mod direction;
mod facts;
mod lane_keys;
mod latencies;
mod link;
mod links;
mod notices;
mod pairing;
mod point;
mod psn;
mod queue_pairs;
mod reads;
mod routing;
mod sending;
mod shard;
mod shards;
mod stages;
mod storage;
mod switch;
mod unread;

pub use link::spells_among;

use crate::base::budgets::Budgets;
use crate::base::order::Order;
use crate::base::rate::BitRate;
use crate::base::time::Window;
use crate::ingest::{Group, Plan, Tap};
use crate::observations::{Reduction, Speed, SpeedSource, UnreadFacts};
use point::Point;
use rayon::prelude::*;
use std::collections::BTreeMap;

/// What the user fixed about the reading of the captures.
#[derive(Default)]
pub struct Options {
    pub link_speed: Option<BitRate>,
    /// From a policy, for points whose file gives none.
    pub usual_speed: Option<BitRate>,
    /// By point name, from a topology file.
    pub speeds: BTreeMap<String, BitRate>,
    pub range: Option<Window>,
    pub budgets: Budgets,
}

impl Options {
    fn speed(&self, tap: &Tap) -> Option<Speed> {
        let sources = [
            (self.speeds.get(&tap.name).copied(), SpeedSource::Topology),
            (self.link_speed, SpeedSource::Flag),
            (tap.speed, SpeedSource::File),
            (self.usual_speed, SpeedSource::Policy),
        ];
        sources.into_iter().find_map(|(rate, source)| Some(Speed { rate: rate?, source }))
    }
}

fn reduce_group(plan: &Plan, group: &Group, options: &Options) -> Reduction {
    let (points, taps) = stages::run(plan, group, options);
    let mut unread = UnreadFacts::default();
    points.iter().for_each(|point| unread.add(&point.unread(taps.records)));
    Reduction {
        points: points.into_par_iter().filter(Point::is_of_the_fabric).map(Point::finish).collect(),
        records: taps.records,
        unread: Some(unread),
        warnings: taps.warnings,
        ..Reduction::default()
    }
}

/// Reads all captures of a plan. Groups are independent, so they run side by side.
pub fn reduce(plan: &Plan, options: &Options) -> Reduction {
    // Over a bridge, a thread that waits for others does not open a second group meanwhile.
    let groups = plan.groups.iter().enumerate().par_bridge();
    // The scope moves a lone group into the pool too, or each of its rounds would be handed over from outside.
    let mut parts: Vec<_> = rayon::scope(|_| groups.map(|(at, group)| (at, reduce_group(plan, group, options))).collect());
    parts.order_by(|(at, _)| *at);
    let mut all = Reduction {
        files: plan.files.iter().map(|file| file.input.name.clone()).collect(),
        warnings: plan.warnings.clone(),
        range: options.range,
        unread: Some(UnreadFacts::default()),
        ..Reduction::default()
    };
    for (_, part) in parts {
        all.records += part.records;
        all.unread.iter_mut().zip(&part.unread).for_each(|(all, part)| all.add(part));
        all.warnings.extend(part.warnings);
        all.points.extend(part.points);
    }
    all
}
