//! How each host's flows take their CNPs, seen on the host's own link.
//!
//! A rate limiter spaces a flow's packets evenly, in the middle of a message and on an idle link. Nothing else does.

use super::pacing::{Gap, Limit, Uplink, gaps};
use crate::base::addr::Addr;
use crate::base::frame::FrameRef;
use crate::base::histogram::Histogram;
use crate::base::time::{Nanos, Window};
use crate::fabric::{Direction, Fabric, Flow, FlowId, PointId, Sighting};
use crate::model::AfterCnp;
use crate::observations::{PacketKind, PacketRecord};
use std::collections::BTreeMap;

/// A pace is this many gaps in a row, of which the slowest is within `EVEN` of the fastest.
const STEADY_GAPS: usize = 4;
const EVEN: f64 = 0.8;
/// Smaller cuts cannot be told from the scatter of the gaps.
const LEAST_CUT: f64 = 0.1;
/// A sender that has not slowed down by then did not do so for this CNP.
const REACTION: Nanos = Nanos::micros(200);
/// Being held by something else for this long does not hide when a cut came.
const HICCUP: Nanos = Nanos::micros(1);
/// A flow has recovered at this share of its rate before the cut.
const RECOVERED: f64 = 0.9;
/// Something slowed a flow if it took this share of the time after a CNP.
const SLOWED_SHARE: f64 = 0.25;

/// A single cut may be too small to see, and is undone within a few timer periods. This many CNPs, this near on average, add up.
const INSISTENT_CNPS: usize = 8;
const INSISTENT_GAP: Nanos = Nanos::micros(120);
const END_OF_RUN: Nanos = Nanos::micros(500);
/// It takes this many more to halve a flow again, as each doubling of the flows that share a link calls for.
const CNPS_PER_HALVING: usize = 12;
/// A sender is at line rate if it fills this share of the time in which it is not paused.
const LINE_RATE: f64 = 0.9;
/// Less unpaused time than this shows no rate, and neither do fewer gaps.
const OPEN_TIME: Nanos = Nanos::micros(30);
const FREE_GAPS: usize = 16;

#[derive(Default)]
pub struct Sender {
    pub cnps: u64,
    /// `None` unless its own link was captured, with time stamps that are true to the wire.
    pub after_cnp: Option<AfterCnp>,
    pub cnp_to_cut: Histogram,
    /// In parts per million of the rate before.
    cut_depths: Histogram,
    pub recoveries: Histogram,
    pub ignoring: Option<Box<Ignoring>>,
}

/// A run of CNPs after which the flows that got them still filled the sender's link.
pub struct Ignoring {
    pub point: PointId,
    pub flows: Vec<FlowId>,
    pub cnps: Vec<FrameRef>,
    pub window: Window,
    /// Of line rate, while nothing else held them during the later half of the run.
    pub load: f64,
}

/// The rate of gaps that are evenly spaced.
fn pace(gaps: &[Gap]) -> Option<f64> {
    let (slowest, fastest) = gaps.iter().map(Gap::rate).fold((1.0, 0.0), |(low, high), rate| (rate.min(low), rate.max(high)));
    let (sending, time): (Nanos, Nanos) =
        (gaps.iter().map(|gap| gap.sending).sum(), gaps.iter().map(|gap| gap.window.len()).sum());
    (slowest >= fastest * EVEN).then(|| sending.share_of(time.max(sending)))
}

/// The gaps that begin in `window`.
fn starting_in(gaps: &[Gap], window: Window) -> &[Gap] {
    window.slice(gaps, |gap| Window::at(gap.window.start))
}

/// What took most of the time in which a flow was not sending, if that was much.
fn hindrance(gaps: &[Gap]) -> Option<Limit> {
    let lost =
        |limit: Limit| -> Nanos { gaps.iter().filter(|gap| gap.limit == limit).map(|gap| gap.window.len() - gap.sending).sum() };
    let worst = [Limit::Pause, Limit::Window, Limit::Application, Limit::Sharing].into_iter().max_by_key(|limit| lost(*limit))?;
    (lost(worst) > gaps.iter().map(|gap| gap.window.len()).sum::<Nanos>().scaled(SLOWED_SHARE)).then_some(worst)
}

