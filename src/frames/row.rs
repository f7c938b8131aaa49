//! A decoded row per frame.

use crate::base::text::{self, or_dash};
use crate::base::time::Nanos;
use crate::decode::{Body, Icrc, Network, Rdma};
use crate::ingest::Arrival;
use rocescope_parsers::ids::Mac;
use rocescope_parsers::opcode::{Operation, Service};
use rocescope_parsers::pause::{MacControl, mac_control};
use rocescope_parsers::transport::extensions;
use rocescope_parsers::{cm, lldp};
use serde::Serialize;
use std::fmt;

/// A field is `None` if the frame has none, or the capture cut it off.
#[derive(Default, Serialize)]
pub struct PacketRow {
    pub file: String,
    pub frame: u64,
    pub point: String,
    pub time_ns: Nanos,
    pub utc: String,
    pub length: u32,
    pub kind: &'static str,
    pub src_mac: Option<String>,
    pub dst_mac: Option<String>,
    pub vlan: Option<u16>,
    pub priority: Option<u8>,
    pub src: Option<String>,
    pub dst: Option<String>,
    pub dscp: Option<u8>,
    pub ecn: Option<u8>,
    pub ttl: Option<u8>,
    pub src_port: Option<u16>,
    pub opcode: Option<u8>,
    pub opcode_name: Option<&'static str>,
    pub dst_qpn: Option<u32>,
    pub psn: Option<u32>,
    pub ack_request: Option<bool>,
    pub pkey: Option<u16>,
    pub pad: Option<u8>,
    pub payload_bytes: Option<u32>,
    /// In hexadecimal, since 64 bits do not survive JSON readers.
    pub address: Option<String>,
    pub rkey: Option<u32>,
    pub dma_length: Option<u32>,
    pub syndrome: Option<u8>,
    pub msn: Option<u32>,
    pub src_qpn: Option<u32>,
    pub immediate: Option<u32>,
    pub icrc: Option<&'static str>,
    pub xid: Option<u32>,
    pub rpc: Option<&'static str>,
    pub nfs_op: Option<&'static str>,
    pub info: String,
}

impl PacketRow {
    pub const HEADING: &str = "  frame         offset  UTC                 point, ends and content";

    pub fn new(arrival: &Arrival<'_>, file: &str, point: &str, origin: Nanos) -> Self {
        let (packet, time) = (arrival.packet, arrival.frame.time);
        let (has_macs, has_ip) = (
            (packet.src_mac, packet.dst_mac) != (Mac::default(), Mac::default()),
            matches!(packet.network, Network::Ip | Network::RoceV1),
        );
        let mut row = Self {
            file: file.into(),
            frame: arrival.frame.id.number(),
            point: point.into(),
            time_ns: time - origin,
            utc: time.utc(),
            length: packet.wire_len,
            src_mac: has_macs.then(|| packet.src_mac.to_string()),
            dst_mac: has_macs.then(|| packet.dst_mac.to_string()),
            vlan: packet.vlan(),
            priority: packet.priority(),
            src: (packet.network != Network::None).then(|| packet.src.to_string()),
            dst: (packet.network != Network::None).then(|| packet.dst.to_string()),
            dscp: has_ip.then(|| packet.dscp()),
            ecn: has_ip.then(|| packet.ecn()),
            ttl: has_ip.then_some(packet.ttl),
            ..Self::default()
        };
        row.kind = match packet.body {
            Body::Rdma(rdma) => row.rdma(arrival, &rdma),
            Body::Pause(extent) => row.pause(arrival.batch.bytes(extent)),
            Body::Lldp(extent) => row.lldp(arrival.batch.bytes(extent)),
            Body::Tcp(segment) => {
                (row.src_port, row.payload_bytes) = (Some(segment.src_port), Some(segment.payload_len));
                row.note(format_args!("port {} > {}", segment.src_port, segment.dst_port));
                row.rpc_over_tcp(arrival.batch.bytes(segment.payload));
                "tcp"
            }
            Body::Arp(_) => "arp",
            Body::Icmp(_) => "icmp",
            Body::Cut => "cut",
            Body::Malformed => "malformed",
            Body::Dropped(notice, _) => {
                row.note(format_args!("sFlow: dropped, {}", rocescope_parsers::sflow::reason_name(notice.reason)));
                "other"
            }
            Body::PortCounters(port, _) => {
                row.note(format_args!("sFlow: counters of port {port}"));
                "other"
            }
            Body::Unread(kind) => {
                row.note(kind);
                "other"
            }
            Body::Other | Body::Lacp(_) => "other",
        };
        row
    }

    pub(super) fn note(&mut self, words: impl fmt::Display) {
        use fmt::Write;
        let space = if self.info.is_empty() { "" } else { " " };
        let _ = write!(self.info, "{space}{words}");
    }

