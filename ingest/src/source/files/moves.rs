//! Distinguishes a moved file from a new file that starts with the rows of one that is gone.
//!
//! A small export can easily repeat an earlier one. Skipping its rows would lose them, while
//! loading a moved file again would duplicate rows or overwrite newer ones. So if neither the
//! signature nor the name decides, the run stops and asks.

use std::path::Path;

use anyhow::Result;

use crate::config::files::SameContent;
use crate::error::bail_input;
use crate::setting;
use crate::source::files::file_name::{counter, split_rotation, without_compression};
use crate::source::files::input::InputFile;
use crate::source::files::position::{FORMER_FILE, LoadedPart, path_of};
use crate::stream::file_system;

/// How files are told apart.
#[derive(Clone, Copy)]
pub(crate) struct Matching {
    pub(crate) is_keyed: bool,
    /// Whether the run deletes the keys in its files, which does not count as loading them.
    pub(crate) deletes: bool,
    /// Whether a file is compared only with what was loaded from its own path.
    pub(crate) by_path_only: bool,
    pub(crate) same_content: Option<SameContent>,
}

/// Returns whether `input` is the file that the position under `key` was stored for. `input` starts
/// with that position's loaded `part`, and no other file has it. Fails if this cannot be decided.
pub(crate) fn is_same_file(
    input: &InputFile,
    (key, part): (&str, &LoadedPart),
    matching: Matching,
) -> Result<bool> {
    let (old, new) = (path_of(key), input.path());
    // Archives give many files one time. A file that had been loaded whole cannot have grown since
    // and kept its time.
    let (signature, stored) = (input.signature(), part.position.signature);
    let has_its_time = signature.are_shared_with(stored)
        && !(part.position.whole && part.next_byte.is_some())
        && matching.same_content != Some(SameContent::New);
    if signature.has_inode_of(stored) || has_its_time || is_named_after(new, old) {
        return Ok(true);
    }
    // A moved file shows up under its new name in the first run that misses its old name.
    let was_away = part.position.is_away || key.starts_with(FORMER_FILE);
    let is_in_its_place =
        !was_away && (new.file_name() == old.file_name() || file_system::exists(old));
    let is_equal = part.next_byte.is_none() && !(matching.is_keyed && was_away);
    Ok(match matching.same_content {
        Some(answer) => answer == SameContent::Moved,
        None if is_in_its_place || is_equal => true,
        None => bail_input!(
            format!(
                "{} starts with the rows that the table has loaded from {}, which has gone, \
                 and nothing shows whether it is that file or a new one. Pass ",
                input.name,
                old.display()
            ),
            setting::SAME_CONTENT,
            " moved to leave those rows out, or ",
            setting::SAME_CONTENT,
            " new to load them."
        ),
    })
}

/// Returns whether `new` is a name that compression or rotation gives to the file `old`.
fn is_named_after(new: &Path, old: &Path) -> bool {
    let [new, old] = [new, old].map(|path| path.file_name().unwrap_or_default().to_string_lossy());
    let (plain_new, plain_old) = (without_compression(&new), without_compression(&old));
    match (split_rotation(&new), split_rotation(&old)) {
        _ if plain_new == plain_old => new != old,
        (Some((log, _)), None) => log == plain_old,
        // A counter rises with each rotation, whereas another date is another file.
        (Some((log, later)), Some((old_log, earlier))) => {
            log == old_log && counter(earlier).is_some() && counter(later) > counter(earlier)
        }
        (None, _) => false,
    }
}