impl Sender {
    /// The median share of its rate that a cut took.
    pub fn cut_share(&self) -> Option<f64> {
        self.cut_depths.quantile(0.5).map(|parts| parts as f64 / 1e6)
    }

    /// `cnps` are the times at which the flow's CNPs passed.
    fn take_cnps(&mut self, gaps: &[Gap], cnps: &[Nanos]) {
        let paced: Vec<Gap> = gaps.iter().copied().filter(|gap| gap.limit == Limit::Pace).collect();
        for (at, &cnp) in cnps.iter().enumerate() {
            let since = at.checked_sub(1).map_or(Nanos::EARLIEST, |before| cnps[before]).max(cnp - REACTION);
            let next = cnps.get(at + 1).copied().unwrap_or(Nanos::LATEST);
            let (earlier, soon) = (starting_in(&paced, Window::new(since, cnp)), Window::new(cnp, next.min(cnp + REACTION)));
            let before = earlier.windows(STEADY_GAPS).rev().take(STEADY_GAPS).find_map(pace);
            let mut after = starting_in(&paced, soon).windows(STEADY_GAPS).filter_map(|run| Some((run, pace(run)?))).peekable();
            let has_pace = before.is_some() && after.peek().is_some();
            let cut = before.and_then(|before| after.find(|(_, rate)| *rate <= before * (1.0 - LEAST_CUT)));
            if let Some((before, (run, rate))) = before.zip(cut) {
                self.after_cnp.get_or_insert_default().cut += 1;
                self.cut_depths.add(((1.0 - rate / before) * 1e6) as u64);
                // The cut can be timed only if nothing else held the flow until then.
                let until_then = Window::new(cnp, run[0].window.start);
                let at_its_pace =
                    until_then.slice(&paced, |gap| gap.window).iter().map(|gap| gap.window.cut_to(until_then).len());
                if until_then.len() - at_its_pace.sum::<Nanos>() <= HICCUP {
                    self.cnp_to_cut.add_time(run[0].window.start - cnp);
                }
                let later = starting_in(&paced, Window::new(run[0].window.start, next));
                let back = later.windows(STEADY_GAPS).find(|run| pace(run).is_some_and(|rate| rate >= before * RECOVERED));
                back.into_iter().for_each(|back| self.recoveries.add_time(back[0].window.start - run[0].window.start));
                continue;
            }
            let tally = self.after_cnp.get_or_insert_default();
            *match hindrance(starting_in(gaps, soon)) {
                Some(Limit::Pause) => &mut tally.pause,
                Some(Limit::Window) => &mut tally.window,
                Some(Limit::Application) => &mut tally.application,
                None if has_pace => &mut tally.unchanged,
                _ => &mut tally.unclear,
            } += 1;
        }
    }
}

/// A flow on its sender's link, with the CNPs that were kept there.
struct Warned<'a> {
    flow: &'a Flow,
    seen: &'a Sighting,
    cnps: Vec<&'a PacketRecord>,
    /// Empty unless the time stamps are true to the wire.
    gaps: Vec<Gap>,
}

impl Warned<'_> {
    /// Its share of line rate during `window`, leaving out its waits for pauses, ACKs and other flows.
    /// Those between two messages count, since a NIC may do its pacing there.
    fn free_rate(&self, window: Window) -> Option<f64> {
        let free = || starting_in(&self.gaps, window).iter().filter(|gap| matches!(gap.limit, Limit::Pace | Limit::Application));
        let (sending, time): (Nanos, Nanos) = (free().map(|gap| gap.sending).sum(), free().map(|gap| gap.window.len()).sum());
        (free().count() >= FREE_GAPS).then(|| sending.share_of(time))
    }

    fn runs(&self) -> impl Iterator<Item = &[&PacketRecord]> {
        let is_insistent = |run: &&[&PacketRecord]| {
            run.len() >= INSISTENT_CNPS && run[run.len() - 1].time - run[0].time <= INSISTENT_GAP * (run.len() as i64 - 1)
        };
        [END_OF_RUN, INSISTENT_GAP]
            .into_iter()
            .flat_map(|gap| self.cnps.chunk_by(move |a, b| b.time - a.time <= gap))
            .filter(is_insistent)
    }
}

