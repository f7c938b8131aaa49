//! Pause timers by sender and priority, and the traffic that passes while they run.

use crate::base::frame::FrameRef;
use crate::base::limits::PAUSE_STREAMS_PER_POINT;
use crate::base::order::Order;
use crate::base::rate::BitRate;
use crate::base::time::Nanos;
use crate::observations::{Pause, PauseFacts, PauseFrame, PauseOverrun, PauseTimer};
use rocescope_parsers::ids::Mac;
use rustc_hash::FxHashMap;

/// Lanes followed through one sender's pauses.
const LANES_FOLLOWED: usize = 256;
/// Stands for the senders beyond the limit.
const OTHERS: Mac = Mac([0xff; 6]);

/// A lane's packets within the latest pause.
struct Tail {
    xoff: FrameRef,
    last: FrameRef,
    bytes: u64,
}

struct Pauser {
    facts: PauseFacts,
    timer: PauseTimer,
    tails: Vec<Option<Tail>>,
}

fn close(overrun: &mut PauseOverrun, tail: &Tail) {
    let response = tail.last.time - tail.xoff.time;
    if Some(response) > overrun.responses.longest() {
        overrun.slowest = [tail.xoff, tail.last];
    }
    overrun.responses.add_time(response);
    overrun.most_bytes = overrun.most_bytes.max(tail.bytes);
}

impl Pauser {
    fn pass(&mut self, lane: u32, frame: FrameRef, wire: u32) {
        let Some(Pause { xoff, .. }) =
            self.timer.running.filter(|running| (running.xoff.time..running.until).contains(&frame.time))
        else {
            return;
        };
        let overruns = &mut self.facts.overruns;
        let at = overruns.iter().position(|overrun| overrun.lane == lane).unwrap_or(overruns.len());
        if at == LANES_FOLLOWED {
            return;
        }
        if at == overruns.len() {
            overruns.push(PauseOverrun { lane, ..PauseOverrun::default() });
            self.tails.push(None);
        }
        if let Some(earlier) = self.tails[at].take_if(|tail| tail.xoff != xoff) {
            close(&mut overruns[at], &earlier);
        }
        let tail = self.tails[at].get_or_insert(Tail { xoff, last: frame, bytes: 0 });
        (tail.last, tail.bytes) = (frame, tail.bytes + u64::from(wire));
        overruns[at].ages.add_time(frame.time - xoff.time);
    }
}

impl Pauser {
    fn keep_timed(&mut self, pauses: impl IntoIterator<Item = Pause>, capacity: usize) {
        pauses.into_iter().for_each(|pause| self.facts.spans.add_or_fuse(pause.window(), pause.xoff, capacity));
    }
}

pub(super) struct Pauses {
    pausers: Vec<Pauser>,
    by_sender: FxHashMap<(Mac, Option<u8>), usize>,
    /// No timer runs past this, so most packets need one comparison.
    active_until: Nanos,
    /// Frames are kept as they are up to the budget. With more, all are timed at the speed known so far.
    frames: usize,
    budget: usize,
}

impl Pauses {
    pub fn new(budget: usize) -> Self {
        Self { pausers: Vec::new(), by_sender: FxHashMap::default(), active_until: Nanos::EARLIEST, frames: 0, budget }
    }

    fn pauser(&mut self, mut source: Mac, priority: Option<u8>) -> usize {
        if self.pausers.len() >= PAUSE_STREAMS_PER_POINT && !self.by_sender.contains_key(&(source, priority)) {
            source = OTHERS;
        }
        *self.by_sender.entry((source, priority)).or_insert_with(|| {
            let facts = PauseFacts { source, priority, ..PauseFacts::default() };
            self.pausers.push(Pauser { facts, timer: PauseTimer::default(), tails: Vec::new() });
            self.pausers.len() - 1
        })
    }

    /// Returns when the pause will end unless another frame comes.
    pub fn take(&mut self, source: Mac, priority: Option<u8>, frame: PauseFrame, speed: Option<BitRate>) -> Nanos {
        let at = self.pauser(source, priority);
        let capacity = self.budget / self.pausers.len();
        if self.frames == self.budget {
            self.time_kept_frames(speed, capacity);
        }
        self.frames += 1;
        let pauser = &mut self.pausers[at];
        if frame.quanta > 0 { &mut pauser.facts.xoff } else { &mut pauser.facts.xon }.add(frame.frame);
        // An XON after an XON says nothing, and some ports send them all the time. The first may end a pause of the file before.
        let matters = frame.quanta > 0 || pauser.facts.untimed.last().is_none_or(|last| last.quanta > 0);
        let ended = pauser.timer.take(frame, speed);
        if self.frames > self.budget {
            pauser.keep_timed(ended.into_iter().flatten(), capacity);
        } else if matters {
            pauser.facts.untimed.push(frame);
        } else {
            self.frames -= 1;
        }
        let until = pauser.timer.running.map_or(frame.frame.time, |running| running.until);
        let ends = self.pausers.iter().filter_map(|pauser| pauser.timer.running).map(|running| running.until);
        self.active_until = ends.max().unwrap_or(Nanos::EARLIEST);
        until
    }

    #[cold]
    fn time_kept_frames(&mut self, speed: Option<BitRate>, capacity: usize) {
        for pauser in &mut self.pausers {
            pauser.timer = PauseTimer::default();
            for frame in std::mem::take(&mut pauser.facts.untimed) {
                let ended = pauser.timer.take(frame, speed);
                pauser.keep_timed(ended.into_iter().flatten(), capacity);
            }
        }
    }

    #[inline]
    pub fn may_run_after(&self, time: Nanos) -> bool {
        time < self.active_until
    }

    #[inline]
    pub fn pass(&mut self, lane: u32, frame: FrameRef, wire: u32) {
        if self.may_run_after(frame.time) {
            self.pausers.iter_mut().for_each(|pauser| pauser.pass(lane, frame, wire));
        }
    }

    pub fn warning(&self) -> Option<String> {
        (self.pausers.len() > PAUSE_STREAMS_PER_POINT)
            .then(|| format!("more than {PAUSE_STREAMS_PER_POINT} pause senders and priorities; the rest are listed as {OTHERS}"))
    }

    pub fn finish(self) -> Vec<PauseFacts> {
        let finish = |mut pauser: Pauser| {
            let last = pauser.timer.expire().filter(|_| self.frames > self.budget);
            pauser.keep_timed(last, usize::MAX);
            for (overrun, tail) in pauser.facts.overruns.iter_mut().zip(&pauser.tails) {
                tail.iter().for_each(|tail| close(overrun, tail));
            }
            pauser.facts
        };
        let mut pauses: Vec<PauseFacts> = self.pausers.into_iter().map(finish).collect();
        pauses.order_by(|pause| (pause.source, pause.priority));
        pauses
    }
}
