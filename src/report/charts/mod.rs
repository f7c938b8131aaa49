//! The charts, drawn once with plotters as SVG for both the page and the Markdown.

mod bars;
pub mod both;
mod canvas;
mod map;
mod queues;
mod time;

use crate::base::order::Order;
use crate::base::time::Window;
use crate::model::{Finding, FlowNumber, Kind, Life, Map, Report, Timeline};
use anyhow::Result;
use rayon::prelude::*;
use time::{Axis, Quantity};

/// The deepest queues are drawn.
const QUEUES: usize = 1;

pub struct Figure {
    name: String,
    pub title: &'static str,
    pub svg: String,
    /// The range of its time axis, if it has one.
    pub window: Option<Window>,
}

impl Figure {
    pub fn file(&self) -> String {
        format!("charts/{}.svg", self.name)
    }
}

#[derive(Default)]
pub struct Figures {
    pub overview: Vec<Figure>,
    pub storage: Vec<Figure>,
    pub queues: Vec<Figure>,
    /// The plain map, unless a finding shows one.
    pub map: Vec<Figure>,
    incidents: Vec<(u32, Vec<Figure>)>,
    /// These are in the page alone.
    flows: Vec<(FlowNumber, Vec<Figure>)>,
}

fn still(name: String, title: &'static str, svg: String) -> Figure {
    Figure { name, title, svg, window: None }
}

/// One link alone makes no map.
fn fabric_map(name: String, title: &'static str, map: &Map) -> Result<Option<Figure>> {
    (map.nodes.len() > 2).then(|| Ok(still(name, title, map::fabric(title, map)?))).transpose()
}

fn incident(report: &Report, finding: &Finding, curves: &Timeline, map: &Map) -> Result<Vec<Figure>> {
    const CYCLE: &str = "The cycle: each link's traffic waits for the next link";
    const TREE: &str = "Pause tree: each link is paused because of the one it hangs from";
    let (name, shade) = (format!("finding-{}", finding.id), finding.window().filter(|_| finding.count == 1));
    let (tree, is_deadlock) =
        (finding.incident.as_ref().map_or(&[][..], |incident| &incident.pause_tree), finding.kind == Kind::Deadlock);
    let mut figures = Vec::new();
    if is_deadlock {
        figures.push(still(format!("{name}-cycle"), CYCLE, map::cycle(CYCLE, tree)?));
    }
    figures.extend(fabric_map(format!("{name}-map"), "Where it happened; arrows go with the traffic", map)?);
    figures.extend(timeline(report, &name, curves, ["Goodput", "Mean ACK round trip"], shade)?);
    if tree.iter().any(|branch| branch.parent.is_some()) {
        figures.push(still(
            format!("{name}-tree"),
            TREE,
            bars::pause_tree(TREE, tree, if is_deadlock { "in the cycle" } else { "root" })?,
        ));
    }
    Ok(figures)
}

pub fn life(report: &Report, life: &Life) -> Result<Vec<Figure>> {
    const SEQUENCE: &str = "PSN against time";
    let (name, start) = (format!("flow-{}", life.flow), report.capture.start.as_deref().unwrap_or_default());
    let mut figures = Vec::from_iter(fabric_map(format!("{name}-map"), "Its path", &life.map)?);
    if let Some(window) = life.curves.window().filter(|_| !life.sequence.sent.is_empty()) {
        let axis = Axis { cells: &life.curves.cells, window, shade: None, start };
        let svg = axis.sequence(&format!("{SEQUENCE}, at {}", life.sequence.point), &life.sequence)?;
        figures.push(Figure { name: format!("{name}-psn"), title: SEQUENCE, svg, window: Some(window) });
    }
    let mut curves = timeline(report, &name, &life.curves, ["Goodput", "Mean ACK round trip"], None)?;
    // The pauses explain the steps of the PSNs, so they stand right below them.
    curves.order_by(|figure| !figure.name.ends_with("pauses"));
    figures.extend(curves);
    Ok(figures)
}

