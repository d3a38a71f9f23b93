//! Timeline layout 1, of table version 6.
//!
//! It stores no completion times, so weir puts an empty file `T_C.weir` beside each completed file that it
//! writes. An instant without one counts as completed at the time when it was requested.

mod archive;
mod archive_entry;
mod foreign_logs;

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde::Deserialize;
use weir_storage::{Result, Storage, fail};

use super::{History, Layout, Listing, LogSizes, TableVersion};
use crate::avro::from_avro;
use crate::{Action, CommitMetadata, Instant, InstantTime, State};

const FOLDER: &str = ".hoodie";
const LATER_FOLDER: &str = ".hoodie/timeline";
const COMPLETION_ENDING: &str = ".weir";

pub(super) struct V1;

/// Returns the requested time and the completion time that a file of weir's has in its name.
fn parse_completion(name: &str) -> Option<(InstantTime, InstantTime)> {
    let (time, completed) = name.strip_suffix(COMPLETION_ENDING)?.split_once('_')?;
    time.parse().ok().zip(completed.parse().ok())
}

/// Finds the clusterings among the pending replace commits, which differ from overwrites only by their
/// plans. An instant whose plan is gone has been archived or rolled back since it was listed.
async fn name_clusterings(storage: &Storage, files: &mut Vec<(Instant, String)>) -> Result<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Plan {
        operation_type: String,
    }
    let replacing = || files.iter().filter(|(it, _)| it.action == Action::ReplaceCommit);
    let mut plans: BTreeMap<_, _> = (replacing().filter(|(it, _)| it.state == State::Requested))
        .map(|(instant, path)| (instant.time, path.clone()))
        .collect();
    replacing()
        .filter(|(it, _)| it.completed().is_some())
        .for_each(|(it, _)| drop(plans.remove(&it.time)));
    for (time, path) in plans {
        match storage.get(&path).await?.map(|plan| from_avro::<Plan>(&path, &plan)) {
            None => files.retain(|(it, _)| it.time != time),
            Some(Ok(plan)) if plan.operation_type == "CLUSTER" => {
                let states = files.iter_mut().filter(|(it, _)| it.time == time);
                states.for_each(|(it, _)| it.action = Action::Clustering);
            }
            Some(_) => {}
        }
    }
    Ok(())
}

#[async_trait]
impl Layout for V1 {
    fn folder(&self) -> &'static str {
        FOLDER
    }

    fn history_folder(&self) -> &'static str {
        FOLDER
    }

    fn file_name(&self, instant: &Instant, state: State) -> String {
        match (instant.action, state) {
            (action, State::Completed(_)) => format!("{}.{}", instant.time, action.name()),
            (Action::Clustering, _) => {
                Instant { action: Action::ReplaceCommit, ..*instant }.name(state)
            }
            _ => instant.name(state),
        }
    }

    async fn list(&self, storage: &Storage, version: TableVersion) -> Result<Listing> {
        let (mut listing, mut completions) = (Listing::default(), BTreeMap::new());
        for name in storage.names(FOLDER).await? {
            let path = format!("{FOLDER}/{name}");
            if let Some((time, completed)) = parse_completion(&name) {
                // If a completion was decided twice, the later one counts.
                let known = completions.entry(time).or_insert(completed);
                *known = completed.max(*known);
                listing.companions.push((time, path));
            } else if let Some(instant) = Instant::parse(&name, version) {
                listing.files.push((instant, path));
            }
        }
        for (instant, _) in listing.files.iter_mut().filter(|it| it.0.action != Action::Savepoint) {
            let completed = instant.completed().and(completions.get(&instant.time));
            instant.state = completed.map_or(instant.state, |time| State::Completed(*time));
        }
        name_clusterings(storage, &mut listing.files).await.map(|()| listing)
    }

    async fn check_not_moved(&self, storage: &Storage) -> Result<()> {
        let moved = storage.names(LATER_FOLDER).await?;
        if moved.iter().any(|name| Instant::parse(name, TableVersion::Nine).is_some()) {
            let (table, folder) = (storage.location(), storage.absolute(LATER_FOLDER));
            fail!(
                Corrupt,
                "{table} has table version 6, but instants in {folder}. Finish its upgrade with Hudi"
            );
        }
        Ok(())
    }

    async fn create(&self, storage: &Storage, instant: &Instant, content: Vec<u8>) -> Result<()> {
        let content = match instant.state {
            // A savepoint has the instant time of its commit, and must not change that one's completion.
            State::Completed(completed) if instant.action != Action::Savepoint => {
                let name = format!("{}_{completed}{COMPLETION_ENDING}", instant.time);
                storage.create(&format!("{FOLDER}/{name}"), "").await.map(|_| content)?
            }
            // Hudi reads the plan of a running clean from its inflight file.
            State::Inflight if instant.action == Action::Clean => {
                storage.get(&instant.path(State::Requested)).await?.unwrap_or_default().into()
            }
            _ => content,
        };
        storage.create(&instant.path(instant.state), content).await.map(drop)
    }

    fn commit_file(&self, metadata: &CommitMetadata) -> Vec<u8> {
        serde_json::to_vec(metadata).expect("a commit is plain data")
    }

    async fn history(&self, storage: &Storage, version: TableVersion) -> Result<Box<dyn History>> {
        Ok(Box::new(archive::Archive::load(storage, version).await?))
    }

    fn has_completion_times(&self) -> bool {
        false
    }

    fn names_logs_after_slices(&self) -> bool {
        true
    }

    async fn delete_foreign_logs(
        &self,
        storage: &Storage,
        live: &LogSizes<'_>,
        failed: InstantTime,
    ) -> Result<()> {
        foreign_logs::delete(storage, live, failed).await
    }
}
