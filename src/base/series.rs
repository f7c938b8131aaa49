//! Traffic over time for many keys, in bins that widen as the capture outgrows their budget.

use super::chunked::Chunked;
use super::time::{Nanos, Window};
use super::{index, prefetch};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// The narrowest bin is 2^13 ns: some 25 full frames at 100G.
const FINEST_BITS: u32 = 13;
pub const FINEST_BIN: Nanos = Nanos(1 << FINEST_BITS);
const COARSEST_BITS: u32 = 61;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Load {
    /// Bytes of wire time, framing included.
    pub wire: u64,
    /// Payload not seen before.
    pub goodput: u64,
    pub packets: u64,
    pub ce: u32,
    pub cnps: u32,
    pub rtt_sum: u64,
    pub rtt_samples: u32,
}

impl Load {
    fn absorb(&mut self, other: &Self) {
        self.wire += other.wire;
        self.goodput += other.goodput;
        self.packets += other.packets;
        self.ce = self.ce.saturating_add(other.ce);
        self.cnps = self.cnps.saturating_add(other.cnps);
        self.rtt_sum = self.rtt_sum.saturating_add(other.rtt_sum);
        self.rtt_samples = self.rtt_samples.saturating_add(other.rtt_samples);
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Bin {
    pub window: Window,
    pub load: Load,
}

/// The part of `field` that falls in `window`, taking traffic as even within a bin.
pub fn sum_in(bins: &[Bin], window: Window, field: impl Fn(&Load) -> f64) -> f64 {
    window.slice(bins, |bin| bin.window).iter().map(|bin| field(&bin.load) * bin.window.share_in(window)).sum()
}

/// Adds up bins, of which any two have the same edges or do not overlap.
pub fn add_up(bins: impl IntoIterator<Item = Bin>) -> Vec<Bin> {
    let mut bins: Vec<Bin> = bins.into_iter().collect();
    bins.sort_by_key(|bin| bin.window);
    bins.dedup_by(|next, kept| {
        let same = next.window == kept.window;
        if same {
            kept.load.absorb(&next.load);
        }
        same
    });
    bins
}

/// Widens the bins of several keys alike, until `room` holds them or each has one.
pub fn coarsen(lists: Vec<&mut Box<[Bin]>>, room: usize) {
    let all = || lists.iter().flat_map(|bins| bins.iter());
    let alike = |bits: u32| move |a: &Bin, b: &Bin| a.window.start.0 >> bits == b.window.start.0 >> bits;
    let count = |bits: u32| lists.iter().map(|bins| bins.chunk_by(alike(bits)).count()).sum::<usize>();
    let widest_bits = all().filter_map(|bin| bin.window.len().0.checked_ilog2()).fold(FINEST_BITS, u32::max);
    let bits = (widest_bits + 1..COARSEST_BITS).find(|bits| count(*bits) <= room.max(lists.len())).unwrap_or(COARSEST_BITS);
    // Bins of the same time keep the same edges, so that they can be added up.
    let mut edges: rustc_hash::FxHashMap<i64, Window> = rustc_hash::FxHashMap::default();
    for bin in all() {
        edges.entry(bin.window.start.0 >> bits).and_modify(|window| *window = window.hull(bin.window)).or_insert(bin.window);
    }
    for bins in lists {
        let fused = |narrow: &[Bin]| {
            let mut wide = Bin { window: edges[&(narrow[0].window.start.0 >> bits)], load: Load::default() };
            narrow.iter().for_each(|bin| wide.load.absorb(&bin.load));
            wide
        };
        let mut wide = Vec::with_capacity(bins.chunk_by(alike(bits)).count());
        wide.extend(bins.chunk_by(alike(bits)).map(fused));
        *bins = wide.into();
    }
}

/// The part of a `Load` that every packet adds to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Volume {
    pub wire: u64,
    pub goodput: u64,
    pub packets: u64,
}

impl Volume {
    /// Of a packet that stands for `weight`.
    #[inline(always)]
    pub fn of(wire: u32, goodput: u16, weight: u64) -> Self {
        Self { wire: u64::from(wire) * weight, goodput: u64::from(goodput) * weight, packets: weight }
    }
}

/// Where a key's latest cell is, and its volume so far. Its owner keeps it, so most packets touch no cell.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    slice: u32,
    cell: u32,
    total: Volume,
}

