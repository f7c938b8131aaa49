//! Pauses with nothing behind them: a host's (`slow_receiver`, `pause_storm`) or `backpressure`.

use super::Episode;
use super::thresholds::{EPISODE_GAP, SHARED_SILENCES, TRIVIAL_PAUSE};
use crate::base::intervals::Intervals;
use crate::base::spans::Span;
use crate::base::time::Nanos;
use crate::fabric::{Fabric, Queue, WaitCause};
use crate::model::{Confidence, Kind};

/// Silence alone must be unlike any sender's own: long, or frequent.
fn telling_silences(queue: Queue<'_>, mut runs: Vec<Span>) -> Vec<Span> {
    let shared: u64 = queue.lane_ids.iter().map(|lane| queue.point().lanes[*lane].shared_silences).sum();
    // A sender that waits out a NAK or a timeout is silent for reasons of its own.
    let recovering = queue.flows().any(|(flow, _)| flow.trouble().is_some_and(|(_, trouble)| trouble.retransmitted > 0));
    let ends_several = queue.flows().filter(|(_, seen)| seen.facts.sent.ends_mid_message).nth(1).is_some();
    let is_witnessed = |silences: u64| !recovering && shared + u64::from(ends_several) >= silences;
    runs.retain(|run| {
        let is_long = run.longest >= EPISODE_GAP;
        let is_dense = run.count >= SHARED_SILENCES && run.covered * 10 >= run.window.len();
        is_long && is_witnessed(1) || is_dense && is_witnessed(SHARED_SILENCES)
    });
    runs
}

/// Those of a queue's runs of stalls that amount to something.
fn substantial(queue: Queue<'_>, runs: Vec<Span>) -> Vec<Span> {
    let least = if queue.is_inferred() { EPISODE_GAP / 4 } else { TRIVIAL_PAUSE };
    let mut runs = if queue.is_inferred() && !queue.direction().is_fed_directly() { telling_silences(queue, runs) } else { runs };
    // A mirror's loss and jitter fake a brief stall now and then.
    runs.retain(|run| !queue.is_inferred() || run.covered >= TRIVIAL_PAUSE * 2);
    if runs.iter().map(|run| run.covered).sum::<Nanos>() >= least { runs } else { Vec::new() }
}

/// How sure it is that the host at a queue's far end is what pauses it.
fn host_confidence(queue: Queue<'_>) -> Option<Confidence> {
    let direction = Some(queue.direction()).filter(|direction| direction.head().is_host)?;
    if queue.is_inferred() {
        // Where mirrors deliver pause frames, packets that never came out may have been routed elsewhere.
        let never_resumed = queue.stays.iter().all(|stay| stay.is_stranded || stay.cause != WaitCause::Held);
        // Silence may be starvation, unless packets were seen to wait.
        let is_shown = direction.is_fed_directly() && !(queue.would_show_pauses() && never_resumed);
        return is_shown.then_some(if queue.may_be_down() { Confidence::Possible } else { Confidence::Likely });
    }
    let by_frames = queue.pauses().filter_map(|(hold, pause)| {
        // Another MAC than the host's is a bridge in between.
        let may_be_the_hosts = !pause.source.is_station() && !direction.tail().is_host;
        if hold.from_station { Some(Confidence::Proven) } else { may_be_the_hosts.then_some(Confidence::Likely) }
    });
    by_frames.min()
}

pub(super) fn hosts(fabric: &Fabric) -> Vec<Episode> {
    let mut episodes = Vec::new();
    for queue in fabric.queues().filter(|queue| !queue.held.is_empty()) {
        let Some(confidence) = host_confidence(queue) else { continue };
        let (storms, others) = queue.held.runs(EPISODE_GAP).into_iter().partition(|run| run.longest >= fabric.policy().storm);
        for (kind, runs) in [(Kind::PauseStorm, storms), (Kind::SlowReceiver, others)] {
            episodes.extend(substantial(queue, runs).iter().map(|run| Episode::new(kind, confidence, &[queue.id], run.window)));
        }
    }
    episodes
}

/// The episodes of a queue's pauses during `unexplained`, for which nothing further on accounts.
pub(super) fn out_of_sight(queue: Queue<'_>, unexplained: &Intervals, elsewhere: &Intervals) -> Vec<Episode> {
    let spans = queue.held.with(unexplained.iter().flat_map(|window| queue.held.touching(*window)).copied());
    // During an episode, links fall silent for want of traffic too.
    let is_silence_alone = queue.is_inferred() && !queue.direction().is_fed_directly();
    let is_starved = |run: &Span| is_silence_alone && run.longest < EPISODE_GAP * 2 && elsewhere.touches(run.window);
    let runs = substantial(queue, spans.runs(EPISODE_GAP).into_iter().filter(|run| !is_starved(run)).collect());
    // Pause frames alone do not tell a host from a switch.
    let is_bare = !queue.direction().has_rdma() && !queue.direction().opposite().has_rdma();
    let has_storm = runs.iter().any(|run| run.longest >= queue.policy().storm);
    let kind = if has_storm && is_bare { Kind::PauseStorm } else { Kind::Backpressure };
    let confidence = if queue.is_inferred() { Confidence::Likely } else { Confidence::Proven };
    runs.iter().map(|run| Episode::new(kind, confidence, &[queue.id], run.window)).collect()
}
