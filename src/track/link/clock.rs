//! How good a point's time stamps are, and the link speed that the spacing of frames shows.

use crate::base::frame::FrameRef;
use crate::base::histogram::Histogram;
use crate::base::rate::BitRate;
use crate::base::time::{Nanos, Window};

/// Stamps looked at for the resolution.
const RESOLUTION_STAMPS: u32 = 4096;
/// A shorter silence of the whole point hides too little to matter.
const SILENCE: Nanos = Nanos::micros(50);

pub(super) struct Clock {
    /// Of all stamps but those since the last step back, which `previous` ends.
    window: Window,
    previous: FrameRef,
    pub steps_back: u64,
    stamps: u32,
    step: i64,
}

impl Default for Clock {
    fn default() -> Self {
        Self {
            window: Window::new(Nanos::LATEST, Nanos::EARLIEST),
            previous: FrameRef { time: Nanos::EARLIEST, ..FrameRef::default() },
            steps_back: 0,
            stamps: 0,
            step: 1_000_000_000,
        }
    }
}

impl Clock {
    /// Returns the frame before, if a silence lies between the two.
    #[inline(always)]
    pub fn tick(&mut self, frame: FrameRef) -> Option<FrameRef> {
        if self.stamps < RESOLUTION_STAMPS {
            self.refine(frame.time);
        }
        if frame.time < self.previous.time {
            self.step_back(frame.time);
        }
        let before = std::mem::replace(&mut self.previous, frame);
        (frame.time - before.time >= SILENCE && self.stamps > 1).then_some(before)
    }

    /// Whether a stamp would be no step back, end no silence, and not be looked at for the resolution.
    #[inline]
    pub fn only_ticks_at(&self, time: Nanos) -> bool {
        self.stamps == RESOLUTION_STAMPS && (Nanos::ZERO..SILENCE).contains(&(time - self.previous.time))
    }

    /// Stands for such ticks up to `frame`.
    #[inline]
    pub fn skip_to(&mut self, frame: FrameRef) {
        self.previous = frame;
    }

    #[cold]
    fn step_back(&mut self, time: Nanos) {
        self.steps_back += 1;
        self.window = self.window.hull(Window::new(time, self.previous.time));
    }

    #[cold]
    fn refine(&mut self, time: Nanos) {
        while self.stamps > 0 && (time - self.previous.time).0 % self.step != 0 {
            self.step /= 10;
        }
        self.stamps += 1;
        self.window.start = self.window.start.min(time);
    }

    pub fn window(&self) -> Option<Window> {
        (self.stamps > 0).then(|| self.window.hull(Window::at(self.previous.time)))
    }

    /// The largest power of ten that divides every step between stamps.
    pub fn resolution(&self) -> Option<Nanos> {
        (self.stamps > 1).then_some(Nanos(self.step))
    }
}

/// Covers a nanosecond of rounding on a 4 KiB frame at 800G, and the histogram's own error.
const TOLERANCE: f64 = 0.035;
/// Pairs at exactly a standard speed that it takes to believe it.
const MIN_VOTES: u64 = 8;
/// After this many pairs only one in `THINNING` is looked at.
const EAGER_PAIRS: u64 = 16_384;
const THINNING: u64 = 251;
/// The speed is worked out anew after this many pairs, and sooner at first.
const GUESS_EVERY: u64 = 256;

/// The rates that pairs of large frames imply. None exceeds the link's, and back-to-back ones equal it.
#[derive(Default)]
pub(super) struct Spacing {
    megabits: Histogram,
    pairs: u64,
    /// Pairs until the next that is looked at.
    pub to_skip: u64,
    guess: Option<BitRate>,
}

impl Spacing {
    /// Smaller frames take too few nanoseconds to time.
    const MIN_BYTES: u32 = 1000;

    /// The size of a frame that would make a pair with one of `bytes`. With equal sizes it does not matter which end is stamped.
    #[inline(always)]
    pub fn partner(bytes: u32) -> u32 {
        if bytes >= Self::MIN_BYTES { bytes } else { 0 }
    }

    /// Says whether the guess at the speed has changed.
    #[inline]
    pub fn pair(&mut self, bytes: u32, gap: Nanos) -> bool {
        let is_skipped = self.to_skip > 0;
        self.to_skip = self.to_skip.saturating_sub(1);
        !is_skipped && self.measure(bytes, gap)
    }

    #[inline(never)]
    fn measure(&mut self, bytes: u32, gap: Nanos) -> bool {
        self.pairs += 1;
        self.to_skip = if self.pairs < EAGER_PAIRS { 0 } else { THINNING - 1 };
        self.megabits.add(u64::from(bytes) * 8000 / gap.0.max(1).cast_unsigned());
        let is_due = self.pairs.is_power_of_two() || self.pairs.is_multiple_of(GUESS_EVERY);
        let speed = if is_due { self.speed().or(self.guess) } else { self.guess };
        std::mem::replace(&mut self.guess, speed) != speed
    }

    fn faster_than(&self, rate: BitRate, factor: f64) -> u64 {
        self.megabits.count_above((rate.float() / 1e6 * factor) as u64)
    }

    pub fn speed(&self) -> Option<BitRate> {
        BitRate::STANDARD.into_iter().rev().find(|rate| {
            let faster = self.faster_than(*rate, 1.0 + TOLERANCE);
            let votes = self.faster_than(*rate, 1.0 - TOLERANCE) - faster;
            // Software stamps scatter, so that some pairs hit any speed by chance.
            let scatter = self.faster_than(*rate, 1.0 - 3.0 * TOLERANCE) - faster - votes;
            votes >= MIN_VOTES && faster * 50 <= votes && scatter <= votes
        })
    }

    /// The speed so far.
    pub fn guess(&self) -> Option<BitRate> {
        self.guess
    }

    /// Whether frames often come faster than the link, or any link, could carry them.
    pub fn bunched(&self, speed: Option<BitRate>) -> bool {
        self.faster_than(speed.unwrap_or(BitRate::gbps(1600)), 1.5) * 20 > self.megabits.count()
    }
}
