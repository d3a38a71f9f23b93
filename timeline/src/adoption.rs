//! The changes to `.hoodie` that prepare another engine's table for weir.

use std::time::Duration;

use weir_storage::{Result, Term, fail};

use crate::{MetaClient, Properties, heartbeat};

const METADATA_TABLE: &str = ".hoodie/metadata";

/// By default a Java writer has no heartbeat, so a pending write counts as alive up to this age.
const YOUNG_WRITE: Duration = Duration::from_secs(600);

impl MetaClient {
    /// Fails if another writer may be alive. With `trusts_heartbeats` only heartbeats count, and
    /// otherwise a recent pending write does too.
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
        // Empty files are ignored. On S3 they are Hadoop's folder markers, which `object_store`
        // cannot delete.
        Ok(self.storage().list_deep(METADATA_TABLE).await?.iter().any(|file| file.size > 0))
    }

    /// Stores `properties`, which must not enable a metadata table, and then deletes the metadata
    /// table's files.
    pub async fn adopt(&self, properties: &Properties) -> Result<()> {
        let storage = self.storage();
        if properties != self.properties() {
            properties.replace(storage).await?;
        }
        storage.delete_folder(METADATA_TABLE).await
    }
}
