//! What can be done with a digest after it was made.

use crate::support::control::pfc;
use crate::support::fabric::{Marking, point};
use crate::support::scenes::{LEAF_B, incast, writes};
use crate::support::{Capture, Json, MS, Qp, US, analyze, digest, mac, rocescope};

#[test]
fn a_link_speed_given_later_times_the_pauses() {
    let (dir, mut capture) = (tempfile::tempdir().unwrap(), Capture::new(100));
    for ns in [0, MS, 2 * MS] {
        capture.put(ns, &pfc(mac(1), 3, if ns < 2 * MS { 1000 } else { 0 }));
    }
    let stored = digest(&dir, &capture.save(&dir, "no-speed.pcap"), "pauses");
    assert!(analyze(&[&stored])["pauses"][0]["paused_ns"].is_null());
    // A quantum is 512 bit times.
    assert_eq!(analyze(&[&stored, "--link-speed", "100G"])["pauses"][0]["paused_ns"], 2 * 5120);
    let policy = dir.path().join("policy.toml");
    std::fs::write(&policy, "[link]\nspeed = \"25G\"\n").unwrap();
    assert_eq!(analyze(&[&stored, "--policy", policy.to_str().unwrap()])["pauses"][0]["paused_ns"], 2 * 20_480);
}

#[test]
fn the_digests_of_a_ring_are_one_point_with_one_flow() {
    let (dir, mut capture, qp) = (tempfile::tempdir().unwrap(), Capture::new(25), Qp::new(1, 2));
    writes(&mut capture, qp, 0, 500, 300);
    let file = |nth: u64| capture.part(nth * MS..(nth + 1) * MS).save(&dir, &format!("ring{nth}.pcap"));
    let [first, second, third] = [0, 1, 2].map(|nth| digest(&dir, &file(nth), &nth.to_string()));
    let report = analyze(&[&third, &first, &second]);
    assert_eq!(report["points"].list().len(), 1);
    let flow = report.flow(&qp);
    assert_eq!(["data_packets", "payload_bytes", "missing_packets"].map(|name| flow[name].int()), [900, 900 * 4096, 0]);
    report.is_healthy();
    assert!(analyze(&[&first, &third])["warnings"].to_string().contains("a ring lacks a file"));
}

#[test]
fn a_later_job_with_the_same_psns_does_not_split_a_ring() {
    let (dir, mut capture, qp) = (tempfile::tempdir().unwrap(), Capture::new(25), Qp::new(1, 2));
    for start in [0, 3000 * MS] {
        writes(&mut capture, qp, start, 500, 3000);
    }
    let parts = [("ring0", 0..3010 * MS), ("ring1", 3010 * MS..u64::MAX)];
    let [before, after] = parts.map(|(name, time)| digest(&dir, &capture.part(time).save(&dir, &format!("{name}.pcap")), name));
    let report = analyze(&[&before, &after]);
    assert_eq!((report["points"].list().len(), report.flow(&qp)["data_packets"].int()), (1, 18_000));
    assert!(report["warnings"].to_string().contains("--separate"));
}

#[test]
fn an_incast_across_the_seam_of_two_digests_is_one_episode() {
    let (dir, scene) = (tempfile::tempdir().unwrap(), incast(Some(Marking::WEAK)));
    let parts = [("before", 0..800 * US), ("after", 800 * US..u64::MAX)];
    let [before, after] =
        parts.map(|(name, time)| digest(&dir, &scene.capture.part(time).save(&dir, &format!("{name}.pcapng")), name));
    let report = analyze(&[&before, &after]);
    let found = report.finding("incast");
    assert_eq!((found["point"].text(), found["count"].int()), (point(LEAF_B, 5).as_str(), 1));
    assert_eq!(found["culprits"].list().len(), scene.culprits.len());
    assert_eq!(report.flow(&scene.victim)["role"], "victim");
}

#[test]
fn a_capture_beside_its_own_digest_or_extract_counts_once() {
    let (dir, mut capture, qp) = (tempfile::tempdir().unwrap(), Capture::new(25), Qp::new(1, 2));
    writes(&mut capture, qp, 0, 500, 300);
    let whole = capture.save(&dir, "whole.pcapng");
    for copy in [digest(&dir, &whole, "copy"), capture.part(MS..2 * MS).save(&dir, "part.pcapng")] {
        let report = analyze(&[&whole, &copy]);
        assert_eq!((report["points"].list().len(), report["capture"]["packets"].int()), (1, 1200));
        assert!(report["warnings"].to_string().contains("they count once"));
    }
}

#[test]
fn an_xon_that_opens_a_digest_ends_the_pause_of_the_one_before() {
    let (dir, mut capture) = (tempfile::tempdir().unwrap(), Capture::new(25));
    writes(&mut capture, Qp::new(1, 2), 0, 500, 300);
    capture.put(MS - 10 * US, &pfc(mac(2), 5, u16::MAX));
    capture.put(MS + 10 * US, &pfc(mac(2), 5, 0));
    let parts = [("before", 0..MS), ("after", MS..u64::MAX)];
    let [before, after] = parts.map(|(name, time)| digest(&dir, &capture.part(time).save(&dir, &format!("{name}.pcapng")), name));
    let report = analyze(&[&before, &after]);
    assert_eq!((report["pauses"][0]["paused_ns"].int(), &report["capture"]["incomplete"]), (20 * US, &true.into()));
}

#[test]
fn a_link_speed_given_later_cannot_show_that_pauses_are_obeyed() {
    let (dir, mut capture) = (tempfile::tempdir().unwrap(), Capture::new(25));
    writes(&mut capture, Qp::new(1, 2), 0, 500, 100);
    capture.records.retain(|record| record.length < 100 || !(300 * US..400 * US).contains(&record.ns));
    // The sender goes on after 100 µs of a pause that lasts 1.3 ms. It never sends back to back, which would show the speed.
    capture.records.iter_mut().enumerate().for_each(|(nth, record)| record.ns += nth as u64 * 977 % 3001);
    capture.put(300 * US, &pfc(mac(2), 3, u16::MAX));
    let stored = digest(&dir, &capture.save(&dir, "no-speed.pcap"), "early");
    let checks = rocescope(&["verify", &stored, "--link-speed", "25G", "--profile", "nvidia", "--json"]).json();
    assert_ne!(checks["checks"].list().iter().find(|check| check["id"] == "pause_obeyed").unwrap()["status"], "pass");
}

#[test]
fn slices_that_overlap_are_not_two_links() {
    let (dir, mut capture) = (tempfile::tempdir().unwrap(), Capture::new(25));
    writes(&mut capture, Qp::new(1, 2), 0, 500, 300);
    let slices =
        [("a.pcapng", 0..2 * MS), ("b.pcapng", 1500 * US..3 * MS)].map(|(name, time)| capture.part(time).save(&dir, name));
    let report = analyze(&[&slices[0], &slices[1]]);
    assert_eq!((report["points"].list().len(), &report["capture"]["incomplete"]), (1, &true.into()));
    let saved = dir.path().join("report.json");
    std::fs::write(&saved, report.to_string()).unwrap();
    rocescope(&["compare", &slices[0], saved.to_str().unwrap(), "--fail-on-regression"]).exits(3);
}
