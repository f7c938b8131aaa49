//! The checks of traffic classes, the ECN loop, loss, MTU and NFS.

use super::{INCAST_TEST, Inspector, Outcome, TRAFFIC_TEST};
use crate::base::frame::FrameRef;
use crate::base::text::{count, some_of};
use crate::decode::Network;
use crate::episodes::Incident;
use crate::fabric::{Point, Sighting};
use crate::model::{Confidence, Evidence, Kind, Severity};
use crate::observations::{Ecn, FlowFacts, Transport};
use crate::rules::settings::is_signalled;
use std::collections::BTreeMap;

impl Inspector<'_> {
    fn routable(&self) -> impl Iterator<Item = &Sighting> {
        self.fabric.flows.sightings().filter(|seen| seen.facts.network == Network::Ip)
    }

    fn data(&self) -> impl Iterator<Item = &FlowFacts> {
        self.routable().map(|seen| &*seen.facts).filter(|facts| facts.sent.traffic.data_packets > 0)
    }

    fn loops(&self) -> impl Iterator<Item = (&Point, &Ecn)> {
        self.routable().filter_map(|seen| Some((&self.fabric.points[seen.point], seen.facts.ecn.as_deref()?)))
    }

    fn class(
        &self,
        what: &str,
        allowed: &[u8],
        seen: impl Iterator<Item = (u8, FrameRef)>,
        next: &'static str,
    ) -> (String, Outcome) {
        let mut classes: BTreeMap<u8, Evidence> = BTreeMap::new();
        for (dscp, frame) in seen {
            classes.entry(dscp).or_insert_with(|| self.fabric.evidence(frame, &format!("{what} on DSCP {dscp}")));
        }
        let good = classes.keys().all(|dscp| allowed.contains(dscp));
        let outcome = if allowed.is_empty() {
            Outcome::skipped("the policy names no DSCP")
        } else if classes.is_empty() {
            Outcome::unknown(format!("no RoCEv2 {what}"), next)
        } else {
            let observed = format!("DSCP {}", some_of(classes.keys(), 8));
            Outcome::judged(
                good,
                observed,
                classes.into_iter().filter(|(dscp, _)| good || !allowed.contains(dscp)).map(|(_, frame)| frame),
            )
        };
        (format!("{what} on DSCP {}", some_of(allowed, 8)), outcome)
    }

    pub(super) fn data_class(&self) -> (String, Outcome) {
        let control = crate::rules::settings::control_flows(self.fabric);
        let is_control = |facts: &FlowFacts| self.fabric.flows.find(facts.key).is_some_and(|flow| control.contains(&flow.id));
        let seen = self
            .data()
            .filter(|facts| !is_control(facts))
            .flat_map(|facts| facts.sent.classes.iter().map(|(dscp, _)| (*dscp, facts.sent.first_data)));
        self.class("data", &self.fabric.policy().data_dscp, seen, TRAFFIC_TEST)
    }

    pub(super) fn cnp_class(&self) -> (String, Outcome) {
        let seen = self.loops().filter_map(|(_, ecn)| Some((ecn.cnp_dscp, *ecn.cnps.frames.first()?)));
        self.class("CNPs", &self.fabric.policy().cnp_dscp, seen, INCAST_TEST)
    }

    pub(super) fn ect(&self) -> (String, Outcome) {
        let outcome = match (self.diagnosis.first(Kind::NotEct), self.data().max_by_key(|facts| facts.sent.traffic.not_ect)) {
            (Some(finding), _) => Outcome::failed_by(finding),
            (None, Some(facts)) if facts.sent.traffic.not_ect > 0 => {
                let observed = format!(
                    "{} of a flow's {} are Not-ECT",
                    facts.sent.traffic.not_ect,
                    count(facts.sent.traffic.data_packets, "packet")
                );
                Outcome::judged(false, observed, [self.fabric.evidence(facts.sent.first_data, "first packet of that flow")])
            }
            (None, Some(facts)) => Outcome::judged(
                true,
                "all data is ECN-capable",
                [self.fabric.evidence(facts.sent.first_data, "ECN-capable data")],
            ),
            (None, None) => Outcome::unknown("no RoCEv2 data", TRAFFIC_TEST),
        };
        ("data is ECN-capable".into(), outcome)
    }

    pub(super) fn ecn_marking(&self) -> (String, Outcome) {
        let is_unmarked = |incident: &Incident| {
            incident.kind.is_queue() && incident.confidence <= Confidence::Likely && !is_signalled(self.fabric, incident)
        };
        let mut faults = self.diagnosis.incidents().filter(|(finding, _)| finding.severity != Severity::Info);
        let unmarked = faults.find(|(_, summed)| is_unmarked(&summed.incident)).map(|(finding, _)| finding);
        let paused = self.diagnosis.first(Kind::PauseWithoutEcn);
        let mut marks = self
            .loops()
            .flat_map(|(_, ecn)| self.frames(&ecn.ce, "packet marked CE").chain(self.frames(&ecn.cnps, "CNP")))
            .peekable();
        let outcome = if let Some(finding) = paused.filter(|finding| finding.confidence != Confidence::Possible) {
            Outcome::failed_by(finding)
        } else if let Some(finding) = unmarked {
            Outcome::judged(false, format!("no mark during this: {}", finding.summary), finding.evidence.iter().cloned())
        } else if self.diagnosis.first(Kind::SenderSetsCe).is_some() {
            Outcome::unknown(
                "the sender's own marks hide the switch's",
                "Correct the sender's traffic class, then run an incast.",
            )
        } else if marks.peek().is_some() {
            Outcome::judged(true, "congestion was marked", marks)
        } else if paused.is_some() {
            Outcome::unknown("pauses came without marks, but the congested port is not captured", INCAST_TEST)
        } else {
            Outcome::unknown("no congestion was seen", INCAST_TEST)
        };
        ("congestion brings CE marks".into(), outcome)
    }

    pub(super) fn cnp_response(&self) -> (String, Outcome) {
        let limit = self.fabric.policy().cnp_response;
        let delays = self.fabric.flows.cnp_delays();
        let timed = self.loops().any(|(point, ecn)| {
            ecn.ce_to_cnp.min().is_some() && point.quality.resolution.zip(limit).is_some_and(|(step, limit)| step * 4 <= limit)
        });
        let mut cnps = self.loops().flat_map(|(_, ecn)| self.frames(&ecn.cnps, "CNP")).peekable();
        let outcome = match (self.diagnosis.first(Kind::CeWithoutCnp), limit, delays.time_at(0.5)) {
            (Some(finding), ..) => Outcome::failed_by(finding),
            _ if cnps.peek().is_none() => Outcome::unknown("no marked packet was seen to reach a receiver", INCAST_TEST),
            (None, None, delay) => Outcome::judged(
                true,
                delay.map_or_else(|| "receivers sent CNPs".into(), |delay| format!("CNPs follow marks after {delay}")),
                cnps,
            ),
            (None, Some(limit), Some(delay)) if timed => {
                Outcome::judged(delay <= limit, format!("CNPs follow marks after {delay}"), cnps)
            }
            _ => Outcome::unknown(
                "CNPs came, and could not be timed",
                "Capture the receiver's link in both directions, with hardware time stamps.",
            ),
        };
        (format!("CE marks bring CNPs{}", limit.map(|limit| format!(" within {limit}")).unwrap_or_default()), outcome)
    }

    /// A frame of a flow that was acknowledged, which is what could have shown a loss.
    pub(super) fn acknowledged(&self) -> Option<Evidence> {
        let acknowledged = self.fabric.flows.sightings().find(|seen| seen.facts.sent.largest_acked.is_some())?;
        Some(self.fabric.evidence(acknowledged.facts.sent.first_data, "first packet of an acknowledged flow"))
    }

    pub(super) fn no_loss(&self) -> (String, Outcome) {
        let first_of = |kinds: &[Kind]| {
            self.diagnosis
                .findings
                .iter()
                .filter(|finding| kinds.contains(&finding.kind))
                .min_by_key(|finding| finding.confidence)
        };
        let lost = first_of(&[Kind::FabricLoss, Kind::PathOutage, Kind::SwitchDrops]);
        let dead = first_of(&[Kind::NoResponse, Kind::MtuBlackHole, Kind::WrongMac, Kind::SenderStalled]);
        let is_trimmed = self.fabric.sources.unread.kinds.contains_key(&crate::decode::Unread::Trimmed);
        let outcome = match (lost, dead, self.acknowledged()) {
            (Some(finding), ..) if finding.confidence != Confidence::Possible || finding.kind == Kind::PathOutage => {
                Outcome::failed_by(finding)
            }
            (Some(finding), ..) | (_, Some(finding), _) => Outcome::unknown(&finding.summary, TRAFFIC_TEST),
            _ if is_trimmed => {
                Outcome::unknown("a switch trimmed packets, which are not followed", "Read the switch's trimming counters.")
            }
            (None, None, Some(frame)) => Outcome::judged(true, "nothing was lost and resent", [frame]),
            (None, None, None) => Outcome::unknown("no acknowledged traffic", TRAFFIC_TEST),
        };
        ("no packet is lost".into(), outcome)
    }

    pub(super) fn path_mtu(&self) -> (String, Outcome) {
        let wanted = self.fabric.policy().path_mtu;
        let smallest =
            self.fabric.flows.with_data().filter_map(|flow| Some((flow.path_mtu()?, flow))).min_by_key(|(mtu, _)| *mtu);
        let outcome = smallest.map_or_else(
            || Outcome::unknown("no message was longer than one packet", TRAFFIC_TEST),
            |(mtu, flow)| {
                let facts = &flow.fullest().facts;
                Outcome::judged(
                    mtu >= wanted,
                    format!("path MTU {mtu}"),
                    [self.fabric.evidence(facts.opening(), "flow with the smallest path MTU")],
                )
            },
        );
        (format!("path MTU of {wanted} or more"), outcome)
    }

    pub(super) fn nfs_rdma(&self) -> (String, Outcome) {
        let mounts: Vec<_> = self.diagnosis.nfs_mounts().collect();
        let calls = mounts.iter().filter(|study| study.facts.mount.transport == Transport::Rdma);
        let calls = calls.filter_map(|study| {
            Some(self.fabric.evidence(study.facts.ops.values().next()?.calls.frames.first().copied()?, "NFS call over RDMA"))
        });
        let outcome = match self.diagnosis.first(Kind::NfsOverTcp) {
            Some(finding) => Outcome::failed_by(finding),
            None if mounts.is_empty() => Outcome::skipped("no NFS"),
            None => Outcome::judged(true, format!("{} over RDMA", count(mounts.len(), "mount")), calls),
        };
        ("NFS runs over RDMA".into(), outcome)
    }
}
