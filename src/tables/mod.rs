//! The report's rows as polars tables, their roll-ups, and Parquet and CSV.

mod build;
mod devices;
mod rollups;
mod storage;
mod write;

pub use build::packets;
pub use rollups::roll_up;
pub use write::{BATCH_ROWS, Format, TableWriter, write};

use crate::model::Report;
use polars_core::prelude::{DataFrame, PolarsResult};
use std::ops::Range;

/// A table that is built part by part while it is written, so that a large one is never whole in memory.
pub struct Table<'a> {
    pub name: &'static str,
    /// How many items it is made from.
    pub rows: usize,
    part: Box<dyn Fn(Range<usize>) -> PolarsResult<DataFrame> + Send + Sync + 'a>,
}

impl<'a> Table<'a> {
    fn of<Row: Sync>(name: &'static str, rows: &'a [Row], build: fn(&[Row]) -> PolarsResult<DataFrame>) -> Self {
        Self { name, rows: rows.len(), part: Box::new(move |range| build(&rows[range])) }
    }

    fn built(name: &'static str, table: DataFrame) -> Self {
        Self { name, rows: table.height(), part: Box::new(move |range| Ok(table.slice(range.start as i64, range.len()))) }
    }
}

/// All tables but the flows' roll-ups.
pub fn tabulate(report: &Report) -> PolarsResult<Vec<Table<'_>>> {
    let mut tables = vec![
        Table::of("flows", &report.flows, build::flows),
        Table::of("pauses", &report.pauses, build::pauses),
        Table::of("points", &report.points, build::points),
        Table::of("findings", &report.findings, build::findings),
        Table::of("episodes", &report.episodes, build::episodes),
        Table::of("pause_intervals", &report.pause_intervals, build::pause_intervals),
        Table::of("culprits", &report.findings, build::culprits),
        Table::of("victims", &report.findings, build::victims),
        Table::of("blame", &report.findings, build::blame),
        Table::of("impact", &report.impact, build::impact),
        Table::of("timeline", &report.findings, build::timeline),
        Table::of("evidence", &report.findings, build::evidence),
        Table::built("checks", build::checks(report.verification.as_ref().map_or(&[], |verification| &verification.checks))?),
        Table::of("mounts", &report.nfs_mounts, storage::mounts),
        Table::of("links", &report.balance.links, build::links),
        Table::built("time_bins", rollups::time_bins(&build::steps(&report.charts.steps)?)?),
        Table::of("drops", &report.drops, build::drops),
        Table::of("switch_ports", &report.switch_ports, build::switch_ports),
        Table::of("nfs", &report.nfs, storage::nfs),
        Table::of("nfs_calls", &report.nfs_calls, storage::calls),
        Table::of("nvme", &report.nvme, storage::nvme),
        Table::of("nvme_sessions", &report.nvme_sessions, storage::mounts),
        Table::of("nvme_commands", &report.nvme_commands, storage::calls),
        Table::built("storage_ranks", storage::ranks(&report.storage)?),
    ];
    tables.extend(devices::tables(report)?);
    Ok(tables)
}
