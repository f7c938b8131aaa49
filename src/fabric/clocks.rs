//! Puts all points on one clock, by the same packets seen at two of them.
//!
//! The least delay from one point to another is the true one plus their offset, and the least
//! delay back is the true one minus it. Half the difference is the offset, as in NTP.

use super::PointId;
use super::drift::{self, Skew};
use super::flows::Flows;
use super::matching::{Hop, Transit};
use super::waits::{floor, period_between};
use crate::base::ids::IdVec;
use crate::base::median;
use crate::base::text::figure;
use crate::base::time::Nanos;
use crate::observations::{PointFacts, Relocation};
use rayon::prelude::*;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

/// With packets one way only, a least delay above this is taken for an offset: 10 km of fibre.
const LONGEST_HOP: Nanos = Nanos::micros(50);
/// What an offset from packets in one direction counts as, so that any other is tried first.
const ONE_WAY_DOUBT: Nanos = Nanos::secs(600);

#[derive(Clone, Copy, Debug)]
pub struct ClockOffset {
    /// At the point's first packet, and its growth with each nanosecond since.
    pub ahead: Nanos,
    pub rate: f64,
    /// `None` where packets went one way only.
    pub uncertainty: Option<Nanos>,
}

impl ClockOffset {
    pub(super) fn is_none(self) -> bool {
        self.ahead == Nanos::ZERO && self.rate == 0.0
    }
}

#[derive(Clone, Copy)]
struct Comparison {
    skew: Skew,
    uncertainty: Option<Nanos>,
}

type Neighbours = IdVec<PointId, Vec<(PointId, Comparison)>>;

/// For each pair of points, the transits of the stretch between two clock steps that has most.
fn transits_by_pair(points: &IdVec<PointId, PointFacts>, flows: &Flows, hops: &[Hop]) -> BTreeMap<[PointId; 2], Vec<Transit>> {
    let steps: IdVec<PointId, _> = points.iter().map(PointFacts::steps).collect();
    let mut by_period: BTreeMap<([PointId; 2], [usize; 2]), Vec<Transit>> = BTreeMap::new();
    for hop in hops {
        let ends = [hop.from, hop.to].map(|end| flows.sighting(end).point);
        if ends[0] == ends[1] {
            continue;
        }
        // Both directions must choose the same stretch, so it is named in the order of the points.
        let name = |[from, to]: [usize; 2]| if ends[0] < ends[1] { [from, to] } else { [to, from] };
        let period = |transit: &Transit| period_between(*transit, [&steps[ends[0]], &steps[ends[1]]]).map(name);
        for same in hop.transits.chunk_by(|a, b| period(a) == period(b)) {
            period(&same[0]).into_iter().for_each(|period| by_period.entry((ends, period)).or_default().extend(same));
        }
    }
    let sorted = |[a, b]: [PointId; 2]| [a.min(b), a.max(b)];
    let mut best: BTreeMap<[PointId; 2], (usize, [usize; 2])> = BTreeMap::new();
    for ((ends, period), transits) in &by_period {
        let known = best.entry(sorted(*ends)).or_default();
        *known = (transits.len(), *period).max(*known);
    }
    by_period
        .into_iter()
        .filter(|((ends, period), _)| best[&sorted(*ends)].1 == *period)
        .map(|((ends, _), all)| (ends, all))
        .collect()
}

/// How far the clock at the end of `there` is ahead of the one at its start.
fn compare(there: &[Transit], back: Option<&Vec<Transit>>, reference: Nanos) -> Option<Comparison> {
    let rate = drift::agreed(drift::rate(there), back.and_then(|back| drift::rate(back)));
    let least = |transits: &[Transit], rate: f64| {
        floor(transits.iter().map(|transit| transit.delay() - (transit.left - reference).scaled(rate)).collect())
    };
    let there = least(there, rate)?;
    let (ahead, uncertainty) = match back.and_then(|back| least(back, -rate)) {
        Some(back) => ((there - back) / 2, Some(((there + back) / 2).abs())),
        None => (there, None),
    };
    // Clocks that the delays do not prove to differ are left alone.
    let proven = uncertainty.map_or(!(Nanos::ZERO..LONGEST_HOP).contains(&ahead), |uncertainty| ahead.abs() > uncertainty);
    Some(Comparison { skew: Skew { ahead: if proven { ahead } else { Nanos::ZERO }, rate }, uncertainty })
}

fn neighbours(points: &IdVec<PointId, PointFacts>, flows: &Flows, hops: &[Hop], reference: Nanos) -> Neighbours {
    let pairs = transits_by_pair(points, flows, hops);
    let mut neighbours: Neighbours = points.iter().map(|_| Vec::new()).collect();
    for (&[from, to], there) in &pairs {
        let back = pairs.get(&[to, from]);
        if let Some(found) = (back.is_none() || from < to).then(|| compare(there, back, reference)).flatten() {
            neighbours[from].push((to, found));
            neighbours[to].push((from, Comparison { skew: found.skew.reversed(), ..found }));
        }
    }
    neighbours
}

