//! Requests that are retried and never answered: `mtu_black_hole` or `no_response`.

use super::{TransportFault, Troubled};
use crate::base::addr::Addr;
use crate::base::time::Window;
use crate::fabric::{Fabric, Flow, PointId};
use crate::model::{Confidence, Kind, Severity};
use crate::observations::{Obstacle, ObstacleKind, Stuck};
use crate::rules::draft::Proof;
use crate::rules::thresholds::{FITS_ANY_MTU, STUCK_RETRIES};
use crate::rules::{Draft, Shows};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::net::IpAddr;

use super::senders::Waiting;
use super::{addresses, was_held, was_refused};
use crate::rules::thresholds::{LONGEST_ACK_TIMEOUT, SHORTEST_OUTAGE};

/// A handshake's payload.
const CM_BYTES: u16 = 256;

/// A sender and a receiver.
type Ends = (Addr, Addr);

/// Something else in the capture that may say why.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Hint {
    ArpUnanswered { from: Addr, to: Addr },
    Unreachable { reporter: Addr, to: Addr },
    TooBig { reporter: Addr, to: Addr, mtu: u32 },
    LinkLocalAddress,
    DifferentSubnets(Addr, Addr),
}

#[derive(Clone, Copy)]
pub(super) struct Unanswered<'a> {
    pub flow: &'a Flow,
    pub point: PointId,
    stuck: &'a Stuck,
}

impl Unanswered<'_> {
    fn ends(&self) -> Ends {
        (self.flow.key.src, self.flow.key.dst)
    }
}

pub(super) fn obstacles(fabric: &Fabric) -> impl Iterator<Item = (PointId, &Obstacle)> {
    fabric.points.with_ids().flat_map(|(id, point)| point.obstacles.iter().map(move |obstacle| (id, obstacle)))
}

/// The largest payload known to have got from one host to another.
fn largest_delivered(fabric: &Fabric) -> FxHashMap<Ends, u16> {
    let mut largest: FxHashMap<Ends, u16> = FxHashMap::default();
    let handshakes =
        fabric.points.iter().flat_map(|point| &point.connected).flat_map(|&(a, b)| [((a, b), CM_BYTES), ((b, a), CM_BYTES)]);
    let acked =
        |flow: &Flow| Some(((flow.key.src, flow.key.dst), flow.facts().filter_map(|facts| facts.sent.largest_acked).max()?));
    for (ends, size) in fabric.flows.iter().filter_map(acked).chain(handshakes) {
        let known = largest.entry(ends).or_default();
        *known = size.max(*known);
    }
    largest
}

/// What the addresses say about a wrong GID index or subnet.
fn address_hint(&(src, dst): &Ends) -> Option<Hint> {
    let link_local = |ip: IpAddr| match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    match (src.ip(), dst.ip()) {
        _ if src.as_lid().is_some() => None,
        (a, b) if link_local(a) || link_local(b) => Some(Hint::LinkLocalAddress),
        (IpAddr::V4(a), IpAddr::V4(b)) if a.octets()[..3] != b.octets()[..3] => Some(Hint::DifferentSubnets(src, dst)),
        _ => None,
    }
}

fn hints(fabric: &Fabric, pairs: &BTreeSet<Ends>, proof: &mut Proof) -> Vec<Hint> {
    let mut hints = BTreeSet::new();
    for (_, &Obstacle { from, to, kind, ref events }) in obstacles(fabric) {
        let concerns = pairs.contains(&(from, to));
        let (hint, shows) = match kind {
            ObstacleKind::ArpUnanswered if concerns || pairs.contains(&(to, from)) => {
                (Hint::ArpUnanswered { from, to }, Shows::UnansweredArp)
            }
            ObstacleKind::Unreachable { reporter } if concerns => (Hint::Unreachable { reporter, to }, Shows::IcmpUnreachable),
            ObstacleKind::TooBig { reporter, mtu } if concerns => (Hint::TooBig { reporter, to, mtu }, Shows::IcmpTooBig),
            _ => continue,
        };
        hints.insert(hint);
        proof.cite(events.frames.first().copied(), shows);
    }
    hints.into_iter().take(3).collect()
}

