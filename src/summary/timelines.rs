//! The curves that the charts draw.

use crate::aggregate::Summed;
use crate::base::ratio;
use crate::base::series::{Bin, Load, sum_in};
use crate::base::time::{Nanos, Window};
use crate::diagnosis::Diagnosis;
use crate::episodes::Incident;
use crate::fabric::{Direction, Fabric, Flow, Queue, Sighting};
use crate::model::{Charts, Curve, Finding, LinkStep, Role, Timeline};
use crate::words;

use std::cmp::Reverse;

const CELLS: i64 = 240;
/// Twice the finest bin, so that a cell is never the beat of two grids.
const NARROWEST: Nanos = Nanos(16_384);
const INCIDENTS: usize = 3;
const LINK_CURVES: usize = 4;
const HEAT_ROWS: usize = 24;
/// A curve of many flows is drawn from this many, scaled up.
const FLOWS_PER_CURVE: usize = 2048;

fn edges(window: Window) -> impl Iterator<Item = Nanos> {
    let count = (window.len().0 / NARROWEST.0).clamp(1, CELLS);
    (0..=count).map(move |step| window.start + window.len().scaled(step as f64 / count as f64))
}

pub(super) fn cells(windows: &[Window]) -> Vec<Window> {
    // Where windows overlap, the narrower one's edges replace the wider one's.
    let covered = |edge: Nanos, own: usize| {
        windows.iter().enumerate().any(|(at, other)| (other.len(), at) < (windows[own].len(), own) && other.contains(edge))
    };
    let mut all: Vec<Nanos> =
        windows.iter().enumerate().flat_map(|(at, window)| edges(*window).filter(move |edge| !covered(*edge, at))).collect();
    all.sort_unstable();
    all.dedup();
    all.windows(2).map(|pair| Window::new(pair[0], pair[1])).collect()
}

/// Adds `N` fields of some bins to the cells that they overlap.
fn spread<const N: usize>(sums: &mut [[f64; N]], cells: &[Window], bins: &[Bin], fields: impl Fn(&Load) -> [f64; N]) {
    let mut first = 0;
    for bin in bins {
        let (own, values) = (bin.window, fields(&bin.load));
        if values.iter().all(|value| *value == 0.0) {
            continue;
        }
        first += cells[first..].partition_point(|cell| cell.end <= own.start);
        for (sum, cell) in
            sums[first..].iter_mut().zip(&cells[first..]).take_while(|(_, cell)| cell.start < own.end.max(own.start + Nanos(1)))
        {
            let share = own.share_in(*cell);
            sum.iter_mut().zip(values).for_each(|(sum, value)| *sum += value * share);
        }
    }
}

pub(super) fn per_second(name: String, cells: &[Window], amounts: impl IntoIterator<Item = f64>) -> Curve {
    Curve::new(name, amounts.into_iter().zip(cells).map(|(amount, cell)| ratio(amount * 1e9, cell.len().float())).collect())
}

/// Every few of some flows, and by how much to scale what they add up to.
fn thinned<'a>(flows: &[&'a Flow]) -> (impl Iterator<Item = &'a Flow>, f64) {
    let step = flows.len().div_ceil(FLOWS_PER_CURVE).max(1);
    (flows.iter().copied().step_by(step), flows.len() as f64 / flows.len().div_ceil(step).max(1) as f64)
}

fn hull(cells: &[Window]) -> Window {
    cells.iter().copied().reduce(Window::hull).unwrap_or_default()
}

fn delivery(flow: &Flow) -> &Sighting {
    &flow.sightings[flow.sightings.len() - 1]
}

fn goodput(fabric: &Fabric, name: &str, cells: &[Window], flows: &[&Flow]) -> Curve {
    let (mut sums, (chosen, scale), whole) = (vec![[0.0]; cells.len()], thinned(flows), hull(cells));
    chosen
        .for_each(|flow| spread(&mut sums, cells, &fabric.history(delivery(flow)).activity(whole), |load| [load.goodput as f64]));
    per_second(format!("{name} ({})", flows.len()), cells, sums.iter().map(|[bytes]| bytes * 8.0 * scale))
}

