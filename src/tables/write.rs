//! Tables to Parquet and CSV.

use anyhow::Result;
use polars_core::prelude::{Column, CompatLevel, DataFrame, IntoColumn, PolarsResult, SchemaExt, StringChunked};
use polars_io::SerWriter;
use polars_io::csv::write::CsvWriter;
use polars_parquet::write::{
    CompressionOptions, Encoding, FileWriter, KeyValue, StatisticsOptions, Version, WriteOptions, row_group_iter,
};
use std::io::Write;
use std::num::NonZeroUsize;

/// Tables are built and written this many rows at a time, which stay in the cache and make one row group.
pub const BATCH_ROWS: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Format {
    Parquet,
    Csv,
}

/// Spreadsheets run a cell that starts like a formula. An apostrophe makes it text.
fn defused(column: &Column) -> Column {
    let is_formula = |text: &str| text.starts_with(['=', '+', '-', '@', '\t', '\r']);
    match column.str() {
        Ok(texts) if texts.iter().flatten().any(is_formula) => {
            let quoted = texts.iter().map(|text| text.map(|text| format!("{}{text}", if is_formula(text) { "'" } else { "" })));
            quoted.collect::<StringChunked>().with_name(column.name().clone()).into_column()
        }
        _ => column.clone(),
    }
}

/// A table written a batch of rows at a time.
pub enum TableWriter<W: Write> {
    Parquet(Box<FileWriter<W>>),
    Csv { out: W, header: bool },
}

impl<W: Write> TableWriter<W> {
    pub fn new(format: Format, like: &DataFrame, out: W) -> PolarsResult<Self> {
        if format == Format::Csv {
            return Ok(Self::Csv { out, header: true });
        }
        let options = WriteOptions {
            statistics: StatisticsOptions::empty(),
            version: Version::V1,
            compression: CompressionOptions::Snappy,
            data_page_size: None,
        };
        Ok(Self::Parquet(Box::new(FileWriter::try_new(out, like.schema().to_arrow(CompatLevel::newest()), options)?)))
    }

    pub fn write(&mut self, table: &DataFrame) -> PolarsResult<()> {
        match self {
            Self::Parquet(writer) => {
                table.iter_chunks(CompatLevel::newest(), false).filter(|rows| !rows.is_empty()).try_for_each(|rows| {
                    // Dictionaries would take longer to build than all the rest.
                    let (count, encodings) = (rows.len() as u64, vec![vec![Encoding::Plain]; table.width()]);
                    writer.write(
                        count,
                        row_group_iter(rows, encodings.into(), writer.parquet_schema().fields().to_vec(), writer.options()),
                    )
                })
            }
            Self::Csv { out, header } => {
                let mut safe = DataFrame::new(table.height(), table.columns().iter().map(defused).collect())?;
                let at_once = NonZeroUsize::MIN.saturating_add(table.height());
                CsvWriter::new(out).include_header(std::mem::take(header)).n_threads(1).with_batch_size(at_once).finish(&mut safe)
            }
        }
    }

    pub fn finish(self) -> PolarsResult<()> {
        if let Self::Parquet(mut writer) = self {
            // Left to itself polars adds its Arrow schema, whose `string_view` pyarrow and pandas cannot filter or sort.
            writer.end(Some(vec![KeyValue { key: "writer".into(), value: Some("rocescope".into()) }]))?;
        }
        Ok(())
    }
}

pub fn write(table: &super::Table<'_>, csv: &mut (dyn Write + Send), parquet: &mut (dyn Write + Send)) -> Result<()> {
    let batch = |start: usize| (table.part)(start..table.rows.min(start + BATCH_ROWS));
    let first = batch(0)?;
    let (mut csv, mut parquet) =
        (TableWriter::new(Format::Csv, &first, csv)?, TableWriter::new(Format::Parquet, &first, parquet)?);
    let (mut in_hand, mut starts) = (Some(first), (BATCH_ROWS..table.rows).step_by(BATCH_ROWS));
    while let Some(rows) = in_hand {
        // Threads that have nothing else to write take the other format, and build the next batch.
        let others = || rayon::join(|| parquet.write(&rows), || starts.next().map(batch));
        let (as_csv, (as_parquet, next)) = rayon::join(|| csv.write(&rows), others);
        as_csv.and(as_parquet)?;
        in_hand = next.transpose()?;
    }
    Ok(csv.finish().and(parquet.finish())?)
}
