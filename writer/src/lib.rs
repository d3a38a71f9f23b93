//! A streaming writer of Apache Hudi tables: exactly once, inside a memory limit, with no JVM.
//!
//! ```
//! use std::sync::Arc;
//! use weir_writer::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
//! use weir_writer::{Positions, Sink};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let table = folder.path().to_str().unwrap();
//! let rows = RecordBatch::try_from_iter([
//!     ("word", Arc::new(StringArray::from(vec!["weir", "sluice"])) as ArrayRef),
//!     ("count", Arc::new(Int64Array::from(vec![3, 1])) as ArrayRef),
//! ])?;
//! let mut sink = Sink::builder(table)
//!     .schema(rows.schema())
//!     .option("table.type", "MERGE_ON_READ")
//!     .option("hoodie.datasource.write.recordkey.field", "word")
//!     .open()
//!     .await?;
//! sink.write(&rows).await?;
//! sink.checkpoint(Positions::from([("offset".into(), "2".into())])).await?;
//! assert_eq!(sink.close().await?.rows_written, 2);
//! # Ok(())
//! # }
//! ```
//!
//! Start at [`Sink`]. [`Table`] reads what was written, and [`parts`] runs a sink across processes.
//! Use Arrow and `object_store` through the re-exports here, so that the versions agree.

mod adopt;
mod builder;
mod cluster;
mod control;
mod coordinator;
mod dry_run;
mod failure;
mod gaps;
mod handle;
mod index;
mod memory;
pub mod parts;
mod pending;
mod plan;
mod rate;
mod router;
mod services;
mod sink;
mod task;

pub use arrow;
pub use object_store;
pub use weir_storage::{Clock, Error, ErrorKind, Ids, Message, Result, Spelling, Term};
pub use weir_table::{
    Change, Changes, DELETE_FLAG, MemoryPool, Rows, Scan, Table, TableBuilder, column_name,
};
pub use weir_timeline::Positions;

pub use builder::SinkBuilder;
pub use handle::{Handle, Stats};
pub use pending::Pending;
pub use sink::Sink;

/// For the `weir` binary and the Flink connector alone. It changes without notice.
#[doc(hidden)]
pub mod internal {
    pub use crate::adopt::Adoption;
    pub use crate::builder::Budget;
    pub use crate::cluster::{Event, Host, Keeper, Leader, Member, Outline, Start, Worker};
    pub use crate::dry_run::{DryRun, DryRun as Preview};
    pub use crate::gaps::{ABSENT_IS_NULL, UNCHANGED, unchanged_field};
    pub use crate::memory::PROCESS_BYTES;
    pub use crate::services::offline_settings;
    pub use weir_table::options::reference_page;
    pub use weir_table::options::{
        check_options, is_same_value, main_name, may_show_name, warn_of_ignored,
    };
    pub use weir_table::{
        Calendar, DEFAULT_PARTITION, META_COLUMNS, TableConfig, TableSchema, TimeZone, type_name,
        typed_part, widen,
    };

    /// The configuration of a ticket's table, which may have more than the options repeat.
    pub fn table_config(ticket: &crate::parts::Ticket) -> &TableConfig {
        &ticket.0.table
    }

    impl crate::SinkBuilder {
        #[doc(hidden)]
        pub async fn preview(&self) -> crate::Result<DryRun> {
            self.dry_run().await
        }
    }
}
