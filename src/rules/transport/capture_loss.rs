//! `capture_loss`: the capture missed packets that the fabric delivered.

use super::TransportFault;
use crate::base::ids::IdVec;
use crate::fabric::{Fabric, Flow, PointId, Sighting};
use crate::model::{Confidence, Kind, Severity};
use crate::observations::TcpFacts;
use crate::rules::draft::Proof;
use crate::rules::thresholds::{NOTABLE_CAPTURE_LOSS, OTHER_PATH_SHARE, OVERTAKING};
use crate::rules::{Draft, Shows};

pub struct CaptureLoss {
    pub missed: u64,
    pub share: f64,
    pub records: Vec<(PointId, LossRecord)>,
}

/// A count of its own loss that a capture keeps.
pub enum LossRecord {
    MirrorSequence(u64),
    FileDrops(u64),
}

/// Every packet passes its hosts' links, but between switches it may take a link that is not captured.
pub fn took_another_path(fabric: &Fabric, sighting: &Sighting) -> bool {
    let (direction, missed) = (fabric.direction(sighting.direction), sighting.count(|trouble| trouble.missed.count));
    let is_between_switches = !direction.tail().is_host && !direction.head().is_host;
    let admits_loss = direction.point().quality.mirror_lost.any() || direction.point().quality.dropped > Some(0);
    missed > 0
        && is_between_switches
        && !admits_loss
        && missed as f64 > (missed + sighting.facts.sent.traffic.packets) as f64 * OTHER_PATH_SHARE
}

/// If another point has the flow without a gap and has no more of it, the gaps here are those of another flow's ACKs.
fn has_all_that_others_saw(flow: &Flow, sighting: &Sighting) -> bool {
    let others = || flow.sightings.iter().filter(|other| other.point != sighting.point);
    others().any(|other| {
        other.count(|trouble| trouble.missed.count) == 0
            && other.facts.sent.traffic.packets == sighting.facts.sent.traffic.packets
    }) && others().all(|other| other.facts.sent.traffic.packets <= sighting.facts.sent.traffic.packets)
}

fn missed_by_point(fabric: &Fabric, proof: &mut Proof) -> IdVec<PointId, u64> {
    let mut missed: IdVec<PointId, u64> = vec![0; fabric.points.len()].into();
    let with_data = fabric.troubled_flows().filter(|flow| flow.has_data);
    for (flow, sighting) in with_data.flat_map(|flow| flow.sightings.iter().map(move |sighting| (flow, sighting))) {
        let Some(events) = sighting.trouble().map(|trouble| &trouble.missed).filter(|events| events.any()) else { continue };
        // Packets that a parallel link carried are not missing.
        let is_routed = flow.sightings.iter().any(|other| other.facts.ttl != sighting.facts.ttl);
        let is_beside =
            |other: &Sighting| other.previous == sighting.previous || is_routed && other.facts.ttl == sighting.facts.ttl;
        let parallel = flow.sightings.iter().filter(|other| other.point != sighting.point && is_beside(other));
        // Where packets overtake each other, those that passed before the capture began leave gaps among its first.
        let start = fabric.points[sighting.point].window.unwrap_or_default().start;
        let is_at_the_start = events.window().is_some_and(|window| window.end - start <= OVERTAKING);
        if is_at_the_start && sighting.count(|trouble| trouble.reordered.count) > 0 {
            continue;
        }
        let took_a_tapped_link = parallel.map(|other| other.facts.sent.traffic.packets).sum::<u64>() * 2 >= events.count;
        if !took_a_tapped_link && !took_another_path(fabric, sighting) && !has_all_that_others_saw(flow, sighting) {
            missed[sighting.point] += events.count;
            proof.observe(sighting.point, events, Shows::AcknowledgedGap);
            proof.flows.push(flow.id);
        }
    }
    missed
}

pub(super) fn finding(fabric: &Fabric) -> Option<Draft> {
    let (mut proof, mut records, mut missed, mut seen) = (Proof::default(), Vec::new(), 0, 0);
    let by_point = missed_by_point(fabric, &mut proof);
    for (id, point) in fabric.points.with_ids() {
        let (lost, dropped) = (&point.quality.mirror_lost, point.quality.dropped.unwrap_or(0));
        proof.observe(id, lost, Shows::MirrorGap);
        records.extend(lost.any().then_some((id, LossRecord::MirrorSequence(lost.count))));
        records.extend((dropped > 0 && by_point[id] > 0).then_some((id, LossRecord::FileDrops(dropped))));
        let tcp = || point.mounts.iter().flat_map(|mount| mount.tcp.values());
        tcp().filter(|tcp| tcp.missed_bytes > 0).for_each(|tcp| proof.observe(id, &tcp.gaps, Shows::AcknowledgedGap));
        let own = lost.count.max(by_point[id] + tcp().map(TcpFacts::missed_segments).sum::<u64>());
        missed += own;
        seen += if own > 0 { point.counts.rdma + tcp().map(|tcp| tcp.segments).sum::<u64>() } else { 0 };
    }
    let share = missed as f64 / (missed + seen).max(1) as f64;
    let severity = if share >= NOTABLE_CAPTURE_LOSS { Severity::Warning } else { Severity::Info };
    let confidence = if records.is_empty() { Confidence::Likely } else { Confidence::Proven };
    (missed > 0).then(|| {
        proof.shows(Kind::CaptureLoss, severity, confidence, TransportFault::CaptureLoss(CaptureLoss { missed, share, records }))
    })
}
