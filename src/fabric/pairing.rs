//! Ties each flow to the opposite direction of its queue pair, and decides which flows get a row.

use super::flows::{Complaints, FLOWS_AT_ONCE, Flow, FlowId, Flows};
use crate::base::addr::Addr;
use crate::observations::Pairing;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// Where points disagree, the pairing that most responses fitted wins.
fn pair_by_votes(flows: &mut Flows) {
    let host_pairs: Vec<&[Flow]> = flows.by_host_pair().collect();
    let claims_of = |senders: &&[Flow]| {
        let back = (senders[0].key.dst, senders[0].key.src);
        let found = host_pairs.binary_search_by_key(&back, |own| (own[0].key.src, own[0].key.dst));
        let (answerers, mut claims) = (found.map_or(&[][..], |at| host_pairs[at]), Vec::new());
        for flow in *senders {
            for Pairing { votes, src_qpn } in flow.facts().filter_map(|facts| facts.pairing) {
                let reverse = answerers.binary_search_by_key(&src_qpn, |answerer| answerer.key.dst_qpn).ok();
                claims.push((Reverse(votes), flow.id, src_qpn, reverse.map(|at| answerers[at].id)));
            }
        }
        claims
    };
    let mut claims: Vec<_> = host_pairs.par_iter().flat_map_iter(claims_of).collect();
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

/// By source and destination.
type Unpaired = FxHashMap<(Addr, Addr), Vec<FlowId>>;

fn unpaired(flows: &Flows) -> Unpaired {
    let mut unpaired: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for flow in flows.iter().filter(|flow| flow.src_qpn.is_none() && flow.reverse.is_none()) {
        unpaired.entry((flow.key.src, flow.key.dst)).or_default().push(flow.id);
    }
    unpaired
}

/// CNPs and sampled ACKs fit no PSN. With one candidate on each side, they can only be about it.
fn pair_by_elimination(flows: &mut Flows, unpaired: &Unpaired) {
    for (&(src, dst), senders) in unpaired {
        if let ([sender], Some([answerer])) = (&senders[..], unpaired.get(&(dst, src)).map(|list| &list[..]))
            && flows[*sender].has_data
            && !flows[*answerer].has_data
        {
            (flows[*sender].reverse, flows[*answerer].reverse) = (Some(*answerer), Some(*sender));
        }
    }
}

/// A direction that only answers gets a row if what it says would otherwise be lost.
fn number(flows: &mut Flows, mut senders: Unpaired) {
    senders.retain(|_, list| list.iter().any(|id| flows[*id].has_data && flows[*id].reverse.is_none()));
    let mut number = 0;
    for id in flows.ids() {
        let flow = &flows[id];
        let listed = flow.has_data || {
            let is_credited = flows.reverse_of(flow).is_some_and(|reverse| reverse.has_data);
            !is_credited && (flow.carried() != Complaints::default() || !senders.contains_key(&(flow.key.dst, flow.key.src)))
        };
        number += u32::from(listed);
        flows[id].number = listed.then_some(number);
    }
}

pub(super) fn pair(flows: &mut Flows, points: &crate::base::ids::IdVec<super::PointId, crate::observations::PointFacts>) {
    pair_by_votes(flows);
    if points.len() > 1 {
        super::asymmetric::pair(flows, points);
    }
    let unpaired = unpaired(flows);
    pair_by_elimination(flows, &unpaired);
    number(flows, unpaired);
    let complaints = |flow: &Flow| {
        let Complaints { cnps, naks, .. } = flow.carried();
        flow.reverse.filter(|_| cnps + naks > 0).map(|about| (about, cnps, naks > 0))
    };
    for (about, cnps, has_naks) in flows.par_iter().with_min_len(FLOWS_AT_ONCE).filter_map(complaints).collect::<Vec<_>>() {
        (flows[about].cnps, flows[about].has_naks) = (cnps, has_naks);
    }
}
