//! Mends time stamps as the frames are read: strays, and a clock that steps back.
//!
//! Both show only in what follows, so a frame's stamp may have to wait for the next chunk.

use super::{Note, Record, pcapng::Pcapng};
use crate::base::limits::{TIME_SPAN, WARNINGS_PER_FILE};
use crate::base::time::{Nanos, Window};

/// Smaller jumps are the disorder of an ordinary capture, and the trackers bear them.
const JUMP: Nanos = Nanos::millis(1);
/// Early stamps are strays only from here on, since capture tools deliver frames some milliseconds late.
const EARLY_STRAY: Nanos = Nanos::millis(10);
/// Stamps that leave and come back within this many frames are strays; a longer absence is two steps.
const STRAY_RUN: usize = 64;
/// Records that are looked at to tell a step from batches that were written out of order.
const LOOK_AHEAD: usize = 4096;
/// No time service steps a clock more often. More steps are disorder, and are left alone.
const BETWEEN_STEPS: Nanos = Nanos::secs(1);

#[derive(Clone, Copy, Default)]
struct InterfaceClock {
    /// The last stamp, as mended.
    previous: Option<Nanos>,
    /// What its own steps add to its stamps.
    offset: Nanos,
    /// When its stamps last fell back.
    last_step: Option<Nanos>,
}

/// What a jump in the stamps turned out to be.
enum Jump {
    Sound,
    /// This many frames of the interface, after which the stamps go on at `until`.
    Strays {
        frames: usize,
        until: Nanos,
    },
    StepBack {
        by: Nanos,
        all_interfaces: bool,
    },
}

/// Follows the clocks of one file, or of a ring's files in turn.
#[derive(Default)]
pub struct StampMender {
    /// A time that is known to be sound.
    reference: Nanos,
    clocks: Vec<InterfaceClock>,
    /// What the steps of all interfaces at once add to the stamps.
    shared_offset: Nanos,
    /// The last stamp of any interface, and the latest.
    previous: Option<Nanos>,
    latest: Option<Nanos>,
    /// The interfaces' frames are not merged in time order, so their stamps cannot be compared.
    unmerged: bool,
    strays: u64,
    steps: u64,
}

/// How many stamps pass before one comes back to `home`, from which the first jumped, and that stamp.
fn comes_back(home: Nanos, stamps: impl Iterator<Item = Nanos>) -> Option<(usize, Nanos)> {
    let mut stamps = stamps.enumerate().take(STRAY_RUN + 1).peekable();
    let away = stamps.peek()?.1;
    let jump = (away - home).abs();
    let (frames, back) = stamps.find(|(_, stamp)| (*stamp - away).abs() * 2 > jump)?;
    ((back - home).abs() * 4 < jump).then_some((frames, back))
}

/// Whether stamps that fell back from `home` stay on their new course.
fn stays_back(home: Nanos, stamps: impl Iterator<Item = Nanos> + Clone) -> bool {
    let fall = home - stamps.clone().next().unwrap_or(home);
    let mut steps = stamps.clone().zip(stamps.skip(1)).map(|(one, next)| next - one);
    let leaps_home = steps.clone().take(STRAY_RUN).any(|step| step * 2 > fall);
    !leaps_home && steps.all(|step| Nanos::ZERO - step < JUMP)
}

impl StampMender {
    /// `reference` is a sound time of the file that follows.
    pub fn begin_file(&mut self, reference: Nanos) {
        (self.reference, self.strays, self.steps) = (reference, 0, 0);
    }

    fn clock(&self, interface: u16) -> InterfaceClock {
        self.clocks.get(usize::from(interface)).copied().unwrap_or_default()
    }

    /// What has been added to an interface's stamps.
    pub fn offset(&self, interface: u16) -> Nanos {
        self.shared_offset + self.clock(interface).offset
    }

    fn is_plausible(&self, record: &Record) -> bool {
        (record.time - self.reference).abs() <= TIME_SPAN
    }

