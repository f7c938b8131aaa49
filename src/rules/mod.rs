//! Observations and incidents to findings, as typed values, one rule a file. A rule writes no prose.

pub mod balance;
pub mod congestion;
mod draft;
pub mod remedy;
pub mod settings;
pub mod slowdown;
pub mod storage;
pub mod switches;
pub mod thresholds;
pub mod transport;

pub use draft::{Claim, Draft, Shows};

use crate::aggregate::Summed;
use crate::fabric::Fabric;
use crate::measure::Measurements;
use crate::model::{Rounds, Severity};
use storage::MountStudy;

/// A pause that only silence shows was none if the senders went on retrying, and found the path dead.
fn is_silence_of_an_outage(fabric: &Fabric, incidents: &[Summed], draft: &Draft, transport: &[Draft]) -> bool {
    let Claim::Congestion(claim) = &draft.claim else { return false };
    let incident = &incidents[claim.incident].incident;
    let mut outages =
        transport.iter().filter(|other| other.kind == crate::model::Kind::PathOutage).filter_map(|outage| outage.proof.window);
    let explains = |outage| incident.windows.covered_in(outage) * 2 > incident.windows.total();
    !draft.kind.is_queue() && incident.root(fabric).is_inferred() && outages.any(explains)
}

/// All findings in no order, and the rounds of a collective if there is one.
pub fn apply(
    fabric: &Fabric,
    incidents: &[Summed],
    mounts: &[MountStudy<'_>],
    measured: &Measurements,
) -> (Vec<Draft>, Option<Rounds>) {
    let of_incidents = || {
        let (mut drafts, settings) =
            rayon::join(|| congestion::findings(fabric, incidents), || settings::findings(fabric, incidents, measured));
        for draft in &mut drafts {
            if let Claim::Congestion(claim) = &mut draft.claim {
                let incident = &incidents[claim.incident].incident;
                let remedy = || remedy::of(fabric, incident, measured.marking.get(&incident.tree.root()), &settings);
                claim.remedy = (draft.severity != Severity::Info).then(remedy).flatten();
            }
        }
        drafts.extend(slowdown::finding(fabric, incidents));
        drafts.extend(settings);
        drafts.extend(balance::idle_members(fabric));
        drafts.extend(balance::path_imbalance(fabric, incidents.iter().map(|summed| &summed.incident)));
        drafts
    };
    let others = || (transport::findings(fabric), storage::findings(fabric, mounts), balance::stragglers(fabric));
    let (mut drafts, (transport, storage, (rounds, straggler))) = rayon::join(of_incidents, others);
    drafts.retain(|draft| !is_silence_of_an_outage(fabric, incidents, draft, &transport));
    drafts.extend(transport.into_iter().chain(storage).chain(straggler).chain(switches::findings(fabric)));
    (drafts, rounds)
}
