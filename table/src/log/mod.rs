//! Log files: runs of blocks, each with data or with deletes.

pub(crate) mod avro;
pub(crate) mod block;
pub(crate) mod deletes;
pub(crate) mod writer;
