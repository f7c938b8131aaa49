//! The briefs of plain packets over IPv4, read straight from their frames. That spares most packets the decoder.

use super::brief::{Brief, Envelope, Plain, is_write};
use super::icrc::{self, IP_LEN, UDP_LEN};
use super::link::{IPV4, VLAN};
use super::packet::{Icrc, cut_to};
use super::rdma;
use crate::base::addr::{Addr, FlowKey};
use crate::capture::{Extent, Record};
use rocescope_parsers::opcode::Opcode;
use rocescope_parsers::transport::{BTH_LEN, Bth, ROCE_PORT};

/// Ethernet's header, and a VLAN tag.
const ETHERNET_LEN: usize = 14;
const TAG_LEN: usize = 4;
const HEADERS_LEN: usize = IP_LEN + UDP_LEN + BTH_LEN;

#[inline(always)]
fn word(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes(bytes.as_chunks().0[at / 2])
}

/// A RoCEv2 frame with the usual headers.
struct Usual<'a> {
    record: &'a Record,
    /// From the IP header on: what was captured, the headers up to the BTH's end, and the length that they give.
    datagram: &'a [u8],
    headers: &'a [u8; HEADERS_LEN],
    total_len: usize,
    bth: Bth,
}

impl<'a> Usual<'a> {
    #[inline(always)]
    fn of(record: &'a Record, bytes: &'a [u8]) -> Option<Self> {
        let (start, len) = (record.data.start as usize, record.data.len as usize);
        let frame = bytes.get(start..start + len)?;
        let tagged = frame.first_chunk::<{ ETHERNET_LEN + TAG_LEN + HEADERS_LEN }>()?;
        let link_len = match record.link.0 {
            1 if tagged[12..14] == IPV4.to_be_bytes() => ETHERNET_LEN,
            1 if [word(tagged, 12), word(tagged, 16)] == [VLAN, IPV4] => ETHERNET_LEN + TAG_LEN,
            _ => return None,
        };
        let ip: &[u8; HEADERS_LEN] = tagged[link_len..].first_chunk()?;
        let total_len = usize::from(word(ip, 2));
        let is_unfragmented_udp = || ip[0] == 0x45 && word(ip, 6) << 2 == 0 && ip[9] == 17;
        let is_roce = || word(ip, IP_LEN + 2) == ROCE_PORT && IP_LEN + usize::from(word(ip, IP_LEN + 4)) == total_len;
        let was_whole_on_the_wire = || link_len + total_len <= record.original_len as usize;
        let usual = Self { record, datagram: &frame[link_len..], headers: ip, total_len, bth: Bth::from(ip.last_chunk()?) };
        (is_unfragmented_udp() && is_roce() && was_whole_on_the_wire()).then_some(usual)
    }

    #[inline(always)]
    fn brief(&self, at: u32, icrc: Icrc) -> Option<Brief> {
        let Self { record, headers: ip, bth, .. } = self;
        let payload_len = rdma::payload_len(bth, self.total_len.checked_sub(IP_LEN + UDP_LEN)?)? as u16;
        let envelope = Envelope { frame_len: record.original_len, ip_id: word(*ip, 4), tos: ip[1], ttl: ip[8], icrc };
        let plain = Plain::new(envelope, bth, payload_len, &self.datagram[HEADERS_LEN..])?;
        let [src, dst] = [12, 16].map(|at| Addr::v4(ip.as_chunks().0[at / 4]));
        Some(Brief {
            time: record.time,
            flow_hash: FlowKey { src, dst, dst_qpn: bth.dst_qpn }.quick_hash(),
            record: at,
            packet: Brief::UNDECODED,
            batch: 0,
            host_pair: src.pair_hash(dst),
            cut_to: cut_to(record),
            plain: Some(plain),
        })
    }
}

/// Fills in briefs while the records are plain WRITEs that the capture cut short, and returns how many were.
/// The first record has the index `first`.
#[inline(never)]
pub(super) fn cut_writes(records: &[Record], first: u32, bytes: &[u8], briefs: &mut [Brief]) -> u32 {
    let mut at = first;
    for (record, place) in records.iter().zip(briefs) {
        let Some(frame) = Usual::of(record, bytes) else { break };
        if !is_write(frame.bth.opcode) || frame.datagram.len() >= frame.total_len {
            break;
        }
        let Some(brief) = frame.brief(at, Icrc::Unchecked) else { break };
        (*place, at) = (brief, at + 1);
    }
    at - first
}

