//! `straggler`: the host that holds back each round of a collective.

use super::collectives::{self, Rank};
use super::rounds::{self, Behind, Sign, Stretch};
use crate::base::addr::Addr;
use crate::base::intervals::Intervals;
use crate::base::median;
use crate::base::time::Nanos;
use crate::fabric::Fabric;
use crate::model::{Confidence, Kind, Rounds, Severity};
use crate::rules::draft::Proof;
use crate::rules::{Claim, Draft, Shows};
use std::collections::BTreeMap;

pub struct Straggler {
    pub host: Addr,
    pub hosts: usize,
    /// What it adds to each round.
    pub excess: Nanos,
    pub round: Nanos,
    pub sign: Sign,
    /// Its flows were paused, throttled or resent for long enough to explain that.
    pub is_held_by_network: bool,
}

fn finding(fabric: &Fabric, ranks: &[Rank<'_>], stretches: &[(&Stretch, Behind)]) -> Option<Draft> {
    let (_, typical) = median(stretches.iter().enumerate().map(|(at, (_, behind))| (behind.excess, at)))?;
    let (Stretch { round, .. }, Behind { rank, excess, sign }) = stretches[typical];
    let (rank, rounds) = (&ranks[rank], stretches.iter().map(|(stretch, _)| stretch.rounds as i64).sum::<i64>());
    let windows: Intervals = stretches.iter().map(|(stretch, _)| stretch.window).collect();
    let queues = rank.flows.iter().flat_map(|flow| &flow.sightings).map(|sighting| fabric.queue(sighting.queue));
    let is_sure = |queue: &crate::fabric::Queue<'_>| !queue.is_inferred() || queue.direction().is_fed_directly();
    let paused = queues.filter(is_sure).map(|queue| queue.held.covered_in_all(&windows)).max();
    let is_paused = paused.unwrap_or_default() / rounds * 2 >= excess;
    let is_throttled = sign == Sign::SendsSlowly && rank.flows.iter().any(|flow| flow.cnps > 0 || flow.has_naks);
    let proof = Proof::of_flows(rank.flows.iter().copied(), Shows::StragglersFlow);
    let proof = Proof { host: Some(rank.host), cost: Some(excess * rounds), window: windows.hull(), ..proof };
    let (host, hosts, is_held_by_network) = (rank.host, ranks.len(), is_paused || is_throttled);
    let claim = Claim::Straggler(Straggler { host, hosts, excess, round: *round, sign, is_held_by_network });
    let draft = proof.shows(Kind::Straggler, Severity::Warning, Confidence::Likely, claim);
    Some(Draft { count: rounds as u64, period: Some(*round), ..draft })
}

fn findings(fabric: &Fabric, ranks: &[Rank<'_>], stretches: &[Stretch]) -> Vec<Draft> {
    let mut by_rank: BTreeMap<usize, Vec<(&Stretch, Behind)>> = BTreeMap::new();
    for (stretch, behind) in stretches.iter().filter_map(|stretch| Some((stretch, stretch.behind?))) {
        by_rank.entry(behind.rank).or_default().push((stretch, behind));
    }
    // Of many stretches, one may single a host out by chance, as may the one in which the rhythm changes.
    let is_no_chance = |own: &&Vec<(&Stretch, Behind)>| {
        own.len() * 2 >= stretches.len() || own.windows(2).any(|pair| pair[0].0.window.touches(pair[1].0.window))
    };
    by_rank.values().filter(is_no_chance).filter_map(|own| finding(fabric, ranks, own)).collect()
}

/// The rounds of the largest collective, and the stragglers of all.
pub(in crate::rules) fn stragglers(fabric: &Fabric) -> (Option<Rounds>, Vec<Draft>) {
    let (mut largest, mut drafts): (Option<Rounds>, _) = (None, Vec::new());
    for ranks in collectives::find(fabric) {
        let stretches = rounds::of(&ranks);
        let Some(round_ns) = median(stretches.iter().map(|stretch| stretch.round)) else { continue };
        // The last round has no next one to end it.
        let (hosts, rounds) = (ranks.len() as u32, stretches.iter().map(|stretch| stretch.rounds as u32).sum::<u32>() + 1);
        largest = largest.into_iter().chain([Rounds { hosts, rounds, round_ns }]).max_by_key(|own| own.hosts);
        drafts.extend(findings(fabric, &ranks, &stretches));
    }
    (largest, drafts)
}
