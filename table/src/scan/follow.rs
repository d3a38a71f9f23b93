//! Following a table: each write's changes, in the order in which the writes complete.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use arrow::array::RecordBatch;
use futures::{Stream, TryFutureExt, TryStreamExt};
use metrics::{Gauge, gauge};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use weir_storage::{Age, Clock, Error, ErrorKind, Result, Storage, SystemClock, Term, error, fail};
use weir_timeline::{CommitFeed, CommitReader, GroupChange, Instant, InstantTime, Zone};

use super::changed_rows::ChangedRows;
use super::rows::{Projection, Scan, read_ahead};
use super::table::Table;
use crate::TableSchema;

/// Some rows that one commit has changed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Change {
    /// The rows, with [`DELETE_FLAG`](crate::DELETE_FLAG) as their last column. The columns grow with the table's.
    pub rows: RecordBatch,
    /// The commit's completion time. Once the commit's last batch has arrived, pass it to
    /// [`Scan::since`](crate::Scan::since) to resume after this commit.
    pub completed: String,
    /// Whether the commit has no more rows. Its last batch is empty.
    pub is_last: bool,
}

/// An endless stream of a table's changes. It waits while an object store is down, and ends after
/// any other error.
pub struct Changes {
    changes: mpsc::Receiver<Result<Change>>,
    tasks: JoinSet<()>,
    start: Option<InstantTime>,
}

impl Changes {
    /// The time after which the changes begin, or `None` if they begin with a snapshot of the
    /// table. Until the first commit has arrived, pass it to [`Scan::since`](crate::Scan::since) to
    /// resume.
    pub fn start(&self) -> Option<String> {
        self.start.map(|time| time.to_string())
    }
}

impl Stream for Changes {
    type Item = Result<Change>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        // Report a task's panic, or the table would just seem to have no changes.
        if let Poll::Ready(Some(Err(cause))) = self.tasks.poll_join_next(context) {
            return Poll::Ready(Some(Err(Error::internal(cause))));
        }
        self.changes.poll_recv(context)
    }
}

impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes").finish_non_exhaustive()
    }
}

impl<'a> Scan<'a> {
    /// The changes of each write from here on, as it is committed. They begin after [`Self::since`],
    /// or else at `read.start-commit`. Call it within a tokio runtime.
    pub fn follow(self) -> Result<Changes> {
        if self.is_read_optimized {
            fail!(InvalidOptions, "changes are in logs too, so they cannot be read optimized");
        }
        start(
            self.table,
            self.wanted,
            self.since.map(|text| self.table.instant(&text)).transpose()?,
        )
    }
}

fn start(table: &Table, wanted: Projection, since: Option<InstantTime>) -> Result<Changes> {
    let (storage, view) = (&table.storage.waiting_out_outages(), &table.view);
    let latest = view.commits().values().max().copied().unwrap_or_default();
    let start = table.settings.start_commit.as_deref().map(str::to_ascii_lowercase);
    let cursor = match (since, start.as_deref()) {
        (Some(_), Some(_)) => {
            fail!(
                InvalidOptions,
                [Term::Since, " and read.start-commit both say where to begin. Keep one"]
            )
        }
        (Some(time), None) => view.commits().get(&time).copied().unwrap_or(time),
        (None, None | Some("latest" | "earliest")) => latest,
        (None, Some(instant)) => table.instant(instant)?.previous().unwrap_or_default(),
    };
    let feed = CommitFeed::new(storage.clone(), cursor, view)?;
    let whole_group = |(partition, _, slice): weir_timeline::Slice<'_>| GroupChange {
        partition: partition.to_owned(),
        written: slice.clone(),
        ..GroupChange::default()
    };
    let snapshot: Option<Vec<_>> =
        (start.as_deref() == Some("earliest")).then(|| view.slices().map(whole_group).collect());
    let ((sender, changes), (found, commits)) = (mpsc::channel(1), mpsc::unbounded_channel());
    let lag = LagMetrics::new(storage, table.properties.zone());
    [&lag.issued, &lag.read].into_iter().for_each(|gauges| gauges.set(cursor));
    let start = snapshot.is_none().then_some(cursor);
    lag.pending.set(u8::from(snapshot.is_some()));
    let (pending, mut tasks) = (lag.pending.clone(), JoinSet::new());
    let mut follower = Follower {
        storage: storage.clone(),
        commits: CommitReader::new(storage.clone(), view),
        rows: Arc::new(ChangedRows::new(table, storage.clone(), wanted)?),
        tasks: table.tasks(),
        lag,
        sender,
    };
    let pause = table.settings.check_interval.0;
    tasks.spawn(find_commits(feed, pause, pending, found));
    tasks.spawn(async move {
        if let Err(error) = follower.run(snapshot.map(|groups| (groups, latest)), commits).await {
            // The stream may have been dropped, and then nobody needs the error.
            let _ = follower.sender.send(Err(error)).await;
        }
    });
    Ok(Changes { changes, tasks, start })
}

