//! `path_outage`: a host was cut off for a while, and then came back.

use super::{TransportFault, Troubled};
use crate::base::addr::Addr;
use crate::base::order::Order;
use crate::base::series::Bin;
use crate::base::time::{Nanos, Window};
use crate::fabric::{Fabric, Flow, FlowId};
use crate::model::{Confidence, Kind, Severity};
use crate::observations::Silence;
use crate::rules::draft::{Draft, Proof, Shows};
use crate::rules::thresholds::{OUTAGE_RETRIES, SHORTEST_OUTAGE};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// For each flow, how many of its losses an outage accounts for.
pub(super) type Explained = FxHashMap<FlowId, u64>;

pub struct Outage {
    pub host: Addr,
    /// The other end, if there is only one. The fault may then lie at either.
    pub only_peer: Option<Addr>,
    pub longest: Nanos,
    pub retries: u64,
    /// The time between a sender's tries, if any timed out.
    pub timer: Option<Nanos>,
}

/// A silence, and whose it was.
#[derive(Clone, Copy)]
struct Unheard<'a> {
    of: Troubled<'a>,
    silence: &'a Silence,
}

/// Silences of one host's flows that all span `common`.
struct Group<'a> {
    host: Addr,
    members: Vec<Unheard<'a>>,
    common: Window,
}

/// When each host is known to have exchanged packets, and with whom, in order of time.
type SignsOfLife = FxHashMap<Addr, Vec<(Window, Addr)>>;

/// Packets near a silence's edges may be those that began or ended it.
fn middle(window: Window) -> Window {
    window.widened(Nanos::ZERO - window.len() / 4)
}

fn bins(flow: &Flow) -> impl Iterator<Item = &Bin> {
    flow.facts().flat_map(|facts| &facts.bins)
}

/// Only answers count, since a sender goes on sending into a dead path.
fn signs_of_life(fabric: &Fabric, hosts: impl Iterator<Item = Addr>) -> SignsOfLife {
    let mut signs: SignsOfLife = hosts.map(|host| (host, Vec::new())).collect();
    for flow in fabric.flows.iter() {
        let only_responds = || flow.fullest().facts.sent.messages.send + flow.fullest().facts.sent.messages.write == 0;
        let is_answer = |bin: &&Bin| bin.load.rtt_samples > 0 || bin.load.goodput > 0 && only_responds();
        for (host, peer) in [(flow.key.src, flow.key.dst), (flow.key.dst, flow.key.src)] {
            if let Some(own) = signs.get_mut(&host) {
                own.extend(bins(flow).filter(is_answer).map(|bin| (bin.window, peer)));
            }
        }
    }
    signs.values_mut().for_each(|own| own.sort_unstable());
    signs
}

impl Group<'_> {
    fn peers(&self) -> BTreeSet<Addr> {
        self.members.iter().flat_map(|one| one.of.flow.ends()).filter(|end| *end != self.host).collect()
    }

    /// A burst of drops loses each packet once. It does not lose the resends too.
    fn lost_resends(&self) -> bool {
        self.members.iter().any(|one| one.silence.retries > 1)
    }

    fn is_outage(&self, signs: &SignsOfLife) -> bool {
        let (middle, signs, first) = (middle(self.common), &signs[&self.host], self.members[0]);
        let from_middle = &signs[signs.partition_point(|(window, _)| window.start < middle.start)..];
        let mut heard =
            from_middle.iter().take_while(|(window, _)| window.start < middle.end).filter(|(window, _)| window.end <= middle.end);
        let has_no_other_loss = |one: &Unheard<'_>| one.of.trouble.losses.count <= one.of.trouble.silences.len() as u64;
        let is_beyond_chance =
            self.members.len() > 1 || first.silence.retries + u64::from(first.of.trouble.losses.count == 1) >= OUTAGE_RETRIES;
        let is_silent = if self.lost_resends() {
            let peers = self.peers();
            heard.all(|(_, peer)| !peers.contains(peer))
        } else {
            heard.next().is_none() && self.members.iter().all(has_no_other_loss)
        };
        self.common.len() >= SHORTEST_OUTAGE && is_beyond_chance && is_silent
    }
}

