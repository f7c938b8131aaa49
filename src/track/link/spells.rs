//! Finds, packet by packet, the spells in which a link direction runs at line rate, and counts each flow's share.

use crate::base::index;
use crate::base::rate::BitRate;
use crate::base::time::{Nanos, Window};
use crate::observations::{FULL_SHARE, FlowShare, FullSpell, FullSpells, PacketRecord, SHORTEST_SPELL, SPELL_SLACK};

/// A flow that sent less than this part of what the largest did is no culprit, and gets no row.
const TINY_SHARE: u64 = 256;
/// Stamps may be of either end of a frame, and rounded to microseconds.
const LARGEST_FRAME: u64 = 4200;
const ROUNDING: Nanos = Nanos::micros(1);

/// A flow's count is fetched this many packets before it is needed.
const LOOK_AHEAD: usize = 16;

/// Times here are in picoseconds, since a frame takes only some nanoseconds.
const PICOS: i64 = 1000;
const FULL_PICOS: i64 = (FULL_SHARE * PICOS as f64) as i64;

/// The spell that a link direction is in, or may be beginning.
#[derive(Default)]
struct Meter {
    spell: FullSpell,
    /// Tells this spell from all others at the point.
    serial: u32,
    previous: Nanos,
    /// The wire time by which the traffic has fallen short of a full link.
    deficit: i64,
}

impl Meter {
    /// Counts the time since the last packet, and says whether the spell survives it.
    #[inline(always)]
    fn lasts_until(&mut self, now: Nanos, jitter: i64) -> bool {
        self.deficit += (now - self.previous).0.clamp(0, Nanos::secs(1).0) * FULL_PICOS;
        // A young spell ends at the first real gap, so that the traffic before an onset is no part of it.
        self.deficit <= jitter || self.deficit <= jitter + self.spell.window.len().0.min(SPELL_SLACK.0 * 4) * PICOS / 4
    }
}

/// Where a flow's share of a spell is, and its bytes so far, which spares each packet a second cache line.
#[derive(Clone, Copy, Default)]
struct ShareCursor {
    serial: u32,
    at: u32,
    wire: u64,
}

#[derive(Default)]
pub(super) struct SpellFinder {
    /// By lane. A direction uses the one of its first lane.
    meters: Vec<Meter>,
    /// By flow.
    cursors: Vec<ShareCursor>,
    serial: u32,
    picos_per_byte: i64,
    /// How far the deficit may swing on a full link.
    jitter: i64,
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
                picos_per_byte: speed.time_for(PICOS as u64).0.max(1),
                jitter: (speed.time_for(LARGEST_FRAME) + ROUNDING).0 * PICOS,
                found: FullSpells { speed: Some(speed), since, ..FullSpells::default() },
                ..Self::new(self.capacity)
            };
        }
    }

    #[cold]
    fn add_lane(&mut self) {
        let spell = FullSpell { lane: index(self.meters.len()), ..FullSpell::default() };
        self.meters.push(Meter { spell, previous: Nanos::EARLIEST, ..Meter::default() });
        self.unlisted.push(Nanos::ZERO);
    }

    /// `direction` gives the first lane of a packet's link direction.
    #[inline(never)]
    pub fn pass(&mut self, packets: &[PacketRecord], direction: impl Fn(&PacketRecord) -> u32) {
        if self.picos_per_byte == 0 {
            return;
        }
        for (at, packet) in packets.iter().enumerate() {
            if let Some(later) = packets.get(at + LOOK_AHEAD) {
                prefetch_index::prefetch_index(&self.cursors, later.flow as usize);
            }
            self.pass_one(direction(packet), packet);
        }
    }

    #[inline(always)]
    fn pass_one(&mut self, direction: u32, packet: &PacketRecord) {
        let lasting = self
            .meters
            .get_mut(direction as usize)
            .and_then(|meter| meter.lasts_until(packet.time, self.jitter).then_some(meter));
        let meter = if let Some(meter) = lasting {
            meter
        } else {
            self.restart(direction, packet.time);
            &mut self.meters[direction as usize]
        };
        let wire_time = i64::from(packet.wire) * self.picos_per_byte;
        if meter.deficit <= 0 {
            let end = Nanos(packet.time.0 + (wire_time as u64 / PICOS as u64) as i64);
            meter.spell.window.end = meter.spell.window.end.max(end);
        }
        meter.deficit = meter.deficit.max(-self.jitter) - wire_time;
        meter.previous = packet.time;
        meter.spell.wire += u64::from(packet.wire);
        if !packet.kind.is_data() {
            return;
        }
        let cursor = if let Some(cursor) = self.cursors.get_mut(packet.flow as usize) {
            cursor
        } else {
            self.cursors.resize(packet.flow as usize + 1, ShareCursor::default());
            &mut self.cursors[packet.flow as usize]
        };
        let shares = &mut meter.spell.shares;
        if cursor.serial != meter.serial {
            *cursor = ShareCursor { serial: meter.serial, at: index(shares.len()), wire: 0 };
            shares.push(FlowShare { flow: packet.flow, first: packet.frame(), ..FlowShare::default() });
        }
        cursor.wire += u64::from(packet.wire);
        if packet.ce()
            && let Some(share) = shares.get_mut(cursor.at as usize)
        {
            share.ce = share.ce.saturating_add(1);
        }
    }

    #[inline(never)]
    fn restart(&mut self, direction: u32, now: Nanos) {
        while self.meters.len() <= direction as usize {
            self.add_lane();
        }
        if self.meters[direction as usize].spell.window.len() >= SHORTEST_SPELL {
            self.keep(direction);
        }
        let meter = &mut self.meters[direction as usize];
        self.serial = self.serial.wrapping_add(1).max(1);
        (meter.serial, meter.deficit, meter.spell.window, meter.spell.wire) = (self.serial, 0, Window::at(now), 0);
        meter.spell.shares.clear();
    }

    #[inline(never)]
    fn keep(&mut self, direction: u32) {
        let Meter { spell, serial, .. } = &mut self.meters[direction as usize];
        for share in &mut spell.shares {
            share.wire =
                Some(self.cursors[share.flow as usize]).filter(|cursor| cursor.serial == *serial).map_or(0, |own| own.wire);
        }
        let largest = spell.shares.iter().map(|share| share.wire).max().unwrap_or(0);
        spell.shares.retain(|share| share.wire >= largest / TINY_SHARE);
        let shares = spell.shares.clone();
        self.rows += self.found.list.push_mut(FullSpell { shares, ..*spell }).rows();
        if self.rows > self.capacity {
            self.found.drop_mildest(self.capacity / 2, |lane, length| self.unlisted[lane as usize] += length);
            self.rows = self.found.rows();
        }
    }

    /// The spells that reach past `since`, those still open included.
    pub fn recent(&self, since: Nanos) -> impl Iterator<Item = &FullSpell> {
        let open = self.meters.iter().map(|meter| &meter.spell).filter(|spell| spell.window.len() >= SHORTEST_SPELL);
        open.chain(self.found.list.iter().rev().take_while(move |spell| spell.window.end >= since))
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
    packets.for_each(|packet| finder.pass_one(lane, packet));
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
            finder.pass_one(
                0,
                &PacketRecord { time: Nanos(time), flow, wire: 1250, kind: PacketKind::Request, ..PacketRecord::default() },
            );
        }
        finder.finish().0
    }

    #[test]
    fn a_link_at_four_fifths_of_its_speed_is_never_full() {
        assert!(spells((0..100_000).map(|nth| (nth * 125, 0)), 100).list.is_empty());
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
