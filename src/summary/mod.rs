//! Turns a fabric and its diagnosis into the rows of the report.

mod balance;
mod blind_spots;
mod devices;
mod episodes;
mod excerpt;
mod flows;
mod lives;
mod map;
mod pauses;
mod peers;
mod points;
mod policy;
mod precision;
mod sequence;
mod storage;
mod switches;
mod timelines;
mod unread;

pub use excerpt::Excerpt;
pub use policy::observed_policy;

use crate::base::text::{count, percent};
use crate::diagnosis::Diagnosis;
use crate::fabric::Fabric;
use crate::model::{Capture, Charts, Finding, FlowNumber, PointRow, Report, Rollups, SCHEMA, Severity};
use crate::observations::{Counts, ProtocolId, Selection};
use crate::{aggregate, verify, words};
use blind_spots::Topic;
use flows::Listed;

/// What a report has only on request.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    pub checks: bool,
    pub lives: Lives,
    /// The process ends after this report, so the flows' facts may be leaked on purpose: dropping them would take longer.
    pub is_last: bool,
}

impl Extras {
    pub fn last(lives: Lives) -> Self {
        Self { checks: false, lives, is_last: true }
    }
}

/// The flows that are followed over time.
#[derive(Clone, Copy, Default)]
pub enum Lives {
    #[default]
    None,
    Notable,
    /// That with this number, or else the only one.
    One(Option<FlowNumber>),
}

fn capture(fabric: &Fabric, diagnosis: &Diagnosis<'_>, points: &[PointRow], has_checks: bool) -> Capture {
    let (shortages, incomplete) = precision::shortages(fabric, points, diagnosis.rounds.is_some());
    let unread = unread::blind_spot(fabric);
    let general = |spot: &String| (Topic::Anything, spot.clone());
    let spots: Vec<_> =
        unread.iter().map(general).chain(blind_spots::blind_spots(fabric)).chain(shortages.iter().map(general)).collect();
    let relevant = spots.iter().filter(|(topic, _)| topic.bears_on_verdict(&diagnosis.findings, has_checks));
    let mut files = fabric.sources.files.clone();
    files.sort();
    let mut counts = Counts::default();
    fabric.points.iter().for_each(|point| counts.add(&point.counts));
    Capture {
        files,
        packets: fabric.sources.records,
        start: fabric.origin.map(crate::base::time::Nanos::utc),
        duration_ns: fabric.points.iter().any(|point| point.window.is_some()).then(|| fabric.window.len()),
        duplicates: fabric.points.iter().map(|point| point.quality.duplicates).sum(),
        counts,
        estimated: fabric.points.iter().any(crate::fabric::Point::is_sampled),
        incomplete: incomplete || unread.is_some(),
        relevant_blind_spots: relevant.map(|(_, spot)| spot.clone()).collect(),
        blind_spots: spots.into_iter().map(|(_, spot)| spot).collect(),
        not_understood: unread::row(fabric),
    }
}

/// `limit` is a sentence on what limits the storage traffic, if there is any.
fn verdict(fabric: &Fabric, capture: &Capture, findings: &[Finding], flows: usize, limit: Option<String>) -> String {
    let has_traffic = fabric.points.iter().any(|point| point.counts.rdma > 0);
    let is_partial = capture.incomplete || unread::is_much(&capture.not_understood);
    let all_clear = if is_partial { "No fault found in the part that could be examined" } else { "No fault found" };
    let unread = capture.not_understood.kinds.iter().find(|kind| kind.matters);
    match findings.first() {
        Some(worst) if worst.severity != Severity::Info => {
            words::also_critical(findings).map_or_else(|| worst.summary.clone(), |rest| format!("{} {rest}", worst.summary))
        }
        _ if let Some(limit) = limit => format!("{all_clear}. {limit}"),
        Some(note) if !has_traffic && fabric.points.iter().all(|point| point.mounts.is_empty()) => {
            format!("No RDMA flow to judge. Of note: {}", note.summary)
        }
        Some(note) => format!("{all_clear}. Of note: {}", note.summary),
        None if flows == 0
            && let Some(unread) = unread =>
        {
            format!("Nothing to judge: {} of the frames could not be analyzed ({}).", percent(unread.share), unread.what)
        }
        None if has_traffic && flows == 0 => "No flow to judge: none was captured, or none matches --host and --qp.".into(),
        None if has_traffic => {
            let unchecked = fabric.points.iter().any(|point| point.counts.rdma > 0 && point.speed.is_none());
            let caveat = if unchecked { " Overload was not checked: give --link-speed." } else { "" };
            let (flows, points) = (count(flows, "flow"), count(fabric.points.len(), "capture point"));
            format!("{all_clear} {} {flows} at {points}.{caveat}", if is_partial { "of" } else { "in" })
        }
        None if fabric.sources.records > 0 && fabric.points.iter().all(|point| point.packets == 0) => {
            "No packet lies between --from and --to.".into()
        }
        None => "No RDMA traffic in this capture, so it says nothing about the fabric.".into(),
    }
}

