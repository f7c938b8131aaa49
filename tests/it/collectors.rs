//! Time as collectors keep it: clocks that drift and step, rings with holes, and jobs that follow each other.

use crate::support::capture::Record;
use crate::support::fabric::{Fabric, Marking, point};
use crate::support::scenes::{LEAF_A, LEAF_B, incast, writes};
use crate::support::{Capture, Json, MS, Qp, Report, US, analyze, text};

fn analyze_by_clock(capture: &Capture, clock: impl Fn(&Record) -> i64) -> Report {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("stamped.pcapng");
    std::fs::write(&path, capture.pcapng_by_clock(clock)).unwrap();
    analyze(&[&text(path)])
}

/// The clock of all points steps by `by` at `at`.
fn stepped(at: u64, by: i64) -> impl Fn(&Record) -> i64 {
    move |record| record.ns.cast_signed() + if record.ns < at { 0 } else { by }
}

#[track_caller]
fn assert_warns(report: &Report, words: &str) {
    assert!(report["warnings"].to_string().contains(words), "{}", report["warnings"]);
}

#[test]
fn a_drifting_clock_is_measured_and_is_no_queue() {
    let mut fabric = Fabric::new(25, &[1, 2, 3].map(|host| (LEAF_A, host)));
    for sender in [1, 2] {
        fabric.bursts(&[sender, LEAF_A, 3], 5, (0..400).map(|nth| nth * 10 * MS..nth * 10 * MS + 20 * US));
    }
    // The third link's collector gains 20 ppm, which is 80 µs by the end.
    let gain = |record: &Record| if record.point == 2 { record.ns / 50_000 } else { 0 };
    let report = analyze_by_clock(&fabric.run(4000 * MS), |record| (record.ns + gain(record)).cast_signed());
    assert!(report["findings"].list().is_empty(), "{}", report.summaries());
    let fast = report["points"].list().iter().find(|row| row["name"] == point(LEAF_A, 3)).unwrap();
    assert!((fast["clock_drift_ppm"].as_f64().unwrap() - 20.0).abs() < 0.5, "{fast}");
    assert_warns(&report, "drift apart");
}

#[test]
fn an_incast_survives_a_step_of_the_clock_in_either_direction() {
    let scene = incast(Some(Marking::WEAK));
    for (at, by) in [(200 * US, -5_000_000), (1600 * US, -5_000_000), (1600 * US, 5_000_000)] {
        let report = analyze_by_clock(&scene.capture, stepped(at, by));
        report.lacks(&["backpressure", "link_overload", "pause_storm", "slow_receiver", "reordering"]);
        let found = report.finding("incast");
        assert_eq!((found["point"].text(), found["culprits"].list().len()), (point(LEAF_B, 5).as_str(), 4));
        assert_eq!(
            (report.flow(&scene.victim)["role"].text(), report.flow(&scene.bystander)["role"].text()),
            ("victim", "bystander")
        );
        assert_warns(&report, "the clock step");
    }
}

#[test]
fn a_first_frame_before_an_idle_minute_keeps_its_stamp() {
    let (mut capture, qp) = (Capture::new(25), Qp::new(1, 2));
    capture.put(0, &qp.write_only(499, 64));
    writes(&mut capture, qp, 60_000 * MS, 500, 60);
    let report = capture.analyze();
    assert!(report["warnings"].list().is_empty(), "{}", report["warnings"]);
    assert!(report.flow(&qp)["end_ns"].int() > 60_000 * MS);
}

#[test]
fn a_ring_that_lacks_a_file_shows_no_stall_and_no_loss() {
    let (dir, scene) = (tempfile::tempdir().unwrap(), crate::support::scenes::stalled_host(0));
    let parts = [("ring0.pcapng", 0..200 * US), ("ring2.pcapng", 500 * US..u64::MAX)];
    let [first, last] = parts.map(|(name, time)| scene.part(time).save(&dir, name));
    let report = analyze(&[&first, &last]);
    report.lacks(&["backpressure", "pause_storm", "slow_receiver", "fabric_loss"]);
    assert_warns(&report, "a ring lacks a file");
}

