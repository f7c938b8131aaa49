//! `fabric_loss`: packets were lost and sent again.

use super::{Place, TransportFault, Troubled};
use crate::base::histogram::Histogram;
use crate::base::order::Order;
use crate::base::time::Window;
use crate::fabric::{Fabric, Flow, PointId, Sighting};
use crate::model::{Confidence, Kind, Severity};
use crate::observations::Trouble;
use crate::rules::draft::Proof;
use crate::rules::thresholds::{COMMON_LINK, OVERTAKING, REORDERING_EXPLAINS, SEVERE_LOSS};
use crate::rules::{Draft, Shows};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

pub struct Loss {
    /// Each with its losses, the most first.
    pub places: Vec<(Place, u64)>,
    /// The link that nearly all those places have in common, where they are several.
    pub common_link: Option<PointId>,
    pub resent: u64,
    /// Of those flows' packets.
    pub resent_share: f64,
    pub wasted_bytes: u64,
    pub recovery_times: Histogram,
}

impl Place {
    /// The hop that ends at a sighting.
    pub(super) fn up_to(flow: &Flow, here: &Sighting) -> Self {
        flow.before(here).map_or(Self::Before(here.point), |before| Self::Between(before.point, here.point))
    }

    fn point(self) -> PointId {
        let (Self::Before(point) | Self::Between(_, point) | Self::Through(point) | Self::After(point)) = self;
        point
    }
}

/// A frame that a link corrupts is dropped at its far end, so a tap on that link may or may not have it.
/// Either way the link borders on the place of every loss, whichever way the flows come and go.
fn common_link(places: &[(Place, u64)]) -> Option<PointId> {
    let mut by_link: BTreeMap<PointId, u64> = BTreeMap::new();
    for &(place, losses) in places {
        let before = if let Place::Between(before, _) = place { Some(before) } else { None };
        before.into_iter().chain([place.point()]).for_each(|link| *by_link.entry(link).or_default() += losses);
    }
    let all: u64 = places.iter().map(|(_, losses)| losses).sum();
    let (link, losses) = by_link.into_iter().max_by_key(|(link, losses)| (*losses, *link == places[0].0.point()))?;
    (losses > places[0].1 && losses as f64 >= all as f64 * COMMON_LINK).then_some(link)
}

fn reads(flow: &Flow) -> bool {
    flow.fullest().facts.sent.messages.read > 0
}

/// The hop on which most of a flow's packets vanished: the first point that sees their gaps.
fn place(flow: &Flow, losses: u64) -> Place {
    let (gaps, last) =
        (|seen: &Sighting| seen.count(|trouble| trouble.losses_upstream), &flow.sightings[flow.sightings.len() - 1]);
    let rise = |seen: &&Sighting| gaps(seen).saturating_sub(flow.before(seen).map_or(0, gaps));
    match flow.sightings.iter().rev().max_by_key(rise).filter(|seen| rise(seen) > losses.saturating_sub(gaps(last))) {
        Some(seen) => Place::up_to(flow, seen),
        // The loss of a READ response shows on its request.
        None if reads(flow) => Place::Through(last.point),
        None => Place::After(last.point),
    }
}

