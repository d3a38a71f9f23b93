//! Timeline layout 2, of table versions 8 and 9. A completed file's name has its completion time.

mod history;
mod history_rows;

use async_trait::async_trait;
use weir_storage::{Result, Storage};

use super::{History, Layout, Listing, LogSizes, TableVersion};
use crate::{CommitMetadata, Instant, InstantTime, State};

const FOLDER: &str = ".hoodie/timeline";

pub(super) struct V2;

#[async_trait]
impl Layout for V2 {
    fn folder(&self) -> &'static str {
        FOLDER
    }

    fn history_folder(&self) -> &'static str {
        history::FOLDER
    }

    fn file_name(&self, instant: &Instant, state: State) -> String {
        instant.name(state)
    }

    async fn list(&self, storage: &Storage, version: TableVersion) -> Result<Listing> {
        let file =
            |name: String| Some((Instant::parse(&name, version)?, format!("{FOLDER}/{name}")));
        let files = storage.names(FOLDER).await?.into_iter().filter_map(file).collect();
        Ok(Listing { files, companions: Vec::new() })
    }

    async fn create(&self, storage: &Storage, instant: &Instant, content: Vec<u8>) -> Result<()> {
        storage.create(&instant.path(instant.state), content).await.map(drop)
    }

    fn commit_file(&self, metadata: &CommitMetadata) -> Vec<u8> {
        metadata.to_avro()
    }

    async fn history(&self, storage: &Storage, version: TableVersion) -> Result<Box<dyn History>> {
        Ok(Box::new(history::LsmHistory::load(storage, version).await?))
    }

    fn has_completion_times(&self) -> bool {
        true
    }

    fn names_logs_after_slices(&self) -> bool {
        false
    }

    async fn delete_foreign_logs(
        &self,
        _: &Storage,
        _: &LogSizes<'_>,
        _: InstantTime,
    ) -> Result<()> {
        Ok(())
    }
}
