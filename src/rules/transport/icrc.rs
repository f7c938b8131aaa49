//! `bad_icrc`: packets were corrupted in the fabric, as opposed to rewritten by the mirror.

use super::{Place, TransportFault};
use crate::base::ids::IdVec;
use crate::fabric::{Fabric, Point, PointId, Sighting};
use crate::model::{Confidence, Kind, Severity};
use crate::rules::draft::Proof;
use crate::rules::thresholds::REWRITTEN_SHARE;
use crate::rules::{Draft, Shows};

fn bad(sighting: &Sighting) -> u64 {
    sighting.count(|trouble| trouble.bad_icrc.count)
}

fn is_rewritten<'a>(sightings: impl IntoIterator<Item = &'a Sighting>) -> bool {
    let (bad, checked) = sightings.into_iter().fold((0, 0), |sums, seen| (sums.0 + bad(seen), sums.1 + seen.facts.icrc_checked));
    bad as f64 > checked as f64 * REWRITTEN_SHARE
}

pub(super) fn finding(fabric: &Fabric) -> Option<Draft> {
    fabric.troubled_flows().flat_map(|flow| &flow.sightings).find(|seen| bad(seen) > 0)?;
    let rewrites = |point: &Point| is_rewritten(point.sightings.iter().map(|id| fabric.flows.sighting(*id)));
    let rewriting: IdVec<PointId, bool> = fabric.points.iter().map(rewrites).collect();
    let (mut proof, mut packets, mut place, mut any_resent) = (Proof::default(), 0, None, false);
    for flow in fabric.flows.iter() {
        let damaged = flow.sightings.iter().find(|seen| bad(seen) > 0 && !rewriting[seen.point]);
        let Some((sighting, trouble)) = damaged.and_then(|seen| Some((seen, seen.trouble()?))) else { continue };
        // A receiver drops a corrupt packet. If it took them all, only the copies were changed.
        let resent = trouble.retransmitted > 0 || flow.has_naks;
        let accepted = sighting.facts.sent.largest_acked.is_some() && bad(sighting) > 3 && trouble.stuck.is_none();
        if resent || !(is_rewritten([sighting]) || accepted) {
            place.get_or_insert(Place::up_to(flow, sighting));
            (packets, any_resent) = (packets + bad(sighting), any_resent || resent);
            proof.observe(sighting.point, &trouble.bad_icrc, Shows::WrongIcrc);
            proof.flows.push(flow.id);
        }
    }
    let (severity, confidence) =
        if any_resent { (Severity::Critical, Confidence::Proven) } else { (Severity::Warning, Confidence::Likely) };
    Some(proof.shows(Kind::BadIcrc, severity, confidence, TransportFault::BadIcrc { packets, place: place? }))
}
