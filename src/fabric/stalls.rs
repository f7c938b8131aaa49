//! Pauses that only silence shows: on links without pause frames whose own queue no tap sees, such as a NIC's.

use super::{Fabric, Queue, QueueId};
use crate::base::intervals::Intervals;
use crate::base::series::{FINEST_BIN, sum_in};
use crate::base::spans::{Span, Spans};
use crate::base::time::{Nanos, Window};
use crate::observations::{LaneFacts, PacketKind, PacketRecord};
use rayon::prelude::*;

/// A switch pauses a port only once it holds this much from it, and this share of the most that it ever did.
const LEAST_BACKLOG: i64 = 16 << 10;
const NEAR_PEAK: f64 = 0.4;
/// Stamps that are not true to the wire leave silences of their own: software ones as long as an interrupt is put off.
const COARSE_SILENCE: Nanos = Nanos::micros(20);
/// A link that was this busy before a silence is a NIC's or a switch's. Software senders stall by themselves.
const HARDWARE_GAP: Nanos = Nanos::micros(2);

/// A link that lacks this share of its flows' packets is silent whenever they take another.
const SPRAYED_SHARE: f64 = 0.2;
/// Messages that were left open this near a queue's last packet were cut off with it.
const CUT_OFF: Nanos = Nanos::micros(50);

/// How many bytes the next switch held of those that came over a queue's link, from each time on.
fn backlog(queue: Queue<'_>) -> Vec<(Nanos, i64)> {
    let stays = queue.feeds.iter().flat_map(|next| &queue.fabric.queue(*next).facts().stays).filter(|stay| stay.from == queue.id);
    let changes = stays.flat_map(|stay| [(stay.window.start, i64::from(stay.wire)), (stay.window.end, -i64::from(stay.wire))]);
    let mut levels: Vec<(Nanos, i64)> = changes.collect();
    levels.sort_unstable();
    levels.iter_mut().fold(0, |held, (_, change)| {
        *change += held;
        *change
    });
    levels
}

/// When a backlog was near its peak.
fn crowded(levels: &[(Nanos, i64)]) -> Intervals {
    let peak = levels.iter().map(|(_, held)| *held).max().unwrap_or(0);
    let least = LEAST_BACKLOG.max((peak as f64 * NEAR_PEAK) as i64);
    levels.windows(2).filter(|pair| pair[0].1 >= least).map(|pair| Window::new(pair[0].0, pair[1].0)).collect()
}

/// The silences of a queue that began while the next switch was crowded with its traffic.
fn maybe_held(queue: Queue<'_>) -> Intervals {
    let (point, levels) = (queue.point(), backlog(queue));
    let crowded = crowded(&levels);
    let Some(hull) = crowded.hull() else { return Intervals::default() };
    let own = point
        .log
        .packets_in(Window::ALL)
        .iter()
        .filter(|packet| packet.kind != PacketKind::Cnp && queue.has_lane(packet.lane.into()));
    let times: Vec<Nanos> = own.map(|packet| packet.time).chain([queue.fabric.window.end]).collect();
    let gaps = times
        .windows(2)
        .map(|pair| Window::new(pair[0], pair[1]))
        .filter(|gap| gap.touches(hull) && gap.len() > point.jitter * 2);
    let gaps = gaps.filter(|gap| point.log.covered().covers(*gap) && !point.is_blind_in(*gap));
    let level_at =
        |time: Nanos| levels[..levels.partition_point(|(from, _)| *from <= time)].last().map_or(0, |(_, level)| *level);
    // A pause ends only once some of the backlog has left.
    let may_be_a_pause = |gap: &Window| gap.end == queue.fabric.window.end || level_at(gap.end - Nanos(1)) < level_at(gap.start);
    let held = gaps.filter(may_be_a_pause).filter_map(|gap| {
        let until = crowded.within(gap).next_back()?.end;
        // It takes a round trip for an XON to act.
        Some(Window::new(crowded.within(gap).next()?.start, gap.end.min(until + point.jitter * 4)))
    });
    // Each is shortened so that those which one packet parts stay apart.
    held.map(|gap| Window::new(gap.start + Nanos(1), gap.end)).collect()
}

