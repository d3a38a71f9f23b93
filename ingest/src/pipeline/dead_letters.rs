//! Stores rejected records in a folder, exactly once.
//!
//! Dead letters are first staged in a hidden folder. The commit that moves past their records names
//! the staged files, and only then are they published: by this run, or after a crash by the next.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use weir_storage::message;
use weir_storage::{Clock, Storage};
use weir_writer::Spelling;
use weir_writer::{Error, Positions};
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{into_public, message_of};
use crate::record::chunk::Chunk;
use crate::record::dead_letter::LETTERS_SUFFIX;
use crate::target::Rules;
use crate::{setting, stored};

const STAGE: &str = ".pending";
pub(super) const POSITION_PREFIX: &str = "dead-letters:";
const FILE_BYTES: usize = 2 << 20;

#[derive(Serialize, Deserialize)]
struct Staged {
    v: u32,
    files: Vec<String>,
}

pub(crate) struct DeadLetters {
    folder: Storage,
    clock: Arc<dyn Clock>,
    /// The suffix of each file name, which identifies the table, since tables may share a folder.
    table_tag: String,
    /// The files that were staged before this run took over the table, by runs that can no longer
    /// commit.
    left_over: Vec<String>,
    lines: Vec<u8>,
    unpublished: Vec<String>,
    /// How many of the `unpublished` files already belong to a checkpoint.
    checkpointed: usize,
    files: u64,
}

/// Returns whether the `stored` positions show that any run has committed a dead letter.
pub(crate) fn has_had_letters(stored: &Positions) -> bool {
    stored.keys().any(|key| key.starts_with(POSITION_PREFIX))
}

pub(crate) fn letters_folder(location: &str) -> Result<Storage> {
    Storage::open(location).map_err(|error| about_the_folder(error.into()))
}

fn about_the_folder(error: anyhow::Error) -> anyhow::Error {
    let error = into_public(error);
    Error::new(error.kind(), message!(setting::DEAD_LETTERS, ": ", error.message())).into()
}

impl DeadLetters {
    /// Opens the folder and lists its staged files. This must be called before the sink is opened.
    pub(crate) async fn open(folder: &str, table: &Storage, clock: Arc<dyn Clock>) -> Result<Self> {
        let folder = letters_folder(folder)?;
        let table_tag = format!("-{:016x}", xxh3_64(table.location().as_bytes()));
        // Fail now if the folder is not writable, and not at the first bad record.
        let probe = format!("{STAGE}/probe{table_tag}");
        put(&folder, &probe, Bytes::new()).await.map_err(about_the_folder)?;
        let mut left_over = folder.names(STAGE).await?;
        left_over.retain(|name| name.ends_with(&table_tag));
        let (lines, unpublished) = Default::default();
        Ok(Self {
            folder,
            clock,
            table_tag,
            left_over,
            lines,
            unpublished,
            checkpointed: 0,
            files: 0,
        })
    }

    pub(crate) fn location(&self) -> &str {
        self.folder.location()
    }

    /// Publishes the staged files that earlier runs committed, and deletes the others.
    pub(crate) async fn recover(own: Option<&Self>, stored: &Positions) -> Result<()> {
        for (key, value) in stored {
            let Some(location) = key.strip_prefix(POSITION_PREFIX) else { continue };
            let staged: Staged = stored::parse(key, value, 1)?;
            match async { publish(&Storage::open(location)?, &staged.files).await }.await {
                Err(error) if own.is_none_or(|own| own.location() != location) => {
                    tracing::warn!(
                        "an earlier run's dead letters may still be in {location}/{STAGE}: {}",
                        message_of(&error)
                    );
                }
                outcome => outcome?,
            }
        }
        let Some(own) = own else { return Ok(()) };
        let paths: Vec<_> = own.left_over.iter().map(|name| format!("{STAGE}/{name}")).collect();
        Ok(own.folder.delete(&paths).await?)
    }

