//! Formats, which turn records into rows. They know nothing of where the records come from.

pub(crate) mod change_rows;
pub(crate) mod columnar;
pub(crate) mod csv;
pub(crate) mod debezium;
pub(crate) mod decoder;
pub(crate) mod evolution;
pub(crate) mod flattened;
pub(crate) mod folder_value;
pub(crate) mod hive;
pub(crate) mod infer;
pub(crate) mod json;
pub(crate) mod record_format;
pub(crate) mod text;
pub(crate) mod value;
