//! Heartbeats of the job that owns a table, and of pending instants.
//!
//! The owner's only prevents an accidental take-over, and correctness never depends on it. That of an instant
//! tells weir and Hudi not to roll each other's live writes back.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use weir_storage::{Clock, Result, Storage, Term, fail};

use crate::InstantTime;
use crate::decisions::{LogState, Owner};
use crate::versioned::{read_versioned, to_versioned};

const ALIVE_FOLDER: &str = ".hoodie/.weir/alive";
const HEARTBEAT_FOLDER: &str = ".hoodie/.heartbeat";

/// How long an owner counts as alive after its last heartbeat.
const OWNER_LIFETIME: Duration = Duration::from_secs(30);

/// How long a process that can wait watches an owner's heartbeat, counted from the last one. An
/// owner renews it three times as often.
const OWNER_SILENCE: Duration = Duration::from_secs(15);
const OWNER_POLL: Duration = Duration::from_millis(250);

/// How long Hudi's heartbeat protects a pending instant, by its defaults.
pub(crate) const HEARTBEAT_LIFETIME: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    pub(crate) unix_seconds: u64,
}

impl Heartbeat {
    pub(crate) fn age(self, clock: &dyn Clock) -> Duration {
        Duration::from_secs(unix_seconds(clock).saturating_sub(self.unix_seconds))
    }
}

/// Writes a heartbeat. Without a clock, it writes one that has already expired.
pub(crate) async fn write(storage: &Storage, path: &str, clock: Option<&dyn Clock>) -> Result<()> {
    storage
        .put(path, to_versioned(&Heartbeat { unix_seconds: clock.map_or(0, unix_seconds) }))
        .await
}

pub(crate) async fn read(storage: &Storage, path: &str) -> Result<Option<Heartbeat>> {
    read_versioned(storage, path).await
}

fn owner_path(owner: &Owner) -> String {
    format!("{ALIVE_FOLDER}/{}.json", owner.run)
}

pub(crate) fn unix_seconds(clock: &dyn Clock) -> u64 {
    clock.now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

pub(crate) async fn renew_owner(storage: &Storage, clock: &dyn Clock, owner: &Owner) -> Result<()> {
    write(storage, &owner_path(owner), Some(clock)).await
}

pub(crate) async fn delete_owner(storage: &Storage, owner: &Owner) -> Result<()> {
    storage.delete(&[owner_path(owner)]).await
}

/// Fails if a job other than `job` is alive or has prepared checkpoints.
pub(crate) async fn check_vacant(
    storage: &Storage,
    clock: &dyn Clock,
    log_state: &LogState,
    job: &str,
) -> Result<()> {
    let Some(owner) = log_state.owner.as_ref().filter(|owner| owner.job != job) else {
        return Ok(());
    };
    let (table, other) = (storage.location(), &owner.job);
    if log_state.open.iter().any(|open| open.is_prepared) {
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
    if let Some((_, age)) = live_owner(storage, clock, log_state).await? {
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

/// Fails if the owner has prepared checkpoints, or renews its heartbeat before that has been silent
/// for [`OWNER_SILENCE`].
pub(crate) async fn wait_until_idle(
    storage: &Storage,
    clock: &dyn Clock,
    log_state: &LogState,
) -> Result<()> {
    let Some(owner) = &log_state.owner else { return Ok(()) };
    let (table, job, path) = (storage.location(), &owner.job, owner_path(owner));
    if log_state.open.iter().any(|open| open.is_prepared) {
        fail!(
            Owned,
            [
                "{table} belongs to the job `{job}`, which has prepared checkpoints. Let that job \
                 commit them and stop it, or ",
                Term::TakeOver,
                " to drop them"
            ]
        );
    }
    let Some(first) = read(storage, &path).await?.filter(|_| !log_state.is_released) else {
        return Ok(());
    };
    let wait = OWNER_SILENCE.saturating_sub(first.age(clock));
    if !wait.is_zero() {
        tracing::info!(
            "waiting up to {} s to see whether the job `{job}` is alive",
            wait.as_secs()
        );
    }
    let deadline = tokio::time::Instant::now() + wait;
    while tokio::time::Instant::now() < deadline {
        tokio::time::sleep(OWNER_POLL).await;
        match read(storage, &path).await? {
            None => break,
            Some(last) if last.unix_seconds == first.unix_seconds => {}
            Some(_) => fail!(Owned, "the job `{job}` is writing {table}. Stop it first"),
        }
    }
    Ok(())
}

/// Whether the owner writes no heartbeat for [`OWNER_SILENCE`] from now. Unlike a heartbeat's age, that does
/// not depend on the owner's clock.
pub(crate) async fn stays_silent(storage: &Storage, log_state: &LogState) -> Result<bool> {
    let Some(path) = log_state.owner.as_ref().map(owner_path) else { return Ok(true) };
    let first = storage.get(&path).await?;
    tokio::time::sleep(OWNER_SILENCE).await;
    Ok(storage.get(&path).await? == first)
}

/// The job that owns the table and the age of its heartbeat, if it is alive.
pub(crate) async fn live_owner(
    storage: &Storage,
    clock: &dyn Clock,
    log_state: &LogState,
) -> Result<Option<(String, Duration)>> {
    let Some(owner) = log_state.owner.as_ref().filter(|_| !log_state.is_released) else {
        return Ok(None);
    };
    let heartbeat = read(storage, &owner_path(owner)).await?;
    Ok(heartbeat
        .map(|heartbeat| (owner.job.clone(), heartbeat.age(clock)))
        .filter(|(_, age)| *age < OWNER_LIFETIME))
}

fn instant_path(instant: InstantTime) -> String {
    format!("{HEARTBEAT_FOLDER}/{instant}")
}

/// Renews Hudi's heartbeat for an instant, so that Java writers do not roll it back.
pub(crate) async fn renew_instant(storage: &Storage, instant: InstantTime) -> Result<()> {
    storage.put(&instant_path(instant), "").await
}

pub(crate) async fn delete_instant(storage: &Storage, instant: InstantTime) -> Result<()> {
    storage.delete(&[instant_path(instant)]).await
}

/// The instants whose heartbeat is fresh.
pub(crate) async fn live_instants(
    storage: &Storage,
    clock: &dyn Clock,
) -> Result<Vec<InstantTime>> {
    let mut files = storage.list(HEARTBEAT_FOLDER).await?;
    files.retain(|file| file.modified + HEARTBEAT_LIFETIME > clock.now());
    Ok(files.iter().filter_map(|file| file.path.parse().ok()).collect())
}
