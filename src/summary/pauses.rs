//! Rows for each sender of pause frames, and for each of its pauses.

use crate::aggregate::Pauses;
use crate::base::ratio;
use crate::fabric::Fabric;
use crate::model::{Name, PauseIntervalRow, PauseRow};
use rustc_hash::FxHashMap;

pub(super) fn rows(fabric: &Fabric, totals: &Pauses) -> Vec<PauseRow> {
    let mut targets = FxHashMap::default();
    for direction in fabric.directions() {
        let sure = direction.holds.iter().filter(|hold| !hold.direction_guessed);
        targets.extend(sure.map(|hold| ((direction.point_id, hold.pause), direction)));
    }
    let mut rows = Vec::new();
    for (id, point) in fabric.points.with_ids() {
        for (sender, pause) in point.pauses.iter().enumerate() {
            let (total, target) = (totals.total(fabric, id, sender), targets.get(&(id, sender)));
            let weight = u64::from(point.quality.sampling.unwrap_or(1));
            rows.push(PauseRow {
                point: point.name.clone(),
                source_mac: pause.source.to_string(),
                priority: pause.priority,
                sender: target.map(|direction| direction.head().name.clone()),
                paused: target.map(|direction| direction.tail().name.clone()),
                xoff_frames: pause.xoff.count * weight,
                xon_frames: pause.xon.count * weight,
                paused_ns: total.map(|total| total.paused),
                longest_ns: total.map(|total| total.longest),
                paused_share: total.and_then(|total| ratio(total.paused.float(), fabric.window.len().float())),
                storms: total.map(|total| total.storms),
            });
        }
    }
    rows
}

/// Pauses that cannot be timed have no rows.
pub(super) fn intervals(fabric: &Fabric) -> Vec<PauseIntervalRow> {
    let files: Vec<Name> = fabric.sources.files.iter().map(|file| file.as_str().into()).collect();
    let mut rows = Vec::new();
    for point in fabric.points.iter().filter(|point| point.speed.is_some() && !point.is_sampled()) {
        for pause in &point.pauses {
            let source_mac: Name = pause.source.to_string().into();
            rows.extend(pause.spans.all().iter().map(|span| PauseIntervalRow {
                point: point.name.clone(),
                source_mac: source_mac.clone(),
                priority: pause.priority,
                span: *span,
                file: files.get(span.frame.id.file().0 as usize).cloned().unwrap_or_default(),
            }));
        }
    }
    rows
}