#[test]
fn a_queue_pair_number_that_a_later_job_reuses_is_no_loss_and_no_resend() {
    for later_psn in [0, 5000, 9_000_000] {
        let (mut capture, qp) = (Capture::new(25), Qp::new(1, 2));
        writes(&mut capture, qp, 0, 500, 60);
        // The first job is killed before its last packet is acknowledged.
        capture.put(MS, &qp.write_only(680, 0));
        writes(&mut capture, qp, 5000 * MS, later_psn, 60);
        let report = capture.analyze();
        assert!(report["findings"].list().is_empty(), "from PSN {later_psn}:{}", report.summaries());
        let sum = |name: &str| report["flows"].list().iter().map(|flow| flow[name].int()).sum::<u64>();
        assert_eq!(["payload_bytes", "retransmitted_packets", "missing_packets"].map(sum), [360 * 4096, 0, 0]);
    }
}

#[test]
fn a_later_jobs_requests_stay_answered_when_the_other_side_begins_to_send() {
    for has_sent_before in [true, false] {
        let (mut capture, qp) = (Capture::new(25), Qp::new(1, 2));
        if has_sent_before {
            writes(&mut capture, qp, 0, 500, 60);
        }
        writes(&mut capture, qp.back(), MS, 3_000_000, 60);
        let later = 5000 * MS;
        (0..10).for_each(|nth| _ = capture.put(later + u64::from(nth) * US, &qp.write_only(9_000_000 + nth, 1024)));
        capture.put(later + 10 * US, &qp.ack(9_000_000));
        capture.put(later + 11 * US, &qp.back().write_only(12_000_000, 1024));
        capture.put(later + 45 * US, &qp.ack(9_000_009));
        capture.put(later + 50 * US, &qp.back().ack(12_000_000));
        writes(&mut capture, Qp::new(3, 4), later + 8000 * MS, 500, 60);
        let report = capture.analyze();
        assert!(report["findings"].list().is_empty(), "{}", report.summaries());
    }
}

#[test]
fn a_queue_pair_that_only_answered_finds_its_partner_in_a_later_job() {
    for does_the_new_partner_begin in [false, true] {
        let (mut capture, first) = (Capture::new(25), Qp::new(1, 2));
        let mut later = first;
        later.src.qpn += 1;
        writes(&mut capture, first.back(), 0, 500, 60);
        if does_the_new_partner_begin {
            writes(&mut capture, later.back(), 4990 * MS, 4_000_000, 60);
        }
        writes(&mut capture, later, 5000 * MS, 9_000_000, 600);
        writes(&mut capture, Qp::new(3, 4), 13_000 * MS, 500, 60);
        let report = capture.analyze();
        assert!(report["findings"].list().is_empty(), "{}", report.summaries());
        assert_eq!(report.flow(&later)["src_qpn"], later.src.qpn);
        assert_eq!(report.flow(&later)["ack_rtt_ns"]["samples"], 600);
    }
}

#[test]
fn a_later_job_with_a_near_psn_and_another_partner_is_answered() {
    for later_psn in [800, 600_000] {
        let (mut capture, first) = (Capture::new(25), Qp::new(1, 2));
        let mut later = first;
        later.src.qpn += 1;
        writes(&mut capture, first, 0, 500, 60);
        writes(&mut capture, later, 5000 * MS, later_psn, 60);
        writes(&mut capture, Qp::new(3, 4), 13_000 * MS, 500, 60);
        let report = capture.analyze();
        report.lacks(&["sender_stalled", "capture_loss"]);
        assert_eq!(report.flow(&later)["ack_rtt_ns"]["samples"], 120);
    }
}

/// Sixty requests, each answered: WRITEs, or READs of one packet.
fn job(capture: &mut Capture, qp: Qp, ns: u64, psn: u32, is_reading: bool) {
    if !is_reading {
        writes(capture, qp, ns, psn, 60);
        return;
    }
    for (nth, psn) in (0..60).zip(psn..) {
        capture.put(ns + nth * 10 * US, &qp.read(psn, 9, 1024));
        capture.put(ns + (nth * 10 + 3) * US, &qp.read_response(psn, 1024)[0]);
    }
}

