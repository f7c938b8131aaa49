//! The frames that tell a finding: its evidence, and for congestion its onset, its peak, its end, its pauses and its victims.

use crate::aggregate::Summed;
use crate::base::frame::{FileId, FrameId, FrameRef};
use crate::base::time::{Nanos, Window};
use crate::diagnosis::Diagnosis;
use crate::fabric::Fabric;
use crate::model::Finding;
use crate::observations::PacketRecord;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// Frames kept on each side of a piece of evidence.
const CONTEXT_FRAMES: u64 = 16;
/// The time kept on each side of the onset, the peak and the end.
const MOMENT: Nanos = Nanos::micros(50);
/// The links and the victims whose frames are kept, the worst first, and the most that is kept of each.
const LINKS: usize = 16;
const VICTIMS: usize = 12;
const FRAMES_EACH: usize = 1500;

#[derive(Default)]
pub struct Excerpt {
    notes: BTreeMap<FrameId, String>,
    /// In each file, the frames among which every pause frame is kept.
    pauses: BTreeMap<FileId, RangeInclusive<u64>>,
}

impl Excerpt {
    fn keep<'a>(&mut self, packets: impl Iterator<Item = &'a PacketRecord>, note: &str) {
        for frame in packets.map(PacketRecord::frame).take(FRAMES_EACH) {
            self.notes.entry(frame.id).or_insert_with(|| note.into());
        }
    }

    fn add_incident(&mut self, fabric: &Fabric, summed: &Summed, peak: Nanos) {
        let incident = &summed.incident;
        let episode =
            incident.windows.touching(Window::at(peak).widened(MOMENT)).first().copied().unwrap_or(incident.episodes[0].window);
        let whole = episode.widened(MOMENT);
        for victim in summed.victims.iter().take(VICTIMS) {
            let flow = &fabric.flows[victim.flow];
            let held = flow.sightings.iter().find(|seen| Some(seen.queue) == victim.held_at).unwrap_or(&flow.sightings[0]);
            for seen in [held].into_iter().chain(fabric.direction(held.direction).answers_to(flow)) {
                // If not all of it fits, the part around the peak is kept.
                let packets = fabric.history(seen).packets_in(whole);
                let early = packets.clone().filter(|packet| packet.time < peak).count().saturating_sub(FRAMES_EACH / 2);
                let spare = packets.clone().count().saturating_sub(FRAMES_EACH);
                self.keep(packets.skip(early.min(spare)), &format!("victim flow {}", flow.number.unwrap_or(0)));
            }
        }
        for direction in incident.tree.iter().take(LINKS).map(|node| fabric.queue(node.queue).direction()) {
            for (time, note) in [(episode.start, "the onset"), (peak, "the peak"), (episode.end, "the end")] {
                for way in [direction, direction.opposite()] {
                    self.keep(way.packets_in(Window::at(time).widened(MOMENT)), note);
                }
            }
            let packets = direction.point().log.packets_in(whole);
            let xoffs = direction.pauses().flat_map(|(_, pause)| pause.spans.touching(whole)).map(|span| span.frame);
            for frame in packets.first().into_iter().chain(packets.last()).map(PacketRecord::frame).chain(xoffs) {
                let range = self.pauses.entry(frame.id.file()).or_insert(frame.id.number()..=frame.id.number());
                *range = frame.id.number().min(*range.start())..=frame.id.number().max(*range.end());
            }
        }
    }

    /// The fabric must be made from captures alone, so that it numbers the files as they are read.
    pub fn of(fabric: &Fabric, diagnosis: &Diagnosis<'_>, finding: &Finding) -> Self {
        let mut excerpt = Self::default();
        let told = finding.incident.iter().flat_map(|incident| &incident.timeline).filter_map(|event| event.frame.as_ref());
        let cited: Vec<_> = finding.evidence.iter().chain(told).collect();
        for evidence in &cited {
            let note = format!("evidence of finding {}, {}: {}", finding.id, finding.kind, evidence.note);
            excerpt.notes.entry(FrameId::new(evidence.source, evidence.frame)).or_insert(note);
        }
        if let Some(((_, summed), row)) =
            diagnosis.incidents().find(|(own, _)| own.id == finding.id).zip(finding.incident.as_ref())
        {
            excerpt.add_incident(fabric, summed, row.peak_ns);
        }
        for evidence in cited {
            for number in evidence.frame.saturating_sub(CONTEXT_FRAMES)..=evidence.frame + CONTEXT_FRAMES {
                excerpt.notes.entry(FrameId::new(evidence.source, number)).or_default();
            }
        }
        excerpt
    }

    /// What to say about a frame, if it is kept.
    pub fn note(&self, frame: FrameRef, is_pause: bool) -> Option<&str> {
        let is_during = || is_pause && self.pauses.get(&frame.id.file()).is_some_and(|range| range.contains(&frame.id.number()));
        self.notes.get(&frame.id).map(String::as_str).or_else(|| is_during().then_some("a pause during the incident"))
    }
}
