//! A queue's ECN thresholds, from which packets it marked at which depth.
//!
//! RED marks nothing up to Kmin, marks with a chance that rises evenly to Pmax at Kmax, and marks all beyond. Each range
//! holds the values under which the marks that were seen are not unlikely.

use crate::base::frame::FrameRef;
use crate::base::time::Window;
use crate::fabric::{Passage, Queue};
use crate::model::{MarkingStep, Range};

/// A setting is ruled out if the marks are this much less likely under it, as a natural logarithm: about 1 in 200 by chance.
const UNLIKELY: f64 = 4.0;
/// A clock's error can put a few packets at the wrong depth, so no outcome is taken for less likely than this.
const STRAY: f64 = 1e-4;
/// One in this many marks, or unmarked packets, may be a mismatch, and sets no bound.
const MISMATCHES: usize = 500;
/// A ramp with few marks may still rise to this, so a mark or two at the very top prove nothing.
const USUAL_PMAX: f64 = 0.2;
const CANDIDATES: u32 = 64;
const BINS: u64 = 128;
const CURVE_STEPS: u64 = 16;

/// The depth that a packet met, and whether it was marked. Lists of these are sorted.
type Trial = (u64, bool);

#[derive(Default)]
pub struct Marking {
    pub kmin: Option<Range<u64>>,
    /// Both are `None` unless the queue grew until all packets were marked. Pmax needs marks before that too.
    pub kmax: Option<Range<u64>>,
    pub pmax: Option<Range<f64>>,
    /// The packets that it could have marked, and those that it did.
    pub packets: u64,
    pub marks: u64,
    /// The deepest queue that a packet passed unmarked, however the switch counts.
    pub unmarked_depth: u64,
    pub curve: Vec<MarkingStep>,
    pub first_mark: Option<FrameRef>,
}

fn steps(trials: &[Trial], count: u64) -> Vec<MarkingStep> {
    let width = trials.last().map_or(0, |(deepest, _)| deepest / count) + 1;
    let step = |same: &[Trial]| MarkingStep {
        depth_bytes: same.iter().map(|(depth, _)| depth).sum::<u64>() / same.len() as u64,
        packets: same.len() as u64,
        marked: same.iter().filter(|(_, is_marked)| *is_marked).count() as u64,
    };
    trials.chunk_by(|a, b| a.0 / width == b.0 / width).map(step).collect()
}

/// A chance of marking that rises evenly with the depth.
#[derive(Clone, Copy)]
struct Ramp {
    kmin: f64,
    /// Per byte.
    slope: f64,
    likelihood: f64,
}

impl Ramp {
    /// The one from `kmin` that would make as many marks as were seen.
    fn fitted(kmin: f64, bins: &[MarkingStep]) -> Self {
        let exposure: f64 = bins.iter().map(|bin| bin.packets as f64 * (bin.depth_bytes as f64 - kmin).max(0.0)).sum();
        let marks: u64 = bins.iter().map(|bin| bin.marked).sum();
        let ramp = Self { kmin, slope: marks as f64 / exposure.max(1.0), likelihood: 0.0 };
        let of_bin = |bin: &MarkingStep| {
            let chance = ramp.chance(bin.depth_bytes).clamp(STRAY, 1.0 - STRAY);
            bin.marked as f64 * chance.ln() + (bin.packets - bin.marked) as f64 * (1.0 - chance).ln()
        };
        Self { likelihood: bins.iter().map(of_bin).sum(), ..ramp }
    }

    fn chance(self, depth: u64) -> f64 {
        (self.slope * (depth as f64 - self.kmin)).clamp(0.0, 1.0)
    }
}

/// What the marks allow if the switch goes by one of the two depths that a packet meets.
struct Fit {
    likelihood: f64,
    kmin: Range<u64>,
    kmax: Option<Range<u64>>,
    pmax: Option<Range<f64>>,
}

