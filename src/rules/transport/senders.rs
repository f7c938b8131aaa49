//! Senders that resend too soon, not at all, or with the wrong PSN: `early_timeout`, `sender_stalled` and `psn_reuse`.

use super::{TransportFault, Troubled};
use crate::base::frame::Events;
use crate::base::time::{Nanos, Window};
use crate::fabric::Fabric;
use crate::model::{Confidence, Kind, Severity};
use crate::observations::Unacked;
use crate::rules::draft::{Draft, Proof, Shows};
use crate::rules::thresholds::{HASTY_RESENDS, HASTY_SHARE, LONGEST_ACK_TIMEOUT, OVERDUE_ANSWER};

/// Resends after the ACK has passed the tap come from a hasty timer if they are the rule, and else from a lost ACK.
pub(super) fn hasty_resends<'a>(fabric: &Fabric, one: &Troubled<'a>) -> Option<&'a Events> {
    let (trouble, made) = (one.trouble, one.flow.fullest().facts.sent.messages);
    let (after_ack, messages) = (&trouble.resent_after_ack, made.send + made.write + made.read + made.atomic);
    let is_the_rule = after_ack.count >= HASTY_RESENDS && after_ack.count as f64 >= messages as f64 * HASTY_SHARE;
    // Both ends of a connection mostly have one timeout, and they have one round trip.
    let peer_is_hasty = fabric.flows.reverse_trouble(one.flow).is_some_and(|peer| peer.early_timeouts.any());
    let events = if (is_the_rule || peer_is_hasty) && after_ack.count > trouble.early_timeouts.count {
        after_ack
    } else {
        &trouble.early_timeouts
    };
    // A pause or a late packet makes any timer look hasty.
    let is_explained =
        |window: Window| super::was_held(fabric, one.flow, window) || trouble.reordered.any() || trouble.psn_reuse.any();
    events.window().is_some_and(|window| !is_explained(window)).then_some(events)
}

pub(super) fn early_timeout(fabric: &Fabric, troubled: &[Troubled<'_>]) -> Option<Draft> {
    let (mut proof, mut retries, mut wasted_bytes) = (Proof::default(), 0, 0);
    for (one, events) in troubled.iter().filter_map(|one| Some((one, hasty_resends(fabric, one)?))) {
        proof.observe(one.point, events, Shows::NeedlessRetry);
        proof.host.get_or_insert(one.flow.key.src);
        proof.flows.push(one.flow.id);
        retries += events.count;
        let responses = fabric.flows.reverse_of(one.flow).filter(|_| one.flow.fullest().facts.sent.messages.read > 0);
        wasted_bytes +=
            one.trouble.wasted_bytes + responses.map_or(0, |flow| flow.fullest().count(|trouble| trouble.wasted_bytes));
    }
    let severity = if retries >= HASTY_RESENDS { Severity::Warning } else { Severity::Info };
    (retries > 0).then(|| {
        proof.shows(Kind::EarlyTimeout, severity, Confidence::Likely, TransportFault::EarlyTimeout { retries, wasted_bytes })
    })
}

/// Packets that no point saw acknowledged or resent, and for how long the capture went on after them.
pub(super) struct Waiting<'a> {
    pub of: Troubled<'a>,
    pub unacked: &'a Unacked,
    pub wait: Nanos,
}

pub(super) fn left_waiting<'a>(fabric: &Fabric, troubled: &[Troubled<'a>]) -> Vec<Waiting<'a>> {
    let mut lacks_packets = rustc_hash::FxHashMap::default();
    let waiting = |one: &Troubled<'a>| {
        let (unacked, point) = (one.trouble.unacked.as_ref()?, &fabric.points[one.point]);
        let since = Some(Window::new(unacked.since, point.window?.end)).filter(|since| since.len() >= OVERDUE_ANSWER)?;
        let mut paired = one.flow.tracked().filter(|seen| seen.facts.pairing.is_some());
        let is_so_everywhere = paired.all(|seen| seen.trouble().is_some_and(|trouble| trouble.unacked.is_some()));
        let has_other_cause = one.trouble.stuck.is_some()
            || one.trouble.psn_reuse.any()
            || super::was_refused(fabric, one.flow)
            || super::was_held(fabric, one.flow, since);
        let may_be_unseen = point.is_blind_in(since)
            || super::is_answered_elsewhere(fabric, one.flow, since.start)
            || *lacks_packets.entry(one.point).or_insert_with(|| super::misses_packets(fabric, one.point));
        (is_so_everywhere && !has_other_cause && !may_be_unseen).then_some(Waiting { of: *one, unacked, wait: since.len() })
    };
    troubled.iter().filter_map(waiting).collect()
}

pub(super) fn stalled(fabric: &Fabric, waiting: &[Waiting<'_>]) -> Option<Draft> {
    let (mut proof, mut packets, mut was_asked) = (Proof::default(), 0, false);
    for &Waiting { of: one, unacked, wait } in waiting {
        let rnr_timer = fabric.flows.reverse_trouble(one.flow).map(|trouble| trouble.rnr_timer);
        let ignores_a_nak = unacked.was_refused && wait > rnr_timer.unwrap_or_default() * 2;
        if ignores_a_nak || wait >= LONGEST_ACK_TIMEOUT {
            proof.point.get_or_insert(one.point);
            proof.host.get_or_insert(one.flow.key.src);
            proof.span(Window::new(unacked.since, unacked.since + wait));
            proof.cite([unacked.frame], if unacked.was_refused { Shows::NakNotFollowed } else { Shows::NeverAcknowledged });
            proof.flows.push(one.flow.id);
            proof.cost = proof.cost.max(Some(wait));
            (packets, was_asked) = (packets + unacked.packets, was_asked || ignores_a_nak);
        }
    }
    let fault = TransportFault::Stalled { packets, wait: proof.cost?, was_asked };
    let (severity, confidence) =
        if was_asked { (Severity::Critical, Confidence::Likely) } else { (Severity::Warning, Confidence::Possible) };
    Some(proof.shows(Kind::SenderStalled, severity, confidence, fault))
}

pub(super) fn psn_reuse(troubled: &[Troubled<'_>]) -> Option<Draft> {
    let mut proof = Proof::default();
    for one in troubled.iter().filter(|one| one.trouble.psn_reuse.any()) {
        proof.observe(one.point, &one.trouble.psn_reuse, Shows::ReusedPsn);
        proof.host.get_or_insert(one.flow.key.src);
        proof.flows.push(one.flow.id);
    }
    let fault = TransportFault::PsnReuse { sender: proof.host? };
    Some(proof.shows(Kind::PsnReuse, Severity::Critical, Confidence::Likely, fault))
}
