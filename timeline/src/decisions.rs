//! The log that decides who may write, and what becomes of each instant.
//!
//! Hudi's timeline cannot arbitrate between writers: the names of completed files differ by
//! completion time, and no lease can stop a paused process. So each decision is written as the next
//! numbered, create-only file of this log. If two processes try the same number, one loses. Each
//! entry holds the whole state, so only the last one is ever read. Before a process appends, it
//! makes sure that the previous decision's file is on the timeline.
//!
//! The log also identifies the table. At each listing, a process checks that the log continues from
//! the entry that it last saw. It is fenced if the folder has been deleted or replaced.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use weir_storage::{Created, Error, ErrorKind, Result, Storage, error};

use crate::versioned::{read_versioned, to_versioned};
use crate::{Action, CommitMetadata, Instant, InstantTime, Retention, SyncSettings, TableVersion};

const FOLDER: &str = ".hoodie/.weir/log";

/// How many entries are kept. Older ones are deleted once the log is twice this long.
const ENTRIES_KEPT: u64 = 16;

/// How many aborted instants are remembered, in case a paused writer still adds to one.
const ABORTS_KEPT: usize = 64;

/// How many commits are remembered, so that a commit whose completed file is lost is not mistaken
/// for a failed write.
const COMMITS_KEPT: usize = 64;

/// A request for a gap ends with the first write after this time, since its planner may have died. One
/// that is alive asks again.
const GAP_REQUEST_LIFETIME: Duration = Duration::from_secs(30);

/// The process that may write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub(crate) job: String,
    pub(crate) run: Uuid,
    /// When the run began, by its own clock and in UTC.
    pub(crate) started: InstantTime,
}

/// An instant that is neither committed nor aborted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OpenInstant {
    pub(crate) time: InstantTime,
    /// Whether a host may hold a handle to it.
    pub(crate) is_prepared: bool,
    /// An instant time just before this one, which is reserved for a compaction.
    #[serde(default)]
    pub(crate) reserved: Option<InstantTime>,
}

/// The state that results from all decisions so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LogState {
    /// The table's identity: the id of its first entry, or of its first entry in format 2.
    #[serde(default)]
    pub(crate) table: Option<Uuid>,
    pub(crate) owner: Option<Owner>,
    /// Whether the owner has closed and released the table.
    pub(crate) is_released: bool,
    pub(crate) open: Vec<OpenInstant>,
    pub(crate) aborted: Vec<InstantTime>,
    #[serde(default)]
    pub(crate) committed: Vec<InstantTime>,
    /// The earliest instant time of any write.
    pub(crate) earliest_time: Option<InstantTime>,
    /// The latest instant time that has been allocated.
    pub(crate) latest_time: InstantTime,
    /// The id of the last entry that an owner appended. It tells the owner whether an append with
    /// an unknown outcome has landed.
    #[serde(default)]
    pub(crate) owner_entry: Uuid,
    #[serde(default)]
    pub(crate) retention: Retention,
    #[serde(default)]
    pub(crate) sync: SyncSettings,
    /// The latest instant time when the table got its catalog.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) catalog_after: Option<InstantTime>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) deferred: Option<DeferredPlan>,
    /// When a compaction asked for a gap between two writes, if it still waits for one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) gap_asked: Option<InstantTime>,
}

/// A compaction that has its instant time and its file groups, and is not on the timeline yet.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct DeferredPlan {
    pub(crate) time: InstantTime,
    /// The name of the file that lists its groups.
    pub(crate) file: Uuid,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Decision {
    TakeOver {
        owner: Owner,
    },
    Open {
        instant: InstantTime,
        is_overwrite: bool,
        #[serde(default)]
        reserved: Option<InstantTime>,
    },
    Prepare {
        instant: InstantTime,
    },
    /// Holds what is needed to write the completed file.
    Commit {
        instant: InstantTime,
        completed: InstantTime,
        metadata: CommitMetadata,
    },
    Abort {
        instants: Vec<InstantTime>,
    },
    /// Allocates the instant time of a rollback.
    RollBack {
        instant: InstantTime,
    },
    Release,
    /// A service's requested or completed file.
    Publish {
        name: String,
        #[serde(with = "as_base64")]
        content: Vec<u8>,
    },
    Retain {
        retention: Retention,
    },
    Sync {
        settings: SyncSettings,
    },
    /// Defers a compaction, or gives the deferred one up.
    Defer {
        plan: Option<DeferredPlan>,
    },
    /// Asks the owner to leave gaps between its writes, until a compaction is planned.
    AskForGap {
        at: InstantTime,
    },
    /// Gives up the commits after this one.
    Restore {
        to: InstantTime,
    },
}

mod as_base64 {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub(super) fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(from)?).map_err(de::Error::custom)
    }
}

impl LogState {
    pub(crate) fn is_open(&self, time: InstantTime) -> bool {
        self.open.iter().any(|open| open.time == time)
    }

