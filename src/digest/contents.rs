//! What a digest holds, as its first frame says, and how much of that a run has room for.

use crate::base::budgets::Budgets;
use crate::base::intervals::Intervals;
use crate::base::time::{Nanos, Window};
use crate::base::{fair_share, keep_heaviest};
use crate::observations::Detail;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use strum::IntoEnumIterator;

/// The room for packet records in one run, in units of `Budgets::digest_detail`.
const PACKET_UNITS: usize = 6;

/// A frame with every packet of one point for some time.
#[derive(Serialize, Deserialize)]
pub(super) struct Stretch {
    /// Index among the digest's points.
    pub point: usize,
    pub window: Window,
    /// How bad the worst episode near it is.
    pub weight: Nanos,
    pub packets: u32,
    pub bytes: u64,
    #[serde(skip)]
    pub is_wanted: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Contents {
    /// For each point, how much it has of each kind. Those go by name, so that a later version can add one.
    pub amounts: Vec<BTreeMap<String, u32>>,
    pub stretches: Vec<Stretch>,
    /// Of queue pairs, at all its points.
    pub directions: usize,
}

impl Contents {
    /// For a digest that does not say: it may take a whole share of everything.
    pub fn unknown() -> Self {
        Self { amounts: vec![Detail::iter().map(|detail| (detail.as_ref().into(), u32::MAX)).collect()], ..Self::default() }
    }
}

/// Wants the stretches around the run's worst episodes, then what other points saw meanwhile, then the smallest digests whole.
fn choose_stretches(digests: &mut [Contents], room: usize) {
    let all = digests.iter().flat_map(|digest| &digest.stretches);
    let episodes: Intervals = all.filter(|stretch| stretch.weight > Nanos::ZERO).map(|stretch| stretch.window).collect();
    let mut ranked = Vec::new();
    for digest in digests {
        let size: u64 = digest.stretches.iter().map(|stretch| u64::from(stretch.packets)).sum();
        let rank = |stretch: &Stretch| (stretch.weight, episodes.touches(stretch.window), Reverse(size));
        ranked.extend(digest.stretches.iter_mut().map(|stretch| (rank(stretch), stretch)));
    }
    keep_heaviest(&mut ranked, room, |(rank, _)| *rank, |(_, stretch)| stretch.packets as usize);
    ranked.into_iter().for_each(|(_, stretch)| stretch.is_wanted = true);
}

/// The facts of very many queue pairs take up to half of the detail's room.
fn unit(directions: usize, budgets: &Budgets) -> usize {
    let whole = budgets.digest_detail;
    (whole * whole / directions.max(1)).clamp(whole / 2, whole)
}

/// Marks the stretches that are wanted, and returns each point's room for the other detail.
pub(super) fn choose(digests: &mut [Contents], budgets: &Budgets) -> Vec<(Detail, usize)> {
    let unit = unit(digests.iter().map(|digest| digest.directions).fold(0, usize::saturating_add), budgets);
    choose_stretches(digests, unit * PACKET_UNITS);
    let room_for = |detail: Detail| {
        let points = digests.iter().flat_map(|digest| &digest.amounts);
        let amounts = points.map(|amounts| amounts.get(detail.as_ref()).map_or(0, |amount| *amount as usize)).collect();
        (detail, fair_share(amounts, unit * detail.units()))
    };
    Detail::iter().map(room_for).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_room_for_detail_shrinks_only_beyond_a_million_directions_and_to_half_at_most() {
        let units = [0, 1 << 20, 5 << 18, 2 << 20, usize::MAX].map(|directions| unit(directions, &Budgets::default()));
        assert_eq!(units, [1 << 20, 1 << 20, (4 << 20) / 5, 1 << 19, 1 << 19]);
    }
}
