//! The facts that only a direction with data has. Half of all directions merely answer.

use super::{Messages, Probes, Traffic};
use crate::base::frame::FrameRef;
use crate::base::histogram::Histogram;
use crate::base::time::{Nanos, Window};
use serde::{Deserialize, Deserializer, Serialize};
use smallvec::SmallVec;
use std::sync::LazyLock;

/// Packets by DSCP, without ACKs and CNPs. No class is empty.
pub type Classes = SmallVec<[(u8, u64); 1]>;

pub fn count_class(classes: &mut Classes, dscp: u8, packets: u64) {
    match classes.iter_mut().find(|(known, _)| *known == dscp) {
        Some((_, total)) => *total += packets,
        None if packets > 0 => classes.push((dscp, packets)),
        None => {}
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SentFacts {
    pub classes: Classes,
    /// Its first request or READ response.
    pub first_data: FrameRef,
    /// The last, and whether it left its message unfinished.
    pub last_data: Nanos,
    pub ends_mid_message: bool,
    pub traffic: Traffic,
    pub messages: Messages,
    /// The largest payload that the receiver acknowledged.
    pub largest_acked: Option<u16>,
    pub largest_payload: u16,
    pub ack_rtt: Histogram,
    pub read_latency: Histogram,
    pub completion: Histogram,
    /// Stretches of sending, between which the sender was idle, and whether the later ones found no room.
    pub bursts: SmallVec<[Window; 1]>,
    pub bursts_cut: bool,
    /// Some of its requests, where this point did not pair it.
    pub asked: Probes,
}

/// Reads as empty facts, and takes no memory, until something is written to it.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub struct Sent(pub Option<Box<SentFacts>>);

impl Sent {
    #[inline]
    pub fn to_mut(&mut self) -> &mut SentFacts {
        self.0.get_or_insert_default()
    }
}

impl std::ops::Deref for Sent {
    type Target = SentFacts;

    #[inline]
    fn deref(&self) -> &SentFacts {
        static NOTHING: LazyLock<SentFacts> = LazyLock::new(SentFacts::default);
        self.0.as_deref().unwrap_or_else(|| &NOTHING)
    }
}

impl<'de> Deserialize<'de> for Sent {
    fn deserialize<D: Deserializer<'de>>(fields: D) -> Result<Self, D::Error> {
        SentFacts::deserialize(fields).map(|facts| Self((facts.traffic.packets > 0).then(|| Box::new(facts))))
    }
}
