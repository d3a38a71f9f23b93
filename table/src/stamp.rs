//! The values of the meta columns that all new rows of a file share.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use weir_timeline::InstantTime;

/// Where and when a file is written.
#[derive(Clone, Debug)]
pub struct Stamp {
    /// The instant that writes it.
    pub instant: InstantTime,
    /// The number of the task that writes it.
    pub task: usize,
    /// Its partition.
    pub partition: String,
    /// Its name, or its group's id if it is a log.
    pub file_name: String,
}

impl Stamp {
    /// The value of `_hoodie_commit_seqno`. Its last part is always 0, since no reader needs a row
    /// counter and a constant takes no space.
    pub fn seqno(&self) -> String {
        format!("{}_{}_0", self.instant, self.task)
    }
}

/// A column with the same text in every row.
pub fn repeat_text(text: &str, rows: usize) -> ArrayRef {
    Arc::new(StringArray::new_repeated(text, rows))
}
