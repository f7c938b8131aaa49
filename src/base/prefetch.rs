//! Asks for cache lines before they are needed. A place beyond the end of a list does no harm.
//!
//! A line that another core has seen must be taken from it before it is written, which asking to read it does not do.

use std::slice::from_ref;

const NEAREST_CACHE: i32 = 0;
pub const LINE_BYTES: usize = 64;

#[inline(always)]
pub fn to_read<T>(list: &[T], at: usize) {
    branches::prefetch_read_data::<T, NEAREST_CACHE>(list.as_ptr().wrapping_add(at));
}

#[inline(always)]
pub fn to_write<T>(list: &[T], at: usize) {
    branches::prefetch_write_data::<T, NEAREST_CACHE>(list.as_ptr().wrapping_add(at));
}

/// The line that `value` starts in.
#[inline(always)]
pub fn value_to_read<T>(value: &T) {
    to_read(from_ref(value), 0);
}

#[inline(always)]
pub fn value_to_write<T>(value: &T) {
    to_write(from_ref(value), 0);
}

/// `bytes` of a record, from its `first` field on.
#[inline(always)]
pub fn record_to_write<T>(first: &T, bytes: usize) {
    (0..bytes).step_by(LINE_BYTES).for_each(|at| to_write(from_ref(first), at / size_of::<T>()));
}
