//! Faults of the RDMA transport in words.

use super::{Subject, Text, silence};
use crate::base::addr::Addr;
use crate::base::text::{bytes, count, percent};
use crate::fabric::PointId;
use crate::model::Confidence;
use crate::rules::transport::{CaptureLoss, Hint, Loss, LossRecord, Place, TransportFault};
use rocescope_parsers::cm::reject_reason;
use rocescope_parsers::transport::Syndrome;
use std::collections::BTreeSet;

fn place(subject: Subject<'_>, place: Place) -> String {
    let name = |point: PointId| &subject.fabric.points[point].name;
    match place {
        Place::Before(point) => format!("between the sender and the capture point {}", name(point)),
        Place::Between(from, to) => format!("between {} and {}", name(from), name(to)),
        Place::Through(point) => format!("on the path through {}", name(point)),
        Place::After(point) => format!("between the capture point {} and the receiver", name(point)),
    }
}

fn hint(subject: Subject<'_>, hint: &Hint) -> String {
    let host = |address: &Addr| subject.host(*address);
    match hint {
        Hint::ArpUnanswered { from, to } => format!(
            "ARP from {} for {} went unanswered: that address is not on this subnet, or the GID index names another interface.",
            host(from),
            host(to)
        ),
        Hint::Unreachable { reporter, to } => format!("{} reported by ICMP that {} is unreachable.", host(reporter), host(to)),
        Hint::TooBig { reporter, to, mtu } => {
            format!("{} reported by ICMP an MTU of {mtu} towards {}.", host(reporter), host(to))
        }
        Hint::LinkLocalAddress => {
            "A link-local address is in use, which no router forwards: the GID index is probably wrong.".into()
        }
        Hint::DifferentSubnets(a, b) => {
            format!(
                "{a} and {b} may be in different subnets: check for a route between them, or that both ends use the same rail."
            )
        }
    }
}

fn loss(subject: Subject<'_>, loss: &Loss) -> Text {
    let (several, times) = (loss.places.len() > 1, &loss.recovery_times);
    let summary = format!(
        "Packets were lost {} on {}, {}{}. {} resent ({} of their packets), wasting {}.",
        count(loss.places.iter().map(|(_, losses)| losses).sum::<u64>(), "time"),
        subject.flows(),
        if several { "most often " } else { "" },
        if loss.common_link.is_some() { format!("at the link {}", subject.point()) } else { place(subject, loss.places[0].0) },
        count(loss.resent, "packet"),
        percent(loss.resent_share),
        bytes(loss.wasted_bytes),
    );
    let advice = "Check that this class is lossless on every hop: PFC and trust on the NICs (mlnx_qos -i DEV) and the switches' QoS map. \
                  Read the switch's queue drop and FCS counters, and out_of_sequence and packet_seq_err in the NICs' hw_counters.";
    let advice = match loss.common_link {
        Some(_) => format!(
            "Read the FCS and symbol error counters at both ends of {}: if they rise, change its optics or cable. If not: {advice}",
            subject.point()
        ),
        None => advice.into(),
    };
    let places = loss.places.iter().filter(|_| several).take(4);
    Text::new(summary, advice)
        .with(
            times
                .time_at(0.5)
                .zip(times.longest())
                .map(|(usual, worst)| format!("Recovery took a median of {usual}, and {worst} at worst.")),
        )
        .with(places.map(|(at, losses)| format!("{} {}.", count(*losses, "time"), place(subject, *at))))
}

fn unconfirmed_loss(naks: u64, resends: u64) -> Text {
    let seen = match (naks, resends) {
        (0, _) => format!("senders went back {}, and what came back to them was not captured", count(resends, "time")),
        (_, 0) => format!("receivers sent {}, and the data was not captured", count(naks, "sequence NAK")),
        _ => format!("{} and {} could not be tied to their queue pairs", count(naks, "sequence NAK"), count(resends, "resend")),
    };
    Text::new(
        format!(
            "Packets may have been lost: {seen}. Reordering, an RNR NAK, an early timeout or a mirror that doubles packets would look the same."
        ),
        "Capture both directions of the link, from before the connections open.",
    )
}

