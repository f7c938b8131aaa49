//! The checks that a policy adds by giving the NICs' settings or limits.

use super::readings::{Reading, agrees, worst};
use super::{INCAST_TEST, Inspector, Outcome};
use crate::base::intervals::Intervals;
use crate::base::rate::BitRate;
use crate::base::text::percent;
use crate::base::time::Nanos;
use crate::config::{CheckId, Share};
use crate::measure::Sender;
use crate::model::Kind;
use std::collections::BTreeMap;

const SENDER_TEST: &str =
    "Run an incast with long messages, and capture a sender's own link in both directions, with hardware time stamps.";

impl Inspector<'_> {
    fn cnp_interval(&self, wanted: Nanos) -> Outcome {
        let reading = |(host, receiver): (&_, &crate::measure::Receiver)| {
            let (shortest, range) = (receiver.cnp_gaps.shortest()?, receiver.cnp_interval());
            let (is_good, measured) = match range {
                Some(range) => (
                    agrees(range.low.float(), range.high.float(), wanted.float())?,
                    format!("measured {} to {}", range.low, range.high),
                ),
                None if shortest * 2 < wanted => (false, format!("and two CNPs came {shortest} apart")),
                None => return None,
            };
            Some(Reading::new(
                is_good,
                receiver.cnps as f64,
                format!("configured {wanted}, {measured} at {}", self.fabric.names.host(*host)),
            ))
        };
        worst(
            self.diagnosis.measured.receivers.iter().filter_map(reading),
            "no receiver held enough CNPs back to measure it closely",
            INCAST_TEST,
        )
    }

    /// `read` says whether a sender is within the limit, how bad it is, and what it did.
    fn each_sender(&self, read: impl Fn(&Sender) -> Option<(bool, f64, String)>, missing: &str) -> Outcome {
        if let Some(ignored) = self.diagnosis.first(Kind::CnpIgnored) {
            return Outcome::failed_by(ignored);
        }
        let reading = |(host, sender): (&_, &Sender)| {
            read(sender)
                .map(|(is_good, rank, what)| Reading::new(is_good, rank, format!("{} {what}", self.fabric.names.host(*host))))
        };
        worst(self.diagnosis.measured.senders.iter().filter_map(reading), missing, SENDER_TEST)
    }

    fn each_cut(&self, read: impl Fn(&Sender) -> Option<(bool, f64, String)>) -> Outcome {
        self.each_sender(read, "no cut in a sender's rate could be measured")
    }

    fn fairness(&self, Share(least): Share) -> Outcome {
        let reading = |finding: &crate::model::Finding| {
            let index = finding.incident.as_ref()?.fairness?;
            Some(Reading::new(
                index >= least,
                -index,
                format!("Jain's index was {} at {}", percent(index), finding.point.as_ref()?),
            ))
        };
        worst(
            self.diagnosis.findings.iter().filter_map(reading),
            "no link was shared by several senders for long enough",
            INCAST_TEST,
        )
    }

    /// Of the host that received most, while it was receiving.
    fn throughput(&self, least: BitRate) -> Outcome {
        let mut received: BTreeMap<_, (u64, Vec<_>)> = BTreeMap::new();
        for flow in self.fabric.flows.with_data() {
            let (bytes, lives) = received.entry(flow.key.dst).or_default();
            *bytes += flow.most(|facts| facts.sent.traffic.payload_bytes);
            lives.push(flow.life);
        }
        let busiest = received.into_iter().filter(|(_, (bytes, _))| *bytes > 0).max_by_key(|(_, (bytes, _))| *bytes);
        let reading = busiest.and_then(|(host, (bytes, lives))| {
            let rate = BitRate::of(bytes as f64, Intervals::from(lives).total())?;
            Some(Reading::new(rate >= least, 0.0, format!("{} received {rate} of payload", self.fabric.names.host(host))))
        });
        worst(reading.into_iter(), "no data was captured", super::TRAFFIC_TEST)
    }

    pub(super) fn nics(&self) -> Vec<(CheckId, (String, Outcome))> {
        let nic = &self.fabric.policy().nic;
        let delay = |most: Nanos| {
            self.each_cut(|sender| {
                sender
                    .cnp_to_cut
                    .time_at(0.5)
                    .map(|time| (time <= most, time.float(), format!("cut its rate {time} after a CNP")))
            })
        };
        let cut = |Share(least)| {
            self.each_cut(|sender| {
                sender.cut_share().map(|cut| (cut >= least, -cut, format!("cut its rate by {}", percent(cut))))
            })
        };
        let recovery = |most: Nanos| {
            let read = |sender: &Sender| {
                sender.recoveries.time_at(0.5).map(|time| (time <= most, time.float(), format!("recovered in {time}")))
            };
            self.each_sender(read, "no sender was seen to recover from a cut")
        };
        let checks = [
            nic.cnp_interval
                .map(|time| (CheckId::CnpInterval, (format!("receivers pace a flow's CNPs at {time}"), self.cnp_interval(time)))),
            nic.max_cnp_to_cut
                .map(|most| (CheckId::MaxCnpToCut, (format!("senders cut their rate within {most} of a CNP"), delay(most)))),
            nic.min_cut.map(|least| (CheckId::MinCut, (format!("a cut takes {} or more", percent(least.0)), cut(least)))),
            nic.max_recovery.map(|most| (CheckId::MaxRecovery, (format!("senders recover within {most}"), recovery(most)))),
            nic.min_fairness.map(|least| {
                (CheckId::MinFairness, (format!("a Jain's index of {} or more", percent(least.0)), self.fairness(least)))
            }),
            nic.min_throughput.map(|least| {
                (CheckId::MinThroughput, (format!("the busiest receiver gets {least} or more"), self.throughput(least)))
            }),
        ];
        checks.into_iter().flatten().collect()
    }
}
