//! `incast` and `link_overload`: a link that runs full, is not paused, and has a queue behind it.
//!
//! Where the packets' waits were not measured one by one, marks, samples and the pauses of its feeders must show that queue.

use super::shares::Shares;
use super::thresholds::{
    BACKLOG_SHARE, BRIEF_QUEUE, EPISODE_GAP, EXCHANGE_LOAD, HARMLESS_QUEUE, HIDING_CAPTURE_LOSS, NEW_MARK_SHARE, QUEUE_WAIT,
    ROOT_PAUSED_SHARE, WAIT_SAMPLES,
};
use super::{Episode, standing};
use crate::base::intervals::Intervals;
use crate::base::spans::Spans;
use crate::base::time::{Nanos, Window};
use crate::fabric::{Fabric, Flow, FlowId, Queue, Sighting, Wait};
use crate::model::{Confidence, Kind};
use rayon::prelude::*;

/// What holds for all episodes of one queue.
struct Candidate<'a> {
    fabric: &'a Fabric,
    queue: Queue<'a>,
    to_host: bool,
    /// The capture would show the link as full if it were.
    shows_load: bool,
    /// No link before it was captured.
    is_alone: bool,
    /// Its flows that ever lost a packet on the way to it.
    lossy: Vec<&'a Flow>,
}

impl<'a> Candidate<'a> {
    fn new(fabric: &'a Fabric, queue: Queue<'a>) -> Self {
        let (direction, point) = (queue.direction(), queue.point());
        // What a hole lacks is missing from no episode outside it.
        let unrecorded = point.holes.total().share_of(point.window.unwrap_or_default().len());
        let misses_much = direction.missed_share > HIDING_CAPTURE_LOSS + unrecorded * 1.5 && direction.full.is_empty();
        Self {
            fabric,
            queue,
            to_host: direction.head().is_host,
            shows_load: direction.speed.is_some() && !direction.is_speed_a_guess && !point.is_sampled() && !misses_much,
            is_alone: !direction.is_fed(),
            lossy: queue.flows().filter(|(flow, seen)| flow.lost_just_before(seen)).map(|(flow, _)| flow).collect(),
        }
    }

