//! Storage servers, clients and files side by side, and their latency over time.

use super::timelines::cells;
use crate::base::addr::Addr;
use crate::base::order::Order;
use crate::base::ratio;
use crate::base::time::{Nanos, Window};
use crate::fabric::Fabric;
use crate::model::{Curve, Name, RankRow, SpreadRow, StoragePeers, Timeline};
use crate::observations::{CallFacts, ProtocolId, Usage};
use crate::rules::storage::MountStudy;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Files that are listed for their time, and as many for their bytes.
const FILES: usize = 100;
/// As many as a chart has colours.
const CURVES: usize = 5;

type Study<'a> = &'a MountStudy<'a>;

/// A server, a client or a file.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Peer {
    Server(Addr),
    Client(Name),
    File(Addr, u32),
}

#[derive(Default)]
struct Sums {
    usage: Usage,
    /// Those that `usage` has the time of.
    replies: u64,
    hides_bytes: bool,
    times_peers: Option<f64>,
    file_name: Option<String>,
}

type Ranked = Vec<((ProtocolId, Peer), RankRow)>;

fn ranked(fabric: &Fabric, sums: BTreeMap<(ProtocolId, Peer), Sums>) -> Ranked {
    let row = |((protocol, peer), sums): ((ProtocolId, Peer), Sums)| {
        let (name, server, file_id) = match &peer {
            Peer::Server(server) => (fabric.names.host(*server), Some(*server), None),
            Peer::Client(name) => (name.clone(), None, None),
            Peer::File(server, file) => {
                (sums.file_name.unwrap_or_else(|| protocol.get().file_label(*file)).into(), Some(*server), Some(*file))
            }
        };
        let row = RankRow {
            protocol,
            name,
            server: server.map(|server| fabric.names.address(server)),
            file_id,
            calls: sums.usage.calls,
            bytes: Some(sums.usage.bytes).filter(|_| !sums.hides_bytes),
            rank_by_bytes: 0,
            time_ns: sums.usage.time,
            mean_latency_ns: (sums.replies > 0).then(|| sums.usage.time / sums.replies.cast_signed()),
            times_peers: sums.times_peers,
        };
        ((protocol, peer), row)
    };
    let mut rows: Ranked = sums.into_iter().filter(|(_, sums)| sums.usage.calls > 0).map(row).collect();
    rows.order_by(|(_, row)| Reverse(row.bytes));
    rows.iter_mut().zip(1..).for_each(|((_, row), rank)| row.rank_by_bytes = rank);
    rows.order_by(|(_, row)| Reverse(row.time_ns));
    rows
}

fn hosts(fabric: &Fabric, studies: &[Study<'_>], peer: impl Fn(Study<'_>) -> Peer) -> Ranked {
    let mut all: BTreeMap<_, Sums> = BTreeMap::new();
    for study in studies {
        let (peer, ops) = (peer(study), || study.facts.ops.values());
        let times_peers = study.against_peers.filter(|_| matches!(peer, Peer::Server(_))).and_then(|standing| standing.factor());
        let sums = all.entry((study.facts.mount.protocol, peer)).or_default();
        let time =
            ops().flat_map(|op| op.latency.iter()).map(|(time, calls)| Nanos(time.cast_signed()) * calls.cast_signed()).sum();
        sums.usage += Usage { calls: study.calls(), bytes: study.bytes().unwrap_or(0), time };
        sums.replies += ops().map(|op| op.latency.count()).sum::<u64>();
        (sums.hides_bytes, sums.times_peers) = (sums.hides_bytes || study.bytes().is_none(), times_peers);
    }
    ranked(fabric, all)
}

