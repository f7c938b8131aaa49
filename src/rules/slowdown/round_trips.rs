//! Round trips that soared.

use super::{Sign, draft, is_explained};
use crate::base::intervals::Intervals;
use crate::base::ratio;
use crate::base::spans::{Span, Spans};
use crate::base::time::{Nanos, Window};
use crate::episodes::thresholds::{BASELINE, EPISODE_GAP};
use crate::fabric::{Direction, Fabric, Flow, Sighting};
use crate::observations::is_slow_trip;
use crate::rules::thresholds::{COLLAPSE, HARDWARE_ROUND_TRIP, LASTING_SLOWDOWN, SLOW_TRIPS, SOARING_ROUND_TRIP};
use crate::rules::{Draft, Shows};
use std::collections::BTreeSet;

/// How the round trips of a direction's flows rose during some time.
#[derive(Clone, Copy)]
pub struct RoundTrips {
    pub usual: Nanos,
    pub longest: Nanos,
}

/// The flows of a direction that had a slow round trip, and were sending during `windows`.
fn slowed<'a>(direction: Direction<'a>, windows: &Intervals) -> Vec<(&'a Flow, &'a Sighting)> {
    let was_slow = |seen: &Sighting| {
        let trips = &seen.facts.sent.ack_rtt;
        trips.longest().zip(trips.shortest()).is_some_and(|(longest, shortest)| is_slow_trip(longest, shortest))
    };
    direction.flows().filter(|(flow, seen)| was_slow(seen) && flow.lives_in(windows)).collect()
}

/// The ACKs come back on the opposite direction, or on other links where a switch mirrors only what it receives.
fn slow_runs(direction: Direction<'_>) -> Vec<Span> {
    let mut lanes: BTreeSet<usize> = direction.opposite().lane_ids.iter().copied().collect();
    if !direction.opposite().has_rdma() {
        let answers = direction.flows().filter_map(|(flow, _)| direction.answers_to(flow));
        lanes.extend(answers.map(|seen| seen.facts.lane as usize));
    }
    Spans::merged(lanes.iter().map(|lane| &direction.point().lanes[*lane].slow_trips)).runs(EPISODE_GAP)
}

pub fn round_trips(direction: Direction<'_>, windows: &Intervals) -> Option<RoundTrips> {
    let longest = slow_runs(direction).into_iter().filter(|run| windows.touches(run.window)).map(|run| run.longest).max()?;
    let calm = slowed(direction, windows).into_iter().filter_map(|(_, seen)| seen.facts.sent.ack_rtt.time_at(0.1));
    Some(RoundTrips { usual: crate::base::median(calm)?, longest })
}

fn throughput_kept(fabric: &Fabric, flows: &[(&Flow, &Sighting)], during: Window) -> Option<f64> {
    let before = Window::new(during.start - BASELINE, during.start).cut_to(fabric.window);
    let rate = |window: Window| {
        let histories = flows.iter().map(|(_, seen)| fabric.history(seen));
        let sums = histories.map(|history| history.resolves(window).then(|| history.sum(window, |load| load.goodput as f64)));
        ratio(sums.sum::<Option<f64>>()?, window.len().float())
    };
    ratio(rate(during)?, rate(before)?)
}

pub(super) fn on_direction(fabric: &Fabric, direction: Direction<'_>, explained: &Intervals) -> Option<Draft> {
    let is_unexplained = |run: &Span| !is_explained(direction, explained, run.window);
    let mut runs = slow_runs(direction);
    runs.retain(|run| run.count >= SLOW_TRIPS && run.covered >= LASTING_SLOWDOWN && is_unexplained(run));
    let worst = *runs.iter().max_by_key(|run| run.covered)?;
    let windows: Intervals = runs.iter().map(|run| run.window).collect();
    let (flows, round_trips) = (slowed(direction, &windows), round_trips(direction, &windows)?);
    let kept = throughput_kept(fabric, &flows, worst.window);
    let hurts = kept.is_some_and(|kept| kept < COLLAPSE) || round_trips.longest >= SOARING_ROUND_TRIP;
    // Software end points answer when they are scheduled, so their round trips say little about the fabric.
    if !hurts || round_trips.usual > HARDWARE_ROUND_TRIP || direction.point().quality.bunched && kept.is_none() {
        return None;
    }
    let cnps = direction.opposite().activity(worst.window).iter().map(|bin| bin.load.cnps).sum::<u32>();
    let sign = Sign::RoundTrips { round_trips, kept, is_throttled: cnps > 0 };
    let mut draft = draft(direction, &windows, flows.iter().map(|(flow, _)| flow.id).collect(), sign);
    draft.proof.cite([worst.frame].into_iter().chain(runs.iter().map(|run| run.frame)), Shows::LateAck);
    Some(draft)
}
