//! A mirror's copies and real resends, where no IP identification tells them apart.

use crate::support::capture::Record;
use crate::support::rdma::SEQUENCE_NAK;
use crate::support::{Capture, MS, Qp, US};

/// Four flows over IPv6, which has no packet numbers.
fn unnumbered_writes(has_acks: bool) -> (Capture, [Qp; 4]) {
    let (mut capture, qps) = (Capture::new(25), [0, 1, 2, 3].map(|nth| Qp::nth(1, 2, nth).ipv6()));
    for (nth, qp) in (0..).zip(qps) {
        for psn in 0..400 {
            let (packet, ns) = (qp.write_only(nth * 5000 + psn, 1024), u64::from(psn * 4 + nth) * US);
            capture.put(ns, &packet);
            if has_acks && psn % 20 == 19 {
                capture.put(ns + 30 * US, &qp.ack(packet.psn));
            }
        }
    }
    (capture, qps)
}

/// One WRITE each microsecond.
fn send(capture: &mut Capture, qp: Qp, from_us: u64, psns: std::ops::Range<u32>) {
    (from_us..).zip(psns).for_each(|(us, psn)| _ = capture.put(us * US, &qp.write_only(psn, 1024)));
}

/// Adds a copy of each frame, which follows it after `wait(ns)`.
fn double(capture: &mut Capture, wait: impl Fn(u64) -> u64) {
    capture
        .records
        .extend(capture.records.clone().into_iter().map(|record| Record { ns: record.ns + wait(record.ns), ..record }));
}

#[test]
fn copies_before_the_first_ack_are_no_resends_wherever_the_capture_begins() {
    for (start, first_wait, wait) in [(0, 10, 10), (0, 22, 22), (400, 10, 10), (403, 10, 10), (0, 0, 10)] {
        let (mut capture, qps) = unnumbered_writes(true);
        double(&mut capture, |ns| 500 + US * if ns < 4 * US { first_wait } else { wait });
        capture.records.retain(|record| record.ns >= start * US);
        let report = capture.analyze();
        report.lacks(&["fabric_loss", "early_timeout", "reordering", "no_response"]);
        qps.iter().for_each(|qp| assert_eq!(report.flow(qp)["retransmitted_packets"], 0));
    }
}

#[test]
fn copies_that_all_pass_before_a_short_flows_only_ack_are_no_resends() {
    for are_acks_doubled in [false, true] {
        let (mut capture, qp) = (Capture::new(25), Qp::new(1, 2).ipv6());
        send(&mut capture, qp, 0, 0..30);
        double(&mut capture, |_| 10 * US + 500);
        for us in [60, 70].into_iter().take(1 + usize::from(are_acks_doubled)) {
            capture.put(us * US, &qp.ack(29));
        }
        let report = capture.analyze();
        report.is_healthy();
        assert_eq!(report.flow(&qp)["retransmitted_packets"], 0);
    }
}

#[test]
fn a_short_flow_that_is_sent_again_is_no_copy_without_a_nak_in_sight() {
    // After a NAK that the mirror dropped, and after a timeout.
    for resent_us in [50, 4000] {
        let (mut capture, qp) = (Capture::new(25), Qp::new(1, 2).ipv6());
        for start in [0, resent_us] {
            send(&mut capture, qp, start, 0..30);
        }
        capture.put((resent_us + 60) * US, &qp.ack(29));
        let report = capture.analyze();
        assert_eq!([&report.flow(&qp)["loss_events"], &report.flow(&qp)["retransmitted_packets"]], [1, 30]);
    }
}

#[test]
fn a_flows_first_reads_that_are_asked_again_are_no_copies() {
    let (mut capture, qp) = (Capture::new(25), Qp::new(1, 2).ipv6());
    for (start, psn) in [0, 20].into_iter().flat_map(|start| (0..8).map(move |psn| (start, psn))) {
        let us = start + u64::from(psn);
        capture.put(us * US, &qp.read(psn, 9, 1024));
        // The very first response is lost.
        if us > 0 {
            capture.put((us + 10) * US, &qp.read_response(psn, 1024)[0]);
        }
    }
    assert_eq!(capture.analyze().flow(&qp)["loss_events"], 1);
}

#[test]
fn a_resend_whose_nak_the_mirror_dropped_hides_no_loss_just_after_it() {
    let (mut capture, qp) = (Capture::new(25), Qp::new(1, 2).ipv6());
    for (from_us, psns) in [(0, 0..106), (120, 100..116), (146, 106..200)] {
        send(&mut capture, qp, from_us, psns);
    }
    [(55, 49), (105, 99), (250, 199)].into_iter().for_each(|(us, psn)| _ = capture.put(us * US, &qp.ack(psn)));
    capture.put(132 * US, &qp.nak(106, SEQUENCE_NAK));
    assert_eq!(capture.analyze().finding("fabric_loss")["confidence"], "proven");
}

