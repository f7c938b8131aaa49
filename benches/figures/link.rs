//! Captures of a full 400G link, with recurring congestion: CE marks, CNPs and a pause.

use crate::Result;
use crate::file::{CaptureFile, Format};
use crate::frames::{Connection, Frame, Hop, ends_message, random};
use crate::measure::Capture;
use std::collections::VecDeque;
use std::path::Path;

const GBPS: u64 = 400;
const ROUND_TRIP_NS: u64 = 4_000;
/// Congestion recurs after this many data packets. The last fiftieth of them is marked, then the link is paused.
const PERIOD: u64 = 50_000;
const PAUSE_NS: u64 = 30_000;
const CNP_INTERVAL_NS: u64 = 50_000;
/// FCS, preamble and the gap between frames.
const WIRE_OVERHEAD: u64 = 24;

#[derive(Clone, Copy)]
pub struct Workload {
    pub packets: u64,
    pub queue_pairs: u64,
    pub snap: usize,
    pub format: Format,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    sent: u32,
    next_cnp: u64,
}

/// The endless frames of one link. No two links share a host or a queue pair.
struct Traffic {
    link: u16,
    progress: Vec<Progress>,
    /// What the far end has yet to send, in order of time.
    returning: VecDeque<(u64, Frame)>,
    /// Counting time in bits keeps back-to-back frames exact.
    bits: u64,
    step: u64,
}

impl Traffic {
    fn new(link: u16, queue_pairs: u64) -> Self {
        Self { link, progress: vec![Progress::default(); queue_pairs as usize], returning: VecDeque::new(), bits: 0, step: 0 }
    }

    fn next_time(&self) -> u64 {
        self.returning.front().map_or(u64::MAX, |(time, _)| *time).min(self.bits / GBPS)
    }

    fn next_frame(&mut self) -> (u64, Hop, Frame) {
        let (now, (out, back)) = (self.bits / GBPS, Hop::of_link(self.link));
        if let Some((time, frame)) = self.returning.pop_front_if(|(time, _)| *time <= now) {
            return (time, back, frame);
        }
        // A random queue pair for each packet is the worst case for the analyzer's caches.
        let id = (random(self.step + (u64::from(self.link) << 40)) % self.progress.len() as u64) as u32;
        let [high, low] = self.link.to_be_bytes();
        let host = |side: u8, number: u32| [10, side + 2 * high, low, 1 + number as u8];
        let of = Connection { id, sender: host(0, id % 240), receiver: host(1, id % 17) };
        let (state, marked) = (&mut self.progress[id as usize], self.step % PERIOD >= PERIOD - PERIOD / 50);
        let frame = Frame::Data { of, index: state.sent, marked };
        if ends_message(state.sent) {
            self.returning.push_back((now + ROUND_TRIP_NS, Frame::Ack { of, index: state.sent }));
        }
        if marked && now >= state.next_cnp {
            self.returning.push_back((now + ROUND_TRIP_NS, Frame::Cnp { of }));
            state.next_cnp = now + CNP_INTERVAL_NS;
        }
        state.sent += 1;
        self.step += 1;
        self.bits += (frame.len() as u64 + WIRE_OVERHEAD) * 8;
        if self.step.is_multiple_of(PERIOD) {
            self.returning.push_front((now, Frame::Pause { quanta: 0xffff }));
            self.returning.push_back((now + PAUSE_NS, Frame::Pause { quanta: 0 }));
            self.bits += PAUSE_NS * GBPS;
        }
        (now, out, frame)
    }

    fn flows(&self) -> u64 {
        self.progress.iter().filter(|state| state.sent > 0).count() as u64
    }
}

fn capture(path: &Path, packets: u64, links: &[Traffic]) -> Capture {
    let flows = Some(links.iter().map(Traffic::flows).sum());
    Capture { path: path.into(), gbps: GBPS, packets, flows, points: links.len() as u64, calls: 0 }
}

pub fn in_one_file(path: &Path, link: u16, workload: Workload) -> Result<Capture> {
    let (mut file, mut traffic) =
        (CaptureFile::create(path, workload.format, workload.snap)?, Traffic::new(link, workload.queue_pairs));
    for _ in 0..workload.packets {
        let (time, hop, frame) = traffic.next_frame();
        file.record(time, hop, frame)?;
    }
    Ok(capture(path, file.close()?, &[traffic]))
}

/// Its frames are dealt to the files in turn, so that all of them overlap in time.
pub fn in_many_files(folder: &Path, files: u64, workload: Workload) -> Result<Capture> {
    std::fs::create_dir(folder)?;
    let mut traffic = Traffic::new(0, workload.queue_pairs);
    let frames: Vec<_> = (0..workload.packets).map(|_| traffic.next_frame()).collect();
    for nth in 0..files as usize {
        let mut file = CaptureFile::create(&folder.join(format!("queue{nth:04}.pcap")), workload.format, workload.snap)?;
        frames.iter().skip(nth).step_by(files as usize).try_for_each(|&(time, hop, frame)| file.record(time, hop, frame))?;
        file.close()?;
    }
    Ok(capture(folder, workload.packets, &[traffic]))
}

/// Files that follow each other in time, each shown to `visit` and then replaced by the next.
pub fn in_a_ring(path: &Path, files: u64, workload: Workload, mut visit: impl FnMut(u64, &Capture) -> Result<()>) -> Result<()> {
    let mut traffic = [Traffic::new(0, workload.queue_pairs)];
    for nth in 0..files {
        let mut file = CaptureFile::create(path, workload.format, workload.snap)?;
        for _ in 0..workload.packets / files {
            let (time, hop, frame) = traffic[0].next_frame();
            file.record(time, hop, frame)?;
        }
        visit(nth, &capture(path, file.close()?, &traffic))?;
    }
    Ok(())
}

/// One file with a link in each ERSPAN session. The links share the packets and the queue pairs.
pub fn in_sessions(path: &Path, sessions: u16, workload: Workload) -> Result<Capture> {
    let mut file = CaptureFile::create(path, workload.format, workload.snap)?;
    let mut links: Vec<Traffic> =
        (0..sessions).map(|link| Traffic::new(link, workload.queue_pairs.div_ceil(sessions.into()))).collect();
    for _ in 0..workload.packets {
        let next = links.iter_mut().min_by_key(|link| link.next_time()).ok_or("no session")?;
        let (time, hop, frame) = next.next_frame();
        file.record_in_session(next.link + 1, time, hop, frame)?;
    }
    Ok(capture(path, file.close()?, &links))
}
