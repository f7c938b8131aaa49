//! Flows as a list, and one flow in full.

use super::{Bytes, Cell, Share, Sheet, link, words};
use crate::base::Least;
use crate::base::rate::BitRate;
use crate::base::ratio;
use crate::base::text::{bytes, count, or_dash, percent, queue_pair, some_of};
use crate::base::time::{Nanos, Window};
use crate::decode::Network;
use crate::model::Role;
use crate::model::{Curve, Distribution, Finding, FlowRow, Life, Report};
use rocescope_parsers::ids::Psn;
use std::cmp::Reverse;

/// However many culprits there are, they leave half of the `most` rows to victims.
fn worst_first(report: &Report, most: usize) -> Vec<&FlowRow> {
    // One pass finds both, since it reads every row.
    let mut worst = [Least::new(most), Least::new(most)];
    for (at, f) in report.flows.iter().enumerate() {
        let rank = Reverse((f.role, f.retransmitted_packets.unwrap_or(0) > 0, f.payload_bytes));
        worst[usize::from(f.role == Role::Culprit)].offer((rank, at));
    }
    let [others, culprits] = worst.map(|worst| worst.in_order().into_iter().map(|(_, at)| &report.flows[at]));
    let victims = others.clone().filter(|flow| flow.role == Role::Victim).count();
    culprits.take(most - victims.min(most / 2)).chain(others).collect()
}

pub fn list(report: &Report, most: usize) -> Sheet {
    let latency = |f: &FlowRow| f.ack_rtt_ns.or(f.read_latency_ns.as_deref().copied());
    let sheet = sheet!("Flows", worst_first(report, most), most, |f|
        "Id": link(f.id), "From": words(&f.ends()[0]), "To": words(&f.ends()[1]), "QP": Cell { text: queue_pair(f.dst_qpn), ..f.dst_qpn.into() },
        "Type": words(&f.transport), "DSCP": f.dscp, "Role": words(<&str>::from(f.role)), "Payload": Bytes(f.payload_bytes),
        "Goodput": f.goodput_bps, "RTT p50": latency(f).map(Distribution::median_time), "RTT p99": latency(f).map(Distribution::tail_time),
        "Resent": f.retransmitted_packets, "Missed": f.missing_packets, "NAK": f.naks + f.rnr_naks, "CE": f.ce_packets, "CNP": f.cnps,
        "Slowest hop (p99)": f.path.iter().filter_map(|hop| Some((hop.delay_ns.as_ref()?.tail_time(), &hop.point))).max()
            .map(|(time, point)| Cell { value: Some(time.float()), ..words(format!("{time} to {point}")) }),
    );
    Sheet { total: report.flows.len(), ..sheet }
}

/// Selects the flow in Wireshark, with what comes back about it.
pub fn display_filter(flow: &FlowRow) -> String {
    let fields = match flow.network {
        _ if flow.src.starts_with("lid:") => ["infiniband.lrh.slid", "infiniband.lrh.dlid"],
        Network::RoceV1 | Network::Infiniband => ["infiniband.grh.sgid", "infiniband.grh.dgid"],
        Network::Ip | Network::None if flow.src.contains(':') => ["ipv6.src", "ipv6.dst"],
        Network::Ip | Network::None => ["ip.src", "ip.dst"],
    };
    let value = |address: &str| match address.strip_prefix("lid:") {
        Some(lid) => lid.into(),
        // A GID holds an IPv4 address in its mapped form.
        None if fields[0].ends_with("gid") && !address.contains(':') => format!("::ffff:{address}"),
        None => address.to_string(),
    };
    let way = |src: &str, dst: &str, qpn: u32| {
        format!("({}=={} && {}=={} && infiniband.bth.destqp=={qpn:#08x})", fields[0], value(src), fields[1], value(dst))
    };
    let back = flow.src_qpn.map(|qpn| format!(" || {}", way(&flow.dst, &flow.src, qpn)));
    way(&flow.src, &flow.dst, flow.dst_qpn) + &back.unwrap_or_default()
}

