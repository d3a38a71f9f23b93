//! A stream processor that reads a table, with failures and rescaling, ends up with its rows.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use weir_writer::arrow::array::AsArray;
use weir_writer::arrow::datatypes::{DataType, Field, Schema, UInt8Type};
use weir_writer::maintenance::AlterRequest;
use weir_writer::source::{
    Assignment, ChangelogMode, Comparison, Operator, Source, SourceReader, SplitEnumerator,
};
use weir_writer::{ErrorKind, Positions, Result};

use crate::support::model::{Model, OrderBy, random_change};
use crate::support::rows::{self, Row, in_part, numbered, upsert};
use crate::support::{Kind, Lake, assert_fails, commit_and_rest, rest, seeds};

const FROM_START: [(&str, &str); 2] =
    [("read.streaming.enabled", "true"), ("read.start-commit", "earliest")];

/// A row with Flink's number for its kind.
type Event = (u8, Row);

/// A subtask's state: its split, and how many of the rows it has passed on.
type Position = (Vec<u8>, usize);

/// What a job's last operator has made of the changes.
#[derive(Clone, Default)]
struct Mirror {
    is_global: bool,
    has_retractions: bool,
    rows: BTreeMap<(String, i64), Row>,
}

impl Mirror {
    fn apply(&mut self, (kind, row): Event) {
        let key = (if self.is_global { String::new() } else { row.part.clone() }, row.id);
        match kind {
            0 => assert_eq!(self.rows.insert(key, row), None),
            2 => assert_eq!(self.rows.insert(key, row).is_none(), self.has_retractions),
            _ => assert_eq!(self.rows.remove(&key), Some(row)),
        }
    }

    fn rows(&self) -> Vec<Row> {
        let mut rows: Vec<_> = self.rows.values().cloned().collect();
        rows.sort();
        rows
    }
}

#[derive(Default)]
struct Subtask {
    splits: VecDeque<Position>,
    /// The rest of the first split, once it is opened.
    unread: Option<VecDeque<Event>>,
    /// The rows on their way to the mirror.
    in_flight: VecDeque<Event>,
    /// The splits that it has got since the last checkpoint.
    uncheckpointed: Vec<Vec<u8>>,
    has_ended: bool,
}

#[derive(Clone)]
struct Checkpoint {
    enumerator: Vec<u8>,
    subtasks: Vec<VecDeque<Position>>,
    mirror: Mirror,
}

/// A job whose subtasks run, and whose rows arrive, in any order that a network allows.
struct Job {
    source: Source,
    enumerator: SplitEnumerator,
    subtasks: Vec<Subtask>,
    mirror: Mirror,
    stored: Checkpoint,
    checkpoints: u64,
}

impl Job {
    async fn start(source: Source, mirror: Mirror, parallelism: usize) -> Result<Self> {
        let enumerator = source.plan(&[]).await?.state;
        Self::restore(source, Checkpoint { enumerator, subtasks: Vec::new(), mirror }, parallelism)
    }

    fn restore(source: Source, stored: Checkpoint, parallelism: usize) -> Result<Self> {
        let enumerator =
            SplitEnumerator::new(source.clone(), &stored.enumerator, parallelism, true)?;
        let mut subtasks: Vec<_> = (0..parallelism).map(|_| Subtask::default()).collect();
        let shift = usize::from(parallelism != stored.subtasks.len());
        for (number, splits) in stored.subtasks.iter().enumerate() {
            subtasks[(number + shift) % parallelism].splits.extend(splits.clone());
        }
        Ok(Self {
            source,
            enumerator,
            subtasks,
            mirror: stored.mirror.clone(),
            stored,
            checkpoints: 0,
        })
    }

    /// Lets a subtask ask for a split, or pass a row on. Returns whether it had anything to do.
    async fn step(&mut self, number: usize) -> Result<bool> {
        let subtask = &mut self.subtasks[number];
        let Some((split, passed)) = subtask.splits.front_mut() else {
            match self.enumerator.assign(number)? {
                Assignment::Split(split) => {
                    subtask.uncheckpointed.push(split.clone());
                    subtask.splits.push_back((split, 0));
                }
                other => subtask.has_ended = other == Assignment::End,
            }
            return Ok(!subtask.splits.is_empty());
        };
        if subtask.unread.is_none() {
            subtask.unread = Some(read(&self.source, split, *passed).await?);
        }
        match subtask.unread.as_mut().and_then(VecDeque::pop_front) {
            Some(event) => {
                subtask.in_flight.push_back(event);
                *passed += 1;
            }
            None => (_, subtask.unread) = (subtask.splits.pop_front(), None),
        }
        Ok(true)
    }

