//! Takes the steps that concern the whole table, between two commits.

use std::collections::BTreeMap;

use anyhow::Result;
use arrow::array::{Array, ArrayRef, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Schema};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use weir_storage::{error, message};
use weir_table::COMMIT_TIME;
use weir_writer::maintenance::AlterRequest;
use weir_writer::{Positions, Sink, SinkBuilder};

use crate::cancellation::check_cancelled;
use crate::cdc::mirror::POSITION;
use crate::cdc::order::Stamp;
use crate::cdc::source_table::SourceTable;
use crate::cdc::step::TableStep;
use crate::config::debezium::OnSnapshot;
use crate::error::{Halt, bail_input};
use crate::format::debezium::keyless;
use crate::record::value_text::text_of;
use crate::target::Rules;
use crate::{retype, setting, stored};

pub(crate) const SNAPSHOT_START: &str = "debezium-snapshot";
const VERSION: u32 = 1;

/// Where the latest snapshot began, in a table whose rows have no stamps.
#[derive(Serialize, Deserialize)]
struct SnapshotStart {
    v: u32,
    /// A text that sorts after the instants before the snapshot, and before all later ones.
    commit_time: String,
}

/// What is left to do for a step once the table has been looked at.
pub(crate) enum Outcome {
    /// These positions go into the next commit.
    Store(Positions),
    /// The sink must be closed for this rewrite, for which there is this reason.
    Alter(Box<AlterRequest>, String),
}

/// Looks at the committed table for `step`, and stops the run if the step needs the user's decision.
pub(crate) async fn prepare(
    step: TableStep,
    origin: &str,
    builder: &SinkBuilder,
    rules: &Rules,
) -> Result<Outcome> {
    match step {
        TableStep::Alter { request, reason } => Ok(Outcome::Alter(request, reason)),
        TableStep::RequireValues { column, refusal } => match has_nulls(builder, &column).await? {
            true => Err(Halt(message!("{origin}: ", refusal)).into()),
            false => Ok(Outcome::Store(Positions::new())),
        },
        TableStep::BeginSnapshot => {
            let timeline = builder.maintenance().timeline().await?;
            let last = timeline.iter().map(|entry| entry.instant).max();
            let commit_time = last.map_or(String::new(), |last| format!("{last}0"));
            let start = SnapshotStart { v: VERSION, commit_time };
            Ok(Outcome::Store([stored::entry(SNAPSHOT_START, &start)].into()))
        }
        TableStep::EndSnapshot { start, may_be_cut_short } => {
            end_snapshot(start, may_be_cut_short, builder, rules).await
        }
    }
}

/// Returns the step that gives these columns their new types, if there are any.
pub(crate) fn retyping(columns: Vec<(String, DataType)>) -> Option<TableStep> {
    let reasons = columns.iter().map(|(name, to)| retype::reason(name, to));
    let reason = reasons.reduce(|all, reason| format!("{all}, and {reason}"))?;
    let retype = |request: AlterRequest, (name, to)| request.retype(name, to);
    Some(TableStep::alter(columns.into_iter().fold(AlterRequest::default(), retype), reason))
}

/// Closes a sink whose rows are all committed, alters the table, and opens a sink again. The same
/// commit stores `positions`, and adds those of the `columns` that the table lacks.
pub(crate) async fn rewrite(
    sink: Sink,
    builder: &SinkBuilder,
    request: AlterRequest,
    columns: &Schema,
    positions: Positions,
    stop: &CancellationToken,
) -> Result<Sink> {
    let stored = sink.schema();
    let mut expected = builder.table().open().await?.positions().clone();
    // This skips the last pass of the table services, whose files the rewrite would replace.
    sink.abort().await?;
    let new = columns.fields().iter().filter(|field| stored.fields().find(field.name()).is_none());
    let request = new.fold(request, |request, field| request.add_column(Field::clone(field)));
    let request = request.positions(positions.clone());
    if let Err(error) = builder.maintenance().alter_until(&request, stop.cancelled()).await {
        check_cancelled(stop)?;
        return Err(error.into());
    }
    // The builder's own schema may have columns that are gone now.
    let schema = builder.table().open().await?.schema();
    let sink = builder.clone().schema(schema).open().await?;
    expected.extend(positions);
    if *sink.positions() != expected {
        sink.abort().await?;
        return Err(error!(
            Fenced,
            "another run has written to the table while this one rewrote it. Start this one again"
        )
        .into());
    }
    Ok(sink)
}

