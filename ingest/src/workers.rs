//! Decodes on several threads, and hands the chunks over in the order of the input.
//!
//! One thread walks through the inputs and submits jobs. Each job has a queue of its own, and the
//! consumer drains these in the order of submission. A job holds its memory until it is drained.
//! Memory and workers are both granted in that same order, so the job that the consumer waits for
//! never waits for a later one.

use std::cell::RefCell;
use std::sync::{Arc, mpsc as std_mpsc};
use std::thread;

use anyhow::{Result, anyhow};
use futures::executor::block_on;
use rayon::{ThreadBuilder, ThreadPool, ThreadPoolBuilder};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::cancellation::is_cancellation;
use crate::limits::ReadMemory;
use crate::panics::without_panic;
use crate::record::chunk::Chunk;
use crate::threads;

const JOBS_PER_WORKER: usize = 8;

/// A step that each chunk goes through after it is decoded.
pub(crate) type Transform = Arc<dyn Fn(&mut Chunk) -> Result<()> + Send + Sync>;

struct Job {
    chunks: mpsc::Receiver<Result<Chunk>>,
    _memory: OwnedSemaphorePermit,
    /// This is dropped once all earlier jobs are drained, which ends [`Output::wait_for_turn`].
    turn: Option<std_mpsc::Sender<()>>,
}

/// Where a job puts its chunks.
pub(crate) struct Output {
    chunks: mpsc::Sender<Result<Chunk>>,
    turn: std_mpsc::Receiver<()>,
    transforms: Vec<Transform>,
}

impl Output {
    /// Waits until the chunks of all earlier jobs are taken.
    pub(crate) fn wait_for_turn(&self) {
        // Nothing is ever sent. The wait ends when the sender is dropped.
        let _ = self.turn.recv();
    }

    /// Transforms and sends a chunk, waiting for room in the job's queue. Fails if the consumer is
    /// gone.
    pub(crate) fn send(&self, mut chunk: Chunk) -> Result<()> {
        self.transforms.iter().try_for_each(|transform| transform(&mut chunk))?;
        self.chunks.blocking_send(Ok(chunk)).map_err(|_| stopped())
    }
}

fn stopped() -> anyhow::Error {
    anyhow!("reading was stopped")
}

/// Accepts the jobs of a run, in order.
pub(crate) struct Jobs {
    order: mpsc::Sender<Job>,
    pool: ThreadPool,
    memory: Arc<Semaphore>,
    memory_bytes: usize,
    of_input: RefCell<Vec<Transform>>,
    of_run: Option<Transform>,
}

impl Jobs {
    /// Sets the transforms for the following jobs, which run before the transform of the whole run.
    pub(crate) fn set_transforms(&self, transforms: impl IntoIterator<Item = Transform>) {
        self.of_input.replace(Vec::from_iter(transforms));
    }

    /// Returns the memory that a job can take without keeping another worker idle.
    pub(crate) fn bytes_per_worker(&self) -> usize {
        self.memory_bytes / self.pool.current_num_threads()
    }

    /// Runs `decode` on a worker once `bytes` of memory are free. It may get `queued` chunks ahead
    /// of the consumer.
    pub(crate) fn submit(
        &self,
        bytes: usize,
        queued: usize,
        decode: impl FnOnce(&Output) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let output = self.enqueue(bytes, queued)?;
        let work = move || {
            if let Err(error) = without_panic(|| decode(&output)) {
                // The send fails only if the consumer is gone, and then nobody needs the error.
                let _ = output.chunks.blocking_send(Err(error));
            }
        };
        self.pool.spawn_fifo(work);
        Ok(())
    }

    /// Queues an already decoded chunk, and reserves `bytes` of memory for it.
    pub(crate) fn send(&self, bytes: usize, chunk: Chunk) -> Result<()> {
        self.enqueue(bytes, 1)?.send(chunk)
    }

    fn enqueue(&self, bytes: usize, queued: usize) -> Result<Output> {
        // A job larger than the whole budget runs alone.
        let permits = u32::try_from(bytes.min(self.memory_bytes))?;
        let memory = block_on(Arc::clone(&self.memory).acquire_many_owned(permits))?;
        let (sender, chunks) = mpsc::channel(queued);
        let (turn, has_turn) = std_mpsc::channel();
        let job = Job { chunks, _memory: memory, turn: Some(turn) };
        self.order.blocking_send(job).map_err(|_| stopped())?;
        let transforms = self.of_input.borrow().iter().chain(&self.of_run).cloned().collect();
        Ok(Output { chunks: sender, turn: has_turn, transforms })
    }
}

/// The rows of a run, in the order of the inputs. Dropping it stops the reading, without waiting.
pub(crate) struct Chunks {
    /// The queue of jobs, or `None` after an error.
    jobs: Option<mpsc::Receiver<Job>>,
    current: Option<Job>,
    memory: Arc<Semaphore>,
}

impl Chunks {
    /// Starts the workers, and a thread on which `submit` gives them their jobs. The threads are
    /// never joined, since one may be waiting for standard input. Each ends when it finds that its
    /// output is no longer wanted.
    pub(crate) fn start(
        memory: ReadMemory,
        transform: Option<Transform>,
        submit: impl FnOnce(&Jobs) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let workers =
            thread::available_parallelism().map_or(1, usize::from).min(memory.workers_max());
        let (order, ordered) = mpsc::channel(JOBS_PER_WORKER * workers);
        let permits = Arc::new(Semaphore::new(memory.jobs_bytes()));
        let start_worker = |worker: ThreadBuilder| threads::spawn(|| worker.run());
        let jobs = Jobs {
            order,
            pool: ThreadPoolBuilder::new()
                .num_threads(workers)
                .spawn_handler(start_worker)
                .build()?,
            memory: Arc::clone(&permits),
            memory_bytes: memory.jobs_bytes(),
            of_input: RefCell::default(),
            of_run: transform,
        };
        threads::spawn(move || {
            if let Err(error) = without_panic(|| submit(&jobs)) {
                // Submitting the error as a job delivers it after all earlier rows.
                let _ = jobs.submit(0, 1, |_| Err(error));
            }
        })?;
        Ok(Self { jobs: Some(ordered), current: None, memory: permits })
    }

    /// Returns the next chunk. Returns `None` at the end, after an error, and once a cancelled
    /// stream has delivered its whole records. This is cancel safe.
    pub(crate) async fn next(&mut self) -> Option<Result<Chunk>> {
        loop {
            let Some(job) = &mut self.current else {
                self.current = Some(self.jobs.as_mut()?.recv().await?);
                continue;
            };
            job.turn = None;
            match job.chunks.recv().await {
                Some(Ok(chunk)) => return Some(Ok(chunk)),
                Some(Err(error)) => {
                    (self.jobs, self.current) = (None, None);
                    return (!is_cancellation(&*error)).then_some(Err(error));
                }
                None => self.current = None,
            }
        }
    }
}

impl Drop for Chunks {
    fn drop(&mut self) {
        self.memory.close();
    }
}
