//! When each link direction ran at line rate.
//!
//! The scan finds that on packets, once it knows the speed. For the time before, and for a speed that is
//! given later, the kept packets are scanned again, and time bins must do for the rest.

use super::{Direction, Fabric, Point};
use crate::base::index;
use crate::base::intervals::Intervals;
use crate::base::order::Order;
use crate::base::rate::BitRate;
use crate::base::series::Bin;
use crate::base::time::{Nanos, Window};
use crate::observations::{FULL_SHARE, FullSpell, SHORTEST_SPELL, SPELL_SLACK};
use crate::track;
use rayon::prelude::*;

/// A direction that carries this much more than its speed is several links in one mirror.
const IMPOSSIBLE: f64 = 1.25;
/// A frame or two may fall into the wrong bin.
const STRADDLING_BYTES: u64 = 10_000;

impl Point {
    /// The part of the capture in which the scan did not look for spells at `speed`.
    pub fn unscanned(&self, speed: Option<BitRate>) -> Option<Window> {
        let until = if self.scan.speed == speed { self.scan.since } else { Nanos::LATEST };
        Some(self.window?.cut_to(Window::new(Nanos::EARLIEST, until))).filter(|window| window.len() > Nanos::ZERO)
    }
}

fn is_one_link(bins: &[Bin], speed: BitRate) -> bool {
    let carried = |bin: &Bin| speed.time_for(bin.load.wire);
    let excess =
        |bin: &Bin| (carried(bin) - bin.window.len().scaled(IMPOSSIBLE) - speed.time_for(STRADDLING_BYTES)).max(Nanos::ZERO);
    bins.iter().map(excess).sum::<Nanos>() * 10 < bins.iter().map(carried).sum()
}

/// The stretches over which the bins add up to a full link.
fn full_by_bins(bins: &[Bin], speed: BitRate) -> Vec<Window> {
    let mut spells = Vec::new();
    // The spell so far, and the wire time by which the traffic since its end has fallen short.
    let (mut spell, mut deficit, mut clock): (Option<Window>, _, _) = (None, Nanos::ZERO, Nanos::EARLIEST);
    for bin in bins {
        deficit += (bin.window.start - clock).min(SPELL_SLACK * 2);
        if deficit > SPELL_SLACK {
            spells.extend(spell.take());
            deficit = Nanos::ZERO;
        }
        deficit += bin.window.len().scaled(FULL_SHARE) - speed.time_for(bin.load.wire);
        if deficit <= Nanos::ZERO {
            spell = Some(spell.map_or(bin.window, |spell| spell.hull(bin.window)));
        }
        (deficit, clock) = (if spell.is_some() { deficit.max(Nanos::ZERO) } else { Nanos::ZERO }, bin.window.end);
    }
    spells.extend(spell);
    spells.retain(|spell| spell.len() >= SHORTEST_SPELL);
    spells
}

/// `spells` are those that the scan found on it.
fn spells_of((direction, mut spells): (Direction<'_>, Vec<FullSpell>)) -> Option<(Intervals, Vec<FullSpell>)> {
    let point = direction.point();
    let speed = direction.speed.filter(|speed| !point.is_sampled() && is_one_link(&direction.bins, *speed))?;
    spells.retain(|_| point.scan.speed == Some(speed));
    let mut by_bins: Vec<Window> = Vec::new();
    if let Some(unscanned) = point.unscanned(Some(speed)) {
        let packets = direction.packets_in(unscanned);
        spells.extend(track::spells_among(packets, index(*direction.lane_ids.first()?), speed));
        let rough = full_by_bins(unscanned.slice(&direction.bins, |bin| bin.window), speed);
        by_bins.extend(rough.into_iter().flat_map(|spell| point.log.covered().gaps_in(spell.cut_to(unscanned))));
    }
    spells.order_by(|spell| spell.window);
    Some((Intervals::joined(spells.iter().map(|spell| spell.window).chain(by_bins), SPELL_SLACK / 4), spells))
}

pub(super) fn find(fabric: &mut Fabric) {
    let mut scanned: Vec<Vec<FullSpell>> = Vec::new();
    for direction in fabric.directions.iter() {
        let is_own = |spell: &mut FullSpell| direction.lane_ids.binary_search(&(spell.lane as usize)).is_ok();
        scanned.push(fabric.points[direction.point_id].scan.list.extract_if(.., is_own).collect());
    }
    let found: Vec<_> = fabric.directions().zip(scanned).collect::<Vec<_>>().into_par_iter().map(spells_of).collect();
    for (direction, found) in fabric.directions.iter_mut().zip(found) {
        (direction.full, direction.spells) = found.unwrap_or_default();
    }
    fabric.points.iter_mut().for_each(|point| point.scan.list = Vec::new());
}
