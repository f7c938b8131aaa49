//! Finds the captures taken on software end points, such as Soft-RoCE, whose scheduler would pass for a switch's queue.

use super::speeds::peak_rate;
use super::{Direction, Fabric};
use crate::base::rate::BitRate;
use crate::base::time::Nanos;

/// An RDMA NIC usually acknowledges a packet within this.
const NIC_TURNAROUND: Nanos = Nanos::micros(8);
/// One that is slower because it is flooded has been sent more than software ever sends, over this long.
const SOFTWARE_RATE: BitRate = BitRate::gbps(10);
const BURST: Nanos = Nanos::micros(200);
/// What a scheduler commonly adds between two stamps.
const SCHEDULING: Nanos = Nanos::micros(500);

fn leads_to_software(direction: Direction<'_>) -> bool {
    let quality = &direction.point().quality;
    let has_true_stamps = quality.back_to_back || quality.hardware_time;
    if !direction.head().is_host || has_true_stamps {
        return false;
    }
    let mut turnarounds = direction.flows().filter_map(|(_, seen)| seen.facts.sent.ack_rtt.time_at(0.5)).peekable();
    let answers_slowly = turnarounds.peek().is_some() && turnarounds.all(|usual| usual > NIC_TURNAROUND);
    answers_slowly && peak_rate(direction, BURST, Nanos::ZERO) < SOFTWARE_RATE
}

pub(super) fn note_jitter(fabric: &mut Fabric) {
    let points: Vec<_> =
        fabric.directions().filter(|direction| leads_to_software(*direction)).map(|direction| direction.point_id).collect();
    for point in points {
        fabric.points[point].jitter = fabric.points[point].jitter.max(SCHEDULING);
    }
}
