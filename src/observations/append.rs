//! Joins the observations of a link with those of its next stretch, as when each file of a ring has a digest.
//!
//! What spans the seam is lost: the round trip of a packet whose ACK is in the next file, or a call whose reply is.

use super::{
    CallFacts, Ecn, FlowFacts, MountFacts, OpFacts, Outage, PacketKind, PauseFacts, PointFacts, Quality, SentFacts, Trouble,
    count_class,
};
use crate::base::addr::FlowKey;
use crate::base::index;
use crate::base::order::Order;
use crate::base::series::Bin;
use crate::base::time::{Nanos, Window};
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// A call that has waited this long at a seam is unanswered, whatever the next file holds.
const OVERDUE: Nanos = Nanos::secs(1);

/// Where the first items of a list are, by their keys.
pub struct Places<K> {
    by_key: FxHashMap<K, usize>,
    items: usize,
}

impl<K> Default for Places<K> {
    fn default() -> Self {
        Self { by_key: FxHashMap::default(), items: 0 }
    }
}

/// A flow's key, and for a further pass its lane and TTL.
pub type FlowPlaces = Places<(FlowKey, Option<(u32, u8)>)>;

impl<K: Eq + Hash> Places<K> {
    /// Appends each of `later` to the item with its key, or adds it. Returns where each went.
    fn append<T>(&mut self, items: &mut Vec<T>, later: Vec<T>, key: impl Fn(&T) -> K, append: impl Fn(&mut T, T)) -> Vec<u32> {
        self.by_key.extend(items.iter().enumerate().skip(self.items).map(|(at, item)| (key(item), at)));
        self.items = items.len();
        let place = |item: T| {
            let at = self.by_key.get(&key(&item)).copied().unwrap_or(items.len());
            match items.get_mut(at) {
                Some(earlier) => append(earlier, item),
                None => items.push(item),
            }
            index(at)
        };
        later.into_iter().map(place).collect()
    }
}

/// For lists that stay short.
fn append_by_key<T, K: Eq + Hash>(
    items: &mut Vec<T>,
    later: Vec<T>,
    key: impl Fn(&T) -> K,
    append: impl Fn(&mut T, T),
) -> Vec<u32> {
    Places::default().append(items, later, key, append)
}

impl Trouble {
    /// The next stretch begins with a further try at `resumed`, and takes that for the first.
    fn get_through(&mut self, resumed: Nanos, later: Option<&mut Self>) {
        let Some(stuck) = self.stuck.take() else { return };
        let Some(&first_retry) = stuck.retries.frames.first() else { return };
        let so_far = super::Silence { window: Window::new(stuck.since, resumed), retries: stuck.retries.count + 1, first_retry };
        if let Some(rest) = later.and_then(|later| later.silences.iter_mut().find(|silence| silence.window.start <= resumed)) {
            *rest =
                super::Silence { window: so_far.window.hull(rest.window), retries: so_far.retries + rest.retries, first_retry };
        } else {
            self.losses.add(first_retry);
            self.add_silence(so_far);
        }
    }

    pub fn append(&mut self, mut later: Self) {
        self.events_mut().into_iter().zip(later.events_mut()).for_each(|(events, later)| events.append(later));
        self.retransmitted += later.retransmitted;
        self.wasted_bytes += later.wasted_bytes;
        self.losses_upstream += later.losses_upstream;
        self.gaps += later.gaps;
        self.page_faults += later.page_faults;
        self.unacked = later.unacked;
        later.silences.into_iter().for_each(|silence| self.add_silence(silence));
        self.recoveries.append(&later.recoveries);
        self.recovery_times.merge(&later.recovery_times);
        self.rnr_wait += later.rnr_wait;
        self.rnr_timer = self.rnr_timer.max(later.rnr_timer);
        self.fatal_syndrome = self.fatal_syndrome.max(later.fatal_syndrome);
        match (&mut self.stuck, later.stuck) {
            (Some(stuck), Some(still)) => stuck.retries.append(&still.retries),
            (stuck, later) => *stuck = later.or(stuck.take()),
        }
    }
}

