//! The columns of each table. They are added to over time and never removed.

use crate::aggregate::table::table;
use crate::frames::PacketRow;
use crate::model::{Check, EpisodeRow, Finding, FlowRow, LinkLoad, LinkStep, PauseIntervalRow, PauseRow, PointRow};
use polars_core::prelude::{DataFrame, PolarsResult};

pub(super) fn flows(rows: &[FlowRow]) -> PolarsResult<DataFrame> {
    table!(rows, |f|
        id: f.id, src: &f.src, dst: &f.dst, src_name: &f.src_name, dst_name: &f.dst_name, src_qpn: f.src_qpn, dst_qpn: f.dst_qpn,
        transport: &*f.transport, dscp: f.dscp, role: <&str>::from(f.role), estimated: f.estimated, start_ns: f.start_ns, end_ns: f.end_ns,
        data_packets: f.data_packets, payload_bytes: f.payload_bytes, goodput_bps: f.goodput_bps, path_mtu: f.path_mtu,
        sends: f.messages.send, writes: f.messages.write, reads: f.messages.read, atomics: f.messages.atomic,
        retransmitted_packets: f.retransmitted_packets, missing_packets: f.missing_packets, reordered_packets: f.reordered_packets,
        loss_events: f.loss_events, wasted_bytes: f.wasted_bytes, naks: f.naks, rnr_naks: f.rnr_naks, cnps: f.cnps, ce_packets: f.ce_packets,
        ack_rtt_p50_ns: f.ack_rtt_ns.map(|d| d.p50), ack_rtt_p99_ns: f.ack_rtt_ns.map(|d| d.p99), ack_rtt_max_ns: f.ack_rtt_ns.map(|d| d.max),
        read_latency_p50_ns: f.read_latency_ns.as_ref().map(|d| d.p50), read_latency_p99_ns: f.read_latency_ns.as_ref().map(|d| d.p99),
        completion_p50_ns: f.completion_ns.map(|d| d.p50), completion_p99_ns: f.completion_ns.map(|d| d.p99),
    )
}

pub(super) fn pauses(rows: &[PauseRow]) -> PolarsResult<DataFrame> {
    table!(rows, |p|
        point: &p.point, source_mac: p.source_mac.as_str(), priority: p.priority, sender: p.sender.as_ref(), paused: p.paused.as_ref(),
        xoff_frames: p.xoff_frames, xon_frames: p.xon_frames, paused_ns: p.paused_ns, longest_ns: p.longest_ns, paused_share: p.paused_share,
        storms: p.storms,
    )
}

pub(super) fn points(rows: &[PointRow]) -> PolarsResult<DataFrame> {
    table!(rows, |p|
        name: &p.name, packets: p.packets, link_bps: p.link_bps, link_speed_source: p.link_speed_source.map(|source| source.to_string()),
        rdma: p.counts.rdma, ce: p.counts.ce, cnp: p.counts.cnp, pfc: p.counts.pfc, malformed: p.counts.malformed,
        duplicates: p.quality.duplicates, missed_share: p.quality.missed_share, snap_length: p.quality.snap_length,
        time_resolution_ns: p.quality.time_resolution_ns, clock_offset_ns: p.clock_offset_ns, clock_drift_ppm: p.clock_drift_ppm,
    )
}

pub(super) fn drops(rows: &[crate::model::DropRow]) -> PolarsResult<DataFrame> {
    table!(rows, |d|
        agent: &d.agent, in_port: d.in_port, out_port: d.out_port, queue: d.queue, reason: d.reason.as_str(), notices: d.notices,
        rdma_notices: d.rdma_notices, flows: d.flows.len() as u64,
    )
}

pub(super) fn switch_ports(rows: &[crate::model::SwitchPortRow]) -> PolarsResult<DataFrame> {
    table!(rows, |p| agent: &p.agent, port: p.port, counter: p.counter.as_str(), value: p.value, rise: p.rise)
}

pub(super) fn findings(rows: &[Finding]) -> PolarsResult<DataFrame> {
    table!(rows, |f|
        id: f.id, kind: f.kind.to_string(), severity: f.severity.to_string(), confidence: f.confidence.to_string(), point: f.point.as_ref(),
        host: f.host.as_ref(), start_ns: f.start_ns, end_ns: f.end_ns, count: f.count, culprits: f.culprits.len() as u64,
        victims: f.victims.len() as u64, summary: f.summary.as_str(), advice: f.advice.as_str(), display_filter: f.display_filter.as_deref(),
    )
}

pub(super) fn episodes(rows: &[EpisodeRow]) -> PolarsResult<DataFrame> {
    table!(rows, |e|
        finding: e.finding, kind: e.kind.to_string(), point: &e.point, priority: e.priority, start_ns: e.window.start, end_ns: e.window.end,
        peak_queue_ns: e.peak_queue_ns, paused_links: e.paused_links, culprits: e.culprits, culprits_from: e.culprits_from,
        examined: e.examined,
    )
}

pub(super) fn pause_intervals(rows: &[PauseIntervalRow]) -> PolarsResult<DataFrame> {
    table!(rows, |p|
        point: &p.point, source_mac: &p.source_mac, priority: p.priority, start_ns: p.span.window.start, end_ns: p.span.window.end,
        pauses: p.span.count, paused_ns: p.span.covered, longest_ns: p.span.longest, file: &p.file, frame: p.span.frame.id.number(),
    )
}

