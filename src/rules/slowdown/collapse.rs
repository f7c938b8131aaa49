//! Steady flows that fell off together and came back. With one direction captured, no round trip can show why.

use super::{Sign, draft, is_explained};
use crate::base::intervals::Intervals;
use crate::base::median;
use crate::base::time::{Nanos, Window};
use crate::fabric::Direction;
use crate::observations::PacketRecord;
use crate::rules::thresholds::{
    COLLAPSED_LOAD, LASTING_SLOWDOWN, RARE_COLLAPSES, STEADY_LOAD, STEADY_SLICE_BYTES, STEADY_SLICES,
};
use crate::rules::{Draft, Shows};

/// The load is judged in slices of at least this, and in no more than so many.
const SLICE: Nanos = Nanos::micros(100);
const MOST_SLICES: i64 = 2000;

pub(super) fn on_direction(direction: Direction<'_>, explained: &Intervals) -> Option<Draft> {
    if direction.opposite().has_rdma() || direction.is_fed() || direction.point().is_sampled() {
        return None;
    }
    let life = direction.bins.first()?.window.hull(direction.bins.last()?.window);
    let slice = SLICE.max(life.len() / MOST_SLICES);
    let slices = |range: std::ops::Range<usize>| {
        Window::new(life.start + slice * range.start as i64, life.start + slice * range.end as i64)
    };
    let bytes: Vec<u64> = (0..(life.len().0 / slice.0) as usize).map(|at| direction.wire_in(slices(at..at + 1)) as u64).collect();
    let usual = median(bytes.iter().copied()).filter(|usual| *usual >= STEADY_SLICE_BYTES)? as f64;
    let is_usual = |own: &u64| *own as f64 >= usual * STEADY_LOAD;
    let is_ever_steady = |part: &[u64]| part.windows(STEADY_SLICES).any(|some| some.iter().all(is_usual));

    let (mut start, mut dips) = (0, Vec::new());
    for run in bytes.chunk_by(|a, b| is_usual(a) == is_usual(b)) {
        let (end, kept) = (start + run.len(), run.iter().sum::<u64>() as f64 / usual / run.len() as f64);
        let has_collapsed = kept < COLLAPSED_LOAD && slices(start..end).len() >= LASTING_SLOWDOWN;
        if has_collapsed && is_ever_steady(&bytes[..start]) && is_ever_steady(&bytes[end..]) {
            dips.push((slices(start..end), kept));
        }
        start = end;
    }
    // A job that computes between its exchanges dips again and again.
    if dips.len() > RARE_COLLAPSES {
        return None;
    }
    let outliving = |dip: Window| {
        let around = dip.widened(slice * 2);
        direction
            .flows()
            .filter(move |(flow, _)| flow.has_data && flow.life.contains(around.start) && flow.life.contains(around.end))
    };
    let are_the_same_flows = |dip: Window| {
        let sent: u64 = outliving(dip).map(|(_, seen)| seen.facts.sent.traffic.payload_bytes).sum();
        sent * 2 >= direction.wire_bytes()
    };
    dips.retain(|(dip, _)| are_the_same_flows(*dip) && !is_explained(direction, explained, *dip));
    let (longest, kept) = *dips.iter().max_by_key(|(dip, _)| dip.len())?;
    let windows: Intervals = dips.iter().map(|(dip, _)| *dip).collect();
    let mut draft = draft(direction, &windows, outliving(longest).map(|(flow, _)| flow.id).collect(), Sign::Collapse { kept });
    let last = direction.packets_in(Window::new(longest.start - slice, longest.start)).map(PacketRecord::frame).last();
    let first_ever = || outliving(longest).next().map(|(_, seen)| seen.facts.opening());
    draft.proof.cite(last.or_else(first_ever), Shows::PacketBeforeCollapse);
    Some(draft)
}