#[test]
fn a_later_job_is_timed_whichever_queue_pair_numbers_it_reuses() {
    let first = [0, 1].map(|nth| Qp::nth(1, 2, nth));
    let with_qpns = |qp: Qp, src_qpn, dst_qpn| {
        let mut later = qp;
        (later.src.qpn, later.dst.qpn) = (src_qpn, dst_qpn);
        later
    };
    let same_target = first.map(|qp| with_qpns(qp, qp.src.qpn + 100, qp.dst.qpn));
    let same_source = first.map(|qp| with_qpns(qp, qp.src.qpn, qp.dst.qpn + 100));
    let crossed = [0, 1].map(|nth| with_qpns(first[nth], first[1 - nth].src.qpn, first[nth].dst.qpn));
    for later in [same_target, same_source, crossed].into_iter().flat_map(|qps| [qps, qps.map(Qp::back)]) {
        for is_reading in [false, true] {
            let mut capture = Capture::new(25);
            for nth in 0..2 {
                let (ns, psn) = (u64::from(nth) * 5 * US, nth * 3_000_000);
                job(&mut capture, first[nth as usize], ns, psn + 500, is_reading);
                job(&mut capture, later[nth as usize], ns + 5000 * MS, psn + 600_000, is_reading);
            }
            writes(&mut capture, Qp::new(3, 4), 13_000 * MS, 500, 60);
            let (report, times) = (capture.analyze(), if is_reading { "read_latency_ns" } else { "ack_rtt_ns" });
            report.lacks(&["sender_stalled", "capture_loss", "fabric_loss"]);
            let samples: u64 = report["flows"].list().iter().filter_map(|flow| flow[times]["samples"].as_u64()).sum();
            assert_eq!(samples, if is_reading { 4 * 60 } else { 5 * 60 });
        }
    }
}

#[test]
fn a_later_job_with_too_few_acks_to_be_paired_is_no_stall() {
    let (mut capture, first) = (Capture::new(25), Qp::new(1, 2));
    let mut later = first;
    later.src.qpn += 1;
    writes(&mut capture, first, 0, 500, 60);
    writes(&mut capture, later, 5000 * MS, 600_000, 2);
    writes(&mut capture, Qp::new(3, 4), 13_000 * MS, 500, 60);
    capture.analyze().lacks(&["sender_stalled"]);
}

#[test]
fn requests_after_a_rest_that_nothing_answers_are_a_stall() {
    let (mut capture, qp) = (Capture::new(25), Qp::new(1, 2));
    writes(&mut capture, qp, 0, 500, 60);
    (0..4).for_each(|nth| _ = capture.put(2000 * MS + u64::from(nth) * US, &qp.back().write_only(7000 + nth, 1024)));
    writes(&mut capture, Qp::new(3, 4), 13_000 * MS, 500, 60);
    assert_eq!(capture.analyze().finding("sender_stalled")["confidence"], "possible");
}

#[test]
fn one_read_response_from_psn_0_parts_no_pair() {
    let (mut capture, old, new) = (Capture::new(25), Qp::nth(1, 2, 0), Qp::nth(1, 2, 1));
    writes(&mut capture, old, 0, 0, 15);
    job(&mut capture, old.back(), 2000 * MS + US, 0, true);
    job(&mut capture, new.back(), 2000 * MS + 2 * US, 0, true);
    // The mirror drops the first READ, so its response fits the other queue pair alone.
    capture.records.retain(|record| record.ns != 2000 * MS + US);
    let report = capture.analyze();
    [old.back(), new.back()].iter().for_each(|qp| assert_eq!(report.flow(qp)["src_qpn"], qp.src.qpn));
}

