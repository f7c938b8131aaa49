//! Finds the cause, the culprits and the victims in packet captures from lossless fabrics.
//!
//! [`analyze`] is the one entry point: captures in, a [`Report`] out.
//!
//! ```
//! let report = rocescope::analyze(&["captures/sim-incast-root-link.pcapng.zst"])?;
//! assert!(report.verdict().starts_with("Incast"));
//!
//! let json = serde_json::to_value(&report)?;
//! assert_eq!(json["findings"][0]["kind"], "incast");
//! # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
//! ```

// In the order of the pipeline, each using only those above it. docs/architecture.md describes them.
// The blank lines keep rustfmt from sorting them.

mod base;

mod config;

mod capture;

mod decode;

mod ingest;

mod observations;

mod model;

mod protocols;

mod track;

mod digest;

mod anonymize;

mod fabric;

mod episodes;

mod aggregate;

mod measure;

mod rules;

mod words;

mod diagnosis;

mod verify;

mod summary;

mod compare;

mod frames;

mod tables;

mod report;

mod output;

/// For the `rocescope` binary alone, and no part of the stable interface.
#[doc(hidden)]
pub mod cli;

/// For the fuzz targets and the tests alone, and no part of the stable interface.
#[doc(hidden)]
pub mod harness;

use std::path::Path;

/// The result of an analysis. It serializes to the `report.json` that `rocescope schema` describes.
#[derive(Debug, serde::Serialize)]
#[serde(transparent)]
pub struct Report(model::Report);

impl Report {
    /// The worst finding, or that there is none, in plain words.
    pub fn verdict(&self) -> &str {
        &self.0.verdict
    }

    /// What was damaged, skipped or assumed.
    pub fn warnings(&self) -> &[String] {
        &self.0.warnings
    }
}

/// Analyzes capture files, digests and folders of them as one fabric, as `rocescope analyze` does without flags.
///
/// # Errors
///
/// If a path cannot be read, or is neither a capture nor a digest. Damage inside a capture is a warning in the report.
pub fn analyze(paths: &[impl AsRef<Path>]) -> Result<Report, Box<dyn std::error::Error + Send + Sync>> {
    let arguments: Vec<_> = paths.iter().map(|path| ingest::Argument { path: path.as_ref().into(), point: None }).collect();
    let plan = ingest::Plan::open(&arguments, false, &std::sync::Arc::default())?;
    let mut reductions = digest::read_all(&plan.digests, &base::budgets::Budgets::default())?;
    reductions.push(track::reduce(&plan, &track::Options::default()));
    let fabric = fabric::Fabric::new(reductions, fabric::Knowledge::default());
    let mut report = summary::summarize(fabric, &observations::Selection::default(), summary::Extras::default())?;
    report.rollups = tables::roll_up(&report.flows)?.0;
    Ok(Report(report))
}
