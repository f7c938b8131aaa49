//! What `--out` writes, that it harms nothing, and that names from a capture stay text.

use crate::support::baseline::{FRAMES, ROUNDS, assert_says, baseline, exchange, save};
use crate::support::control::{lldp, pfc};
use crate::support::run::BINARY;
use crate::support::{Capture, Json, Output, Qp, US, mac, rocescope, sample, text};
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use tempfile::tempdir;

const TABLES: [&str; 11] =
    ["flows", "pauses", "points", "findings", "hosts", "host_pairs", "classes", "links", "time_bins", "nfs", "nfs_calls"];

/// Every file below `dir`, hidden ones too.
fn tree(dir: impl AsRef<Path>) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in std::fs::read_dir(dir).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(tree(path));
        } else {
            files.insert(path.clone(), std::fs::read(path).unwrap());
        }
    }
    files
}

#[track_caller]
fn assert_untouched(dir: impl AsRef<Path>, before: &BTreeMap<PathBuf, Vec<u8>>) {
    let after = tree(dir);
    let changed: Vec<_> = before.keys().chain(after.keys()).filter(|path| before.get(*path) != after.get(*path)).collect();
    assert!(changed.is_empty(), "changed: {changed:?}");
}

fn read(dir: &str, name: &str) -> String {
    std::fs::read_to_string(Path::new(dir).join(name)).unwrap()
}

fn rows(csv: &str) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect()
}

#[test]
fn the_folder_holds_reports_charts_and_tables() {
    let dir = tempdir().unwrap();
    let out = text(dir.path().join("new/out"));
    let printed = rocescope(&["analyze", "--json", &baseline().save(&dir, "link.pcapng"), "--out", &out]).exits(0).json();
    assert_eq!(serde_json::from_str::<Value>(&read(&out, "report.json")).unwrap(), printed);
    assert_says(&read(&out, "report.html"), &["<svg", "10.0.0.1"]);
    let markdown = read(&out, "report.md");
    let charts: Vec<_> =
        markdown.split("](").skip(1).filter_map(|link| link.split(')').next()).filter(|l| l.starts_with("charts/")).collect();
    assert!(!charts.is_empty(), "{markdown}");
    for chart in charts {
        assert!(roxmltree::Document::parse(&read(&out, chart)).unwrap().root_element().has_tag_name("svg"));
    }
    for table in TABLES {
        let parquet = std::fs::read(format!("{out}/tables/{table}.parquet")).unwrap();
        assert!(parquet.starts_with(b"PAR1") && parquet.ends_with(b"PAR1"), "{table}");
        assert!(read(&out, &format!("tables/{table}.csv")).contains(','), "{table} has no header");
    }
    for table in ["flows", "host_pairs", "classes"] {
        let rows = rows(&read(&out, &format!("tables/{table}.csv")));
        let bytes: u32 = rows.iter().map(|row| row["payload_bytes"].parse::<u32>().unwrap()).sum();
        assert_eq!(bytes, (4096 + 2048) * ROUNDS, "{table}");
    }
}

#[test]
fn a_second_run_replaces_its_own_files_and_keeps_the_users() {
    let (dir, out) = (tempdir().unwrap(), tempdir().unwrap());
    rocescope(&["analyze", &sample("lab-nfs-small-io.pcap.zst"), "--out", &text(&out)]).exits(0);
    let notes = [save(&out, "notes.txt", "mine"), save(&out, "charts/mine.svg", "mine")];
    let (link, fresh) = (baseline().save(&dir, "link.pcap"), dir.path().join("fresh"));
    for target in [out.path(), &fresh] {
        rocescope(&["analyze", &link, "--out", &text(target)]).exits(0);
    }
    for note in notes {
        assert_eq!(std::fs::read_to_string(&note).unwrap(), "mine");
        std::fs::remove_file(note).unwrap();
    }
    let names = |dir: &Path| tree(dir).into_keys().map(|path| path.strip_prefix(dir).unwrap().to_owned()).collect::<Vec<_>>();
    assert_eq!(names(out.path()), names(&fresh), "no chart of the first run is left");
    assert_eq!(read(&text(&out), "report.json"), read(&text(&fresh), "report.json"));
}

