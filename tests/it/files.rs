//! Where output goes, and what earlier and parallel runs leave behind.

use crate::support::run::BINARY;
use crate::support::{analyze, rocescope, sample, sample_bytes, text};
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use tempfile::tempdir;

const CAPTURE: &str = "sim-incast.pcapng.zst";

/// Each command that writes one file, up to its `--out`, and how that file starts.
fn writers() -> [(Vec<String>, &'static [u8]); 3] {
    let command =
        |words: &str| words.split(' ').map(String::from).chain([sample(CAPTURE), "--to=50us".into(), "--out".into()]).collect();
    [
        (command("digest"), b"\x89rocescope digest"),
        (command("extract"), b"\n\r\r\n"),
        (command("packets --format csv"), b"file,frame"),
    ]
}

fn write(command: &[String], out: &str) -> Vec<u8> {
    let output = Command::new(BINARY).args(command).arg(out).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[test]
fn a_dash_is_standard_output() {
    for (command, start) in writers() {
        assert!(write(&command, "-").starts_with(start), "{command:?}");
    }
}

#[test]
fn a_symlink_stays_and_its_target_keeps_its_mode() {
    for (command, start) in writers() {
        let dir = tempdir().unwrap();
        let (link, target) = (dir.path().join("link"), dir.path().join("target"));
        symlink("target", &link).unwrap();
        write(&command, &text(&link));
        fs::set_permissions(&target, Permissions::from_mode(0o600)).unwrap();
        write(&command, &text(&link));
        assert!(link.is_symlink() && fs::read(&target).unwrap().starts_with(start));
        assert_eq!(target.metadata().unwrap().mode() & 0o777, 0o600);
    }
}

#[test]
fn a_loop_of_symlinks_is_an_error() {
    let dir = tempdir().unwrap();
    symlink("link", dir.path().join("link")).unwrap();
    let output = rocescope(&["digest", &sample(CAPTURE), "--out", &text(dir.path().join("link"))]).exits(2);
    assert!(output.stderr.contains("loop") && dir.path().join("link").is_symlink(), "{output:?}");
}

#[test]
fn a_fifo_is_written_through() {
    for (command, start) in writers() {
        let dir = tempdir().unwrap();
        let fifo = dir.path().join("fifo");
        assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
        let path = fifo.clone();
        let reader = std::thread::spawn(move || fs::read(path).unwrap());
        write(&command, &text(&fifo));
        assert!(fifo.metadata().unwrap().file_type().is_fifo());
        assert!(reader.join().unwrap().starts_with(start));
    }
}

#[test]
fn runs_into_one_folder_take_turns() {
    let dir = tempdir().unwrap();
    let start = |end: &str| {
        Command::new(BINARY)
            .args(["analyze", &sample(CAPTURE), "--to", end, "--out"])
            .arg(dir.path())
            .stdout(Stdio::null())
            .spawn()
            .unwrap()
    };
    for mut run in ["50us", "51us", "52us", "53us"].map(start) {
        assert!(run.wait().unwrap().success());
    }
    assert!(start("54us").wait().unwrap().success());
}

#[test]
fn a_killed_run_does_not_block_the_next() {
    let (old, new) = (tempdir().unwrap(), tempdir().unwrap());
    let run =
        |end: &str, dir: &tempfile::TempDir| rocescope(&["analyze", &sample(CAPTURE), "--to", end, "--out", &text(dir)]).exits(0);
    run("50us", &old);
    run("90us", &new);
    // This is the state halfway through moving files: both runs listed, one file moved, the rest still staged.
    let both = [&old, &new].map(|dir| fs::read(dir.path().join(".rocescope")).unwrap()).concat();
    fs::write(old.path().join(".rocescope"), both).unwrap();
    fs::copy(new.path().join("report.json"), old.path().join("report.json")).unwrap();
    let staging = old.path().join(".rocescope-a1b2c3");
    fs::create_dir(&staging).unwrap();
    fs::write(staging.join("0"), "half").unwrap();
    fs::set_permissions(old.path().join("report.html"), Permissions::from_mode(0o600)).unwrap();
    run("70us", &old);
    assert!(!staging.exists());
    assert_eq!(old.path().join("report.html").metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn a_closed_subfolder_is_a_warning() {
    let dir = tempdir().unwrap();
    let (captures, binary) = (dir.path().join("captures"), dir.path().join("rocescope"));
    let closed = captures.join("lost+found");
    fs::create_dir_all(&closed).unwrap();
    fs::copy(sample(CAPTURE), captures.join(CAPTURE)).unwrap();
    fs::set_permissions(&closed, Permissions::from_mode(0o000)).unwrap();
    let mut command = Command::new(BINARY);
    // Root reads every folder, so it runs a copy as nobody.
    if dir.path().metadata().unwrap().uid() == 0 {
        assert!(Command::new("cp").arg(BINARY).arg(&binary).status().unwrap().success());
        fs::set_permissions(dir.path(), Permissions::from_mode(0o755)).unwrap();
        command = Command::new(&binary);
        command.uid(65_534);
    }
    let output = crate::support::Output::from(command.args(["analyze", "--to", "50us"]).arg(&captures).output().unwrap());
    fs::set_permissions(&closed, Permissions::from_mode(0o700)).unwrap();
    assert!(output.exits(0).stderr.contains("lost+found: Permission denied"));
}

#[test]
fn a_digest_that_expands_too_far_is_refused() {
    let dir = tempdir().unwrap();
    let zeros = zstd::encode_all(std::io::Read::take(std::io::repeat(0), 300 << 20), 1).unwrap();
    let path = dir.path().join("huge.digest");
    fs::write(&path, [&b"\x89rocescope digest\n\x02\0\0\0"[..], &zeros].concat()).unwrap();
    assert!(rocescope(&["analyze", &text(&path)]).exits(2).stderr.contains("expands to more than 256 MiB"));
}

#[test]
fn the_frames_of_a_digest_count_together_towards_its_limit() {
    let dir = tempdir().unwrap();
    // An empty MessagePack map, and then bytes that its reader never gets to.
    let frame =
        zstd::encode_all(std::io::Read::chain(&[0x80][..], std::io::Read::take(std::io::repeat(0), 150 << 20)), 1).unwrap();
    let path = dir.path().join("huge.digest");
    fs::write(&path, [&b"\x89rocescope digest\n\x02\0\0\0"[..], &frame, &frame].concat()).unwrap();
    assert!(rocescope(&["analyze", &text(&path)]).exits(2).stderr.contains("expands to more than 256 MiB"));
}

#[test]
fn zstd_with_a_long_window_opens() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("long.pcapng.zst");
    let mut encoder = zstd::Encoder::new(fs::File::create(&path).unwrap(), 1).unwrap();
    encoder.window_log(28).unwrap();
    encoder.write_all(&sample_bytes(CAPTURE)).unwrap();
    encoder.finish().unwrap();
    assert_eq!(analyze(&[&text(&path), "--to=50us"])["flows"], analyze(&[&sample(CAPTURE), "--to=50us"])["flows"]);
}

#[test]
fn a_report_folder_is_not_standard_output() {
    assert!(rocescope(&["analyze", &sample(CAPTURE), "--out", "-"]).exits(2).stderr.contains("--json"));
}
