//! Makes a packet of each sample in an sFlow datagram.

use super::{Body, Decoder, Dropped, Packet, Session, Wrapper};
use rocescope_parsers::sflow::{self, Header, Sample};
use rocescope_parsers::tunnel::BRIDGED_ETHERNET;

/// A sampling rate above this is damage.
const MAX_SAMPLING: u32 = 1 << 24;

impl Decoder<'_> {
    fn sample(&mut self, header: Option<Header<'_>>, session: Session, rate: u32) -> Packet {
        let Header { protocol, frame_len, bytes } = header.unwrap_or(Header { protocol: 0, frame_len: 0, bytes: &[] });
        let cut_to = if bytes.len() < frame_len as usize { bytes.len() as u16 } else { 0 };
        let mut packet = Packet { body: Body::Other, wrapper: u32::MAX, cut_to, ..*self.packet };
        let mut decoder = Decoder {
            bytes: self.bytes,
            packet: &mut packet,
            wrappers: self.wrappers,
            samples: &mut Vec::new(),
            uncaptured: (frame_len.min(0xffff) as usize).saturating_sub(bytes.len()),
            depth: self.depth,
        };
        let wrapper = Wrapper { session: Some(session), sampling: Some(rate.min(MAX_SAMPLING)), ..Wrapper::default() };
        *decoder.wrapper() = wrapper;
        decoder.enter(bytes, 0);
        match protocol {
            1 => decoder.inner(BRIDGED_ETHERNET, bytes),
            11 | 12 => decoder.raw_ip(bytes),
            _ => decoder.skip(super::Unread::Wrapper, bytes),
        }
        // A sampled mirror packet is still a sample.
        let tunnel = decoder.wrapper().tunnel;
        *decoder.wrapper() = Wrapper { tunnel, ..wrapper };
        packet
    }

    pub(super) fn sflow(&mut self, data: &[u8]) {
        let Ok((_, datagram)) = sflow::datagram(data) else { return self.skip(super::Unread::OtherUdp, data) };
        // Samples of sFlow's own datagrams are not opened again.
        if self.wrappers.get(self.packet.wrapper as usize).is_some_and(|outer| outer.sampling.is_some()) {
            return;
        }
        self.leave_transport();
        let agent = datagram.agent.into();
        for sample in datagram.samples {
            let packet = match sample {
                Sample::Frame { port, rate, header } => self.sample(Some(header), Session::Sflow { agent, port }, rate),
                Sample::Dropped { notice, header } => {
                    let packet = self.sample(header, Session::Switch { agent }, 1);
                    Packet { body: Body::Dropped(notice, Dropped::of(&packet.body)), ..packet }
                }
                Sample::Counters { port, records } => Packet {
                    body: Body::PortCounters(port, self.extent(records)),
                    ..self.sample(None, Session::Switch { agent }, 1)
                },
            };
            self.samples.push(packet);
        }
    }
}
