//! Reads the keys of many file groups on several workers, as one sorted run.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use weir_storage::{Error, Result};
use weir_table::{Merge, Reduce, Run, Scratch, Spills};

use super::table_keys::{Read, TableKeys};
use super::{Progress, Setting};

/// What a worker needs to read a file well.
const WORKER_BYTES_MIN: usize = 8 << 20;
const MEMORY_BYTES_MAX: usize = 512 << 20;
const BATCHES_WAITING_MAX: usize = 2;

#[derive(Clone)]
struct Worker {
    table: TableKeys,
    scratch: Scratch,
    reads: Arc<Mutex<VecDeque<Read>>>,
    progress: Option<Progress>,
    rows_done: Arc<AtomicU64>,
    rows: u64,
}

/// All that `reads` give, in the order of the keys.
pub(super) fn read_sorted(
    table: &TableKeys,
    setting: &Setting,
    mut reads: Vec<Read>,
) -> Run<'static> {
    let plan = &setting.context.plan;
    // The index's buffer is still empty. Spills take a quarter on top.
    let memory_bytes = (plan.index_bytes() / setting.shard.count / 5 * 4).min(MEMORY_BYTES_MAX);
    let workers = plan.loaders().min(memory_bytes / WORKER_BYTES_MIN).max(1).min(reads.len());
    let rows = reads.iter().map(Read::rows).sum();
    let last_reads = reads.split_off(reads.len() - workers);
    let worker = Worker {
        table: table.clone(),
        scratch: Scratch::new(plan.settings.disk(), memory_bytes).share(workers.max(1)),
        reads: Arc::new(Mutex::new(reads.into())),
        progress: setting.progress.clone(),
        rows_done: Arc::default(),
        rows,
    };
    worker.advance(0);
    let runs = last_reads.into_iter().map(|last| worker.clone().start(last)).collect();
    Merge::new(&table.layout, Reduce::Nothing, worker.scratch.batch_bytes(), runs).into_run()
}

impl Worker {
    /// It stops when the result is dropped.
    fn start(self, last: Read) -> Run<'static> {
        let ((sender, batches), mut running) = (mpsc::channel(BATCHES_WAITING_MAX), JoinSet::new());
        running.spawn(async move {
            let mut sorted = self.sort(last).await?;
            while let Some(batch) = sorted.try_next().await? {
                sender.send(batch).await.map_err(Error::internal)?;
            }
            Ok(())
        });
        let next = |(mut batches, mut running): (mpsc::Receiver<_>, JoinSet<Result<()>>)| async {
            if let Some(batch) = batches.recv().await {
                return Ok(Some((batch, (batches, running))));
            }
            // Only the worker's result tells the end of the keys from a failure.
            let ended = running.join_next().await.ok_or_else(|| Error::internal("no worker"))?;
            ended.map_err(Error::internal)?.map(|()| None)
        };
        stream::try_unfold((batches, running), next).boxed()
    }

    /// Spills its share of the groups, and merges those with `last` while that is read.
    async fn sort(&self, last: Read) -> Result<Run<'static>> {
        let mut spills = Spills::new(&self.scratch.share(4), &self.table.layout, Reduce::Nothing);
        let next = || self.reads.lock().pop_front();
        while let Some(read) = next() {
            spills.push(self.read(read).await?).await?;
        }
        spills.drain(Some(self.read(last).await?)).await
    }

    async fn read(&self, read: Read) -> Result<Run<'static>> {
        let (worker, rows) = (self.clone(), read.rows());
        let batches = self.table.read(read, self.scratch.clone()).await?;
        // Rows that the merge drops count when their group ends.
        let counted =
            stream::unfold((batches, rows, worker), |(mut batches, left, worker)| async move {
                let batch = batches.next().await;
                let size = |batch: &Result<RecordBatch>| {
                    batch.as_ref().map_or(0, |it| it.num_rows() as u64)
                };
                let done = batch.as_ref().map_or(left, size).min(left);
                worker.advance(done);
                Some((batch?, (batches, left - done, worker)))
            });
        Ok(counted.boxed())
    }

    fn advance(&self, rows: u64) {
        let done = self.rows_done.fetch_add(rows, Relaxed) + rows;
        self.progress.iter().for_each(|show| show(done, self.rows));
    }
}
