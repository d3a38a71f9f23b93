//! Removes the partitions that are older than `partition.ttl`.

use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;
use weir_writer::maintenance::AlterRequest;
use weir_writer::{ErrorKind, SinkBuilder};

use crate::cdc::step::TableStep;

/// The table is looked at after this many commit intervals, and at least once an hour.
const INTERVALS: u32 = 120;
pub(crate) const PAUSE_MAX: Duration = Duration::from_secs(3600);

pub(crate) struct Expiry {
    request: AlterRequest,
    pause: Duration,
    /// When the table is looked at next.
    pub(crate) due: Instant,
}

impl Expiry {
    pub(crate) fn new(ttl: Duration, commit_interval: Duration) -> Self {
        let request = AlterRequest::default().remove_partitions_older_than(ttl);
        Self { request, pause: (commit_interval * INTERVALS).min(PAUSE_MAX), due: Instant::now() }
    }

    /// Returns the step that removes the old partitions, if the table has any.
    pub(crate) async fn step(&mut self, table: &SinkBuilder) -> Result<Option<TableStep>> {
        self.due = Instant::now() + self.pause;
        let old = match table.maintenance().alter_dry_run(&self.request).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            report => report?.removed_partitions,
        };
        let reason = format!("{} partition(s) have expired", old.len());
        Ok((!old.is_empty())
            .then(|| TableStep::Alter { request: Box::new(self.request.clone()), reason }))
    }

    /// Removes the old partitions of a table that no sink has open.
    pub(crate) async fn apply(&mut self, table: &SinkBuilder) -> Result<()> {
        if let Some(TableStep::Alter { reason, .. }) = self.step(table).await? {
            table.maintenance().alter(&self.request).await?.sync_error.map_or(Ok(()), Err)?;
            tracing::info!("{reason}, and are removed");
        }
        Ok(())
    }
}
