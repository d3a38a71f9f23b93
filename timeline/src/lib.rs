//! The `.hoodie` folder of an Apache Hudi table: properties, instants, live files, markers and the
//! commit protocol. This crate deals with files, and never with rows.
//!
//! This crate is an internal part of `weir-writer`, and changes without notice. Depend on that one.

mod adoption;
mod alteration;
mod archival;
mod attempt;
mod avro;
mod base_readers;
mod commit_file;
mod commit_metadata;
mod commit_summary;
mod committer;
mod data_file;
mod decisions;
mod deferred_plan;
mod feed;
mod fence;
mod folder;
mod heartbeat;
mod instant;
mod layout;
mod markers;
mod meta_client;
mod misdated;
mod plan_time;
mod plans;
mod properties;
mod record_schemas;
mod repair;
mod replay;
mod reservation;
mod restore;
mod retention;
mod rollback;
mod savepoint;
mod sync_settings;
mod table_version;
mod time;
mod upsert_guard;
mod versioned;
mod view;

pub use alteration::{ALTERATION_TOKEN, Alteration, RowEffect};
pub use archival::ArchivalBlocker;
pub use attempt::{Attempt, LEASE_RENEWAL, PlanOwner};
pub use commit_metadata::{
    CommitMetadata, CommitNote, KeptDeletes, Positions, STREAMER_POSITION, WriteStat,
};
pub use commit_summary::CommitSummary;
pub use committer::{Claim, Committer, CommitterSettings, PreparedCommit};
pub use data_file::{DataFileName, FileId, LogPlace, create_partition, file_path, partition_of};
pub use feed::{CommitFeed, check_not_reshaped};
pub use fence::Fence;
pub use folder::open_storage;
pub use instant::{Action, Instant, State, Timeline};
pub use markers::client::ServerClient;
pub use markers::server::{ErrorResponse, ServerAddress, ServerPort, TimelineServer};
pub use markers::{Marker, MarkerStore, MarkerType};
pub use meta_client::{MetaClient, TableContext};
pub use plan_time::PlanTime;
pub use plans::{CleanPlan, PlannedSlice, RewritePlan, Slice};
pub use properties::{Properties, Property, read_properties};
pub use repair::{Fault, check_history, check_timeline};
pub use replay::{Commit, Effect, GroupChange, GroupChanges, Replay};
pub use reservation::TableReservation;
pub use restore::Undone;
pub use retention::{CleanPolicy, Retention};
pub use sync_settings::{CatalogAddress, SyncSettings};
pub use table_version::TableVersion;
pub use time::{InstantTime, Zone};
pub use versioned::{from_versioned, read_versioned, to_versioned};
pub use view::{BaseState, FileSlice, FileSystemView, LiveFile, OldFile, Scope, Totals};
