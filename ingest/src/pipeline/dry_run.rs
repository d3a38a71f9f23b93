//! Checks a source's rows against a table, and writes nothing.

use std::collections::HashSet;

use anyhow::Result;
use weir_writer::{DryRun, column_name};

use crate::cdc::step::TableStep;
use crate::error::bail_input;
use crate::pipeline::event::{Event, Summary};
use crate::pipeline::job::Job;
use crate::pipeline::steps::has_nulls;
use crate::retype::{self, RetypeRules};

pub(crate) async fn check_rows(mut job: Job<'_>, mut table: DryRun) -> Result<Summary> {
    let (settings, mut tolerance) = (job.settings, job.error_tolerance());
    settings.tell(Event::Started { total_bytes: job.info.total_bytes });
    let (rules, builder) = (job.rules.clone(), job.builder.clone());
    // The table keeps its types here, so the columns that a rewrite would change go unchecked.
    let mut unchecked = HashSet::new();
    let (mut chunks, mut bytes, mut rows) = (job.read(table.schema())?, 0, 0);
    while let Some(mut chunk) = tolerance.next(&mut chunks).await.transpose()? {
        if chunk.is_retracted() {
            continue;
        }
        match &chunk.step {
            Some(TableStep::Alter { request, reason }) => {
                tracing::info!("{}: {reason}, so the table would be rewritten", chunk.origin(0));
                unchecked.extend(request.dropped().iter().map(|name| name.to_ascii_lowercase()));
            }
            Some(TableStep::RequireValues { column, refusal }) => {
                let is_stored = table.schema().fields().find(column).is_some();
                let is_filled = match table.positions() {
                    Some(_) => !has_nulls(&builder, column).await?,
                    None => true,
                };
                if !is_filled || !is_stored && rows > 0 {
                    bail_input!(chunk.origin(0), ": ", refusal);
                }
            }
            Some(TableStep::EndSnapshot { .. }) => tracing::warn!(
                "{}: a later snapshot ends here. A dry run cannot tell whether it lacks stored rows",
                chunk.origin(0)
            ),
            Some(TableStep::BeginSnapshot) | None => {}
        }
        let retyped = retype::wanted_for_rows(table.schema().fields(), &chunk.batch, &rules);
        for (name, to) in retyped.into_iter().filter(|_| rules.evolves) {
            if unchecked.insert(name.to_ascii_lowercase()) {
                tracing::info!("{}, so the table would be rewritten", retype::reason(&name, &to));
            }
        }
        for (index, field) in chunk.batch.schema().fields().iter().enumerate().rev() {
            let name = column_name(field.name()).to_ascii_lowercase();
            if unchecked.contains(&name) && !rules.defines(&name) {
                chunk.batch.remove_column(index);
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
