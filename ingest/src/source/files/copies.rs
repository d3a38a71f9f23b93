//! Detects files that repeat another file which still exists.
//!
//! A move between disks, or a compression, looks like that until it deletes the original. So the
//! copy is held back, and it is an error only if both files remain.

use std::collections::{HashMap, HashSet};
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
use crate::stream::file_system::{self, current_bytes};
use crate::stream::fingerprint::{Fingerprint, HEAD_BYTES_MAX, buffered};

/// How long a copy may stay unchanged beside its original before the run fails.
const MOVE_TIME_MAX: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A file that is held back, because it repeats the rows of another.
#[derive(Clone, Debug)]
pub(crate) struct HeldCopy {
    pub(crate) name: Arc<str>,
    path: PathBuf,
    original: PathBuf,
    original_bytes: Option<u64>,
    /// Whether the original has more content than the copy.
    is_partial: bool,
}

fn size(path: &Path) -> Option<u64> {
    file_system::info(path).ok().map(|it| it.bytes)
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

    /// Returns whether `input` must wait because it is the original of this partial copy. If its
    /// position passed the end of the copy and it were then truncated, the copy would look new.
    pub(crate) fn blocks(&self, input: &InputFile) -> bool {
        self.is_partial && input.path() == self.original
    }

    /// Returns whether both files still exist. An original that has shrunk counts as gone, since
    /// rotation by copying truncates a log instead of deleting it.
    fn do_both_stay(&self) -> bool {
        let original_bytes = current_bytes(&self.original);
        current_bytes(&self.path).is_some()
            && original_bytes.is_some()
            && original_bytes >= self.original_bytes
    }

    /// Waits until each copy or its original is gone. Fails if both remain for [`MOVE_TIME_MAX`]
    /// without progress.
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
            // Only a copy that is still catching up with its original extends the wait.
            let now: Vec<_> =
                copies.iter().map(|it| current_bytes(&it.path).min(it.original_bytes)).collect();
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

/// Returns whether the readable content of the file `start` is a prefix of the file `whole`.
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

/// Returns the fingerprint of a file's first `bytes`, or of as much as is readable, and whether
/// reading failed.
fn readable_part(path: &Path, bytes: u64) -> (Fingerprint, bool) {
    let mut part = Fingerprint::default();
    let outcome = content_of(path).and_then(|content| part.read_to(bytes, &mut buffered(content)));
    (part, outcome.is_err())
}

/// Finds the `new` files that repeat another new file or a `loaded` one, and returns pairs of copy
/// and original. Both lists have indices into `inputs`.
pub(crate) fn among(
    inputs: &[InputFile],
    (new, loaded): (&[usize], &[(usize, &LoadedPart)]),
    is_keyed: bool,
) -> Vec<(usize, usize)> {
    let start_of = |index: usize| readable_part(inputs[index].path(), HEAD_BYTES_MAX as u64).0;
    let (mut groups, mut by_head) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    let mut openings = HashSet::new();
    for &index in new.iter().filter(|_| new.len() + loaded.len() > 1) {
        let (start, folders) = (start_of(index), &inputs[index].folders.values);
        let group = groups.entry((start.digest(), folders)).or_default();
        if group.is_empty() {
            openings.extend(start.opening_part());
            by_head.entry((start.head(), folders)).or_default().push((
                index,
                start.bytes(),
                start.digest(),
            ));
        }
        group.push(index);
    }
    let mut copies = among_equal_starts(inputs, groups.into_values(), is_keyed);
    // In a keyed table, a new file that is a prefix of another new file is an earlier export.
    let longer = new.iter().filter(|_| !is_keyed).map(|index| (*index, false));
    // A folder may have many loaded files, so only those are read that may start as a new one does.
    let may_match = |part: &LoadedPart| {
        let opening = part.position.opening.filter(|_| part.next_byte.is_none());
        opening.is_none_or(|it| it.opening_parts().any(|it| openings.contains(&it)))
    };
    let loaded = loaded.iter().filter(|(_, part)| may_match(part)).map(|(index, _)| (*index, true));
    for (original, is_loaded) in loaded.chain(longer).filter(|_| !openings.is_empty()) {
        let (start, folders) = (start_of(original), &inputs[original].folders.values);
        for head in start.heads() {
            by_head.entry((head, folders)).and_modify(|shorter| {
                shorter.retain(|&(copy, bytes, digest)| {
                    let is_copy = (bytes < start.bytes() || is_loaded)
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

/// Finds the copies within each group of files whose first [`HEAD_BYTES_MAX`] bytes are equal.
fn among_equal_starts(
    inputs: &[InputFile],
    groups: impl Iterator<Item = Vec<usize>>,
    is_keyed: bool,
) -> Vec<(usize, usize)> {
    let mut copies = Vec::new();
    for group in groups.filter(|group| group.len() > 1) {
        // `firsts` has the first file with each content, and `starts` those that may be partial
        // copies. In a keyed table, a complete file with fewer rows is an earlier export and not a
        // copy.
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
            // A read error is reported when the file is loaded.
            let _ = LoadedPart::scan(inputs[index].path(), shorter, |prefix| {
                let start = starts.remove(&(prefix.bytes(), prefix.digest()));
                copies.extend(start.map(|start| (start, index)));
            });
        }
    }
    copies
}
