//! Record keys, buckets and partition paths, each as Java Hudi makes it.

pub(crate) mod derived;
pub(crate) mod parse;
pub(crate) mod partition;
pub(crate) mod record_key;
pub(crate) mod text;
pub(crate) mod time_folders;
