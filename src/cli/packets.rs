//! `packets`.

use super::args::{Context, Packets, RowFormat};
use super::choice::Choice;
use super::session::Session;
use super::{to_stdout, warn};
use crate::frames::PacketRow;
use crate::ingest::Arrival;
use crate::output::write_file;
use crate::tables::{self, BATCH_ROWS, Format, TableWriter};
use anyhow::{Result, ensure};
use std::io::{IsTerminal, Write};

/// Where a frame was captured.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub file: &'a str,
    pub point: &'a str,
    /// Tells points of one name in unrelated files apart.
    pub group: usize,
}

/// Calls `visit` with each frame, until it fails or returns `false`.
pub fn each_frame(session: &Session, mut visit: impl FnMut(&Arrival<'_>, Origin<'_>) -> Result<bool>) -> Result<()> {
    let (plan, mut outcome) = (&session.plan, Ok(true));
    warn(&plan.warnings);
    for (group, files) in plan.groups.iter().enumerate() {
        let mut reader = crate::ingest::Reader::new(plan, files);
        reader.each_packet(|point, arrival| {
            let file = &plan.files[arrival.frame.id.file().0 as usize].input.name;
            outcome = visit(arrival, Origin { file, point, group });
            matches!(outcome, Ok(true))
        });
        warn(&reader.taps.warnings);
        if !matches!(outcome, Ok(true)) {
            break;
        }
    }
    outcome.map(drop)
}

fn each_row(session: &Session, choice: &Choice, mut take: impl FnMut(PacketRow) -> Result<()>) -> Result<()> {
    let origin = session.plan.start().unwrap_or_default();
    each_frame(session, |arrival, Origin { file, point, .. }| {
        if choice.note(session, arrival, &mut None).is_some() {
            take(PacketRow::new(arrival, file, point, origin))?;
        }
        Ok(true)
    })
}

fn table(session: &Session, choice: &Choice, format: Format, out: &mut dyn Write) -> Result<()> {
    let (mut stream, mut rows) = (TableWriter::new(format, &tables::packets(&[])?, out)?, Vec::new());
    each_row(session, choice, |row| {
        if rows.len() == BATCH_ROWS {
            stream.write(&tables::packets(&std::mem::take(&mut rows))?)?;
        }
        rows.push(row);
        Ok(())
    })?;
    stream.write(&tables::packets(&rows)?)?;
    Ok(stream.finish()?)
}

pub fn run(args: &Packets) -> Result<()> {
    let file = args.out.as_ref().filter(|path| path.as_os_str() != "-");
    ensure!(
        args.format != RowFormat::Parquet || file.is_some() || !std::io::stdout().is_terminal(),
        "Parquet is binary; give --out FILE"
    );
    let open = || Session::open(&args.inputs, &Context { hosts: args.hosts.clone(), ..Context::default() });
    let session = open()?;
    session.require_captures("packets")?;
    let choice = &Choice::of(None, args.flow, &session, open, &mut None)?;
    let write = |out: &mut dyn Write| match args.format {
        RowFormat::Text => {
            // On standard output every line is a frame, so that it can be counted.
            file.iter().try_for_each(|_| writeln!(out, "{}", PacketRow::HEADING))?;
            let named =
                |address: String| address.parse().ok().and_then(|address| session.inventory().host(address)).unwrap_or(address);
            each_row(&session, choice, |row| {
                Ok(writeln!(out, "{}", PacketRow { src: row.src.map(named), dst: row.dst.map(named), ..row })?)
            })
        }
        RowFormat::Jsonl => each_row(&session, choice, |row| Ok(writeln!(out, "{}", serde_json::to_string(&row)?)?)),
        RowFormat::Csv => table(&session, choice, Format::Csv, out),
        RowFormat::Parquet => table(&session, choice, Format::Parquet, out),
    };
    let signature = match args.format {
        RowFormat::Text => PacketRow::HEADING,
        RowFormat::Jsonl => "{\"file\":",
        RowFormat::Csv => "file,frame,point,time_ns,",
        RowFormat::Parquet => "rocescope",
    };
    file.map_or_else(|| to_stdout(write), |path| write_file(path, signature.as_bytes(), write))
}