    fn rdma(&mut self, arrival: &Arrival<'_>, rdma: &Rdma) -> &'static str {
        let (bth, layout, payload) = (rdma.bth, rdma.bth.opcode.layout(), arrival.batch.bytes(rdma.payload()));
        let headers = extensions(bth.opcode, arrival.batch.bytes(rdma.rest));
        let memory =
            headers.reth.map(|reth| (reth.address, reth.rkey)).or(headers.atomic.map(|atomic| (atomic.address, atomic.rkey)));
        self.src_port = (arrival.packet.network == Network::Ip).then_some(rdma.src_port);
        (self.opcode, self.opcode_name, self.dst_qpn, self.psn) =
            (Some(bth.opcode.0), Some(bth.opcode.name()), Some(bth.dst_qpn.0), Some(bth.psn.get()));
        (self.ack_request, self.pkey, self.pad) = (Some(bth.ack_request), Some(bth.pkey), Some(bth.pad));
        self.payload_bytes = (!matches!(layout.operation, Operation::Opaque | Operation::Cnp)).then_some(rdma.payload_len.into());
        self.address = memory.map(|(address, _)| format!("{address:#018x}"));
        self.rkey = memory.map(|(_, rkey)| rkey).or(headers.invalidate).map(|rkey| rkey.0);
        (self.dma_length, self.immediate) = (headers.reth.map(|reth| reth.length), headers.immediate);
        (self.syndrome, self.msn) = (headers.aeth.map(|aeth| aeth.syndrome.0), headers.aeth.map(|aeth| aeth.msn));
        self.src_qpn = headers.deth.map(|deth| deth.src_qpn.0);
        self.icrc = (rdma.icrc != Icrc::Unchecked).then_some(if rdma.icrc == Icrc::Good { "good" } else { "bad" });

        let flags = [
            (layout.service != Service::Other).then(|| layout.service.name()),
            headers.aeth.map(|aeth| aeth.syndrome.name()).filter(|name| *name != "ACK"),
            arrival.packet.congested(rdma).then_some("CE"),
            (bth.becn && layout.operation != Operation::Cnp).then_some("BECN"),
            (rdma.icrc == Icrc::Bad).then_some("bad ICRC"),
        ];
        flags.into_iter().flatten().for_each(|flag| self.note(flag));
        match cm::message(payload).ok().filter(|_| bth.dst_qpn.0 == 1) {
            Some((_, message @ (cm::Message::Request { offer, .. } | cm::Message::Reply { offer, .. }))) => {
                self.note(format_args!("CM {} for QP {}", message.name(), offer.qpn.0));
                offer
                    .inline
                    .iter()
                    .for_each(|sizes| self.note(format_args!("RPC inline {}/{}", sizes.send_bytes, sizes.receive_bytes)));
            }
            Some((_, cm::Message::Reject { reason, .. })) => self.note(format_args!("CM REJ: {}", cm::reject_reason(reason))),
            Some((_, message)) => self.note(format_args!("CM {}", message.name())),
            None if layout.operation == Operation::Send && layout.first => {
                self.rpc_over_rdma(payload);
                self.command(payload, layout.last.then_some(rdma.payload_len.into()));
            }
            None => {}
        }
        if layout.operation == Operation::Cnp { "cnp" } else { "rdma" }
    }

    fn pause(&mut self, bytes: &[u8]) -> &'static str {
        let state = |quanta: u16| if quanta == 0 { "XON".into() } else { format!("XOFF {quanta} quanta") };
        match mac_control(bytes) {
            Ok((_, MacControl::Global(quanta))) => {
                self.note(state(quanta));
                "pause"
            }
            Ok((_, MacControl::Priority(times))) => {
                let set = times
                    .into_iter()
                    .enumerate()
                    .filter_map(|(priority, quanta)| Some(format!("priority {priority} {}", state(quanta?))));
                self.note(text::some_of(set, 8));
                "pfc"
            }
            Ok(_) => "other",
            Err(_) => "malformed",
        }
    }

    fn lldp(&mut self, bytes: &[u8]) -> &'static str {
        let frame = lldp::lldp(bytes);
        [frame.system_name, frame.port_name].into_iter().flatten().for_each(|name| self.note(text::name_from(name)));
        if let Some(pfc) = frame.dcbx.pfc {
            self.note(format_args!("PFC on {}{}", text::priorities(pfc.enabled), if pfc.willing { ", willing" } else { "" }));
        }
        frame.dcbx.ets.iter().for_each(|ets| self.note(format_args!("ETS {:?}", ets.percent_of_class)));
        "lldp"
    }
}

impl fmt::Display for PacketRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [src, dst] = [(&self.src, &self.src_mac), (&self.dst, &self.dst_mac)]
            .map(|(address, mac)| or_dash(address.as_ref().or(mac.as_ref())));
        let clock = self.utc.split_once('T').map_or("", |(_, clock)| clock);
        write!(f, "{:>7} {:>14.9}  {clock} {}  {src} > {dst}  ", self.frame, self.time_ns.float() / 1e9, self.point)?;
        match (self.opcode_name, self.dst_qpn, self.psn) {
            (Some(name), Some(qpn), Some(psn)) => write!(f, "{name} qp {qpn} psn {psn}")?,
            _ => write!(f, "{}", self.kind)?,
        }
        let numbers = [
            ("len", self.payload_bytes.filter(|bytes| *bytes > 0)),
            ("dma", self.dma_length),
            ("dscp", self.dscp.map(u32::from)),
        ];
        numbers.into_iter().try_for_each(|(name, value)| value.map_or(Ok(()), |value| write!(f, " {name} {value}")))?;
        if self.info.is_empty() { Ok(()) } else { write!(f, "  {}", self.info) }
    }
}