fn reordering(subject: Subject<'_>, packets: u64, resent: u64) -> Text {
    let cost = match resent {
        0 => "Nothing was resent, so the receiver accepts that, or the mirror reordered them.".into(),
        _ => format!("The senders resent {}.", count(resent, "packet")),
    };
    Text::new(
        format!("{} of {} arrived out of order at {}. {cost}", count(packets, "packet"), subject.flows(), subject.point()),
        "Look for per-packet load balancing or adaptive routing on the switches, or a bond that spreads one flow. Hash by flow, or turn on \
         out-of-order receive on the NICs. Check whether out_of_sequence in hw_counters rises with no switch drops.",
    )
}

fn capture_loss(subject: Subject<'_>, loss: &CaptureLoss) -> Text {
    let record = |(point, record): &(PointId, LossRecord)| match (&subject.fabric.points[*point].name, record) {
        (name, LossRecord::MirrorSequence(gaps)) => {
            format!("{name}: the GRE sequence lacks {} on the way to the collector.", count(*gaps, "packet"))
        }
        (name, LossRecord::FileDrops(dropped)) => format!("{name}: the file records {}.", count(*dropped, "drop")),
    };
    let (missed, share) = (count(loss.missed, "packet"), percent(loss.share));
    Text::new(
        format!("The capture missed {missed} ({share}) that the fabric delivered. Counts and rates are low by that much."),
        "This is the capture's fault, not the fabric's. Cut frames to 128 bytes, enlarge the buffer (tcpdump -B), or use a mirror port \
         that is faster than both directions together. If packets are sprayed over several links, capture them all.",
    )
    .with(loss.records.iter().map(record))
}

fn fatal_nak_advice(syndrome: Syndrome) -> &'static str {
    match syndrome.0 {
        0x61 => {
            "Compare both ends' path MTU and max_rd_atomic, and the size of the posted receive buffers. Check req_remote_invalid_request in the sender's hw_counters."
        }
        0x62 => {
            "Check the R_Key, address range and access flags of the memory region, and that it is still registered; with GPU memory, the \
             peer-memory module and PCIe ACS. Check req_remote_access_errors in the sender's hw_counters."
        }
        _ => "Read the responder's kernel log and completion errors. Check resp_cqe_error in its hw_counters.",
    }
}

fn no_response(subject: Subject<'_>, pairs: &BTreeSet<(Addr, Addr)>, retries: u64, worked_before: bool) -> Text {
    let (senders, receivers) = (subject.hosts(pairs.iter().map(|ends| ends.0)), subject.hosts(pairs.iter().map(|ends| ends.1)));
    let (verb, advice) = if worked_before {
        (
            "stopped answering",
            "The path worked before. Look for a link that went down or flapped, in the hosts' and switches' logs. Check whether the peer's process died, or a route or ACL changed. Check local_ack_timeout_err in the sender's hw_counters.",
        )
    } else {
        (
            "never answered",
            "Check that both ends use a RoCEv2 GID on a subnet that the other can reach (show_gids; NCCL_IB_GID_INDEX, UCX_IB_GID_INDEX, perftest -x), \
             and that no ACL drops UDP 4791. Check local_ack_timeout_err in the sender's hw_counters.",
        )
    };
    let summary = match retries {
        0 => format!("{receivers} {verb} {senders}, which gave up its request to connect."),
        _ => format!(
            "{receivers} {verb} {senders}: a request was tried again up to {}. If that goes on, the sender ends with \"retry exceeded\".",
            count(retries, "time")
        ),
    };
    Text::new(summary, advice)
}

