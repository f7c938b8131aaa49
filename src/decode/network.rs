//! IPv4, IPv6, UDP and TCP.

use super::link::{IPV4, IPV6};
use super::packet::{Tcp, TcpSignal};
use super::{Body, Decoder, Network, Unread};
use crate::base::addr::Addr;
use etherparse::{
    IpNumber, Ipv4HeaderSlice, Ipv6FragmentHeaderSlice, Ipv6Header, Ipv6HeaderSlice, TcpHeaderSlice, UdpHeaderSlice,
};
use rocescope_parsers::transport::ROCE_PORT;
use rocescope_parsers::{lookalikes, tunnel};

/// An IP packet: the captured bytes, and lengths as its header gives them.
#[derive(Clone, Copy)]
pub(super) struct Datagram<'a> {
    pub bytes: &'a [u8],
    pub header_len: usize,
    pub total_len: usize,
}

impl Decoder<'_> {
    #[inline(always)]
    pub(super) fn ipv4(&mut self, data: &[u8]) {
        let header = match Ipv4HeaderSlice::from_slice(data) {
            Ok(header) => header,
            Err(etherparse::err::ipv4::HeaderSliceError::Len(_)) => return self.short(),
            Err(_) => return self.packet.body = Body::Malformed,
        };
        self.addresses(Addr::v4(header.source()), Addr::v4(header.destination()), data[1], header.ttl());
        self.packet.ip_id = header.identification();
        let (protocol, header_len) = (header.protocol(), header.slice().len());
        if !header.is_fragmenting_payload()
            || self.opens_fragment(protocol, header.fragments_offset().value(), &data[header_len..])
        {
            self.transport(protocol, data, header_len, header.total_len().into());
        }
    }

    /// Whether a fragment is to be decoded: the first of a mirror or a tunnel has all the headers of the frame inside.
    #[cold]
    fn opens_fragment(&mut self, protocol: IpNumber, offset: u16, payload: &[u8]) -> bool {
        let port = UdpHeaderSlice::from_slice(payload).ok().map(|udp| udp.destination_port());
        let kind = match (protocol, offset) {
            (IpNumber::GRE, _) => return offset == 0,
            (IpNumber::UDP, 0) if port == Some(ROCE_PORT) => Unread::FragmentedRoce,
            (IpNumber::UDP, 0) => return true,
            _ => Unread::Fragment,
        };
        self.packet.body = Body::Unread(kind);
        false
    }

    pub(super) fn ipv6(&mut self, data: &[u8]) {
        let header = match Ipv6HeaderSlice::from_slice(data) {
            Ok(header) => header,
            Err(etherparse::err::ipv6::HeaderSliceError::Len(_)) => return self.short(),
            Err(_) => return self.packet.body = Body::Malformed,
        };
        self.addresses(Addr::v6(header.source()), Addr::v6(header.destination()), header.traffic_class(), header.hop_limit());
        self.packet.ip_id = 0;
        if header.next_header() == IpNumber::IPV6_FRAGMENTATION_HEADER {
            let Ok(fragment) = Ipv6FragmentHeaderSlice::from_slice(&data[40..]) else { return self.short() };
            if !self.opens_fragment(fragment.next_header(), fragment.fragment_offset().value(), &data[48..]) {
                return;
            }
        }
        let Ok((protocol, rest)) = Ipv6Header::skip_all_header_extensions_in_slice(&data[40..], header.next_header()) else {
            return self.short();
        };
        let total_len = if header.payload_length() == 0 { 0 } else { 40 + usize::from(header.payload_length()) };
        self.transport(protocol, data, data.len() - rest.len(), total_len);
    }

    #[inline]
    fn addresses(&mut self, src: Addr, dst: Addr, tos: u8, ttl: u8) {
        let packet = &mut *self.packet;
        // A switch marks the outer header of a tunnel, and the far end copies the mark inwards.
        let outer_mark = if packet.tos & 3 == 3 && tos & 3 != 0 { 3 } else { 0 };
        (packet.src, packet.dst, packet.tos, packet.ttl) = (src, dst, tos | outer_mark, ttl);
        packet.network = Network::Ip;
    }

    #[inline(always)]
    fn transport(&mut self, protocol: IpNumber, data: &[u8], header_len: usize, total_len: usize) {
        let on_wire = data.len() + self.uncaptured;
        // Segmentation offload leaves the length zero.
        let total_len = if total_len == 0 { on_wire } else { total_len };
        if total_len < header_len {
            return self.packet.body = Body::Malformed;
        }
        if total_len > on_wire {
            // The switch cut the frame before the capture saw it.
            self.packet.wire_len += (total_len - on_wire) as u32;
            self.packet.cut_to = (data.len() + 14).min(0xffff) as u16;
        }
        let ip = Datagram { bytes: &data[..data.len().min(total_len)], header_len, total_len };
        self.uncaptured = total_len - ip.bytes.len();
        let payload = &ip.bytes[header_len..];
        if protocol == IpNumber::UDP {
            let Ok(udp) = UdpHeaderSlice::from_slice(payload) else { return self.short() };
            if udp.destination_port() == ROCE_PORT {
                self.roce_v2(ip, udp.source_port(), udp.length().into());
            } else {
                self.other_udp(udp.source_port(), udp.destination_port(), &payload[8..]);
            }
        } else {
            self.other_protocol(protocol, payload);
        }
    }

    #[inline(never)]
    fn other_udp(&mut self, src_port: u16, port: u16, payload: &[u8]) {
        let tunnel = match (src_port, port) {
            (_, 4789 | 8472) => tunnel::vxlan(payload),
            (_, 6081) => tunnel::geneve(payload),
            (_, 6635) => tunnel::mpls(payload),
            (_, 6343) => return self.sflow(payload),
            (_, 4793) => return self.packet.body = Body::Unread(Unread::UltraEthernet),
            (_, 4500) => return self.packet.body = Body::Unread(Unread::Encrypted),
            (2049, _) | (_, 2049) => return self.packet.body = Body::Unread(Unread::NfsOverUdp),
            _ if lookalikes::is_bth(payload, payload.len() + self.uncaptured) => {
                return self.packet.body = Body::Unread(Unread::RoceOnPort(port));
            }
            _ => return self.skip(Unread::OtherUdp, payload),
        };
        match tunnel {
            Ok((rest, ethertype)) => self.overlay(ethertype, rest),
            Err(_) => self.skip(Unread::Wrapper, payload),
        }
    }

    #[inline(never)]
    fn other_protocol(&mut self, protocol: IpNumber, payload: &[u8]) {
        match protocol {
            IpNumber::TCP => {
                let Ok(tcp) = TcpHeaderSlice::from_slice(payload) else { return self.short() };
                let data = &payload[tcp.slice().len()..];
                let signals = [(tcp.rst(), TcpSignal::Reset), (tcp.syn(), TcpSignal::Syn), (tcp.fin(), TcpSignal::Fin)];
                self.packet.body = Body::Tcp(Tcp {
                    src_port: tcp.source_port(),
                    dst_port: tcp.destination_port(),
                    sequence: tcp.sequence_number(),
                    acknowledged: tcp.ack().then(|| tcp.acknowledgment_number()),
                    signal: signals.into_iter().find_map(|(is_set, signal)| is_set.then_some(signal)),
                    has_zero_window: tcp.window_size() == 0,
                    payload_len: (data.len() + self.uncaptured) as u32,
                    payload: self.extent(data),
                });
            }
            IpNumber::GRE => self.gre(payload),
            IpNumber::ICMP | IpNumber::IPV6_ICMP => self.packet.body = Body::Icmp(self.extent(payload)),
            IpNumber::IPV4 => self.overlay(IPV4, payload),
            IpNumber::IPV6 => self.overlay(IPV6, payload),
            IpNumber::ENCAPSULATING_SECURITY_PAYLOAD => self.packet.body = Body::Unread(Unread::Encrypted),
            // IGMP, no next header, OSPF, PIM and VRRP.
            IpNumber(2 | 59 | 89 | 103 | 112) => {}
            IpNumber(other) => self.skip(Unread::IpProtocol(other), payload),
        }
    }
}
