//! Says why each packet waited. A queue that holds a packet sends at line rate unless it is paused.

use super::stays::{Matched, NumberedStay};
use super::stranded::PROOF;
use super::{Fabric, Queue, QueueId, Stay, WaitCause};
use crate::base::ids::IdVec;
use crate::base::intervals::Intervals;
use crate::base::rate::BitRate;
use crate::base::spans::{Span, Spans};
use crate::base::time::{Nanos, Window};
use crate::observations::{PacketKind, PacketRecord};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

/// Shorter waits are a few frames that met.
const NOTABLE_WAIT: Nanos = Nanos::micros(3);
/// A link that idles for this share of a packet's wait was held. Mirrors lose a few percent, which looks like less.
const HELD_SHARE: f64 = 0.15;
/// A link with a queue behind it idles no more than this.
const UNBROKEN_SHARE: f64 = 0.02;
/// Each further switch on the way stores and forwards a frame.
const FURTHER_HOPS: Nanos = Nanos::micros(3);

/// Behind links out of sight, a link must send for this long without a break to show a queue of its own.
const QUEUE_IN_SIGHT: Nanos = Nanos::micros(10);

/// A link that sends nothing for this long, while packets for it are dropped, is shut and not merely full.
const SHUT: Nanos = Nanos::micros(200);

/// A longer jump in a flow's PSNs is no mirror's loss.
const MISSED_IN_A_ROW: i32 = 16;
/// Pauses leave silences. If those make up less of a link's idle time than this, it may have sent what the capture lacks.
const SILENT_SHARE: f64 = 0.75;
/// A pause outlasts the sending of this many bytes, and the gaps that other senders' frames leave mostly do not.
const FEW_FRAMES: u64 = 20 << 10;

/// For each packet, the wire bytes of those that its flow's PSNs show to be missing just before it.
fn missed_before(packets: &[(u32, &PacketRecord)]) -> Vec<u64> {
    let mut latest: FxHashMap<(u32, bool), &PacketRecord> = FxHashMap::default();
    let missed = |(_, packet): &(u32, _)| {
        let packet: &PacketRecord = Some(*packet).filter(|packet: &&PacketRecord| packet.kind.is_data())?;
        let before = latest.entry((packet.flow, packet.kind.is_response())).or_insert(packet);
        let ahead = Some(packet.psn.since(before.psn)).filter(|ahead| *ahead > 0)?;
        // After the end of a message, a jump may be the PSNs of a READ.
        let is_loss = std::mem::replace(before, packet).is_mid_message() && ahead <= MISSED_IN_A_ROW;
        is_loss.then(|| u64::from(ahead.unsigned_abs() - 1) * u64::from(packet.wire))
    };
    packets.iter().map(missed).map(Option::unwrap_or_default).collect()
}

/// A link direction's frames, and the time that it spent sending them.
struct Sending<'a> {
    /// Each with its place among the point's packets.
    packets: Vec<(u32, &'a PacketRecord)>,
    /// The wire bytes before each packet.
    sent_before: Vec<u64>,
    speed: BitRate,
}

impl<'a> Sending<'a> {
    fn of(queue: Queue<'a>, speed: BitRate) -> Self {
        let (direction, all) = (queue.direction(), queue.point().log.packets_in(Window::ALL));
        let is_own = |(_, packet): &(u32, &PacketRecord)| direction.lane_ids.binary_search(&packet.lane.into()).is_ok();
        let packets: Vec<(u32, &PacketRecord)> = (0..).zip(all).filter(is_own).collect();
        // Towards a host there is no other way that a missing packet could have taken.
        let missed = if direction.head().is_host { missed_before(&packets) } else { vec![0; packets.len()] };
        let sums = packets
            .iter()
            .zip(missed)
            .scan(0, |sum, ((_, packet), missed)| Some(std::mem::replace(sum, *sum + missed + u64::from(packet.wire)) + missed));
        Self { sent_before: sums.collect(), packets, speed }
    }

    /// For how long it sent between `since` and its packet number `at`.
    fn busy(&self, since: Nanos, at: usize) -> Nanos {
        let first = self.packets[..at].partition_point(|(_, packet)| packet.time < since);
        self.speed.time_for(self.sent_before[at] - self.sent_before[first])
    }

    /// The silence before its packet number `at`, as far as a packet was waiting since `since`.
    fn silence_before(&self, at: usize, since: Nanos) -> Span {
        let (before, packet) = (self.packets[at.saturating_sub(1)].1, self.packets[at].1);
        let sent = self.sent_before[at] - self.sent_before[at.saturating_sub(1)];
        let free = if at > 0 { (before.time + self.speed.time_for(sent)).min(packet.time) } else { since };
        Span::new(Window::new(free.max(since), packet.time), before.frame())
    }
}

