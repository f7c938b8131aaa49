//! The figures: what each one runs, and how it reads.

use crate::bench::Bench;
use crate::file::Format;
use crate::link::Workload;
use crate::measure::{Capture, Cost, alternate, median_of, output};
use crate::{Result, fabric, link, storage};
use std::fmt::Write;
use std::process::Command;

type Figure = fn(&Bench) -> Result<String>;

pub const FIGURES: &[(&str, Figure)] = &[
    ("many", |bench| bench.beside_peers(&bench.link(MANY)?)),
    ("one", |bench| bench.beside_peers(&bench.link(Workload { queue_pairs: 1, ..MANY })?)),
    ("whole", |bench| bench.beside_peers(&bench.link(Workload { packets: 400_000, snap: 9216, ..MANY })?)),
    ("wide", |bench| bench.beside_peers(&bench.link(Workload { queue_pairs: 100_000, ..MANY })?)),
    ("zstd", zstd),
    ("erspan", |bench| bench.beside_peers(&link::in_sessions(&bench.folder.join("erspan"), 32, bench.shrunk(MANY))?)),
    ("busy", busy),
    ("storage", |bench| bench.beside_peers(&storage::generate(&bench.folder.join("nfs"), bench.scaled(1_000_000))?)),
    ("packets", packets),
    ("points", points),
    ("threads", threads),
    ("overlap", overlap),
    ("topology", topology),
    ("digest", digest),
    ("digests", digests),
    ("ring", ring),
];

const MANY: Workload = Workload { packets: 5_000_000, queue_pairs: 1024, snap: 128, format: Format::Pcap };

fn zstd(bench: &Bench) -> Result<String> {
    let plain = bench.link(Workload { format: Format::Pcapng, ..MANY })?;
    let packed = Capture { path: bench.folder.join("many.pcapng.zst"), ..plain };
    output(Command::new("zstd").arg(&plain.path).arg("-o").arg(&packed.path))?;
    drop(plain);
    bench.beside_peers(&packed)
}

/// An incast among background traffic, with every link of the simulator's fabric in one file.
fn busy(bench: &Bench) -> Result<String> {
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/accuracy/Cargo.toml");
    let mut simulator = Command::new(env!("CARGO"));
    simulator.args(["run", "--quiet", "--release", "--package", "fabricsim", "--manifest-path", manifest, "--target-dir"]);
    simulator.arg(concat!(env!("CARGO_TARGET_TMPDIR"), "/../accuracy"));
    output(simulator.args(["--", "--scenario", "incast", "--seed", "1", "--view", "all", "--out"]).arg(&bench.folder))?;
    let path = bench.folder.join("incast-1-all.pcapng");
    let summary = String::from_utf8(output(Command::new("capinfos").args(["-M", "-c", "-I"]).arg(&path))?.stdout)?;
    let count = |label: &str| -> Result<u64> {
        Ok(summary.lines().find_map(|line| line.strip_prefix(label)).ok_or("capinfos gave no count")?.trim().parse()?)
    };
    let (packets, points) = (count("Number of packets:")?, count("Number of interfaces in file:")?);
    let figure = bench.beside_peers(&Capture { path, gbps: 0, packets, flows: None, points, calls: 0 })?;
    Ok(format!("{packets} packets at {points} points: {figure}"))
}

fn growth(few: &Cost, many: &Cost) -> String {
    format!(
        "{:.1} times the time ({:.3} s to {:.3} s) and {:.2} times the memory ({:.0} to {:.0} MiB)",
        many.seconds / few.seconds,
        few.seconds,
        many.seconds,
        many.peak_mib / few.peak_mib,
        few.peak_mib,
        many.peak_mib,
    )
}

fn packets(bench: &Bench) -> Result<String> {
    let (small, large) = (bench.link(MANY)?, bench.link(Workload { packets: 10 * MANY.packets, ..MANY })?);
    let (few, many) = alternate(bench.runs, || bench.analyze(&small, &[]), || bench.analyze(&large, &[]))?;
    Ok(format!("{} to {} packets, with ten times the episodes, take {}", small.packets, large.packets, growth(&few, &many)))
}

fn points(bench: &Bench) -> Result<String> {
    let (small, large) = (fabric::generate(&bench.folder.join("50"), 50)?, fabric::generate(&bench.folder.join("500"), 500)?);
    let (few, many) = alternate(bench.runs, || bench.analyze(&small, &[]), || bench.analyze(&large, &[]))?;
    let diagnosis = many.stage("diagnose")? / few.stage("diagnose")?;
    Ok(format!("50 to 500 points take {}; diagnosis takes {diagnosis:.1} times the time", growth(&few, &many)))
}

