//! JSON for scripts.

mod compact;

use super::sheets;
use crate::model::{FlowRow, Report};
use anyhow::Result;
use serde::Serialize;
use std::io::{BufWriter, Write};

/// Beyond this many flows, indentation would double a file that nobody reads by eye.
const PRETTY_FLOWS: usize = 200;

fn write(value: &impl Serialize, pretty: bool, out: &mut dyn Write) -> Result<()> {
    // serde writes a few bytes at a time, which a concrete buffer takes much faster.
    let mut out = BufWriter::with_capacity(1 << 17, out);
    if pretty { serde_json::to_writer_pretty(&mut out, value) } else { serde_json::to_writer(&mut out, value) }
        .map_err(std::io::Error::from)?;
    out.write_all(b"\n")?;
    Ok(out.flush()?)
}

pub fn pretty(value: &impl Serialize, out: &mut dyn Write) -> Result<()> {
    write(value, true, out)
}

pub fn report(report: &Report, out: &mut dyn Write) -> Result<()> {
    if report.flows.len() <= PRETTY_FLOWS { pretty(report, out) } else { Ok(compact::write(report, out)?) }
}

pub fn flow(report: &Report, flow: &FlowRow, out: &mut dyn Write) -> Result<()> {
    let parts = sheets::flow::parts(report, flow)
        .into_iter()
        .map(|(finding, part)| serde_json::json!({ "id": finding.id, "kind": finding.kind, "part": part }));
    let value = serde_json::json!({
        "start": report.capture.start, "flow": flow, "findings": parts.collect::<Vec<_>>(),
        "display_filter": sheets::flow::display_filter(flow), "life": report.life_of(flow.id), "warnings": report.warnings,
    });
    write(&value, false, out)
}
