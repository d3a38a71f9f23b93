//! The threads on which a plan's files are written.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::task::JoinSet;
use weir_storage::{Error, ErrorKind, Result, Threads};
use weir_timeline::WriteStat;

use crate::rewrite::{Job, Rewriter};

/// The results of a plan's jobs.
#[derive(Default)]
pub(crate) struct Written {
    /// Each job's file, by its number.
    pub(crate) files: BTreeMap<usize, WriteStat>,
    /// The first error from a damaged input. The job that read it has no file.
    pub(crate) damage: Option<Error>,
}

/// Runs `tasks` jobs at a time. After any failure except a damaged input, no more jobs are started.
/// Dropping the future cancels all of them.
pub(crate) async fn run(
    rewriter: Rewriter,
    jobs: Vec<Job>,
    tasks: usize,
    lent: Option<Handle>,
) -> Result<Written> {
    let rewriter = Arc::new(rewriter);
    let write = move |job: Job| {
        let rewriter = rewriter.clone();
        async move {
            match (job.number, rewriter.write(job).await) {
                (_, Err(error)) if error.kind() != ErrorKind::Corrupt => Err(error),
                file_or_damage => Ok(file_or_damage),
            }
        }
    };
    let mut written = Written::default();
    for (number, outcome) in run_all(jobs.into_iter().map(write), tasks, lent).await? {
        match outcome {
            Ok(file) => drop(written.files.insert(number, file)),
            Err(damage) => written.damage = written.damage.or(Some(damage)),
        }
    }
    Ok(written)
}

/// Runs `tasks` jobs at a time, and returns their results in the order of the jobs. After a
/// failure, no more jobs are started. Dropping the future cancels all of them.
pub(crate) async fn run_all<T: Send + 'static>(
    jobs: impl ExactSizeIterator<Item = impl Future<Output = Result<T>> + Send + 'static>,
    tasks: usize,
    lent: Option<Handle>,
) -> Result<Vec<T>> {
    let count = tasks.min(jobs.len()).max(1);
    let threads = Threads::for_services(lent, count)?;
    let (mut jobs, mut running) = (jobs.enumerate(), JoinSet::new());
    let (mut results, mut outcome) = (BTreeMap::new(), Ok(()));
    loop {
        for (at, job) in jobs.by_ref().take(if outcome.is_ok() { tasks - running.len() } else { 0 })
        {
            running.spawn_on(async move { Ok((at, job.await?)) }, threads.handle());
        }
        let Some(ended) = running.join_next().await else { break };
        match ended.map_err(Error::internal).flatten() {
            Ok((at, result)) => drop(results.insert(at, result)),
            Err(error) => outcome = outcome.and(Err(error)),
        }
    }
    outcome.map(|()| results.into_values().collect())
}