fn overlapping<'a>(host: Addr, mut all: Vec<Unheard<'a>>) -> Vec<Group<'a>> {
    all.order_by(|one| one.silence.window);
    let mut groups: Vec<Group<'a>> = Vec::new();
    for one in all {
        let window = one.silence.window;
        match groups.last_mut() {
            Some(group) if window.start < group.common.end => {
                group.members.push(one);
                group.common = group.common.cut_to(window);
            }
            _ => groups.push(Group { host, members: vec![one], common: window }),
        }
    }
    groups
}

fn draft(outages: &[Group<'_>]) -> Option<Draft> {
    let (host, all) = (outages.first()?.host, || outages.iter().flat_map(|group| &group.members));
    let lengths = outages.iter().filter_map(|group| group.members.iter().map(|one| one.silence.window.len()).max());
    let mut proof = Proof { host: Some(host), cost: Some(lengths.clone().sum()), ..Proof::default() };
    for one in all() {
        proof.point.get_or_insert(one.of.point);
        proof.span(one.silence.window);
        proof.cite([one.silence.first_retry], Shows::ResendAfterLoss);
        proof.flows.push(one.of.flow.id);
    }
    let (peers, timeouts): (BTreeSet<Addr>, _) =
        (outages.iter().flat_map(Group::peers).collect(), all().filter(|one| one.silence.retries > 0));
    let outage = Outage {
        host,
        only_peer: peers.first().copied().filter(|_| peers.len() == 1),
        longest: lengths.max()?,
        retries: all().map(|one| one.silence.retries).max()?.max(1),
        timer: timeouts.map(|one| one.silence.first_retry.time - one.silence.window.start).min(),
    };
    let is_likely = outages.iter().any(|group| group.members.len() > if group.lost_resends() { 1 } else { 2 });
    let confidence = if is_likely { Confidence::Likely } else { Confidence::Possible };
    let draft = proof.shows(Kind::PathOutage, Severity::Critical, confidence, TransportFault::Outage(outage));
    Some(Draft { count: outages.len() as u64, ..draft })
}

/// A NAK also comes late if the sender was idle after one lost packet.
fn was_waiting(one: &Unheard<'_>) -> bool {
    let middle = middle(one.silence.window);
    one.silence.retries > 0 || bins(one.of.flow).any(|bin| bin.load.packets > 0 && middle.contains(bin.window.start))
}

pub(super) fn findings(fabric: &Fabric, troubled: &[Troubled<'_>]) -> (Vec<Draft>, Explained) {
    let mut by_host: BTreeMap<Addr, Vec<Unheard<'_>>> = BTreeMap::new();
    let silences = troubled.iter().flat_map(|of| of.trouble.silences.iter().map(|silence| Unheard { of: *of, silence }));
    for one in silences.filter(|one| was_waiting(one) && !super::was_held(fabric, one.of.flow, one.silence.window)) {
        one.of.flow.ends().into_iter().for_each(|host| by_host.entry(host).or_default().push(one));
    }
    let signs = signs_of_life(fabric, by_host.keys().copied());
    let groups = by_host.into_iter().flat_map(|(host, silences)| overlapping(host, silences));
    let mut groups: Vec<Group<'_>> = groups.filter(|group| group.is_outage(&signs)).collect();
    // Each silence is in a group at both its ends. The host at fault is the one that explains more, else the one that did not answer.
    groups.order_by(|group| {
        Reverse((group.members.len(), group.members.iter().filter(|one| one.of.flow.key.dst == group.host).count()))
    });
    let (mut taken, mut explained, mut outages) =
        (FxHashSet::default(), Explained::default(), BTreeMap::<Addr, Vec<Group<'_>>>::new());
    for mut group in groups {
        group.members.retain(|one| !taken.contains(&(one.of.flow.id, one.silence.first_retry.time)));
        if !group.members.is_empty() && group.is_outage(&signs) {
            for one in &group.members {
                taken.insert((one.of.flow.id, one.silence.first_retry.time));
                *explained.entry(one.of.flow.id).or_default() += 1;
            }
            outages.entry(group.host).or_default().push(group);
        }
    }
    (outages.values().filter_map(|own| draft(own)).collect(), explained)
}
