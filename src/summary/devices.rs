//! The rows about queues and NICs.

use super::timelines::cells;
use crate::base::addr::Addr;
use crate::base::order::Order;
use crate::base::time::{Nanos, Window};
use crate::diagnosis::Diagnosis;
use crate::fabric::{Fabric, Passage, Queue};
use crate::measure;
use crate::model::{DepthStep, Distribution, NicRow, QueueRow, WatchdogRow};
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// The deepest queues get their depth over time.
const CHARTED: usize = 16;
/// A queue's build-up ends where it stayed under this part of its peak for `CALM`.
const LOW_PART: u64 = 10;
const CALM: Nanos = Nanos::micros(300);

/// The build-up that led to a peak, with some calm on both sides.
fn around(queue: Queue<'_>, peak: &Passage) -> Window {
    let deep = queue.passages.iter().filter(|passage| passage.depth() >= peak.depth() / LOW_PART).map(|passage| passage.window);
    let window =
        crate::base::intervals::Intervals::joined(deep, CALM).touching(peak.window).first().copied().unwrap_or(peak.window);
    window.widened(window.len() / 8 + CALM / 4).cut_to(queue.fabric().window)
}

fn depth_steps(queue: Queue<'_>, peak: &Passage) -> Vec<DepthStep> {
    let cells = cells(&[around(queue, peak)]);
    let step = |(cell, bytes): (&Window, _)| DepthStep { start_ns: cell.start, end_ns: cell.end, bytes };
    cells.iter().zip(measure::depths(queue, &cells)).map(step).collect()
}

/// The deepest first.
pub(super) fn queues(fabric: &Fabric, diagnosis: &Diagnosis<'_>) -> Vec<QueueRow> {
    let measured = &diagnosis.measured;
    let ids: BTreeSet<_> = measured.marking.keys().chain(measured.watchdogs.keys()).collect();
    let with_peak = |id: &_| (fabric.queue(*id), fabric.queue(*id).facts().passages.iter().max_by_key(|passage| passage.depth()));
    let mut queues: Vec<(Queue<'_>, Option<&Passage>)> = ids.into_iter().map(with_peak).collect();
    queues.order_by(|(_, peak)| Reverse(peak.map(Passage::depth)));
    let row = |(rank, (queue, peak)): (usize, (Queue<'_>, Option<&Passage>))| {
        let (direction, marking) = (queue.direction(), measured.marking.get(&queue.id));
        let mut own = diagnosis.incidents().filter(|(_, summed)| summed.incident.tree.root() == queue.id);
        QueueRow {
            point: direction.point().name.clone(),
            from: direction.tail().name.clone(),
            to: direction.head().name.clone(),
            priority: queue.priority,
            peak_bytes: peak.map(Passage::depth),
            peak_ns: peak.map(|peak| if peak.depth() == u64::from(peak.ahead) { peak.window.start } else { peak.window.end }),
            depth: peak.filter(|_| rank < CHARTED).map(|peak| depth_steps(queue, peak)).unwrap_or_default(),
            marking: marking.map(|marking| marking.curve.clone()).unwrap_or_default(),
            ecn_kmin_bytes: marking.and_then(|marking| marking.kmin),
            ecn_kmax_bytes: marking.and_then(|marking| marking.kmax),
            ecn_pmax: marking.and_then(|marking| marking.pmax),
            marks_before_pauses_ns: own.find_map(|(finding, _)| finding.incident.as_ref()?.marks_before_pauses_ns),
            watchdog: measured.watchdogs.get(&queue.id).map(|dog| WatchdogRow {
                acted_ns: dog.acted,
                after_ns: dog.after,
                action: dog.action,
            }),
        }
    };
    queues.into_iter().enumerate().map(row).collect()
}

/// Those with most CNPs first.
pub(super) fn nics(fabric: &Fabric, diagnosis: &Diagnosis<'_>) -> Vec<NicRow> {
    let measured = &diagnosis.measured;
    let row = |address: &_| {
        let (sender, receiver) = (measured.senders.get(address), measured.receivers.get(address));
        NicRow {
            host: fabric.names.address(*address),
            name: fabric.names.host(*address),
            cnps_sent: receiver.map_or(0, |receiver| receiver.cnps),
            ce_to_cnp_ns: receiver.and_then(|receiver| Distribution::of(&receiver.mark_to_cnp)),
            cnp_gap_ns: receiver.and_then(|receiver| Distribution::of(&receiver.cnp_gaps)),
            cnp_interval_ns: receiver.and_then(measure::Receiver::cnp_interval),
            cnps_received: sender.map_or(0, |sender| sender.cnps),
            after_cnp: sender.and_then(|sender| sender.after_cnp),
            cnp_to_cut_ns: sender.and_then(|sender| Distribution::of(&sender.cnp_to_cut)),
            cut_share: sender.and_then(measure::Sender::cut_share),
            recovery_ns: sender.and_then(|sender| Distribution::of(&sender.recoveries)),
        }
    };
    let cnps = |host: &Addr| {
        measured.senders.get(host).map_or(0, |sender| sender.cnps)
            + measured.receivers.get(host).map_or(0, |receiver| receiver.cnps)
    };
    let mut hosts: Vec<_> =
        measured.senders.keys().chain(measured.receivers.keys()).map(|host| (Reverse(cnps(host)), host)).collect();
    hosts.sort_unstable();
    hosts.dedup();
    hosts.into_iter().map(|(_, host)| row(host)).collect()
}