/// In a bridged fabric each sender is a lane, and one may be silent while the others go on.
fn others_go_on(queue: Queue<'_>, silent: usize, window: Window) -> bool {
    let point = queue.point();
    let is_sibling =
        |lane: usize| lane != silent && queue.has_lane(lane) && point.lanes[lane].key.dscp == point.lanes[silent].key.dscp;
    let mut siblings = queue.lane_ids.iter().filter(|lane| is_sibling(**lane)).map(|lane| &point.lanes[*lane]).peekable();
    // Packets this near a silence's edges may be those that began or ended it.
    let inner = window.widened(Nanos::ZERO - FINEST_BIN.min(window.len() / 3));
    if siblings.peek().is_some() && point.log.covered().covers(inner) {
        return point.log.packets_in(inner).iter().any(|packet| is_sibling(packet.lane.into()));
    }
    siblings.any(|lane: &LaneFacts| sum_in(&lane.bins, inner, |load| load.packets as f64) > 0.0)
}

fn is_sprayed(queue: Queue<'_>) -> bool {
    let absent: u64 = queue.flows().map(|(_, seen)| seen.count(|trouble| trouble.missed.count + trouble.gaps)).sum();
    let present: u64 = queue.flows().filter(|(flow, _)| flow.has_data).map(|(_, seen)| seen.facts.sent.traffic.packets).sum();
    absent as f64 > (absent + present) as f64 * SPRAYED_SHARE
}

/// Whether the stamps can show a silence of this length.
fn is_real(queue: Queue<'_>, silence: &Span) -> bool {
    let (point, quality) = (queue.point(), &queue.point().quality);
    // Software stamps have silences of their own, however many digits they have.
    let has_true_stamps = quality.has_wire_time() && (quality.hardware_time || quality.back_to_back);
    let was_busy = || {
        let before = Window::new(silence.window.start - COARSE_SILENCE * 25, silence.window.start);
        queue.direction().activity(before).iter().map(|bin| bin.load.packets.cast_signed()).sum::<i64>() * HARDWARE_GAP.0 * 4
            >= before.len().0
    };
    let is_coarse_but_long =
        quality.resolution >= Some(Nanos::micros(1)) && silence.longest >= COARSE_SILENCE.max(point.jitter * 4);
    !point.is_blind_in(silence.window) && (has_true_stamps || is_coarse_but_long && was_busy())
}

/// The time after a queue's last packet, if that left several flows in the middle of a message.
fn last_silence(queue: Queue<'_>) -> Option<Span> {
    let (last, end) = (queue.flows().map(|(_, seen)| seen.facts.last).max()?, queue.point().window?.end);
    let mut cut_off =
        queue.flows().filter(|(_, seen)| seen.facts.sent.ends_mid_message && seen.facts.sent.last_data + CUT_OFF >= last);
    let (_, witness) = cut_off.nth(1)?;
    let frame = queue.fabric.history(witness).packets_in(Window::ALL).next_back().map(PacketRecord::frame);
    (end - last > CUT_OFF * 4).then(|| Span::new(Window::new(last, end), frame.unwrap_or(witness.facts.opening())))
}

/// Silences in the middle of a message. Where the next switch is in sight, it must have been crowded too.
fn stalls(queue: Queue<'_>, maybe_held: &Intervals) -> Spans {
    let point = queue.point();
    let sees_next_switch = queue.feeds.iter().any(|next| queue.feeds_directly(*next));
    let shows_all = !point.is_sampled() && !is_sprayed(queue);
    let is_stall = |span: &&Span| {
        let is_crowded = maybe_held.covered_in(span.window) * 2 >= span.window.len();
        let is_judged_by_waits = sees_next_switch && point.log.covered().covers(span.window);
        if is_judged_by_waits { is_crowded } else { shows_all && is_real(queue, span) }
    };
    let silences = queue.lane_ids.iter().flat_map(|&lane| {
        point.lanes[lane].silences.all().iter().filter(is_stall).filter(move |span| !others_go_on(queue, lane, span.window))
    });
    let silences = silences.copied().chain(last_silence(queue).filter(|span| is_stall(&span)));
    Spans::merged(queue.lane_ids.iter().map(|lane| &point.lanes[*lane].silences)).with(silences)
}

pub(super) fn find(fabric: &mut Fabric) {
    let is_unseen = |queue: &Queue<'_>| !queue.would_show_pauses() && !queue.direction().is_fed_directly();
    let of_queue = |queue: Queue<'_>| {
        let maybe_held = maybe_held(queue);
        (queue.id, stalls(queue, &maybe_held), maybe_held)
    };
    let found: Vec<(QueueId, _, _)> =
        fabric.queues().filter(is_unseen).collect::<Vec<_>>().into_par_iter().map(of_queue).collect();
    for (id, held, maybe_held) in found {
        (fabric.queues[id].held, fabric.queues[id].maybe_held) = (held, maybe_held);
    }
}
