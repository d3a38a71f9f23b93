//! Finds the records of text in a stream of bytes.

pub(crate) mod block;
pub(crate) mod find_header;
pub(crate) mod framing;
pub(crate) mod letters;
pub(crate) mod reader;
pub(crate) mod scanner;
