//! Signs of life: of the job that owns a table, and of pending instants.
//!
//! They only keep a stray command from taking a table over. Safety never depends on them.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use weir_storage::{Clock, Result, Storage, Term, fail};

use crate::InstantTime;
use crate::decisions::{Owner, Standing};
use crate::versioned::{from_versioned, to_versioned};

const ALIVE_FOLDER: &str = ".hoodie/.weir/alive";
const HEARTBEAT_FOLDER: &str = ".hoodie/.heartbeat";

/// How long an owner counts as alive after its last sign.
const OWNER_LIFETIME: Duration = Duration::from_secs(30);

/// How long Hudi's heartbeat protects a pending instant, by its defaults.
pub(crate) const HEARTBEAT_LIFETIME: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Sign {
    pub(crate) unix_seconds: u64,
}

impl Sign {
    pub(crate) fn age(self, clock: &dyn Clock) -> Duration {
        Duration::from_secs(unix_seconds(clock).saturating_sub(self.unix_seconds))
    }
}

/// Without a clock, the sign has long run out.
pub(crate) async fn write_sign(
    storage: &Storage,
    path: &str,
    clock: Option<&dyn Clock>,
) -> Result<()> {
    storage.put(path, to_versioned(&Sign { unix_seconds: clock.map_or(0, unix_seconds) })).await
}

pub(crate) async fn read_sign(storage: &Storage, path: &str) -> Result<Option<Sign>> {
    let sign = storage.get(path).await?;
    sign.map(|sign| from_versioned(&storage.absolute(path), &sign)).transpose()
}

fn sign_path(owner: &Owner) -> String {
    format!("{ALIVE_FOLDER}/{}.json", owner.run)
}

fn unix_seconds(clock: &dyn Clock) -> u64 {
    clock.now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

pub(crate) async fn show_alive(storage: &Storage, clock: &dyn Clock, owner: &Owner) -> Result<()> {
    write_sign(storage, &sign_path(owner), Some(clock)).await
}

pub(crate) async fn forget(storage: &Storage, owner: &Owner) -> Result<()> {
    storage.delete(&[sign_path(owner)]).await
}

/// Refuses `job` if another job is alive or has prepared checkpoints.
pub(crate) async fn check_vacant(
    storage: &Storage,
    clock: &dyn Clock,
    standing: &Standing,
    job: &str,
) -> Result<()> {
    let Some(owner) = standing.owner.as_ref().filter(|owner| owner.job != job) else {
        return Ok(());
    };
    let (table, other) = (storage.location(), &owner.job);
    if standing.open.iter().any(|open| open.is_prepared) {
        fail!(
            Owned,
            [
                "{table} belongs to the job `{other}`, which has prepared checkpoints; this \
                 job is `{job}`. Let that job restore them, or ",
                Term::TakeOver,
                " to drop them"
            ]
        );
    }
    if let Some((_, age)) = living_owner(storage, clock, standing).await? {
        fail!(
            Owned,
            [
                format!(
                    "{table} belongs to the job `{other}`, which was alive {} s ago; this job is \
                 `{job}`. Stop that job first, or ",
                    age.as_secs()
                ),
                Term::TakeOver,
                " to replace it"
            ]
        );
    }
    Ok(())
}

/// The job that owns the table, if it is alive, and the age of its last sign.
pub(crate) async fn living_owner(
    storage: &Storage,
    clock: &dyn Clock,
    standing: &Standing,
) -> Result<Option<(String, Duration)>> {
    let Some(owner) = standing.owner.as_ref().filter(|_| !standing.is_released) else {
        return Ok(None);
    };
    let sign = read_sign(storage, &sign_path(owner)).await?;
    Ok(sign
        .map(|sign| (owner.job.clone(), sign.age(clock)))
        .filter(|(_, age)| *age < OWNER_LIFETIME))
}

fn heartbeat_path(instant: InstantTime) -> String {
    format!("{HEARTBEAT_FOLDER}/{instant}")
}

/// Tells Java writers not to roll an instant back.
pub(crate) async fn beat(storage: &Storage, instant: InstantTime) -> Result<()> {
    storage.put(&heartbeat_path(instant), "").await
}

pub(crate) async fn stop_beating(storage: &Storage, instant: InstantTime) -> Result<()> {
    storage.delete(&[heartbeat_path(instant)]).await
}

/// The instants whose heartbeat is fresh.
pub(crate) async fn beating(storage: &Storage, clock: &dyn Clock) -> Result<Vec<InstantTime>> {
    let mut files = storage.list(HEARTBEAT_FOLDER).await?;
    files.retain(|file| file.modified + HEARTBEAT_LIFETIME > clock.now());
    Ok(files.iter().filter_map(|file| file.path.parse().ok()).collect())
}
