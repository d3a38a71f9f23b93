//! The threads on which a plan's files are written.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::task::JoinSet;
use weir_storage::{Error, ErrorKind, Result};
use weir_timeline::WriteStat;

use crate::Threads;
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
    let count = tasks.min(jobs.len()).max(1);
    let threads = Threads::start_with(lent, count, "weir-service", lower_priority)?;
    let (rewriter, mut jobs, mut running) = (Arc::new(rewriter), jobs.into_iter(), JoinSet::new());
    let (mut written, mut outcome) = (Written::default(), Ok(()));
    loop {
        for job in jobs.by_ref().take(if outcome.is_ok() { tasks - running.len() } else { 0 }) {
            let rewriter = rewriter.clone();
            running.spawn_on(
                async move { Ok((job.number, rewriter.write(job).await?)) },
                threads.handle(),
            );
        }
        let Some(ended) = running.join_next().await else { break };
        match ended.map_err(Error::internal).flatten() {
            Ok((number, file)) => drop(written.files.insert(number, file)),
            Err(error) if error.kind() == ErrorKind::Corrupt => {
                written.damage.get_or_insert(error);
            }
            Err(error) => outcome = outcome.and(Err(error)),
        }
    }
    outcome.map(|()| written)
}

/// Lowers the calling thread's priority, so that write tasks get the cores first. Only Linux has
/// priorities for single threads.
pub fn lower_priority() {
    // If this fails, the threads share the cores equally.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(10);
}
