//! Runs a group's packets through four stages that work side by side, each a round behind the one before:
//! reading, the shards, the links, and their archives.

use super::Options;
use super::archives::Archives;
use super::link::{Archive, Link};
use super::links::{Links, Tracked};
use super::point::Point;
use super::routing::{Routed, Router};
use super::shards::Shards;
use crate::base::time::Window;
use crate::base::timings::timed;
use crate::ingest::{Group, Plan, Reader, Taps};
use std::mem::{swap, take};

/// Returns the group's points, and what else its files said.
pub(super) fn run(plan: &Plan, group: &Group, options: &Options) -> (Vec<Point>, Taps) {
    let (mut reader, mut router) = (Reader::new(plan, group), Router::new(options.range.unwrap_or(Window::ALL)));
    let mut archives = Archives::new(options.budgets.zoomed_packets, plan.share_of(group));
    let (mut shards, mut links) = (Shards::new(&options.budgets), Links::new(archives.count_every()));
    let [mut reading, mut next] = <[Routed; 2]>::default();
    let [mut tracking, mut tracked] = <[Tracked; 2]>::default();
    let length = plan.stored_len_of(group);
    while !(reader.is_done && next.order.is_empty() && tracked.order.is_empty()) {
        // Each thread begins with work that cannot be split, and the shards fill the time that is left.
        let track = || timed("shards", || shards.track(&mut next, &mut tracking));
        let archive = || rayon::join(|| timed("archives", || archives.play()), track);
        let link = || rayon::join(|| timed("links", || links.take(&mut tracked)), archive);
        rayon::join(|| router.read(&mut reader, &mut reading), link);
        links.hand_on(&mut archives);
        // With a time range, what has been read says nothing of what is to come.
        archives.share_read =
            length.filter(|_| options.range.is_none()).and_then(|length| reader.taps.most_read(length, router.all_cut_to()));
        swap(&mut reading, &mut next);
        swap(&mut tracking, &mut tracked);
        for tap in &reader.taps.list[links.points()..] {
            links.add_point(Link::new(options.speed(tap), &options.budgets));
            archives.by_point.push(Archive::new(&options.budgets));
        }
        for point in router.new_shards.drain(..) {
            links.add_shard(point);
            shards.add(point);
        }
    }
    archives.play();
    let point =
        |(at, ((tap, (link, inlets)), archive))| Point { tap, link, archive, inlets, shards: Vec::new(), cuts: router.cuts(at) };
    let parts = take(&mut reader.taps.list).into_iter().zip(links.finish()).zip(archives.by_point);
    let mut points: Vec<Point> = parts.enumerate().map(point).collect();
    shards.finish().for_each(|(point, shard)| points[point].shards.push(shard));
    (points, reader.taps)
}
