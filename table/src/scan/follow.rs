//! Following a table: each write's changes, in the order in which the writes complete.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, UInt8Type};
use futures::{FutureExt, Stream, TryFutureExt, TryStreamExt};
use metrics::{Gauge, gauge};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use weir_storage::{Age, Clock, Error, Result, Storage, SystemClock, Term, error, fail};
use weir_timeline::{CommitFeed, Instant, InstantTime, Zone};

use super::first_commit::FirstCommit;
use super::rounds::{Rounds, Start};
use super::rows::{Projection, Scan, read_ahead};
use super::split::{GroupSplit, Since, Split};
use super::split_reader::{KeyColumns, SplitReader};
use super::table::Table;
use crate::merge::difference::RowKind;
use crate::{DELETE_FLAG, TableConfig};

/// Some rows that one commit has changed. Applying all of them in order, by key, gives the table's rows.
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
    let (storage, view) = (table.storage.waiting_out_outages(), &table.view);
    if TableConfig::for_reading(&table.properties).is_keyed() {
        table.check_commit_times("following it")?;
    }
    let start = FirstCommit::given(&table.settings);
    let cursor = match (since, &start) {
        (Some(_), Some(_)) => {
            fail!(
                InvalidOptions,
                [Term::Since, " and read.start-commit both say where to begin. Keep one"]
            )
        }
        (Some(time), None) => view.commits().get(&time).copied().unwrap_or(time),
        (None, None | Some(FirstCommit::Latest | FirstCommit::Earliest)) => table.settled,
        (None, Some(FirstCommit::At(instant))) => {
            table.instant(instant)?.previous().unwrap_or_default()
        }
    };
    let has_snapshot = start == Some(FirstCommit::Earliest);
    // A compaction may have the cursor as its instant time, and `since` would then take it for that commit.
    let last_before = view.commits().values().copied().filter(|it| *it <= cursor).max();
    let resumes_at = last_before.filter(|_| cursor <= table.settled).unwrap_or(cursor);
    let (start, known_commit) =
        (Start::new(table, cursor)?, view.commits().keys().next_back().copied());
    let reader = table.split_reader(wanted.names(&table.schema)?);
    let (sender, changes) = mpsc::channel(1);
    let lag = LagMetrics::new(&storage, table.properties.zone());
    [&lag.issued, &lag.read].into_iter().for_each(|gauges| gauges.set(cursor));
    lag.pending.set(u8::from(has_snapshot));
    let reader = SplitReader { storage: storage.clone(), ..reader };
    let follower = Follower { reader, wanted, tasks: table.tasks(), lag, sender };
    let (pause, mut tasks) = (table.settings.check_interval.0, JoinSet::new());
    let view = view.clone();
    tasks.spawn(async move {
        let follow = async {
            // `since` may be the requested time of an archived commit too.
            let cursor = match since {
                Some(time) => Since::named(&storage, &view, time).await?.time,
                None => cursor,
            };
            let (rounds, feed) = Rounds::open(storage, start, cursor, known_commit).await?;
            let (found, commits) = mpsc::unbounded_channel();
            let finding = find_commits(feed, pause, follower.lag.pending.clone(), found).map(Ok);
            tokio::try_join!(follower.run(rounds, has_snapshot.then_some(cursor), commits), finding)
        };
        if let Err(error) = follow.await {
            // The stream may have been dropped, and then nobody needs the error.
            let _ = follower.sender.send(Err(error)).await;
        }
    });
    Ok(Changes { changes, tasks, start: (!has_snapshot).then_some(resumes_at) })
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
    /// A reader for the table as it was at the start.
    reader: SplitReader,
    wanted: Projection,
    tasks: usize,
    lag: LagMetrics,
    sender: mpsc::Sender<Result<Change>>,
}

impl Follower {
    async fn run(
        &self,
        mut rounds: Rounds,
        snapshot_time: Option<InstantTime>,
        mut commits: mpsc::UnboundedReceiver<Result<Instant>>,
    ) -> Result<()> {
        if let Some(completed) = snapshot_time {
            self.send(Split::of_rows(rounds.view(), false, None), &rounds, completed).await?;
            self.lag.pending.decrement(1);
        }
        let mut latest = InstantTime::default();
        while let Some(commit) = commits.recv().await.transpose()? {
            latest = latest.max(commit.completed().unwrap_or(commit.time));
            self.lag.issued.set(latest);
            rounds.add(commit, false).await?;
            let splits = rounds.take_as_upserts()?;
            if !splits.is_empty() {
                self.send(splits, &rounds, latest).await?;
            }
            self.lag.read.set(latest);
            self.lag.pending.decrement(1);
        }
        Ok(())
    }

    async fn send(
        &self,
        splits: Vec<GroupSplit>,
        rounds: &Rounds,
        completed: InstantTime,
    ) -> Result<()> {
        let send = |rows, is_last| {
            let change = Change { rows, completed: completed.to_string(), is_last };
            self.sender.send(Ok(change)).map_err(|_| error!(Unavailable, "the stream was dropped"))
        };
        let mut columns = self.wanted.names(rounds.schema())?;
        columns.retain(|name| name != DELETE_FLAG);
        let (schema, keys) = (rounds.schema().clone(), KeyColumns::of(&rounds.properties()?));
        let reader = SplitReader { schema, keys, columns, ..self.reader.clone() };
        let schema = flagged_schema(&reader.fields());
        let runs = splits.into_iter().map(move |(_, split)| reader.read_in_time(split, completed));
        let mut batches = read_ahead(runs, self.tasks);
        while let Some(rows) = batches.try_next().await? {
            if rows.num_rows() > 0 {
                send(flagged(rows, &schema)?, false).await?;
            }
        }
        send(RecordBatch::new_empty(schema), true).await
    }
}

/// All columns are nullable, because a delete may have only its key.
fn flagged_schema(fields: &Fields) -> SchemaRef {
    let fields = fields.iter().map(|field| Field::clone(field).with_nullable(true));
    let flag = Field::new(DELETE_FLAG, DataType::Boolean, false);
    Arc::new(Schema::new(Fields::from_iter(fields.chain([flag]))))
}

/// Replaces the kinds of the rows with the delete flag.
fn flagged(rows: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let (_, mut columns, _) = rows.into_parts();
    if let Some(kinds) = columns.last_mut() {
        let is_delete = |kind| kind == RowKind::Delete as u8;
        *kinds = Arc::new(BooleanArray::from_unary(kinds.as_primitive::<UInt8Type>(), is_delete));
    }
    RecordBatch::try_new(schema.clone(), columns).map_err(Error::internal)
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
        let delay = InstantTime::at(SystemClock.now(), self.zone).since(time);
        self.timestamp.set(time.since_1970(self.zone));
        self.delay.set(Some(delay));
    }
}