fn unconfirmed(troubled: &[Troubled<'_>]) -> Option<Draft> {
    let refuses = |one: &&Troubled<'_>| one.flow.carried().rnr_naks > 0;
    let not_ready: FxHashSet<_> = troubled.iter().filter(refuses).map(|one| (one.flow.key.dst, one.flow.key.src)).collect();
    let unpaired = troubled.iter().filter(|one| one.flow.facts().all(|facts| facts.pairing.is_none()));
    let stray = unpaired.clone().filter(|one| one.trouble.naks.any() && !refuses(one));
    let resent =
        unpaired.filter(|one| one.trouble.unexplained.any() && !not_ready.contains(&(one.flow.key.src, one.flow.key.dst)));
    let naks: u64 = stray.clone().map(|one| one.trouble.naks.count).sum();
    let resends: u64 = resent.clone().map(|one| one.trouble.unexplained.count).sum();
    let mut proof = Proof::default();
    for one in resent.chain(stray) {
        proof.observe(one.point, &one.trouble.unexplained, Shows::Resend);
        proof.observe(one.point, &one.trouble.naks, Shows::SequenceNak);
        proof.flows.push(one.flow.id);
    }
    let confidence = if naks > 0 && resends > 0 { Confidence::Likely } else { Confidence::Possible };
    (naks + resends > 0)
        .then(|| proof.shows(Kind::FabricLoss, Severity::Warning, confidence, TransportFault::UnconfirmedLoss { naks, resends }))
}

fn lost_acks(fabric: &Fabric, troubled: &[Troubled<'_>]) -> Option<Draft> {
    let (mut proof, mut resends) = (Proof::default(), 0);
    let late = troubled.iter().map(|one| (one, &one.trouble.resent_long_after_ack));
    let is_unexplained = |one: &&Troubled<'_>| {
        one.trouble.resent_after_ack.any() && !one.trouble.reordered.any() && super::senders::hasty_resends(fabric, one).is_none()
    };
    let is_sure = late.clone().any(|(_, events)| events.any());
    for (one, events) in late.chain(troubled.iter().filter(is_unexplained).map(|one| (one, &one.trouble.resent_after_ack))) {
        if events.window().is_some_and(|window| !super::was_held(fabric, one.flow, window)) {
            proof.observe(one.point, events, Shows::ResendAfterAck);
            proof.flows.push(one.flow.id);
            resends += events.count;
        }
    }
    let confidence = if is_sure { Confidence::Likely } else { Confidence::Possible };
    (resends > 0).then(|| proof.shows(Kind::FabricLoss, Severity::Warning, confidence, TransportFault::LostAcks { resends }))
}

/// Whether it had losses, and all of them at other times than its late packets.
pub(super) fn lost_apart_from_late_packets(trouble: &Trouble) -> bool {
    // Late packets that came over some time are likely to go on.
    let is_apart = |late: Window| trouble.recoveries.touching(late.widened(late.len() * 4 + OVERTAKING)).is_empty();
    trouble.losses.any() && trouble.reordered.window().is_none_or(is_apart)
}

pub(super) fn finding(fabric: &Fabric, troubled: &[Troubled<'_>]) -> Option<Draft> {
    let has_few_late_packets = |trouble: &Trouble| trouble.reordered.count < trouble.losses.count * REORDERING_EXPLAINS;
    let is_lossy = |trouble: &Trouble| has_few_late_packets(trouble) || lost_apart_from_late_packets(trouble);
    let lossy: Vec<_> = troubled.iter().filter(|one| is_lossy(one.trouble)).collect();
    if lossy.is_empty() {
        return unconfirmed(troubled).or_else(|| lost_acks(fabric, troubled));
    }
    let (mut proof, mut places) = (Proof::default(), BTreeMap::<Place, u64>::new());
    let (mut resent, mut wasted_bytes, mut packets) = (0, 0, 0);
    for one in &lossy {
        *places.entry(place(one.flow, one.trouble.losses.count)).or_default() += one.trouble.losses.count;
        proof.observe(one.point, &one.trouble.losses, Shows::ResendAfterLoss);
        proof.add_cost(one.trouble.recoveries.covered());
        proof.flows.push(one.flow.id);
        let has_no_loss_of_its_own = |flow: &&Flow| flow.trouble().is_none_or(|(_, trouble)| !trouble.losses.any());
        let responses = fabric.flows.reverse_of(one.flow).filter(|_| reads(one.flow)).filter(has_no_loss_of_its_own);
        for flow in [one.flow].into_iter().chain(responses) {
            resent += flow.most(|facts| facts.trouble.as_ref().map_or(0, |trouble| trouble.retransmitted));
            wasted_bytes += flow.most(|facts| facts.trouble.as_ref().map_or(0, |trouble| trouble.wasted_bytes));
            packets += flow.most(|facts| facts.sent.traffic.packets);
        }
    }
    let mut places: Vec<_> = places.into_iter().collect();
    places.order_by(|(_, losses)| std::cmp::Reverse(*losses));
    let common_link = common_link(&places);
    proof.point = common_link.or(Some(places[0].0.point()));
    let resent_share = resent as f64 / packets.max(1) as f64;
    let severity = if resent_share >= SEVERE_LOSS { Severity::Critical } else { Severity::Warning };
    let is_proven = lossy.iter().any(|one| has_few_late_packets(one.trouble) && (one.flow.has_naks || reads(one.flow)));
    let recovery_times = lossy.iter().map(|one| &one.trouble.recovery_times).collect();
    let loss = TransportFault::Loss(Loss { places, common_link, resent, resent_share, wasted_bytes, recovery_times });
    Some(proof.shows(Kind::FabricLoss, severity, if is_proven { Confidence::Proven } else { Confidence::Likely }, loss))
}
