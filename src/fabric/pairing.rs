//! Ties each flow to the opposite direction of its queue pair, and decides which flows get a row.

use super::flows::{Flow, FlowId, Flows};
use crate::base::addr::Addr;
use crate::observations::{Answers, Pairing};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::cmp::Reverse;

/// Where points disagree, the pairing that most responses fitted wins.
fn pair_by_votes(flows: &mut Flows) {
    let claims_of = |flow: &Flow| -> SmallVec<[_; 1]> {
        let claim = |Pairing { votes, src_qpn }| {
            (Reverse(votes), flow.id, src_qpn, flows.find(flow.key.reversed(src_qpn)).map(|reverse| reverse.id))
        };
        flow.facts().filter_map(|facts| facts.pairing).map(claim).collect()
    };
    let mut claims: Vec<_> = flows.par_iter().with_min_len(1024).flat_map_iter(claims_of).collect();
    claims.par_sort_unstable();
    for (_, id, src_qpn, reverse) in claims {
        if flows[id].src_qpn.is_some() {
            continue;
        }
        let key = flows[id].key;
        if reverse.is_none_or(|reverse| flows[reverse].src_qpn.is_none()) {
            (flows[id].src_qpn, flows[id].reverse) = (Some(src_qpn), reverse);
            if let Some(reverse) = reverse {
                (flows[reverse].src_qpn, flows[reverse].reverse) = (Some(key.dst_qpn), Some(id));
            }
        }
    }
}

fn unpaired(flows: &Flows) -> FxHashMap<(Addr, Addr), Vec<FlowId>> {
    let mut unpaired: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for flow in flows.iter().filter(|flow| flow.src_qpn.is_none() && flow.reverse.is_none()) {
        unpaired.entry((flow.key.src, flow.key.dst)).or_default().push(flow.id);
    }
    unpaired
}

/// CNPs and sampled ACKs fit no PSN. With one candidate on each side, they can only be about it.
fn pair_by_elimination(flows: &mut Flows) {
    let unpaired = unpaired(flows);
    for (&(src, dst), senders) in &unpaired {
        if let ([sender], Some([answerer])) = (&senders[..], unpaired.get(&(dst, src)).map(|list| &list[..]))
            && flows[*sender].has_data
            && !flows[*answerer].has_data
        {
            (flows[*sender].reverse, flows[*answerer].reverse) = (Some(*answerer), Some(*sender));
        }
    }
}

/// A direction that only answers gets a row if what it says would otherwise be lost.
fn number(flows: &mut Flows) {
    let (mut senders, mut number) = (unpaired(flows), 0);
    senders.retain(|_, list| list.iter().any(|id| flows[*id].has_data));
    for id in flows.ids() {
        let flow = &flows[id];
        let listed = flow.has_data || {
            let is_credited = flows.reverse_of(flow).is_some_and(|reverse| reverse.has_data);
            let complains = |said: Answers| said.naks + said.rnr_naks + said.cnps > 0;
            !is_credited && (complains(flow.carried()) || !senders.contains_key(&(flow.key.dst, flow.key.src)))
        };
        number += u32::from(listed);
        flows[id].number = listed.then_some(number);
    }
}

pub(super) fn pair(flows: &mut Flows, points: &crate::base::ids::IdVec<super::PointId, crate::observations::PointFacts>) {
    pair_by_votes(flows);
    super::asymmetric::pair(flows, points);
    pair_by_elimination(flows);
    number(flows);
    let answers = |flow: &Flow| {
        flows.reverse_of(flow).map(Flow::carried).map(|answers| (answers.cnps, answers.naks > 0)).unwrap_or_default()
    };
    let answers: Vec<_> = flows.par_iter().with_min_len(1024).map(answers).collect();
    flows.iter_mut().zip(answers).for_each(|(flow, answers)| (flow.cnps, flow.has_naks) = answers);
}
