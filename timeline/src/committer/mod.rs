//! The commit protocol, run by the one process that owns a table.
//!
//! A write takes these steps: the decision to open an instant, the requested file, the heartbeat
//! and the inflight file, a marker before each data file, the decision to commit, and the completed
//! file. After an error the outcome may be unknown, so the committer must be dropped. The next one
//! finishes what the decision log says.

mod altering;
mod recovery;
mod restoring;

use futures::future::join;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use weir_storage::{Error, Result, Storage, error, fail, log_warning, new_uuid};

use crate::data_file::is_log;
use crate::decisions::{Decision, DecisionLog, LogState, Owner};
use crate::fence::taken_over;
use crate::versioned::{from_versioned, to_versioned};
use crate::{
    CommitMetadata, Fence, FileSystemView, InstantTime, MetaClient, Properties, Retention, State,
    SyncSettings, TableContext, Zone, heartbeat, markers,
};

/// The job that commits, and its table.
#[derive(Clone, Debug)]
pub struct CommitterSettings {
    /// The table's folder, the clock and the ids.
    pub context: TableContext,
    /// The job's id. A new run of the same job replaces this one without needing `take_over`.
    pub job: String,
    /// Whether to take the table over from a different job.
    pub take_over: bool,
}

/// What a run saw of the table when it started. It lets the run detect later that a newer run has
/// overtaken it.
#[derive(Debug)]
pub struct Claim {
    settings: CommitterSettings,
    owner: Owner,
    predecessor: Option<Owner>,
    /// Whether the predecessor has been found dead, although its heartbeat may not have expired.
    is_predecessor_gone: bool,
    table: Option<Uuid>,
    retention: Retention,
    sync: SyncSettings,
}

impl Claim {
    /// Reads the decision log. It writes nothing, except to finish an alteration that is decided,
    /// so that the caller goes on to read the altered table.
    pub async fn new(settings: CommitterSettings) -> Result<Self> {
        let TableContext { storage, clock, ids } = &settings.context;
        let started = InstantTime::at(clock.now(), Zone::Utc);
        let owner = Owner { job: settings.job.clone(), run: new_uuid(&**ids), started };
        let log = DecisionLog::load(storage).await?;
        if matches!(&log.unfinished, Some(Decision::Commit { metadata, .. }) if metadata.is_alteration())
        {
            MetaClient::open(settings.context.clone()).await?.catch_up().await?;
        }
        let LogState { owner: predecessor, table, retention, sync, .. } = log.log_state().clone();
        Ok(Self {
            settings,
            owner,
            predecessor,
            is_predecessor_gone: false,
            table,
            retention,
            sync,
        })
    }

    /// Fails if `given` sets a limit that the table's clean policy ignores, since files would then
    /// be deleted sooner than the user expects.
    pub fn check_retention(&self, given: Retention) -> Result<()> {
        given.check(self.retention)
    }

    /// Fails if `given` does not fit the table's stored sync settings.
    pub fn check_sync_settings(&self, given: &SyncSettings) -> Result<()> {
        given.over(&self.sync).map(drop)
    }

    /// Returns a fence that detects a newer run, for use until this run has taken the table over.
    pub fn fence(&self) -> Fence {
        let (owner, predecessor) = (self.owner.clone(), self.predecessor.clone());
        Fence { storage: self.context().storage.clone(), table: self.table, owner, predecessor }
    }

    /// The table's folder, the clock and the ids.
    pub fn context(&self) -> &TableContext {
        &self.settings.context
    }
}

/// An instant whose files are durable, with the metadata that its commit will have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PreparedCommit {
    /// The instant.
    pub instant: InstantTime,
    /// The content of its completed file.
    pub metadata: CommitMetadata,
}

#[derive(Serialize, Deserialize)]
struct PreparedCommits<T> {
    commits: T,
}

impl PreparedCommit {
    /// Serializes prepared commits for a handle.
    pub fn to_json(commits: &[Self]) -> String {
        to_versioned(&PreparedCommits { commits })
    }

    /// Reads what [`Self::to_json`] wrote.
    pub fn from_json(json: &[u8]) -> Result<Vec<Self>> {
        from_versioned::<PreparedCommits<_>>("the handle", json).map(|stored| stored.commits)
    }
}

