//! Facts about a capture point as a whole.

use super::{FlowFacts, FullSpells, MountFacts, PauseFacts, Sample, Zoom, columns};
use crate::base::addr::Addr;
use crate::base::frame::{Events, FileId, FrameRef};
use crate::base::intervals::Intervals;
use crate::base::rate::BitRate;
use crate::base::series::Bin;
use crate::base::spans::Spans;
use crate::base::time::{Nanos, Window};
use rocescope_parsers::ids::Mac;
use rocescope_parsers::lldp::Dcbx;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Frames by kind, without mirror copies. Sampled points count each sample at its rate.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    /// Frames with a BTH, CNPs included.
    pub rdma: u64,
    pub cnp: u64,
    /// RDMA frames marked CE, or FECN on InfiniBand.
    pub ce: u64,
    pub pfc: u64,
    /// 802.3x frames.
    pub pause: u64,
    pub lldp: u64,
    pub malformed: u64,
    /// RDMA frames of NVIDIA's DC transport, which are counted and not followed.
    pub dc: u64,
    /// InfiniBand frames with BECN set.
    pub becn: u64,
    /// Frames cut too short to tell what they are.
    pub cut_short: u64,
}

impl Counts {
    pub fn add(&mut self, other: &Self) {
        self.rdma += other.rdma;
        self.cnp += other.cnp;
        self.ce += other.ce;
        self.pfc += other.pfc;
        self.pause += other.pause;
        self.lldp += other.lldp;
        self.malformed += other.malformed;
        self.dc += other.dc;
        self.becn += other.becn;
        self.cut_short += other.cut_short;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SpeedSource {
    Flag,
    Topology,
    File,
    Policy,
    /// The spacing of back-to-back frames.
    Spacing,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Speed {
    pub rate: BitRate,
    pub source: SpeedSource,
}

impl Speed {
    /// A warning if frames are spaced as on a link of another speed.
    pub fn doubt(self, spaced_at: BitRate) -> Option<String> {
        // Paced frames look like a slower link, so only the flag, which is easily wrong, is doubted for that.
        let is_doubtful = self.rate < spaced_at || self.rate > spaced_at && self.source == SpeedSource::Flag;
        let (given, seen) = (self.rate.short(), spaced_at.short());
        is_doubtful
            .then(|| format!("the link speed is taken as {given} ({}), and the spacing of frames says {seen}", self.source))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Quality {
    /// The most that was kept of a cut frame; `None` if no frame was cut.
    pub snap_len: Option<u16>,
    pub resolution: Option<Nanos>,
    /// Frames follow each other faster than the link could carry them, as in batches stamped by software.
    pub bunched: bool,
    /// Frames often follow each other at exactly a standard speed, which software stamps never show.
    pub back_to_back: bool,
    /// That speed.
    pub spaced_at: Option<BitRate>,
    pub steps_back: u64,
    pub hardware_time: bool,
    pub duplicates: u64,
    /// Packets were seen entering a switch and leaving it between other stations.
    pub carries_several_ports: bool,
    pub dropped: Option<u64>,
    pub mirror_lost: Events,
    /// One packet in this many was sampled.
    pub sampling: Option<u32>,
}

impl Quality {
    /// Whether time stamps can judge single frames: sub-microsecond and true to the wire.
    pub fn has_wire_time(&self) -> bool {
        self.resolution.is_some_and(|step| step < Nanos::micros(1)) && !self.bunched && self.sampling.is_none()
    }
}

/// One end of a link, by its MAC or, where frames have none, by a host's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Station {
    Mac(Mac),
    Host(Addr),
    /// All that did not fit the limit.
    Rest,
}

/// A direction and a traffic class on a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LaneKey {
    pub from: Station,
    pub to: Station,
    pub dscp: u8,
    /// The VLAN priority, or InfiniBand's virtual lane.
    pub tag: Option<u8>,
    pub rdma: bool,
}

impl LaneKey {
    /// The source and the destination, if both ends have a MAC.
    pub fn macs(self) -> Option<(Mac, Mac)> {
        if let (Station::Mac(from), Station::Mac(to)) = (self.from, self.to) { Some((from, to)) } else { None }
    }
}

/// Whether a round trip took far longer than its flow's shortest: more than a few messages that meet would add.
pub fn is_slow_trip(round_trip: Nanos, shortest: Nanos) -> bool {
    round_trip >= shortest * 4 + Nanos::micros(30)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaneFacts {
    pub key: LaneKey,
    pub first: FrameRef,
    #[serde(default, with = "columns")]
    pub bins: Box<[Bin]>,
    /// Silences that began in the middle of a message.
    pub silences: Spans,
    /// How many of them stopped several flows at once.
    pub shared_silences: u64,
    pub ce: Spans,
    /// The slow round trips that its ACKs ended.
    #[serde(default)]
    pub slow_trips: Spans,
    /// The length of the spells at line rate that were dropped for want of room.
    #[serde(default)]
    pub unlisted_full: Nanos,
}

/// An LLDP speaker and its latest word.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Neighbour {
    pub mac: Mac,
    pub system: Option<String>,
    pub port: Option<String>,
    pub dcbx: Dcbx,
    pub frame: FrameRef,
    /// When it first said the same.
    #[serde(default)]
    pub since: Option<Nanos>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ObstacleKind {
    Rejected {
        reason: u16,
        port: Option<u16>,
    },
    /// A CM request that was repeated and never answered.
    Unanswered {
        port: u16,
    },
    /// A CM request that the server acknowledged, and did not accept before the client gave up.
    NeverAccepted {
        port: u16,
    },
    /// Also IPv6's neighbour solicitation.
    ArpUnanswered,
    Unreachable {
        reporter: Addr,
    },
    TooBig {
        reporter: Addr,
        mtu: u32,
    },
}

/// Something that kept `from` from reaching `to`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Obstacle {
    pub from: Addr,
    pub to: Addr,
    pub kind: ObstacleKind,
    pub events: Events,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PointFacts {
    pub name: String,
    /// What it was called before it was anonymized. Points keep that order, which breaks ties in the analysis.
    #[serde(skip)]
    pub original_name: Option<String>,
    pub packets: u64,
    /// The first packet in the files, even if a time filter left it out.
    pub origin: Option<Nanos>,
    pub window: Option<Window>,
    pub speed: Option<Speed>,
    pub counts: Counts,
    pub quality: Quality,
    pub lanes: Vec<LaneFacts>,
    #[expect(clippy::vec_box, reason = "they pass from the tracker to the fabric without a copy")]
    pub flows: Vec<Box<FlowFacts>>,
    pub pauses: Vec<PauseFacts>,
    pub spells: FullSpells,
    /// A digest stores it apart, in stretches.
    #[serde(skip)]
    pub zoom: Zoom,
    #[serde(with = "columns")]
    pub samples: Vec<Sample>,
    /// The samples are not all packets.
    pub samples_thinned: bool,
    /// When the stamps stepped back and were mended.
    pub clock_steps: Vec<Nanos>,
    /// The silences that steps forward left. They take several points to find, so they are not stored.
    #[serde(skip)]
    pub forward_steps: Vec<Window>,
    /// A part of it is in another input and was left out, or it was joined from several digests.
    #[serde(skip)]
    pub is_patched: bool,
    /// The run had no room for all the detail in its digest.
    #[serde(skip)]
    pub is_abridged: bool,
    /// The packets that passed during its pauses were counted before its link speed was given.
    #[serde(skip)]
    pub has_stale_overruns: bool,
    /// When the capture recorded nothing, and traffic went on.
    pub holes: Vec<Window>,
    pub neighbours: Vec<Neighbour>,
    pub obstacles: Vec<Obstacle>,
    /// Pairs of hosts that completed a CM handshake.
    pub connected: Vec<(Addr, Addr)>,
    /// The MAC that each address gave as its own, by ARP or neighbour discovery.
    pub bindings: Vec<(Addr, Mac)>,
    /// The bonds that the link's ends name by LACP.
    pub bonds: Vec<rocescope_parsers::lacp::Bond>,
    pub switch: Option<super::SwitchFacts>,
    #[serde(rename = "nfs")]
    pub mounts: Vec<MountFacts>,
    pub warnings: Vec<String>,
}

impl PointFacts {
    /// The file in which its traffic begins.
    pub fn first_file(&self) -> Option<FileId> {
        let first_pause = || self.pauses.iter().find_map(|pause| pause.xoff.frames.first().or(pause.xon.frames.first()));
        self.lanes.first().map(|lane| &lane.first).or_else(first_pause).map(|frame| frame.id.file())
    }

    /// When its clock stepped, either way.
    pub fn steps(&self) -> Intervals {
        self.clock_steps.iter().copied().map(Window::at).chain(self.forward_steps.iter().copied()).collect()
    }
}