/// What it carried and what befell it, each with a label.
pub fn facts(report: &Report, flow: &FlowRow) -> [(&'static str, String); 3] {
    let kinds = [
        (flow.messages.send, "SEND"),
        (flow.messages.write, "WRITE"),
        (flow.messages.read, "READ"),
        (flow.messages.atomic, "atomic"),
    ];
    let messages: String =
        kinds.into_iter().filter(|(number, _)| *number > 0).map(|(number, kind)| count(number, kind) + ", ").collect();
    let rate = flow.goodput_bps.map(|rate| format!(" at {rate}")).unwrap_or_default();
    let class = flow.dscp.map(|dscp| format!(", DSCP {dscp}")).unwrap_or_default();
    let resent = flow.retransmitted_packets.map(|resent| count(resent, "packet") + " resent, ").unwrap_or_default();
    let start = report.capture.utc(flow.start_ns).map(|utc| format!(", from {utc}")).unwrap_or_default();
    [
        ("Life", format!("{} into the capture{start}.", Window::new(flow.start_ns, flow.end_ns))),
        (
            "Carried",
            format!(
                "{messages}{} in {}{rate}; {}{class}.",
                bytes(flow.payload_bytes),
                count(flow.data_packets, "packet"),
                flow.transport
            ),
        ),
        (
            "Trouble",
            format!(
                "{resent}{}, {}, {}, {}.",
                count(flow.naks, "NAK"),
                count(flow.rnr_naks, "RNR NAK"),
                count(flow.ce_packets, "CE mark"),
                count(flow.cnps, "CNP")
            ),
        ),
    ]
}

/// The other direction of its queue pair, if that has a row, and what it is to this one.
pub fn opposite<'a>(report: &'a Report, flow: &FlowRow) -> Option<(&'a FlowRow, String)> {
    let other = FlowRow::find(&report.flows, flow.opposite?)?;
    let what = match (flow.messages.read, other.messages.read) {
        (1.., _) => "answers its READs, with",
        (0, 1..) => "has the READs that it answers, and",
        (0, 0) => "goes the other way, with",
    };
    Some((
        other,
        format!(
            "{what} {} of payload and {} resent.",
            bytes(other.payload_bytes),
            count(other.retransmitted_packets.unwrap_or(0), "packet")
        ),
    ))
}

/// The findings in which it has a part, each with that part. READs and their responses share theirs.
pub fn parts<'a>(report: &'a Report, flow: &FlowRow) -> Vec<(&'a Finding, String)> {
    let partner = opposite(report, flow).map(|(other, _)| other).filter(|other| flow.messages.read + other.messages.read > 0);
    let by_partner =
        |finding: &Finding| partner.and_then(|other| Some(format!("For flow {}: {}", other.id, part_in(finding, other)?)));
    report
        .findings
        .iter()
        .filter_map(|finding| Some((finding, part_in(finding, flow).or_else(|| by_partner(finding))?)))
        .collect()
}

fn part_in(finding: &Finding, flow: &FlowRow) -> Option<String> {
    let incident = finding.incident.as_ref();
    let culprit = incident.and_then(|incident| incident.culprits.iter().find(|culprit| culprit.flow == flow.id));
    let victim = incident.and_then(|incident| incident.victims.iter().find(|victim| victim.flow == flow.id));
    let part = match (culprit, victim) {
        (Some(culprit), _) => format!("a culprit, with {} of the bytes on the root link", percent(culprit.share)),
        (None, Some(victim)) => format!("a victim; {}, and it lost {}", crate::words::harm(victim.harm), or_dash(victim.lost_ns)),
        (None, None) => finding.flows.binary_search(&flow.id).ok().map(|_| "one of the flows concerned".into())?,
    };
    Some(format!(
        "{}{}: {part}.",
        finding.kind.title(),
        finding.point.as_ref().map(|point| format!(" at {point}")).unwrap_or_default()
    ))
}

