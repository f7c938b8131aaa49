//! A collective's rounds, and who was behind in each stretch of them.
//!
//! Every host slows to the straggler's pace, so pace names nobody. Where all begin a round together, the straggler
//! begins last. Where they do not, a host that inherits the delay sends a steady time after its input arrives,
//! the same time as its peers, and the straggler keeps no such step.

use super::collectives::{Rank, STEP_GAP};
use crate::base::intervals::Intervals;
use crate::base::median;
use crate::base::order::Order;
use crate::base::time::{Nanos, Window};
use crate::rules::thresholds::{COLLECTIVE_HOSTS, ROUNDS, STRAGGLER_FACTOR, STRAGGLER_SHARE};

/// Rounds are judged this many at a time, so that a host that falls behind late in a capture shows.
const STRETCH: usize = 16;
/// A silence of all hosts parts two rounds if it has this part of the typical length, and is longer than a step's.
const PARTING_SILENCE: i64 = 8;
const STEP_SILENCE: Nanos = Nanos::micros(8);

/// Some rounds in a row.
pub(super) struct Stretch {
    pub window: Window,
    pub rounds: usize,
    pub round: Nanos,
    pub behind: Option<Behind>,
}

#[derive(Clone, Copy)]
pub(super) struct Behind {
    /// Index into the ranks.
    pub rank: usize,
    /// What it adds to each round.
    pub excess: Nanos,
    pub sign: Sign,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sign {
    SendsSlowly,
    StartsLast,
    OutOfStep,
}

/// The rank whose time stands out from all others', and by how much from the usual.
fn outlier(times: impl Iterator<Item = (usize, Nanos)> + Clone) -> Option<(usize, Nanos)> {
    let (worst, longest) = times.clone().max_by_key(|(_, time)| *time)?;
    let others = times.filter(|(rank, _)| *rank != worst).map(|(_, time)| time);
    let (usual, runner_up) = (median(others.clone())?, others.max()?);
    let excess = longest - usual;
    (longest >= usual.scaled(STRAGGLER_FACTOR) && excess > STEP_GAP && (runner_up - usual) * 2 < excess)
        .then_some((worst, excess))
}

fn costly(behind: Option<(usize, Nanos)>, sign: Sign, round: Nanos) -> Option<Behind> {
    behind.filter(|(_, excess)| *excess >= round.scaled(STRAGGLER_SHARE)).map(|(rank, excess)| Behind { rank, excess, sign })
}

/// Cuts rounds' starts into stretches, each with the first of the next for its end.
fn stretches(starts: &[Nanos]) -> impl Iterator<Item = &[Nanos]> {
    let (rounds, parts) = (starts.len().saturating_sub(1), (starts.len() / STRETCH).max(1));
    (0..parts)
        .filter(move |_| starts.len() >= ROUNDS)
        .map(move |part| &starts[rounds * part / parts..=rounds * (part + 1) / parts])
}

fn period(starts: impl Iterator<Item = Nanos> + Clone) -> Option<Nanos> {
    median(starts.clone().zip(starts.skip(1)).map(|(one, next)| next - one))
}

fn first_send(rank: &Rank<'_>, window: Window) -> Option<Nanos> {
    rank.sent.touching(window).first().map(|step| step.start)
}

/// The instants after a silence at which all hosts but one at most began to send, and not for having received.
fn common_starts(ranks: &[Rank<'_>]) -> Vec<Nanos> {
    let steps = || ranks.iter().flat_map(|rank| rank.sent.iter().copied());
    let mut silences: Vec<Nanos> = steps().collect::<Intervals>().windows(2).map(|pair| pair[1].start - pair[0].end).collect();
    silences.sort_unstable();
    let (half, mut shorter) = (silences.iter().copied().sum::<Nanos>() / 2, Nanos::ZERO);
    let typical = silences.into_iter().find(|silence| {
        shorter += *silence;
        shorter >= half
    });
    let is_common = |activity: &&Window| {
        let starts = ranks.iter().filter_map(|rank| Some((rank, first_send(rank, **activity)?)));
        let has_received = |rank: &Rank<'_>, by: Nanos| {
            rank.received.touching(**activity).iter().any(|step| step.start >= activity.start - STEP_GAP && step.end < by)
        };
        starts.clone().count() + 1 >= ranks.len() && starts.filter(|(rank, start)| !has_received(rank, *start)).count() > 1
    };
    let activities = Intervals::joined(steps(), STEP_SILENCE.max(typical.unwrap_or_default() / PARTING_SILENCE));
    // All may fall silent in mid-round, until the one host that has not begun does.
    let goes_on_from = |before: Window, activity: Window| {
        let mut absent = ranks.iter().filter(|rank| first_send(rank, before).is_none());
        absent.next().is_some_and(|late| absent.next().is_none() && first_send(late, activity) == Some(activity.start))
    };
    let new_rounds = activities.windows(2).filter(|pair| !goes_on_from(pair[0], pair[1])).map(|pair| &pair[1]);
    new_rounds.filter(is_common).map(|activity| activity.start).collect()
}

fn begun_together(ranks: &[Rank<'_>], starts: &[Nanos]) -> Option<Stretch> {
    let (round, rounds) = (period(starts.iter().copied())?, || starts.windows(2).map(|pair| Window::new(pair[0], pair[1])));
    let lateness = |rank: &Rank<'_>| median(rounds().filter_map(|round| Some(first_send(rank, round)? - round.start)));
    let lateness: Vec<Nanos> = ranks.iter().map(lateness).collect::<Option<_>>()?;
    let is_regular = rounds().filter(|own| (own.len() - round).abs() * 4 <= round).count() * 3 >= rounds().count() * 2;
    is_regular.then(|| Stretch {
        window: Window::new(starts[0], starts[starts.len() - 1]),
        rounds: starts.len() - 1,
        round,
        behind: costly(outlier(lateness.into_iter().enumerate()), Sign::StartsLast, round),
    })
}

/// How one rank sent during a stretch.
struct Rhythm {
    rank: usize,
    period: Nanos,
    /// From its latest input, or its own last output, to its next output.
    reactions: Vec<Nanos>,
    sending: Nanos,
}

fn rhythm(at: usize, rank: &Rank<'_>, window: Window) -> Option<Rhythm> {
    let sent = Some(rank.sent.touching(window)).filter(|sent| sent.len() + 1 >= ROUNDS)?;
    let reaction = |pair: &[Window]| {
        let input = rank.received[..rank.received.partition_point(|input| input.end <= pair[1].start)].last();
        pair[1].start - input.map_or(pair[0].end, |input| input.end.max(pair[0].end))
    };
    Some(Rhythm {
        rank: at,
        period: period(sent.iter().map(|step| step.start))?,
        reactions: sent.windows(2).map(reaction).collect(),
        sending: median(sent.iter().map(|step| step.len()))?,
    })
}

/// The rank that is out of step, and how much longer a round takes than its peers need.
fn out_of_step(rhythms: &[Rhythm], round: Nanos) -> Option<(usize, Nanos)> {
    let usual = median(rhythms.iter().flat_map(|own| own.reactions.iter().copied()))?;
    let off = |own: &Rhythm| (own.rank, median(own.reactions.iter().map(|time| (*time - usual).abs())).unwrap_or_default());
    Some((outlier(rhythms.iter().map(off))?.0, round - usual - median(rhythms.iter().map(|own| own.sending))?))
}

fn step_by_step(ranks: &[Rank<'_>], starts: &[Nanos]) -> Option<Stretch> {
    let window = Window::new(starts[0], starts[starts.len() - 1]);
    let mut rhythms: Vec<Rhythm> = ranks.iter().enumerate().filter_map(|(at, rank)| rhythm(at, rank, window)).collect();
    let round = median(rhythms.iter().map(|own| own.period))?;
    rhythms.retain(|own| (own.period - round).abs() * 8 <= round);
    let slow = costly(outlier(rhythms.iter().map(|own| (own.rank, own.sending))), Sign::SendsSlowly, round);
    let behind = slow.or_else(|| costly(out_of_step(&rhythms, round), Sign::OutOfStep, round));
    let is_in_step = rhythms.len() >= COLLECTIVE_HOSTS && rhythms.len() * 4 >= ranks.len() * 3;
    is_in_step.then_some(Stretch { window, rounds: starts.len() - 1, round, behind })
}

/// Empty if the hosts keep no rounds.
pub(super) fn of(ranks: &[Rank<'_>]) -> Vec<Stretch> {
    // Of three hosts, two begin together by chance.
    let starts = if ranks.len() > COLLECTIVE_HOSTS { common_starts(ranks) } else { Vec::new() };
    let mut together: Vec<Stretch> = stretches(&starts).filter_map(|starts| begun_together(ranks, starts)).collect();
    let typical = median(ranks.iter().enumerate().map(|(at, rank)| (rank.sent.len(), at))).map_or(0, |(_, at)| at);
    let steps: Vec<Nanos> = ranks[typical].sent.iter().map(|step| step.start).collect();
    let mut others = Vec::new();
    for stretch in stretches(&steps).filter_map(|starts| step_by_step(ranks, starts)) {
        let middle = stretch.window.start + stretch.window.len() / 2;
        let at = together.partition_point(|known| known.window.end < middle);
        match together.get_mut(at).filter(|known| known.window.contains(middle)) {
            // A round of many steps says nothing by the rhythm of those.
            Some(known) if known.behind.is_none() && known.round < stretch.round * 2 => known.behind = stretch.behind,
            Some(_) => {}
            None => others.push(stretch),
        }
    }
    let has_many_steps = |step: &Stretch| together.first().is_some_and(|known| known.round >= step.round * 2);
    others.retain(|step| !has_many_steps(step));
    together.extend(others);
    together.order_by(|stretch| stretch.window);
    together
}
