//! A finding before it is put into words.

use super::balance::{Imbalance, Straggler};
use super::congestion::{Congestion, EverydayQueues, RelayedStorm};
use super::settings::SettingFault;
use super::slowdown::Slowdown;
use super::storage::StorageClaim;
use super::transport::TransportFault;
use crate::base::addr::Addr;
use crate::base::frame::{Events, FrameRef};
use crate::base::time::{Nanos, Window};
use crate::fabric::{DirectionId, Flow, FlowId, PointId};
use crate::model::{Confidence, Kind, Severity};
use rocescope_parsers::storage::Status;
use rocescope_parsers::transport::Syndrome;

/// Enough frames to check a finding by hand.
const EVIDENCE: usize = 16;

/// What a finding says, in numbers.
pub enum Claim {
    Congestion(Congestion),
    RelayedStorm(RelayedStorm),
    EverydayQueues(EverydayQueues),
    Slowdown(Slowdown),
    Transport(TransportFault),
    Setting(SettingFault),
    Switch(super::switches::SwitchFault),
    Storage(StorageClaim),
    Imbalance(Imbalance),
    IdleMember(super::balance::IdleMember),
    Straggler(Straggler),
}

/// What a frame of evidence shows.
#[derive(Clone, Copy)]
pub enum Shows {
    // Congestion and flow control.
    FirstMarkOnRoot,
    CulpritOnRoot,
    XoffThatStops(DirectionId),
    PacketBeforeSilence(DirectionId),
    LateAck,
    PacketAfterLongestWait,
    PacketBeforeCollapse,
    XoffOfStorm,
    XoffWithoutMark,
    Xoff,
    GlobalXoff,
    GlobalXon,
    PacketLongAfterXoff,
    ResendAfterXoff,
    // Transport.
    ResendAfterLoss,
    Resend,
    Retry,
    NeedlessRetry,
    ResendAfterAck,
    NakNotFollowed,
    NeverAcknowledged,
    ReusedPsn,
    DropNotice,
    PortCounters,
    SequenceNak,
    RnrNak,
    FatalNak(Syndrome),
    LatePacket,
    WrongIcrc,
    AcknowledgedGap,
    MirrorGap,
    CmReject,
    CmRequest,
    UnansweredArp,
    IcmpUnreachable,
    IcmpTooBig,
    // Settings.
    NotEct,
    MarkedFromTheStart,
    Marked,
    IgnoredCnp,
    Remarked,
    DataOnDscp(u8),
    DataOnPriority(u8),
    CnpOnDscp(u8),
    Dcbx,
    SmallMtu,
    SharedSourcePort,
    // Storage.
    IoCall,
    CallOverTcp,
    SmallCall,
    UnalignedCall,
    LastCredit,
    SlowCall,
    ItsReply,
    CallWithoutReply,
    RepeatedCall,
    HangUp,
    Knock,
    Refusal,
    TcpStall(crate::observations::Stall),
    ReplyWith(Status),
    // Balance.
    FlowOnBusyLink,
    StragglersFlow,
}

/// Where and when a finding holds, and the frames that show it.
#[derive(Default)]
pub struct Proof {
    pub point: Option<PointId>,
    /// The host at fault.
    pub host: Option<Addr>,
    pub window: Option<Window>,
    pub cost: Option<Nanos>,
    pub flows: Vec<FlowId>,
    pub frames: Vec<(FrameRef, Shows)>,
}

impl Proof {
    /// Widens its interval to hold `window`.
    pub(super) fn span(&mut self, window: Window) {
        self.window = Some(self.window.map_or(window, |own| own.hull(window)));
    }

    pub(super) fn cite(&mut self, frames: impl IntoIterator<Item = FrameRef>, shows: Shows) {
        for frame in frames {
            let is_cited = |(cited, _): &(FrameRef, Shows)| cited.id == frame.id;
            if self.frames.len() < EVIDENCE && !self.frames.iter().any(is_cited) {
                self.frames.push((frame, shows));
            }
        }
    }

    /// Takes the frames, the interval and, if it has none yet, the point from some events.
    pub(super) fn observe(&mut self, point: PointId, events: &Events, shows: Shows) {
        if let Some(window) = events.window() {
            self.span(window);
            self.point.get_or_insert(point);
            self.cite(events.frames.iter().copied(), shows);
        }
    }

    /// Cites the first frame of each flow, for a fault that all their packets have.
    pub(super) fn observe_flows<'a>(&mut self, flows: impl IntoIterator<Item = &'a Flow>, shows: Shows) {
        for flow in flows {
            self.point.get_or_insert(flow.fullest().point);
            self.span(flow.life);
            self.cite([flow.fullest().facts.opening()], shows);
            self.flows.push(flow.id);
        }
    }

    pub(super) fn of_flows<'a>(flows: impl IntoIterator<Item = &'a Flow>, shows: Shows) -> Self {
        let mut proof = Self::default();
        proof.observe_flows(flows, shows);
        proof
    }

    pub(super) fn add_cost(&mut self, time: Nanos) {
        self.cost = Some(self.cost.unwrap_or_default() + time);
    }

    pub(super) fn shows(self, kind: Kind, severity: Severity, confidence: Confidence, claim: impl Into<Claim>) -> Draft {
        Draft { kind, severity, confidence, claim: claim.into(), proof: self, count: 1, period: None }
    }
}

pub struct Draft {
    pub kind: Kind,
    pub severity: Severity,
    pub confidence: Confidence,
    pub claim: Claim,
    pub proof: Proof,
    /// Like episodes that it stands for, and the time from one to the next if that is regular.
    pub count: u64,
    pub period: Option<Nanos>,
}

impl From<TransportFault> for Claim {
    fn from(fault: TransportFault) -> Self {
        Self::Transport(fault)
    }
}

impl From<SettingFault> for Claim {
    fn from(fault: SettingFault) -> Self {
        Self::Setting(fault)
    }
}
