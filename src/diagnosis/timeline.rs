//! The course of an incident's worst episode, with a frame for each event.

use crate::base::frame::FrameRef;
use crate::base::order::Order;
use crate::base::spans::Span;
use crate::base::time::{Nanos, Window};
use crate::episodes::thresholds::EPISODE_GAP;
use crate::episodes::{Episode, Incident};
use crate::fabric::{Fabric, FlowId, Queue};
use crate::measure::Measurements;
use crate::model::{Event, Kind, Stage};
use crate::observations::PacketRecord;
use crate::rules::congestion::Congestion;
use crate::words::{self, Happening};
use std::collections::BTreeSet;

/// A frame stands for a moment if it passed this near to it.
const NEAR: Nanos = Nanos::micros(100);
/// So many pauses are tried as the moment at which most links were paused.
const PEAK_CANDIDATES: usize = 2000;

struct Moment<'a> {
    stage: Stage,
    time: Nanos,
    frame: Option<FrameRef>,
    happening: Happening<'a>,
}

struct Course<'a> {
    fabric: &'a Fabric,
    episode: &'a Episode,
    root: Queue<'a>,
}

impl<'a> Course<'a> {
    fn on_root(&self, window: Window) -> impl Iterator<Item = &'a PacketRecord> {
        let root = self.root;
        root.direction().packets_in(window).filter(move |packet| root.has_lane(packet.lane.into()))
    }

    fn first_culprit(&self) -> Option<Moment<'a>> {
        // A deadlock's culprits sent before it, on any link of its cycle.
        let first_kept = |flow: FlowId| {
            let on_roots =
                self.fabric.flows[flow].sightings.iter().filter(|seen| self.episode.tree.roots().any(|root| root == seen.queue));
            on_roots
                .filter_map(|seen| self.fabric.history(seen).packets_in(self.episode.reach()).next().map(PacketRecord::frame))
                .min()
        };
        let firsts = self
            .episode
            .culprits()
            .iter()
            .filter_map(|share| Some((share.first.or_else(|| first_kept(share.flow))?, share.flow)));
        let (frame, flow) = firsts.filter(|(frame, _)| self.episode.reach().contains(frame.time)).min()?;
        let happening = Happening::CulpritSends(&self.fabric.flows[flow]);
        Some(Moment { stage: Stage::FirstCulprit, time: frame.time, frame: Some(frame), happening })
    }

    fn first_mark(&self) -> Option<Moment<'a>> {
        let run = self.root.ce.touching(self.episode.window).first().filter(|_| self.episode.kind.is_queue())?;
        // A run of marks may have begun long before this episode.
        let kept = || self.on_root(self.episode.window).find(|packet| packet.ce()).map(PacketRecord::frame);
        let frame = Some(run.frame).filter(|frame| frame.time >= self.episode.window.start).or_else(kept)?;
        Some(Moment { stage: Stage::FirstMark, time: frame.time, frame: Some(frame), happening: Happening::Marked(self.root) })
    }

    /// The pauses of the episode's links, each with its queue and its distance from the root.
    fn holds(&self) -> impl Iterator<Item = (Queue<'a>, u32, &'a Span)> + Clone {
        let (episode, tree, fabric) = (self.episode, &self.episode.tree, self.fabric);
        let paused = if self.episode.kind.is_queue() { tree.spread() } else { tree };
        paused.iter().flat_map(move |node| {
            let queue = fabric.queue(node.queue);
            queue
                .facts()
                .held
                .touching(episode.reach())
                .iter()
                .filter(move |span| episode.caused(queue.id, span.window))
                .map(move |span| (queue, node.hops, span))
        })
    }

    fn pauses(&self) -> Vec<Moment<'a>> {
        let (window, is_deadlock) = (self.episode.window, self.episode.kind == Kind::Deadlock);
        // The frame of fused pauses is that of the first, which may belong to an earlier episode.
        let is_its_own =
            |span: &Span| span.window.end >= window.start && (span.count == 1 || span.window.start >= self.episode.reach().start);
        let stays_shut = |span: &Span| span.window.contains(window.start + window.len() / 2);
        let mut holds: Vec<_> = self
            .holds()
            .filter(|(_, hops, span)| if is_deadlock && *hops == 0 { stays_shut(span) } else { is_its_own(span) })
            .collect();
        holds.order_by(|(_, hops, span)| (span.window.start, *hops));
        let (mut reached, mut moments) = (BTreeSet::new(), Vec::new());
        for (queue, hops, span) in holds {
            let is_in_cycle = is_deadlock && hops == 0;
            // A link cannot be paused for this root before the one that it waits for.
            let has_a_cause = if hops > 1 {
                reached.contains(&(hops - 1))
            } else {
                hops == 0 || reached.contains(&0) || span.window.start >= window.start
            };
            let (stage, happening) = match (has_a_cause && reached.insert(hops), is_in_cycle) {
                (_, true) => (Stage::LinkShut, Happening::Shut(queue)),
                (true, false) => (Stage::HopReached, Happening::Paused { queue, hops }),
                (false, false) => continue,
            };
            let stage = if moments.is_empty() { Stage::FirstPause } else { stage };
            moments.push(Moment { stage, time: span.window.start, frame: Some(span.frame), happening });
        }
        moments
    }

    fn peak(&self, claim: &Congestion) -> Option<Moment<'a>> {
        if self.episode.kind.is_queue() {
            let nearest =
                self.on_root(Window::at(claim.peak).widened(NEAR)).min_by_key(|packet| (packet.time - claim.peak).abs());
            let happening = Happening::Deepest(self.root, claim.peak_queue);
            return Some(Moment { stage: Stage::Peak, time: claim.peak, frame: nearest.map(PacketRecord::frame), happening });
        }
        let is_paused = |queue: Queue<'_>, time: Nanos| !queue.held.touching(Window::at(time)).is_empty();
        let paused_at =
            |time: Nanos| self.episode.tree.iter().filter(|node| is_paused(self.fabric.queue(node.queue), time)).count();
        let begun = self.holds().filter(|(.., span)| self.episode.window.contains(span.window.start)).take(PEAK_CANDIDATES);
        let (links, queue, span) = begun
            .map(|(queue, _, span)| (paused_at(span.window.start), queue, span))
            .max_by_key(|(links, _, span)| (*links, span.longest))?;
        let happening = Happening::MostPaused { queue, links, longest: span.longest };
        Some(Moment { stage: Stage::Peak, time: span.window.start, frame: Some(span.frame), happening })
    }

    fn watchdog(&self, measured: &Measurements) -> Option<Moment<'a>> {
        let watchdog = measured.watchdogs.get(&self.root.id).filter(|watchdog| self.episode.reach().contains(watchdog.acted))?;
        let soon = Window::new(watchdog.acted, watchdog.acted + NEAR);
        let ways = [self.root].into_iter().chain(self.root.feeders().map(|(feeder, _)| feeder));
        let frame = ways.filter_map(|queue| queue.direction().packets_in(soon).next().map(PacketRecord::frame)).min();
        Some(Moment { stage: Stage::Watchdog, time: watchdog.acted, frame, happening: Happening::Watchdog(watchdog.action) })
    }

    fn end(&self) -> Moment<'a> {
        let window = self.episode.window;
        let last_pause =
            self.holds().filter(|(.., span)| span.window.start <= window.end).map(|(.., span)| span.window.end).max();
        let time = last_pause.map_or(window.end, |end| end.clamp(window.end, self.episode.reach().end));
        let last_frame = |since: Nanos| self.on_root(Window::new(since, time)).last();
        // A link that is shut shows no frames, so only the end of all files tells.
        let witnesses =
            self.fabric.points.iter().filter(|point| !self.episode.kind.is_queue() || point.file == self.root.point().file);
        let capture_ends = witnesses.filter_map(|point| point.window).map(|window| window.end).max().unwrap_or_default();
        let is_open = window.end + EPISODE_GAP / 10 >= capture_ends;
        if is_open {
            let last_xoff = || self.root.pauses().filter_map(|(_, pause)| pause.xoff.frames.last().copied()).max();
            let frame = last_frame(time - NEAR).map(PacketRecord::frame).or_else(last_xoff);
            return Moment { stage: Stage::Unresolved, time, frame, happening: Happening::CaptureEnds };
        }
        let packet = self.on_root(Window::new(time, time + NEAR)).next().or_else(|| last_frame(time - NEAR));
        let happening = Happening::Over { after: time - window.start, was_paused: last_pause.is_some() };
        Moment { stage: Stage::Recovery, time, frame: packet.map(PacketRecord::frame), happening }
    }
}

pub(super) fn timeline(fabric: &Fabric, incident: &Incident, measured: &Measurements, claim: &Congestion) -> Vec<Event> {
    let with_the_peak = incident.episodes.iter().find(|episode| episode.window.contains(claim.peak));
    let episode = with_the_peak.unwrap_or(&incident.episodes[0]);
    let course = Course { fabric, episode, root: fabric.queue(episode.tree.root()) };
    let mut moments = course.pauses();
    let single = [course.first_culprit(), course.first_mark(), course.peak(claim), course.watchdog(measured), Some(course.end())];
    moments.extend(single.into_iter().flatten());
    moments.order_by(|moment| (moment.time, moment.stage));
    let event = |Moment { stage, time, frame, happening }: Moment<'_>| {
        let what = words::happening(fabric, &happening);
        let frame = frame.map(|frame| fabric.evidence(frame, words::stage(stage)));
        Event { stage, time_ns: time, utc: fabric.origin.map(|origin| (origin + time).utc()), what, frame }
    };
    moments.into_iter().map(event).collect()
}
