//! The syntax of JSON, numbers, message keys and Debezium's values. Formats and transforms share it.

pub(crate) mod json_parser;
pub(crate) mod message_key;
pub(crate) mod number;
pub(crate) mod scalar;
pub(crate) mod stand_ins;
pub(crate) mod times;
