//! Tells a file that has moved from a new one that only starts with the rows of one that is gone.
//!
//! A small export can well repeat an earlier one. To skip its rows would lose them, and to load a
//! moved file again would repeat rows or put old ones over newer. So where no sign tells which it
//! is, the run stops and asks.

use std::path::Path;

use anyhow::Result;

use crate::config::files::SameContent;
use crate::error::bail_input;
use crate::setting;
use crate::source::files::file_name::{counter, split_rotation, without_compression};
use crate::source::files::input::InputFile;
use crate::source::files::position::{FORMER_FILE, LoadedPart, path_of};

/// How files are told apart.
#[derive(Clone, Copy)]
pub(crate) struct Matching {
    pub(crate) is_keyed: bool,
    /// The run deletes its files' keys, which is not the same as loading them.
    pub(crate) deletes: bool,
    /// A file is compared only with what was loaded from its own path.
    pub(crate) by_path_only: bool,
    pub(crate) same_content: Option<SameContent>,
}

/// Whether `input` is the file of the position under `key`, whose loaded `part` it starts with,
/// and which is nowhere else.
pub(crate) fn is_same_file(
    input: &InputFile,
    (key, part): (&str, &LoadedPart),
    matching: Matching,
) -> Result<bool> {
    let (old, new) = (path_of(key), input.path());
    if input.signature().are_shared_with(part.position.signature) || is_named_after(new, old) {
        return Ok(true);
    }
    // A file that moves is under its new name by the first run that misses it under the old one.
    let was_away = part.position.is_away || key.starts_with(FORMER_FILE);
    let is_in_its_place = !was_away && (new.file_name() == old.file_name() || old.exists());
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

/// Whether `new` is a name that compression or rotation gives to the file `old`.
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
