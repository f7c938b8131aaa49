//! Stragglers in a collective, and unequal load on parallel links.

use crate::support::fabric::Fabric;
use crate::support::scenes::{LEAF_B, OTHER_SPINE, SPINE, two_leaves, via};
use crate::support::{Capture, MS, Qp, US, mac};

const HOSTS: u8 = 5;
const STEP_PACKETS: u32 = 12;

/// A ring on one switch, tapped at every host. Each host sends a step `think_ns(host, step)` after it has sent and
/// received the one before.
fn ring_of(steps: u32, think_ns: impl Fn(u8, u32) -> u64) -> Capture {
    let mut capture = Capture::of(&["a", "b", "c", "d", "e"], 200);
    let port = |host: u8| mac(0x900 + u16::from(host));
    let mut ready = [0; HOSTS as usize];
    for step in 0..steps {
        let before = ready;
        for host in 1..=HOSTS {
            let next = host % HOSTS + 1;
            let (qp, here, there) = (Qp::new(host, next), usize::from(host - 1), usize::from(next - 1));
            let mut ns = before[here] + think_ns(host, step);
            for packet in qp.write(step * STEP_PACKETS, STEP_PACKETS as usize * qp.mtu) {
                capture.put_at(there, ns + US, &packet.clone().hop(port(next), qp.dst.mac, 1));
                ns = capture.put_at(here, ns, &packet.hop(qp.src.mac, port(host), 0));
            }
            let ack = qp.ack((step + 1) * STEP_PACKETS - 1);
            capture.put_at(there, ns + 2 * US, &ack.clone().hop(qp.dst.mac, port(next), 0));
            capture.put_at(here, ns + 3 * US, &ack.hop(port(host), qp.src.mac, 1));
            ready[here] = ready[here].max(ns + 3 * US);
            ready[there] = ready[there].max(ns + US);
        }
    }
    capture
}

#[test]
fn straggler_names_the_slow_host_and_not_those_that_wait_for_it() {
    for slow in [1, 4] {
        let report = ring_of(40, |host, _| if host == slow { 250 * US } else { 15 * US }).analyze();
        assert_eq!(report.finding("straggler")["host"], format!("10.0.0.{slow}"));
    }
}

/// The others run ahead, so the input of a later step reaches the slow host just before it sends. Only counting steps shows
/// how long its own input had been there.
#[test]
fn straggler_is_found_when_its_delay_matches_a_lap_of_the_ring() {
    let report = ring_of(40, |host, _| if host == 2 { 90 * US } else { 15 * US }).analyze();
    assert_eq!(report.finding("straggler")["host"], "10.0.0.2");
}

#[test]
fn a_ring_that_is_evenly_slow_has_no_straggler() {
    ring_of(40, |host, step| (90 + u64::from((u32::from(host) * 7 + step * 3) % 5)) * US).analyze().lacks(&["straggler"]);
}

#[test]
fn hosts_that_take_turns_at_being_late_are_no_stragglers() {
    let turn = |host: u8, step: u32| step * 2 % u32::from(HOSTS) + 1 == u32::from(host);
    ring_of(40, |host, step| if turn(host, step) { 90 * US } else { 15 * US }).analyze().lacks(&["straggler"]);
}

/// Four flows of 11 Gb/s between two leaves, hashed onto these 25G spines. The hosts that two flows share are what shows
/// that both uplinks join the same switches.
fn hashed_fabric(spines: [u8; 4]) -> Fabric {
    let mut fabric = two_leaves(25, &[SPINE, OTHER_SPINE]);
    for ((src, dst), spine) in [(5, 1), (6, 2), (5, 2), (8, 4)].into_iter().zip(spines) {
        fabric.flow(&via(spine, src, dst), 11, 0..1500 * US);
    }
    fabric
}

fn hashed(spines: [u8; 4]) -> Capture {
    hashed_fabric(spines).run(2 * MS)
}

#[test]
fn path_imbalance_fires_when_three_of_four_flows_hash_alike() {
    let report = hashed([OTHER_SPINE, OTHER_SPINE, SPINE, OTHER_SPINE]).analyze();
    report.finding("path_imbalance");
    report.finding("link_overload");
}

#[test]
fn a_flow_of_acks_on_the_busy_link_is_cited_by_a_frame_that_exists() {
    let mut fabric = hashed_fabric([OTHER_SPINE, OTHER_SPINE, SPINE, OTHER_SPINE]);
    fabric.flow(&via(OTHER_SPINE, 3, 7), 5, 0..1500 * US);
    let report = fabric.run(2 * MS).analyze();
    let evidence = report.finding("path_imbalance")["evidence"].as_array().unwrap();
    assert_eq!(evidence.len(), 4, "{evidence:?}");
    assert!(
        evidence.iter().all(|cited| cited["frame"].as_u64() > Some(0) && cited["time_ns"].as_u64().is_some()),
        "{evidence:?}"
    );
}

#[test]
fn an_even_hash_is_no_imbalance() {
    let report = hashed([OTHER_SPINE, SPINE, SPINE, OTHER_SPINE]).analyze();
    report.lacks(&["path_imbalance"]);
    report.is_healthy();
}

#[test]
fn a_host_that_falls_behind_late_in_a_long_capture_is_the_straggler() {
    let report = ring_of(400, |host, step| if host == 3 && step >= 330 { 250 * US } else { 15 * US }).analyze();
    let straggler = report.finding("straggler");
    assert_eq!(straggler["host"], "10.0.0.3");
    // Each earlier step took the 15 µs of thinking at least.
    assert!(straggler["start_ns"].as_u64() > Some(300 * 15 * US), "{straggler}");
}

#[test]
fn an_uplink_that_came_up_slow_is_named_with_its_siblings_speed() {
    let mut fabric = two_leaves(100, &[SPINE, OTHER_SPINE]);
    fabric.slow_link(LEAF_B, SPINE, 25);
    for (spine, src, dst) in [(SPINE, 5, 1), (SPINE, 6, 2), (OTHER_SPINE, 5, 2), (OTHER_SPINE, 6, 1)] {
        fabric.flow(&via(spine, src, dst), 20, 0..1500 * US);
    }
    let report = fabric.run(2 * MS).analyze();
    let summary = report.finding("link_overload")["summary"].to_string();
    assert!(summary.contains("runs at 25G, and its siblings at 100G"), "{summary}");
}
