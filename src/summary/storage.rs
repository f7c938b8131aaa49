//! Rows for storage operations, mounts and calls.

use crate::aggregate::Summed;
use crate::base::ratio;
use crate::base::spans::Spans;
use crate::base::time::Nanos;
use crate::diagnosis::Diagnosis;
use crate::fabric::Fabric;
use crate::model::{CallRow, Distribution, Finding, IncidentHit, Limiter, MountRow, Name, NfsRow, NvmeRow, OpTotals, TcpRow};
use crate::observations::{CallFacts, OpFacts, Party, ProtocolId, Selection, Stall, TcpFacts, Transport};
use crate::rules::storage::{MountStudy, Reason};
use crate::rules::thresholds::IO_CALLS;
use crate::words;
use rocescope_parsers::nfs::Version;
use rocescope_parsers::storage::{Op, Status};
use rustc_hash::FxHashMap;

fn call_row(fabric: &Fabric, study: &MountStudy<'_>, call: &CallFacts) -> CallRow {
    CallRow {
        client: fabric.names.address(study.facts.mount.client),
        server: fabric.names.address(study.facts.mount.server),
        xid: study.protocol().call_id(call.xid),
        op: call.op.name().into(),
        inferred: call.inferred,
        status: call.status.map(Status::name),
        file_id: call.file,
        offset: call.offset,
        bytes: Some(call.bytes).filter(|_| !call.size_hidden),
        latency_ns: call.window().map(crate::base::time::Window::len),
        time_split: study.splitter.split(call).map(|time| time.split),
        call: fabric.evidence(call.call, "call"),
        reply_frame: call.reply.map(|reply| reply.id.number()),
    }
}

fn hits(diagnosis: &Diagnosis<'_>, study: &MountStudy<'_>) -> Vec<IncidentHit> {
    let has_io = study.io_calls() > 0;
    let hit = |(finding, Summed { incident, .. }): (&Finding, &Summed)| {
        let mut sums = [(0, Nanos::ZERO); 2];
        for (call, window) in
            study.facts.calls.iter().filter(|call| call.op.is_io() || !has_io).filter_map(|call| Some((call, call.window()?)))
        {
            let on_the_way = || study.splitter.queues(call).iter().any(|queue| incident.tree.place_of(*queue).is_some());
            let sum = &mut sums[usize::from(incident.windows.touches(window) && on_the_way())];
            *sum = (sum.0 + 1, sum.1 + window.len());
        }
        let [otherwise, during] = sums.map(|(calls, time)| (calls > 0).then(|| time / calls));
        let calls = sums[1].0.cast_unsigned() * u64::from(study.facts.thinning);
        Some(IncidentHit { finding: finding.id, calls, mean_latency_ns: during?, mean_latency_otherwise_ns: otherwise })
    };
    diagnosis.incidents().filter_map(hit).collect()
}

/// The mounts that the report lists.
pub(super) fn selected<'a>(fabric: &Fabric, diagnosis: &'a Diagnosis<'a>, selection: &Selection) -> Vec<&'a MountStudy<'a>> {
    let is_listed = |study: &&MountStudy<'_>| {
        let has = |selection: &Selection| selection.has_host([study.facts.mount.client, study.facts.mount.server]);
        has(selection) && fabric.sources.selections.iter().any(has)
    };
    diagnosis.mounts.iter().filter(is_listed).collect()
}

/// The addresses of the client and the server, and then their names.
fn ends(fabric: &Fabric, study: &MountStudy<'_>) -> [Name; 4] {
    let (client, server) = (study.facts.mount.client, study.facts.mount.server);
    [fabric.names.address(client), fabric.names.address(server), fabric.names.host(client), fabric.names.host(server)]
}

fn totals(op: Op, facts: &OpFacts) -> OpTotals {
    OpTotals {
        op: op.name().into(),
        inferred: facts.inferred > 0,
        calls: facts.calls.count,
        replies: facts.replies,
        errors: facts.errors.values().map(|events| events.count).sum(),
        errors_by_name: facts.errors.iter().map(|(status, events)| (status.name().into(), events.count)).collect(),
        bytes: facts.known_bytes().filter(|_| facts.replies > 0 || !op.is_io()),
        latency_ns: Distribution::of(&facts.latency),
        io_bytes: Distribution::of(&facts.sizes),
        sequential_share: ratio(facts.sequential as f64, facts.placed as f64),
    }
}

fn ops<'a>(
    mounts: &'a [&'a MountStudy<'a>],
    protocol: ProtocolId,
) -> impl Iterator<Item = (&'a MountStudy<'a>, Option<Version>, OpTotals)> {
    let own = mounts.iter().filter(move |study| study.facts.mount.protocol == protocol);
    own.flat_map(|study| study.facts.ops.iter().map(move |((version, op), facts)| (*study, *version, totals(*op, facts))))
}

