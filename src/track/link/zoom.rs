//! Records every packet, and when room runs out keeps those around the worst episodes.
//!
//! It needs one pass, so files, pipes and digests give the same answer.

use crate::base::frame::FrameRef;
use crate::base::keep_heaviest;
use crate::base::spans::Spans;
use crate::base::time::{Nanos, Window};
use crate::observations::{PacketRecord, Zoom};
use rayon::prelude::*;

/// Packets are kept or dropped this many at a time.
const BLOCK: usize = 128;
/// Calm time that is kept on both sides of an episode, to compare it with.
const MARGIN: Nanos = Nanos::micros(1200);
/// Episodes longer than this weigh alike, and their weight halves this far from their ends, so that
/// one long episode cannot take all the room.
const LONG_EPISODE: Nanos = Nanos::millis(2);
/// Signs of congestion this close are one run, in which each counts for at least `SIGN`.
const SIGN_GAP: Nanos = Nanos::micros(100);
const SIGN: Nanos = Nanos::micros(4);

/// A digest stores at most this many blocks as one stretch.
const BLOCKS_PER_STRETCH: usize = 64;

struct Block {
    /// In the order of recording.
    number: u64,
    packets: Vec<PacketRecord>,
    /// From its first packet to the next block's.
    window: Window,
    weight: Nanos,
}

pub(super) struct Recorder {
    blocks: Vec<Block>,
    /// Those that found no room, while the capture may still end soon enough to be kept whole.
    set_aside: Vec<Block>,
    open: Vec<PacketRecord>,
    open_since: Nanos,
    closed: u64,
    /// Marks, CNPs, NAKs, pauses and silences.
    signs: Spans,
    sign_capacity: usize,
    /// The weights of blocks before this are final.
    weighed_until: Nanos,
    has_dropped: bool,
}

impl Recorder {
    pub fn new(sign_capacity: usize) -> Self {
        Self {
            blocks: Vec::new(),
            set_aside: Vec::new(),
            open: Vec::new(),
            open_since: Nanos::EARLIEST,
            closed: 0,
            signs: Spans::fusing(SIGN_GAP),
            sign_capacity,
            weighed_until: Nanos::EARLIEST,
            has_dropped: false,
        }
    }

    pub fn record(&mut self, mut packets: &[PacketRecord]) {
        while let Some(next) = packets.first() {
            if self.open.len() == BLOCK {
                self.close_block(next.time, Vec::with_capacity(BLOCK));
            }
            let fitting;
            (fitting, packets) = packets.split_at(packets.len().min(BLOCK - self.open.len()));
            self.open.extend_from_slice(fitting);
        }
    }

    #[inline(never)]
    fn close_block(&mut self, now: Nanos, next: Vec<PacketRecord>) {
        let window = Window::new(self.open_since, now.max(self.open_since));
        self.closed += 1;
        self.blocks.push(Block {
            number: self.closed,
            packets: std::mem::replace(&mut self.open, next),
            window,
            weight: Nanos::ZERO,
        });
        self.open_since = window.end;
    }

    #[inline(never)]
    pub fn note_sign(&mut self, window: Window) {
        let window = Window::new(window.start, window.end.max(window.start + SIGN));
        self.signs.add_or_drop(window, FrameRef::default(), self.sign_capacity);
    }

    pub fn packets(&self) -> usize {
        self.blocks.len() * BLOCK + self.open.len()
    }

    pub fn packets_set_aside(&self) -> usize {
        self.set_aside.len() * BLOCK
    }

    pub fn drop_set_aside(&mut self) {
        self.has_dropped |= !self.set_aside.is_empty();
        self.set_aside.clear();
    }

    /// Puts back what was set aside, and has all weighed anew.
    pub fn take_back(&mut self) {
        if !self.set_aside.is_empty() {
            self.blocks.append(&mut self.set_aside);
            self.blocks.sort_unstable_by_key(|block| block.number);
            self.blocks.iter_mut().for_each(|block| block.weight = Nanos::ZERO);
            self.weighed_until = Nanos::EARLIEST;
        }
    }

    /// Episodes that ended before this have been weighed.
    pub fn weighed_until(&self) -> Nanos {
        self.weighed_until
    }

    fn weigh(&mut self, spells: impl Iterator<Item = (Window, Nanos)>) {
        let recent = Window::new(self.weighed_until, Nanos::LATEST);
        let signs = self.signs.touching(recent).iter().map(|run| (run.window, run.covered));
        for (episode, weight) in spells.chain(signs) {
            let reach = episode.widened(MARGIN);
            let first = self.blocks.partition_point(|block| block.window.end < reach.start);
            for block in self.blocks[first..].iter_mut().take_while(|block| block.window.start <= reach.end) {
                let depth = (block.window.start - episode.start).min(episode.end - block.window.end).max(Nanos::ZERO);
                let own = weight.min(LONG_EPISODE).scaled(1.0 / (1.0 + depth.share_of(LONG_EPISODE)));
                block.weight = block.weight.max(own);
            }
        }
        self.weighed_until = self.open_since - MARGIN;
    }

