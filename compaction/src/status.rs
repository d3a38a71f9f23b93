//! A table's health, from its timeline alone, with advice.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Serialize, Serializer};
use weir_storage::{Message, Result, Term, message};
use weir_table::StoredTable;
use weir_table::options::TableType;
use weir_timeline::{
    Action, ArchivalBlocker, InstantTime, KeptDeletes, MetaClient, PlanOwner, Positions,
    RewritePlan, State,
};

use crate::strategy::{PlannedFiles, cleaning, clustering, compaction};
use crate::{Services, Settings, Size, SyncStatus, catalog, iceberg};

const OLD_PLAN_SECONDS: u64 = 600;
const LONG_SYNC_SECONDS: u64 = 60;
const MANY_LOGS: u64 = 20;
const MANY_SMALL_FILES: usize = 50;
const LARGE_GROUP_BYTES: u64 = 4 << 30;
const HIGH_AMPLIFICATION: f64 = 20.0;
const HIGH_SKEW: f64 = 3.0;

/// Below this size, neither skew nor amplification costs anything worth a change.
const SIZEABLE_BYTES: u64 = 1 << 20;

/// A table's size, backlog and skew, with advice. The field names are those of its JSON.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// COW or MOR, once the table has a schema.
    #[serde(skip)]
    pub table_type: Option<TableType>,
    /// Whether it has a key, or else is append-only.
    #[serde(skip)]
    pub is_keyed: bool,
    /// The partitions that have live files.
    pub partitions: usize,
    /// The file groups that have live files.
    pub file_groups: usize,
    /// The live base files.
    pub base_files: Size,
    /// The rows in the live base files.
    pub base_rows: u64,
    /// The deletes that the live base files keep.
    pub kept_deletes: KeptDeletes,
    /// The live logs, which are the backlog of compaction.
    pub log_files: Size,
    /// The most logs that a read of one file group merges.
    pub most_logs_in_a_group: u64,
    /// How long the oldest of those logs has waited. Readers of base files alone are behind by that much.
    pub base_file_staleness_seconds: u64,
    /// The table's catalog entries, if it has any.
    pub catalog: Option<SyncStatus>,
    /// The table's Iceberg metadata, if it has any.
    pub iceberg: Option<SyncStatus>,
    /// The replaced files that have not been cleaned yet.
    pub old_files: Size,
    /// The instants that are not archived.
    pub active_instants: usize,
    /// The commit that was completed last.
    pub last_commit: Option<InstantTime>,
    /// How long ago that was.
    pub last_commit_age_seconds: Option<u64>,
    /// The unfinished plans and writes.
    pub pending: Vec<PendingInstant>,
    /// The position of each source.
    pub positions: Positions,
    /// The retention policy, in words.
    pub retention: String,
    /// The earliest instant as of which the table can be read.
    pub readable_from: Option<InstantTime>,
    /// The largest bucket, if there are several.
    pub bucket_skew: Option<Skew>,
    /// The largest partition, if there are several.
    pub partition_skew: Option<Skew>,
    /// The rows stored for each row changed, over the table's life.
    pub write_amplification: Option<f64>,
    /// Recommendations, each of which names what to run or which option to change.
    #[serde(serialize_with = "as_text")]
    pub advice: Vec<Message>,
}

fn as_text<S: Serializer>(messages: &[Message], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(messages.iter().map(Message::to_string))
}

/// A plan or a write that is not completed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PendingInstant {
    /// When it was requested.
    pub instant: InstantTime,
    /// Hudi's name for what it does.
    pub action: &'static str,
    /// `requested` or `inflight`.
    pub state: &'static str,
    /// How long ago it was requested.
    pub age_seconds: u64,
}

/// How much larger than the mean the largest bucket or partition is.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Skew {
    /// The largest one's name.
    pub largest: String,
    /// Its size.
    pub bytes: u64,
    /// That size divided by the mean.
    pub times_the_mean: f64,
}

impl Skew {
    /// Computes the skew among `count` buckets or partitions. Empty ones may be missing from
    /// `sizes`.
    fn of(sizes: BTreeMap<String, u64>, count: usize) -> Option<Self> {
        let mean = sizes.values().sum::<u64>() as f64 / count as f64;
        let (largest, bytes) =
            sizes.into_iter().max_by_key(|(_, bytes)| *bytes).filter(|_| count > 1)?;
        Some(Self { largest, bytes, times_the_mean: bytes as f64 / mean })
    }

    fn is_high(&self, count: usize) -> bool {
        // The threshold is lower for a small count, since one of two can be at most twice the mean.
        self.bytes >= SIZEABLE_BYTES && self.times_the_mean >= HIGH_SKEW.min(count as f64 * 0.9)
    }
}

impl Services {
    /// The table's status as it was last read. No data file is read.
    pub async fn status(&self) -> Result<Status> {
        Status::of(&self.meta_client, self.table()?.as_ref(), &self.settings).await
    }
}

