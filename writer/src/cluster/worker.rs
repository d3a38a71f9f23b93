//! The table services of a job on a cluster. The first worker plans, runs, cleans and archives, and
//! the others take their shares of each plan's files.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use weir_compaction::{Background, Services, Settings, Signals};
use weir_storage::{Result, log_warning};
use weir_table::options::WORKER_BYTES_MIN;
use weir_timeline::{ServerClient, TableContext};

use super::Host;
use super::protocol::{Situation, WORK, Work};
use crate::memory;
use crate::parts::Ticket;

const POLL: Duration = Duration::from_millis(500);

/// The last pass waits so long for the job's last commit.
const END_WAIT: Duration = Duration::from_secs(120);

/// Runs until it is finished or dropped.
#[derive(Debug)]
pub struct Worker {
    services: Option<Background>,
    tasks: JoinSet<()>,
}

impl Worker {
    /// Starts the worker with this number.
    pub fn start(ticket: &Ticket, number: usize, host: Host) -> Result<Self> {
        let ticket = host.adapt(ticket);
        let (plan, (storage, leader)) = (ticket.plan()?, ticket.connect(&host.environment)?);
        let count =
            if plan.has_workers() { memory::size_workers(&plan.settings, usize::MAX).0 } else { 1 };
        let mut settings =
            Settings::new(&plan.settings, (1, host.memory_bytes.max(WORKER_BYTES_MIN)), None);
        settings.share = (number, count);
        settings.bytes_per_second = settings.bytes_per_second.div_ceil(count as u64);
        let context = host.environment.table_context(storage);
        let mut tasks = JoinSet::new();
        if number > 0 {
            tasks.spawn(assist(leader, context, settings));
            return Ok(Self { services: None, tasks });
        }
        let signals = Signals::new(Some(&settings), &context.storage);
        tasks.spawn(relay(leader, signals.clone()));
        Ok(Self { services: Some(Background::start(context, settings, signals, None)), tasks })
    }

    /// Makes one full pass, once the job has made its last commit.
    pub async fn finish(mut self) -> Result<()> {
        let Some(services) = self.services.take() else { return Ok(()) };
        let _or_the_next_run_does_the_rest =
            tokio::time::timeout(END_WAIT, self.tasks.join_next()).await;
        services.finish().await
    }
}

/// Carries the signals between the job and its services, until the job has ended.
async fn relay(leader: ServerClient, signals: Arc<Signals>) {
    let (mut commits, mut _flushing) = (0, None);
    loop {
        let work =
            Work { runs_plan: signals.progress().1 > 0, is_compacting: signals.is_compacting() };
        match leader.post_json::<Situation>(WORK, &Some(work)).await {
            Ok(situation) if situation.has_ended => return,
            Ok(situation) => {
                _flushing = situation.is_flushing.then(|| signals.flushing());
                if std::mem::replace(&mut commits, situation.commits) != situation.commits {
                    signals.committed(situation.log_bytes);
                }
            }
            Err(error) => tracing::debug!("the services go on by their timer: {error}"),
        }
        tokio::time::sleep(POLL).await;
    }
}

async fn assist(leader: ServerClient, context: TableContext, settings: Settings) {
    let (mut services, mut assisted) = (None, BTreeSet::new());
    loop {
        tokio::time::sleep(POLL).await;
        let situation = leader.post_json::<Situation>(WORK, &None::<Work>).await;
        if !situation.is_ok_and(|situation| situation.runs_plan) {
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
            log_warning!["the first worker takes this one's share of a plan: ", error.message()];
        }
    }
}