/// The owner of a table.
#[derive(Debug)]
pub struct Committer {
    meta_client: MetaClient,
    owner: Owner,
    /// The id of this owner's last entry in the log.
    entry: Uuid,
    /// The instants that this run has opened and not committed.
    opened: Vec<InstantTime>,
}

impl Committer {
    /// The table's live files, as of the last listing.
    pub fn view(&self) -> &FileSystemView {
        &self.meta_client.view
    }

    /// How long ago the last commit was completed.
    pub fn last_commit_age(&self) -> Option<std::time::Duration> {
        self.view().commits().values().max().map(|completed| self.meta_client.age(*completed))
    }

    /// The current time, in the timeline's zone.
    pub fn now(&self) -> InstantTime {
        self.meta_client.time_before(std::time::Duration::ZERO)
    }

    /// The table's properties, as of the last refresh.
    pub fn properties(&self) -> &Properties {
        &self.meta_client.properties
    }

    /// Returns a fence that detects whether this run has been replaced.
    pub fn fence(&self) -> Fence {
        let (storage, owner) = (self.storage().clone(), self.owner.clone());
        Fence { storage, table: self.log_state().table, owner, predecessor: None }
    }

    /// Stores `properties`, unless the table has them already.
    pub async fn set_properties(&mut self, properties: Properties) -> Result<()> {
        if properties == *self.properties() {
            return Ok(());
        }
        self.check_not_fenced().await?;
        self.meta_client.store_properties(properties).await
    }

    fn storage(&self) -> &Storage {
        self.meta_client.storage()
    }

    fn log_state(&self) -> &LogState {
        self.meta_client.log_state()
    }

    /// Reads the properties and the timeline again, since services and other engines write too.
    pub async fn refresh(&mut self) -> Result<()> {
        self.meta_client.refresh().await
    }

    /// Like [`Self::refresh`], just before an instant is opened or committed.
    pub async fn refresh_for_decision(&mut self) -> Result<()> {
        self.meta_client.refresh_for(true).await
    }

    /// Creates the table, unless it exists.
    pub async fn create_table(&mut self) -> Result<()> {
        if !self.meta_client.is_created {
            self.check_not_fenced().await?;
            self.properties().create(self.storage()).await?;
            self.meta_client.is_created = true;
        }
        Ok(())
    }

    /// Stores the retention settings that are set in `given`, and keeps the others.
    pub async fn retain(&mut self, given: Retention) -> Result<()> {
        self.meta_client.retain(given).await
    }

    /// Stores the sync settings that are set in `given`, and keeps the others.
    pub async fn set_sync_settings(&mut self, given: &SyncSettings) -> Result<()> {
        self.meta_client.set_sync_settings(given).await
    }

    /// The table as this run last read it.
    pub fn meta_client(&self) -> &MetaClient {
        &self.meta_client
    }

    /// Begins a write. On return it is inflight, and files may be marked and written.
    ///
    /// Returns `None` if a service has decided something since the last refresh, or if a compaction had to be
    /// planned first. The table has then been refreshed, so the caller can see whether it
    /// [owes a gap](MetaClient::owes_gap).
    pub async fn open_instant(&mut self, is_overwrite: bool) -> Result<Option<InstantTime>> {
        self.create_table().await?;
        if self.meta_client.plan_in_gap().await? {
            return Ok(None);
        }
        self.meta_client.read_planned_groups().await?;
        let reserves = self.meta_client.writes_reserve_times()
            && !is_overwrite
            && !self.meta_client.has_open_writes();
        let (reserved, time) = match self.time_below_aborted_writes() {
            Some(time) => (None, time),
            None if reserves => {
                (Some(self.meta_client.next_time().await), self.meta_client.next_time().await)
            }
            None => (None, self.meta_client.next_time().await),
        };
        if !self.try_decide(Decision::Open { instant: time, is_overwrite, reserved }).await? {
            return Ok(None);
        }
        self.opened.push(time);
        let instant = self.meta_client.write_instant(time, is_overwrite, State::Inflight);
        let (renewed, begun) =
            join(heartbeat::renew_instant(self.storage(), time), self.meta_client.begin(&instant))
                .await;
        renewed.and(begun).map(|()| Some(time))
    }

