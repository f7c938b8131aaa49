//! The tables about queues and NICs.

use super::Table;
use crate::aggregate::table::table;
use crate::model::{NicRow, QueueRow, Report};
use polars_core::prelude::{DataFrame, PolarsResult};

fn queues(rows: &[QueueRow]) -> PolarsResult<DataFrame> {
    table!(rows, |q|
        point: &q.point, from: &q.from, to: &q.to, priority: q.priority, peak_bytes: q.peak_bytes, peak_ns: q.peak_ns,
        kmin_low_bytes: q.ecn_kmin_bytes.map(|range| range.low), kmin_high_bytes: q.ecn_kmin_bytes.map(|range| range.high),
        kmax_low_bytes: q.ecn_kmax_bytes.map(|range| range.low), kmax_high_bytes: q.ecn_kmax_bytes.map(|range| range.high),
        pmax_low: q.ecn_pmax.map(|range| range.low), pmax_high: q.ecn_pmax.map(|range| range.high),
        marks_before_pauses_ns: q.marks_before_pauses_ns,
        watchdog_after_ns: q.watchdog.map(|dog| dog.after_ns), watchdog_action: q.watchdog.map(|dog| dog.action.to_string()),
    )
}

fn nics(rows: &[NicRow]) -> PolarsResult<DataFrame> {
    table!(rows, |n|
        host: &n.host, name: &n.name, cnps_sent: n.cnps_sent, ce_to_cnp_p50_ns: n.ce_to_cnp_ns.map(|d| d.p50),
        cnp_interval_low_ns: n.cnp_interval_ns.map(|range| range.low), cnp_interval_high_ns: n.cnp_interval_ns.map(|range| range.high),
        cnps_received: n.cnps_received, cuts: n.after_cnp.map(|after| after.cut), cnp_to_cut_p50_ns: n.cnp_to_cut_ns.map(|d| d.p50),
        cut_share: n.cut_share, recovery_p50_ns: n.recovery_ns.map(|d| d.p50),
    )
}

pub(super) fn tables(report: &Report) -> PolarsResult<[Table<'_>; 4]> {
    let depths: Vec<_> = report.queues.iter().flat_map(|queue| queue.depth.iter().map(move |step| (queue, step))).collect();
    let marks: Vec<_> = report.queues.iter().flat_map(|queue| queue.marking.iter().map(move |step| (queue, step))).collect();
    let depths = table!(depths, |(q, s)| point: &q.point, to: &q.to, priority: q.priority, start_ns: s.start_ns, end_ns: s.end_ns, bytes: s.bytes);
    let marks = table!(marks, |(q, s)|
        point: &q.point, to: &q.to, priority: q.priority, depth_bytes: s.depth_bytes, packets: s.packets, marked: s.marked,
    );
    Ok([
        Table::of("queues", &report.queues, queues),
        Table::built("queue_depths", depths?),
        Table::built("queue_marks", marks?),
        Table::of("nics", &report.nics, nics),
    ])
}
