//! Finds the records of text in a stream of bytes.

mod block;
mod find_header;
mod framing;
mod letters;
pub(crate) mod reader;
mod scanner;
