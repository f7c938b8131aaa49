//! Sorts a group's packets into capture points, and gives each its point's best time.

use super::Group;
use crate::base::addr::Addr;
use crate::base::frame::{Events, FileId, FrameRef};
use crate::base::limits::POINTS_PER_FILE;
use crate::base::{rate::BitRate, time::Nanos};
use crate::capture::{Interface, Note};
use crate::decode::{Batch, Brief, Session, Wrapper};
use rocescope_parsers::erspan::HardwareTime;
use rustc_hash::FxHashMap;

/// A switch's clock that strays this far from the collector's was reset, or is no clock.
const MAX_DRIFT: Nanos = Nanos::secs(1);
/// A larger jump of the GRE sequence is a restart of the session.
const MAX_SEQUENCE_GAP: u32 = 1 << 24;

/// The highest GRE sequence number so far.
#[derive(Default)]
struct Sequence(Option<u32>);

impl Sequence {
    /// Packets skipped before `number`, negative for one that comes late.
    fn gap_before(&mut self, number: u32) -> i64 {
        let last = self.0.get_or_insert(number.wrapping_sub(1));
        let step = number.wrapping_sub(*last).cast_signed();
        if step.unsigned_abs() > MAX_SEQUENCE_GAP || number == 0 {
            *last = number;
            return 0;
        }
        *last = if step > 0 { number } else { *last };
        i64::from(step - 1).max(-1) + i64::from(step == 0)
    }
}

/// A capture point as the files describe it.
#[derive(Default)]
pub struct Tap {
    pub name: String,
    pub speed: Option<BitRate>,
    /// Packets that the file says its writer dropped.
    pub dropped: Option<u64>,
    /// Packets that gaps in the GRE sequence prove lost on the way to the collector.
    pub mirror_lost: Events,
    pub hardware_time: bool,
    /// When its stamps stepped back and were mended.
    pub clock_steps: Vec<Nanos>,
    /// An interface that brings mirror sessions, and so is no fabric link itself.
    pub carrier: bool,
    last_stamp: Option<(i64, Nanos)>,
    sequence: Sequence,
    /// For ERSPAN, the first tap of the same switch. That one follows the numbers of all its sessions together.
    first_of_switch: Option<usize>,
    switch_sequence: Sequence,
}

pub struct Taps {
    pub list: Vec<Tap>,
    pub records: u64,
    /// How many bytes have been read, after unpacking.
    bytes: u64,
    /// The longest snap length that a file has declared.
    snap_length: u32,
    pub warnings: Vec<String>,
    group_name: String,
    /// The files are one link, whatever their interfaces are called.
    one_link: bool,
    by_interface: FxHashMap<(Option<String>, usize), usize>,
    by_session: FxHashMap<Session, usize>,
    by_switch: FxHashMap<Addr, usize>,
    /// For each open file, the tap of each interface and the drops it has reported.
    files: FxHashMap<FileId, Vec<(usize, u64)>>,
    /// The taps of the file last seen, since a lookup for each packet would cost too much.
    current: (Option<FileId>, Vec<usize>),
    overflowed: bool,
}

impl Tap {
    /// The switch gives the spacing; the collector gives the date and the number of wraps.
    fn switch_time(&mut self, stamp: HardwareTime, collected: Nanos) -> Nanos {
        let time = self.last_stamp.and_then(|(last_ns, last_time)| {
            let step = stamp.ns - last_ns;
            let wraps = ((collected - last_time - Nanos(step)).float() / stamp.period_ns as f64).round() as i64;
            let time = last_time + Nanos(step) + Nanos(stamp.period_ns) * wraps;
            ((time - collected).abs() <= MAX_DRIFT).then_some(time)
        });
        let time = time.unwrap_or(collected);
        (self.last_stamp, self.hardware_time) = (Some((stamp.ns, time)), true);
        time
    }
}

