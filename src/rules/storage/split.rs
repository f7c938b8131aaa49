//! Splits a call's latency. Each instant goes to the first that applies: an outage, loss recovery, a pause,
//! a TCP stall, transfer, the round trip to the server, and the server itself.

use crate::base::addr::FlowKey;
use crate::base::intervals::Intervals;
use crate::base::rate::BitRate;
use crate::base::series::Bin;
use crate::base::spans::{Span, Spans};
use crate::base::time::{Nanos, Window};
use crate::base::{median, ratio};
use crate::fabric::{Fabric, Flow, PointId, QueueId};
use crate::model::TimeSplit;
use crate::observations::{CallFacts, FlowFacts, MountFacts, Party, Stall, TcpFacts};
use crate::rules::thresholds::{FAR, FAR_IF_STEADY, FULL_STORAGE_LINK, HANG, SLOW_SERVER, STEADY_ROUND_TRIP};
use rocescope_parsers::ids::Qpn;
use rocescope_parsers::storage::Op;
use std::collections::{BTreeMap, BTreeSet};

/// A pause that ends this shortly before a packet was holding it back.
const RELEASE: Nanos = Nanos::micros(20);
/// Only hardware acknowledges this fast. A software stack under load takes up to so many times its shortest.
const BETWEEN_NICS: Nanos = Nanos::micros(30);
const SOFTWARE_SPREAD: i64 = 200;

/// The QPNs at the server and at the client, or the client's port.
type ConnectionKey = ([Option<Qpn>; 2], Option<u16>);

/// What a connection's two directions went through.
#[derive(Default)]
struct Connection {
    recovering: Spans,
    /// Recovering or paused.
    stopped: Spans,
    /// When the TCP of either end held the other's data back.
    stalled_by_client: Spans,
    stalled_by_server: Spans,
    /// From the capture point to either end and back.
    server_round_trip: Option<Nanos>,
    client_round_trip: Option<Nanos>,
    /// When ACKs from the server's NIC took far longer than the shortest, and how long.
    delays: Vec<(Window, Nanos)>,
    /// Its usual round trips are hardly longer than its shortest.
    is_steady: bool,
    /// The server's NIC stopped acknowledging calls.
    is_cut: bool,
    queues: Vec<QueueId>,
}

/// A call's split, with two finer parts.
#[derive(Clone, Copy)]
pub struct CallTime {
    pub split: TimeSplit,
    /// The part of the transfer in which only other calls' data moved.
    pub queued: Nanos,
    /// The part of the server's time in which its TCP took no data.
    pub server_stall: Nanos,
    /// The path to the server had slowed down.
    pub is_delayed: bool,
}

impl CallTime {
    /// How long the server took to act on the call.
    pub fn server_wait(&self) -> Nanos {
        self.split.server_ns - self.server_stall
    }
}

pub struct Splitter {
    connections: BTreeMap<ConnectionKey, Connection>,
    /// Stretches in which the mount's data moved without a break. A call whose data ends one was waiting its turn.
    runs: Intervals,
    outages: Intervals,
    /// When any of its data was moving.
    moving: Spans,
    /// It then moved as fast as a link allows.
    pub is_at_line_rate: bool,
}

/// A NIC acknowledges at once whatever its host is doing, so late ACKs are the path's. A software stack's vary more.
fn delays(calls: &FlowFacts) -> Vec<(Window, Nanos)> {
    let shortest = calls.sent.ack_rtt.shortest().unwrap_or_default();
    let least = if shortest < BETWEEN_NICS { FAR_IF_STEADY } else { FAR.max(shortest * SOFTWARE_SPREAD) };
    let mean = |bin: &Bin| Some((bin.window, Nanos(ratio(bin.load.rtt_sum as f64, bin.load.rtt_samples.into())? as i64)));
    calls.bins.iter().filter_map(mean).filter(|(_, trip)| *trip >= least).collect()
}

