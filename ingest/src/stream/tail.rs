//! Decides whether a file that ends within a record is finished, or is still being written.
//!
//! The content cannot show that: `2,25` may be a last line without a line end, or the start of
//! `2,2500`. So this looks for a writer.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use weir_storage::{Clock, SystemClock};

use crate::stream::shared_file::SharedFile;

/// A file must have been unchanged for this long to count as finished. A newer one is polled until
/// then.
const WATCH_TIME: Duration = Duration::from_secs(3);
/// How long a file must have been unchanged if its last line looks unfinished, or if its writer is
/// known to end its lines.
pub(crate) const REST_TIME: Duration = Duration::from_secs(300);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long the list of all processes' open files is cached.
const OPEN_FILES_LIFETIME: Duration = Duration::from_secs(1);

/// The end of a file, as it was when the file was opened.
pub(crate) struct Tail {
    file: SharedFile,
    path: PathBuf,
    /// Since when the file is known to have this length. Its modification time may come from
    /// another machine's clock.
    seen_since: Instant,
    /// Whether an earlier run saw the file end with a line end, which shows that its writer ends
    /// its lines.
    has_ended_lines: bool,
}

impl Tail {
    pub(crate) fn new(
        file: SharedFile,
        path: PathBuf,
        seen_since: Instant,
        has_ended_lines: bool,
    ) -> Self {
        Self { file, path, seen_since, has_ended_lines }
    }

    /// Returns whether the file is still being written, which blocks for up to [`WATCH_TIME`].
    /// `looks_unfinished` means that the last record is visibly incomplete.
    pub(crate) fn is_being_written(&self, looks_unfinished: bool) -> io::Result<bool> {
        while !self.file.is_object() {
            let now = self.file.info()?;
            let age = age(now.modified);
            let age = age.max(self.seen_since.elapsed());
            if now.bytes != self.file.bytes()
                || ((looks_unfinished || self.has_ended_lines) && age < REST_TIME)
                || is_open_for_writing(&self.path)
            {
                return Ok(true);
            } else if age >= WATCH_TIME {
                return Ok(false);
            }
            thread::sleep(POLL_INTERVAL);
        }
        Ok(false)
    }
}

/// A file's time comes from the system's clock, whichever clock the sink has.
pub(crate) fn age(modified: Option<SystemTime>) -> Duration {
    modified.and_then(|it| SystemClock.now().duration_since(it).ok()).unwrap_or_default()
}

pub(crate) fn is_open_for_writing(path: &Path) -> bool {
    static OPEN_FILES: Mutex<Option<(Instant, HashSet<PathBuf>)>> = Mutex::new(None);
    let mut open_files = OPEN_FILES.lock();
    open_files.take_if(|(listed, _)| listed.elapsed() > OPEN_FILES_LIFETIME);
    let list = || {
        let paths = files_open_for_writing();
        (Instant::now(), paths)
    };
    open_files.get_or_insert_with(list).1.contains(path)
}

/// Lists the files that are open for writing, in the processes that this user may inspect. On
/// Linux, a link in `/proc/PID/fd` is writable if its descriptor is.
fn files_open_for_writing() -> HashSet<PathBuf> {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let is_process =
        |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit();
    (entries("/proc".into()).filter(is_process))
        .flat_map(|process| entries(process.path().join("fd")))
        .filter(|link| link.metadata().is_ok_and(|it| it.permissions().mode() & 0o200 != 0))
        .filter_map(|link| fs::read_link(link.path()).ok())
        .collect()
}
