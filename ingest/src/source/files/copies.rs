//! Files that repeat another file which still exists.
//!
//! That is what a move between disks or a compression looks like until it deletes the original. So
//! such a file is held back, and it is an error only if both stay.

use std::collections::HashMap;
use std::fs;
use std::io::{self, BufRead};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::error::bail_input;
use crate::setting;
use crate::source::files::input::InputFile;
use crate::source::files::position::LoadedPart;
use crate::stream::content::content_of;
use crate::stream::fingerprint::{Fingerprint, HEAD_BYTES_MAX, buffered};

/// How long a copy may stay unchanged beside its original.
const MOVE_TIME_MAX: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A file that is not loaded, because its rows are those of another.
#[derive(Clone, Debug)]
pub(crate) struct HeldCopy {
    pub(crate) name: Arc<str>,
    path: PathBuf,
    original: PathBuf,
    original_bytes: Option<u64>,
    /// The original goes on beyond the copy.
    is_partial: bool,
}

fn size(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().map(|metadata| metadata.len())
}

impl HeldCopy {
    pub(crate) fn new(copy: &InputFile, original: &Path) -> Self {
        Self {
            name: copy.name.clone(),
            path: copy.path().to_owned(),
            original: original.to_owned(),
            original_bytes: size(original),
            is_partial: !is_start_of(original, copy.path()),
        }
    }

    /// Whether the run must wait with `input`. Once its position has passed the end of this copy,
    /// the copy would seem new if it stayed and the original were cut back.
    pub(crate) fn blocks(&self, input: &InputFile) -> bool {
        self.is_partial && input.path() == self.original
    }

    /// A log that is rotated by copying is cut back, and not deleted.
    fn do_both_stay(&self) -> bool {
        let original_bytes = size(&self.original);
        self.path.exists() && original_bytes.is_some() && original_bytes >= self.original_bytes
    }

    /// Waits until, of each copy and its original, one is gone. Fails if that does not happen.
    pub(crate) async fn wait_for_moves(mut copies: Vec<Self>) -> Result<()> {
        tracing::info!(
            "{} repeats another file, and is held back in case one of the two is being moved",
            copies.first().map_or("", |copy| &copy.name)
        );
        let (mut sizes, mut last_change) = (Vec::new(), Instant::now());
        loop {
            copies.retain(Self::do_both_stay);
            let Some(Self { name, original, is_partial, .. }) = copies.first() else {
                return Ok(());
            };
            // Only a copy that has yet to catch up with its original is worth a longer wait.
            let now: Vec<_> =
                copies.iter().map(|it| size(&it.path).min(it.original_bytes)).collect();
            if now != sizes {
                (sizes, last_change) = (now, Instant::now());
            } else if last_change.elapsed() >= MOVE_TIME_MAX {
                let others = match copies.len() - 1 {
                    0 => String::new(),
                    more => format!(" The same goes for {more} more of the files."),
                };
                let unwanted = if *is_partial { "it" } else { "one of the two" };
                bail_input!(
                    format!(
                        "{name} repeats the rows of {}, which is still there, so it was not \
                 loaded.{others} If it is a copy, delete {unwanted}. If its rows are meant \
                 to be loaded once more, run this command with it as the only input, and \
                 with ",
                        original.display()
                    ),
                    setting::REPLAY,
                    "."
                );
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// Whether all that can be read of the file `start` is also at the start of the file `whole`.
pub(crate) fn is_start_of(start: &Path, whole: &Path) -> bool {
    let compare = || -> io::Result<bool> {
        let (mut start, mut whole) = (buffered(content_of(start)?), buffered(content_of(whole)?));
        loop {
            // A compressed copy that is still being made ends in an error.
            let (ours, theirs) = (start.fill_buf().unwrap_or_default(), whole.fill_buf()?);
            let count = ours.len().min(theirs.len());
            if count == 0 || ours[..count] != theirs[..count] {
                return Ok(ours.is_empty());
            }
            start.consume(count);
            whole.consume(count);
        }
    };
    compare().unwrap_or(false)
}

/// The fingerprint of a file's first `bytes`, or of what can be read, and whether an error came.
fn readable_part(path: &Path, bytes: u64) -> (Fingerprint, bool) {
    let mut part = Fingerprint::default();
    let outcome = content_of(path).and_then(|content| part.read_to(bytes, &mut buffered(content)));
    (part, outcome.is_err())
}

/// Those of the `new` files that repeat another of them or a `loaded` one, each with that other.
/// Both lists are ascending indices of `inputs`.
pub(crate) fn among(
    inputs: &[InputFile],
    (new, loaded): (&[usize], &[usize]),
    is_keyed: bool,
) -> Vec<(usize, usize)> {
    let start_of = |index: usize| readable_part(inputs[index].path(), HEAD_BYTES_MAX as u64).0;
    let (mut groups, mut by_head) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    for &index in new.iter().filter(|_| new.len() + loaded.len() > 1) {
        let (start, folders) = (start_of(index), &inputs[index].folders.values);
        let group = groups.entry((start.digest(), folders)).or_default();
        if group.is_empty() {
            by_head.entry((start.head(), folders)).or_default().push((
                index,
                start.bytes(),
                start.digest(),
            ));
        }
        group.push(index);
    }
    let mut copies = among_equal_starts(inputs, groups.into_values(), is_keyed);
    // In a keyed table, a new file with fewer rows than another new one is an earlier export.
    let longer = loaded.iter().chain(new.iter().filter(|_| !is_keyed));
    let has_new = !by_head.is_empty();
    for &original in longer.filter(|_| has_new) {
        let (start, folders) = (start_of(original), &inputs[original].folders.values);
        for head in start.heads() {
            by_head.entry((head, folders)).and_modify(|shorter| {
                shorter.retain(|&(copy, bytes, digest)| {
                    let is_copy = (bytes < start.bytes()
                        || loaded.binary_search(&original).is_ok())
                        && start.starts_with(bytes, digest)
                        && is_start_of(inputs[copy].path(), inputs[original].path());
                    copies.extend(is_copy.then_some((copy, original)));
                    !is_copy
                });
            });
        }
    }
    copies
}

/// The copies within each group of files whose first [`HEAD_BYTES_MAX`] are equal.
fn among_equal_starts(
    inputs: &[InputFile],
    groups: impl Iterator<Item = Vec<usize>>,
    is_keyed: bool,
) -> Vec<(usize, usize)> {
    let mut copies = Vec::new();
    for group in groups.filter(|group| group.len() > 1) {
        // Of each content, the first file. In a keyed table, a whole file with fewer rows is an
        // earlier export and no copy.
        let (mut firsts, mut starts) = (HashMap::new(), HashMap::new());
        for &index in &group {
            let (part, is_cut) = readable_part(inputs[index].path(), u64::MAX);
            let content = (part.bytes(), part.digest());
            let first = *firsts.entry(content).or_insert(index);
            if first != index {
                copies.push((index, first));
            } else if is_cut || !is_keyed {
                starts.insert(content, index);
            }
        }
        let mut lengths: Vec<_> = starts.keys().map(|(bytes, _)| *bytes).collect();
        lengths.sort_unstable();
        lengths.dedup();
        for (&(bytes, _), &index) in &firsts {
            let shorter = lengths.iter().copied().take_while(|length| *length < bytes);
            // A file that cannot be read says so when it is loaded.
            let _ = LoadedPart::scan(inputs[index].path(), shorter, |prefix| {
                let start = starts.remove(&(prefix.bytes(), prefix.digest()));
                copies.extend(start.map(|start| (start, index)));
            });
        }
    }
    copies
}
