//! Finds, packet by packet, the spells in which a link direction runs at line rate, and counts each flow's share.

use crate::base::index;
use crate::base::prefetch;
use crate::base::rate::BitRate;
use crate::base::time::{Nanos, Window};
use crate::observations::{
    FULL_SHARE, FlowShare, FullSpell, FullSpells, PacketRecord, SHORTEST_SPELL, SPELL_SLACK, spell_weight,
};

/// A flow that sent less than this part of what the largest did is no culprit, and gets no row.
const TINY_SHARE: u64 = 256;
/// Stamps may be of either end of a frame, and rounded to microseconds.
const LARGEST_FRAME: u64 = 4200;
const ROUNDING: Nanos = Nanos::micros(1);

/// A flow's count is fetched this many packets before it is needed.
const LOOK_AHEAD: usize = 24;
/// With this many flows, their counts are not in the cache by themselves.
const FAR_FLOWS: usize = 8192;

/// Times here are in picoseconds, since a frame takes only some nanoseconds.
const PICOS: i64 = 1000;
const FULL_PICOS: i64 = (FULL_SHARE * PICOS as f64) as i64;

/// What a link's speed means for its spells.
#[derive(Clone, Copy, Default)]
struct Pace {
    picos_per_byte: i64,
    /// How far the deficit may swing on a full link.
    jitter: i64,
}

/// The part of a spell that every packet changes.
#[derive(Clone, Copy, Default)]
struct Level {
    window: Window,
    wire: u64,
    previous: Nanos,
    /// The wire time by which the traffic has fallen short of a full link.
    deficit: i64,
}

impl Level {
    /// Returns how many of the packets are in the first one's lane and in the spell.
    #[inline(always)]
    fn take_while_full(&mut self, packets: &[PacketRecord], pace: Pace) -> usize {
        let (mut level, lane) = (*self, packets[0].lane);
        let taken = packets.iter().take_while(|packet| packet.lane == lane && level.take(packet, pace)).count();
        *self = level;
        taken
    }

    /// Counts a packet, unless the spell ended before it.
    #[inline(always)]
    fn take(&mut self, packet: &PacketRecord, Pace { picos_per_byte, jitter }: Pace) -> bool {
        let mut gap = (packet.time - self.previous).0;
        if !(0..=Nanos::secs(1).0).contains(&gap) {
            std::hint::cold_path();
            gap = gap.clamp(0, Nanos::secs(1).0);
        }
        let deficit = self.deficit + gap * FULL_PICOS;
        let wire_time = i64::from(packet.wire) * picos_per_byte;
        if deficit <= 0 {
            self.window.end = self.window.end.max(Nanos(packet.time.0 + (wire_time as u64 / PICOS as u64) as i64));
        } else if deficit > jitter + self.window.len().0.clamp(0, SPELL_SLACK.0 * 4) * PICOS / 4 {
            // A young spell ends at the first real gap, so that the traffic before an onset is no part of it.
            return false;
        }
        (self.deficit, self.previous) = (deficit.max(-jitter) - wire_time, packet.time);
        self.wire += u64::from(packet.wire);
        true
    }
}

/// The spell that a link direction is in, or may be beginning.
#[derive(Default)]
struct Meter {
    level: Level,
    shares: Vec<FlowShare>,
    /// The cursor of its first share. Those of earlier spells lie before it, and so lead nowhere.
    first_share: ShareCursor,
}

