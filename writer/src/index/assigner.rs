//! The part of a sink that has the index: it places rows, and keeps the index between runs.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::UInt32Type;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::Instant;
use weir_compaction::Threads;
use weir_storage::{Error, Result};
use weir_table::{GROUP, KEY, batch_bytes};

use super::folder::Manifest;
use super::place::{Held, Placing, with_group_keys};
use super::{Index, Setting};
use crate::control::Stamp;
use crate::flushes::FlushGuard;
use crate::plan::Plan;
use crate::report::Report;
use crate::router::Routed;

/// How often the index is kept, which bounds what a restart after a crash has to read.
const KEEP_PAUSE: Duration = Duration::from_secs(30);
const ASK_PAUSE: Duration = Duration::from_secs(1);
const HELD_KEYS_MAX: usize = 4096;
/// What rows take in a file of what they take in memory, until the table can tell.
const STORED_SHARE: f64 = 0.25;

pub(crate) struct Assigner {
    setting: Setting,
    index: Index,
    held: Held,
    report: Report,
    has_rows: bool,
    replaced_through: u32,
    row_bytes: Option<f64>,
    /// The state after this many checkpoints, which waits for their commit.
    set_aside: Option<(u64, Manifest)>,
    next_keep: Instant,
    next_ask: Instant,
    /// Each checkpoint that may not be committed, with when it first touched an entry.
    uncommitted: VecDeque<(u64, u32)>,
    /// Holds compaction back until this checkpoint is committed.
    flushing: Option<(u64, FlushGuard)>,
    now: u32,
}

