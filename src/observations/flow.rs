//! Facts about one direction of a queue pair at one point.

use super::{Classes, Probes, Sent};
use crate::base::addr::{Addr, FlowKey};
use crate::base::frame::{Events, FrameRef};
use crate::base::histogram::Histogram;
use crate::base::series::Bin;
use crate::base::spans::Spans;
use crate::base::time::{Nanos, Window};
use crate::decode::Network;
use rocescope_parsers::ids::Qpn;
use rocescope_parsers::opcode::Service;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Operations that a direction requested, each once.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Messages {
    pub send: u64,
    pub write: u64,
    pub read: u64,
    pub atomic: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    /// Requests and READ responses: all but ACKs and CNPs.
    pub packets: u64,
    pub data_packets: u64,
    pub payload_bytes: u64,
    pub not_ect: u64,
    pub ce: u64,
}

/// What a direction carried about the opposite one.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Answers {
    pub acks: u64,
    pub naks: u64,
    pub rnr_naks: u64,
    pub cnps: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[repr(Rust, packed(4))]
pub struct Pairing {
    pub src_qpn: Qpn,
    /// Responses that fitted it; the maximum for a CM handshake.
    pub votes: u64,
}

/// A request that was still being retried when the flow ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stuck {
    pub retries: Events,
    pub since: Nanos,
    /// The largest payload among the unanswered packets.
    pub payload: u16,
}

/// Requests that went unanswered for long, and got through in the end.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Silence {
    /// From the first try until the answer.
    pub window: Window,
    /// By timeout. With none, a NAK ended it, and `first_retry` is that.
    pub retries: u64,
    pub first_retry: FrameRef,
}

/// The last packets of a flow, which wanted an answer and got none.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Unacked {
    /// When the last of them passed.
    pub since: Nanos,
    pub packets: u64,
    pub messages: u64,
    /// A NAK asked for them again. `frame` is that NAK, or else the last packet.
    pub was_refused: bool,
    pub frame: FrameRef,
}

/// The tunnel in which a flow passed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outer {
    pub ends: [Addr; 2],
    pub classes: Classes,
    pub not_ect: u64,
    pub cnp_dscp: Option<u8>,
    /// The flow's own DSCP, once its classes have been replaced by the tunnel's.
    #[serde(skip)]
    pub inner_dscp: Option<u8>,
}

/// What went wrong in a direction.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Trouble {
    pub retransmitted: u64,
    /// Payload of packets that passed this point more than once.
    pub wasted_bytes: u64,
    pub losses: Events,
    /// Losses whose packet never reached this point.
    pub losses_upstream: u64,
    /// From the lost packet's first transmission until the sender has caught up.
    pub recoveries: Spans,
    pub recovery_times: Histogram,
    /// Resends of packets that had arrived after all, as a second answer shows.
    pub early_timeouts: Events,
    /// Resends of packets whose answer had passed this point.
    pub resent_after_ack: Events,
    /// The same, where it took longer than any round trip.
    pub resent_long_after_ack: Events,
    /// The longest few among the losses that took a millisecond or more to mend.
    pub silences: Vec<Silence>,
    pub unacked: Option<Unacked>,
    /// Requests with a PSN that belongs to the responses of an earlier READ.
    pub psn_reuse: Events,
    /// Resends after an RNR NAK of packets that need no receive buffer.
    pub page_faults: u64,
    /// Resends whose cause would have shown in the opposite direction.
    pub unexplained: Events,
    pub reordered: Events,
    /// Packets that were delivered and not captured.
    pub missed: Events,
    /// Packets absent for a reason that nothing shows.
    pub gaps: u64,
    pub stuck: Option<Stuck>,
    pub bad_icrc: Events,
    // The rest is about the opposite direction, like `Answers`.
    pub naks: Events,
    pub rnr_naks: Events,
    pub rnr_wait: Nanos,
    pub rnr_timer: Nanos,
    pub fatal_naks: Events,
    pub fatal_syndrome: u8,
}

