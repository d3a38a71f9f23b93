//! Maintains a table outside a sink: compaction, clustering, cleaning, alteration, restores, the sync with
//! catalogs and Iceberg, checks and repairs.
//!
//! Every operation except adoption, alteration and a restore can run beside a writer, and beside other
//! maintenance.
//!
//! ```no_run
//! use weir_writer::maintenance::{CompactRequest, Maintenance};
//!
//! # async fn nightly() -> weir_writer::Result<()> {
//! let table = Maintenance::builder("./lake/words").option("clean.retain_commits", 10);
//! table.open().await?.compact(&CompactRequest::default().schedule(true)).await?;
//! for fault in table.verify().await?.faults {
//!     eprintln!("{fault}");
//! }
//! # Ok(())
//! # }
//! ```

mod adopt;
mod alter;
mod builder;
mod clean;
mod cluster;
mod compact;
mod inspect;
mod reports;
mod services;
mod sync;
mod undo;

pub use builder::MaintenanceBuilder;
pub use compact::CompactRequest;
pub use reports::{
    AdoptReport, Check, CleanDryRun, CleanReport, ClusterDryRun, CompactDryRun, CompactReport,
    Event, PendingPlan, PlanReport, Repair, RestoreReport, SyncReport, TimelineEntry, VerifyReport,
};
pub use services::Maintenance;
pub use weir_compaction::{
    AlterReport, Outcome, PendingInstant, PurgeReport, Size, Skew, Status, SyncStatus,
};
pub use weir_table::AlterRequest;
pub use weir_table::options::TableType;
pub use weir_timeline::{CommitSummary, InstantTime, KeptDeletes};