/// Keeps the findings about the listed flows and about no flow in particular.
fn narrow(findings: &mut Vec<Finding>, listed: &Listed) {
    findings.retain_mut(|finding| {
        let mut lists = [&mut finding.culprits, &mut finding.victims, &mut finding.flows];
        let general = lists.iter().all(|list| list.is_empty());
        lists.iter_mut().for_each(|list| list.retain(|id| listed.find(*id).is_some()));
        general || lists.iter().any(|list| !list.is_empty())
    });
}

fn warnings(fabric: &Fabric, capture: &Capture) -> Vec<String> {
    let mut warnings = fabric.sources.warnings.clone();
    warnings.sort();
    warnings.dedup();
    warnings.extend(unread::warnings(fabric));
    if capture.packets == 0 {
        warnings.push("the capture holds no packets".into());
    } else if capture.duration_ns.is_none() {
        warnings.push("no packet is left to analyze; check --from and --to".into());
    }
    if capture.counts.malformed > 0 {
        warnings.push(format!(
            "{} counted and skipped; `rocescope packets` shows which",
            count(capture.counts.malformed, "malformed frame")
        ));
    }
    if capture.counts.cut_short > 0 {
        warnings.push(format!("{} cut too short to decode; capture 128 bytes or more", count(capture.counts.cut_short, "frame")));
    }
    warnings
}

/// The whole report but for its roll-ups, which the tables add.
pub fn summarize(whole: Fabric, selection: &Selection, extras: Extras) -> anyhow::Result<Report> {
    let fabric = &whole;
    let diagnosis = Diagnosis::of(fabric)?;
    let listed = Listed::of(fabric, selection);
    let judged = || {
        let lab = verify::measure(fabric, &diagnosis);
        let verification = extras.checks.then(|| verify::verify(fabric, &diagnosis, &lab));
        let points = points::rows(fabric);
        (lab, verification, capture(fabric, &diagnosis, &points, extras.checks), points)
    };
    let drawn = || {
        (timelines::charts(fabric, &diagnosis), balance::balance(fabric), lives::lives(fabric, &diagnosis, &listed, extras.lives))
    };
    let ((lab, verification, capture, points), (charts, balance, lives)) = rayon::join(judged, drawn);
    let mounts = storage::selected(fabric, &diagnosis, selection);
    let (nfs, nvme) = (storage::nfs_ops(fabric, &mounts), storage::nvme_ops(fabric, &mounts));
    let [(nfs_mounts, nfs_calls), (nvme_sessions, nvme_commands)] =
        ProtocolId::ALL.map(|protocol| storage::mounts_and_calls(fabric, &diagnosis, &mounts, protocol));
    let in_use: Vec<_> = mounts.into_iter().filter(|study| !study.facts.is_probe()).collect();
    let (storage, by_operation, storage_peers) = peers::compare(fabric, &in_use);
    let limit = storage::headline(fabric, &in_use);
    let mut episodes = episodes::rows(fabric, &diagnosis);
    let (queues, nics) = (devices::queues(fabric, &diagnosis), devices::nics(fabric, &diagnosis));
    let incidents = diagnosis.incidents().map(|(finding, summed)| (finding.id, summed));
    let impact = aggregate::impact(fabric, incidents, |number| listed.find(number).is_some())?;
    let mut findings = diagnosis.findings;
    let mut warnings = warnings(fabric, &capture);
    if !selection.is_all() || !fabric.sources.selections.iter().any(Selection::is_all) {
        narrow(&mut findings, &listed);
        episodes.retain(|episode| findings.binary_search_by_key(&episode.finding, |finding| finding.id).is_ok());
        warnings.extend(listed.0.is_empty().then(|| "no flow matches --host and --qp".into()));
    }
    let report = Report {
        schema: SCHEMA,
        verdict: verdict(fabric, &capture, &findings, listed.0.len(), limit),
        brief: words::brief(&findings, &capture, &impact),
        warnings,
        capture,
        findings,
        impact,
        points,
        flows: Vec::new(),
        pauses: pauses::rows(fabric, &diagnosis.sums.pauses),
        nfs,
        nfs_mounts,
        nvme,
        nvme_sessions,
        storage,
        drops: switches::drops(fabric),
        switch_ports: switches::ports(fabric),
        neighbours: switches::neighbours(fabric),
        queues,
        nics,
        balance: crate::model::Balance { rounds: diagnosis.rounds, ..balance },
        rollups: Rollups::default(),
        lab,
        verification,
        charts: Charts { storage: by_operation, storage_peers, lives, ..charts },
        nfs_calls,
        nvme_commands,
        episodes,
        pause_intervals: pauses::intervals(fabric),
    };
    let (roles, hops) = (diagnosis.roles, diagnosis.sums.hops);
    drop(diagnosis.mounts);
    let remains = whole.into_remains();
    let flows = flows::rows(&remains, &listed, &roles, &hops);
    remains.release(extras.is_last);
    Ok(Report { flows, ..report })
}
