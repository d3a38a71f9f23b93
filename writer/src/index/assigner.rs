//! The assigner, which finds each row's file group in the index, and saves the index between runs.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, BinaryArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::UInt32Type;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::Instant;
use weir_storage::Threads;
use weir_storage::{Error, ErrorKind, Result};
use weir_table::{GROUP, KEY, batch_bytes};

use super::entry::Entry;
use super::folder::Manifest;
use super::key::Key;
use super::place::{HeldRows, Placing, with_group_keys};
use super::{Index, IndexSetup};
use crate::config::WriteConfig;
use crate::control::TableStamp;
use crate::report::Report;
use crate::router::{GroupKey, Routed};

/// How often the index is saved. This bounds what a restart after a crash has to read.
const SAVE_INTERVAL: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const HELD_KEYS_MAX: usize = 4096;
/// The assumed ratio of a row's size in a file to its size in memory, until the table has files to
/// measure.
const STORED_SHARE: f64 = 0.25;

pub(crate) struct Assigner {
    setup: IndexSetup,
    index: Index,
    held: HeldRows,
    report: Report,
    has_rows: bool,
    replaced_through: u32,
    row_bytes: Option<f64>,
    /// A snapshot that waits for a commit, with the number of checkpoints that it includes.
    snapshot: Option<(u64, Manifest)>,
    next_save: Instant,
    next_poll: Instant,
    /// Each checkpoint that may not be committed yet, with the time when it first changed an entry.
    uncommitted: VecDeque<(u64, u32)>,
    now: u32,
}

impl Assigner {
    /// Loads the index, on the host's `runtime` or on threads of its own.
    pub(crate) async fn open(setup: IndexSetup, runtime: Option<Handle>) -> Result<Self> {
        let config = setup.context.config.clone();
        let (threads, mut opening) =
            (Threads::start(runtime, config.loaders(), "weir-index")?, JoinSet::new());
        let failure = setup.context.failure.clone();
        opening.spawn_on(Self::load(setup, Instant::now()), threads.handle());
        failure
            .or(async {
                opening
                    .join_next()
                    .await
                    .ok_or_else(|| Error::internal("no index"))?
                    .map_err(Error::internal)?
            })
            .await
    }

    async fn load(setup: IndexSetup, began: Instant) -> Result<Self> {
        let config = &setup.context.config;
        let control = &setup.context.control;
        let mut listing = control.groups().await?;
        let index = loop {
            match Index::load(&setup, &listing).await {
                Err(error) if error.kind() == ErrorKind::Corrupt => {
                    control.refresh().await?;
                    let earlier = std::mem::replace(&mut listing, control.groups().await?);
                    if earlier.groups == listing.groups {
                        return Err(error);
                    }
                }
                loaded => break loaded?,
            }
        };
        let mut assigner = Self {
            held: HeldRows::default(),
            report: Report { task: config.tasks + setup.shard.number, ..Report::default() },
            has_rows: false,
            replaced_through: if config.overwrites() { index.groups.last_number } else { 0 },
            row_bytes: listing.row_bytes,
            snapshot: None,
            next_save: began + SAVE_INTERVAL,
            next_poll: began,
            uncommitted: VecDeque::new(),
            now: 0,
            index,
            setup,
        };
        assigner.expire().await?;
        assigner.index.measure()?;
        if !listing.groups.is_empty() {
            assigner.save_now().await?;
        }
        Ok(assigner)
    }

    /// Switches to an evolved schema. No rows may be held at this time.
    pub(crate) fn evolve_schema(&mut self, config: &Arc<WriteConfig>) {
        self.setup.context.config = config.clone();
    }

    /// Returns the rows with their file groups. Rows that lose to a newer one, and held rows, are
    /// left out.
    pub(crate) async fn assign(&mut self, routed: Routed) -> Result<Routed> {
        let (encoded, partitions) = self.encode_keys(&routed);
        let keys = self.fetch(&routed, &encoded).await?;
        self.report.stats.rows_in += routed.combined;
        self.report.stats.rows_merged += routed.combined;

        let (index, config) = (&mut self.index, &self.setup.context.config);
        let in_memory = batch_bytes(&routed.rows) as f64 / routed.rows.num_rows().max(1) as f64;
        let row_bytes = self.row_bytes.unwrap_or(STORED_SHARE * in_memory);
        index.groups.rows_max =
            (config.settings.base_file.bytes as f64 / row_bytes.max(1.0)).ceil() as u64;
        let (held, report) = (&mut self.held, &mut self.report);
        let mut placing = Placing {
            config,
            index,
            held,
            report,
            now: self.now,
            has_remote_tasks: self.setup.has_remote_tasks,
            replaced_through: self.replaced_through,
        };
        let placed = placing.place(&routed, &keys, &partitions)?;
        self.index.make_room().map(|()| placed)
    }