impl Meter {
    /// Takes packets while they stay in the first one's lane and the spell lasts, and returns the rest.
    #[inline(always)]
    fn take<'a>(&mut self, packets: &'a [PacketRecord], pace: Pace, cursors: &mut Vec<ShareCursor>) -> &'a [PacketRecord] {
        let taken = self.level.take_while_full(packets, pace);
        if cursors.len() < FAR_FLOWS {
            self.count::<false>(packets, taken, cursors);
        } else {
            self.count::<true>(packets, taken, cursors);
        }
        &packets[taken..]
    }

    /// Adds the first `count` packets to their flows' shares.
    #[inline(always)]
    fn count<const IS_FAR: bool>(&mut self, packets: &[PacketRecord], count: usize, cursors: &mut Vec<ShareCursor>) {
        let mut at = 0;
        while at < count {
            // These stay in registers until a share is added.
            let (shares, known, first) = (&mut self.shares[..], &cursors[..], self.first_share);
            let place_of = |packet: &PacketRecord| known.get(packet.flow as usize).map(|own| own.wrapping_sub(first) as usize);
            for packet in &packets[at..count] {
                if IS_FAR && let Some([soon, .., later]) = packets[at..].get(LOOK_AHEAD..2 * LOOK_AHEAD) {
                    prefetch::to_write(known, later.flow as usize);
                    prefetch::to_write(shares, place_of(soon).map_or(0, |place| place.min(shares.len())));
                }
                if packet.kind.is_data() {
                    let share = place_of(packet).and_then(|place| shares.get_mut(place));
                    let Some(share) = share.filter(|share| share.flow == packet.flow) else { break };
                    share.wire += u64::from(packet.wire);
                    if packet.ce() {
                        share.ce = share.ce.saturating_add(1);
                    }
                }
                at += 1;
            }
            if at < count {
                self.add_share(cursors, &packets[at]);
                at += 1;
            }
        }
    }

    fn next_share(&self) -> ShareCursor {
        self.first_share.wrapping_add(index(self.shares.len()))
    }

    /// Takes a flow's first packet of the spell.
    #[inline(always)]
    fn add_share(&mut self, cursors: &mut Vec<ShareCursor>, packet: &PacketRecord) {
        if cursors.len() <= packet.flow as usize {
            cursors.resize(packet.flow as usize + 1, ShareCursor::default());
        }
        cursors[packet.flow as usize] = self.next_share();
        prefetch::to_write(&self.shares, self.shares.len() + LOOK_AHEAD);
        self.shares.push(FlowShare {
            flow: packet.flow,
            wire: packet.wire.into(),
            ce: packet.ce().into(),
            first: packet.frame(),
        });
    }
}

/// The place of a flow's latest share among all that a meter has had. It may be another meter's, so the share's flow is compared too.
type ShareCursor = u32;

#[derive(Default)]
pub(super) struct SpellFinder {
    /// By lane. A direction uses the one of its first lane.
    meters: Vec<Meter>,
    /// By flow.
    cursors: Vec<ShareCursor>,
    pace: Pace,
    found: FullSpells,
    rows: usize,
    capacity: usize,
    /// By lane, the length of the spells that were dropped.
    unlisted: Vec<Nanos>,
}

impl SpellFinder {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    /// Spells that were found by another speed are void.
    pub fn set_speed(&mut self, speed: BitRate, since: Nanos) {
        if self.found.speed != Some(speed) {
            *self = Self {
                pace: Pace {
                    picos_per_byte: speed.time_for(PICOS as u64).0.max(1),
                    jitter: (speed.time_for(LARGEST_FRAME) + ROUNDING).0 * PICOS,
                },
                found: FullSpells { speed: Some(speed), since, ..FullSpells::default() },
                ..Self::new(self.capacity)
            };
        }
    }

    /// `direction` gives the first lane of a packet's link direction.
    #[inline(never)]
    pub fn pass(&mut self, mut packets: &[PacketRecord], direction: impl Fn(&PacketRecord) -> u32) {
        if self.found.speed.is_none() {
            return;
        }

        while let Some(first) = packets.first() {
            let (direction, left) = (direction(first), packets.len());
            if let Some(meter) = self.meters.get_mut(direction as usize) {
                packets = meter.take(packets, self.pace, &mut self.cursors);
            }
            if packets.len() == left {
                self.restart(direction, first.time);
            }
        }
    }

    #[inline(never)]
    fn restart(&mut self, direction: u32, now: Nanos) {
        while self.meters.len() <= direction as usize {
            self.meters.push(Meter { level: Level { previous: Nanos::EARLIEST, ..Level::default() }, ..Meter::default() });
            self.unlisted.push(Nanos::ZERO);
        }
        let first_share = self.meters[direction as usize].next_share();
        if self.meters[direction as usize].level.window.len() >= SHORTEST_SPELL {
            self.keep(direction);
        }
        let meter = &mut self.meters[direction as usize];
        (meter.first_share, meter.level) = (first_share, Level { window: Window::at(now), wire: 0, previous: now, deficit: 0 });
        meter.shares.clear();
    }

    #[inline(never)]
    fn keep(&mut self, direction: u32) {
        let Meter { level, shares, .. } = &mut self.meters[direction as usize];
        let largest = shares.iter().map(|share| share.wire).max().unwrap_or(0);
        shares.retain(|share| share.wire >= largest / TINY_SHARE);
        let spell = FullSpell { lane: direction, window: level.window, wire: level.wire, shares: shares.clone() };
        self.rows += self.found.list.push_mut(spell).rows();
        if self.rows > self.capacity {
            self.found.drop_mildest(self.capacity / 2, |lane, length| self.unlisted[lane as usize] += length);
            self.rows = self.found.rows();
        }
    }

