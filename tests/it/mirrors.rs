//! The same traffic gives the same flows however a mirror or a capture tool delivered it.

use crate::support::baseline::{
    DURATION_NS, FRAMES, ROUND_NS, ROUNDS, RTT_NS, analyze_bytes, assert_flows, baseline, exchange, writer,
};
use crate::support::capture::{EPOCH_NS, Record};
use crate::support::control::pfc;
use crate::support::wrappers::{arista, erspan_2, erspan_3, geneve, gre, infiniband, roce_v1, sflow, tagged, vxlan, with_fcs};
use crate::support::{Capture, Json, Qp, Report, US, analyze, mac, text};
use tempfile::tempdir;

/// The baseline's flows and its one fault, at one point.
#[track_caller]
fn assert_same(report: &Report) {
    assert_flows(report);
    assert_eq!(report["points"].list().len(), 1, "{}", report["points"]);
    writer(report)["ack_rtt_ns"]["p50"].near(RTT_NS, RTT_NS / 50);
    report.finding("fabric_loss");
    report.lacks(&["capture_loss", "bad_icrc", "reordering", "class_mismatch"]);
}

/// A test for each way to rewrite a frame, given with its link type.
macro_rules! wrapped {
    ($($name:ident: $link_type:literal, $rewrite:expr;)*) => {$(
        #[test]
        fn $name() {
            let report = analyze_bytes(&baseline().rewritten($rewrite).pcap_of($link_type));
            assert_same(&report);
            assert_eq!([&writer(&report)["src"], &writer(&report)["dst"]], ["10.0.0.1", "10.0.0.2"]);
        }
    )*};
}

wrapped! {
    vlan: 1, |_, _, frame| tagged(&[0x81, 0, 0x60, 100], frame);
    q_in_q: 1, |_, _, frame| tagged(&[0x88, 0xa8, 0, 7, 0x81, 0, 0x60, 100], frame);
    erspan_type_1: 1, |_, _, frame| gre(0x88be, None, frame);
    erspan_type_2: 1, |n, _, frame| erspan_2(5, n, frame);
    erspan_type_3: 1, |n, ns, frame| erspan_3(n, 7 + (ns / 100) as u32, false, frame);
    erspan_type_3_with_a_subheader: 1, |n, ns, frame| erspan_3(n, 7 + (ns / 100) as u32, true, frame);
    gre_with_ethernet: 1, |_, _, frame| gre(0x6558, None, frame);
    gre_with_ip: 1, |_, _, frame| gre(0x0800, None, &frame[14..]);
    everflow_on_nvidia: 1, |_, _, frame| gre(0x8949, None, &[&[0x5a; 22], frame].concat());
    vxlan_overlay: 1, |_, _, frame| vxlan(frame);
    geneve_overlay: 1, |_, _, frame| geneve(frame);
    a_mirror_of_an_overlay: 1, |n, _, frame| erspan_2(5, n, &vxlan(frame));
    a_switch_that_cuts_what_it_mirrors: 1, |n, _, frame| erspan_2(5, n, &frame[..frame.len().min(96)]);
    arista_header: 1, |_, ns, frame| arista(EPOCH_NS + ns, frame);
    frame_check_sequence: 1, |_, _, frame| with_fcs(frame);
    vendor_trailer: 1, |n, _, frame| [&with_fcs(frame)[..], &[n as u8; 16]].concat();
    linux_cooked: 113, |_, _, frame| [&[0, 0, 0, 1, 0, 6], &frame[6..12], &[0, 0], &frame[12..]].concat();
    linux_cooked_2: 276, |_, _, frame| [&[8, 0, 0, 0, 0, 0, 0, 3, 0, 1, 0, 6], &frame[6..12], &[0, 0], &frame[14..]].concat();
    raw_ip: 101, |_, _, frame| frame[14..].to_vec();
}

#[test]
fn roce_version_1() {
    let report = baseline().rewritten(|_, _, frame| roce_v1(frame)).analyze();
    assert_same(&report);
    assert_eq!(writer(&report)["src"], "fe80::1");
}

#[test]
fn native_infiniband_with_and_without_a_global_header() {
    for (global, source) in [(false, "lid:1"), (true, "fe80::1")] {
        let report = analyze_bytes(&baseline().rewritten(|_, ns, frame| infiniband(EPOCH_NS + ns, global, frame)).pcap_of(197));
        assert_same(&report);
        assert_eq!(writer(&report)["src"], source);
        report.lacks(&["not_ect"]);
    }
}

