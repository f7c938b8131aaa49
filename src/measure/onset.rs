//! How an incident's queue filled: how fast, when it was first marked, and how much room it had.

use crate::base::addr::Addr;
use crate::base::ratio;
use crate::base::time::{Nanos, Window};
use crate::episodes::Incident;
use crate::episodes::thresholds::EPISODE_GAP;
use crate::fabric::{Fabric, Passage, Queue};
use std::collections::BTreeMap;

/// A queue has begun to fill once it holds this share of what it held at its first pause.
const BEGUN: f64 = 0.1;
/// Senders that were all at work for less than this had no time to settle their shares.
const SHARING: Nanos = Nanos::micros(100);

/// Of the first episode that ended in a pause or a drop.
#[derive(Clone, Copy)]
pub struct Onset {
    /// The depth at the first pause, or at which packets were dropped.
    pub room: u64,
    /// How long it would take to fill that from empty, at the pace at which it did fill.
    pub fill_time: Nanos,
    /// How long before the first pause the queue marked its first packet.
    /// `None` without a mark or a pause, or if a link that was not captured may have been paused sooner.
    pub mark_lead: Option<Nanos>,
    /// The culprits' round trip through an idle fabric, which is the soonest that a mark can slow them.
    pub round_trip: Option<Nanos>,
}

fn round_trip(fabric: &Fabric, incident: &Incident) -> Option<Nanos> {
    let root_jitter = incident.root(fabric).worst_jitter();
    let shortest = |flow: &crate::fabric::Flow| {
        let by_acks = flow.facts().filter_map(|facts| facts.sent.ack_rtt.shortest()).max();
        by_acks.or_else(|| flow.sightings.iter().filter_map(|seen| Some(seen.delays.as_ref()?.shortest * 2)).reduce(|a, b| a + b))
    };
    // A flow that starts into the queue never shows an idle trip, so the quickest stands for all.
    incident.culprits().filter_map(|flow| shortest(&fabric.flows[flow])).filter(|time| *time >= root_jitter).min()
}

/// When the root's switch first paused one of the links that feed the root.
fn first_pause(fabric: &Fabric, incident: &Incident, reach: Window) -> Option<Nanos> {
    let feeders = incident.tree.spread().iter().filter(|node| node.hops == 1).map(|node| fabric.queue(node.queue));
    let starts = feeders.flat_map(|feeder| feeder.facts().held.touching(reach)).map(|span| span.window.start);
    starts.filter(|start| reach.contains(*start)).min()
}

fn at_episode(root: Queue<'_>, incident: &Incident, window: Window) -> Option<Onset> {
    let (fabric, passages) = (root.fabric(), root.passages_in(window.widened(EPISODE_GAP)));
    let paused = first_pause(fabric, incident, Window::new(window.start - EPISODE_GAP / 4, window.end));
    let peak = passages.iter().map(|passage| passage.ahead).max()?;
    let has_drops = incident.lossy.iter().any(|flow| fabric.flows[*flow].lost_in(window.widened(EPISODE_GAP)));
    let filled = || passages.iter().find(|passage| passage.ahead >= peak - peak / 10).filter(|_| has_drops);
    let end = paused.or_else(|| Some(filled()?.window.start))?;
    let before: Vec<&Passage> = passages.iter().filter(|passage| passage.window.start <= end).collect();
    // A pause that came while this queue was nearly empty was another queue's.
    let last = before
        .iter()
        .rev()
        .take(8)
        .max_by_key(|passage| passage.ahead)
        .filter(|last| f64::from(last.ahead) >= f64::from(peak) * BEGUN)?;
    let is_fed_in_sight = |(flow, here): (&crate::fabric::Flow, &crate::fabric::Sighting)| {
        flow.before(here).is_some_and(|seen| seen.facts.ttl - here.facts.ttl <= 1)
    };
    let culprits: Vec<_> = incident.culprits().collect();
    let shows_every_feeder = root.flows().filter(|(flow, _)| culprits.contains(&flow.id)).all(is_fed_in_sight);
    let begun = before.iter().rfind(|passage| f64::from(passage.ahead) <= f64::from(last.ahead) * BEGUN)?;
    let growth = ratio(last.ahead.into(), (last.ahead - begun.ahead).into())?;
    let is_new_mark = |passage: &&Passage| passage.is_marked == Some(true) && passage.window.end >= begun.window.start;
    let mark = passages.iter().find(is_new_mark).map(|passage| passage.window.end);
    Some(Onset {
        room: last.ahead.into(),
        fill_time: (last.window.start - begun.window.start).scaled(growth).max(Nanos(1)),
        mark_lead: paused.zip(mark).filter(|_| shows_every_feeder).map(|(pause, mark)| pause - mark),
        round_trip: round_trip(fabric, incident),
    })
}

impl Onset {
    pub fn of(fabric: &Fabric, incident: &Incident) -> Option<Self> {
        let root = Some(incident.root(fabric)).filter(|_| incident.kind.is_queue())?;
        incident.windows.iter().find_map(|window| at_episode(root, incident, *window))
    }
}

/// Jain's index of the culprit hosts' bytes on the root, while all of them were sending: 1 is an even split.
pub fn fairness(fabric: &Fabric, incident: &Incident) -> Option<f64> {
    let (episode, root) = (incident.examined(fabric).into_iter().next()?, incident.root(fabric));
    let mut by_host: BTreeMap<Addr, Vec<_>> = BTreeMap::new();
    for flow in episode.culprits().iter().filter(|_| incident.kind.is_queue()).map(|share| &fabric.flows[share.flow]) {
        let on_root = flow.sightings.iter().filter(|seen| seen.queue == root.id);
        by_host.entry(flow.key.src).or_default().extend(on_root.map(|seen| fabric.history(seen)));
    }
    by_host.retain(|_, histories| !histories.is_empty());
    let sending = |histories: &Vec<crate::fabric::History<'_>>| {
        histories.iter().flat_map(|history| history.activity(episode.window)).map(|bin| bin.window).reduce(Window::hull)
    };
    let together = by_host.values().filter_map(sending).fold(episode.window, Window::cut_to);
    if by_host.len() < 2 || together.len() < SHARING || !by_host.values().flatten().all(|history| history.resolves(together)) {
        return None;
    }
    let sent = by_host.values().map(|own| own.iter().map(|history| history.sum(together, |load| load.wire as f64)).sum::<f64>());
    ratio(sent.clone().sum::<f64>().powi(2), by_host.len() as f64 * sent.map(|bytes| bytes * bytes).sum::<f64>())
}
