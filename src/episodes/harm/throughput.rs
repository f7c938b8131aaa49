//! Harm where a flow's packets were not kept: what it delivered during an episode, against its calm rate.

use super::{Measurement, Outcome, Tie};
use crate::base::intervals::Intervals;
use crate::base::series::Load;
use crate::base::time::{Nanos, Window};
use crate::episodes::Episode;
use crate::episodes::thresholds::{BASELINE, BASELINE_LENGTHS, BASELINE_PACKETS, EPISODE_GAP, SHORTEST_BASELINE};
use crate::fabric::{Fabric, Flow, FlowId, History, QueueId};
use crate::model::Harm;
use rustc_hash::FxHashSet;

/// One episode, as the flows that it may have hurt are measured against it.
pub(super) struct Inquiry<'a> {
    fabric: &'a Fabric,
    pub episode: &'a Episode,
    /// The queues that culprits take on their way to the root.
    pub approaches: FxHashSet<QueueId>,
    /// Calm time before it, and after it.
    baselines: [Intervals; 2],
}

fn total(history: History<'_>, windows: &Intervals, field: fn(&Load) -> u64) -> f64 {
    windows.iter().map(|window| history.sum(*window, |load| field(load) as f64)).sum()
}

impl<'a> Inquiry<'a> {
    pub fn new(fabric: &'a Fabric, episode: &'a Episode, troubled: &Intervals) -> Self {
        let (Window { start, end }, reach) = (episode.window, (episode.window.len() * BASELINE_LENGTHS).max(BASELINE));
        let before_root = |flow: FlowId| {
            let path = fabric.flows[flow].sightings.iter().map(|sighting| sighting.queue);
            path.take_while(|queue| episode.tree.roots().all(|root| root != *queue))
        };
        Self {
            fabric,
            episode,
            approaches: episode.culprits().iter().flat_map(|share| before_root(share.flow)).collect(),
            baselines: [Window::new(start - reach, start), Window::new(end, end + reach)]
                .map(|side| troubled.gaps_in(side).collect()),
        }
    }

    /// The queue on a direction's path that held it longest. A root's queue holds without a pause.
    fn worst_hop(&self, flow: &Flow) -> Option<(Nanos, QueueId)> {
        let hop = |queue: QueueId| {
            let is_root = self.episode.tree[self.episode.tree.place_of(queue)?].parent.is_none();
            let stalled = self.fabric.queue(queue).held.covered_in(self.episode.window);
            (stalled > Nanos::ZERO || is_root && self.episode.kind.is_queue()).then_some((stalled, queue))
        };
        flow.sightings.iter().filter_map(|sighting| hop(sighting.queue)).max()
    }

    fn tie(&self, flow: &Flow) -> Option<Tie> {
        let held = |harm: Harm, (stalled, queue): (Nanos, QueueId)| Tie { harm, held_at: Some(queue), stalled };
        let beside = |harm: Harm| Tie { harm, held_at: None, stalled: Nanos::ZERO };
        let own = self.worst_hop(flow);
        let shares_a_link = own.is_some() || flow.sightings.iter().any(|sighting| self.approaches.contains(&sighting.queue));
        (own.filter(|(stalled, _)| *stalled > Nanos::ZERO).map(|hop| held(Harm::Paused, hop)))
            .or_else(|| (shares_a_link && flow.lost_in(self.episode.window)).then(|| beside(Harm::Loss)))
            .or_else(|| Some(held(Harm::AcksDelayed, self.worst_hop(self.fabric.flows.reverse_of(flow)?)?)))
            .or_else(|| shares_a_link.then(|| beside(Harm::SharedLink)))
    }

    /// The longest time without a packet at the sender's end, within `window`.
    fn longest_idle(&self, flow: &Flow, window: Window) -> Nanos {
        self.fabric.history(&flow.sightings[0]).longest_idle(window)
    }

