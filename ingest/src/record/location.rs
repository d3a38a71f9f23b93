//! Where a record is in its input.

use std::fmt;
use std::sync::Arc;

/// Where a person finds a record.
#[derive(Clone, Default)]
pub(crate) struct Location {
    pub(crate) input: Arc<str>,
    /// Set for a message, whose number is then its offset and not its line.
    pub(crate) partition: Option<i32>,
    pub(crate) number: u64,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { input, number, .. } = self;
        match self.partition {
            Some(partition) => write!(f, "topic {input}, partition {partition}, offset {number}"),
            None => write!(f, "{input}, line {number}"),
        }
    }
}
