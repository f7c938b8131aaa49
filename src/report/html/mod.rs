//! The report as one offline page.

mod flow;
pub(super) mod parts;

pub use flow::flow_page;

use super::charts::Figures;
use super::sheets::{self, Sheet};
use crate::base::order::Order;
use crate::base::text::{bytes, some_of};
use crate::model::{Finding, FlowNumber, FlowRow, Report, Status};
use maud::{Markup, html};
use parts::{figures, list, page};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::RefCell;
use std::collections::BTreeSet;

/// Rows in a table. With the caps on findings and flow pages they keep the page to a few megabytes.
const FLOW_ROWS: usize = 500;
const FLOW_PAGES: usize = 800;
const POINT_ROWS: usize = 1000;
const ROWS: usize = 100;
const FEW_ROWS: usize = 10;
const FINDINGS: usize = 40;
/// The later findings have short tables.
const FULL_FINDINGS: u32 = 3;
const LINKED_FLOWS: usize = 20;
const MATRIX_HOSTS: usize = 16;

/// The question that the page answers first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lead {
    Findings,
    Checks,
}

struct Page<'a> {
    report: &'a Report,
    figures: &'a Figures,
    /// A flow gets a page as it is first linked to.
    linked: RefCell<BTreeSet<FlowNumber>>,
}

type Section = (&'static str, &'static str, Markup);

impl Page<'_> {
    /// Gives the flow a page if there is room, and says whether it has one.
    fn reserve_page(&self, id: FlowNumber) -> bool {
        let mut linked = self.linked.borrow_mut();
        let has_room = linked.len() < FLOW_PAGES || self.report.life_of(id).is_some();
        linked.contains(&id) || has_room && FlowRow::find(&self.report.flows, id).is_some() && linked.insert(id)
    }

    fn table(&self, sheet: &Sheet) -> Markup {
        parts::table(sheet, |flow| self.reserve_page(flow))
    }

    fn tables(&self, sheets: impl IntoIterator<Item = Sheet>) -> Markup {
        html! { @for sheet in sheets { (self.table(&sheet)) } }
    }

    fn finding(&self, finding: &Finding) -> Markup {
        let mut tables =
            sheets::incident(self.report, finding, if finding.id <= FULL_FINDINGS { ROWS } else { FEW_ROWS }).into_iter();
        html! {
            article id={ "finding-" (finding.id) } class=(finding.severity) {
                h3 { (finding.id) ". " (finding.kind.title()) " " span.badge { (finding.severity) ", " (finding.confidence) } }
                p { (finding.summary) }
                (list(&sheets::when(self.report, finding).into_iter().chain(finding.details.iter().cloned()).collect::<Vec<_>>()))
                p { strong { "Advice. " } (finding.advice) }
                @for command in &finding.commands { p.note { "On " (command.system) ":" } pre { (command.lines.join("\n")) } }
                @if !finding.flows.is_empty() {
                    p { "Flows:"
                        @for flow in finding.flows.iter().take(LINKED_FLOWS) { " " (parts::flow_link(*flow, self.reserve_page(*flow))) }
                        @if finding.flows.len() > LINKED_FLOWS { " and " (finding.flows.len() - LINKED_FLOWS) " more" }
                    }
                }
                @if let Some(window) = finding.window().filter(|_| !self.figures.overview.is_empty()) {
                    p.hint { a.zoom href="#timeline" data-from=(window.start.0) data-to=(window.end.0) { "Show on the whole capture's timeline" } }
                }
                (self.tables(tables.next()))
                (figures(self.figures.of(finding.id)))
                (self.tables(tables))
                (self.table(&sheets::evidence(finding)))
                @for own in &finding.display_filters { p.note { "Wireshark filter for " (own.file) ": " code { (own.filter) } } }
                @if !finding.evidence.is_empty() { p.note { "In an extract of this finding: " code { (sheets::extract_filter(finding)) } } }
            }
        }
    }

    fn matrix(&self) -> Markup {
        let pairs: Vec<(&str, &str, u64)> = self
            .report
            .rollups
            .host_pairs
            .iter()
            .filter_map(|total| Some((total.key[0].as_deref()?, total.key[1].as_deref()?, total.payload_bytes)))
            .collect();
        let busiest = |end: for<'a> fn(&(&'a str, &'a str, u64)) -> &'a str| {
            let mut seen = FxHashSet::default();
            let mut hosts: Vec<&str> = pairs.iter().map(end).filter(|host| seen.insert(*host)).take(MATRIX_HOSTS).collect();
            hosts.sort_unstable();
            hosts
        };
        let (senders, receivers, most) =
            (busiest(|pair| pair.0), busiest(|pair| pair.1), pairs.first().map_or(1, |pair| pair.2.max(1)));
        let volume: FxHashMap<_, _> = pairs.iter().map(|(src, dst, bytes)| ((*src, *dst), *bytes)).collect();
        html! {
            @if pairs.len() > 2 {
                h4 { "Traffic matrix (payload from row to column, busiest hosts)" }
                div.scroll { table.matrix {
                    tr { td {} @for dst in &receivers { th { (dst) } } }
                    @for src in &senders { tr {
                        th { (src) }
                        @for dst in &receivers {
                            @if let Some(sent) = volume.get(&(*src, *dst)) {
                                td.n style={ "background:rgb(86 180 233/" (10 + sent * 80 / most) "%)" } { (bytes(*sent)) }
                            } @else { td {} }
                        }
                    } }
                } }
            }
        }
    }

    fn sections(&self) -> Vec<Section> {
        let (report, has_rows) = (self.report, |sheets: &[Sheet]| sheets.iter().any(|sheet| !sheet.rows.is_empty()));
        let (lab, lab_notes) = (sheets::lab(report, ROWS), sheets::lab_notes(report));
        let switches = sheets::switches(report, ROWS);
        let sections = [
            (!report.findings.is_empty()).then(|| ("findings", "Findings", html! {
                @for finding in report.findings.iter().take(FINDINGS) { (self.finding(finding)) }
            })),
            (!report.impact.is_empty()).then(|| ("impact", "Impact", self.tables(sheets::impact(report, ROWS)))),
            report.has_storage().then(|| ("storage", "Storage", html! {
                (list(&sheets::storage_limits(report, FEW_ROWS))) (figures(&self.figures.storage)) (self.tables(sheets::storage(report, ROWS)))
            })),
            (!self.figures.overview.is_empty()).then(|| ("timeline", "Timeline", figures(&self.figures.overview))),
            sheets::checks_verdict(report).map(|verdict| ("checks", "Checks", html! { p { (verdict) } (self.table(&sheets::checks(report))) })),
            (!report.flows.is_empty()).then(|| ("flows", "Flows", self.table(&sheets::flow::list(report, FLOW_ROWS)))),
            (!report.pauses.is_empty() || has_rows(&lab) || !lab_notes.is_empty()).then(|| ("control", "Pauses and ECN", html! {
                (list(&lab_notes)) (figures(&self.figures.queues)) (self.table(&sheets::pauses(report, ROWS))) (self.tables(lab))
            })),
            (!report.flows.is_empty()).then(|| ("balance", "Balance", html! {
                (list(&sheets::balance_notes(report))) (figures(&self.figures.map)) (self.matrix()) (self.tables(sheets::balance(report, ROWS)))
            })),
            has_rows(&switches).then(|| ("switches", "Switches", self.tables(switches))),
            Some(("points", "Capture points", html! {
                p { "Files: " (some_of(&report.capture.files, 20)) }
                (self.table(&sheets::points(report, POINT_ROWS))) (self.table(&sheets::not_understood(report)))
            })),
        ];
        sections.into_iter().flatten().collect()
    }

    fn flow_pages(&self) -> Markup {
        let name = |finding: &Finding| {
            let is_shown = self.report.findings.iter().take(FINDINGS).any(|shown| shown.id == finding.id);
            html! { @if is_shown { a href={ "#finding-" (finding.id) } { "Finding " (finding.id) "." } } @else { "Finding " (finding.id) "." } }
        };
        html! {
            @for row in self.linked.borrow().iter().filter_map(|id| FlowRow::find(&self.report.flows, *id)) {
                section.flow id={ "flow-" (row.id) } {
                    (flow::content(self.report, row, self.figures.of_flow(row.id), name, |other| self.linked.borrow().contains(&other)))
                    p.hint { a href="#flows" { "All flows" } }
                }
            }
        }
    }
}

