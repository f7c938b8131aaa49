//! The checks that a policy adds by setting a limit.

use super::{Inspector, Outcome, PAUSE_TEST, TRAFFIC_TEST};
use crate::aggregate::PauseTotal;
use crate::base::text::{bytes, percent};
use crate::base::time::Nanos;
use crate::config::CheckId;

impl Inspector<'_> {
    /// Judges the sender whose pauses are worst by `measure`.
    fn worst_pause<T: PartialOrd + Copy>(
        &self,
        limit: T,
        measure: impl Fn(PauseTotal) -> T,
        words: impl Fn(T) -> String,
    ) -> Outcome {
        let (fabric, totals) = (self.fabric, &self.diagnosis.sums.pauses);
        let senders = fabric.points.with_ids().flat_map(|(id, point)| (0..point.pauses.len()).map(move |sender| (id, sender)));
        let timed =
            senders.filter_map(|(id, sender)| Some((measure(totals.total(fabric, id, sender)?), &fabric.points[id], sender)));
        match timed.reduce(|a, b| if b.0 > a.0 { b } else { a }) {
            Some((value, point, sender)) => Outcome::judged(
                value <= limit,
                format!("{} at {}", words(value), point.name),
                self.first_frame(&point.pauses[sender]),
            ),
            None if self.fabric.shows_pause_frames => Outcome::unknown("the link speed is unknown", "Give --link-speed."),
            None => Outcome::unknown("no pause frame: none was needed, or the mirror drops them", PAUSE_TEST),
        }
    }

    fn loss(&self, limit: f64) -> Outcome {
        let (mut losses, mut packets) = (0, 0);
        for flow in self.fabric.flows.with_data() {
            losses += flow.trouble().map_or(0, |(_, trouble)| trouble.losses.count);
            packets += flow.most(|facts| facts.sent.traffic.packets);
        }
        let share = losses as f64 / packets.max(1) as f64;
        match (self.diagnosis.first(crate::model::Kind::FabricLoss), self.acknowledged()) {
            (Some(finding), _) if losses > 0 => Outcome::judged(share <= limit, percent(share), finding.evidence.iter().cloned()),
            (None, Some(frame)) => Outcome::judged(true, percent(0.0), [frame]),
            _ => Outcome::unknown("no acknowledged traffic", TRAFFIC_TEST),
        }
    }

    /// Judges the slowest flow, so that many fast ones cannot hide it.
    fn round_trip(&self, share: f64, limit: Nanos) -> Outcome {
        let views = self.fabric.flows.iter().filter_map(|flow| flow.nearest(|facts| &facts.sent.ack_rtt));
        let Some((time, point, facts)) = views
            .filter_map(|seen| Some((seen.facts.sent.ack_rtt.time_at(share)?, &self.fabric.points[seen.point], &seen.facts)))
            .max_by_key(|(time, ..)| *time)
        else {
            return Outcome::unknown("no round trip was seen", TRAFFIC_TEST);
        };
        if point.quality.resolution.is_some_and(|step| step > (time - limit).abs() && step * 10 > limit) {
            return Outcome::unknown(
                format!("{time}, with time stamps too coarse to judge"),
                "Capture with hardware time stamps in nanoseconds.",
            );
        }
        let observed =
            format!("{time} from {} to {}", self.fabric.names.host(facts.key.src), self.fabric.names.host(facts.key.dst));
        Outcome::judged(
            time <= limit,
            observed,
            [self.fabric.evidence(facts.sent.first_data, "first packet of the slowest flow")],
        )
    }

    fn io_size(&self, least: u64) -> Outcome {
        let ops = self.diagnosis.nfs_mounts().flat_map(crate::rules::storage::MountStudy::io);
        match ops.filter_map(|op| Some((op.sizes.quantile(0.5)?, op))).min_by_key(|(size, ..)| *size) {
            // The median is within 1%.
            Some((size, op)) => Outcome::judged(
                size * 101 >= least * 100,
                format!("a median of {}", bytes(size)),
                self.frames(&op.calls, "READ or WRITE call"),
            ),
            None if self.diagnosis.nfs_mounts().next().is_none() => Outcome::skipped("no NFS"),
            None => Outcome::unknown("no READ or WRITE", "Read a large file over the mount."),
        }
    }

    pub(super) fn limits(&self) -> Vec<(CheckId, (String, Outcome))> {
        let (fabric, policy) = (self.fabric, self.fabric.policy());
        let share = |total: PauseTotal| total.paused.share_of(fabric.window.len());
        let longest = |total: PauseTotal| total.longest;
        let latency = |id, name: &str, share: f64, limit: Option<Nanos>| {
            limit.map(|limit| (id, (format!("{name} ACK round trip of {limit} at most"), self.round_trip(share, limit))))
        };
        let checks = [
            policy.pause_share.map(|limit| {
                (
                    CheckId::PauseShare,
                    (format!("no link paused over {} of the time", percent(limit)), self.worst_pause(limit, share, percent)),
                )
            }),
            policy.unbroken_pause.map(|limit| {
                (
                    CheckId::UnbrokenPause,
                    (format!("no pause longer than {limit}"), self.worst_pause(limit, longest, |time| time.to_string())),
                )
            }),
            policy
                .loss
                .map(|limit| (CheckId::Loss, (format!("losses on {} of packets at most", percent(limit)), self.loss(limit)))),
            latency(CheckId::AckRttP50, "median", 0.5, policy.ack_rtt_p50),
            latency(CheckId::AckRttP99, "99th percentile", 0.99, policy.ack_rtt_p99),
            policy
                .nfs_min_io
                .map(|least| (CheckId::NfsMinIo, (format!("READs and WRITEs of {} or more", bytes(least)), self.io_size(least)))),
        ];
        checks.into_iter().flatten().collect()
    }
}
