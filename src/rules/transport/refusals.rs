//! The other end said no: `rnr_stall`, `fatal_nak`, `mtu_mismatch`, `connection_rejected` and `slow_accept`.

use super::{TransportFault, Troubled};
use crate::base::frame::Events;
use crate::fabric::Fabric;
use crate::model::{Confidence, Kind, Severity};
use crate::observations::{ObstacleKind, Trouble};
use crate::rules::draft::Proof;
use crate::rules::{Draft, Shows};
use rocescope_parsers::transport::Syndrome;
use std::collections::BTreeMap;

/// The directions that carried some kind of NAK, each at the point that saw most.
fn refusals(fabric: &Fabric, naks: fn(&Trouble) -> &Events) -> impl Iterator<Item = Troubled<'_>> {
    fabric.troubled_flows().filter_map(move |flow| {
        let views = flow.sightings.iter().filter_map(|seen| Some(Troubled { flow, point: seen.point, trouble: seen.trouble()? }));
        views.max_by_key(|one| naks(one.trouble).count).filter(|one| naks(one.trouble).any())
    })
}

fn proof(fabric: &Fabric, all: &[Troubled<'_>], naks: fn(&Trouble) -> &Events, shows: Shows) -> Proof {
    let mut proof = Proof::default();
    for one in all {
        proof.observe(one.point, naks(one.trouble), shows);
        // The flow that the NAKs are about, if it has a row.
        proof.flows.push(fabric.flows.reverse_of(one.flow).filter(|refused| refused.number.is_some()).unwrap_or(one.flow).id);
    }
    proof
}

pub(super) fn rnr_stall(fabric: &Fabric) -> Option<Draft> {
    let all: Vec<_> = refusals(fabric, |trouble| &trouble.rnr_naks).collect();
    let (worst, wait) = (all.iter().max_by_key(|one| one.trouble.rnr_wait)?, all.iter().map(|one| one.trouble.rnr_wait).sum());
    let fault = TransportFault::RnrStall {
        receivers: all.iter().map(|one| one.flow.key.src).collect(),
        naks: all.iter().map(|one| one.trouble.rnr_naks.count).sum(),
        wait,
        longest_timer: all.iter().map(|one| one.trouble.rnr_timer).max()?,
        on_page_faults: fabric
            .flows
            .reverse_trouble(worst.flow)
            .is_some_and(|trouble| trouble.page_faults * 2 > worst.trouble.rnr_naks.count),
    };
    let proof = Proof {
        host: Some(worst.flow.key.src),
        cost: Some(wait),
        ..proof(fabric, &all, |trouble| &trouble.rnr_naks, Shows::RnrNak)
    };
    Some(proof.shows(Kind::RnrStall, Severity::Warning, Confidence::Proven, fault))
}

/// The two ends' packet sizes, if they differ and a NAK says "invalid request".
fn differing_sizes(fabric: &Fabric, refusal: &Troubled<'_>) -> Option<TransportFault> {
    const INVALID_REQUEST: u8 = 0x61;
    let (responder, requester) = (refusal.flow.key.src, refusal.flow.key.dst);
    let refused = fabric.flows.reverse_of(refusal.flow).filter(|_| refusal.trouble.fatal_syndrome & 0x7f == INVALID_REQUEST)?;
    let own =
        fabric.flows.between(responder, requester).iter().filter(|flow| flow.has_data).find_map(crate::fabric::Flow::path_mtu)?;
    let oversized = || Some(refused.fullest().facts.sent.largest_payload).filter(|largest| *largest > own);
    let sent = refused.path_mtu().filter(|mtu| *mtu != own).or_else(oversized)?;
    let has_taken_that_size = refused.facts().any(|facts| facts.sent.largest_acked >= Some(sent));
    (!has_taken_that_size).then_some(TransportFault::MtuMismatch { requester, sent, responder, own })
}

fn mtu_mismatch(fabric: &Fabric, all: &[Troubled<'_>]) -> Option<Draft> {
    let (fault, shows) = (differing_sizes(fabric, all.first()?)?, Shows::FatalNak(Syndrome(all[0].trouble.fatal_syndrome)));
    Some(proof(fabric, all, |trouble| &trouble.fatal_naks, shows).shows(
        Kind::MtuMismatch,
        Severity::Critical,
        Confidence::Likely,
        fault,
    ))
}

pub(super) fn never_accepted(fabric: &Fabric) -> Option<Draft> {
    let (mut proof, mut fault) = (Proof::default(), None);
    for (point, obstacle) in super::silence::obstacles(fabric) {
        let ObstacleKind::NeverAccepted { port } = obstacle.kind else { continue };
        proof.observe(point, &obstacle.events, Shows::CmRequest);
        proof.host.get_or_insert(obstacle.to);
        fault.get_or_insert(TransportFault::NeverAccepted { from: obstacle.from, to: obstacle.to, port });
    }
    Some(proof.shows(Kind::SlowAccept, Severity::Critical, Confidence::Proven, fault?))
}

pub(super) fn fatal_naks(fabric: &Fabric) -> Vec<Draft> {
    let (by_size, others): (Vec<_>, Vec<_>) =
        refusals(fabric, |trouble| &trouble.fatal_naks).partition(|one| differing_sizes(fabric, one).is_some());
    let mut by_code: BTreeMap<u8, Vec<Troubled<'_>>> = BTreeMap::new();
    others.into_iter().for_each(|one| by_code.entry(one.trouble.fatal_syndrome & 0x7f).or_default().push(one));
    let finding = |(code, all): (u8, Vec<Troubled<'_>>)| {
        let (key, syndrome) = (all[0].flow.key, Syndrome(code));
        let fault = TransportFault::FatalNak { responder: key.src, requester: key.dst, syndrome, queue_pairs: all.len() };
        let proof =
            Proof { host: Some(key.src), ..proof(fabric, &all, |trouble| &trouble.fatal_naks, Shows::FatalNak(syndrome)) };
        proof.shows(Kind::FatalNak, Severity::Critical, Confidence::Proven, fault)
    };
    by_code.into_iter().map(finding).chain(mtu_mismatch(fabric, &by_size)).collect()
}

pub(super) fn rejections(fabric: &Fabric) -> Vec<Draft> {
    let mut by_reason: BTreeMap<u16, Draft> = BTreeMap::new();
    for (point, obstacle) in super::silence::obstacles(fabric) {
        let ObstacleKind::Rejected { reason, port } = obstacle.kind else { continue };
        let draft = by_reason.entry(reason).or_insert_with(|| {
            let fault = TransportFault::Rejected { from: obstacle.from, to: obstacle.to, port, reason };
            Proof { host: Some(obstacle.to), ..Proof::default() }.shows(
                Kind::ConnectionRejected,
                Severity::Critical,
                Confidence::Proven,
                fault,
            )
        });
        draft.proof.observe(point, &obstacle.events, Shows::CmReject);
    }
    by_reason.into_values().collect()
}