    fn stamp(&self, record: &Record) -> Nanos {
        record.time + self.offset(record.interface)
    }

    /// Judges the stamp of the first of `records` by those that follow.
    fn judge(&self, records: &[Record]) -> Jump {
        let (interface, time) = (records[0].interface, self.stamp(&records[0]));
        let clock = self.clock(interface);
        let plausible = records.iter().filter(|record| self.is_plausible(record));
        let own = plausible.clone().filter(|record| record.interface == interface).map(|record| self.stamp(record));
        let Some(previous) = clock.previous else {
            // A first stamp that is early may be followed by idle time, so only a late one is known to be wild.
            let first_earlier = own.clone().enumerate().take(STRAY_RUN).find(|(_, stamp)| time - *stamp > EARLY_STRAY);
            let stays_earlier = |(frames, _): &(usize, Nanos)| comes_back(time, own.skip(*frames)).is_none();
            return first_earlier.filter(stays_earlier).map_or(Jump::Sound, |(frames, until)| Jump::Strays { frames, until });
        };
        if (time - previous > JUMP || previous - time > EARLY_STRAY)
            && let Some((frames, until)) = comes_back(previous, own.clone())
        {
            return Jump::Strays { frames, until };
        }
        if clock.last_step.is_some_and(|step| previous - step < BETWEEN_STEPS) {
            return Jump::Sound;
        }
        let falls_back =
            |record: &Record| self.clock(record.interface).previous.is_some_and(|last| last - self.stamp(record) > JUMP);
        if let Some(last) = self.previous.filter(|last| *last - time > JUMP && !self.unmerged)
            && plausible.clone().take(STRAY_RUN).any(falls_back)
            && stays_back(last, plausible.clone().map(|record| self.stamp(record)))
        {
            return Jump::StepBack { by: last - time, all_interfaces: true };
        }
        if previous - time > JUMP && stays_back(previous, own) {
            return Jump::StepBack { by: previous - time, all_interfaces: false };
        }
        Jump::Sound
    }

    fn falls(&self, interface: u16, time: Nanos) -> bool {
        let falls_from = |last: Option<Nanos>| last.is_some_and(|last| last - time > JUMP);
        falls_from(self.clock(interface).previous) || !self.unmerged && falls_from(self.previous)
    }

    fn is_suspect(&self, interface: u16, time: Nanos) -> bool {
        let leaps = self.latest.is_none_or(|latest| time - latest > JUMP);
        leaps || self.falls(interface, time)
    }

    /// Whether more records could not change how the first is judged. A leap shows its kind much sooner than a fall.
    fn suffice(&self, records: &[Record]) -> bool {
        let interface = records[0].interface;
        let mut own = records.iter().filter(|record| record.interface == interface && self.is_plausible(record));
        records.len() >= LOOK_AHEAD || !self.falls(interface, self.stamp(&records[0])) && own.nth(2 * STRAY_RUN).is_some()
    }

    /// A fall that is no step shows frames out of order, and the next falls are then more of the same.
    fn leave_alone(&mut self, record: &Record) {
        let time = self.stamp(record);
        self.unmerged |= self.previous.is_some_and(|last| last - time > JUMP);
        let clock = &mut self.clocks[usize::from(record.interface)];
        clock.last_step = clock.previous.filter(|last| *last - time > JUMP).or(clock.last_step);
    }

    /// Spreads strays evenly between the sound stamps around them.
    fn restamp(&mut self, records: &mut [Record], frames: usize, until: Nanos) {
        let interface = records[0].interface;
        let (from, offset) = (self.clock(interface).previous.unwrap_or(until), self.offset(interface));
        let strays = records.iter_mut().filter(|record| record.interface == interface && self.is_plausible(record));
        for (nth, record) in (1..).zip(strays.take(frames)) {
            record.time = from + (until - from).max(Nanos::ZERO) * nth / (frames as i64 + 1) - offset;
        }
        self.strays += frames as u64;
    }