pub(super) fn fault(subject: Subject<'_>, fault: &TransportFault) -> Text {
    match fault {
        TransportFault::Loss(own) => loss(subject, own),
        TransportFault::UnconfirmedLoss { naks, resends } => unconfirmed_loss(*naks, *resends),
        TransportFault::Reordering { packets, resent } => reordering(subject, *packets, *resent),
        TransportFault::CaptureLoss(own) => capture_loss(subject, own),
        TransportFault::BadIcrc { packets, place: at } => Text::new(
            format!("{} of {} had a wrong ICRC, damaged {}.", count(*packets, "packet"), subject.flows(), place(subject, *at)),
            "The ICRC is end to end, so a good FCS does not clear a switch. Swap the optic and cable on that hop, then suspect the switch's \
             memory, or a device that rewrites addresses. Check rx_icrc_encapsulated in the receiver's hw_counters.",
        )
        .with((subject.draft.confidence != Confidence::Proven).then_some("No resend was seen, so the damage may be the mirror's.")),
        TransportFault::RnrStall { receivers, naks, wait, on_page_faults: true, .. } => Text::new(
            format!(
                "{} refused WRITEs or READs with {}, for {wait} in all. Those need no receive buffer, so its memory was not mapped: \
                 these are on-demand-paging faults, not the network.",
                subject.hosts(receivers.iter().copied()),
                count(*naks, "RNR NAK"),
            ),
            "Register the memory without IBV_ACCESS_ON_DEMAND, or prefetch it with ibv_advise_mr. Check page_faults in `rdma statistic show mr` \
             on the receiver.",
        ),
        TransportFault::Outage(outage) => silence::outage(subject, outage),
        TransportFault::Overdue { wait } => silence::overdue(subject, *wait),
        TransportFault::EarlyTimeout { retries, wasted_bytes } => silence::early_timeout(subject, *retries, *wasted_bytes),
        TransportFault::Stalled { packets, wait, was_asked } => silence::stalled(subject, *packets, *wait, *was_asked),
        TransportFault::PsnReuse { sender } => silence::psn_reuse(subject, *sender),
        TransportFault::WrongMac { src, dst, to } => silence::wrong_mac(subject, *src, *dst, *to),
        TransportFault::ArpUnanswered { pairs } => silence::arp_unanswered(subject, pairs),
        TransportFault::NeverAccepted { from, to, port } => silence::never_accepted(subject, *from, *to, *port),
        TransportFault::LostAcks { resends } => Text::new(
            format!("ACKs may have been lost: {} went back {} over packets whose ACK had passed {}.", subject.flows(), count(*resends, "time"), subject.point()),
            "Capture the sender's own link. If the ACKs are missing there, check that their class is lossless on the way back.",
        ),
        TransportFault::MtuMismatch { requester, sent, responder, own } => Text::new(
            format!(
                "The path MTUs differ: {} sends packets of {sent} bytes, and {} of {own}. Each such packet draws an invalid-request NAK, \
                 which ends its connection.",
                subject.host(*requester),
                subject.host(*responder)
            ),
            "Give both ends' interfaces the same MTU (`ip link set DEV mtu 4200`), and compare active_mtu in `ibv_devinfo`. An application \
             that connects its own queue pairs must use the smaller of the two.",
        ),
        TransportFault::RnrStall { receivers, naks, wait, longest_timer, .. } => Text::new(
            format!(
                "{} had no receive buffer posted: {} told the senders to wait {wait} in all, up to {longest_timer} each. This is the application, not the network.",
                subject.hosts(receivers.iter().copied()),
                count(*naks, "RNR NAK"),
            ),
            "Post receive buffers earlier or more of them, or use a shared receive queue. Lower min_rnr_timer: code 0, which rdma_cm sets, is \
             655 ms. Check out_of_buffer in the receiver's hw_counters.",
        ),
        TransportFault::FatalNak { responder, requester, syndrome, queue_pairs } => Text::new(
            format!(
                "{} answered {} with an error that ends the connection: {} ({} in all).",
                subject.host(*responder),
                subject.host(*requester),
                syndrome.name(),
                count(*queue_pairs, "queue pair"),
            ),
            fatal_nak_advice(*syndrome),
        ),
        TransportFault::Rejected { from, to, port, reason } => Text::new(
            format!(
                "{} rejected a connection from {}{}: {} (reason {reason}).",
                subject.host(*to),
                subject.host(*from),
                port.map(|port| format!(" to port {port}")).unwrap_or_default(),
                reject_reason(*reason)
            ),
            "Check that the service listens on that RDMA port and address (rdma resource show cm_id; for NFS, rdma 20049 in \
             /proc/fs/nfsd/portlist), and read its log for a refusal of its own.",
        ),
        TransportFault::BlackHole { passes, vanishes, retries, hints } => Text::new(
            format!(
                "Large packets vanish on {}: payloads up to {passes} bytes were answered, and one of {vanishes} was retried {} in vain.",
                subject.flows(),
                count(*retries, "time"),
            ),
            "A hop has a smaller MTU than the NICs. Set 4200 or more on every switch port and routed interface of the path, or lower the \
             NICs' MTU. `ping -M do -s 4172 PEER` (4152 over IPv6) and the ports' oversize counters find the hop.",
        )
        .with(hints.iter().map(|own| hint(subject, own))),
        TransportFault::NoResponse { pairs, retries, worked_before, hints } => {
            no_response(subject, pairs, *retries, *worked_before).with(hints.iter().map(|own| hint(subject, own)))
        }
    }
}
