//! Finds where a collector's clock stepped forward, which looks like a stall of everything that it recorded.
//!
//! A pause stops one direction, and the other runs on for at least a round trip. A step cuts both at the
//! same instant and both go on at the same instant, so the round trips across it grow by exactly its length.

use super::Sources;
use crate::base::frame::FileId;
use crate::base::intervals::Intervals;
use crate::base::text::count;
use crate::base::time::{Nanos, Window};
use crate::observations::{LaneFacts, PacketKind, PacketRecord, PointFacts};
use std::collections::BTreeMap;

/// Shorter steps are too short to be taken for a stall.
const SHORTEST_STEP: Nanos = Nanos::micros(100);
/// A few frames of a busy lane.
const SAME_INSTANT: Nanos = Nanos::micros(5);

/// PSNs this near belong to one queue pair, and a receiver answers before it owes this many.
const NEAR_PSNS: i32 = 1 << 14;
const OWED_PACKETS: i32 = 16;

fn silences(lane: &LaneFacts) -> impl Iterator<Item = Window> {
    lane.silences.all().iter().filter(|span| span.count == 1 && span.longest >= SHORTEST_STEP).map(|span| span.window)
}

fn silences_both_ways(point: &PointFacts) -> Vec<Window> {
    let silent: Vec<&LaneFacts> = point.lanes.iter().filter(|lane| silences(lane).next().is_some()).collect();
    let mut found = Vec::new();
    for lane in silent.iter().filter(|lane| lane.key.from < lane.key.to) {
        for opposite in silent.iter().filter(|other| (other.key.to, other.key.from) == (lane.key.from, lane.key.to)) {
            for own in silences(lane) {
                let coincides = |other: &Window| (other.start - own.start).abs().max((other.end - own.end).abs()) <= SAME_INSTANT;
                let others = opposite.silences.touching(own).iter().map(|span| span.window);
                found.extend(others.filter(coincides).map(|other| other.cut_to(own)));
            }
        }
    }
    found
}

/// Whether some packets before a silence were acknowledged after it, each as soon as usual but for the silence.
fn lengthens_round_trips_exactly(point: &PointFacts, silence: Window) -> bool {
    let near =
        |edge: Nanos| Window::at(edge).widened(SHORTEST_STEP / 2).slice(&point.zoom.packets, |packet| Window::at(packet.time));
    let is_usual = |ack: &PacketRecord| {
        let answered = point.flows[ack.flow as usize].key;
        let is_request = |sent: &&PacketRecord| {
            sent.kind == PacketKind::Request && sent.psn == ack.psn && point.flows[sent.flow as usize].key.src == answered.dst
        };
        let sent = near(silence.start).iter().find(is_request)?;
        let usual = point.flows[sent.flow as usize].sent.ack_rtt.time_at(0.5)?;
        Some((ack.time - sent.time - silence.len() - usual).abs() <= usual / 4 + SAME_INSTANT / 4)
    };
    let acks = near(silence.end).iter().filter(|packet| packet.kind == PacketKind::Answer);
    let across: Vec<(Nanos, bool)> = acks.filter_map(|ack| Some((ack.time, is_usual(ack)?))).collect();
    // A sender that waits for one late ACK is silent for just as long as that is late.
    across.iter().any(|(time, _)| *time > silence.end) && across.iter().all(|(_, is_usual)| *is_usual)
}

/// A step knows nothing of the traffic, so it does not end just as ACKs come that were overdue before it began.
fn ends_with_overdue_acks(point: &PointFacts, silence: Window) -> bool {
    let kept = |window: Window| window.slice(&point.zoom.packets, |packet| Window::at(packet.time)).iter();
    let before = || kept(Window::new(silence.start - SHORTEST_STEP / 2, silence.start));
    let was_overdue = |ack: &PacketRecord| {
        let answered = point.flows[ack.flow as usize].key;
        let is_of_its_flow = |sent: &&PacketRecord| {
            let key = point.flows[sent.flow as usize].key;
            let is_near = sent.psn.since(ack.psn).abs() < NEAR_PSNS;
            sent.kind == PacketKind::Request && (key.src, key.dst) == (answered.dst, answered.src) && is_near
        };
        let is_for_an_older_packet = before().find(is_of_its_flow).is_some_and(|oldest| oldest.psn.since(ack.psn) > OWED_PACKETS);
        is_for_an_older_packet && before().all(|other| other.flow != ack.flow)
    };
    kept(Window::new(silence.end, silence.end + SAME_INSTANT)).filter(|packet| packet.kind == PacketKind::Answer).any(was_overdue)
}

