//! The configuration of a file source.

use std::path::PathBuf;

/// Files, folders and pipes as a pipeline's source.
///
/// The table remembers each file by its content, so a later run loads only what is new.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileConfig {
    /// The inputs, in the order in which they are read. Each is a path or a URL of an object store,
    /// and may have the wildcards `*`, `**` and `?`. `-` is standard input.
    pub paths: Vec<PathBuf>,
    /// Whether subfolders are read, which by default they are. The table remembers the setting for
    /// each input folder.
    pub subfolders: Option<Subfolders>,
    /// How to treat a file that starts with the rows of a loaded file that no longer exists, if
    /// nothing else identifies it. By default, an identical file counts as moved, and the run stops
    /// if in doubt.
    pub same_content: Option<SameContent>,
    /// Loads files again even if the table has already loaded them.
    pub replay: bool,
    /// Loads dead letters into a keyed table without an ordering field, though they may replace
    /// newer rows.
    pub letters_win: bool,
    /// Keeps loading what arrives, until the pipeline is cancelled.
    pub watch: bool,
}

impl FileConfig {
    /// Creates a configuration that reads these files and folders.
    pub fn new(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        let paths = paths.into_iter().map(Into::into).collect();
        Self {
            paths,
            subfolders: None,
            same_content: None,
            replay: false,
            letters_win: false,
            watch: false,
        }
    }
}

/// What happens to the subfolders of an input folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Subfolders {
    /// Their files are loaded too.
    Read,
    /// They are left out.
    Skip,
}

/// How to treat a file that repeats the rows of a loaded file that no longer exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum SameContent {
    /// It is that file, so its loaded rows are left out.
    Moved,
    /// It is another file, so all of its rows are loaded.
    New,
}
