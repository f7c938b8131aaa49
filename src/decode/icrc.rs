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

/// Eight bytes of ones stand in for InfiniBand's local route header.
pub(super) const LEAD_LEN: usize = 8;

/// Whether a packet with a plain IPv4 header has the right ICRC. One pass over it is faster than two, so its headers
/// and the `LEAD_LEN` bytes before them are masked where they lie, and then put back.
#[inline]
pub(super) fn is_good_in_place(lead_and_packet: &mut [u8]) -> bool {
    const ONES: [u8; 48] = {
        let mut ones = [0; 48];
        // The lead; the class, TTL and checksum of IP; the checksum of UDP; and FECN and BECN.
        [ones[0], ones[1], ones[2], ones[3], ones[4], ones[5], ones[6], ones[7]] = [0xff; LEAD_LEN];
        [ones[9], ones[16], ones[18], ones[19], ones[34], ones[35], ones[40]] = [0xff; 7];
        ones
    };
    let Some((covered, stored)) = lead_and_packet.split_last_chunk_mut::<ICRC_LEN>() else { return false };
    let Some(&mut original) = covered.first_chunk_mut::<{ ONES.len() }>() else { return false };
    covered.iter_mut().zip(ONES).for_each(|(byte, ones)| *byte |= ones);
    let sum = crc32fast::hash(covered);
    covered[..ONES.len()].copy_from_slice(&original);
    sum == u32::from_le_bytes(*stored)
}

/// `covered` runs from the IP header up to the ICRC.
#[inline]
pub fn of(covered: &[u8], ip_len: usize) -> Option<u32> {
    let mut buffer = [0xff; MASKED_BYTES];
    let (head, tail) = covered.split_at(covered.len().min(MASKED_BYTES - LEAD_LEN));
    if head.len() < ip_len + 8 + BTH_LEN {
        return None;
    }
    let masked = &mut buffer[LEAD_LEN..LEAD_LEN + head.len()];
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
    crc.update(&buffer[..LEAD_LEN + head.len()]);
    if !tail.is_empty() {
        crc.update(tail);
    }
    Some(crc.finalize())
}