    /// The instant time for the table's first commit, if earlier writes were aborted. Hudi's
    /// readers treat every file that is older than the first commit as committed. So that commit
    /// must be older than any aborted write, for which a late upload may still land.
    fn time_below_aborted_writes(&self) -> Option<InstantTime> {
        let log_state = self.log_state();
        let is_first = self.view().first_commit().is_none() && log_state.open.is_empty();
        log_state.earliest_time.filter(|_| is_first)?.previous()
    }

    /// Records that a host may hold a handle to the instant. Other jobs then cannot take the table
    /// without `take_over`.
    pub async fn prepare(&mut self, instant: InstantTime) -> Result<()> {
        self.decide(Decision::Prepare { instant }).await
    }

    /// Fails if a compaction that was planned since the instant began would hide one of its files.
    pub async fn check_base_files(&self, commit: &PreparedCommit) -> Result<()> {
        self.meta_client.check_base_files(commit.instant, &commit.metadata).await
    }

    /// Whether the instant is committed, as of the last listing.
    pub async fn is_committed(&self, time: InstantTime) -> Result<bool> {
        if self.view().archived_through() < Some(time) {
            return Ok(self.view().commits().contains_key(&time));
        }
        let archived = FileSystemView::archived_commits(
            self.storage(),
            self.meta_client.version(),
            Some(time),
            Some(time),
        )
        .await?;
        Ok(archived.contains_key(&time))
    }

    /// Fails unless the instant is the next that can be committed.
    pub async fn check_pending(&self, commit: &PreparedCommit) -> Result<()> {
        let time = commit.instant;
        if self.log_state().is_open(time) && self.meta_client.is_intact(time).await? {
            return match self.log_state().open.first().filter(|first| first.time < time) {
                None => Ok(()),
                Some(first) => Err(error!(
                    InvalidOptions,
                    "instant {time} builds on {}, which is not committed. Commit its handle first",
                    first.time
                )),
            };
        }
        self.check_not_fenced().await?;
        let missing = self.missing_files(commit).await?;
        fail!(
            Conflict,
            "instant {time} cannot be committed to {}: it was rolled back, or belongs to another \
             table{missing}. Write its rows again from the source",
            self.storage().location()
        )
    }

    /// Commits an instant. The caller must have just refreshed, and checked the commit against the
    /// table. It then calls [`Self::unmark`].
    pub async fn commit(&mut self, commit: &PreparedCommit) -> Result<()> {
        self.commit_if(commit, |_| Ok(())).await
    }

    /// Commits an instant, if `check` accepts the table as it is just before.
    async fn commit_if(
        &mut self,
        commit: &PreparedCommit,
        check: impl Fn(&FileSystemView) -> Result<()>,
    ) -> Result<()> {
        let instant = commit.instant;
        let adds_logs = commit.metadata.files().any(|file| is_log(&file.path));
        loop {
            self.meta_client.publish_deferred_plan().await?;
            self.meta_client.check_log_names(instant, &commit.metadata).await?;
            check(self.view())?;
            let has_logs = adds_logs || self.view().totals().log_bytes > 0;
            if let Some(guarded) = self.meta_client.guarded_properties().filter(|_| has_logs) {
                self.set_properties(guarded).await?;
            }
            self.check_base_files(commit).await?;
            let (completed, mut metadata) =
                (self.meta_client.next_time().await, commit.metadata.clone());
            replace_overwritten(&mut metadata, self.view());
            if self.try_decide(Decision::Commit { instant, completed, metadata }).await? {
                break;
            }
        }
        if !self.is_committed(instant).await? {
            fail!(Conflict, "another engine has rolled instant {instant} back. Run again");
        }
        self.opened.retain(|time| *time != instant);
        if let Err(error) = self.undo_dead_writes().await {
            warn_of_leftovers(instant, self.fence().explain(error).await);
        }
        Ok(())
    }

