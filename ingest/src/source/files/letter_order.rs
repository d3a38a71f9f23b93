//! Keeps dead letters from replacing newer rows.
//!
//! In a keyed table without an ordering field the row that is loaded last wins. A letter is loaded
//! after the records that followed it, and nothing tells whether one of those had its key.

use std::collections::HashSet;

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::Fields;
use arrow::row::{RowConverter, SortField};
use futures::TryStreamExt;
use weir_storage::Storage;
use weir_timeline::{FileSystemView, Properties, Scope, Timeline};
use weir_writer::{DryRun, TableBuilder};
use xxhash_rust::xxh3::xxh3_64;

use crate::error::bail_input;
use crate::setting;
use crate::source::files::inputs::InputFiles;
use crate::target::Rules;
use crate::workers::Chunks;

/// Fails if the dead letters among the `inputs` could replace newer rows, because the table has or
/// may have had one of their keys.
pub(crate) async fn check(
    inputs: &InputFiles,
    dry_run: &DryRun,
    rules: &Rules,
    storage: &Storage,
    table: TableBuilder,
) -> Result<()> {
    let is_last_that_wins = dry_run.is_keyed() && dry_run.ordering().is_empty();
    if !is_last_that_wins || dry_run.positions().is_none() || !inputs.has_letters() {
        return Ok(());
    }
    let view = FileSystemView::load(
        storage,
        &mut Timeline::load(storage, Properties::require(storage).await?.version()).await?,
        Scope::default(),
    )
    .await?;
    let cause = match inputs.letters_again() {
        _ if view.first_commit().is_none() => return Ok(()),
        _ if view.totals().may_have_deleted => "may have deleted a letter's key since",
        None => "cannot be compared with letters that come as a stream",
        Some(letters) => {
            match has_a_key_of(letters.read(dry_run.schema(), rules.clone())?, dry_run, table)
                .await?
            {
                true => "has a row with a letter's key, which may be newer than the letter",
                false => return Ok(()),
            }
        }
    };
    bail_input!(
        "the table has no ordering field, so a dead letter would win over every row \
                 of its key, and it {cause}. Remove the letters whose rows have changed \
                 since they were rejected, and pass ",
        setting::LETTERS_WIN,
        "."
    )
}

async fn has_a_key_of(mut letters: Chunks, dry_run: &DryRun, table: TableBuilder) -> Result<bool> {
    let schema = dry_run.schema();
    let fields = schema.fields().iter().filter(|field| dry_run.key().contains(field.name()));
    let key: Fields = fields.cloned().collect();
    let mut keys = HashSet::new();
    while let Some(chunk) = letters.next().await.transpose()? {
        keys.extend(key_hashes(&chunk.batch, &key)?);
    }
    let table = table.open().await?;
    let mut rows = table.scan().columns(dry_run.key()).rows()?;
    while let Some(batch) = rows.try_next().await? {
        if key_hashes(&batch, &key)?.iter().any(|hash| keys.contains(hash)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Hashes each row's key. Returns no hashes if the batch lacks a key field, since its rows will be
/// rejected.
fn key_hashes(batch: &RecordBatch, key: &Fields) -> Result<Vec<u64>> {
    let mut columns = Vec::new();
    for field in key {
        let Some(column) = batch.column_by_name(field.name()) else { return Ok(Vec::new()) };
        columns.push(cast(column, field.data_type())?);
    }
    let fields = key.iter().map(|field| SortField::new(field.data_type().clone()));
    let rows = RowConverter::new(fields.collect())?.convert_columns(&columns)?;
    Ok(rows.iter().map(|row| xxh3_64(row.as_ref())).collect())
}
