//! NFS and NVMe: operations, mounts, calls, and where their time went.

use super::{Distribution, Evidence, Name, Report};
use crate::base::order::Order;
use crate::base::{rate::BitRate, time::Nanos};
use crate::observations::{ProtocolId, Transport};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::BTreeMap;

/// The calls of one operation between two addresses.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct OpTotals {
    pub op: String,
    /// The snap length hid the operation of some calls, and their chunks, transfers or sizes told it.
    pub inferred: bool,
    pub calls: u64,
    pub replies: u64,
    pub errors: u64,
    pub errors_by_name: BTreeMap<String, u64>,
    /// File data; `null` if the capture hides the size of most calls.
    pub bytes: Option<u64>,
    pub latency_ns: Option<Distribution>,
    pub io_bytes: Option<Distribution>,
    /// Of the calls with a visible offset, the share that adjoins an earlier one.
    pub sequential_share: Option<f64>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct NfsRow {
    pub client: Name,
    pub server: Name,
    pub client_name: Name,
    pub server_name: Name,
    pub transport: Transport,
    pub version: Option<String>,
    #[serde(flatten)]
    pub totals: OpTotals,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct NvmeRow {
    pub initiator: Name,
    pub target: Name,
    pub initiator_name: Name,
    pub target_name: Name,
    #[serde(flatten)]
    pub totals: OpTotals,
}

/// A row of either protocol.
pub struct StorageOp<'a> {
    pub protocol: ProtocolId,
    /// The client's and the server's.
    pub addresses: [&'a Name; 2],
    pub names: [&'a Name; 2],
    pub transport: Transport,
    pub version: Option<&'a str>,
    pub totals: &'a OpTotals,
}

impl Report {
    pub fn storage_ops(&self) -> impl Iterator<Item = StorageOp<'_>> {
        let nfs = self.nfs.iter().map(|row| StorageOp {
            protocol: ProtocolId::Nfs,
            addresses: [&row.client, &row.server],
            names: [&row.client_name, &row.server_name],
            transport: row.transport,
            version: row.version.as_deref(),
            totals: &row.totals,
        });
        nfs.chain(self.nvme.iter().map(|row| StorageOp {
            protocol: ProtocolId::Nvme,
            addresses: [&row.initiator, &row.target],
            names: [&row.initiator_name, &row.target_name],
            transport: Transport::Rdma,
            version: None,
            totals: &row.totals,
        }))
    }

    pub fn has_storage(&self) -> bool {
        self.storage_ops().next().is_some()
    }

    /// Of either protocol, the one whose calls took the most time first.
    pub fn mounts(&self) -> Vec<&MountRow> {
        let mut mounts: Vec<&MountRow> = self.nfs_mounts.iter().chain(&self.nvme_sessions).collect();
        mounts.order_by(|mount| std::cmp::Reverse(mount.time_split.total()));
        mounts
    }
}

/// Where the time of calls went. The parts add up to their latency.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct TimeSplit {
    pub server_ns: Nanos,
    /// Moving the call's data, or waiting for that of others to move.
    pub transfer_ns: Nanos,
    pub paused_ns: Nanos,
    pub recovery_ns: Nanos,
    /// The way from the capture point to the server and back.
    pub round_trip_ns: Nanos,
    /// Waiting for a new connection.
    #[serde(default)]
    pub outage_ns: Nanos,
    /// The client's TCP held the server back.
    #[serde(default)]
    pub client_ns: Nanos,
}

impl TimeSplit {
    pub fn total(&self) -> Nanos {
        self.server_ns
            + self.transfer_ns
            + self.paused_ns
            + self.recovery_ns
            + self.round_trip_ns
            + self.outage_ns
            + self.client_ns
    }

    /// Applies `combine` to each part of this split and of another.
    pub fn zip(self, other: Self, combine: impl Fn(Nanos, Nanos) -> Nanos) -> Self {
        Self {
            server_ns: combine(self.server_ns, other.server_ns),
            transfer_ns: combine(self.transfer_ns, other.transfer_ns),
            paused_ns: combine(self.paused_ns, other.paused_ns),
            recovery_ns: combine(self.recovery_ns, other.recovery_ns),
            round_trip_ns: combine(self.round_trip_ns, other.round_trip_ns),
            outage_ns: combine(self.outage_ns, other.outage_ns),
            client_ns: combine(self.client_ns, other.client_ns),
        }
    }
}

/// A part of a mount's time account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TimePart {
    Client,
    Path,
    Pauses,

    LossRecovery,
    Server,
    Credits,
    Outage,
    Unknown,
}

impl std::fmt::Display for TimePart {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&<&str>::from(self).replace('_', " "))
    }
}