#[test]
fn dc_traffic_is_counted_and_not_misread() {
    let mut capture = Capture::new(100);
    for n in 0..50 {
        capture.put(u64::from(n) * US, &Qp::new(1, 2).packet(0x4a, n * 977 % 13, &[0x61; 28], 256));
    }
    let report = capture.analyze();
    assert_eq!([&report["capture"]["counts"]["rdma"], &report["capture"]["counts"]["dc"]], [50, 50]);
    report.is_healthy();
}

#[test]
fn the_switchs_clock_wins_over_the_collectors() {
    // The 32-bit ERSPAN clock wraps in the middle of the capture.
    let erspan = baseline().rewritten(|n, ns, frame| erspan_3(n, ((ns / 100) as u32).wrapping_sub(7003), false, frame));
    for mut capture in [erspan, baseline().rewritten(|_, ns, frame| arista(EPOCH_NS + ns, frame))] {
        // The collector stamps in batches.
        for record in &mut capture.records {
            record.ns = record.ns.next_multiple_of(200 * US);
        }
        let report = capture.analyze();
        assert_same(&report);
        assert_eq!(report["capture"]["duration_ns"], DURATION_NS);
    }
}

#[test]
fn pause_frames_survive_a_mirror() {
    let mut capture = baseline();
    capture.put(30 * US, &pfc(mac(2), 3, 1000));
    let report = capture.rewritten(|n, _, frame| erspan_2(5, n, frame)).analyze_with(&["--link-speed", "100G"]);
    assert_eq!(report["pauses"][0]["source_mac"], "02:00:00:00:00:02");
    assert_eq!(report["pauses"][0]["paused_ns"], 1000 * 512 / 100);
}

#[test]
fn each_mirror_session_is_a_point() {
    let mut capture = baseline().rewritten(|n, _, frame| erspan_2(5, n, frame));
    capture.records.extend(exchange(3, 4).rewritten(|n, _, frame| erspan_2(6, n + 9000, frame)).records);
    let report = capture.analyze();
    assert_eq!(packets_by_point(&report), [FRAMES, FRAMES]);
    report.lacks(&["capture_loss"]);
}

#[test]
fn gre_sequence_gaps_prove_loss_on_the_way_to_the_collector() {
    // No PSN is missing, so only the sequence can tell.
    let gap = baseline().rewritten(|n, _, frame| erspan_2(5, if n < 200 { n } else { n + 30 }, frame)).analyze();
    assert_eq!(gap.finding("capture_loss")["confidence"], "proven");
    assert_flows(&gap);
    assert_same(&baseline().rewritten(|n, _, frame| erspan_2(5, n.wrapping_sub(100), frame)).analyze());
}

#[test]
fn sflow_counts_are_scaled_and_give_no_sequence_verdicts() {
    let (qp, mut capture) = (Qp::new(1, 2), Capture::new(100).whole());
    for n in 0..60 {
        capture.put(u64::from(n) * 400 * US, &qp.packet(7, n * 1000 + n * n % 97, &[], 4096));
    }
    let report = capture.rewritten(|n, _, frame| sflow(n, 1000, frame)).analyze();
    assert_eq!(report["capture"]["packets"], 60);
    assert_eq!(report["capture"]["counts"]["rdma"], 60_000);
    let flow = report.flow(&qp);
    assert_eq!([&flow["data_packets"], &flow["payload_bytes"]], [60_000, 60_000 * 4096]);
    for unknown in ["retransmitted_packets", "missing_packets", "ack_rtt_ns"] {
        assert!(flow[unknown].is_null(), "{unknown} in {flow}");
    }
    report.lacks(&["capture_loss", "fabric_loss", "reordering", "no_response"]);
}

#[test]
fn mirror_copies_are_set_aside_and_resends_are_not() {
    for routed in [false, true] {
        let mut capture = baseline();
        let copies = capture.rewritten(|_, _, frame| {
            let mut copy = frame.to_vec();
            if routed {
                // The router's MACs, one hop less, and the checksum that follows from that.
                (copy[4], copy[10], copy[22], copy[24]) = (9, 9, copy[22] - 1, copy[24].wrapping_add(1));
            }
            copy
        });
        capture.records.extend(copies.records.into_iter().map(|record| Record { ns: record.ns + 700, ..record }));
        let report = capture.analyze();
        assert_same(&report);
        assert_eq!([&report["capture"]["packets"], &report["capture"]["duplicates"]], [2 * FRAMES, FRAMES]);
    }
}