fn timeline(
    report: &Report,
    name: &str,
    timeline: &Timeline,
    [throughput, latency]: [&'static str; 2],
    shade: Option<Window>,
) -> Result<Vec<Figure>> {
    let Some(window) = timeline.window() else { return Ok(Vec::new()) };
    let axis = Axis { cells: &timeline.cells, window, shade, start: report.capture.start.as_deref().unwrap_or_default() };
    let charts = [
        ("throughput", throughput, &timeline.throughput, Some(Quantity::Rate)),
        ("latency", latency, &timeline.latency, Some(Quantity::Time)),
        ("ecn", "CE marks and CNPs", &timeline.signals, Some(Quantity::Frequency)),
        ("pauses", "Time paused, by link", &timeline.pauses, None),
    ];
    let draw = |(part, title, curves, quantity): (&str, &'static str, &Vec<_>, Option<Quantity>)| {
        let svg = quantity.map_or_else(|| axis.heat_map(title, curves), |quantity| axis.lines(title, curves, quantity))?;
        Ok(Figure { name: format!("{name}-{part}"), title, svg, window: Some(window) })
    };
    charts.into_iter().filter(|(_, _, curves, _)| !curves.is_empty()).map(draw).collect()
}

impl Figures {
    pub fn draw(report: &Report) -> Result<Self> {
        let mut figures = Self {
            overview: timeline(
                report,
                "capture",
                &report.charts.overview,
                ["Load on the busiest links", "Mean ACK round trip"],
                None,
            )?,
            storage: timeline(report, "nfs", &report.charts.storage, ["File data", "Mean latency of the calls in flight"], None)?,
            flows: report.charts.lives.par_iter().map(|own| Ok((own.flow, life(report, own)?))).collect::<Result<_>>()?,
            ..Self::default()
        };
        for (nth, queue) in (1..).zip(report.queues.iter().take(QUEUES)) {
            const DEPTH: &str = "Depth of a queue";
            const MARKING: &str = "Share of the packets that it marked, by its depth";
            let drawn = queues::depth_over_time(DEPTH, queue, report.capture.start.as_deref().unwrap_or_default())?;
            figures.queues.extend(drawn.map(|(window, svg)| Figure {
                name: format!("queue-{nth}-depth"),
                title: DEPTH,
                svg,
                window: Some(window),
            }));
            if queue.ecn_kmin_bytes.is_some() {
                figures.queues.push(still(format!("queue-{nth}-marking"), MARKING, queues::marking(MARKING, queue)?));
            }
        }
        let mounts = report.mounts();
        if !mounts.is_empty() {
            const TITLE: &str = "Where the time went";
            figures.storage.insert(0, still("nfs-split".into(), TITLE, bars::time_account(TITLE, &mounts)?));
        }
        let peers = [
            ("servers", "Mean latency of the servers with the most time"),
            ("clients", "Mean latency of the clients with the most time"),
            ("files", "Mean latency of the files with the most time"),
        ];
        for ((name, title), curves) in peers.into_iter().zip(&report.charts.storage_peers) {
            figures.storage.extend(timeline(report, name, curves, ["", title], None)?);
        }
        for (id, curves, map) in &report.charts.incidents {
            let Some(finding) = report.findings.iter().find(|finding| finding.id == *id) else { continue };
            figures.incidents.push((*id, incident(report, finding, curves, map)?));
        }
        if figures.incidents.is_empty() {
            figures.map.extend(fabric_map("map".into(), "The fabric, as far as it was captured", &report.charts.map)?);
        }
        Ok(figures)
    }

    pub fn of_flow(&self, flow: FlowNumber) -> &[Figure] {
        self.flows.iter().find(|(id, _)| *id == flow).map_or(&[], |(_, figures)| figures)
    }

    pub fn of(&self, finding: u32) -> &[Figure] {
        self.incidents.iter().find(|(id, _)| *id == finding).map_or(&[], |(_, figures)| figures)
    }

    pub fn all(&self) -> impl Iterator<Item = &Figure> {
        self.overview
            .iter()
            .chain(&self.storage)
            .chain(&self.queues)
            .chain(&self.map)
            .chain(self.incidents.iter().flat_map(|(_, figures)| figures))
    }
}
