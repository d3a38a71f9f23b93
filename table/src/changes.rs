//! The column layout in which rows pass through buffers, spills and merges.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt16Array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, UInt16Type};
use futures::stream::BoxStream;
use weir_storage::{Error, Result};

use crate::size::{count_leaves, least_batch_bytes};

/// The column with the number of a row's file group. Runs are sorted by it first.
pub const GROUP: usize = 0;
/// The column with the sort key within a file group. In a keyed table it is the record key.
pub const KEY: usize = 1;
/// The column with each row's [`Kind`].
pub const KIND: usize = 2;
/// The index of the first payload column, which holds the table's own data.
pub const PAYLOAD: usize = 3;

/// A stream of batches that have one [`Layout`].
pub type Run<'a> = BoxStream<'a, Result<RecordBatch>>;

/// The kind of change that a row makes, like Flink's `RowKind`. The low bits are flags, and the
/// high bits select the column mask of a partial update.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub u16);

/// What becomes of a partial update whose key has no row to take the unchanged values from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfUnfilled {
    /// It is inserted with nulls, and nothing is lost.
    Null,
    /// It is inserted with nulls, and the merge reports the loss.
    Report,
    /// It is dropped, as if it had never been written.
    Skip,
}

impl Kind {
    /// Inserts or replaces, unless an earlier row has a greater ordering value.
    pub const UPSERT: Self = Self(0);
    /// Deletes, unless an earlier row has a greater ordering value.
    pub const DELETE: Self = Self(1);
    /// Follows a delete without an ordering value, so it wins over all earlier rows.
    pub const FORCED: Self = Self(2);
    /// A delete without an ordering value. It wins over all earlier rows, and loses to all later
    /// ones.
    pub const UNORDERED_DELETE: Self = Self(7);
    /// Comes from a base file.
    pub(crate) const STORED: Self = Self(8);
    /// A delete that a base file keeps.
    pub(crate) const KEPT_DELETE: Self = Self(Self::STORED.0 | Self::DELETE.0);

    /// The flags of a partial update that hold its [`IfUnfilled`]. `SKIPS` shares its bit with
    /// `UNORDERED_DELETE`, since no row is both a delete and a partial update.
    const REPORTS: u16 = 16;
    const SKIPS: u16 = 4;

    const FLAG_BITS: u32 = 5;

