//! Who sent over an episode's root, and which of them are its culprits.

use super::thresholds::{CULPRIT_FAIR_SHARE, CULPRIT_LINK_SHARE, SHORTEST_BASELINE, SMALLEST_CULPRIT, UNBLAMED_SHARE};
use crate::base::frame::FrameRef;
use crate::base::time::{Nanos, Window};
use crate::fabric::{Fabric, FlowId, Queue, QueueId};
use std::collections::BTreeMap;

/// What shares were counted from, the best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Basis {
    Packets,
    /// The scan's counts for the spells at line rate that the episode fills most of.
    Spells,
    Bins,
    /// The packets of the part that was kept.
    SomePackets,
}

/// What one flow sent.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub flow: FlowId,
    pub wire: f64,
    pub is_marked: bool,
    pub first: Option<FrameRef>,
}

#[derive(Debug)]
pub struct Shares {
    /// The culprits first, and the largest first.
    pub flows: Vec<Share>,
    pub culprits: usize,
    /// All wire bytes on the link.
    pub total: f64,
    pub basis: Basis,
}

/// How many of some amounts, largest first, are culprits'. However many light flows there are, they do not
/// lower the bar, since it is set by the flow that a typical byte belongs to.
pub(super) fn count_culprits(amounts: &[f64]) -> usize {
    let (total, mut culprits): (f64, _) = (amounts.iter().sum(), 0);
    loop {
        let rest = &amounts[culprits..];
        let unblamed: f64 = rest.iter().sum();
        if unblamed <= total * UNBLAMED_SHARE {
            return culprits;
        }
        let typical = rest.iter().map(|amount| amount * amount).sum::<f64>() / unblamed;
        let bar = (typical * CULPRIT_FAIR_SHARE).min(total * CULPRIT_LINK_SHARE).max(amounts[0] * SMALLEST_CULPRIT);
        match rest.partition_point(|amount| *amount >= bar) {
            0 => return culprits,
            more => culprits += more,
        }
    }
}

fn add_up(parts: impl Iterator<Item = Share>) -> Vec<Share> {
    let mut by_flow: BTreeMap<FlowId, Share> = BTreeMap::new();
    for part in parts.filter(|part| part.wire > 0.0) {
        let sum = by_flow.entry(part.flow).or_insert(Share { wire: 0.0, ..part });
        (sum.wire, sum.is_marked) = (sum.wire + part.wire, sum.is_marked || part.is_marked);
    }
    let mut shares: Vec<Share> = by_flow.into_values().collect();
    shares.sort_by(|a, b| b.wire.total_cmp(&a.wire));
    shares
}

impl Shares {
    fn new(parts: impl Iterator<Item = Share>, total: f64, basis: Basis) -> Self {
        let flows = add_up(parts);
        let amounts: Vec<f64> = flows.iter().map(|share| share.wire).collect();
        Self { culprits: count_culprits(&amounts), total: total.max(amounts.iter().sum()), flows, basis }
    }

    fn from_packets(queue: Queue<'_>, parts: &[Window], whole: Window) -> Self {
        let (point, kept) = (queue.point(), parts.iter().map(|part| part.len()).sum());
        let (scale, basis) =
            if parts == [whole] { (1.0, Basis::Packets) } else { (whole.len().share_of(kept), Basis::SomePackets) };
        let packets = parts.iter().flat_map(|part| point.log.packets_in(*part));
        let shares = packets.filter(|packet| packet.kind.is_data() && queue.has_lane(packet.lane.into())).map(|packet| Share {
            flow: point.sightings[packet.flow as usize].flow,
            wire: f64::from(packet.wire) * scale,
            is_marked: packet.ce(),
            first: Some(packet.frame()),
        });
        Self::new(shares, parts.iter().map(|part| queue.direction().wire_in(*part)).sum::<f64>() * scale, basis)
    }