    fn deliver(&mut self, number: usize) {
        self.subtasks[number].in_flight.drain(..).for_each(|event| self.mirror.apply(event));
    }

    fn checkpoint(&mut self) {
        self.checkpoints += 1;
        let is_idle = self.subtasks.iter().all(|it| it.splits.is_empty());
        let enumerator = self.enumerator.snapshot(self.checkpoints, is_idle);
        (0..self.subtasks.len()).rev().for_each(|number| self.deliver(number));
        self.subtasks.iter_mut().for_each(|it| it.uncheckpointed.clear());
        let subtasks = self.subtasks.iter().map(|it| it.splits.clone()).collect();
        self.stored = Checkpoint { enumerator, subtasks, mirror: self.mirror.clone() };
        self.enumerator.complete(self.checkpoints);
    }

    /// Restarts the tasks, but not the enumerator.
    fn fail_tasks(&mut self) {
        self.mirror = self.stored.mirror.clone();
        for (subtask, splits) in self.subtasks.iter_mut().zip(&self.stored.subtasks) {
            self.enumerator.add_back(&subtask.uncheckpointed).unwrap();
            *subtask = Subtask { splits: splits.clone(), ..Subtask::default() };
        }
    }

    async fn catch_up(&mut self) -> Result<Vec<Row>> {
        for _ in 0..12 {
            for number in 0..self.subtasks.len() {
                while self.step(number).await? {}
            }
            self.checkpoint();
            rest(1100).await;
        }
        Ok(self.mirror.rows())
    }
}

async fn read(source: &Source, split: &[u8], skipped: usize) -> Result<VecDeque<Event>> {
    let mut reader = SourceReader::new(source.clone(), 1 << 20, std::env::temp_dir())?;
    reader.open(split, skipped)?;
    let mut events = VecDeque::new();
    while let Some(batch) = reader.next().await? {
        let kinds = batch.column(4).as_primitive::<UInt8Type>().values().to_vec();
        events.extend(kinds.into_iter().zip(rows::of_batches(vec![batch])));
    }
    Ok(events)
}

fn source(lake: &Lake, options: &[(&str, &str)]) -> Source {
    let columns = Arc::new(rows::batch(&[]).schema().project(&[0, 1, 2, 3]).unwrap());
    lake.source(&columns, options).unwrap()
}

async fn read_all(source: Source) -> Result<Vec<Row>> {
    let mut job = Job::start(source, Mirror::default(), 2).await?;
    let rows = job.catch_up().await?;
    assert!(job.subtasks.iter().all(|it| it.has_ended));
    Ok(rows)
}