#[test]
fn resends_after_a_nak_for_a_packet_from_before_the_capture_are_no_copies() {
    let (mut capture, qp) = (Capture::new(25), Qp::new(1, 2).ipv6());
    send(&mut capture, qp, 1, 1..12);
    // The other side's request pairs the two directions before the resend.
    capture.put(20 * US, &qp.back().write_only(7000, 1024));
    capture.put(25 * US, &qp.back().ack(7000));
    capture.put(15 * US, &qp.nak(0, SEQUENCE_NAK));
    send(&mut capture, qp, 30, 0..12);
    capture.put(60 * US, &qp.ack(11));
    let report = capture.analyze();
    report.finding("fabric_loss");
    assert_eq!(report.flow(&qp)["retransmitted_packets"], 12);
}

#[test]
fn copies_that_lag_far_behind_their_acks_are_no_resends() {
    for qp in [Qp::new(1, 2), Qp::new(1, 2).ipv6()] {
        let mut capture = Capture::new(25);
        for psn in 0..2000 {
            capture.put(u64::from(psn) * US, &qp.write_only(psn, 1024));
            capture.put(u64::from(psn + 4) * US + 200, &qp.ack(psn));
        }
        double(&mut capture, |_| 150 * US + 500);
        let report = capture.analyze();
        report.is_healthy();
        assert_eq!(report.flow(&qp)["retransmitted_packets"], 0);
    }
}

#[test]
fn a_loss_before_the_first_ack_of_a_doubled_flow_is_one_loss() {
    for (lost, wait) in [(6, 3), (6, 9), (24, 5)] {
        let (mut capture, qp) = (Capture::new(25), Qp::new(1, 2).ipv6());
        (0..30).filter(|psn| *psn != lost).for_each(|psn| _ = capture.put(u64::from(psn) * US, &qp.write_only(psn, 1024)));
        let nak_us = u64::from(lost) + 20;
        capture.put(nak_us * US + 200, &qp.nak(lost, SEQUENCE_NAK));
        capture.put((nak_us + 20) * US, &qp.write_only(lost, 1024));
        capture.put((nak_us + 40) * US, &qp.ack(29));
        double(&mut capture, |_| wait * US + 500);
        let report = capture.analyze();
        report.lacks(&["reordering", "early_timeout"]);
        assert_eq!([&report.flow(&qp)["loss_events"], &report.flow(&qp)["retransmitted_packets"]], [1, 1], "{lost}, {wait}");
    }
}

#[test]
fn without_acks_a_late_copy_is_at_most_a_possible_loss() {
    let (mut capture, _) = unnumbered_writes(false);
    double(&mut capture, |_| 10 * US);
    assert_eq!(capture.analyze().finding("fabric_loss")["confidence"], "possible");
}

#[test]
fn a_hasty_timer_at_the_start_hides_no_later_loss() {
    let (mut capture, qp) = (Capture::new(25), Qp::new(1, 2).ipv6());
    // The mirror misses one of the first packets, and a timer of 524 us sends them all again.
    for (from_us, psns) in [(0, 0..28), (29, 29..30), (524, 0..30)] {
        send(&mut capture, qp, from_us, psns);
    }
    capture.put(32 * US, &qp.ack(0));
    capture.put(560 * US, &qp.ack(29));
    for (us, first) in (0..10).map(|nth| (600 + 120 * u64::from(nth), 30 + 100 * nth)) {
        send(&mut capture, qp, us, first..first + 100);
        capture.put((us + 100) * US, &qp.nak(first + 90, SEQUENCE_NAK));
        send(&mut capture, qp, us + 105, first + 90..first + 100);
        capture.put((us + 118) * US, &qp.ack(first + 99));
    }
    let report = capture.analyze();
    assert_eq!(report.flow(&qp)["loss_events"], 10);
}

/// Runs of PSNs from one sender over IPv6, with no ACK in sight. Returns how many packets count as resent.
fn resent_of(runs: impl IntoIterator<Item = std::ops::Range<u32>>) -> u64 {
    let (mut capture, qp) = (Capture::new(25), Qp::new(1, 2).ipv6());
    for (nth, psn) in (0..).zip(runs.into_iter().flatten()) {
        capture.put(nth * US, &qp.write_only(psn, 1024));
    }
    capture.analyze().flow(&qp)["retransmitted_packets"].as_u64().unwrap()
}

#[test]
fn real_resends_are_no_copies_without_packet_numbers_or_acks() {
    // Every packet is sent twice, and the sender catches up each time.
    assert_eq!(resent_of((0..20).flat_map(|nth| [nth * 10..nth * 10 + 10, nth * 10..nth * 10 + 10])), 200);
    // The tail of a resend is lost before the tap, so the next begins where that ended.
    assert_eq!(resent_of([0..50, 0..49, 50..150, 49..200]), 49 + 101);
    // A selective sender mends a burst between new packets, and later goes back over 30.
    for (first, burst) in [(0, 8), (20, 16), (0, 180)] {
        let selective = (0..burst).flat_map(|nth| [first + nth..first + nth + 1, 200 + nth..201 + nth]);
        assert_eq!(
            resent_of(std::iter::once(0..200).chain(selective).chain([200 + burst..400, 370..500])),
            u64::from(burst) + 30
        );
    }
}

