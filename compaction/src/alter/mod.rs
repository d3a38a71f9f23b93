//! Alters a table: passes its file groups through a mapping, and publishes them in one commit.
//!
//! An alteration is a write. It owns the table as a job does, marks its files, and replaces the old
//! groups in a replace commit. So a crash leaves a pending write, which the next owner rolls back.

mod check;
mod progress;
mod source;
mod write;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use weir_storage::{Error, ErrorKind, Result, Storage, error, log_warning};
use weir_table::{
    Access, AlterPlan, AlterRequest, Extent, RowCounts, Scratch, StoredKeys, StoredTable,
    TableConfig,
};
use weir_timeline::{
    Alteration, CommitMetadata, CommitNote, Committer, CommitterSettings, FileSystemView,
    InstantTime, MarkerStore, PreparedCommit, Properties, RowEffect, check_timeline,
};

use self::source::{Group, Halt};
use crate::{Services, Settings, Size};

pub use progress::{AlterProgress, ShowProgress};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);

/// What an alteration has done, or would do.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AlterReport {
    /// Each change, in words.
    pub changes: Vec<String>,
    /// The rows that remain. It is 0 if the changes needed no row to be read.
    pub rows: u64,
    /// The rows that are removed. For whole partitions, the number comes from the commits, and also counts
    /// each update that is still in a log.
    pub removed_rows: u64,
    /// The remaining rows in which a value is filled or cleared.
    pub changed_rows: u64,
    /// The partitions that are removed for their age.
    pub removed_partitions: Vec<String>,
    /// The files that are replaced.
    pub replaced: Size,
    /// The new files. A dry run has none.
    pub written: Size,
    /// The commit. There is none in a dry run, or if nothing has changed.
    pub instant: Option<InstantTime>,
    /// Why the table's catalog or its Iceberg metadata could not follow the commit, if it could not.
    pub sync_error: Option<Error>,
}

/// Alters one table.
pub struct Alterer {
    /// The table, and the job under whose name it is owned meanwhile.
    pub owner: CommitterSettings,
    /// The workers' settings.
    pub settings: Settings,
    /// Is told how far each pass over the files has come.
    pub show: ShowProgress,
}

/// An alteration that every row survives.
struct Checked {
    plan: Arc<AlterPlan>,
    /// The groups that it replaces.
    groups: Vec<Group>,
    counts: RowCounts,
}

impl Checked {
    fn report(&self) -> AlterReport {
        let expired =
            self.groups.iter().filter(|_| matches!(self.plan.extent, Extent::OldPartitions(_)));
        let mut removed_partitions: Vec<_> =
            expired.map(|group| group.partition.to_string()).collect();
        removed_partitions.dedup();
        AlterReport {
            changes: self.plan.changes.clone(),
            removed_partitions,
            rows: self.counts.rows,
            removed_rows: self.counts.removed,
            changed_rows: self.counts.changed,
            replaced: self.groups.iter().flat_map(|group| group.slice.files()).collect(),
            ..AlterReport::default()
        }
    }

    fn effect(&self) -> RowEffect {
        match self.plan.extent {
            _ if self.plan.reshapes => RowEffect::Reshaped,
            Extent::Truncation | Extent::OldPartitions(_) => RowEffect::Changed,
            _ if self.counts.removed + self.counts.changed > 0 => RowEffect::Changed,
            _ => RowEffect::Kept,
        }
    }
}

impl Alterer {
    /// Makes all the checks of [`Self::alter`], and writes nothing.
    pub async fn dry_run(&self, request: &AlterRequest) -> Result<AlterReport> {
        let services = self.services().await?;
        let client = services.meta_client();
        let plan = self.plan(request, client.properties(), client.view()).await?;
        Ok(self.check(plan, client, &Halt::default()).await?.report())
    }

    /// Alters the table. If `stop` completes before the commit has begun, this undoes its work and
    /// fails.
    pub async fn alter(
        &self,
        request: &AlterRequest,
        stop: impl Future<Output = ()>,
    ) -> Result<AlterReport> {
        let mut services = self.services().await?;
        services.refresh().await?;
        // A request that does not suit the table is refused before anything waits or is fenced.
        let client = services.meta_client();
        self.plan(request, client.properties(), client.view()).await?;

        let mut committer = Committer::take_idle(self.owner.clone()).await?;
        let (fence, markers) = (committer.fence(), MarkerStore::direct(self.storage().clone()));
        let markers = Arc::new(markers);
        let outcome = fence.explained(self.run(&mut committer, &markers, request, stop)).await;
        match fence.explained(committer.release()).await {
            Err(error) if error.kind() == ErrorKind::Fenced => {
                // If this fails, archival deletes the files.
                let _ = committer.sweep_after_fencing(&markers).await;
            }
            Err(error) if outcome.is_ok() => log_warning![
                "the table is altered, and the next run will finish cleaning up: ",
                error.message()
            ],
            Err(error) => tracing::debug!("the abort failed, so the next run cleans up: {error}"),
            Ok(()) => {}
        }
        let report = outcome?;
        if report.replaced.files > 0
            && let Err(error) = services.complete_void_plans().await
        {
            log_warning!["a plan for the replaced files stays pending: ", error.message()];
        }
        Ok(report)
    }

