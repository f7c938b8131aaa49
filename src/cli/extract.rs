//! `extract`.

use super::args::Extract;
use super::choice::Choice;
use super::packets::{Origin, each_frame};
use super::session::Session;
use super::tell;
use crate::anonymize::Anonymizer;
use crate::base::text;
use crate::frames::PcapngWriter;
use anyhow::{Result, ensure};

const CUT_FRAMES: &str =
    "Frames end after their headers, so Wireshark may call them malformed or cut short. They were whole on the wire.";

pub fn run(args: &Extract) -> Result<()> {
    let session = Session::open(&args.inputs, &args.context)?;
    session.require_captures("extract")?;
    let target = args.out.canonicalize().ok();
    ensure!(
        session.plan.files.iter().all(|file| target.is_none() || std::fs::canonicalize(&file.input.name).ok() != target),
        "{}: this is also an input",
        text::path(&args.out)
    );
    let mut anonymizer: Option<Anonymizer> = args.sharing.anonymizer()?;
    let choice = Choice::of(args.finding, args.flow, &session, || Session::open(&args.inputs, &args.context), &mut anonymizer)?;
    let title = if args.payload { choice.title() } else { format!("{}\n{CUT_FRAMES}", choice.title()) };
    let (mut written, mut last) = (0, None);
    super::write_binary(&args.out, PcapngWriter::SIGNATURE, |out| {
        let mut writer = PcapngWriter::new(out, &title)?;
        each_frame(&session, |arrival, Origin { file, point, group }| {
            // The samples of one sFlow datagram are one frame.
            let frame = Some(arrival.frame.id);
            let Some(note) = choice.note(&session, arrival, &mut anonymizer).filter(|_| last != frame) else { return Ok(true) };
            if written == args.limit {
                tell("warning", &format!("stopped after {written} frames; narrow the range, or raise --limit"));
                return Ok(false);
            }
            (written, last) = (written + 1, frame);
            let (record, comment) = (arrival.batch.chunk.records[arrival.packet.record as usize], |file: &str| {
                format!("frame {} of {file}{note}", arrival.frame.id.number())
            });
            if let Some(anonymizer) = &mut anonymizer {
                let own = anonymizer.frame(arrival)?;
                writer.frame(
                    (&anonymizer.name(point), group, own.link),
                    arrival.frame.time,
                    &own.bytes,
                    own.length as u32,
                    &comment(&anonymizer.file(file)),
                )?;
            } else {
                let bytes = if args.payload { arrival.batch.bytes(record.data) } else { arrival.batch.headers(arrival.packet) };
                writer.frame((point, group, record.link), record.time, bytes, record.original_len, &comment(file))?;
            }
            Ok(true)
        })
    })?;
    let target = if args.out.as_os_str() == "-" { "standard output".into() } else { text::path(&args.out) };
    let kept = if args.payload { "with payload".into() } else { format!("headers only. {CUT_FRAMES}") };
    tell("wrote", &format!("{} to {target}, {kept}", text::count(written, "frame")));
    Ok(())
}
