//! Passes stored rows and kept deletes through an alteration's filters and column changes.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{filter_record_batch, interleave, nullif};
use arrow::datatypes::{FieldRef, Schema};
use weir_storage::{Error, Result, error};
use weir_timeline::InstantTime;

use super::columns::Column;
use super::plan::{AlterPlan, Shuffle};
use crate::retype::{Conversion, ConvertError};
use crate::{COMMIT_TIME, Deriver, KEY, Kind, Layout, PAYLOAD, RECORD_KEY, SEQNO};

/// What a mapping has done to the rows that it was given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RowCounts {
    /// The rows that remain.
    pub rows: u64,
    /// The rows that were removed.
    pub removed: u64,
    /// The remaining rows in which a value was filled or cleared.
    pub changed: u64,
    /// The kept deletes that were removed.
    pub removed_deletes: u64,
}

impl RowCounts {
    /// Whether anything was removed or changed.
    pub fn has_changes(self) -> bool {
        self.removed + self.changed + self.removed_deletes > 0
    }
}

impl std::ops::AddAssign for RowCounts {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.removed += other.removed;
        self.changed += other.changed;
        self.removed_deletes += other.removed_deletes;
    }
}

/// Turns batches of the stored table into batches of the altered one. Rows keep their order and
/// their old keys.
#[derive(Debug)]
pub struct RowMapping {
    pub(super) plan: Arc<AlterPlan>,
    /// The columns that are made, each with the index of its source in the input.
    pub(super) columns: Vec<(Column, Option<usize>)>,
    input: Layout,
    output: Layout,
    /// The meta columns, which end both layouts and begin with the commit time.
    meta_columns: usize,
    deriver: Option<Deriver>,
    instant: Option<InstantTime>,
}

impl RowMapping {
    /// Makes all columns, and after them the commit time and the sequence number. A row with a new
    /// value gets `instant` as its commit time.
    pub fn for_writing(plan: &Arc<AlterPlan>, instant: InstantTime) -> Result<Self> {
        Self::new(plan, |_| true, &[COMMIT_TIME, SEQNO], Some(instant))
    }

    /// Makes only the columns that can refuse a row or change it. The last is the old record key.
    pub fn for_checking(plan: &Arc<AlterPlan>) -> Result<Self> {
        let config = &plan.after.config;
        let mut needed = config.ordering.clone();
        if plan.shuffle != Shuffle::None {
            let sources = config.sources_of(&config.partition);
            needed.extend(config.key.iter().chain(&config.partition).chain(&sources).cloned());
        }
        let is_made = |it: &Column| {
            it.is_retyped() || it.is_cleared || it.fill.is_some() || needed.contains(it.name())
        };
        Self::new(plan, is_made, &[COMMIT_TIME, SEQNO, RECORD_KEY], None)
    }

    fn new(
        plan: &Arc<AlterPlan>,
        is_made: impl Fn(&Column) -> bool,
        meta: &[&str],
        instant: Option<InstantTime>,
    ) -> Result<Self> {
        let made: Vec<_> = plan.columns.iter().filter(|column| is_made(column)).collect();
        let stored = plan.before.schema.fields_with_meta();
        let is_read = |field: &&FieldRef| {
            let name = field.name().as_str();
            let is_source = made.iter().any(|column| column.old_name() == Some(name));
            let mut filters =
                plan.filters.iter().chain(made.iter().flat_map(|it| &it.cleared_rows));
            let is_tested = plan.selection.as_ref().is_some_and(|it| it.reads(name));
            !meta.contains(&name) && (is_source || is_tested || filters.any(|it| it.reads(name)))
        };
        let meta_fields = || meta.iter().filter_map(|name| Some(stored.find(name)?.1.clone()));
        let read = stored.iter().filter(is_read).cloned().chain(meta_fields());
        let input = Layout::new(read, &plan.before.config.ordering);
        let fields: Vec<_> = made.iter().map(|column| Arc::new(column.field.clone())).collect();
        let config = &plan.after.config;
        let deriver = plan.derives.then(|| config.deriver(&Schema::new(fields.clone())));
        let source = |column: &Column| Some(PAYLOAD + input.payload().find(column.old_name()?)?.0);
        Ok(Self {
            columns: made.into_iter().map(|column| (column.clone(), source(column))).collect(),
            output: Layout::new(fields.into_iter().chain(meta_fields()), &config.ordering),
            meta_columns: meta.len(),
            deriver: deriver.transpose()?,
            plan: plan.clone(),
            input,
            instant,
        })
    }

    /// The layout that the stored files are read into.
    pub fn input(&self) -> &Layout {
        &self.input
    }

    /// The layout of the altered rows.
    pub fn output(&self) -> &Layout {
        &self.output
    }