/// Bits per second from `bins`, and inside the closeups from the finer ones that `activity` gives.
fn rate(
    name: String,
    cells: &[Window],
    closeups: &[Window],
    bins: &[Bin],
    activity: impl Fn(Window) -> Vec<Bin>,
    field: fn(&Load) -> u64,
) -> Curve {
    let mut sums = vec![[0.0]; cells.len()];
    spread(&mut sums, cells, bins, |load| [field(load) as f64]);
    for closeup in closeups {
        let first = cells.partition_point(|cell| cell.start < closeup.start);
        let inside = first..cells.partition_point(|cell| cell.end <= closeup.end).max(first);
        sums[inside.clone()].fill([0.0]);
        spread(&mut sums[inside.clone()], &cells[inside], &activity(*closeup), |load| [field(load) as f64]);
    }
    per_second(name, cells, sums.iter().map(|[bytes]| bytes * 8.0))
}

fn carried(name: String, direction: Direction<'_>, cells: &[Window], closeups: &[Window], field: fn(&Load) -> u64) -> Curve {
    rate(name, cells, closeups, &direction.bins, |closeup| direction.activity(closeup), field)
}

/// Round trips are kept in bins alone, and wide ones would draw a flat line through an incident.
fn round_trip(fabric: &Fabric, name: &str, cells: &[Window], flows: &[&Flow]) -> Option<Curve> {
    let (mut sums, whole) = (vec![[0.0; 2]; cells.len()], hull(cells));
    let histories =
        thinned(flows).0.filter_map(|flow| flow.nearest(|facts| &facts.sent.ack_rtt)).map(|seen| fabric.history(seen));
    for history in histories.filter(|history| whole == fabric.window || history.bins_resolve(whole)) {
        spread(&mut sums, cells, history.bins, |load| [load.rtt_sum as f64, load.rtt_samples.into()]);
    }
    let values: Vec<Option<f64>> = sums.iter().map(|[time, samples]| ratio(*time, *samples)).collect();
    values.iter().any(Option::is_some).then(|| Curve::new(name, values))
}

fn signals(fabric: &Fabric, cells: &[Window]) -> Vec<Curve> {
    let mut sums = vec![[0.0; 2]; cells.len()];
    let mut add = |bins: &[Bin]| spread(&mut sums, cells, bins, |load| [load.ce.into(), load.cnps.into()]);
    if let [point] = &*fabric.points {
        point.lanes.iter().for_each(|lane| add(&lane.bins));
    } else {
        // A packet is seen at every hop, and counts once.
        let count = |seen: &&Sighting| seen.facts.sent.traffic.ce + seen.facts.answers.cnps;
        let fullest = fabric.flows.iter().filter_map(|flow| flow.sightings.iter().max_by_key(count));
        fullest.filter(|seen| count(seen) > 0).for_each(|seen| add(&seen.facts.bins));
    }
    let curve = |(at, name): (usize, &str)| per_second(name.into(), cells, sums.iter().map(|sum| sum[at]));
    let any = sums.iter().flatten().any(|sum| *sum > 0.0);
    ["CE marks", "CNPs"].into_iter().enumerate().filter(|_| any).map(curve).collect()
}

fn pauses<'a>(cells: &[Window], queues: impl IntoIterator<Item = Queue<'a>>) -> Vec<Curve> {
    let curve = |queue: Queue<'_>| {
        let several = queue.direction().queues().filter(|other| !other.held.is_empty()).count() > 1;
        let priority = queue.priority.filter(|_| several).map(|priority| format!(", priority {priority}"));
        let shares = cells.iter().map(|cell| Some(queue.held.covered_in(*cell).share_of(cell.len())));
        Curve::new(words::direction(queue.direction()) + &priority.unwrap_or_default(), shares.collect())
    };
    queues.into_iter().filter(|queue| !queue.held.is_empty()).take(HEAT_ROWS).map(curve).collect()
}

