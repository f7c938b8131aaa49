//! The report without indentation, byte for byte as serde writes it.
//!
//! Most of serde's time on a flow's row goes into escaping the same keys again and again. Here they are constants.

use crate::model::{Distribution, FlowRow, Hop, Report};
use crate::observations::Messages;
use serde::Serialize;
use std::io::{self, Write};

/// Rows are handed on about this many bytes at a time.
const BUFFER_BYTES: usize = 1 << 17;

/// Writes a struct's fields in the given order, with serde unless another function is named. None can be forgotten.
macro_rules! object {
    ($out:ident, $kind:ident { $first:ident $(, $field:ident $(with $write:expr)?)* } $(but not { $($skipped:ident),+ })? = $value:expr) => {{
        let $kind { $first, $($field,)* $($($skipped: _,)+)? } = $value;
        $out.write_all(concat!("{\"", stringify!($first), "\":").as_bytes())?;
        by_serde($out, $first)?;
        $(
            $out.write_all(concat!(",\"", stringify!($field), "\":").as_bytes())?;
            object!(@value $out, $field $(, $write)?)?;
        )*
        $out.write_all(b"}")
    }};
    (@value $out:ident, $field:ident) => { by_serde($out, $field) };
    (@value $out:ident, $field:ident, $write:expr) => { $write($out, $field) };
}

fn by_serde(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    Ok(serde_json::to_writer(out, value)?)
}

fn list<W: Write, T>(out: &mut W, items: &[T], mut write: impl FnMut(&mut W, &T) -> io::Result<()>) -> io::Result<()> {
    out.write_all(b"[")?;
    for (at, item) in items.iter().enumerate() {
        if at > 0 {
            out.write_all(b",")?;
        }
        write(out, item)?;
    }
    out.write_all(b"]")
}

fn times(out: &mut impl Write, times: Option<&Distribution>) -> io::Result<()> {
    let Some(times) = times else { return out.write_all(b"null") };
    object!(out, Distribution { samples, min, p50, p99, max } = times)
}

fn counts(out: &mut impl Write, messages: &Messages) -> io::Result<()> {
    object!(out, Messages { send, write, read, atomic } = messages)
}

fn flow<W: Write>(out: &mut W, row: &FlowRow) -> io::Result<()> {
    let own_times = |out: &mut W, own: &Option<Distribution>| times(out, own.as_ref());
    let boxed_times = |out: &mut W, boxed: &Option<Box<Distribution>>| times(out, boxed.as_deref());
    let hop = |out: &mut W, hop: &Hop| object!(out, Hop { point, delay_ns with boxed_times } = hop);
    let hops = |out: &mut W, path: &[Hop]| list(out, path, hop);
    object!(out, FlowRow {
        id, src, dst, src_name, dst_name, dst_qpn, src_qpn, transport, dscp, outer_dscp, virtual_lane, role, responses_only,
        estimated, start_ns, end_ns, data_packets, payload_bytes, goodput_bps, messages with counts, path_mtu,
        retransmitted_packets, missing_packets, reordered_packets, loss_events, wasted_bytes, recovery_ns with boxed_times, naks,
        rnr_naks, cnps, ce_packets, ack_rtt_ns with own_times, read_latency_ns with boxed_times, completion_ns with own_times,
        path with hops
    } but not { opposite, network } = row)
}

pub(super) fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let out = &mut io::BufWriter::with_capacity(BUFFER_BYTES, out);
    let rows = |out: &mut _, rows: &[FlowRow]| list(out, rows, flow);
    object!(out, Report {
        schema, verdict, brief, warnings, capture, findings, impact, points, flows with rows, pauses, nfs, nfs_mounts, nvme,
        nvme_sessions, storage, drops, switch_ports, neighbours, queues, nics, balance, rollups, lab, verification
    } but not { charts, nfs_calls, nvme_commands, episodes, pause_intervals } = report)?;
    out.write_all(b"\n")?;
    out.flush()
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_is_what_serde_writes() {
        for capture in ["sim-incast-root-link.pcapng.zst", "sim-incast.pcapng.zst"] {
            let report = crate::analyze(&[format!("{}/captures/{capture}", env!("CARGO_MANIFEST_DIR"))]).unwrap();
            let mut written = Vec::new();
            super::write(&report.0, &mut written).unwrap();
            assert!(report.0.flows.len() > 1);
            assert_eq!(String::from_utf8(written).unwrap(), serde_json::to_string(&report).unwrap() + "\n");
        }
    }
}