/// Polls for new commits. It runs apart from the reader, so that the gauge of pending commits stays
/// correct while the reader is stuck.
async fn find_commits(
    mut feed: CommitFeed,
    pause: Duration,
    pending: Gauge,
    found: mpsc::UnboundedSender<Result<Instant>>,
) {
    while !found.is_closed() {
        match feed.poll().await {
            Ok(commits) => {
                pending.increment(commits.len() as f64);
                commits.into_iter().for_each(|commit| drop(found.send(Ok(commit))));
            }
            Err(error) => return drop(found.send(Err(error))),
        }
        tokio::time::sleep(pause).await;
    }
}

struct Follower {
    storage: Storage,
    commits: CommitReader,
    rows: Arc<ChangedRows>,
    tasks: usize,
    lag: LagMetrics,
    sender: mpsc::Sender<Result<Change>>,
}

impl Follower {
    async fn run(
        &mut self,
        snapshot: Option<(Vec<GroupChange>, InstantTime)>,
        mut commits: mpsc::UnboundedReceiver<Result<Instant>>,
    ) -> Result<()> {
        if let Some((groups, completed)) = snapshot {
            self.send(groups, None, completed).await?;
            self.lag.pending.decrement(1);
        }
        while let Some(commit) = commits.recv().await.transpose()? {
            let completed = commit.completed().unwrap_or(commit.time);
            self.lag.issued.set(completed);
            let (schema, groups) = self.commits.read(&commit).await?;
            if let Some(json) = schema
                && let Some(wider) = self.rows.widened(&TableSchema::from_avro(&json)?)?
            {
                self.rows = Arc::new(wider);
            }
            if !groups.is_empty() {
                self.send(groups, Some(commit.time), completed).await?;
            }
            self.lag.read.set(completed);
            self.lag.pending.decrement(1);
        }
        Ok(())
    }

    /// Sends the rows that `commit` changed in the groups. Without a commit, it sends all their
    /// rows.
    async fn send(
        &self,
        groups: Vec<GroupChange>,
        commit: Option<InstantTime>,
        completed: InstantTime,
    ) -> Result<()> {
        let send = |rows, is_last| {
            let change = Change { rows, completed: completed.to_string(), is_last };
            self.sender.send(Ok(change)).map_err(|_| error!(Unavailable, "the stream was dropped"))
        };
        let rows = self.rows.clone();
        let runs = groups.clone().into_iter().map(move |group| rows.clone().of(group, commit));
        let mut batches = read_ahead(runs, self.tasks);
        loop {
            match batches.try_next().await {
                Ok(Some(rows)) if rows.num_rows() == 0 => {}
                Ok(Some(rows)) => send(rows, false).await?,
                Ok(None) => return send(RecordBatch::new_empty(self.rows.schema()), true).await,
                Err(error) => return Err(self.explained(error, &groups, completed).await?),
            }
        }
    }

    async fn explained(
        &self,
        error: Error,
        groups: &[GroupChange],
        completed: InstantTime,
    ) -> Result<Error> {
        let files: Vec<_> =
            groups.iter().flat_map(|it| it.replaced.files().chain(it.written.files())).collect();
        for file in files {
            if self.storage.size(&file.path).await?.is_none() {
                let message = format!(
                    "the cleaner has overtaken this reader, which has missed the changes from the commit \
                     completed at {completed} on: {} is gone. Begin again with read.start-commit=earliest, \
                     and raise clean.retain_commits",
                    self.storage.absolute(&file.path)
                );
                return Ok(Error::new(ErrorKind::NotFound, message));
            }
        }
        Ok(error)
    }
}

/// How far behind the reader is.
struct LagMetrics {
    /// The latest commit that the reader has started.
    issued: InstantGauges,
    /// The latest commit that the reader has finished.
    read: InstantGauges,
    pending: Gauge,
}

struct InstantGauges {
    timestamp: Gauge,
    delay: Age,
    zone: Zone,
}

impl LagMetrics {
    fn new(storage: &Storage, zone: Zone) -> Self {
        let gauge = |name: String| gauge!(format!("weir_read_{name}"), storage.labels(None));
        let gauges = |name| InstantGauges {
            timestamp: gauge(format!("{name}_timestamp_seconds")),
            delay: Age::new(storage.io(), gauge(format!("{name}_delay_seconds"))),
            zone,
        };
        let pending = gauge("pending_commits".to_owned());
        Self { issued: gauges("issued_instant"), read: gauges("latest_commit"), pending }
    }
}

impl InstantGauges {
    fn set(&self, time: InstantTime) {
        let now = SystemClock.now();
        let delay = InstantTime::at(now, self.zone).since(time);
        let since_1970 = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.timestamp.set(since_1970.saturating_sub(delay));
        self.delay.set(Some(delay));
    }
}