/// An incident's worst episode and those close after it, with some calm on both sides.
pub(super) fn closeup(fabric: &Fabric, incident: &Incident) -> Window {
    let worst = incident.examined(fabric).first().map_or(incident.episodes[0].window, |episode| episode.window);
    let around = incident.windows.touching(worst.widened(worst.len() * 10));
    let near = around.iter().fold(worst, |hull, window| hull.hull(*window));
    let padded = |window: Window| window.widened(window.len().max(Nanos::micros(200)) * 3 / 4).cut_to(fabric.window);
    // A narrower view of kept packets shows more than a wider one of bins.
    let kept = incident.root(fabric).point().log.covered();
    let is_cut = !kept.covers(padded(near)) && kept.covers(padded(worst));
    padded(if is_cut { worst } else { near })
}

fn overview(fabric: &Fabric, diagnosis: &Diagnosis<'_>) -> Timeline {
    let incidents = || diagnosis.incidents().map(|(_, summed)| &summed.incident);
    // Fine cells around one of many like episodes would make that one look deeper than the rest.
    let has_few_episodes = incidents().map(|incident| incident.windows.len()).sum::<usize>() <= INCIDENTS;
    let closeups = incidents().filter(|_| has_few_episodes).map(|incident| closeup(fabric, incident));
    let closeups: Vec<Window> = closeups.filter(|window| window.len() * 4 < fabric.window.len()).collect();
    let cells = cells(&[&[fabric.window], &closeups[..]].concat());
    let roots: Vec<_> = incidents().take(LINK_CURVES).map(|incident| incident.root(fabric).direction_id).collect();
    let mut busiest: Vec<Direction<'_>> = fabric.directions().filter(|direction| direction.has_rdma()).collect();
    busiest.sort_by_cached_key(|direction| Reverse((roots.contains(&direction.id), direction.wire_bytes())));
    let load = |direction: Direction<'_>| carried(words::direction(direction), direction, &cells, &closeups, |load| load.wire);
    let mut most_paused: Vec<Queue<'_>> = fabric.queues().filter(|queue| !queue.is_inferred()).collect();
    most_paused.sort_by_cached_key(|queue| Reverse(queue.held.covered()));
    Timeline {
        throughput: busiest.into_iter().take(LINK_CURVES).map(load).collect(),
        latency: round_trip(fabric, "all flows", &cells, &fabric.flows.with_data().collect::<Vec<_>>()).into_iter().collect(),
        signals: signals(fabric, &cells),
        pauses: pauses(&cells, most_paused),
        cells,
    }
}

fn incident(fabric: &Fabric, summed: &Summed) -> Timeline {
    let (window, root) = (closeup(fabric, &summed.incident), summed.incident.root(fabric).direction());
    let cells = cells(&[window]);
    let culprits: Vec<&Flow> = summed.culprits.iter().map(|culprit| &fabric.flows[culprit.flow]).collect();
    let victims: Vec<&Flow> = summed.victims.iter().map(|victim| &fabric.flows[victim.flow]).collect();
    // Bins that are wider than the incident would draw a flat line through it.
    let is_fine = |flows: &[&Flow]| flows.first().is_some_and(|flow| fabric.history(delivery(flow)).resolves(window));
    let groups: Vec<_> = [("culprits", Role::Culprit, culprits), ("victims", Role::Victim, victims)]
        .into_iter()
        .filter(|(.., flows)| is_fine(flows))
        .collect();
    let lacks_culprits = groups.first().is_none_or(|(_, role, _)| *role != Role::Culprit);
    let on_root = lacks_culprits.then(|| carried("the root link".into(), root, &cells, &[window], |load| load.goodput));
    Timeline {
        throughput: on_root
            .into_iter()
            .chain(groups.iter().map(|(name, role, flows)| Curve { role: *role, ..goodput(fabric, name, &cells, flows) }))
            .collect(),
        latency: groups
            .iter()
            .filter_map(|(name, role, flows)| Some(Curve { role: *role, ..round_trip(fabric, name, &cells, flows)? }))
            .collect(),
        signals: Vec::new(),
        pauses: pauses(&cells, summed.incident.tree.iter().map(|node| fabric.queue(node.queue))),
        cells,
    }
}

