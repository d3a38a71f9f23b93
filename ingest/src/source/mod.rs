//! Sources, which find records and know how far a table has loaded them.

pub(crate) mod files;
pub(crate) mod kafka;
pub(crate) mod record_source;
