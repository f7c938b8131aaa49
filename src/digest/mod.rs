//! The digest file: the observations of some captures, without a byte of payload.
//!
//! A magic line and a little-endian version come before checksummed zstd frames. In version 2 each is MessagePack
//! with named fields and columns: the contents, the observations, and then stretches of packets, which can be skipped.

mod contents;
mod read;
mod v1;

pub use read::read_all;

use crate::base::index;
use crate::capture::Input;
use crate::observations::{Detail, PacketRecord, PointFacts, Reduction, columns};
use anyhow::Result;
use contents::{Contents, Stretch};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::io::Write;
use strum::IntoEnumIterator;

const VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Packets<'a>(#[serde(serialize_with = "columns::serialize", deserialize_with = "owned_packets")] Cow<'a, [PacketRecord]>);

fn owned_packets<'de, 'a, D: serde::Deserializer<'de>>(columns: D) -> Result<Cow<'a, [PacketRecord]>, D::Error> {
    columns::deserialize(columns).map(Cow::Owned)
}

fn frame(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(3)?;
    compressor.include_checksum(true)?;
    let mut packed = compressor.compress(&rmp_serde::to_vec_named(value)?)?;
    packed.shrink_to_fit();
    Ok(packed)
}

fn stretches(reduction: &Reduction) -> Result<Vec<(Stretch, Vec<u8>)>> {
    let of_point = |(at, zoom): (usize, _)| crate::observations::Zoom::stretches(zoom).map(move |stretch| (at, stretch));
    let all: Vec<_> = reduction.points.iter().map(|point| &point.zoom).enumerate().flat_map(of_point).collect();
    let pack = |(point, (window, weight, packets)): (_, (_, _, &[PacketRecord]))| {
        let packed = frame(&Packets(packets.into()))?;
        Ok((
            Stretch { point, window, weight, packets: index(packets.len()), bytes: packed.len() as u64, is_wanted: false },
            packed,
        ))
    };
    all.into_par_iter().map(pack).collect()
}

pub fn write(reduction: &Reduction, out: &mut dyn Write) -> Result<()> {
    let (observations, stretches) = rayon::join(|| frame(reduction), || stretches(reduction));
    let (observations, (stretches, packets)): (_, (Vec<_>, Vec<_>)) = (observations?, stretches?.into_iter().unzip());
    let amounts =
        |point: &PointFacts| Detail::iter().map(|detail| (detail.as_ref().into(), index(point.amount(detail)))).collect();
    let directions = reduction.points.iter().map(|point| point.flows.len()).sum();
    let contents = Contents { directions, amounts: reduction.points.iter().map(amounts).collect(), stretches };
    out.write_all(Input::DIGEST_MAGIC)?;
    out.write_all(&VERSION.to_le_bytes())?;
    Ok([frame(&contents)?, observations].iter().chain(&packets).try_for_each(|frame| out.write_all(frame))?)
}
