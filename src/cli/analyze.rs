//! `analyze` and `verify`.

use super::args::{Analyze, Verify};
use super::session::Session;
use super::{Exit, print, to_stdout, warn};
use crate::base::order::Order;
use crate::base::text::some_of;
use crate::base::timings::timed;
use crate::model::{Report, Status};
use crate::output::{Entry, Folder, write_file};
use crate::report::{self, Figures, Lead, json, junit, terminal};
use crate::summary::{Extras, Lives};
use crate::tables::{self, Format};
use anyhow::{Context, Result};

const PAGES: [&str; 3] = ["report.json", "report.html", "report.md"];

fn write_folder(folder: &Folder, report: &mut Report, lead: Lead) -> Result<()> {
    // A thread of the pool would draw while it waits for those of polars, and come back late for each next sum.
    let mut figures = None;
    let (rollups, mut tables) = rayon::in_place_scope(|scope| {
        scope.spawn(|_| figures = Some(Figures::draw(report)));
        tables::roll_up(&report.flows)
    })?;
    let figures = figures.context("the charts were not drawn")??;
    report.rollups = rollups;
    let (report, figures, [json_name, html_name, markdown_name]) = (&*report, &figures, PAGES);
    tables.extend(tables::tabulate(report)?);
    // The largest take longest to write, and so start first.
    tables.order_by(|table| std::cmp::Reverse(table.rows));
    let mut entries = vec![
        Entry::new(json_name, |out| json::report(report, out)),
        Entry::text(html_name, || Ok(report::html(report, figures, lead))),
    ];
    for table in &tables {
        let names = [Format::Csv, Format::Parquet].map(|format| format!("tables/{}.{format}", table.name));
        entries.push(Entry::pair(names, move |[csv, parquet]| tables::write(table, csv, parquet)));
    }
    entries.push(Entry::text(markdown_name, || Ok(report::markdown(report, figures, lead))));
    entries.extend(figures.all().map(|figure| Entry::text(figure.file(), || Ok(figure.svg.clone()))));
    folder.write(&entries)
}

fn analyze(args: &Analyze, lead: Lead) -> Result<&'static Report> {
    let folder = args.out.as_deref().map(|path| Folder::open(path, &PAGES)).transpose()?;
    let lives = if folder.is_some() { Lives::Notable } else { Lives::None };
    // It is needed until the process ends.
    let report =
        Box::leak(Box::new(Session::open(&args.inputs, &args.context)?.report(args.sharing.anonymizer()?, Extras::last(lives))?));
    warn(&report.warnings);
    timed("write", || match &folder {
        Some(folder) => write_folder(folder, report, lead),
        None if args.json => Ok(tables::roll_up(&report.flows).map(|(rollups, _)| report.rollups = rollups)?),
        None => Ok(()),
    })?;
    Ok(report)
}

fn explain(report: &Report, id: u32) -> Result<()> {
    let finding = report.findings.iter().find(|finding| finding.id == id).with_context(|| match &report.findings[..] {
        [] => format!("--explain {id}: there are no findings"),
        all => format!("--explain {id}: the findings are {}", some_of(all.iter().map(|finding| finding.id), 20)),
    })?;
    print(&terminal::explanation(report, finding))
}

fn trips_the_gate(report: &Report, args: &Analyze) -> bool {
    args.fail_on.is_some_and(|least| report.findings.iter().any(|finding| finding.severity <= least))
}

pub fn run(args: &Analyze) -> Result<Exit> {
    let report = analyze(args, Lead::Findings)?;
    match args.explain {
        Some(id) => explain(report, id),
        None if args.json => to_stdout(|out| json::report(report, out)),
        None => print(&terminal::summary(report)),
    }?;
    Ok(if trips_the_gate(report, args) { Exit::Failed } else { Exit::Done })
}

pub fn verify(args: &Verify) -> Result<Exit> {
    let report = analyze(&args.analyze, Lead::Checks)?;
    let verification = report.verification.as_ref().context("give --profile or --policy")?;
    if let Some(path) = &args.junit {
        write_file(path, junit::SIGNATURE, |out| junit::write(verification, out))?;
    }
    if args.analyze.json {
        let value = serde_json::json!({
            "verdict": verification.verdict, "policy": verification.policy, "checks": verification.checks, "lab": report.lab, "queues": report.queues, "nics": report.nics, "warnings": report.warnings,
        });
        to_stdout(|out| json::pretty(&value, out))?;
    } else if let Some(id) = args.analyze.explain {
        explain(report, id)?;
    } else {
        print(&terminal::checks(report))?;
    }
    Ok(match verification.verdict {
        _ if trips_the_gate(report, &args.analyze) => Exit::Failed,
        Status::Fail => Exit::Failed,
        Status::Unknown => Exit::Undecided,
        Status::Pass | Status::Skipped => Exit::Done,
    })
}
