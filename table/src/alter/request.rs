//! The changes that a user asks for.

use std::time::Duration;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field};
use weir_timeline::Positions;

use super::filter::RowFilter;

/// The changes that one alteration makes to a table. They all take effect in one commit.
///
/// A column that is renamed can be named in the other changes by either of its names.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AlterRequest {
    pub(super) renames: Vec<(String, String)>,
    pub(super) dropped: Vec<String>,
    pub(super) retypes: Vec<(String, DataType)>,
    pub(super) widens_floats_exactly: bool,
    pub(super) added: Vec<Field>,
    pub(super) fills: Vec<(String, Fill)>,
    /// Each column to clear, with the rows to clear it in, unless those are all.
    pub(super) cleared: Vec<(String, Option<RowFilter>)>,
    pub(super) key: Option<Vec<String>>,
    pub(super) ordering: Option<Vec<String>>,
    pub(super) buckets: Option<u32>,
    pub(super) rewrites: bool,
    pub(super) filters: Vec<RowFilter>,
    pub(super) conditions: Vec<(String, String)>,
    pub(super) partition_age: Option<Duration>,
    pub(super) purges: bool,
    pub(super) removes_all: bool,
    pub(super) positions: Positions,
}

#[derive(Clone, Debug)]
pub(super) enum Fill {
    Text(String),
    Value(ArrayRef),
}

impl AlterRequest {
    /// Renames a column, which keeps its values and its Parquet field id.
    pub fn rename(mut self, from: impl Into<String>, to: impl Into<String>) -> Self {
        self.renames.push((from.into(), to.into()));
        self
    }

    /// Removes a column and its values.
    pub fn drop_column(mut self, name: impl Into<String>) -> Self {
        self.dropped.push(name.into());
        self
    }

    /// Gives a top-level column another type. A nested type changes the fields inside the column.
    /// The alteration is refused if a stored value would not survive.
    ///
    /// If the table lacks the column and the request also fills it, the column is added.
    pub fn retype(mut self, name: impl Into<String>, data_type: DataType) -> Self {
        self.retypes.push((name.into(), data_type));
        self
    }

    /// Makes a float that is retyped to a double keep its binary value, as it does in a database, so
    /// that 0.1 becomes 0.10000000149. By default it keeps its digits, as in Hudi.
    pub fn widen_floats_exactly(self) -> Self {
        Self { widens_floats_exactly: true, ..self }
    }

    /// Adds a column at the end, as nullable, unless the table has it. One that the table has with
    /// another type is refused, unless the request also fills it.
    pub fn add_column(mut self, field: Field) -> Self {
        self.added.push(field);
        self
    }

    /// Replaces a column's nulls with this value, which is parsed as the column's type. Bytes are
    /// given in hex, and a list, a map or a record as JSON.
    pub fn fill(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.fills.push((name.into(), Fill::Text(text.into())));
        self
    }

    /// Like [`Self::fill`], with an array of one value.
    pub fn fill_with(mut self, name: impl Into<String>, value: ArrayRef) -> Self {
        self.fills.push((name.into(), Fill::Value(value)));
        self
    }

    /// Makes a column null in every row, before any fill.
    pub fn clear(mut self, name: impl Into<String>) -> Self {
        self.cleared.push((name.into(), None));
        self
    }

    /// Like [`Self::clear`], only in the rows whose text `column` sorts before `text` or is null.
    pub fn clear_before(
        mut self,
        name: impl Into<String>,
        column: impl Into<String>,
        text: impl Into<String>,
    ) -> Self {
        let rows = RowFilter { column: column.into(), text: text.into() };
        self.cleared.push((name.into(), Some(rows)));
        self
    }

    /// Makes these columns the key. The alteration is refused if two rows would have the same key,
    /// or a row none. An append-only table becomes a keyed one.
    pub fn key(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { key: Some(columns.into_iter().map(Into::into).collect()), ..self }
    }

    /// Sets the ordering fields of an append-only table that gets its [key](Self::key).
    pub fn order_by(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { ordering: Some(columns.into_iter().map(Into::into).collect()), ..self }
    }

    /// Sets the number of buckets. A table with the state index gets the bucket index.
    pub fn buckets(self, count: u32) -> Self {
        Self { buckets: Some(count), ..self }
    }

    /// Whether every file is written anew, even if no other change needs that.
    pub fn rewrite(self, rewrites: bool) -> Self {
        Self { rewrites, ..self }
    }

    /// Removes the rows whose text `column` sorts before `text` or is null. A kept delete goes only
    /// if it has such a value that sorts before `text`.
    ///
    /// For `_hoodie_commit_time`, the commit that wrote the row counts, and not an alteration that
    /// has filled or cleared one of its columns since.
    pub fn remove_rows_before(
        mut self,
        column: impl Into<String>,
        text: impl Into<String>,
    ) -> Self {
        self.filters.push(RowFilter { column: column.into(), text: text.into() });
        self
    }

    /// Removes the rows whose `column` has this value, which is parsed as the column's type. A field of a record
    /// is named as in `user.email`. If this is called more than once, all conditions must hold.
    pub fn remove_rows_where(mut self, column: impl Into<String>, text: impl Into<String>) -> Self {
        self.conditions.push((column.into(), text.into()));
        self
    }

    /// Removes the partitions whose year, month, day or hour has ended longer ago than `age`, without reading
    /// any file. It cannot be combined with a change that rewrites files.
    pub fn remove_partitions_older_than(self, age: Duration) -> Self {
        Self { partition_age: Some(age), ..self }
    }

    /// Whether [`Self::remove_rows_where`] also rewrites the live files that have the values only in a replaced
    /// version of a row, or in the key of a delete. `Maintenance::purge` then removes them from the old files.
    pub fn with_old_versions(self, purges: bool) -> Self {
        Self { purges, ..self }
    }

    /// Removes all rows and kept deletes, without reading any file.
    pub fn remove_all_rows(self) -> Self {
        Self { removes_all: true, ..self }
    }

    /// Stores these source positions in the same commit, even if nothing else changes. The table's
    /// other positions stay, and an empty value removes one.
    pub fn positions(mut self, positions: Positions) -> Self {
        self.positions.extend(positions);
        self
    }

    /// The old and the new name of each column that is renamed, as they were given.
    pub fn renames(&self) -> &[(String, String)] {
        &self.renames
    }

    /// The columns that are dropped, as they were given.
    pub fn dropped(&self) -> &[String] {
        &self.dropped
    }
}
