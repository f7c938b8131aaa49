//! An output folder. Its manifest lists what rocescope wrote there, with checksums.

use super::unfinished::shield;
use crate::base::text;
use anyhow::{Context, Result, bail};
use rayon::prelude::*;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Component, Path, PathBuf};

const MANIFEST: &str = ".rocescope";
const STAGING: &str = ".rocescope-";
const HEADING: &str = "# Files that rocescope wrote here, and may replace while their CRC-32 is unchanged.";

type Staged = BufWriter<Summed<File>>;
type Writer<'a> = Box<dyn Fn(&mut [Staged]) -> Result<()> + Send + Sync + 'a>;

/// One file, or two that are written in one go.
pub struct Entry<'a> {
    names: Vec<String>,
    write: Writer<'a>,
}

impl<'a> Entry<'a> {
    pub fn new(name: impl Into<String>, write: impl Fn(&mut dyn Write) -> Result<()> + Send + Sync + 'a) -> Self {
        Self { names: vec![name.into()], write: Box::new(move |files| write(&mut files[0])) }
    }

    pub fn pair(names: [String; 2], write: impl Fn([&mut (dyn Write + Send); 2]) -> Result<()> + Send + Sync + 'a) -> Self {
        let write = move |files: &mut [Staged]| write(files.get_disjoint_mut([0, 1])?.map(|file| file as _));
        Self { names: names.into(), write: Box::new(write) }
    }

    pub fn text(name: impl Into<String>, text: impl Fn() -> Result<String> + Send + Sync + 'a) -> Self {
        Self::new(name, move |out| Ok(out.write_all(text()?.as_bytes())?))
    }
}

struct Summed<W>(W, crc32fast::Hasher);

impl<W: Write> Write for Summed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.0.write(bytes)?;
        self.1.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn checksum(path: &Path) -> io::Result<u32> {
    let mut sum = Summed(io::sink(), crc32fast::Hasher::new());
    io::copy(&mut File::open(path)?, &mut sum)?;
    Ok(sum.1.finalize())
}

fn manifest<'a>(files: impl Iterator<Item = &'a (String, u32)>) -> String {
    let lines = files.map(|(name, sum)| format!("{sum:08x} {name}"));
    [HEADING.into()].into_iter().chain(lines).collect::<Vec<_>>().join("\n") + "\n"
}

pub struct Folder {
    path: PathBuf,
}

impl Folder {
    /// Fails early, before a long analysis, if `names` could not be written.
    pub fn open(path: &Path, names: &[&str]) -> Result<Self> {
        if path.as_os_str() == "-" {
            bail!("-: a folder cannot go to standard output; name one, or use --json");
        }
        if path.is_symlink() && !path.exists() {
            bail!("{}: this is a link to something that does not exist; make that folder first", text::path(path));
        }
        if path.exists() && !path.is_dir() {
            bail!("{}: this is a file; name a folder", text::path(path));
        }
        Turn::take(path, names.iter().copied())?;
        Ok(Self { path: path.into() })
    }

    /// Writes all entries side by side, and moves them into place only when all are whole.
    pub fn write(&self, entries: &[Entry<'_>]) -> Result<()> {
        let is_new = !self.path.exists();
        fs::create_dir_all(&self.path).with_context(|| text::path(&self.path))?;
        let turn = Turn::take(&self.path, entries.iter().flat_map(|entry| &entry.names).map(String::as_str))?;
        turn.clear_leftovers();
        turn.publish(entries).inspect_err(|_| {
            if is_new {
                let _ = fs::remove_dir(&self.path);
            }
        })
    }
}

/// One run's turn at a folder. Another run waits until it is dropped.
struct Turn<'a> {
    path: &'a Path,
    /// `None` on a file system without locks.
    lock: Option<File>,
    /// The files of an earlier run that are still as it left them, with their checksums.
    ours: BTreeSet<(String, u32)>,
    has_manifest: bool,
}