impl Status {
    async fn of(
        meta_client: &MetaClient,
        table: Option<&StoredTable>,
        settings: &Settings,
    ) -> Result<Self> {
        let (view, timeline, totals) =
            (meta_client.view(), meta_client.timeline(), meta_client.view().totals());
        let slices = || view.slices().map(|(_, _, slice)| slice);
        let (mut partitions, mut buckets) = (BTreeMap::new(), BTreeMap::new());
        for (partition, id, slice) in view.slices() {
            *partitions.entry(partition.to_owned()).or_default() += slice.bytes();
            *buckets.entry(id.bucket().unwrap_or(0).to_string()).or_default() += slice.bytes();
        }
        let last_commit =
            timeline.commits().filter_map(|it| Some((it.completed()?, it.time))).max();
        let pending = timeline.pending().map(|instant| PendingInstant {
            instant: instant.time,
            action: instant.action.name(),
            state: instant.state.name(),
            age_seconds: meta_client.age(instant.time).as_secs(),
        });
        let partition_count = partitions.len();
        let mut status = Self {
            table_type: table.map(|table| table.config.table_type),
            is_keyed: table.is_some_and(|table| table.config.is_keyed()),
            partitions: partition_count,
            file_groups: slices().count(),
            base_files: slices().filter_map(|slice| slice.base.as_ref()).collect(),
            base_rows: slices().filter_map(|slice| Some(slice.base.as_ref()?.rows)).sum(),
            kept_deletes: KeptDeletes {
                keys: slices().map(|slice| slice.kept_deletes().keys).sum(),
                bytes: slices().map(|slice| slice.kept_deletes().bytes).sum(),
            },
            log_files: slices().flat_map(|slice| &slice.logs).collect(),
            most_logs_in_a_group: slices().map(|slice| slice.logs.len() as u64).max().unwrap_or(0),
            base_file_staleness_seconds: view
                .oldest_log()
                .map_or(0, |it| meta_client.age(it).as_secs()),
            catalog: catalog::status(meta_client).await?,
            iceberg: iceberg::status(meta_client).await?,
            old_files: view.all_old_files().map(|old| &old.file).collect(),
            active_instants: timeline.instants().count(),
            last_commit: last_commit.map(|(_, time)| time),
            last_commit_age_seconds: last_commit
                .map(|(completed, _)| meta_client.age(completed).as_secs()),
            pending: pending.collect(),
            positions: view.positions().clone(),
            retention: meta_client.retention().to_string(),
            readable_from: totals.readable_from.max(view.first_commit()),
            bucket_skew: view.buckets().and_then(|count| Skew::of(buckets, count as usize)),
            partition_skew: Skew::of(partitions, partition_count),
            write_amplification: (totals.rows_changed > 0)
                .then(|| totals.rows_stored as f64 / totals.rows_changed as f64),
            advice: Vec::new(),
        };
        let mut synced = status.catalog.iter().chain(&status.iceberg);
        if synced.any(|it| it.error.is_some() || it.delay_seconds >= Some(LONG_SYNC_SECONDS)) {
            status.advice.push(message![
                "other engines are behind the table. ",
                Term::Sync,
                " catches up, or says why it cannot"
            ]);
        }
        let is_read_by_others = status.catalog.is_some() || status.iceberg.is_some();
        let waited = Duration::from_secs(status.base_file_staleness_seconds);
        if is_read_by_others && waited > settings.compaction.delta_time && status.pending.is_empty()
        {
            status.advice.push(message![
                "Trino and Iceberg's readers lack the changes in the logs. Run ",
                Term::ScheduleCompaction
            ]);
        }
        let busy = status.advise_on_plans(meta_client, settings).await?;
        status.advise_on_cleaning(meta_client, settings, &busy);
        if let Some(table) = table {
            status.advise_on_layout(meta_client, table, settings, &busy);
        }
        Ok(status)
    }

    async fn advise_on_plans(
        &mut self,
        meta_client: &MetaClient,
        settings: &Settings,
    ) -> Result<PlannedFiles> {
        let mut busy = PlannedFiles::new();
        for plan in meta_client.timeline().pending() {
            let (action, time) = (plan.action.name(), plan.time);
            let command = match plan.action {
                Action::Compaction => Term::Compact,
                Action::Clustering => Term::Cluster,
                _ => continue,
            };
            match RewritePlan::read(meta_client.storage(), plan).await {
                Ok(content) => {
                    busy.extend(content.outputs.iter().flatten().flat_map(|it| it.paths()))
                }
                Err(error) => {
                    self.advice.push(error.message().clone());
                    continue;
                }
            }
            let is_old = meta_client.age(time).as_secs() >= OLD_PLAN_SECONDS;
            self.advice.extend(match meta_client.plan_owner(plan, settings.timeout).await? {
                PlanOwner::Nobody if plan.state == State::Inflight => Some(message!["{action} {time} has failed or was abandoned. ", command, " finishes it, or says why it cannot"]),
                PlanOwner::Nobody => Some(message!["{action} {time} waits to be run. Run ", command, ", or write with {action}.async.enabled=true"]),
                _ => is_old.then(|| message!["{action} {time} is slow. Raise {action}.tasks, compaction.max_memory or compaction.rate.limit"]),
            });
        }
        Ok(busy)
    }

