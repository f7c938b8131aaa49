//! `flow`.

use super::args::Flow;
use super::session::Session;
use super::{print, to_stdout, warn};
use crate::base::text::{count, some_of};
use crate::model::{FlowRow, Report};
use crate::output::{Entry, Folder};
use crate::report::{self, json, terminal};
use crate::summary::{Extras, Lives};
use anyhow::{Context, Result};

const PAGE: &str = "flow.html";

fn why_none(report: &Report, wanted: Option<u32>) -> String {
    let listed = |flow: &FlowRow| format!("{} ({})", flow.id, flow.label());
    let flows: Vec<&FlowRow> = report.flows.iter().filter(|flow| !flow.responses_only).collect();
    match wanted {
        _ if report.flows.is_empty() => "there is no flow: none was captured, or none matches --host and --qp".into(),
        Some(id) => format!("there is no flow {id}; the flows are {}", some_of(report.flows.iter().map(|flow| flow.id), 20)),
        None if flows.is_empty() => {
            format!("only ACKs match; choose with --flow: {}", some_of(report.flows.iter().map(listed), 8))
        }
        None => {
            format!("{} match; choose one with --flow: {}", count(flows.len(), "flow"), some_of(flows.into_iter().map(listed), 8))
        }
    }
}

pub fn run(args: &Flow) -> Result<()> {
    let folder = args.out.as_deref().map(|path| Folder::open(path, &[PAGE])).transpose()?;
    let report =
        Session::open(&args.inputs, &args.context)?.report(args.sharing.anonymizer()?, Extras::last(Lives::One(args.flow)))?;
    warn(&report.warnings);
    let chosen = report.charts.lives.first().and_then(|life| FlowRow::find(&report.flows, life.flow));
    let flow = chosen.with_context(|| why_none(&report, args.flow))?;
    folder.iter().try_for_each(|folder| folder.write(&[Entry::text(PAGE, || report::flow_page(&report, flow))]))?;
    if args.json { to_stdout(|out| json::flow(&report, flow, out)) } else { print(&terminal::flow(&report, flow)) }
}
