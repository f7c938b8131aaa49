//! The policy that a capture shows.

use crate::config::Policy;
use crate::fabric::{Fabric, Point};
use std::collections::BTreeSet;

/// The selectors of DCBX's application table.
const BY_DSCP: u8 = 5;
const BY_UDP_PORT: [u8; 2] = [3, 4];
const ROCE_PORT: u16 = 4791;

/// What the switch advertises goes before what the traffic happens to do. A willing end only follows its peer.
fn adopt_dcbx(fabric: &Fabric, policy: &mut Policy) {
    let speakers = fabric.points.iter().flat_map(Point::dcbx_speakers).filter_map(|end| Some((end.dcbx.pfc?, &end.dcbx)));
    let Some((pfc, dcbx)) = speakers.filter(|(pfc, _)| pfc.enabled != 0).min_by_key(|(pfc, _)| pfc.willing) else { return };
    policy.lossless_priorities = (0..8).filter(|priority| pfc.enabled >> priority & 1 == 1).collect();
    let by_dscp = dcbx.apps.iter().filter(|app| app.selector == BY_DSCP && app.protocol < 64);
    policy.dscp_to_priority.extend(by_dscp.map(|app| (app.protocol as u8, app.priority)));
    let is_lossless = |priority: &u8| policy.lossless_priorities.contains(priority);
    let lossless: Vec<u8> =
        policy.dscp_to_priority.iter().filter(|(_, priority)| is_lossless(priority)).map(|(dscp, _)| *dscp).collect();
    let roce =
        dcbx.apps.iter().find(|app| BY_UDP_PORT.contains(&app.selector) && app.protocol == ROCE_PORT).map(|app| app.priority);
    if !lossless.is_empty() {
        policy.data_dscp = lossless;
    } else if let Some(priority) = roce.filter(is_lossless) {
        policy.dscp_to_priority.extend(policy.data_dscp.iter().map(|dscp| (*dscp, priority)));
    }
    let mut classes = BTreeSet::new();
    for (ets, &priority) in dcbx.ets.iter().flat_map(|ets| policy.lossless_priorities.iter().map(move |priority| (ets, priority)))
    {
        let class = Some(ets.class_of_priority[usize::from(priority)]).filter(|class| classes.insert(*class));
        let room = 100 - policy.ets_percent.values().sum::<u8>();
        let percent =
            class.and_then(|class| ets.percent_of_class.get(usize::from(class))).filter(|percent| (1..=room).contains(*percent));
        policy.ets_percent.extend(percent.map(|percent| (priority, *percent)));
    }
}

/// A list stays empty where the capture shows nothing.
pub fn observed_policy(fabric: &Fabric) -> Policy {
    let flows = || fabric.flows.sightings().map(|seen| &seen.facts).filter(|flow| flow.network == crate::decode::Network::Ip);
    let sorted = |values: &mut dyn Iterator<Item = u8>| values.collect::<BTreeSet<u8>>().into_iter().collect::<Vec<_>>();
    let mut policy = Policy {
        data_dscp: sorted(&mut flows().filter(|flow| flow.sent.traffic.data_packets > 0).filter_map(|flow| flow.dscp())),
        cnp_dscp: sorted(&mut flows().filter_map(|flow| flow.ecn.as_ref()).filter(|ecn| ecn.cnps.any()).map(|ecn| ecn.cnp_dscp)),
        lossless_priorities: sorted(
            &mut fabric
                .points
                .iter()
                .flat_map(|point| &point.pauses)
                .filter(|pause| pause.xoff.any())
                .filter_map(|pause| pause.priority),
        ),
        path_mtu: flows().filter_map(|flow| flow.path_mtu).min().unwrap_or(4096),
        ..Policy::default()
    };
    adopt_dcbx(fabric, &mut policy);
    // Data must be lossless, so where the map says otherwise, it is taken to be mapped to a paused priority.
    for dscp in policy.data_dscp.clone() {
        let usual = policy.priority_of(dscp);
        let paused = policy
            .lossless_priorities
            .iter()
            .copied()
            .find(|priority| [usual, dscp].contains(priority))
            .or(policy.lossless_priorities.first().copied());
        policy.dscp_to_priority.insert(dscp, paused.unwrap_or(usual));
    }
    policy
}