fn threads(bench: &Bench) -> Result<String> {
    let capture = bench.link(MANY)?;
    let on = |threads| bench.analyze(&capture, &["--threads", threads]);
    let (one, two) = alternate(bench.runs, || on("1"), || on("2"))?;
    let percent = |stage| Ok::<_, Box<dyn std::error::Error>>(100.0 * one.stage(stage)? / one.seconds);
    let (framing, routing, links) = (percent("framing")?, percent("routing")?, percent("links")?);
    let archives = percent("archives")?;
    // What follows reading is no pipeline, so Amdahl's law gives its serial part from the two times.
    let (after_on_one, after_on_two) = (one.seconds - one.stage("read")?, two.seconds - two.stage("read")?);
    let after_reading = 100.0 * after_on_one / one.seconds;
    let serial_after = (100.0 * (2.0 * after_on_two - after_on_one) / one.seconds).clamp(0.0, after_reading);
    Ok(format!(
        "two are {:.2} times as fast as one ({:.3} s against {:.3} s); on one, framing takes {framing:.0}%, routing {routing:.0}%, \
         the links {links:.0}%, the archives {archives:.0}% and all after reading {after_reading:.0}%, of which {serial_after:.0}% is serial, \
         so more cores leave {:.0}%",
        one.seconds / two.seconds,
        two.seconds,
        one.seconds,
        // The reader frames and then routes, while the links and the archives work on earlier rounds.
        links.max(archives).max(framing + routing) + serial_after,
    ))
}

fn overlap(bench: &Bench) -> Result<String> {
    let files = bench.scaled(1000);
    let (whole, dealt) = (bench.link(MANY)?, link::in_many_files(&bench.folder.join("dealt"), files, bench.shrunk(MANY))?);
    let as_one_point = || bench.analyze_with(&dealt, |command| command.arg(format!("--point=link={}", dealt.path.display())));
    let (one, many) = alternate(bench.runs, || bench.analyze(&whole, &[]), as_one_point)?;
    Ok(format!("{files} files side by side in one point, against one file, take {}", growth(&one, &many)))
}

fn topology(bench: &Bench) -> Result<String> {
    let capture = bench.link(Workload { packets: 100_000, ..MANY })?;
    let with_links = |links: u64| -> Result<String> {
        let (path, mut text) = (bench.folder.join(format!("{links}.toml")), String::new());
        for link in 0..links {
            let leaf = link / 32;
            writeln!(
                text,
                "[[link]]\npoint = 'p{link}'\nname = 'n{link}'\nends = [{{ node = 'leaf{leaf}' }}, {{ node = 'h{link}' }}]"
            )?;
        }
        std::fs::write(&path, text)?;
        Ok(format!("--topology={}", path.display()))
    };
    let links = bench.scaled(5_000);
    let (small, large) = (with_links(links)?, with_links(10 * links)?);
    let (few, many) = alternate(bench.runs, || bench.analyze(&capture, &[&small]), || bench.analyze(&capture, &[&large]))?;
    Ok(format!("{links} to {} described links take {}", 10 * links, growth(&few, &many)))
}

fn digest(bench: &Bench) -> Result<String> {
    let capture = bench.link(MANY)?;
    let (digest, made) = bench.digest(&capture, bench.folder.join("many.digest"))?;
    let (from, to) = (capture.path.metadata()?.len(), digest.path.metadata()?.len());
    Ok(format!(
        "{:.3}% of the capture ({to} of {from} bytes), made in {:.3} s and {:.0} MiB, analyzed in {:.3} s",
        100.0 * to as f64 / from as f64,
        made.seconds,
        made.peak_mib,
        bench.analyze(&digest, &[])?.seconds,
    ))
}

fn ring(bench: &Bench) -> Result<String> {
    let digests_of = |files: u64| -> Result<Capture> {
        let mut all =
            Capture { path: bench.folder.join(format!("ring{files}")), gbps: 0, packets: 0, flows: None, points: 1, calls: 0 };
        std::fs::create_dir(&all.path)?;
        let workload = Workload { packets: files * 5000, queue_pairs: 64, ..MANY };
        link::in_a_ring(&bench.folder.join("file.pcap"), files, workload, |nth, file| {
            let (digest, _) = bench.digest(file, bench.folder.join("digest"))?;
            (all.packets, all.flows) = (all.packets + file.packets, file.flows);
            Ok(std::fs::rename(&digest.path, all.path.join(format!("{nth}.digest")))?)
        })?;
        Ok(all)
    };
    let files = bench.scaled(100);
    let (short, long) = (digests_of(files)?, digests_of(10 * files)?);
    let (few, many) = alternate(bench.runs, || bench.analyze(&short, &[]), || bench.analyze(&long, &[]))?;
    Ok(format!("{files} to {} digests of one ring take {}", 10 * files, growth(&few, &many)))
}

/// No flow is seen twice, which is the worst case for memory: the report has a row for each.
fn digests(bench: &Bench) -> Result<String> {
    let (points, mut bytes) = (bench.scaled(1000), 0);
    let mut all = Capture { path: bench.folder.join("digests"), gbps: 0, packets: 0, flows: Some(0), points, calls: 0 };
    std::fs::create_dir(&all.path)?;
    for link in 0..points {
        let workload = Workload { packets: 200_000, queue_pairs: 1000, ..MANY };
        let capture = link::in_one_file(&bench.folder.join(format!("link{link}.pcap")), link as u16, workload)?;
        let (digest, _) = bench.digest(&capture, bench.folder.join("digest"))?;
        bytes += digest.path.metadata()?.len();
        std::fs::rename(&digest.path, all.path.join(format!("{link}.digest")))?;
        (all.packets, all.flows) = (all.packets + capture.packets, all.flows.zip(capture.flows).map(|(all, own)| all + own));
    }
    let cost = median_of((0..bench.runs).map(|_| bench.analyze(&all, &[])).collect::<Result<_>>()?);
    Ok(format!(
        "{points} digests of 1000 queue pairs, {} MB in all, take {:.1} s, {}",
        bytes / 1_000_000,
        cost.seconds,
        cost.details()?
    ))
}
