//! Returns a table to an earlier commit, by deleting all later ones.
//!
//! A savepoint keeps the cleaner from that commit's files, and the pending restore keeps every process from
//! adding to the timeline. Each step works out from the table what is left to do, so a restore can be run again.

use std::collections::BTreeSet;

use serde_json::Value;
use weir_storage::{Result, Term, fail};

use super::Committer;
use crate::data_file::{PARTITION_FILE, name_of};
use crate::decisions::Decision;
use crate::folder::own_files;
use crate::restore::{RestorePlan, Undone};
use crate::{
    Action, DataFileName, FileSystemView, Instant, InstantTime, MetaClient, State, commit_file,
    create_partition, file_path, partition_of,
};

/// The comment of a savepoint that is made only for a restore.
const TEMPORARY: &str = "made for a restore";

/// Whether a restore to the commit `to` takes this instant off the timeline.
fn is_undone(instant: &Instant, to: InstantTime) -> bool {
    let is_plan =
        matches!(instant.action, Action::Compaction | Action::LogCompaction | Action::Clustering);
    instant.time > to && (instant.action.is_commit() || is_plan)
}

impl MetaClient {
    /// Returns what a restore to the commit `to` would undo. Fails if it is not possible.
    pub async fn check_restore(&self, to: InstantTime) -> Result<Undone> {
        let storage = self.storage();
        match RestorePlan::pending(storage, &self.timeline).await? {
            Some((_, plan)) if plan.to == to => return Undone::load(storage, to).await,
            Some(_) => crate::restore::check_none_pending(storage, &self.timeline).await?,
            None => {}
        }
        let state = self.retained_state(to).await?;
        if let Some(later) = self.timeline.savepoints().find(|it| *it > to) {
            fail!(
                InvalidOptions,
                [
                    "the restore would undo commit {later}, which has a savepoint. Remove that first, with ",
                    Term::DeleteSavepoint
                ]
            );
        }
        if let Some(reason) = self.obstacle(&state, to).await? {
            fail!(
                Unsupported,
                "the table cannot return to commit {to}, since {reason}. Choose another commit"
            );
        }
        let mut positions = self.view.positions().clone();
        positions.retain(|source, position| state.positions().get(source) != Some(position));
        let mut restored = state.positions().clone();
        restored.retain(|source, _| positions.contains_key(source));
        let writes =
            self.timeline.commits().filter(|it| it.time > to && !self.view.is_service(it.time));
        Ok(Undone { to, writes: writes.count() as u64, positions, restored })
    }

    /// Looks for a file of the `state` that has been changed, or written, with knowledge of later commits.
    async fn obstacle(&self, state: &FileSystemView, to: InstantTime) -> Result<Option<String>> {
        for (_, _, slice) in state.slices() {
            for log in &slice.logs {
                if self.view.file(&log.path).is_some_and(|now| now.instant > to) {
                    return Ok(Some(format!("Hudi has appended to {} since", log.path)));
                }
                let is_void = |plan: &InstantTime| {
                    slice.base.as_ref().is_some_and(|base| base.instant < *plan)
                        && !self.timeline.is_pending(*plan)
                };
                if let Some(plan) = log.named_after.filter(is_void) {
                    return Ok(Some(format!(
                        "its logs belong to compaction {plan}, which was given up later"
                    )));
                }
            }
        }
        let fields = |schema: Option<&str>| {
            let mut schema: Value = serde_json::from_str(schema?).ok()?;
            serde_json::from_value::<Vec<Value>>(schema["fields"].take()).ok()
        };
        let restored = self.timeline.get(to).and_then(Instant::completed);
        for service in
            self.timeline.commits().filter(|it| it.time < to && it.completed() > restored)
        {
            let path = service.path(service.state);
            let content = self.storage().get(&path).await?.unwrap_or_default();
            let metadata = commit_file::decode(&self.storage().absolute(&path), &content)?;
            let both = fields(state.schema()).zip(fields(metadata.schema()));
            if metadata.files().next().is_some()
                && both.is_some_and(|(then, later)| !then.iter().all(|it| later.contains(it)))
            {
                return Ok(Some(format!(
                    "{} has rewritten its rows with later types",
                    service.time
                )));
            }
        }
        Ok(None)
    }
}