impl Cursor {
    #[inline(always)]
    pub fn total(&self) -> Volume {
        self.total
    }
}

/// One key in one slice. Its volume is what the key's next cell has more `before` it.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Cell {
    pub rtt_sum: u64,
    pub rtt_samples: u32,
    pub ce: u32,
    pub cnps: u32,
    key: u32,
    before: Volume,
}

impl Cell {
    fn absorb(&mut self, later: &Self) {
        self.ce = self.ce.saturating_add(later.ce);
        self.cnps = self.cnps.saturating_add(later.cnps);
        self.rtt_sum = self.rtt_sum.saturating_add(later.rtt_sum);
        self.rtt_samples = self.rtt_samples.saturating_add(later.rtt_samples);
    }

    /// With what its key has had up to its end.
    fn load(&self, after: Volume) -> Load {
        let Self { rtt_sum, rtt_samples, ce, cnps, before, .. } = *self;
        let (wire, goodput) = (after.wire - before.wire, after.goodput - before.goodput);
        Load { wire, goodput, packets: after.packets - before.packets, ce, cnps, rtt_sum, rtt_samples }
    }
}

/// A stretch of time that all keys share.
#[derive(Clone, Copy)]
struct Slice {
    window: Window,
    first_cell: usize,
}

/// How many bins a series may keep: `per_key` for each key, but no fewer than `least` and no more than `most` in all.
#[derive(Clone, Copy, Debug)]
pub struct BinBudget {
    pub per_key: usize,
    pub least: usize,
    pub most: usize,
}

impl BinBudget {
    pub fn for_keys(self, keys: Keys) -> usize {
        (keys.numbered * self.per_key).clamp(self.least, self.most).max(keys.in_use * 2)
    }
}

/// How many keys a series knows of, and how many of them have bins.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Keys {
    numbered: usize,
    in_use: usize,
}

impl std::ops::AddAssign for Keys {
    fn add_assign(&mut self, other: Self) {
        self.numbered += other.numbered;
        self.in_use += other.in_use;
    }
}

/// Widens the bins of several series alike, until they leave a quarter of `room` free.
pub fn widen_together(all: &mut [&mut Series], room: usize) {
    let mut bits = all.iter().map(|series| series.width_bits).min().unwrap_or(COARSEST_BITS);
    while all.iter().map(|series| series.bins()).sum::<usize>() > room * 3 / 4 && bits < COARSEST_BITS {
        bits += 1;
        all.par_iter_mut().filter(|series| series.width_bits < bits).for_each(|series| series.widen());
    }
}

pub struct Series {
    slices: Vec<Slice>,
    cells: Chunked<Cell>,
    /// Changes with each slice and whenever cells move, so that stale cursors never match.
    serial: u32,
    open_until: Nanos,
    width_bits: u32,
    pub keys: Keys,
    /// The keys of all series that share its budget, if any do.
    pub keys_sharing: Keys,
    budget: BinBudget,
}

impl Series {
    pub fn new(budget: BinBudget) -> Self {
        Self {
            slices: Vec::new(),
            cells: Chunked::default(),
            serial: 0,
            open_until: Nanos::EARLIEST,
            width_bits: FINEST_BITS,
            keys: Keys::default(),
            keys_sharing: Keys::default(),
            budget,
        }
    }

    pub fn bins(&self) -> usize {
        self.cells.len()
    }

    /// The end of the latest bin.
    #[inline]
    pub fn open_until(&self) -> Nanos {
        self.open_until
    }

    #[inline(always)]
    fn enter(&mut self, now: Nanos, key: u32, cursor: &mut Cursor) {
        if now >= self.open_until || cursor.slice != self.serial {
            self.add_cell(now, key, cursor);
        }
    }