async fn end_snapshot(
    start: Stamp,
    may_be_cut_short: bool,
    builder: &SinkBuilder,
    rules: &Rules,
) -> Result<Outcome> {
    // Without a key, the snapshot's rows are now stored twice, unless another snapshot replaces them.
    let is_keyless = rules.key.is_empty();
    let on_snapshot = rules.debezium.on_snapshot;
    let awaits_another = may_be_cut_short
        && rules.debezium.on_repeat.is_some()
        && on_snapshot == Some(OnSnapshot::Replace);
    if is_keyless && awaits_another || !is_keyless && on_snapshot == Some(OnSnapshot::Merge) {
        return Ok(Outcome::Store(Positions::new()));
    }
    let request = if rules.mirror.stores_stamps {
        AlterRequest::default().remove_rows_before(POSITION, start.to_string())
    } else {
        let table = builder.table().open().await?;
        let start: Option<SnapshotStart> = stored::get(table.positions(), SNAPSHOT_START, VERSION)?;
        let Some(start) = start else {
            bail_input!("the table's position `{SNAPSHOT_START}` is gone")
        };
        AlterRequest::default().remove_rows_before(COMMIT_TIME, start.commit_time)
    };
    let rows = builder.maintenance().alter_dry_run(&request).await?.removed_rows;
    let lacks = format!("a new snapshot of the source lacks {rows} of the table's rows");
    let if_unfinished = match is_keyless {
        true => keyless::new_snapshot(),
        false => message!("pass ", setting::ON_SNAPSHOT, " merge, which keeps them."),
    };
    match on_snapshot {
        _ if rows == 0 => Ok(Outcome::Store(Positions::new())),
        Some(it) if it.replaces(!may_be_cut_short) => Ok(Outcome::Alter(request.into(), lacks)),
        _ if may_be_cut_short => Err(Halt(message!(
            "{lacks}. It has sent one row and no mark of its end, so it may have been interrupted. \
             If the source table had only that row, pass ",
            setting::ON_SNAPSHOT,
            " force, which deletes the others. Otherwise ",
            if_unfinished
        ))
        .into()),
        _ => Err(Halt(message!(
            "{lacks}. If they were deleted while the connector was not reading, pass ",
            setting::ON_SNAPSHOT,
            " replace, which deletes them here too. If the snapshot is filtered, ",
            if_unfinished
        ))
        .into()),
    }
}

/// Returns the table's columns that the source has not had so far and in which all rows have one
/// value, with that value as text.
pub(crate) async fn filled_columns(
    builder: &SinkBuilder,
    source: &SourceTable,
) -> Result<BTreeMap<String, Option<String>>> {
    let (table, mut filled) = (builder.table().open().await?, BTreeMap::new());
    let is_new = |name: &&String| {
        *name != POSITION && source.columns.get(*name).is_none_or(|it| it.dropped.is_some())
    };
    'columns: for name in table.schema().fields().iter().map(|field| field.name()).filter(is_new) {
        let (mut rows, mut first) = (table.scan().columns([name]).rows()?, None);
        while let Some(batch) = rows.try_next().await? {
            let Some(values) = Some(batch.column(0)).filter(|it| !it.is_empty()) else { continue };
            let first: &ArrayRef = first.get_or_insert_with(|| values.slice(0, 1));
            let compare = make_comparator(values, first, SortOptions::default())?;
            if (0..values.len()).any(|row| compare(row, 0).is_ne()) {
                continue 'columns;
            }
        }
        filled.extend(first.map(|it| (name.clone(), text_of(&it).filter(|_| it.is_valid(0)))));
    }
    Ok(filled)
}

/// Returns whether any row is null in `column`, as all are if the table lacks it.
pub(crate) async fn has_nulls(builder: &SinkBuilder, column: &str) -> Result<bool> {
    let table = builder.table().open().await?;
    let schema = table.schema();
    let is_stored = schema.fields().find(column).is_some();
    let read = if is_stored { column } else { schema.field(0).name() };
    let mut rows = table.scan().columns([read]).rows()?;
    while let Some(batch) = rows.try_next().await? {
        if batch.column(0).null_count() > 0 || !is_stored && batch.num_rows() > 0 {
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_position_of_format_2_is_read() {
        crate::stored::assert_kept::<super::SnapshotStart>(
            r#"{"v":1,"commit_time":"20310304050607089"}"#,
        );
    }
}
