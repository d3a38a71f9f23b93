//! Where a record is in its input.

use std::fmt;
use std::sync::Arc;

/// The location of a record, as messages show it.
#[derive(Clone, Default)]
pub(crate) struct Location {
    pub(crate) input: Arc<str>,
    /// The partition of a Kafka message. If it is set, `number` is an offset and not a line number.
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