    fn after(&self, id: Uuid, decision: &Decision) -> Self {
        let mut next = Self { table: self.table.or(Some(id)), ..self.clone() };
        if !matches!(
            decision,
            Decision::Publish { .. }
                | Decision::Retain { .. }
                | Decision::Sync { .. }
                | Decision::Defer { .. }
                | Decision::AskForGap { .. }
        ) {
            next.owner_entry = id;
        }
        match decision {
            Decision::TakeOver { owner } => {
                (next.owner, next.is_released) = (Some(owner.clone()), false)
            }
            Decision::Open { instant, reserved, .. } => {
                next.open.push(OpenInstant {
                    time: *instant,
                    is_prepared: false,
                    reserved: *reserved,
                });
                next.gap_asked.take_if(|at| instant.since(*at) > GAP_REQUEST_LIFETIME);
                next.earliest_time = Some(self.earliest_time.unwrap_or(*instant).min(*instant));
                next.latest_time = self.latest_time.max(*instant);
            }
            Decision::Prepare { instant } => {
                // A handle also covers all earlier open instants.
                next.open.iter_mut().for_each(|open| open.is_prepared |= open.time <= *instant);
            }
            Decision::Commit { instant, completed, .. } => {
                next.open.retain(|open| open.time != *instant);
                next.committed.drain(..next.committed.len().saturating_sub(COMMITS_KEPT));
                next.committed.push(*instant);
                next.latest_time = *completed;
            }
            Decision::Abort { instants } => {
                next.open.retain(|open| !instants.contains(&open.time));
                next.aborted.drain(..next.aborted.len().saturating_sub(ABORTS_KEPT));
                next.aborted.extend(instants);
            }
            Decision::RollBack { instant } => next.latest_time = *instant,
            Decision::Release => next.is_released = true,
            Decision::Publish { name, .. } => {
                let instant = Instant::parse(name, TableVersion::default());
                let time = instant.map(|it| it.completed().unwrap_or(it.time));
                next.gap_asked
                    .take_if(|_| instant.is_some_and(|it| it.action == Action::Compaction));
                next.deferred.take_if(|plan| Some(plan.time) == time);
                next.latest_time = self.latest_time.max(time.unwrap_or_default());
            }
            Decision::Defer { plan } => {
                next.deferred = *plan;
                next.latest_time = self.latest_time.max(plan.map(|it| it.time).unwrap_or_default());
            }
            Decision::AskForGap { at } => next.gap_asked = Some(*at),
            Decision::Restore { to } => {
                next.committed.retain(|time| time <= to);
                next.deferred = None;
            }
            Decision::Retain { retention } => next.retention = *retention,
            Decision::Sync { settings } => {
                next.sync = settings.clone();
                next.catalog_after =
                    settings.catalog().map(|_| self.catalog_after.unwrap_or(self.latest_time));
            }
        }
        next
    }
}

#[derive(Serialize, Deserialize)]
struct Entry {
    /// Distinguishes this entry from an otherwise identical one of another process.
    id: Uuid,
    decision: Decision,
    #[serde(rename = "standing")]
    log_state: LogState,
}

/// The numbers of the stored entries, each with the entity tag that the listing gave it.
type Listing = BTreeMap<u64, Option<String>>;

/// The last entry that a process has seen.
#[derive(Debug, Default)]
struct Head {
    /// Entries count from 1, so this is 0 for an empty log.
    number: u64,
    id: Uuid,
    /// If a listing shows this entity tag, the entry is unchanged and need not be read again.
    e_tag: Option<String>,
    /// Whether a listing for the coming append has just shown that this is still the last entry.
    is_confirmed: bool,
}

/// The end of the log, as one process last saw it.
#[derive(Debug)]
pub(crate) struct DecisionLog {
    storage: Storage,
    head: Head,
    log_state: LogState,
    /// The last decision, until it is known to be carried out.
    pub(crate) unfinished: Option<Decision>,
}

impl DecisionLog {
    pub(crate) async fn load(storage: &Storage) -> Result<Self> {
        let mut log = Self {
            storage: storage.clone(),
            head: Head::default(),
            log_state: LogState::default(),
            unfinished: None,
        };
        log.reload().await.map(|()| log)
    }

    /// Reads the last entry, if it is a new one.
    pub(crate) async fn reload(&mut self) -> Result<()> {
        // If the entry is gone, it was trimmed after the listing, so list again to find a later
        // one.
        while let Some((number, e_tag)) = self.later_entry().await? {
            if let Some(entry) = self.read(number).await? {
                if self.log_state.table.is_some() && entry.log_state.table != self.log_state.table {
                    return Err(table_replaced(&self.storage));
                }
                self.advance(number, e_tag, entry);
                break;
            }
        }
        Ok(())
    }

    fn advance(&mut self, number: u64, e_tag: Option<String>, entry: Entry) {
        self.head = Head { number, id: entry.id, e_tag, is_confirmed: false };
        self.log_state = entry.log_state;
        self.unfinished = Some(entry.decision);
    }

    async fn read(&self, number: u64) -> Result<Option<Entry>> {
        read_versioned(&self.storage, &path(number)).await
    }

    pub(crate) fn log_state(&self) -> &LogState {
        &self.log_state
    }

