//! Group-bys over the report's tables.

use super::Table;
use crate::aggregate::table::{Summary, group_by, integers, largest_first, table, texts};
use crate::model::{FlowRow, Rollups, Total};
use polars_core::prelude::{DataFrame, PolarsResult};

const FLOW_SUMS: [&str; 6] = ["flows", "payload_bytes", "data_packets", "retransmitted_packets", "ce_packets", "cnps"];

fn sum_by<const N: usize>(table: &DataFrame, keys: &[&str], sums: [&str; N]) -> PolarsResult<DataFrame> {
    group_by(table, keys, &sums.map(|name| (name, Summary::Sum, name)))
}

fn totals(table: &DataFrame, keys: &[&str]) -> PolarsResult<Vec<Total>> {
    let mut keys: Vec<_> = keys.iter().map(|key| Ok(texts(table, key)?.into_iter())).collect::<PolarsResult<_>>()?;
    let total = |sums: [i64; 6]| {
        let [flows, payload_bytes, data_packets, retransmitted_packets, ce_packets, cnps] = sums.map(i64::cast_unsigned);
        let key = keys.iter_mut().map(|column| column.next().flatten()).collect();
        Total { key, flows, payload_bytes, data_packets, retransmitted_packets, ce_packets, cnps }
    };
    Ok(integers(table, FLOW_SUMS)?.into_iter().map(total).collect())
}

/// A row for each run of flows with the same hosts and class. Flows come in the order of their hosts, so these are few.
fn runs(flows: &[FlowRow]) -> PolarsResult<DataFrame> {
    let run = |run: &'_ [FlowRow]| {
        let counts =
            |f: &FlowRow| [1, f.payload_bytes, f.data_packets, f.retransmitted_packets.unwrap_or(0), f.ce_packets, f.cnps];
        run.iter().map(counts).fold([0u64; 6], |sums, own| std::array::from_fn(|at| sums[at].wrapping_add(own[at])))
    };
    let alike = flows.chunk_by(|a, b| (&a.src_name, &a.dst_name, a.dscp) == (&b.src_name, &b.dst_name, b.dscp));
    let runs: Vec<_> = alike.map(|flows| (&flows[0], run(flows))).collect();
    table!(runs, |(f, [flows, bytes, packets, resent, ce, cnps])|
        src_name: &f.src_name, dst_name: &f.dst_name, dscp: f.dscp, flows: *flows, payload_bytes: *bytes, data_packets: *packets,
        retransmitted_packets: *resent, ce_packets: *ce, cnps: *cnps,
    )
}

/// The roll-ups that the report shows, and the same as tables.
pub fn roll_up(flows: &[FlowRow]) -> PolarsResult<(Rollups, Vec<Table<'static>>)> {
    let (runs, mut tables) = (runs(flows)?, Vec::new());
    let mut roll_up = |name: &'static str, source: &DataFrame, keys: &[&str]| {
        let table = largest_first(&sum_by(source, keys, FLOW_SUMS)?, "payload_bytes")?;
        tables.push(Table::built(name, table.clone()));
        PolarsResult::Ok((totals(&table, keys)?, table))
    };
    let (host_pairs, pairs) = roll_up("host_pairs", &runs, &["src_name", "dst_name"])?;
    let rollups = Rollups {
        hosts: roll_up("hosts", &pairs, &["src_name"])?.0,
        host_pairs,
        classes: roll_up("classes", &runs, &["dscp"])?.0,
    };
    Ok((rollups, tables))
}

/// Both directions of each point together.
pub(super) fn time_bins(steps: &DataFrame) -> PolarsResult<DataFrame> {
    sum_by(steps, &["point", "start_ns"], ["wire_bytes", "payload_bytes", "ce_packets", "cnps", "paused_ns"])
}
