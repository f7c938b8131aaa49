//! The invariant CRC of RoCEv2.

use super::Icrc;
use rocescope_parsers::transport::{BTH_LEN, ICRC_LEN};

/// Room for the longest IPv4 header, and for a short packet whole, which then takes one pass.
const MASKED_BYTES: usize = 128;

/// Eight bytes of ones stand in for InfiniBand's local route header.
pub(super) const LEAD_LEN: usize = 8;
/// An IPv4 header without options.
pub(super) const IP_LEN: usize = 20;
pub(super) const UDP_LEN: usize = 8;

/// Sets to ones what switches may change: class, flow label, TTL, checksums, FECN and BECN.
#[inline(always)]
const fn mask(headers: &mut [u8], is_ipv4: bool, ip_len: usize) {
    let variant: [u8; 12] = if is_ipv4 {
        [0, 0xff, 0, 0, 0, 0, 0, 0, 0xff, 0, 0xff, 0xff]
    } else {
        [0x0f, 0xff, 0xff, 0xff, 0, 0, 0, 0xff, 0, 0, 0, 0]
    };
    let mut at = 0;
    while at < variant.len() {
        headers[at] |= variant[at];
        at += 1;
    }
    [headers[ip_len + 6], headers[ip_len + 7], headers[ip_len + 12]] = [0xff; 3];
}

/// `packet` runs from the IP header through the ICRC.
pub(super) fn check(packet: &[u8], ip_len: usize) -> Icrc {
    let Some((covered, stored)) = packet.split_last_chunk::<ICRC_LEN>() else { return Icrc::Unchecked };
    of(covered, ip_len).map_or(Icrc::Unchecked, |sum| if sum == u32::from_le_bytes(*stored) { Icrc::Good } else { Icrc::Bad })
}

/// Whether a packet with a plain IPv4 header has the right ICRC. One pass over it is faster than two, so its headers
/// and the `LEAD_LEN` bytes before them are masked where they lie, and then put back.
#[inline]
pub(super) fn is_good_in_place(lead_and_packet: &mut [u8]) -> bool {
    const HEAD_LEN: usize = LEAD_LEN + IP_LEN + UDP_LEN + BTH_LEN;
    const ONES: [u8; HEAD_LEN] = {
        let mut ones = [0; HEAD_LEN];
        let (lead, headers) = ones.split_at_mut(LEAD_LEN);
        lead.copy_from_slice(&[0xff; LEAD_LEN]);
        mask(headers, true, IP_LEN);
        ones
    };
    let Some((covered, stored)) = lead_and_packet.split_last_chunk_mut::<ICRC_LEN>() else { return false };
    let Some(&mut original) = covered.first_chunk_mut::<HEAD_LEN>() else { return false };
    covered.iter_mut().zip(ONES).for_each(|(byte, ones)| *byte |= ones);
    let sum = crc32fast::hash(covered);
    covered[..HEAD_LEN].copy_from_slice(&original);
    sum == u32::from_le_bytes(*stored)
}

/// `covered` runs from the IP header up to the ICRC.
#[inline]
pub fn of(covered: &[u8], ip_len: usize) -> Option<u32> {
    let mut buffer = [0xff; MASKED_BYTES];
    let (head, tail) = covered.split_at(covered.len().min(MASKED_BYTES - LEAD_LEN));
    if head.len() < ip_len + UDP_LEN + BTH_LEN {
        return None;
    }
    let masked = &mut buffer[LEAD_LEN..LEAD_LEN + head.len()];
    masked.copy_from_slice(head);
    mask(masked, head[0] >> 4 == 4, ip_len);
    let mut crc = crc32fast::Hasher::new();
    crc.update(&buffer[..LEAD_LEN + head.len()]);
    if !tail.is_empty() {
        crc.update(tail);
    }
    Some(crc.finalize())
}
