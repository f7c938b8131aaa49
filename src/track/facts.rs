//! The part of a direction's `FlowFacts` that tracking changes often, in two cache lines.

use crate::base::addr::FlowKey;
use crate::base::frame::FrameRef;
use crate::base::time::Nanos;
use crate::decode::Network;
use crate::observations::{Answers, Ecn, FlowFacts, Outer, Pairing, Probes, Sent, Trouble};
use rocescope_parsers::opcode::Service;

/// The fields are those of `FlowFacts` and its `Answers`. What an ACK touches comes first.
#[derive(Default)]
#[repr(C)]
pub(super) struct Facts {
    pub last: Nanos,
    pub acks: u64,
    pub icrc_checked: u64,
    pub pairing: Option<Pairing>,
    pub trouble: Option<Box<Trouble>>,
    pub ecn: Option<Box<Ecn>>,
    pub cnps: u64,
    /// Empty while the direction sends, since `Sending` then has them.
    pub sent: Sent,
    pub first: FrameRef,
    pub key: FlowKey,
    pub service: Service,
    pub network: Network,
    pub is_further_pass: bool,
    pub is_rerouted: bool,
    pub src_port: u16,
}

/// The part that few directions have.
#[derive(Default)]
pub(super) struct RareFacts {
    pub naks: u64,
    pub rnr_naks: u64,
    pub outer: Option<Box<Outer>>,
    pub answered: Probes,
}

impl Facts {
    pub fn trouble_mut(&mut self) -> &mut Trouble {
        self.trouble.get_or_insert_default()
    }

    pub fn ecn_mut(&mut self) -> &mut Ecn {
        self.ecn.get_or_insert_default()
    }

    /// The lane, the TTL, the path MTU and the bins are left to the caller.
    pub fn into_flow_facts(self, RareFacts { naks, rnr_naks, outer, answered }: RareFacts) -> FlowFacts {
        FlowFacts {
            key: self.key,
            service: self.service,
            network: self.network,
            is_further_pass: self.is_further_pass,
            is_rerouted: self.is_rerouted,
            src_port: self.src_port,
            first: self.first,
            last: self.last,
            sent: self.sent,
            answers: Answers { acks: self.acks, naks, rnr_naks, cnps: self.cnps },
            pairing: self.pairing,
            icrc_checked: self.icrc_checked,
            trouble: self.trouble,
            ecn: self.ecn,
            outer,
            answered,
            ..FlowFacts::default()
        }
    }
}
