//! Lists the files of a folder and of its subfolders, in the order in which they are read.

use std::cmp::{Ordering, Reverse};
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Error, Result};
use weir_storage::Storage;
use weir_writer::Term;

use crate::error::{bail_usage, unreadable};
use crate::record::dead_letter::LETTERS_SUFFIX;
use crate::setting;
use crate::source::files::file_name::{counter, split_rotation};
use crate::stream::file_system::{self, is_folder};

/// The run's own table and dead-letter folders, which are skipped even inside an input folder.
#[derive(Clone, Default)]
pub(crate) struct OwnFolders {
    pub(crate) table: Option<PathBuf>,
    pub(crate) letters: Option<PathBuf>,
}

impl OwnFolders {
    pub(crate) fn of(table: &Storage, letters: Option<&Storage>) -> Self {
        let folder = |it: &Storage| it.location().replacen("s3a://", "s3://", 1).into();
        Self { table: Some(folder(table)), letters: letters.map(folder) }
    }
}

/// Lists the files in and below `folder`, except hidden ones and markers such as `_SUCCESS`. The
/// first error in listing a subfolder is stored in `nested_fault`.
pub(crate) fn files_of(
    folder: &Path,
    own: &OwnFolders,
    nested_fault: &mut Option<Error>,
) -> Result<Vec<PathBuf>> {
    let name = folder.to_string_lossy();
    let canonical = |path: &Option<PathBuf>| file_system::canonical(path.as_ref()?).ok();
    let (table, letters) = (canonical(&own.table), canonical(&own.letters));
    let root = file_system::canonical(folder).map_err(|error| unreadable(&name, error))?;
    if is_folder(&folder.join(".hoodie")) {
        bail_usage!(
            "{name} is a Hudi table, whose files also hold replaced and deleted rows. \
                 Export it with ",
            Term::Export(name.to_string()),
            ", and load that."
        );
    } else if is_of_a_table(folder) {
        bail_usage!(
            "{name} belongs to a Hudi or Delta table, whose files also hold replaced and \
                 deleted rows. Export the table's rows, and load those."
        );
    } else if Some(&root) == table.as_ref() {
        bail_usage!("{name} is both the table and an input. Give the table a folder of its own.");
    } else if Some(&root) == letters.as_ref() {
        bail_usage!(
            "{name} is both an input and the folder for dead letters, so every run would \
                 read the rejects of the last. Give ",
            setting::DEAD_LETTERS,
            " another folder."
        );
    }
    let left_out = table.into_iter().chain(letters).collect();
    let mut walk = Walk { files: Vec::new(), left_out, nested_fault };
    walk.enter(folder, root, false)?;
    Ok(walk.files)
}

fn is_of_a_table(folder: &Path) -> bool {
    let marks = [".hoodie", ".hoodie_partition_metadata", "_delta_log"];
    marks.iter().any(|mark| file_system::exists(&folder.join(mark)))
}

struct Walk<'a> {
    files: Vec<PathBuf>,
    /// The canonical paths to skip: the run's own table and dead letters, and the folders that the
    /// walk is inside, to which a symlink could lead back.
    left_out: HashSet<PathBuf>,
    nested_fault: &'a mut Option<Error>,
}

impl Walk<'_> {
    fn enter(&mut self, folder: &Path, canonical: PathBuf, is_nested: bool) -> Result<()> {
        let failed = |error| unreadable(&folder.to_string_lossy(), error);
        let mut paths = file_system::children(folder).map_err(failed)?;
        paths.retain(|path| match name_of(path) {
            // A Hive-style folder is kept, since a column's name may start with an underscore.
            name @ [b'_', ..] => name.contains(&b'=') && is_folder(path),
            name => !name.starts_with(b"."),
        });
        sort(&mut paths);
        self.left_out.insert(canonical.clone());
        for path in paths {
            if is_folder(&path) {
                let inner = file_system::canonical(&path).map_err(failed)?;
                if is_of_a_table(&path) || self.left_out.contains(&inner) {
                    tracing::debug!("{} is a table's or the dead letters' folder", path.display());
                } else if let Err(fault) = self.enter(&path, inner, true) {
                    self.nested_fault.get_or_insert(fault);
                }
            } else if !(is_nested && holds_letters(&path)) {
                self.files.push(path);
            }
        }
        self.left_out.remove(&canonical);
        Ok(())
    }
}

/// Returns whether `path` names a dead-letter file. Those are skipped in subfolders of an input.
fn holds_letters(path: &Path) -> bool {
    memchr::memmem::find(name_of(path), LETTERS_SUFFIX.as_bytes()).is_some()
}

fn name_of(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_encoded_bytes()
}

/// Returns `paths` in their order, except that a log and its rotations are sorted oldest first. A
/// shell pattern such as `app.jsonl*` lists the newest first.
pub(crate) fn with_rotations_first(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut places_by_log = HashMap::<_, Vec<_>>::new();
    for (place, path) in paths.iter().enumerate() {
        let rotation = path.file_name().and_then(|name| name.to_str()).and_then(split_rotation);
        let log = rotation.map_or(path.clone(), |(log, _)| path.with_file_name(log));
        places_by_log.entry(log).or_default().push(place);
    }
    for (log, places) in places_by_log {
        let mut files: Vec<_> = places.iter().map(|place| paths[*place].clone()).collect();
        if files.contains(&log) {
            sort(&mut files);
            places.into_iter().zip(files).for_each(|(place, file)| paths[place] = file);
        }
    }
    paths
}

/// Sorts by name. A log's rotations come before the log, the oldest first.
pub(crate) fn sort(paths: &mut [PathBuf]) {
    let names: HashSet<_> = paths.iter().map(|path| name_of(path).to_vec()).collect();
    paths.sort_by_cached_key(|path| {
        let rotation = path.file_name().and_then(|name| name.to_str()).and_then(split_rotation);
        let name = NaturalOrder(name_of(path).to_vec());
        match rotation {
            // A higher counter is older, but a higher date is newer.
            Some((base, suffix)) => {
                let counter = counter(suffix);
                // Without the log itself, the counters may just number a series, so modification
                // times decide.
                let has_no_log = counter.is_some() && !names.contains(base.as_bytes());
                let modified = has_no_log.then(|| file_system::info(path).ok()?.modified);
                let age = counter.filter(|_| !has_no_log);
                (NaturalOrder(base.into()), false, modified, Reverse(age), name)
            }
            None => (name, true, None, Reverse(None), NaturalOrder(Vec::new())),
        }
    });
}

/// Orders names by their bytes, but a run of digits by its value: `part-9` is before `part-10`.
#[derive(PartialEq, Eq)]
struct NaturalOrder(Vec<u8>);

impl NaturalOrder {
    /// Splits the name into numbers and single other bytes, as keys that sort in natural order.
    fn pieces(&self) -> impl Iterator<Item = (u8, usize, &[u8])> {
        let pieces = self.0.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
        pieces.map(|piece| match piece[0] {
            b'0'..=b'9' => {
                let digits = &piece[piece.iter().take_while(|digit| **digit == b'0').count()..];
                (b'0', digits.len(), digits)
            }
            other => (other, 0, piece),
        })
    }
}

impl Ord for NaturalOrder {
    fn cmp(&self, other: &Self) -> Ordering {
        self.pieces().cmp(other.pieces()).then_with(|| self.0.cmp(&other.0))
    }
}

impl PartialOrd for NaturalOrder {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
