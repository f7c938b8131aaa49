//! The storage findings. Each names its worst mount and lists the others that show the same.

use super::{Hindrance, MountStudy, Standing};
use crate::base::frame::Events;
use crate::base::order::Order;
use crate::base::time::Nanos;
use crate::fabric::Fabric;
use crate::model::{Confidence, Severity};
use crate::observations::{Mount, Outage, Party, RetryLoop, Stall};
use crate::protocols::{Setup, Topic};
use crate::rules::draft::Proof;
use crate::rules::{Claim, Draft, Shows};
use rocescope_parsers::storage::{Op, Status};

/// The servers that get a finding of their own for one fault. Further ones are listed in the last.
const SERVERS_PER_FAULT: usize = 4;

pub struct StorageClaim {
    pub mount: Mount,
    pub fault: StorageFault,
    /// What its protocol advises.
    pub advice: String,
    pub others: Vec<Mount>,
}

pub enum Slowness {
    AgainstPeers(Standing),
    /// `calls` is the share of the calls that wait this long.
    Usual {
        wait: Nanos,
        calls: f64,
    },
    Stall {
        op: Op,
        wait: Nanos,
    },
}

/// A `share` is of the mount's time account.
pub enum StorageFault {
    ReconnectLoop {
        replays: u64,
        period: Nanos,
    },
    /// `cut_off` is the oldest call that it left without a reply.
    Outage {
        longest: Outage,
        hindrance: Hindrance,
        cut_off: Option<Op>,
        count: usize,
        total: Nanos,
    },
    Unanswered {
        calls: usize,
        oldest: Op,
        age: Nanos,
        chunk_untouched: bool,
        capture_has_holes: bool,
        path_is_cut: bool,
    },
    /// The gravest first, and of those the most frequent.
    Errors {
        errors: Vec<(Op, Status, u64)>,
        longest_loop: Option<RetryLoop>,
    },
    SlowServer {
        slowness: Slowness,
        share: f64,
        is_untimed: bool,
    },
    /// `far_end` is the one that lies far from the capture point.
    SlowPath {
        round_trip: Nanos,
        /// Given if the round trip grew from this during the capture.
        shortest: Option<Nanos>,
        far_end: Party,
        share: f64,
        in_flight: Option<f64>,
    },
    TcpStalls {
        stall: Stall,
        count: u64,
        time: Nanos,
        share: f64,
    },
    CreditStarved {
        credits: u32,
        at_limit: f64,
    },
    OverTcp {
        calls: u64,
        bytes: Option<u64>,
    },
    /// `largest` is given if it shows that the mount allows larger calls.
    SmallIo {
        op: Op,
        size: u64,
        largest: Option<u64>,
        offered: Option<u64>,
        streams_reads: bool,
        limits: bool,
    },
    UnalignedIo {
        share: f64,
        streams_reads: bool,
    },
    LowConcurrency {
        in_flight: f64,
    },
}

impl StorageFault {
    fn topic(&self) -> Topic {
        match self {
            Self::ReconnectLoop { .. } => Topic::ReconnectLoop,
            Self::Outage { .. } => Topic::Outage,
            Self::Unanswered { .. } => Topic::Unanswered,
            Self::Errors { .. } => Topic::Errors,
            Self::SlowServer { .. } => Topic::SlowServer,
            Self::SlowPath { .. } => Topic::SlowPath,
            Self::TcpStalls { .. } => Topic::TcpStalls,
            Self::CreditStarved { .. } => Topic::CreditStarved,
            Self::OverTcp { .. } => Topic::OverTcp,
            Self::SmallIo { .. } => Topic::SmallIo,
            Self::UnalignedIo { .. } => Topic::UnalignedIo,
            Self::LowConcurrency { .. } => Topic::LowConcurrency,
        }
    }
}

pub(super) struct Case<'a> {
    pub fabric: &'a Fabric,
    pub study: &'a MountStudy<'a>,
}

impl Case<'_> {
    /// An empty proof that names the party at fault, if that is known.
    pub fn blaming(&self, party: Option<Party>) -> Proof {
        let mount = self.study.facts.mount;
        let host = party.map(|party| if party == Party::Client { mount.client } else { mount.server });
        Proof { point: Some(self.study.point_id), host, ..Proof::default() }
    }

    pub fn by_client<'a>(&self, all: impl IntoIterator<Item = &'a Events>, shows: Shows) -> Proof {
        let mut proof = self.blaming(Some(Party::Client));
        all.into_iter().for_each(|events| proof.observe(self.study.point_id, events, shows));
        proof
    }

    /// `None` if the mount's protocol has no such finding.
    pub fn draft(&self, proof: Proof, severity: Severity, confidence: Confidence, fault: StorageFault) -> Option<Draft> {
        let facts = self.study.facts;
        let status =
            if let StorageFault::Errors { errors, .. } = &fault { errors.first().map(|(_, status, _)| *status) } else { None };
        let setup = Setup {
            transport: facts.mount.transport,
            version: facts.ops.keys().filter_map(|(version, _)| *version).max(),
            status,
        };
        let (kind, advice) = self.study.protocol().finding(fault.topic(), setup)?;
        Some(proof.shows(
            kind,
            severity,
            confidence,
            Claim::Storage(StorageClaim { mount: facts.mount, fault, advice, others: Vec::new() }),
        ))
    }
}

/// Keeps the worst of one rule's drafts for each kind, and for each server if they blame servers.
fn grouped(mut hits: Vec<(Mount, Draft)>) -> Vec<Draft> {
    hits.order_by(|(_, draft)| (draft.severity, std::cmp::Reverse(draft.proof.cost)));
    let mut kept: Vec<(Mount, Draft)> = Vec::new();
    for (mount, draft) in hits {
        let blames_server = draft.proof.host == Some(mount.server);
        let like: Vec<usize> = (0..kept.len()).filter(|at| kept[*at].1.kind == draft.kind).collect();
        let same_server = like.iter().find(|at| kept[**at].0.server == mount.server);
        match same_server.or(like.last().filter(|_| !blames_server || like.len() == SERVERS_PER_FAULT)) {
            // A milder case must not read as if it were as bad.
            Some(at) if kept[*at].1.severity != Severity::Info && draft.severity == Severity::Info => {}
            Some(at) => {
                if let Claim::Storage(claim) = &mut kept[*at].1.claim {
                    claim.others.push(mount);
                }
            }
            None => kept.push((mount, draft)),
        }
    }
    kept.into_iter().map(|(_, draft)| draft).collect()
}

pub(in crate::rules) fn findings<'a>(fabric: &'a Fabric, mounts: &'a [MountStudy<'a>]) -> Vec<Draft> {
    let mut cases: Vec<Case<'a>> = mounts.iter().map(|study| Case { fabric, study }).collect();
    cases.order_by(|case| std::cmp::Reverse(case.study.split.total()));
    let rules = [
        Case::reconnect_loop,
        Case::outage,
        Case::unanswered,
        Case::errors,
        Case::slow_server,
        Case::slow_path,
        Case::tcp_stalls,
        Case::credit_starved,
        Case::over_tcp,
        Case::small_io,
        Case::unaligned_io,
        Case::low_concurrency,
    ];
    let apply = |rule: fn(&Case<'a>) -> Option<Draft>| {
        grouped(cases.iter().filter_map(|case| Some((case.study.facts.mount, rule(case)?))).collect())
    };
    rules.into_iter().flat_map(apply).collect()
}
