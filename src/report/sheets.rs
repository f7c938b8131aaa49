//! The report's tables and sentences as people read them, for every format to lay out.

use crate::base::order::Order;
use crate::base::rate::BitRate;
use crate::base::text::{bytes, count, figure, or_dash, percent, some_of};
use crate::base::time::Nanos;
use crate::compare::{Change, Comparison, Metric, Trend, Weight};
use crate::model::{Evidence, Finding, FlowNumber, Kind, Report, Status, Total};
use std::cmp::Reverse;
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Cell {
    pub text: String,
    /// What a number sorts by.
    pub value: Option<f64>,
    /// The flow that it refers to.
    pub flow: Option<FlowNumber>,
}

pub struct Sheet {
    pub title: &'static str,
    pub heads: Vec<&'static str>,
    pub rows: Vec<Vec<Cell>>,
    /// Rows that there are, shown or not.
    pub total: usize,
}

macro_rules! numeric {
    ($($kind:ty: |$it:ident| $text:expr, $value:expr;)+) => {$(
        impl From<$kind> for Cell {
            fn from($it: $kind) -> Self {
                Self { text: $text, value: Some($value), flow: None }
            }
        }
    )+};
}

struct Bytes(u64);
struct Share(f64);

numeric! {
    u64: |n| n.to_string(), n as f64;
    u32: |n| n.to_string(), n.into();
    u8: |n| n.to_string(), n.into();
    f64: |n| figure(n), n;
    Nanos: |time| time.to_string(), time.float();
    BitRate: |rate| rate.to_string(), rate.float();
    Bytes: |size| bytes(size.0), size.0 as f64;
    Share: |share| percent(share.0), share.0;
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or_else(|| words("-"), Into::into)
    }
}

fn words(text: impl std::fmt::Display) -> Cell {
    Cell { text: text.to_string(), ..Cell::default() }
}

fn link(id: FlowNumber) -> Cell {
    Cell { flow: Some(id), ..id.into() }
}

macro_rules! sheet {
    ($title:literal, $rows:expr, $most:expr, |$row:ident| $($head:literal: $cell:expr),+ $(,)?) => {{
        let rows = $rows;
        Sheet { title: $title, heads: vec![$($head),+], total: rows.len(), rows: rows.iter().take($most).map(|$row| vec![$(Cell::from($cell)),+]).collect() }
    }};
}

mod devices;
pub mod flow;
mod storage;
mod story;
mod switches;
pub use devices::{class_shares, lab, lab_notes, nics, queues};
pub use storage::{storage, storage_limits, storage_ops, storage_servers};
pub use story::{impact, incident};
pub use switches::{advertised, drops, not_understood, switches};

impl Sheet {
    /// Keeps only some columns, for a narrow screen.
    pub fn with(mut self, heads: &[&str]) -> Self {
        let keep: Vec<bool> = self.heads.iter().map(|head| heads.contains(head)).collect();
        self.heads.retain(|head| heads.contains(head));
        for row in &mut self.rows {
            let mut keep = keep.iter();
            row.retain(|_| keep.next() == Some(&true));
        }
        self
    }

    pub fn caption(&self) -> String {
        if self.rows.len() < self.total {
            format!("{} (first {} of {})", self.title, self.rows.len(), self.total)
        } else {
            self.title.into()
        }
    }
}

/// "Frames 3, 9 in a.pcap. "
pub fn frames(evidence: &[Evidence]) -> String {
    let file = |same: &[Evidence]| format!("{} in {}", some_of(same.iter().map(|frame| frame.frame), 6), same[0].file);
    if evidence.is_empty() {
        String::new()
    } else {
        format!("Frames {}. ", some_of(evidence.chunk_by(|a, b| a.file == b.file).map(file), 2))
    }
}

/// A finding's interval as offsets and in UTC.
pub fn when(report: &Report, finding: &Finding) -> Option<String> {
    let window = finding.window()?;
    Some(format!("{window} into the capture, from {}", report.capture.utc(window.start)?))
}

pub fn overview(report: &Report) -> String {
    let (capture, counts) = (&report.capture, &report.capture.counts);
    let span = capture
        .start
        .as_ref()
        .zip(capture.duration_ns)
        .map(|(start, duration)| format!(", {duration} from {start}"))
        .unwrap_or_default();
    let estimated = if capture.estimated { " (estimated)" } else { "" };
    format!(
        "{} at {}{span}. RDMA {}, CE {}, CNP {}, PFC {}{estimated}.",
        count(capture.packets, "packet"),
        count(report.points.len(), "point"),
        counts.rdma,
        counts.ce,
        counts.cnp,
        counts.pfc
    )
}

