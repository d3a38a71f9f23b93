//! Writes a text column that has a single value, without visiting its rows.

use parquet::basic::Compression;
use parquet::errors::Result;
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescPtr;

use super::chunk::{Chunk, Repeats, put_first_entries, put_levels};
use super::outbox::RowGroupWriter;

/// Appends a chunk of two pages: a dictionary of one entry, and one run that points to it.
pub(super) fn append(
    group: &mut RowGroupWriter<'_>,
    column: &ColumnDescPtr,
    text: &str,
    rows: usize,
) -> Result<()> {
    let (mut chunk, mut page) =
        (Chunk::new(Compression::UNCOMPRESSED, Repeats::Anywhere), Vec::new());
    chunk.dictionary(&[&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat(), 1)?;
    put_levels(&mut page, rows, None);
    put_first_entries(&mut page, rows);
    chunk.page(&page, rows)?;
    let bounds = Statistics::byte_array(Some(text.into()), Some(text.into()), None, Some(0), false);
    chunk.append(group, column, bounds, None)
}
