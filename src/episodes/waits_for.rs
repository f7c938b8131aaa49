//! The wait-for graph. A switch pauses a link for the packets that it holds from it, so each pause waits for
//! the queue in which most of those lie. That queue is paused in its turn, or is a root.

use super::thresholds::{EPISODE_GAP, HOLD_GAP, HOLDING_LOAD, LONGEST_HOLD, VISIBLE_BACKLOG};
use super::{Episode, pausers, standing};
use crate::base::ids::{Id, IdVec, id};
use crate::base::intervals::Intervals;
use crate::base::order::Order;
use crate::base::time::{Nanos, Window};
use crate::fabric::{Fabric, Queue, QueueId, WaitCause};
use crate::model::Kind;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

id!(HoldId);

/// Some pauses of one queue, so near each other that they have one cause.
#[derive(Clone, Copy, Debug)]
pub(super) struct HeldSpell {
    pub queue: QueueId,
    pub window: Window,
    /// When the queue's next hold begins. What leaves until then was delayed by this one.
    pub next_start: Nanos,
}

/// What a hold waited for.
#[derive(Clone, Copy)]
enum Awaited {
    /// An index into the episodes.
    Episode(usize),
    Hold(HoldId),
    /// A link that ran full for too short a time to have an episode yet.
    FullLink(QueueId),
    Unseen,
}

pub(super) struct WaitsFor<'a> {
    fabric: &'a Fabric,
    /// By queue, and then in time order.
    holds: IdVec<HoldId, HeldSpell>,
}

/// For each queue, the episodes that have it for a root, in time order.
struct Roots(FxHashMap<QueueId, Vec<(Window, usize)>>);

impl Roots {
    fn of(episodes: &[Episode], is_wanted: impl Fn(&Episode) -> bool) -> Self {
        let mut roots: FxHashMap<QueueId, Vec<(Window, usize)>> = FxHashMap::default();
        for (at, episode) in episodes.iter().enumerate().filter(|(_, episode)| is_wanted(episode)) {
            // The links of a cycle pause each other on and off before it closes.
            let lead = if episode.kind == Kind::Deadlock { EPISODE_GAP * 5 } else { Nanos::ZERO };
            let window = Window::new(episode.window.start - lead, episode.window.end);
            episode.tree.roots().for_each(|root| roots.entry(root).or_default().push((window, at)));
        }
        roots.values_mut().for_each(|list| list.sort_unstable());
        Self(roots)
    }

    /// The one that overlaps `window` most, within `slack` of it. A brief episode does not account for a long hold.
    fn during(&self, queue: QueueId, window: Window, slack: Nanos) -> Option<usize> {
        let near = window.widened(slack).slice(self.0.get(&queue)?, |(own, _)| *own).iter();
        let long_enough = near.filter(|(own, _)| window.len() <= (own.len() + EPISODE_GAP) * 2);
        long_enough.max_by_key(|(own, _)| own.end.min(window.end) - own.start.max(window.start)).map(|(_, at)| *at)
    }
}

/// The episodes whose roots are paused by nothing further on, and those whose roots run full.
struct Sinks<'a> {
    episodes: &'a [Episode],
    pausing: Roots,
    full: Roots,
}

fn holds_of(queue: Queue<'_>) -> Vec<HeldSpell> {
    let paused: Intervals = queue.held.all().iter().map(|span| span.window).chain(queue.maybe_held.iter().copied()).collect();
    let mut holds: Vec<HeldSpell> = Vec::new();
    for &window in paused.iter() {
        match holds.last_mut() {
            Some(last) if window.start - last.window.end <= HOLD_GAP && window.end - last.window.start <= LONGEST_HOLD => {
                last.window.end = window.end;
            }
            last => {
                last.into_iter().for_each(|last| last.next_start = window.start);
                holds.push(HeldSpell { queue: queue.id, window, next_start: Nanos::LATEST });
            }
        }
    }
    holds
}

impl<'a> WaitsFor<'a> {
    pub fn of(fabric: &'a Fabric) -> Self {
        Self { fabric, holds: fabric.queues().flat_map(holds_of).collect() }
    }

    /// The hold of `queue` that overlaps `window` most, or else the last before it, if that ended within `slack`.
    fn hold_during(&self, queue: QueueId, window: Window, slack: Nanos) -> Option<HoldId> {
        let first = self.holds.partition_point(|hold| (hold.queue, hold.window.end) < (queue, window.start - slack));
        let near = self
            .holds
            .iter()
            .enumerate()
            .skip(first)
            .map(|(at, hold)| (hold, at))
            .take_while(|(hold, _)| hold.queue == queue && hold.window.start <= window.end);
        let best = near.max_by_key(|(hold, _)| hold.window.end.min(window.end) - hold.window.start.max(window.start));
        best.map(|(_, at)| HoldId::from_index(at))
    }

