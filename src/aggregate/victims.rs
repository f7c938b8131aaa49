//! Each incident's victims: the flows that fell short over all its episodes, or clearly in some.

use super::table::{Summary, floats, group_by, integers, largest_first, table};
use super::{Summed, latency};
use crate::base::order::Order;
use crate::base::rate::BitRate;
use crate::base::time::Nanos;
use crate::episodes::thresholds::{CLEAR_LOSS, LEAST_HARM, SHORTEST_BASELINE, VICTIM_LOSS};
use crate::episodes::{Harms, Measurement};
use crate::fabric::{Fabric, FlowId, QueueId};
use crate::model::Harm;
use polars_core::prelude::{DataFrame, PolarsResult};
use std::collections::BTreeMap;

pub struct VictimSum {
    pub flow: FlowId,
    /// How, where and with what round trips it suffered in its worst episode.
    pub harm: Harm,
    pub held_at: Option<QueueId>,
    pub rtt_before: Option<latency::RoundTrips>,
    pub rtt_during: Option<latency::RoundTrips>,
    pub stalled: Nanos,
    pub before: BitRate,
    pub during: BitRate,
    pub lost_share: f64,
    pub lost: Nanos,
}

/// One flow's measurements in some episodes, added up.
struct Shortfall {
    /// Index of the measurement with the greatest loss.
    worst: usize,
    time: Nanos,
    stalled: Nanos,
    late: Nanos,
    /// The part of that which no other incident of the same time caused.
    owed: Nanos,
    expected: f64,
    delivered: f64,
    slack: f64,
}

impl Shortfall {
    fn lost(&self) -> f64 {
        self.expected - self.delivered
    }

    fn lost_share(&self) -> f64 {
        self.late.share_of(self.time)
    }

    fn is_large(&self) -> bool {
        self.late >= LEAST_HARM && self.lost_share() >= VICTIM_LOSS
    }

    fn is_harm(&self) -> bool {
        self.is_large() && self.lost() > self.slack
    }
}

fn is_clear(one: &Measurement) -> bool {
    let is_held_up = matches!(one.tie.harm, Harm::Paused | Harm::Loss);
    is_held_up && one.time >= SHORTEST_BASELINE && one.expected - one.delivered - one.slack >= one.expected * CLEAR_LOSS
}

/// By incident and flow. The measurements come with the greatest loss first.
fn shortfalls(measurements: &DataFrame) -> PolarsResult<BTreeMap<[i64; 2], Shortfall>> {
    let sums = ["time", "stalled", "late", "owed", "expected", "delivered", "slack"].map(|name| (name, Summary::Sum, name));
    let sums = group_by(measurements, &["incident", "flow"], &[&sums[..], &[("worst", Summary::First, "index")]].concat())?;
    let (expected, delivered, slack) = (floats(&sums, "expected")?, floats(&sums, "delivered")?, floats(&sums, "slack")?);
    let shortfall = |(row, [incident, flow, worst, time, stalled, late, owed]): (usize, [i64; 7])| {
        let (expected, delivered, slack) = (expected[row], delivered[row], slack[row]);
        (
            [incident, flow],
            Shortfall {
                worst: worst as usize,
                time: Nanos(time),
                stalled: Nanos(stalled),
                late: Nanos(late),
                owed: Nanos(owed),
                expected,
                delivered,
                slack,
            },
        )
    };
    Ok(integers(&sums, ["incident", "flow", "worst", "time", "stalled", "late", "owed"])?
        .into_iter()
        .enumerate()
        .map(shortfall)
        .collect())
}

pub(super) fn add(fabric: &Fabric, incidents: &mut [Summed], harms: &[Harms]) -> PolarsResult<()> {
    incidents.iter_mut().zip(harms).for_each(|(summed, harms)| summed.undecided.clone_from(&harms.unknown));
    let rows = harms.iter().enumerate().flat_map(|(at, harms)| harms.measurements.iter().map(move |one| (at, one)));
    let rows: Vec<(usize, (usize, &Measurement))> = rows.enumerate().collect();
    let all = table!(rows, |(index, (at, one))|
        index: *index, incident: *at, flow: one.flow, time: one.time, stalled: one.tie.stalled, expected: one.expected,
        delivered: one.delivered, slack: one.slack, late: one.lost(), owed: one.lost().scaled(one.own_part), is_clear: is_clear(one),
    )?;
    let all = largest_first(&all, "late")?;
    let mut clear = shortfalls(&all.filter(all.column("is_clear")?.bool()?)?)?;

    let mut hurt = Vec::new();
    for (key, overall) in shortfalls(&all)? {
        // A flow with long breaks of its own may just have been in one.
        let may_be_a_break = overall.is_large() && overall.slack * 2.0 >= overall.expected;
        let (_, (at, worst)) = rows[overall.worst];
        match Some(overall).filter(Shortfall::is_harm).or_else(|| clear.remove(&key)) {
            Some(shortfall) => hurt.push((at, rows[shortfall.worst].1.1, shortfall)),
            None if may_be_a_break && worst.tie.harm != Harm::SharedLink => incidents[at].undecided.push(worst.flow),
            None => {}
        }
    }
    let phases: Vec<_> = hurt.iter().flat_map(|(_, worst, _)| [(worst.flow, &worst.calm), (worst.flow, &worst.during)]).collect();
    let round_trips = latency::round_trips(fabric, &phases)?;
    for ((at, worst, shortfall), round_trips) in hurt.into_iter().zip(round_trips.chunks(2)) {
        incidents[at].victims.push(VictimSum {
            flow: worst.flow,
            harm: worst.tie.harm,
            held_at: worst.tie.held_at,
            rtt_before: round_trips[0],
            rtt_during: round_trips[1],
            stalled: shortfall.stalled,
            before: BitRate::of(shortfall.expected, shortfall.time).unwrap_or_default(),
            during: BitRate::of(shortfall.delivered, shortfall.time).unwrap_or_default(),
            lost_share: shortfall.lost_share(),
            lost: shortfall.owed,
        });
    }
    incidents.iter_mut().for_each(|summed| summed.victims.order_with(|a, b| b.lost_share.total_cmp(&a.lost_share)));
    Ok(())
}