/// The stretches in which data moved as fast as the link allows. In any other, a call's data did not have to wait its turn.
fn saturated(runs: &Intervals, facts: &MountFacts, speed: BitRate) -> Intervals {
    let mut moved = vec![0; runs.len()];
    for (call, (start, _)) in facts.calls.iter().filter_map(|call| Some((call, call.transfer?))) {
        if let Some(bytes) = moved.get_mut(runs.partition_point(|run| run.end < start)) {
            *bytes += call.bytes * u64::from(facts.thinning);
        }
    }
    runs.iter()
        .zip(moved)
        .filter(|(run, bytes)| speed.time_for(*bytes) >= run.len().scaled(FULL_STORAGE_LINK))
        .map(|(run, _)| *run)
        .collect()
}

impl Connection {
    /// The round trip that `call` met, if the path had slowed down. Its ACK lies within its time.
    fn delay_of(&self, call: Window) -> Option<Nanos> {
        call.slice(&self.delays, |(window, _)| *window)
            .first()
            .map(|(_, trip)| *trip)
            .filter(|trip| *trip <= call.len() + call.len() / 8)
    }

    fn over_rdma(fabric: &Fabric, point: PointId, facts: &MountFacts, [server_qpn, client_qpn]: [Option<Qpn>; 2]) -> Self {
        let (client, server) = (facts.mount.client, facts.mount.server);
        let find = |src, dst, qpn: Option<Qpn>| fabric.flows.find(FlowKey { src, dst, dst_qpn: qpn? });
        let (calls, replies) = (find(client, server, server_qpn), find(server, client, client_qpn));
        let flows = calls.into_iter().chain(replies);
        let recovering = Spans::merged(flows.clone().filter_map(Flow::trouble).map(|(_, trouble)| &trouble.recoveries));
        let queues = flows.flat_map(|flow| &flow.sightings).map(|sighting| fabric.queue(sighting.queue));
        let pauses = queues.clone().filter(|queue| !queue.is_inferred()).map(|queue| &queue.facts().held);
        let trips = [calls, replies].map(|flow| flow?.at(point).map(|seen| &seen.facts.sent.ack_rtt));
        let sum_at = |share: f64| trips.iter().flatten().filter_map(|trips| trips.time_at(share)).sum::<Nanos>();
        let [server_round_trip, client_round_trip] = trips.map(|trips| trips?.shortest());
        Self {
            stopped: Spans::merged(pauses.chain([&recovering])),
            server_round_trip,
            client_round_trip,
            delays: calls.and_then(|flow| flow.at(point)).map(|seen| delays(&seen.facts)).unwrap_or_default(),
            is_steady: sum_at(0.5) < sum_at(0.0).scaled(STEADY_ROUND_TRIP),
            is_cut: calls.and_then(Flow::trouble).is_some_and(|(_, trouble)| trouble.stuck.is_some()),
            queues: queues.map(|queue| queue.id).collect(),
            recovering,
            ..Self::default()
        }
    }

    fn over_tcp(tcp: &TcpFacts) -> Self {
        let during = |stalls: &[Stall]| Spans::merged(stalls.iter().filter_map(|stall| tcp.stalls.get(stall)));
        let stalled_by = |party| during(&[Stall::ZeroWindow(party), Stall::DelayedAck(party)]);
        Self {
            recovering: during(&[Stall::Loss]),
            stopped: during(&[Stall::Loss]),
            stalled_by_client: stalled_by(Party::Client),
            stalled_by_server: stalled_by(Party::Server),
            server_round_trip: tcp.server_round_trip,
            client_round_trip: tcp.client_round_trip,
            ..Self::default()
        }
    }

    /// While a party thinks, a stop costs nothing, unless it holds the packet before the wait or the one after it.
    fn stopped_in_wait(&self, wait: Window) -> Nanos {
        let blocks = |span: &&Span| span.window.start <= wait.start + RELEASE || span.window.end + RELEASE >= wait.end;
        self.stopped.touching(wait).iter().filter(blocks).map(|span| span.covered.scaled(span.window.share_in(wait))).sum()
    }
}

impl CallFacts {
    /// From its first packet to its reply's last.
    pub fn window(&self) -> Option<Window> {
        Some(Window::new(self.call.time, self.reply?.time.max(self.call.time)))
    }

    fn connection(&self) -> ConnectionKey {
        (self.qpns, self.port)
    }
}

/// Hands out a length of time, and never more than is left.
struct Remainder(Nanos);

