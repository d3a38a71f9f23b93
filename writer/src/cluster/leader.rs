//! The coordinator of a job on a cluster, and the checks that come before it writes.

use std::sync::Arc;

use weir_storage::{Result, fail};
use weir_table::TableConfig;

use super::gatherer::Gatherer;
use super::protocol;
use super::saved::{Mark, Saved};
use crate::SinkBuilder;
use crate::coordinator::running::{Running, Wiring};
use crate::parts::Ticket;

/// How a job starts.
#[derive(Clone, Debug, Default)]
pub struct Start {
    /// New each time the job is submitted, and the same when the host restarts it.
    pub submission: String,
    /// The job's id, if the user has given one.
    pub job: Option<String>,
    /// What the keeper stored, if the host has restored it.
    pub restored: Option<Vec<u8>>,
    /// Go on even if that does not match the table's last commit.
    pub allows_mismatch: bool,
    /// Whether the host has laid out assigners.
    pub has_assigners: bool,
    /// Whether it sends the retractions that a row needs to leave its partition.
    pub has_retractions: bool,
    /// The label of the leader's metrics.
    pub scope: u64,
}

/// Owns the table.
#[derive(Debug)]
pub struct Leader {
    running: Running,
    gatherer: Arc<Gatherer>,
    ticket: Ticket,
}

impl Leader {
    /// Takes the table over, and finishes the restored commits.
    pub async fn open(builder: SinkBuilder, start: Start) -> Result<Self> {
        let restored = start.restored.as_deref().map(Saved::read).transpose()?;
        // A job that is not restored is a stranger, and so cannot replace a live one unasked.
        let job = start.job.clone().or(restored.as_ref().map(|saved| saved.job.clone()));
        let job = job.unwrap_or_else(|| format!("flink:{}", start.submission));
        let mut builder =
            builder.option("write.client.id", &job).restore(restored.iter().map(Saved::handle));
        builder.environment.metrics_scope = Some(start.scope);

        // First before the owner is disturbed, and again when nobody else can commit.
        let dry_run = builder.dry_run().await?;
        start.check_layout(&dry_run.plan.table)?;
        start.check(restored.as_ref(), &Mark::read(dry_run.positions())?, false)?;
        let mut running = builder.start(Wiring::Cluster).await?;
        let checked = Mark::read(Some(&running.positions))
            .and_then(|mark| start.check(restored.as_ref(), &mark, true).map(|()| mark.sequence));
        let first = match checked {
            Ok(sequence) => Saved { job, sequence, commits: Vec::new() },
            Err(error) => return Err(running.give_up(error).await),
        };
        let coordination = running.coordination.clone();
        let gatherer =
            Arc::new(Gatherer::new(coordination, first, start.submission, restored.is_some()));
        running.serve(protocol::routes(gatherer.clone()));
        Ok(Self { ticket: builder.ticket(&running), running, gatherer })
    }

    /// What the other parts are made from.
    pub fn ticket(&self) -> &Ticket {
        &self.ticket
    }

    /// Rolls back what is not prepared, and lets the table go. The members have stopped.
    pub async fn close(self) -> Result<()> {
        if self.gatherer.has_ended() { Ok(()) } else { self.running.abort().await.map(drop) }
    }
}

impl Start {
    fn check_layout(&self, table: &TableConfig) -> Result<()> {
        match (table.has_state_index(), self.has_assigners) {
            (true, false) => fail!(
                InvalidOptions,
                "the table has a key, which the job does not declare. Add its PRIMARY KEY"
            ),
            (false, true) => {
                fail!(InvalidOptions, "the table has the bucket index. Set index.type=BUCKET")
            }
            _ if table.needs_retractions() && !self.has_retractions => fail!(
                InvalidOptions,
                "the table is {table}, and the job must say so. Declare its key, partitions and index.global.enabled"
            ),
            _ => Ok(()),
        }
    }

    fn check(&self, restored: Option<&Saved>, table: &Mark, is_recovered: bool) -> Result<()> {
        let Some(Saved { sequence, .. }) = restored else {
            if table.submission == self.submission {
                fail!(
                    InvalidOptions,
                    "this job has committed rows, and has been restarted with no checkpoint, so it \
                     would write them again. Submit it anew if that is wanted"
                );
            }
            return Ok(());
        };
        let fault = match table.sequence.cmp(sequence) {
            _ if self.allows_mismatch => return Ok(()),
            std::cmp::Ordering::Greater => {
                "is older than the table's last commit, so rows would be written again. Restore the latest one"
            }
            std::cmp::Ordering::Less if is_recovered => {
                "has commits that the table lacks, so rows would be missing. Check the path"
            }
            _ => return Ok(()),
        };
        fail!(
            InvalidOptions,
            "the restored checkpoint {fault}, or set write.restore.allow-mismatch=true. It ends at \
             commit {sequence} from Flink, and the table at {}",
            table.sequence
        )
    }
}
