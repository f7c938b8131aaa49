//! A packet in brief: enough to find its shard and its flow, and for a plain WRITE or ACK all that tracking needs.

use super::Wrapper;
use super::packet::{Body, Icrc, Network, Packet, Rdma};
use crate::base::rate::FRAME_OVERHEAD;
use crate::base::time::Nanos;
use rocescope_parsers::ids::Psn;
use rocescope_parsers::opcode::Opcode;
use rocescope_parsers::transport::{Aeth, Bth, Verdict};

/// A packet of an RDMA WRITE, or an ACK, on a reliable connection. It is sound, and neither tunnelled nor a sample.
/// Most of a busy fabric's are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plain {
    /// The PSN, below the bit that asks for an ACK.
    sequence: u32,
    /// A WRITE's payload length, or an ACK's AETH.
    detail: u32,
    /// Bytes of wire time.
    pub wire: u16,
    pub ip_id: u16,
    /// DSCP and ECN.
    pub tos: u8,
    pub ttl: u8,
    pub opcode: Opcode,
    pub is_icrc_checked: bool,
}

/// What `Plain` takes from a frame besides its transport headers.
#[derive(Clone, Copy)]
pub(super) struct Envelope {
    pub frame_len: u32,
    pub ip_id: u16,
    pub tos: u8,
    pub ttl: u8,
    pub icrc: Icrc,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Brief {
    pub time: Nanos,
    /// The quick hash of an RDMA packet's flow key; else 0.
    pub flow_hash: u64,
    /// Index in the chunk.
    pub record: u32,
    /// Index among the batch's whole packets, if it was decoded in full.
    pub packet: u32,
    /// The place of its batch in a round, once it has one.
    pub batch: u32,
    /// For RDMA and TCP, a hash of the two hosts that is the same both ways; else 0.
    pub host_pair: u16,
    pub cut_to: u16,
    pub plain: Option<Plain>,
}

#[inline(always)]
pub(super) fn is_write(opcode: Opcode) -> bool {
    (Opcode::WRITE_FIRST.0..Opcode::READ_REQUEST.0).contains(&opcode.0)
}

impl Plain {
    /// `rest` is what was captured after the BTH.
    #[inline(always)]
    pub(super) fn new(envelope: Envelope, bth: &Bth, payload_len: u16, rest: &[u8]) -> Option<Self> {
        let Envelope { frame_len, ip_id, tos, ttl, icrc } = envelope;
        let is_too_long = frame_len > u32::from(u16::MAX) - FRAME_OVERHEAD;
        if bth.fecn || bth.becn || bth.dst_qpn.is_management() || icrc == Icrc::Bad || is_too_long {
            return None;
        }
        let detail = if is_write(bth.opcode) {
            payload_len.into()
        } else {
            let is_bare_ack = bth.opcode == Opcode::ACK && payload_len == 0 && tos & 3 != 3;
            let header = u32::from_be_bytes(*rest.first_chunk().filter(|_| is_bare_ack)?);
            (Aeth::from(header).syndrome.verdict() == Verdict::Ack).then_some(header)?
        };
        Some(Self {
            sequence: u32::from(bth.ack_request) << 31 | bth.psn.get(),
            detail,
            wire: (frame_len + FRAME_OVERHEAD) as u16,
            ip_id,
            tos,
            ttl,
            opcode: bth.opcode,
            is_icrc_checked: icrc == Icrc::Good,
        })
    }

    #[inline(always)]
    fn of(packet: &Packet, rdma: &Rdma, wrapper: Option<&Wrapper>, bytes: &[u8]) -> Option<Self> {
        let is_as_sent = wrapper.is_none_or(|wrapper| wrapper.sampling.is_none() && wrapper.tunnel.is_none());
        // Only IP has its marks in these bits.
        let has_false_mark = packet.network != Network::Ip && packet.ecn() == 3;
        let Packet { wire_len: frame_len, ip_id, tos, ttl, .. } = *packet;
        let envelope = Envelope { frame_len, ip_id, tos, ttl, icrc: rdma.icrc };
        Self::new(envelope, &rdma.bth, rdma.payload_len, rdma.rest.of_in(bytes)).filter(|_| is_as_sent && !has_false_mark)
    }

    #[inline(always)]
    pub fn psn(&self) -> Psn {
        Psn::new(self.sequence)
    }

    #[inline(always)]
    pub fn asks_for_ack(&self) -> bool {
        self.sequence >> 31 == 1
    }

    #[inline(always)]
    pub fn is_ack(&self) -> bool {
        self.opcode == Opcode::ACK
    }

    /// Only a WRITE can be.
    #[inline(always)]
    pub fn is_marked(&self) -> bool {
        self.tos & 3 == 3
    }

    /// Of a WRITE.
    #[inline(always)]
    pub fn payload_len(&self) -> u16 {
        self.detail as u16
    }

    /// Of an ACK, as on the wire.
    #[inline(always)]
    pub fn aeth(&self) -> u32 {
        self.detail
    }
}

impl Brief {
    pub(super) const UNDECODED: u32 = u32::MAX;

    /// `at` is the packet's index in its batch, and `bytes` are the chunk's.
    #[inline(always)]
    pub(super) fn of(packet: &Packet, at: u32, wrapper: Option<&Wrapper>, bytes: &[u8]) -> Self {
        let (flow_hash, host_pair, plain) = match &packet.body {
            Body::Rdma(rdma) => {
                (packet.key(rdma).quick_hash(), packet.src.pair_hash(packet.dst), Plain::of(packet, rdma, wrapper, bytes))
            }
            Body::Tcp(_) => (0, packet.src.pair_hash(packet.dst), None),
            // All that a switch reports goes to one shard, whoever sent the packet.
            _ => (0, 0, None),
        };
        Self {
            time: packet.time,
            flow_hash,
            record: packet.record,
            packet: at,
            batch: 0,
            host_pair,
            cut_to: packet.cut_to,
            plain,
        }
    }
}
