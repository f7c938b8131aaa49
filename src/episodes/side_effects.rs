//! Gives the queues that are only the onset or the aftermath of a longer episode elsewhere to that one.

use super::Episode;
use super::thresholds::{BACKLOG_SHARE, EPISODE_GAP, INDEPENDENT_QUEUE, SIDE_EFFECT_SHARE};
use crate::base::order::Order;
use crate::base::time::{Nanos, Window};
use crate::fabric::{Fabric, FlowId, QueueId};
use crate::model::Kind;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// An episode, and the latest time up to which it or an earlier one of its root has effects.
struct Shadow<'a> {
    episode: &'a Episode,
    /// Its index among the episodes.
    at: usize,
    latest_end: Nanos,
}

/// For each queue, the episodes that have it in their tree: by root, and then in time order.
struct Shadows<'a>(FxHashMap<QueueId, BTreeMap<(QueueId, Kind), Vec<Shadow<'a>>>>);

/// From an episode's onset until its backlogs have drained.
fn effects(episode: &Episode) -> Window {
    Window::new(episode.window.start - EPISODE_GAP, episode.window.end + EPISODE_GAP.max(episode.window.len() / 2))
}

fn dwarfs(major: &Episode, minor: &Episode) -> bool {
    let paused_it = !major.kind.is_queue() && major.tree.place_of(minor.tree.root()).is_some();
    let share = if paused_it { BACKLOG_SHARE } else { SIDE_EFFECT_SHARE };
    // What a release lets through drains at once, so a queue that stands for long while the other goes on has its own cause.
    let stands_beside = minor.window.cut_to(major.window).len() >= INDEPENDENT_QUEUE.max(minor.window.len() / 2);
    effects(major).touches(minor.window) && minor.window.len() < major.window.len().scaled(share) && !stands_beside
}

impl<'a> Shadows<'a> {
    /// The episodes must be in time order.
    fn of(episodes: &'a [Episode]) -> Self {
        let mut shadows = Self(FxHashMap::default());
        let nodes =
            episodes.iter().enumerate().flat_map(|(at, episode)| episode.tree.iter().map(move |node| (at, episode, node)));
        for (at, episode, node) in nodes {
            let list = shadows.0.entry(node.queue).or_default().entry((episode.tree.root(), episode.kind)).or_default();
            let latest_end = list.last().map_or(Nanos::EARLIEST, |last| last.latest_end).max(effects(episode).end);
            list.push(Shadow { episode, at, latest_end });
        }
        shadows
    }

    /// An episode that dwarfs `minor` and touched `queue`. Those of its own root are its siblings.
    fn cover(&self, queue: QueueId, minor: &Episode) -> Option<usize> {
        let lists = self.0.get(&queue).into_iter().flatten().filter(|(root, _)| **root != (minor.tree.root(), minor.kind));
        let mut near = lists.flat_map(|(_, list)| {
            let begun = &list[..list.partition_point(|shadow| effects(shadow.episode).start <= minor.window.end)];
            begun.iter().rev().take_while(|shadow| shadow.latest_end >= minor.window.start)
        });
        near.find(|shadow| dwarfs(shadow.episode, minor)).map(|shadow| shadow.at)
    }

    /// The longer episode that held up the flows of most of an episode's bytes, or their ACKs.
    fn explain(&self, fabric: &Fabric, minor: &Episode) -> Option<usize> {
        let Some(shares) = &minor.shares else { return self.cover(minor.tree.root(), minor) };
        let caught_by = |flow: FlowId| {
            let both_ways = [Some(&fabric.flows[flow]), fabric.flows.reverse_of(&fabric.flows[flow])];
            both_ways
                .into_iter()
                .flatten()
                .flat_map(|flow| &flow.sightings)
                .find_map(|sighting| self.cover(sighting.queue, minor))
        };
        let caught: Vec<(usize, f64)> =
            shares.flows.iter().filter_map(|share| Some((caught_by(share.flow)?, share.wire))).collect();
        let is_most = caught.iter().map(|(_, wire)| wire).sum::<f64>() * 2.0 >= shares.flows.iter().map(|share| share.wire).sum();
        caught.first().map(|(major, _)| *major).filter(|_| is_most)
    }
}

pub(super) fn absorb(fabric: &Fabric, episodes: &mut Vec<Episode>) {
    episodes.order_by(|episode| episode.window);
    let shadows = Shadows::of(episodes);
    let major_of = |episode: &Episode| episode.kind.is_queue().then(|| shadows.explain(fabric, episode)).flatten();
    let majors: Vec<Option<usize>> = episodes.par_iter().with_min_len(64).map(major_of).collect();
    for minor in (0..episodes.len()).filter(|at| majors[*at].is_some()) {
        // Each queue in the chain is longer than the last, so it ends.
        let major = std::iter::successors(Some(minor), |at| majors[*at]).last().unwrap_or(minor);
        let (root, window, holds) =
            (episodes[minor].tree.root(), episodes[minor].window, std::mem::take(&mut episodes[minor].holds));
        let paused: Vec<QueueId> = episodes[minor].tree.spread().iter().map(|node| node.queue).collect();
        let major = &mut episodes[major];
        paused.into_iter().for_each(|queue| major.tree.add_behind(queue, root));
        major.side_queues.push((root, window));
        major.holds.extend(holds);
    }
    let mut majors = majors.into_iter();
    episodes.retain(|_| majors.next() == Some(None));
}
