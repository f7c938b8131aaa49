//! The share of the capture that was not understood, and when that is worth a warning.

use crate::base::order::Order;
use crate::base::text::{count, percent};
use crate::decode::{Concern, Unread};
use crate::fabric::Fabric;
use crate::model::{NotUnderstood, UnreadRow};
use crate::observations::{Skipped, UnreadFacts};
use std::cmp::Reverse;

/// Traffic that may hide something is worth a warning from this share of a point's frames.
const MUCH: f64 = 0.05;
/// From this share, unread RDMA makes the analysis incomplete.
const MATERIAL: f64 = 0.01;
/// Damaged files have a great many kinds.
const ROWS: usize = 12;

#[derive(Clone, Copy)]
struct Part {
    kind: Unread,
    skipped: Skipped,
    share: f64,
}

impl Part {
    fn largest_share(self) -> f64 {
        self.share.max(self.skipped.top_share)
    }

    fn matters(self) -> bool {
        match self.kind.concern() {
            Concern::Rdma | Concern::Storage => true,
            Concern::MayHideRdma | Concern::MayHideStorage => self.largest_share() >= MUCH,
            Concern::None => false,
        }
    }

    fn may_hide_a_fault(self) -> bool {
        let is_about_rdma = matches!(self.kind.concern(), Concern::Rdma | Concern::MayHideRdma);
        self.kind == Unread::Trimmed || is_about_rdma && self.matters() && self.largest_share() >= MATERIAL
    }

    fn warning(self) -> String {
        let meaning = match self.kind.concern() {
            _ if self.kind == Unread::Trimmed => " A switch trims a packet in place of dropping it, so a queue overflowed.",
            Concern::MayHideRdma => " They may hide RDMA traffic.",
            _ => "",
        };
        format!("not analyzed: {} ({}), {}.{meaning}", count(self.skipped.frames, "frame"), percent(self.share), self.kind)
    }
}

/// Those that matter first, then the largest.
fn parts(facts: &UnreadFacts) -> Vec<Part> {
    let part = |(kind, skipped): (&Unread, &Skipped)| Part {
        kind: *kind,
        skipped: *skipped,
        share: skipped.frames as f64 / facts.frames.max(1) as f64,
    };
    let mut parts: Vec<Part> = facts.kinds.iter().map(part).collect();
    parts.order_by(|part| Reverse((part.matters(), part.skipped.frames)));
    parts
}

pub(super) fn row(fabric: &Fabric) -> NotUnderstood {
    let parts = parts(&fabric.sources.unread);
    let row = |part: &Part| UnreadRow {
        what: part.kind.to_string(),
        frames: part.skipped.frames,
        share: part.share,
        matters: part.matters(),
    };
    NotUnderstood {
        share: Some(parts.iter().fold(0.0, |sum, part| sum + part.share)).filter(|_| !fabric.sources.lacks_unread),
        kinds: parts.iter().take(ROWS).map(row).collect(),
    }
}

/// Whether so much RDMA or storage traffic was left out that a verdict must say so.
pub(super) fn is_much(unread: &NotUnderstood) -> bool {
    unread.kinds.iter().any(|kind| kind.matters && kind.share >= MUCH)
}

pub(super) fn warnings(fabric: &Fabric) -> Vec<String> {
    let has_own_warning = |part: &Part| matches!(part.kind, Unread::Cut | Unread::Malformed);
    parts(&fabric.sources.unread)
        .into_iter()
        .filter(|part| part.matters() && !has_own_warning(part))
        .take(ROWS)
        .map(Part::warning)
        .collect()
}

/// The largest part that was not read and may hold a fault of the fabric.
pub(super) fn blind_spot(fabric: &Fabric) -> Option<String> {
    let part = parts(&fabric.sources.unread).into_iter().find(|part| part.may_hide_a_fault())?;
    Some(format!("{} of the frames could not be analyzed: {}.", percent(part.share), part.kind))
}
