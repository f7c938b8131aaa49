//! The three ways to a BTH: RoCEv2, RoCEv1 and native InfiniBand.

use super::network::Datagram;
use super::{Body, Decoder, Icrc, Network, Rdma, Unread, icrc};
use crate::base::addr::Addr;
use rocescope_parsers::infiniband::{self, GRH_LEN, LRH_LEN, NextHeader};
use rocescope_parsers::transport::{self, BTH_LEN, Bth, ICRC_LEN};

/// Switches trim packets to a few hundred bytes at most.
const LONGEST_TRIMMED: usize = 512;

/// `length` runs from the BTH through the ICRC, as the outer header gives it.
#[inline(always)]
pub(super) fn payload_len(bth: &Bth, length: usize) -> Option<usize> {
    length.checked_sub(BTH_LEN + usize::from(bth.opcode.layout().extension_len) + usize::from(bth.pad) + ICRC_LEN)
}

impl Decoder<'_> {
    #[inline(always)]
    pub(super) fn roce_v2(&mut self, ip: Datagram<'_>, src_port: u16, udp_len: usize) {
        let end = ip.header_len + udp_len;
        if udp_len < 8 + BTH_LEN + ICRC_LEN || end > ip.total_len {
            // Trimming corrects the IP length and leaves the UDP length.
            let is_trimmed = end > ip.total_len && (ip.header_len + 8 + BTH_LEN..=LONGEST_TRIMMED).contains(&ip.total_len);
            return self.packet.body = if is_trimmed { Body::Unread(Unread::Trimmed) } else { Body::Malformed };
        }
        let icrc = ip.bytes.get(..end).map_or(Icrc::Unchecked, |whole| icrc::check(whole, ip.header_len));
        self.bth(&ip.bytes[ip.header_len + 8..], udp_len - 8, src_port, icrc);
    }

    pub(super) fn roce_v1(&mut self, data: &[u8]) {
        self.packet.network = Network::RoceV1;
        self.grh(data);
    }

    pub(super) fn infiniband(&mut self, data: &[u8]) {
        let Ok((rest, lrh)) = infiniband::lrh(data) else { return self.short() };
        let packet = &mut *self.packet;
        (packet.src, packet.dst) = (Addr::lid(lrh.src_lid), Addr::lid(lrh.dst_lid));
        (packet.network, packet.tag) = (Network::Infiniband, Some(lrh.virtual_lane.into()));
        match lrh.next {
            NextHeader::Bth => self.bth(rest, usize::from(lrh.length).saturating_sub(LRH_LEN), 0, Icrc::Unchecked),
            NextHeader::Grh => self.grh(rest),
            // Flow-control and other link packets have a lane of their own.
            NextHeader::Raw if lrh.virtual_lane == 15 => {}
            NextHeader::Raw => self.skip(Unread::Wrapper, rest),
        }
    }

    fn grh(&mut self, data: &[u8]) {
        let Ok((rest, grh)) = infiniband::grh(data) else { return self.short() };
        let packet = &mut *self.packet;
        (packet.src, packet.dst) = (Addr::v6(grh.src_gid), Addr::v6(grh.dst_gid));
        (packet.tos, packet.ttl) = (grh.traffic_class, grh.hop_limit);
        packet.wire_len = packet.wire_len.max(GRH_LEN as u32 + u32::from(grh.payload_len));
        self.bth(rest, grh.payload_len.into(), 0, Icrc::Unchecked);
    }

    #[inline(always)]
    fn bth(&mut self, data: &[u8], length: usize, src_port: u16, icrc: Icrc) {
        let Ok((rest, bth)) = transport::bth(data) else { return self.short() };
        let Some(payload_len) = payload_len(&bth, length) else { return self.packet.body = Body::Malformed };
        let rest = self.extent(&rest[..rest.len().min(usize::from(bth.opcode.layout().extension_len) + payload_len)]);
        self.packet.body = Body::Rdma(Rdma { bth, rest, payload_len: payload_len as u16, src_port, icrc });
    }
}
