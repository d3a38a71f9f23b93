//! The archive of layout 1: numbered log files, of which each archival adds one.
//!
//! The files are create-only, which resolves a race between archivers. Their names do not say which
//! instants they hold, so a search reads them from the newest back.

use async_trait::async_trait;
use weir_storage::{Error, Result, Storage, fail};

use super::archive_entry::{self, Entry};
use crate::layout::{ArchivedInstant, History, Visit};
use crate::{InstantTime, Properties, TableVersion};

/// The property that names the archive's folder. Hudi 1.x sets it to `history` in version 6 too.
const FOLDER_PROPERTY: &str = "hoodie.archivelog.folder";
const FOLDER_DEFAULT: &str = "archived";
const PREFIX: &str = ".commits_.archive.";

pub(super) struct Archive {
    storage: Storage,
    version: TableVersion,
    folder: String,
    /// The number and the path of each file, oldest first.
    files: Vec<(u64, String)>,
}

impl Archive {
    pub(super) async fn load(storage: &Storage, version: TableVersion) -> Result<Self> {
        let properties = Properties::load(storage).await?;
        let name =
            properties.as_ref().and_then(|it| it.get(FOLDER_PROPERTY)).unwrap_or(FOLDER_DEFAULT);
        if name.is_empty()
            || !name.chars().all(|it| it.is_ascii_alphanumeric() || "_-".contains(it))
        {
            let table = storage.location();
            fail!(
                Unsupported,
                "{table} has a {FOLDER_PROPERTY} that is no plain name. Use Java Hudi"
            );
        }
        let folder = format!(".hoodie/{name}");
        let numbered = |name: String| {
            let number = name.strip_prefix(PREFIX)?.split('_').next()?.parse().ok()?;
            Some((number, format!("{folder}/{name}")))
        };
        let mut files: Vec<_> =
            storage.names(&folder).await?.into_iter().filter_map(numbered).collect();
        files.sort_unstable();
        Ok(Self { storage: storage.clone(), version, folder, files })
    }

    async fn read(&self, file: &str, visit: impl FnMut(Entry) -> Result<()>) -> Result<bool> {
        let Some(content) = self.storage.get(file).await? else { return Ok(false) };
        archive_entry::decode(&self.storage.absolute(file), &content, self.version, visit)
            .map(|()| true)
    }

    /// The first and the last instant of a file. Hudi archives cleans and rollbacks out of turn, so of its
    /// entries only the commits count.
    async fn span(&self, file: &str) -> Result<Option<(InstantTime, InstantTime)>> {
        let mut times = Vec::new();
        let note = |Entry { instant, is_from_weir, .. }| {
            times.extend((is_from_weir || instant.action.is_commit()).then_some(instant.time));
            Ok(())
        };
        self.read(file, note).await?;
        Ok(times.iter().copied().min().zip(times.iter().copied().max()))
    }
}

#[async_trait]
impl History for Archive {
    async fn newest(&self) -> Result<Option<InstantTime>> {
        for (_, file) in self.files.iter().rev() {
            if let Some((_, last)) = self.span(file).await? {
                return Ok(Some(last));
            }
        }
        Ok(None)
    }

    async fn files_between(
        &self,
        after: Option<InstantTime>,
        _: Option<InstantTime>,
    ) -> Result<Vec<String>> {
        let mut files = Vec::new();
        for (_, file) in self.files.iter().rev() {
            let span = if after.is_some() { self.span(file).await? } else { None };
            files.extend(span.is_none_or(|(_, last)| after < Some(last)).then(|| file.clone()));
            if span.is_some_and(|(first, _)| Some(first) <= after) {
                break;
            }
        }
        Ok(files.into_iter().rev().collect())
    }

    async fn visit(&self, file: &str, visit: Visit<'_>) -> Result<bool> {
        self.read(file, |entry| visit(entry.instant, &entry.metadata)).await
    }

    async fn append(self: Box<Self>, instants: Vec<ArchivedInstant>) -> Result<()> {
        let number = self.files.last().map_or(0, |(number, _)| *number) + 1;
        let content = archive_entry::encode(&instants)
            .map_err(|cause| Error::damaged(self.storage.absolute(".hoodie"), cause))?;
        self.storage
            .create(&format!("{}/{PREFIX}{number}_1-0-1", self.folder), content)
            .await
            .map(drop)
    }

    async fn publish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
