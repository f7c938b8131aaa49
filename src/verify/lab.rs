//! What a lab wants measured besides pass and fail.

use crate::base::histogram::Histogram;
use crate::base::intervals::Intervals;
use crate::base::series::sum_in;
use crate::base::time::Nanos;
use crate::diagnosis::Diagnosis;
use crate::episodes::Incident;
use crate::fabric::{Direction, Fabric, Queue, WaitCause};
use crate::measure::Backlogs;
use crate::model::{ClassShare, Distribution, Lab, PauseResponse};
use crate::observations::LaneFacts;
use crate::rules::settings::obedience;
use std::collections::{BTreeMap, BTreeSet};

/// A scheduler needs this long to show its weights.
const SCHEDULING: Nanos = Nanos::micros(100);

/// By the marks on the root link, where no link into its switch tells which of them are its own.
fn marks_before_pauses(fabric: &Fabric, incident: &Incident) -> Option<Nanos> {
    let first = *incident.reach().first().filter(|_| fabric.shows_pause_frames)?;
    let mark = incident.root(fabric).ce.touching(first).first()?.window.start;
    let pauses = incident.tree.spread().iter().filter_map(|node| fabric.queue(node.queue).facts().held.touching(first).first());
    Some(pauses.map(|span| span.window.start).min()? - mark)
}

/// A class that wants less than its weight gets less, so its share counts only while its own packets queue.
fn backlogged_share(queue: Queue<'_>) -> Option<f64> {
    let waiting: Intervals =
        queue.stays.iter().filter(|stay| stay.is_adjacent && stay.cause == WaitCause::Busy).map(|stay| stay.window).collect();
    let unpaused = || waiting.iter().filter(|window| queue.held.touching(**window).is_empty());
    let (time, direction): (Nanos, _) = (unpaused().map(|window| window.len()).sum(), queue.direction());
    let own = unpaused().flat_map(|window| direction.packets_in(*window)).filter(|packet| queue.has_lane(packet.lane.into()));
    let sending = direction.speed?.time_for(own.map(|packet| u64::from(packet.wire)).sum());
    (time >= SCHEDULING).then(|| sending.share_of(time).min(1.0))
}

/// ETS decides shares only while a link is full and several classes want it.
fn class_shares(fabric: &Fabric, direction: Direction<'_>) -> Vec<ClassShare> {
    let (point, policy, mut bytes) = (direction.point(), fabric.policy(), BTreeMap::<u8, f64>::new());
    for lane in direction.lanes() {
        let while_full = direction.full.iter().map(|spell| sum_in(&lane.bins, *spell, |load| load.wire as f64));
        *bytes.entry(lane.key.priority(policy)).or_default() += while_full.sum::<f64>();
    }
    let total: f64 = bytes.values().sum();
    bytes.retain(|_, bytes| *bytes >= total / 100.0);
    let advertised = point.neighbours.iter().find_map(|end| end.dcbx.ets);
    let share = |(&priority, bytes): (&u8, &f64)| {
        let class = advertised.and_then(|ets| ets.class_of_priority.get(usize::from(priority)).copied());
        let from_dcbx = advertised.zip(class).and_then(|(ets, class)| ets.percent_of_class.get(usize::from(class)).copied());
        let ets_percent = policy.ets_percent.get(&priority).copied().or(from_dcbx);
        ClassShare {
            point: point.name.clone(),
            from: direction.tail().name.clone(),
            priority,
            share: bytes / total,
            backlogged_share: direction.queues().find(|queue| queue.priority == Some(priority)).and_then(backlogged_share),
            ets_percent,
        }
    };
    bytes.iter().filter(|(priority, _)| bytes.len() > 1 || policy.ets_percent.contains_key(priority)).map(share).collect()
}

fn foreign_bytes(fabric: &Fabric) -> u64 {
    let paused =
        fabric.points.iter().flat_map(|point| &point.pauses).filter(|pause| pause.xoff.any()).filter_map(|pause| pause.priority);
    let lossless: BTreeSet<u8> = fabric.policy().lossless_priorities.iter().copied().chain(paused).collect();
    let is_foreign = |lane: &&LaneFacts| !lane.key.rdma && lossless.contains(&lane.key.priority(fabric.policy()));
    let bytes = |lanes: &[LaneFacts]| lanes.iter().filter(is_foreign).flat_map(|lane| &lane.bins).map(|bin| bin.load.wire).sum();
    fabric.points.iter().map(|point| bytes(&point.lanes)).max().unwrap_or(0)
}

pub fn measure(fabric: &Fabric, diagnosis: &Diagnosis<'_>) -> Lab {
    let responses = obedience(fabric).filter(|one| one.pause.xoff.any() && !one.hold.lanes.is_empty()).map(|one| {
        let point = one.direction.point();
        let timed = point.quality.has_wire_time() && one.limit.is_some();
        let paused = one.direction.queues().find(|queue| queue.pauses().any(|(hold, _)| std::ptr::eq(hold, one.hold)));
        let backlogs = paused.map(|queue| Backlogs::of(queue, one.pause)).unwrap_or_default();
        PauseResponse {
            point: point.name.clone(),
            source_mac: one.pause.source.to_string(),
            priority: one.pause.priority,
            slowest_ns: timed.then(|| one.slowest_response().unwrap_or_default()),
            allowed_ns: point.allowed_response(),
            headroom_bytes: timed.then_some(one.headroom),
            xoff_backlog_bytes: Distribution::of(&backlogs.at_xoff),
            xon_backlog_bytes: Distribution::of(&backlogs.at_xon),
        }
    });
    let cuts: Histogram = diagnosis.measured.senders.values().map(|sender| &sender.cnp_to_cut).collect();
    let mut queues = diagnosis.incidents().filter(|(finding, _)| finding.kind.is_queue());
    let lead = |(finding, summed): (&crate::model::Finding, &crate::aggregate::Summed)| {
        finding.incident.as_ref()?.marks_before_pauses_ns.or_else(|| marks_before_pauses(fabric, &summed.incident))
    };
    let full = fabric.directions().filter(|direction| !direction.full.is_empty());
    Lab {
        pause_responses: responses.collect(),
        ce_to_cnp_ns: Distribution::of(&fabric.flows.cnp_delays()),
        cnp_to_slowdown_ns: Distribution::of(&cuts),
        marks_before_pauses_ns: queues.clone().find_map(lead),
        fairness: queues.find_map(|(finding, _)| finding.incident.as_ref()?.fairness),
        class_shares: full.flat_map(|direction| class_shares(fabric, direction)).collect(),
        foreign_lossless_bytes: foreign_bytes(fabric),
    }
}