impl Committer {
    /// Returns the table to the commit `to`. The result has the restore's instant, unless there was nothing
    /// to undo.
    pub async fn restore(&mut self, to: InstantTime) -> Result<(Option<InstantTime>, Undone)> {
        // The committer's own view has no old files.
        let mut table = MetaClient::open(self.meta_client.context.clone()).await?;
        table.catch_up().await?;
        let undone = table.check_restore(to).await?;
        let mut pending = RestorePlan::pending(table.storage(), &table.timeline).await?;
        while pending.is_none() && table.timeline.instants().any(|it| is_undone(it, to)) {
            table.create_savepoint(to, TEMPORARY).await?;
            self.check_exist(&table.state_at(to).await?).await?;
            undone.store(table.storage()).await?;
            let later: Vec<_> =
                table.timeline.instants().filter(|it| is_undone(it, to)).copied().collect();
            self.check_not_fenced().await?;
            table.request(Action::Restore, RestorePlan::content(to, &later), None).await?;
            pending = RestorePlan::pending(table.storage(), &table.timeline).await?;
        }
        if let Some((instant, plan)) = &pending {
            self.undo_after(instant, plan.to).await?;
            table.catch_up().await?;
            while table.timeline.is_pending(instant.time) {
                table.complete(instant, plan.record(instant.time)).await?;
            }
        }
        if table.savepoint_comment(to).await?.as_deref() == Some(TEMPORARY) {
            table.delete_savepoint(to).await?;
        }
        table.lift_upsert_guard().await?;
        Ok((pending.map(|(instant, _)| instant.time), undone))
    }

    /// Another engine's cleaner may have deleted more than its records say.
    async fn check_exist(&self, state: &FileSystemView) -> Result<()> {
        let stored: BTreeSet<_> =
            own_files(self.storage()).await?.into_iter().map(|it| it.path).collect();
        let mut files = state.slices().flat_map(|(_, _, slice)| slice.files());
        match files.find(|file| !stored.contains(&file.path)) {
            Some(file) => fail!(
                Corrupt,
                "{} is missing. Choose another commit",
                self.storage().absolute(&file.path)
            ),
            None => Ok(()),
        }
    }

    async fn undo_after(&mut self, restore: &Instant, to: InstantTime) -> Result<()> {
        self.decide(Decision::Restore { to }).await?;
        self.refresh().await?;
        let (storage, state) = (self.storage().clone(), self.meta_client.state_at(to).await?);
        restore.create(&storage, State::Inflight, Vec::new()).await?;
        if let Some(guarded) =
            self.meta_client.guarded_properties().filter(|_| state.totals().log_bytes > 0)
        {
            self.set_properties(guarded).await?;
        }
        // The lists are made before the last check of the owner, so a process that pauses later deletes
        // nothing that its successor has written.
        let stored: BTreeSet<_> =
            own_files(&storage).await?.into_iter().map(|it| it.path).collect();
        self.check_not_fenced().await?;
        let timeline = &self.meta_client.timeline;
        let mut instants: Vec<_> = timeline.all_files().filter(|it| is_undone(&it.0, to)).collect();
        // Completed files come first, the newest before the others, so readers only see states that there were.
        instants.sort_by_key(|(instant, _)| std::cmp::Reverse(instant.state));
        let completed = instants.partition_point(|(instant, _)| instant.completed().is_some());
        for (_, path) in &instants[..completed] {
            storage.delete(std::slice::from_ref(path)).await?;
        }

        let is_marked = |partition: &str| stored.contains(&file_path(partition, PARTITION_FILE));
        let known: BTreeSet<_> =
            state.slices().map(|it| it.0).chain(state.old_files().map(|it| it.0)).collect();
        let is_later = |path: &&String| match DataFileName::parse(path) {
            // The name of a log from Hudi 0.x does not tell which commit has written it.
            Some(name)
                if name.is_foreign_log() && restore.version.layout().names_logs_after_slices() =>
            {
                !state.lists(path)
            }
            Some(name) => name.instant > to,
            // Spark would fail on a folder whose name fits only a later partition column.
            None => name_of(path) == PARTITION_FILE && !known.contains(partition_of(path)),
        };
        storage.delete(&stored.iter().filter(is_later).cloned().collect::<Vec<_>>()).await?;
        for partition in state.partitions().filter(|it| !is_marked(it)) {
            create_partition(&storage, partition, to).await?;
        }
        let is_gone = |time: &InstantTime| instants.iter().any(|(it, _)| it.time == *time);
        let companions = timeline.companions.iter().filter(|(time, _)| is_gone(time));
        storage.delete(&companions.map(|(_, path)| path.clone()).collect::<Vec<_>>()).await?;
        for state in [State::Inflight, State::Requested] {
            let files = instants.iter().filter(|(instant, _)| instant.state == state);
            storage.delete(&files.map(|(_, path)| path.clone()).collect::<Vec<_>>()).await?;
        }
        Ok(())
    }
}
