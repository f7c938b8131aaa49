//! A look at the start and the end of a file, to tell which files belong together.

use crate::base::addr::Addr;
use crate::base::limits::TIME_SPAN;
use crate::base::time::Nanos;
use crate::capture::{Bytes, Framer, Input, Interface, Note, StampMender};
use crate::decode::{Batch, Network, Session};
use rocescope_parsers::ids::Mac;
use std::collections::BTreeSet;

/// The start ends at this many records or chunks.
const RECORDS: usize = 500;
const CHUNKS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum End {
    Mac(Mac),
    Addr(Addr),
}

#[derive(Default)]
pub(super) struct Preview {
    pub first: Option<Nanos>,
    /// The median of the first time stamps, which a few wild ones cannot move.
    pub typical: Nanos,
    pub interfaces: Vec<Interface>,
    /// Who sends to whom on the link.
    pub directions: BTreeSet<(End, End)>,
    pub sessions: BTreeSet<Session>,
}

/// Reads the next chunk, and says whether another follows.
fn step(bytes: &mut Bytes, framer: &mut Framer, batch: &mut Batch) -> bool {
    bytes.claim(&mut batch.chunk, crate::capture::CHUNK_BYTES).redeem(&mut batch.chunk);
    framer.frame(&mut batch.chunk);
    !batch.chunk.is_last()
}

impl Preview {
    pub fn of(input: &Input) -> Self {
        let mut preview = Self::default();
        let Ok(mut bytes) = input.preview() else { return preview };
        let (mut framer, mut batch, mut times) = (Framer::new(None), Batch::default(), Vec::new());
        for _ in 0..CHUNKS {
            let more = step(&mut bytes, &mut framer, &mut batch);
            batch.decode();
            times.extend(batch.chunk.records.iter().map(|record| record.time).filter(|time| *time >= Nanos::ZERO));
            preview.note(&batch);
            if !more || times.len() >= RECORDS {
                break;
            }
        }
        preview.typical = crate::base::median(times.iter().copied().take(9)).unwrap_or_default();
        preview.first = times.into_iter().filter(|time| *time > preview.typical - TIME_SPAN).min();
        preview
    }

    fn note(&mut self, batch: &Batch) {
        for note in &batch.chunk.notes {
            if let Note::Interface(interface) = note {
                self.interfaces.push(interface.clone());
            }
        }
        for packet in batch.briefs.iter().map(|brief| batch.packet(brief)) {
            self.sessions.extend(batch.wrapper(&packet).and_then(|wrapper| wrapper.session));
            // Taps that split directions may still put ARP and the like in the wrong file.
            if packet.network == Network::None {
                continue;
            }
            if packet.src_mac.is_station() && packet.dst_mac.is_station() {
                self.directions.insert((End::Mac(packet.src_mac), End::Mac(packet.dst_mac)));
            } else if packet.dst_mac == Mac::default() {
                self.directions.insert((End::Addr(packet.src), End::Addr(packet.dst)));
            }
        }
    }

    /// The time of the last record. A compressed file has to be read through for it.
    pub fn last(&self, input: &Input) -> Option<Nanos> {
        input.stored_len()?;
        let mut bytes = input.preview().ok()?;
        let mut mender = StampMender::default();
        mender.begin_file(self.typical);
        let (mut framer, mut batch, mut last) = (Framer::new(Some(mender)), Batch::default(), None);
        loop {
            let more = step(&mut bytes, &mut framer, &mut batch);
            // The next file of a ring goes on from the clock's own reading, steps included.
            let offset = |interface| framer.mender.as_ref().map_or(Nanos::ZERO, |mender| mender.offset(interface));
            last = batch.chunk.records.last().map(|record| record.time - offset(record.interface)).or(last);
            if !more {
                return last;
            }
            if bytes.skip_to_tail() {
                framer.jump();
            }
        }
    }
}