    fn storage(&self) -> &Storage {
        &self.owner.context.storage
    }

    async fn services(&self) -> Result<Services> {
        let services = Services::open(self.owner.context.clone(), self.settings.clone()).await?;
        let client = services.meta_client();
        check_timeline(self.storage(), client.timeline(), client.view()).await?;
        Ok(services)
    }

    async fn plan(
        &self,
        request: &AlterRequest,
        properties: &Properties,
        view: &FileSystemView,
    ) -> Result<Arc<AlterPlan>> {
        let storage = self.storage();
        let StoredTable { schema, .. } =
            StoredTable::new(storage, properties, view, Access::Write)?.ok_or_else(|| {
                error!(NotFound, "{} has no commit yet, and so no columns", storage.location())
            })?;
        schema.check_writable()?;
        let mut config = TableConfig::for_writing(properties, schema.arrow(), view.buckets(), &[])?;
        config.check_columns(schema.arrow())?;
        let scratch = Scratch::new(self.settings.disk.clone(), self.settings.memory_bytes / 4);
        StoredKeys { storage, view, schema: &schema, scratch }.check(&mut config).await?;
        AlterPlan::new(request, StoredTable { config, schema }, properties).map(Arc::new)
    }

    async fn run(
        &self,
        committer: &mut Committer,
        markers: &Arc<MarkerStore>,
        request: &AlterRequest,
        stop: impl Future<Output = ()>,
    ) -> Result<AlterReport> {
        let (mut stop, halt) = (pin!(stop), &Halt::default());
        let (before, view) = (committer.properties().clone(), committer.view());
        let (writes, first_commit) = (view.totals().writes, view.first_commit());
        let check = async {
            self.check(self.plan(request, &before, view).await?, committer.meta_client(), halt)
                .await
        };
        let mut checked = while_owning(committer, &mut stop, halt, check).await?;
        let (plan, mut report) = (checked.plan.clone(), checked.report());
        let mut positions = plan.positions.clone();
        positions.retain(|source, it| view.positions().get(source).map_or("", |it| it) != it);
        if checked.groups.is_empty() && positions.is_empty() && !plan.redefines_table() {
            return Ok(report);
        }

        let instant = loop {
            if let Some(instant) = committer.open_instant(true).await? {
                break instant;
            }
        };
        let mut files = Vec::new();
        if !matches!(plan.extent, Extent::Truncation | Extent::OldPartitions(_)) {
            // From here on the cleaner spares the live files. A compaction may have replaced those
            // that were checked, with the same rows.
            committer.refresh().await?;
            for Group { partition, id, slice } in &mut checked.groups {
                committer.view().slice(partition, id).inspect(|now| slice.clone_from(now));
            }
            let write = self.write(&plan, instant, &checked.groups, markers, halt);
            files = while_owning(committer, &mut stop, halt, write).await?;
        }
        report.written = Size::of_written(files.iter());

        let StoredTable { config, schema } = &plan.after;
        let mut alteration = Alteration::new(instant, checked.effect(), &before, &plan.properties);
        if plan.retires_folders {
            let list = committer.folders_without(&files);
            alteration = alteration.retiring(while_owning(committer, &mut stop, halt, list).await?);
        }
        let note = CommitNote {
            positions,
            buckets: config.buckets,
            first_commit,
            is_sorted: config.has_state_index(),
            alteration: Some(alteration),
            ..CommitNote::default()
        };
        // Hudi ignores the schema of a clustering, and knows no other operation that replaces
        // groups with new files.
        let operation = match plan.extent {
            Extent::AllGroups | Extent::Truncation => "INSERT_OVERWRITE_TABLE",
            Extent::NoGroup | Extent::ChangedGroups | Extent::OldPartitions(_) => {
                "INSERT_OVERWRITE"
            }
        };
        let mut metadata = CommitMetadata::new(operation, &schema.avro(), &note, files);
        metadata.set_field_ids(schema.field_ids());
        checked.groups.iter().for_each(|group| metadata.replace(&group.partition, &group.id));
        committer.commit_alteration(&PreparedCommit { instant, metadata }, writes).await?;
        Ok(AlterReport { instant: Some(instant), ..report })
    }
}

/// Runs `work` and renews the owner's heartbeat meanwhile. If the owner is fenced or `stop`
/// completes, this halts the work and fails.
async fn while_owning<T>(
    committer: &Committer,
    stop: impl Future<Output = ()>,
    halt: &Halt,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let keep_alive = async {
        loop {
            tokio::time::sleep(HEARTBEAT_INTERVAL).await;
            let renewed = async {
                committer.check_not_fenced().await?;
                committer.heartbeat().await
            };
            match renewed.await {
                Err(error) if error.kind() == ErrorKind::Fenced => return error,
                Err(error) => log_warning![error.message()],
                Ok(()) => {}
            }
        }
    };
    let mut work = pin!(work);
    let fenced = tokio::select! {
        biased;
        () = stop => None,
        outcome = &mut work => return outcome,
        fenced = keep_alive => Some(fenced),
    };
    halt.set();
    let outcome = work.await;
    fenced.map_or(halt.check(), Err).and(outcome)
}
