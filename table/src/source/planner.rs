//! Lists a source's splits, one round at a time.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_storage::{Result, Storage};
use weir_timeline::{
    CommitFeed, FileSystemView, Instant, InstantTime, Properties, Scope, Timeline,
};
use xxhash_rust::xxh3::Xxh3;

use super::pruning::Pruner;
use super::reader::SplitContext;
use super::{ChangelogMode, Source};
use crate::scan::first_commit::FirstCommit;
use crate::scan::rounds::{self, Rounds};
use crate::scan::split::{GroupSplit, Since, Split};
use crate::{TableSchema, recorded_index};

/// How far the splits have been handed out. Its size does not depend on the table's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The completion time of the last round's last commit.
    pub(super) through: Option<InstantTime>,
    /// If this commit is gone, the table was replaced or restored.
    pub(super) known_commit: Option<InstantTime>,
    /// Set while some splits of that round are left.
    pub(super) unfinished: Option<Unfinished>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Unfinished {
    /// The round has the commits that completed after this time, or else the table's rows.
    pub(super) after: Option<InstantTime>,
    /// How many splits of each lane have been handed out.
    pub(super) taken: Vec<(u32, usize)>,
    /// A hash of the round's file groups, by which a restart knows that it has listed the same ones.
    pub(super) hash: u64,
}

impl Progress {
    pub(super) fn after(through: Option<InstantTime>, known_commit: Option<InstantTime>) -> Self {
        Self { through, known_commit, unfinished: None }
    }
}

/// Which subtask reads which split. The changes of a key stay in order if one subtask reads them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Routing {
    /// Any subtask reads any split.
    Any,
    /// Each of this many buckets is a lane, which one subtask reads. A key has the same bucket in all
    /// partitions.
    Buckets(u32),
    /// The first subtask reads all splits, since a key may move to any file group.
    First,
}

/// The splits of a snapshot or of some commits.
pub(super) struct Round {
    pub(super) progress: Progress,
    pub(super) routing: Routing,
    pub(super) context: SplitContext,
    pub(super) lanes: BTreeMap<u32, VecDeque<Split>>,
}

/// The source of rounds.
pub(super) struct Planner {
    source: Source,
    storage: Storage,
    /// Whether checkpoints are taken, between which the routing can change.
    has_checkpoints: bool,
    progress: Progress,
    stream: Option<Stream>,
}

struct Stream {
    rounds: Rounds,
    feed: CommitFeed,
    /// The commits that are found and not yet in a round.
    found: VecDeque<Instant>,
    pause: Duration,
}

impl Planner {
    pub(super) fn new(source: Source, has_checkpoints: bool, progress: Progress) -> Result<Self> {
        Ok(Self {
            storage: source.running_storage()?,
            source,
            has_checkpoints,
            progress,
            stream: None,
        })
    }

    /// Waits for the next round, unless there will be none. The first is the unfinished one, with all its
    /// splits.
    pub(super) async fn next(&mut self) -> Result<Option<Round>> {
        let Progress { through, unfinished, .. } = self.progress.clone();
        let after = unfinished.as_ref().map_or(through, |it| it.after);
        let repeated = through.filter(|_| unfinished.is_some());
        let round = match (self.source.query.is_streaming, after) {
            (false, Some(_)) => return Ok(None),
            (false, None) => self.bounded(repeated).await?,
            (true, None) => self.snapshot(repeated).await?,
            (true, Some(after)) => self.changes(after, repeated).await?,
        };
        self.progress = Progress { unfinished: None, ..round.progress.clone() };
        Ok(Some(round))
    }

    async fn bounded(&mut self, repeated: Option<InstantTime>) -> Result<Round> {
        let (query, storage) = (&self.source.query, &self.storage);
        let through = match repeated {
            Some(time) => time,
            None => end(&self.source, storage).await?,
        };
        let table = self.source.table(storage, Scope::completed_by(through)).await?;
        let start = match &query.start {
            FirstCommit::Earliest => None,
            FirstCommit::Latest => Some(table.view.last_write().unwrap_or(through)),
            FirstCommit::At(text) => Some(table.instant(text)?),
        };
        let since = match start.and_then(InstantTime::previous) {
            Some(time) => {
                table.check_commit_times("read.start-commit")?;
                Some(Since::completed_after(storage, &table.view, time).await?)
            }
            None => None,
        };
        let splits = Split::of_rows(&table.view, query.is_read_optimized, since.as_ref());
        self.round(splits, (None, through), Routing::Any, &table.schema, &table.properties)
    }

    async fn snapshot(&mut self, repeated: Option<InstantTime>) -> Result<Round> {
        let through = match repeated {
            Some(time) => time,
            None => newest_settled(&self.storage).await?,
        };
        let stream = self.open_stream(through).await?;
        let (rounds, routing) = (&stream.rounds, self.routing(Routing::Any));
        let last_commit = rounds.view().commits().keys().next_back().copied();
        self.progress.known_commit = last_commit.or(self.progress.known_commit);
        let splits = Split::of_rows(rounds.view(), false, None);
        let round =
            self.round(splits, (None, through), routing, rounds.schema(), &rounds.properties()?);
        self.stream = Some(stream);
        round
    }

