//! The InfiniBand transport headers, which RoCE carries unchanged.

use crate::ids::{Psn, Qpn, RKey};
use crate::opcode::{Opcode, ext};
use crate::wire::{array, visible};
use nom::number::complete::{be_u8, be_u24, be_u32, be_u64};
use nom::{IResult, Parser};

/// The UDP destination port of RoCEv2.
pub const ROCE_PORT: u16 = 4791;
pub const BTH_LEN: usize = 12;
pub const ICRC_LEN: usize = 4;

/// Base Transport Header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bth {
    pub opcode: Opcode,
    /// Bytes added after the payload to reach a multiple of four.
    pub pad: u8,
    pub pkey: u16,
    pub fecn: bool,
    pub becn: bool,
    pub ack_request: bool,
    pub dst_qpn: Qpn,
    pub psn: Psn,
}

impl From<&[u8; BTH_LEN]> for Bth {
    #[inline(always)]
    fn from(bytes: &[u8; BTH_LEN]) -> Self {
        let (words, _) = bytes.as_chunks();
        let [first, queue_pair, sequence] = [0, 1, 2].map(|at| u32::from_be_bytes(words[at]));
        Self {
            opcode: Opcode(bytes[0]),
            pad: bytes[1] >> 4 & 3,
            pkey: first as u16,
            fecn: queue_pair & 1 << 31 != 0,
            becn: queue_pair & 1 << 30 != 0,
            dst_qpn: Qpn(queue_pair & 0x00ff_ffff),
            ack_request: sequence & 1 << 31 != 0,
            psn: Psn::new(sequence),
        }
    }
}

#[inline(always)]
pub fn bth(input: &[u8]) -> IResult<&[u8], Bth> {
    array(input).map(|(rest, bytes)| (rest, bytes.into()))
}

/// The responder's verdict on a request, as its byte on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Syndrome(pub u8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ack,
    /// Receiver not ready: try again after this long.
    Rnr {
        wait_us: u32,
    },
    SequenceNak,
    /// A NAK that moves the queue pair to the error state.
    FatalNak,
    Reserved,
}

/// RNR waits by timer code, in units of 10 us. Code 0 is the longest.
const RNR_WAITS: [u32; 32] = [
    65536, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192,
    12288, 16384, 24576, 32768, 49152,
];

impl Syndrome {
    #[inline]
    pub fn verdict(self) -> Verdict {
        match self.0 & 0x7f {
            0..=0x1f => Verdict::Ack,
            0x20..=0x3f => Verdict::Rnr { wait_us: RNR_WAITS[usize::from(self.0 & 0x1f)] * 10 },
            0x60 => Verdict::SequenceNak,
            0x61..=0x64 => Verdict::FatalNak,
            _ => Verdict::Reserved,
        }
    }

    pub fn name(self) -> &'static str {
        match (self.verdict(), self.0 & 0x1f) {
            (Verdict::Ack, _) => "ACK",
            (Verdict::Rnr { .. }, _) => "RNR NAK",
            (Verdict::SequenceNak, _) => "sequence NAK",
            (Verdict::FatalNak, 1) => "invalid request NAK",
            (Verdict::FatalNak, 2) => "remote access NAK",
            (Verdict::FatalNak, 3) => "remote operation NAK",
            (Verdict::FatalNak, _) => "invalid RD request NAK",
            (Verdict::Reserved, _) => "reserved",
        }
    }
}

/// ACK Extended Transport Header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aeth {
    pub syndrome: Syndrome,
    /// Messages that the responder has completed, modulo 2^24.
    pub msn: u32,
}

impl From<u32> for Aeth {
    #[inline(always)]
    fn from(word: u32) -> Self {
        Self { syndrome: Syndrome((word >> 24) as u8), msn: word & 0x00ff_ffff }
    }
}

#[inline]
pub fn aeth(input: &[u8]) -> IResult<&[u8], Aeth> {
    array(input).map(|(rest, bytes)| (rest, u32::from_be_bytes(*bytes).into()))
}

/// RDMA Extended Transport Header: the remote memory that a READ or WRITE names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reth {
    pub address: u64,
    pub rkey: RKey,
    pub length: u32,
}

fn reth(input: &[u8]) -> IResult<&[u8], Reth> {
    (be_u64, be_u32.map(RKey), be_u32).map(|(address, rkey, length)| Reth { address, rkey, length }).parse(input)
}

/// Datagram Extended Transport Header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deth {
    pub qkey: u32,
    pub src_qpn: Qpn,
}

fn deth(input: &[u8]) -> IResult<&[u8], Deth> {
    (be_u32, be_u8, be_u24.map(Qpn)).map(|(qkey, _, src_qpn)| Deth { qkey, src_qpn }).parse(input)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AtomicEth {
    pub address: u64,
    pub rkey: RKey,
    pub swap_or_add: u64,
    pub compare: u64,
}

fn atomic_eth(input: &[u8]) -> IResult<&[u8], AtomicEth> {
    (be_u64, be_u32.map(RKey), be_u64, be_u64)
        .map(|(address, rkey, swap_or_add, compare)| AtomicEth { address, rkey, swap_or_add, compare })
        .parse(input)
}

/// The headers after a BTH. One is `None` if the opcode has none or the capture cut it off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extensions {
    pub deth: Option<Deth>,
    pub xrc_srq: Option<u32>,
    pub flush: Option<u32>,
    pub reth: Option<Reth>,
    pub atomic: Option<AtomicEth>,
    pub aeth: Option<Aeth>,
    pub atomic_original: Option<u64>,
    pub immediate: Option<u32>,
    pub invalidate: Option<RKey>,
}

pub fn extensions(opcode: Opcode, mut input: &[u8]) -> Extensions {
    let has = |header: u16| opcode.layout().extensions & header != 0;
    let input = &mut input;
    Extensions {
        deth: has(ext::DETH).then(|| visible(input, deth)).flatten(),
        xrc_srq: has(ext::XRCETH).then(|| visible(input, be_u32)).flatten().map(|srq| srq & 0x00ff_ffff),
        flush: has(ext::FETH).then(|| visible(input, be_u32)).flatten(),
        reth: has(ext::RETH).then(|| visible(input, reth)).flatten(),
        atomic: has(ext::ATOMIC).then(|| visible(input, atomic_eth)).flatten(),
        aeth: has(ext::AETH).then(|| visible(input, aeth)).flatten(),
        atomic_original: has(ext::ATOMIC_ACK).then(|| visible(input, be_u64)).flatten(),
        immediate: has(ext::IMMEDIATE).then(|| visible(input, be_u32)).flatten(),
        invalidate: has(ext::IETH).then(|| visible(input, be_u32)).flatten().map(RKey),
    }
}
