//! Decoded rows, and the columns in which they keep the stored values.

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::Fields;
use weir_writer::{PartialUpdate, Sink};

pub(crate) struct Rows {
    pub(crate) batch: RecordBatch,
    pub(crate) unchanged: Unchanged,
}

/// The columns whose stored values an upsert keeps.
#[derive(Clone)]
pub(crate) enum Unchanged {
    /// The columns that the batch lacks, unless `write.missing.columns` says otherwise.
    Missing,
    None,
    /// The comma-separated names of the columns, for each row.
    PerRow(StringArray),
}

impl Rows {
    /// Wraps rows from an input whose header or schema names its columns. Other columns are
    /// unchanged.
    pub(crate) fn named(batch: RecordBatch) -> Self {
        Self { batch, unchanged: Unchanged::Missing }
    }

    /// Wraps complete rows, in which a missing column is null.
    pub(crate) fn whole(batch: RecordBatch) -> Self {
        Self { batch, unchanged: Unchanged::None }
    }

    /// Wraps rows that are complete except for the columns of `table` that `by_row` lists for each
    /// row.
    pub(crate) fn with_unchanged(
        batch: RecordBatch,
        table: &Fields,
        by_row: &[Vec<usize>],
    ) -> Self {
        if by_row.iter().all(Vec::is_empty) {
            return Self::whole(batch);
        }
        let names = |columns: &Vec<usize>| {
            let names: Vec<_> =
                columns.iter().map(|column| table[*column].name().as_str()).collect();
            Some(names.join(",")).filter(|names| !names.is_empty())
        };
        Self { batch, unchanged: Unchanged::PerRow(by_row.iter().map(names).collect()) }
    }
}

impl Unchanged {
    pub(crate) fn slice(&self, first_row: usize, rows: usize) -> Self {
        match self {
            Self::PerRow(names) => Self::PerRow(names.slice(first_row, rows)),
            same => same.clone(),
        }
    }

    /// Writes `batch` to `sink`, keeping the stored values of these columns.
    pub(crate) async fn write(
        &self,
        batch: &RecordBatch,
        sink: &mut Sink,
    ) -> weir_writer::Result<()> {
        let partial = match self {
            Self::Missing => return sink.write(batch).await,
            Self::None => PartialUpdate::none(),
            Self::PerRow(rows) => PartialUpdate::per_row(
                rows.iter().map(|row| row.into_iter().flat_map(|names| names.split(','))),
            ),
        };
        sink.write_partial(batch, &partial).await
    }
}
