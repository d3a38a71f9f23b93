//! What a table is, how its properties record that, and whether weir can serve it.

pub(crate) mod columns;
pub(crate) mod features;
pub(crate) mod partitioning;
pub(crate) mod properties;
pub(crate) mod stored;
pub(crate) mod table_config;
