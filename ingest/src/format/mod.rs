//! Formats, which turn records into rows, and the readers that find the records in files. An implementation of
//! `Format` knows nothing of where its records come from.

pub(crate) mod added_columns;
mod change_rows;
pub(crate) mod columnar;
mod csv;
pub(crate) mod debezium;
pub(crate) mod decoder;
mod evolution;
pub(crate) mod flattened;
mod folder_value;
pub(crate) mod hive;
pub(crate) mod infer;
pub(crate) mod json;
pub(crate) mod message_values;
pub(crate) mod record_format;
pub(crate) mod text;
pub(crate) mod value;