async fn mirror_a_table(seed: u64) {
    let random = &mut StdRng::seed_from_u64(seed);
    let (kind, is_global) =
        (*[Kind::Cow, Kind::Mor, Kind::Mor].choose(random).unwrap(), random.random());
    let lake =
        if is_global { Lake::with_state_index(kind) } else { Lake::new(kind) }.of_version_for(seed);
    let order_by = *[OrderBy::Arrival, OrderBy::Version, OrderBy::Version].choose(random).unwrap();
    let options = [
        ("ordering.fields", order_by.fields()),
        ("compaction.delta_commits", "2"),
        ("clean.retain_commits", "100"),
    ];
    let (mut model, mut sink) =
        (Model::new(order_by, is_global), lake.with_services(&options).open().await.unwrap());
    let first = numbered(0..12);
    model.apply(&first);
    commit_and_rest(&mut sink, &first).await;

    let mirror = Mirror { is_global, has_retractions: random.random(), ..Mirror::default() };
    let mode = if mirror.has_retractions { ChangelogMode::Retract } else { ChangelogMode::Upsert };
    let limit = ("read.commits.limit", *["1", "100"].choose(random).unwrap());
    let source = source(&lake, &[FROM_START[0], FROM_START[1], limit]).changelog(mode);
    let mut job = Job::start(source.clone(), mirror, 3).await.unwrap();
    job.checkpoint();
    for step in 0..1200 {
        let subtask = random.random_range(0..job.subtasks.len());
        match random.random_range(0..1000) {
            0..12 => {
                let mut changes: Vec<_> =
                    (0..10).map(|_| random_change(random, 12, step / 200)).collect();
                changes.push(upsert(1000, step, "last"));
                model.apply(&changes);
                sink.write(&rows::batch(&changes)).await.unwrap();
                sink.checkpoint(Positions::new()).await.unwrap();
            }
            12..18 => {
                job = Job::restore(source.clone(), job.stored, random.random_range(1..4)).unwrap();
                job.checkpoint();
            }
            18..24 => job.fail_tasks(),
            24..70 => job.checkpoint(),
            70..120 => job.deliver(subtask),
            120..200 => rest(700).await,
            _ => drop(job.step(subtask).await.unwrap()),
        }
        if step == 600 && !is_global && random.random() {
            sink.close().await.unwrap();
            lake.maintenance().alter(&AlterRequest::default().buckets(3)).await.unwrap();
            let builder = lake.with_services(&options).option("hoodie.bucket.index.num.buckets", 3);
            sink = builder.open().await.unwrap();
        }
    }
    for _ in 0..3 {
        job.catch_up().await.unwrap();
    }
    assert_eq!(job.mirror.rows(), model.rows(), "seed {seed}");
    assert!(job.stored.enumerator.len() < 300);
}

