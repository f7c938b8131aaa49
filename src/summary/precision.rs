//! How fine each point's observations are, and what the budgets that ran out may hide.

use crate::base::series::{Bin, FINEST_BIN};
use crate::base::spans::Spans;
use crate::base::text::{count, some_of};
use crate::base::time::{Nanos, Window};
use crate::episodes::thresholds::{BRIEF_QUEUE, EPISODE_GAP};
use crate::fabric::{FLOWS_AT_ONCE, Fabric, Point};
use crate::model::{PointRow, PrecisionRow};
use crate::observations::LaneFacts;
use rayon::prelude::*;

fn widest<'a>(bins: impl Iterator<Item = &'a Bin>) -> Option<Nanos> {
    bins.map(|bin| bin.window.len().max(FINEST_BIN)).max()
}

pub(super) fn row(fabric: &Fabric, point: &Point) -> PrecisionRow {
    let flows = || point.sightings.par_iter().with_min_len(FLOWS_AT_ONCE).map(|id| &fabric.flows.sighting(*id).facts);
    let dropped = |runs: fn(&LaneFacts) -> &Spans| point.lanes.iter().map(|lane| runs(lane).dropped()).sum();
    PrecisionRow {
        zoomed_ns: point.window.iter().flat_map(|window| point.log.covered().within(*window)).map(Window::len).sum(),
        flow_bin_ns: flows().filter_map(|facts| widest(facts.bins.iter())).max(),
        link_bin_ns: widest(point.lanes.iter().flat_map(|lane| &lane.bins)),
        samples_thinned: point.samples_thinned,
        pauses_fused_within_ns: point.pauses.iter().map(|pause| pause.spans.gap()).max().unwrap_or_default(),
        spells_dropped: point.scan.dropped,
        mark_runs_dropped: dropped(|lane| &lane.ce),
        silences_dropped: dropped(|lane| &lane.silences),
        flows_with_bursts_cut: flows().filter(|facts| facts.sent.bursts_cut).count() as u64,
        nfs_call_thinning: point.mounts.iter().map(|mount| mount.thinning).max(),
        clock_steps: point.steps.len() as u64,
        unrecorded_ns: point.holes.total(),
    }
}

/// A budget that ran out at a point.
struct Shortage {
    text: &'static str,
    /// A fault may have gone unseen, and not only a detail.
    may_hide_faults: bool,
    applies: fn(&Point, &PrecisionRow) -> bool,
}

/// Whether some time was searched for queues in nothing but bins that are wider than a brief one.
fn is_searched_roughly(point: &Point, precision: &PrecisionRow) -> bool {
    let unscanned = point.unscanned(point.speed).filter(|_| point.speed.is_some() && !point.is_sampled());
    // A scan that guessed the speed did so as soon as the link ran full.
    let was_never_scanned = point.scan.speed != point.speed;
    was_never_scanned
        && unscanned.is_some_and(|window| !point.log.covered().covers(window))
        && precision.link_bin_ns > Some(BRIEF_QUEUE)
}

const SHORTAGES: [Shortage; 8] = [
    Shortage {
        text: "The digests hold more detail than one run has room for, so the mildest was left out. Analyze fewer of them to see it.",
        may_hide_faults: false,
        applies: |point, _| point.is_abridged,
    },
    Shortage {
        text: "Brief queues may be missed: the digest is of version 1, or was made without this link speed. Make it again, with --link-speed.",
        may_hide_faults: true,
        applies: is_searched_roughly,
    },
    Shortage {
        text: "The mildest spells at line rate or runs of marks found no room, so counts of episodes may be low. Narrow the time with --from and --to.",
        may_hide_faults: true,
        applies: |_, precision| precision.spells_dropped + precision.mark_runs_dropped > 0,
    },
    Shortage {
        text: "The shortest silences found no room, so brief stalls may be missed. Narrow the time with --from and --to.",
        may_hide_faults: true,
        applies: |point, precision| precision.silences_dropped > 0 && point.pauses.is_empty(),
    },
    Shortage {
        text: "Near pauses were fused: their total time is exact, and their episodes are not. Narrow the time with --from and --to.",
        may_hide_faults: false,
        applies: |_, precision| precision.pauses_fused_within_ns > EPISODE_GAP,
    },
    Shortage {
        text: "It was pieced together from several inputs, and a fault that spans a seam may be missed. Give the captures themselves.",
        may_hide_faults: true,
        applies: |point, _| point.is_patched,
    },
    Shortage {
        text: "Only some storage calls have a row. Counts and latencies are of all, and the split of their time is an estimate.",
        may_hide_faults: false,
        applies: |_, precision| precision.nfs_call_thinning > Some(1),
    },
    Shortage {
        text: "Packets were kept only around the worst episodes. To examine another time, give --from and --to.",
        may_hide_faults: false,
        applies: |point, precision| !point.is_sampled() && point.window.is_some_and(|window| precision.zoomed_ns < window.len()),
    },
];

/// It matters only where hosts work in rounds.
const BURSTS_CUT: Shortage = Shortage {
    text: "Only each flow's first bursts were kept, so a host that falls behind later is not seen. Give --from to look there.",
    may_hide_faults: true,
    applies: |_, precision| precision.flows_with_bursts_cut > 0,
};

/// A sentence for each budget that ran out, and whether any of them may hide a fault.
pub(super) fn shortages(fabric: &Fabric, rows: &[PointRow], has_rounds: bool) -> (Vec<String>, bool) {
    let (mut sentences, mut may_hide_faults) = (Vec::new(), false);
    for shortage in SHORTAGES.iter().chain(has_rounds.then_some(&BURSTS_CUT)) {
        let short = fabric.points.iter().zip(rows).filter(|(point, row)| (shortage.applies)(point, &row.precision));
        let names: Vec<_> = short.map(|(point, _)| &point.name).collect();
        may_hide_faults |= shortage.may_hide_faults && !names.is_empty();
        match names.len() {
            0 => {}
            all if all == rows.len() => sentences.push(shortage.text.into()),
            1..=3 => sentences.push(format!("{}: {}", some_of(names, 3), shortage.text)),
            many => sentences.push(format!("{}: {}", count(many, "point"), shortage.text)),
        }
    }
    (sentences, may_hide_faults)
}
