//! The invariant CRC of RoCEv2.

use super::Icrc;
use rocescope_parsers::transport::{BTH_LEN, ICRC_LEN};

/// Room for the longest IPv4 header, and for a short packet whole, which then takes one pass.
const MASKED_BYTES: usize = 128;

/// `packet` runs from the IP header through the ICRC.
pub(super) fn check(packet: &[u8], ip_len: usize) -> Icrc {
    let Some((covered, stored)) = packet.split_last_chunk::<ICRC_LEN>() else { return Icrc::Unchecked };
    of(covered, ip_len).map_or(Icrc::Unchecked, |sum| if sum == u32::from_le_bytes(*stored) { Icrc::Good } else { Icrc::Bad })
}

/// `covered` runs from the IP header up to the ICRC.
#[inline]
pub fn of(covered: &[u8], ip_len: usize) -> Option<u32> {
    // Eight bytes of ones stand in for InfiniBand's local route header.
    let mut buffer = [0xff; MASKED_BYTES];
    let (head, tail) = covered.split_at(covered.len().min(MASKED_BYTES - 8));
    if head.len() < ip_len + 8 + BTH_LEN {
        return None;
    }
    let masked = &mut buffer[8..8 + head.len()];
    masked.copy_from_slice(head);
    // What switches may change counts as ones: class, flow label, TTL, checksums, FECN and BECN.
    let variant: [u8; 12] = if head[0] >> 4 == 4 {
        [0, 0xff, 0, 0, 0, 0, 0, 0, 0xff, 0, 0xff, 0xff]
    } else {
        [0x0f, 0xff, 0xff, 0xff, 0, 0, 0, 0xff, 0, 0, 0, 0]
    };
    masked[..12].iter_mut().zip(variant).for_each(|(byte, ones)| *byte |= ones);
    [masked[ip_len + 6], masked[ip_len + 7], masked[ip_len + 12]] = [0xff; 3];
    let mut crc = crc32fast::Hasher::new();
    crc.update(&buffer[..8 + head.len()]);
    if !tail.is_empty() {
        crc.update(tail);
    }
    Some(crc.finalize())
}
