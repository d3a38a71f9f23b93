//! The requests that subtasks, the committer and service workers send to the coordinator's timeline
//! server.

use serde::{Deserialize, Serialize};
use weir_storage::Result;

use super::barriers::CheckpointBoundary;
use crate::report::Report;

pub(super) const BOUNDARIES: &str = "/v1/weir/boundaries";
pub(super) const REPORT: &str = "/v1/weir/report";
pub(super) const SNAPSHOT: &str = "/v1/weir/snapshot";
pub(super) const COMMIT: &str = "/v1/weir/commit";
pub(super) const STATUS: &str = "/v1/weir/status";

/// A subtask's report of its next checkpoint, or the error that prevented it.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ReportMessage {
    pub(super) boundary: CheckpointBoundary,
    pub(super) report: Result<Report>,
}

/// What the first service worker is doing.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct WorkerStatus {
    pub(super) runs_plan: bool,
    pub(super) is_compacting: bool,
}

/// What service workers need to know about the job.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct JobStatus {
    pub(super) commits: u64,
    pub(super) log_bytes: u64,
    pub(super) is_flushing: bool,
    pub(super) runs_plan: bool,
    pub(super) has_ended: bool,
}