#[tokio::test(start_paused = true)]
async fn a_mirror_gets_each_change_once_and_in_order() {
    for seed in seeds(0..16) {
        println!("seed {seed}");
        mirror_a_table(seed).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_rescaling_that_is_taken_back_still_waits_for_the_moved_split() {
    let lake = Lake::new(Kind::Mor);
    lake.commit(&numbered(0..1)).await;
    let source = source(&lake, &FROM_START).changelog(ChangelogMode::Upsert);
    let mut job = Job::start(source.clone(), Mirror::default(), 2).await.unwrap();
    job.catch_up().await.unwrap();
    lake.commit(&[upsert(0, 2, "first")]).await;
    rest(2000).await;
    while !(job.step(0).await.unwrap() || job.step(1).await.unwrap()) {
        rest(100).await;
    }
    lake.commit(&[upsert(0, 3, "second")]).await;

    for parallelism in [1, 2] {
        job.checkpoint();
        job = Job::restore(source.clone(), job.stored, parallelism).unwrap();
    }

    let idle = job.subtasks.iter().position(|it| it.splits.is_empty()).unwrap();
    for _ in 0..5 {
        assert!(!job.step(idle).await.unwrap());
        rest(2000).await;
    }
    assert_eq!(job.enumerator.unassigned(), 0, "nothing is even listed");
    assert_eq!(job.catch_up().await.unwrap(), [upsert(0, 3, "second").row]);
}

#[tokio::test(start_paused = true)]
async fn a_bounded_read_takes_a_time_or_a_range() {
    let (lake, mut commits) = (Lake::new(Kind::Mor), Vec::new());
    let writes =
        [numbered(0..4), vec![upsert(0, 2, "b")], vec![upsert(1, 2, "c")], vec![upsert(2, 2, "d")]];
    for changes in &writes {
        lake.commit(changes).await;
        rest(10).await;
        commits.push(lake.commits().await.pop_last().unwrap());
    }
    let after = |range: std::ops::Range<usize>| rows::after(Kind::Mor, &writes[range].concat());
    let (start, end) = (("read.start-commit", &*commits[1]), ("read.end-commit", &*commits[2]));
    let query = |name| ("hoodie.datasource.query.type", name);

    for (options, expected) in [
        (vec![], after(0..4)),
        (vec![query("read_optimized")], after(0..1)),
        (vec![query("incremental")], after(3..4)),
        (vec![end], after(0..3)),
        (vec![start], after(1..4)),
        (vec![start, end], after(1..3)),
    ] {
        assert_eq!(read_all(source(&lake, &options)).await.unwrap(), expected, "{options:?}");
    }
    let early = source(&lake, &[("read.end-commit", "20010101")]);
    assert_fails(read_all(early).await, ErrorKind::NotFound, &["no commit up to"]);
}

#[tokio::test(start_paused = true)]
async fn only_the_partitions_that_may_match_are_read() {
    let lake = Lake::new(Kind::Cow);
    let changes = ["a", "b", "c"].map(|part| in_part(part, upsert(1, 1, "")));
    lake.commit(&changes).await;
    let is = |column: &str, operator, value: &str| Comparison {
        column: column.into(),
        operator,
        value: value.into(),
    };

    for (any, parts) in [
        (vec![is("PART", Operator::Equal, "b")], "b"),
        (vec![is("part", Operator::GreaterOrEqual, "b")], "bc"),
        (vec![is("part", Operator::Less, "b"), is("part", Operator::Greater, "b")], "ac"),
        (vec![is("part", Operator::Equal, "b"), is("id", Operator::Equal, "1")], "abc"),
    ] {
        let rows = read_all(source(&lake, &[]).any_of(any)).await.unwrap();
        assert_eq!(rows.into_iter().map(|row| row.part).collect::<String>(), parts);
    }
}

#[tokio::test(start_paused = true)]
async fn declared_columns_and_keys_must_be_the_tables() {
    let lake = Lake::new(Kind::Mor);
    lake.commit(&[upsert(1 << 40, 1, "")]).await;
    let of = |name, data_type| {
        lake.source(&Arc::new(Schema::new(vec![Field::new(name, data_type, true)])), &[]).unwrap()
    };
    let invalid = ErrorKind::InvalidOptions;

    assert_fails(of("txt", DataType::Utf8).plan(&[]).await, invalid, &["`txt`", "text"]);
    assert_fails(of("id", DataType::Utf8).plan(&[]).await, invalid, &["long", "string"]);
    assert_fails(
        read_all(of("id", DataType::Int32)).await,
        ErrorKind::InvalidInput,
        &["`id`", "wider"],
    );
    for key in [["part", "text"], ["id", "text"]] {
        assert_fails(
            source(&lake, &[]).plan(&key.map(String::from)).await,
            invalid,
            &["key is (id)"],
        );
    }
    source(&lake, &[]).plan(&["part".into(), "ID".into()]).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_inserts_stops_at_a_removal_unless_it_skips_those() {
    let lake = Lake::new(Kind::Append);
    lake.commit(&numbered(0..2)).await;
    let skipping = [FROM_START[0], FROM_START[1], ("read.streaming.skip_insertoverwrite", "true")];
    let mut jobs = Vec::new();
    for options in [&skipping[..2], &skipping] {
        jobs.push(Job::start(source(&lake, options), Mirror::default(), 2).await.unwrap());
        jobs.last_mut().unwrap().catch_up().await.unwrap();
    }

    lake.maintenance()
        .alter(&AlterRequest::default().remove_rows_before("text", "1"))
        .await
        .unwrap();
    lake.commit(&numbered(2..3)).await;

    assert_fails(jobs[0].catch_up().await, ErrorKind::Conflict, &["skip_insertoverwrite"]);
    assert_eq!(jobs[1].catch_up().await.unwrap(), rows::after(Kind::Append, &numbered(0..3)));
}

#[tokio::test(start_paused = true)]
async fn a_job_that_was_stopped_notices_the_cleaner_and_another_table() {
    let lake = Lake::new(Kind::Cow);
    lake.commit(&numbered(0..2)).await;
    let source = source(&lake, &FROM_START).changelog(ChangelogMode::Upsert);
    let mut job = Job::start(source.clone(), Mirror::default(), 1).await.unwrap();
    job.catch_up().await.unwrap();
    let restored = || Job::restore(source.clone(), job.stored.clone(), 1).unwrap();

    let mut sink = lake.with_services(&[("clean.retain_commits", "1")]).open().await.unwrap();
    for version in 2..8 {
        commit_and_rest(&mut sink, &[upsert(0, version, "")]).await;
    }
    sink.close().await.unwrap();
    assert_fails(restored().catch_up().await, ErrorKind::NotFound, &["overtaken"]);

    lake.delete("").await;
    lake.commit(&numbered(0..2)).await;
    assert_fails(restored().catch_up().await, ErrorKind::Fenced, &["deleted, replaced"]);
}