impl Taps {
    pub(super) fn new(group: &Group) -> Self {
        Self {
            list: Vec::new(),
            records: 0,
            bytes: 0,
            snap_length: 0,
            warnings: Vec::new(),
            group_name: group.name.clone(),
            one_link: group.named_by_user || group.strands.len() > 1,
            by_interface: FxHashMap::default(),
            by_session: FxHashMap::default(),
            by_switch: FxHashMap::default(),
            files: FxHashMap::default(),
            current: (None, Vec::new()),
            overflowed: false,
        }
    }

    fn add(&mut self, name: String) -> usize {
        if self.list.len() == POINTS_PER_FILE {
            if !std::mem::replace(&mut self.overflowed, true) {
                let group = &self.group_name;
                self.warnings
                    .push(format!("{group}: more than {POINTS_PER_FILE} capture points; the packets of the rest are left out"));
            }
            return usize::MAX;
        }
        self.list.push(Tap { name, ..Tap::default() });
        self.list.len() - 1
    }

    fn interface(&mut self, interface: &Interface) -> usize {
        let key = if self.one_link { (None, 0) } else { (interface.name.clone(), interface.namesake) };
        let tap = self.by_interface.get(&key).copied().unwrap_or_else(|| {
            let name = key.0.as_ref().unwrap_or(&self.group_name);
            let tap = self.add(if key.1 == 0 { name.clone() } else { format!("{name}#{}", key.1) });
            self.by_interface.insert(key, tap);
            tap
        });
        if let Some(tap) = self.list.get_mut(tap) {
            tap.speed = tap.speed.or(interface.speed);
        }
        tap
    }

    /// The greatest share of their records that can have been read, if the files are `length` bytes long and keep to their snap length.
    /// A switch cuts frames without the file saying so. `cut_to` is the most that was kept of such a frame.
    pub fn most_read(&self, length: u64, cut_to: Option<u16>) -> Option<f64> {
        const RECORD_HEADER: f64 = 48.0;
        let snap_length = cut_to.map_or(self.snap_length, u32::from);
        let if_all_were_longest = self.records as f64 * (f64::from(snap_length) + RECORD_HEADER);
        crate::base::ratio(if_all_were_longest.max(self.bytes as f64), length as f64)
    }

    /// Takes in what a batch says besides its packets.
    pub(super) fn begin(&mut self, batch: &Batch, file_name: &str) {
        self.records += batch.chunk.records.len() as u64;
        self.bytes += batch.chunk.len() as u64;
        for note in &batch.chunk.notes {
            match note {
                Note::Interface(interface) => {
                    let tap = self.interface(interface);
                    self.files.entry(batch.file).or_default().push((tap, 0));
                    self.current.0 = None;
                }
                Note::SnapLength(bytes) => self.snap_length = self.snap_length.max(if *bytes == 0 { u32::MAX } else { *bytes }),
                Note::Dropped { interface, total } => {
                    if let Some((tap, before)) =
                        self.files.get_mut(&batch.file).and_then(|file| file.get_mut(usize::from(*interface)))
                        && let Some(tap) = self.list.get_mut(*tap)
                    {
                        tap.dropped = Some(tap.dropped.unwrap_or(0).saturating_add(total.saturating_sub(*before)));
                        // Packets and statistics may each count the same drops.
                        *before = (*before).max(*total);
                    }
                }
                Note::ClockStep { interface, at } => {
                    let of_interface = |interface: u16| Some(self.files.get(&batch.file)?.get(usize::from(interface))?.0);
                    let only = interface.and_then(of_interface);
                    for (_, tap) in self.list.iter_mut().enumerate().filter(|(tap, _)| only.is_none_or(|only| only == *tap)) {
                        tap.clock_steps.push(*at);
                    }
                }
                Note::Warning(text) => self.warnings.push(format!("{file_name}: {text}")),
            }
        }
    }