impl Ecn {
    fn append(&mut self, later: &Self) {
        self.ce.append(&later.ce);
        self.cnps.append(&later.cnps);
        self.ce_to_cnp.merge(&later.ce_to_cnp);
        self.ce_delivered |= later.ce_delivered;
        if later.cnps.any() {
            (self.cnp_dscp, self.cnp_priority) = (later.cnp_dscp, later.cnp_priority);
        }
    }
}

fn append_bins(bins: &mut Box<[Bin]>, later: &[Bin]) {
    // The allocator can mostly grow it in place.
    let mut all = std::mem::take(bins).into_vec();
    all.reserve_exact(later.len());
    all.extend_from_slice(later);
    *bins = all.into();
}

impl SentFacts {
    fn append(&mut self, later: &Self) {
        (self.last_data, self.ends_mid_message) = (later.last_data, later.ends_mid_message);
        later.classes.iter().for_each(|(dscp, packets)| count_class(&mut self.classes, *dscp, *packets));
        self.traffic.add(&later.traffic);
        self.messages.add(&later.messages);
        self.largest_acked = self.largest_acked.max(later.largest_acked);
        self.largest_payload = self.largest_payload.max(later.largest_payload);
        self.asked.append(&later.asked);
        self.ack_rtt.merge(&later.ack_rtt);
        self.read_latency.merge(&later.read_latency);
        self.completion.merge(&later.completion);
        if !self.bursts_cut {
            self.bursts.extend_from_slice(&later.bursts);
            self.bursts_cut = later.bursts_cut;
        }
    }
}

impl FlowFacts {
    fn append(&mut self, mut later: Self) {
        if !self.is_flow() && later.is_flow() {
            (self.sent.to_mut().first_data, self.lane, self.service, self.src_port) =
                (later.sent.first_data, later.lane, later.service, later.src_port);
        }
        if later.is_flow() {
            self.sent.to_mut().append(&later.sent);
        }
        self.last = later.last;
        self.is_rerouted |= later.is_rerouted;
        self.answers.add(&later.answers);
        self.pairing = self.pairing.into_iter().chain(later.pairing).max_by_key(|pairing| pairing.votes);
        self.path_mtu = self.path_mtu.or(later.path_mtu);
        self.icrc_checked += later.icrc_checked;
        self.answered.append(&later.answered);
        if let Some(later) = later.outer {
            let outer = self.outer.get_or_insert_default();
            later.classes.iter().for_each(|(dscp, packets)| count_class(&mut outer.classes, *dscp, *packets));
            (outer.ends, outer.not_ect, outer.cnp_dscp) =
                (later.ends, outer.not_ect + later.not_ect, later.cnp_dscp.or(outer.cnp_dscp));
        }
        self.trouble.iter_mut().for_each(|trouble| trouble.unacked = None);
        append_bins(&mut self.bins, &later.bins);
        // A request that was being retried at the seam got through if later packets were acknowledged.
        if let Some(trouble) = self.trouble.as_mut().filter(|_| later.sent.largest_acked.is_some()) {
            trouble.get_through(later.sent.first_data.time, later.trouble.as_deref_mut());
        }
        later.trouble.into_iter().for_each(|trouble| self.trouble_mut().append(*trouble));
        later.ecn.into_iter().for_each(|ecn| self.ecn_mut().append(&ecn));
    }
}

impl PauseFacts {
    fn append(&mut self, later: Self) {
        self.xoff.append(&later.xoff);
        self.xon.append(&later.xon);
        self.untimed.extend(later.untimed);
        self.spans.append(&later.spans);
        append_by_key(
            &mut self.overruns,
            later.overruns,
            |overrun| overrun.lane,
            |overrun, later| {
                if later.responses.max() > overrun.responses.max() {
                    overrun.slowest = later.slowest;
                }
                overrun.ages.merge(&later.ages);
                overrun.responses.merge(&later.responses);
                overrun.most_bytes = overrun.most_bytes.max(later.most_bytes);
            },
        );
    }
}

impl OpFacts {
    fn append(&mut self, later: Self) {
        self.calls.append(&later.calls);
        self.unaligned.append(&later.unaligned);
        later.errors.into_iter().for_each(|(status, events)| self.errors.entry(status).or_default().append(&events));
        self.latency.merge(&later.latency);
        self.sizes.merge(&later.sizes);
        self.replies += later.replies;
        self.inferred += later.inferred;
        self.sizes_hidden += later.sizes_hidden;
        self.bytes += later.bytes;
        self.placed += later.placed;
        self.sequential += later.sequential;
    }
}

