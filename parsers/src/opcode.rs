//! What each BTH opcode means, and which headers follow it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Opcode(pub u8);

/// Transport service, from the opcode's top three bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Service {
    #[default]
    Rc,
    Uc,
    /// The RD range, which NVIDIA's DC transport reuses with headers of its own.
    Dc,
    Ud,
    Xrc,
    Other,
}

impl Service {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Rc => "RC",
            Self::Uc => "UC",
            Self::Dc => "DC",
            Self::Ud => "UD",
            Self::Xrc => "XRC",
            Self::Other => "OTHER",
        }
    }

    #[inline]
    pub const fn is_reliable(self) -> bool {
        matches!(self, Self::Rc | Self::Xrc)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send,
    Write,
    ReadRequest,
    Atomic,
    Flush,
    ReadResponse,
    Ack,
    AtomicAck,
    Cnp,
    /// Reserved, vendor-defined or DC: nothing after the BTH can be read.
    Opaque,
}

/// Extension headers, as bits in the order in which they follow the BTH.
pub mod ext {
    pub const DETH: u16 = 1;
    pub const XRCETH: u16 = 1 << 1;
    pub const FETH: u16 = 1 << 2;
    pub const RETH: u16 = 1 << 3;
    pub const ATOMIC: u16 = 1 << 4;
    pub const AETH: u16 = 1 << 5;
    pub const ATOMIC_ACK: u16 = 1 << 6;
    pub const IMMEDIATE: u16 = 1 << 7;
    pub const IETH: u16 = 1 << 8;
    pub(super) const LENGTHS: [u8; 9] = [8, 4, 4, 16, 28, 4, 8, 4, 4];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub service: Service,
    pub operation: Operation,
    /// Whether the packet starts its message.
    pub first: bool,
    /// Whether the packet ends its message.
    pub last: bool,
    /// Bits of [`ext`].
    pub extensions: u16,
    /// Bytes between the BTH and the payload.
    pub extension_len: u8,
}

impl Layout {
    pub fn needs_receive_buffer(self) -> bool {
        self.operation == Operation::Send || self.extensions & ext::IMMEDIATE != 0
    }
}

const fn layout(opcode: u8) -> Layout {
    use Operation as Op;
    use ext::{AETH, ATOMIC, ATOMIC_ACK, DETH, FETH, IETH, IMMEDIATE, RETH, XRCETH};
    let low = opcode & 0x1f;
    let (service, defined) = match opcode >> 5 {
        0 => (Service::Rc, true),
        1 => (Service::Uc, low <= 11),
        2 => (Service::Dc, false),
        3 => (Service::Ud, low == 4 || low == 5),
        5 => (Service::Xrc, true),
        _ => (Service::Other, false),
    };
    let (operation, mut extensions) = match low {
        // 0x80 on InfiniBand, 0x81 on RoCEv2.
        _ if opcode == 0x80 || opcode == 0x81 => (Op::Cnp, 0),
        _ if !defined => (Op::Opaque, 0),
        0..=2 | 4 => (Op::Send, 0),
        3 | 5 => (Op::Send, IMMEDIATE),
        22 | 23 => (Op::Send, IETH),
        6 | 10 | 29 => (Op::Write, RETH),
        7 | 8 => (Op::Write, 0),
        9 => (Op::Write, IMMEDIATE),
        11 => (Op::Write, RETH | IMMEDIATE),
        12 => (Op::ReadRequest, RETH),
        13 | 15 | 16 => (Op::ReadResponse, AETH),
        14 => (Op::ReadResponse, 0),
        17 => (Op::Ack, AETH),
        18 => (Op::AtomicAck, AETH | ATOMIC_ACK),
        19 | 20 => (Op::Atomic, ATOMIC),
        28 => (Op::Flush, FETH | RETH),
        _ => (Op::Opaque, 0),
    };
    if matches!(operation, Op::Send | Op::Write | Op::ReadRequest | Op::Atomic | Op::Flush) {
        extensions |= match service {
            Service::Ud => DETH,
            Service::Xrc => XRCETH,
            _ => 0,
        };
    }
    let (mut extension_len, mut bit) = (0, 0);
    while bit < ext::LENGTHS.len() {
        if extensions >> bit & 1 == 1 {
            extension_len += ext::LENGTHS[bit];
        }
        bit += 1;
    }
    let first = !matches!(low, 1..=3 | 7..=9 | 14 | 15 | 22);
    let last = !matches!(low, 0 | 1 | 6 | 7 | 13 | 14);
    Layout { service, operation, first, last, extensions, extension_len }
}

static LAYOUTS: [Layout; 256] = {
    let mut table = [layout(0); 256];
    let mut opcode = 0;
    while opcode < u8::MAX {
        opcode += 1;
        table[opcode as usize] = layout(opcode);
    }
    table
};

#[rustfmt::skip]
const NAMES: [&str; 30] = [
    "SEND_FIRST", "SEND_MIDDLE", "SEND_LAST", "SEND_LAST_IMM", "SEND_ONLY", "SEND_ONLY_IMM",
    "WRITE_FIRST", "WRITE_MIDDLE", "WRITE_LAST", "WRITE_LAST_IMM", "WRITE_ONLY", "WRITE_ONLY_IMM",
    "READ_REQUEST", "READ_RESPONSE_FIRST", "READ_RESPONSE_MIDDLE", "READ_RESPONSE_LAST",
    "READ_RESPONSE_ONLY", "ACK", "ATOMIC_ACK", "COMPARE_SWAP", "FETCH_ADD", "", "SEND_LAST_INV",
    "SEND_ONLY_INV", "", "", "", "", "FLUSH", "ATOMIC_WRITE",
];

impl Opcode {
    pub const WRITE_FIRST: Self = Self(0x06);
    pub const WRITE_MIDDLE: Self = Self(0x07);
    pub const READ_REQUEST: Self = Self(0x0c);
    pub const ACK: Self = Self(0x11);
    pub const READ_RESPONSE_ONLY: Self = Self(0x10);
    #[inline]
    pub fn layout(self) -> Layout {
        LAYOUTS[usize::from(self.0)]
    }

    pub fn name(self) -> &'static str {
        match self.layout().operation {
            Operation::Cnp => "CNP",
            Operation::Opaque => "UNKNOWN",
            _ => NAMES[usize::from(self.0 & 0x1f)],
        }
    }
}