    fn from_spells(fabric: &Fabric, queue: Queue<'_>, window: Window) -> Option<Self> {
        let (point, spells) = (queue.point(), window.slice(&queue.direction().facts().spells, |spell| spell.window));
        let spells = spells.iter().filter(|spell| spell.window.share_in(window) >= 0.5);
        if spells.clone().map(|spell| spell.window.cut_to(window).len()).sum::<Nanos>() * 2 < window.len() {
            return None;
        }
        let shares =
            spells.clone().flat_map(|spell| spell.shares.iter().map(move |share| (spell.window.share_in(window), share)));
        let shares = shares.filter_map(|(part, share)| {
            let id = point.sightings[share.flow as usize];
            let own = Share { flow: id.flow, wire: share.wire as f64 * part, is_marked: share.ce > 0, first: Some(share.first) };
            (fabric.flows.sighting(id).queue == queue.id).then_some(own)
        });
        Some(Self::new(shares, spells.map(|spell| spell.wire as f64 * spell.window.share_in(window)).sum(), Basis::Spells))
    }

    fn estimates<'a>(fabric: &'a Fabric, queue: Queue<'a>, window: Window) -> impl Iterator<Item = Share> + 'a {
        queue.flows().filter(move |(flow, _)| flow.has_data && flow.life.touches(window)).map(move |(flow, sighting)| {
            let history = fabric.history(sighting);
            let is_marked = history.sum(window, |load| load.ce.into()) > 0.0;
            Share { flow: flow.id, wire: history.sum(window, |load| load.wire as f64), is_marked, first: None }
        })
    }

    fn from_bins(fabric: &Fabric, queue: Queue<'_>, window: Window) -> Option<Self> {
        let resolved = queue.flows().all(|(flow, sighting)| !flow.has_data || fabric.history(sighting).resolves(window));
        resolved.then(|| Self::new(Self::estimates(fabric, queue, window), queue.direction().wire_in(window), Basis::Bins))
    }

    /// `None` if nothing that was kept is fine enough to tell.
    pub(super) fn of(fabric: &Fabric, queue: Queue<'_>, window: Window) -> Option<Self> {
        let kept: Vec<Window> = queue.point().log.covered().within(window).collect();
        if kept == [window] {
            return Some(Self::from_packets(queue, &kept, window));
        }
        let kept_enough = kept.iter().map(|part| part.len()).sum::<Nanos>() >= SHORTEST_BASELINE;
        Self::from_spells(fabric, queue, window)
            .or_else(|| Self::from_bins(fabric, queue, window))
            .or_else(|| kept_enough.then(|| Self::from_packets(queue, &kept, window)))
    }

    /// A cycle is closed by the flows that take more than one of its links.
    pub(super) fn of_cycle(fabric: &Fabric, cycle: &[QueueId], window: Window) -> Self {
        let parts: Vec<Share> = cycle.iter().flat_map(|queue| Self::estimates(fabric, fabric.queue(*queue), window)).collect();
        let mut links: BTreeMap<FlowId, usize> = BTreeMap::new();
        parts.iter().filter(|part| part.wire > 0.0).for_each(|part| *links.entry(part.flow).or_default() += 1);
        // A flow's packets may all be stuck before its second link.
        let stuck = cycle.iter().flat_map(|queue| fabric.queue(*queue).stays_in(window));
        for stay in stuck.filter(|stay| stay.kind.is_data() && cycle.contains(&stay.from)) {
            links.entry(stay.flow).and_modify(|links| *links += 1);
        }
        let total = cycle.iter().map(|queue| fabric.queue(*queue).direction().wire_in(window)).sum();
        let mut shares = Self::new(parts.into_iter(), total, Basis::Bins);
        shares.flows.sort_by_key(|share| links[&share.flow] < 2);
        shares.culprits = shares.flows.partition_point(|share| links[&share.flow] > 1);
        shares
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn one_heavy_sender_does_not_excuse_the_many_that_fill_the_other_half() {
        let amounts: Vec<f64> = [500.0].into_iter().chain([10.0; 50]).collect();
        assert_eq!(count_culprits(&amounts), 51);
    }

    proptest! {
        #[test]
        fn light_flows_never_become_culprits_by_their_number(heavy in 2..64usize, light in 0..20_000usize) {
            let amounts: Vec<f64> = std::iter::repeat_n(1e6, heavy).chain(std::iter::repeat_n(4e3, light)).collect();
            prop_assert_eq!(count_culprits(&amounts), heavy);
        }
    }
}
