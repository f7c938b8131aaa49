//! Rows into polars tables and out again, and the two operations that all sums are made of.

use crate::base::ids::Id;
use crate::base::{rate::BitRate, time::Nanos};
use crate::fabric::FlowId;
use crate::model::Name;
use polars_core::prelude::{
    BooleanChunkedBuilder, ChunkedBuilder, Column, DataFrame, DataType, Float64Type, IdxCa, Int64Type, IntoColumn, PolarsResult,
    PrimitiveChunkedBuilder, QuantileMethod, SortMultipleOptions, StringChunkedBuilder,
};
use polars_ops::frame::{JoinValidation, SeriesJoin};
use std::ops::Range;

/// Columns take turns over this many rows, which stay in the cache meanwhile.
const TILE_ROWS: usize = 256;

/// It is called through a pointer, so that each type is compiled once and not each column.
type CellAt<'a, T> = Box<dyn Fn(usize) -> Option<T> + 'a>;

/// A column that is being built.
pub trait Filling {
    fn fill(&mut self, rows: Range<usize>);
    fn finish(self: Box<Self>) -> Column;
}

/// A value that a table can hold. All integers are signed 64-bit, which every reader takes.
pub trait Cell<'a>: Sized + 'a {
    fn column(rows: usize, cell: CellAt<'a, Self>) -> Box<dyn Filling + 'a>;
}

macro_rules! cells {
    ($builder:ty: $($kind:ty => $convert:expr),+) => {$(
        impl<'a> Filling for ($builder, CellAt<'a, $kind>) {
            fn fill(&mut self, rows: Range<usize>) {
                rows.for_each(|at| self.0.append_option((self.1)(at).map($convert)));
            }

            fn finish(self: Box<Self>) -> Column {
                self.0.finish().into_column()
            }
        }

        impl<'a> Cell<'a> for $kind {
            fn column(rows: usize, cell: CellAt<'a, Self>) -> Box<dyn Filling + 'a> {
                Box::new((<$builder>::new("".into(), rows), cell))
            }
        }
    )+};
}

cells!(PrimitiveChunkedBuilder<Int64Type>: u8 => i64::from, u16 => i64::from, u32 => i64::from, u64 => u64::cast_signed, usize => |count| count as i64, FlowId => |id| id.index() as i64, Nanos => |time| time.0, BitRate => |rate| rate.0.cast_signed());
cells!(PrimitiveChunkedBuilder<Float64Type>: f64 => |value| value);
cells!(BooleanChunkedBuilder: bool => |value| value);
cells!(StringChunkedBuilder: String => |text| text, &'a str => |text| text, &'a Name => |name| &**name);

impl<'a, T: Cell<'a>> Cell<'a> for Option<T> {
    fn column(rows: usize, cell: CellAt<'a, Self>) -> Box<dyn Filling + 'a> {
        T::column(rows, Box::new(move |at| cell(at).flatten()))
    }
}

/// A table with a row for each of a slice's items, and the named columns.
macro_rules! table {
    ($rows:expr, |$row:pat_param| $($name:ident: $value:expr),+ $(,)?) => {{
        let rows = &$rows[..];
        #[allow(unused_variables, reason = "each column reads only its own part of a row")]
        let columns = vec![$($crate::aggregate::table::Cell::column(rows.len(), Box::new(|at| {
            let $row = &rows[at];
            Some($value)
        }))),+];
        $crate::aggregate::table::filled(rows.len(), columns, &[$(stringify!($name)),+])
    }};
}
pub(crate) use table;

pub fn filled(rows: usize, mut columns: Vec<Box<dyn Filling + '_>>, names: &[&str]) -> PolarsResult<DataFrame> {
    for start in (0..rows).step_by(TILE_ROWS) {
        columns.iter_mut().for_each(|column| column.fill(start..rows.min(start + TILE_ROWS)));
    }
    let columns = columns.into_iter().zip(names).map(|(column, name)| column.finish().with_name((*name).into()));
    DataFrame::new_infer_height(columns.collect())
}

/// What a group makes of one column.
#[derive(Clone, Copy, PartialEq)]
pub enum Summary {
    Sum,
    Max,
    Mean,
    First,
    Count,
    Quantile(f64),
}

/// A row for each value of the keys, in the order of first appearance. Each of `columns` is a name, a summary and its source.
/// No key may be a source, and no two columns may have both summary and source in common.
pub fn group_by(table: &DataFrame, keys: &[&str], columns: &[(&str, Summary, &str)]) -> PolarsResult<DataFrame> {
    let groups = (table.height() > 0).then(|| table.group_by_stable(keys.iter().copied())).transpose()?;
    let mut result = table.select(keys.iter().copied())?.into_columns();
    // Each call gathers the keys again, so columns that are summed up alike share one.
    for alike in columns.chunk_by(|(_, a, _), (_, b, _)| a == b) {
        let (summary, sources) = (alike[0].1, || alike.iter().map(|(.., source)| *source));
        // The replacement is the lazy engine, which would add thirty crates to the build.
        #[expect(deprecated)]
        let summed = match (groups.clone().map(|groups| groups.select(sources())), summary) {
            (None, _) => table.select(keys.iter().copied().chain(sources())),
            (Some(groups), Summary::Sum) => groups.sum(),
            (Some(groups), Summary::Max) => groups.max(),
            (Some(groups), Summary::Mean) => groups.mean(),
            (Some(groups), Summary::First) => groups.first(),
            (Some(groups), Summary::Count) => groups.count(),
            (Some(groups), Summary::Quantile(share)) => groups.quantile(share, QuantileMethod::Nearest),
        }?;
        let mut summed = summed.into_columns().into_iter();
        result.iter_mut().take(keys.len()).zip(&mut summed).for_each(|(key, gathered)| *key = gathered);
        result.extend(summed.zip(alike).map(|(column, (name, ..))| column.with_name((*name).into())));
    }
    DataFrame::new_infer_height(result)
}

/// The pairs of rows that agree in the key, in the order of the left ones.
pub fn join(left: &DataFrame, right: &DataFrame, key: &str) -> PolarsResult<DataFrame> {
    // `DataFrame::join` would compile all its kinds of join into this crate.
    let [ours, theirs] = [left.column(key)?, right.column(key)?].map(Column::as_materialized_series);
    let ((lefts, rights), _) = ours.hash_join_inner(theirs, JoinValidation::ManyToMany, false)?;
    let mut pairs: Vec<_> = lefts.into_iter().zip(rights).collect();
    pairs.sort_unstable();
    let [lefts, rights] =
        <[Vec<_>; 2]>::from(pairs.into_iter().unzip::<_, _, Vec<_>, Vec<_>>()).map(|rows| IdxCa::from_vec("".into(), rows));
    left.take(&lefts)?.hstack(right.drop(key)?.take(&rights)?.columns())
}

/// Equal rows keep their order.
pub fn largest_first(table: &DataFrame, column: &str) -> PolarsResult<DataFrame> {
    table.sort(
        [column],
        SortMultipleOptions::default().with_order_descending(true).with_maintain_order(true).with_multithreaded(false),
    )
}

/// Some columns row by row. Null is zero.
pub fn integers<const N: usize>(table: &DataFrame, names: [&str; N]) -> PolarsResult<Vec<[i64; N]>> {
    let mut rows = vec![[0; N]; table.height()];
    for (at, name) in names.into_iter().enumerate() {
        let column = table.column(name)?.cast(&DataType::Int64)?;
        rows.iter_mut().zip(column.i64()?.iter()).for_each(|(row, cell)| row[at] = cell.unwrap_or(0));
    }
    Ok(rows)
}

pub fn floats(table: &DataFrame, name: &str) -> PolarsResult<Vec<f64>> {
    Ok(table.column(name)?.cast(&DataType::Float64)?.f64()?.iter().map(Option::unwrap_or_default).collect())
}

pub fn texts(table: &DataFrame, name: &str) -> PolarsResult<Vec<Option<String>>> {
    Ok(table.column(name)?.cast(&DataType::String)?.str()?.iter().map(|text| text.map(String::from)).collect())
}