fn files(fabric: &Fabric, studies: &[Study<'_>]) -> Ranked {
    let (mut all, mut names): (BTreeMap<_, Sums>, BTreeMap<u32, &String>) = (BTreeMap::new(), BTreeMap::new());
    // The nodes of a cluster share their handles, so a name holds for all of them.
    names.extend(studies.iter().flat_map(|study| &study.facts.file_names).map(|(file, name)| (*file, name)));
    for study in studies {
        let (mount, hides_bytes) = (study.facts.mount, study.bytes().is_none());
        for (file, usage) in &study.facts.files {
            let sums = all.entry((mount.protocol, Peer::File(mount.server, *file))).or_default();
            sums.usage += *usage;
            (sums.replies, sums.hides_bytes) = (sums.usage.calls, sums.hides_bytes || hides_bytes);
            // Two servers that are no cluster may give one handle to different files, so a mount's own name comes first.
            let own = study.facts.file_names.get(file).cloned();
            sums.file_name = own.or(sums.file_name.take()).or_else(|| names.get(file).map(|name| (*name).clone()));
        }
    }
    let listed = ranked(fabric, all).into_iter().enumerate().filter(|(at, (_, row))| *at < FILES || row.rank_by_bytes <= FILES);
    listed.map(|(_, row)| row).collect()
}

fn spread(fabric: &Fabric, studies: &[Study<'_>]) -> Vec<SpreadRow> {
    let mut by_client: BTreeMap<(ProtocolId, Name), Vec<Study<'_>>> = BTreeMap::new();
    for study in studies {
        by_client.entry((study.facts.mount.protocol, fabric.names.host(study.facts.mount.client))).or_default().push(study);
    }
    let row = |((protocol, client), mounts): ((ProtocolId, Name), Vec<Study<'_>>)| {
        let mut by_server: BTreeMap<Addr, u64> = BTreeMap::new();
        mounts.iter().for_each(|study| *by_server.entry(study.facts.mount.server).or_default() += study.bytes().unwrap_or(0));
        let total = by_server.values().sum::<u64>() as f64;
        let (busiest, most) = by_server.iter().max_by_key(|(_, bytes)| **bytes)?;
        let connections = || {
            mounts.iter().flat_map(|study| study.facts.by_connection.values()).map(|usage| usage.bytes).filter(|bytes| *bytes > 0)
        };
        Some(SpreadRow {
            protocol,
            client,
            servers: by_server.len(),
            busiest_server: fabric.names.host(*busiest),
            busiest_server_share: ratio(*most as f64, total)?,
            connections: connections().count(),
            busiest_connection_share: connections().max().and_then(|most| ratio(most as f64, total)),
        })
    };
    by_client.into_iter().filter_map(row).collect()
}

/// For each cell: the bytes moved in it, and the summed latency and the number of the calls in flight in it.
fn sums_over_time<'a>(cells: &[Window], rows: impl Iterator<Item = (Study<'a>, &'a CallFacts)>) -> Vec<[f64; 3]> {
    let mut sums = vec![[0.0; 3]; cells.len()];
    for (weight, call, window) in rows.filter_map(|(study, call)| Some((f64::from(study.facts.thinning), call, call.window()?))) {
        let first = cells.partition_point(|cell| cell.end < window.start);
        for ([bytes, time, in_flight], cell) in
            sums[first..].iter_mut().zip(&cells[first..]).take_while(|(_, cell)| cell.start <= window.end)
        {
            *bytes += call.bytes as f64 * weight * window.share_in(*cell);
            *time += window.len().float() * weight;
            *in_flight += weight;
        }
    }
    sums
}

fn latency_curve(name: &str, sums: &[[f64; 3]]) -> Option<Curve> {
    let values: Vec<_> = sums.iter().map(|[_, time, calls]| ratio(*time, *calls)).collect();
    values.iter().any(Option::is_some).then(|| Curve::new(name, values))
}

fn calls<'a>(studies: impl Iterator<Item = &'a Study<'a>>) -> impl Iterator<Item = (Study<'a>, &'a CallFacts)> {
    studies.flat_map(|study| study.facts.calls.iter().map(move |call| (*study, call)))
}

fn by_operation(cells: &[Window], studies: &[Study<'_>]) -> Timeline {
    let mut timeline = Timeline { cells: cells.into(), ..Timeline::default() };
    for (name, is_io, is_read) in [("READ", true, true), ("WRITE", true, false), ("other calls", false, false)] {
        let sums = sums_over_time(
            cells,
            calls(studies.iter()).filter(|(_, call)| (call.op.is_io(), call.op.is_read()) == (is_io, is_read)),
        );
        let Some(latency) = latency_curve(name, &sums) else { continue };
        timeline.latency.push(latency);
        timeline
            .throughput
            .extend(is_io.then(|| super::timelines::per_second(name.into(), cells, sums.iter().map(|[bytes, ..]| bytes * 8.0))));
    }
    timeline
}

/// One peer alone has nothing to be compared with.
fn by_peer(fabric: &Fabric, cells: &[Window], studies: &[Study<'_>], ranked: &Ranked) -> Timeline {
    let curve = |((protocol, peer), row): &((ProtocolId, Peer), RankRow)| {
        let is_its_mount = |study: &&Study<'_>| {
            study.facts.mount.protocol == *protocol
                && match peer {
                    Peer::Server(server) | Peer::File(server, _) => study.facts.mount.server == *server,
                    Peer::Client(name) => fabric.names.host(study.facts.mount.client) == *name,
                }
        };
        let own =
            calls(studies.iter().filter(is_its_mount)).filter(|(_, call)| row.file_id.is_none() || call.file == row.file_id);
        latency_curve(&row.name, &sums_over_time(cells, own))
    };
    let latency = if ranked.len() > 1 { ranked.iter().take(CURVES).filter_map(curve).collect() } else { Vec::new() };
    Timeline { cells: cells.into(), latency, ..Timeline::default() }
}

/// The ranks, the curves by operation, and those of the worst servers, clients and files.
pub(super) fn compare(fabric: &Fabric, studies: &[Study<'_>]) -> (StoragePeers, Timeline, [Timeline; 3]) {
    let lists = [
        hosts(fabric, studies, |study| Peer::Server(study.facts.mount.server)),
        hosts(fabric, studies, |study| Peer::Client(fabric.names.host(study.facts.mount.client))),
        files(fabric, studies),
    ];
    let whole = calls(studies.iter()).filter_map(|(_, call)| call.window()).reduce(Window::hull);
    let cells = cells(whole.as_slice());
    let timelines = lists.each_ref().map(|ranked| by_peer(fabric, &cells, studies, ranked));
    let [servers, clients, files] = lists.map(|ranked| ranked.into_iter().map(|(_, row)| row).collect());
    (StoragePeers { servers, clients, files, spread: spread(fabric, studies) }, by_operation(&cells, studies), timelines)
}
