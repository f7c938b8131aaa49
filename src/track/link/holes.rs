//! Stretches in which the capture recorded nothing while traffic went on, as when a ring lacks a file.

use crate::base::frame::FrameRef;
use crate::base::time::{Nanos, Window};

const CAPACITY: usize = 1024;

/// A silence of the whole point, after which some flow had skipped PSNs.
pub(super) struct Hole {
    pub window: Window,
    pub witness: u32,
    /// The files before and after it differ.
    pub between_files: bool,
}

#[derive(Default)]
pub(super) struct Holes {
    latest_silence: Option<(Window, bool)>,
    list: Vec<Hole>,
}

impl Holes {
    pub fn note_silence(&mut self, before: FrameRef, after: FrameRef) {
        self.latest_silence = Some((Window::new(before.time, after.time), before.id.file() != after.id.file()));
    }

    /// A flow whose packet before was at `previous` has skipped PSNs.
    #[cold]
    pub fn note_skip(&mut self, flow: u32, previous: Nanos) {
        if let Some((window, between_files)) = self.latest_silence.take_if(|(silence, _)| previous <= silence.start) {
            self.list.push(Hole { window, witness: flow, between_files });
        }
        if self.list.len() > CAPACITY {
            crate::base::keep_heaviest(&mut self.list, CAPACITY / 2, |hole| hole.window.len(), |_| 1);
        }
    }

    /// Packets that were skipped and then acknowledged are missing from the capture, and not from the fabric.
    /// A whole file may hold more of them than PSNs can count, so at a seam the skip is proof enough.
    pub fn finish(mut self, was_delivered: impl Fn(u32) -> bool) -> Vec<Hole> {
        self.list.retain(|hole| hole.between_files || was_delivered(hole.witness));
        self.list
    }
}