    async fn changes(
        &mut self,
        after: InstantTime,
        repeated: Option<InstantTime>,
    ) -> Result<Round> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => self.open_stream(after).await?,
        };
        let Stream { rounds, feed, found, pause } = &mut stream;
        found.extend(feed.poll().await?);
        while found.is_empty() {
            tokio::time::sleep(*pause).await;
            found.extend(feed.poll().await?);
        }
        let (query, first_routing) = (&self.source.query, lanes_of(rounds)?);
        let (mut through, mut count) = (after, 0);
        while let Some(commit) = found.front().copied()
            && repeated.map_or(count < query.commits_max, |last| commit.completed() <= Some(last))
            && rounds.add(commit, query.skips_overwrites).await?
        {
            found.pop_front();
            (through, count) = (through.max(commit.completed().unwrap_or(through)), count + 1);
            self.progress.known_commit = self.progress.known_commit.max(Some(commit.time));
        }
        let routing = Some(lanes_of(rounds)?).filter(|last| *last == first_routing);
        let (splits, routing) = (rounds.take(), self.routing(routing.unwrap_or(Routing::First)));
        let round = self.round(
            splits,
            (Some(after), through),
            routing,
            rounds.schema(),
            &rounds.properties()?,
        );
        self.stream = Some(stream);
        round
    }

    async fn open_stream(&self, cursor: InstantTime) -> Result<Stream> {
        let table = self.source.table(&self.storage, Scope::default()).await?;
        let (start, known_commit) =
            (rounds::Start::new(&table, cursor)?, self.progress.known_commit);
        let (rounds, feed) =
            Rounds::open(self.storage.clone(), start, cursor, known_commit).await?;
        Ok(Stream { rounds, feed, found: VecDeque::new(), pause: table.settings.check_interval.0 })
    }

    /// The routing of a stream's round for which the `best` one would keep each key in order.
    fn routing(&self, best: Routing) -> Routing {
        match self.source.changelog {
            ChangelogMode::InsertOnly => Routing::Any,
            _ if self.has_checkpoints => best,
            _ => Routing::First,
        }
    }

    fn round(
        &self,
        mut splits: Vec<GroupSplit>,
        (after, through): (Option<InstantTime>, InstantTime),
        routing: Routing,
        schema: &TableSchema,
        properties: &Properties,
    ) -> Result<Round> {
        let pruner = Pruner::new(&self.source.filter, schema, properties);
        splits.retain(|((partition, _), _)| pruner.may_match(partition));
        let (mut lanes, mut hash) = (BTreeMap::<_, VecDeque<_>>::new(), Xxh3::new());
        for ((partition, id), split) in splits {
            let lane = id.bucket().filter(|_| matches!(routing, Routing::Buckets(_))).unwrap_or(0);
            hash.update(format!("{lane} {partition} {id}\n").as_bytes());
            lanes.entry(lane).or_default().push_back(split);
        }
        let unfinished = Some(Unfinished { after, taken: Vec::new(), hash: hash.digest() });
        let progress = Progress { through: Some(through), unfinished, ..self.progress };
        Ok(Round {
            progress,
            routing,
            context: SplitContext::new(schema, properties, through)?,
            lanes,
        })
    }
}

fn lanes_of(rounds: &Rounds) -> Result<Routing> {
    let has_buckets = recorded_index(&rounds.properties()?) == Some("BUCKET");
    Ok(rounds.view().buckets().filter(|_| has_buckets).map_or(Routing::First, Routing::Buckets))
}

async fn timeline(storage: &Storage) -> Result<(Properties, Timeline)> {
    let properties = Properties::require(storage).await?;
    let timeline = Timeline::load(storage, properties.version()).await?;
    Ok((properties, timeline))
}

/// The completion time after which a stream that begins now can miss no commit.
pub(super) async fn newest_settled(storage: &Storage) -> Result<InstantTime> {
    Ok(CommitFeed::newest(&timeline(storage).await?.1).unwrap_or_default())
}

/// The time by which the commits of a bounded read have completed.
pub(super) async fn end(source: &Source, storage: &Storage) -> Result<InstantTime> {
    let (properties, timeline) = timeline(storage).await?;
    let newest = timeline.commits().filter_map(Instant::completed).max().unwrap_or_default();
    let Some(text) = &source.query.end else { return Ok(newest) };
    let time = InstantTime::parse_given(text, properties.zone())?;
    let named =
        FileSystemView::archived_commits(storage, properties.version(), Some(time), Some(time));
    Ok(named.await?.get(&time).copied().unwrap_or(time).min(newest))
}
