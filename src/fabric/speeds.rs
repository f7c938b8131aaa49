//! Each link's speed, from what was given and from what its traffic shows.

use super::{Direction, Fabric};
use crate::base::rate::BitRate;
use crate::base::time::{Nanos, Window};
use crate::observations::{PacketRecord, SpeedSource};
use rayon::prelude::*;

/// Rates are taken over this many times the stamps' error, which then costs a tenth at most.
const JITTERS: i64 = 10;
/// Stamps that no other point can check may be bunched over this long.
const UNCHECKED_JITTER: Nanos = Nanos::micros(100);
/// A queue that stands for this long shows the speed at which it drains.
const STANDING: Nanos = Nanos::micros(100);
const AT_LINE_RATE: f64 = 0.93;

/// The highest rate that a direction surely kept up for `length`.
pub(super) fn peak_rate(direction: Direction<'_>, length: Nanos, jitter: Nanos) -> BitRate {
    let is_own: Vec<bool> =
        (0..direction.point().lanes.len()).map(|lane| direction.lane_ids.binary_search(&lane).is_ok()).collect();
    let own_bytes = |packet: &PacketRecord| if is_own[usize::from(packet.lane)] { u64::from(packet.wire) } else { 0 };
    let (packets, mut oldest, mut bytes, mut most) = (direction.point().log.packets_in(Window::ALL), 0, 0, 0);
    for packet in packets.iter().filter(|packet| is_own[usize::from(packet.lane)]) {
        while packet.time - packets[oldest].time > length {
            bytes -= own_bytes(&packets[oldest]);
            oldest += 1;
        }
        most = most.max(bytes);
        bytes += u64::from(packet.wire);
    }
    BitRate::of(most as f64, length + jitter).unwrap_or_default()
}

/// Whether it sent at `speed` while a packet waited for long.
fn drains_at(direction: Direction<'_>, speed: BitRate) -> bool {
    let waits = direction.queues().flat_map(|queue| &queue.facts().waits).filter(|wait| wait.length >= STANDING / 4);
    let backlog: crate::base::intervals::Intervals = waits.map(|wait| wait.window()).collect();
    let is_at_line_rate =
        |window: &Window| speed.time_for(direction.wire_in(*window) as u64) >= window.len().scaled(AT_LINE_RATE);
    backlog.iter().filter(|window| window.len() >= STANDING).any(is_at_line_rate)
}

struct LinkSpeed {
    speed: Option<BitRate>,
    is_guess: bool,
    /// The given speed, where the traffic contradicts it.
    overruled: Option<BitRate>,
}

fn speed_of(link: [Direction<'_>; 2]) -> LinkSpeed {
    let point = link[0].point();
    let is_matched = link.iter().any(|direction| direction.is_fed() || direction.feeds_another);
    let is_session = point.quality.carries_several_ports;
    let is_for_all_links = matches!(point.speed_source, Some(SpeedSource::Flag | SpeedSource::Policy));
    if point.is_sampled() || !(is_session || is_for_all_links || point.speed.is_none() && is_matched) {
        return LinkSpeed { speed: point.speed, is_guess: false, overruled: None };
    }
    let jitter = if is_matched { point.jitter } else { UNCHECKED_JITTER };
    let peak = link.into_par_iter().map(|direction| peak_rate(direction, jitter * JITTERS, jitter)).max().unwrap_or_default();
    let least = BitRate::STANDARD.into_iter().find(|speed| *speed >= peak);
    let is_shown = least.is_some_and(|least| link.iter().any(|direction| drains_at(*direction, least)));
    // In a session, the file's speed is the collector's, and the spacing of frames is that of the fastest port.
    match point.speed.filter(|_| is_for_all_links || point.speed_source == Some(SpeedSource::Topology)) {
        Some(given) if peak > given || is_shown && least < Some(given) => {
            LinkSpeed { speed: least, is_guess: !is_shown, overruled: Some(given) }
        }
        Some(given) => LinkSpeed { speed: Some(given), is_guess: false, overruled: None },
        None => LinkSpeed { speed: least, is_guess: !is_shown, overruled: None },
    }
}

pub(super) fn settle(fabric: &mut Fabric) {
    let directions: Vec<Direction<'_>> = fabric.directions().collect();
    let links: Vec<_> = directions.par_chunks(2).map(|link| (link[0].id, speed_of([link[0], link[1]]))).collect();
    for (id, LinkSpeed { speed, is_guess, overruled }) in links {
        for direction in [id, id.opposite()] {
            (fabric.directions[direction].speed, fabric.directions[direction].is_speed_a_guess) = (speed, is_guess);
        }
        if let Some((given, shown)) = overruled.zip(speed) {
            let (point, given, shown) = (fabric.direction(id).name(), given.short(), shown.short());
            let or_more = if is_guess { " or more" } else { "" };
            let warning = format!(
                "{point}: the link speed was given as {given}, and its traffic shows {shown}{or_more}; queues are judged by that"
            );
            if !fabric.sources.warnings.contains(&warning) {
                fabric.sources.warnings.push(warning);
            }
        }
    }
}