/// Walks through one queue's packets in the order in which they left.
struct Walk<'a> {
    queue: Queue<'a>,
    sending: Sending<'a>,
    /// When the link would have been free again, had nothing ever paused it.
    free_unpaused: Nanos,
    /// The wait of the last packet that was matched, and why the backlog that it was in began.
    last_wait: Nanos,
    last_cause: WaitCause,
    /// The latest time at which a packet that has left can have entered.
    latest_entry: Nanos,
}

impl Walk<'_> {
    /// The wait that a packet would have had on a link that is never paused.
    fn own_wait(&mut self, packet: &PacketRecord, stay: Option<&Stay>) -> Nanos {
        let entered = stay.map_or(packet.time - self.last_wait, |stay| stay.window.start);
        let starts = self.free_unpaused.max(entered).min(packet.time);
        self.free_unpaused = starts + self.sending.speed.time_for(packet.wire.into());
        starts - entered
    }

    fn sent_throughout(&self, window: Window, at: usize, jitter: Nanos) -> bool {
        let unrecorded = window.len().scaled(self.queue.direction().missed_share * 2.0 + UNBROKEN_SHARE);
        window.len() - self.sending.busy(window.start, at) <= unrecorded + jitter
    }

    /// A queue keeps its order, so a packet stood in it no longer than the quickest of those that left before it.
    fn ended_in_a_queue(&self, stay: &Stay, at: usize, jitter: Nanos) -> bool {
        let here = Window::new(stay.window.start.max(self.latest_entry), stay.window.end);
        let is_recorded = self.queue.point().log.covered().covers(here) && !self.queue.point().is_blind_in(here);
        !stay.is_adjacent && is_recorded && here.len() >= QUEUE_IN_SIGHT + jitter && self.sent_throughout(here, at, jitter)
    }

    fn cause(&self, stay: &Stay, at: usize, own_wait: Nanos, jitter: Nanos) -> WaitCause {
        let wait = stay.window.len();
        if !self.queue.point().log.covered().covers(stay.window) || self.queue.point().is_blind_in(stay.window) {
            return WaitCause::Unseen;
        }
        let is_paused = self.queue.held.covered_in(stay.window) > wait.scaled(HELD_SHARE);
        let idle = wait - self.sending.busy(stay.window.start, at);
        let was_idle = if stay.is_adjacent {
            idle > wait.scaled(HELD_SHARE) + jitter * 2
        } else {
            // It may have waited on an earlier link, unless this one sent all the while and nothing overtook it.
            !self.sent_throughout(stay.window, at, jitter) || self.latest_entry - stay.window.start > wait / 4 + jitter
        };
        let is_backlog = own_wait * 2 < wait;
        let stood_still = was_idle && stay.is_adjacent && self.queue.is_inferred();
        if is_paused || stood_still {
            WaitCause::Held
        } else if was_idle {
            WaitCause::Unseen
        } else if is_backlog && self.last_cause == WaitCause::Busy {
            // Pauses too short for the stamps to show add up to a backlog that the arrivals do not explain.
            if wait > jitter * 4 && !stay.is_adjacent { WaitCause::Unseen } else { WaitCause::Busy }
        } else if is_backlog {
            self.last_cause
        } else {
            WaitCause::Busy
        }
    }
}

/// The notable stays with their causes, and the silences during those that were held.
fn explain_queue(queue: Queue<'_>, matched: &[NumberedStay]) -> (Vec<Stay>, Vec<Span>) {
    let is_notable = |stay: &Stay| stay.window.len() >= NOTABLE_WAIT.max(queue.jitter(stay));
    let Some(speed) = queue.direction().speed.filter(|_| matched.iter().any(|(_, stay)| is_notable(stay))) else {
        return (matched.iter().map(|(_, stay)| *stay).filter(is_notable).collect(), Vec::new());
    };
    let sending = Sending::of(queue, speed);
    let mut walk = Walk {
        queue,
        sending,
        free_unpaused: Nanos::EARLIEST,
        last_wait: Nanos::ZERO,
        last_cause: WaitCause::Busy,
        latest_entry: Nanos::EARLIEST,
    };
    let (mut matched, mut stays, mut silences, mut silences_until) = (matched.iter().peekable(), Vec::new(), Vec::new(), 0);
    for at in 0..walk.sending.packets.len() {
        let (number, packet) = walk.sending.packets[at];
        while matched.next_if(|(own, _)| *own < number).is_some() {}
        let stay = matched.next_if(|(own, _)| *own == number).map(|(_, stay)| stay);
        let own_wait = walk.own_wait(packet, stay);
        let Some(stay) = stay else { continue };
        let cause = is_notable(stay).then(|| walk.cause(stay, at, own_wait, queue.jitter(stay)));
        (walk.last_wait, walk.last_cause) = (stay.window.len(), cause.unwrap_or(WaitCause::Busy));
        let ended_in_a_queue = cause == Some(WaitCause::Unseen) && walk.ended_in_a_queue(stay, at, queue.jitter(stay));
        walk.latest_entry = walk.latest_entry.max(stay.window.start);
        stays.extend(cause.map(|cause| Stay { cause, ended_in_a_queue, ..*stay }));
        if cause == Some(WaitCause::Held) && stay.is_adjacent && queue.is_inferred() {
            let first = walk.sending.packets[..at].partition_point(|(_, packet)| packet.time < stay.window.start);
            let gaps = (first.max(silences_until)..=at).map(|at| walk.sending.silence_before(at, stay.window.start));
            silences.extend(gaps.filter(|gap| gap.covered > queue.point().jitter / 2));
            silences_until = at + 1;
        }
    }
    if queue.is_inferred() && queue.direction().head().is_host {
        excuse_even_sending(&walk.sending, &mut stays, &mut silences);
    }
    (stays, silences)
}

