//! Moves observations to another clock, or to another list of files.

use super::{CallFacts, FlowFacts, MountFacts, PointFacts, Probes};
use crate::base::frame::{Events, FileId, FrameRef};
use crate::base::series::Bin;
use crate::base::spans::Spans;
use crate::base::time::{Nanos, Window};
use rayon::prelude::*;

/// Where each instant and each file goes. It must keep the order of instants.
pub trait Relocation: Sync {
    fn time(&self, time: Nanos) -> Nanos {
        time
    }

    fn file(&self, file: FileId) -> FileId {
        file
    }

    fn window(&self, window: &mut Window) {
        *window = Window::new(self.time(window.start), self.time(window.end));
    }

    fn frame(&self, frame: &mut FrameRef) {
        *frame = FrameRef { time: self.time(frame.time), id: frame.id.in_file(self.file(frame.id.file())) };
    }

    fn events(&self, events: &mut Events) {
        events.frames.iter_mut().for_each(|frame| self.frame(frame));
        events.last = self.time(events.last);
    }

    fn spans(&self, spans: &mut Spans) {
        for span in spans.iter_mut() {
            self.window(&mut span.window);
            self.frame(&mut span.frame);
        }
    }

    fn probes(&self, probes: &mut Probes) {
        probes.0.iter_mut().for_each(|(_, time)| *time = self.time(*time));
    }

    fn bins(&self, bins: &mut [Bin]) {
        bins.iter_mut().for_each(|bin| self.window(&mut bin.window));
    }
}

impl FlowFacts {
    pub fn relocate(&mut self, to: &impl Relocation) {
        to.frame(&mut self.first);
        self.last = to.time(self.last);
        to.bins(&mut self.bins);
        to.probes(&mut self.answered);
        if let Some(sent) = &mut self.sent.0 {
            to.frame(&mut sent.first_data);
            sent.last_data = to.time(sent.last_data);
            to.probes(&mut sent.asked);
            sent.bursts.iter_mut().for_each(|burst| to.window(burst));
        }
        if let Some(ecn) = &mut self.ecn {
            to.events(&mut ecn.ce);
            to.events(&mut ecn.cnps);
        }
        if let Some(trouble) = &mut self.trouble {
            trouble.events_mut().into_iter().for_each(|events| to.events(events));
            to.spans(&mut trouble.recoveries);
            for silence in &mut trouble.silences {
                to.window(&mut silence.window);
                to.frame(&mut silence.first_retry);
            }
            if let Some(unacked) = &mut trouble.unacked {
                unacked.since = to.time(unacked.since);
                to.frame(&mut unacked.frame);
            }
            if let Some(stuck) = &mut trouble.stuck {
                to.events(&mut stuck.retries);
                stuck.since = to.time(stuck.since);
            }
        }
    }
}

impl CallFacts {
    fn relocate(&mut self, to: &impl Relocation) {
        to.frame(&mut self.call);
        self.reply.iter_mut().for_each(|reply| to.frame(reply));
        self.transfer = self.transfer.map(|(start, end)| (to.time(start), to.time(end)));
    }
}

impl MountFacts {
    fn relocate(&mut self, to: &impl Relocation) {
        for op in self.ops.values_mut() {
            [&mut op.calls, &mut op.unaligned].into_iter().chain(op.errors.values_mut()).for_each(|events| to.events(events));
        }
        to.events(&mut self.occupancy.limit_hits);
        to.spans(&mut self.transfers);
        to.events(&mut self.replays);
        for outage in &mut self.outages {
            to.window(&mut outage.window);
            outage.hang_up.iter_mut().for_each(|hang_up| to.frame(&mut hang_up.frame));
            [&mut outage.knocks, &mut outage.refusals, &mut outage.replays].into_iter().for_each(|events| to.events(events));
        }
        for retries in &mut self.retry_loops {
            to.window(&mut retries.window);
            to.events(&mut retries.errors);
        }
        for tcp in self.tcp.values_mut() {
            to.events(&mut tcp.gaps);
            tcp.stalls.values_mut().chain([&mut tcp.hidden_replies]).for_each(|spans| to.spans(spans));
        }
        self.calls.iter_mut().chain(&mut self.slowest).chain(&mut self.unanswered).for_each(|call| call.relocate(to));
        self.unanswered_times.iter_mut().for_each(|time| *time = to.time(*time));
    }
}

impl PointFacts {
    pub fn relocate(&mut self, to: &impl Relocation) {
        self.origin = self.origin.map(|origin| to.time(origin));
        self.window.iter_mut().for_each(|window| to.window(window));
        to.events(&mut self.quality.mirror_lost);
        self.clock_steps.iter_mut().for_each(|step| *step = to.time(*step));
        self.holes.iter_mut().chain(&mut self.forward_steps).for_each(|silence| to.window(silence));
        for lane in &mut self.lanes {
            to.frame(&mut lane.first);
            to.bins(&mut lane.bins);
            to.spans(&mut lane.silences);
            to.spans(&mut lane.slow_trips);
            to.spans(&mut lane.ce);
        }
        self.flows.iter_mut().for_each(|flow| flow.relocate(to));
        for pause in &mut self.pauses {
            to.events(&mut pause.xoff);
            to.events(&mut pause.xon);
            to.spans(&mut pause.spans);
            pause.untimed.iter_mut().for_each(|untimed| to.frame(&mut untimed.frame));
            pause.overruns.iter_mut().flat_map(|overrun| &mut overrun.slowest).for_each(|frame| to.frame(frame));
        }
        self.spells.since = to.time(self.spells.since);
        for spell in &mut self.spells.list {
            to.window(&mut spell.window);
            spell.shares.iter_mut().for_each(|share| to.frame(&mut share.first));
        }
        let covered = self.zoom.covered.iter().map(|window| Window::new(to.time(window.start), to.time(window.end)));
        self.zoom.covered = covered.collect();
        self.zoom.packets.par_iter_mut().with_min_len(1 << 14).for_each(|packet| {
            (packet.time, packet.id) = (to.time(packet.time), packet.id.in_file(to.file(packet.id.file())));
        });
        self.samples.iter_mut().for_each(|sample| sample.time = to.time(sample.time));
        for neighbour in &mut self.neighbours {
            to.frame(&mut neighbour.frame);
            neighbour.since = neighbour.since.map(|since| to.time(since));
        }
        if let Some(switch) = &mut self.switch {
            switch.drops.iter_mut().for_each(|drop| to.events(&mut drop.notices));
            switch.ports.iter_mut().for_each(|port| to.events(&mut port.samples));
        }
        self.obstacles.iter_mut().for_each(|obstacle| to.events(&mut obstacle.events));
        self.mounts.iter_mut().for_each(|mount| mount.relocate(to));
    }
}
