//! A flow's PSNs over time, with its resends, NAKs, marks and CNPs.

use crate::base::frame::Events;
use crate::base::series::Load;
use crate::base::time::{Nanos, Window};
use crate::fabric::{Fabric, Flow, Sighting};
use crate::model::Sequence;
use crate::observations::PacketKind;
use rocescope_parsers::ids::Psn;

const CELLS_PER_DOT: usize = 3;

type Trace = Vec<(Nanos, i64)>;

/// The sighting nearest the sender shows every try. One with more of its packets kept shows more.
fn best_sighting<'a>(fabric: &Fabric, flow: &'a Flow) -> &'a Sighting {
    let kept = |seen: &&Sighting| {
        (!seen.is_sampled, fabric.points[seen.point].log.covered().covered_in(flow.life).0 * 4 / flow.life.len().0.max(1))
    };
    flow.tracked().rev().max_by_key(kept).unwrap_or_else(|| flow.fullest())
}

/// READ responses count in the PSNs of the opposite direction, so a flow that is mostly those is drawn by them.
fn is_mostly_responses(fabric: &Fabric, flow: &Flow, seen: &Sighting) -> bool {
    let (own, reads) = (
        seen.facts.sent.messages,
        fabric.flows.reverse_of(flow).map_or(0, |reverse| reverse.most(|facts| facts.sent.messages.read)),
    );
    let requests = own.send + own.write + own.read + own.atomic;
    requests == 0 || reads > requests
}

fn psns(fabric: &Fabric, seen: &Sighting, responses: bool) -> Vec<(Nanos, Psn)> {
    let history = fabric.history(seen);
    let kind = if responses { PacketKind::ReadResponse } else { PacketKind::Request };
    let kept = history.packets_in(Window::ALL).filter(|packet| packet.kind == kind).map(|packet| (packet.time, packet.psn));
    let sampled = history.samples().filter(|sample| sample.response == responses && !history.is_exact(Window::at(sample.time)));
    let mut all: Vec<_> = kept.chain(sampled.map(|sample| (sample.time, sample.psn))).collect();
    all.sort_by_key(|(time, _)| *time);
    all
}

fn unwrapped(psns: &[(Nanos, Psn)]) -> Trace {
    let (mut last, mut distance) = (psns.first().map(|(_, psn)| *psn).unwrap_or_default(), 0);
    let step = |&(time, psn): &(Nanos, Psn)| {
        (distance, last) = (distance + i64::from(psn.since(last)), psn);
        (time, distance)
    };
    psns.iter().map(step).collect()
}

/// Keeps of each cell the points that shape the line: the first, the lowest, the highest and the last.
fn outline(trace: &[(Nanos, i64)], cells: &[Window]) -> Trace {
    let cell = |time: Nanos| cells.partition_point(|cell| cell.end < time);
    let corners = |run: &[(Nanos, i64)]| {
        let extremes = [run.iter().min_by_key(|(_, psn)| *psn), run.iter().max_by_key(|(_, psn)| *psn)];
        let mut corners: Trace = [run.first(), run.last()].into_iter().chain(extremes).flatten().copied().collect();
        corners.sort_unstable();
        corners.dedup();
        corners
    };
    trace.chunk_by(|a, b| cell(a.0) == cell(b.0)).flat_map(corners).collect()
}

/// The first of `times` in every few cells, at the height of the trace.
fn dots(mut times: Vec<Nanos>, trace: &[(Nanos, i64)], cells: &[Window]) -> Trace {
    times.sort_unstable();
    times.dedup_by_key(|time| cells.partition_point(|cell| cell.end < *time) / CELLS_PER_DOT);
    let height =
        |time: Nanos| trace.get(trace.partition_point(|(sent, _)| *sent <= time).saturating_sub(1)).map_or(0, |(_, psn)| *psn);
    times.into_iter().map(|time| (time, height(time))).collect()
}

