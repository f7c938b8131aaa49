//! What a switch held from one ingress port when it paused that port, and when it let it go on.

use crate::base::histogram::Histogram;
use crate::base::rate::FRAME_OVERHEAD;
use crate::base::time::{Nanos, Window};
use crate::episodes::thresholds::HIDING_CAPTURE_LOSS;
use crate::fabric::{Flow, Queue, Sighting};
use crate::observations::PauseFacts;

/// The packets of this long before a pause are taken for those that the switch may still hold.
const RECENT: Nanos = Nanos::micros(100);
/// A backlog is known if this share of those packets was also captured on its way out.
const FOLLOWED_SHARE: f64 = 0.9;
/// More pauses than this tell nothing new about a threshold.
const PAUSES: usize = 2000;

#[derive(Default)]
pub struct Backlogs {
    pub at_xoff: Histogram,
    pub at_xon: Histogram,
}

/// The bytes that had entered, or left, by each time.
struct Tally(Vec<(Nanos, u64)>);

impl Tally {
    fn of(events: impl Iterator<Item = (Nanos, u64)>) -> Self {
        let (mut events, mut sum): (Vec<_>, _) = (events.collect(), 0);
        events.sort_unstable();
        for (_, bytes) in &mut events {
            sum += *bytes;
            *bytes = sum;
        }
        Self(events)
    }

    fn by(&self, time: Nanos) -> u64 {
        self.0[..self.0.partition_point(|(at, _)| *at <= time)].last().map_or(0, |(_, bytes)| *bytes)
    }
}

/// Whether a flow's packets were captured again right after the switch.
fn is_followed(flow: &Flow, here: &Sighting) -> bool {
    let is_next = |next: &&Sighting| next.facts.ttl <= here.facts.ttl && here.facts.ttl - next.facts.ttl <= 1;
    let later = flow.sightings.iter().skip_while(|seen| !std::ptr::eq(*seen, here)).skip(1);
    let onward: u64 = later.filter(is_next).map(|next| next.facts.sent.traffic.packets).sum();
    // A packet that the switch dropped lay in it for a time that nothing shows.
    onward as f64 >= here.facts.sent.traffic.packets as f64 * FOLLOWED_SHARE && here.count(|trouble| trouble.retransmitted) == 0
}

impl Backlogs {
    /// `paused` is the queue that `pause` stops, which feeds the switch.
    pub fn of(paused: Queue<'_>, pause: &PauseFacts) -> Self {
        let (fabric, mut backlogs) = (paused.fabric(), Self::default());
        let exits = || paused.facts().feeds.iter().filter(|exit| paused.feeds_directly(**exit)).map(|exit| fabric.queue(*exit));
        let stays = || exits().flat_map(|exit| &exit.facts().stays).filter(|stay| stay.from == paused.id && stay.is_adjacent);
        let misses_much = exits().chain([paused]).any(|queue| queue.direction().missed_share > HIDING_CAPTURE_LOSS);
        if stays().next().is_none() || misses_much {
            return backlogs;
        }
        let bytes = |wire: u16| u64::from(wire).saturating_sub(FRAME_OVERHEAD.into());
        let entered = Tally::of(stays().map(|stay| (stay.window.start, bytes(stay.wire))));
        let left = Tally::of(stays().filter(|stay| !stay.is_stranded).map(|stay| (stay.window.end, bytes(stay.wire))));
        let sent = |followed: bool| {
            let flows = paused.flows().filter(move |(flow, seen)| is_followed(flow, seen) == followed);
            let packets = flows.flat_map(|(_, seen)| fabric.history(seen).packets_in(Window::ALL));
            Tally::of(packets.map(|packet| (packet.time, packet.wire.into())))
        };
        let (followed, lost_from_sight) = (sent(true), sent(false));
        let held_at = |time: Nanos, since: Nanos| {
            let recent = |tally: &Tally| (tally.by(time) - tally.by(since - RECENT)) as f64;
            let is_in_sight = recent(&followed) > (recent(&followed) + recent(&lost_from_sight)) * FOLLOWED_SHARE;
            let around = Window::new(since, time).widened(RECENT * 2);
            let is_kept = exits().chain([paused]).all(|queue| queue.point().log.covered().covers(around));
            // A queue that stood before the capture began holds packets that were never seen to enter.
            let is_whole = is_kept && around.start > fabric.window.start && time < fabric.window.end;
            Some(entered.by(time) - left.by(time)).filter(|held| is_in_sight && is_whole && *held > 0)
        };
        let single = pause.spans.all().iter().filter(|span| span.count == 1);
        for span in single.clone().step_by(single.count() / PAUSES + 1) {
            held_at(span.window.start, span.window.start).into_iter().for_each(|held| backlogs.at_xoff.add(held));
            let resumed = held_at(span.window.end, span.window.start).filter(|_| pause.xon.any());
            resumed.into_iter().for_each(|held| backlogs.at_xon.add(held));
        }
        backlogs
    }
}
