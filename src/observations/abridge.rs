//! Leaves detail out of a point, as smaller budgets would have, when a run has too many digests to hold it all.

use super::{PointFacts, Sample, SentFacts};
use crate::base::fair_share;
use crate::base::series::coarsen;

/// What grows with a capture's length, besides its packet records.
#[derive(Clone, Copy, Debug, strum::AsRefStr, strum::EnumIter)]
pub enum Detail {
    Samples,
    FlowBins,
    LaneBins,
    SpellRows,
    Bursts,
    /// Of marks, silences and slow round trips.
    Runs,
    CallRows,
    /// Of the flows' histograms.
    LatencyBuckets,
    /// The frames that show each flow's marks and CNPs.
    EcnFrames,
}

impl Detail {
    /// Its room in one run, in units of `Budgets::digest_detail`. Each then takes 60 to 270 MB at most.
    pub fn units(self) -> usize {
        match self {
            Self::LaneBins | Self::CallRows => 1,
            Self::SpellRows | Self::Runs => 2,
            Self::Samples | Self::FlowBins | Self::Bursts | Self::EcnFrames => 4,
            Self::LatencyBuckets => 16,
        }
    }
}

impl PointFacts {
    /// The lengths of the lists that hold a kind of detail.
    fn lengths(&self, detail: Detail) -> Vec<usize> {
        let (flows, lanes) = (self.flows.iter(), self.lanes.iter());
        match detail {
            Detail::Samples => vec![self.samples.len()],
            Detail::FlowBins => flows.map(|flow| flow.bins.len()).collect(),
            Detail::LaneBins => lanes.map(|lane| lane.bins.len()).collect(),
            Detail::SpellRows => vec![self.spells.rows()],
            Detail::Bursts => flows.map(|flow| flow.sent.bursts.len()).collect(),
            Detail::Runs => {
                lanes.flat_map(|lane| [&lane.ce, &lane.silences, &lane.slow_trips]).map(|runs| runs.all().len()).collect()
            }
            Detail::EcnFrames => {
                flows.filter_map(|flow| flow.ecn.as_ref()).flat_map(|ecn| [ecn.ce.frames.len(), ecn.cnps.frames.len()]).collect()
            }
            Detail::CallRows => self.mounts.iter().map(|mount| mount.calls.len()).collect(),
            Detail::LatencyBuckets => flows
                .flat_map(|flow| [&flow.sent.ack_rtt, &flow.sent.read_latency, &flow.sent.completion])
                .map(|times| times.iter().count())
                .collect(),
        }
    }

    fn senders_mut(&mut self) -> impl Iterator<Item = &mut SentFacts> {
        self.flows.iter_mut().filter_map(|flow| flow.sent.0.as_deref_mut())
    }

    pub fn amount(&self, detail: Detail) -> usize {
        self.lengths(detail).into_iter().sum()
    }

    /// Brings a kind of detail down to about `room`. Totals stay exact.
    pub fn abridge(&mut self, detail: Detail, room: usize) {
        let lengths = self.lengths(detail);
        if lengths.iter().sum::<usize>() <= room {
            return;
        }
        self.is_abridged = true;
        let longest = fair_share(lengths, room);
        match detail {
            Detail::Samples => self.thin_samples(room),
            Detail::FlowBins => coarsen(self.flows.iter_mut().map(|flow| &mut flow.bins).collect(), room),
            Detail::LaneBins => coarsen(self.lanes.iter_mut().map(|lane| &mut lane.bins).collect(), room),
            Detail::SpellRows => {
                self.spells.drop_mildest(room, |lane, length| self.lanes[lane as usize].unlisted_full += length);
            }
            Detail::Bursts => {
                for sent in self.senders_mut().filter(|sent| sent.bursts.len() > longest) {
                    (sent.bursts, sent.bursts_cut) = (sent.bursts[..longest].into(), true);
                }
            }
            Detail::Runs => {
                let runs = self.lanes.iter_mut().flat_map(|lane| [&mut lane.ce, &mut lane.silences, &mut lane.slow_trips]);
                runs.for_each(|runs| runs.keep_longest(longest.max(1)));
            }
            Detail::EcnFrames => {
                let signals =
                    self.flows.iter_mut().filter_map(|flow| flow.ecn.as_deref_mut()).flat_map(|ecn| [&mut ecn.ce, &mut ecn.cnps]);
                signals.for_each(crate::base::frame::Events::abridge);
            }
            Detail::CallRows => {
                while self.mounts.iter_mut().map(super::MountFacts::thin).sum::<usize>() > room {}
                self.mounts.iter_mut().for_each(|mount| mount.calls.shrink_to_fit());
            }
            Detail::LatencyBuckets => {
                let all = self.senders_mut().flat_map(|sent| [&mut sent.ack_rtt, &mut sent.read_latency, &mut sent.completion]);
                all.filter(|times| times.iter().count() > longest).for_each(crate::base::histogram::Histogram::abridge);
            }
        }
    }

    /// By the hash that chose them, so that all points go on keeping the same packets.
    fn thin_samples(&mut self, room: usize) {
        let flow_hashes: Vec<u64> = self.flows.iter().map(|flow| flow.key.stable_hash()).collect();
        let mut least_rarity = 0;
        while self.samples.len() > room {
            least_rarity += 1;
            self.samples.retain(|sample| Sample::rarity(flow_hashes[sample.flow as usize], sample.psn) >= least_rarity);
        }
        self.samples.shrink_to_fit();
        self.samples_thinned = true;
    }
}