impl MountFacts {
    /// An outage that was open at the seam lasted until the next file's first call.
    fn append_outages(&mut self, later: Vec<Outage>, first_call: Option<Nanos>) {
        if let Some((open, resumed)) = self.outages.last_mut().filter(|outage| !outage.is_over).zip(first_call) {
            (open.window.end, open.is_over) = (open.window.end.max(resumed), true);
        }
        self.outages.extend(later);
    }

    fn append(&mut self, later: Self, seam: Nanos) {
        // The replies to the calls that were open at the seam are in the next file, where they fit no call.
        if later.ops.values().any(|op| op.replies > 0) {
            let is_overdue = |made: Nanos| seam - made >= OVERDUE;
            self.unanswered.retain(|call| is_overdue(call.call.time));
            self.unanswered_times.retain(|made| is_overdue(*made));
        }
        self.unanswered.extend(later.unanswered);
        self.unanswered_times.extend(later.unanswered_times);
        self.connections = self.connections.max(later.connections);
        later.ops.into_iter().for_each(|(key, op)| self.ops.entry(key).or_default().append(op));
        later.other_programs.into_iter().for_each(|(program, calls)| *self.other_programs.entry(program).or_default() += calls);
        self.offered = later.offered.or(self.offered);
        if later.replays.count > self.replays.count {
            self.replays = later.replays;
        }
        let (occupancy, more) = (&mut self.occupancy, later.occupancy);
        occupancy.busy += more.busy;
        occupancy.call_time += more.call_time;
        occupancy.connection_busy += more.connection_busy;
        occupancy.at_limit += more.at_limit;
        occupancy.limit_hits.append(&more.limit_hits);
        occupancy.idle.merge(&more.idle);
        (occupancy.peak, occupancy.credits) = (occupancy.peak.max(more.peak), more.credits.or(occupancy.credits));
        self.transfers.append(&later.transfers);
        self.append_outages(later.outages, later.calls.first().map(|call| call.call.time));
        self.retry_loops.extend(later.retry_loops);
        self.keep_alive = later.keep_alive.or(self.keep_alive);
        later.files.into_iter().for_each(|(file, usage)| *self.files.entry(file).or_default() += usage);
        self.file_names.extend(later.file_names);
        later
            .by_connection
            .into_iter()
            .for_each(|(connection, usage)| *self.by_connection.entry(connection).or_default() += usage);
        later.tcp.iter().for_each(|(port, tcp)| self.tcp.entry(*port).or_default().append(tcp));
        let thinning = self.thinning.max(later.thinning);
        if thinning > self.thinning {
            self.calls.retain(|call| call.has_row(thinning));
        }
        self.calls.extend(later.calls.into_iter().filter(|call| call.has_row(thinning)));
        self.thinning = thinning;
        self.slowest.extend(later.slowest);
        self.slowest.order_by(|call| std::cmp::Reverse(CallFacts::latency(call)));
        self.slowest.truncate(Self::SLOWEST);
    }
}

impl Quality {
    fn append(&mut self, later: &Self) {
        self.snap_len = self.snap_len.max(later.snap_len);
        self.resolution = self.resolution.into_iter().chain(later.resolution).min();
        self.spaced_at = self.spaced_at.max(later.spaced_at);
        self.sampling = self.sampling.max(later.sampling);
        self.carries_several_ports |= later.carries_several_ports;
        self.bunched |= later.bunched;
        self.back_to_back |= later.back_to_back;
        self.hardware_time |= later.hardware_time;
        self.steps_back += later.steps_back;
        self.duplicates += later.duplicates;
        self.dropped = self.dropped.into_iter().chain(later.dropped).reduce(u64::saturating_add);
        self.mirror_lost.append(&later.mirror_lost);
    }
}

