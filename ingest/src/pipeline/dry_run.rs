//! Checks a source's rows against a table, and writes nothing.

use std::collections::HashSet;

use anyhow::Result;
use arrow::datatypes::FieldRef;
use weir_writer::{DryRun, column_name};

use crate::cdc::step::TableStep;
use crate::pipeline::event::{Event, Summary};
use crate::pipeline::job::Job;
use crate::retype;

pub(crate) async fn check_rows(job: Job<'_>, mut table: DryRun) -> Result<Summary> {
    let (settings, mut tolerance) = (job.settings, job.error_tolerance());
    settings.tell(Event::Started { total_bytes: job.source.describe().total_bytes });
    let (rules, mut announced) = (job.rules.clone(), HashSet::new());
    let (mut chunks, mut bytes, mut rows) = (job.source.read(table.schema(), job.rules)?, 0, 0);
    while let Some(mut chunk) = tolerance.next(&mut chunks).await.transpose()? {
        if chunk.is_retracted() {
            continue;
        }
        if let Some(TableStep::Alter { reason, .. }) = &chunk.step {
            tracing::info!("{}: {reason}, so the table would be rewritten", chunk.origin(0));
        }
        // The table keeps its types here, so the columns that a rewrite would retype go unchecked.
        let retyped = retype::wanted_for_rows(table.schema().fields(), &chunk.batch, &rules);
        for (name, to) in retyped.into_iter().filter(|_| rules.evolves) {
            let is_it = |field: &FieldRef| column_name(field.name()).eq_ignore_ascii_case(&name);
            let index = chunk.batch.schema_ref().fields().iter().position(is_it);
            index.map(|index| chunk.batch.remove_column(index));
            if announced.insert(name.clone()) {
                tracing::info!("{}, so the table would be rewritten", retype::reason(&name, &to));
            }
        }
        if chunk.rejection.is_none() {
            if let Err(error) = table.check(&chunk.batch).await {
                tolerance.isolate(chunk, error)?;
                continue;
            }
            rows += chunk.batch.num_rows() as u64;
        }
        tolerance.count(&chunk)?;
        bytes += chunk.input_bytes;
        settings.tell(Event::Progress { bytes, rows, commits: 0 });
        if settings.cancellation.is_cancelled() {
            break;
        }
    }
    let mut summary =
        Summary { rejected: tolerance.rejects, is_keyed: table.is_keyed(), ..Summary::default() };
    summary.stats.rows_in = rows;
    if summary.is_keyed {
        summary.distinct_keys = Some(table.distinct_keys().await?);
    }
    Ok(summary)
}
