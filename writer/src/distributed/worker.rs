//! The table services of a distributed job. The first worker schedules and runs plans, cleans,
//! archives and syncs. The other workers each take a share of a plan's file groups.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use weir_compaction::{Background, Services, Settings, Signals, Syncing};
use weir_storage::{Result, log_warning};
use weir_table::options::WORKER_BYTES_MIN;
use weir_timeline::{ServerClient, TableContext};

use super::host::Host;
use super::protocol::{JobStatus, STATUS, WorkerStatus};
use crate::memory;
use crate::parts::Ticket;

const POLL: Duration = Duration::from_millis(500);

/// How long the final pass waits for the job's last commit.
const END_WAIT: Duration = Duration::from_secs(120);

/// Runs table services in the background, until it is finished or dropped.
#[derive(Debug)]
pub struct ServiceWorker {
    services: Option<(Background, Syncing)>,
    tasks: JoinSet<()>,
}

impl ServiceWorker {
    /// Starts the worker with this number. Call it within a tokio runtime.
    pub fn start(ticket: &Ticket, number: usize, host: Host) -> Result<Self> {
        let ticket = host.adapt(ticket);
        let (config, (storage, coordinator)) =
            (ticket.config()?, ticket.connect(&host.environment)?);
        let count = if config.has_workers() {
            memory::size_workers(&config.settings, usize::MAX).count
        } else {
            1
        };
        let mut settings =
            Settings::new(&config.settings, (1, host.memory_bytes.max(WORKER_BYTES_MIN)), None);
        settings.share = (number, count);
        settings.bytes_per_second = settings.bytes_per_second.div_ceil(count as u64);
        let context = host.environment.table_context(storage);
        let mut tasks = JoinSet::new();
        if number > 0 {
            tasks.spawn(assist(coordinator, context, settings));
            return Ok(Self { services: None, tasks });
        }
        let signals = Signals::new(Some(&settings), &context.storage);
        tasks.spawn(relay(coordinator, signals.clone()));
        let syncing = Syncing::start(context.clone(), signals.clone());
        Ok(Self {
            services: Some((Background::start(context, settings, signals, None), syncing)),
            tasks,
        })
    }

    /// Waits for the job's last commit, and then makes one full pass of the services.
    pub async fn finish(mut self) -> Result<()> {
        let Some((services, mut syncing)) = self.services.take() else { return Ok(()) };
        // After a timeout the pass runs anyway, and the next run handles any later commit.
        let _ = tokio::time::timeout(END_WAIT, self.tasks.join_next()).await;
        services.finish().await.and(syncing.finish().await)
    }
}

/// Passes commits and flushes to the services, and their backpressure to the job, until it ends.
async fn relay(coordinator: ServerClient, signals: Arc<Signals>) {
    let (mut commits, mut _flushing) = (0, None);
    loop {
        let work = WorkerStatus {
            runs_plan: signals.progress().1 > 0,
            is_compacting: signals.is_compacting(),
        };
        match coordinator.post_json::<JobStatus>(STATUS, &Some(work)).await {
            Ok(status) if status.has_ended => return,
            Ok(status) => {
                _flushing = status.is_flushing.then(|| signals.flushing());
                if std::mem::replace(&mut commits, status.commits) != status.commits {
                    signals.committed(status.log_bytes);
                }
            }
            Err(error) => tracing::debug!(
                "the coordinator does not answer, so services run on their timer: {error}"
            ),
        }
        tokio::time::sleep(POLL).await;
    }
}

async fn assist(coordinator: ServerClient, context: TableContext, settings: Settings) {
    let (mut services, mut assisted) = (None, BTreeSet::new());
    loop {
        tokio::time::sleep(POLL).await;
        let status = coordinator.post_json::<JobStatus>(STATUS, &None::<WorkerStatus>).await;
        if !status.is_ok_and(|status| status.runs_plan) {
            continue;
        }
        let step = async {
            let services = match &mut services {
                Some(services) => services,
                None => services.insert(Services::open(context.clone(), settings.clone()).await?),
            };
            services.assist(&mut assisted).await
        };
        if let Err(error) = step.await {
            log_warning![
                "this worker has failed, so the first worker takes over its share of the plan: ",
                error.message()
            ];
        }
    }
}