impl TimePart {
    pub const ALL: [Self; 8] =
        [Self::Client, Self::Path, Self::Pauses, Self::LossRecovery, Self::Server, Self::Credits, Self::Outage, Self::Unknown];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Limiter {
    Client,
    Server,
    Credits,
    Fabric,
    Unknown,
}

/// One client address and one server address; for NVMe, an initiator and a target.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MountRow {
    pub client: Name,
    pub server: Name,
    pub client_name: Name,
    pub server_name: Name,
    #[serde(default)]
    pub protocol: ProtocolId,
    pub transport: Transport,
    pub point: Name,
    pub connections: u32,
    pub calls: u64,
    /// `null` if the capture hides the size of most calls.
    pub bytes: Option<u64>,
    pub throughput_bps: Option<BitRate>,
    /// Its share of the bytes of the client host, which may have several addresses and servers.
    pub share_of_client: Option<f64>,
    /// While any call was in flight.
    pub mean_in_flight: Option<f64>,
    pub peak_in_flight: u32,
    /// For NVMe, the depth of the latest queue.
    pub credits: Option<u32>,
    pub offered_read_bytes: Option<u64>,
    pub offered_write_bytes: Option<u64>,
    /// Summed over READs and WRITEs, or over all calls if there are none.
    pub time_split: TimeSplit,
    /// Where the time on the clock went while the mount was at work. Calls in flight together share each instant.
    #[serde(default)]
    pub time_account_ns: BTreeMap<TimePart, Nanos>,
    /// The party behind the largest part of the account.
    pub limited_by: Limiter,
    /// That part.
    #[serde(default)]
    pub limiting_part: Option<TimePart>,
    pub explanation: String,
    #[serde(default)]
    pub tcp: Option<TcpRow>,
    pub incidents: Vec<IncidentHit>,
    /// Calls of other RPC programs, by program number.
    pub other_programs: BTreeMap<u32, u64>,
    pub slowest: Vec<CallRow>,
}

impl MountRow {
    pub fn time_of(&self, part: TimePart) -> Nanos {
        self.time_account_ns.get(&part).copied().unwrap_or_default()
    }

    /// The parts of its account that are not empty, with their shares.
    pub fn shares(&self) -> impl Iterator<Item = (TimePart, f64)> {
        let total: Nanos = self.time_account_ns.values().copied().sum();
        self.time_account_ns
            .iter()
            .filter(|(_, time)| **time > Nanos::ZERO)
            .map(move |(part, time)| (*part, time.share_of(total)))
    }
}

/// Both directions of a mount's TCP connections.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TcpRow {
    /// Those with data.
    pub segments: u64,
    pub resent_segments: u64,
    pub out_of_order_segments: u64,
    pub zero_windows: u64,
    pub delayed_ack_stalls: u64,
    /// How long senders stood still for each reason.
    pub loss_ns: Nanos,
    pub zero_window_ns: Nanos,
    pub delayed_ack_ns: Nanos,
    /// Data that was acknowledged, and that only the capture lacks.
    pub uncaptured_bytes: u64,
}

/// Calls that were in flight on a link that an incident had paused or filled.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct IncidentHit {
    pub finding: u32,
    pub calls: u64,
    pub mean_latency_ns: Nanos,
    pub mean_latency_otherwise_ns: Option<Nanos>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct CallRow {
    pub client: Name,
    pub server: Name,
    /// For NVMe, the command's id.
    pub xid: u32,
    pub op: Cow<'static, str>,
    pub inferred: bool,
    pub status: Option<Cow<'static, str>>,
    /// The CRC-32 of the file handle, as Wireshark shows it; for NVMe, the namespace.
    pub file_id: Option<u32>,
    pub offset: Option<u64>,
    pub bytes: Option<u64>,
    pub latency_ns: Option<Nanos>,
    pub time_split: Option<TimeSplit>,
    pub call: Evidence,
    pub reply_frame: Option<u64>,
}

/// Peers side by side. In each list, the one whose calls took the most time comes first.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct StoragePeers {
    pub servers: Vec<RankRow>,
    pub clients: Vec<RankRow>,
    /// Those with the most time, and those with the most bytes.
    pub files: Vec<RankRow>,
    pub spread: Vec<SpreadRow>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RankRow {
    pub protocol: ProtocolId,
    /// A host's name or address. A file's name, or else its handle as Wireshark shows it.
    pub name: Name,
    /// The server's address, for a server or a file.
    pub server: Option<Name>,
    pub file_id: Option<u32>,
    pub calls: u64,
    pub bytes: Option<u64>,
    /// From 1, for the most bytes.
    pub rank_by_bytes: usize,
    /// The sum of its calls' latencies.
    pub time_ns: Nanos,
    pub mean_latency_ns: Option<Nanos>,
    /// For a server, its usual wait over that of its peers on like calls.
    pub times_peers: Option<f64>,
}

/// How evenly a client's data is spread. An even spread over `n` gives the busiest a share of 1/`n`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct SpreadRow {
    pub protocol: ProtocolId,
    pub client: Name,
    /// Server addresses.
    pub servers: usize,
    pub busiest_server: Name,
    pub busiest_server_share: f64,
    /// Those that carried data.
    pub connections: usize,
    pub busiest_connection_share: Option<f64>,
}