    fn step(&mut self, record: &Record, frame: u64, by: Nanos, all_interfaces: bool, notes: &mut Vec<Note>) {
        let at = self.stamp(record) + by;
        if all_interfaces {
            self.shared_offset += by;
            self.clocks.iter_mut().for_each(|clock| clock.last_step = Some(at));
        } else {
            let clock = &mut self.clocks[usize::from(record.interface)];
            (clock.offset, clock.last_step) = (clock.offset + by, Some(at));
        }
        notes.push(Note::ClockStep { interface: (!all_interfaces).then_some(record.interface), at });
        self.steps += 1;
        if self.steps <= WARNINGS_PER_FILE {
            notes.push(Note::Warning(format!(
                "the clock steps back by {by} at frame {frame}; the time stamps from there on were moved ahead by that much"
            )));
        }
    }

    /// Takes the first records while they need no judging, as nearly all do, and returns their number.
    fn pass_sound(&mut self, records: &[Record]) -> usize {
        let (Some(mut latest), Some(mut previous)) = (self.latest, self.previous) else { return 0 };
        let plausible = Window::at(self.reference).widened(TIME_SPAN - JUMP);
        let is_unmoved = self.shared_offset == Nanos::ZERO && self.clocks.iter().all(|clock| clock.offset == Nanos::ZERO);
        // None of the records can take the stamps further than one jump.
        let stays_plausible = plausible.contains(latest) && plausible.contains(latest + JUMP * records.len() as i64);
        if !(is_unmoved && stays_plausible) {
            return 0;
        }
        let mut passed = 0;
        // A run of one interface's records sets its clock once.
        while let Some(&Record { interface, .. }) = records.get(passed)
            && let Some(clock) = self.clocks.get_mut(usize::from(interface))
        {
            let is_sound = |record: &&Record| {
                let is_sound = record.interface == interface && (-JUMP.0..=JUMP.0).contains(&(record.time - latest).0);
                latest = if is_sound { latest.max(record.time) } else { latest };
                is_sound
            };
            let run @ 1.. = records[passed..].iter().take_while(is_sound).count() else { break };
            passed += run;
            previous = records[passed - 1].time;
            clock.previous = Some(previous);
        }
        (self.previous, self.latest) = (Some(previous), Some(latest));
        passed
    }

    /// Mends the stamps of `records`, of which the first has the number `first_frame`, and returns how many are done.
    /// Those from `may_wait` on can be left for the next call, when more is known.
    pub(super) fn mend(&mut self, records: &mut [Record], first_frame: u64, may_wait: usize, notes: &mut Vec<Note>) -> usize {
        for at in self.pass_sound(records)..records.len() {
            let interface = records[at].interface;
            if self.clocks.len() <= usize::from(interface) {
                self.clocks.resize(usize::from(interface) + 1, InterfaceClock::default());
            }
            if !self.is_plausible(&records[at]) {
                self.strays += u64::from(records[at].time != Pcapng::NO_TIME);
                records[at].time = self.clock(interface).previous.or(self.previous).unwrap_or(self.reference);
                continue;
            }
            if self.is_suspect(interface, self.stamp(&records[at])) {
                if at >= may_wait && !self.suffice(&records[at..]) {
                    return at;
                }
                let ahead = at..records.len().min(at + LOOK_AHEAD);
                match self.judge(&records[ahead.clone()]) {
                    Jump::Sound => self.leave_alone(&records[at]),
                    Jump::Strays { frames, until } => self.restamp(&mut records[ahead], frames, until),
                    Jump::StepBack { by, all_interfaces } => {
                        self.step(&records[at], first_frame + at as u64, by, all_interfaces, notes);
                    }
                }
            }
            let time = self.stamp(&records[at]);
            (records[at].time, self.previous, self.latest) = (time, Some(time), self.latest.max(Some(time)));
            self.clocks[usize::from(interface)].previous = Some(time);
        }
        records.len()
    }

