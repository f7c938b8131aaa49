//! Which flows are followed over time, and their curves.

use super::flows::Listed;
use super::map::Layout;
use super::{Lives, sequence, timelines};
use crate::aggregate::Summed;
use crate::base::time::{Nanos, Window};
use crate::diagnosis::Diagnosis;
use crate::episodes::thresholds::EPISODE_GAP;
use crate::fabric::{Fabric, Flow, Queue};
use crate::model::{FlowNumber, Life};
use rayon::prelude::*;
use std::cmp::Reverse;

/// Their charts take about 60 kB each in the page.
const NOTABLE: usize = 24;
const FINDINGS: usize = 8;
const CLOSEUPS: usize = 2;

/// In turns the next victim, culprit and other flow of each finding, and then the largest flows.
fn notable<'a>(
    diagnosis: &Diagnosis<'_>,
    listed: &Listed,
    with_data: impl Iterator<Item = (FlowNumber, &'a Flow)>,
) -> Vec<FlowNumber> {
    let lists =
        diagnosis.findings.iter().take(FINDINGS).flat_map(|finding| [&finding.victims, &finding.culprits, &finding.flows]);
    let named = (0..NOTABLE).flat_map(|rank| lists.clone().filter_map(move |list| list.get(rank).copied()));
    let mut largest = crate::base::Least::new(NOTABLE);
    with_data.for_each(|(number, flow)| largest.offer((Reverse(flow.most(|facts| facts.sent.traffic.payload_bytes)), number)));
    let mut chosen = Vec::new();
    for number in named.chain(largest.in_order().into_iter().map(|(_, number)| number)) {
        if chosen.len() < NOTABLE && !chosen.contains(&number) && listed.find(number).is_some() {
            chosen.push(number);
        }
    }
    chosen
}

fn life(fabric: &Fabric, diagnosis: &Diagnosis<'_>, layout: &Layout<'_>, flow: &Flow) -> Life {
    let has_a_part = |summed: &&Summed| {
        summed.victims.iter().any(|victim| victim.flow == flow.id)
            || summed.culprits.iter().any(|culprit| culprit.flow == flow.id)
    };
    let incidents: Vec<&Summed> = diagnosis.incidents().map(|(_, summed)| summed).filter(has_a_part).take(CLOSEUPS).collect();
    let closeups = incidents.iter().map(|summed| timelines::closeup(fabric, &summed.incident));
    // A flow that an incident stopped for good has its silence drawn too.
    let outlasting =
        incidents.iter().flat_map(|summed| summed.incident.windows.touching(Window::at(flow.life.end).widened(EPISODE_GAP)));
    let end = outlasting.map(|window| window.end).fold(flow.life.end, Nanos::max);
    let whole = Window::new(flow.life.start, end).widened(Nanos::micros(10)).cut_to(fabric.window);
    let closeups = closeups.filter(|closeup| closeup.touches(whole)).map(|closeup| closeup.cut_to(whole));
    let closeups: Vec<Window> = closeups.filter(|closeup| closeup.len() * 4 < whole.len()).collect();
    let curves = timelines::of_flow(fabric, flow, diagnosis.roles[flow.id], whole, &closeups);
    let paused = |queue: Queue<'_>| (queue.would_show_pauses() || !queue.held.is_empty()).then(|| queue.held.covered_in(whole));
    Life {
        flow: flow.number.unwrap_or(0),
        sequence: sequence::sequence(fabric, flow, &curves.cells),
        paused_ns: flow.sightings.iter().map(|seen| paused(fabric.queue(seen.queue))).collect(),
        map: layout.map(incidents.first().copied(), Some(flow)),
        curves,
    }
}

pub(super) fn lives(fabric: &Fabric, diagnosis: &Diagnosis<'_>, listed: &Listed, wanted: Lives) -> Vec<Life> {
    let mut with_data = listed.0.iter().map(|(number, id)| (*number, &fabric.flows[*id])).filter(|(_, flow)| flow.has_data);
    let numbers = match wanted {
        Lives::None => return Vec::new(),
        Lives::Notable => notable(diagnosis, listed, with_data),
        Lives::One(Some(number)) => vec![number],
        Lives::One(None) => {
            with_data.next().filter(|_| with_data.next().is_none()).map(|(number, _)| number).into_iter().collect()
        }
    };
    let layout = Layout::of(fabric);
    numbers.par_iter().filter_map(|number| Some(life(fabric, diagnosis, &layout, &fabric.flows[listed.find(*number)?]))).collect()
}