    /// Returns the only file group that can have a row of each key. No rows may be held.
    pub(crate) async fn locate(&mut self, routed: &Routed) -> Result<Vec<Option<GroupKey>>> {
        let (encoded, _) = self.encode_keys(routed);
        let keys = self.fetch(routed, &encoded).await?;
        let group = |key: Key<'_>| {
            let entry = self.index.store.buffer.get(key);
            Some(self.index.groups.get(Entry::decode(entry?)?.group)?.key.clone())
        };
        let groups = keys.into_iter().map(group).collect();
        self.index.make_room().map(|()| groups)
    }

    /// Returns the rows' encoded keys, and the partition number of each of their groups.
    fn encode_keys(&mut self, routed: &Routed) -> (BinaryArray, Vec<u32>) {
        let Index { groups, store, .. } = &mut self.index;
        let partitions: Vec<_> =
            routed.groups.iter().map(|it| groups.partition_number(&it.partition)).collect();
        let of_row = routed.rows.column(GROUP).as_primitive::<UInt32Type>().values();
        let texts = routed.rows.column(KEY).as_binary();
        (store.encoder.encode(texts, of_row.iter().map(|it| partitions[*it as usize])), partitions)
    }

    /// Brings the entries of the rows' keys into memory, and returns those keys.
    async fn fetch<'a>(
        &mut self,
        routed: &Routed,
        encoded: &'a BinaryArray,
    ) -> Result<Vec<Key<'a>>> {
        if !std::mem::replace(&mut self.has_rows, true) && Instant::now() >= self.next_save {
            self.snapshot()?;
        }
        if Instant::now() >= self.next_poll {
            self.poll_commits().await?;
            self.index.measure()?;
        }
        self.expire().await?;
        if self.setup.expires()
            && self.uncommitted.back().is_none_or(|it| it.0 < self.report.checkpoint)
        {
            self.uncommitted.push_back((self.report.checkpoint, self.now));
        }
        let (index, keys) = (&mut self.index, Key::all(encoded));
        let texts = routed.rows.column(KEY).as_binary::<i32>();
        index.is_saved = false;
        index.store.fetch(&keys, |greatest, row| greatest.is_below(texts.value(row)))?;
        if !index.expired.is_empty() {
            index.revive(&keys, self.now, &self.setup).await?;
        }
        Ok(keys)
    }

    pub(crate) fn holds_rows(&self) -> bool {
        !self.held.keys.is_empty()
    }

    pub(crate) fn holds_enough(&self) -> bool {
        self.held.keys.len() >= HELD_KEYS_MAX
            || self.held.bytes >= self.setup.context.config.index_bytes() / 16
    }

    /// Returns the held rows: one batch for each file group that partial rows leave, and then the
    /// later rows of their keys, which have yet to be assigned.
    pub(crate) fn take_held(&mut self) -> Result<(Vec<Routed>, Vec<Routed>)> {
        let (HeldRows { moving, later, .. }, groups) =
            (std::mem::take(&mut self.held), &self.index.groups);
        let join = |(old_group, batches): (u32, Vec<RecordBatch>)| {
            let rows =
                concat_batches(batches[0].schema_ref(), &batches).map_err(Error::internal)?;
            let moved_from = groups.get(old_group).map(|group| group.key.clone());
            Ok(Routed { moved_from, ..with_group_keys(rows, groups)? })
        };
        Ok((moving.into_iter().map(join).collect::<Result<_>>()?, later))
    }

    /// Ends a checkpoint after the rows so far.
    pub(crate) fn barrier(&mut self) -> Report {
        let overwrites = self.setup.context.config.overwrites();
        self.index.groups.end_checkpoint(overwrites);
        if overwrites {
            self.replaced_through = self.index.groups.last_number;
        }
        self.has_rows = false;
        self.index.is_saved = false;
        self.report.take()
    }

    /// Saves the index for the next run, if all its checkpoints are committed.
    pub(crate) async fn close(mut self) -> Result<()> {
        let committed = self.poll_commits().await?;
        if !self.has_rows && committed == self.report.checkpoint {
            self.save_now().await
        } else {
            Ok(())
        }
    }

    async fn save_now(&mut self) -> Result<()> {
        self.snapshot()?;
        self.poll_commits().await.map(drop)
    }

    /// Must be called between checkpoints. An overwrite saves no index, so the next run reads the
    /// table.
    fn snapshot(&mut self) -> Result<()> {
        if self.snapshot.is_none()
            && !self.index.is_saved
            && !self.setup.context.config.overwrites()
        {
            self.snapshot = Some((self.report.checkpoint, self.index.snapshot(&self.setup)?));
            self.next_save = Instant::now() + SAVE_INTERVAL;
        }
        Ok(())
    }

    /// Asks the coordinator how many checkpoints are committed, and returns that. It saves a
    /// snapshot that was waiting for them.
    async fn poll_commits(&mut self) -> Result<u64> {
        self.next_poll = Instant::now() + POLL_INTERVAL;
        let waiting = self.snapshot.as_ref().map_or(0, |(checkpoints, _)| *checkpoints);
        let progress = self.setup.context.control.commit_progress(waiting).await?;
        self.row_bytes = progress.row_bytes.or(self.row_bytes);
        self.uncommitted.retain(|(checkpoint, _)| *checkpoint >= progress.committed);
        if let Some((_, manifest)) = self.snapshot.take_if(|_| waiting <= progress.committed)
            && let Some(stamp) = progress.stamp.filter(|stamp| *stamp != TableStamp::default())
        {
            self.index.folder.save(Manifest { stamp, ..manifest })?;
        }
        Ok(progress.committed)
    }

    /// Expires old entries, if a quarter of their lifetime has passed since it last did so.
    async fn expire(&mut self) -> Result<()> {
        // The clock may go back, which must not make an uncommitted entry look old.
        self.now = self.now.max(self.setup.seconds());
        let lifetime = self.setup.lifetime();
        if !self.setup.expires() || self.now.abs_diff(self.index.swept) <= lifetime / 4 {
            return Ok(());
        }
        self.poll_commits().await?;
        let uncommitted = self.uncommitted.front().map_or(u32::MAX, |(_, touched)| *touched);
        self.index.swept = self.now;
        self.index.sweep(self.now.saturating_sub(lifetime).min(uncommitted), &self.setup).await
    }
}

impl fmt::Debug for Assigner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Assigner").field("shard", &self.setup.shard).finish_non_exhaustive()
    }
}