    #[inline(always)]
    pub fn count(&mut self, now: Nanos, key: u32, cursor: &mut Cursor, volume: Volume) {
        self.enter(now, key, cursor);
        cursor.total.wire += volume.wire;
        cursor.total.goodput += volume.goodput;
        cursor.total.packets += volume.packets;
    }

    #[inline]
    pub fn cell(&mut self, now: Nanos, key: u32, cursor: &mut Cursor) -> &mut Cell {
        self.enter(now, key, cursor);
        &mut self.cells[cursor.cell as usize]
    }

    #[cold]
    fn add_cell(&mut self, now: Nanos, key: u32, cursor: &mut Cursor) {
        if now >= self.open_until {
            self.open(now);
        }
        self.keys.numbered = self.keys.numbered.max(key as usize + 1);
        self.keys.in_use += usize::from(cursor.slice == 0);
        (cursor.slice, cursor.cell) = (self.serial, index(self.cells.len()));
        self.cells.push(Cell { key, before: cursor.total, ..Cell::default() });
    }

    #[inline]
    pub fn prefetch(&self, cursor: &Cursor) {
        self.cells.get(cursor.cell as usize).into_iter().for_each(prefetch::value_to_write);
    }

    #[cold]
    fn open(&mut self, now: Nanos) {
        let room = self.budget.for_keys(self.keys.max(self.keys_sharing));
        if self.bins() > room {
            widen_together(&mut [&mut *self], room);
        }
        let width = 1 << self.width_bits;
        let aligned = Nanos(now.0 & !(width - 1));
        // The first slice starts with its first packet, or that packet's rate would be diluted.
        let start = self.slices.last().map_or(now, |last| aligned.max(last.window.end));
        self.open_until = aligned + Nanos(width);
        self.slices.push(Slice { window: Window::new(start, self.open_until), first_cell: self.cells.len() });
        self.outdate_cursors();
    }

    fn outdate_cursors(&mut self) {
        self.serial = self.serial.wrapping_add(1).max(1);
    }

    fn cells_of(&self, slice: usize) -> std::ops::Range<usize> {
        self.slices[slice].first_cell..self.slices.get(slice + 1).map_or(self.cells.len(), |next| next.first_cell)
    }

    /// Doubles the width. Cells move, so a key that is in the open slice gets a second one there.
    fn widen(&mut self) {
        self.width_bits += 1;
        self.outdate_cursors();
        let mut fused: Vec<Slice> = Vec::new();
        let mut place = vec![u32::MAX; self.keys.numbered];
        let mut kept = 0;
        for at in 0..self.slices.len() {
            let slice = self.slices[at];
            let fits = |last: &Slice| last.window.start.0 >> self.width_bits == (slice.window.end.0 - 1) >> self.width_bits;
            match fused.last_mut().filter(|last| fits(last)) {
                Some(last) => last.window.end = slice.window.end,
                None => fused.push(Slice { first_cell: kept, ..slice }),
            }
            let first = fused.last().map_or(0, |last| last.first_cell);
            for from in self.cells_of(at) {
                let cell = self.cells[from];
                let place = &mut place[cell.key as usize];
                if (first..kept).contains(&(*place as usize)) {
                    self.cells[*place as usize].absorb(&cell);
                } else {
                    (*place, self.cells[kept]) = (index(kept), cell);
                    kept += 1;
                }
            }
        }
        self.cells.truncate(kept);
        self.slices = fused;
    }

