//! The plain structs that configure sources and formats.

pub(crate) mod columns;
pub(crate) mod debezium;
pub(crate) mod files;
pub(crate) mod format;
pub(crate) mod kafka;
pub(crate) mod registry;