impl<'a> Turn<'a> {
    fn take<'n>(path: &'a Path, names: impl Iterator<Item = &'n str>) -> Result<Self> {
        let lock = File::open(path).ok().filter(|folder| folder.lock().is_ok());
        let manifest = fs::read_to_string(path.join(MANIFEST)).unwrap_or_default();
        let listed = manifest
            .lines()
            .filter_map(|line| line.split_once(' '))
            .filter_map(|(sum, name)| Some((name.to_string(), u32::from_str_radix(sum, 16).ok()?)));
        let unchanged = |(name, sum): &(String, u32)| {
            Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
                && path.join(name).is_file()
                && checksum(&path.join(name)).is_ok_and(|found| found == *sum)
        };
        let turn = Self { path, lock, ours: listed.filter(unchanged).collect(), has_manifest: manifest.starts_with(HEADING) };
        names.chain([MANIFEST]).try_for_each(|name| turn.check(name))?;
        Ok(turn)
    }

    /// Removes the staging folders of killed runs. The lock shows that no live run has one.
    fn clear_leftovers(&self) {
        let entries = self.lock.iter().filter_map(|_| self.path.read_dir().ok()).flatten().flatten();
        for entry in entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(STAGING.as_bytes())) {
            let is_staged = |file: io::Result<fs::DirEntry>| {
                file.is_ok_and(|file| file.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit))
            };
            if entry.path().read_dir().is_ok_and(|mut files| files.all(is_staged)) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }

    fn check(&self, name: &str) -> Result<()> {
        let is_ours = if name == MANIFEST { self.has_manifest } else { self.ours.iter().any(|(ours, _)| ours == name) };
        let path = self.path.join(name);
        let blocked =
            path.ancestors().skip(1).take_while(|folder| *folder != self.path).find(|folder| folder.exists() && !folder.is_dir());
        if let Some(foreign) = blocked.or(Some(path.as_path()).filter(|path| path.symlink_metadata().is_ok() && !is_ours)) {
            bail!(
                "{}: exists, and rocescope did not write it or it was changed since; name another folder, or remove it",
                text::path(foreign)
            );
        }
        Ok(())
    }

    /// Writes an entry's files under the numbers from `first` on, and returns their checksums.
    fn stage(&self, staging: &Path, first: usize, entry: &Entry<'_>) -> Result<Vec<u32>> {
        let create = |(at, name): (usize, &String)| {
            let file = {
                let _shield = shield();
                File::create(staging.join(at.to_string()))?
            };
            if let Ok(replaced) = self.path.join(name).metadata() {
                file.set_permissions(replaced.permissions())?;
            }
            Ok(BufWriter::with_capacity(1 << 16, Summed(file, crc32fast::Hasher::new())))
        };
        let mut files: Vec<Staged> = (first..).zip(&entry.names).map(create).collect::<Result<_>>()?;
        (entry.write)(&mut files)?;
        files.into_iter().map(|file| Ok(file.into_inner().map_err(io::IntoInnerError::into_error)?.1.finalize())).collect()
    }

    fn publish(&self, entries: &[Entry<'_>]) -> Result<()> {
        let mut unfinished = shield();
        let staging = tempfile::Builder::new().prefix(STAGING).tempdir_in(self.path).with_context(|| text::path(self.path))?;
        unfinished.push(staging.path().into());
        drop(unfinished);
        let stage = |first: usize, entry: &Entry<'_>| {
            let paths = || entry.names.iter().map(|name| text::path(&self.path.join(name))).collect::<Vec<_>>().join(" and ");
            self.stage(staging.path(), first, entry).with_context(paths)
        };
        let numbered = entries.iter().scan(0, |next, entry| Some((std::mem::replace(next, *next + entry.names.len()), entry)));
        // Entries are taken one by one, so that the largest, which come first, start first.
        let mut sums: Vec<(usize, Vec<u32>)> =
            numbered.par_bridge().map(|(first, entry)| Ok((first, stage(first, entry)?))).collect::<Result<_>>()?;
        sums.sort_unstable();
        let names = || entries.iter().flat_map(|entry| &entry.names).map(String::as_str);
        let written: Vec<(String, u32)> = names().map(String::from).zip(sums.into_iter().flat_map(|(_, sums)| sums)).collect();
        // While files move, the manifest lists the old and the new, so that a run killed halfway leaves only known ones.
        let (during, after) = (written.len(), written.len() + 1);
        stage(during, &Entry::text(MANIFEST, || Ok(manifest(self.ours.iter().chain(&written)))))?;
        stage(after, &Entry::text(MANIFEST, || Ok(manifest(written.iter()))))?;

        let _shield = shield();
        let folders: BTreeSet<&Path> = names().filter_map(|name| Path::new(name).parent()).collect();
        folders
            .iter()
            .try_for_each(|folder| fs::create_dir_all(self.path.join(folder)))
            .with_context(|| text::path(self.path))?;
        let put_in_place = |(at, name): (usize, &str)| {
            let path = self.path.join(name);
            fs::rename(staging.path().join(at.to_string()), &path).with_context(|| text::path(&path))
        };
        put_in_place((during, MANIFEST))?;
        names().enumerate().try_for_each(put_in_place)?;
        for (stale, _) in self.ours.iter().filter(|(ours, _)| names().all(|name| name != ours)) {
            let _ = fs::remove_file(self.path.join(stale));
        }
        put_in_place((after, MANIFEST))
    }
}
