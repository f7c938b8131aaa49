//! Single packets: all of them around the worst episodes, and a sample of the rest.

use super::columns::{Column, Columnar, file_column, number_column};
use crate::base::frame::{FrameId, FrameRef};
use crate::base::intervals::Intervals;
use crate::base::series::{Bin, Load};
use crate::base::time::{Nanos, Window};
use rocescope_parsers::ids::Psn;

/// The numbers are part of the digest format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum PacketKind {
    /// Not RDMA, and so in no flow.
    #[default]
    Foreign = 0,
    Request = 1,
    ReadResponse = 2,
    /// An ACK or a NAK.
    Answer = 3,
    Cnp = 4,
}

impl PacketKind {
    /// Whether its PSN is one of the opposite direction's.
    pub fn is_response(self) -> bool {
        matches!(self, Self::ReadResponse | Self::Answer)
    }

    pub fn is_data(self) -> bool {
        matches!(self, Self::Request | Self::ReadResponse)
    }
}

/// What is kept of a zoomed packet, in 32 bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct PacketRecord {
    pub time: Nanos,
    pub id: FrameId,
    /// Indices into the point's flows and lanes.
    pub flow: u32,
    pub lane: u16,
    pub psn: Psn,
    /// Bytes of wire time, and payload not seen before.
    pub wire: u16,
    pub goodput: u16,
    pub kind: PacketKind,
    pub flags: PacketFlags,
}

/// Three facts in the one byte that a record has left.
#[derive(Clone, Copy, Debug, Default)]
pub struct PacketFlags(u8);

impl PacketFlags {
    pub fn new(ce: bool, mid_message: bool, nak: bool) -> Self {
        Self(u8::from(ce) | u8::from(mid_message) << 1 | u8::from(nak) << 2)
    }
}

impl PacketRecord {
    pub fn ce(&self) -> bool {
        self.flags.0 & 1 != 0
    }

    /// More of its message is to come.
    pub fn is_mid_message(&self) -> bool {
        self.flags.0 & 2 != 0
    }

    pub fn is_nak(&self) -> bool {
        self.flags.0 & 4 != 0
    }

    pub fn frame(&self) -> FrameRef {
        FrameRef { time: self.time, id: self.id }
    }

    pub fn bin(&self) -> Bin {
        Bin { window: Window::at(self.time), load: self.load() }
    }

    pub fn load(&self) -> Load {
        Load {
            wire: self.wire.into(),
            goodput: self.goodput.into(),
            packets: 1,
            ce: self.ce().into(),
            cnps: (self.kind == PacketKind::Cnp).into(),
            ..Load::default()
        }
    }
}

impl Columnar for PacketRecord {
    const COLUMNS: &[Column<Self>] = &[
        Column { name: "time", get: |row| row.time.0, set: |row, cell| row.time = Nanos(cell), rising: true },
        file_column!(id),
        number_column!(id),
        Column { name: "flow", get: |row| row.flow.into(), set: |row, cell| row.flow = cell as u32, rising: false },
        Column { name: "lane", get: |row| row.lane.into(), set: |row, cell| row.lane = cell as u16, rising: false },
        Column { name: "psn", get: |row| row.psn.get().into(), set: |row, cell| row.psn = Psn::new(cell as u32), rising: true },
        Column { name: "wire", get: |row| row.wire.into(), set: |row, cell| row.wire = cell as u16, rising: false },
        Column { name: "goodput", get: |row| row.goodput.into(), set: |row, cell| row.goodput = cell as u16, rising: false },
        Column {
            name: "kind",
            get: |row| row.kind as i64,
            set: |row, cell| row.kind = PacketKind::from_repr(cell as u8).unwrap_or_default(),
            rising: false,
        },
        Column {
            name: "ce",
            get: |row| row.ce().into(),
            set: |row, cell| row.flags = PacketFlags::new(cell != 0, row.is_mid_message(), row.is_nak()),
            rising: false,
        },
        Column {
            name: "mid_message",
            get: |row| row.is_mid_message().into(),
            set: |row, cell| row.flags = PacketFlags::new(row.ce(), cell != 0, row.is_nak()),
            rising: false,
        },
        Column {
            name: "nak",
            get: |row| row.is_nak().into(),
            set: |row, cell| row.flags = PacketFlags::new(row.ce(), row.is_mid_message(), cell != 0),
            rising: false,
        },
    ];
}

/// Every packet of some stretches of a capture.
#[derive(Debug, Default)]
pub struct Zoom {
    pub covered: Intervals,
    /// In time order.
    pub packets: Vec<PacketRecord>,
    /// The covered time in pieces, each with the weight of the worst episode near it. Only writing a digest needs them.
    pub weights: Vec<(Window, Nanos)>,
}

impl Zoom {
    /// Each of the weighed pieces with its packets.
    pub fn stretches(&self) -> impl Iterator<Item = (Window, Nanos, &[PacketRecord])> {
        let mut rest = &self.packets[..];
        self.weights.iter().enumerate().map(move |(at, &(window, weight))| {
            let next = self.weights.get(at + 1).map(|(next, _)| next.start);
            let own;
            (own, rest) = rest.split_at(rest.partition_point(|packet| next.is_none_or(|next| packet.time < next)));
            (window, weight, own)
        })
    }
}

/// A packet that every point keeps if it sees it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    /// Index into the point's flows.
    pub flow: u32,
    pub psn: Psn,
    /// In the opposite direction's PSN space.
    pub response: bool,
    pub time: Nanos,
}

impl Sample {
    /// The rarest are kept. Half of all packets have a rarity of 1 or more, a quarter 2 or more, and so on.
    #[inline]
    pub fn rarity(flow_hash: u64, psn: Psn) -> u8 {
        (crate::base::addr::mix(flow_hash, psn.get().into()) | 1).leading_zeros() as u8
    }
}

impl Columnar for Sample {
    const COLUMNS: &[Column<Self>] = &[
        Column { name: "time", get: |row| row.time.0, set: |row, cell| row.time = Nanos(cell), rising: true },
        Column { name: "flow", get: |row| row.flow.into(), set: |row, cell| row.flow = cell as u32, rising: false },
        Column { name: "psn", get: |row| row.psn.get().into(), set: |row, cell| row.psn = Psn::new(cell as u32), rising: true },
        Column { name: "response", get: |row| row.response.into(), set: |row, cell| row.response = cell != 0, rising: false },
    ];
}
