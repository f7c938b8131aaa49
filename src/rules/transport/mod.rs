//! Faults of the RDMA transport. One cause gives one finding, however many flows show it.

mod addresses;
mod capture_loss;
mod icrc;
mod loss;
mod outage;
mod refusals;
mod reordering;
mod senders;
mod silence;

pub use addresses::{Misdirected, WrongMac};
pub use capture_loss::{CaptureLoss, LossRecord, took_another_path};
pub use loss::Loss;
pub use outage::Outage;
pub use silence::Hint;

use super::Draft;
use crate::base::addr::Addr;
use crate::base::time::Nanos;
use crate::fabric::{Fabric, Flow, PointId};
use crate::observations::Trouble;
use rocescope_parsers::transport::Syndrome;
use std::collections::BTreeSet;

/// Where on a path packets vanished or were damaged.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Before(PointId),
    Between(PointId, PointId),
    Through(PointId),
    After(PointId),
}

/// The flows that each concerns are in its proof.
pub enum TransportFault {
    Loss(Loss),
    /// The NAKs or the resends are in a direction that was not captured or not paired.
    UnconfirmedLoss {
        naks: u64,
        resends: u64,
    },
    Reordering {
        packets: u64,
        resent: u64,
    },
    BadIcrc {
        packets: u64,
        place: Place,
    },
    CaptureLoss(CaptureLoss),
    RnrStall {
        receivers: BTreeSet<Addr>,
        naks: u64,
        wait: Nanos,
        longest_timer: Nanos,
        /// The refused packets need no receive buffer.
        on_page_faults: bool,
    },
    Outage(Outage),
    /// The capture ends before retries could show that the peer is gone.
    Overdue {
        wait: Nanos,
    },
    EarlyTimeout {
        retries: u64,
        wasted_bytes: u64,
    },
    LostAcks {
        resends: u64,
    },
    Stalled {
        packets: u64,
        wait: Nanos,
        was_asked: bool,
    },
    PsnReuse {
        sender: Addr,
    },
    WrongMac {
        src: Addr,
        dst: Addr,
        to: Misdirected,
    },
    ArpUnanswered {
        pairs: BTreeSet<(Addr, Addr)>,
    },
    NeverAccepted {
        from: Addr,
        to: Addr,
        port: u16,
    },
    /// The sizes of each end's full packets.
    MtuMismatch {
        requester: Addr,
        sent: u16,
        responder: Addr,
        own: u16,
    },
    FatalNak {
        responder: Addr,
        requester: Addr,
        syndrome: Syndrome,
        queue_pairs: usize,
    },
    Rejected {
        from: Addr,
        to: Addr,
        port: Option<u16>,
        reason: u16,
    },
    BlackHole {
        passes: u16,
        vanishes: u16,
        retries: u64,
        hints: Vec<Hint>,
    },
    NoResponse {
        pairs: BTreeSet<(Addr, Addr)>,
        retries: u64,
        worked_before: bool,
        hints: Vec<Hint>,
    },
}

/// A flow with something wrong, as one of its points saw it.
#[derive(Clone, Copy)]
struct Troubled<'a> {
    flow: &'a Flow,
    point: PointId,
    trouble: &'a Trouble,
}

/// Whether a fatal NAK ended the flow.
fn was_refused(fabric: &Fabric, flow: &Flow) -> bool {
    fabric.flows.reverse_trouble(flow).is_some_and(|trouble| trouble.fatal_naks.any())
}

/// Whether pauses stopped the flow or its answers for a good part of `window`.
fn was_held(fabric: &Fabric, flow: &Flow, window: crate::base::time::Window) -> bool {
    let mut both_ways =
        flow.sightings.iter().chain(fabric.flows.reverse_of(flow).into_iter().flat_map(|reverse| &reverse.sightings));
    both_ways.any(|seen| {
        let queue = fabric.queue(seen.queue);
        // Without pause frames a hold is told from silence, which a dead path brings too.
        !queue.is_inferred() && queue.held.touching(window).iter().map(|span| span.covered).sum::<Nanos>() * 4 > window.len()
    })
}

/// Whether answers went on after `time` on a link that the flow itself does not take, as on a bond.
fn is_answered_elsewhere(fabric: &Fabric, flow: &Flow, time: Nanos) -> bool {
    let mut answers = fabric.flows.reverse_of(flow).into_iter().flat_map(Flow::tracked);
    answers.any(|seen| {
        seen.facts.pairing.is_none() && flow.at(seen.point).is_none() && seen.facts.answers.acks > 0 && seen.facts.last >= time
    })
}

/// Whether a point is known to lack packets, so that it may lack an answer too.
fn misses_packets(fabric: &Fabric, point: PointId) -> bool {
    let (point, missed) = (&fabric.points[point], |id: &_| fabric.flows.sighting(*id).count(|trouble| trouble.missed.count) > 0);
    point.quality.mirror_lost.any() || point.quality.dropped > Some(0) || point.sightings.iter().any(missed)
}

pub(super) fn findings(fabric: &Fabric) -> Vec<Draft> {
    let troubled =
        fabric.troubled_flows().filter_map(|flow| flow.trouble().map(|(point, trouble)| Troubled { flow, point, trouble }));
    let troubled: Vec<Troubled<'_>> = troubled.collect();
    let waiting = senders::left_waiting(fabric, &troubled);
    let mut drafts = silence::findings(fabric, &troubled, &waiting);
    drafts.extend(refusals::fatal_naks(fabric));
    drafts.extend(refusals::rnr_stall(fabric));
    drafts.extend(refusals::rejections(fabric));
    drafts.extend(refusals::never_accepted(fabric));
    drafts.extend(senders::early_timeout(fabric, &troubled));
    drafts.extend(senders::stalled(fabric, &waiting));
    drafts.extend(senders::psn_reuse(&troubled));
    let (outages, explained) = outage::findings(fabric, &troubled);
    drafts.extend(outages);
    let has_own_finding = |one: &Troubled<'_>| {
        one.trouble.psn_reuse.any() || explained.get(&one.flow.id).is_some_and(|losses| *losses >= one.trouble.losses.count)
    };
    let troubled: Vec<Troubled<'_>> = troubled.into_iter().filter(|one| !has_own_finding(one)).collect();
    drafts.extend(loss::finding(fabric, &troubled));
    drafts.extend(reordering::finding(&troubled));
    drafts.extend(icrc::finding(fabric));
    drafts.extend(capture_loss::finding(fabric));
    drafts
}