/// The first depth by which so many packets in a row were marked that the ramp cannot have gone on.
fn surely_saturated(beyond: &[Trial], ramps: &[Ramp]) -> Option<u64> {
    if beyond.iter().filter(|(_, is_marked)| !is_marked).count() * MISMATCHES > beyond.len() * 10 {
        return None;
    }
    let mut likelihood = 0.0;
    let ruled_out = |(depth, _): &&Trial| {
        // A ramp that ends at 100% has no step to show.
        let chance = ramps.iter().map(|ramp| ramp.chance(*depth)).fold(USUAL_PMAX, f64::max);
        likelihood += chance.ln();
        likelihood < -UNLIKELY * 2.0 || ramps.iter().all(|ramp| ramp.chance(*depth) >= 1.0)
    };
    beyond.iter().find(ruled_out).map(|(depth, _)| *depth)
}

impl Fit {
    /// Each depth may be off by `doubt`.
    fn of(trials: &[Trial], doubt: u64) -> Option<Self> {
        let with = |mark: bool| trials.iter().filter(move |trial| trial.1 == mark).map(|(depth, _)| *depth);
        let lowest_mark = with(true).nth(with(true).count() / MISMATCHES)?;
        let highest_unmarked = with(false).rev().nth(with(false).count() / MISMATCHES / 10).unwrap_or(0);
        let beyond = &trials[trials.partition_point(|(depth, _)| *depth <= highest_unmarked)..];
        // Near Kmax, packets that were really beyond it would pass for a steep ramp.
        let on_ramp = &trials[..trials.partition_point(|(depth, _)| depth + doubt * 2 <= highest_unmarked)];
        let ramps_on = |trials: &[Trial]| {
            let bins = steps(trials, BINS);
            let ramp = |nth: u32| Ramp::fitted(lowest_mark as f64 * f64::from(nth) / f64::from(CANDIDATES), &bins);
            let mut ramps: Vec<Ramp> = (0..CANDIDATES).map(ramp).collect();
            let best = ramps.iter().map(|ramp| ramp.likelihood).fold(f64::MIN, f64::max);
            ramps.retain(|ramp| ramp.likelihood >= best - UNLIKELY);
            (ramps, best)
        };
        let (clear, likelihood) = (ramps_on(on_ramp).0, ramps_on(&trials[..trials.len() - beyond.len()]).1);
        let saturated = surely_saturated(beyond, &clear);
        let (ramps, marks) =
            (if saturated.is_some() { clear } else { ramps_on(trials).0 }, on_ramp.iter().filter(|trial| trial.1).count());
        let step = lowest_mark / u64::from(CANDIDATES);
        let kmin = Range {
            low: (ramps.first()?.kmin as u64).saturating_sub(step + doubt),
            high: lowest_mark.min(ramps.last()?.kmin as u64 + step * 2) + doubt,
        };
        let kmax = saturated.map(|high| Range { low: highest_unmarked.saturating_sub(doubt), high: high + doubt });
        let pmax = kmax.filter(|_| marks > 0).map(|kmax| {
            // A count of marks is off by its square root or so.
            let spread = (2.0 * UNLIKELY / marks as f64).sqrt();
            let low = ramps.iter().map(|ramp| ramp.chance(kmax.low)).fold(1.0, f64::min) * (-spread).exp();
            let high = ramps.iter().map(|ramp| ramp.chance(kmax.high)).fold(0.0, f64::max) * spread.exp();
            Range { low, high: high.min(1.0) }
        });
        Some(Self { likelihood, kmin, kmax, pmax })
    }

    fn or(&self, other: &Self) -> Self {
        Self {
            likelihood: self.likelihood.max(other.likelihood),
            kmin: self.kmin.hull(other.kmin),
            kmax: self.kmax.zip(other.kmax).map(|(a, b)| a.hull(b)),
            pmax: self.pmax.zip(other.pmax).map(|(a, b)| a.hull(b)),
        }
    }
}

impl Marking {
    /// The share of the packets that it marked at about `depth`.
    pub fn share_at(&self, depth: u64) -> Option<f64> {
        self.curve.iter().min_by_key(|step| step.depth_bytes.abs_diff(depth)).map(|step| step.marked as f64 / step.packets as f64)
    }

