//! NFS and NVMe, in one set of tables.

use super::{Bytes, Cell, Share, Sheet, words};
use crate::base::order::Order;
use crate::base::text::{count, or_dash, percent, some_of};
use crate::model::{Distribution, MountRow, RankRow, Report};
use crate::observations::ProtocolId;
use std::cmp::Reverse;

const SLOWEST_CALLS: usize = 10;

fn name(protocol: ProtocolId) -> &'static str {
    protocol.get().terms().name
}

pub fn storage_ops(report: &Report, most: usize) -> Sheet {
    let mut ops: Vec<_> = report.storage_ops().collect();
    ops.order_by(|row| Reverse((row.totals.bytes, row.totals.calls)));
    let errors = |by_name: &std::collections::BTreeMap<String, u64>| {
        some_of(by_name.iter().map(|(name, count)| format!("{count} {name}")), 2)
    };
    sheet!("Storage operations", ops, most, |n|
        "Client": words(n.names[0]), "Server": words(n.names[1]),
        "Via": words(format_args!("{} {}", n.transport, n.version.map_or_else(|| name(n.protocol).into(), |version| format!("NFSv{version}")))),
        "Operation": words(format_args!("{}{}", n.totals.op, if n.totals.inferred { " (inferred)" } else { "" })),
        "Calls": n.totals.calls, "Replies": n.totals.replies,
        "Errors": Cell { text: if n.totals.errors == 0 { "0".into() } else { errors(&n.totals.errors_by_name) }, ..n.totals.errors.into() },
        "Bytes": n.totals.bytes.map(Bytes), "Size p50": n.totals.io_bytes.map(|d| Bytes(d.p50)), "Sequential": n.totals.sequential_share.map(Share),
        "p50": n.totals.latency_ns.map(Distribution::median_time), "p99": n.totals.latency_ns.map(Distribution::tail_time),
    )
}

/// A sentence or two per mount: what limits it, and which incidents hit it.
pub fn storage_limits(report: &Report, most: usize) -> Vec<String> {
    let sentence = |m: &MountRow| {
        let mut shares: Vec<_> = m.shares().filter(|(_, share)| *share >= 0.005).collect();
        shares.order_with(|a, b| b.1.total_cmp(&a.1));
        let account = some_of(shares.iter().map(|(part, share)| format!("{part} {}", percent(*share))), shares.len());
        let account = if shares.len() > 1 && m.limiting_part.is_some() { format!(" In all: {account}.") } else { String::new() };
        let hits = m.incidents.iter().map(|hit| {
            format!(
                " Finding {} hit {}: {} on average, against {}.",
                hit.finding,
                count(hit.calls, m.protocol.get().terms().call),
                hit.mean_latency_ns,
                or_dash(hit.mean_latency_otherwise_ns)
            )
        });
        format!("{} > {} is limited by: {} ({}).{account}", m.client_name, m.server_name, m.limited_by, m.explanation)
            + &hits.collect::<Vec<_>>().concat()
    };
    report.mounts().into_iter().take(most).map(sentence).collect()
}

/// A list of one compares nothing.
fn peers(rows: &[RankRow]) -> &[RankRow] {
    if rows.len() > 1 { rows } else { &[] }
}

pub fn storage_servers(report: &Report, most: usize) -> Sheet {
    sheet!("Servers, by the time of their calls", peers(&report.storage.servers), most, |r|
        "Server": words(&r.name), "Address": words(or_dash(r.server.as_ref())), "Protocol": words(name(r.protocol)), "Time": r.time_ns, "Calls": r.calls,
        "Mean latency": r.mean_latency_ns, "Wait, times its peers'": r.times_peers, "Bytes": r.bytes.map(Bytes), "Rank by bytes": r.rank_by_bytes as u64,
    )
}