    /// The bins of each key, in time order and cut at the last packet. `totals` are those of the keys' cursors.
    /// The bins lie in memory in the `order` in which the keys will be read.
    pub fn finish(self, mut totals: Vec<Volume>, order: impl Iterator<Item = usize>, last: Nanos) -> Vec<Box<[Bin]>> {
        let mut sizes = vec![0; totals.len()];
        self.cells.iter().for_each(|cell| sizes[cell.key as usize] += 1);
        let mut bins = vec![Vec::<Bin>::new(); totals.len()];
        order.for_each(|key| bins[key].reserve_exact(sizes[key]));
        for (at, slice) in self.slices.iter().enumerate().rev() {
            let Window { start, end } = slice.window;
            let window = Window::new(start, end.min(last).max(start + Nanos(1)));
            for cell in self.cells_of(at).rev().map(|at| &self.cells[at]) {
                let own = &mut bins[cell.key as usize];
                let load = cell.load(std::mem::replace(&mut totals[cell.key as usize], cell.before));
                match own.last_mut().filter(|later| later.window == window) {
                    Some(later) => later.load.absorb(&load),
                    None => own.push(Bin { window, load }),
                }
            }
        }
        bins.iter_mut().for_each(|own| own.reverse());
        bins.into_iter().map(Vec::into_boxed_slice).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// Every packet counts once, in the bin that holds its time.
    fn assert_hold(bins: &[Bin], times: &[Nanos]) {
        assert_eq!(bins.iter().map(|bin| bin.load.packets).sum::<u64>(), times.len() as u64);
        for bin in bins {
            let inside = times.iter().filter(|time| (bin.window.start..bin.window.end).contains(time));
            let count = inside.count() as u64;
            assert_eq!((bin.load.packets, bin.load.wire, bin.load.goodput), (count, count * 100, count * 10));
        }
    }

    proptest! {
            #[test]
            fn each_packet_stays_in_a_bin_that_holds_its_time(packets in prop::collection::vec((0..200_000i64, 0..3usize), 1..400)) {
                let (mut series, mut cursors) = (Series::new(BinBudget { per_key: 4, least: 8, most: 12 }), [Cursor::default(); 3]);
                let (mut now, mut times) = (Nanos::ZERO, [const { Vec::new() }; 3]);
                for (gap, key) in packets {
                    now += Nanos(gap);
                    series.count(now, key as u32, &mut cursors[key], Volume::of(100, 10, 1));
                    times[key].push(now);
                }
                let bins = series.finish(cursors.iter().map(Cursor::total).collect(), 0..3, now + Nanos(1));
                prop_assert!(bins.concat().len() <= 12 + 3);
                for (bins, times) in bins.iter().zip(times) {
                    assert_hold(bins, &times);
                }
            }

            #[test]
    fn series_that_share_their_room_can_widen_between_any_two_packets(packets in prop::collection::vec((0..20_000i64, 0..2usize), 1..400)) {
        let mut both = [(); 2].map(|()| Series::new(BinBudget { per_key: 400, least: 400, most: 400 }));
        let (mut now, mut cursors, mut times) = (Nanos::ZERO, [Cursor::default(); 2], [const { Vec::new() }; 2]);
        for (gap, which) in packets {
            now += Nanos(gap);
            both[which].count(now, 0, &mut cursors[which], Volume::of(100, 10, 1));
            times[which].push(now);
            widen_together(&mut both.each_mut(), 16);
            prop_assert!(both[0].bins() + both[1].bins() <= 12);
        }
        for ((series, times), cursor) in both.into_iter().zip(times).zip(cursors) {
            let bins = series.finish(vec![cursor.total()], 0..1, now + Nanos(1)).remove(0);
            assert_hold(&bins, &times);
        }
    }

    #[test]
            fn coarser_bins_fit_their_room_and_can_still_be_added_up(packets in prop::collection::vec((0..200_000i64, 0..3usize), 1..400)) {
                let (mut series, mut cursors) = (Series::new(BinBudget { per_key: 400, least: 400, most: 1200 }), [Cursor::default(); 3]);
                let (mut now, mut times) = (Nanos::ZERO, Vec::new());
                for (gap, key) in packets {
                    now += Nanos(gap);
                    series.count(now, key as u32, &mut cursors[key], Volume::of(100, 10, 1));
                    times.push(now);
                }
                let mut bins = series.finish(cursors.iter().map(Cursor::total).collect(), 0..3, now + Nanos(1));
                coarsen(bins.iter_mut().collect(), 20);
                prop_assert!(bins.concat().len() <= 20);
                let sums = add_up(bins.concat());
                assert_hold(&sums, &times);
            }
        }
}
