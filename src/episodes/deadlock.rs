//! `deadlock`: queues that are shut at the same time, each waiting for the next, in a cycle.

use super::Episode;
use super::shares::Shares;
use super::thresholds::EPISODE_GAP;
use crate::base::ids::IdVec;
use crate::base::order::Order;
use crate::base::time::Window;
use crate::fabric::{Fabric, Queue, QueueId};
use crate::model::{Confidence, Kind};
use petgraph::graphmap::DiGraphMap;
use std::cmp::Reverse;

/// The queue's longest pause, if it is a storm or is still on when the capture ends.
fn shut(fabric: &Fabric, queue: Queue<'_>) -> Option<Window> {
    let span = queue.held.all().iter().max_by_key(|span| span.longest)?;
    let unending = span.window.end + EPISODE_GAP / 10 >= fabric.window.end && span.longest >= EPISODE_GAP;
    (unending || span.longest >= fabric.policy().storm).then_some(span.window)
}

pub(super) fn find(fabric: &Fabric) -> Vec<Episode> {
    let shut: IdVec<QueueId, Option<Window>> = fabric.queues().map(|queue| shut(fabric, queue)).collect();
    let mut waits_for = DiGraphMap::<QueueId, ()>::new();
    for (to, window) in shut.with_ids().filter_map(|(to, window)| Some((to, (*window)?))) {
        for (from, feed) in fabric.queue(to).feeders() {
            let together = shut[from.id].is_some_and(|other| other.cut_to(window).len() >= EPISODE_GAP);
            if feed.has_data && together && feed.active.widened(EPISODE_GAP * 5).touches(window) {
                waits_for.add_edge(from.id, to, ());
            }
        }
    }
    let episode = |mut cycle: Vec<QueueId>| {
        // The queue that was shut last closed the cycle.
        cycle.order_by(|queue| (Reverse(shut[*queue]), *queue));
        let together = cycle.iter().filter_map(|queue| shut[*queue]).reduce(Window::cut_to);
        let window = together.filter(|window| window.len() >= EPISODE_GAP)?;
        let proven = cycle.iter().all(|queue| !fabric.queue(*queue).is_inferred()) && window.len() >= fabric.policy().storm;
        let episode = Episode::new(Kind::Deadlock, if proven { Confidence::Proven } else { Confidence::Likely }, &cycle, window);
        // Nothing moves in a deadlock, so its culprits show in what came just before.
        Some(Episode { shares: Some(Shares::of_cycle(fabric, &cycle, episode.reach())), ..episode })
    };
    petgraph::algo::kosaraju_scc(&waits_for).into_iter().filter(|cycle| cycle.len() > 1).filter_map(episode).collect()
}
