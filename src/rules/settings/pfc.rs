//! Flow control that does not do its job: `global_pause`, `pause_ignored` and `loss_despite_pause`.

use super::SettingFault;
use crate::base::spans::Span;
use crate::base::time::{Nanos, Window};
use crate::episodes::thresholds::{EPISODE_GAP, HIDING_CAPTURE_LOSS};
use crate::fabric::{Direction, Fabric, Hold};
use crate::model::{Confidence, Kind, Severity};
use crate::observations::{PauseFacts, PauseOverrun};
use crate::rules::draft::Proof;
use crate::rules::thresholds::{LATE_PACKETS, SOFTWARE_JITTER};
use crate::rules::{Draft, Shows};

/// How the traffic of one link direction took one sender's pauses.
pub struct Obedience<'a> {
    pub direction: Direction<'a>,
    pub hold: &'a Hold,
    pub pause: &'a PauseFacts,
    /// The lane that went on longest after an XOFF.
    pub slowest: Option<&'a PauseOverrun>,
    pub headroom: u64,
    /// The time after which a packet is too late, with the slack that the time stamps need.
    pub limit: Option<Nanos>,
    pub late_packets: u64,
}

impl<'a> Obedience<'a> {
    fn of(direction: Direction<'a>, hold: &'a Hold, pause: &'a PauseFacts) -> Self {
        let (point, quality) = (direction.point(), &direction.point().quality);
        let overruns = || pause.overruns.iter().filter(|overrun| hold.lanes.contains(&(overrun.lane as usize)));
        let slack = quality.resolution.unwrap_or_default() + if quality.has_wire_time() { Nanos::ZERO } else { SOFTWARE_JITTER };
        let limit = point.allowed_response().map(|allowed| allowed + slack);
        Self {
            direction,
            hold,
            pause,
            slowest: overruns().max_by_key(|overrun| overrun.responses.max()),
            headroom: overruns().map(|overrun| overrun.most_bytes).sum(),
            limit,
            late_packets: limit
                .map_or(0, |limit| overruns().map(|overrun| overrun.ages.count_above(limit.0.cast_unsigned())).sum()),
        }
    }

    pub fn slowest_response(&self) -> Option<Nanos> {
        self.slowest?.responses.longest()
    }

    fn is_ignored(&self) -> bool {
        // After an XON that the capture missed, every packet looks late.
        self.late_packets >= LATE_PACKETS && !self.hold.direction_guessed && self.direction.missed_share <= HIDING_CAPTURE_LOSS
    }

    /// It had traffic to stop, and stopped it for longer than the limit.
    pub fn is_shown(&self) -> bool {
        let point = self.direction.point();
        let is_near_traffic = |span: &Span| {
            self.hold
                .lanes
                .iter()
                .any(|lane| !span.window.widened(EPISODE_GAP).slice(&point.lanes[*lane].bins, |bin| bin.window).is_empty())
        };
        let outlasts = |limit: Nanos| self.pause.spans.all().iter().any(|span| span.longest > limit && is_near_traffic(span));
        self.late_packets < LATE_PACKETS && point.quality.has_wire_time() && self.limit.is_some_and(outlasts)
    }
}

pub fn obedience(fabric: &Fabric) -> impl Iterator<Item = Obedience<'_>> {
    fabric.directions().flat_map(|direction| direction.pauses().map(move |(hold, pause)| Obedience::of(direction, hold, pause)))
}

pub(super) fn global_pause(fabric: &Fabric) -> Option<Draft> {
    let (mut proof, mut source) = (Proof::default(), None);
    for (id, point) in fabric.points.with_ids() {
        for pause in point.pauses.iter().filter(|pause| pause.priority.is_none()) {
            source.get_or_insert(pause.source);
            proof.observe(id, &pause.xoff, Shows::GlobalXoff);
            proof.observe(id, &pause.xon, Shows::GlobalXon);
            if point.speed.is_some() {
                proof.add_cost(pause.spans.covered());
            }
        }
    }
    let fault = SettingFault::GlobalPause { source: source?, frames: fabric.points.iter().map(|point| point.counts.pause).sum() };
    Some(proof.shows(Kind::GlobalPause, Severity::Warning, Confidence::Proven, fault))
}

pub(super) fn pause_ignored(fabric: &Fabric) -> Option<Draft> {
    let ignored: Vec<Obedience<'_>> = obedience(fabric).filter(Obedience::is_ignored).collect();
    let worst = ignored.iter().max_by_key(|one| one.late_packets)?;
    let mut proof = Proof { point: Some(worst.direction.point_id), ..Proof::default() };
    for [xoff, late] in ignored.iter().filter_map(|one| Some(one.slowest?.slowest)) {
        proof.span(Window::new(xoff.time, late.time));
        proof.cite([xoff], Shows::Xoff);
        proof.cite([late], Shows::PacketLongAfterXoff);
    }
    let is_proven = worst.hold.from_station && worst.direction.point().quality.has_wire_time();
    let fault = SettingFault::PauseIgnored {
        direction: worst.direction.id,
        priority: worst.pause.priority,
        late_packets: worst.late_packets,
        slowest: worst.slowest_response(),
    };
    Some(proof.shows(
        Kind::PauseIgnored,
        Severity::Critical,
        if is_proven { Confidence::Proven } else { Confidence::Likely },
        fault,
    ))
}

pub(super) fn loss_despite_pause(fabric: &Fabric) -> Option<Draft> {
    let (mut proof, mut fault) = (Proof::default(), None);
    for one in obedience(fabric).filter(|one| one.late_packets < LATE_PACKETS) {
        let flight = one.limit.unwrap_or(SOFTWARE_JITTER) * 2;
        for (flow, seen) in one.direction.flows().filter(|(_, seen)| one.hold.lanes.contains(&(seen.lane as usize))) {
            // The packets passed here, around an XOFF, and vanished beyond.
            let Some(trouble) = seen.trouble().filter(|trouble| trouble.losses.count > trouble.losses_upstream) else { continue };
            let xoff = |loss: &Span| one.pause.spans.touching(Window::at(loss.window.start).widened(flight)).first();
            let hits: Vec<_> = trouble.recoveries.all().iter().filter_map(|loss| Some((loss, xoff(loss)?))).collect();
            if hits.is_empty() || hits.len() * 2 < trouble.recoveries.all().len() {
                continue;
            }
            for (loss, pause) in hits {
                proof.span(loss.window);
                proof.add_cost(loss.covered);
                proof.cite([pause.frame], Shows::Xoff);
                proof.cite([loss.frame], Shows::ResendAfterXoff);
            }
            proof.point.get_or_insert(seen.point);
            proof.flows.push(flow.id);
            fault.get_or_insert(SettingFault::LossDespitePause { direction: one.direction.id, headroom: one.headroom });
        }
    }
    Some(proof.shows(Kind::LossDespitePause, Severity::Critical, Confidence::Likely, fault?))
}
