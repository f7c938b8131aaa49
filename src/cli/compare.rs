//! `compare`.

use super::args::{Compare, Inputs};
use super::session::{Opened, Session};
use super::{Exit, print, to_stdout, warn};
use crate::base::text;
use crate::compare::{Comparison, Trend, compare};
use crate::model::{Report, SCHEMA};
use crate::output::{Entry, Folder};
use crate::report::{self, json, terminal};
use anyhow::{Context, Result, ensure};
use std::path::Path;

const PAGES: [&str; 2] = ["compare.json", "compare.html"];

fn saved(text: &str) -> Result<Report> {
    #[derive(serde::Deserialize)]
    struct Version {
        schema: u32,
    }
    const FOREIGN: &str = "this is no report.json of rocescope";
    let Version { schema } = serde_json::from_str(text).context(FOREIGN)?;
    ensure!(schema <= SCHEMA, "the report has schema {schema}, and this rocescope reads up to {SCHEMA}; use a newer rocescope");
    serde_json::from_str(text).context(FOREIGN)
}

fn load(path: &Path, args: &Compare) -> Result<Report> {
    let inside = path.join("report.json");
    let captures = vec![if inside.is_file() { inside } else { path.into() }];
    let report =
        match Session::open_either(&Inputs { captures, point: Vec::new(), reading: args.reading.clone() }, &args.context)? {
            Opened::Json { name, text } => saved(&text).context(name)?,
            Opened::Captures(session) => {
                session.report(None, crate::summary::Extras::default()).inspect(|report| warn(&report.warnings))?
            }
        };
    // Against nothing, every fault would look mended.
    let is_empty = report.flows.is_empty() && !report.has_storage() && report.pauses.is_empty();
    ensure!(!is_empty, "{}: there is no RDMA or NFS traffic to compare", text::path(path));
    Ok(report)
}

fn write_folder(folder: &Folder, reports: [&Report; 2], comparison: &Comparison) -> Result<()> {
    let [json_name, html_name] = PAGES;
    folder.write(&[
        Entry::new(json_name, |out| json::pretty(comparison, out)),
        Entry::text(html_name, || report::before_and_after(reports, comparison)),
    ])
}

pub fn run(args: &Compare) -> Result<Exit> {
    ensure!([&args.before, &args.after] != [Path::new("-"); 2], "only one of the two can come from standard input");
    let folder = args.out.as_deref().map(|path| Folder::open(path, &PAGES)).transpose()?;
    let (before, after) = (load(&args.before, args)?, load(&args.after, args)?);
    let comparison = compare(&before, &after, args.tolerance);
    warn(&comparison.warnings);
    folder.map(|folder| write_folder(&folder, [&before, &after], &comparison)).transpose()?;
    if args.json { to_stdout(|out| json::pretty(&comparison, out)) } else { print(&terminal::comparison(&comparison)) }?;
    Ok(match comparison.verdict {
        Trend::Worse if args.fail_on_regression => Exit::Failed,
        Trend::Unknown if args.fail_on_regression => Exit::Undecided,
        _ => Exit::Done,
    })
}
