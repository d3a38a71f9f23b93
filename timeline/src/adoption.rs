//! The steps on `.hoodie` that ready another engine's table for weir.

use std::time::Duration;

use weir_storage::{Result, Term, fail};

use crate::{MetaClient, Properties, heartbeat};

const METADATA_TABLE: &str = ".hoodie/metadata";

/// A Java writer with its defaults has no heartbeat, so a write this young counts as alive.
const YOUNG_WRITE: Duration = Duration::from_secs(600);

impl MetaClient {
    /// Fails if a writer shows a sign of life. With `trusts_heartbeats`, a pending write is none.
    pub async fn check_no_writer(&self, trusts_heartbeats: bool) -> Result<()> {
        let (storage, clock) = (self.storage(), &*self.context.clock);
        let table = storage.location();
        if let Some((job, _)) = heartbeat::live_owner(storage, clock, self.log_state()).await? {
            fail!(Owned, "the job `{job}` is writing {table}. Stop it first");
        }
        if let Some(instant) = heartbeat::live_instants(storage, clock).await?.first() {
            fail!(
                Owned,
                "another writer of {table} is alive: instant {instant} has a heartbeat. Stop it, and wait 2 minutes"
            );
        }
        let mut writes =
            self.timeline().pending().filter(|it| it.action.is_commit() && !trusts_heartbeats);
        if let Some(write) = writes.find(|write| self.age(write.time) < YOUNG_WRITE) {
            fail!(
                Owned,
                [
                    format!(
                        "another writer of {table} may be alive: instant {} began under 10 minutes \
                 ago, and is not complete. Stop it and wait, or if it is dead, ",
                        write.time
                    ),
                    Term::TakeOver
                ]
            );
        }
        Ok(())
    }

    /// Whether there are files of a metadata table, in use or left over.
    pub async fn has_metadata_table(&self) -> Result<bool> {
        // Hadoop's markers of folders on S3 are listed as empty files, which no path can delete.
        Ok(self.storage().list_deep(METADATA_TABLE).await?.iter().any(|file| file.size > 0))
    }

    /// Stores `properties`, which name no metadata table, and only then deletes its files.
    pub async fn adopt(&self, properties: &Properties) -> Result<()> {
        let storage = self.storage();
        if properties != self.properties() {
            properties.replace(storage).await?;
        }
        let files = storage.list_deep(METADATA_TABLE).await?;
        storage
            .delete(
                &files
                    .iter()
                    .map(|file| format!("{METADATA_TABLE}/{}", file.path))
                    .collect::<Vec<_>>(),
            )
            .await?;
        if storage.is_local() {
            let _only_empty_folders_are_left =
                std::fs::remove_dir_all(storage.absolute(METADATA_TABLE));
        }
        Ok(())
    }
}
