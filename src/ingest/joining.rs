//! Decides which files show one link: a rotated series, or the two directions of a tap.

use super::preview::{End, Preview};
use super::{CaptureFile, Group};
use crate::base::frame::FileId;
use crate::base::order::Order;
use crate::base::time::{Nanos, Window};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// Time stamps step back by up to this across the seam between two rotated files.
const SEAM: Nanos = Nanos::micros(100);

/// Files that follow each other in time.
struct Strand {
    files: Vec<usize>,
    window: Window,
    directions: BTreeSet<(End, End)>,
}

/// The file name without the endings of captures and compressors.
fn stem(name: &str) -> &str {
    let mut stem = Path::new(name).file_name().and_then(|name| name.to_str()).unwrap_or(name);
    while let Some((rest, ending)) = stem.rsplit_once('.').filter(|(rest, _)| !rest.is_empty()) {
        let ending = ending.trim_end_matches(|c: char| c.is_ascii_digit());
        if !["pcap", "pcapng", "cap", "dmp", "gz", "zst", "lz", "xz"].contains(&ending) {
            break;
        }
        stem = rest;
    }
    stem
}

/// What the files of a rotated series share: their folder, and their name but for its numbers.
fn series(name: &str) -> (Option<&Path>, String) {
    (Path::new(name).parent(), stem(name).replace(|c: char| c.is_ascii_digit(), ""))
}

fn link(&(a, b): &(End, End)) -> (End, End) {
    (a.min(b), a.max(b))
}

fn names(preview: &Preview) -> impl Iterator<Item = &Option<String>> {
    preview.interfaces.iter().map(|interface| &interface.name)
}

impl Strand {
    fn continues_with(&self, files: &[CaptureFile], next: &CaptureFile, window: Window) -> bool {
        let last = &files[self.files[self.files.len() - 1]];
        let slack = SEAM.min(self.window.len().min(window.len()) / 4);
        if window.start < self.window.end - slack {
            return false;
        }
        let (before, after) = (&last.preview, &next.preview);
        let same_link =
            after.directions.iter().any(|&(a, b)| self.directions.contains(&(a, b)) || self.directions.contains(&(b, a)));
        let same_mirror = !before.sessions.is_disjoint(&after.sessions);
        let silent = self.directions.is_empty() || after.directions.is_empty();
        next.point.is_some()
            || names(before).eq(names(after))
                && (same_link || same_mirror || silent && series(&last.input.name) == series(&next.input.name))
    }

    fn is_reverse_of(&self, other: &Self) -> bool {
        // Two uplinks of a bridged fabric also carry some flow and its ACKs.
        let answered = self.directions.iter().filter(|&&(a, b)| other.directions.contains(&(b, a))).count();
        self.window.widened(self.window.len().max(other.window.len())).touches(other.window)
            && self.directions.is_disjoint(&other.directions)
            && answered > 0
            && answered * 4 >= self.directions.len().min(other.directions.len()) * 3
    }
}

/// Sets of files that may belong together. Only those are read to their end.
fn families(files: &[CaptureFile], separate: bool) -> Vec<Vec<usize>> {
    let mut sets = petgraph::unionfind::UnionFind::<usize>::new(files.len());
    let (mut by_point, mut by_link, mut by_session) = (FxHashMap::default(), FxHashMap::default(), FxHashMap::default());
    let quiet: BTreeSet<_> =
        files.iter().filter(|file| file.preview.directions.is_empty()).map(|file| series(&file.input.name)).collect();
    let mut by_series = FxHashMap::default();
    for (at, file) in files.iter().enumerate() {
        if let Some(point) = &file.point {
            sets.union(at, *by_point.entry(point).or_insert(at));
        } else if !separate {
            for direction in &file.preview.directions {
                sets.union(at, *by_link.entry(link(direction)).or_insert(at));
            }
            for session in &file.preview.sessions {
                sets.union(at, *by_session.entry(session).or_insert(at));
            }
            if let Some(series) = quiet.get(&series(&file.input.name)) {
                sets.union(at, *by_series.entry(series).or_insert(at));
            }
        }
    }
    let mut families: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    (0..files.len()).for_each(|at| families.entry(sets.find(at)).or_default().push(at));
    families.into_values().collect()
}

fn strands(files: &[CaptureFile], family: &[usize]) -> Vec<Strand> {
    let window = |file: &CaptureFile| {
        let first = file.preview.first.unwrap_or(Nanos::LATEST);
        let last = if family.len() > 1 { file.preview.last(&file.input) } else { None };
        Window::new(first, last.unwrap_or(Nanos::LATEST).max(first))
    };
    let mut timed: Vec<(Window, usize)> = family.par_iter().map(|at| (window(&files[*at]), *at)).collect();
    timed.sort_unstable();
    let mut strands: Vec<Strand> = Vec::new();
    for (window, at) in timed {
        let file = &files[at];
        let directions = &file.preview.directions;
        // Of several strands that it could continue, a file takes the one most like it.
        let likeness = |strand: &&mut Strand| {
            let same_series = series(&files[strand.files[0]].input.name) == series(&file.input.name);
            (!strand.directions.is_disjoint(directions), same_series, strand.window.end)
        };
        match strands.iter_mut().filter(|strand| strand.continues_with(files, file, window)).max_by_key(likeness) {
            Some(strand) => {
                strand.files.push(at);
                strand.window = strand.window.hull(window);
                strand.directions.extend(directions);
            }
            None => strands.push(Strand { files: vec![at], window, directions: directions.clone() }),
        }
    }
    strands
}

fn group(files: &[CaptureFile], strands: &[Strand]) -> Group {
    let first = &files[strands[0].files[0]];
    let stems: BTreeSet<&str> = strands.iter().map(|strand| stem(&files[strand.files[0]].input.name)).collect();
    Group {
        name: first.point.clone().unwrap_or_else(|| stems.into_iter().collect::<Vec<_>>().join("+")),
        named_by_user: first.point.is_some(),
        strands: strands.iter().map(|strand| strand.files.iter().map(|at| FileId(*at as u32)).collect()).collect(),
    }
}

pub(super) fn groups(files: &[CaptureFile], separate: bool) -> Vec<Group> {
    let mut groups = Vec::new();
    for family in families(files, separate) {
        let mut strands = strands(files, &family);
        if files[family[0]].point.is_some() {
            groups.push(group(files, &strands));
            continue;
        }
        let single = |strand: &Strand| {
            let preview = &files[strand.files[0]].preview;
            preview.interfaces.len() == 1 && preview.sessions.is_empty()
        };
        while !strands.is_empty() {
            let mut joined = vec![strands.remove(0)];
            let reverse = strands.iter().position(|other| single(other) && single(&joined[0]) && joined[0].is_reverse_of(other));
            joined.extend(reverse.map(|at| strands.remove(at)));
            groups.push(group(files, &joined));
        }
    }
    groups.order_by(|group| group.strands[0][0]);
    groups
}