/// 1,000 WRITEs in a millisecond. A NAK asks for those from PSN 600 again, of which ten had passed.
fn with_one_loss(qp: Qp) -> Capture {
    let mut capture = Capture::new(25);
    send(&mut capture, qp, 0, 0..610);
    capture.put(609 * US + 700, &qp.nak(600, SEQUENCE_NAK));
    send(&mut capture, qp, 615, 600..1000);
    for psn in (19..1000).step_by(20) {
        capture.put(u64::from(psn + if psn < 600 { 8 } else { 23 }) * US + 300, &qp.ack(psn));
    }
    capture
}

#[test]
fn a_flow_that_the_mirror_shows_once_keeps_its_loss_among_doubled_ones() {
    let ((mut capture, _), single) = (unnumbered_writes(true), Qp::new(3, 4).ipv6());
    double(&mut capture, |_| 500);
    // The mirror's habit is known before the flow begins.
    capture.records.extend(with_one_loss(single).records.into_iter().map(|record| Record { ns: record.ns + 2 * MS, ..record }));
    let report = capture.analyze();
    assert_eq!(report.finding("fabric_loss")["confidence"], "proven");
    assert_eq!([&report.flow(&single)["loss_events"], &report.flow(&single)["retransmitted_packets"]], [1, 10]);
}

#[test]
fn a_loss_is_kept_while_the_mirror_drops_its_copies() {
    let qp = Qp::new(1, 2).ipv6();
    let mut capture = with_one_loss(qp);
    let copied = capture.records.clone().into_iter().filter(|record| !(580 * US..640 * US).contains(&record.ns));
    capture.records.extend(copied.map(|record| Record { ns: record.ns + 500, ..record }));
    let report = capture.analyze();
    assert_eq!(report.finding("fabric_loss")["confidence"], "proven");
    assert_eq!([&report.flow(&qp)["loss_events"], &report.flow(&qp)["retransmitted_packets"]], [1, 10]);
}

#[test]
fn copies_from_a_gap_in_the_capture_do_not_explain_a_later_loss() {
    let mut capture = with_one_loss(Qp::new(1, 2).ipv6());
    double(&mut capture, |_| 4 * US + 500);
    capture.records.retain(|record| !(200 * US..220 * US).contains(&record.ns));
    let report = capture.analyze();
    assert_eq!(report.finding("fabric_loss")["confidence"], "likely");
    assert!(report.findings("reordering").iter().all(|finding| finding["severity"] == "info"));
}

#[test]
fn a_few_dropped_copies_before_the_first_ack_make_no_loss() {
    for dropped in 1..=3 {
        let (mut capture, qp) = (Capture::new(25), Qp::new(1, 2).ipv6());
        send(&mut capture, qp, 0, 0..400);
        double(&mut capture, |_| 3 * US + 500);
        capture.records.retain(|record| record.ns % US == 0 || !(8..8 + dropped).contains(&(record.ns / US)));
        (19..400).step_by(20).for_each(|psn| _ = capture.put(u64::from(psn + 60) * US, &qp.ack(psn)));
        capture.analyze().is_healthy();
    }
}

#[test]
fn the_copies_of_each_job_on_a_queue_pair_are_no_resends() {
    let (mut capture, qp) = (Capture::new(25), Qp::new(1, 2).ipv6());
    let jobs = [(0, 1000), (2_000_000, 500_000)];
    jobs.into_iter().for_each(|(us, psn)| send(&mut capture, qp, us, psn..psn + 30));
    double(&mut capture, |_| 3 * US + 500);
    jobs.into_iter().for_each(|(us, psn)| _ = capture.put((us + 60) * US, &qp.ack(psn + 29)));
    let report = capture.analyze();
    report.lacks(&["fabric_loss", "early_timeout", "reordering"]);
    assert_eq!(report.flow(&qp)["retransmitted_packets"], 0);
}

#[test]
fn a_packet_that_the_mirror_missed_after_a_rest_begins_no_job() {
    let (mut capture, qp) = (Capture::new(25), Qp::new(1, 2).ipv6());
    send(&mut capture, qp, 0, 0..2);
    send(&mut capture, qp, 2_000_000, 2..200);
    double(&mut capture, |_| 6 * US + 500);
    capture.records.retain(|record| ![2000 * MS, 2000 * MS + 6 * US + 500].contains(&record.ns));
    capture.put(20 * US, &qp.ack(1));
    (19..200).step_by(20).for_each(|psn| _ = capture.put(u64::from(2_000_020 + psn) * US, &qp.ack(psn)));
    capture.analyze().lacks(&["fabric_loss"]);
}
