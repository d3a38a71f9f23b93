//! What a write task or an assigner tells the coordinator at a checkpoint.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_timeline::{InstantTime, WriteStat};

use crate::handle::Stats;

/// The durable files that one task has written for one checkpoint. An assigner's has only counts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) task: usize,
    pub(crate) checkpoint: u64,
    pub(crate) instant: Option<InstantTime>,
    pub(crate) files: Vec<WriteStat>,
    pub(crate) stats: Stats,
    /// The partitions that an overwrite must replace, each with one of its keys that the overwrite
    /// writes to another partition.
    pub(crate) must_replace: BTreeMap<String, String>,
}

impl Report {
    /// Takes this report, and leaves an empty one for the next checkpoint.
    pub(crate) fn take(&mut self) -> Self {
        let next = Self { task: self.task, checkpoint: self.checkpoint + 1, ..Self::default() };
        std::mem::replace(self, next)
    }
}