    /// Whether all flags of `other` are set.
    #[inline]
    pub fn is(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Whether it is a delete with an ordering value, which also suppresses later rows with a lower
    /// value.
    pub fn is_ordered_delete(self) -> bool {
        self.is(Self::DELETE) && !self.is(Self::UNORDERED_DELETE)
    }

    /// A partial update that sets only the columns in the layout's column mask with this index.
    pub fn partial(column_mask: usize) -> Option<Self> {
        u16::try_from((column_mask + 1) << Self::FLAG_BITS).ok().map(Self)
    }

    /// This partial update, with another rule for when its key has no row.
    #[must_use]
    pub fn with_rule(self, rule: IfUnfilled) -> Self {
        let flags = match rule {
            IfUnfilled::Null => 0,
            IfUnfilled::Report => Self::REPORTS,
            IfUnfilled::Skip => Self::REPORTS | Self::SKIPS,
        };
        Self(self.0 & !(Self::REPORTS | Self::SKIPS) | flags)
    }

    /// What becomes of this partial update if its key has no row. Other kinds have
    /// [`IfUnfilled::Null`].
    pub fn rule(self) -> IfUnfilled {
        match (self.0 & Self::REPORTS != 0, self.0 & Self::SKIPS != 0) {
            (false, _) => IfUnfilled::Null,
            (true, false) => IfUnfilled::Report,
            (true, true) => IfUnfilled::Skip,
        }
    }

    /// The index of its column mask, if it is a partial update.
    pub fn column_mask(self) -> Option<usize> {
        usize::from(self.0 >> Self::FLAG_BITS).checked_sub(1)
    }

    /// The kinds of a batch's rows.
    pub fn of(batch: &RecordBatch) -> impl Iterator<Item = Self> {
        batch.column(KIND).as_primitive::<UInt16Type>().values().iter().copied().map(Self)
    }

    /// The rows of a batch that are not deletes.
    pub fn upserts(batch: &RecordBatch) -> Result<RecordBatch> {
        Self::filter(batch, |kind| !kind.is(Self::DELETE))
    }

    /// The rows of a batch whose kind is wanted.
    pub fn filter(batch: &RecordBatch, is_wanted: impl Fn(Self) -> bool) -> Result<RecordBatch> {
        let kinds: &UInt16Array = batch.column(KIND).as_primitive();
        filter_record_batch(batch, &BooleanArray::from_unary(kinds, |kind| is_wanted(Self(kind))))
            .map_err(Error::internal)
    }
}

/// The columns of a run, and which of them are the ordering columns.
#[derive(Clone, Debug)]
pub struct Layout {
    schema: SchemaRef,
    payload: Fields,
    ordering: Arc<[usize]>,
    /// The column masks of partial updates. Each says for every payload column whether the update
    /// sets it.
    column_masks: Arc<[Vec<bool>]>,
    least_batch_bytes: usize,
}

impl Layout {
    /// Creates a layout with these payload columns, which must include the `ordering` fields.
    pub fn new(payload: impl IntoIterator<Item = Arc<Field>>, ordering: &[String]) -> Self {
        // All payload columns are nullable, because a delete may have only its key.
        let payload: Fields =
            payload.into_iter().map(|field| Field::clone(&field).with_nullable(true)).collect();
        let own = [
            ("_weir_group", DataType::UInt32),
            ("_weir_key", DataType::Binary),
            ("_weir_kind", DataType::UInt16),
        ];
        let own = own.map(|(name, data_type)| Arc::new(Field::new(name, data_type, false)));
        Self {
            schema: Arc::new(Schema::new(own.iter().chain(&payload).cloned().collect::<Fields>())),
            ordering: ordering
                .iter()
                .filter_map(|name| Some(PAYLOAD + payload.find(name)?.0))
                .collect(),
            column_masks: Arc::default(),
            least_batch_bytes: least_batch_bytes(count_leaves(&payload)),
            payload,
        }
    }

    /// All columns.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The payload columns.
    pub fn payload(&self) -> &Fields {
        &self.payload
    }

    /// The indices of the ordering columns.
    pub fn ordering(&self) -> &[usize] {
        &self.ordering
    }

    /// The size below which batches are not cut.
    pub fn least_batch_bytes(&self) -> usize {
        self.least_batch_bytes
    }

    /// The same layout with no payload but the ordering columns.
    #[must_use]
    pub fn only_ordering(&self) -> Self {
        let fields = self.ordering.iter().map(|column| self.schema.fields()[*column].clone());
        let names: Vec<_> = fields.clone().map(|field| field.name().clone()).collect();
        Self::new(fields, &names)
    }

    pub(crate) fn column_masks(&self) -> &[Vec<bool>] {
        &self.column_masks
    }

    pub(crate) fn with_column_masks(&self, column_masks: Vec<Vec<bool>>) -> Self {
        Self { column_masks: column_masks.into(), ..self.clone() }
    }

    /// A batch of groups, keys, kinds and the payload.
    pub fn batch(
        &self,
        own: [ArrayRef; 3],
        payload: impl IntoIterator<Item = ArrayRef>,
    ) -> Result<RecordBatch> {
        RecordBatch::try_new(self.schema.clone(), own.into_iter().chain(payload).collect())
            .map_err(Error::internal)
    }
}

/// The batch with other values in one column.
pub fn with_column(
    batch: RecordBatch,
    at: usize,
    values: impl Array + 'static,
) -> Result<RecordBatch> {
    let (schema, mut columns, _) = batch.into_parts();
    columns[at] = Arc::new(values);
    RecordBatch::try_new(schema, columns).map_err(Error::internal)
}