impl Remainder {
    fn take(&mut self, wanted: Nanos) -> Nanos {
        let taken = wanted.clamp(Nanos::ZERO, self.0);
        self.0 = self.0 - taken;
        taken
    }
}

impl Splitter {
    pub(super) fn new(fabric: &Fabric, point: PointId, facts: &MountFacts) -> Self {
        let mut connections = BTreeMap::new();
        for call in facts.calls.iter().chain(&facts.slowest).chain(&facts.unanswered) {
            connections.entry(call.connection()).or_insert_with(|| match call.port.and_then(|port| facts.tcp.get(&port)) {
                Some(tcp) => Connection::over_tcp(tcp),
                None => Connection::over_rdma(fabric, point, facts, call.qpns),
            });
        }
        let transfers = || {
            facts.calls.iter().filter_map(|call| call.transfer.map(|(start, end)| Span::new(Window::new(start, end), call.call)))
        };
        let moving =
            if facts.thinning == 1 || facts.transfers.is_empty() { Spans::union(transfers()) } else { facts.transfers.clone() };
        let windows = || moving.all().iter().map(|span| span.window);
        let queues = connections.values().flat_map(|connection| &connection.queues);
        let directions: BTreeSet<_> = queues.map(|queue| fabric.queue(*queue).direction_id).collect();
        let directions = || directions.iter().map(|id| fabric.direction(*id));
        let active = windows().reduce(Window::hull).unwrap_or_default();
        let has_full_link = directions().any(|link| link.full.covered_in(active).share_of(active.len()) >= FULL_STORAGE_LINK);
        // On a full link other mounts' data lies between this one's. Elsewhere a sender only needs a moment between two transfers.
        let usual_transfer = median(transfers().map(|span| span.covered)).unwrap_or_default();
        let break_in_run = if has_full_link { SLOW_SERVER } else { RELEASE.max(usual_transfer / 2) };
        let speed = directions().filter_map(|link| link.speed).min().or(fabric.points[point].speed);
        let bytes: u64 = facts.ops.values().map(|op| op.bytes).sum();
        let fills_link = speed.filter(|speed| bytes > 0 && speed.time_for(bytes) >= moving.covered().scaled(FULL_STORAGE_LINK));
        let is_solid = |span: &&Span| has_full_link || span.covered * 2 >= span.window.len();
        let runs = Intervals::joined(moving.all().iter().filter(is_solid).map(|span| span.window), break_in_run);
        Self {
            runs: fills_link.filter(|_| !has_full_link).map(|speed| saturated(&runs, facts, speed)).unwrap_or(runs),
            outages: facts.outages.iter().map(|outage| outage.window).collect(),
            moving,
            is_at_line_rate: has_full_link || fills_link.is_some(),
            connections,
        }
    }

    pub fn queues(&self, call: &CallFacts) -> &[QueueId] {
        self.connections.get(&call.connection()).map_or(&[], |connection| &connection.queues)
    }

    pub fn is_cut(&self, call: &CallFacts) -> bool {
        let is_resent_in_vain = |connection: &Connection| {
            let since_then = connection.recovering.touching(Window::new(call.call.time, Nanos::LATEST));
            call.port.is_some() && since_then.last().is_some_and(|resends| resends.covered >= HANG)
        };
        self.connections.get(&call.connection()).is_some_and(|connection| connection.is_cut || is_resent_in_vain(connection))
    }

    /// The usual round trip to the server while the path had slowed down.
    pub fn delayed_round_trip(&self) -> Option<Nanos> {
        median(self.connections.values().flat_map(|connection| &connection.delays).map(|(_, trip)| *trip))
    }

    /// From the capture point to one end and back.
    pub fn round_trip(&self, end: Party) -> Option<Nanos> {
        let of = |connection: &Connection| {
            if end == Party::Server { connection.server_round_trip } else { connection.client_round_trip }
        };
        self.connections.values().filter_map(of).min()
    }

    /// From the client to the server and back, as far as ACKs show it.
    pub fn whole_round_trip(&self) -> Nanos {
        [Party::Client, Party::Server].into_iter().filter_map(|end| self.round_trip(end)).sum()
    }

