//! What the `weir` binary and the Flink connector use beyond the public API. It changes without notice.

use std::collections::HashMap;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field};
pub use weir_table::{
    Calendar, DEFAULT_PARTITION, META_COLUMNS, TableConfig, TimeZone, type_name, typed_part, widen,
};

pub use crate::cluster::{Event, Host, Keeper, Leader, Member, Outline, Start, Worker};
use crate::partial_update::{ColumnMask, PartialUpdate};
use crate::parts::Ticket;
pub use crate::{Budget, DryRun as Preview};
use crate::{Result, ServiceSignals, SinkBuilder};

/// The configuration of a ticket's table, which may have more than the options repeat.
pub fn table_config(ticket: &Ticket) -> &TableConfig {
    &ticket.0.table
}

// All that follows only serves the command's `input` and `write` modules, and goes when they move.

/// The name of a column that stands for [`PartialUpdate::per_row`], if it is an [`unchanged_field`].
pub const UNCHANGED: &str = "_weir_unchanged";

const MARKS_UNCHANGED: &str = "weir.marks.unchanged.columns";

/// A key in a schema's metadata that stands for [`PartialUpdate::none`].
pub const ABSENT_IS_NULL: &str = "weir.absent.columns.are.null";

/// The field of the [`UNCHANGED`] column.
pub fn unchanged_field() -> Field {
    let metadata = HashMap::from([(MARKS_UNCHANGED.to_owned(), String::new())]);
    Field::new(UNCHANGED, DataType::Utf8, true).with_metadata(metadata)
}

/// A batch without its [`UNCHANGED`] column, and what that or its metadata stands for.
pub(crate) fn split_markers(batch: &RecordBatch) -> (RecordBatch, Option<PartialUpdate>) {
    let (schema, mut batch) = (batch.schema_ref(), batch.clone());
    let at = schema.fields().iter().position(|it| it.metadata().contains_key(MARKS_UNCHANGED));
    let rows = at.and_then(|at| batch.remove_column(at).as_string_opt().cloned());
    let whole = schema.metadata().contains_key(ABSENT_IS_NULL).then_some(ColumnMask::None);
    (batch, rows.map(ColumnMask::PerRow).or(whole).map(PartialUpdate))
}

impl SinkBuilder {
    #[doc(hidden)]
    pub async fn preview(&self) -> Result<Preview> {
        self.dry_run().await
    }
}

#[doc(hidden)]
impl std::ops::Deref for ServiceSignals {
    type Target = weir_compaction::Signals;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