    /// Sets aside calm packets, and then those of the mildest episodes, until `room` holds the rest.
    /// The latest stay, since an episode may be about to begin.
    pub fn shrink(&mut self, room: usize, spells: impl Iterator<Item = (Window, Nanos)>) {
        self.weigh(spells);
        let latest = self.blocks.split_off(self.blocks.len().saturating_sub(room / 3 / BLOCK));
        self.keep_worst(room - latest.len() * BLOCK);
        self.blocks.extend(latest);
    }

    fn keep_worst(&mut self, room: usize) {
        self.set_aside.extend(self.blocks.extract_if(.., |block| block.weight == Nanos::ZERO));
        self.set_aside.extend(keep_heaviest(&mut self.blocks, room, |block| block.weight, |block| block.packets.len()));
    }

    /// `renumber` gives each packet its final form.
    pub fn finish(
        mut self,
        spells: impl Iterator<Item = (Window, Nanos)>,
        renumber: impl Fn(PacketRecord) -> PacketRecord + Sync,
    ) -> Zoom {
        self.close_block(Nanos::LATEST, Vec::new());
        self.weigh(spells);
        if self.has_dropped {
            self.blocks.retain(|block| block.weight > Nanos::ZERO);
        }
        let covered = self.blocks.iter().map(|block| block.window).collect();
        let magnitude = |block: &Block| block.weight.0.checked_ilog2();
        let alike = self.blocks.chunk_by(|a, b| a.window.end == b.window.start && magnitude(a) == magnitude(b));
        let as_one = |blocks: &[Block]| {
            blocks.iter().map(|block| (block.window, block.weight)).reduce(|a, b| (a.0.hull(b.0), a.1.max(b.1)))
        };
        let weights = alike.flat_map(|blocks| blocks.chunks(BLOCKS_PER_STRETCH)).filter_map(as_one).collect();
        debug_assert!(self.blocks.iter().rev().skip(1).all(|block| block.packets.len() == BLOCK));
        let places = (0..self.blocks.iter().map(|block| block.packets.len()).sum()).into_par_iter().with_min_len(BLOCK * BLOCK);
        let mut packets: Vec<_> = places.map(|at: usize| renumber(self.blocks[at / BLOCK].packets[at % BLOCK])).collect();
        drop(self.blocks);
        if !packets.is_sorted_by_key(|packet| packet.time) {
            packets.sort_by_key(|packet| packet.time);
        }
        Zoom { covered, packets, weights }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// The times that are kept of a packet every 2 us with a sign every 7 ms, if what is set aside is dropped from `too_long` on.
    fn kept(packets: i64, too_long: i64) -> Vec<Nanos> {
        let mut recorder = Recorder::new(1000);
        for (nth, time) in (0..packets).map(|nth| (nth, Nanos::micros(nth * 2))) {
            recorder.record(&[PacketRecord { time, ..PacketRecord::default() }]);
            if nth % 3500 == 0 {
                recorder.note_sign(Window::new(time, time + Nanos(nth)));
            }
            if recorder.packets() > 8000 {
                recorder.shrink(4000, std::iter::empty());
            }
            if nth >= too_long {
                recorder.drop_set_aside();
            }
        }
        recorder.take_back();
        recorder.finish(std::iter::empty(), |packet| packet).packets.iter().map(|packet| packet.time).collect()
    }

    #[test]
    fn a_capture_that_ends_soon_enough_gets_all_back() {
        assert!(kept(23_000, 24_000).into_iter().eq((0..23_000).map(|nth| Nanos::micros(nth * 2))));
    }

    #[test]
    fn it_does_not_matter_when_a_capture_turns_out_too_long() {
        let known_early = kept(60_000, 0);
        assert!((2000..=8000).contains(&known_early.len()));
        assert_eq!(known_early, kept(60_000, 24_000));
    }

    proptest! {
        #[test]
        fn the_worst_episode_stays_whole_however_long_the_capture(length in 20..400i64, place in 0.1..0.9f64) {
            // A packet every 2 us, a mild sign every 3 ms, and one episode of 500 us.
            let start = Nanos::millis(length).scaled(place);
            let (episode, mut recorder) = (Window::new(start, start + Nanos::micros(500)), Recorder::new(1000));
            let times = (0..length * 500).map(|nth| Nanos::micros(nth * 2));
            for time in times.clone() {
                recorder.record(&[PacketRecord { time, ..PacketRecord::default() }]);
                if episode.contains(time) || time.0 % Nanos::millis(3).0 == 0 {
                    recorder.note_sign(Window::at(time));
                }
                if recorder.packets() > 8000 {
                    recorder.shrink(4000, std::iter::empty());
                    recorder.drop_set_aside();
                }
            }
            let zoom = recorder.finish(std::iter::empty(), |packet| packet);
            prop_assert!(zoom.packets.len() <= 8000);
            prop_assert!(zoom.covered.covers(episode.widened(Nanos::millis(1))));
            let promised = times.filter(|time| zoom.covered.covers(Window::new(*time, *time + Nanos(1))));
            prop_assert!(promised.eq(zoom.packets.iter().map(|packet| packet.time)));
        }
    }
}
