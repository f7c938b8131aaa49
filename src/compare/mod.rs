//! Two reports side by side: whether less harm was done, or more, or the two cannot tell.

mod harm;
mod likeness;
mod traffic;

use crate::base::order::Order;
use crate::base::rate::BitRate;
use crate::base::text::percent;
use crate::base::time::Nanos;
use crate::model::Report;
use serde::Serialize;
use traffic::Matched;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Trend {
    Worse,
    Better,
    Same,
    /// For the verdict alone.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    #[strum(to_string = "finding")]
    Finding,
    #[strum(to_string = "victim flows")]
    Victims,
    #[strum(to_string = "time that victims lost")]
    VictimsLostNs,
    #[strum(to_string = "time paused")]
    PausedShare,
    #[strum(to_string = "packets resent")]
    ResentShare,
    #[strum(to_string = "median round trip")]
    AckRttP50Ns,
    #[strum(to_string = "p99 round trip")]
    AckRttP99Ns,
    #[strum(to_string = "throughput")]
    GoodputBps,
    #[strum(to_string = "median NFS latency")]
    NfsLatencyP50Ns,
    #[strum(to_string = "median NVMe latency")]
    NvmeLatencyP50Ns,
}

impl Metric {
    pub fn format(self, value: f64) -> String {
        match self {
            Self::Finding => ["none", "warning", "critical"][(value as usize).min(2)].into(),
            Self::Victims => value.to_string(),
            Self::PausedShare | Self::ResentShare => percent(value),
            Self::GoodputBps => BitRate(value as u64).to_string(),
            _ => Nanos(value as i64).to_string(),
        }
    }

    /// Differences up to this are noise, whatever their ratio.
    const fn floor(self) -> f64 {
        match self {
            Self::Finding | Self::GoodputBps | Self::Victims => 0.0,
            Self::VictimsLostNs => crate::episodes::thresholds::LEAST_HARM.float(),
            Self::PausedShare => 0.01,
            Self::ResentShare => 1e-6,
            _ => 1000.0,
        }
    }

    /// Two runs of one incast differ by this many times the tolerance, since a few marks decide how it goes.
    const fn scatter(self) -> f64 {
        match self {
            Self::Finding => 0.0,
            Self::Victims | Self::VictimsLostNs | Self::PausedShare | Self::ResentShare => 5.0,
            _ => 3.0,
        }
    }

    fn trend(self, [before, after]: [f64; 2], tolerance: f64) -> Trend {
        // A wide tolerance must still let a fall to nothing count.
        let base = if tolerance > 0.25 { before.min(after) } else { before };
        let margin = if self == Self::Finding { 0.0 } else { self.floor().max(base * tolerance) };
        match (after - before).abs() <= margin {
            true => Trend::Same,
            false if (after > before) == (self == Self::GoodputBps) => Trend::Better,
            false => Trend::Worse,
        }
    }
}

/// What a change counts for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Weight {
    /// It decides the verdict.
    Harm,
    /// It is about one pair of hosts, and decides only if the harm is the same and neither side is congested.
    Detail,
    /// It is about culprits, which a fix is meant to slow down.
    Culprit,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub metric: Metric,
    pub subject: String,
    /// For a finding: 0 is none, 1 a warning, 2 critical.
    pub before: f64,
    pub after: f64,
    pub trend: Trend,
    pub weight: Weight,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub verdict: Trend,
    /// Why the verdict is `unknown`.
    pub doubts: Vec<String>,
    pub changes: Vec<Change>,
    /// Traffic that only one side has, and that is not compared.
    pub only_before: Vec<String>,
    pub only_after: Vec<String>,
    pub warnings: Vec<String>,
}

struct Changes {
    list: Vec<Change>,
    tolerance: f64,
    is_congested: bool,
}

impl Changes {
    fn tolerance_of(&self, metric: Metric) -> f64 {
        self.tolerance * if self.is_congested { metric.scatter() } else { 1.0 }
    }

    /// Notes a measure, if both sides have it.
    fn note(&mut self, weight: Weight, metric: Metric, subject: &str, [old, new]: [Option<f64>; 2]) -> Option<&mut Change> {
        let (before, after) = old.zip(new)?;
        let trend = metric.trend([before, after], self.tolerance_of(metric));
        self.list.push(Change { metric, subject: subject.into(), before, after, trend, weight });
        self.list.last_mut()
    }

    /// `worse` if anything of this weight is, else `better` if anything is.
    fn trend(&self, weight: Weight) -> Option<Trend> {
        self.list
            .iter()
            .filter(|change| change.weight == weight)
            .map(|change| change.trend)
            .min()
            .filter(|trend| *trend != Trend::Same)
    }
}

pub fn compare(before: &Report, after: &Report, tolerance: f64) -> Comparison {
    let (reports, matched) = ([before, after], Matched::of(before, after));
    let is_congested = reports.iter().flat_map(|report| &report.findings).any(|finding| finding.incident.is_some());
    let mut changes = Changes { list: Vec::new(), tolerance, is_congested };
    harm::note(reports, &matched, &mut changes);
    matched.note(&mut changes);
    let trend =
        changes.trend(Weight::Harm).or_else(|| changes.trend(Weight::Detail).filter(|_| !is_congested)).unwrap_or(Trend::Same);
    let doubts = likeness::doubts(reports, &matched, &changes.list, trend);
    let mut warnings = Vec::new();
    if doubts.is_empty() && !before.pauses.is_empty() && after.pauses.is_empty() {
        warnings.push("the second has no pause frames; make sure that its mirror passes them".into());
    }
    changes.list.order_by(|change| (change.weight, change.trend));
    let [only_before, only_after] = matched.unmatched();
    Comparison {
        verdict: if doubts.is_empty() { trend } else { Trend::Unknown },
        doubts,
        changes: changes.list,
        only_before,
        only_after,
        warnings,
    }
}
