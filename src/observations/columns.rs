//! Stores a long list of small rows as named columns of integers, which compress far better.
//!
//! A reader skips the columns that it does not know, and takes one that is absent as its default.

use crate::base::series::Bin;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserializer, Serialize, Serializer};
use std::marker::PhantomData;

pub struct Column<Row> {
    pub name: &'static str,
    pub get: fn(&Row) -> i64,
    pub set: fn(&mut Row, i64),
    /// The values rise, so each is stored as its difference from the one before.
    pub rising: bool,
}

pub trait Columnar: Clone + Default + 'static {
    const COLUMNS: &[Column<Self>];
}

/// The two columns of the `FrameId` in a field of a row.
macro_rules! file_column {
    ($($field:ident).+) => {
        Column {
            name: "file",
            get: |row| row.$($field).+.file().0.into(),
            set: |row, cell| row.$($field).+ = row.$($field).+.in_file($crate::base::frame::FileId(cell as u32)),
            rising: false,
        }
    };
}
macro_rules! number_column {
    ($($field:ident).+) => {
        Column {
            name: "number",
            get: |row| row.$($field).+.number() as i64,
            set: |row, cell| row.$($field).+ = $crate::base::frame::FrameId::new(row.$($field).+.file(), cell as u64),
            rising: true,
        }
    };
}
pub(super) use {file_column, number_column};

struct Cells<'a, Row>(&'a [Row], &'a Column<Row>);

impl<Row> Serialize for Cells<'_, Row> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Self(rows, column), mut previous) = (self, 0i64);
        serializer.collect_seq(
            rows.iter()
                .map(column.get)
                .map(|value| if column.rising { value.wrapping_sub(std::mem::replace(&mut previous, value)) } else { value }),
        )
    }
}

pub fn serialize<Row: Columnar, S: Serializer>(rows: &[Row], serializer: S) -> Result<S::Ok, S::Error> {
    let columns = if rows.is_empty() { &[] } else { Row::COLUMNS };
    serializer.collect_map(columns.iter().map(|column| (column.name, Cells(rows, column))))
}

struct Table<Row>(PhantomData<Row>);

impl<'de, Row: Columnar> Visitor<'de> for Table<Row> {
    type Value = Vec<Row>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("named columns")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut columns: A) -> Result<Vec<Row>, A::Error> {
        let mut rows = Vec::new();
        while let Some(name) = columns.next_key::<String>()? {
            let Some(column) = Row::COLUMNS.iter().find(|column| column.name == name) else {
                columns.next_value::<IgnoredAny>()?;
                continue;
            };
            let (cells, mut value) = (columns.next_value::<Vec<i64>>()?, 0i64);
            rows.reserve_exact(cells.len().saturating_sub(rows.len()));
            rows.resize(rows.len().max(cells.len()), Row::default());
            for (row, cell) in rows.iter_mut().zip(cells) {
                value = if column.rising { value.wrapping_add(cell) } else { cell };
                (column.set)(row, value);
            }
        }
        Ok(rows)
    }
}

pub fn deserialize<'de, Row: Columnar, List, D: Deserializer<'de>>(deserializer: D) -> Result<List, D::Error>
where
    List: From<Vec<Row>> + std::ops::Deref<Target = [Row]>,
{
    deserializer.deserialize_map(Table(PhantomData)).map(List::from)
}

impl Columnar for Bin {
    const COLUMNS: &[Column<Self>] = &[
        Column { name: "start", get: |row| row.window.start.0, set: |row, cell| row.window.start.0 = cell, rising: true },
        Column { name: "end", get: |row| row.window.end.0, set: |row, cell| row.window.end.0 = cell, rising: true },
        Column { name: "wire", get: |row| row.load.wire as i64, set: |row, cell| row.load.wire = cell as u64, rising: false },
        Column {
            name: "goodput",
            get: |row| row.load.goodput as i64,
            set: |row, cell| row.load.goodput = cell as u64,
            rising: false,
        },
        Column {
            name: "packets",
            get: |row| row.load.packets as i64,
            set: |row, cell| row.load.packets = cell as u64,
            rising: false,
        },
        Column { name: "ce", get: |row| row.load.ce.into(), set: |row, cell| row.load.ce = cell as u32, rising: false },
        Column { name: "cnps", get: |row| row.load.cnps.into(), set: |row, cell| row.load.cnps = cell as u32, rising: false },
        Column {
            name: "rtt_sum",
            get: |row| row.load.rtt_sum as i64,
            set: |row, cell| row.load.rtt_sum = cell as u64,
            rising: false,
        },
        Column {
            name: "rtt_samples",
            get: |row| row.load.rtt_samples.into(),
            set: |row, cell| row.load.rtt_samples = cell as u32,
            rising: false,
        },
    ];
}
