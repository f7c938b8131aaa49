//! The pcapng format: sections, interfaces, packets and drop counts.

use super::framer::{Guess, Sink, Stop};
use super::{Extent, Interface, LinkType, Note, Record};
use crate::base::limits::{PCAPNG_BLOCK_BYTES, POINTS_PER_FILE, RECORD_BYTES};
use crate::base::{rate::BitRate, text, time::Nanos};
use pcap_parser::{Block, InterfaceDescriptionBlock, OptionCode, PcapNGOption, parse_block_be, parse_block_le};

const SECTION: u32 = 0x0a0d_0d0a;
const INTERFACE: u32 = 1;
const OBSOLETE_PACKET: u32 = 2;
const SIMPLE_PACKET: u32 = 3;
const STATISTICS: u32 = 5;
const ENHANCED_PACKET: u32 = 6;
const EPB_DROPCOUNT: OptionCode = OptionCode(4);

struct Port {
    /// Index in the whole file.
    id: u16,
    name: Option<String>,
    link: LinkType,
    snap: u32,
    ticks_per_second: u128,
    offset: Nanos,
    /// The sum of its packets' counts of the drops before them.
    dropped: u64,
}

impl Port {
    fn time(&self, high: u32, low: u32) -> Nanos {
        let ticks = u64::from(high) << 32 | u64::from(low);
        let ns = match self.ticks_per_second {
            1_000_000_000 => u128::from(ticks),
            1_000_000 => u128::from(ticks) * 1000,
            other => u128::from(ticks) * 1_000_000_000 / other,
        };
        (Nanos(i64::try_from(ns).unwrap_or(i64::MAX)) + self.offset).clamp(Nanos::ZERO, Nanos::LATEST / 2)
    }
}

#[derive(Default)]
pub(super) struct Pcapng {
    big_endian: bool,
    ports: Vec<Port>,
    declared: u16,
}

fn word(input: &[u8], at: usize, big_endian: bool) -> Option<u32> {
    let bytes = *input.get(at..)?.first_chunk()?;
    Some(if big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) })
}

/// The block at the start of `input`, if its two lengths agree.
fn whole_block(input: &[u8], big_endian: bool, longest: usize) -> Result<&[u8], Stop> {
    let length = word(input, 4, big_endian).ok_or(Stop::NeedMore)?;
    if !(12..=longest).contains(&(length as usize)) || length % 4 != 0 {
        return Err(Stop::Damage("a block has an impossible length"));
    }
    let block = input.get(..length as usize).ok_or(Stop::NeedMore)?;
    if word(block, block.len() - 4, big_endian) != Some(length) {
        return Err(Stop::Damage("a block's two lengths differ"));
    }
    Ok(block)
}

impl Pcapng {
    /// The time of a simple packet block, which has none.
    pub const NO_TIME: Nanos = Nanos::EARLIEST;

