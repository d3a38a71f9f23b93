//! Decoded rows, and which of their columns they leave as they are stored.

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
    /// Those that the batch lacks, unless `write.missing.columns` says otherwise.
    Missing,
    None,
    /// For each row, their names with commas between.
    PerRow(StringArray),
}

impl Rows {
    /// The rows of an input whose header or schema names its columns.
    pub(crate) fn named(batch: RecordBatch) -> Self {
        Self { batch, unchanged: Unchanged::Missing }
    }

    /// Rows that have a null in each column that they lack.
    pub(crate) fn whole(batch: RecordBatch) -> Self {
        Self { batch, unchanged: Unchanged::None }
    }

    /// Whole rows, but for the columns of `table` whose indices `by_row` has for each.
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

    /// Writes the rows that this describes.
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
