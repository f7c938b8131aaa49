//! What the report counts for flows and pauses.

use crate::support::control::{cm_ready, cm_reply, cm_request, global_pause, pfc, pfc_vector};
use crate::support::net::mac_text;
use crate::support::rdma::{PSN_SPACE, SEQUENCE_NAK};
use crate::support::scenes::{PACKETS, PERIOD, RTT, lossy, marked, steady, writes};
use crate::support::{Capture, Json, MS, Qp, US, analyze, mac, sample};
use serde_json::{Value, json};

#[track_caller]
fn assert_counts(flow: &Value, data: u64, bytes: u64, resent: u64, missing: u64) {
    let counts = ["data_packets", "payload_bytes", "retransmitted_packets", "missing_packets"].map(|name| flow[name].int());
    assert_eq!(counts, [data, bytes, resent, missing], "data, bytes, resent and missing of {flow}");
}

#[test]
fn writes_and_their_acks_are_one_flow() {
    let plain = Qp::new(1, 2);
    for qp in [plain, plain.ipv6(), Qp { vlan: Some(3 << 13 | 0x64), ..plain }] {
        let report = steady(qp).analyze();
        let flow = report.flow(&qp);
        assert_eq!(report["flows"].list().len(), 1);
        assert_counts(flow, 180, 180 * 4096, 0, 0);
        assert_eq!(flow["messages"], json!({"send": 0, "write": 60, "read": 0, "atomic": 0}));
        assert_eq!(json!([flow["src_qpn"], flow["transport"], flow["dscp"]]), json!([qp.src.qpn, "RC", 26]));
        assert_eq!(report["capture"]["counts"]["rdma"], 240);
        assert_eq!(report["points"][0]["link_bps"], 25_000_000_000_u64);
        report.is_healthy();
    }
}

#[test]
fn payload_leaves_out_the_pad() {
    let (qp, mut capture) = (Qp::new(1, 2), Capture::new(25));
    for (psn, size) in (0..).zip([1, 2, 3, 4, 4093]) {
        let sent = capture.burst(u64::from(psn) * PERIOD, &qp.send(psn, &vec![0xa5; size]));
        capture.put(sent + RTT, &qp.ack(psn));
    }
    let report = capture.analyze();
    assert_counts(report.flow(&qp), 5, 4103, 0, 0);
    assert_eq!(report.flow(&qp)["messages"]["send"], 5);
}

#[test]
fn a_psn_wrap_inside_a_message_is_no_gap() {
    let (qp, mut capture) = (Qp::new(1, 2), Capture::new(200));
    writes(&mut capture, qp, 0, PSN_SPACE - 31, 20);
    let report = capture.analyze();
    assert_counts(report.flow(&qp), 60, 60 * 4096, 0, 0);
    assert_eq!(report.flow(&qp)["ack_rtt_ns"]["samples"], 20);
}

#[test]
fn a_read_takes_one_psn_for_each_response_packet() {
    let (qp, mut capture) = (Qp::new(4, 1), Capture::new(50));
    let (mut ns, mut psn) = (0, PSN_SPACE - 9);
    for size in [20_000, 0, 4096, 4097, 65_536] {
        capture.put(ns, &qp.read(psn, 7, size));
        let response = qp.read_response(psn, size);
        psn += response.len() as u32;
        ns = capture.burst(ns + RTT, &response);
        ns = writes(&mut capture, qp, ns, psn, 1);
        psn += PACKETS;
    }
    let report = capture.analyze();
    assert_counts(report.flow(&qp), 15, 15 * 4096, 0, 0);
    assert_eq!(report.flow(&qp)["messages"], json!({"send": 0, "write": 5, "read": 5, "atomic": 0}));
    assert_counts(report.flow(&qp.back()), 5 + 1 + 1 + 2 + 16, 93_729, 0, 0);
    assert_eq!(report.flow(&qp.back())["messages"]["read"], 0);
}

#[test]
fn a_resend_counts_as_a_packet_but_not_as_payload() {
    let qp = Qp::new(2, 1);
    let report = lossy(qp).analyze();
    assert_counts(report.flow(&qp), 165 + 10, 165 * 4096, 10, 0);
    assert_eq!(report.flow(&qp)["naks"], 5);
    assert_eq!(report.flow(&qp)["messages"]["write"], 55);
    assert_eq!(report["capture"]["duplicates"], 0);
}