/// The ECN loop of a direction.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ecn {
    pub ce: Events,
    /// An ACK proves that a marked packet reached the receiver.
    pub ce_delivered: bool,
    pub ce_to_cnp: Histogram,
    /// CNPs carried about the opposite direction.
    pub cnps: Events,
    pub cnp_dscp: u8,
    /// Their VLAN priority.
    pub cnp_priority: Option<u8>,
}

/// A run may hold millions, so its size is worth a look when a field is added.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FlowFacts {
    pub key: FlowKey,
    pub service: Service,
    pub network: Network,
    /// Index into the point's lanes.
    pub lane: u32,
    pub ttl: u8,
    /// The flow passes this point more than once, and this is another pass than the one that was tracked.
    /// It has times and loads only, and counts resends as new.
    pub is_further_pass: bool,
    /// Some of its packets came with another TTL than the first, so its route changed before this point.
    pub is_rerouted: bool,
    pub src_port: u16,
    pub first: FrameRef,
    pub last: Nanos,
    #[serde(flatten)]
    pub sent: Sent,
    pub answers: Answers,
    pub pairing: Option<Pairing>,
    pub path_mtu: Option<u16>,
    pub icrc_checked: u64,
    #[serde(with = "super::columns")]
    pub bins: Box<[Bin]>,
    pub trouble: Option<Box<Trouble>>,
    pub ecn: Option<Box<Ecn>>,
    pub outer: Option<Box<Outer>>,
    /// Some of its answers, where this point did not pair it.
    pub answered: Probes,
}

impl FlowFacts {
    /// Whether it carried more than ACKs and CNPs.
    pub fn is_flow(&self) -> bool {
        self.sent.0.is_some()
    }

    /// Its first frame with data, or its first if it only answers.
    pub fn opening(&self) -> FrameRef {
        if self.is_flow() { self.sent.first_data } else { self.first }
    }

    pub fn dscp(&self) -> Option<u8> {
        self.sent.classes.iter().max_by_key(|(dscp, packets)| (*packets, *dscp)).map(|(dscp, _)| *dscp)
    }

    /// Frees the bins, the bursts and all of `ecn`, which a flow's row does not need.
    pub fn drop_detail(&mut self) {
        (self.bins, self.ecn) = Default::default();
        self.sent.0.iter_mut().for_each(|sent| sent.bursts = smallvec::SmallVec::new());
    }

    pub fn trouble_mut(&mut self) -> &mut Trouble {
        self.trouble.get_or_insert_default()
    }

    pub fn ecn_mut(&mut self) -> &mut Ecn {
        self.ecn.get_or_insert_default()
    }
}

impl Messages {
    pub(super) fn add(&mut self, other: &Self) {
        self.send += other.send;
        self.write += other.write;
        self.read += other.read;
        self.atomic += other.atomic;
    }
}

impl Traffic {
    pub(super) fn add(&mut self, other: &Self) {
        self.packets += other.packets;
        self.data_packets += other.data_packets;
        self.payload_bytes += other.payload_bytes;
        self.not_ect += other.not_ect;
        self.ce += other.ce;
    }
}

impl Answers {
    pub(super) fn add(&mut self, other: &Self) {
        self.acks += other.acks;
        self.naks += other.naks;
        self.rnr_naks += other.rnr_naks;
        self.cnps += other.cnps;
    }
}

impl Trouble {
    const SILENCES: usize = 32;

    pub fn add_silence(&mut self, silence: Silence) {
        self.silences.push(silence);
        if self.silences.len() > Self::SILENCES {
            self.silences.sort_by_key(|silence| std::cmp::Reverse(silence.window.len()));
            self.silences.pop();
        }
    }

    pub(super) fn events_mut(&mut self) -> [&mut Events; 12] {
        [
            &mut self.losses,
            &mut self.early_timeouts,
            &mut self.resent_after_ack,
            &mut self.resent_long_after_ack,
            &mut self.psn_reuse,
            &mut self.unexplained,
            &mut self.reordered,
            &mut self.missed,
            &mut self.bad_icrc,
            &mut self.naks,
            &mut self.rnr_naks,
            &mut self.fatal_naks,
        ]
    }
}
