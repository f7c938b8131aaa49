//! An incident's timeline, episodes, victims and culprits, and what all incidents cost.

use super::{Cell, Share, Sheet, link, words};
use crate::base::order::Order;
use crate::base::text::{or_dash, some_of};
use crate::model::{EpisodeRow, Event, Finding, FlowNumber, FlowRow, Impact, Report};
use std::cmp::Reverse;

fn timeline(report: &Report, events: &[Event]) -> Sheet {
    let frame = |event: &Event| match &event.frame {
        None => "none".into(),
        Some(frame) if report.capture.files.len() == 1 => frame.frame.to_string(),
        Some(frame) => format!("{} in {}", frame.frame, frame.file),
    };
    let time_of_day = |event: &Event| or_dash(event.utc.as_ref().and_then(|utc| utc.split(['T', 'Z']).nth(1)));
    sheet!("Timeline", events, usize::MAX, |e|
        "UTC": words(time_of_day(e)), "Offset": e.time_ns, "Event": words(crate::words::stage(e.stage)), "What happened": words(&e.what),
        "Frame": words(frame(e)),
    )
}

fn episodes(report: &Report, finding: u32, most: usize) -> Sheet {
    let mut rows: Vec<&EpisodeRow> = report.episodes.iter().filter(|episode| episode.finding == finding).collect();
    rows.order_by(|episode| Reverse(episode.window.len()));
    sheet!("Episodes, the longest first", rows, most, |e|
        "Start (UTC)": words(or_dash(report.capture.utc(e.window.start))), "Offset": e.window.start, "Length": e.window.len(),
        "Root": words(&e.point), "Longest wait": e.peak_queue_ns, "Links paused": e.paused_links as u64,
        "Culprit flows": e.culprits.map(|flows| flows as u64), "Packets kept": words(if e.examined { "yes" } else { "no" }),
    )
}

/// The tables of a congestion finding. Several episodes get a row each, and the timeline is that of the worst.
pub fn incident(report: &Report, finding: &Finding, most: usize) -> Vec<Sheet> {
    let Some(incident) = &finding.incident else { return Vec::new() };
    let end = |flow: FlowNumber, side: usize, name: &str| {
        words(FlowRow::find(&report.flows, flow).map_or_else(|| name.into(), |row| row.ends()[side].clone()))
    };
    let mut victims: Vec<_> = incident.victims.iter().collect();
    victims.order_by(|victim| Reverse(victim.lost_ns));
    let (mut timeline, episodes) =
        (timeline(report, &incident.timeline), Some(episodes(report, finding.id, most)).filter(|sheet| sheet.total > 1));
    if episodes.is_some() {
        timeline.title = "Timeline of the worst episode";
    }
    let parts = [
        sheet!("Victims", victims, most, |v|
            "Flow": link(v.flow), "From": end(v.flow, 0, &v.src), "To": end(v.flow, 1, &v.dst), "Time lost": v.lost_ns, "Before": v.before_bps,
            "During": v.during_bps, "Lost": Share(v.lost_share), "Stalled": v.stalled_ns, "RTT before": v.rtt_before_ns,
            "RTT during": v.rtt_during_ns, "Longest RTT": v.rtt_longest_ns, "How": words(crate::words::harm(v.harm)), "Chain from the root": words(v.chain.join(" < ")),
        ),
        sheet!("Culprits", &incident.culprits, most, |c|
            "Flow": link(c.flow), "From": end(c.flow, 0, &c.src), "To": end(c.flow, 1, &c.dst), "Share of the root link": Share(c.share),
            "Rate": c.during_bps,
        ),
        sheet!("Blame", &incident.blame, most, |b| "By": words(&b.by), "Name": words(&b.name), "Share of the root link": Share(b.share)),
    ];
    [timeline].into_iter().chain(episodes).chain(parts).collect()
}

fn costs(impact: &Impact) -> Cell {
    words(some_of(impact.costs.iter().map(|cost| format!("{} to finding {}", cost.lost_ns, cost.finding)), 4))
}

/// Jobs and the like before hosts, with `most` rows of each, and then the flows.
pub fn impact(report: &Report, most: usize) -> [Sheet; 2] {
    let (flows, groups): (Vec<&Impact>, Vec<&Impact>) = report.impact.iter().partition(|row| row.flow.is_some());
    let mut shown: Vec<&Impact> = groups.chunk_by(|a, b| a.by == b.by).flat_map(|rows| rows.iter().take(most).copied()).collect();
    shown.order_by(|row| row.by == "host");
    let by_group = sheet!("Time lost, by sender", shown, usize::MAX, |i|
        "By": words(&i.by), "Name": words(&i.name), "Victim flows": i.flows, "Lost in all": i.lost_ns, "By the worst flow": i.worst_flow_ns,
        "Lost to": costs(i),
    );

    [
        Sheet { total: groups.len(), ..by_group },
        sheet!("Time lost, by flow", flows, most, |i| "Flow": i.flow.map(link), "Between": words(&i.name), "Time lost": i.lost_ns, "Lost to": costs(i)),
    ]
}
