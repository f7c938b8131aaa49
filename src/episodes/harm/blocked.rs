//! When each flow was blocked, how, and by which episode.

use crate::base::ids::IdVec;
use crate::base::order::Order;
use crate::base::time::{Nanos, Window};
use crate::episodes::thresholds::EPISODE_GAP;
use crate::episodes::waits_for::HeldSpell;
use crate::episodes::{Episode, Incident};
use crate::fabric::{Fabric, FlowId, Queue, QueueId, Stay, WaitCause};
use crate::model::Kind;
use crate::observations::PacketKind;
use std::collections::BTreeSet;

/// A READ request takes no more of the wire than this.
const REQUEST_BYTES: u16 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Blocked {
    /// Its packets waited at a paused port, or behind others at a root.
    Paused,
    Queued,
    /// The first link on which it was seen was paused, so it waited where no tap sees.
    AtItsSender,
    Acks,
    ReadRequests,
    /// The first link of its READ requests was paused.
    AtItsReader,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    pub window: Window,
    pub how: Blocked,
    pub queue: QueueId,
    pub by: Blocker,
}

/// An incident's index, and which of its episodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Blocker {
    incident: usize,
    root: QueueId,
    start: Nanos,
}

impl Blocker {
    fn new(incident: usize, episode: &Episode) -> Self {
        Self { incident, root: episode.tree.root(), start: episode.window.start }
    }
}

/// One flow's blocks.
pub(super) struct FlowBlocks<'a> {
    /// Those of one episode, and those of all.
    pub own: &'a [Block],
    pub all: &'a [Block],
}

pub(super) struct Blocks {
    by_flow: IdVec<FlowId, Vec<Block>>,
    flows_by_incident: Vec<BTreeSet<FlowId>>,
    /// Whether flows count as blocked while their first link is paused.
    with_senders: bool,
}

impl Blocks {
    fn add(&mut self, flow: FlowId, block: Block) {
        let is_same = |last: &&mut Block| (last.by, last.how, last.queue) == (block.by, block.how, block.queue);
        if let Some(last) = self.by_flow[flow].last_mut().filter(is_same).filter(|last| last.window.touches(block.window)) {
            last.window = last.window.hull(block.window);
        } else {
            self.by_flow[flow].push(block);
            self.flows_by_incident[block.by.incident].insert(flow);
        }
    }

    fn add_stay(&mut self, fabric: &Fabric, queue: QueueId, stay: &Stay, by: Blocker) {
        let flow = &fabric.flows[stay.flow];
        let is_read_request =
            stay.kind == PacketKind::Request && stay.wire <= REQUEST_BYTES && flow.fullest().facts.sent.messages.read > 0;
        let (hurt, how) = match stay.kind {
            PacketKind::Answer => (flow.reverse, Blocked::Acks),
            _ if is_read_request => (flow.reverse, Blocked::ReadRequests),
            _ => (Some(flow.id), if stay.cause == WaitCause::Busy { Blocked::Queued } else { Blocked::Paused }),
        };
        hurt.into_iter().for_each(|hurt| self.add(hurt, Block { window: stay.window, how, queue, by }));
    }

    fn add_hold(&mut self, fabric: &Fabric, episode: &Episode, hold: &HeldSpell, by: Blocker) {
        let (queue, leaving) = (fabric.queue(hold.queue), Window::new(hold.window.start, hold.next_start - Nanos(1)));
        let stays = queue.stays_in(leaving).filter(|stay| stay.cause == WaitCause::Held && leaving.contains(stay.window.end));
        stays.for_each(|stay| self.add_stay(fabric, queue.id, stay, by));

        // A queue that ECN contains crowds its switch too, so there a silence is a pause only on a link that surely had some.
        if !self.with_senders || episode.kind.is_queue() && episode.tree.place_of(queue.id).is_none() {
            return;
        }
        let is_alive = |last: Nanos, first: Nanos| first <= hold.window.end && hold.window.start <= last + EPISODE_GAP * 5;
        let unseen_before =
            queue.flows().filter(|(flow, seen)| flow.before(seen).is_none_or(|before| before.facts.ttl - seen.facts.ttl > 1));
        for (flow, _) in unseen_before.filter(|(_, seen)| is_alive(seen.facts.last, seen.facts.first.time)) {
            let paused =
                queue.held.touching(hold.window).iter().map(|span| span.window).chain(queue.maybe_held.within(hold.window));
            for window in paused {
                let block = |how| Block { window, how, queue: queue.id, by };
                flow.has_data.then(|| self.add(flow.id, block(Blocked::AtItsSender)));
                let how = if flow.fullest().facts.sent.messages.read > 0 { Blocked::AtItsReader } else { Blocked::Acks };
                flow.reverse.into_iter().for_each(|reverse| self.add(reverse, block(how)));
            }
        }
    }