/// When a sighting had something that loads count: by packet where those were kept, and by bin elsewhere.
fn counted(fabric: &Fabric, seen: &Sighting, count: fn(&Load) -> u32) -> Vec<Nanos> {
    let history = fabric.history(seen);
    let kept: Vec<Nanos> =
        history.packets_in(Window::ALL).filter(|packet| count(&packet.load()) > 0).map(|packet| packet.time).collect();
    let bins =
        history.bins.iter().filter(|bin| count(&bin.load) > 0 && bin.window.slice(&kept, |time| Window::at(*time)).is_empty());
    bins.map(|bin| bin.window.start + bin.window.len() / 2).chain(kept.iter().copied()).collect()
}

fn noted(events: &Events) -> impl Iterator<Item = Nanos> {
    events.frames.iter().map(|frame| frame.time)
}

fn resends(fabric: &Fabric, seen: &Sighting, trace: &[(Nanos, i64)]) -> Vec<Nanos> {
    let Some(trouble) = seen.trouble().filter(|trouble| trouble.retransmitted > 0) else { return Vec::new() };
    let history = fabric.history(seen);
    let went_back = trace.windows(2).filter(|pair| pair[1].1 <= pair[0].1).map(|pair| pair[1].0);
    let not_kept = trouble
        .recoveries
        .all()
        .iter()
        .map(|span| span.frame.time)
        .chain(noted(&trouble.unexplained))
        .chain(noted(&trouble.early_timeouts));
    went_back.chain(not_kept.filter(|time| !history.is_exact(Window::at(*time)))).collect()
}

fn naks(fabric: &Fabric, answers: &Sighting) -> Vec<Nanos> {
    let kept = fabric.history(answers).packets_in(Window::ALL).filter(|packet| packet.is_nak()).map(|packet| packet.time);
    let kinds = answers.trouble().into_iter().flat_map(|trouble| [&trouble.naks, &trouble.rnr_naks, &trouble.fatal_naks]);
    kept.chain(kinds.flat_map(noted)).collect()
}

pub(super) fn sequence(fabric: &Fabric, flow: &Flow, cells: &[Window]) -> Sequence {
    let seen = best_sighting(fabric, flow);
    let psns = psns(fabric, seen, is_mostly_responses(fabric, flow, seen));
    let trace = unwrapped(&psns);
    let answers = fabric.flows.reverse_of(flow).map(|reverse| reverse.at(seen.point).unwrap_or_else(|| reverse.fullest()));
    // Marks are set on the way, so the last point has them all.
    let most_marked = flow.tracked().max_by_key(|seen| seen.facts.sent.traffic.ce).unwrap_or(seen);
    let dots = |times: Vec<Nanos>| dots(times, &trace, cells);
    Sequence {
        point: fabric.points[seen.point].name.clone(),
        first_psn: psns.first().map(|(_, psn)| psn.get()),
        exact_ns: fabric.points[seen.point].log.covered().covered_in(flow.life),
        sent: outline(&trace, cells),
        resends: dots(resends(fabric, seen, &trace)),
        naks: dots(answers.map(|answers| naks(fabric, answers)).unwrap_or_default()),
        marks: dots(counted(fabric, most_marked, |load| load.ce)),
        cnps: dots(answers.map(|answers| counted(fabric, answers, |load| load.cnps)).unwrap_or_default()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_goes_on_across_the_wrap_and_back_for_a_resend() {
        let psns = [0xff_fffe, 0xff_ffff, 0, 1, 0xff_ffff].map(|psn| (Nanos::ZERO, Psn::new(psn)));
        assert_eq!(unwrapped(&psns).iter().map(|(_, distance)| *distance).collect::<Vec<_>>(), [0, 1, 2, 3, 1]);
    }

    #[test]
    fn an_outline_keeps_the_tooth_of_a_go_back() {
        let trace: Trace = (0..).map(Nanos).zip([10, 11, 12, 13, 5, 6, 7]).collect();
        let heights: Vec<i64> = outline(&trace, &[Window::new(Nanos(0), Nanos(9))]).iter().map(|(_, psn)| *psn).collect();
        assert_eq!(heights, [10, 13, 5, 7]);
    }
}