#[test]
fn a_resend_counts_although_the_first_copy_never_reached_the_tap() {
    let (qp, mut capture) = (Qp::new(1, 2), Capture::new(25));
    let ns = writes(&mut capture, qp, 0, 0, 5);
    let packets = qp.write(15, 4 * 4096);
    let ns = capture.burst(ns, &[0, 2, 3].map(|index| packets[index].clone()));
    capture.put(ns, &qp.nak(16, SEQUENCE_NAK));
    let ns = capture.burst(ns + 8 * US, &packets[1..]);
    capture.put(ns + US, &qp.ack(18));
    assert_counts(capture.analyze().flow(&qp), 15 + 6, 19 * 4096, 3, 0);
}

#[test]
fn swapped_packets_are_neither_resent_nor_missing() {
    let (qp, mut capture) = (Qp::new(1, 2), Capture::new(100));
    for message in 0..10 {
        let mut packets = qp.write(message * 5, 5 * 4096);
        packets.swap(1, 3);
        let sent = capture.burst(u64::from(message) * PERIOD, &packets);
        capture.put(sent + RTT, &qp.ack(message * 5 + 4));
    }
    assert_counts(capture.analyze().flow(&qp), 50, 50 * 4096, 0, 0);
}

#[test]
fn packets_that_were_acknowledged_but_not_captured_are_missing() {
    let qp = Qp::new(1, 2);
    let mut capture = steady(qp);
    capture.records.retain(|record| !(20 * PERIOD..24 * PERIOD).contains(&record.ns));
    let report = capture.analyze();
    let flow = report.flow(&qp);
    assert_eq!(json!([flow["data_packets"], flow["missing_packets"], flow["retransmitted_packets"]]), json!([168, 12, 0]));
}

#[test]
fn queue_pairs_that_all_start_at_psn_0_are_paired_by_their_acks() {
    let mut capture = Capture::new(200);
    // One UDP port, and QPNs that rise at one end while they fall at the other, leave only the PSNs to go by.
    let qps = [0, 1, 2, 3].map(|n| Qp { port: 49_152, src: Qp::nth(1, 2, 3 - n).src, ..Qp::nth(1, 2, n) });
    for (n, &qp) in (0..).zip(&qps) {
        writes(&mut capture, qp, n * (PERIOD + 2 * US), 0, 30);
    }
    let report = capture.analyze();
    assert_eq!(report["flows"].list().len(), 4);
    for qp in &qps {
        assert_eq!(report.flow(qp)["src_qpn"], qp.src.qpn);
        assert_counts(report.flow(qp), 90, 90 * 4096, 0, 0);
        report.flow(qp)["ack_rtt_ns"]["p50"].near(RTT, RTT / 100);
    }
}

/// Two queue pairs that send the same PSNs at the same time, and whose ACKs come in the other order.
fn lockstep(capture: &mut Capture, start: u64) -> [Qp; 2] {
    let qps = [0, 1].map(|n| Qp { port: 49_152, ..Qp::nth(1, 2, n) });
    for psn in 0..20 {
        let sent = capture.burst(start + u64::from(psn) * PERIOD, &qps.map(|qp| qp.write_only(psn, 512)));
        capture.burst(sent + RTT, &[qps[1].ack(psn), qps[0].ack(psn)]);
    }
    qps
}

#[test]
fn an_ambiguous_pair_is_never_guessed_wrong() {
    let mut capture = Capture::new(100);
    let qps = lockstep(&mut capture, 0);
    let report = capture.analyze();
    for qp in &qps {
        let paired = &report.flow(qp)["src_qpn"];
        assert!(paired.is_null() || *paired == qp.src.qpn, "QP {} was paired with {paired}", qp.dst.qpn);
    }
    report.lacks(&["no_response"]);
}

#[test]
fn the_handshake_pairs_what_acks_cannot_and_is_no_flow() {
    let mut capture = Capture::new(100).whole();
    let qps = lockstep(&mut capture, MS);
    for (n, qp) in (0..).zip(qps) {
        for (step, message) in (0..).zip([cm_request(qp, 7471, 0), cm_reply(qp, 0), cm_ready(qp)]) {
            capture.put((n * 3 + step) * 100 * US, &message);
        }
    }
    let report = capture.analyze();
    assert_eq!(report["flows"].list().len(), 2);
    for qp in &qps {
        assert_eq!(report.flow(qp)["src_qpn"], qp.src.qpn);
    }
}