    fn add_episode(&mut self, fabric: &Fabric, episode: &Episode, by: Blocker) {
        let own = Some((episode.tree.root(), episode.window)).filter(|_| episode.kind.is_queue());
        for &(queue, window) in own.iter().chain(&episode.side_queues) {
            let stays = fabric.queue(queue).stays_in(window).filter(|stay| stay.cause == WaitCause::Busy);
            stays.for_each(|stay| self.add_stay(fabric, queue, stay, by));
        }
        episode.holds.iter().for_each(|hold| self.add_hold(fabric, episode, hold, by));
    }

    /// A wait on links that were not captured goes to an episode that was spreading pauses then, or whose root it ended at.
    fn add_unseen(&mut self, fabric: &Fabric, queue: Queue<'_>, incidents: &[Incident]) {
        let may_reach = |incident: &Incident| {
            let spreads = !incident.kind.is_queue() || !incident.tree.spread().is_empty();
            !incident.is_slight() && (spreads || incident.tree.place_of(queue.id).is_some())
        };
        let candidates = incidents.iter().enumerate().filter(|(_, incident)| may_reach(incident));
        let mut candidates: Vec<_> =
            candidates.flat_map(|(at, incident)| incident.episodes.iter().map(move |episode| (at, episode))).collect();
        // A root in sight is the likelier cause, unless one out of sight lasted far longer.
        let weight = |episode: &Episode| episode.window.len() / if episode.kind == Kind::Backpressure { 2 } else { 1 };
        candidates.order_by(|(_, episode)| std::cmp::Reverse(weight(episode)));
        candidates.truncate(fabric.knowledge.budgets.examined_episodes);
        for stay in queue.stays.iter().filter(|stay| stay.cause == WaitCause::Unseen) {
            let at_the_time =
                candidates.iter().find(|(_, episode)| stay.window.share_in(episode.window.widened(EPISODE_GAP / 2)) >= 0.5);
            at_the_time.into_iter().for_each(|(at, episode)| self.add_stay(fabric, queue.id, stay, Blocker::new(*at, episode)));
        }
    }

    pub fn find(fabric: &Fabric, incidents: &[Incident]) -> Self {
        // Where no flow is measured, only who was present matters, and a block for each flow and pause would be most of the work.
        let with_senders = incidents.iter().any(|incident| !incident.is_slight() && !super::hides_culprits(incident));
        let flows = if incidents.is_empty() { 0 } else { fabric.flows.len() };
        let mut blocks = Self {
            by_flow: vec![Vec::new(); flows].into(),
            flows_by_incident: vec![BTreeSet::new(); incidents.len()],
            with_senders,
        };
        for (at, incident) in incidents.iter().enumerate() {
            incident
                .examined(fabric)
                .into_iter()
                .for_each(|episode| blocks.add_episode(fabric, episode, Blocker::new(at, episode)));
        }
        for queue in fabric.queues().filter(|queue| queue.stays.iter().any(|stay| stay.cause == WaitCause::Unseen)) {
            blocks.add_unseen(fabric, queue, incidents);
        }
        blocks.by_flow.iter_mut().for_each(|own| own.order_by(|block| (block.by, block.window)));
        blocks
    }

    pub fn flows_of(&self, incident: usize) -> impl Iterator<Item = FlowId> {
        self.flows_by_incident[incident].iter().copied()
    }

    pub fn of(&self, flow: FlowId, incident: usize, episode: &Episode) -> FlowBlocks<'_> {
        let (all, by) = (&self.by_flow[flow][..], Blocker::new(incident, episode));
        let own = &all[all.partition_point(|block| block.by < by)..all.partition_point(|block| block.by <= by)];
        FlowBlocks { own, all }
    }
}