    /// Forgets a commit that was decided but can no longer be completed.
    pub(crate) fn forget_commit(&mut self, instant: InstantTime) {
        self.log_state.committed.retain(|time| *time != instant);
    }

    /// The log as it is now, if another process has appended since.
    pub(crate) async fn if_changed(&self) -> Result<Option<Self>> {
        if self.later_entry().await?.is_none() {
            return Ok(None);
        }
        let log = Self::load(&self.storage).await?;
        if self.log_state.table.is_some() && log.log_state.table != self.log_state.table {
            return Err(table_replaced(&self.storage));
        }
        Ok(Some(log))
    }

    async fn later_entry(&self) -> Result<Option<(u64, Option<String>)>> {
        Ok(self.list().await?.pop_last().filter(|(last, _)| *last > self.head.number))
    }

    /// Makes the listing that the next append begins with, so that it can run beside other requests.
    pub(crate) async fn list_ahead(&mut self) -> Result<()> {
        self.head.is_confirmed = self.later_entry().await?.is_none();
        Ok(())
    }

    /// Makes the next append list the log itself, since time may have passed.
    pub(crate) fn forget_listing(&mut self) {
        self.head.is_confirmed = false;
    }

    /// Appends a decision. Returns true only if it is certain to have taken effect.
    pub(crate) async fn append(&mut self, id: Uuid, decision: Decision) -> Result<bool> {
        // List first. If the table was replaced, this number could be free in the new log, and the
        // entry would corrupt it.
        if !std::mem::take(&mut self.head.is_confirmed) && self.later_entry().await?.is_some() {
            return Ok(false);
        }
        let number = self.head.number + 1;
        let entry = Entry { id, log_state: self.log_state.after(id, &decision), decision };
        if self.storage.create(&path(number), to_versioned(&entry)).await? == Created::Theirs {
            return Ok(false);
        }
        let listing = match self.list().await {
            Err(error) if error.kind() == ErrorKind::Fenced => {
                self.storage.delete(&[path(number)]).await?;
                return Err(error);
            }
            listing => listing?,
        };
        // After a long pause, the number may have been free only because it was trimmed. Such an
        // entry has no effect.
        let last = listing.keys().next_back().copied().unwrap_or(0);
        if !(number..number + ENTRIES_KEPT).contains(&last) {
            return Ok(false);
        }
        self.advance(number, listing.get(&number).cloned().flatten(), entry);
        if listing.len() as u64 >= 2 * ENTRIES_KEPT {
            let old = listing.into_keys().filter(|old| old + ENTRIES_KEPT <= last);
            // If this fails, the next append trims the log.
            let _ = self.storage.delete(&old.map(path).collect::<Vec<_>>()).await;
        }
        Ok(true)
    }

    /// Lists the entries, and fails unless they continue from the last one that was seen.
    async fn list(&self) -> Result<Listing> {
        // A listing can miss entries if the process was paused during it, so try twice.
        for _ in 0..2 {
            let files = self.storage.list(FOLDER).await?.into_iter();
            let listing: Listing = files
                .filter_map(|it| Some((it.path.strip_suffix(".json")?.parse().ok()?, it.e_tag)))
                .collect();
            if self.continues_in(&listing).await? {
                return Ok(listing);
            }
        }
        Err(table_replaced(&self.storage))
    }

    async fn continues_in(&self, listing: &Listing) -> Result<bool> {
        let Head { number, id, e_tag, .. } = &self.head;
        // If the entry may have been trimmed, the caller compares the table id of the last entry
        // instead.
        if *number == 0 || listing.range(number + ENTRIES_KEPT..).next().is_some() {
            return Ok(true);
        }
        Ok(match listing.get(number) {
            None => false,
            Some(listed) if listed.is_some() && listed == e_tag => true,
            Some(_) => self.read(*number).await?.is_some_and(|entry| entry.id == *id),
        })
    }
}

fn path(number: u64) -> String {
    format!("{FOLDER}/{number:020}.json")
}

/// The error for a run whose table has been deleted or replaced.
pub(crate) fn table_replaced(storage: &Storage) -> Error {
    error!(
        Fenced,
        "this run is fenced: the table that it began with at {} has been deleted, or replaced by \
         another. It commits nothing there, and this process must stop",
        storage.location()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No stored table of the tests ends with such an entry, since it soon has a successor.
    #[test]
    fn a_request_for_a_gap_in_format_2_is_read() {
        let stored = br#"{"version":2,"id":"67e55044-10b1-426f-9247-bb680e5fe0c8",
            "decision":{"kind":"ask_for_gap","at":"20310101000000002"},
            "standing":{"owner":null,"is_released":false,"aborted":[],"earliest_time":null,
                "open":[{"time":"20310101000000001","is_prepared":true,"reserved":null}],
                "latest_time":"20310101000000001","gap_asked":"20310101000000002"}}"#;
        let Entry { decision, log_state, .. } = crate::from_versioned("entry", stored).unwrap();
        let asked = "20310101000000002".parse().unwrap();
        assert!(matches!(decision, Decision::AskForGap { at } if at == asked));
        assert_eq!(log_state.gap_asked, Some(asked));
    }
}
