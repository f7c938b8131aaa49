//! One link given more than once: as a copy, which counts once, or as the digests of a ring's files, which are joined.

use super::Sources;
use crate::base::addr::mix;
use crate::base::order::Order;
use crate::base::text::count;
use crate::base::time::{Nanos, Window};
use crate::observations::{FlowFacts, FlowPlaces, LaneFacts, LaneKey, PacketKind, PointFacts, Relocation, Sample};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::OnceCell;
use std::cmp::Reverse;

/// A flow with this many packets in each of two files may have the same PSNs in both.
const WRAPPING_PACKETS: u64 = 1 << 23;

/// Fewer packets that two files share may be resends.
const SHARED_PACKETS: usize = 64;
/// Two files that are less than this part of their length apart were written one after the other.
const SEAM_PARTS: i64 = 100;
/// Time stamps step back by up to this across the seam between two rotated files.
const SEAM_DISORDER: Nanos = Nanos::micros(100);

/// Moves a ring's later file ahead, as the frames after a clock step in the file before were.
struct Ahead(Nanos);

impl Relocation for Ahead {
    fn time(&self, time: Nanos) -> Nanos {
        if time <= Nanos::EARLIEST || time >= Nanos::LATEST { time } else { time + self.0 }
    }
}

pub(super) struct Observed {
    pub facts: PointFacts,
    /// Which digest it is from. The captures count as one more.
    pub input: usize,
    /// That input has no other point.
    pub is_alone: bool,
}

fn rdma_lanes(point: &PointFacts) -> impl Iterator<Item = LaneKey> {
    point.lanes.iter().map(|lane| lane.key).filter(|key| key.rdma)
}

/// Whether `whole` has a packet of `part` with the very same stamp. `None` if it kept too little to tell.
fn has_packet(whole: &PointFacts, part: &PointFacts, probe: &Sample) -> Option<bool> {
    let (own, instant) = (&part.flows[probe.flow as usize], Window::at(probe.time));
    let is_same = |flow: u32, psn| {
        let other = &whole.flows[flow as usize];
        psn == probe.psn && (other.key, other.ttl) == (own.key, own.ttl)
    };
    let sampled = instant.slice(&whole.samples, |sample| Window::at(sample.time));
    let zoomed = instant.slice(&whole.zoom.packets, |packet| Window::at(packet.time));
    let found = sampled.iter().any(|sample| is_same(sample.flow, sample.psn))
        || zoomed.iter().any(|packet| packet.kind != PacketKind::Foreign && is_same(packet.flow, packet.psn));
    let kept_all = !whole.samples_thinned || whole.zoom.covered.covers(instant.widened(Nanos(1)));
    (found || kept_all).then_some(found)
}

/// The same for frames of no flow, which only their stamps and sizes tell apart.
fn has_other_frames(whole: &PointFacts, part: &PointFacts, overlap: Window) -> Vec<bool> {
    let kept = |time: Nanos| Window::at(time).slice(&whole.zoom.packets, |packet| Window::at(packet.time));
    let probes = overlap.slice(&part.zoom.packets, |packet| Window::at(packet.time)).iter();
    let probes = probes.filter(|probe| whole.zoom.covered.covers(Window::at(probe.time).widened(Nanos(1))));
    let packets = probes.map(|probe| kept(probe.time).iter().any(|packet| packet.wire == probe.wire));
    let pauses = part.pauses.iter().flat_map(|pause| pause.untimed.iter().map(move |frame| (pause.source, frame)));
    let pauses = pauses.filter(|(_, probe)| probe.quanta > 0 && overlap.contains(probe.frame.time)).map(|(source, probe)| {
        let of_source = whole.pauses.iter().filter(|pause| pause.source == source);
        of_source.flat_map(|pause| Window::at(probe.frame.time).slice(&pause.untimed, |own| Window::at(own.frame.time))).count()
            > 0
    });
    packets.chain(pauses).collect()
}

/// No two links carry a packet at the same instant, so equal stamps mean one capture.
fn is_copy(part: &PointFacts, whole: &PointFacts) -> bool {
    let Some((inner, outer)) = part.window.zip(whole.window) else { return false };
    let probes = inner.cut_to(outer).slice(&part.samples, |sample| Window::at(sample.time));
    let of_other_frames = part.samples.is_empty().then(|| has_other_frames(whole, part, inner.cut_to(outer)));
    let mut answers =
        probes.iter().filter_map(|probe| has_packet(whole, part, probe)).chain(of_other_frames.into_iter().flatten());
    let is_twin = (&part.name, part.packets, inner) == (&whole.name, whole.packets, outer);
    // Stopping at the first that is not found keeps this cheap among many points with the same MACs.
    answers.next().map_or(is_twin, |first| first && answers.all(|found| found))
}

