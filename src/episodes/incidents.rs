//! Groups episodes with the same root and like culprits.

use super::shares::count_culprits;
use super::thresholds::{EPISODE_GAP, HARMLESS_QUEUE, INCIDENTS_PER_ROOT, PERIOD_TOLERANCE, REGULAR_SHARE};
use super::{Episode, PauseTree};
use crate::base::addr::Addr;
use crate::base::intervals::Intervals;
use crate::base::median;
use crate::base::order::Order;
use crate::base::time::{Nanos, Window};
use crate::fabric::{Fabric, FlowId, NodeId, Queue, QueueId};
use crate::model::{Confidence, Kind};
use rustc_hash::FxHashSet;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Like episodes, which make one finding.
#[derive(Debug)]
pub struct Incident {
    pub kind: Kind,
    pub confidence: Confidence,
    /// The longest first.
    pub episodes: Vec<Episode>,
    /// Their times. Episodes that parallel links had together count once here.
    pub windows: Intervals,
    pub tree: PauseTree,
    pub lossy: Vec<FlowId>,
    /// Its episodes have only the root in common: that had too many sets of culprits to list each.
    pub is_varied: bool,
}

impl Incident {
    fn new(mut episodes: Vec<Episode>, is_varied: bool) -> Self {
        episodes.order_by(|episode| (Reverse(episode.window.len()), episode.window));
        let mut lossy: Vec<FlowId> = episodes.iter().flat_map(|episode| &episode.lossy).copied().collect();
        lossy.sort_unstable();
        lossy.dedup();
        Self {
            kind: episodes[0].kind,
            confidence: episodes.iter().map(|episode| episode.confidence).fold(Confidence::Possible, Confidence::min),
            windows: episodes.iter().map(|episode| episode.window).collect(),
            tree: PauseTree::merged(episodes.iter().map(|episode| &episode.tree)),
            lossy,
            episodes,
            is_varied,
        }
    }

    pub fn root<'a>(&self, fabric: &'a Fabric) -> Queue<'a> {
        fabric.queue(self.tree.root())
    }

    /// The flows that are culprits of an episode and count for something over all of them.
    pub fn culprits(&self) -> impl Iterator<Item = FlowId> {
        let mut sent: BTreeMap<FlowId, (f64, bool)> = BTreeMap::new();
        for shares in self.episodes.iter().filter_map(|episode| episode.shares.as_ref()) {
            for (rank, share) in shares.flows.iter().enumerate() {
                let (wire, is_blamed) = sent.entry(share.flow).or_default();
                (*wire, *is_blamed) = (*wire + share.wire, *is_blamed || rank < shares.culprits);
            }
        }
        let mut amounts: Vec<f64> = sent.values().map(|(wire, _)| *wire).collect();
        amounts.sort_unstable_by(|a, b| b.total_cmp(a));
        let least = count_culprits(&amounts).checked_sub(1).map_or(0.0, |last| amounts[last]);
        let least = if self.kind.is_queue() && !self.is_varied { least } else { 0.0 };
        sent.into_iter().filter(move |(_, (wire, is_blamed))| *is_blamed && *wire >= least).map(|(flow, _)| flow)
    }

    /// Whether it is a queue too short to be worth a look by itself, which paused nothing and dropped nothing.
    pub fn is_slight(&self) -> bool {
        let is_harmless = self.tree.spread().is_empty() && self.lossy.is_empty();
        self.episodes.iter().all(|episode| episode.is_measured) && is_harmless && self.is_brief()
    }

    /// Whether it was as short and as shallow as the collision of a few messages.
    pub fn is_brief(&self) -> bool {
        let is_shallow = self.episodes.iter().all(|episode| !episode.is_deep);
        self.episodes[0].is_measured && is_shallow && self.windows.total() < HARMLESS_QUEUE
    }

    /// One sender overloads a host's link only by having a faster one, which is no incast.
    fn with_true_kind(mut self, fabric: &Fabric) -> Self {
        let mut senders = self.episodes.iter().flat_map(Episode::culprits).map(|share| fabric.flows[share.flow].key.src);
        let has_one_sender = senders.next().is_some_and(|first| senders.all(|other| other == first));
        if self.kind == Kind::Incast && has_one_sender {
            self.kind = Kind::LinkOverload;
            self.episodes.iter_mut().for_each(|episode| episode.kind = Kind::LinkOverload);
        }
        self
    }

    pub fn hull(&self) -> Window {
        self.windows.hull().unwrap_or_default()
    }

    /// With the time that pauses take to spread and to end.
    pub fn reach(&self) -> Intervals {
        self.windows.widened(EPISODE_GAP)
    }

    /// The time from one episode to the next, if that is regular.
    pub fn period(&self) -> Option<Nanos> {
        let gaps: Vec<Nanos> = self.windows.windows(2).map(|pair| pair[1].start - pair[0].start).collect();
        let usual = median(gaps.iter().copied()).filter(|_| gaps.len() > 1)?;
        let regular = gaps.iter().filter(|gap| (**gap - usual).abs() <= usual.scaled(PERIOD_TOLERANCE)).count();
        (regular as f64 >= gaps.len() as f64 * REGULAR_SHARE).then_some(usual)
    }

    /// Whether a budget may have hidden or fused some of its episodes.
    pub fn may_be_more(&self, fabric: &Fabric) -> bool {
        let root = self.root(fabric);
        if self.kind.is_queue() {
            let dropped = if root.ce.is_empty() { root.point().scan.dropped } else { root.point().scan.dropped_marked };
            dropped + root.ce.dropped() > 0
        } else {
            root.held.dropped() > 0 || root.held.gap() > EPISODE_GAP
        }
    }

    /// The episodes whose victims are measured: those whose packets were kept first, and of those the longest.
    pub fn examined(&self, fabric: &Fabric) -> Vec<&Episode> {
        let mut episodes: Vec<&Episode> = self.episodes.iter().collect();
        episodes.sort_by_cached_key(|episode| !episode.is_zoomed(fabric));
        episodes.truncate(fabric.knowledge.budgets.examined_episodes);
        episodes
    }

    /// How many of those had their packets kept.
    pub fn examined_exactly(&self, fabric: &Fabric) -> usize {
        self.episodes.iter().filter(|episode| episode.is_zoomed(fabric)).take(fabric.knowledge.budgets.examined_episodes).count()
    }
}

