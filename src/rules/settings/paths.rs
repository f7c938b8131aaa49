//! Settings that waste a path: `small_mtu` and `no_entropy`.

use super::SettingFault;
use crate::decode::Network;
use crate::fabric::{Fabric, Flow};
use crate::model::{Confidence, Kind, Severity};
use crate::rules::draft::Proof;
use crate::rules::thresholds::{FULL_PATH_MTU, SAME_PORT_PAIRS};
use crate::rules::{Draft, Shows};

pub(super) fn small_mtu(fabric: &Fabric) -> Option<Draft> {
    let flows = fabric.flows.with_data().filter(|flow| flow.path_mtu().is_some_and(|mtu| mtu < FULL_PATH_MTU));
    let fault = SettingFault::SmallMtu(flows.clone().filter_map(Flow::path_mtu).min()?);
    Some(Proof::of_flows(flows, Shows::SmallMtu).shows(Kind::SmallMtu, Severity::Info, Confidence::Proven, fault))
}

pub(super) fn no_entropy(fabric: &Fabric) -> Option<Draft> {
    let (port, mut flows) = (|flow: &Flow| flow.fullest().facts.src_port, Vec::new());
    for between in fabric.flows.by_host_pair() {
        let routable = between.iter().filter(|flow| flow.has_data && flow.fullest().facts.network == Network::Ip);
        let first_port = routable.clone().next().map(port);
        if routable.clone().all(|flow| Some(port(flow)) == first_port) && routable.clone().count() >= SAME_PORT_PAIRS {
            flows.extend(routable);
        }
    }
    let fault = SettingFault::NoEntropy { port: port(flows.first()?) };
    Some(Proof::of_flows(flows, Shows::SharedSourcePort).shows(Kind::NoEntropy, Severity::Info, Confidence::Likely, fault))
}
