//! A packet in brief: enough to find its shard and its flow, and for a plain WRITE all that tracking needs.

use super::link::{IPV4, VLAN};
use super::packet::{Body, Icrc, Packet, cut_to};
use super::{Wrapper, rdma};
use crate::base::addr::{Addr, FlowKey};
use crate::base::rate::FRAME_OVERHEAD;
use crate::base::time::Nanos;
use crate::capture::Record;
use rocescope_parsers::ids::Psn;
use rocescope_parsers::opcode::{Opcode, Operation};
use rocescope_parsers::transport::{BTH_LEN, Bth, ROCE_PORT};

/// An IPv4 header without options, and UDP's.
const IP_LEN: usize = 20;
const UDP_LEN: usize = 8;

/// A packet of an RDMA WRITE on a reliable connection that is unmarked and sound, and neither tunnelled nor a sample.
/// Most of a busy fabric's are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlainWrite {
    pub psn: Psn,
    /// Bytes of wire time.
    pub wire: u16,
    pub payload_len: u16,
    pub ip_id: u16,
    /// DSCP and ECN.
    pub tos: u8,
    pub ttl: u8,
    pub opcode: Opcode,
    pub ack_request: bool,
    pub is_icrc_checked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gist {
    Write(PlainWrite),
    Ack,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Brief {
    pub time: Nanos,
    /// Of an RDMA packet's flow key; else 0.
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
    pub gist: Gist,
}

#[inline(always)]
fn word(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes(bytes.as_chunks().0[at / 2])
}

#[inline(always)]
fn is_plain_write(bth: &Bth) -> bool {
    let is_write = (Opcode::WRITE_FIRST.0..Opcode::READ_REQUEST.0).contains(&bth.opcode.0);
    is_write && !bth.fecn && !bth.becn && !bth.dst_qpn.is_management()
}

#[inline(always)]
fn wire(frame_len: u32) -> Option<u16> {
    u16::try_from(frame_len).ok()?.checked_add(FRAME_OVERHEAD as u16)
}

impl PlainWrite {
    #[inline(always)]
    fn of(packet: &Packet, rdma: &super::Rdma, wrapper: Option<&Wrapper>) -> Option<Self> {
        let is_as_sent = wrapper.is_none_or(|wrapper| wrapper.sampling.is_none() && wrapper.tunnel.is_none());
        if !(is_plain_write(&rdma.bth) && is_as_sent) || packet.congested(rdma) || rdma.icrc == Icrc::Bad {
            return None;
        }
        Some(Self {
            psn: rdma.bth.psn,
            wire: wire(packet.wire_len)?,
            payload_len: rdma.payload_len,
            ip_id: packet.ip_id,
            tos: packet.tos,
            ttl: packet.ttl,
            opcode: rdma.bth.opcode,
            ack_request: rdma.bth.ack_request,
            is_icrc_checked: rdma.icrc == Icrc::Good,
        })
    }
}

impl Brief {
    pub(super) const UNDECODED: u32 = u32::MAX;

    /// `at` is the packet's index in its batch.
    #[inline(always)]
    pub(super) fn of(packet: &Packet, at: u32, wrapper: Option<&Wrapper>) -> Self {
        let (flow_hash, host_pair, gist) = match &packet.body {
            Body::Rdma(rdma) => {
                let otherwise = if rdma.bth.opcode.layout().operation == Operation::Ack { Gist::Ack } else { Gist::Other };
                let gist = PlainWrite::of(packet, rdma, wrapper).map_or(otherwise, Gist::Write);
                (packet.key(rdma).stable_hash(), packet.src.pair_hash(packet.dst), gist)
            }
            Body::Tcp(_) => (0, packet.src.pair_hash(packet.dst), Gist::Other),
            // All that a switch reports goes to one shard, whoever sent the packet.
            _ => (0, 0, Gist::Other),
        };
        Self { time: packet.time, flow_hash, record: packet.record, packet: at, batch: 0, host_pair, cut_to: packet.cut_to, gist }
    }

    /// What `of` would give, for a plain WRITE over IPv4 that the capture cut short. That spares most packets the decoder.
    #[inline(always)]
    pub(super) fn at_a_glance(record: &Record, at: u32, frame: &[u8]) -> Option<Self> {
        let (ethernet, _) = frame.split_first_chunk::<18>().filter(|_| record.link.0 == 1)?;
        let datagram = match [word(ethernet, 12), word(ethernet, 16)] {
            [IPV4, _] => &frame[14..],
            [VLAN, IPV4] => &frame[18..],
            _ => return None,
        };
        let ip = datagram.first_chunk::<{ IP_LEN + UDP_LEN + BTH_LEN }>()?;
        let (total_len, tos, bth) = (usize::from(word(ip, 2)), ip[1], Bth::from(ip.last_chunk()?));
        let is_unfragmented_udp = || ip[0] == 0x45 && word(ip, 6) << 2 == 0 && ip[9] == 17;
        let is_roce = || word(ip, IP_LEN + 2) == ROCE_PORT && IP_LEN + usize::from(word(ip, IP_LEN + 4)) == total_len;
        let is_cut_by_capture =
            || datagram.len() < total_len && total_len - datagram.len() <= record.original_len as usize - frame.len();
        if !(is_plain_write(&bth) && is_unfragmented_udp() && is_roce() && is_cut_by_capture()) || tos & 3 == 3 {
            return None;
        }
        let write = PlainWrite {
            psn: bth.psn,
            wire: wire(record.original_len)?,
            payload_len: rdma::payload_len(&bth, total_len - IP_LEN - UDP_LEN)? as u16,
            ip_id: word(ip, 4),
            tos,
            ttl: ip[8],
            opcode: bth.opcode,
            ack_request: bth.ack_request,
            is_icrc_checked: false,
        };
        let [src, dst] = [12, 16].map(|at| Addr::v4(ip.as_chunks().0[at / 4]));
        Some(Self {
            time: record.time,
            flow_hash: FlowKey { src, dst, dst_qpn: bth.dst_qpn }.stable_hash(),
            record: at,
            packet: Self::UNDECODED,
            batch: 0,
            host_pair: src.pair_hash(dst),
            cut_to: cut_to(record),
            gist: Gist::Write(write),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::{Extent, LinkType};
    use etherparse::{PacketBuilder, VlanId};
    use proptest::prelude::*;

    /// A WRITE Middle of 256 bytes to QPN 0x123, with PSN 0x456.
    fn write_middle(is_tagged: bool) -> Vec<u8> {
        let (ethernet, hosts) = (PacketBuilder::ethernet2([2; 6], [4; 6]), ([10, 0, 0, 1], [10, 0, 0, 2]));
        let ip = if is_tagged {
            ethernet.single_vlan(VlanId::ZERO).ipv4(hosts.0, hosts.1, 63)
        } else {
            ethernet.ipv4(hosts.0, hosts.1, 63)
        };
        let (bth, mut frame) = ([7, 0, 0xff, 0xff, 0, 0, 1, 0x23, 0, 0, 4, 0x56], Vec::new());
        ip.udp(50_000, ROCE_PORT).write(&mut frame, &[&bth[..], &[0; 260]].concat()).unwrap();
        frame
    }

    fn record(kept: usize, original: usize) -> Record {
        let data = Extent { start: 0, len: kept as u32 };
        Record { time: Nanos(5), data, original_len: original as u32, interface: 0, link: LinkType(1) }
    }

    #[test]
    fn a_glance_is_enough_for_a_cut_write_with_or_without_a_tag() {
        for (is_tagged, length) in [(false, 314), (true, 318)] {
            let brief = Brief::at_a_glance(&record(128, length), 0, &write_middle(is_tagged)[..128]).unwrap();
            let Gist::Write(write) = brief.gist else { panic!("{brief:?}") };
            assert_eq!((write.psn.get(), write.payload_len, usize::from(write.wire), write.ttl), (0x456, 256, length + 24, 63));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(20_000))]
        #[test]
        fn a_glance_sees_what_the_decoder_does(
            is_tagged: bool,
            flips in prop::collection::vec((12..58usize, 0..8u8), 0..3),
            kept in prop_oneof![50..70usize, 300..320usize],
            original in 305..325usize,
        ) {
            let mut frame = write_middle(is_tagged);
            flips.into_iter().for_each(|(at, bit)| frame[at] ^= 1 << bit);
            frame.truncate(kept.min(original));
            let record = record(frame.len(), original);
            let mut packet = Packet::new(&record, 0);
            crate::decode::decode_record(&record, &frame, &mut packet, &mut Vec::new());
            if let Some(glanced) = Brief::at_a_glance(&record, 0, &frame) {
                prop_assert_eq!(glanced, Brief::of(&packet, Brief::UNDECODED, None));
            }
        }
    }
}
