//! Removes a row from an append-only table if it was loaded from an unfinished line.
//!
//! A CSV file that ends in `2,25` may be finished, or may go on as `2,2500`. If it has seemed
//! finished and then grows, the table has a wrong row. One commit moves the file's position back to
//! the start of that line, and stores the row's record key. The row is then removed, by this run or
//! the next.

use anyhow::Result;
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_comparator, new_null_array};
use arrow::compute::SortOptions;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use weir_table::{PARTITION_PATH, RECORD_KEY};
use weir_writer::{ErrorKind, Positions, SinkBuilder};

use crate::error::bail_input;
use crate::pipeline::dead_letters::has_had_letters;
use crate::record::chunk::Chunk;
use crate::stored;

pub(super) const STORED: &str = "retracted";
const VERSION: u32 = 1;

/// The row to remove, identified by Hudi's meta columns.
#[derive(Serialize, Deserialize)]
struct Retracted {
    v: u32,
    partition: String,
    record_key: String,
}

pub(crate) fn is_pending(positions: &Positions) -> bool {
    positions.contains_key(STORED)
}

/// Finds a stored row that equals the row of `chunk`, and returns the position that names it. Equal
/// rows cannot be told apart, so any of them will do.
///
/// Returns no position if the unfinished line was rejected, and so made no row. That is accepted
/// only if the table's positions show that it has had dead letters.
pub(crate) async fn plan(builder: &SinkBuilder, chunk: &Chunk) -> Result<Positions> {
    let mut resolved = builder.dry_run().await?;
    let refusal = match &chunk.rejection {
        None => match resolved.check(&chunk.batch).await {
            Err(error) if error.kind() == ErrorKind::InvalidInput => Some(error.message().clone()),
            checked => checked.map(|()| None)?,
        },
        rejection => rejection.clone(),
    };
    match refusal {
        Some(_) if resolved.positions().is_some_and(has_had_letters) => return Ok(Positions::new()),
        Some(reason) => bail_input!(chunk.origin(0), ": ", reason),
        None => {}
    }
    let table = builder.table().open().await?;
    let expected: Vec<_> = (table.schema().fields().iter())
        .filter_map(|field| {
            let null = || {
                (!resolved.is_derived(field.name())).then(|| new_null_array(field.data_type(), 1))
            };
            Some((
                field.name().clone(),
                chunk.batch.column_by_name(field.name()).cloned().or_else(null)?,
            ))
        })
        .collect();
    let mut rows = table.scan().with_meta_columns().rows()?;
    while let Some(batch) = rows.try_next().await? {
        if let Some(row) = find(&batch, &expected)? {
            let meta = |name: &str| batch[name].as_string::<i32>().value(row).to_owned();
            let (partition, record_key) = (meta(PARTITION_PATH), meta(RECORD_KEY));
            let note =
                crate::stored::entry(STORED, &Retracted { v: VERSION, partition, record_key });
            tracing::info!(
                "{}: the line has grown since it was loaded, so its row is replaced",
                chunk.origin(0)
            );
            return Ok([note].into());
        }
    }
    bail_input!(
        chunk.origin(0),
        ": this line has grown since it was loaded, and the table has no row that equals its \
         start. Run this with the settings that loaded it. Or move the file out of the inputs, \
         and put its new rows in a file of their own."
    )
}

/// Returns the first row of `batch` that matches all `expected` columns, which have one value each.
fn find(batch: &RecordBatch, expected: &[(String, ArrayRef)]) -> Result<Option<usize>> {
    let mut rows: Vec<_> = (0..batch.num_rows()).collect();
    for (name, value) in expected {
        let value = arrow::compute::cast(value, batch[name].data_type())?;
        let compare = make_comparator(&batch[name], &value, SortOptions::default())?;
        rows.retain(|row| compare(*row, 0).is_eq());
    }
    Ok(rows.first().copied())
}

/// Removes the row that the committed `positions` name, if any, and returns the positions that mark
/// the retraction as done. It is safe to repeat.
pub(crate) async fn finish(builder: &SinkBuilder, positions: &Positions) -> Result<Positions> {
    let Some(Retracted { partition, record_key, .. }) = stored::get(positions, STORED, VERSION)?
    else {
        return Ok(Positions::new());
    };
    builder.maintenance().open().await?.remove_row(&partition, &record_key).await?;
    // An empty value removes a position.
    Ok([(STORED.to_owned(), String::new())].into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_position_of_format_2_is_read() {
        crate::stored::assert_kept::<super::Retracted>(
            r#"{"v":1,"partition":"eu","record_key":"7"}"#,
        );
    }
}
