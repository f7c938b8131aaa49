//! Traffic classes as switches see them.

use crate::checks::expect;
use crate::support::control::{lldp, willing_lldp};
use crate::support::scenes::{RTT, marked, paused, steady, writes};
use crate::support::wrappers::{overlay, sflow, vxlan};
use crate::support::{Capture, Json, MS, Qp, US, analyze, mac, rocescope};

fn with_second_flow(second: Qp) -> Capture {
    let mut capture = steady(Qp { vlan: second.vlan.map(|_| 3 << 13 | 0xa), ..Qp::new(1, 5) });
    writes(&mut capture, second, MS, 70_000, 20);
    capture
}

#[test]
fn the_two_directions_of_a_connection_must_share_a_class() {
    with_second_flow(Qp { dscp: 0, ..Qp::nth(5, 1, 1) }).analyze().finding("class_mismatch");
    with_second_flow(Qp { dscp: 10, ..Qp::new(1, 5).back() }).analyze().finding("class_mismatch");
    with_second_flow(Qp { dscp: 10, ..Qp::nth(5, 1, 1) }).analyze().is_healthy();
    with_second_flow(Qp::nth(5, 1, 1)).analyze().is_healthy();
}

#[test]
fn vlan_priorities_must_agree_too() {
    let tagged = |priority: u16| with_second_flow(Qp { vlan: Some(priority << 13 | 0xa), ..Qp::nth(1, 5, 1) }).analyze();
    assert!(tagged(0).finding("class_mismatch")["summary"].text().contains("VLAN"));
    tagged(3).is_healthy();
}

#[test]
fn a_class_for_control_writes_alone_is_no_fault() {
    let (fifo, mut capture) = (Qp { dscp: 40, ..Qp::nth(5, 1, 1) }, steady(Qp::new(1, 5)));
    for psn in 0..20 {
        capture.put(u64::from(psn) * 30 * US, &fifo.write_only(70_000 + psn, 64));
        capture.put(u64::from(psn) * 30 * US + RTT, &fifo.ack(70_000 + psn));
    }
    capture.analyze().is_healthy();
    expect(&capture, "data_class", "pass");
    (20..600).for_each(|psn| _ = capture.put(u64::from(psn) * 30 * US, &fifo.write_only(70_000 + psn, 64)));
    expect(&capture, "data_class", "fail");
}

#[test]
fn an_overlay_is_judged_by_its_outer_header_and_a_mirror_is_not() {
    let (qp, mut plain) = (Qp::new(1, 5), Capture::new(25).whole());
    writes(&mut plain, qp, 0, 0, 20);
    let bare = plain.rewritten(|_, _, frame| overlay(0, frame));
    let report = bare.analyze();
    assert_eq!((report.flow(&qp)["dscp"].int(), report.flow(&qp)["outer_dscp"].int()), (26, 0));
    for (kind, check) in [("class_mismatch", "data_class"), ("not_ect", "ect")] {
        report.finding(kind);
        expect(&bare, check, "fail");
    }
    plain.rewritten(|_, _, frame| overlay(frame[15], frame)).analyze().is_healthy();
    plain.rewritten(|_, _, frame| vxlan(frame)).analyze().is_healthy();
}

#[test]
fn cnps_that_only_samples_show_count_beside_a_mirror_without_any() {
    let (qp, mut link, dir) = (Qp::new(1, 5), Capture::new(25).whole(), tempfile::tempdir().unwrap());
    writes(&mut link, qp, 0, 0, 20);
    let mirrored = link.save(&dir, "mirror.pcap");
    let mut cnp = qp.cnp();
    cnp.qp.dscp = qp.dscp;
    link.put(10 * MS, &cnp);
    let sampled = link.rewritten(|n, _, frame| sflow(n, 10, frame)).save(&dir, "sflow.pcap");
    assert_eq!(analyze(&[&mirrored, &sampled]).finding("cnp_in_data_class")["host"], "10.0.0.5");
}

#[test]
fn cnps_need_a_class_of_their_own() {
    assert_eq!(marked(Qp::new(1, 5), Some(10), 26).analyze().finding("cnp_in_data_class")["host"], "10.0.0.5");
    marked(Qp::new(1, 5), Some(10), 48).analyze().lacks(&["cnp_in_data_class"]);
    marked(Qp { vlan: Some(3 << 13 | 0xa), ..Qp::new(1, 5) }, Some(10), 26).analyze().finding("cnp_in_data_class");
}

#[test]
fn marked_read_responses_without_cnps_are_found() {
    let reads = |with_cnps: bool| {
        let (qp, mut capture) = (Qp::new(1, 5), Capture::new(25));
        for (psn, ns) in (0..20).map(|read| (read * 2, u64::from(read) * 20 * US)) {
            capture.put(ns, &qp.read(psn, 1, 8192));
            let responses: Vec<_> =
                qp.read_response(psn, 8192).into_iter().map(|one| if psn > 10 { one.ce() } else { one }).collect();
            let end = capture.burst(ns + RTT, &responses);
            if with_cnps && psn > 10 {
                capture.put(end, &qp.back().cnp());
            }
        }
        capture.analyze()
    };
    assert_eq!(reads(false).finding("ce_without_cnp")["host"], "10.0.0.1");
    reads(true).lacks(&["ce_without_cnp"]);
}

#[test]
fn sonic_puts_an_unlisted_dscp_on_priority_1() {
    let (qp, dir) = (Qp { dscp: 24, ..Qp::new(1, 5) }, tempfile::tempdir().unwrap());
    let path = paused(qp, 3, 200 * US).save(&dir, "unpaused.pcapng");
    crate::support::analyze(&[&path, "--profile", "nvidia"]).finding("pause_ignored");
    crate::support::analyze(&[&path, "--profile", "sonic"]).lacks(&["pause_ignored"]);
}

#[test]
fn a_willing_end_must_adopt_its_peers_setting() {
    let advertising = |nic: &[u8]| {
        let mut capture = Capture::new(25);
        for (priorities, round) in nic.iter().zip(0..) {
            capture.put(round * 30_000 * MS, &lldp(mac(0xa01), "leaf", "swp1", Some(1 << 3)));
            capture.put(round * 30_000 * MS + MS, &willing_lldp(mac(1), *priorities));
        }
        capture
    };
    advertising(&[0, 0]).analyze().finding("dcbx_mismatch");
    expect(&advertising(&[0]), "dcbx", "unknown");
    expect(&advertising(&[0, 1 << 3]), "dcbx", "pass");
}

#[test]
fn what_a_switch_advertises_is_shown_without_rdma_traffic() {
    let mut capture = Capture::new(25);
    capture.put(0, &lldp(mac(0xa01), "leaf7", "swp1", Some(1 << 3 | 1 << 4)));
    assert_eq!(capture.analyze()["neighbours"][0]["pfc_priorities"], serde_json::json!([3, 4]));
    let screen = capture.with_file(|path| rocescope(&["analyze", path]).exits(0).stdout);
    assert!(screen.lines().any(|line| line.contains("leaf7") && line.contains("3, 4")), "{screen}");
}
