//! What a shard tells its link: one notice for each frame.

use crate::base::frame::{FrameId, FrameRef};
use crate::base::time::Nanos;
use crate::observations::{LaneKey, PacketKind};
use rocescope_parsers::ids::{Mac, Psn};

/// A packet as the link sees it.
#[derive(Clone, Copy, Default)]
pub(super) struct Passing {
    pub lane: u32,
    pub flow: u32,
    /// By which it may become a sample.
    pub rarity: u8,
    pub kind: PacketKind,
    pub psn: Psn,
    pub wire: u32,
    pub goodput: u16,
    /// The packet stands for this many.
    pub weight: u32,
    pub is_sample: bool,
    pub ce: bool,
    pub nak: bool,
    /// For data: whether more of its message is to come.
    pub mid_message: Option<bool>,
    pub resumes_message: bool,
    /// It comes in its turn, and so is the same transmission at every point.
    pub in_sequence: bool,
    /// It has passed on another link before, so the point carries several ports.
    pub shows_several_ports: bool,
    pub lapse: Option<Lapse>,
}

/// How a packet carries its flow's messages on. The lower bit says that more is to come, the higher that it resumes one.
#[derive(Clone, Copy)]
pub(super) enum Progress {
    Whole = 0,
    Begins = 1,
    Ends = 2,
    GoesOn = 3,
}

impl Progress {
    #[inline(always)]
    pub fn new(resumes_message: bool, mid_message: bool) -> Self {
        match (resumes_message, mid_message) {
            (false, false) => Self::Whole,
            (false, true) => Self::Begins,
            (true, false) => Self::Ends,
            (true, true) => Self::GoesOn,
        }
    }

    #[inline(always)]
    pub fn is_mid_message(self) -> bool {
        self as u8 & 1 != 0
    }
}

/// A plain WRITE in its turn, in half a cache line. The link's code for it needs few decisions.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Steady {
    pub frame: FrameRef,
    pub flow: u32,
    pub psn: Psn,
    pub lane: u16,
    pub wire: u16,
    pub goodput: u16,
    pub progress: Progress,
    pub rarity: u8,
}

impl Steady {
    /// Holds the place of any other frame, which has a notice. No packet's rarity is above 63, so this one ends a streak.
    pub const SEE_NOTICE: Self = Self {
        frame: FrameRef { time: Nanos::ZERO, id: FrameId::NONE },
        flow: 0,
        psn: Psn::new(0),
        lane: 0,
        wire: 0,
        goodput: 0,
        progress: Progress::Whole,
        rarity: u8::MAX,
    };

    #[inline(always)]
    pub fn has_notice(&self) -> bool {
        self.rarity == Self::SEE_NOTICE.rarity
    }

    #[inline(always)]
    pub fn passing(&self) -> Passing {
        Passing {
            lane: self.lane.into(),
            flow: self.flow,
            rarity: self.rarity,
            kind: PacketKind::Request,
            psn: self.psn,
            wire: self.wire.into(),
            goodput: self.goodput,
            weight: 1,
            mid_message: Some(self.progress.is_mid_message()),
            resumes_message: self.progress as u8 & 2 != 0,
            in_sequence: true,
            ..Passing::default()
        }
    }
}

/// A stretch of time that a packet ends.
#[derive(Clone, Copy)]
pub(super) enum Lapse {
    /// Its flow has skipped PSNs since its packet at this time.
    Skip { since: Nanos },
    /// It is the ACK of a round trip that is slow for its flow.
    SlowTrip { length: Nanos },
}

#[derive(Clone, Copy)]
pub(super) enum Event {
    Passes(Passing),
    /// A packet that has passed was marked afterwards, as its second copy shows.
    Marks {
        lane: u32,
    },
    /// The quanta for each priority, and then those for all.
    Pauses {
        source: Mac,
        quanta: [Option<u16>; 9],
    },
    /// The frame shows only that the capture goes on.
    Nothing,
}

impl Event {
    /// Becomes this packet, which can then be filled in further.
    #[inline(always)]
    pub fn pass(&mut self, packet: Passing) -> &mut Passing {
        *self = Self::Passes(packet);
        let Self::Passes(packet) = self else { unreachable!("it was set just above") };
        packet
    }
}

pub(super) struct Notice {
    pub frame: FrameRef,
    pub event: Event,
}

/// One shard's notices of one round.
#[derive(Default)]
pub(super) struct Outbox {
    /// One for each frame.
    pub steady: Vec<Steady>,
    pub notices: Vec<Notice>,
    /// The lanes that it has numbered since the round before, each with its first frame.
    pub new_lanes: Vec<(LaneKey, FrameRef)>,
}