pub fn storage(report: &Report, most: usize) -> [Sheet; 8] {
    let mounts = report.mounts();
    let mut slowest: Vec<_> = mounts.iter().flat_map(|mount| &mount.slowest).collect();
    slowest.order_by(|c| Reverse(c.latency_ns));
    slowest.truncate(SLOWEST_CALLS);
    let over_tcp: Vec<_> = mounts.iter().filter_map(|mount| Some((mount, mount.tcp.as_ref()?))).collect();
    let spread: Vec<_> = report.storage.spread.iter().filter(|row| row.servers > 1 || row.connections > 1).collect();
    let even = |among: usize| (among > 0).then(|| Share(1.0 / among as f64));
    [
        storage_servers(report, most),
        sheet!("Clients, by the time of their calls", peers(&report.storage.clients), most, |r|
            "Client": words(&r.name), "Protocol": words(name(r.protocol)), "Time": r.time_ns, "Calls": r.calls, "Mean latency": r.mean_latency_ns,
            "Bytes": r.bytes.map(Bytes), "Rank by bytes": r.rank_by_bytes as u64,
        ),
        sheet!("Files, by the time of their calls", &report.storage.files, most, |r|
            "File": words(&r.name), "Id": words(or_dash(r.file_id.map(|file| r.protocol.get().file_label(file)))), "Server": words(or_dash(r.server.as_ref())),
            "Time": r.time_ns, "Calls": r.calls, "Mean latency": r.mean_latency_ns, "Bytes": r.bytes.map(Bytes), "Rank by bytes": r.rank_by_bytes as u64,
        ),
        sheet!("How clients spread their data", spread, most, |s|
            "Client": words(&s.client), "Protocol": words(name(s.protocol)), "Servers": s.servers as u64, "Busiest": words(&s.busiest_server),
            "Its share": Share(s.busiest_server_share), "If even": even(s.servers), "Connections": s.connections as u64,
            "Share of the busiest": s.busiest_connection_share.map(Share), "If these were even": even(s.connections),
        ),
        sheet!("Mounts", &mounts, most, |m|
            "Client": words(&m.client_name), "NIC": words(&m.client), "Server": words(&m.server_name),
            "Via": words(format_args!("{} {}", m.transport, name(m.protocol))), "Connections": m.connections,
            "Bytes": m.bytes.map(Bytes), "Of client": m.share_of_client.map(Share), "Throughput": m.throughput_bps, "In flight": m.mean_in_flight,
            "Peak": m.peak_in_flight, "Credits": m.credits, "READ offered": m.offered_read_bytes.map(Bytes), "Limited by": words(m.limited_by),
            "Largest part": words(or_dash(m.limiting_part)),
        ),
        storage_ops(report, most),
        sheet!("TCP", over_tcp, most, |row|
            "Client": words(&row.0.client_name), "Server": words(&row.0.server_name), "Segments": row.1.segments, "Resent": row.1.resent_segments,
            "Waiting to resend": row.1.loss_ns, "Out of order": row.1.out_of_order_segments, "Zero windows": row.1.zero_windows,
            "Window closed": row.1.zero_window_ns, "Delayed-ACK stalls": row.1.delayed_ack_stalls, "Waiting for ACKs": row.1.delayed_ack_ns,
            "Not captured": Bytes(row.1.uncaptured_bytes),
        ),
        sheet!("Slowest calls", slowest, most, |c|
            "Client": words(&c.client), "Operation": words(&c.op), "Id": words(format_args!("{:#010x}", c.xid)), "Latency": c.latency_ns,
            "Server": c.time_split.map(|s| s.server_ns), "Transfer": c.time_split.map(|s| s.transfer_ns), "Round trip": c.time_split.map(|s| s.round_trip_ns),
            "Paused": c.time_split.map(|s| s.paused_ns), "Recovery": c.time_split.map(|s| s.recovery_ns), "Outage": c.time_split.map(|s| s.outage_ns),
            "Client's TCP": c.time_split.map(|s| s.client_ns), "Call frame": c.call.frame, "Reply frame": c.reply_frame,
        ),
    ]
}