pub(super) fn nfs_ops(fabric: &Fabric, mounts: &[&MountStudy<'_>]) -> Vec<NfsRow> {
    let row = |(study, version, totals): (&MountStudy<'_>, Option<Version>, OpTotals)| {
        let [client, server, client_name, server_name] = ends(fabric, study);
        NfsRow {
            client,
            server,
            client_name,
            server_name,
            transport: study.facts.mount.transport,
            version: version.map(Version::name),
            totals,
        }
    };
    ops(mounts, ProtocolId::Nfs).map(row).collect()
}

pub(super) fn nvme_ops(fabric: &Fabric, mounts: &[&MountStudy<'_>]) -> Vec<NvmeRow> {
    let row = |(study, _, totals): (&MountStudy<'_>, _, OpTotals)| {
        let [initiator, target, initiator_name, target_name] = ends(fabric, study);
        NvmeRow { initiator, target, initiator_name, target_name, totals }
    };
    ops(mounts, ProtocolId::Nvme).map(row).collect()
}

fn tcp_row(tcp: &TcpFacts) -> TcpRow {
    let of_both = |stall: fn(Party) -> Stall| {
        [Party::Client, Party::Server].into_iter().filter_map(move |party| tcp.stalls.get(&stall(party)))
    };
    TcpRow {
        segments: tcp.segments,
        resent_segments: tcp.resends,
        out_of_order_segments: tcp.out_of_order,
        zero_windows: tcp.zero_windows,
        delayed_ack_stalls: of_both(Stall::DelayedAck).flat_map(Spans::all).map(|span| span.count).sum(),
        loss_ns: tcp.stalls.get(&Stall::Loss).map(Spans::covered).unwrap_or_default(),
        zero_window_ns: of_both(Stall::ZeroWindow).map(Spans::covered).sum(),
        delayed_ack_ns: of_both(Stall::DelayedAck).map(Spans::covered).sum(),
        uncaptured_bytes: tcp.missed_bytes,
    }
}

fn mount_row(
    fabric: &Fabric,
    diagnosis: &Diagnosis<'_>,
    study: &MountStudy<'_>,
    client_bytes: &FxHashMap<Name, u64>,
) -> MountRow {
    let (facts, [client, server, client_name, server_name]) = (study.facts, ends(fabric, study));
    MountRow {
        share_of_client: study.bytes().and_then(|bytes| ratio(bytes as f64, client_bytes[&client_name] as f64)),
        client,
        server,
        client_name,
        server_name,
        protocol: facts.mount.protocol,
        transport: facts.mount.transport,
        point: study.point.name.clone(),
        connections: facts.connections,
        calls: study.calls(),
        bytes: study.bytes(),
        throughput_bps: study.throughput(),
        mean_in_flight: study.mean_in_flight(),
        peak_in_flight: facts.occupancy.peak,
        credits: facts.occupancy.credits,
        offered_read_bytes: facts.offered.map(|(read, _)| read),
        offered_write_bytes: facts.offered.map(|(_, write)| write),
        time_split: study.split,
        time_account_ns: study.account.parts(),
        limited_by: study.limiter(),
        limiting_part: study.limit().map(Reason::part),
        explanation: words::limit(study),
        tcp: (facts.mount.transport == Transport::Tcp && study.tcp.segments > 0).then(|| tcp_row(&study.tcp)),
        incidents: hits(diagnosis, study),
        other_programs: facts.other_programs.clone(),
        slowest: facts.slowest.iter().map(|call| call_row(fabric, study, call)).collect(),
    }
}

pub(super) fn mounts_and_calls(
    fabric: &Fabric,
    diagnosis: &Diagnosis<'_>,
    mounts: &[&MountStudy<'_>],
    protocol: ProtocolId,
) -> (Vec<MountRow>, Vec<CallRow>) {
    let is_own = |study: &&MountStudy<'_>| study.facts.mount.protocol == protocol;
    let mut client_bytes: FxHashMap<Name, u64> = FxHashMap::default();
    for study in diagnosis.mounts.iter().filter(is_own) {
        *client_bytes.entry(fabric.names.host(study.facts.mount.client)).or_default() += study.bytes().unwrap_or(0);
    }
    let own = || mounts.iter().copied().filter(is_own);
    let mut calls = Vec::with_capacity(own().map(|study| study.facts.calls.len()).sum());
    calls.extend(own().flat_map(|study| study.facts.calls.iter().map(move |call| call_row(fabric, study, call))));
    (
        own().filter(|study| !study.facts.is_probe()).map(|study| mount_row(fabric, diagnosis, study, &client_bytes)).collect(),
        calls,
    )
}

/// What limits the mount whose calls took the most time, if it has a workload.
pub(super) fn headline(fabric: &Fabric, mounts: &[&MountStudy<'_>]) -> Option<String> {
    let study = mounts.iter().filter(|study| study.io_calls() >= IO_CALLS).max_by_key(|study| study.split.total())?;
    let ([_, _, client, server], terms) = (ends(fabric, study), study.protocol().terms());
    let limit = match study.limiter() {
        Limiter::Unknown => format!("The capture does not show what limits {} from {client} to {server}", terms.name),
        party => {
            let party = match party {
                Limiter::Client => format!("the {}", terms.client),
                Limiter::Server => format!("the {}", terms.server),
                Limiter::Credits => format!("its {}s", terms.credit),
                other => format!("the {other}"),
            };
            format!("{} from {client} to {server} is limited by {party}", terms.name)
        }
    };
    Some(format!("{limit} ({}).", words::limit(study)))
}
