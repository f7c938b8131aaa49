//! The stretches in which a link ran at line rate, and who filled it.

use super::columns::{Column, Columnar, file_column, number_column};
use crate::base::frame::FrameRef;
use crate::base::keep_heaviest;
use crate::base::rate::BitRate;
use crate::base::time::{Nanos, Window};
use serde::{Deserialize, Serialize};

/// A link is full while it carries this share of its speed: a queue leaves no gaps, and the
/// margin covers the few frames that a mirror drops.
pub const FULL_SHARE: f64 = 0.9;
/// Idle time that ends a spell, and the shortest spell that counts.
pub const SPELL_SLACK: Nanos = Nanos::micros(8);
pub const SHORTEST_SPELL: Nanos = Nanos::micros(16);

/// What one flow sent during a spell.
#[derive(Clone, Copy, Debug, Default)]
pub struct FlowShare {
    /// Index into the point's flows.
    pub flow: u32,
    pub wire: u64,
    pub ce: u32,
    pub first: FrameRef,
}

impl Columnar for FlowShare {
    const COLUMNS: &[Column<Self>] = &[
        Column { name: "flow", get: |row| row.flow.into(), set: |row, cell| row.flow = cell as u32, rising: false },
        Column { name: "wire", get: |row| row.wire as i64, set: |row, cell| row.wire = cell as u64, rising: false },
        Column { name: "ce", get: |row| row.ce.into(), set: |row, cell| row.ce = cell as u32, rising: false },
        Column { name: "time", get: |row| row.first.time.0, set: |row, cell| row.first.time.0 = cell, rising: true },
        file_column!(first.id),
        number_column!(first.id),
    ];
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FullSpell {
    /// One of the lanes of the link direction that was full.
    pub lane: u32,
    pub window: Window,
    pub wire: u64,
    /// Without the flows that sent a tiny part of what the largest did.
    #[serde(with = "super::columns")]
    pub shares: Vec<FlowShare>,
}

impl FullSpell {
    pub fn rows(&self) -> usize {
        1 + self.shares.len()
    }

    pub fn is_marked(&self) -> bool {
        self.shares.iter().any(|share| share.ce > 0)
    }

    pub fn weight(&self) -> Nanos {
        spell_weight(self.window, &self.shares)
    }
}

/// How much a spell looks like a queue: healthy senders fill a link too, but alone and without marks.
pub fn spell_weight(window: Window, shares: &[FlowShare]) -> Nanos {
    match (shares.iter().any(|share| share.ce > 0), shares.len()) {
        (true, _) => window.len(),
        (false, 2..) => window.len() / 4,
        (false, _) => window.len() / 16,
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FullSpells {
    /// The link speed by which they were found, and since when that was known.
    pub speed: Option<BitRate>,
    pub since: Nanos,
    /// In the order of their ends.
    pub list: Vec<FullSpell>,
    /// Mild spells that were left out for want of room, and how many of those had marks.
    pub dropped: u64,
    pub dropped_marked: u64,
}

impl FullSpells {
    pub fn rows(&self) -> usize {
        self.list.iter().map(FullSpell::rows).sum()
    }

    /// Keeps `room` rows, and tells `unlist` by how much each lane's time in dropped spells changes.
    pub fn drop_mildest(&mut self, room: usize, mut unlist: impl FnMut(u32, Nanos)) {
        let marked = |list: &[FullSpell]| list.iter().filter(|spell| spell.is_marked()).count() as u64;
        let (count_before, marked_before) = (self.list.len(), marked(&self.list));
        // The worst spell stays, however many flows it has.
        let room = self.list.iter().rev().max_by_key(|spell| spell.weight()).map_or(0, FullSpell::rows).max(room);
        self.list.iter().for_each(|spell| unlist(spell.lane, spell.window.len()));
        keep_heaviest(&mut self.list, room, FullSpell::weight, FullSpell::rows);
        self.list.iter().for_each(|spell| unlist(spell.lane, Nanos::ZERO - spell.window.len()));
        self.dropped += (count_before - self.list.len()) as u64;
        self.dropped_marked += marked_before - marked(&self.list);
    }
}