#[test]
fn a_foreign_file_in_the_way_stops_the_run() {
    let dir = tempdir().unwrap();
    let link = baseline().save(&dir, "link.pcap");
    for name in ["report.html", "tables/flows.csv"] {
        let out = tempdir().unwrap();
        std::fs::create_dir(out.path().join("tables")).unwrap();
        save(&out, name, "mine");
        let before = tree(&out);
        assert_says(&rocescope(&["analyze", &link, "--out", &text(&out)]).exits(2).stderr, &[name]);
        assert_untouched(&out, &before);
    }
}

#[test]
fn no_command_overwrites_a_capture_or_a_foreign_file() {
    let dir = tempdir().unwrap();
    let link = baseline().save(&dir, "link.pcapng");
    let targets = [link.clone(), exchange(3, 4).save(&dir, "other.pcapng"), save(&dir, "notes.txt", "mine")];
    let before = tree(&dir);
    for command in [&["analyze"][..], &["digest"], &["extract", "--flow", "1"], &["packets", "--format", "csv"]] {
        for target in &targets {
            let output = rocescope(&[command, &[&link, "--out", target]].concat());
            assert_eq!(output.code, Some(2), "{command:?} --out {target}");
            assert_untouched(&dir, &before);
        }
    }
}

/// Runs with files limited to a few kilobytes, which fails a write as a full disk does.
fn with_a_full_disk(args: &[&str]) -> Output {
    let script = "trap '' XFSZ; ulimit -f 4 && exec \"$@\"";
    Command::new("sh").args(["-c", script, "sh", BINARY]).args(args).output().unwrap().into()
}

#[test]
fn a_failed_write_leaves_the_old_report_whole() {
    let dir = tempdir().unwrap();
    let (first, second) = (baseline().save(&dir, "first.pcap"), exchange(3, 4).save(&dir, "second.pcap"));
    let out = text(dir.path().join("out"));
    rocescope(&["analyze", &first, "--out", &out]).exits(0);
    let before = tree(&dir);
    assert_says(&with_a_full_disk(&["analyze", &second, "--out", &out]).exits(2).stderr, &["too large"]);
    assert_untouched(&dir, &before);
}

#[test]
fn a_failed_write_leaves_no_new_file() {
    let (dir, capture) = (tempdir().unwrap(), sample("sim-incast-root-link.pcapng.zst"));
    for command in [&["analyze"][..], &["digest"], &["extract", "--flow", "1"], &["packets", "--format", "csv"]] {
        with_a_full_disk(&[command, &[&capture, "--out", &text(dir.path().join("out"))]].concat()).exits(2);
        assert_untouched(&dir, &BTreeMap::new());
    }
}

#[test]
fn a_full_standard_output_is_an_error() {
    for command in ["analyze", "packets"] {
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        let output = baseline().with_file(|path| Command::new(BINARY).args([command, path]).stdout(full).output().unwrap());
        assert_says(&Output::from(output).exits(2).stderr, &["No space"]);
    }
}

#[test]
fn an_interrupt_leaves_no_file() {
    let mut capture = Capture::new(100).whole();
    capture.burst(0, &Qp::new(1, 2).write(0, 12 << 20));
    for command in [&["analyze"][..], &["digest"], &["packets", "--format", "csv"]] {
        let dir = tempdir().unwrap();
        // A background job inherits an ignored SIGINT.
        let args = [&["--default-signal=INT", BINARY], command, &["-", "--out", "out"]].concat();
        let mut child = Command::new("env").args(args).current_dir(&dir).stdin(Stdio::piped()).spawn().unwrap();
        // Once the pipe has taken all this the run is under way, and it cannot end while the pipe is open.
        let mut stdin = child.stdin.take().unwrap();
        stdin.write_all(&capture.pcap()).unwrap();
        assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success());
        assert!(!child.wait().unwrap().success());
        assert_untouched(&dir, &BTreeMap::new());
    }
}

