//! Rolls back a failed write as Java Hudi does: it writes a plan, deletes the write's files, and
//! removes its instant from the timeline.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use weir_storage::{Result, Storage};

use crate::avro::{from_avro, to_avro};
use crate::{
    Action, DataFileName, Instant, InstantTime, State, file_path, heartbeat, markers, partition_of,
    record_schemas,
};

#[derive(Debug, Serialize, Deserialize)]
struct Plan {
    #[serde(rename = "instantToRollback")]
    target: InstantInfo,
    #[serde(rename = "RollbackRequests", default)]
    requests: Vec<Request>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct InstantInfo {
    commit_time: InstantTime,
    action: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    partition_path: String,
    file_id: String,
    latest_base_instant: String,
    files_to_be_deleted: Vec<String>,
    /// The size of each log, which Hudi 0.14 gives as -1.
    log_blocks_to_be_deleted: BTreeMap<String, i64>,
}

/// A rollback whose plan is on the timeline.
#[derive(Debug)]
pub(crate) struct Rollback {
    instant: Instant,
    plan: Plan,
}

impl Rollback {
    /// Writes the plan to roll back the pending write `failed`. The rollback gets the instant time
    /// `time`.
    pub(crate) async fn plan(
        storage: &Storage,
        time: InstantTime,
        failed: &Instant,
    ) -> Result<Self> {
        let mut files = markers::marked_files(storage, failed.time).await?;
        if files.is_empty() && failed.state == State::Inflight {
            files = files_by_listing(storage, failed.time).await?;
        }
        let request = |path: &String| Request {
            partition_path: partition_of(path).to_owned(),
            files_to_be_deleted: vec![storage.absolute(path)],
            ..Request::default()
        };
        let plan = Plan {
            target: InstantInfo {
                commit_time: failed.time,
                action: failed.action.name().to_owned(),
            },
            requests: files.iter().map(request).collect(),
        };
        let instant =
            Instant { time, action: Action::Rollback, state: State::Requested, ..*failed };
        let content = to_avro(&record_schemas::ROLLBACK_PLAN, &plan);
        instant.create(storage, State::Requested, content).await?;
        Ok(Self { instant, plan })
    }

    /// Reads the plan of a pending rollback.
    pub(crate) async fn load(storage: &Storage, instant: &Instant) -> Result<Option<Self>> {
        let path = instant.path(State::Requested);
        let Some(content) = storage.get(&path).await? else { return Ok(None) };
        Ok(Some(Self { instant: *instant, plan: from_avro(&storage.absolute(&path), &content)? }))
    }

    /// The write that is rolled back. It is `None` for a table service, whose rollback is left to
    /// the engine that planned it.
    pub(crate) fn target_write(&self) -> Option<Instant> {
        let action = Action::named(&self.plan.target.action).filter(|action| action.is_commit())?;
        Some(Instant {
            time: self.plan.target.commit_time,
            action,
            state: State::Inflight,
            ..self.instant
        })
    }

    /// The files to delete: each as the plan names it, and relative to the table.
    pub(crate) fn paths(&self) -> impl Iterator<Item = (&String, String)> {
        // Build each path from the file's name, since the table may have moved. Files of other
        // instants are never deleted.
        let target = self.plan.target.commit_time;
        self.plan.requests.iter().flat_map(move |request| {
            request.files_to_be_deleted.iter().filter_map(move |file| {
                let name = DataFileName::parse(file).filter(|name| name.instant == target)?;
                Some((file, file_path(&request.partition_path, name)))
            })
        })
    }

    /// Carries the plan out. Safe to repeat.
    pub(crate) async fn run(
        &self,
        storage: &Storage,
        failed: &Instant,
        completed: InstantTime,
    ) -> Result<()> {
        self.instant.create(storage, State::Inflight, Vec::new()).await?;
        let (files, paths): (Vec<_>, Vec<_>) = self.paths().unzip();
        let mut deleted = BTreeMap::<&str, Vec<&String>>::new();
        for (file, path) in files.into_iter().zip(&paths) {
            deleted.entry(partition_of(path)).or_default().push(file);
        }
        storage.delete(&paths).await?;
        storage.delete(&[failed.path(State::Inflight)]).await?;
        storage.delete(&[failed.path(State::Requested)]).await?;
        let partitions = deleted.into_iter().map(|(partition, files)| {
            let outcome = json!({
                "partitionPath": partition, "successDeleteFiles": files, "failedDeleteFiles": [],
                "rollbackLogFiles": {}, "logFilesFromFailedCommit": {},
            });
            (partition, outcome)
        });
        let metadata = json!({
            "startRollbackTime": self.instant.time,
            "timeTakenInMillis": 0,
            "totalFilesDeleted": paths.len(),
            "commitsRollback": [failed.time],
            "partitionMetadata": partitions.collect::<BTreeMap<_, _>>(),
            "instantsRollback": [self.plan.target],
        });
        let content = to_avro(&record_schemas::ROLLBACK, &metadata);
        self.instant.create(storage, State::Completed(completed), content).await?;
        sweep(storage, failed.time).await
    }
}

/// Deletes what is left of an aborted instant: its marked files, its markers and its heartbeat.
pub(crate) async fn sweep(storage: &Storage, aborted: InstantTime) -> Result<()> {
    storage.delete(&markers::marked_files(storage, aborted).await?).await?;
    markers::delete(storage, aborted).await?;
    heartbeat::delete_instant(storage, aborted).await
}

/// Finds a write's files by listing the whole table. This is the fallback for a write without
/// markers, whose files would count as committed once archival has passed it.
pub(crate) async fn files_by_listing(
    storage: &Storage,
    instant: InstantTime,
) -> Result<Vec<String>> {
    let paths = crate::folder::own_files(storage).await?.into_iter().map(|file| file.path);
    let is_of_instant =
        |path: &String| DataFileName::parse(path).is_some_and(|name| name.instant == instant);
    Ok(paths.filter(is_of_instant).collect())
}
