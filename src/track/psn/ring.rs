//! The latest packets of a PSN space, eight bytes each.

use super::{Position, Transmission};
use crate::base::prefetch;
use crate::base::time::Nanos;

const SMALLEST: usize = 16;

/// From the top: 44 bits of time, which wrap after 4.9 hours, the IP identification, four flags.
#[derive(Clone, Copy)]
pub(super) struct Slot(u64);

impl Slot {
    pub const EMPTY: Self = Self(0);
    const SEEN: u64 = 1;
    const RESENT: u64 = 2;
    const COPIED: u64 = 4;
    const CE: u64 = 8;
    const TIME_SHIFT: u32 = 20;

    #[inline]
    pub fn new(packet: &Transmission) -> Self {
        Self::at(packet.frame.time, packet.ip_id, packet.ce)
    }

    #[inline]
    pub fn at(time: Nanos, ip_id: u16, ce: bool) -> Self {
        Self(time.0.cast_unsigned() << Self::TIME_SHIFT | u64::from(ip_id) << 4 | (u64::from(ce) * Self::CE) | Self::SEEN)
    }

    /// Negative when time stamps step back.
    #[inline]
    pub fn age(self, now: Nanos) -> Nanos {
        Nanos(now.0.wrapping_sub((self.0 >> Self::TIME_SHIFT).cast_signed()) << Self::TIME_SHIFT >> Self::TIME_SHIFT)
    }

    pub fn ip_id(self) -> u16 {
        (self.0 >> 4) as u16
    }

    pub fn resent(self) -> Self {
        Self(self.0 | Self::RESENT)
    }

    pub fn with_copy(self, ce: bool) -> Self {
        Self(self.0 | Self::COPIED | (u64::from(ce) * Self::CE))
    }

    pub fn was_resent(self) -> bool {
        self.0 & Self::RESENT != 0
    }

    pub fn copied(self) -> bool {
        self.0 & Self::COPIED != 0
    }

    pub fn ce(self) -> bool {
        self.0 & Self::CE != 0
    }
}

/// Holds the positions just below the stream's `next`. It grows with the packets in flight.
#[derive(Default)]
pub(super) struct Ring(Box<[Slot]>);

impl Ring {
    #[inline]
    fn place(&self, position: Position) -> usize {
        position as usize & self.0.len().wrapping_sub(1)
    }

    #[inline]
    fn holds(&self, position: Position, next: Position) -> bool {
        (next - self.0.len() as i64..next).contains(&position)
    }

    #[inline]
    pub fn get(&self, position: Position, next: Position) -> Option<Slot> {
        self.holds(position, next).then(|| self.0[self.place(position)]).filter(|slot| slot.0 & Slot::SEEN != 0)
    }

    #[inline]
    pub fn prefetch(&self, position: Position) {
        prefetch::to_write(&self.0, self.place(position));
    }

    pub fn set(&mut self, position: Position, next: Position, slot: Slot) {
        if self.holds(position, next) {
            self.0[self.place(position)] = slot;
        }
    }

    /// Adds the packet at `next`, unless that would cost one from `oldest` on.
    #[inline(always)]
    pub fn push_within(&mut self, next: Position, oldest: Position, slot: Slot) -> bool {
        let place = self.place(next);
        if next - oldest >= self.0.len() as i64 {
            return false;
        }
        self.0.get_mut(place).map(|free| *free = slot).is_some()
    }

    /// Adds a packet at or beyond `next`, keeping those from `oldest` on if `capacity` allows.
    #[inline(always)]
    pub fn push(&mut self, next: Position, position: Position, span: u32, oldest: Position, capacity: usize, slot: Slot) {
        let end = position + i64::from(span);
        if (end - oldest > self.0.len() as i64 && self.0.len() < capacity) || self.0.is_empty() {
            self.grow(next, ((end - oldest).max(0) as usize).clamp(SMALLEST, capacity).next_power_of_two());
        }
        if end - next == 1 {
            self.0[self.place(position)] = slot;
            return;
        }
        for skipped in next.max(end - self.0.len() as i64)..end {
            self.0[self.place(skipped)] = Slot::EMPTY;
        }
        self.set(position, end, slot);
    }

    pub fn mark_copied(&mut self, positions: std::ops::Range<Position>, next: Position) {
        for position in positions.start.max(next - self.0.len() as i64)..positions.end {
            self.get(position, next).into_iter().for_each(|slot| self.set(position, next, slot.with_copy(false)));
        }
    }

    /// Makes room for at least `size` packets.
    pub fn widen(&mut self, next: Position, size: usize) {
        if size > self.0.len() {
            self.grow(next, size.max(SMALLEST).next_power_of_two());
        }
    }

    #[cold]
    fn grow(&mut self, next: Position, size: usize) {
        let old = std::mem::replace(self, Self(vec![Slot::EMPTY; size].into()));
        for position in next - old.0.len() as i64..next {
            self.0[self.place(position)] = old.0[old.place(position)];
        }
    }
}
