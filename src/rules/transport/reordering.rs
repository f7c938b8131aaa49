//! `reordering`: packets arrived late, and nothing was lost.

use super::{TransportFault, Troubled};
use crate::model::{Confidence, Kind, Severity};
use crate::rules::draft::Proof;
use crate::rules::{Draft, Shows};

pub(super) fn finding(troubled: &[Troubled<'_>]) -> Option<Draft> {
    let (mut proof, mut packets, mut resent) = (Proof::default(), 0, 0);
    for one in troubled.iter().filter(|one| one.trouble.reordered.any()) {
        packets += one.trouble.reordered.count;
        resent += if super::loss::lost_apart_from_late_packets(one.trouble) { 0 } else { one.trouble.retransmitted };
        proof.observe(one.point, &one.trouble.reordered, Shows::LatePacket);
        proof.flows.push(one.flow.id);
    }
    let (severity, confidence) =
        if resent > 0 { (Severity::Warning, Confidence::Proven) } else { (Severity::Info, Confidence::Likely) };
    (packets > 0).then(|| proof.shows(Kind::Reordering, severity, confidence, TransportFault::Reordering { packets, resent }))
}
