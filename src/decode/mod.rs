//! A record to one small `Packet` value: tunnels, Ethernet, IP, UDP, then the RDMA transport.

mod brief;
mod glance;
pub mod icrc;
mod link;
mod network;
mod packet;
mod rdma;
mod sflow;
mod unread;
mod wrappers;

pub use brief::{Brief, Plain};
pub use packet::{Body, Dropped, Icrc, Network, Packet, Rdma, Session, Tcp, TcpSignal, Tunnel, Wrapper};
pub use unread::{Concern, Unread, storage_protocol};

use crate::base::frame::{FileId, FrameId, FrameRef};
use crate::base::prefetch;
use crate::capture::{Chunk, Extent, Record};
use std::borrow::Cow;

/// A chunk of a file with its records decoded.
#[derive(Default)]
pub struct Batch {
    pub file: FileId,
    pub chunk: Chunk,
    pub first_frame: FrameId,
    /// One per record, except that an sFlow datagram gives one per sample.
    pub briefs: Vec<Brief>,
    /// Those of which a glance did not tell enough.
    packets: Vec<Packet>,
    wrappers: Vec<Wrapper>,
}

/// Decodes a record into `packet`, which saves copying it. If it is an sFlow datagram, its samples are returned.
#[inline(never)]
fn decode_record(record: &Record, bytes: &[u8], packet: &mut Packet, wrappers: &mut Vec<Wrapper>) -> Vec<Packet> {
    let (data, mut samples) = (record.data.of_in(bytes), Vec::new());
    let uncaptured = record.original_len as usize - data.len();
    Decoder { bytes, packet, wrappers, samples: &mut samples, uncaptured, depth: 0 }.record(record.link, data);
    samples
}

impl Batch {
    pub fn decode(&mut self) {
        self.first_frame = FrameId::new(self.file, self.chunk.first_frame);
        self.packets.clear();
        self.wrappers.clear();
        // All are overwritten.
        self.briefs.resize(self.chunk.records.len(), Brief::default());
        let (records, bytes) = (&self.chunk.records[..], &mut self.chunk.bytes[..]);
        let (mut at, mut place) = (0, 0);
        loop {
            let writes = glance::cut_writes(&records[at as usize..], at, bytes, &mut self.briefs[place..]);
            (at, place) = (at + writes, place + writes as usize);
            let Some(record) = records.get(at as usize) else { break };
            if let Some(brief) = glance::whole(record, at, bytes) {
                (self.briefs[place], place) = (brief, place + 1);
            } else {
                let first = self.packets.len();
                let samples = decode_record(record, bytes, self.packets.push_mut(Packet::new(record, at)), &mut self.wrappers);
                if !samples.is_empty() {
                    self.briefs.resize(self.briefs.len() + samples.len() - 1, Brief::default());
                    self.packets.splice(first.., samples);
                }
                for (nth, packet) in (first as u32..).zip(&self.packets[first..]) {
                    self.briefs[place] = Brief::of(packet, nth, self.wrappers.get(packet.wrapper as usize), bytes);
                    place += 1;
                }
            }
            at += 1;
        }
    }

    /// The whole of a packet, which is decoded now if a glance was enough before.
    #[inline]
    pub fn packet(&self, brief: &Brief) -> Cow<'_, Packet> {
        self.decoded(brief).map_or_else(|| Cow::Owned(self.decode_late(brief.record)), Cow::Borrowed)
    }

    #[inline]
    pub fn decoded(&self, brief: &Brief) -> Option<&Packet> {
        self.packets.get(brief.packet as usize)
    }

    fn decode_late(&self, at: u32) -> Packet {
        let record = &self.chunk.records[at as usize];
        let mut packet = Packet::new(record, at);
        decode_record(record, &self.chunk.bytes, &mut packet, &mut Vec::new());
        packet
    }

    /// Asks for the first of the two things that decoding a packet late reads.
    #[inline]
    pub fn prefetch_record(&self, brief: &Brief) {
        prefetch::to_read(&self.chunk.records, brief.record as usize);
    }

    /// Asks for the second, which the first leads to.
    #[inline]
    pub fn prefetch_headers(&self, brief: &Brief) {
        let start = self.chunk.records[brief.record as usize].data.start as usize;
        [start, start + prefetch::LINE_BYTES].into_iter().for_each(|at| prefetch::to_read(&self.chunk.bytes, at));
    }

    pub fn has_wrappers(&self) -> bool {
        !self.wrappers.is_empty()
    }

    #[inline]
    pub fn bytes(&self, extent: Extent) -> &[u8] {
        extent.of_in(&self.chunk.bytes)
    }

    #[inline]
    pub fn wrapper(&self, packet: &Packet) -> Option<&Wrapper> {
        self.wrappers.get(packet.wrapper as usize)
    }

    #[inline]
    pub fn frame(&self, brief: &Brief) -> FrameRef {
        FrameRef { time: brief.time, id: self.first_frame.later_by(brief.record) }
    }

    /// The record's bytes up to the end of its headers, without anybody's data.
    pub fn headers(&self, packet: &Packet) -> &[u8] {
        let record = self.chunk.records[packet.record as usize].data;
        let end = match packet.body {
            Body::Rdma(rdma) if rdma.bth.dst_qpn.is_management() && !rdma.rest_is_opaque() => rdma.rest.start + rdma.rest.len,
            Body::Rdma(rdma) => rdma.rest.start + u32::from(rdma.bth.opcode.layout().extension_len),
            Body::Tcp(segment) => segment.payload.start,
            Body::Pause(_) | Body::Lldp(_) | Body::Lacp(_) | Body::Arp(_) => u32::MAX,
            Body::PortCounters(_, records) => records.start + records.len,
            Body::Icmp(message) => message.start + 8,
            // Where the data of other traffic begins is unknown, so only the shortest headers stay.
            _ if packet.network == Network::None => record.start + 14,
            _ => record.start + 20 + if self.chunk.records[packet.record as usize].link.0 == 1 { 14 } else { 0 },
        };
        self.bytes(Extent { start: record.start, len: end.saturating_sub(record.start).min(record.len) })
    }
}

/// Fills in one packet, layer by layer.
struct Decoder<'a> {
    /// The whole chunk, which extents refer to.
    bytes: &'a [u8],
    packet: &'a mut Packet,
    wrappers: &'a mut Vec<Wrapper>,
    samples: &'a mut Vec<Packet>,
    /// Bytes of the frame that the capture cut off.
    uncaptured: usize,
    depth: usize,
}

impl Decoder<'_> {
    #[inline]
    fn extent(&self, part: &[u8]) -> Extent {
        Extent::of(part, self.bytes)
    }

    /// A header ends early: the capture's doing if it cut the frame, else the frame's fault.
    #[cold]
    fn short(&mut self) {
        self.packet.body = if self.uncaptured > 0 { Body::Cut } else { Body::Malformed };
    }

    /// `rest` is of a kind that is not decoded, unless RoCE shows inside it.
    #[cold]
    fn skip(&mut self, kind: Unread, rest: &[u8]) {
        self.packet.body = Body::Unread(if rocescope_parsers::lookalikes::hides_roce(rest) { Unread::WrappedRoce } else { kind });
    }

    /// Counts one more tag or tunnel, and says whether that is within the limit.
    fn descend(&mut self) -> bool {
        self.depth += 1;
        if self.depth > crate::base::limits::NESTING {
            self.packet.body = Body::Malformed;
        }
        self.depth <= crate::base::limits::NESTING
    }
}