pub(super) fn proof_of(all: &[Unanswered<'_>]) -> Proof {
    let mut proof = Proof { cost: all.iter().map(|one| one.stuck.retries.last - one.stuck.since).max(), ..Proof::default() };
    for one in all {
        proof.observe(one.point, &one.stuck.retries, Shows::Retry);
        proof.span(Window::at(one.stuck.since));
        proof.flows.push(one.flow.id);
    }
    proof
}

fn black_hole(fabric: &Fabric, all: &[Unanswered<'_>], delivered: &FxHashMap<Ends, u16>) -> Option<Draft> {
    let (smallest, mut proof) = (all.iter().min_by_key(|one| one.stuck.payload)?, proof_of(all));
    let fault = TransportFault::BlackHole {
        passes: delivered.get(&smallest.ends()).copied().unwrap_or(0),
        vanishes: smallest.stuck.payload,
        retries: smallest.stuck.retries.count,
        hints: hints(fabric, &all.iter().map(Unanswered::ends).collect(), &mut proof),
    };
    Some(proof.shows(Kind::MtuBlackHole, Severity::Critical, Confidence::Likely, fault))
}

fn no_response(fabric: &Fabric, all: &[Unanswered<'_>], delivered: &FxHashMap<Ends, u16>) -> Option<Draft> {
    let (mut proof, mut pairs): (_, BTreeSet<Ends>) = (proof_of(all), all.iter().map(Unanswered::ends).collect());
    let mut retries = all.iter().map(|one| one.stuck.retries.count).max();
    for (point, obstacle) in obstacles(fabric).filter(|(_, obstacle)| matches!(obstacle.kind, ObstacleKind::Unanswered { .. })) {
        proof.observe(point, &obstacle.events, Shows::CmRequest);
        pairs.insert((obstacle.from, obstacle.to));
        retries = retries.max(Some(obstacle.events.count.saturating_sub(1)));
    }
    let worked_before = pairs.iter().any(|ends| delivered.contains_key(ends));
    let mut hints = hints(fabric, &pairs, &mut proof);
    hints.extend(pairs.iter().filter(|_| !worked_before).find_map(address_hint));
    proof.host = pairs.first().map(|(_, dst)| *dst);
    let fault = TransportFault::NoResponse { pairs, retries: retries?, worked_before, hints };
    Some(proof.shows(
        Kind::NoResponse,
        Severity::Critical,
        if worked_before { Confidence::Proven } else { Confidence::Likely },
        fault,
    ))
}

/// Answers that are overdue when the capture ends, before the sender has tried twice more.
fn overdue(fabric: &Fabric, troubled: &[Troubled<'_>], waiting: &[Waiting<'_>]) -> Option<Draft> {
    let retried =
        troubled.iter().filter(|one| !was_refused(fabric, one.flow) && !one.trouble.psn_reuse.any()).filter_map(|one| {
            let stuck =
                one.trouble.stuck.as_ref().filter(|stuck| !super::is_answered_elsewhere(fabric, one.flow, stuck.since))?;
            Some((*one, stuck.since, *stuck.retries.frames.first()?, Shows::Retry))
        });
    let several =
        waiting.iter().filter(|one| one.unacked.messages > 1 && !one.unacked.was_refused && one.wait < LONGEST_ACK_TIMEOUT);
    let mut proof = Proof::default();
    for (one, since, frame, shows) in
        retried.chain(several.map(|one| (one.of, one.unacked.since, one.unacked.frame, Shows::NeverAcknowledged)))
    {
        let end = fabric.points[one.point].window.unwrap_or_default().end;
        if end - since >= SHORTEST_OUTAGE && !was_held(fabric, one.flow, Window::new(since, end)) {
            proof.point.get_or_insert(one.point);
            proof.host.get_or_insert(one.flow.key.dst);
            proof.span(Window::new(since, end));
            proof.cite([frame], shows);
            proof.flows.push(one.flow.id);
        }
    }
    let fault = TransportFault::Overdue { wait: proof.window?.len() };
    Some(proof.shows(Kind::NoResponse, Severity::Warning, Confidence::Possible, fault))
}

pub(super) fn findings(fabric: &Fabric, troubled: &[Troubled<'_>], waiting: &[Waiting<'_>]) -> Vec<Draft> {
    let stuck = troubled
        .iter()
        .filter(|one| !one.trouble.psn_reuse.any())
        .filter_map(|one| Some(Unanswered { flow: one.flow, point: one.point, stuck: one.trouble.stuck.as_ref()? }));
    let mut unanswered: Vec<_> =
        stuck.filter(|one| one.stuck.retries.count >= STUCK_RETRIES && !was_refused(fabric, one.flow)).collect();
    let told: BTreeSet<Ends> = unanswered.iter().map(Unanswered::ends).collect();
    let directory = if unanswered.is_empty() { addresses::Directory::default() } else { addresses::Directory::of(fabric) };
    let wrong_mac = directory.wrong_mac(fabric, &unanswered);
    unanswered.retain(|one| !directory.misdirected(fabric, one).is_some_and(addresses::Misdirected::is_sure));
    let small: BTreeSet<Ends> = unanswered.iter().filter(|one| one.stuck.payload <= FITS_ANY_MTU).map(Unanswered::ends).collect();
    let delivered = if unanswered.is_empty() { FxHashMap::default() } else { largest_delivered(fabric) };
    let is_too_large = |one: &Unanswered<'_>| {
        // Where small packets vanish too, size is not the cause.
        !small.contains(&one.ends()) && delivered.get(&one.ends()).is_some_and(|largest| *largest < one.stuck.payload)
    };
    let (large, others): (Vec<_>, Vec<_>) = unanswered.into_iter().partition(is_too_large);
    let drafts = [
        wrong_mac,
        black_hole(fabric, &large, &delivered),
        no_response(fabric, &others, &delivered).or_else(|| told.is_empty().then(|| overdue(fabric, troubled, waiting))?),
        addresses::arp_unanswered(fabric, &told),
    ];
    drafts.into_iter().flatten().collect()
}
