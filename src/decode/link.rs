//! Link layers, tags and the choice by ethertype.

use super::{Body, Decoder, Unread};
use crate::base::time::Nanos;
use crate::capture::LinkType;
use etherparse::{Ethernet2HeaderSlice, SingleVlanHeaderSlice};
use rocescope_parsers::ids::Mac;
use rocescope_parsers::infiniband::{self, ErfContent};
use rocescope_parsers::{link, tunnel};

pub(super) const IPV4: u16 = 0x0800;
pub(super) const IPV6: u16 = 0x86dd;
pub(super) const VLAN: u16 = 0x8100;

impl Decoder<'_> {
    #[inline(always)]
    pub(super) fn record(&mut self, link: LinkType, data: &[u8]) {
        if link.0 == 1 { self.ethernet(data) } else { self.other_link(link, data) }
    }

    fn other_link(&mut self, link: LinkType, data: &[u8]) {
        match link.0 {
            12 | 14 | 101 | 228 | 229 => self.raw_ip(data),
            // BSD loopback: an address family, then IP.
            0 | 108 => self.raw_ip(data.get(4..).unwrap_or_default()),
            113 | 276 => match if link.0 == 113 { link::sll(data) } else { link::sll2(data) } {
                Ok((rest, ethertype)) => {
                    self.enter(rest, 14);
                    self.inner(ethertype, rest);
                }
                Err(_) => self.short(),
            },
            197 => self.erf(data),
            247 => self.infiniband(data),
            _ => self.packet.body = Body::Unread(Unread::LinkType(link.0)),
        }
    }

    fn erf(&mut self, data: &[u8]) {
        let Ok((rest, erf)) = infiniband::erf(data) else { return self.short() };
        self.uncaptured = usize::from(erf.wire_len).saturating_sub(rest.len());
        self.packet.wire_len = erf.wire_len.into();
        if (Nanos(erf.time.ns) - self.packet.time).abs() < Nanos::micros(1) {
            self.packet.time = Nanos(erf.time.ns);
        } else if erf.content != ErfContent::Infiniband {
            // A capture card has a clock of its own. ibdump fills the field with something else.
            self.wrapper().time = Some(erf.time);
        }
        match erf.content {
            ErfContent::Infiniband => self.infiniband(rest),
            ErfContent::Ethernet => self.inner(tunnel::BRIDGED_ETHERNET, rest),
            ErfContent::Ip => self.raw_ip(rest),
            ErfContent::Other => self.skip(Unread::Wrapper, rest),
        }
    }

    /// Takes `rest` as the frame on the link, less `missing` bytes of link header.
    pub(super) fn enter(&mut self, rest: &[u8], missing: usize) {
        self.packet.wire_len = (rest.len() + self.uncaptured + missing) as u32;
    }

    pub(super) fn raw_ip(&mut self, data: &[u8]) {
        self.enter(data, 14);
        match data.first().map(|byte| byte >> 4) {
            Some(4) => self.inner(IPV4, data),
            Some(6) => self.inner(IPV6, data),
            _ => self.skip(Unread::Wrapper, data),
        }
    }

    #[inline(always)]
    fn ethernet(&mut self, data: &[u8]) {
        let Ok(header) = Ethernet2HeaderSlice::from_slice(data) else { return self.short() };
        self.packet.src_mac = Mac(header.source());
        self.packet.dst_mac = Mac(header.destination());
        match (header.ether_type().0, &data[14..]) {
            (IPV4, rest) => self.ipv4(rest),
            (ethertype, rest) => self.inner(ethertype, rest),
        }
    }

    /// Whatever an ethertype announces.
    #[inline(never)]
    pub(super) fn inner(&mut self, ethertype: u16, data: &[u8]) {
        if !self.descend() {
            return;
        }
        match ethertype {
            IPV4 => self.ipv4(data),
            IPV6 => self.ipv6(data),
            VLAN | 0x88a8 | 0x9100 => {
                let Ok(tag) = SingleVlanHeaderSlice::from_slice(data) else { return self.short() };
                self.packet.tag = Some(u16::from(tag.priority_code_point().value()) << 13 | tag.vlan_identifier().value());
                self.inner(tag.ether_type().0, &data[4..]);
            }
            0x8808 => self.packet.body = Body::Pause(self.extent(data)),
            0x88cc => self.packet.body = Body::Lldp(self.extent(data)),
            0x0806 => self.packet.body = Body::Arp(self.extent(data)),
            0x8915 => self.roce_v1(data),
            0x8809 => self.packet.body = Body::Lacp(self.extent(data)),
            0xd28b => self.stamped(ethertype, data, link::arista(data).ok()),
            0x8905 => self.stamped(ethertype, data, link::ttag(data).ok()),
            0x8926 => self.tagged(link::port_tag::<4>(data).ok()),
            0x893f => self.tagged(link::port_tag::<6>(data).ok()),
            0x8847 | 0x8848 => self.tagged(tunnel::mpls(data).ok()),
            tunnel::BRIDGED_ETHERNET => self.ethernet(data),
            0x8906 => self.packet.body = Body::Unread(Unread::Fcoe),
            0x88e5 => self.packet.body = Body::Unread(Unread::Encrypted),
            // 802.3 lengths as spanning tree has, then RARP, EAPOL, MVRP, PTP, CFM, FIP and loopback tests.
            0..=1500 | 0x8035 | 0x888e | 0x88f5 | 0x88f7 | 0x8902 | 0x8914 | 0x9000 => {}
            _ => self.skip(Unread::Ethertype(ethertype), data),
        }
    }

    fn tagged(&mut self, content: Option<(&[u8], u16)>) {
        match content {
            Some((rest, ethertype)) => self.inner(ethertype, rest),
            None => self.short(),
        }
    }
}