pub(super) fn drop_copies(points: &mut Vec<Observed>, sources: &mut Sources) {
    // Of two that are as large, the one with more detail stays.
    points.order_by(|point| Reverse((point.facts.packets, point.facts.zoom.packets.len(), point.input)));
    let mut kept: Vec<Observed> = Vec::new();
    let mut by_lane: FxHashMap<Option<LaneKey>, Vec<usize>> = FxHashMap::default();
    let file_of = |point: &PointFacts| point.first_file().and_then(|file| sources.files.get(file.0 as usize));
    for point in points.drain(..) {
        let (own, first_lane) = (&point.facts, rdma_lanes(&point.facts).next());
        let is_original = |at: &&usize| kept[**at].facts.first_file() != own.first_file() && is_copy(own, &kept[**at].facts);
        if let Some(&at) = by_lane.get(&first_lane).into_iter().flatten().find(is_original) {
            let whole = &mut kept[at].facts;
            let reaches_beyond = own.window.zip(whole.window).is_some_and(|(inner, outer)| inner.hull(outer) != outer);
            whole.is_patched |= reaches_beyond;
            let [part, whole] = [own, &*whole].map(|point| match file_of(point) {
                Some(file) => format!("{} in {file}", point.name),
                None => point.name.clone(),
            });
            sources.warnings.push(match (reaches_beyond, part == whole) {
                (true, _) => format!("{part} overlaps {whole} and is left out; cut the overlap off one of them to analyze both"),
                (false, true) => format!("the packets of {part} are given twice; they count once"),
                (false, false) => format!("{part} repeats packets of {whole}; they count once"),
            });
            sources.records = sources.records.saturating_sub(own.packets);
            continue;
        }
        rdma_lanes(own).map(Some).chain([None]).for_each(|lane| {
            by_lane.entry(lane).or_default().push(kept.len());
        });
        kept.push(point);
    }
    *points = kept;
}

/// A hash for each sampled packet whose flow uses its PSN only once.
fn identities(point: &PointFacts) -> impl Iterator<Item = u64> {
    let uses_psns_once =
        |flow: &FlowFacts| !may_have_wrapped(flow) && flow.trouble.as_ref().is_none_or(|trouble| trouble.stuck.is_none());
    point.samples.iter().filter_map(move |sample| {
        let (flow, place) = (&point.flows[sample.flow as usize], u64::from(sample.psn.get()) << 1 | u64::from(sample.response));
        uses_psns_once(flow).then(|| mix(flow.key.stable_hash(), place))
    })
}

/// The files of a ring so far.
struct Ring {
    whole: Observed,
    /// The length of its latest file, and the gaps that were too long for a seam.
    latest_length: Nanos,
    gaps: Vec<Nanos>,
    /// Its `identities`, once they were asked for. Most points are no ring, and never are.
    packets: OnceCell<FxHashSet<u64>>,
    may_have_wrapped: bool,
    /// A file was joined although it has the PSNs of earlier ones.
    reuses_psns: bool,
    flows: FlowPlaces,
}

fn may_have_wrapped(flow: &FlowFacts) -> bool {
    flow.sent.traffic.packets >= WRAPPING_PACKETS
}

impl Ring {
    fn new(first: Observed) -> Self {
        Self {
            latest_length: first.facts.window.unwrap_or_default().len(),
            gaps: Vec::new(),
            packets: OnceCell::new(),
            may_have_wrapped: first.facts.flows.iter().any(|flow| may_have_wrapped(flow)),
            reuses_psns: false,
            flows: FlowPlaces::default(),
            whole: first,
        }
    }

    /// Two links of one path see the same packets, however far apart their clocks are. Two files of a ring do not.
    fn shares_packets(&self, later: &PointFacts) -> bool {
        if self.may_have_wrapped {
            return false;
        }
        let known = self.packets.get_or_init(|| identities(&self.whole.facts).collect());
        identities(later).filter(|identity| known.contains(identity)).count() * 2 > later.samples.len().max(SHARED_PACKETS)
    }