    /// Some switches mark a packet as it enters the queue and others as it leaves. The marks tell which, or both are allowed for.
    fn from_trials(entering: &[Trial], leaving: &[Trial], doubt: u64) -> Self {
        let unmarked_depth = |trials: &[Trial]| trials.iter().rfind(|trial| !trial.1).map_or(0, |(depth, _)| *depth);
        let (fit, trials) = match (Fit::of(entering, doubt), Fit::of(leaving, doubt)) {
            (Some(a), Some(b)) if a.likelihood > b.likelihood + UNLIKELY => (Some(a), entering),
            (Some(a), Some(b)) if b.likelihood > a.likelihood + UNLIKELY => (Some(b), leaving),
            (a, b) => (a.zip(b).map(|(a, b)| a.or(&b)), leaving),
        };
        Self {
            kmin: fit.as_ref().map(|fit| fit.kmin),
            kmax: fit.as_ref().and_then(|fit| fit.kmax),
            pmax: fit.and_then(|fit| fit.pmax),
            packets: trials.len() as u64,
            marks: trials.iter().filter(|trial| trial.1).count() as u64,
            unmarked_depth: unmarked_depth(entering).min(unmarked_depth(leaving)),
            curve: steps(trials, CURVE_STEPS),
            first_mark: None,
        }
    }

    pub(super) fn of(queue: Queue<'_>) -> Self {
        let trials = |depth: fn(&Passage) -> Option<u32>| {
            let trial = |passage: &Passage| Some((passage.behind.and(depth(passage))?.into(), passage.is_marked?));
            let mut trials: Vec<Trial> = queue.passages.iter().filter_map(trial).collect();
            trials.sort_unstable();
            trials
        };
        let marked = queue.passages.iter().find(|passage| passage.is_marked == Some(true));
        let packet = marked.and_then(|passage| queue.point().log.packets_in(Window::ALL).get(passage.number as usize));
        let (entering, leaving) = (trials(|passage| Some(passage.ahead)), trials(|passage| passage.behind));
        Self {
            first_mark: packet.map(crate::observations::PacketRecord::frame),
            ..Self::from_trials(&entering, &leaving, queue.depth_doubt())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Packets at each kilobyte up to `peak`, of which RED's share is marked, evenly spread.
    fn red(kmin: u64, kmax: u64, pmax: f64, peak: u64) -> Vec<Trial> {
        let mut owed = 0.0;
        let trial = |depth: u64| {
            owed += if depth > kmax { 1.0 } else { pmax * depth.saturating_sub(kmin) as f64 / (kmax - kmin).max(1) as f64 };
            let is_marked = owed >= 1.0;
            owed -= f64::from(u8::from(is_marked));
            (depth, is_marked)
        };
        (0..peak * 10 / 1000).map(|nth| nth / 10 * 1000).map(trial).collect()
    }

    #[test]
    fn the_ranges_hold_the_settings_and_are_narrow() {
        for (kmin, kmax, pmax) in [(150_000, 1_500_000, 0.2), (400_000, 1_600_000, 0.05), (100_000, 400_000, 1.0)] {
            let trials = red(kmin, kmax, pmax, 2_000_000);
            let marking = Marking::from_trials(&trials, &trials, 5000);
            let (low, high, chance) = (marking.kmin.unwrap(), marking.kmax.unwrap(), marking.pmax.unwrap());
            assert!(low.holds(kmin) && low.high < kmin * 3 / 2, "{low:?}");
            assert!(high.holds(kmax) && high.high - high.low < kmax / 4, "{high:?}");
            assert!(chance.holds(pmax) && chance.high < pmax * 1.5, "{chance:?}");
        }
    }

    #[test]
    fn one_threshold_for_all_is_both_kmin_and_kmax() {
        let trials = red(300_000, 300_000, 1.0, 900_000);
        let marking = Marking::from_trials(&trials, &trials, 5000);
        assert!(marking.kmin.unwrap().holds(300_000) && marking.kmax.unwrap().holds(300_000) && marking.pmax.is_none());
    }

    #[test]
    fn what_the_queue_never_reached_is_unknown() {
        let trials = red(150_000, 1_500_000, 0.2, 700_000);
        let marking = Marking::from_trials(&trials, &trials, 5000);
        assert!(marking.kmin.unwrap().holds(150_000) && marking.kmax.is_none() && marking.pmax.is_none());
        let trials = red(150_000, 1_500_000, 0.2, 100_000);
        assert!(Marking::from_trials(&trials, &trials, 5000).kmin.is_none());
    }
}