/// Whether most of the smaller set of hosts is in the other, so that an episode's short tail stays with it.
fn are_alike(one: &FxHashSet<Addr>, other: &FxHashSet<Addr>) -> bool {
    one == other || one.intersection(other).count() * 2 > one.len().min(other.len())
}

/// The episodes have one root, and the longest come first.
fn split_by_culprits(fabric: &Fabric, episodes: Vec<Episode>) -> Vec<Incident> {
    let (mut groups, mut varied): (Vec<(FxHashSet<Addr>, Vec<Episode>)>, _) = (Vec::new(), Vec::new());
    for episode in episodes {
        let hosts = episode.culprits().iter().map(|share| fabric.flows[share.flow].key.src).collect();
        match groups.iter().position(|(first_hosts, _)| are_alike(first_hosts, &hosts)) {
            Some(at) => groups[at].1.push(episode),
            None if groups.len() < INCIDENTS_PER_ROOT => groups.push((hosts, vec![episode])),
            None => varied.push(episode),
        }
    }
    let varied = Some(varied).filter(|rest| !rest.is_empty()).map(|rest| Incident::new(rest, true));
    groups.into_iter().map(|(_, episodes)| Incident::new(episodes, false)).chain(varied).collect()
}

/// Parallel links out of one switch that are overloaded at the same time are one incident.
fn join_parallel_links(incidents: Vec<Incident>) -> Vec<Incident> {
    let mut joined: Vec<Incident> = Vec::new();
    for incident in incidents {
        let is_twin = |other: &Incident| {
            let together: Nanos = incident.windows.iter().flat_map(|window| other.windows.within(*window)).map(Window::len).sum();
            together * 3 >= incident.windows.total().max(other.windows.total())
        };
        match joined.iter().position(is_twin).map(|at| joined.remove(at)) {
            Some(twin) => {
                let is_varied = twin.is_varied || incident.is_varied;
                joined.push(Incident::new(twin.episodes.into_iter().chain(incident.episodes).collect(), is_varied));
            }
            None => joined.push(incident),
        }
    }
    joined
}

pub(super) fn group(fabric: &Fabric, mut episodes: Vec<Episode>) -> Vec<Incident> {
    episodes.order_by(|episode| (Reverse(episode.window.len()), episode.window));
    let mut by_root: BTreeMap<(Kind, QueueId), Vec<Episode>> = BTreeMap::new();
    for episode in episodes {
        by_root.entry((episode.kind, episode.tree.root())).or_default().push(episode);
    }
    let (mut incidents, mut overloads): (_, BTreeMap<NodeId, Vec<Incident>>) = (Vec::new(), BTreeMap::new());
    for incident in by_root.into_values().flat_map(|episodes| split_by_culprits(fabric, episodes)) {
        match incident.kind {
            Kind::LinkOverload => overloads.entry(incident.root(fabric).direction().tail_id).or_default().push(incident),
            _ => incidents.push(incident.with_true_kind(fabric)),
        }
    }
    incidents.extend(overloads.into_values().flat_map(join_parallel_links));
    incidents
}