    fn append(&mut self, mut point: Observed) {
        self.reuses_psns |= self.shares_packets(&point.facts);
        let (whole, window) = (&mut self.whole.facts, point.facts.window.unwrap_or_default());
        let end = whole.window.unwrap_or_default().end;
        point.facts.relocate(&Ahead((end - window.start).max(Nanos::ZERO)));
        let seam = Window::new(end, window.start.max(end));
        whole.is_patched = true;
        whole.is_abridged |= point.facts.is_abridged;
        self.gaps.extend(Some(seam.len()).filter(|gap| *gap * 2 > window.len().min(self.latest_length)));
        self.packets.get_mut().into_iter().for_each(|known| known.extend(identities(&point.facts)));
        whole.holes.push(seam);
        let appended = whole.append(point.facts, &mut self.flows);
        self.may_have_wrapped |= appended.into_iter().any(|at| may_have_wrapped(&whole.flows[at as usize]));
        (self.whole.input, self.latest_length) = (point.input, window.len());
    }
}

fn continues(ring: &Ring, later: &Observed) -> bool {
    let earlier = &ring.whole;
    let Some((before, after)) = earlier.facts.window.zip(later.facts.window) else { return false };
    // A file without interface names lends its own name to its point, and a ring numbers its files.
    let stem = |point: &Observed| point.facts.name.replace(|c: char| c.is_ascii_digit(), "");
    let named_alike =
        || earlier.facts.name == later.facts.name || earlier.is_alone && later.is_alone && stem(earlier) == stem(later);
    let is_quiet = |point: &Observed| rdma_lanes(&point.facts).next().is_none();
    let has_lane = |lane: &LaneFacts| earlier.facts.lanes.iter().any(|other| other.key == lane.key);
    let same_link = || {
        later.facts.lanes.iter().any(has_lane) || earlier.facts.name == later.facts.name && (is_quiet(earlier) || is_quiet(later))
    };
    let slack =
        if earlier.facts.clock_steps.is_empty() { SEAM_DISORDER.min(before.len().min(after.len()) / 4) } else { before.len() };
    let follows = earlier.input != later.input && before.end - after.start <= slack;
    // A later job may use the same PSNs again. Clocks hardly differ by just the length of a capture.
    let is_seamless = (after.start - before.end).abs() * SEAM_PARTS < ring.latest_length.min(after.len());
    follows && named_alike() && same_link() && (is_seamless || !ring.shares_packets(&later.facts))
}

pub(super) fn join_rings(mut points: Vec<Observed>, warnings: &mut Vec<String>) -> Vec<Observed> {
    // An interface that was idle in one file of a ring is no link of its own.
    let busy = points.iter().filter(|point| point.facts.packets > 0);
    let busy: FxHashMap<String, usize> = busy.map(|point| (point.facts.name.clone(), point.input)).collect();
    points.retain(|point| point.facts.packets > 0 || busy.get(&point.facts.name).is_none_or(|input| *input == point.input));
    points.order_by(|point| point.facts.window);
    let mut rings: Vec<Ring> = Vec::new();
    // Only a ring with one of a point's lanes, or with its name, can go on in it.
    let (mut by_lane, mut by_name) = (FxHashMap::<LaneKey, Vec<usize>>::default(), FxHashMap::<String, Vec<usize>>::default());
    for point in points {
        let with_a_lane = point.facts.lanes.iter().filter_map(|lane| by_lane.get(&lane.key));
        let mut candidates: Vec<usize> = with_a_lane.chain(by_name.get(&point.facts.name)).flatten().copied().collect();
        candidates.sort_unstable();
        candidates.dedup();
        let at = candidates.into_iter().find(|at| continues(&rings[*at], &point)).unwrap_or(rings.len());
        for lane in &point.facts.lanes {
            let known = by_lane.entry(lane.key).or_default();
            known.extend((known.last() != Some(&at)).then_some(at));
        }
        if let Some(ring) = rings.get_mut(at) {
            ring.append(point);
        } else {
            by_name.entry(point.facts.name.clone()).or_default().push(at);
            rings.push(Ring::new(point));
        }
    }
    for Ring { whole, gaps, .. } in rings.iter().filter(|ring| !ring.gaps.is_empty()) {
        let (time, seams) = (gaps.iter().copied().sum::<Nanos>(), count(gaps.len(), "seam"));
        warnings.push(format!(
            "{}: nothing was recorded for {time} at {seams} between its digests: the link was idle, or a ring lacks a file",
            whole.facts.name
        ));
    }
    for name in rings.iter().filter(|ring| ring.reuses_psns).map(|ring| &ring.whole.facts.name) {
        warnings.push(format!(
            "{name}: its digests follow each other and are joined, although they have the same PSNs; if they are of two links, give --separate"
        ));
    }
    rings.into_iter().map(|ring| ring.whole).collect()
}