pub(super) fn of_flow(fabric: &Fabric, flow: &Flow, role: Role, whole: Window, closeups: &[Window]) -> Timeline {
    let cells = cells(&[&[whole], closeups].concat());
    // What a flow of READs moves comes back in the other direction.
    let only_reads = flow.most(|facts| facts.sent.traffic.payload_bytes) == 0 && flow.most(|facts| facts.sent.messages.read) > 0;
    let responses = fabric.flows.reverse_of(flow).filter(|_| only_reads);
    let history = fabric.history(delivery(responses.unwrap_or(flow)));
    let goodput = rate(
        responses.map_or("goodput", |_| "the responses to its READs").into(),
        &cells,
        closeups,
        &history.activity(whole),
        |closeup| history.activity(closeup),
        |load| load.goodput,
    );
    let path = flow.sightings.iter().map(|seen| fabric.queue(seen.queue)).filter(|queue| !queue.held.touching(whole).is_empty());
    Timeline {
        throughput: vec![Curve { role, ..goodput }],
        latency: round_trip(fabric, "round trip", &cells, &[flow]).map(|curve| Curve { role, ..curve }).into_iter().collect(),
        signals: Vec::new(),
        pauses: pauses(&cells, path),
        cells,
    }
}

fn steps(fabric: &Fabric) -> Vec<LinkStep> {
    let (cells, mut steps) = (cells(&[fabric.window]), Vec::new());
    for direction in fabric.directions().filter(|direction| direction.is_used()) {
        let fields: [fn(&Load) -> f64; 4] =
            [|load| load.wire as f64, |load| load.goodput as f64, |load| load.ce.into(), |load| load.cnps.into()];
        // Rounding the running total keeps the steps' sum exact.
        let mut totals = [0.0f64; 4];
        for (nth, cell) in cells.iter().enumerate() {
            let reach = Window::new(
                if nth == 0 { Nanos::EARLIEST } else { cell.start },
                if nth + 1 == cells.len() { Nanos::LATEST } else { cell.end },
            );
            let [wire_bytes, payload_bytes, ce_packets, cnps] = std::array::from_fn(|field| {
                let before = totals[field].round();
                totals[field] += sum_in(&direction.bins, reach, fields[field]);
                (totals[field].round() - before) as u64
            });
            let paused = direction.pauses().map(|(_, pause)| pause.spans.covered_in(*cell)).max().unwrap_or_default();
            steps.push(LinkStep {
                point: direction.point().name.clone(),
                start: cell.start,
                wire_bytes,
                payload_bytes,
                ce_packets,
                cnps,
                paused,
            });
        }
    }
    steps
}

pub(super) fn charts(fabric: &Fabric, diagnosis: &Diagnosis<'_>) -> Charts {
    let layout = super::map::Layout::of(fabric);
    let drawn = |(finding, summed): (&Finding, &Summed)| (finding.id, incident(fabric, summed), layout.map(Some(summed), None));
    let incidents = || diagnosis.incidents().take(INCIDENTS).map(drawn).collect();
    let (overview, (incidents, steps)) = rayon::join(|| overview(fabric, diagnosis), || (incidents(), steps(fabric)));
    Charts { overview, incidents, steps, map: layout.map(None, None), ..Charts::default() }
}