/// The worst of all points, in a line.
pub fn quality(report: &Report) -> String {
    let all = || report.points.iter().map(|point| &point.quality);
    let mut speeds: Vec<_> = report
        .points
        .iter()
        .map(|point| point.link_bps.zip(point.link_speed_source).map(|(speed, source)| format!("{} ({source})", speed.short())))
        .collect();
    speeds.sort();
    speeds.dedup();
    let parts = [
        Some(
            all()
                .filter_map(|quality| quality.snap_length)
                .min()
                .map_or_else(|| "whole frames".into(), |snap| format!("cut to {snap} bytes")),
        ),
        all().filter_map(|quality| quality.time_resolution_ns).max().map(|step| format!("{step} time stamps")),
        all()
            .map(|quality| quality.directions)
            .filter(|directions| *directions > 0)
            .min()
            .map(|directions| count(directions, "direction")),
        Some(format!("speed {}", some_of(speeds.into_iter().map(|speed| speed.unwrap_or_else(|| "unknown".into())), 3))),
        Some(count(report.capture.duplicates, "duplicate")),
        report
            .capture
            .not_understood
            .share
            .filter(|share| *share > 0.0)
            .map(|share| format!("{} not understood", percent(share))),
        all().filter_map(|quality| quality.missed_share).reduce(f64::max).map(|share| format!("{} missed", percent(share))),
        all().filter_map(|quality| quality.recorded_drops).reduce(u64::saturating_add).map(|drops| count(drops, "recorded drop")),
        Some(if report.pauses.is_empty() { "no pause frames" } else { "pause frames visible" }.into()),
    ];
    some_of(parts.into_iter().flatten(), usize::MAX)
}

pub fn pauses(report: &Report, most: usize) -> Sheet {
    let mut pauses: Vec<_> = report.pauses.iter().collect();
    pauses.order_by(|p| Reverse((p.paused_ns, p.xoff_frames)));
    sheet!("Pauses", pauses, most, |p|
        "Point": words(&p.point), "Sent by": words(p.sender.as_deref().unwrap_or(&p.source_mac)), "MAC": words(&p.source_mac), "Stops": words(or_dash(p.paused.as_ref())),
        "Priority": p.priority.map_or_else(|| words("all"), Cell::from), "XOFF": p.xoff_frames, "XON": p.xon_frames, "Paused": p.paused_ns,
        "Share": p.paused_share.map(Share), "Longest": p.longest_ns,
    )
}

pub fn points(report: &Report, most: usize) -> Sheet {
    sheet!("Capture points", &report.points, most, |p|
        "Point": words(&p.name), "Packets": p.packets, "Speed": p.link_bps, "Speed from": words(or_dash(p.link_speed_source)),
        "Snap length": p.quality.snap_length.map(u32::from), "Resolution": p.quality.time_resolution_ns, "Directions": p.quality.directions,
        "Duplicates": p.quality.duplicates, "Missed": p.quality.missed_share.map(Share), "Recorded drops": p.quality.recorded_drops,
        "Pause frames": p.counts.pfc + p.counts.pause, "Clock offset": p.clock_offset_ns, "Give or take": p.clock_uncertainty_ns,
    )
}

/// An extract numbers its frames anew, and its comments say which are evidence.
pub fn extract_filter(finding: &Finding) -> String {
    format!("frame.comment contains \"evidence of finding {},\"", finding.id)
}

pub fn evidence(finding: &Finding) -> Sheet {
    sheet!("Evidence", &finding.evidence, usize::MAX, |e| "Frame": e.frame, "Time": e.time_ns, "Shows": words(&e.note), "File": words(&e.file))
}

/// Such as "Fail against nvidia: 1 failed (data_class), 2 unknown, 9 passed, 0 skipped."
pub fn checks_verdict(report: &Report) -> Option<String> {
    let verification = report.verification.as_ref()?;
    let with = |status: Status| verification.checks.iter().filter(move |check| check.status == status);
    let [passed, failed, unknown, skipped] =
        [Status::Pass, Status::Fail, Status::Unknown, Status::Skipped].map(|status| with(status).count());
    let which = if failed > 0 { format!(" ({})", some_of(with(Status::Fail).map(|check| check.id), 6)) } else { String::new() };
    let verdict = match verification.verdict {
        Status::Fail => "Fail",
        Status::Unknown => "Undecided",
        Status::Pass | Status::Skipped => "Pass",
    };
    Some(format!(
        "{verdict} against {}: {failed} failed{which}, {unknown} unknown, {passed} passed, {skipped} skipped.",
        verification.policy
    ))
}

