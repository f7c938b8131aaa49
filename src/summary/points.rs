//! A row per capture point.

use crate::base::ids::IdVec;
use crate::base::ratio;
use crate::fabric::{Fabric, Point, PointId};
use crate::model::{PointRow, QualityRow};
use crate::observations::FlowFacts;

pub(super) fn flows_at<'a>(fabric: &'a Fabric, point: &'a Point) -> impl Iterator<Item = &'a FlowFacts> {
    point.sightings.iter().map(|id| &*fabric.flows.sighting(*id).facts)
}

/// For each point, the most directions with RDMA on one of its links.
pub(super) fn directions(fabric: &Fabric) -> IdVec<PointId, u8> {
    // A mirror that rewrites MACs hides that two directions are one link; paired flows show it.
    let is_answered =
        |flow: &FlowFacts| flow.pairing.is_some_and(|pairing| pairing.votes > 0) && flow.sent.largest_acked.is_some();
    let mut directions: IdVec<PointId, u8> =
        fabric.points.iter().map(|point| 2 * u8::from(flows_at(fabric, point).any(is_answered))).collect();
    for direction in fabric.directions() {
        let busy = u8::from(direction.has_rdma()) + u8::from(direction.opposite().has_rdma());
        directions[direction.point_id] = directions[direction.point_id].max(busy);
    }
    directions
}

fn row(fabric: &Fabric, point: &Point, directions: u8) -> PointRow {
    let quality = &point.quality;
    let missed: u64 = point.sightings.iter().map(|id| fabric.flows.sighting(*id).count(|trouble| trouble.missed.count)).sum();
    let missed = missed.max(quality.mirror_lost.count);
    let knowable = missed > 0 || !point.is_sampled() && flows_at(fabric, point).any(|flow| flow.sent.largest_acked.is_some());
    PointRow {
        name: point.name.clone(),
        packets: point.packets,
        link_bps: point.speed,
        link_speed_source: point.speed_source,
        counts: point.counts,
        clock_offset_ns: point.clock.map(|clock| clock.ahead),
        clock_uncertainty_ns: point.clock.and_then(|clock| clock.uncertainty),
        clock_drift_ppm: point.clock.map(|clock| clock.rate * 1e6 + 0.0),
        precision: super::precision::row(fabric, point),
        quality: QualityRow {
            snap_length: quality.snap_len,
            time_resolution_ns: quality.resolution,
            wire_time: quality.has_wire_time(),
            hardware_time: quality.hardware_time,
            time_steps_back: quality.steps_back,
            directions,
            duplicates: quality.duplicates,
            missed_share: ratio(missed as f64, (missed + point.counts.rdma) as f64).filter(|_| knowable),
            recorded_drops: quality.dropped,
            mirror_lost: quality.mirror_lost.count,
            pause_frames_visible: !point.pauses.is_empty(),
            sampling_rate: quality.sampling,
        },
    }
}

pub(super) fn rows(fabric: &Fabric) -> Vec<PointRow> {
    fabric.points.iter().zip(directions(fabric)).map(|(point, directions)| row(fabric, point, directions)).collect()
}
