//! Storage that fails: lost connections, unanswered calls and errors.

use super::findings::Case;
use super::{Hindrance, StorageFault};
use crate::base::order::Order;
use crate::base::time::{Nanos, Window};
use crate::model::{Confidence, Limiter, Severity};
use crate::observations::Party;
use crate::protocols::Gravity;
use crate::rules::draft::Proof;
use crate::rules::thresholds::{BRIEF_OUTAGE, HANG, RECONNECTS};
use crate::rules::{Draft, Shows};
use std::cmp::Reverse;

/// Being told once or twice to try again is routine.
const ROUTINE_RETRIES: u64 = 2;

fn end_at_fault(hindrance: Hindrance) -> Option<Party> {
    match hindrance.party() {
        Limiter::Server => Some(Party::Server),
        Limiter::Client => Some(Party::Client),
        _ => None,
    }
}

impl Case<'_> {
    fn loops(&self) -> bool {
        self.study.facts.replays.count >= RECONNECTS
    }

    pub(super) fn reconnect_loop(&self) -> Option<Draft> {
        let replays = Some(&self.study.facts.replays).filter(|_| self.loops())?;
        let window = replays.window()?;
        let proof = Proof { cost: Some(window.len()), ..self.by_client([replays], Shows::RepeatedCall) };
        let fault =
            StorageFault::ReconnectLoop { replays: replays.count, period: window.len() / (replays.count - 1).cast_signed() };
        self.draft(proof, Severity::Critical, Confidence::Proven, fault)
    }

    pub(super) fn outage(&self) -> Option<Draft> {
        let study = Some(self.study).filter(|_| !self.loops())?;
        let judged = study.facts.outages.iter().map(|outage| (outage, Hindrance::of(outage, study.facts, &study.splitter)));
        let notable: Vec<_> = judged
            .filter(|(outage, hindrance)| {
                outage.window.len() >= BRIEF_OUTAGE || matches!(hindrance, Hindrance::KeepAliveExpired { .. })
            })
            .collect();
        let (longest, hindrance) = notable.iter().copied().max_by_key(|(outage, _)| outage.window.len())?;
        let total: Nanos = notable.iter().map(|(outage, _)| outage.window.len()).sum();
        let mut proof = Proof { cost: Some(total), window: Some(longest.window), ..self.blaming(end_at_fault(hindrance)) };
        proof.cite(longest.hang_up.map(|hang_up| hang_up.frame), Shows::HangUp);
        for (events, shows) in
            [(&longest.refusals, Shows::Refusal), (&longest.knocks, Shows::Knock), (&longest.replays, Shows::RepeatedCall)]
        {
            proof.cite(events.frames.iter().copied(), shows);
        }
        // A target may close a session that has done its work, as that of a discovery.
        let was_needed = longest.knocks.any() || longest.replays.any() || study.overdue.count > 0 || study.io_calls() > 0;
        let severity = match (was_needed, total >= HANG) {
            (false, _) if hindrance == Hindrance::ServerDown => Severity::Info,
            (true, true) => Severity::Critical,
            _ => Severity::Warning,
        };
        let confidence =
            if matches!(hindrance, Hindrance::KeepAliveExpired { .. }) { Confidence::Likely } else { Confidence::Proven };
        let cut_off = study.overdue.listed.first().filter(|call| call.call.time <= longest.window.start).map(|call| call.op);
        self.draft(
            proof,
            severity,
            confidence,
            StorageFault::Outage { longest: longest.clone(), hindrance, cut_off, count: notable.len(), total },
        )
    }

    pub(super) fn unanswered(&self) -> Option<Draft> {
        let (study, end) = (self.study, self.study.point.window?.end);
        let oldest = study.overdue.listed.first().filter(|_| !self.loops())?;
        let path_is_cut = study.splitter.is_cut(oldest);
        let window = Window::new(oldest.call.time, end);
        let mut proof = Proof {
            cost: Some(window.len()),
            window: Some(window),
            ..self.blaming(Some(Party::Server).filter(|_| !path_is_cut))
        };
        proof.cite(study.overdue.listed.iter().map(|call| call.call), Shows::CallWithoutReply);
        let fault = StorageFault::Unanswered {
            calls: study.overdue.count,
            oldest: oldest.op,
            age: window.len(),
            chunk_untouched: oldest.has_chunks && oldest.transfer.is_none(),
            capture_has_holes: study.overdue.may_be_missed,
            path_is_cut,
        };
        let (severity, confidence) = match (study.overdue.may_be_missed, path_is_cut) {
            (true, _) => (Severity::Info, Confidence::Possible),
            (false, true) => (Severity::Critical, Confidence::Possible),
            (false, false) => (Severity::Critical, Confidence::Likely),
        };
        self.draft(proof, severity, confidence, fault)
    }

    pub(super) fn errors(&self) -> Option<Draft> {
        let (facts, protocol) = (self.study.facts, self.study.protocol());
        let all =
            facts.ops.iter().flat_map(|((_, op), facts)| facts.errors.iter().map(move |(status, events)| (*op, *status, events)));
        let longest_loop = facts.retry_loops.iter().max_by_key(|retries| retries.window.len());
        let hang = longest_loop.filter(|retries| retries.window.len() >= HANG);
        let cost: Nanos = facts.retry_loops.iter().map(|retries| retries.window.len()).sum();
        let were_over_at_once =
            cost < BRIEF_OUTAGE && longest_loop.is_some() && facts.retry_loops.iter().all(|retries| retries.is_over);
        let gravity = |op, status, count: u64| match protocol.gravity(op, status) {
            Gravity::Retry if count <= ROUTINE_RETRIES && hang.is_none() || were_over_at_once => Gravity::Everyday,
            gravity => gravity,
        };
        let mut errors: Vec<_> =
            all.map(|(op, status, events)| (gravity(op, status, events.count), op, status, events)).collect();
        errors.retain(|(gravity, ..)| *gravity > Gravity::Expected);
        let is_the_hang = |op, status| hang.is_some_and(|retries| (retries.op, retries.status) == (op, status));
        errors.order_by(|(gravity, op, status, events)| Reverse((is_the_hang(*op, *status), *gravity, events.count)));
        let severity = if errors.iter().map(|(gravity, ..)| *gravity).max()? == Gravity::Everyday {
            Severity::Info
        } else {
            Severity::Warning
        };
        let mut proof = Proof { cost: longest_loop.map(|retries| retries.window.len()), ..self.blaming(Some(Party::Server)) };
        errors.iter().for_each(|(_, _, status, events)| proof.observe(self.study.point_id, events, Shows::ReplyWith(*status)));
        let errors = errors.iter().map(|(_, op, status, events)| (*op, *status, events.count)).collect();
        self.draft(proof, severity, Confidence::Proven, StorageFault::Errors { errors, longest_loop: longest_loop.cloned() })
    }
}
