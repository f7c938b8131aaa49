//! The decoded packet.

use super::Unread;
use crate::base::addr::{Addr, FlowKey};
use crate::base::time::Nanos;
use crate::capture::{Extent, Record};
use rocescope_parsers::erspan::HardwareTime;
use rocescope_parsers::ids::{Mac, Qpn};
use rocescope_parsers::opcode::Operation;
use rocescope_parsers::sflow::Notice;
use rocescope_parsers::transport::Bth;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Network {
    #[default]
    None,
    Ip,
    RoceV1,
    Infiniband,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Icrc {
    Unchecked,
    Good,
    Bad,
}

#[derive(Clone, Copy, Debug)]
pub struct Rdma {
    pub bth: Bth,
    /// What was captured after the BTH, without pad and ICRC.
    pub rest: Extent,
    /// From the headers, so right even where the payload was cut off.
    pub payload_len: u16,
    pub src_port: u16,
    pub icrc: Icrc,
}

impl Rdma {
    pub fn rest_is_opaque(&self) -> bool {
        self.bth.opcode.layout().operation == Operation::Opaque
    }

    /// The captured part of the payload.
    pub fn payload(&self) -> Extent {
        let headers = u32::from(self.bth.opcode.layout().extension_len).min(self.rest.len);
        Extent { start: self.rest.start + headers, len: self.rest.len - headers }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TcpSignal {
    Syn,
    Fin,
    Reset,
}

#[derive(Clone, Copy, Debug)]
pub struct Tcp {
    pub src_port: u16,
    pub dst_port: u16,
    pub sequence: u32,
    pub acknowledged: Option<u32>,
    pub signal: Option<TcpSignal>,
    pub has_zero_window: bool,
    pub payload_len: u32,
    pub payload: Extent,
}

/// Rare kinds keep their bytes, and whoever wants them parses them.
#[derive(Clone, Copy, Debug)]
pub enum Body {
    Rdma(Rdma),
    Tcp(Tcp),
    Pause(Extent),
    Lldp(Extent),
    Arp(Extent),
    Icmp(Extent),
    Lacp(Extent),
    /// A switch's notice. The packet has the addresses of the one that was dropped.
    Dropped(Notice, Dropped),
    /// A port's index, and its sFlow counter records.
    PortCounters(u32, Extent),
    /// Control traffic that says nothing about the fabric.
    Other,
    /// The capture kept too little to tell what it is.
    Cut,
    Malformed,
    Unread(Unread),
}

/// What a switch dropped.
#[derive(Clone, Copy, Debug)]
pub enum Dropped {
    Rdma(Qpn),
    NotRdma,
    Unknown,
}

impl Dropped {
    pub(super) fn of(body: &Body) -> Self {
        match body {
            Body::Rdma(rdma) => Self::Rdma(rdma.bth.dst_qpn),
            Body::Cut | Body::Malformed => Self::Unknown,
            Body::Unread(kind) if matches!(kind.concern(), super::Concern::Rdma | super::Concern::MayHideRdma) => Self::Unknown,
            _ => Self::NotRdma,
        }
    }
}

/// A stream of mirrored packets within a capture, which is a capture point of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Session {
    Erspan {
        source: Addr,
        id: u16,
    },
    Gre {
        source: Addr,
        key: Option<u32>,
    },
    Sflow {
        agent: Addr,
        port: u32,
    },
    /// An sFlow agent's notices and counters.
    Switch {
        agent: Addr,
    },
}

/// The outer IP header of an overlay, which is what switches go by.
#[derive(Clone, Copy, Debug)]
pub struct Tunnel {
    pub src: Addr,
    pub dst: Addr,
    /// DSCP and ECN.
    pub tos: u8,
}

/// What a mirror or an overlay added to a packet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wrapper {
    pub session: Option<Session>,
    pub sequence: Option<u32>,
    pub time: Option<HardwareTime>,
    /// The packet stands for this many.
    pub sampling: Option<u32>,
    pub tunnel: Option<Tunnel>,
}

/// The bytes kept of a record that was cut; else 0.
#[inline]
pub(super) fn cut_to(record: &Record) -> u16 {
    if record.data.len < record.original_len { record.data.len.min(0xffff) as u16 } else { 0 }
}

#[derive(Clone, Copy, Debug)]
pub struct Packet {
    pub time: Nanos,
    pub src: Addr,
    pub dst: Addr,
    /// Index in the chunk.
    pub record: u32,
    pub(super) wrapper: u32,
    /// DSCP and ECN.
    pub tos: u8,
    pub ttl: u8,
    pub network: Network,
    /// The frame's length on the mirrored link, without FCS where that is known.
    pub wire_len: u32,
    /// The bytes kept of a record that was cut; else 0.
    pub cut_to: u16,
    pub src_mac: Mac,
    pub dst_mac: Mac,
    /// The innermost tag's control field, or on InfiniBand the virtual lane.
    pub(super) tag: Option<u16>,
    pub ip_id: u16,
    pub body: Body,
}

impl Packet {
    #[inline]
    pub(super) fn new(record: &Record, at: u32) -> Self {
        Self {
            time: record.time,
            src: Addr::default(),
            dst: Addr::default(),
            body: Body::Other,
            record: at,
            wrapper: u32::MAX,
            wire_len: record.original_len,
            cut_to: cut_to(record),
            src_mac: Mac::default(),
            dst_mac: Mac::default(),
            tag: None,
            ip_id: 0,
            tos: 0,
            ttl: 0,
            network: Network::None,
        }
    }

    #[inline]
    pub fn dscp(&self) -> u8 {
        self.tos >> 2
    }

    #[inline]
    pub fn ecn(&self) -> u8 {
        self.tos & 3
    }

    /// CE on RoCEv2, FECN on InfiniBand.
    #[inline]
    pub fn congested(&self, rdma: &Rdma) -> bool {
        if self.network == Network::Ip { self.ecn() == 3 } else { rdma.bth.fecn }
    }

    pub fn vlan(&self) -> Option<u16> {
        self.tag.filter(|_| self.network != Network::Infiniband).map(|tag| tag & 0xfff)
    }

    /// The VLAN priority, or the virtual lane.
    #[inline]
    pub fn priority(&self) -> Option<u8> {
        self.tag.map(|tag| if self.network == Network::Infiniband { tag as u8 } else { (tag >> 13) as u8 })
    }

    #[inline]
    pub fn key(&self, rdma: &Rdma) -> FlowKey {
        FlowKey { src: self.src, dst: self.dst, dst_qpn: rdma.bth.dst_qpn }
    }
}
