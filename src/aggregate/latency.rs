//! Latency per flow: its delay on each hop, and its round trips in given stretches of time.

use super::table::{Summary, group_by, integers, join, table};
use crate::base::intervals::Intervals;
use crate::base::ratio;
use crate::base::series::{Bin, Load, sum_in};
use crate::base::time::{Nanos, Window};
use crate::fabric::{Fabric, FlowId, History};
use crate::model::Distribution;
use crate::observations::{PacketKind, PacketRecord};
use polars_core::prelude::{ChunkCompareIneq, PolarsResult};
use rustc_hash::FxHashMap;

/// An ACK's request is looked for this far back, which is as much as is kept before an episode.
const LONGEST_ROUND_TRIP: Nanos = Nanos::millis(2);

/// By flow and place on its path.
pub type HopLatencies = FxHashMap<(FlowId, usize), Distribution>;

pub(super) fn of_hops(fabric: &Fabric) -> PolarsResult<HopLatencies> {
    let hops =
        fabric.flows.iter().flat_map(|flow| flow.sightings.iter().enumerate().map(move |(nth, seen)| (flow.id, nth, seen)));
    let hops: Vec<_> = hops.filter_map(|(flow, nth, seen)| Some(((flow, nth), seen.delays.as_deref()?))).collect();
    let rows = hops.iter().enumerate().flat_map(|(hop, (_, delays))| delays.fair.iter().map(move |delay| (hop, *delay)));
    let rows: Vec<_> = rows.collect();
    let delays = table!(rows, |(hop, delay)| hop: *hop, delay: *delay)?;
    let summaries = [("samples", Summary::Count), ("p50", Summary::Quantile(0.5)), ("p99", Summary::Quantile(0.99))];
    let by_hop = group_by(&delays, &["hop"], &summaries.map(|(name, summary)| (name, summary, "delay")))?;
    let latency = |row: [i64; 4]| {
        let [hop, samples, p50, p99] = row.map(i64::cast_unsigned);
        // The extremes are of all matched packets, since a sample of a long capture misses its one bad millisecond.
        let (place, all) = hops[hop as usize];
        (place, Distribution { samples, min: all.shortest.0.cast_unsigned(), p50, p99, max: all.longest.0.cast_unsigned() })
    };
    Ok(integers(&by_hop, ["hop", "samples", "p50", "p99"])?.into_iter().map(latency).collect())
}

#[derive(Clone, Copy)]
pub struct RoundTrips {
    pub mean: Nanos,
    pub longest: Nanos,
}

/// The round trips of a flow that was held all along end only afterwards, in this time.
fn aftermath(window: Window) -> Window {
    Window::new(window.end, window.end + window.len() + LONGEST_ROUND_TRIP)
}

/// A bin has the round trips that ended in it.
fn from_bins(history: History<'_>, windows: &Intervals) -> Option<RoundTrips> {
    let mean = |time: f64, samples: f64| ratio(time, samples).map(|mean| Nanos(mean as i64));
    let mean_of = |load: &Load| mean(load.rtt_sum as f64, load.rtt_samples.into());
    let overdue = |window: &Window| {
        let later = aftermath(*window).slice(history.bins, |bin| bin.window);
        let began_inside = |bin: &&Bin| mean_of(&bin.load).is_some_and(|trip| bin.window.start - trip < window.end);
        later.iter().filter(|bin| bin.window.start >= window.end).filter(began_inside).map(|bin| bin.load).collect::<Vec<_>>()
    };
    let overdue: Vec<Load> = windows.iter().flat_map(overdue).collect();
    let sum = |field: fn(&Load) -> f64| {
        windows.iter().map(|window| sum_in(history.bins, *window, field)).chain(overdue.iter().map(field)).sum()
    };
    let inside = windows.iter().flat_map(|window| window.slice(history.bins, |bin| bin.window)).map(|bin| &bin.load);
    let longest = inside.chain(&overdue).filter_map(mean_of).max()?;
    Some(RoundTrips { mean: mean(sum(|load| load.rtt_sum as f64), sum(|load| load.rtt_samples.into()))?, longest })
}

/// For each of `phases`, the flow's round trips at the point nearest its sender. Its kept requests are joined with their
/// ACKs, and time bins that are narrow enough give the mean.
pub(super) fn round_trips(fabric: &Fabric, phases: &[(FlowId, &Intervals)]) -> PolarsResult<Vec<Option<RoundTrips>>> {
    let (mut found, mut requests, mut acks) = (vec![None; phases.len()], Vec::new(), Vec::new());
    for (phase, &(flow, windows)) in phases.iter().enumerate() {
        let flow = &fabric.flows[flow];
        let Some((sighting, hull)) = flow.nearest(|facts| &facts.sent.ack_rtt).zip(windows.hull()) else { continue };
        let history = fabric.history(sighting);
        found[phase] = windows.iter().all(|window| history.bins_resolve(*window)).then(|| from_bins(history, windows)).flatten();
        let Some(answers) = fabric.flows.reverse_of(flow).and_then(|reverse| reverse.at(sighting.point)) else { continue };
        let sent = history.packets_in(Window::new(hull.start - LONGEST_ROUND_TRIP, aftermath(hull).end));
        requests.extend(sent.filter(|packet| packet.kind == PacketKind::Request).map(|packet| (phase, packet)));
        for (nth, window) in windows.iter().enumerate() {
            let until = aftermath(*window).end.min(windows.get(nth + 1).map_or(Nanos::LATEST, |next| next.start));
            let answered = fabric.history(answers).packets_in(Window::new(window.start, until));
            acks.extend(answered.filter(|packet| packet.kind == PacketKind::Answer).map(|packet| (phase, packet, window.end)));
        }
    }
    // One word for the phase and the PSN is a much quicker key than two.
    let identity = |phase: usize, packet: &PacketRecord| (phase as u64) << 32 | u64::from(packet.psn.get());
    let requests = table!(requests, |(phase, packet)| packet: identity(*phase, packet), sent: packet.time)?;
    let acks = table!(acks, |(phase, ack, end)| phase: *phase, packet: identity(*phase, ack), acked: ack.time, end: *end)?;
    // An ACK answers the last try of its packet.
    let last_tries = group_by(&requests, &["packet"], &[("sent", Summary::Max, "sent")])?;
    let mut pairs = join(&acks, &last_tries, "packet")?;
    pairs.with_column((pairs.column("acked")? - pairs.column("sent")?)?.with_name("round_trip".into()))?;
    let began_inside = pairs.column("sent")?.i64()?.lt_eq(pairs.column("end")?.i64()?);
    let pairs = pairs.filter(&(pairs.column("round_trip")?.i64()?.gt(0) & began_inside))?;
    let sums = group_by(&pairs, &["phase"], &[("mean", Summary::Mean, "round_trip"), ("longest", Summary::Max, "round_trip")])?;
    for [phase, mean, longest] in integers(&sums, ["phase", "mean", "longest"])? {
        let trips = found[phase as usize].get_or_insert(RoundTrips { mean: Nanos(mean), longest: Nanos::ZERO });
        trips.longest = trips.longest.max(Nanos(longest));
    }
    Ok(found)
}