pub fn checks(report: &Report) -> Sheet {
    let mut checks: Vec<_> = report.verification.iter().flat_map(|verification| &verification.checks).collect();
    checks.order_by(|check| Reverse(check.status));
    sheet!("Checks", checks, usize::MAX, |c|
        "Check": words(c.id), "Status": words(c.status), "Expected": words(&c.expected), "Observed": words(&c.observed),
        "Frames, or what would decide it": words(c.next.clone().unwrap_or_else(|| frames(&c.evidence))),
    )
}

pub fn balance_notes(report: &Report) -> Vec<String> {
    let balance = &report.balance;
    let limiting = balance.links.first().and_then(|link| Some((link, link.full_share.filter(|share| *share > 0.0)?)));
    let notes = [
        limiting.map(|(link, share)| {
            format!("The link that limits the rest is {} to {}: full {} of the time.", link.point, link.to, percent(share))
        }),
        balance.bisection.as_ref().map(|cut| {
            format!("Bisection, over the known links: {} offered of {} available.", or_dash(cut.offered_bps), cut.available_bps)
        }),
        balance.rounds.as_ref().map(|job| format!("{} work in rounds of {}.", count(job.hosts, "host"), job.round_ns)),
    ];
    notes.into_iter().flatten().collect()
}

pub fn balance(report: &Report, most: usize) -> [Sheet; 4] {
    let key = |total: &Total| words(or_dash(total.key[0].as_ref()));
    [
        sheet!("Links", &report.balance.links, most, |l|
            "Point": words(&l.point), "From": words(&l.from), "To": words(&l.to), "Flows": l.flows, "Mean load": l.mean_bps,
            "Utilization": l.utilization.map(Share), "Full": l.full_share.map(Share), "Paused": l.paused_ns,
        ),
        sheet!("Switches", &report.balance.switches, most, |s|
            "Switch": words(&s.name), "To hosts": s.host_bps, "Uplinks": s.uplink_bps, "Oversubscription": s.oversubscription, "Offered to uplinks": s.offered_bps,
        ),
        sheet!("Senders", &report.rollups.hosts, most, |t|
            "Host": key(t), "Flows": t.flows, "Payload": Bytes(t.payload_bytes), "Resent": t.retransmitted_packets, "CE": t.ce_packets, "CNP": t.cnps,
        ),
        sheet!("Classes", &report.rollups.classes, most, |t| "DSCP": key(t), "Flows": t.flows, "Payload": Bytes(t.payload_bytes), "Resent": t.retransmitted_packets),
    ]
}

/// Such as "better: time paused, p99 round trip".
pub fn comparison_verdict(comparison: &Comparison) -> String {
    let with_trend = || comparison.changes.iter().filter(|change| change.trend == comparison.verdict);
    let weight = with_trend().map(|change| change.weight).min();
    let name = |change: &Change| {
        if change.metric == Metric::Finding {
            change.subject.parse().map_or_else(|_| change.subject.clone(), |kind: Kind| kind.title().into())
        } else {
            change.metric.to_string()
        }
    };
    let reasons: BTreeSet<String> = with_trend().filter(|change| Some(change.weight) == weight).map(name).collect();
    match comparison.verdict {
        Trend::Unknown => "unknown: these two cannot be compared".into(),
        Trend::Same => "same: nothing that counts changed by more than the tolerance".into(),
        trend => format!("{trend}: {}", some_of(reasons, 6)),
    }
}

pub fn changes(comparison: &Comparison, most: usize) -> Sheet {
    let changed: Vec<_> = comparison.changes.iter().filter(|change| change.trend != Trend::Same).collect();
    let counts_as = |weight| match weight {
        Weight::Harm => "harm",
        Weight::Detail => "detail",
        Weight::Culprit => "culprit, not counted",
    };
    sheet!("Changes", changed, most, |c|
        "Counts as": words(counts_as(c.weight)), "Trend": words(c.trend), "What": words(c.metric), "Of": words(&c.subject), "Before": words(c.metric.format(c.before)), "After": words(c.metric.format(c.after)),
    )
}