    fn advise_on_cleaning(
        &mut self,
        meta_client: &MetaClient,
        settings: &Settings,
        busy: &PlannedFiles,
    ) {
        let cleanable = cleaning::outdated(meta_client, meta_client.retention(), busy).0.len();
        let is_compacted = compaction::is_expected(meta_client, &settings.compaction);
        let (archivable, hold) = meta_client.archivable(meta_client.retention(), is_compacted);
        // These blockers are normal in a table with frequent commits, and need no advice.
        let is_normal = |hold: &ArchivalBlocker| match hold {
            ArchivalBlocker::Log(_) => true,
            ArchivalBlocker::Uncleaned(time) => {
                meta_client.age(*time) < meta_client.retention().min_age()
            }
            _ => false,
        };
        let hold = hold.filter(|hold| !is_normal(hold));
        if cleanable > self.file_groups.max(1)
            || archivable.len() > meta_client.retention().active_commits().1
        {
            self.advice.push(message![
                format!(
                    "{cleanable} file(s) wait for cleaning, and {} instant(s) for archival. Run ",
                    archivable.len()
                ),
                Term::Clean,
                ", or write with clean.async.enabled=true and \
                 hoodie.table.services.enabled=true"
            ]);
        }
        self.advice.extend(hold.map(|hold| match hold {
            ArchivalBlocker::Pending(write) if write.action.is_commit() => message![
                format!("the unfinished write {} holds archival back. The next ", write.time),
                Term::Write,
                " commits or undoes it"
            ],
            ArchivalBlocker::Pending(plan) => {
                format!("{} {} holds archival back", plan.action.name(), plan.time).into()
            }
            ArchivalBlocker::Savepoint(time) => message![
                "savepoint {time} holds archival back. Once it is no longer needed, remove it with ",
                Term::DeleteSavepoint
            ],
            ArchivalBlocker::Uncleaned(time) | ArchivalBlocker::Log(time) => message![
                "the files that {time} replaced hold archival back until they are cleaned. Lower \
                 clean.retain_hours or clean.retain_commits for a shorter timeline"
            ],
        }));
    }

    fn advise_on_layout(
        &mut self,
        meta_client: &MetaClient,
        table: &StoredTable,
        settings: &Settings,
        busy: &PlannedFiles,
    ) {
        let (view, mut advise) = (meta_client.view(), |is_due: bool, advice: Message| {
            self.advice.extend(is_due.then_some(advice))
        });
        advise(
            self.most_logs_in_a_group >= MANY_LOGS,
            message![
                format!("reads merge up to {} logs in a group. Run ", self.most_logs_in_a_group),
                Term::ScheduleCompaction,
                ", or lower compaction.delta_commits"
            ],
        );
        let mergeable = clustering::groups(view, busy, &settings.clustering, false);
        let needless: usize = mergeable.iter().map(|group| group.len() - 1).sum();
        advise(
            !table.config.is_keyed() && needless >= MANY_SMALL_FILES,
            message![
                "merging would save {needless} small files. Run ",
                Term::Cluster,
                ", or write with clustering.async.enabled=true"
            ],
        );
        advise(
            view.buckets().is_some()
                && view.slices().any(|(_, _, slice)| slice.bytes() >= LARGE_GROUP_BYTES),
            message![
                "a file group has over 4 GiB, which each rewrite reads. Give the table more \
                 buckets with ",
                Term::Alter
            ],
        );
        if let Some(skew) = &self.bucket_skew {
            advise(
                skew.is_high(view.buckets().unwrap_or(0) as usize),
                format!(
                    "bucket {} is {:.1} times the mean. Unless a few hot keys fill its logs, copy the rows to \
                     a table whose hoodie.bucket.index.hash.field has more of the key",
                    skew.largest, skew.times_the_mean
                ).into(),
            );
        }
        if let Some(skew) = self.partition_skew.as_ref().filter(|_| view.buckets().is_some()) {
            advise(
                skew.is_high(self.partitions),
                format!(
                    "partition {} is {:.1} times the mean, and has no more buckets than the others. Set \
                     write.buffer.memory.type=MANAGED, so that its tasks can use what idle ones leave",
                    skew.largest, skew.times_the_mean
                ).into(),
            );
        }
        let amplification = self.write_amplification.unwrap_or(0.0);
        let remedy = if table.config.has_logs() {
            message!["Raise compaction.delta_commits, which is up to 50 if it is not set"]
        } else {
            message![
                "Raise ",
                Term::CommitInterval,
                ", or copy the rows to a table with table.type=MERGE_ON_READ"
            ]
        };
        advise(
            table.config.is_keyed()
                && amplification >= HIGH_AMPLIFICATION
                && self.base_files.bytes >= SIZEABLE_BYTES,
            message!["each changed row has cost {amplification:.0} written rows. ", remedy],
        );
    }
}
