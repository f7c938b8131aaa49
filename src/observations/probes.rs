//! A few PSNs of a direction whose opposite was not seen, by which another point's can be found.

use crate::base::addr::mix;
use crate::base::time::Nanos;
use rocescope_parsers::ids::Psn;
use serde::{Deserialize, Serialize};

/// Keeps the PSNs with the lowest hashes, so that requests and their answers keep the same ones.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Probes(pub thin_vec::ThinVec<(u32, Nanos)>);

impl Probes {
    const KEPT: usize = 32;

    #[inline(never)]
    pub fn offer(&mut self, psn: Psn, time: Nanos) {
        let hash = |psn: u32| mix(psn.into(), 0);
        if let Err(at @ ..Self::KEPT) = self.0.binary_search_by_key(&hash(psn.get()), |(kept, _)| hash(*kept)) {
            self.0.truncate(Self::KEPT - 1);
            // Most directions are paired by the answer to their first.
            self.0.reserve_exact(usize::from(self.0.is_empty()));
            self.0.insert(at, (psn.get(), time));
        }
    }

    pub(super) fn append(&mut self, later: &Self) {
        later.0.iter().for_each(|(psn, time)| self.offer(Psn::new(*psn), *time));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn time_of(&self, psn: u32) -> Option<Nanos> {
        self.0.iter().find(|(kept, _)| *kept == psn).map(|(_, time)| *time)
    }
}
