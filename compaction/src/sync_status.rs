//! How far a catalog or the Iceberg metadata is behind its table.

use serde::{Serialize, Serializer};
use weir_storage::Message;

/// The state of a table's catalog entries, or of its Iceberg metadata.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SyncStatus {
    /// The entry and its catalog, or the URL of the current Iceberg metadata.
    pub target: String,
    /// For how long it has been behind the table, or `None` if it is current.
    pub delay_seconds: Option<u64>,
    /// Why it could not be brought up to date, if that is known.
    #[serde(serialize_with = "as_text")]
    pub error: Option<Message>,
}

fn as_text<S: Serializer>(message: &Option<Message>, serializer: S) -> Result<S::Ok, S::Error> {
    message.as_ref().map(Message::to_string).serialize(serializer)
}