/// The items of one of each finding's lists, with the finding's id.
fn listed<'a, T>(findings: &'a [Finding], list: impl Fn(&'a Finding) -> Option<&'a Vec<T>>) -> Vec<(u32, &'a T)> {
    findings.iter().flat_map(|finding| list(finding).into_iter().flatten().map(|item| (finding.id, item))).collect()
}

pub(super) fn culprits(findings: &[Finding]) -> PolarsResult<DataFrame> {
    let rows = listed(findings, |finding| Some(&finding.incident.as_ref()?.culprits));
    table!(rows, |(id, c)| finding: *id, flow: c.flow, src: &c.src, dst: &c.dst, share: c.share, during_bps: c.during_bps)
}

pub(super) fn victims(findings: &[Finding]) -> PolarsResult<DataFrame> {
    let rows = listed(findings, |finding| Some(&finding.incident.as_ref()?.victims));
    table!(rows, |(id, v)|
        finding: *id, flow: v.flow, src: &v.src, dst: &v.dst, harm: <&str>::from(v.harm), held_at: v.chain.last(), stalled_ns: v.stalled_ns,
        before_bps: v.before_bps, during_bps: v.during_bps, lost_share: v.lost_share, rtt_before_ns: v.rtt_before_ns,
        rtt_during_ns: v.rtt_during_ns, lost_ns: v.lost_ns, rtt_longest_ns: v.rtt_longest_ns,
    )
}

pub(super) fn blame(findings: &[Finding]) -> PolarsResult<DataFrame> {
    let rows = listed(findings, |finding| Some(&finding.incident.as_ref()?.blame));
    table!(rows, |(id, b)| finding: *id, by: b.by.as_str(), name: b.name.as_str(), share: b.share)
}

pub(super) fn impact(rows: &[crate::model::Impact]) -> PolarsResult<DataFrame> {
    table!(rows, |i| by: i.by.as_str(), name: i.name.as_str(), flow: i.flow, flows: i.flows, lost_ns: i.lost_ns, worst_flow_ns: i.worst_flow_ns)
}

pub(super) fn timeline(findings: &[Finding]) -> PolarsResult<DataFrame> {
    let rows = listed(findings, |finding| Some(&finding.incident.as_ref()?.timeline));
    table!(rows, |(id, e)|
        finding: *id, stage: <&str>::from(e.stage), time_ns: e.time_ns, utc: e.utc.as_deref(), what: e.what.as_str(),
        file: e.frame.as_ref().map(|frame| frame.file.as_str()), frame: e.frame.as_ref().map(|frame| frame.frame),
    )
}

pub(super) fn evidence(findings: &[Finding]) -> PolarsResult<DataFrame> {
    let rows = listed(findings, |finding| Some(&finding.evidence));
    table!(rows, |(id, e)| finding: *id, file: e.file.as_str(), frame: e.frame, time_ns: e.time_ns, note: e.note.as_str())
}

pub(super) fn checks(rows: &[Check]) -> PolarsResult<DataFrame> {
    table!(rows, |c|
        id: c.id.to_string(), status: c.status.to_string(), expected: c.expected.as_str(), observed: c.observed.as_str(),
        next: c.next.as_deref(),
    )
}

pub(super) fn links(rows: &[LinkLoad]) -> PolarsResult<DataFrame> {
    table!(rows, |l|
        point: &l.point, from: &l.from, to: &l.to, flows: l.flows, wire_bytes: l.wire_bytes, mean_bps: l.mean_bps,
        utilization: l.utilization, full_share: l.full_share, paused_ns: l.paused_ns,
    )
}

pub(super) fn steps(rows: &[LinkStep]) -> PolarsResult<DataFrame> {
    table!(rows, |s|
        point: &s.point, start_ns: s.start, wire_bytes: s.wire_bytes, payload_bytes: s.payload_bytes, ce_packets: s.ce_packets,
        cnps: s.cnps, paused_ns: s.paused,
    )
}

pub fn packets(rows: &[PacketRow]) -> PolarsResult<DataFrame> {
    table!(rows, |p|
        file: p.file.as_str(), frame: p.frame, point: p.point.as_str(), time_ns: p.time_ns, utc: p.utc.as_str(), length: p.length, kind: p.kind,
        src_mac: p.src_mac.as_deref(), dst_mac: p.dst_mac.as_deref(), vlan: p.vlan, priority: p.priority, src: p.src.as_deref(),
        dst: p.dst.as_deref(), dscp: p.dscp, ecn: p.ecn, ttl: p.ttl, src_port: p.src_port, opcode: p.opcode, opcode_name: p.opcode_name,
        dst_qpn: p.dst_qpn, psn: p.psn, ack_request: p.ack_request, pkey: p.pkey, pad: p.pad, payload_bytes: p.payload_bytes,
        address: p.address.as_deref(), rkey: p.rkey, dma_length: p.dma_length, syndrome: p.syndrome, msn: p.msn, src_qpn: p.src_qpn,
        immediate: p.immediate, icrc: p.icrc, xid: p.xid, rpc: p.rpc, nfs_op: p.nfs_op, info: p.info.as_str(),
    )
}
