//! Reads, frames and decodes files that follow each other in time, many chunks side by side.

use super::{CaptureFile, Taps};
use crate::base::frame::FileId;
use crate::base::time::Nanos;
use crate::base::timings::timed;
use crate::capture::{Bytes, CHUNK_BYTES, Framer, Ticket};
use crate::decode::Batch;
use rayon::prelude::*;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, mpsc};

/// A round ends at about this many packets or bytes: enough work that threads seldom wait, and little enough for the caches.
const ROUND_PACKETS: usize = 4096;
const ROUND_BYTES: usize = 2 << 20;
/// Many files that are open at once are read in smaller chunks, down to this.
const LEAST_CHUNK_BYTES: usize = 16 << 10;

/// Batches whose buffers can be used again.
pub(super) type Spares = Mutex<Vec<Batch>>;

/// Hands out the files' chunks in order. For a compressed file, that is the work of unpacking it.
struct Source<'a> {
    files: &'a [CaptureFile],
    unopened: std::slice::Iter<'a, FileId>,
    open: Option<(FileId, Bytes)>,
    chunk_bytes: usize,
}

impl Source<'_> {
    fn is_exhausted(&self) -> bool {
        self.open.is_none() && self.unopened.len() == 0
    }

    fn claim(&mut self, spares: &Spares) -> Option<(Batch, Ticket)> {
        let (file, bytes) = if let Some((file, bytes)) = self.open.take() {
            (file, Ok(bytes))
        } else {
            let file = *self.unopened.next()?;
            (file, self.files[file.0 as usize].input.read())
        };
        let mut batch = spares.lock().ok().and_then(|mut spares| spares.pop()).unwrap_or_default();
        batch.file = file;
        let ticket = match bytes {
            Ok(mut bytes) => {
                let ticket = bytes.claim(&mut batch.chunk, self.chunk_bytes);
                self.open = (!batch.chunk.is_last()).then_some((file, bytes));
                ticket
            }
            Err(error) => batch.chunk.fail(&error),
        };
        Some((batch, ticket))
    }
}

/// Each file gets a framer of its own, which takes over the clocks of the one before.
struct Framing<'a> {
    files: &'a [CaptureFile],
    current: Framer,
    awaits_file: bool,
}

impl Framing<'_> {
    fn frame(&mut self, batch: &mut Batch) {
        if self.awaits_file {
            let mut mender = self.current.mender.take().unwrap_or_default();
            mender.begin_file(self.files[batch.file.0 as usize].preview.typical);
            self.current = Framer::new(Some(mender));
        }
        self.current.frame(&mut batch.chunk);
        self.awaits_file = batch.chunk.is_last();
    }

    /// One thread takes a chunk from the disk to its packets, so that it stays in that core's cache.
    /// Only framing needs the chunk before, so the framer is passed on from one to the next.
    fn decode(&mut self, claimed: &mut [(Batch, Ticket)]) {
        let (to_first, mut from_previous) = mpsc::sync_channel(1);
        let _ = to_first.send(self);
        let in_turn = claimed.iter_mut().map(|claim| {
            let (to_next, from_this) = mpsc::sync_channel(1);
            (claim, std::mem::replace(&mut from_previous, from_this), to_next)
        });
        // The bridge starts them in order, so none waits for one that no thread has.
        in_turn.par_bridge().for_each(|((batch, ticket), from_previous, to_next)| {
            ticket.redeem(&mut batch.chunk);
            let Some(framing) = receive_soon(&from_previous) else { return };
            timed("framing", || framing.frame(batch));
            let _ = to_next.send(framing);
            batch.decode();
        });
    }
}

/// Waits without sleeping at first, since waking a core takes longer than reading a chunk.
fn receive_soon<T>(from: &mpsc::Receiver<T>) -> Option<T> {
    const TRIES: usize = 200;
    let early = (0..TRIES).find_map(|_| from.try_recv().inspect_err(|_| std::thread::yield_now()).ok());
    early.or_else(|| from.recv().ok())
}

pub(super) enum Front {
    /// The time of the next packet.
    At(Nanos),
    /// More has to be read first.
    Unread,
    Ended,
}

pub(super) struct Strand<'a> {
    source: Source<'a>,
    framing: Framing<'a>,
    /// How many strands share a round.
    sharers: usize,
    /// Chunks that are read at a time.
    depth: usize,
    claimed: Vec<(Batch, Ticket)>,
    ready: VecDeque<Batch>,
    pub current: Arc<Batch>,
    /// How many packets of the current batch have been handed on.
    pub taken: usize,
    /// The current batch's place in the round, once it has one.
    pub place: Option<u32>,
}

impl<'a> Strand<'a> {
    pub fn new(files: &'a [CaptureFile], strand: &'a [FileId], sharers: usize) -> Self {
        let chunk_bytes = (ROUND_BYTES / sharers).clamp(LEAST_CHUNK_BYTES, CHUNK_BYTES);
        Self {
            source: Source { files, unopened: strand.iter(), open: None, chunk_bytes },
            framing: Framing { files, current: Framer::new(None), awaits_file: true },
            sharers,
            depth: 1,
            claimed: Vec::new(),
            ready: VecDeque::new(),
            current: Arc::default(),
            taken: 0,
            place: None,
        }
    }

    /// Decodes the chunks that were claimed last time, and meanwhile claims the next.
    pub fn read_ahead(&mut self, spares: &Spares) {
        self.place = None;
        if self.ready.len() >= self.depth {
            return;
        }
        let mut claimed = std::mem::take(&mut self.claimed);
        let claim_next = || std::iter::from_fn(|| self.source.claim(spares)).take(self.depth).collect();
        (self.claimed, ()) = rayon::join(claim_next, || self.framing.decode(&mut claimed));
        if let Some(packets_per_chunk) = claimed.iter().map(|(batch, _)| batch.briefs.len().max(1)).max() {
            let chunks = (ROUND_PACKETS / packets_per_chunk).min(ROUND_BYTES / self.source.chunk_bytes);
            self.depth = (chunks / self.sharers).max(1);
        }
        self.ready.extend(claimed.into_iter().map(|(batch, _)| batch));
    }

    /// Moves on to a batch that has packets left.
    pub fn front(&mut self, taps: &mut Taps) -> Front {
        while self.taken == self.current.briefs.len() {
            let Some(batch) = self.ready.pop_front() else {
                // The round is then the last to hold it, and can give its buffers back.
                (self.current, self.taken) = (Arc::default(), 0);
                return if self.claimed.is_empty() && self.source.is_exhausted() { Front::Ended } else { Front::Unread };
            };
            taps.begin(&batch, &self.source.files[batch.file.0 as usize].input.name);
            (self.current, self.taken, self.place) = (Arc::new(batch), 0, None);
        }
        Front::At(self.current.briefs[self.taken].time)
    }
}
