//! Plain WRITEs and ACKs take a short way through the tracker, which must change nothing.

use crate::support::capture::Record;
use crate::support::control::pfc;
use crate::support::scenes::{incast, lossy, marked, paused, steady};
use crate::support::{Capture, MS, Qp, US, digest, mac};

/// The byte of the BTH that has BECN, in an untagged IPv4 frame.
const BECN_AT: usize = 14 + 20 + 8 + 4;

/// RoCEv2 gives BECN no meaning and leaves it out of the ICRC, but a packet that has it takes the long way.
fn with_becn(mut capture: Capture) -> Capture {
    let is_roce = |frame: &[u8]| frame[12..14] == [8, 0] && frame[36..38] == 4791u16.to_be_bytes();
    let packets: Vec<_> = capture.records.iter_mut().filter(|record| is_roce(&record.bytes)).collect();
    assert!(packets.len() > 100);
    packets.into_iter().for_each(|record| record.bytes[BECN_AT] |= 0x40);
    capture
}

/// A digest has all that was observed, down to single packets.
fn assert_observed_alike(capture: Capture) {
    let dir = tempfile::tempdir().unwrap();
    let observed = |capture: &Capture| std::fs::read(digest(&dir, &capture.save(&dir, "link.pcapng"), "link.digest")).unwrap();
    assert!(observed(&capture) == observed(&with_becn(capture)));
}

#[test]
fn in_calm_traffic_and_with_losses_marks_and_pauses() {
    let qp = Qp::new(1, 2);
    [steady(qp), lossy(qp), marked(qp, Some(4), 48), paused(qp, 3, US)].into_iter().for_each(assert_observed_alike);
}

#[test]
fn in_a_mirror_that_doubles_packets() {
    let qp = Qp::new(1, 2);
    for mut capture in [lossy(qp), marked(qp, Some(4), 48)] {
        capture.records.extend(capture.records.clone().into_iter().map(|record| Record { ns: record.ns + 700, ..record }));
        assert_observed_alike(capture);
    }
}

#[test]
fn in_an_incast_at_many_points() {
    assert_observed_alike(incast(None).capture);
}

#[test]
fn in_whole_frames_without_answers_and_with_a_size_that_grows() {
    let (mut capture, qp, mut psn) = (Capture::new(25).whole(), Qp::new(1, 2), 0xff_ff00);
    for nth in 0..200 {
        let packets = qp.write(psn & 0xff_ffff, 1 + nth * 97);
        capture.burst(nth as u64 * MS / 20, &packets);
        psn += packets.len() as u32;
    }
    assert_observed_alike(capture);
}

/// Queue pairs of one pair of hosts that take turns on a full link, with traffic the other way, idle times and pauses.
fn full_link(queue_pairs: u16) -> Capture {
    let (mut capture, mut now) = (Capture::new(100), 0);
    let mut psns = vec![0; usize::from(queue_pairs)];
    for turn in 0..16_000u32 {
        let nth = (turn.wrapping_mul(0x9e37_79b9) >> 16) as u16 % queue_pairs;
        let qp = if nth % 7 == 3 { Qp::nth(2, 1, nth) } else { Qp::nth(1, 2, nth) };
        let psn = &mut psns[usize::from(nth)];
        let packets = qp.write(u32::from(nth) * 5000 + *psn, 1000 + turn as usize % 7 * 3000);
        *psn += packets.len() as u32;
        now = capture.burst(now, &packets);
        if turn % 5 == 0 {
            capture.put(now, &qp.back().ack(u32::from(nth) * 5000 + *psn - 1));
        }
        if turn % 1000 == 0 {
            capture.put(now, &pfc(mac(2), 3, 2000));
        }
        now += [0, 700, 5 * US, 60 * US][[300, 90, 11].iter().filter(|every| turn % **every == 0).count()];
    }
    capture
}

/// The link takes packets in streaks only once it has more samples than it keeps, and a shard's many queue pairs lie in chunks.
#[test]
fn on_a_full_link_of_few_queue_pairs_and_of_many() {
    for queue_pairs in [1, 40, 1500] {
        let capture = full_link(queue_pairs);
        assert!(capture.records.len() > 40_000);
        assert_observed_alike(capture);
    }
}
