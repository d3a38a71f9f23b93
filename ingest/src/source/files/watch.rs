//! Looks for what has arrived in a run's inputs.

use std::collections::HashSet;
use std::io::{self, Read};

use anyhow::Result;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::config::files::FileConfig;
use crate::config::format::FormatKind;
use crate::registry::avro::container::Container;
use crate::source::files::file_name::without_compression;
use crate::source::files::folder::OwnFolders;
use crate::source::files::input::InputFile;
use crate::source::files::listing;
use crate::stream::content::{ARROW_FILE_MAGIC, content_of};
use crate::stream::file_system;
use crate::stream::objects::is_url;
use crate::stream::tail::{REST_TIME, age, is_open_for_writing};

/// The ends of the names that programs give a file until it is complete.
const TEMPORARY: [&str; 7] =
    [".tmp", ".part", ".partial", ".filepart", ".crdownload", ".inprogress", "._copying_"];

/// What a run remembers from one look to the next.
#[derive(Default)]
pub(crate) struct Watch {
    /// A hash of the last listing, unless that look has left something to do.
    settled: Mutex<Option<u64>>,
    /// The versions of the files that were found ready.
    complete: Mutex<HashSet<u64>>,
}

fn hash_of(inputs: &[InputFile]) -> u64 {
    inputs.iter().fold(0, |all, input| {
        let name = input.path().as_os_str().as_encoded_bytes();
        xxh3_64_with_seed(name, all ^ input.signature().version().unwrap_or_default())
    })
}

impl Watch {
    /// Lists the inputs, and reads none of them.
    pub(crate) fn has_news(&self, config: &FileConfig, own: &OwnFolders) -> Result<bool> {
        let settled = *self.settled.lock();
        Ok(settled.is_none() || settled != Some(hash_of(&listing::list(config, None, own)?.inputs)))
    }

    /// Takes the files that are still being written out of a new listing.
    pub(super) fn keep_ready(&self, inputs: &mut Vec<InputFile>) {
        *self.settled.lock() = Some(hash_of(inputs));
        inputs
            .retain(|it| !TEMPORARY.iter().any(|end| it.name.to_ascii_lowercase().ends_with(end)));
        let (count, known) = (inputs.len(), std::mem::take(&mut *self.complete.lock()));
        inputs.retain(|input| is_url(input.path()) || self.is_ready(input, &known));
        if inputs.len() < count {
            self.refresh_files();
        }
    }

    /// Has the next look go through the files even if the listing is the same.
    pub(crate) fn refresh_files(&self) {
        *self.settled.lock() = None;
    }

    /// Plain text is loaded as it grows. Any other file is ready once it is closed and complete, or has
    /// rested for so long that it must be damaged if it is not complete.
    fn is_ready(&self, input: &InputFile, known: &HashSet<u64>) -> bool {
        let is_plain_text = input.format.is_some_and(FormatKind::is_text)
            && without_compression(&input.name) == &*input.name;
        if is_plain_text {
            return input.bytes_left() > Some(0);
        }
        let Ok(info) = file_system::info(input.path()) else { return false };
        let is_ready = known.contains(&info.version)
            || !is_open_for_writing(input.path())
                && (age(info.modified) >= REST_TIME || is_complete(input).unwrap_or(false));
        self.complete.lock().extend(is_ready.then_some(info.version));
        is_ready
    }
}

fn is_complete(input: &InputFile) -> Result<bool> {
    let mut content = content_of(input.path())?;
    let ends_with = |magic: &[u8]| -> io::Result<bool> {
        let (file, mut end) = (file_system::open(input.path())?, Vec::new());
        file.reader_at(file.bytes().saturating_sub(magic.len() as u64)).read_to_end(&mut end)?;
        Ok(end == magic && file.bytes() > 2 * magic.len() as u64)
    };
    Ok(match content.binary_format()? {
        _ if content.is_compressed() => io::copy(&mut content, &mut io::sink())? > 0,
        Some(FormatKind::Parquet) => ends_with(b"PAR1")?,
        Some(FormatKind::Arrow) if content.starts_with(ARROW_FILE_MAGIC)? => ends_with(b"ARROW1")?,
        Some(FormatKind::Arrow) => ends_with(b"\xFF\xFF\xFF\xFF\0\0\0\0")?,
        Some(_) => ends_with(Container::open(content)?.marker())?,
        None => false,
    })
}

/// Returns whether `error` is that of a file which was moved, replaced or deleted after it was listed.
pub(crate) fn is_outdated_listing(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::NotFound)
}