    pub(crate) async fn keep(
        &mut self,
        rejected: &Chunk,
        rules: &Rules,
        spelling: Spelling,
    ) -> Result<()> {
        let mut letter = rejected.letter(spelling, rules.unpacker.redacted())?;
        letter.deletes = rules.deletes_all;
        serde_json::to_writer(&mut self.lines, &letter)?;
        self.lines.push(b'\n');
        if self.lines.len() >= FILE_BYTES { self.stage().await } else { Ok(()) }
    }

    /// Stages the pending letters, records their files in a checkpoint's `positions`, and returns
    /// the files that are new in this checkpoint.
    pub(crate) async fn checkpoint(&mut self, positions: &mut Positions) -> Result<Vec<String>> {
        self.stage().await?;
        let files = self.unpublished[self.checkpointed..].to_vec();
        if !files.is_empty() {
            // This position replaces the previous one, so it also lists that one's unpublished
            // files.
            let staged = Staged { v: 1, files: self.unpublished.clone() };
            let key = format!("{POSITION_PREFIX}{}", self.location());
            positions.extend([stored::entry(&key, &staged)]);
        }
        self.checkpointed = self.unpublished.len();
        Ok(files)
    }

    /// Publishes the `files` of the oldest checkpoint, once it is committed.
    pub(crate) async fn publish(&mut self, files: &[String]) -> Result<()> {
        publish(&self.folder, files).await?;
        self.unpublished.drain(..files.len());
        self.checkpointed -= files.len();
        Ok(())
    }

    async fn stage(&mut self) -> Result<()> {
        if !self.lines.is_empty() {
            let now = DateTime::<Utc>::from(self.clock.now()).format("%Y%m%dT%H%M%S%6f");
            let name = format!("{now}-{}{}", self.files, self.table_tag);
            let lines = std::mem::take(&mut self.lines).into();
            put(&self.folder, &format!("{STAGE}/{name}"), lines).await?;
            self.files += 1;
            self.unpublished.push(name);
        }
        Ok(())
    }
}

/// Moves staged files into the folder. A file that is no longer staged was already published.
async fn publish(folder: &Storage, files: &[String]) -> Result<()> {
    for name in files {
        let staged = format!("{STAGE}/{name}");
        if let Some(lines) = folder.get(&staged).await? {
            put(folder, &format!("{name}{LETTERS_SUFFIX}"), lines).await?;
            folder.delete(&[staged]).await?;
        }
    }
    Ok(())
}

/// Writes a file. Dead letters hold whole records, so on local disk only the owner may read it.
async fn put(folder: &Storage, name: &str, content: Bytes) -> Result<()> {
    if !folder.is_local() {
        return Ok(folder.put(name, content).await?);
    }
    let (path, stage) = (folder.absolute(name), folder.absolute(STAGE));
    let failure =
        format!("cannot write {path}. Check the disk's free space and the folder's permissions");
    let write = move || write_privately(path.as_ref(), stage.as_ref(), &content);
    tokio::task::spawn_blocking(write).await?.context(failure)
}

/// Writes a file atomically and durably, through a temporary file in `stage`.
fn write_privately(path: &Path, stage: &Path, content: &[u8]) -> io::Result<()> {
    let missing = stage.ancestors().take_while(|folder| !folder.exists()).count();
    // The folders above the dead letters keep default permissions, as they may later hold the
    // table.
    stage.ancestors().nth(2).map_or(Ok(()), std::fs::create_dir_all)?;
    DirBuilder::new().recursive(true).mode(0o700).create(stage)?;
    // The temporary name has a staged file's suffix, so the next run deletes it after a crash.
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let suffix = name.trim_end_matches(LETTERS_SUFFIX);
    let mut file = tempfile::Builder::new().suffix(suffix).tempfile_in(stage)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    let mut changed = path.parent().into_iter().chain(stage.ancestors().skip(1).take(missing));
    changed.try_for_each(|folder| File::open(folder)?.sync_all())
}