impl Assigner {
    /// Loads the index, on the `lent` runtime or on threads of its own.
    pub(crate) async fn open(setting: Setting, lent: Option<Handle>) -> Result<Self> {
        let plan = setting.context.plan.clone();
        let (threads, mut opening) =
            (Threads::start(lent, plan.loaders(), "weir-index")?, JoinSet::new());
        let failure = setting.context.failure.clone();
        opening.spawn_on(Self::load(setting, Instant::now()), threads.handle());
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

    async fn load(setting: Setting, began: Instant) -> Result<Self> {
        let plan = &setting.context.plan;
        let listing = setting.context.control.groups().await?;
        let index = Index::load(&setting, &listing).await?;
        let mut assigner = Self {
            held: Held::default(),
            report: Report { task: plan.tasks + setting.shard.number, ..Report::default() },
            has_rows: false,
            replaced_through: if plan.overwrites() { index.groups.last_number } else { 0 },
            row_bytes: listing.row_bytes,
            set_aside: None,
            next_keep: began + KEEP_PAUSE,
            next_ask: began,
            uncommitted: VecDeque::new(),
            flushing: None,
            now: 0,
            index,
            setting,
        };
        assigner.expire().await?;
        assigner.index.measure()?;
        if !listing.groups.is_empty() {
            assigner.keep_now().await?;
        }
        Ok(assigner)
    }

    /// Has later rows take the wider schema of `plan`. None may be held.
    pub(crate) fn take_up(&mut self, plan: &Arc<Plan>) {
        self.setting.context.plan = plan.clone();
    }

    /// The rows with their file groups, but for those that lose, and those that are held.
    pub(crate) async fn assign(&mut self, routed: Routed) -> Result<Routed> {
        if !std::mem::replace(&mut self.has_rows, true) && Instant::now() >= self.next_keep {
            self.set_aside()?;
        }
        if Instant::now() >= self.next_ask {
            self.ask().await?;
            self.index.measure()?;
        }
        self.expire().await?;
        if self.setting.expires()
            && self.uncommitted.back().is_none_or(|it| it.0 < self.report.checkpoint)
        {
            self.uncommitted.push_back((self.report.checkpoint, self.now));
        }
        self.report.stats.rows_in += routed.combined;
        self.report.stats.rows_merged += routed.combined;

        let (index, plan) = (&mut self.index, &self.setting.context.plan);
        let in_memory = batch_bytes(&routed.rows) as f64 / routed.rows.num_rows().max(1) as f64;
        let row_bytes = self.row_bytes.unwrap_or(STORED_SHARE * in_memory);
        index.groups.rows_max =
            (plan.settings.base_file.bytes as f64 / row_bytes.max(1.0)).ceil() as u64;
        let partitions: Vec<_> =
            routed.groups.iter().map(|it| index.groups.partition_number(&it.partition)).collect();
        let of_row = routed.rows.column(GROUP).as_primitive::<UInt32Type>().values();
        let keys = index.table.form.shorten(
            routed.rows.column(KEY).as_binary(),
            of_row.iter().map(|group| partitions[*group as usize]),
        );
        index.is_kept = false;
        index.store.fetch(&keys)?;
        if !index.expired.is_empty() {
            index.revive(&keys, self.now, &self.setting).await?;
        }
        let (held, report) = (&mut self.held, &mut self.report);
        let mut placing = Placing {
            plan,
            index,
            held,
            report,
            now: self.now,
            has_remote_tasks: self.setting.has_remote_tasks,
            replaced_through: self.replaced_through,
        };
        let placed = placing.place(&routed, &keys, &partitions)?;
        self.index.make_room().map(|()| placed)
    }

    pub(crate) fn holds_rows(&self) -> bool {
        !self.held.keys.is_empty()
    }

    pub(crate) fn holds_enough(&self) -> bool {
        self.held.keys.len() >= HELD_KEYS_MAX
            || self.held.bytes >= self.setting.context.plan.index_bytes() / 16
    }

    /// Returns the held rows: one batch for each file group that partial rows leave, and then the
    /// later rows of their keys, which have yet to be assigned.
    pub(crate) fn take_held(&mut self) -> Result<(Vec<Routed>, Vec<Routed>)> {
        let (Held { moving, later, .. }, groups) =
            (std::mem::take(&mut self.held), &self.index.groups);
        let join = |(old_group, batches): (u32, Vec<RecordBatch>)| {
            let rows =
                concat_batches(batches[0].schema_ref(), &batches).map_err(Error::internal)?;
            let moved_from = groups.get(old_group).map(|group| group.key.clone());
            Ok(Routed { moved_from, ..with_group_keys(rows, groups)? })
        };
        Ok((moving.into_iter().map(join).collect::<Result<_>>()?, later))
    }

    /// Ends a checkpoint behind the rows so far. The index's compaction yields until its commit.
    pub(crate) fn barrier(&mut self) -> Report {
        let overwrites = self.setting.context.plan.overwrites();
        self.index.groups.end_checkpoint(overwrites);
        if overwrites {
            self.replaced_through = self.index.groups.last_number;
        }
        if std::mem::take(&mut self.has_rows) {
            self.flushing = Some((self.report.checkpoint, self.setting.flushes.begin()));
        }
        self.index.is_kept = false;
        self.report.take()
    }

    /// For a host that sees a flush end: compaction yields only for as long as the result is held.
    pub(crate) fn flushing(&mut self) -> FlushGuard {
        self.flushing = None;
        self.setting.flushes.begin()
    }

    /// Keeps the index for the next run, as far as its checkpoints are committed.
    pub(crate) async fn close(mut self) -> Result<()> {
        let committed = self.ask().await?;
        if !self.has_rows && committed == self.report.checkpoint {
            self.keep_now().await
        } else {
            Ok(())
        }
    }

    async fn keep_now(&mut self) -> Result<()> {
        self.set_aside()?;
        self.ask().await.map(drop)
    }

    /// Comes at a barrier. After an overwrite the next run finds its groups in the table.
    fn set_aside(&mut self) -> Result<()> {
        if self.set_aside.is_none()
            && !self.index.is_kept
            && !self.setting.context.plan.overwrites()
        {
            self.set_aside = Some((self.report.checkpoint, self.index.set_aside(&self.setting)?));
            self.next_keep = Instant::now() + KEEP_PAUSE;
        }
        Ok(())
    }

    /// Learns how many checkpoints are committed, and returns that.
    async fn ask(&mut self) -> Result<u64> {
        self.next_ask = Instant::now() + ASK_PAUSE;
        let waiting = self.set_aside.as_ref().map_or(0, |(checkpoints, _)| *checkpoints);
        let news = self.setting.context.control.news(waiting).await?;
        self.row_bytes = news.row_bytes.or(self.row_bytes);
        self.flushing.take_if(|(checkpoint, _)| *checkpoint < news.committed);
        self.uncommitted.retain(|(checkpoint, _)| *checkpoint >= news.committed);
        if let Some((_, manifest)) = self.set_aside.take_if(|_| waiting <= news.committed)
            && let Some(stamp) = news.stamp.filter(|stamp| *stamp != Stamp::default())
        {
            self.index.folder.keep(Manifest { stamp, ..manifest })?;
        }
        Ok(news.committed)
    }

    /// Expires entries, four times in their lifetime.
    async fn expire(&mut self) -> Result<()> {
        // The clock may go back, which must not make an uncommitted entry look old.
        self.now = self.now.max(self.setting.seconds());
        let lifetime = self.setting.lifetime();
        if !self.setting.expires() || self.now.abs_diff(self.index.swept) <= lifetime / 4 {
            return Ok(());
        }
        self.ask().await?;
        let uncommitted = self.uncommitted.front().map_or(u32::MAX, |(_, touched)| *touched);
        self.index.swept = self.now;
        self.index.sweep(self.now.saturating_sub(lifetime).min(uncommitted), &self.setting).await
    }
}

impl fmt::Debug for Assigner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Assigner").field("shard", &self.setting.shard).finish_non_exhaustive()
    }
}
