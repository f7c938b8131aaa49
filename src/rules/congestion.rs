//! An incident as a finding: how bad it was, and the frames that show it.

use super::draft::Proof;
use super::slowdown::{RoundTrips, round_trips};
use super::thresholds::{COSTLY, DEEP_QUEUE, LISTED_NOTES};
use super::{Claim, Draft, Shows};
use crate::aggregate::Summed;
use crate::base::addr::Addr;
use crate::base::intervals::Intervals;
use crate::base::median;
use crate::base::order::Order;
use crate::base::rate::BitRate;
use crate::base::time::{Nanos, Window};
use crate::episodes::Incident;
use crate::episodes::thresholds::EPISODE_GAP;
use crate::fabric::{Direction, Fabric, Queue, QueueId, WaitCause};
use crate::model::{Confidence, Kind, Severity};
use std::collections::{BTreeMap, BTreeSet};

pub struct Congestion {
    /// Index into the incidents.
    pub incident: usize,
    /// How long the root was held during the episodes, in all and without a break.
    pub paused: Nanos,
    pub longest_hold: Nanos,
    pub peak: Nanos,
    pub peak_queue: Option<Nanos>,
    pub is_marked: bool,
    /// The links before the root were captured, and show no harm.
    pub is_contained: bool,
    /// The queue was deep enough to pause links whose pause frames the capture would not show.
    pub may_have_paused: bool,
    /// For a storm, the flows that lost packets as it ended.
    pub drops_at_the_end: usize,
    pub beyond: Option<Beyond>,
    pub round_trips: Option<RoundTrips>,
    /// The speed of the links beside a root that is slower than they are.
    pub siblings_speed: Option<BitRate>,
    /// The share of the time in which the root was sending.
    pub load: Option<f64>,
    /// Packets that waited notably at the root: behind others, at a paused link, and on links out of sight.
    pub waited: [usize; 3],
    pub gravity: Gravity,
    pub remedy: Option<super::remedy::Remedy>,
}

/// What decides an incident's severity.
#[derive(Clone, Copy, Default)]
pub enum Gravity {
    StopsALink,
    Drops,
    SpreadAndCost,
    Cost,
    #[default]
    MayHaveSpread,
    Brief,
    FullLinkAlone,
    Contained,
}

/// What one paused link says about the root beyond it.
pub struct Beyond {
    pub stalled_flows: usize,
    pub receivers: usize,
    /// The receiver with most senders, and their number.
    pub fan_in: Option<(Addr, usize)>,
    /// Receivers that sent more CNPs than their flows had marks here.
    pub marked_further_on: BTreeSet<Addr>,
}

/// A switch that holds a link shut for a storm's length is a storm to its neighbour, whoever began it.
pub struct RelayedStorm {
    pub incident: usize,
    pub longest: Nanos,
}

/// The queues that any busy fabric has, as one finding.
pub struct EverydayQueues {
    pub episodes: usize,
    pub links: usize,
    /// The index of the incident with the longest wait, and that wait.
    pub deepest: usize,
    pub longest_wait: Nanos,
}

fn longest_hold(root: Queue<'_>, windows: &Intervals) -> Nanos {
    windows.iter().flat_map(|window| root.held.touching(*window)).map(|span| span.longest).max().unwrap_or_default()
}

fn beyond(root: Queue<'_>, windows: &Intervals) -> Beyond {
    let (mut stalled_flows, mut host_pairs, mut marked_later) = (0, Vec::new(), Vec::new());
    for (flow, _) in root.flows().filter(|(flow, _)| flow.has_data && flow.lives_in(windows)) {
        stalled_flows += 1;
        host_pairs.extend(Some((flow.key.dst, flow.key.src)).filter(|pair| host_pairs.last() != Some(pair)));
        if flow.cnps > 0 && flow.cnps > flow.most(|facts| facts.sent.traffic.ce) {
            marked_later.push(flow.key.dst);
        }
    }
    let mut senders: BTreeMap<Addr, BTreeSet<Addr>> = BTreeMap::new();
    host_pairs.into_iter().for_each(|(receiver, sender)| _ = senders.entry(receiver).or_default().insert(sender));
    let fan_ins = senders.iter().map(|(receiver, senders)| (*receiver, senders.len()));
    Beyond {
        stalled_flows,
        receivers: senders.len(),
        fan_in: fan_ins.max_by_key(|(_, senders)| *senders).filter(|(_, senders)| *senders > 1),
        marked_further_on: marked_later.into_iter().collect(),
    }
}

/// When it was worst, and the longest wait in the root's queue where that was seen.
fn peak(root: Queue<'_>, incident: &Incident) -> (Nanos, Option<Nanos>) {
    let waits = incident.windows.iter().flat_map(|window| root.waits_in(*window));
    if let Some(wait) = waits.max_by_key(|wait| wait.length).filter(|_| incident.kind.is_queue()) {
        return (wait.left, Some(wait.length));
    }
    let signs = if incident.kind.is_queue() { &root.facts().ce } else { &root.facts().held };
    let runs = incident
        .windows
        .iter()
        .flat_map(|window| signs.touching(*window).iter().map(|span| (span.longest, span.count, span.window.cut_to(*window))));
    let worst = runs.max().map_or(incident.episodes[0].window, |(_, _, window)| window);
    (worst.start + worst.len() / 2, None)
}