#[test]
fn piping_into_head_is_no_error() {
    let capture = sample("sim-incast-root-link.pcapng.zst");
    for format in ["text", "jsonl", "csv"] {
        let args = ["packets", &capture, "--format", format];
        let mut child = Command::new(BINARY).args(args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        assert!(BufReader::new(child.stdout.take().unwrap()).lines().next().is_some());
        assert_eq!(Output::from(child.wait_with_output().unwrap()).exits(0).stderr, "");
    }
}

#[test]
fn no_color_wins_and_pipes_are_plain() {
    let coloured = |variables: &[(&str, &str)]| {
        let run =
            |path: &str| Command::new(BINARY).args(["analyze", path]).env_clear().envs(variables.to_vec()).output().unwrap();
        Output::from(baseline().with_file(run)).exits(0).stdout.contains('\x1b')
    };
    assert!(coloured(&[("CLICOLOR_FORCE", "1")]));
    assert!(!coloured(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]));
    assert!(!coloured(&[]));
}

/// A formula, markup for HTML, SVG and Markdown, and a terminal escape. It is a valid file name.
const HOSTILE: &str = "=zq9()\"'><zq9 a=b>&|![x](zq9)\x1b]0;zq9\x07";

/// A storm and a DCBX mismatch, so that names appear in findings and charts as well as in tables.
fn storm(point: &str, neighbour: &str) -> Capture {
    let mut capture = Capture { points: vec![point.into()], ..baseline() };
    capture.put(30 * US, &lldp(mac(2), neighbour, neighbour, Some(0x08)));
    capture.put(31 * US, &lldp(mac(1), "peer", neighbour, Some(0x10)));
    for n in 0..20 {
        capture.put((1600 + 200 * n) * US, &pfc(mac(2), 3, 0xffff));
    }
    capture
}

#[track_caller]
fn assert_inert(place: &str, kind: &str, content: &str) {
    assert!(!content.contains("\x1b]") && !content.contains('\x07'), "a terminal escape in {place}");
    match kind {
        "html" => assert!(!content.contains("<zq9"), "markup in {place}"),
        "svg" | "xml" => {
            let document = roxmltree::Document::parse(content).unwrap_or_else(|error| panic!("{place}: {error}"));
            assert!(!document.descendants().any(|node| node.has_tag_name("zq9")), "markup in {place}");
        }
        "md" => {
            let live = content.replace("\\<", "").replace("\\]", "").replace("\\|", "");
            assert!(!live.contains("<zq9") && !live.contains("](zq9)") && !live.contains("|!"), "markup in {place}");
        }
        "csv" => {
            let formula =
                rows(content).into_iter().flat_map(BTreeMap::into_values).find(|cell| cell.starts_with(['=', '+', '@']));
            assert_eq!(formula, None, "in {place}");
        }
        _ => {}
    }
}

fn assert_names_stay_text(capture: &str, flags: &[&str]) {
    let out = tempdir().unwrap();
    let (report, junit) = (text(out.path().join("report")), text(out.path().join("junit.xml")));
    let commands: [(&[&str], &str); 3] = [
        (&["analyze", "--out", &report], "text"),
        (&["verify", "--profile", "nvidia", "--junit", &junit], "text"),
        (&["analyze", "--json"], "json"),
    ];
    let without_names: [(&[&str], &str); 3] =
        [(&["topology"], "toml"), (&["packets"], "text"), (&["packets", "--format", "csv"], "csv")];
    for (args, kind) in commands.iter().chain(if flags.is_empty() { &without_names[..] } else { &[] }) {
        // Forced colour keeps the product's own escapes, so nothing is stripped on the way out.
        let run =
            Command::new(BINARY).args(*args).arg(capture).args(flags).env_remove("NO_COLOR").env("CLICOLOR_FORCE", "1").output();
        let output = Output::from(run.unwrap()).exits(i32::from(args[0] == "verify"));
        assert_inert(&format!("{args:?}"), kind, &output.stdout);
        assert_inert(&format!("the warnings of {args:?}"), "text", &output.stderr);
    }
    assert_says(&read(&report, "report.html"), &["zq9"]);
    for (path, bytes) in tree(&out) {
        if let Some(kind) = path.extension().and_then(|kind| kind.to_str()).filter(|kind| *kind != "parquet") {
            assert_inert(&text(&path), kind, &String::from_utf8(bytes).unwrap());
        }
    }
}