    /// What is left to say at the end of a file.
    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        let strays = (self.strays > 0)
            .then(|| format!("wild time stamps on {} frames were replaced by those of the frames around them", self.strays));
        let steps = (self.steps > WARNINGS_PER_FILE)
            .then(|| format!("the clock steps back {} more times", self.steps - WARNINGS_PER_FILE));
        strays.into_iter().chain(steps)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::{Extent, LinkType};

    /// Takes microseconds, with each frame's interface.
    fn records(stamps: impl IntoIterator<Item = (u16, i64)>) -> Vec<Record> {
        let record = |(interface, micros)| Record {
            time: Nanos::micros(micros),
            data: Extent::default(),
            original_len: 0,
            interface,
            link: LinkType(1),
        };
        stamps.into_iter().map(record).collect()
    }

    fn mended(stamps: impl IntoIterator<Item = (u16, i64)>) -> Vec<i64> {
        let mut records = records(stamps);
        StampMender::default().mend(&mut records, 1, usize::MAX, &mut Vec::new());
        records.iter().map(|record| record.time.0 / 1000).collect()
    }

    fn on_one_interface(stamps: &[i64]) -> Vec<i64> {
        mended(stamps.iter().map(|micros| (0, *micros)))
    }

    #[test]
    fn a_run_of_strays_is_spread_between_its_neighbours() {
        assert_eq!(on_one_interface(&[0, 10, 1_000_020, 1_000_030, 40, 50]), [0, 10, 20, 30, 40, 50]);
        assert_eq!(on_one_interface(&[50_000, 50_010, 20, 50_030]), [50_000, 50_010, 50_020, 50_030]);
        assert_eq!(on_one_interface(&[9_000_000, 10, 20]), [10, 10, 20]);
    }

    #[test]
    fn only_a_fall_holds_many_frames_back() {
        let done = |stamps: Vec<i64>| {
            let mut records = records(stamps.into_iter().map(|micros| (0, micros)));
            StampMender::default().mend(&mut records, 1, 0, &mut Vec::new())
        };
        assert_eq!(done((0..500).chain(9000..9500).collect()), 1000);
        assert_eq!(done((0..500).chain(9000..9010).collect()), 500);
        assert_eq!(done((9000..9500).chain(0..500).collect()), 500);
    }

    #[test]
    fn idle_time_is_left_alone() {
        let stamps = [0, 30_000_000, 30_000_001, 30_000_002, 60_000_000, 90_000_000];
        assert_eq!(on_one_interface(&stamps), stamps);
    }

    #[test]
    fn a_step_back_moves_every_interface_alike() {
        let stamps = [(0, 10_000), (1, 10_001), (0, 10_002), (1, 5003), (0, 5004), (2, 5005)];
        assert_eq!(mended(stamps), [10_000, 10_001, 10_002, 10_002, 10_003, 10_004]);
    }

    #[test]
    fn a_step_of_one_interface_leaves_the_others() {
        let stamps = [(0, 10_000), (1, 10_001), (1, 5002), (0, 10_003), (1, 5004), (0, 10_005)];
        assert_eq!(mended(stamps), [10_000, 10_001, 10_001, 10_003, 10_003, 10_005]);
    }

    #[test]
    fn batches_written_out_of_order_are_no_step() {
        let batch = |start: i64| (0..300).map(move |frame| start + frame * 10);
        let stamps: Vec<i64> = [0, 0, 3000, 3000, 6000, 6000].into_iter().flat_map(batch).collect();
        assert_eq!(on_one_interface(&stamps), stamps);
        let by_interface = stamps.iter().enumerate().map(|(at, micros)| ((at / 300 % 2) as u16, *micros));
        assert_eq!(mended(by_interface), stamps);
    }
}
