//! The threads on which a plan's files are written.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::task::JoinSet;
use weir_storage::{Error, ErrorKind, Result, Threads};
use weir_timeline::WriteStat;

use crate::rewrite::{Job, Rewriter};

/// A job with less input than this spends much of its time waiting for the store.
const SMALL_JOB_BYTES: u64 = 2 << 20;

/// A worker runs several small jobs at a time, as long as each has this much of its memory. Few
/// stored bytes can still hold large rows or many columns.
const JOB_MEMORY_BYTES_MIN: usize = 100 << 20;
const JOBS_A_WORKER_MAX: usize = 4;

/// The results of a plan's jobs.
#[derive(Default)]
pub(crate) struct Written {
    /// Each job's file, by its number.
    pub(crate) files: BTreeMap<usize, WriteStat>,
    /// The first error from a damaged input. The job that read it has no file.
    pub(crate) damage: Option<Error>,
}

impl Written {
    pub(crate) fn add(&mut self, later: Self) {
        self.files.extend(later.files);
        self.damage = self.damage.take().or(later.damage);
    }
}

/// Divides the jobs into rounds, each with the number of its jobs that a worker runs at a time.
pub(crate) fn rounds(jobs: Vec<Job>, worker_bytes: usize) -> Vec<(Vec<Job>, usize)> {
    let shared = (worker_bytes / JOB_MEMORY_BYTES_MIN).min(JOBS_A_WORKER_MAX);
    let (small, large) =
        jobs.into_iter().partition(|job| shared > 1 && job.input_bytes() < SMALL_JOB_BYTES);
    let mut rounds: Vec<(Vec<Job>, usize)> = vec![(small, shared), (large, 1)];
    rounds.retain(|(jobs, _)| !jobs.is_empty());
    rounds
}

/// Runs the jobs on `tasks` workers. After any failure except a damaged input, no more jobs are
/// started. Dropping the future cancels all of them.
pub(crate) async fn run(
    rewriter: Rewriter,
    jobs: Vec<Job>,
    tasks: usize,
    jobs_a_worker: usize,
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
    let (jobs, mut written) = (jobs.into_iter().map(write), Written::default());
    for (number, outcome) in run_at_once(jobs, tasks, tasks * jobs_a_worker, lent).await? {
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
    run_at_once(jobs, tasks, tasks, lent).await
}

async fn run_at_once<T: Send + 'static>(
    jobs: impl ExactSizeIterator<Item = impl Future<Output = Result<T>> + Send + 'static>,
    threads: usize,
    at_once: usize,
    lent: Option<Handle>,
) -> Result<Vec<T>> {
    let threads = Threads::for_services(lent, threads.min(jobs.len()).max(1))?;
    let (mut jobs, mut running) = (jobs.enumerate(), JoinSet::new());
    let (mut results, mut outcome) = (BTreeMap::new(), Ok(()));
    loop {
        let room = if outcome.is_ok() { at_once - running.len() } else { 0 };
        for (at, job) in jobs.by_ref().take(room) {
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

#[cfg(test)]
mod tests {
    use weir_timeline::{FileId, FileSlice, InstantTime, LiveFile};

    use super::*;

    const MIB: usize = 1 << 20;

    fn numbers_by_round(input_mib: &[usize], worker_mib: usize) -> Vec<(Vec<usize>, usize)> {
        let job = |(number, mib): (usize, &usize)| {
            let base = Some(LiveFile { size: (mib * MIB) as u64, ..LiveFile::default() });
            Job {
                number,
                partition: String::new(),
                file_id: FileId::of_output(InstantTime::default(), number),
                inputs: vec![FileSlice { base, ..FileSlice::default() }],
                is_compaction: true,
            }
        };
        let rounds = rounds(input_mib.iter().enumerate().map(job).collect(), worker_mib * MIB);
        let numbers = |jobs: Vec<Job>| jobs.iter().map(|job| job.number).collect();
        rounds.into_iter().map(|(jobs, at_once)| (numbers(jobs), at_once)).collect()
    }

    #[test]
    fn only_small_jobs_share_a_worker_and_only_a_large_one() {
        assert_eq!(numbers_by_round(&[90, 2, 1, 0], 512), [(vec![2, 3], 4), (vec![0, 1], 1)]);
        assert_eq!(numbers_by_round(&[1, 0], 200), [(vec![0, 1], 2)]);
        assert_eq!(numbers_by_round(&[90, 1, 0], 199), [(vec![0, 1, 2], 1)]);
        assert_eq!(numbers_by_round(&[1], 32), [(vec![0], 1)]);
    }
}