    /// Alters a batch, and adds what it has done to `counts`. Fails if a value would be lost.
    pub fn map(&self, stored: RecordBatch, counts: &mut RowCounts) -> Result<RecordBatch> {
        let stored = self.filter(stored, counts)?;
        let rows = stored.num_rows();
        let is_delete: BooleanArray =
            Kind::of(&stored).map(|it| Some(it.is(Kind::DELETE))).collect();
        let (mut columns, mut is_changed) = (Vec::new(), BooleanBuffer::new_unset(rows));
        for (column, source) in &self.columns {
            let old = source.map(|at| stored.column(at));
            let kept = match (old, &column.cleared_rows) {
                (Some(old), Some(rows)) => {
                    Some(nullif(old, &rows.matches(&stored)?).map_err(Error::internal)?)
                }
                _ => old.filter(|_| !column.is_cleared).cloned(),
            };
            let mut values = match kept {
                Some(old) if column.is_retyped() => {
                    self.convert(column, &old, &stored, &is_delete)?
                }
                Some(old) => old,
                None => new_null_array(column.field.data_type(), rows),
            };
            if let Some(old) = old.filter(|_| column.is_cleared) {
                let is_lost = |row| old.is_valid(row) && values.is_null(row);
                is_changed |= &BooleanBuffer::collect_bool(rows, is_lost);
            }
            if let Some(fill) = column.fill.as_ref().filter(|_| values.null_count() > 0) {
                let lacks = |row: usize| values.is_null(row) && !is_delete.value(row);
                is_changed |= &BooleanBuffer::collect_bool(rows, lacks);
                let picks: Vec<_> =
                    (0..rows).map(|row| if lacks(row) { (1, 0) } else { (0, row) }).collect();
                values = interleave(&[&values, fill], &picks).map_err(Error::internal)?;
            }
            columns.push(values);
        }
        self.derive(&mut columns).map_err(|error| at_key(&error, &stored))?;
        self.check_ordering(&columns, &stored)?;

        let is_changed = BooleanArray::new(&is_changed & &!is_delete.values(), None);
        counts.rows += is_delete.false_count() as u64;
        counts.changed += is_changed.true_count() as u64;
        let mut meta = stored.columns()[stored.num_columns() - self.meta_columns..].to_vec();
        if let Some(instant) = self.instant.filter(|_| is_changed.true_count() > 0) {
            let now = StringArray::new_scalar(instant.to_string());
            meta[0] = zip(&is_changed, &now, &meta[0]).map_err(Error::internal)?;
        }
        let own = std::array::from_fn(|at| stored.column(at).clone());
        self.output.batch(own, columns.into_iter().chain(meta))
    }

    fn filter(&self, mut stored: RecordBatch, counts: &mut RowCounts) -> Result<RecordBatch> {
        for filter in &self.plan.filters {
            stored = without(&filter.matches(&stored)?, &stored, counts)?;
        }
        if let Some(selection) = &self.plan.selection {
            stored = without(&selection.matches(&stored)?, &stored, counts)?;
        }
        if self.plan.keeps_deletes { Ok(stored) } else { Kind::upserts(&stored) }
    }

    /// How a column's values are converted.
    pub(super) fn conversion(&self, column: &Column) -> Conversion {
        let config = &self.plan.after.config;
        let names_rows = config.key.iter().chain(&config.partition).any(|it| it == column.name());
        let widens_floats_exactly = column.widens_floats_exactly;
        Conversion { zone: config.zone, keeps_spelling: names_rows, widens_floats_exactly }
    }

    fn convert(
        &self,
        column: &Column,
        old: &ArrayRef,
        stored: &RecordBatch,
        is_delete: &BooleanArray,
    ) -> Result<ArrayRef> {
        // A base file keeps no more of a delete than its ordering values.
        let old = if self.plan.after.config.ordering.contains(column.name()) {
            old.clone()
        } else {
            nullif(old, is_delete).map_err(Error::internal)?
        };
        match self.conversion(column).convert(&old, column.field.data_type()) {
            Ok(values) => Ok(values),
            Err(ConvertError::Arrow(cause)) => Err(Error::internal(cause)),
            Err(ConvertError::Misfit { row, path, complaint }) => {
                let name = column.old_name().unwrap_or_default();
                let error = error!(
                    InvalidInput,
                    "column `{name}{path}` {complaint}. Choose another type, or correct the value first"
                );
                Err(at_key(&error.at_row(row), stored))
            }
        }
    }

    fn derive(&self, columns: &mut [ArrayRef]) -> Result<()> {
        let Some(deriver) = &self.deriver else { return Ok(()) };
        for (values, (column, _)) in columns.iter_mut().zip(&self.columns) {
            if self.plan.after.config.is_derived(column.name()) {
                *values = new_null_array(values.data_type(), values.len());
            }
        }
        deriver.fill(columns, |_| false)
    }

    /// Fails if a table that gets its ordering fields has a row without a value in one.
    fn check_ordering(&self, columns: &[ArrayRef], stored: &RecordBatch) -> Result<()> {
        let is_new = self.plan.before.config.ordering.is_empty();
        for at in self.output.ordering().iter().filter(|_| is_new).map(|at| at - PAYLOAD) {
            if let Some(row) = (0..stored.num_rows()).find(|row| columns[at].is_null(*row)) {
                let name = self.columns[at].0.name();
                let error = error!(InvalidInput, "ordering field `{name}` is null. Fill it");
                return Err(at_key(&error.at_row(row), stored));
            }
        }
        Ok(())
    }
}

/// Takes the rows and kept deletes out for which `is_removed` holds, and counts them.
fn without(
    is_removed: &BooleanArray,
    stored: &RecordBatch,
    counts: &mut RowCounts,
) -> Result<RecordBatch> {
    for (kind, _) in Kind::of(stored).zip(is_removed.values()).filter(|it| it.1) {
        let is_delete = kind.is(Kind::DELETE);
        *if is_delete { &mut counts.removed_deletes } else { &mut counts.removed } += 1;
    }
    filter_record_batch(stored, &BooleanArray::new(!is_removed.values(), None))
        .map_err(Error::internal)
}

/// Names the row of `error` by its stored key.
pub(super) fn at_key(error: &Error, stored: &RecordBatch) -> Error {
    let Some(row) = error.row() else { return error.clone() };
    let key = String::from_utf8_lossy(stored.column(KEY).as_binary::<i32>().value(row));
    let is_delete = Kind::of(stored).nth(row).is_some_and(|kind| kind.is(Kind::DELETE));
    let what = if is_delete { "kept delete" } else { "row" };
    error!(InvalidInput, ["in the {what} with the key `{key}`, ", error.message()])
}
