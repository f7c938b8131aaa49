//! A link of so many host pairs that several shards track it, and so many packets that it takes several rounds.

use crate::support::baseline::save;
use crate::support::control::{arp, cm_reject, cm_request};
use crate::support::net::mac;
use crate::support::nfs::{Mount, Reads};
use crate::support::run::BINARY;
use crate::support::scenes::{PACKETS, lossy_write, writes};
use crate::support::{Capture, Json, MS, Output, Qp, Report, US, rocescope};
use std::process::Command;

const PAIRS: u8 = 80;
const MESSAGES: u32 = 150;

/// All cross the link between two routers.
fn routed(sender: u8) -> Qp {
    let mut qp = Qp::new(sender, 100 + sender);
    (qp.src.mac, qp.dst.mac, qp.ttl) = (mac(250), mac(251), 63);
    qp
}

/// Each pair writes as many messages as `MESSAGES` and its sender's number make, and every tenth then loses a packet.
fn crowd() -> Capture {
    let mut capture = Capture::new(400);
    for sender in 1..=PAIRS {
        let (messages, first_psn) = (MESSAGES + u32::from(sender), 1000 * u32::from(sender));
        let end = writes(&mut capture, routed(sender), u64::from(sender) * 110, first_psn, messages);
        if sender % 10 == 0 {
            lossy_write(&mut capture, routed(sender), end, first_psn + messages * PACKETS);
        }
    }
    capture
}

#[test]
fn each_flow_keeps_its_own_counts_and_the_link_has_all() {
    let capture = crowd();
    let report = capture.analyze();
    assert_eq!(report["flows"].list().len(), usize::from(PAIRS));
    assert_eq!(report["points"][0]["counts"]["rdma"].int(), capture.records.len() as u64);
    for sender in 1..=PAIRS {
        let (flow, losses) = (report.flow(&routed(sender)), u64::from(sender % 10 == 0));
        assert_eq!(flow["messages"]["write"].int(), u64::from(MESSAGES + u32::from(sender)) + losses, "{flow}");
        assert_eq!((flow["loss_events"].int(), flow["retransmitted_packets"].int()), (losses, 2 * losses), "{flow}");
        assert_eq!(flow["ack_rtt_ns"]["min"].int(), 3 * US, "{flow}");
    }
    let busiest = report["balance"]["links"].list().iter().map(|link| link["flows"].int()).max();
    assert_eq!(busiest, Some(PAIRS.into()));
}

#[test]
fn any_number_of_threads_gives_the_same_bytes() {
    let dir = tempfile::tempdir().unwrap();
    let path = crowd().save(&dir, "crowd.pcapng");
    let [one, others @ ..] =
        ["1", "2", "7"].map(|threads| rocescope(&["analyze", &path, "--json", "--threads", threads]).exits(0).stdout);
    assert!(others.iter().all(|other| *other == one));
}

#[test]
fn files_side_by_side_merge_into_the_same_flows() {
    let (dir, mut whole) = (tempfile::tempdir().unwrap(), crowd());
    whole.records.sort_by_key(|record| record.ns);
    for nth in 0..150 {
        let records = whole.records.iter().skip(nth).step_by(150).cloned().collect();
        save(&dir, &format!("queue{nth}.pcap"), Capture { records, ..Capture::new(400) }.pcap());
    }
    // The shell allows fewer open files than that, as a default of 1,024 does in a larger run.
    let (script, point) = ("ulimit -Sn 64 && exec \"$@\"", format!("link={}", dir.path().display()));
    let output = Command::new("sh").args(["-c", script, "sh", BINARY, "analyze", "--json", "--point", &point]).output().unwrap();
    let report = Report(Output::from(output).exits(0).json());
    for sender in 1..=PAIRS {
        let (flow, losses) = (report.flow(&routed(sender)), u64::from(sender % 10 == 0));
        assert_eq!(flow["messages"]["write"].int(), u64::from(MESSAGES + u32::from(sender)) + losses, "{flow}");
        assert_eq!((flow["reordered_packets"].int(), flow["missing_packets"].int()), (0, 0), "{flow}");
    }
}

#[test]
fn mounts_handshakes_and_arp_of_all_shards_are_reported() {
    let mut capture = Capture { snap: 400, ..Capture::new(100) };
    for client in 1..=PAIRS {
        let mut mount = Mount::new(100);
        mount.client = routed(client);
        mount.read(u64::from(client) * 20 * MS, Reads { calls: 2 + u32::from(client % 3), ..Reads::STREAMING });
        capture.records.extend(mount.capture.records);
    }
    let refused = Qp::new(201, 202);
    capture.put(2000 * MS, &cm_request(refused, 4420, 0));
    capture.put(2001 * MS, &cm_reject(refused, 8));
    // A request and its reply have no pair of hosts in common with any flow, and must still meet.
    (0..3).for_each(|nth| _ = capture.put(nth * 500 * MS, &arp(203, 204, false)));
    capture.put(1100 * MS, &arp(204, 203, true));
    let report = capture.analyze();
    assert_eq!(report["nfs"].list().len(), usize::from(PAIRS));
    for client in 1..=PAIRS {
        let row = report["nfs"].list().iter().find(|row| row["client"] == format!("10.0.0.{client}")).unwrap();
        assert_eq!(row["calls"].int(), 2 + u64::from(client % 3));
    }
    assert!(report.finding("connection_rejected")["summary"].text().contains("10.0.0.202"));
    report.lacks(&["arp_unanswered"]);
}