/// The brief of a plain packet that is whole, and so has an ICRC to check.
#[inline(always)]
pub(super) fn whole(record: &Record, at: u32, bytes: &mut [u8]) -> Option<Brief> {
    let frame = Usual::of(record, bytes).filter(|frame| is_write(frame.bth.opcode) || frame.bth.opcode == Opcode::ACK)?;
    let (datagram, brief) = (Extent::of(frame.datagram.get(..frame.total_len)?, bytes), frame.brief(at, Icrc::Good)?);
    let (start, len) = (datagram.start as usize, datagram.len as usize);
    icrc::is_good_in_place(&mut bytes[start - icrc::LEAD_LEN..start + len]).then_some(brief)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::Nanos;
    use crate::capture::LinkType;
    use crate::decode::Packet;
    use etherparse::{PacketBuilder, VlanId};
    use proptest::prelude::*;

    /// A packet to QPN 0x123 with PSN 0x456, whose ICRC is still to be set.
    fn frame(is_tagged: bool, opcode: Opcode, rest: &[u8]) -> Vec<u8> {
        let (ethernet, hosts) = (PacketBuilder::ethernet2([2; 6], [4; 6]), ([10, 0, 0, 1], [10, 0, 0, 2]));
        let ip = if is_tagged {
            ethernet.single_vlan(VlanId::ZERO).ipv4(hosts.0, hosts.1, 63)
        } else {
            ethernet.ipv4(hosts.0, hosts.1, 63)
        };
        let (bth, mut frame) = ([opcode.0, 0, 0xff, 0xff, 0, 0, 1, 0x23, 0, 0, 4, 0x56], Vec::new());
        ip.udp(50_000, ROCE_PORT).write(&mut frame, &[&bth[..], rest, &[0; 4]].concat()).unwrap();
        frame
    }

    fn set_icrc(frame: &mut [u8], is_tagged: bool) {
        let (covered, stored) = frame[if is_tagged { 18 } else { 14 }..].split_last_chunk_mut().unwrap();
        *stored = icrc::of(covered, IP_LEN).unwrap().to_le_bytes();
    }

    fn record(kept: usize, original: usize) -> Record {
        let data = Extent { start: 0, len: kept as u32 };
        Record { time: Nanos(5), data, original_len: original as u32, interface: 0, link: LinkType(1) }
    }

    fn glance(record: &Record, frame: &[u8]) -> Option<Brief> {
        let (mut briefs, mut bytes) = ([Brief::default()], frame.to_vec());
        let brief =
            if cut_writes(&[*record], 0, frame, &mut briefs) == 1 { Some(briefs[0]) } else { whole(record, 0, &mut bytes) };
        assert_eq!(bytes, frame);
        brief
    }

    #[test]
    fn a_glance_is_enough_for_a_write_and_its_ack_with_or_without_a_tag() {
        for (is_tagged, length) in [(false, 314), (true, 318)] {
            let mut write = frame(is_tagged, Opcode::WRITE_MIDDLE, &[0; 256]);
            set_icrc(&mut write, is_tagged);
            for kept in [128, length] {
                let plain = glance(&record(kept, length), &write[..kept]).unwrap().plain.unwrap();
                assert_eq!((plain.psn().get(), plain.payload_len(), usize::from(plain.wire)), (0x456, 256, length + 24));
                assert_eq!((plain.ttl, plain.is_icrc_checked), (63, kept == length));
            }
            let mut ack = frame(is_tagged, Opcode::ACK, &[0x1f, 0, 0, 9]);
            set_icrc(&mut ack, is_tagged);
            assert_eq!(glance(&record(ack.len(), ack.len()), &ack).unwrap().plain.unwrap().aeth(), 0x1f00_0009);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(40_000))]
        #[test]
        fn a_glance_sees_what_the_decoder_does(
            (is_tagged, is_ack, flips_break_icrc) in any::<(bool, bool, bool)>(),
            flips in prop::collection::vec((12..62usize, 0..8u8), 0..3),
            kept in prop_oneof![50..70usize, 300..320usize],
            surplus in prop_oneof![Just(0), -8..8isize],
        ) {
            let (opcode, rest) = if is_ack { (Opcode::ACK, &[0; 4][..]) } else { (Opcode::WRITE_MIDDLE, &[0; 256][..]) };
            let mut frame = frame(is_tagged, opcode, rest);
            set_icrc(&mut frame, is_tagged);
            flips.into_iter().for_each(|(at, bit)| frame[at] ^= 1 << bit);
            if !flips_break_icrc {
                set_icrc(&mut frame, is_tagged);
            }
            let original = frame.len().strict_add_signed(surplus);
            frame.resize(kept.min(original), 0);
            let record = record(frame.len(), original);
            let mut packet = Packet::new(&record, 0);
            crate::decode::decode_record(&record, &frame, &mut packet, &mut Vec::new());
            if let Some(glanced) = glance(&record, &frame) {
                prop_assert_eq!(glanced, Brief::of(&packet, Brief::UNDECODED, None, &frame));
            }
        }
    }
}