fn claim(fabric: &Fabric, at: usize, summed: &Summed) -> Congestion {
    let (incident, root) = (&summed.incident, summed.incident.root(fabric));
    let is_harmless = incident.tree.spread().is_empty() && incident.lossy.is_empty();
    let with_its_end = |window: &Window| Window::new(window.start, window.end + window.len());
    let storms = || incident.windows.iter().filter(|_| incident.kind == Kind::PauseStorm).map(with_its_end);
    let lost_in_a_storm = |flow: &crate::fabric::Flow| storms().any(|storm| flow.lost_in(storm));
    let (peak, peak_queue) = peak(root, incident);
    let hides_pauses = root.feeders().any(|(feeder, feed)| feed.has_data && !feeder.would_show_pauses());
    let waited =
        |cause| incident.windows.iter().flat_map(|window| root.stays_in(*window)).filter(|stay| stay.cause == cause).count();
    Congestion {
        incident: at,
        paused: root.held.covered_in_all(&incident.windows),
        longest_hold: longest_hold(root, &incident.windows),
        peak,
        peak_queue,
        is_marked: incident.windows.iter().any(|window| !root.ce.touching(*window).is_empty()),
        is_contained: incident.kind.is_queue() && is_harmless && root.direction().is_fed(),
        may_have_paused: hides_pauses && peak_queue.is_none_or(|wait| wait >= DEEP_QUEUE),
        drops_at_the_end: storms().next().map_or(0, |_| root.flows().filter(|(flow, _)| lost_in_a_storm(flow)).count()),
        beyond: (incident.kind == Kind::Backpressure).then(|| beyond(root, &incident.windows)),
        round_trips: (incident.kind == Kind::Backpressure).then(|| round_trips(root.direction(), &incident.reach())).flatten(),
        siblings_speed: siblings_speed(fabric, root.direction()).filter(|_| incident.kind == Kind::LinkOverload),
        load: root.direction().load_in(&incident.windows),
        waited: [WaitCause::Busy, WaitCause::Held, WaitCause::Unseen].map(waited),
        gravity: Gravity::default(),
        remedy: None,
    }
}

/// The speed of the other links between switches at both ends of a link, if they all agree on a higher one.
fn siblings_speed(fabric: &Fabric, link: Direction<'_>) -> Option<BitRate> {
    let speed = |direction: Direction<'_>| direction.speed.filter(|_| !direction.is_speed_a_guess);
    let usual_at = |end: Direction<'_>| {
        let exits = end.tail().exits.iter().map(|exit| fabric.direction(*exit));
        median(exits.filter(|exit| exit.id != end.id && !exit.head().is_host).filter_map(speed))
    };
    let usual = [link, link.opposite()].into_iter().filter_map(usual_at).min()?;
    (!link.head().is_host && speed(link)? < usual).then_some(usual)
}

fn gravity(fabric: &Fabric, summed: &Summed, claim: &Congestion) -> Gravity {
    let (incident, lost) = (&summed.incident, summed.lost());
    let is_brief = incident.is_brief();
    match incident.kind {
        Kind::Deadlock | Kind::PauseStorm => Gravity::StopsALink,
        _ if !incident.lossy.is_empty() => Gravity::Drops,
        _ if is_brief => Gravity::Brief,
        _ if !claim.is_contained && lost >= COSTLY => Gravity::SpreadAndCost,
        Kind::Backpressure if claim.longest_hold >= fabric.policy().storm => Gravity::StopsALink,
        Kind::Backpressure if claim.paused < EPISODE_GAP / 4 => Gravity::Brief,
        _ if lost >= COSTLY * 2 => Gravity::Cost,
        _ if incident.confidence == Confidence::Possible && !claim.is_marked => Gravity::FullLinkAlone,
        _ if claim.is_contained && !claim.may_have_paused => Gravity::Contained,
        _ => Gravity::MayHaveSpread,
    }
}

impl Gravity {
    fn severity(self) -> Severity {
        match self {
            Self::StopsALink | Self::Drops | Self::SpreadAndCost => Severity::Critical,
            Self::Cost | Self::MayHaveSpread => Severity::Warning,
            Self::Brief | Self::FullLinkAlone | Self::Contained => Severity::Info,
        }
    }
}

