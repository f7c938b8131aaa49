//! The nodes and links around an incident or a flow, in tiers.

use crate::aggregate::Summed;
use crate::base::ids::IdVec;
use crate::base::order::Order;
use crate::fabric::{Direction, DirectionId, Fabric, Flow, FlowId, NodeId};
use crate::model::{Kind, LinkState, Map, MapLink, MapNode, Role};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// What fits side by side, and above each other.
const HOSTS: usize = 40;
const SWITCHES_PER_TIER: usize = 12;
const TIERS: usize = 5;

pub(super) struct Layout<'a> {
    fabric: &'a Fabric,
    tiers: IdVec<NodeId, usize>,
}

fn ends(direction: Direction<'_>) -> [NodeId; 2] {
    [direction.tail_id, direction.opposite().tail_id]
}

impl<'a> Layout<'a> {
    pub fn of(fabric: &'a Fabric) -> Self {
        let mut tiers: IdVec<NodeId, Option<usize>> = vec![None; fabric.nodes.len()].into();
        let hosts = fabric.nodes.ids().filter(|id| fabric.nodes[*id].is_host).map(|id| (id, 0)).collect();
        // Where no host's link was captured, one switch is taken for a leaf.
        let switches = fabric.nodes.ids().map(|id| VecDeque::from([(id, 1)]));
        for mut next in [hosts].into_iter().chain(switches) {
            while let Some((node, tier)) = next.pop_front() {
                if tiers[node].is_none() {
                    tiers[node] = Some(tier);
                    next.extend(
                        fabric.nodes[node].exits.iter().map(|exit| (ends(fabric.direction(*exit))[1], (tier + 1).min(TIERS - 1))),
                    );
                }
            }
        }
        Self { fabric, tiers: tiers.iter().map(|tier| tier.unwrap_or(0)).collect() }
    }

    fn roles(&self, summed: Option<&Summed>) -> impl Fn(NodeId) -> Role {
        let sender = |flow: FlowId| self.fabric.flows[flow].key.src;
        let victims = summed.iter().flat_map(|summed| &summed.victims).map(|victim| (sender(victim.flow), Role::Victim));
        let culprits = summed.iter().flat_map(|summed| &summed.culprits).map(|culprit| (sender(culprit.flow), Role::Culprit));
        let pausing = summed
            .map(|summed| &summed.incident)
            .filter(|incident| matches!(incident.kind, Kind::PauseStorm | Kind::SlowReceiver));
        let pauser =
            pausing.and_then(|incident| incident.root(self.fabric).direction().head().address).map(|host| (host, Role::Culprit));
        let roles: BTreeMap<_, _> = victims.chain(culprits).chain(pauser).collect();
        move |node| self.fabric.nodes[node].address.and_then(|address| roles.get(&address).copied()).unwrap_or_default()
    }

    pub fn map(&self, summed: Option<&Summed>, flow: Option<&Flow>) -> Map {
        let (fabric, role) = (self.fabric, self.roles(summed));
        let tree = summed.iter().flat_map(|summed| summed.incident.tree.iter());
        let hit = tree.map(|node| {
            (fabric.queue(node.queue).direction_id, if node.parent.is_none() { LinkState::Root } else { LinkState::Paused })
        });
        let path = flow.iter().flat_map(|flow| &flow.sightings).map(|seen| (seen.direction, LinkState::OnPath));
        let links = fabric.directions().filter(|own| own.id < own.id.opposite() && (own.is_used() || own.opposite().is_used()));
        let mut states: BTreeSet<(LinkState, DirectionId)> = hit.chain(path).map(|(id, state)| (state, id)).collect();
        let marked: BTreeSet<DirectionId> = states.iter().flat_map(|(_, id)| [*id, id.opposite()]).collect();
        states.extend(links.filter(|own| !marked.contains(&own.id)).map(|own| (LinkState::Captured, own.id)));

        // A node is as important as the most important link at it.
        let weights: BTreeMap<NodeId, LinkState> =
            states.iter().flat_map(|(state, id)| ends(fabric.direction(*id)).map(|node| (node, *state))).collect();
        let mut by_weight: Vec<NodeId> = weights.keys().copied().collect();
        by_weight.sort_by_cached_key(|node| Reverse((weights[node], role(*node))));
        let mut taken = [0; TIERS];
        by_weight.retain(|node| {
            taken[self.tiers[*node]] += 1;
            taken[self.tiers[*node]] <= if self.tiers[*node] == 0 { HOSTS } else { SWITCHES_PER_TIER }
        });
        by_weight.order_by(|node| (fabric.nodes[*node].address, &fabric.nodes[*node].name));
        let place = |node: NodeId| by_weight.iter().position(|other| *other == node);
        let link = |(state, id): &(LinkState, DirectionId)| {
            let [from, to] = ends(fabric.direction(*id));
            Some(MapLink { ends: [place(from)?, place(to)?], state: *state })
        };
        let node = |id: &NodeId| MapNode { name: fabric.nodes[*id].name.clone(), tier: self.tiers[*id], role: role(*id) };
        Map {
            nodes: by_weight.iter().map(node).collect(),
            links: states.iter().filter_map(link).collect(),
            left_out: weights.len() - by_weight.len(),
        }
    }
}