/// A link that sends evenly below its speed may carry traffic that a filter hides, so its host is not taken to pause it.
fn excuse_even_sending(sending: &Sending<'_>, stays: &mut [Stay], silences: &mut Vec<Span>) {
    let is_held = |stay: &Stay| stay.cause == WaitCause::Held && stay.is_adjacent;
    let backlogs: Intervals = stays.iter().filter(|stay| is_held(stay)).map(|stay| stay.window).collect();
    let is_even = |backlog: &Window| {
        let last = sending.packets.partition_point(|(_, packet)| packet.time <= backlog.end).saturating_sub(1);
        let idle = backlog.len() - sending.busy(backlog.start, last);
        let lengths = backlog.slice(silences, |span| span.window).iter().map(|span| span.covered);
        let silent: Nanos = lengths.filter(|length| *length > sending.speed.time_for(FEW_FRAMES)).sum();
        silent < idle.scaled(SILENT_SHARE)
    };
    let even: Intervals = backlogs.iter().copied().filter(is_even).collect();
    stays.iter_mut().filter(|stay| is_held(stay) && even.covers(stay.window)).for_each(|stay| stay.cause = WaitCause::Unseen);
    silences.retain(|silence| !even.covers(silence.window));
}

/// A watchdog drops what a shut queue holds, so those packets never leave to show their wait.
fn emptied_while_shut(queue: Queue<'_>, dropped: &[Stay]) -> (Vec<Stay>, Vec<Span>) {
    let (mut stays, mut silences, point) = (Vec::new(), Vec::new(), queue.point());
    if dropped.len() < PROOF || !queue.is_inferred() {
        return (stays, silences);
    }
    let own = queue
        .direction()
        .packets_in(Window::ALL)
        .filter(|packet| packet.kind != PacketKind::Cnp && queue.has_lane(packet.lane.into()));
    for (last, next) in own.clone().zip(own.skip(1)).filter(|(last, next)| next.time - last.time >= SHUT) {
        let gap = Window::new(last.time, next.time);
        let entered = gap.slice(dropped, |stay| stay.window);
        // A link that is down is silent both ways.
        let is_up = || queue.direction().opposite().packets_in(gap.widened(Nanos::ZERO - SHUT / 4)).next().is_some();
        if entered.len() >= PROOF && point.log.covered().covers(gap) && !point.is_blind_in(gap) && is_up() {
            let until_its_end = |stay: &Stay| Window::new(stay.window.start, gap.end);
            stays.extend(entered.iter().map(|stay| Stay { window: until_its_end(stay), cause: WaitCause::Held, ..*stay }));
            silences.push(Span::new(until_its_end(&entered[0]), last.frame()));
        }
    }
    (stays, silences)
}

impl Queue<'_> {
    /// How far a stay's length may be off.
    pub fn jitter(self, stay: &Stay) -> Nanos {
        let from = self.fabric.queue(stay.from);
        // A switch takes a whole frame in before it sends it, and the floor may be that of a small one.
        let storing = from.direction().speed.map(|speed| speed.time_for(stay.wire.into())).unwrap_or_default();
        self.point().jitter.max(from.point().jitter) + storing + if stay.is_adjacent { Nanos::ZERO } else { FURTHER_HOPS }
    }
}

pub(super) fn explain(fabric: &mut Fabric, matched: IdVec<QueueId, Matched>) {
    let queues: Vec<_> = fabric.queues().zip(matched).collect();
    let of_queue = |(queue, matched): (Queue<'_>, Matched)| {
        let ((mut stays, silences), (emptied, shut)) =
            (explain_queue(queue, &matched.left), emptied_while_shut(queue, &matched.dropped));
        stays.extend(emptied);
        stays.sort_by_key(|stay| stay.window.end);
        (stays, [silences, shut].concat())
    };
    let explained: Vec<_> = queues.into_par_iter().map(of_queue).collect();
    for (queue, (stays, silences)) in fabric.queues.iter_mut().zip(explained) {
        queue.stays = stays;
        if !silences.is_empty() {
            queue.held = Spans::union(silences);
        }
    }
}