/// The frames are from the longest episode that has each.
fn cite(fabric: &Fabric, incident: &Incident, proof: &mut Proof) {
    let (root, episodes) = (incident.root(fabric), || incident.episodes.iter());
    if incident.kind.is_queue() {
        let mark = episodes().find_map(|episode| root.ce.touching(episode.window).first().map(|run| run.frame));
        proof.cite(mark, Shows::FirstMarkOnRoot);
    }
    let paused = if incident.kind.is_queue() { incident.tree.spread() } else { &incident.tree };
    for queue in paused.iter().take(8).map(|node| fabric.queue(node.queue)) {
        let hold = episodes().find_map(|episode| queue.held.touching(episode.reach()).first().map(|span| span.frame));
        let shows = if queue.is_inferred() { Shows::PacketBeforeSilence } else { Shows::XoffThatStops };
        proof.cite(hold, shows(queue.direction_id));
    }
    let on_root = |queue: QueueId| incident.tree.roots().any(|root| root == queue);
    for share in incident.episodes[0].culprits().iter().take(4) {
        let first_ever =
            || fabric.flows[share.flow].sightings.iter().find(|seen| on_root(seen.queue)).map(|seen| seen.facts.opening());
        proof.cite(share.first.or_else(first_ever), Shows::CulpritOnRoot);
    }
}

fn finding(fabric: &Fabric, at: usize, summed: &Summed) -> Draft {
    let (incident, claim, root) = (&summed.incident, claim(fabric, at, summed), summed.incident.root(fabric).direction());
    let mut proof = Proof {
        point: Some(root.point_id),
        host: root.head().address.filter(|_| incident.kind != Kind::Backpressure),
        window: Some(incident.hull()),
        cost: Some(if incident.kind.is_queue() { incident.windows.total() } else { claim.paused }),
        ..Proof::default()
    };
    cite(fabric, incident, &mut proof);
    let gravity = gravity(fabric, summed, &claim);
    let draft =
        proof.shows(incident.kind, gravity.severity(), incident.confidence, Claim::Congestion(Congestion { gravity, ..claim }));
    Draft { count: incident.windows.len() as u64, period: incident.period(), ..draft }
}

fn relayed_storm(fabric: &Fabric, incidents: &[Summed], at: usize) -> Option<Draft> {
    let incident = &incidents[at].incident;
    let root = Some(incident.root(fabric)).filter(|root| incident.kind == Kind::Backpressure && !root.is_inferred())?;
    let is_its_source = |other: &Summed| {
        matches!(other.incident.kind, Kind::PauseStorm | Kind::Deadlock) && incident.windows.touches(other.incident.hull())
    };
    let longest = Some(longest_hold(root, &incident.windows));
    let longest = longest.filter(|longest| *longest >= fabric.policy().storm && !incidents.iter().any(is_its_source))?;
    let mut proof = Proof { point: Some(root.direction().point_id), ..Proof::default() };
    for storm in
        root.held.all().iter().filter(|span| span.longest >= fabric.policy().storm && incident.windows.touches(span.window))
    {
        proof.span(storm.window);
        proof.add_cost(storm.covered);
        proof.cite([storm.frame], Shows::XoffOfStorm);
    }
    Some(proof.shows(
        Kind::PauseStorm,
        Severity::Critical,
        Confidence::Proven,
        Claim::RelayedStorm(RelayedStorm { incident: at, longest }),
    ))
}

fn everyday_queues(fabric: &Fabric, incidents: &[Summed], folded: &[usize]) -> Option<Draft> {
    let incident = |at: usize| &incidents[at].incident;
    let wait = |at: &usize| (peak(incident(*at).root(fabric), incident(*at)).1.unwrap_or_default(), *at);
    let (longest_wait, deepest) = folded.iter().map(wait).max()?;
    let links: BTreeSet<QueueId> = folded.iter().flat_map(|at| incident(*at).tree.roots()).collect();
    let episodes = folded.iter().map(|at| incident(*at).episodes.len()).sum();
    let point = Some(incident(deepest).root(fabric).direction().point_id);
    let mut proof = Proof { point, window: Some(incident(deepest).hull()), ..Proof::default() };
    cite(fabric, incident(deepest), &mut proof);
    let claim = Claim::EverydayQueues(EverydayQueues { episodes, links: links.len(), deepest, longest_wait });
    Some(Draft {
        count: episodes as u64,
        ..proof.shows(incident(deepest).kind, Severity::Info, incident(deepest).confidence, claim)
    })
}

pub(super) fn findings(fabric: &Fabric, incidents: &[Summed]) -> Vec<Draft> {
    let mut drafts: Vec<(usize, Draft)> =
        incidents.iter().enumerate().map(|(at, summed)| (at, finding(fabric, at, summed))).collect();
    drafts.order_by(|(at, draft)| std::cmp::Reverse(incidents[*at].lost() + draft.proof.cost.unwrap_or_default()));
    let (mut notes, mut folded) = (0, Vec::new());
    drafts.retain(|(at, draft)| {
        let incident = &incidents[*at].incident;
        let is_note = draft.severity == Severity::Info && incident.episodes[0].is_measured;
        let is_everyday = is_note && (incident.is_brief() || notes == LISTED_NOTES);
        notes += usize::from(is_note && !is_everyday);
        folded.extend(is_everyday.then_some(*at));
        !is_everyday
    });
    let relayed = (0..incidents.len()).filter_map(|at| relayed_storm(fabric, incidents, at));
    drafts.into_iter().map(|(_, draft)| draft).chain(relayed).chain(everyday_queues(fabric, incidents, &folded)).collect()
}
