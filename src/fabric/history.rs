//! What a flow sent when: exact where the packets were kept, and by time bins elsewhere.

use crate::base::index;
use crate::base::intervals::Intervals;
use crate::base::series::{Bin, FINEST_BIN, Load, sum_in};
use crate::base::time::{Nanos, Window};
use crate::observations::{PacketKind, PacketRecord, Sample, Zoom};
use std::sync::OnceLock;

/// The packets that a point kept.
pub struct PacketLog {
    zoom: Zoom,
    samples: Vec<Sample>,
    /// Many runs never ask for it.
    by_flow: OnceLock<ByFlow>,
}

impl PacketLog {
    pub(super) fn new(zoom: Zoom, samples: Vec<Sample>) -> Self {
        Self { zoom, samples, by_flow: OnceLock::new() }
    }

    /// The stretches of which it has every packet.
    pub fn covered(&self) -> &Intervals {
        &self.zoom.covered
    }

    pub fn packets_in(&self, window: Window) -> &[PacketRecord] {
        window.slice(&self.zoom.packets, |packet| Window::at(packet.time))
    }

    pub(super) fn of_flow<'a>(&'a self, flow: u32, bins: &'a [Bin]) -> History<'a> {
        History { log: self, flow, bins }
    }
}

/// Indices of packets, by flow and then by time.
pub(super) struct ByFlow {
    indices: Vec<u32>,
    /// Where each flow's begin, and where the last one's end.
    starts: Vec<u32>,
}

impl ByFlow {
    pub fn new(packets: &[PacketRecord]) -> Self {
        let flows = || {
            packets
                .iter()
                .enumerate()
                .filter(|(_, packet)| packet.kind != PacketKind::Foreign)
                .map(|(at, packet)| (at, packet.flow as usize))
        };
        let mut starts = Vec::new();
        for (_, flow) in flows() {
            if starts.len() < flow + 2 {
                starts.resize(flow + 2, 0);
            }
            starts[flow] += 1;
        }
        let mut end = 0;
        for start in &mut starts {
            end += *start;
            *start = end;
        }
        let mut indices = vec![0; end as usize];
        for (at, flow) in flows().rev() {
            starts[flow] -= 1;
            indices[starts[flow] as usize] = index(at);
        }
        Self { indices, starts }
    }

    pub fn of(&self, flow: u32) -> &[u32] {
        self.starts.get(flow as usize..flow as usize + 2).map_or(&[], |ends| &self.indices[ends[0] as usize..ends[1] as usize])
    }
}

/// One flow at one point.
#[derive(Clone, Copy)]
pub struct History<'a> {
    log: &'a PacketLog,
    flow: u32,
    pub bins: &'a [Bin],
}

impl<'a> History<'a> {
    /// Those that were kept.
    pub fn packets_in(self, window: Window) -> impl DoubleEndedIterator<Item = &'a PacketRecord> + Clone {
        self.numbered_in(window).map(|(_, packet)| packet)
    }

    /// The same, each with its place among all that the point kept.
    pub(super) fn numbered_in(self, window: Window) -> impl DoubleEndedIterator<Item = (u32, &'a PacketRecord)> + Clone {
        let all = &self.log.zoom.packets;
        let own = self.log.by_flow.get_or_init(|| ByFlow::new(all)).of(self.flow);
        window.slice(own, |at| Window::at(all[*at as usize].time)).iter().map(|at| (*at, &all[*at as usize]))
    }

    /// The few packets that were noted all through the capture.
    pub fn samples(self) -> impl Iterator<Item = &'a Sample> {
        self.log.samples.iter().filter(move |sample| sample.flow == self.flow)
    }

    pub fn is_exact(self, window: Window) -> bool {
        self.log.covered().covers(window)
    }

    /// Whether the bins that reach over the ends of `window` are too narrow to blur it.
    pub fn bins_resolve(self, window: Window) -> bool {
        let bins = window.slice(self.bins, |bin| bin.window);
        let is_sharp =
            |bin: &Bin| window.hull(bin.window) == window || bin.window.len() <= (window.len() / 4).max(FINEST_BIN * 2);
        bins.first().into_iter().chain(bins.last()).all(is_sharp)
    }

    pub fn resolves(self, window: Window) -> bool {
        self.is_exact(window) || self.bins_resolve(window)
    }

    /// The parts of `window` for which sums can be trusted.
    pub fn known(self, window: Window) -> Vec<Window> {
        if self.resolves(window) { vec![window] } else { self.log.covered().within(window).collect() }
    }

    /// An estimate, unless it resolves the window. Round trips are in the bins alone.
    pub fn sum(self, window: Window, field: impl Fn(&Load) -> f64) -> f64 {
        if self.is_exact(window) {
            self.packets_in(window).map(|packet| field(&packet.load())).sum()
        } else {
            sum_in(self.bins, window, field)
        }
    }

    /// When it sent during `window`, as finely as that is known.
    pub fn activity(self, window: Window) -> Vec<Bin> {
        if self.is_exact(window) {
            self.packets_in(window).map(PacketRecord::bin).collect()
        } else {
            window.slice(self.bins, |bin| bin.window).iter().filter(|bin| bin.load.packets > 0).copied().collect()
        }
    }

    /// The longest time between two of its packets within `window`. Bins hide shorter ones than themselves.
    pub fn longest_idle(self, window: Window) -> Nanos {
        self.activity(window).windows(2).map(|pair| pair[1].window.start - pair[0].window.end).max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn micros(start: i64, end: i64) -> Window {
        Window::new(Nanos::micros(start), Nanos::micros(end))
    }

    #[test]
    fn a_wide_bin_is_known_only_where_its_packets_were_kept() {
        let packet = |time| PacketRecord { time: Nanos::micros(time), kind: PacketKind::Request, ..PacketRecord::default() };
        let log = PacketLog::new(
            Zoom {
                covered: vec![micros(1000, 2000)].into(),
                packets: [1100, 1200, 1900].map(packet).into(),
                weights: Vec::new(),
            },
            Vec::new(),
        );
        let bins = [Bin { window: micros(0, 100_000), load: Load { packets: 1000, ..Load::default() } }];
        let history = log.of_flow(0, &bins);
        assert!((history.sum(micros(1000, 1500), |load| load.packets as f64) - 2.0).abs() < 1e-9);
        assert_eq!(history.longest_idle(micros(1000, 2000)), Nanos::micros(700));
        assert_eq!(history.known(micros(500, 1500)), [micros(1000, 1500)]);
        assert_eq!(history.known(micros(5000, 6000)), []);
        assert_eq!(history.known(micros(0, 200_000)), [micros(0, 200_000)]);
    }
}
