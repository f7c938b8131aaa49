//! Gives tunnelled flows the class and the ECN bits of their outer header, which is all that switches see.

use crate::observations::{FlowFacts, PointFacts};
use rustc_hash::FxHashSet;

pub(super) fn apply(point: &mut PointFacts) {
    let way = |flow: &FlowFacts| flow.outer.as_ref().map(|outer| (outer.ends, flow.key.src, flow.key.dst));
    let ways: FxHashSet<_> = point.flows.iter().filter_map(|flow| way(flow)).collect();
    if ways.is_empty() {
        return;
    }
    // A tunnel that carries both directions of a connection the same way leads to a collector.
    let mirrors: FxHashSet<_> =
        ways.iter().filter(|(ends, src, dst)| ways.contains(&(*ends, *dst, *src))).map(|way| way.0).collect();
    for flow in &mut point.flows {
        flow.outer.take_if(|outer| mirrors.contains(&outer.ends));
        let inner_dscp = flow.dscp();
        let Some(outer) = &mut flow.outer else { continue };
        outer.inner_dscp = inner_dscp;
        if let Some(sent) = &mut flow.sent.0 {
            sent.classes.clone_from(&outer.classes);
            sent.traffic.not_ect = outer.not_ect;
        }
        flow.ecn.iter_mut().zip(outer.cnp_dscp).for_each(|(ecn, dscp)| ecn.cnp_dscp = dscp);
        if let Some(dscp) = flow.dscp() {
            point.lanes[flow.lane as usize].key.dscp = dscp;
        }
    }
}
