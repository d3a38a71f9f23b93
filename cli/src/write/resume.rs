//! Leaves out what a table has taken in, also of a replay that was cut short.

use anyhow::Result;
use weir_timeline::Storage;
use weir_writer::Positions;
use weir_writer::internal::Preview;
use xxhash_rust::xxh3::xxh3_64;

use crate::input::{Inputs, LoadedFiles, Mode, Resume, Resumption};
use crate::report::{counted, say};

/// The position that names the files of a replay, from its first commit to its last.
const REPLAY: &str = "replay";

/// Positions that a run stores beside those of its chunks.
#[derive(Default)]
pub(super) struct Notes {
    /// With its first commit.
    pub(super) first: Positions,
    /// Whether that commit is made at once.
    pub(super) are_urgent: bool,
    /// Once it has read all of its input. They are committed even if there is none.
    pub(super) last: Positions,
    pub(super) deletes_all: bool,
    /// Set if any input is a file or a folder.
    pub(super) files: Option<LoadedFiles>,
}

pub(super) async fn resume(
    inputs: &mut Inputs,
    storage: &Storage,
    stored: &Positions,
    table: &Preview,
    is_replay: bool,
) -> Result<Notes> {
    let mut notes = Notes { deletes_all: table.deletes_all(), ..Notes::default() };
    if !inputs.has_files() {
        return Ok(notes);
    }
    let columns: Vec<_> = table.schema().fields().iter().map(|it| it.name().clone()).collect();
    inputs.fill_from_folders(&columns);
    let name = |files: &[String]| {
        format!(r#"{{"v":1,"files":"{:016x}"}}"#, xxh3_64(files.join("\0").as_bytes()))
    };
    let mut files = inputs.position_keys();
    let as_given = name(&files);
    // Format 1 listed a folder in this order, and may have begun the replay.
    files.sort_unstable();
    let is_cut_short = stored.get(REPLAY).is_some_and(|it| *it == as_given || *it == name(&files));
    let how = Resumption {
        mode: match (is_replay, is_cut_short) {
            (is_asked, true) if !table.overwrites() => Mode::FinishReplay { is_asked },
            (true, _) => Mode::Replay,
            (false, _) => Mode::Resume,
        },
        is_keyed: table.is_keyed(),
        deciding_columns: [table.key(), table.partition(), table.ordering()].concat(),
        deletes: table.deletes_all(),
        overwrites: table.overwrites(),
    };
    let loaded = notes.files.insert(LoadedFiles::new(storage, stored)?);
    let known = inputs.resume(loaded, &how).await?;
    report(&known, inputs.is_empty() && inputs.held.is_empty());
    if inputs.is_empty() && known.must_commit {
        notes.last = known.updates;
    } else {
        notes.first = known.updates;
    }
    if how.mode != Mode::Resume && !how.overwrites {
        notes.first.insert(REPLAY.to_owned(), as_given);
        // An empty value removes a position.
        notes.last.insert(REPLAY.to_owned(), String::new());
    }
    Ok(notes)
}

fn report(known: &Resume, is_all_loaded: bool) {
    if let Some(example) = known.moved.first() {
        let moved = counted(known.moved.len() as u64, "file");
        tracing::info!("the table knows {moved} by another name, such as {example}");
    }
    for name in &known.continued {
        tracing::info!("{name} is loaded in part, and goes on from there");
    }
    for name in &known.reloaded {
        tracing::info!("{name} has changed since it was loaded, and is read again");
    }
    let skipped = counted(known.skipped.len() as u64, "file");
    if is_all_loaded {
        say(format_args!(
            "Nothing to do: {skipped} already loaded and unchanged. --replay loads files again."
        ));
    } else if !known.skipped.is_empty() {
        tracing::info!("skipping {skipped} already loaded");
    }
}
