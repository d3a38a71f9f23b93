//! Keeps refused records in a folder, exactly once.
//!
//! Letters are first staged out of sight. The commit that moves past their records names the staged
//! files, and only then are they published: by this run, or after a crash by the next.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result};
use bytes::Bytes;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use weir_storage::message;
use weir_storage::{Clock, Storage, SystemClock};
use weir_writer::Spelling;
use weir_writer::{Error, Positions};
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{into_public, message_of};
use crate::record::chunk::Chunk;
use crate::record::dead_letter::LETTERS_SUFFIX;
use crate::{setting, stored};

const STAGE: &str = ".pending";
const POSITION_PREFIX: &str = "dead-letters:";
const FILE_BYTES: usize = 2 << 20;

#[derive(Serialize, Deserialize)]
struct Staged {
    v: u32,
    files: Vec<String>,
}

pub(crate) struct DeadLetters {
    folder: Storage,
    /// Ends each name, since tables may share a folder.
    table_tag: String,
    /// Staged before this run had the table, so by runs that can commit no more.
    left_over: Vec<String>,
    lines: Vec<u8>,
    unpublished: Vec<String>,
    /// How many of those a checkpoint has.
    checkpointed: usize,
    files: u64,
}

/// Whether any run has kept a dead letter of the table with these positions.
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
    /// Comes before the sink is opened.
    pub(crate) async fn open(folder: &str, table: &Storage) -> Result<Self> {
        let folder = letters_folder(folder)?;
        let table_tag = format!("-{:016x}", xxh3_64(table.location().as_bytes()));
        // A folder that cannot be written should not wait for the first bad record to say so.
        let probe = format!("{STAGE}/probe{table_tag}");
        put(&folder, &probe, Bytes::new()).await.map_err(about_the_folder)?;
        let mut left_over = folder.names(STAGE).await?;
        left_over.retain(|name| name.ends_with(&table_tag));
        let (lines, unpublished) = Default::default();
        Ok(Self { folder, table_tag, left_over, lines, unpublished, checkpointed: 0, files: 0 })
    }

    pub(crate) fn location(&self) -> &str {
        self.folder.location()
    }

    /// Publishes what earlier runs have committed, and drops what they have not.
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
        deletes: bool,
        spelling: Spelling,
    ) -> Result<()> {
        let mut letter = rejected.letter(spelling)?;
        letter.deletes = deletes;
        serde_json::to_writer(&mut self.lines, &letter)?;
        self.lines.push(b'\n');
        if self.lines.len() >= FILE_BYTES { self.stage().await } else { Ok(()) }
    }

    /// Adds the letters so far to a checkpoint's `positions`, and returns their files.
    pub(crate) async fn checkpoint(&mut self, positions: &mut Positions) -> Result<Vec<String>> {
        self.stage().await?;
        let files = self.unpublished[self.checkpointed..].to_vec();
        if !files.is_empty() {
            // The position replaces the last one, whose files may not be published yet.
            let staged = Staged { v: 1, files: self.unpublished.clone() };
            positions.insert(
                format!("{POSITION_PREFIX}{}", self.location()),
                serde_json::to_string(&staged)?,
            );
        }
        self.checkpointed = self.unpublished.len();
        Ok(files)
    }

    /// Takes the files of the oldest checkpoint, once it is committed.
    pub(crate) async fn publish(&mut self, files: &[String]) -> Result<()> {
        publish(&self.folder, files).await?;
        self.unpublished.drain(..files.len());
        self.checkpointed -= files.len();
        Ok(())
    }

    async fn stage(&mut self) -> Result<()> {
        if !self.lines.is_empty() {
            let now = DateTime::<Utc>::from(SystemClock.now()).format("%Y%m%dT%H%M%S%6f");
            let name = format!("{now}-{}{}", self.files, self.table_tag);
            let lines = std::mem::take(&mut self.lines).into();
            put(&self.folder, &format!("{STAGE}/{name}"), lines).await?;
            self.files += 1;
            self.unpublished.push(name);
        }
        Ok(())
    }
}

/// A file that is no longer staged has been published.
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

/// Letters hold whole records, so on local disk only their owner may read them.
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

/// Writes a file whole and durably, through a temporary file in `stage`.
fn write_privately(path: &Path, stage: &Path, content: &[u8]) -> io::Result<()> {
    let missing = stage.ancestors().take_while(|folder| !folder.exists()).count();
    // Folders above that of the letters may come to hold other things, such as the table.
    stage.ancestors().nth(2).map_or(Ok(()), std::fs::create_dir_all)?;
    DirBuilder::new().recursive(true).mode(0o700).create(stage)?;
    // It ends as a staged file's name does, so the table's next run deletes what a crash leaves.
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let suffix = name.trim_end_matches(LETTERS_SUFFIX);
    let mut file = tempfile::Builder::new().suffix(suffix).tempfile_in(stage)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    let mut changed = path.parent().into_iter().chain(stage.ancestors().skip(1).take(missing));
    changed.try_for_each(|folder| File::open(folder)?.sync_all())
}
