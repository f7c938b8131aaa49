//! From a list of files to packets at named capture points, in order and on all cores.

mod joining;
mod preview;
mod reader;
mod strand;
mod taps;

pub use reader::{Arrival, Reader, Round};
pub use taps::{Tap, Taps};

use crate::base::frame::FileId;
use crate::base::limits::FILES;
use crate::base::order::Order;
use crate::base::text;
use crate::base::time::Nanos;
use crate::capture::{Content, Input};
use anyhow::{Context, Result, bail};
use preview::Preview;
use rayon::prelude::*;
use std::path::{Path, PathBuf};
use std::sync::{Arc, atomic::AtomicU64};

/// A path from the command line, and the point that the user put it in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Argument {
    pub path: PathBuf,
    pub point: Option<String>,
}

pub struct CaptureFile {
    pub input: Input,
    point: Option<String>,
    preview: Preview,
}

/// Files that show the same link or links.
pub struct Group {
    /// Names its points where the file does not.
    pub name: String,
    /// Whether the user gave that name, which then holds for all its interfaces.
    named_by_user: bool,
    /// Files within a strand follow each other in time; strands run side by side.
    strands: Vec<Vec<FileId>>,
}

pub struct Plan {
    pub files: Vec<CaptureFile>,
    pub groups: Vec<Group>,
    pub digests: Vec<Input>,
    pub warnings: Vec<String>,
}

fn files_in(
    folder: &Path,
    point: Option<&String>,
    out: &mut Vec<(Argument, bool)>,
    failures: &mut Vec<anyhow::Error>,
) -> Result<()> {
    for entry in folder.read_dir().with_context(|| text::path(folder))? {
        let entry = entry.with_context(|| text::path(folder))?;
        let path = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            // A subfolder such as lost+found is closed to most users.
            if let Err(error) = files_in(&path, point, out, failures) {
                failures.push(error);
            }
        } else if path.is_file() {
            out.push((Argument { path, point: point.cloned() }, true));
        }
        if out.len() > FILES {
            bail!("{}: more than {FILES} files, which is the limit of one run", text::path(folder));
        }
    }
    Ok(())
}

impl Plan {
    /// Opens every argument. With `separate`, only the user joins files into one point.
    pub fn open(arguments: &[Argument], separate: bool, progress: &Arc<AtomicU64>) -> Result<Self> {
        let (mut paths, mut failures) = (Vec::new(), Vec::new());
        for argument in arguments {
            if argument.path.is_dir() {
                files_in(&argument.path, argument.point.as_ref(), &mut paths, &mut failures)?;
            } else {
                paths.push((argument.clone(), false));
            }
        }
        // The order of the arguments must not show in the result, nor a file count twice.
        paths.order_with(|(a, _), (b, _)| (&a.path, &b.point).cmp(&(&b.path, &a.point)));
        let mut seen = rustc_hash::FxHashSet::default();
        paths.retain(|(argument, _)| seen.insert(argument.path.canonicalize().unwrap_or_else(|_| argument.path.clone())));
        let open = |(argument, _): &(Argument, bool)| match Input::open(&argument.path, progress)? {
            input if input.content == Content::Json => bail!("{}: this is JSON text, not a pcap or pcapng capture", input.name),
            input => Ok(input),
        };
        let opened: Vec<_> = paths.par_iter().map(open).collect();
        failures.order_by(anyhow::Error::to_string);
        let mut inputs = Vec::new();
        for ((argument, in_folder), input) in paths.into_iter().zip(opened) {
            match input {
                Ok(input) => inputs.push((input, argument.point)),
                // A mistyped name must not pass for a complete run. An empty file is what a ring leaves.
                Err(error) if !in_folder && !argument.path.metadata().is_ok_and(|file| file.len() == 0) => return Err(error),
                Err(error) => failures.push(error),
            }
        }
        if inputs.is_empty() {
            let folders = text::some_of(arguments.iter().map(|argument| text::path(&argument.path)), 3);
            return Err(failures.into_iter().next().unwrap_or_else(|| anyhow::anyhow!("{folders}: there is no file in it")));
        }
        let mut plan = Self::of(inputs, separate);
        plan.warnings.extend(failures.iter().map(|error| format!("skipped {error:#}")));
        Ok(plan)
    }

    pub fn of(inputs: Vec<(Input, Option<String>)>, separate: bool) -> Self {
        let (digests, captures): (Vec<_>, Vec<_>) = inputs.into_iter().partition(|(input, _)| input.content == Content::Digest);
        let files: Vec<CaptureFile> =
            captures.into_par_iter().map(|(input, point)| CaptureFile { preview: Preview::of(&input), input, point }).collect();
        let groups = joining::groups(&files, separate);
        Self { files, groups, digests: digests.into_iter().map(|(input, _)| input).collect(), warnings: Vec::new() }
    }

    /// The time of the first packet, as far as the files' beginnings show it.
    pub fn start(&self) -> Option<Nanos> {
        self.files.iter().filter_map(|file| file.preview.first).min()
    }

    /// Bytes to read; unknown with a pipe.
    pub fn stored_len(&self) -> Option<u64> {
        self.files.iter().map(|file| file.input.stored_len()).sum()
    }

    pub fn stored_len_of(&self, group: &Group) -> Option<u64> {
        group.strands.iter().flatten().map(|file| self.files[file.0 as usize].input.stored_len()).sum()
    }

    /// How much of the run a group is: by its bytes, or an equal part where a pipe hides those.
    pub fn share_of(&self, group: &Group) -> f64 {
        let by_bytes =
            self.stored_len_of(group).zip(self.stored_len()).and_then(|(own, all)| crate::base::ratio(own as f64, all as f64));
        by_bytes.unwrap_or(1.0 / self.groups.len() as f64)
    }
}