fn header(report: &Report, lead: Lead) -> Markup {
    let checked = report.verification.as_ref().zip(sheets::checks_verdict(report)).filter(|_| lead == Lead::Checks);
    let class = match checked.as_ref().map(|(verification, _)| verification.verdict) {
        Some(Status::Fail) => Some("critical".into()),
        Some(Status::Unknown) => Some("warning".into()),
        Some(Status::Pass | Status::Skipped) => None,
        None => report.findings.first().map(|finding| finding.severity.to_string()),
    };
    let notes: Vec<String> =
        report.capture.relevant_blind_spots.iter().chain(report.warnings.iter().take(ROWS)).cloned().collect();
    html! {
        header class=[class] {
            @if let Some((_, verdict)) = &checked {
                h1 { (verdict) }
                p { strong { "Apart from the checks: " } (report.verdict) }
            } @else {
                h1 { (report.verdict) }
                @if !report.brief.is_empty() { div.brief { strong { "In short" } @for paragraph in &report.brief { p { (paragraph) } } } }
            }
            p { (sheets::overview(report)) }
            p { strong { "Capture quality: " } (sheets::quality(report)) "." }
            (list(&notes))
            @if report.findings.len() > 1 {
                p.findings {
                    strong { "Findings: " }
                    @for finding in report.findings.iter().take(FINDINGS) { a href={ "#finding-" (finding.id) } { (finding.id) ". " (finding.kind.title()) } " " }
                    @if report.findings.len() > FINDINGS { "and " (report.findings.len() - FINDINGS) " more in report.json" }
                }
            }
        }
    }
}

pub fn html(report: &Report, figures: &Figures, lead: Lead) -> String {
    let content = Page { report, figures, linked: RefCell::default() };
    let mut sections = content.sections();
    sections.order_by(|(id, ..)| !(lead == Lead::Checks && *id == "checks"));
    let body = html! {
        nav { strong { "rocescope" } @for (id, title, _) in &sections { a href={ "#" (id) } { (title) } } }
        (header(report, lead))
        @for (id, title, content) in &sections { section id=(id) { h2 { (title) } (content) } }
        (content.flow_pages())
    };
    page(&some_of(&report.capture.files, 1), &body, "Long tables are cut here; report.json and tables/ have every row.")
}
