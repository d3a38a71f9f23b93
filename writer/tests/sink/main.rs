//! The sink through its public API, in one binary because Arrow is slow to link.

#![expect(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

mod alter;
mod base_readers;
mod checkpoints;
mod cleaning;
mod clustering;
mod compaction;
mod copies;
mod damage;
mod deletes;
mod distributed;
mod evolution;
mod fencing;
mod following;
mod formats;
mod iceberg;
mod index;
mod input;
mod intake;
mod maintenance;
mod memory;
mod merging;
mod model;
mod overwrite;
mod ownership;
mod pace;
mod parts;
mod plan_times;
mod recovery;
mod requests;
mod rewriting;
mod simulation;
mod source;
mod support;
mod time_partitions;
mod unchanged;
mod unfilled;