/// Several queue pairs may each be cut and still fill their link together, so all that count must have had such a run.
fn ignoring(direction: Direction<'_>, warned: &[Warned<'_>]) -> Option<Ignoring> {
    let (fabric, speed) = (direction.fabric(), direction.speed.filter(|_| !direction.is_speed_a_guess)?);
    let judge = |one: &Warned<'_>, run: &[&PacketRecord]| {
        let (whole, late) = [0, run.len() / 2].map(|first| Window::new(run[first].time, run[run.len() - 1].time)).into();
        let is_warned_too = |other: &&Warned<'_>| whole.slice(&other.cnps, |cnp| Window::at(cnp.time)).len() * 2 >= run.len();
        let flows: Vec<&Warned<'_>> = warned.iter().filter(is_warned_too).collect();

        let is_enough = run.len() >= INSISTENT_CNPS + CNPS_PER_HALVING * flows.len().max(1).ilog2() as usize;
        let queue = fabric.queue(one.seen.queue);
        let open = late.len() - if queue.is_inferred() { Nanos::ZERO } else { queue.held.covered_in(late) };
        let sent: f64 = flows.iter().map(|other| fabric.history(other.seen).sum(late, |load| load.wire as f64)).sum();
        let filled =
            Some(speed.time_for(sent as u64).share_of(open)).filter(|_| is_enough && open >= OPEN_TIME.max(late.len() / 10));
        let load = filled.into_iter().chain(one.free_rate(late)).fold(0.0, f64::max);
        (load >= LINE_RATE && direction.point().log.covered().covers(whole)).then(|| Ignoring {
            point: direction.point_id,
            flows: flows.iter().map(|other| other.flow.id).collect(),
            cnps: run.iter().map(|cnp| cnp.frame()).collect(),
            window: whole,
            load: load.min(1.0),
        })
    };
    let mut runs: Vec<_> = warned.iter().flat_map(|one| one.runs().map(move |run| (one, run))).collect();
    runs.sort_by_key(|(_, run)| std::cmp::Reverse(run.len()));
    runs.into_iter().take(INSISTENT_CNPS).find_map(|(one, run)| judge(one, run))
}

pub(super) fn measure(fabric: &Fabric) -> BTreeMap<Addr, Sender> {
    let mut senders: BTreeMap<Addr, Sender> = BTreeMap::new();
    for flow in fabric.flows.with_data().filter(|flow| flow.cnps > 0) {
        senders.entry(flow.key.src).or_default().cnps += flow.cnps;
    }
    // Beyond the first switch, queues and not the sender set the spacing.
    for direction in fabric.directions().filter(|direction| direction.tail().is_host && !direction.point().is_sampled()) {
        let with_cnps = || direction.flows().filter(|(flow, _)| flow.has_data && flow.cnps > 0);
        let Some(sender) = with_cnps().next().and_then(|(first, _)| senders.get_mut(&first.key.src)) else { continue };
        let uplink = direction.point().quality.has_wire_time().then(|| Uplink::of(direction)).flatten();
        let warned = with_cnps().filter_map(|(flow, seen)| {
            let back = fabric.history(direction.answers_to(flow)?).packets_in(Window::ALL);
            let gaps = uplink.as_ref().map(|uplink| gaps(fabric, flow, seen, uplink)).unwrap_or_default();
            Some(Warned { flow, seen, cnps: back.filter(|packet| packet.kind == PacketKind::Cnp).collect(), gaps })
        });
        let warned: Vec<Warned<'_>> = warned.collect();
        for one in warned.iter().filter(|one| !one.gaps.is_empty()) {
            sender.take_cnps(&one.gaps, &one.cnps.iter().map(|cnp| cnp.time).collect::<Vec<_>>());
        }
        // A sender that was seen to cut its rate is not deaf, however fast it recovers.
        let has_cut = sender.after_cnp.is_some_and(|after| after.cut * 10 > after.unchanged);
        sender.ignoring = sender.ignoring.take().or_else(|| ignoring(direction, &warned).map(Box::new)).filter(|_| !has_cut);
    }
    senders
}
