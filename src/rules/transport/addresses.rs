//! Frames that cannot find their host on the link: `wrong_mac` and `arp_unanswered`.

use super::TransportFault;
use super::silence::{Unanswered, obstacles, proof_of};
use crate::base::addr::Addr;
use crate::base::frame::Events;
use crate::fabric::{Fabric, PointId};
use crate::model::{Confidence, Kind, Severity};
use crate::observations::ObstacleKind;
use crate::rules::draft::{Draft, Proof, Shows};
use crate::rules::thresholds::ARP_RETRY;
use rocescope_parsers::ids::Mac;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

/// Hosts send with one of these, so a packet that still has it has passed no router.
const INITIAL_TTLS: [u8; 3] = [64, 128, 255];

/// What is wrong with the MAC that a flow's frames went to.
#[derive(Clone, Copy)]
pub enum WrongMac {
    SendersOwn,
    /// The peer is known at this other one.
    PeerHas(Mac),
    /// This address has it, which is right only if the peer's is on the same NIC.
    AlsoUsedBy(Addr),
}

#[derive(Clone, Copy)]
pub struct Misdirected {
    pub mac: Mac,
    pub why: WrongMac,
}

impl Misdirected {
    pub(super) fn is_sure(self) -> bool {
        !matches!(self.why, WrongMac::AlsoUsedBy(_))
    }
}

/// Who has which MAC on each link.
#[derive(Default)]
pub(super) struct Directory {
    /// By ARP, or by frames that passed no router.
    macs: FxHashMap<(PointId, Addr), BTreeSet<Mac>>,
    roce_hosts: FxHashMap<(PointId, Mac), BTreeSet<Addr>>,
    /// Frames to this MAC reached this address, or came from it.
    ways: FxHashSet<(PointId, Mac, Addr)>,
}

impl Directory {
    pub fn of(fabric: &Fabric) -> Self {
        let mut directory = Self::default();
        for (id, point) in fabric.points.with_ids() {
            point.bindings.iter().for_each(|(address, mac)| _ = directory.macs.entry((id, *address)).or_default().insert(*mac));
        }
        for (seen, (from, to)) in fabric.flows.sightings().filter_map(|seen| Some((seen, fabric.lane(seen).macs()?))) {
            let (point, key) = (seen.point, seen.facts.key);
            directory.ways.insert((point, from, key.src));
            directory.ways.extend(seen.facts.sent.largest_acked.map(|_| (point, to, key.dst)));
            if INITIAL_TTLS.contains(&seen.facts.ttl) {
                directory.macs.entry((point, key.src)).or_default().insert(from);
                directory.roce_hosts.entry((point, from)).or_default().insert(key.src);
            }
        }
        directory
    }

    pub fn misdirected(&self, fabric: &Fabric, one: &Unanswered<'_>) -> Option<Misdirected> {
        let (point, dst) = (one.point, one.flow.key.dst);
        let (from, mac) = fabric.lane(one.flow.at(point)?).macs().filter(|(_, to)| !self.ways.contains(&(point, *to, dst)))?;
        let elsewhere = self.macs.get(&(point, dst)).filter(|known| !known.contains(&mac)).and_then(BTreeSet::first);
        // Nearly every NIC has an address of each family.
        let mut users =
            self.roce_hosts.get(&(point, mac)).into_iter().flatten().filter(|other| other.ip().is_ipv4() == dst.ip().is_ipv4());
        let why = match elsewhere {
            _ if from == mac => WrongMac::SendersOwn,
            Some(own) => WrongMac::PeerHas(*own),
            None => WrongMac::AlsoUsedBy(*users.next()?),
        };
        Some(Misdirected { mac, why })
    }

    pub fn wrong_mac(&self, fabric: &Fabric, all: &[Unanswered<'_>]) -> Option<Draft> {
        let wrong: Vec<_> = all.iter().filter_map(|one| Some((*one, self.misdirected(fabric, one)?))).collect();
        let (first, to) = *wrong.iter().min_by_key(|(_, to)| !to.is_sure())?;
        let alike: Vec<_> = wrong.iter().filter(|(_, other)| other.is_sure() == to.is_sure()).map(|(one, _)| *one).collect();
        let (key, proof) = (first.flow.key, Proof { host: Some(first.flow.key.src), ..proof_of(&alike) });
        let (severity, confidence) =
            if to.is_sure() { (Severity::Critical, Confidence::Likely) } else { (Severity::Warning, Confidence::Possible) };
        Some(proof.shows(Kind::WrongMac, severity, confidence, TransportFault::WrongMac { src: key.src, dst: key.dst, to }))
    }
}

/// A host that gets its answer does not ask twice more, a second apart.
fn is_retried(asks: &Events) -> bool {
    let retries = asks.frames.windows(2).filter(|pair| ARP_RETRY.contains(&(pair[1].time - pair[0].time)));
    retries.count() >= 2
}

/// `told` are the pairs of hosts that another finding speaks of.
pub(super) fn arp_unanswered(fabric: &Fabric, told: &BTreeSet<(Addr, Addr)>) -> Option<Draft> {
    let is_untold = |from, to| !told.contains(&(from, to)) && !told.contains(&(to, from));
    let mut in_vain: Vec<_> = obstacles(fabric)
        .filter(|(_, one)| one.kind == ObstacleKind::ArpUnanswered && is_retried(&one.events) && is_untold(one.from, one.to))
        .collect();
    in_vain.first()?;
    let roce_hosts: FxHashSet<Addr> = fabric.flows.iter().map(|flow| flow.key.src).collect();
    let is_in_touch = |one: &crate::observations::Obstacle| {
        fabric
            .flows
            .between(one.to, one.from)
            .iter()
            .any(|flow| flow.facts().any(|facts| Some(facts.last) > one.events.window().map(|asks| asks.start)))
    };
    // Where no connection ever opened, nothing shows which hosts use RoCE.
    in_vain.retain(|(_, one)| (roce_hosts.is_empty() || roce_hosts.contains(&one.from)) && !is_in_touch(one));
    let severity = if roce_hosts.is_empty() { Severity::Info } else { Severity::Warning };
    let mut proof = Proof { host: Some(in_vain.first()?.1.from), ..Proof::default() };
    in_vain.iter().for_each(|(point, one)| proof.observe(*point, &one.events, Shows::UnansweredArp));
    let fault = TransportFault::ArpUnanswered { pairs: in_vain.iter().map(|(_, one)| (one.from, one.to)).collect() };
    Some(proof.shows(Kind::ArpUnanswered, severity, Confidence::Possible, fault))
}