    /// The spells that reach past `since`, those still open included, with their weights.
    pub fn recent(&self, since: Nanos) -> impl Iterator<Item = (Window, Nanos)> {
        let open = self.meters.iter().map(|meter| (meter.level.window, &meter.shares));
        let ended = self.found.list.iter().rev().map(|spell| (spell.window, &spell.shares));
        let all = open
            .filter(|(window, _)| window.len() >= SHORTEST_SPELL)
            .chain(ended.take_while(move |(window, _)| window.end >= since));
        all.map(|(window, shares)| (window, spell_weight(window, shares)))
    }

    /// Returns the spells, and for each lane the length of those that were dropped.
    pub fn finish(mut self) -> (FullSpells, Vec<Nanos>) {
        (0..index(self.meters.len())).for_each(|direction| self.restart(direction, Nanos::ZERO));
        (self.found, self.unlisted)
    }
}

/// The spells among packets that were kept, all of the link direction that has `lane`.
pub fn spells_among<'a>(packets: impl Iterator<Item = &'a PacketRecord>, lane: u32, speed: BitRate) -> Vec<FullSpell> {
    let mut finder = SpellFinder::new(usize::MAX);
    finder.set_speed(speed, Nanos::EARLIEST);
    packets.for_each(|packet| finder.pass(std::slice::from_ref(packet), |_| lane));
    finder.finish().0.list
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observations::PacketKind;
    use proptest::prelude::*;

    /// A frame of 1,250 bytes takes 100 ns at 100G.
    fn spells(packets: impl IntoIterator<Item = (i64, u32)>, capacity: usize) -> FullSpells {
        let mut finder = SpellFinder::new(capacity);
        finder.set_speed(BitRate::gbps(100), Nanos::EARLIEST);
        for (time, flow) in packets {
            let packet =
                PacketRecord { time: Nanos(time), flow, wire: 1250, kind: PacketKind::Request, ..PacketRecord::default() };
            finder.pass(&[packet], |_| 0);
        }
        finder.finish().0
    }

    #[test]
    fn a_link_at_four_fifths_of_its_speed_is_never_full() {
        assert!(spells((0..100_000).map(|nth| (nth * 125, 0)), 100).list.is_empty());
    }

    #[test]
    fn each_of_many_flows_has_one_share_of_each_spell() {
        let flows = 2 * FAR_FLOWS as i64;
        let burst = |start: i64| (0..3 * flows).map(move |nth| (start + nth * 100, (nth % flows) as u32));
        let found = spells(burst(0).chain(burst(1_000_000_000)), usize::MAX);
        assert_eq!(found.list.len(), 2);
        for spell in found.list {
            let shares =
                spell.shares.iter().map(|share| (i64::from(share.flow), share.wire, share.first.time - spell.window.start));
            assert!(shares.eq((0..flows).map(|flow| (flow, 3 * 1250, Nanos(flow * 100)))));
        }
    }

    #[test]
    fn the_mildest_spells_make_room_and_are_counted() {
        let burst = |nth: i64| (0..if nth == 3 { 5000 } else { 200 }).map(move |frame| (nth * 1_000_000 + frame * 100, 0));
        let found = spells((0..50).flat_map(burst), 10);
        assert_eq!(found.list.len() as u64 + found.dropped, 50);
        assert!(found.list.iter().any(|spell| spell.window == Window::new(Nanos::millis(3), Nanos::micros(3500))));
    }

    proptest! {
        #[test]
        fn a_burst_is_found_wherever_it_lies(calm in 0..20_000i64, frames in 500..3000i64, step in prop::sample::select(vec![1, 1000])) {
            let start = calm * 2000;
            let before = (0..calm).map(|nth| (nth * 2000, 0));
            let burst = (0..frames).map(|nth| (start + nth * 100, 1 + (nth % 2) as u32));
            let found = spells(before.chain(burst).map(|(time, flow)| (time / step * step, flow)), 100);
            let [spell] = &found.list[..] else { panic!("{found:?}") };
            prop_assert!((spell.window.start.0 - start).abs() <= 4000);
            prop_assert!((spell.window.end.0 - (start + frames * 100)).abs() <= 2000);
            let of = |flow: u32| spell.shares.iter().find(|share| share.flow == flow).map(|share| share.wire);
            prop_assert_eq!((of(1), of(2)), (Some((frames as u64).div_ceil(2) * 1250), Some(frames as u64 / 2 * 1250)));
        }
    }
}