#[test]
fn interface_names_stay_text() {
    storm(HOSTILE, "leaf").with_file(|path| assert_names_stay_text(path, &[]));
}

#[test]
fn lldp_names_stay_text() {
    storm("tap", HOSTILE).with_file(|path| assert_names_stay_text(path, &[]));
}

#[test]
fn file_names_stay_text() {
    let dir = tempdir().unwrap();
    // The stray bytes at the end bring the name into a warning.
    save(&dir, &format!("{HOSTILE}.pcap"), [storm("tap", "leaf").pcap(), vec![1; 5]].concat());
    assert_names_stay_text(&text(&dir), &[]);
    assert_inert("an error", "text", &rocescope(&["analyze", HOSTILE]).exits(2).stderr);
}

#[test]
fn inventory_names_stay_text() {
    let (dir, cell) = (tempdir().unwrap(), HOSTILE.replace('"', "\"\""));
    let hosts = save(&dir, "hosts.csv", format!("address,host,job\n10.0.0.1,\"{cell}\",\"{cell}\"\n10.0.0.2,\"{cell}2\",x\n"));
    storm("tap", "leaf").with_file(|path| assert_names_stay_text(path, &["--hosts", &hosts]));
}

#[test]
fn packets_come_in_four_formats() {
    let dir = tempdir().unwrap();
    let link = baseline().save(&dir, "link.pcap");
    let print = |format| rocescope(&["packets", &link, "--format", format]).exits(0).stdout;
    let (table, lines) = (rows(&print("csv")), print("jsonl"));
    assert_eq!([table.len(), lines.lines().count()], [FRAMES as usize; 2]);
    for (row, line) in table.iter().zip(lines.lines()) {
        let object: Value = serde_json::from_str(line).unwrap();
        for name in ["frame", "time_ns", "length", "opcode", "dst_qpn", "psn"] {
            assert_eq!(row[name], object[name].int().to_string(), "{name}");
        }
    }
    assert_eq!(print("text").lines().filter(|line| line.contains("WRITE_FIRST")).count(), ROUNDS as usize);
    let parquet = text(dir.path().join("packets.parquet"));
    rocescope(&["packets", &link, "--format", "parquet", "--out", &parquet]).exits(0);
    assert!(std::fs::read(parquet).unwrap().ends_with(b"PAR1"));
}

#[test]
fn a_table_of_several_batches_has_each_row_once_and_the_roll_ups_add_up() {
    const FLOWS: u16 = 17_000;
    let (dir, mut capture) = (tempdir().unwrap(), Capture::new(100));
    for nth in 0..FLOWS {
        capture.put(u64::from(nth) * US, &Qp::nth(1 + (nth % 2) as u8, 3, nth / 2).write_only(0, 100));
    }
    let out = text(dir.path().join("out"));
    rocescope(&["analyze", &capture.save(&dir, "link.pcapng"), "--out", &out]).exits(0);
    let table = |name: &str| std::fs::read_to_string(format!("{out}/tables/{name}.csv")).unwrap();
    assert!(table("flows").lines().skip(1).map(|row| row.split(',').next().unwrap().parse::<u16>().unwrap()).eq(1..=FLOWS));
    let pairs = table("host_pairs");
    assert_eq!(pairs.lines().skip(1).filter(|row| row.contains(",8500,850000,8500,")).count(), 2, "{pairs}");
    assert!(table("classes").contains(",17000,1700000,17000,"));
}
