//! What maintenance tells its caller, while it runs and when it ends.

use std::time::Duration;

use serde::Serialize;
use weir_compaction::{Outcome, Size};
use weir_storage::{Error, Message};
use weir_timeline::{CommitSummary, InstantTime, Positions};

/// A step of a long operation, for [`on_event`](super::MaintenanceBuilder::on_event).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A compaction has been planned at this instant.
    CompactionPlanned(InstantTime),
    /// A round of compaction has found no plan.
    NothingToCompact {
        /// Whether the table has logs that a plan could merge.
        has_logs: bool,
    },
    /// A plan begins to run. [`Maintenance::signals`](super::Maintenance::signals) has its progress.
    PlanStarted {
        /// `compaction` or `clustering`.
        action: &'static str,
        /// The plan's instant.
        instant: InstantTime,
    },
    /// The running plan has ended without an error.
    PlanEnded(&'a PlanReport),
    /// Cleaning and archival are done.
    Cleaned(&'a CleanReport),
    /// A check starts to read files with this many bytes in all.
    CheckStarted(Check, u64),
    /// The running check has read this many more bytes.
    Checked(u64),
    /// An alteration starts to rewrite files with this many bytes in all.
    RewriteStarted(u64),
    /// The rewrite has read this many more bytes.
    Rewritten(u64),
    /// An adoption has passed its checks, and is about to make these changes.
    Adopting(&'a AdoptReport),
}

/// What a pass over a table's data files checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Check {
    /// The checksums of each file.
    Checksums,
    /// Every current row.
    Rows,
    /// The keys of a table that is to be adopted or altered.
    Keys,
}

/// The outcome of one compaction or clustering.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PlanReport {
    /// `compaction` or `clustering`.
    pub action: &'static str,
    /// The plan's instant.
    pub instant: InstantTime,
    /// Whether this process has completed it.
    pub outcome: Outcome,
    /// How long it took.
    pub elapsed: Duration,
}

/// A plan that has yet to be run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PendingPlan {
    /// Its instant.
    pub instant: InstantTime,
    /// The files that it reads.
    pub input: Size,
}

/// What a round of compaction has done.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CompactReport {
    /// The plans that it has run, in their order.
    pub plans: Vec<PlanReport>,
    /// The cleaning that followed the plans, unless cleaning is turned off.
    pub clean: Option<CleanReport>,
}

/// What a round of compaction would do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CompactDryRun {
    /// The pending plans that it would run.
    pub pending: Vec<PendingPlan>,
    /// The files that it would plan to compact.
    pub to_plan: Size,
    /// Whether the table has any logs.
    pub has_logs: bool,
    /// What it would clean, unless that is turned off.
    pub clean: Option<CleanDryRun>,
}

/// What clustering would do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterDryRun {
    /// The pending plans that it would run.
    pub pending: Vec<PendingPlan>,
    /// The small files that it would plan to merge.
    pub to_plan: Size,
    /// How many files those would become.
    pub merged_files: usize,
}

/// What cleaning and archival have done.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CleanReport {
    /// The files that were deleted.
    pub deleted: Size,
    /// How many instants were archived.
    pub archived_instants: usize,
    /// The table's retention policy, in words.
    pub retention: String,
}

/// What cleaning and archival would do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CleanDryRun {
    /// The absolute path or URL of each file that would be deleted.
    pub paths: Vec<String>,
    /// The size of those files.
    pub deleted: Size,
    /// How many instants would be archived, at least.
    pub archived_instants: usize,
    /// The retention policy that would apply, in words.
    pub retention: String,
}

/// What a sync has changed, or would change.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SyncReport {
    /// Whether the table is registered in a catalog.
    pub has_catalog: bool,
    /// Whether the table has Iceberg metadata.
    pub has_iceberg: bool,
    /// Each change, in words. There is none if all was up to date.
    pub changes: Vec<String>,
}

/// What a check of a whole table has found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VerifyReport {
    /// Each missing, damaged or stray file and each duplicate key. A sound table has none.
    pub faults: Vec<Message>,
    /// How many of the faults a repair can fix.
    pub repairable: usize,
    /// The table's current data files.
    pub files: u64,
    /// How many of the data files have no checksums, because another engine wrote them or they are
    /// of format 1.
    pub files_without_checksums: u64,
    /// The rows that were read.
    pub rows: u64,
}

/// One fault, and what a repair does about it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Repair {
    /// What is wrong.
    pub fault: Message,
    /// The remedy in words, if there is one.
    pub remedy: Option<String>,
    /// Why the remedy has failed, if it has.
    pub error: Option<Error>,
}

/// The changes that make a table of Java Hudi ready for weir.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AdoptReport {
    /// The table's type, key and index, in a line.
    pub description: String,
    /// Each change, in words. A table that is ready has none.
    pub changes: Vec<String>,
}

/// What a restore has undone, or would undo.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RestoreReport {
    /// The restore's own instant. There is none in a dry run, or if nothing came after the commit.
    pub instant: Option<InstantTime>,
    /// The number of writes that are undone.
    pub undone_writes: u64,
    /// The source positions that those writes had reached.
    pub undone_positions: Positions,
    /// The restored positions of the same sources, where they have one.
    pub restored_positions: Positions,
    /// Why the table's catalog or its Iceberg metadata could not follow, if it could not.
    pub sync_error: Option<Error>,
}

/// One instant of the active timeline.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TimelineEntry {
    /// When it was requested.
    pub instant: InstantTime,
    /// When it was completed, if it is.
    pub completed: Option<InstantTime>,
    /// Hudi's name for what it does, such as `deltacommit` or `clean`.
    pub action: &'static str,
    /// `requested`, `inflight` or `completed`.
    pub state: &'static str,
    /// What it has done, if it is a completed commit.
    #[serde(flatten)]
    pub commit: Option<CommitSummary>,
}
