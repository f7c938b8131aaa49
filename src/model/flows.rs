//! Flows and their roll-ups.

use super::{Distribution, Name};
use crate::base::{rate::BitRate, time::Nanos};
use crate::observations::Messages;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use std::borrow::Cow;

/// A flow's number in one report, from 1.
pub type FlowNumber = u32;

/// In rising order of precedence.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    #[default]
    Bystander,
    Unknown,
    Victim,
    Culprit,
}

/// One direction of a queue pair. A count is that of the point that saw most.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct FlowRow {
    pub id: FlowNumber,
    pub src: Name,
    pub dst: Name,
    /// From the inventory; else the address.
    pub src_name: Name,
    pub dst_name: Name,
    pub dst_qpn: u32,
    /// `null` while the pairing is ambiguous.
    pub src_qpn: Option<u32>,
    /// The row of the queue pair's other direction.
    #[serde(skip)]
    pub opposite: Option<FlowNumber>,
    pub transport: Cow<'static, str>,
    #[serde(skip)]
    pub network: crate::decode::Network,
    pub dscp: Option<u8>,
    /// That of the tunnel around it, which is what switches go by.
    #[serde(default)]
    pub outer_dscp: Option<u8>,
    /// InfiniBand only.
    pub virtual_lane: Option<u8>,
    pub role: Role,
    /// The row holds ACKs, NAKs or CNPs about a flow that was not captured or not identified.
    pub responses_only: bool,
    /// Counts are scaled up from samples.
    pub estimated: bool,
    pub start_ns: Nanos,
    pub end_ns: Nanos,
    /// SEND, WRITE and READ response packets, resends included.
    pub data_packets: u64,
    /// Each PSN once.
    pub payload_bytes: u64,
    pub goodput_bps: Option<BitRate>,
    pub messages: Messages,
    pub path_mtu: Option<u16>,
    pub retransmitted_packets: Option<u64>,
    /// Delivered, but not in the capture.
    pub missing_packets: Option<u64>,
    pub reordered_packets: Option<u64>,
    /// Times that the sender went back because of a loss.
    pub loss_events: Option<u64>,
    /// Payload that was sent again although it had passed before.
    pub wasted_bytes: Option<u64>,
    pub recovery_ns: Option<Box<Distribution>>,
    pub naks: u64,
    pub rnr_naks: u64,
    pub cnps: u64,
    pub ce_packets: u64,
    pub ack_rtt_ns: Option<Distribution>,
    pub read_latency_ns: Option<Box<Distribution>>,
    /// From a message's first packet to the ACK of its last.
    pub completion_ns: Option<Distribution>,
    /// The points that saw it, from the sender on.
    #[schemars(with = "Vec<Hop>")]
    pub path: SmallVec<[Hop; 1]>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Hop {
    pub point: Name,
    /// Since the point before, with the clock offset taken out.
    pub delay_ns: Option<Box<Distribution>>,
}

pub fn end_label(name: &str, address: &str) -> String {
    if name.ends_with(address) { name.into() } else { format!("{name} ({address})") }
}

pub fn flow_label([src, dst]: &[String; 2], dst_qpn: u32) -> String {
    format!("{src} > {dst} QP {}", crate::base::text::queue_pair(dst_qpn))
}

impl FlowRow {
    /// The rows are in the order of their ids.
    pub fn find(rows: &[Self], id: FlowNumber) -> Option<&Self> {
        rows.get(rows.binary_search_by_key(&id, |row| row.id).ok()?)
    }

    /// The sender and the receiver, each with its address beside its name.
    pub fn ends(&self) -> [String; 2] {
        [end_label(&self.src_name, &self.src), end_label(&self.dst_name, &self.dst)]
    }

    pub fn label(&self) -> String {
        flow_label(&self.ends(), self.dst_qpn)
    }
}

/// Sums over the flows that share a key.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Total {
    pub key: Vec<Option<String>>,
    pub flows: u64,
    pub payload_bytes: u64,
    pub data_packets: u64,
    pub retransmitted_packets: u64,
    pub ce_packets: u64,
    pub cnps: u64,
}

/// Largest first.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Rollups {
    /// By sending host.
    pub hosts: Vec<Total>,
    /// By sending and receiving host: the traffic matrix.
    pub host_pairs: Vec<Total>,
    /// By DSCP.
    pub classes: Vec<Total>,
}
