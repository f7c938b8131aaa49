//! Joins and group-bys in polars: delays per flow and hop, pause totals and storms, culprits, blame and victims.

mod culprits;
mod impact;
mod latency;
mod pauses;
pub mod table;
mod victims;

pub use culprits::CulpritSum;
pub use impact::impact;
pub use latency::HopLatencies;
pub use pauses::{PauseTotal, Pauses};
pub use victims::VictimSum;

use crate::base::time::Nanos;
use crate::episodes::{self, Incident};
use crate::fabric::{Fabric, FlowId};
use crate::model::Blame;
use polars_core::prelude::PolarsResult;

/// An incident, with its episodes summed up.
pub struct Summed {
    pub incident: Incident,
    /// Largest first.
    pub culprits: Vec<CulpritSum>,
    pub blame: Vec<Blame>,
    /// The greatest loss first.
    pub victims: Vec<VictimSum>,
    /// Flows that it touched and whose harm cannot be measured.
    pub undecided: Vec<FlowId>,
}

pub struct Aggregates {
    pub incidents: Vec<Summed>,
    pub hops: HopLatencies,
    pub pauses: Pauses,
}

impl Summed {
    /// The time that its victims lost, in all.
    pub fn lost(&self) -> Nanos {
        self.victims.iter().map(|victim| victim.lost).sum()
    }
}

fn of_incidents(fabric: &Fabric, incidents: Vec<Incident>) -> PolarsResult<Vec<Summed>> {
    let harms = episodes::measure_harm(fabric, &incidents);
    let unsummed =
        |incident| Summed { incident, culprits: Vec::new(), blame: Vec::new(), victims: Vec::new(), undecided: Vec::new() };
    let mut incidents: Vec<Summed> = incidents.into_iter().map(unsummed).collect();
    culprits::add(fabric, &mut incidents)?;
    victims::add(fabric, &mut incidents, &harms)?;
    Ok(incidents)
}

/// Finds the incidents, and sums up what needs none meanwhile.
pub fn sum_up(fabric: &Fabric) -> PolarsResult<Aggregates> {
    let (incidents, (hops, pauses)) =
        rayon::join(|| of_incidents(fabric, episodes::find(fabric)), || (latency::of_hops(fabric), pauses::sum_up(fabric)));
    Ok(Aggregates { incidents: incidents?, hops: hops?, pauses: pauses? })
}