#[test]
fn round_trip_percentiles_are_within_a_percent_or_two() {
    let (qp, mut capture) = (Qp::new(1, 2), Capture::new(100));
    for psn in 1..=200 {
        let ns = u64::from(psn) * MS;
        capture.put(ns, &qp.write_only(psn, 64));
        capture.put(ns + u64::from(psn * 77 % 200 + 1) * US, &qp.ack(psn));
    }
    let report = capture.analyze();
    let rtt = &report.flow(&qp)["ack_rtt_ns"];
    assert_eq!(rtt["samples"], 200);
    rtt["p50"].near(100 * US, 2 * US);
    rtt["p99"].near(198 * US, 3 * US);
    rtt["max"].near(200 * US, 2 * US);
}

#[test]
fn a_resent_packet_gives_no_round_trip() {
    let qp = Qp::new(1, 2);
    let report = lossy(qp).analyze();
    assert_eq!(report.flow(&qp)["ack_rtt_ns"]["samples"], 50);
    report.flow(&qp)["ack_rtt_ns"]["max"].near(RTT, RTT / 100);
}

#[test]
fn one_direction_gives_null_for_what_it_cannot_tell() {
    let qp = Qp::new(1, 2);
    let mut capture = steady(qp);
    capture.records.retain(|record| record.length > 4096);
    let report = capture.analyze();
    assert_eq!(json!([report.flow(&qp)["src_qpn"], report.flow(&qp)["ack_rtt_ns"]]), json!([null, null]));
    report.lacks(&["no_response", "mtu_black_hole"]);
}

#[test]
fn a_flow_at_two_points_counts_once_and_is_timed_nearest_the_sender() {
    let (qp, mut capture) = (Qp::new(1, 2), Capture::of(&["far", "near"], 100));
    for psn in 0..40 {
        let ns = u64::from(psn) * PERIOD;
        capture.put_at(1, ns, &qp.write_only(psn, 4096).hop(mac(1), mac(901), 0));
        capture.put_at(0, ns + 2 * US, &qp.write_only(psn, 4096).hop(mac(902), mac(2), 1));
        capture.put_at(0, ns + 4 * US, &qp.ack(psn).hop(mac(2), mac(902), 0));
        capture.put_at(1, ns + 6 * US, &qp.ack(psn).hop(mac(901), mac(1), 1));
    }
    let report = capture.analyze();
    assert_counts(report.flow(&qp), 40, 40 * 4096, 0, 0);
    report.flow(&qp)["ack_rtt_ns"]["p50"].near(6 * US, 60);
}

#[test]
fn marks_and_cnps_count_on_the_flow_they_are_about() {
    let qp = Qp::new(1, 2);
    let report = marked(qp, Some(10), 48).analyze();
    assert_eq!(report["flows"].list().len(), 1);
    assert_eq!(json!([report.flow(&qp)["ce_packets"], report.flow(&qp)["cnps"]]), json!([100, 10]));
    assert_eq!(json!([report["capture"]["counts"]["ce"], report["capture"]["counts"]["cnp"]]), json!([100, 10]));
}

/// The figures are perftest's arguments and the responder's counters in that run.
#[test]
fn the_lossy_lab_run_matches_its_end_points() {
    let report = analyze(&[&sample("lab-write-loss.pcap.zst")]);
    let flow = report["flows"].list().iter().find(|flow| flow["dst_qpn"] == 356).unwrap();
    assert_eq!(json!([flow["messages"]["write"], flow["payload_bytes"], flow["naks"]]), json!([100, 100 * 65_536, 10]));
    assert_eq!(json!([flow["src_qpn"], flow["missing_packets"]]), json!([56, 0]));
}

/// At 50G a quantum is 10.24 ns, so this many last 102.4 µs.
const QUANTA: u16 = 10_000;
const QUANTA_NS: u64 = 102_400;

/// The `pauses` of these frames, timed in µs, in a capture whose last packet is at 1 ms.
fn pauses(frames: &[(u64, Vec<u8>)], flags: &[&str]) -> Vec<Value> {
    let mut capture = Capture::new(50);
    for (us, frame) in frames {
        capture.put(us * US, frame);
    }
    capture.put(MS, &Qp::new(7, 8).write_only(0, 8));
    capture.analyze_with(flags)["pauses"].list().to_vec()
}