impl PointFacts {
    /// Both must refer to one list of files, and `later` must begin after this ends.
    /// `known` is kept from one call to the next. Returns the places of the flows that `later` has.
    pub fn append(&mut self, mut later: Self, known: &mut FlowPlaces) -> Vec<u32> {
        let lanes = append_by_key(
            &mut self.lanes,
            later.lanes,
            |lane| lane.key,
            |lane, later| {
                append_bins(&mut lane.bins, &later.bins);
                lane.silences.append(&later.silences);
                lane.slow_trips.append(&later.slow_trips);
                lane.ce.append(&later.ce);
                lane.shared_silences += later.shared_silences;
                lane.unlisted_full += later.unlisted_full;
            },
        );
        later.flows.iter_mut().for_each(|flow| flow.lane = lanes[flow.lane as usize]);
        let flows = known.append(
            &mut self.flows,
            later.flows,
            |flow| (flow.key, flow.is_further_pass.then_some((flow.lane, flow.ttl))),
            |flow, later| flow.append(*later),
        );
        for overrun in later.pauses.iter_mut().flat_map(|pause| &mut pause.overruns) {
            overrun.lane = lanes[overrun.lane as usize];
        }
        append_by_key(&mut self.pauses, later.pauses, |pause| (pause.source, pause.priority), PauseFacts::append);
        self.pauses.order_by(|pause| (pause.source, pause.priority));
        for spell in &mut later.spells.list {
            spell.lane = lanes[spell.lane as usize];
            spell.shares.iter_mut().for_each(|share| share.flow = flows[share.flow as usize]);
        }
        if self.spells.speed < later.spells.speed {
            self.spells = later.spells;
        } else if self.spells.speed == later.spells.speed {
            self.spells.list.extend(later.spells.list);
            self.spells.dropped += later.spells.dropped;
            self.spells.dropped_marked += later.spells.dropped_marked;
        }
        for packet in &mut later.zoom.packets {
            packet.lane = lanes[usize::from(packet.lane)] as u16;
            if packet.kind != PacketKind::Foreign {
                packet.flow = flows[packet.flow as usize];
            }
        }
        self.zoom.packets.extend(later.zoom.packets);
        // Each side's zoom claims all time beyond its own packets, of which only the seam is still true.
        let seam = later.window.unwrap_or_default().start;
        let [before, after] = [(Window::ALL.start, seam), (seam, Window::ALL.end)].map(|(start, end)| Window::new(start, end));
        self.zoom.covered = self.zoom.covered.within(before).chain(later.zoom.covered.within(after)).collect();
        later.samples.iter_mut().for_each(|sample| sample.flow = flows[sample.flow as usize]);
        self.samples.extend(later.samples);
        self.samples_thinned |= later.samples_thinned;
        append_by_key(
            &mut self.neighbours,
            later.neighbours,
            |neighbour| neighbour.mac,
            |known, latest| {
                let since = if known.dcbx == latest.dcbx { known.since } else { latest.since };
                *known = super::Neighbour { since, ..latest };
            },
        );
        append_by_key(&mut self.bindings, later.bindings, |binding| *binding, |_, _| {});
        append_by_key(&mut self.bonds, later.bonds, |bond| *bond, |_, _| {});
        match (&mut self.switch, later.switch) {
            (Some(switch), Some(later)) => {
                let kind = |drop: &super::DropFacts| (drop.notice, drop.traffic);
                append_by_key(&mut switch.drops, later.drops, kind, |drop, later| drop.notices.append(&later.notices));
                append_by_key(&mut switch.ports, later.ports, |port| port.port, |port, later| port.append(&later));
            }
            (switch, later) => *switch = switch.take().or(later),
        }
        append_by_key(
            &mut self.obstacles,
            later.obstacles,
            |one| (one.from, one.to, one.kind),
            |one, later| {
                one.events.append(&later.events);
            },
        );
        append_by_key(&mut self.connected, later.connected, |ends| *ends, |_, _| {});
        append_by_key(&mut self.mounts, later.mounts, |mount| mount.mount, |mount, later| mount.append(later, seam));
        self.packets += later.packets;
        self.window = self.window.into_iter().chain(later.window).reduce(Window::hull);
        self.speed = self.speed.into_iter().chain(later.speed).max_by_key(|speed| speed.rate);
        self.counts.add(&later.counts);
        self.quality.append(&later.quality);
        self.clock_steps.extend(later.clock_steps);
        self.holes.extend(later.holes);
        flows
    }
}