    /// Distance adds the same time to every trip. A slow software stack adds a time that varies.
    pub fn is_far(&self) -> bool {
        self.whole_round_trip()
            >= if self.connections.values().any(|connection| connection.is_steady) { FAR_IF_STEADY } else { FAR }
    }

    /// How long any one of the mount's connections was paused or recovering in `window`.
    pub fn stopped_in(&self, window: Window) -> Nanos {
        self.connections.values().map(|connection| connection.stopped.covered_in(window)).max().unwrap_or_default()
    }

    /// The part of a call's time that lies after the outage that held it.
    pub fn after_outage(&self, call: &CallFacts) -> Option<Window> {
        let whole = call.window()?;
        let outage = self.outages.within(whole).next_back().filter(|_| call.replayed);
        Some(Window::new(outage.map_or(whole.start, |outage| outage.end), whole.end))
    }

    /// What kept the call `next` from coming sooner, in an idle `gap` before it. The rest of the gap is the client's to explain.
    pub fn split_gap(&self, gap: Window, next: &CallFacts) -> TimeSplit {
        let Some(connection) = self.connections.get(&next.connection()) else { return TimeSplit::default() };
        let (mut left, stopped) = (Remainder(gap.len()), connection.stopped_in_wait(gap));
        let recovery_ns = left.take(connection.recovering.covered_in(gap).min(stopped));
        TimeSplit {
            recovery_ns,
            paused_ns: left.take(stopped - recovery_ns),
            server_ns: left.take(connection.stalled_by_server.covered_in(gap)),
            round_trip_ns: left.take(connection.client_round_trip.unwrap_or_default()),
            ..TimeSplit::default()
        }
    }

    pub fn split(&self, call: &CallFacts) -> Option<CallTime> {
        let (whole, connection) = (self.after_outage(call)?, self.connections.get(&call.connection())?);
        let own = call.transfer.map(|(start, end)| Window::new(start, end).cut_to(whole)).filter(|own| own.start <= own.end);
        let transfer = own.unwrap_or(Window::at(whole.end));
        let waits = [Window::new(whole.start, transfer.start), Window::new(transfer.end, whole.end)];
        let stopped_in_transfer = connection.stopped.covered_in(transfer);
        let stopped = stopped_in_transfer + waits.iter().map(|wait| connection.stopped_in_wait(*wait)).sum();
        let stalls = [&connection.stalled_by_client, &connection.stalled_by_server];
        let mut left = Remainder(whole.len());
        let recovery_ns = left.take(connection.recovering.covered_in(whole));
        let paused_ns = left.take(stopped - recovery_ns);
        let [client_ns, server_stall] = stalls.map(|stalls| left.take(stalls.covered_in(whole)));
        let moving =
            left.take(transfer.len() - stopped_in_transfer - stalls.iter().map(|stalls| stalls.covered_in(transfer)).sum());
        // Data that the server fetches takes one more trip: the request for it, and then the reply.
        let trips = if call.op == Op::Write && call.has_chunks { 2 } else { 1 };
        let delay = connection.delay_of(whole);
        let round_trip_ns = left.take(delay.or(connection.server_round_trip).unwrap_or_default() * trips);
        // A reply follows its own data, and any other that was queued before it. Waits after a WRITE's data are for the disk.
        let turn = Window::new(transfer.start - RELEASE, transfer.start);
        let others_moved = self.moving.touching(waits[0]).iter().any(|span| span.window.start < transfer.start);
        let run_start = self.runs.touching(turn).first().filter(|_| others_moved).map_or(transfer.start, |run| run.start);
        // A sender that cannot fill the link is itself the queue, and serves it with breaks.
        let behind_others = if self.is_at_line_rate { Nanos::ZERO } else { self.moving.covered_in(waits[0]) };
        let queued = left.take(behind_others.max(transfer.start - run_start.max(whole.start)));
        let split = TimeSplit {
            server_ns: left.0 + server_stall,
            transfer_ns: moving + queued,
            paused_ns,
            recovery_ns,
            round_trip_ns,
            outage_ns: whole.start - call.call.time,
            client_ns,
        };
        Some(CallTime { split, queued, server_stall, is_delayed: delay.is_some() })
    }
}
