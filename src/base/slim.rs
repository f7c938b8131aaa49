//! An optional value in the room of the value alone, for state that every queue pair has.

use super::time::{Nanos, Window};

pub trait Vacant: Copy + PartialEq {
    /// A value that never occurs, and so can stand for none.
    const VACANT: Self;
}

impl Vacant for i64 {
    const VACANT: Self = Self::MIN;
}

impl Vacant for Nanos {
    const VACANT: Self = Self(i64::VACANT);
}

impl Vacant for Window {
    const VACANT: Self = Self { start: Nanos::VACANT, end: Nanos::VACANT };
}

impl<A: Vacant, B: Vacant> Vacant for (A, B) {
    const VACANT: Self = (A::VACANT, B::VACANT);
}

#[derive(Clone, Copy)]
pub struct Slim<T>(T);

impl<T: Vacant> Default for Slim<T> {
    fn default() -> Self {
        Self(T::VACANT)
    }
}

impl<T: Vacant> Slim<T> {
    #[inline]
    pub fn get(self) -> Option<T> {
        Some(self.0).filter(|value| *value != T::VACANT)
    }

    #[inline]
    pub fn set(&mut self, value: impl Into<Option<T>>) {
        self.0 = value.into().unwrap_or(T::VACANT);
    }

    #[inline]
    pub fn take(&mut self) -> Option<T> {
        std::mem::take(self).get()
    }
}