#[test]
fn a_pair_that_rested_keeps_together_beside_another_from_the_same_psn() {
    for does_its_other_side_resume in [false, true] {
        let (mut capture, old, mut new) = (Capture::new(25), Qp::nth(1, 2, 0), Qp::nth(1, 2, 1));
        new.port = old.port;
        writes(&mut capture, old, 0, 0, 15);
        let later = 2000 * MS;
        let (resumed, psn, new) = if does_its_other_side_resume { (old.back(), 0, new.back()) } else { (old, 45, new) };
        for nth in 0..20 {
            let (ns, is_dropped) = (later + u64::from(nth) * 10 * US, nth == 0);
            // The mirror drops first requests, so the first ACKs fit the other queue pair alone.
            if !is_dropped {
                capture.put(ns, &resumed.write_only(psn + nth, 1024));
            }
            if !is_dropped || does_its_other_side_resume {
                capture.put(ns + 2 * US, &new.write_only(nth, 1024));
            }
            if does_its_other_side_resume || nth >= 6 {
                capture.put(ns + 5 * US, &resumed.ack(psn + nth));
            }
            capture.put(ns + 7 * US, &new.ack(nth));
        }
        let report = capture.analyze();
        [resumed, new].iter().for_each(|qp| assert_eq!(report.flow(qp)["src_qpn"], qp.src.qpn));
    }
}

/// Four queue pairs that fill a 25G link in one direction with long messages, and their ACKs. PSNs leap by `skip` at 1 ms.
fn one_way(skip: u32) -> Capture {
    let (mut capture, mut ns) = (Capture::new(25), 0);
    for nth in 0..1600 {
        let (qp, psn) = (Qp::nth(1, 2, nth as u16 % 4), nth % 4 * 50_000 + nth / 4 + if ns < MS { 0 } else { skip });
        capture.put(ns + 5 * US, &qp.ack(psn));
        ns = capture.put(ns, &qp.packet(7, psn, &[], qp.mtu));
    }
    capture
}

#[test]
fn a_stray_stamp_of_any_size_is_no_stall() {
    let capture = one_way(0);
    let stray = capture.records[1601].ns;
    for by in [-5_000_000, -900_000, 300_000, 900_000] {
        let report = analyze_by_clock(&capture, |record| record.ns.cast_signed() + if record.ns == stray { by } else { 0 });
        report.lacks(&["backpressure"]);
    }
}

#[test]
fn a_step_forward_on_one_way_traffic_is_no_stall() {
    let report = analyze_by_clock(&one_way(0), stepped(MS, 3_000_000));
    report.lacks(&["backpressure"]);
    assert_warns(&report, "stepped forward");
}

#[test]
fn a_missing_file_with_millions_of_packets_is_a_hole() {
    let (dir, capture) = (tempfile::tempdir().unwrap(), one_way(3_000_000));
    let mut later = capture.part(MS + 10 * US..u64::MAX);
    later.records.iter_mut().for_each(|record| record.ns += 4000 * MS);
    let report = analyze(&[&capture.part(0..MS).save(&dir, "ring0.pcapng"), &later.save(&dir, "ring2.pcapng")]);
    report.lacks(&["backpressure"]);
    assert_warns(&report, "a ring lacks a file");
}

#[test]
fn the_scheduler_of_software_end_points_is_no_queue() {
    use crate::support::{Capture, Qp, US, mac};
    let (qp, mut capture) = (Qp::new(1, 5), Capture::of(&["sender", "receiver"], 25));
    for (psn, nth) in (0..600).zip(0..) {
        // Bursts of twelve, of which some are handed on 150 us late.
        let (sent, late) = (
            nth / 12 * 5000 * US + nth % 12 * 6 * US + nth * nth % 4 * US,
            if nth / 12 % 3 == 0 && nth % 12 > 2 { 150 * US } else { 0 },
        );
        let (data, ack, arrived) = (qp.write_only(psn, 1024), qp.ack(psn), sent + 20 * US + late);
        capture.put_at(0, sent, &data.clone().hop(mac(1), mac(0xa01), 0));
        capture.put_at(1, arrived, &data.hop(mac(0xa02), mac(5), 1));
        capture.put_at(1, arrived + 15 * US, &ack.clone().hop(mac(5), mac(0xa02), 0));
        capture.put_at(0, arrived + 35 * US, &ack.hop(mac(0xa01), mac(1), 1));
    }
    capture.analyze().is_healthy();
}