    pub fn blocks<'a>(&mut self, mut input: &'a [u8], sink: &mut Sink<'_>) -> (&'a [u8], Stop) {
        loop {
            match self.block(input, sink) {
                Ok(length) => input = &input[length..],
                Err(stop) => return (input, stop),
            }
        }
    }

    pub fn starts_block(input: &[u8]) -> Guess {
        let Some(kind) = word(input, 0, false).filter(|_| input.len() >= 12) else { return Guess::NeedMore };
        let big_endian = match kind {
            SECTION => input[8] == 0x1a,
            INTERFACE | ENHANCED_PACKET => false,
            _ if matches!(kind.swap_bytes(), INTERFACE | ENHANCED_PACKET) => true,
            _ => return Guess::No,
        };
        match whole_block(input, big_endian, RECORD_BYTES) {
            Ok(_) => Guess::Yes,
            Err(Stop::NeedMore) => Guess::NeedMore,
            Err(Stop::Damage(_)) => Guess::No,
        }
    }

    fn block(&mut self, input: &[u8], sink: &mut Sink<'_>) -> Result<usize, Stop> {
        const BROKEN: Stop = Stop::Damage("a block's content does not fit its length");
        let kind = word(input, 0, self.big_endian).ok_or(Stop::NeedMore)?;
        let big_endian = if kind == SECTION { *input.get(8).ok_or(Stop::NeedMore)? == 0x1a } else { self.big_endian };
        let bytes = whole_block(input, big_endian, PCAPNG_BLOCK_BYTES)?;
        if kind == OBSOLETE_PACKET {
            // pcap-parser has no type for it. It differs from the enhanced block in a 16-bit interface.
            let [port, high, low, captured, original] = [8, 12, 16, 20, 24].map(|at| word(bytes, at, big_endian).unwrap_or(0));
            let port = if big_endian { port >> 16 } else { port & 0xffff };
            let data = bytes.get(28..28 + captured as usize).ok_or(BROKEN)?;
            self.packet(port, Some((high, low)), data, original, sink)?;
        } else if matches!(kind, SECTION | INTERFACE | SIMPLE_PACKET | STATISTICS | ENHANCED_PACKET) {
            let (_, block) = if big_endian { parse_block_be(bytes) } else { parse_block_le(bytes) }.map_err(|_| BROKEN)?;
            self.big_endian = big_endian;
            self.take(&block, sink)?;
        }
        Ok(bytes.len())
    }

    fn take(&mut self, block: &Block<'_>, sink: &mut Sink<'_>) -> Result<(), Stop> {
        match block {
            Block::EnhancedPacket(packet) => {
                let data = packet.data.get(..packet.caplen as usize).unwrap_or(packet.data);
                self.packet(packet.if_id, Some((packet.ts_high, packet.ts_low)), data, packet.origlen, sink)?;
                if let Some(dropped @ 1..) = self.number(&packet.options, EPB_DROPCOUNT) {
                    let port = &mut self.ports[packet.if_id as usize];
                    port.dropped = port.dropped.saturating_add(dropped);
                    sink.notes.push(Note::Dropped { interface: port.id, total: port.dropped });
                }
            }
            Block::SimplePacket(packet) => {
                let snap = self.ports.first().map(|port| port.snap).filter(|snap| *snap > 0).unwrap_or(u32::MAX);
                let data = packet.data.get(..packet.origlen.min(snap) as usize).unwrap_or(packet.data);
                self.packet(0, None, data, packet.origlen, sink)?;
            }
            Block::SectionHeader(_) => self.ports.clear(),
            Block::InterfaceDescription(description) => self.declare(description, sink)?,
            Block::InterfaceStatistics(statistics) => {
                let counts = [OptionCode::IsbIfDrop, OptionCode::IsbOsDrop].map(|code| self.number(&statistics.options, code));
                if let (Some(port), Some(total)) =
                    (self.ports.get(statistics.if_id as usize), counts.into_iter().flatten().reduce(u64::saturating_add))
                {
                    sink.notes.push(Note::Dropped { interface: port.id, total });
                }
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn packet(&self, port: u32, ticks: Option<(u32, u32)>, data: &[u8], original: u32, sink: &mut Sink<'_>) -> Result<(), Stop> {
        let port =
            self.ports.get(port as usize).ok_or(Stop::Damage("a packet names an interface that the file does not describe"))?;
        let data = Extent::of(data, sink.bytes);
        sink.records.push(Record {
            time: ticks.map_or(Self::NO_TIME, |(high, low)| port.time(high, low)),
            data,
            original_len: original.clamp(data.len, PCAPNG_BLOCK_BYTES as u32),
            interface: port.id,
            link: port.link,
        });
        Ok(())
    }

    /// pcap-parser reads option values as little-endian whatever the section says.
    fn number(&self, options: &[PcapNGOption<'_>], code: OptionCode) -> Option<u64> {
        let bytes = *options.iter().find(|option| option.code == code)?.value().first_chunk()?;
        Some(if self.big_endian { u64::from_be_bytes(bytes) } else { u64::from_le_bytes(bytes) })
    }

    fn declare(&mut self, description: &InterfaceDescriptionBlock<'_>, sink: &mut Sink<'_>) -> Result<(), Stop> {
        if self.ports.len() == POINTS_PER_FILE || self.declared == u16::MAX {
            return Err(Stop::Damage("the file describes more interfaces than the limit allows"));
        }
        let options = &description.options;
        let name = options.iter().find(|option| option.code == OptionCode::IfName);
        let name = name.and_then(|option| option.as_bytes().ok()).map(text::name_from).filter(|name| !name.is_empty());
        let resolution = description.if_tsresol;
        let base: u128 = if resolution & 0x80 == 0 { 10 } else { 2 };
        sink.notes.push(Note::Interface(Interface {
            name: name.clone(),
            namesake: self.ports.iter().filter(|port| port.name == name).count(),
            speed: self.number(options, OptionCode::IfSpeed).map(BitRate).filter(|speed| BitRate::LINKS.contains(speed)),
        }));
        sink.notes.push(Note::SnapLength(description.snaplen));
        self.ports.push(Port {
            id: self.declared,
            name,
            link: LinkType(description.linktype.0 as u16),
            snap: description.snaplen,
            dropped: 0,
            ticks_per_second: base.saturating_pow(u32::from(resolution & 0x7f)),
            offset: Nanos::secs(1) * self.number(options, OptionCode::IfTsoffset).unwrap_or(0).cast_signed(),
        });
        self.declared += 1;
        Ok(())
    }
}
