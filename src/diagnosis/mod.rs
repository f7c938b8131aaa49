//! Runs the stages from episodes to words, and ranks the findings.

mod findings;
mod roles;
mod timeline;

use crate::aggregate::{self, Aggregates, Summed};
use crate::base::ids::IdVec;
use crate::base::order::Order;
use crate::fabric::{Fabric, FlowId};
use crate::measure::Measurements;
use crate::model::{Finding, Kind, Role, Rounds};
use crate::observations::ProtocolId;
use crate::rules::storage::{self, MountStudy};
use crate::rules::{self, Claim, Draft};
use polars_core::prelude::PolarsResult;
use std::cmp::Reverse;

pub struct Diagnosis<'a> {
    /// Worst first.
    pub findings: Vec<Finding>,
    pub sums: Aggregates,
    pub measured: Measurements,
    pub roles: IdVec<FlowId, Role>,
    pub mounts: Vec<MountStudy<'a>>,
    pub rounds: Option<Rounds>,
    /// For each finding, the index of its incident.
    incident_of: Vec<Option<usize>>,
}

impl<'a> Diagnosis<'a> {
    pub fn of(fabric: &'a Fabric) -> PolarsResult<Self> {
        let (sums, (mounts, measured)) =
            rayon::join(|| aggregate::sum_up(fabric), || (storage::study(fabric), Measurements::of(fabric)));
        let sums = sums?;
        let (mut drafts, rounds) = rules::apply(fabric, &sums.incidents, &mounts, &measured);
        let incident = |draft: &Draft| if let Claim::Congestion(claim) = &draft.claim { Some(claim.incident) } else { None };
        drafts.order_by(|draft| {
            let lost = incident(draft).map(|at| sums.incidents[at].lost()).unwrap_or_default();
            // Congestion comes before what it brings about, and is ranked by harm whatever its kind.
            let group = draft.kind.max(Kind::Backpressure);
            (draft.severity, group, Reverse(lost + draft.proof.cost.unwrap_or_default()), draft.kind, draft.proof.window)
        });
        let mut roles =
            roles::roles(fabric, drafts.iter().filter_map(|draft| Some((draft.severity, &sums.incidents[incident(draft)?]))));
        for flow in drafts.iter().filter(|draft| draft.kind == Kind::Slowdown).flat_map(|draft| &draft.proof.flows) {
            roles[*flow] = roles[*flow].max(Role::Unknown);
        }
        let findings =
            (1..).zip(&drafts).map(|(id, draft)| findings::finding(fabric, &sums.incidents, &measured, draft, id)).collect();
        Ok(Self { findings, incident_of: drafts.iter().map(incident).collect(), sums, measured, roles, mounts, rounds })
    }

    pub fn nfs_mounts(&self) -> impl Iterator<Item = &MountStudy<'a>> {
        self.mounts.iter().filter(|study| study.facts.mount.protocol == ProtocolId::Nfs && !study.facts.is_probe())
    }

    pub fn first(&self, kind: Kind) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.kind == kind)
    }

    /// Worst first, each with its finding.
    pub fn incidents(&self) -> impl Iterator<Item = (&Finding, &Summed)> + Clone {
        self.findings.iter().zip(&self.incident_of).filter_map(|(finding, at)| Some((finding, &self.sums.incidents[(*at)?])))
    }
}