    /// The queue in which most bytes from a held link lay meanwhile, and why most of them waited there.
    fn fullest_exit(&self, hold: &HeldSpell) -> Option<(QueueId, WaitCause)> {
        // An XOFF answers what the switch held just before it.
        let window = Window::new(hold.window.start - HOLD_GAP / 4, hold.window.end);
        let mut bytes: BTreeMap<(QueueId, WaitCause), f64> = BTreeMap::new();
        for &exit in &self.fabric.queue(hold.queue).feeds {
            for stay in self.fabric.queue(exit).stays_in(window).filter(|stay| stay.from == hold.queue) {
                let cause = if stay.stood_behind_others() { WaitCause::Busy } else { stay.cause };
                *bytes.entry((exit, cause)).or_default() +=
                    f64::from(stay.wire) * stay.window.cut_to(window).len().share_of(window.len());
            }
        }
        let is_enough = bytes.values().sum::<f64>() >= VISIBLE_BACKLOG;
        bytes.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(exit, _)| exit).filter(|_| is_enough)
    }

    fn by_waits(&self, hold: &HeldSpell, sinks: &Sinks<'_>) -> Option<Awaited> {
        match self.fullest_exit(hold)? {
            (exit, WaitCause::Busy) => {
                Some(sinks.full.during(exit, hold.window, HOLD_GAP).map_or(Awaited::FullLink(exit), Awaited::Episode))
            }
            (exit, WaitCause::Held) => self.hold_during(exit, hold.window, EPISODE_GAP * 5).map(Awaited::Hold),
            (_, WaitCause::Unseen) => None,
        }
    }

    /// Where no packets show it: whatever held up one of the queues that the link feeds, or another exit of that
    /// switch, whose buffer all ports share.
    fn by_time(&self, hold: &HeldSpell, sinks: &Sinks<'_>) -> Option<Awaited> {
        let queue = self.fabric.queue(hold.queue);
        let takes_data = |exit: &QueueId| {
            let feed = self.fabric.queue(*exit).facts().fed_by[&hold.queue];
            feed.has_data && feed.active.widened(EPISODE_GAP).touches(hold.window)
        };
        let exits = queue.direction().head().exits.iter().filter(|exit| **exit != queue.direction_id.opposite());
        let exits = exits.flat_map(|exit| self.fabric.direction(*exit).queues());
        // Each lossless priority has buffers of its own.
        let same_buffer = exits.filter(|exit| exit.priority.zip(queue.priority).is_none_or(|(a, b)| a == b)).map(|exit| exit.id);
        let held_up = |exit: QueueId| {
            let is_sure = |id: &HoldId| !self.fabric.queue(exit).held.touching(self.holds[*id].window).is_empty();
            let paused = self.hold_during(exit, hold.window, EPISODE_GAP / 2).filter(is_sure).map(Awaited::Hold);
            sinks.full.during(exit, hold.window, EPISODE_GAP / 2).map(Awaited::Episode).or(paused)
        };
        let ran_full = |exit: &QueueId| {
            let direction = self.fabric.queue(*exit).direction();
            queue.feeds_directly(*exit)
                && direction.full.covers(Window::at(hold.window.start))
                && hold.window.len() <= LONGEST_HOLD
        };
        let fed = queue.feeds.iter().copied().filter(takes_data);
        fed.clone().chain(same_buffer).find_map(held_up).or_else(|| fed.into_iter().find(ran_full).map(Awaited::FullLink))
    }

    /// Pauses cross the links that were not captured, so with those on both sides, a long episode at the same time will do.
    fn by_coincidence(&self, hold: &HeldSpell, sinks: &Sinks<'_>) -> Option<Awaited> {
        let queue = self.fabric.queue(hold.queue);
        if !queue.feeds.is_empty() && queue.feeds.iter().all(|exit| queue.feeds_directly(*exit)) {
            return None;
        }
        let is_reached_unseen = |root: &&QueueId| {
            let root = self.fabric.queue(**root);
            root.feeders().any(|(feeder, _)| feeder.direction().opposite().tail_id != root.direction().tail_id)
        };
        let at_the_time = [&sinks.pausing, &sinks.full].into_iter().flat_map(|roots| {
            roots.0.keys().filter(is_reached_unseen).filter_map(|root| roots.during(*root, hold.window, EPISODE_GAP / 2))
        });
        let longest = at_the_time.max_by_key(|at| (sinks.episodes[*at].window.len(), *at));
        longest.filter(|at| sinks.episodes[*at].window.len() >= EPISODE_GAP).map(Awaited::Episode)
    }

    fn awaited(&self, hold: &HeldSpell, sinks: &Sinks<'_>) -> Awaited {
        if let Some(own) = sinks.pausing.during(hold.queue, hold.window, Nanos::ZERO) {
            return Awaited::Episode(own);
        }
        if self.fabric.queue(hold.queue).direction().head().is_host {
            return Awaited::Unseen;
        }
        let found = self.by_waits(hold, sinks).or_else(|| self.by_time(hold, sinks)).or_else(|| self.by_coincidence(hold, sinks));
        // A link that merely fell silent proves no queue, as a pause frame does.
        let is_proven = |link: QueueId| {
            let (queue, link) = (self.fabric.queue(hold.queue), self.fabric.queue(link));
            let has_queue = || link.stays_in(hold.window).any(|stay| standing::is_standing(link, stay));
            let accounts_for_it = standing::is_mostly_busy(link, hold.window)
                && link.direction().load_in(&vec![hold.window].into()).is_none_or(|load| load >= HOLDING_LOAD);
            !queue.held.touching(hold.window).is_empty() && accounts_for_it && (!queue.is_inferred() || has_queue())
        };
        match found {
            Some(Awaited::FullLink(link)) if !is_proven(link) => Awaited::Unseen,
            found => found.unwrap_or(Awaited::Unseen),
        }
    }

    /// The last hold of the chain that begins at `start`, and the length of that chain. A cycle ends at its first hold.
    fn follow(awaited: &IdVec<HoldId, Awaited>, start: HoldId) -> (HoldId, usize) {
        let mut chain = vec![start];
        while let Awaited::Hold(next) = awaited[chain[chain.len() - 1]] {
            if let Some(again) = chain.iter().position(|seen| *seen == next) {
                return (chain[again..].iter().copied().min().unwrap_or(next), chain.len());
            }
            chain.push(next);
        }
        (chain[chain.len() - 1], chain.len())
    }

    /// Makes episodes for the ends of chains that have none.
    fn add_missing_roots(&self, awaited: &mut IdVec<HoldId, Awaited>, ends: &[HoldId], episodes: &mut Vec<Episode>) {
        let (mut full, mut unseen): (BTreeMap<QueueId, Vec<Window>>, BTreeMap<QueueId, Vec<Window>>) = Default::default();
        for &end in ends {
            match awaited[end] {
                Awaited::Episode(_) => {}
                Awaited::FullLink(link) => full.entry(link).or_default().push(self.holds[end].window),
                Awaited::Hold(_) | Awaited::Unseen => {
                    unseen.entry(self.holds[end].queue).or_default().push(self.holds[end].window);
                }
            }
        }
        let known = episodes.len();
        for (link, windows) in full {
            let windows = Intervals::joined(windows.into_iter().map(|window| window.widened(HOLD_GAP / 2)), EPISODE_GAP / 2);
            episodes.extend(windows.iter().map(|window| standing::episode(self.fabric, self.fabric.queue(link), *window)));
        }
        let elsewhere: Intervals = episodes[..known].iter().map(Episode::reach).collect();
        for (queue, windows) in unseen {
            episodes.extend(pausers::out_of_sight(self.fabric.queue(queue), &windows.into(), &elsewhere));
        }
        let [full, pausing] =
            [true, false].map(|is_queue| Roots::of(&episodes[known..], |episode| episode.kind.is_queue() == is_queue));
        for &end in ends {
            let HeldSpell { queue, window, .. } = self.holds[end];
            let added = match awaited[end] {
                Awaited::Episode(_) => continue,
                Awaited::FullLink(link) => full.during(link, window, Nanos::ZERO),
                Awaited::Hold(_) | Awaited::Unseen => pausing.during(queue, window, Nanos::ZERO),
            };
            awaited[end] = added.map_or(Awaited::Unseen, |at| Awaited::Episode(known + at));
        }
    }

    /// Gives each hold to the episode at the end of its chain, and grows that one's pause tree.
    pub fn assign_holds(&self, episodes: &mut Vec<Episode>) {
        let [full, pausing] = [true, false].map(|is_queue| Roots::of(episodes, |episode| episode.kind.is_queue() == is_queue));
        let sinks = Sinks { episodes, pausing, full };
        let mut awaited: IdVec<HoldId, Awaited> =
            self.holds.par_iter().with_min_len(64).map(|hold| self.awaited(hold, &sinks)).collect::<Vec<_>>().into();
        let mut chains: Vec<(HoldId, (HoldId, usize))> = self.holds.ids().map(|id| (id, Self::follow(&awaited, id))).collect();
        let ends: Vec<HoldId> = chains.iter().filter(|(id, (end, _))| id == end).map(|(id, _)| *id).collect();
        self.add_missing_roots(&mut awaited, &ends, episodes);
        chains.order_by(|(_, (_, length))| *length);
        for (id, (end, _)) in chains {
            let Awaited::Episode(at) = awaited[end] else { continue };
            let (episode, hold) = (&mut episodes[at], self.holds[id]);
            let cause = if let Awaited::Hold(next) = awaited[id] { self.holds[next].queue } else { episode.tree.root() };
            if !self.fabric.queue(hold.queue).held.touching(hold.window).is_empty() {
                episode.tree.add_behind(hold.queue, cause);
            }
            episode.holds.push(hold);
        }
    }
}
