//! Checks a source's rows against a table, and writes nothing.

use anyhow::Result;
use weir_writer::DryRun;

use crate::pipeline::event::{Event, Summary};
use crate::pipeline::job::Job;

pub(crate) async fn check_rows(job: Job<'_>, mut table: DryRun) -> Result<Summary> {
    let (settings, mut tolerance) = (job.settings, job.error_tolerance());
    settings.tell(Event::Started { total_bytes: job.source.describe().total_bytes });
    let (mut chunks, mut bytes, mut rows) = (job.source.read(table.schema(), job.rules)?, 0, 0);
    while let Some(chunk) = tolerance.next(&mut chunks).await.transpose()? {
        if chunk.is_retracted() {
            continue;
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