/// Spreads offsets along the surest pairs first, then takes the median clock for the run's.
fn spread(neighbours: &Neighbours) -> IdVec<PointId, Option<Comparison>> {
    let mut clocks: IdVec<PointId, Option<Comparison>> = neighbours.iter().map(|_| None).collect();
    for start in neighbours.ids().filter(|start| !neighbours[*start].is_empty()) {
        let (mut reached, mut skews) = (Vec::new(), vec![Skew::default()]);
        let mut frontier = BinaryHeap::from([Reverse((Nanos::ZERO, start, 0))]);
        while let Some(Reverse((doubt, at, skew))) = frontier.pop() {
            if clocks[at].is_some() {
                continue;
            }
            let (skew, best) = (skews[skew], neighbours[at].iter().filter_map(|(_, other)| other.uncertainty).min());
            clocks[at] =
                Some(Comparison { skew, uncertainty: best.map(|best| best.max(doubt)).filter(|_| doubt < ONE_WAY_DOUBT) });
            reached.push(at);
            for (to, other) in &neighbours[at] {
                frontier.push(Reverse((doubt + other.uncertainty.unwrap_or(ONE_WAY_DOUBT), *to, skews.len())));
                skews.push(skew.plus(other.skew));
            }
        }
        let mut rates: Vec<f64> = reached.iter().filter_map(|at| clocks[*at]).map(|clock| clock.skew.rate).collect();
        rates.sort_unstable_by(f64::total_cmp);
        let middle = Skew {
            ahead: median(reached.iter().filter_map(|at| clocks[*at]).map(|clock| clock.skew.ahead)).unwrap_or_default(),
            rate: rates.get(rates.len().saturating_sub(1) / 2).copied().unwrap_or_default(),
        };
        for at in reached {
            clocks[at].iter_mut().for_each(|clock| clock.skew = clock.skew.plus(middle.reversed()));
        }
    }
    clocks
}

/// From a point's clock to the run's.
#[derive(Clone, Copy)]
struct ToRunTime {
    skew: Skew,
    reference: Nanos,
    origin: Nanos,
}

impl Relocation for ToRunTime {
    #[inline]
    fn time(&self, time: Nanos) -> Nanos {
        let is_open_end = time <= Nanos::EARLIEST || time >= Nanos::LATEST;
        match (is_open_end, self.skew.rate == 0.0) {
            (true, _) => time,
            (false, true) => time - self.skew.ahead - self.origin,
            (false, false) => time - self.skew.after(time - self.reference) - self.origin,
        }
    }
}

fn warning(offsets: &[Option<ClockOffset>]) -> Option<String> {
    let largest = offsets.iter().flatten().map(|clock| clock.ahead.abs()).max()?;
    let fastest = offsets.iter().flatten().map(|clock| clock.rate.abs()).fold(0.0, f64::max);
    let difference = match (largest > Nanos::ZERO, fastest > 0.0) {
        (false, false) => return None,
        (true, false) => format!("differ by up to {largest}"),
        (false, true) => format!("drift apart by up to {} ppm", figure(fastest * 1e6)),
        (true, true) => format!("differ by up to {largest} and drift apart by up to {} ppm", figure(fastest * 1e6)),
    };
    Some(format!("the points' clocks {difference}; times were aligned by packets seen at several points"))
}

/// Moves everything to the run's clock. Returns the first packet's time since the epoch, and each point's offset.
pub(super) fn align(
    points: &mut IdVec<PointId, PointFacts>,
    flows: &mut Flows,
    hops: &mut [Hop],
    warnings: &mut Vec<String>,
) -> (Option<Nanos>, IdVec<PointId, Option<ClockOffset>>) {
    let reference = median(points.iter().filter_map(|point| point.origin)).unwrap_or_default();
    let clocks = spread(&neighbours(points, flows, hops, reference));
    let to_run_time =
        |id: PointId, origin| ToRunTime { skew: clocks[id].map(|clock| clock.skew).unwrap_or_default(), reference, origin };
    let origin = points.with_ids().filter_map(|(id, point)| Some(to_run_time(id, Nanos::ZERO).time(point.origin?))).min();
    let offset = |(id, point): (PointId, &PointFacts)| {
        let Comparison { skew, uncertainty } = clocks[id]?;
        Some(ClockOffset { ahead: skew.after(point.origin? - reference), rate: skew.rate, uncertainty })
    };
    let offsets: IdVec<PointId, _> = points.with_ids().map(offset).collect();
    warnings.extend(warning(&offsets));

    let moves: IdVec<PointId, ToRunTime> = points.ids().map(|id| to_run_time(id, origin.unwrap_or_default())).collect();
    points.par_iter_mut().zip(&*moves).for_each(|(point, to)| point.relocate(to));
    flows.par_iter_mut().with_min_len(super::FLOWS_AT_ONCE).for_each(|flow| {
        flow.sightings.iter_mut().for_each(|sighting| sighting.facts.relocate(&moves[sighting.point]));
        flow.measure_life();
    });
    for hop in hops {
        let [from, to] = [hop.from, hop.to].map(|end| moves[flows.sighting(end).point]);
        hop.transits
            .iter_mut()
            .for_each(|transit| (transit.entered, transit.left) = (from.time(transit.entered), to.time(transit.left)));
        flows[hop.to.flow].sightings[hop.to.nth as usize].previous.get_or_insert(hop.from.nth);
    }
    (origin, offsets)
}