    async fn undo_dead_writes(&mut self) -> Result<()> {
        self.undo_late_instants().await?;
        self.undo_abandoned_writes().await
    }

    /// Deletes the markers and the heartbeat of a committed instant. The future does not borrow the
    /// committer, so the next write need not wait for it.
    pub fn unmark(&self, instant: InstantTime) -> impl Future<Output = ()> + use<> {
        let (storage, fence) = (self.storage().clone(), self.fence());
        async move {
            let (unmarked, stopped) = join(
                markers::delete(&storage, instant),
                heartbeat::delete_instant(&storage, instant),
            )
            .await;
            if let Err(error) = unmarked.and(stopped) {
                warn_of_leftovers(instant, fence.explain(error).await);
            }
        }
    }

    /// Renews the heartbeats of the owner and of its open instants.
    pub async fn heartbeat(&self) -> Result<()> {
        heartbeat::renew_owner(self.storage(), &*self.meta_client.context.clock, &self.owner)
            .await?;
        for open in &self.log_state().open {
            heartbeat::renew_instant(self.storage(), open.time).await?;
        }
        Ok(())
    }

    /// Fails if another writer has taken the table over.
    pub async fn check_not_fenced(&self) -> Result<()> {
        self.check_owner(self.log_state())?;
        let changed = self.meta_client.log.if_changed().await?;
        changed.map_or(Ok(()), |log| self.check_owner(log.log_state()))
    }

    fn check_owner(&self, log_state: &LogState) -> Result<()> {
        if log_state.owner_entry == self.entry { Ok(()) } else { Err(self.fenced(log_state)) }
    }

    /// Retries a decision until it is appended. It must not contain a new instant time, which a
    /// service's decision could make stale.
    async fn decide(&mut self, decision: Decision) -> Result<()> {
        self.meta_client.log.forget_listing();
        while !self.try_decide(decision.clone()).await? {}
        Ok(())
    }

    /// Returns whether the decision was appended. If a service appended first, the table has been
    /// refreshed.
    async fn try_decide(&mut self, decision: Decision) -> Result<bool> {
        self.check_owner(self.log_state())?;
        let id = new_uuid(&*self.meta_client.context.ids);
        let is_confirmed = self.meta_client.append(id, decision).await?;
        if self.log_state().owner_entry == id {
            self.entry = id;
        }
        if !is_confirmed {
            self.check_owner(self.log_state())?;
            self.meta_client.settle().await?;
        }
        Ok(self.entry == id)
    }

    fn fenced(&self, log_state: &LogState) -> Error {
        let is_given_up = self.opened.iter().any(|time| log_state.aborted.contains(time));
        match &log_state.owner {
            Some(owner) if *owner == self.owner && is_given_up => error!(
                Conflict,
                "this job seemed dead, since it had no heartbeat, so a compaction of {} \
                 gave its open write up. What was committed stays. Run again",
                self.storage().location()
            ),
            // The newer entry is our own: its write reported a failure, and then landed anyway.
            Some(owner) if *owner == self.owner => {
                error!(
                    Unavailable,
                    "a write to the decision log seemed to fail, but landed later. Run again"
                )
            }
            successor => taken_over(self.storage(), &self.owner, successor.as_ref()),
        }
    }
}

fn warn_of_leftovers(instant: InstantTime, error: Error) {
    log_warning![
        "instant {instant} is committed, and the next run will finish cleaning up: ",
        error.message()
    ];
}

/// Lists the file groups that an overwrite replaces: all, or those of the written partitions.
fn replace_overwritten(metadata: &mut CommitMetadata, view: &FileSystemView) {
    if metadata.is_alteration() {
        return;
    }
    metadata.partition_to_replace_file_ids.clear();
    match metadata.operation_type.as_str() {
        "INSERT_OVERWRITE_TABLE" => {
            view.slices().for_each(|(partition, id, _)| metadata.replace(partition, id));
        }
        "INSERT_OVERWRITE" => {
            for partition in metadata.partition_to_write_stats.keys().cloned().collect::<Vec<_>>() {
                view.groups_of(&partition).for_each(|id| metadata.replace(&partition, id));
            }
        }
        _ => {}
    }
}
