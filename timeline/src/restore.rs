//! Hudi's records of a restore, and what weir keeps beside them.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weir_storage::{Result, Storage, Term, fail};

use crate::avro::{from_avro, to_avro};
use crate::{
    Action, Instant, InstantTime, Positions, State, Timeline, read_versioned, record_schemas,
    to_versioned,
};

const UNDONE_FILE: &str = ".hoodie/.weir/restore.json";

/// What the last restore has undone. It is stored before any commit is deleted, so that a restore which is
/// run again can still tell.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Undone {
    /// The commit that the table has returned to.
    pub to: InstantTime,
    /// The number of writes that were undone.
    pub writes: u64,
    /// The source positions that those writes had reached, where they differ from the restored ones.
    pub positions: Positions,
    /// The restored positions of the same sources, where they have one.
    pub restored: Positions,
}

impl Undone {
    pub(crate) async fn load(storage: &Storage, to: InstantTime) -> Result<Self> {
        let stored: Option<Self> = read_versioned(storage, UNDONE_FILE).await?;
        Ok(stored.filter(|it| it.to == to).unwrap_or(Self { to, ..Self::default() }))
    }

    pub(crate) async fn store(&self, storage: &Storage) -> Result<()> {
        storage.put(UNDONE_FILE, to_versioned(self)).await
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RestorePlan {
    #[serde(default)]
    instants_to_rollback: Vec<Value>,
    #[serde(rename = "savepointToRestoreTimestamp")]
    pub(crate) to: InstantTime,
}

impl RestorePlan {
    pub(crate) fn content(to: InstantTime, undone: &[Instant]) -> Vec<u8> {
        let info = |it: &Instant| json!({"commitTime": it.time, "action": it.action.name()});
        let plan = json!({
            "instantsToRollback": Vec::from_iter(undone.iter().rev().map(info)),
            "savepointToRestoreTimestamp": to,
        });
        to_avro(&record_schemas::RESTORE_PLAN, &plan)
    }

    /// Returns the restore that is not completed, with its plan.
    pub(crate) async fn pending(
        storage: &Storage,
        timeline: &Timeline,
    ) -> Result<Option<(Instant, Self)>> {
        let Some(instant) = timeline.pending().find(|it| it.action == Action::Restore) else {
            return Ok(None);
        };
        let path = instant.path(State::Requested);
        let content = storage.get(&path).await?.unwrap_or_default();
        Ok(Some((*instant, from_avro(&storage.absolute(&path), &content)?)))
    }

    /// The content of the completed file. Only Hudi's metadata table would need the deleted files.
    pub(crate) fn record(&self, restore: InstantTime) -> Vec<u8> {
        let record = json!({
            "startRestoreTime": restore,
            "timeTakenInMillis": 0,
            "instantsToRollback": Vec::from_iter(self.instants_to_rollback.iter().map(|it| &it["commitTime"])),
            "hoodieRestoreMetadata": {},
            "restoreInstantInfo": self.instants_to_rollback,
        });
        to_avro(&record_schemas::RESTORE, &record)
    }
}

/// Fails while a restore is running, or after it has been interrupted.
pub(crate) async fn check_none_pending(storage: &Storage, timeline: &Timeline) -> Result<()> {
    match RestorePlan::pending(storage, timeline).await? {
        None => Ok(()),
        Some((_, RestorePlan { to, .. })) => fail!(
            Conflict,
            [
                format!(
                    "{} is being restored to commit {to}. If that has stopped, run ",
                    storage.location()
                ),
                Term::Restore,
                " to that commit again"
            ]
        ),
    }
}
