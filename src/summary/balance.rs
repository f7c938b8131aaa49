//! Load per link, and oversubscription per switch.

use crate::base::order::Order;
use crate::base::rate::BitRate;
use crate::base::ratio;
use crate::base::time::Nanos;
use crate::config::{End, Link};
use crate::fabric::{Direction, Fabric, Node};
use crate::model::{Balance, Bisection, LinkLoad, SwitchLoad};

fn link(fabric: &Fabric, direction: Direction<'_>) -> LinkLoad {
    let (point, duration, wire_bytes) = (direction.point(), fabric.window.len(), direction.wire_bytes());
    let mean_bps = BitRate::of(wire_bytes as f64, duration);
    let full = direction.full.total() + direction.lanes().map(|lane| lane.unlisted_full).sum::<Nanos>();
    LinkLoad {
        point: point.name.clone(),
        from: direction.tail().name.clone(),
        to: direction.head().name.clone(),
        flows: direction.flows().filter(|(flow, _)| flow.has_data).count() as u64,
        wire_bytes,
        mean_bps,
        utilization: mean_bps.zip(point.speed).and_then(|(mean, speed)| ratio(mean.float(), speed.float())),
        full_share: point.speed.filter(|_| !point.is_sampled()).map(|_| full.share_of(duration).min(1.0)),
        paused_ns: direction.pauses().map(|(_, pause)| pause.spans.covered()).max().unwrap_or_default(),
    }
}

/// A switch's links to hosts, or to switches, that only the topology knows.
fn uncaptured<'a>(fabric: &'a Fabric, node: &'a Node, to_host: bool) -> impl Iterator<Item = &'a Link> {
    let leads = move |[near, far]: [&End; 2]| near.node == *node.name && far.host == to_host;
    let own = fabric
        .knowledge
        .topology
        .links
        .iter()
        .filter(move |link| link.ends.as_ref().is_some_and(|[a, b]| leads([a, b]) || leads([b, a])));
    own.filter(|link| fabric.points.iter().all(|point| point.own_name != link.point))
}

fn switch(fabric: &Fabric, node: &Node) -> Option<SwitchLoad> {
    let (down, up): (Vec<_>, Vec<_>) =
        node.exits.iter().map(|exit| fabric.direction(*exit)).partition(|exit| exit.head().is_host);
    let capacity = |exits: &[Direction<'_>], to_host: bool| {
        let captured = exits.iter().map(|exit| exit.point().speed);
        let speeds = captured.chain(uncaptured(fabric, node, to_host).map(|link| link.speed));
        speeds.map(|speed| Some(speed?.0)).sum::<Option<u64>>().filter(|sum| *sum > 0).map(BitRate)
    };
    let (host_bps, uplink_bps) = (capacity(&down, true)?, capacity(&up, false)?);
    let offered_bps = BitRate::of(up.iter().map(|exit| exit.wire_bytes()).sum::<u64>() as f64, fabric.window.len());
    let offered_bps = offered_bps.filter(|_| uncaptured(fabric, node, false).next().is_none());
    Some(SwitchLoad {
        name: node.name.clone(),
        host_bps,
        uplink_bps,
        oversubscription: ratio(host_bps.float(), uplink_bps.float()),
        offered_bps,
    })
}

pub(super) fn balance(fabric: &Fabric) -> Balance {
    let used = fabric.directions().filter(|direction| direction.is_used());
    let mut links: Vec<LinkLoad> = used.map(|direction| link(fabric, direction)).collect();
    let fullness = |link: &LinkLoad| (link.full_share, link.utilization, link.wire_bytes);
    links.order_with(|a, b| fullness(b).partial_cmp(&fullness(a)).unwrap_or(std::cmp::Ordering::Equal));
    let switches: Vec<SwitchLoad> =
        fabric.nodes.iter().filter(|node| !node.is_host).filter_map(|node| switch(fabric, node)).collect();
    let bisection = (switches.len() > 1).then(|| Bisection {
        available_bps: BitRate(switches.iter().map(|switch| switch.uplink_bps.0).sum::<u64>() / 2),
        offered_bps: switches.iter().map(|switch| Some(switch.offered_bps?.0)).sum::<Option<u64>>().map(|sum| BitRate(sum / 2)),
    });
    Balance { links, switches, bisection, rounds: None }
}
