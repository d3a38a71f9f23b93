//! Publishes Iceberg metadata, in format 2, over a table's base files.
//!
//! A snapshot is always a [`BaseState`](weir_timeline::BaseState) of the table. Any process can
//! publish: it reads the latest metadata, then the timeline, and then creates the next numbered
//! metadata file, which only one of them can do. The cleaner deletes a file only once the oldest
//! snapshot is from after it was superseded. So a publisher whose state names a cleaned file has read
//! older metadata than the cleaner did, and loses.

mod data_file;
mod folder;
mod manifest;
mod metadata;
mod publisher;
mod schema;
mod snapshot;

pub(crate) use folder::current_metadata;
pub(crate) use metadata::EMPTY_FOLDER;
pub(crate) use publisher::{Publication, Publisher, status};
