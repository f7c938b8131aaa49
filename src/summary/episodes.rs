//! A row per episode.

use crate::base::order::Order;
use crate::diagnosis::Diagnosis;
use crate::fabric::Fabric;
use crate::model::EpisodeRow;
use rustc_hash::FxHashSet;

pub(super) fn rows(fabric: &Fabric, diagnosis: &Diagnosis<'_>) -> Vec<EpisodeRow> {
    let mut rows = Vec::new();
    for (finding, summed) in diagnosis.incidents() {
        let examined = summed.incident.examined(fabric).into_iter().filter(|episode| episode.is_zoomed(fabric));
        let examined: FxHashSet<_> = examined.map(|episode| (episode.tree.root(), episode.window.start)).collect();
        rows.extend(summed.incident.episodes.iter().map(|episode| {
            let root = fabric.queue(episode.tree.root());
            EpisodeRow {
                finding: finding.id,
                kind: episode.kind,
                point: root.point().name.clone(),
                priority: root.priority,
                window: episode.window,
                peak_queue_ns: root
                    .waits_in(episode.window)
                    .iter()
                    .map(|wait| wait.length)
                    .max()
                    .filter(|_| episode.kind.is_queue()),
                paused_links: if episode.kind.is_queue() { episode.tree.spread().len() } else { episode.tree.len() },
                culprits: episode.shares.as_ref().map(|shares| shares.culprits),
                culprits_from: episode.shares.as_ref().map(|shares| shares.basis.into()),
                examined: examined.contains(&(root.id, episode.window.start)),
            }
        }));
    }
    rows.order_by(|row| (row.finding, row.window));
    rows
}
