//! Writes a chunk to the sink: first the rows that it copies to new keys, and then its own.

use std::collections::HashSet;

use arrow::array::BooleanArray;
use weir_writer::{Error, PartialUpdate, Result, Sink};

use crate::record::chunk::Chunk;
use crate::record::rows::Unchanged;

/// Returns how many of a chunk's rows can be written at once. A copy must wait for the earlier
/// events of its two keys, so the rows end before the first copy that has any.
pub(crate) fn independent_rows(chunk: &Chunk) -> usize {
    if chunk.copies().is_none() {
        return usize::MAX;
    }
    let mut keys = HashSet::new();
    for (record, facts, _) in chunk.events() {
        if let Some(copy) = facts.copy {
            if keys.contains(&copy.from) || keys.contains(&copy.to) {
                return chunk.first_row_of(record);
            }
            keys.extend([copy.from, copy.to]);
        }
        keys.insert(facts.key);
    }
    usize::MAX
}

/// Writes a chunk whose rows are [independent](independent_rows). An error's row is one of the chunk.
pub(crate) async fn write(chunk: &Chunk, sink: &mut Sink) -> Result<()> {
    if let Some([from, to]) = chunk.copies() {
        sink.copy_rows(&from, &to).await.map_err(|error| at_copying_row(error, chunk))?;
    }
    let partial = match &chunk.unchanged {
        Unchanged::Missing => return sink.write(&chunk.batch).await,
        Unchanged::None => PartialUpdate::none(),
        Unchanged::PerRow(rows) => {
            let columns = rows.iter().map(|row| row.into_iter().flat_map(|names| names.split(',')));
            let outdated = (0..chunk.batch.num_rows()).map(|row| Some(chunk.is_outdated(row)));
            PartialUpdate::per_row(columns).skip_unfilled(BooleanArray::from_iter(outdated))
        }
    };
    sink.write_partial(&chunk.batch, &partial).await
}

fn at_copying_row(error: Error, chunk: &Chunk) -> Error {
    let mut copying = chunk.events().filter(|(_, facts, _)| facts.copy.is_some());
    match error.row().and_then(|copy| copying.nth(copy)) {
        Some((record, ..)) => error.at_row(chunk.first_row_of(record)),
        None => error,
    }
}
