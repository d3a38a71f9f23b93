//! Log files: sequences of blocks, each of which holds either data or deletes.

pub(crate) mod avro;
pub(crate) mod block;
pub(crate) mod deletes;
pub(crate) mod writer;
