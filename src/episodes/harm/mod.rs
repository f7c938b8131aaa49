//! Measures, episode by episode, what each flow lost.

mod blocked;
mod service;
mod throughput;
mod window;

use super::thresholds::{SHORTEST_BASELINE, VICTIM_LOSS};
use super::{Episode, Incident};
use crate::base::intervals::Intervals;
use crate::base::time::Nanos;
use crate::fabric::{Fabric, Flow, FlowId, QueueId};
use crate::model::{Harm, Kind};
use blocked::Blocks;
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use throughput::Inquiry;

/// What ties a flow to an episode, with the queue where it was held longest and for how long.
#[derive(Clone, Copy, Debug)]
pub struct Tie {
    pub harm: Harm,
    pub held_at: Option<QueueId>,
    pub stalled: Nanos,
}

/// One flow in one episode. Amounts are bytes of payload.
#[derive(Debug)]
pub struct Measurement {
    pub flow: FlowId,
    pub tie: Tie,
    /// The time that was measured, and the calm time that it is compared with.
    pub during: Intervals,
    pub calm: Intervals,
    /// How long its messages took in that time.
    pub time: Nanos,
    pub expected: f64,
    pub delivered: f64,
    /// What one of the flow's own breaks may account for.
    pub slack: f64,
    /// The part of its loss that another episode of the same time did not cause.
    pub own_part: f64,
}

enum Outcome {
    Untouched,
    Unknown,
    Measured(Measurement),
}

/// What an incident did to the flows that it touched.
#[derive(Default)]
pub struct Harms {
    /// All measurements of each flow that fell short in some episode.
    pub measurements: Vec<Measurement>,
    /// Flows that no episode could measure.
    pub unknown: Vec<FlowId>,
}

impl Measurement {
    /// The time by which its messages were late.
    pub fn lost(&self) -> Nanos {
        self.time.scaled(1.0 - crate::base::ratio(self.delivered, self.expected).unwrap_or(1.0))
    }
}

/// One incident, as flows are measured against it.
struct Case<'a> {
    fabric: &'a Fabric,
    blocks: &'a Blocks,
    /// Its index among the incidents.
    at: usize,
    incident: &'a Incident,
    /// For each episode that is examined.
    inquiries: Vec<Inquiry<'a>>,
}

impl<'a> Case<'a> {
    /// The flows that it blocked, or with a packet or an ACK in any queue that it touched, but for its culprits.
    fn suspects(&self) -> Vec<&'a Flow> {
        let (fabric, incident) = (self.fabric, self.incident);
        let mut queues: FxHashSet<QueueId> = incident.tree.iter().map(|node| node.queue).collect();
        queues.extend(self.inquiries.iter().flat_map(|inquiry| &inquiry.approaches));
        if incident.kind == Kind::Backpressure {
            // With the root out of sight, the ACKs of the opposite direction may be held on a link that is not captured.
            queues.extend(incident.root(fabric).direction().opposite().queues().map(|queue| queue.id));
        }
        let in_queues = queues.into_iter().flat_map(|queue| fabric.queue(queue).flows());
        let both_ways = in_queues.flat_map(|(flow, _)| [Some(flow), fabric.flows.reverse_of(flow)]).flatten();
        let all = both_ways.chain(self.blocks.flows_of(self.at).map(|flow| &fabric.flows[flow]));
        let culprits: FxHashSet<FlowId> = incident.culprits().collect();
        let mut suspects: Vec<FlowId> =
            all.filter(|flow| flow.has_data && !culprits.contains(&flow.id)).map(|flow| flow.id).collect();
        suspects.sort();
        suspects.dedup();
        suspects.into_iter().map(|flow| &fabric.flows[flow]).collect()
    }

    /// By its messages' service times where its packets were kept, and by its throughput elsewhere.
    fn measure(&self, flow: &Flow, inquiry: &Inquiry<'_>) -> Outcome {
        let episode: &Episode = inquiry.episode;
        let is_kept = |seen: &crate::fabric::Sighting| self.fabric.history(seen).is_exact(episode.window);
        if flow.sightings.iter().all(is_kept) {
            service::measure(self.fabric, flow, episode, &self.blocks.of(flow.id, self.at, episode))
        } else {
            inquiry.measure(flow)
        }
    }

    fn harms_of_flow(&self, flow: &Flow) -> Harms {
        let (mut harms, mut is_unknown) = (Harms::default(), false);
        for inquiry in &self.inquiries {
            match self.measure(flow, inquiry) {
                Outcome::Untouched => {}
                Outcome::Unknown => is_unknown = true,
                Outcome::Measured(measurement) => harms.measurements.push(measurement),
            }
        }
        harms.unknown.extend((is_unknown && harms.measurements.is_empty()).then_some(flow.id));
        if harms.measurements.iter().all(|one| one.delivered >= one.expected * (1.0 - VICTIM_LOSS)) {
            harms.measurements.clear();
        }
        harms
    }

    fn harms(&self) -> Harms {
        let (incident, suspects) = (self.incident, self.suspects());
        if hides_culprits(incident) {
            let reach = incident.reach();
            let present = suspects.into_iter().filter(|flow| flow.lives_in(&reach));
            return Harms { unknown: present.map(|flow| flow.id).collect(), ..Harms::default() };
        }
        let by_flow = suspects.into_par_iter().with_min_len(64).map(|flow| self.harms_of_flow(flow));
        by_flow.reduce(Harms::default, |mut all, more| {
            all.measurements.extend(more.measurements);
            all.unknown.extend(more.unknown);
            all
        })
    }
}

/// Whether any flow may be one that feeds an unseen root, or a culprit that a budget hides.
fn hides_culprits(incident: &Incident) -> bool {
    incident.kind == Kind::Backpressure || incident.kind.is_queue() && incident.episodes[0].shares.is_none()
}

/// For each incident in turn.
pub fn measure_harm(fabric: &Fabric, incidents: &[Incident]) -> Vec<Harms> {
    let holes = fabric.points.iter().flat_map(|point| point.holes.iter().chain(point.steps.iter()));
    let (unrecorded, blocks): (Intervals, _) = (holes.copied().collect(), Blocks::find(fabric, incidents));
    let notable = incidents.iter().filter(|incident| !incident.is_slight());
    let any_trouble: Intervals = notable.flat_map(|incident| incident.windows.iter()).chain(unrecorded.iter()).copied().collect();
    // Other incidents spoil a baseline, unless they leave none.
    let leaves_calm = any_trouble.total() * 10 <= fabric.window.len() * 9;
    let harms = |(at, incident): (usize, &Incident)| {
        // A few microseconds of pause shift a flow's packets without costing it anything.
        if incident.is_slight() || incident.windows.total() < SHORTEST_BASELINE / 2 && incident.kind != Kind::Backpressure {
            return Harms::default();
        }
        let own_trouble =
            (!leaves_calm).then(|| incident.windows.iter().chain(unrecorded.iter()).copied().collect::<Intervals>());
        let inquiry = |episode| Inquiry::new(fabric, episode, own_trouble.as_ref().unwrap_or(&any_trouble));
        Case { fabric, blocks: &blocks, at, incident, inquiries: incident.examined(fabric).into_iter().map(inquiry).collect() }
            .harms()
    };
    incidents.par_iter().enumerate().map(harms).collect()
}
