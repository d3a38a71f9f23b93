//! Records and their rows, with where they came from.

pub(crate) mod chunk;
pub(crate) mod dead_letter;
pub(crate) mod json_lines;
pub(crate) mod json_text;
pub(crate) mod location;
pub(crate) mod nested;
pub(crate) mod record_error;
pub(crate) mod records;
pub(crate) mod rows;
pub(crate) mod schema_limits;
pub(crate) mod unpacked;
pub(crate) mod value_text;
