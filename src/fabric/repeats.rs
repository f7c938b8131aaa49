//! One link given more than once: as a copy, which counts once, or as the digests of a ring's files, which are joined.

use super::Sources;
use crate::base::addr::FlowKey;
use crate::base::order::Order;
use crate::base::text::count;
use crate::base::time::{Nanos, Window};
use crate::observations::{FlowFacts, LaneFacts, LaneKey, PacketKind, PointFacts, Relocation, Sample};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;

/// A flow with this many packets in each of two files may have the same PSNs in both.
const WRAPPING_PACKETS: u64 = 1 << 23;

/// Fewer packets that two files share may be resends.
const SHARED_PACKETS: usize = 64;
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
    let answers: Vec<bool> = if part.samples.is_empty() {
        has_other_frames(whole, part, inner.cut_to(outer))
    } else {
        probes.iter().filter_map(|probe| has_packet(whole, part, probe)).collect()
    };
    let is_twin = (&part.name, part.packets, inner) == (&whole.name, whole.packets, outer);
    if answers.is_empty() { is_twin } else { answers.into_iter().all(|found| found) }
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

/// Two links of one path see the same packets, however far apart their clocks are. Two files of a ring do not.
fn share_packets(earlier: &PointFacts, later: &PointFacts) -> bool {
    fn identities(point: &PointFacts) -> impl Iterator<Item = (FlowKey, u32, bool)> {
        let uses_psns_once = |flow: &FlowFacts| {
            flow.sent.traffic.packets < WRAPPING_PACKETS && flow.trouble.as_ref().is_none_or(|trouble| trouble.stuck.is_none())
        };
        let unique = point.samples.iter().filter(move |sample| uses_psns_once(&point.flows[sample.flow as usize]));
        unique.map(|sample| (point.flows[sample.flow as usize].key, sample.psn.get(), sample.response))
    }
    let may_have_wrapped = earlier.flows.iter().any(|flow| flow.sent.traffic.packets >= WRAPPING_PACKETS);
    let known: FxHashSet<_> = identities(earlier).collect();
    !may_have_wrapped
        && identities(later).filter(|identity| known.contains(identity)).count() * 2 > later.samples.len().max(SHARED_PACKETS)
}

fn continues(earlier: &Observed, later: &Observed) -> bool {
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
    follows && named_alike() && same_link() && !share_packets(&earlier.facts, &later.facts)
}

pub(super) fn join_rings(mut points: Vec<Observed>, warnings: &mut Vec<String>) -> Vec<Observed> {
    // An interface that was idle in one file of a ring is no link of its own.
    let busy = points.iter().filter(|point| point.facts.packets > 0);
    let busy: FxHashMap<String, usize> = busy.map(|point| (point.facts.name.clone(), point.input)).collect();
    points.retain(|point| point.facts.packets > 0 || busy.get(&point.facts.name).is_none_or(|input| *input == point.input));
    points.order_by(|point| point.facts.window);
    // Each ring so far, the length of its latest file, and the gaps that were too long for a seam.
    let mut rings: Vec<(Observed, Nanos, Vec<Nanos>)> = Vec::new();
    // Only a ring with one of a point's lanes, or with its name, can go on in it.
    let (mut by_lane, mut by_name) = (FxHashMap::<LaneKey, Vec<usize>>::default(), FxHashMap::<String, Vec<usize>>::default());
    for mut point in points {
        let window = point.facts.window.unwrap_or_default();
        let with_a_lane = point.facts.lanes.iter().filter_map(|lane| by_lane.get(&lane.key));
        let mut candidates: Vec<usize> = with_a_lane.chain(by_name.get(&point.facts.name)).flatten().copied().collect();
        candidates.sort_unstable();
        candidates.dedup();
        let at = candidates.into_iter().find(|at| continues(&rings[*at].0, &point)).unwrap_or(rings.len());
        for lane in &point.facts.lanes {
            let known = by_lane.entry(lane.key).or_default();
            known.extend((known.last() != Some(&at)).then_some(at));
        }
        let Some((ring, latest_length, gaps)) = rings.get_mut(at) else {
            by_name.entry(point.facts.name.clone()).or_default().push(at);
            rings.push((point, window.len(), Vec::new()));
            continue;
        };
        let end = ring.facts.window.unwrap_or_default().end;
        point.facts.relocate(&Ahead((end - window.start).max(Nanos::ZERO)));
        let seam = Window::new(end, window.start.max(end));
        ring.facts.is_patched = true;
        ring.facts.is_abridged |= point.facts.is_abridged;
        gaps.extend(Some(seam.len()).filter(|gap| *gap * 2 > window.len().min(*latest_length)));
        ring.facts.holes.push(seam);
        ring.facts.append(point.facts);
        (ring.input, *latest_length) = (point.input, window.len());
    }
    for (ring, _, gaps) in rings.iter().filter(|(_, _, gaps)| !gaps.is_empty()) {
        let (time, seams) = (gaps.iter().copied().sum::<Nanos>(), count(gaps.len(), "seam"));
        warnings.push(format!(
            "{}: nothing was recorded for {time} at {seams} between its digests: the link was idle, or a ring lacks a file",
            ring.facts.name
        ));
    }
    rings.into_iter().map(|(ring, ..)| ring).collect()
}