    /// Shows packets with the index of their tap and their time there, as many at once as it can.
    #[inline(always)]
    pub(super) fn place(&mut self, batch: &Batch, briefs: &[Brief], mut visit: impl FnMut(usize, &[Brief])) {
        if self.current.0 != Some(batch.file) {
            self.switch_to(batch.file);
        }
        if let [tap] = self.current.1[..]
            && tap < self.list.len()
            && !batch.has_wrappers()
        {
            return visit(tap, briefs);
        }
        for brief in briefs {
            match self.place_one(batch, brief) {
                // Reading a copy that was just made would stall the processor.
                Some((tap, time)) if time == brief.time => visit(tap, std::slice::from_ref(brief)),
                Some((tap, time)) => visit(tap, &[Brief { time, ..*brief }]),
                None => {}
            }
        }
    }

    #[inline(always)]
    fn place_one(&mut self, batch: &Batch, brief: &Brief) -> Option<(usize, Nanos)> {
        let interface = *self.current.1.get(usize::from(batch.chunk.records[brief.record as usize].interface))?;
        let (tap, time) = match batch.decoded(brief).and_then(|packet| batch.wrapper(packet)) {
            Some(wrapper) => self.unwrap(interface, wrapper, batch.frame(brief))?,
            None => (interface, brief.time),
        };
        (tap < self.list.len()).then_some((tap, time))
    }

    #[cold]
    fn switch_to(&mut self, file: FileId) {
        self.current.0 = Some(file);
        self.current.1.clear();
        self.current.1.extend(self.files.get(&file).into_iter().flatten().map(|(tap, _)| *tap));
    }

    #[inline(always)]
    fn session(&mut self, session: &Session) -> usize {
        self.by_session.get(session).copied().unwrap_or_else(|| self.add_session(*session))
    }

    #[cold]
    fn add_session(&mut self, session: Session) -> usize {
        let tap = self.add(match session {
            Session::Erspan { source, id } => format!("erspan:{source}:{id}"),
            Session::Gre { source, key: None } => format!("gre:{source}"),
            Session::Gre { source, key: Some(key) } => format!("gre:{source}:{key}"),
            Session::Sflow { agent, port } => format!("sflow:{agent}:{port}"),
            Session::Switch { agent } => format!("sflow:{agent}"),
        });
        if tap < self.list.len() {
            self.by_session.insert(session, tap);
            if let Session::Erspan { source, .. } = session {
                self.list[tap].first_of_switch = Some(*self.by_switch.entry(source).or_insert(tap));
            }
        }
        tap
    }

    /// Some switches number each session's packets, and others all of them together.
    fn sequence_gap(&mut self, tap: usize, number: u32) -> i64 {
        let own = self.list[tap].sequence.gap_before(number);
        let of_switch = self.list[tap].first_of_switch.map(|first| self.list[first].switch_sequence.gap_before(number));
        if of_switch == Some(0) { 0 } else { own }
    }

    #[inline(never)]
    fn unwrap(&mut self, interface: usize, wrapper: &Wrapper, frame: FrameRef) -> Option<(usize, Nanos)> {
        let mut at = interface;
        if let Some(session) = &wrapper.session {
            self.list.get_mut(interface)?.carrier = true;
            at = Some(self.session(session)).filter(|at| *at < self.list.len())?;
            match wrapper.sequence.map(|number| self.sequence_gap(at, number)) {
                Some(gap @ 1..) => self.list[at].mirror_lost.add_many(gap.cast_unsigned(), frame),
                Some(-1) => self.list[at].mirror_lost.count = self.list[at].mirror_lost.count.saturating_sub(1),
                _ => {}
            }
        }
        // A switch with stamping turned off sends zeros.
        match wrapper.time.filter(|stamp| stamp.ns != 0) {
            Some(stamp) => Some((at, self.list.get_mut(at)?.switch_time(stamp, frame.time))),
            None => Some((at, frame.time)),
        }
    }
}