fn part(capture: &Capture, keep: impl Fn(&Record) -> bool) -> Capture {
    Capture { records: capture.records.iter().filter(|record| keep(record)).cloned().collect(), ..capture.clone() }
}

fn packets_by_point(report: &Report) -> Vec<u64> {
    report["points"].list().iter().map(|point| point["packets"].int()).collect()
}

/// Twelve files named as `tcpdump -C -W` leaves them, with the oldest in the middle of the ring.
fn ring(capture: &Capture, dir: &std::path::Path, stem: &str) {
    for (n, records) in capture.records.chunks(capture.records.len().div_ceil(12)).enumerate() {
        let file = Capture { records: records.to_vec(), ..capture.clone() }.pcap();
        std::fs::write(dir.join(format!("{stem}.pcap{}", (n + 5) % 12)), file).unwrap();
    }
}

#[test]
fn a_ring_of_files_is_one_point() {
    let dir = tempdir().unwrap();
    ring(&baseline(), dir.path(), "ring");
    let report = analyze(&[&text(&dir)]);
    assert_same(&report);
    assert_eq!(report["capture"]["duration_ns"], DURATION_NS);
    assert_eq!(analyze(&[&text(&dir), "--separate"])["points"].list().len(), 12);
}

#[test]
fn rings_of_two_links_stay_apart() {
    let dir = tempdir().unwrap();
    ring(&baseline(), dir.path(), "eth1");
    ring(&exchange(3, 4), dir.path(), "eth2");
    assert_eq!(packets_by_point(&analyze(&[&text(&dir)])), [FRAMES, FRAMES]);
}

#[test]
fn the_user_may_say_which_files_are_one_point() {
    let dir = tempdir().unwrap();
    let (a, b) = (baseline().save(&dir, "a.pcap"), exchange(3, 4).save(&dir, "b.pcap"));
    assert_eq!(packets_by_point(&analyze(&[&a, &b])), [FRAMES, FRAMES]);
    let report = analyze(&["--point", &format!("uplink={a}"), "--point", &format!("uplink={b}")]);
    assert_eq!(packets_by_point(&report), [2 * FRAMES]);
    assert_eq!(report["points"][0]["name"], "uplink");
}

#[test]
fn a_file_named_twice_counts_once() {
    let dir = tempdir().unwrap();
    assert_same(&analyze(&[&baseline().save(&dir, "link.pcap"), &text(&dir)]));
}

fn from_host(host: u16) -> Capture {
    part(&baseline(), |record| record.bytes[6..12] == mac(host))
}

#[test]
fn each_direction_in_its_own_file() {
    let dir = tempdir().unwrap();
    assert_same(&analyze(&[&from_host(1).save(&dir, "tx.pcap"), &from_host(2).save(&dir, "rx.pcap")]));
}

#[test]
fn one_direction_alone_is_no_silent_peer() {
    let report = from_host(1).analyze();
    assert_eq!([&writer(&report)["payload_bytes"], &writer(&report)["retransmitted_packets"]], [4096 * ROUNDS, 3]);
    assert!(writer(&report)["ack_rtt_ns"].is_null());
    report.lacks(&["no_response", "mtu_black_hole", "ce_without_cnp", "capture_loss"]);
}

#[test]
fn coarse_time_stamps_change_no_count() {
    let mut capture = baseline();
    for record in &mut capture.records {
        record.ns -= record.ns % (25 * ROUND_NS);
    }
    assert_flows(&capture.analyze());
}

#[test]
fn time_stamps_that_step_back_change_no_count() {
    // The frames stay in order, and the clock is set back by five rounds.
    let (early, late) = (part(&baseline(), |r| r.ns < 25 * ROUND_NS), part(&baseline(), |r| r.ns >= 25 * ROUND_NS));
    let records = late.records.iter().map(|record| Record { ns: record.ns - 5 * ROUND_NS, ..record.clone() }).collect();
    assert_same(&analyze_bytes(&[&early.pcap(), &Capture { records, ..late }.pcap()[24..]].concat()));
}
