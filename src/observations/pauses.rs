//! Pause frames, and the intervals that they amount to at a link speed.

use super::columns::{self, Column, Columnar, file_column, number_column};
use crate::base::frame::{Events, FrameRef};
use crate::base::histogram::Histogram;
use crate::base::rate::BitRate;
use crate::base::spans::Spans;
use crate::base::time::{Nanos, Window};
use rocescope_parsers::ids::Mac;
use rocescope_parsers::pause::Quanta;
use serde::{Deserialize, Serialize};

/// Without a speed, a pause surely lasts as long as on the fastest links, and a frame that comes
/// within its length on the slowest is taken to renew or end it.
const FASTEST: BitRate = BitRate::gbps(800);
const SLOWEST: BitRate = BitRate::gbps(25);

/// The packets of a lane that passed while one sender's pause was in force.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PauseOverrun {
    pub lane: u32,
    /// For each packet, the time since the XOFF.
    pub ages: Histogram,
    /// For each pause, the age of its last packet.
    pub responses: Histogram,
    pub most_bytes: u64,
    /// The XOFF and the packet of the slowest response.
    pub slowest: [FrameRef; 2],
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PauseFrame {
    pub frame: FrameRef,
    pub quanta: Quanta,
}

impl Columnar for PauseFrame {
    const COLUMNS: &[Column<Self>] = &[
        Column { name: "time", get: |row| row.frame.time.0, set: |row, cell| row.frame.time = Nanos(cell), rising: true },
        file_column!(frame.id),
        number_column!(frame.id),
        Column { name: "quanta", get: |row| row.quanta.into(), set: |row, cell| row.quanta = cell as Quanta, rising: false },
    ];
}

/// One sender's pauses of one priority.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PauseFacts {
    pub source: Mac,
    /// `None` for 802.3x.
    pub priority: Option<u8>,
    pub xoff: Events,
    pub xon: Events,
    /// Frames that are not timed yet, so that the link speed can be given later.
    #[serde(with = "columns")]
    pub untimed: Vec<PauseFrame>,
    /// Unbroken pauses. Without a link speed they are lower bounds.
    pub spans: Spans,
    pub overruns: Vec<PauseOverrun>,
}

impl PauseFacts {
    /// Turns the untimed frames into spans.
    pub fn time_frames(&mut self, speed: Option<BitRate>) {
        let mut timer = PauseTimer::default();
        let mut pauses: Vec<_> = self.untimed.iter().flat_map(|frame| timer.take(*frame, speed)).flatten().collect();
        pauses.extend(timer.expire());
        self.spans = self.spans.with(self.spans.all().iter().copied().chain(pauses.into_iter().map(Pause::span)));
        self.untimed = Vec::new();
    }
}

/// From an XOFF until its timer runs out, or an XON ends it.
#[derive(Clone, Copy, Debug)]
pub struct Pause {
    pub xoff: FrameRef,
    pub until: Nanos,
    renewable_until: Nanos,
}

impl Pause {
    pub fn window(self) -> Window {
        Window::new(self.xoff.time, self.until.max(self.xoff.time))
    }

    fn span(self) -> crate::base::spans::Span {
        crate::base::spans::Span::new(self.window(), self.xoff)
    }
}

/// The timer that a paused port runs.
#[derive(Default)]
pub struct PauseTimer {
    pub running: Option<Pause>,
}

impl PauseTimer {
    /// Returns the pauses that have ended with this frame.
    pub fn take(&mut self, PauseFrame { frame, quanta }: PauseFrame, speed: Option<BitRate>) -> [Option<Pause>; 2] {
        // A frame replaces the timer, so it continues a pause that is in force, or cuts it short.
        let xoff = self.running.take_if(|running| frame.time <= running.renewable_until).map(|running| running.xoff);
        let run_out = self.expire();
        let end = |fallback| frame.time + speed.unwrap_or(fallback).pause_time(quanta);
        if quanta > 0 || xoff.is_some() {
            self.running = Some(Pause { xoff: xoff.unwrap_or(frame), until: end(FASTEST), renewable_until: end(SLOWEST) });
        }
        [run_out, self.running.take_if(|_| quanta == 0)]
    }

    pub fn expire(&mut self) -> Option<Pause> {
        self.running.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Frames as microseconds and quanta; pauses as microseconds.
    fn paused(frames: &[(i64, Quanta)], gbps: u64) -> Vec<(i64, i64)> {
        let frame = |&(micros, quanta): &(i64, Quanta)| PauseFrame {
            frame: FrameRef { time: Nanos::micros(micros), ..FrameRef::default() },
            quanta,
        };
        let mut facts = PauseFacts { untimed: frames.iter().map(frame).collect(), ..PauseFacts::default() };
        facts.time_frames(Some(BitRate::gbps(gbps)));
        facts.spans.all().iter().map(|span| (span.window.start.0 / 1000, span.window.end.0 / 1000)).collect()
    }

    #[test]
    fn a_quantum_is_512_bit_times_at_the_speed_given() {
        assert_eq!(paused(&[(0, 25_000)], 100), [(0, 128)]);
        assert_eq!(paused(&[(0, 25_000)], 400), [(0, 32)]);
    }

    #[test]
    fn a_frame_replaces_the_timer() {
        assert_eq!(paused(&[(0, 25_000), (100, 25_000)], 100), [(0, 228)]);
        assert_eq!(paused(&[(0, 25_000), (100, 25_000)], 400), [(0, 32), (100, 132)]);
        assert_eq!(paused(&[(0, 25_000), (50, 0), (60, 0)], 100), [(0, 50)]);
    }
}
