//! A row per flow.

use crate::aggregate::HopLatencies;
use crate::base::addr::Addr;
use crate::base::histogram::Histogram;
use crate::base::ids::IdVec;
use crate::base::rate::BitRate;
use crate::decode::Network;
use crate::fabric::{Fabric, Flow, FlowId, Names, PointId, Remains, Sighting};
use crate::model::{Distribution, FlowNumber, FlowRow, Hop, Name, Role};
use crate::observations::{FlowFacts, LaneKey, Messages, Selection, Trouble};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

/// The flows that get a row, with their numbers, which rise.
pub(super) struct Listed(pub Vec<(FlowNumber, FlowId)>);

impl Listed {
    pub fn of(fabric: &Fabric, selection: &Selection) -> Self {
        let chosen = |flow: &Flow| {
            let has = |selection: &Selection| selection.has([flow.key.src, flow.key.dst], [Some(flow.key.dst_qpn), flow.src_qpn]);
            has(selection) && fabric.sources.selections.iter().any(has)
        };
        Self(fabric.flows.iter().filter_map(|flow| Some((flow.number.filter(|_| chosen(flow))?, flow.id))).collect())
    }

    pub fn find(&self, number: FlowNumber) -> Option<FlowId> {
        Some(self.0[self.0.binary_search_by_key(&number, |(number, _)| *number).ok()?].1)
    }
}

/// What a row takes from elsewhere than its flow.
struct Context<'a> {
    names: &'a Names,
    points: &'a IdVec<PointId, (Name, Vec<LaneKey>)>,
    roles: &'a IdVec<FlowId, Role>,
    hops: &'a HopLatencies,
}

/// One thread's copies of the names. Counting the uses of a shared name would pass its memory from core to core.
#[derive(Default)]
struct OwnNames {
    ends: FxHashMap<Addr, [Name; 2]>,
    points: FxHashMap<PointId, Name>,
}

impl OwnNames {
    /// The address as text, and its host's name.
    fn end(&mut self, address: Addr, names: &Names) -> [Name; 2] {
        let copies = || [names.address(address), names.host(address)].map(|name| Name::from(&*name));
        self.ends.entry(address).or_insert_with(copies).clone()
    }

    fn point(&mut self, point: PointId, name: &str) -> Name {
        self.points.entry(point).or_insert_with(|| name.into()).clone()
    }
}

fn row(context: &Context<'_>, names: &mut OwnNames, flow: &Flow, id: FlowNumber, reverse: Option<&Flow>) -> FlowRow {
    let Sighting { point, is_sampled, facts, .. } = flow.fullest();
    let (_, lanes) = &context.points[*point];
    let (answers, life) =
        (if flow.has_data { reverse.map(Flow::carried).unwrap_or_default() } else { flow.carried() }, flow.life);
    let most = |count: fn(&FlowFacts) -> u64| flow.most(count);
    let nearest = |histogram: fn(&FlowFacts) -> &Histogram| Distribution::of(histogram(&flow.nearest(histogram)?.facts));
    // Samples say nothing about sequence.
    let sequenced = |count: u64| (!is_sampled).then_some(count);
    let trouble = flow.trouble().map(|(_, trouble)| trouble);
    let worst = |count: fn(&Trouble) -> u64| sequenced(flow.most(|facts| facts.trouble.as_deref().map_or(0, count)));
    let (missed, gaps) = facts.trouble.as_ref().map_or((0, 0), |trouble| (trouble.missed.count, trouble.gaps));
    let payload_bytes = most(|facts| facts.sent.traffic.payload_bytes);
    let [[src, src_name], [dst, dst_name]] = [flow.key.src, flow.key.dst].map(|address| names.end(address, context.names));
    let hop = |(nth, sighting): (usize, &Sighting)| Hop {
        point: names.point(sighting.point, &context.points[sighting.point].0),
        delay_ns: context.hops.get(&(flow.id, nth)).copied().map(Box::new),
    };
    FlowRow {
        id,
        src,
        dst,
        src_name,
        dst_name,
        dst_qpn: flow.key.dst_qpn.0,
        src_qpn: flow.src_qpn.map(|qpn| qpn.0),
        opposite: flow.src_qpn.and_then(|_| reverse?.number),
        transport: facts.service.name().into(),
        network: facts.network,
        dscp: facts
            .outer
            .as_ref()
            .map_or(facts.dscp(), |outer| outer.inner_dscp)
            .filter(|_| facts.network != Network::Infiniband),
        outer_dscp: facts.dscp().filter(|_| facts.outer.is_some()),
        virtual_lane: lanes[facts.lane as usize].tag.filter(|_| facts.network == Network::Infiniband),
        role: context.roles[flow.id],
        responses_only: !flow.has_data,
        estimated: *is_sampled,
        start_ns: life.start,
        end_ns: life.end,
        data_packets: most(|facts| facts.sent.traffic.data_packets),
        payload_bytes,
        goodput_bps: BitRate::of(payload_bytes as f64, life.len()),
        messages: Messages {
            send: most(|facts| facts.sent.messages.send),
            write: most(|facts| facts.sent.messages.write),
            read: most(|facts| facts.sent.messages.read),
            atomic: most(|facts| facts.sent.messages.atomic),
        },
        path_mtu: flow.path_mtu(),
        retransmitted_packets: worst(|trouble| trouble.retransmitted),
        // With nothing acknowledged, a gap may be the fabric's or the capture's.
        missing_packets: sequenced(missed).filter(|_| gaps == 0 || facts.pairing.is_some()),
        reordered_packets: sequenced(trouble.map_or(0, |trouble| trouble.reordered.count)),
        loss_events: sequenced(trouble.map_or(0, |trouble| trouble.losses.count)),
        wasted_bytes: worst(|trouble| trouble.wasted_bytes),
        recovery_ns: trouble.and_then(|trouble| Distribution::of(&trouble.recovery_times)).map(Box::new),
        naks: answers.naks,
        rnr_naks: answers.rnr_naks,
        cnps: answers.cnps,
        ce_packets: most(|facts| facts.sent.traffic.ce),
        ack_rtt_ns: nearest(|facts| &facts.sent.ack_rtt),
        read_latency_ns: nearest(|facts| &facts.sent.read_latency).map(Box::new),
        completion_ns: nearest(|facts| &facts.sent.completion),
        path: flow.sightings.iter().enumerate().map(hop).collect(),
    }
}

pub(super) fn rows(remains: &Remains, listed: &Listed, roles: &IdVec<FlowId, Role>, hops: &HopLatencies) -> Vec<FlowRow> {
    let Remains { flows, names, points } = remains;
    let context = Context { names, points, roles, hops };
    let row = |names: &mut OwnNames, &(number, id): &(FlowNumber, FlowId)| {
        row(&context, names, &flows[id], number, flows.reverse_of(&flows[id]))
    };
    listed.0.par_iter().with_min_len(512).map_init(OwnNames::default, row).collect()
}
