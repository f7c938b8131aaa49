//! Packets that waited in one switch for a link that was neither full nor silent, as far as the capture shows.

use super::{Sign, draft, is_explained};
use crate::base::intervals::Intervals;
use crate::base::time::Window;
use crate::fabric::{Queue, Stay, WaitCause};
use crate::observations::PacketRecord;
use crate::rules::thresholds::{DEEP_QUEUE, LASTING_SLOWDOWN, PAUSED_SHARE};
use crate::rules::{Draft, Shows};

pub(super) fn at(queue: Queue<'_>, explained: &Intervals) -> Option<Draft> {
    let direction = queue.direction();
    let is_long = |stay: &&Stay| stay.window.len() >= DEEP_QUEUE.max(queue.jitter(stay) * 2);
    let has_no_cause = |stay: &&Stay| stay.is_adjacent && !stay.is_stranded && stay.cause != WaitCause::Busy;
    let waited = || queue.stays.iter().filter(is_long).filter(has_no_cause);
    let is_a_puzzle = |window: &Window| {
        let was_paused = queue.held.covered_in(*window).share_of(window.len()) >= PAUSED_SHARE;
        let was_kept = queue.point().log.covered().covers(*window);
        window.len() >= LASTING_SLOWDOWN && was_kept && !was_paused && !is_explained(direction, explained, *window)
    };
    let backlogs: Intervals = waited().map(|stay| stay.window).collect();
    let windows: Intervals = backlogs.iter().copied().filter(is_a_puzzle).collect();
    let longest = waited().filter(|stay| windows.covers(stay.window)).max_by_key(|stay| stay.window.len())?;
    let flows = queue.flows().filter(|(flow, _)| flow.has_data && flow.lives_in(&windows)).map(|(flow, _)| flow.id);
    let sign = Sign::IdleQueue { longest_wait: longest.window.len(), load: direction.load_in(&windows)? };
    let mut draft = draft(direction, &windows, flows.collect(), sign);
    let leaving = direction.packets_in(Window::at(longest.window.end)).next().map(PacketRecord::frame);
    draft.proof.cite(leaving, Shows::PacketAfterLongestWait);
    Some(draft)
}
