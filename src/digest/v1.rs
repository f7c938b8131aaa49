//! The frozen reader of digest version 1, which is the postcard encoding of these types. Never change their order.
//!
//! Their fields have the names of version 2, so a digest is migrated by writing it in that version's encoding.
//! It has no zoom and no spells, and its pauses are timed already.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

type Nanos = i64;
type Addr = [u8; 16];
type Mac = [u8; 6];

macro_rules! structs {
    ($($name:ident { $($(#[$attribute:meta])* $field:ident: $kind:ty),+ })+) => {$(
        #[derive(Serialize, Deserialize)]
        struct $name { $($(#[$attribute])* $field: $kind),+ }
    )+};
}

macro_rules! enums {
    ($($(#[$attribute:meta])* $name:ident { $($variants:tt)+ })+) => {$(
        #[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        $(#[$attribute])*
        enum $name { $($variants)+ }
    )+};
}

enums! {
    #[serde(rename_all = "snake_case")]
    SpeedSource { Flag, Topology, File, Policy, Spacing }
    #[serde(rename_all = "lowercase")]
    Transport { Rdma, Tcp }
    Station { Mac(Mac), Host(Addr), Rest }
    Service { Rc, Uc, Dc, Ud, Xrc, Other }
    Network { None, Ip, RoceV1, Infiniband }
    ObstacleKind {
        Rejected { reason: u16, port: Option<u16> }, Unanswered { port: u16 }, ArpUnanswered, Unreachable { reporter: Addr },
        TooBig { reporter: Addr, mtu: u32 }
    }
    Version { V3, V4(Option<u8>) }
    Op { Unknown, Null, Read, Write, V3(u8), V4(u8) }
    Status { Ok, Nfs(u32), Rpc(u32), Denied, Transport }
}

structs! {
    Window { start: Nanos, end: Nanos }
    FrameRef { time: Nanos, file: u32, number: u64 }
    Events { count: u64, frames: Vec<FrameRef>, last: Nanos }
    Histogram { cells: Vec<u64>, min: u64, max: u64 }
    Span { window: Window, covered: Nanos, longest: Nanos, count: u64, frame: FrameRef }
    Spans { items: Vec<Span>, gap: Nanos }
    Load { wire: u64, goodput: u64, packets: u64, ce: u32, cnps: u32, rtt_sum: u64, rtt_samples: u32 }
    Bin { window: Window, load: Load }

    FlowKey { src: Addr, dst: Addr, dst_qpn: u32 }
    Messages { send: u64, write: u64, read: u64, atomic: u64 }
    Traffic { packets: u64, data_packets: u64, payload_bytes: u64, not_ect: u64, ce: u64 }
    Answers { acks: u64, naks: u64, rnr_naks: u64, cnps: u64 }
    Pairing { src_qpn: u32, votes: u64 }
    Stuck { retries: Events, since: Nanos, payload: u16 }
    Trouble {
        retransmitted: u64, wasted_bytes: u64, losses: Events, losses_upstream: u64, recoveries: Spans, recovery_times: Histogram,
        early_timeouts: Events, unexplained: Events, reordered: Events, missed: Events, gaps: u64, stuck: Option<Stuck>,
        bad_icrc: Events, naks: Events, rnr_naks: Events, rnr_wait: Nanos, rnr_timer: Nanos, fatal_naks: Events, fatal_syndrome: u8
    }
    Ecn { ce: Events, ce_delivered: bool, ce_to_cnp: Histogram, cnps: Events, cnp_dscp: u8 }
    FlowFacts {
        key: FlowKey, service: Service, network: Network, lane: u32, ttl: u8, src_port: u16, classes: Vec<(u8, u64)>,
        first: FrameRef, first_data: FrameRef, last: Nanos, last_data: Nanos, ends_mid_message: bool, traffic: Traffic,
        messages: Messages, answers: Answers, pairing: Option<Pairing>, path_mtu: Option<u16>, largest_acked: Option<u16>,
        icrc_checked: u64, ack_rtt: Histogram, read_latency: Histogram, completion: Histogram,
        #[serde(skip_serializing)] bins: Vec<Bin>, bursts: Vec<Window>, trouble: Option<Trouble>, ecn: Option<Ecn>
    }

    Mount { client: Addr, server: Addr, transport: Transport }
    OpFacts {
        calls: Events, replies: u64, inferred: u64, errors: BTreeMap<Status, Events>, bytes: u64, latency: Histogram,
        sizes: Histogram, placed: u64, sequential: u64, unaligned: Events
    }
    CallFacts {
        xid: u32, version: Option<Version>, op: Op, inferred: bool, call: FrameRef, reply: Option<FrameRef>, status: Option<Status>,
        qpns: [Option<u32>; 2], file: Option<u32>, offset: Option<u64>, bytes: u64, transfer: Option<(Nanos, Nanos)>, has_chunks: bool
    }
    Occupancy {
        busy: Nanos, call_time: f64, peak: u32, connection_busy: Nanos, at_limit: Nanos, limit_hits: Events, credits: Option<u32>
    }
    NfsFacts {
        mount: Mount, connections: u32, ops: BTreeMap<(Option<Version>, Op), OpFacts>, other_programs: BTreeMap<u32, u64>,
        offered: Option<(u64, u64)>, occupancy: Occupancy, calls: Vec<CallFacts>, thinning: u32, slowest: Vec<CallFacts>,
        unanswered: Vec<CallFacts>
    }

    Counts { rdma: u64, cnp: u64, ce: u64, pfc: u64, pause: u64, lldp: u64, malformed: u64, dc: u64, becn: u64, cut_short: u64 }
    Speed { rate: u64, source: SpeedSource }
    Quality {
        snap_len: Option<u16>, resolution: Option<Nanos>, bunched: bool, back_to_back: bool, steps_back: u64, hardware_time: bool,
        duplicates: u64, dropped: Option<u64>, mirror_lost: Events, sampling: Option<u32>
    }
    LaneKey { from: Station, to: Station, dscp: u8, tag: Option<u8>, rdma: bool }
    LaneFacts {
        key: LaneKey, first: FrameRef, #[serde(skip_serializing)] bins: Vec<Bin>, silences: Spans, shared_silences: u64, ce: Spans
    }
    PauseOverrun { lane: u32, ages: Histogram, responses: Histogram, most_bytes: u64, slowest: [FrameRef; 2] }
    PauseFacts { source: Mac, priority: Option<u8>, xoff: Events, xon: Events, spans: Spans, overruns: Vec<PauseOverrun> }
    Sample { flow: u32, psn: u32, response: bool, time: Nanos }
    PfcConfig { willing: bool, enabled: u8 }
    EtsConfig { willing: bool, class_of_priority: [u8; 8], percent_of_class: [u8; 8] }
    AppPriority { selector: u8, protocol: u16, priority: u8 }
    Dcbx { pfc: Option<PfcConfig>, ets: Option<EtsConfig>, apps: Vec<AppPriority> }
    Neighbour { mac: Mac, system: Option<String>, port: Option<String>, dcbx: Dcbx, frame: FrameRef }
    Obstacle { from: Addr, to: Addr, kind: ObstacleKind, events: Events }
    PointFacts {
        name: String, packets: u64, origin: Option<Nanos>, window: Option<Window>, speed: Option<Speed>, counts: Counts,
        quality: Quality, lanes: Vec<LaneFacts>, flows: Vec<FlowFacts>, pauses: Vec<PauseFacts>,
        #[serde(skip_serializing)] samples: Vec<Sample>,
        neighbours: Vec<Neighbour>, obstacles: Vec<Obstacle>, connected: Vec<(Addr, Addr)>, nfs: Vec<NfsFacts>, warnings: Vec<String>
    }
    Selection { hosts: Vec<Addr>, qpns: Vec<u32> }
    Reduction {
        files: Vec<String>, records: u64, warnings: Vec<String>, points: Vec<PointFacts>, selection: Selection, range: Option<Window>
    }
}

/// Version 1 kept this many of a flow's bursts, and did not say when it had more.
const BURSTS: usize = 128;
/// It halved its samples to no fewer than about this many.
const THINNED_SAMPLES: usize = 8000;

fn migrated<New: serde::de::DeserializeOwned>(old: &impl Serialize) -> anyhow::Result<New> {
    Ok(rmp_serde::from_slice(&rmp_serde::to_vec_named(old)?)?)
}

pub(super) fn read(body: &[u8]) -> anyhow::Result<crate::observations::Reduction> {
    use crate::observations as current;
    let old: Reduction = postcard::from_bytes(body)?;
    let mut new: current::Reduction = migrated(&old)?;
    for (point, old) in new.points.iter_mut().zip(old.points) {
        let sample = |Sample { flow, psn, response, time }| current::Sample {
            flow,
            psn: rocescope_parsers::ids::Psn::new(psn),
            response,
            time: crate::base::time::Nanos(time),
        };
        point.samples_thinned = old.samples.len() >= THINNED_SAMPLES && point.counts.rdma > 2 * THINNED_SAMPLES as u64;
        point.samples = old.samples.into_iter().map(sample).collect();
        for (flow, old) in point.flows.iter_mut().zip(&old.flows) {
            flow.bins = migrated(&old.bins)?;
            flow.sent.0.iter_mut().for_each(|sent| sent.bursts_cut = sent.bursts.len() >= BURSTS);
        }
        for (lane, old) in point.lanes.iter_mut().zip(&old.lanes) {
            lane.bins = migrated(&old.bins)?;
        }
        for mount in &mut point.mounts {
            mount.unanswered_times = mount.unanswered.iter().map(|call| call.call.time).collect();
        }
    }
    Ok(new)
}