    /// The waits that ended during `window`, unless the stamps are too coarse to tell a queue by them.
    fn waits_in(&self, window: Window) -> &'a [Wait] {
        if self.queue.point().jitter < QUEUE_WAIT * 2 { self.queue.waits_in(window) } else { &[] }
    }

    /// The pauses of the queues that feed it, where frames prove them.
    fn feeder_pauses(&self) -> impl Iterator<Item = &'a Spans> {
        let feeders = self.queue.feeders().filter(|(feeder, feed)| feed.has_data && !feeder.is_inferred());
        feeders.map(|(feeder, _)| &feeder.facts().held)
    }

    /// When something pointed to a queue: a wait, a mark, or a pause of its feeders.
    fn symptoms(&self) -> Intervals {
        let waits = self.waits_in(Window::ALL).iter().filter(|wait| wait.length >= QUEUE_WAIT).map(|wait| wait.window());
        let spans = self.feeder_pauses().chain([&self.queue.facts().ce]).flat_map(Spans::all).map(|span| span.window);
        Intervals::joined(waits.chain(spans), EPISODE_GAP / 4)
    }

    /// With ECN off and no link before it in sight, a queue shows only as a link that stays full.
    fn has_no_symptoms_to_show(&self) -> bool {
        self.is_alone && self.queue.direction().queues().all(|queue| queue.ce.is_empty())
    }

    fn windows(&self) -> Intervals {
        let full = &self.queue.direction().facts().full;
        if self.has_no_symptoms_to_show() {
            return full.clone();
        }
        let symptoms = self.symptoms();
        if !self.shows_load {
            return Intervals::joined(symptoms.iter().copied(), EPISODE_GAP);
        }
        // A link may run full for good; the episode is the part with symptoms.
        let parts = full.iter().flat_map(|spell| {
            let inside = Intervals::joined(symptoms.within(*spell), EPISODE_GAP);
            let fills_spell = !inside.is_empty() && inside.total() * 2 + BRIEF_QUEUE >= spell.len();
            if fills_spell { vec![*spell] } else { inside.to_vec() }
        });
        Intervals::joined(parts, EPISODE_GAP / 2)
    }

    fn is_paused(&self, window: Window) -> bool {
        // With nothing captured beyond, a full spell between pauses may be only their backlog.
        let is_blind = self.queue.feeds.is_empty() && !self.to_host;
        let (around, limit) =
            if is_blind { (window.widened(EPISODE_GAP), ROOT_PAUSED_SHARE / 4.0) } else { (window, ROOT_PAUSED_SHARE) };
        let just_before = self.queue.held.touching(Window::new(window.start - EPISODE_GAP, window.start));
        let is_backlog = just_before.iter().any(|span| span.longest.scaled(BACKLOG_SHARE) > window.len());
        is_backlog || self.queue.held.covered_in(around).share_of(around.len()) > limit
    }

    /// A queue that holds packets sends at line rate unless it is paused, with or without a frame to show that.
    fn idles_with_backlog(&self, window: Window) -> bool {
        let waits = self.waits_in(window).iter().filter(|wait| wait.length >= QUEUE_WAIT);
        let backlog: Intervals = waits.map(|wait| wait.window().cut_to(window)).collect();
        let idle: Nanos =
            backlog.iter().flat_map(|part| self.queue.direction().facts().full.gaps_in(*part)).map(Window::len).sum();
        self.shows_load && self.queue.is_inferred() && idle.share_of(backlog.total()) > ROOT_PAUSED_SHARE
    }

    /// Whether its packets were seen to queue. `None` if too few were matched to rule that out.
    fn waited(&self, window: Window) -> Option<bool> {
        let waits = self.waits_in(window);
        let queued = waits.iter().filter(|wait| wait.length >= QUEUE_WAIT / 2).count() * 4 > waits.len();
        // The packets that were kept may all be from its onset or its end, when no queue stands yet.
        let middle = self.waits_in(window.widened(Nanos::ZERO - window.len() / 3));
        (queued || waits.len() >= WAIT_SAMPLES && middle.len() * 6 >= waits.len()).then_some(queued)
    }

    /// A flow's marks here, and those that its packets brought with them.
    fn marks(&self, flow: &Flow, here: &Sighting, reach: Window) -> (f64, f64) {
        let count = |seen: &Sighting| self.fabric.history(seen).sum(reach, |load| load.ce.into());
        let own = count(here);
        let brought = match flow.before(here).filter(|before| before.facts.sent.traffic.ce > 0) {
            None => 0.0,
            Some(before) if [before, here].iter().all(|seen| self.fabric.history(seen).resolves(reach)) => count(before),
            Some(before) => own * before.facts.sent.traffic.ce as f64 / here.facts.sent.traffic.ce.max(1) as f64,
        };
        (own, brought.min(own))
    }

    /// Whether this queue marked packets, as opposed to passing marks on.
    fn marked(&self, window: Window, shares: Option<&Shares>) -> bool {
        let (reach, point) = (window.widened(EPISODE_GAP), self.queue.direction().point_id);
        if self.queue.ce.touching(reach).is_empty() {
            return false;
        }
        if self.is_alone {
            return true;
        }
        let flows: Vec<&Flow> = match shares {
            Some(shares) => shares.flows.iter().map(|share| &self.fabric.flows[share.flow]).collect(),
            None => self.queue.flows().map(|(flow, _)| flow).collect(),
        };
        let marks = flows.into_iter().filter_map(|flow| Some(self.marks(flow, flow.at(point)?, reach)));
        let (all, brought) = marks.fold((0.0, 0.0), |sums, marks| (sums.0 + marks.0, sums.1 + marks.1));
        all > 0.0 && all - brought >= all * NEW_MARK_SHARE
    }

    fn has_several_senders(&self, window: Window, shares: Option<&Shares>) -> bool {
        let mut senders: Vec<_> = match shares {
            Some(shares) => shares.flows.iter().map(|share| self.fabric.flows[share.flow].key.src).collect(),
            None => self
                .queue
                .flows()
                .filter(|(flow, _)| flow.has_data && flow.life.touches(window))
                .map(|(flow, _)| flow.key.src)
                .collect(),
        };
        senders.dedup();
        senders.len() > 1
    }

    fn is_measured(&self, window: Window) -> bool {
        let has_kept = |queue: Queue<'_>| queue.point().log.covered().covers(window);
        let kept_all = || has_kept(self.queue) && self.queue.feeders().all(|(feeder, _)| has_kept(feeder));

        self.queue.direction().speed.is_some() && self.waits_in(window).len() >= WAIT_SAMPLES && kept_all()
    }

    fn episode(&self, window: Window) -> Option<Episode> {
        let waited = self.waited(window);

        if window.len() < BRIEF_QUEUE
            || self.is_measured(window)
            || waited == Some(false)
            || self.is_paused(window)
            || self.idles_with_backlog(window)
        {
            return None;
        }
        let (waited, shares) = (waited == Some(true), Shares::of(self.fabric, self.queue, window));
        let marked = self.marked(window, shares.as_ref());
        let paused_feeders = self.feeder_pauses().any(|pauses| pauses.covered_in(window) > Nanos::ZERO);
        let lossy: Vec<FlowId> = self.lossy.iter().filter(|flow| flow.lost_in(window)).map(|flow| flow.id).collect();
        let harmful = marked || paused_feeders || !lossy.is_empty();

        // A link that several priorities fill is the episode of the one that sent most.
        let sent = |shares: &Shares| shares.flows.iter().map(|share| share.wire).sum::<f64>();
        let is_minor_class = shares.as_ref().is_some_and(|shares| sent(shares) * 2.0 < shares.total);
        // The hosts of a collective fill their links both ways, and need no queue for that.
        let is_exchange =
            self.queue.direction().opposite().load_in(&vec![window].into()).is_some_and(|load| load >= EXCHANGE_LOAD);
        let has_queue = marked || paused_feeders || waited || self.is_alone && !is_minor_class && (harmful || !is_exchange);
        // One sender cannot be told from a flow that simply runs at line rate, unless its wait was seen.
        let has_contention = waited || self.has_several_senders(window, shares.as_ref()) && (self.shows_load || self.to_host);
        // A full link between switches that hurt nobody is a link doing its job.
        let lasts = harmful || window.len() >= HARMLESS_QUEUE * if self.to_host { 1 } else { 3 };
        let has_senders = shares.as_ref().is_none_or(|shares| !shares.flows.is_empty());
        if !(has_queue && has_contention && lasts && has_senders) {
            return None;
        }
        let confidence = match (self.shows_load, waited || marked && self.to_host) {
            (true, true) => Confidence::Proven,
            (true, false) if harmful || self.to_host => Confidence::Likely,
            (false, _) if waited => Confidence::Likely,
            _ => Confidence::Possible,
        };
        let kind = if self.to_host { Kind::Incast } else { Kind::LinkOverload };
        Some(Episode { shares, lossy, ..Episode::new(kind, confidence, &[self.queue.id], window) })
    }
}

pub(super) fn find(fabric: &Fabric) -> Vec<Episode> {
    let may_queue = |queue: &Queue<'_>| !queue.direction().tail().is_host && queue.flows().any(|(flow, _)| flow.has_data);
    let episodes = |queue: Queue<'_>| {
        let candidate = Candidate::new(fabric, queue);
        let mut episodes: Vec<Episode> = candidate.windows().iter().filter_map(|window| candidate.episode(*window)).collect();
        // The packets of a long episode may have been kept only at its ends.
        let taken: Intervals = episodes.iter().map(|episode| episode.window).collect();
        let measured = standing::windows(queue).into_iter().filter(|window| !taken.touches(*window));
        episodes.extend(measured.map(|window| standing::episode(fabric, queue, window)));
        episodes
    };
    fabric.queues().filter(may_queue).collect::<Vec<_>>().into_par_iter().flat_map_iter(episodes).collect()
}