#[track_caller]
fn assert_paused(row: &Value, xoff: u64, xon: u64, paused_ns: u64, longest_ns: u64) {
    let figures = ["xoff_frames", "xon_frames", "paused_ns", "longest_ns"].map(|name| row[name].int());
    assert_eq!(figures, [xoff, xon, paused_ns, longest_ns], "XOFF, XON, paused and longest of {row}");
}

#[test]
fn overlapping_pauses_count_as_their_union() {
    let rows = pauses(&[0, 50, 400].map(|us| (us, pfc(mac(0xabc), 3, QUANTA))), &[]);
    assert_eq!(rows.len(), 1);
    assert_paused(&rows[0], 3, 0, 50 * US + 2 * QUANTA_NS, 50 * US + QUANTA_NS);
    assert_eq!(json!([rows[0]["point"], rows[0]["source_mac"], rows[0]["priority"]]), json!(["tap", "02:00:00:00:0a:bc", 3]));
}

#[test]
fn a_new_frame_replaces_the_timer() {
    let shortened = pauses(&[(0, pfc(mac(2), 3, u16::MAX)), (20, pfc(mac(2), 3, QUANTA))], &[]);
    assert_paused(&shortened[0], 2, 0, 20 * US + QUANTA_NS, 20 * US + QUANTA_NS);
    let released = pauses(&[(0, pfc(mac(2), 3, u16::MAX)), (30, pfc(mac(2), 3, 0)), (40, pfc(mac(2), 3, 0))], &[]);
    assert_paused(&released[0], 1, 2, 30 * US, 30 * US);
}

#[test]
fn a_pause_is_cut_at_the_last_packet() {
    assert_paused(&pauses(&[(960, pfc(mac(2), 3, u16::MAX))], &[])[0], 1, 0, 40 * US, 40 * US);
}

#[test]
fn each_sender_and_enabled_priority_has_its_own_row() {
    let times = [9, 9, 9, QUANTA, 9, 2 * QUANTA, 9, 9];
    let rows = pauses(&[(0, pfc_vector(mac(1), 0b0010_1000, times)), (5, global_pause(mac(2), 3 * QUANTA))], &[]);
    assert_eq!(rows.len(), 3);
    for (sender, priority, ns) in [(1, json!(3), QUANTA_NS), (1, json!(5), 2 * QUANTA_NS), (2, Value::Null, 3 * QUANTA_NS)] {
        let row = rows.iter().find(|row| row["source_mac"] == mac_text(mac(sender)) && row["priority"] == priority).unwrap();
        assert_paused(row, 1, 0, ns, ns);
    }
}

#[test]
fn the_speed_flag_overrides_the_file() {
    assert_paused(&pauses(&[(0, pfc(mac(2), 3, QUANTA))], &["--link-speed", "400G"])[0], 1, 0, QUANTA_NS / 8, QUANTA_NS / 8);
}

#[test]
fn without_a_link_speed_pause_time_is_null() {
    let mut capture = Capture::new(50);
    for ms in 0..5 {
        capture.put(ms * MS, &pfc(mac(2), 3, QUANTA));
    }
    let dir = tempfile::tempdir().unwrap();
    let report = analyze(&[&capture.save(&dir, "no-speed.pcap")]);
    let row = &report["pauses"][0];
    assert_eq!(json!([report["points"][0]["link_bps"], row["xoff_frames"], row["paused_ns"]]), json!([null, 5, null]));
}

#[test]
fn a_responder_that_serves_a_new_requester_does_not_lean_to_its_old_one() {
    let (mut capture, old, later) = (Capture::new(25), Qp::new(1, 2), 5000 * MS);
    let mut new = old;
    new.dst.qpn += 0x1000;
    capture.burst(0, &old.write(500_000, 3 * old.mtu));
    capture.put(7 * US, &old.rnr_nak(500_000, 1));
    writes(&mut capture, old, 20 * US, 500_000, 1);
    // Both then count from zero, so the first ACK fits either.
    capture.burst(later, &old.write(0, 3 * old.mtu));
    writes(&mut capture, new, later + PERIOD, 0, 6);
    let report = capture.analyze();
    let flow = report.flow(&new);
    assert_eq!((flow["src_qpn"].int(), flow["ack_rtt_ns"]["samples"].int()), (old.src.qpn.into(), 6), "{flow}");
    assert_eq!(report.flow(&old)["missing_packets"], 0);
}