fn candidates(point: &PointFacts) -> Vec<Window> {
    let one_way = point.lanes.iter().flat_map(silences).filter(|silence| lengthens_round_trips_exactly(point, *silence));
    let all = one_way.chain(silences_both_ways(point));
    let went_on = |silence: &Window| point.window.is_some_and(|window| window.end > silence.end + SAME_INSTANT);
    all.filter(|silence| went_on(silence) && is_quiet(point, *silence) && !point.holes.iter().any(|hole| hole.touches(*silence)))
        .filter(|silence| !ends_with_overdue_acks(point, *silence))
        .collect()
}

fn is_quiet(point: &PointFacts, silence: Window) -> bool {
    let inner = silence.widened(Nanos::ZERO - SAME_INSTANT);
    let paused = point.pauses.iter().any(|pause| pause.spans.covered_in(inner) * 2 > inner.len());
    !paused && inner.slice(&point.zoom.packets, |packet| Window::at(packet.time)).is_empty()
}

/// The long silences of lanes during which their point went on recording, so that no clock made them.
fn true_stalls(points: &[PointFacts]) -> Vec<Window> {
    let has_traffic = |point: &PointFacts, silence: Window| {
        let inner = silence.widened(Nanos::ZERO - silence.len() / 8);
        !inner.slice(&point.zoom.packets, |packet| Window::at(packet.time)).is_empty()
    };
    let all = points.iter().flat_map(|point| point.lanes.iter().flat_map(silences).map(move |silence| (point, silence)));
    let mut stalls: Vec<Window> =
        all.filter(|(point, silence)| has_traffic(point, *silence)).map(|(_, silence)| silence).collect();
    stalls.sort_unstable();
    stalls
}

/// Pauses stop the links of a path in quick succession, and free them likewise.
fn coincides_with_one_of(stalls: &[Window], silence: Window) -> bool {
    let slack = silence.len() / 8;
    let from = stalls.partition_point(|stall| stall.start < silence.start - slack);
    let mut near = stalls[from..].iter().take_while(|stall| stall.start <= silence.start + slack);
    near.any(|stall| (stall.end - silence.end).abs() <= slack)
}

/// The points of one file mostly have one clock, and then a step silences them all.
pub(super) fn find_forward(points: &mut [PointFacts], sources: &mut Sources) {
    let stalls = true_stalls(points);
    let mut by_file: BTreeMap<FileId, Vec<&mut PointFacts>> = BTreeMap::new();
    points.iter_mut().filter_map(|point| Some((point.first_file()?, point))).for_each(|(file, point)| {
        by_file.entry(file).or_default().push(point);
    });
    for (file, mut points) in by_file {
        let mut found: Vec<Vec<Window>> = points.iter().map(|point| candidates(point)).collect();
        found.iter_mut().for_each(|own| own.retain(|silence| !coincides_with_one_of(&stalls, *silence)));
        let steps: Intervals = found.iter().flatten().copied().collect();
        let silences_all = |silence: &&Window| points.iter().all(|point| is_quiet(point, **silence));
        let shared: Vec<Window> = found.iter().flatten().filter(silences_all).copied().collect();
        if let Some(file) = sources.files.get(file.0 as usize).filter(|_| !steps.is_empty()) {
            let (times, total) = (count(steps.len(), "time"), steps.total());
            sources.warnings.push(format!(
                "{file}: the clock stepped forward {times}, by {total} in all; those silences are not taken for stalls"
            ));
            points.iter_mut().zip(found).for_each(|(point, own)| point.forward_steps.extend(shared.iter().chain(&own)));
        }
    }
}