    /// A flow that never sends again may have been cut off by a pause that outlasts the capture, rather than done.
    fn life(&self, flow: &Flow) -> Window {
        let (window, end) = (self.episode.window, self.fabric.window.end);
        let is_cut_off = window.end + EPISODE_GAP >= end && {
            let unfinished = flow
                .sightings
                .iter()
                .any(|seen| seen.facts.sent.ends_mid_message || seen.trouble().is_some_and(|t| t.stuck.is_some()));
            let usual_idle = self.longest_idle(flow, Window::new(flow.life.end - BASELINE, flow.life.end)) + Nanos::micros(20);
            window.start - flow.life.end <= if unfinished { EPISODE_GAP } else { usual_idle }
        };
        Window::new(flow.life.start, if is_cut_off { end } else { flow.life.end })
    }

    /// The calm time on one side in which the flow was sending, as far as that was kept finely enough.
    fn baseline(side: &Intervals, life: Window, history: History<'_>) -> Intervals {
        let known: Intervals = side.within(life).flat_map(|window| history.known(window)).collect();
        let first_packet = known.iter().find_map(|window| history.activity(*window).first().map(|bin| bin.window.start));
        first_packet.map_or_else(|| known.clone(), |start| known.within(Window::new(start, Nanos::LATEST)).collect())
    }

    pub fn measure(&self, flow: &Flow) -> Outcome {
        let (window, life) = (self.episode.window, self.life(flow));
        let overlap = window.cut_to(life);
        let Some(tie) = (overlap.len() * 10 >= window.len()).then(|| self.tie(flow)).flatten() else { return Outcome::Untouched };
        // Throughput counts where it is delivered, unless that point saw only a part of the flow.
        let most = flow.fullest().facts.sent.traffic.payload_bytes;
        let sighting =
            flow.sightings.iter().rfind(|seen| seen.facts.sent.traffic.payload_bytes * 4 >= most * 3).unwrap_or(flow.fullest());
        let (history, is_held_up) = (self.fabric.history(sighting), matches!(tie.harm, Harm::Paused | Harm::Loss));
        let recorded = self.fabric.points[sighting.point].holes.gaps_in(overlap);
        let during: Intervals = recorded.flat_map(|part| history.known(part)).collect();

        // A flow that is stopped dead has lost everything, however roughly its earlier rate is known.
        let is_stopped = tie.harm == Harm::Paused && tie.stalled * 10 >= overlap.len() * 9;
        let is_usable = |calm: &Intervals| {
            let packets = total(history, calm, |load| load.packets);
            calm.total() >= SHORTEST_BASELINE && packets >= BASELINE_PACKETS
                || is_stopped && packets > 0.0 && calm.total() > Nanos::ZERO
        };
        let calm = self.baselines.iter().map(|side| Self::baseline(side, life, history)).find(is_usable);
        let Some(calm) = calm.filter(|_| during.total() * 4 >= overlap.len().min(BASELINE * 4)) else {
            // A queue delays a light or steady flow's packets without changing its throughput.
            let is_light = || history.sum(window.widened(BASELINE), |load| load.packets as f64) < BASELINE_PACKETS * 4.0;
            let is_steady = || history.resolves(overlap) && self.longest_idle(flow, overlap) * 20 < overlap.len();
            return if !is_held_up && (is_light() || is_steady()) { Outcome::Untouched } else { Outcome::Unknown };
        };
        let rate = total(history, &calm, |load| load.goodput) / calm.total().float();
        let (expected, delivered) = (rate * during.total().float(), total(history, &during, |load| load.goodput));
        let stall_explains_it = tie.stalled.share_of(overlap.len()) * expected * 2.0 >= expected - delivered;
        let own_break = || calm.iter().map(|window| self.longest_idle(flow, *window)).max().unwrap_or_default();
        let slack = if stall_explains_it { 0.0 } else { rate * own_break().float() };
        Outcome::Measured(Measurement {
            flow: flow.id,
            tie,
            time: during.total(),
            during,
            calm,
            expected,
            delivered,
            slack,
            own_part: 1.0,
        })
    }
}
