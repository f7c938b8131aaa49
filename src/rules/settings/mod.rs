//! Settings that keep a fabric from being lossless, or from being fast.

mod classes;
mod dcbx;
mod ecn;
mod paths;
mod pfc;

pub use classes::{Mismatch, control_flows};
pub use dcbx::{Disagreement, adoption_pending};
pub use ecn::is_signalled;
pub use pfc::{Obedience, obedience};

use super::Draft;
use crate::aggregate::Summed;
use crate::base::addr::Addr;
use crate::base::time::Nanos;
use crate::fabric::{DirectionId, Fabric, PointId};
use crate::measure::Measurements;
use crate::observations::Neighbour;
use rayon::prelude::*;
use rocescope_parsers::ids::Mac;
use std::collections::BTreeSet;

/// The flows that each concerns are in its proof.
pub enum SettingFault {
    ClassMismatch(BTreeSet<Mismatch>),
    DcbxMismatch(Vec<(PointId, [Neighbour; 2], Disagreement)>),
    CnpInDataClass {
        dscp: u8,
    },
    NotEct,
    SenderSetsCe,
    CeWithoutCnp {
        receivers: BTreeSet<Addr>,
        marks: u64,
    },
    /// `load` is the share of line rate that the first of the hosts kept through `cnps` in a row.
    CnpIgnored {
        hosts: Vec<Addr>,
        cnps: usize,
        load: f64,
    },
    /// `paused` is a link into the switch that should have marked.
    PauseWithoutEcn {
        paused: DirectionId,
        root_is_seen: bool,
    },
    GlobalPause {
        source: Mac,
        frames: u64,
    },
    PauseIgnored {
        direction: DirectionId,
        priority: Option<u8>,
        late_packets: u64,
        slowest: Option<Nanos>,
    },
    LossDespitePause {
        direction: DirectionId,
        headroom: u64,
    },
    SmallMtu(u16),
    NoEntropy {
        port: u16,
    },
}

pub(super) fn findings(fabric: &Fabric, incidents: &[Summed], measured: &Measurements) -> Vec<Draft> {
    let rules: [&(dyn Fn() -> Option<Draft> + Sync); _] = [
        &|| classes::mismatch(fabric),
        &|| classes::cnp_in_data_class(fabric),
        &|| ecn::not_ect(fabric, incidents),
        &|| ecn::sender_sets_ce(fabric),
        &|| ecn::ce_without_cnp(fabric),
        &|| ecn::cnp_ignored(measured),
        &|| ecn::pause_without_ecn(fabric, incidents),
        &|| pfc::global_pause(fabric),
        &|| pfc::pause_ignored(fabric),
        &|| pfc::loss_despite_pause(fabric),
        &|| dcbx::mismatch(fabric),
        &|| paths::small_mtu(fabric),
        &|| paths::no_entropy(fabric),
    ];
    rules.into_par_iter().filter_map(|rule| rule()).collect()
}