/// The wait at a hop is what its packets took beyond the fastest.
pub fn tables(flow: &FlowRow, life: Option<&Life>) -> [Sheet; 2] {
    let time = |nanos: u64| Nanos(nanos.cast_signed());
    let hops: Vec<_> = flow.path.iter().enumerate().collect();
    let wait = |delays: Option<&Distribution>, delay: fn(Distribution) -> u64| {
        delays.map(|delays| time(delay(*delays).saturating_sub(delays.min)))
    };
    let path = sheet!("Path, and the wait before each point", hops, usize::MAX, |h|
        "Point": words(&h.1.point), "Fastest": h.1.delay_ns.as_deref().map(|d| time(d.min)), "Median wait": wait(h.1.delay_ns.as_deref(), |d| d.p50),
        "p99 wait": wait(h.1.delay_ns.as_deref(), |d| d.p99), "Longest wait": wait(h.1.delay_ns.as_deref(), |d| d.max), "Paused": life.and_then(|life| life.paused_ns[h.0]),
    );
    let kinds = [
        ("Message completion", flow.completion_ns),
        ("ACK round trip", flow.ack_rtt_ns),
        ("READ", flow.read_latency_ns.as_deref().copied()),
        ("Recovery from a loss", flow.recovery_ns.as_deref().copied()),
    ];
    let measured: Vec<_> = kinds.into_iter().filter_map(|(what, times)| Some((what, times?))).collect();
    let times = sheet!("Times", measured, usize::MAX, |t|
        "What": words(t.0), "Measured": t.1.samples, "Shortest": time(t.1.min), "Median": time(t.1.p50), "p99": time(t.1.p99), "Longest": time(t.1.max),
    );
    [path, times]
}

/// The curves in a few equal steps, for a screen without charts.
pub fn course(life: &Life) -> Sheet {
    const STEPS: i64 = 16;
    let (curves, sequence, whole) = (&life.curves, &life.sequence, life.curves.window().unwrap_or_default());
    let steps = STEPS.min(curves.cells.len() as i64);
    let steps: Vec<Window> = (0..steps)
        .map(|at| Window::new(whole.start + whole.len() * at / steps, whole.start + whole.len() * (at + 1) / steps))
        .collect();
    let mean = |curve: &Curve, step: Window| {
        let parts = curves
            .cells
            .iter()
            .zip(&curve.values)
            .filter_map(|(cell, value)| Some((cell.share_in(step) * cell.len().float(), (*value)?)));
        let (time, sum) = parts.fold((0.0, 0.0), |(time, sum), (part, value)| (time + part, sum + part * value));
        ratio(sum, time)
    };
    let highest = |curves: &[Curve], step: Window| curves.iter().filter_map(|curve| mean(curve, step)).reduce(f64::max);
    let kinds = [("marks", &sequence.marks), ("CNPs", &sequence.cnps), ("NAKs", &sequence.naks), ("resends", &sequence.resends)];
    let events = |step: Window| {
        some_of(kinds.iter().filter(|(_, events)| events.iter().any(|(time, _)| step.contains(*time))).map(|(name, _)| name), 4)
    };
    let psn = |step: Window| {
        let (_, distance) = sequence.sent.iter().rfind(|(time, _)| step.contains(*time))?;
        Some(Psn::new(sequence.first_psn?).plus((distance % (1 << 24)) as i32).get())
    };
    sheet!("Over time", steps, usize::MAX, |s|
        "From": s.start, "Last PSN seen": psn(*s), "Goodput": highest(&curves.throughput, *s).map(|rate| BitRate(rate as u64)),
        "Round trip": highest(&curves.latency, *s).map(|time| Nanos(time as i64)), "Paused": highest(&curves.pauses, *s).map(Share),
        "Events": words(events(*s)),
    )
}

/// How far the PSN chart can be trusted, unless every packet was kept.
pub fn precision(flow: &FlowRow, life: &Life) -> Option<String> {
    let (exact, whole) = (life.sequence.exact_ns, flow.end_ns - flow.start_ns);
    let kept = if exact == Nanos::ZERO {
        "Its PSNs are".into()
    } else {
        format!("Every packet was kept for {exact} of its {whole}. Elsewhere its PSNs are")
    };
    (exact < whole).then(|| {
        format!(
            "{kept} from samples, and marks and CNPs from time bins. `rocescope packets --flow {}` lists every packet.",
            flow.id
        )
    })
}