/// A queue pair writes seven messages from PSN 500 and falls silent. Another sends enough bursts of `messages`
/// that rounds end, and idle directions are looked for, meanwhile.
fn idle_beside_busy(bursts: u32, period: u64, messages: u32) -> (Capture, Qp) {
    let (mut capture, idle, busy) = (Capture::new(25), routed(1), routed(2));
    writes(&mut capture, idle, 0, 500, 7);
    for nth in 0..bursts {
        writes(&mut capture, busy, MS + u64::from(nth) * period, nth * messages * PACKETS, messages);
    }
    (capture, idle)
}

#[test]
fn a_queue_pair_that_was_retired_for_being_idle_goes_on_as_the_same_flow() {
    let (mut capture, idle) = idle_beside_busy(300, 100 * MS, 40);
    let end = writes(&mut capture, idle, 31_000 * MS, 500 + 7 * PACKETS, 5);
    lossy_write(&mut capture, idle, end, 500 + 12 * PACKETS);
    let report = capture.analyze();
    let flow = report.flow(&idle);
    assert_eq!((flow["messages"]["write"].int(), flow["completion_ns"]["samples"].int()), (13, 13), "{flow}");
    assert_eq!((flow["loss_events"].int(), flow["missing_packets"].int()), (1, 0), "{flow}");
}

#[test]
fn a_queue_pair_that_has_forgotten_its_packets_goes_on_as_the_same_flow() {
    let (mut capture, idle) = idle_beside_busy(300, 400 * MS, 40);
    writes(&mut capture, idle, 121_000 * MS, 500 + 7 * PACKETS, 5);
    let report = capture.analyze();
    let flow = report.flow(&idle);
    assert_eq!((flow["messages"]["write"].int(), flow["ack_rtt_ns"]["samples"].int()), (12, 12), "{flow}");
    assert_eq!((flow["retransmitted_packets"].int(), flow["missing_packets"].int()), (0, 0), "{flow}");
}

#[test]
fn a_resend_after_a_timeout_of_17_seconds_is_no_new_connection() {
    let (mut capture, idle) = idle_beside_busy(200, 100 * MS, 60);
    // The last ACK passed the tap and was lost.
    writes(&mut capture, idle, 17_180 * MS, 500 + 6 * PACKETS, 3);
    let report = capture.analyze();
    let flow = report.flow(&idle);
    assert_eq!((flow["messages"]["write"].int(), flow["retransmitted_packets"].int()), (9, PACKETS.into()), "{flow}");
}

#[test]
fn a_shard_knows_from_the_others_that_the_mirror_doubles() {
    let (mut capture, packets) = (Capture::new(400), 300);
    for sender in 1..=40 {
        // The copies of the later flows trail two packets behind, and without ACKs they look just like resends.
        let (start, delay) = if sender <= 16 { (0, US) } else { (200 * US, 9 * US) };
        for psn in 0..packets {
            let (ns, packet) = (start + u64::from(psn) * 4 * US + u64::from(sender) * 90, routed(sender).write_only(psn, 1024));
            capture.put(ns, &packet);
            capture.put(ns + delay, &packet);
        }
    }
    let report = capture.analyze();
    assert_eq!(report["capture"]["duplicates"].int(), 40 * u64::from(packets));
    report.lacks(&["fabric_loss"]);
}

#[test]
fn a_shard_knows_from_the_others_that_the_point_has_several_ports() {
    let mut capture = Capture::new(400);
    for sender in 1..=40 {
        let (mut entering, mut leaving) = (Qp::new(sender, 100 + sender), Qp::new(sender, 100 + sender));
        (entering.dst.mac, leaving.src.mac) = (mac(250), mac(250));
        // Only the first flows are routed, and so show by their TTL that they pass twice.
        leaving.ttl -= u8::from(sender <= 16);
        for psn in 0..60 {
            let ns = (u64::from(psn) * 40 + u64::from(sender)) * 2 * US;
            capture.put(ns, &entering.write_only(psn, 1024));
            capture.put(ns + US, &leaving.write_only(psn, 1024));
        }
    }
    let report = capture.analyze();
    let loads: Vec<u64> = report["balance"]["links"].list().iter().map(|link| link["wire_bytes"].int()).collect();
    assert_eq!(loads, [loads[0]; 80]);
}
