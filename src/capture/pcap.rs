//! The classic pcap format.

use super::framer::{Guess, Sink, Stop};
use super::{Extent, Interface, LinkType, Note, Record};
use crate::base::{limits::RECORD_BYTES, prefetch, time::Nanos};
use pcap_parser::parse_pcap_header;

/// After damage, a record must be this near in time to the last good one.
const RESYNC_SECONDS: u32 = 86_400;
/// Each header is found from the one before, so that this many records on is fetched as if all had one length.
const LOOK_AHEAD: usize = 8;

#[derive(PartialEq, Eq)]
pub(super) struct Pcap {
    big_endian: bool,
    header_len: usize,
    tick_ns: u32,
    link: LinkType,
    last_second: Option<u32>,
}

impl Pcap {
    pub fn start<'a>(input: &'a [u8], sink: &mut Sink<'_>) -> Option<(&'a [u8], Self)> {
        let (rest, header) = parse_pcap_header(input).ok()?;
        sink.notes.extend([Note::Interface(Interface::default()), Note::SnapLength(header.snaplen)]);
        let nano = matches!(header.magic_number, 0xa1b2_3c4d | 0x4d3c_b2a1);
        let pcap = Self {
            big_endian: header.is_bigendian(),
            // The patched format of some old Linux systems has eight more bytes for each record.
            header_len: if header.is_modified_format() { 24 } else { 16 },
            tick_ns: if nano { 1 } else { 1000 },
            // The upper half of the field describes the FCS.
            link: LinkType(header.network.0 as u16),
            last_second: None,
        };
        Some((rest, pcap))
    }

    /// The header's snap length is not consulted, since writers get it wrong.
    #[inline]
    fn plausible(&self, fraction: u32, captured: u32, original: u32) -> bool {
        u64::from(fraction) * u64::from(self.tick_ns) <= 1_000_000_000
            && captured as usize <= RECORD_BYTES
            && (captured | original) != 0
            && original as usize <= 16 * RECORD_BYTES
    }

    #[inline(always)]
    fn header(&self, input: &[u8]) -> Option<[u32; 4]> {
        let (words, _) = input.first_chunk::<16>()?.as_chunks::<4>();
        let words = std::array::from_fn(|at| u32::from_le_bytes(words[at]));
        Some(if self.big_endian { words.map(u32::swap_bytes) } else { words })
    }

    #[inline(never)]
    pub fn records<'a>(&mut self, input: &'a [u8], sink: &mut Sink<'_>) -> (&'a [u8], Stop) {
        // The usual format gets a loop of its own, with nothing to decide.
        let usual = Self { big_endian: false, header_len: 16, ..*self };
        let (rest, stop) = if *self == usual { usual.cut(input, sink) } else { self.cut(input, sink) };
        if rest.len() < input.len() {
            self.last_second = sink.records.last().map(|last| (last.time.0 / 1_000_000_000) as u32);
        }
        (rest, stop)
    }

    #[inline(always)]
    fn cut<'a>(&self, mut input: &'a [u8], sink: &mut Sink<'_>) -> (&'a [u8], Stop) {
        let (bytes, records) = (sink.bytes, &mut *sink.records);
        while let Some([second, fraction, captured, original]) = self.header(input) {
            if !self.plausible(fraction, captured, original) {
                return (input, Stop::Damage("a record header has an impossible length or time"));
            }
            let Some((record, rest)) = input.split_at_checked(self.header_len + captured as usize) else { break };
            prefetch::to_read(input, record.len() * LOOK_AHEAD);
            records.push(Record {
                time: Nanos(i64::from(second) * 1_000_000_000 + i64::from(fraction) * i64::from(self.tick_ns)),
                data: Extent::of(&record[self.header_len..], bytes),
                original_len: original.max(captured),
                interface: 0,
                link: self.link,
            });
            input = rest;
        }
        (input, Stop::NeedMore)
    }

    /// Records have no magic number, so it takes two likely headers in a row.
    pub fn starts_record(&self, input: &[u8], at_end: bool) -> Guess {
        let likely = |[second, fraction, captured, original]: [u32; 4], near: Option<u32>| {
            self.plausible(fraction, captured, original)
                && (14..=original).contains(&captured)
                && near.is_none_or(|near| near.abs_diff(second) <= RESYNC_SECONDS)
        };
        let Some(first) = self.header(input) else { return Guess::NeedMore };
        // The last record before the damage may itself have been rubbish, with any time.
        let near_last = likely(first, self.last_second);
        if !near_last && !likely(first, None) {
            return Guess::No;
        }
        let mut rest = input;
        for _ in 0..if near_last { 1 } else { 3 } {
            let length = self.header(rest).map_or(0, |header| header[2] as usize) + self.header_len;
            let Some(after) = rest.get(length..) else { return Guess::NeedMore };
            rest = after;
            match self.header(rest) {
                Some(next) if likely(next, Some(first[0])) => {}
                Some(_) => return Guess::No,
                None if at_end && near_last && rest.is_empty() => return Guess::Yes,
                None => return Guess::NeedMore,
            }
        }
        Guess::Yes
    }
}
