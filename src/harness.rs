//! What the fuzz targets and property tests run: the reader alone, the decoder alone, and a capture to its report.

use crate::base::budgets::Budgets;
use crate::capture::{Chunk, Extent, Framer, Input, LinkType, Record, StampMender};
use crate::{base, config, decode, digest, fabric, ingest, observations, report, summary, track};
use std::sync::{Arc, Once};

const LINK_TYPES: [u16; 8] = [1, 1, 1, 101, 113, 276, 197, 247];

fn input(data: &[u8]) -> Option<Input> {
    Input::from_pipe("fuzz", Box::new(std::io::Cursor::new(data.to_vec())), &Arc::default()).ok()
}

/// Every record must lie inside its chunk.
pub fn reader(data: &[u8]) {
    let Some(mut bytes) = input(data).and_then(|input| input.read().ok()) else { return };
    let mut mender = StampMender::default();
    mender.begin_file(base::time::Nanos::secs(1_800_000_000));
    let (mut framer, mut chunk) = (Framer::new(Some(mender)), Chunk::default());
    // A few compressed bytes may stand for gigabytes, which is slow and no fault.
    for _ in 0..64 {
        bytes.claim(&mut chunk, crate::capture::CHUNK_BYTES).redeem(&mut chunk);
        framer.frame(&mut chunk);
        assert!(chunk.records.iter().all(|record| record.data.of_in(&chunk.bytes).len() == record.data.len as usize));
        if chunk.is_last() {
            return;
        }
    }
}

/// The first byte picks the link type and how much was cut off; the rest is the frame.
pub fn decoder(data: &[u8]) {
    let Some((&choice, frame)) = data.split_first() else { return };
    let (mut batch, len) = (decode::Batch::default(), frame.len() as u32);
    batch.chunk.bytes = frame.to_vec();
    batch.chunk.records.push(Record {
        time: base::time::Nanos::ZERO,
        data: Extent { start: 0, len },
        original_len: len + u32::from(choice >> 3) * 300,
        interface: 0,
        link: LinkType(LINK_TYPES[usize::from(choice & 7)]),
    });
    batch.decode();
    assert!(!batch.briefs.is_empty());
    assert!(batch.briefs.iter().all(|brief| frame.starts_with(batch.headers(&batch.packet(brief)))));
}

/// The facts must survive a digest, and the report must render in every form.
pub fn pipeline(data: &[u8]) {
    static ONE_THREAD: Once = Once::new();
    ONE_THREAD.call_once(|| {
        rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().expect("the first pool");
    });
    let is_plain = matches!(data.first(), Some(0x0a | 0x34 | 0x4d | 0xa1 | 0xd4));
    let Some(capture) = input(data).filter(|_| is_plain) else { return };
    let reduction = track::reduce(&ingest::Plan::of(vec![(capture, None)], false), &track::Options::default());
    let mut stored = Vec::new();
    digest::write(&reduction, &mut stored).expect("writing to memory");
    let reductions =
        digest::read_all(&[input(&stored).expect("a digest is recognized")], &Budgets::default()).expect("a digest reads back");
    let knowledge = fabric::Knowledge { policy: config::Policy::of(config::Profile::Nvidia), ..fabric::Knowledge::default() };
    let fabric = fabric::Fabric::new(reductions, knowledge);
    report::topology::text(&fabric).parse::<toml::Table>().expect("the topology is TOML");
    let report = summary::summarize(
        fabric,
        &observations::Selection::default(),
        summary::Extras { checks: true, lives: summary::Lives::Notable, is_last: false },
    )
    .expect("the sums work");
    let figures = report::Figures::draw(&report).expect("charts draw");
    assert!(report::html(&report, &figures, report::Lead::Findings).ends_with("</html>"));
    assert!(
        !report::markdown(&report, &figures, report::Lead::Checks).is_empty() && !report::terminal::summary(&report).is_empty()
    );
}

/// The JSON report of captures and digests, with every budget divided by `divisor`.
pub fn analyze_in_less_room(files: &[Vec<u8>], divisor: usize) -> anyhow::Result<serde_json::Value> {
    let inputs: Option<Vec<_>> = files.iter().map(|file| Some((input(file)?, None))).collect();
    let plan = ingest::Plan::of(inputs.ok_or_else(|| anyhow::anyhow!("no capture"))?, false);
    let budgets = Budgets::default().divided_by(divisor);
    let mut reductions = digest::read_all(&plan.digests, &budgets)?;
    reductions.push(track::reduce(&plan, &track::Options { budgets, ..track::Options::default() }));
    let fabric = fabric::Fabric::new(reductions, fabric::Knowledge { budgets, ..fabric::Knowledge::default() });
    Ok(serde_json::to_value(summary::summarize(fabric, &observations::Selection::default(), summary::Extras::default())?)?)
}
