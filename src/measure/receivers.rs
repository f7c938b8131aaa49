//! How each host turns marks into CNPs.

use crate::base::addr::Addr;
use crate::base::histogram::Histogram;
use crate::base::time::{Nanos, Window};
use crate::fabric::{Fabric, Flow};
use crate::model::Range;
use crate::observations::PacketKind;
use rayon::prelude::*;
use std::collections::BTreeMap;

/// Fewer gaps than this may all span a CNP that the capture missed.
const HELD_BACK: usize = 4;

#[derive(Default)]
pub struct Receiver {
    pub cnps: u64,
    pub mark_to_cnp: Histogram,
    /// From one CNP to the next about the same flow.
    pub cnp_gaps: Histogram,
    /// The longest time after a CNP at which a mark still drew none, for each gap that had such a mark.
    held_back: Vec<Nanos>,
    jitter: Nanos,
}

impl Receiver {
    /// The least time that it leaves between two CNPs. Known only if it was seen to hold one back.
    pub fn cnp_interval(&self) -> Option<Range<Nanos>> {
        let shortest = self.cnp_gaps.shortest()?;
        // Where the capture missed a CNP, marks seem to go unanswered for longer.
        let low = self.held_back.iter().filter(|age| **age < shortest).max().filter(|_| self.held_back.len() >= HELD_BACK)?;
        Some(Range { low: (*low - self.jitter).max(Nanos::ZERO), high: shortest + self.jitter })
    }

    fn add(&mut self, fabric: &Fabric, flow: &Flow, back: &Flow) {
        self.cnps += flow.cnps;
        flow.cnp_delays().into_iter().for_each(|delays| self.mark_to_cnp.merge(delays));
        let Some(nearest) = back.tracked().find(|seen| seen.facts.answers.cnps > 0 && !seen.is_sampled) else { return };
        let (point, sent) = (&fabric.points[nearest.point], fabric.history(nearest).packets_in(Window::ALL));
        let cnps: Vec<Nanos> = sent.filter(|packet| packet.kind == PacketKind::Cnp).map(|packet| packet.time).collect();
        let marks = flow.at(nearest.point).map(|seen| fabric.history(seen));
        // A mark that passed longer ago than this did not draw the CNP.
        let answer_time = flow.cnp_delays().and_then(Histogram::shortest).map(|time| time * 2 + point.jitter);
        self.jitter = self.jitter.max(point.jitter);
        for gap in cnps.windows(2).map(|pair| Window::new(pair[0], pair[1])) {
            if !point.log.covered().covers(gap) || point.is_blind_in(gap) {
                continue;
            }
            self.cnp_gaps.add_time(gap.len());
            let unanswered = marks.zip(answer_time).filter(|(_, time)| *time < gap.len()).and_then(|(marks, time)| {
                marks.packets_in(Window::new(gap.start, gap.end - time)).rfind(|packet| packet.ce() && packet.kind.is_data())
            });
            self.held_back.extend(unanswered.map(|mark| mark.time - gap.start));
        }
    }
}

pub(super) fn measure(fabric: &Fabric) -> BTreeMap<Addr, Receiver> {
    let mut by_receiver: BTreeMap<Addr, Vec<(&Flow, &Flow)>> = BTreeMap::new();
    for flow in fabric.flows.with_data().filter(|flow| flow.cnps > 0) {
        if let Some(back) = fabric.flows.reverse_of(flow) {
            by_receiver.entry(flow.key.dst).or_default().push((flow, back));
        }
    }
    let measure = |(host, flows): (Addr, Vec<_>)| {
        let mut receiver = Receiver::default();
        flows.into_iter().for_each(|(flow, back)| receiver.add(fabric, flow, back));
        (host, receiver)
    };
    by_receiver.into_par_iter().map(measure).collect()
}
