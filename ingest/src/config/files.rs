//! Which files are read.

use std::path::PathBuf;

/// Local files, folders and pipes as a pipeline's source.
///
/// The table remembers each file by its content, so a later run loads only what is new.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileConfig {
    /// The inputs, in the order in which they are read. `-` is standard input.
    pub paths: Vec<PathBuf>,
    /// Whether the subfolders of a folder are read. The table keeps the answer for that folder. By
    /// default they are.
    pub subfolders: Option<Subfolders>,
    /// What a file is that starts with the rows of a loaded one which has gone, where nothing else
    /// tells. By default an equal file has moved, and in doubt the run stops.
    pub same_content: Option<SameContent>,
    /// Loads files again that the table has already taken in.
    pub replay: bool,
    /// Loads dead letters into a keyed table without an ordering field, though they may replace
    /// newer rows.
    pub letters_win: bool,
}

impl FileConfig {
    /// Reads these files and folders.
    pub fn new(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        let paths = paths.into_iter().map(Into::into).collect();
        Self { paths, subfolders: None, same_content: None, replay: false, letters_win: false }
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

/// What a file is that repeats a loaded one which has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum SameContent {
    /// It is that file, so its loaded rows are left out.
    Moved,
    /// It is another file, so all of its rows are loaded.
    New,
}
