//! The bytes of a file or a pipe.

pub(crate) mod byte_stream;
pub(crate) mod content;
pub(crate) mod file_info;
pub(crate) mod file_system;
pub(crate) mod fingerprint;
pub(crate) mod objects;
pub(crate) mod shared_file;
pub(crate) mod tail;
