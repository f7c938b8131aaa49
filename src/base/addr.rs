//! End point addresses, and the key of one direction of a queue pair.

use rocescope_parsers::ids::Qpn;
use serde::{Deserialize, Serialize};
use std::net::{IpAddr, Ipv6Addr};
use std::{fmt, str::FromStr};

/// An IP address, a GID or a LID, in 16 bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Addr([u8; 16]);

/// The order of the bytes, without a call to `memcmp`.
impl Ord for Addr {
    #[inline]
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        u128::from_be_bytes(self.0).cmp(&u128::from_be_bytes(other.0))
    }
}

impl PartialOrd for Addr {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

/// LIDs are kept under a reserved multicast prefix, which no end point has.
const LID_PREFIX: [u8; 14] = [0xff; 14];

impl Addr {
    #[inline]
    pub const fn v4(octets: [u8; 4]) -> Self {
        // It is written as two whole words, since reading a word that was written in pieces stalls the processor.
        Self(((u32::from_le_bytes(octets) as u128) << 96 | 0xffff << 80).to_le_bytes())
    }

    #[inline]
    pub const fn v6(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    pub fn lid(lid: u16) -> Self {
        let mut bytes = [0xff; 16];
        bytes[14..].copy_from_slice(&lid.to_be_bytes());
        Self(bytes)
    }

    pub fn as_lid(self) -> Option<u16> {
        self.0.starts_with(&LID_PREFIX).then(|| u16::from_be_bytes([self.0[14], self.0[15]]))
    }

    /// With its first `length` bits, and zeros for the rest.
    pub fn masked(self, length: u32) -> Self {
        Self((u128::from_be_bytes(self.0) & !u128::MAX.unbounded_shr(length)).to_be_bytes())
    }

    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }

    /// A hash of two addresses in either order.
    #[inline]
    pub fn pair_hash(self, other: Self) -> u16 {
        let ((a, b), (c, d)) = (self.words(), other.words());
        mix(a, b).wrapping_add(mix(c, d)) as u16
    }

    #[inline]
    fn words(self) -> (u64, u64) {
        let value = u128::from_le_bytes(self.0);
        (value as u64, (value >> 64) as u64)
    }
}

impl From<IpAddr> for Addr {
    fn from(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(ip) => Self::v4(ip.octets()),
            IpAddr::V6(ip) => Self(ip.octets()),
        }
    }
}

impl fmt::Display for Addr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_lid() {
            Some(lid) => write!(f, "lid:{lid}"),
            None => self.ip().fmt(f),
        }
    }
}

impl FromStr for Addr {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = match text.to_ascii_lowercase().strip_prefix("lid:") {
            Some(lid) => lid.parse().ok().map(Self::lid),
            None => text.parse::<IpAddr>().ok().map(Self::from),
        };
        parsed.ok_or_else(|| format!("`{text}` is no address; expected one like 10.0.0.1, 2001:db8::1 or lid:4"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FlowKey {
    pub src: Addr,
    pub dst: Addr,
    pub dst_qpn: Qpn,
}

/// Folds a wide product. Packets are sampled by it, so it is part of the digest format.
#[inline]
pub fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a ^ 0x243f_6a88_85a3_08d3) * u128::from(b ^ 0x9e37_79b9_7f4a_7c15);
    product as u64 ^ (product >> 64) as u64
}

impl FlowKey {
    /// The direction that answers this one, given the sender's QPN.
    pub const fn reversed(self, src_qpn: Qpn) -> Self {
        Self { src: self.dst, dst: self.src, dst_qpn: src_qpn }
    }

    /// For finding a packet's flow. It takes a third of the work of `stable_hash` where the addresses are short.
    #[inline(always)]
    pub fn quick_hash(&self) -> u64 {
        let ((a, b), (c, d)) = (self.src.words(), self.dst.words());
        let are_ipv4 = (a, c) == (0, 0) && [b as u32, d as u32] == [0xffff_0000; 2];
        if are_ipv4 { mix(b >> 32 << 32 | d >> 32, self.dst_qpn.0.into()) } else { self.stable_hash() }
    }

    /// The same at every point and on every machine.
    #[inline]
    pub fn stable_hash(&self) -> u64 {
        let ((a, b), (c, d)) = (self.src.words(), self.dst.words());
        mix(mix(a, b) ^ u64::from(self.dst_qpn.0), mix(d, c))
    }
}
