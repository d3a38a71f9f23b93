//! Turns a table's commits into rounds of splits, for all readers that follow a table.

use std::sync::Arc;

use weir_storage::{Result, Storage};
use weir_timeline::{
    CommitFeed, Effect, FileSlice, FileSystemView, GroupChange, GroupChanges, Instant, InstantTime,
    Properties, Replay, Scope, Timeline, check_not_reshaped,
};

use super::split::{GroupSplit, Split};
use super::table::Table;
use crate::read::changelog::appended_logs;
use crate::{TableConfig, TableSchema, first_incompatible};

/// Plans the reading of the commits after some time.
pub(crate) struct Rounds {
    replay: Replay,
    stored: Properties,
    /// The table's columns. They only grow.
    schema: TableSchema,
    /// The changes of the commits that have been added since the last round.
    changes: GroupChanges,
}

impl Rounds {
    /// Also returns the feed of the commits that complete after `cursor`. It fails if the table no longer
    /// has the `known_commit`.
    pub(crate) async fn open(
        storage: Storage,
        start: Start,
        cursor: InstantTime,
        known_commit: Option<InstantTime>,
    ) -> Result<(Self, CommitFeed)> {
        let Start { view: latest, properties: stored, schema } = start;
        let mut timeline = Timeline::load(&storage, stored.version()).await?;
        let view =
            FileSystemView::load(&storage, &mut timeline, Scope::completed_by(cursor)).await?;
        let mut feed = CommitFeed::open(storage.clone(), &timeline, cursor, known_commit).await?;
        feed.skip_history(&latest);
        let (replay, changes) = (Replay::new(storage, view), GroupChanges::new());
        Ok((Self { replay, stored, schema, changes }, feed))
    }

    /// The table after the commits that have been added.
    pub(crate) fn view(&self) -> &FileSystemView {
        self.replay.view()
    }

    pub(crate) fn schema(&self) -> &TableSchema {
        &self.schema
    }

    pub(crate) fn properties(&self) -> Result<Properties> {
        self.view().properties(self.stored.clone())
    }

    /// Adds a commit to the round, and returns whether it could. One that moves rows between file
    /// groups must wait for the next round, unless this one has no changes yet.
    pub(crate) async fn add(&mut self, instant: Instant, skips_overwrites: bool) -> Result<bool> {
        let mut commit = self.replay.read(instant).await?;
        if skips_overwrites && commit.effect == Effect::Overwrite {
            commit.effect = Effect::Rearrangement;
        }
        if commit.effect == Effect::Rearrangement && !self.changes.is_empty() {
            return Ok(false);
        }
        let earlier = self.view().schema().map(str::to_owned);
        self.replay.apply(&commit, &mut self.changes)?;
        if let Some(json) = self.view().schema().filter(|it| Some(*it) != earlier.as_deref()) {
            let schema = TableSchema::from_avro(json)?;
            if first_incompatible(self.schema.arrow().fields(), schema.arrow().fields(), false)
                .is_some()
            {
                self.schema = schema;
            }
        }
        Ok(true)
    }

    /// Ends the round, and returns its splits in the order in which they must be applied.
    pub(crate) fn take(&mut self) -> Vec<GroupSplit> {
        Split::of_changes(std::mem::take(&mut self.changes))
    }

    /// Like [`Self::take`], for a reader that need not tell an update from an insert. Without ordering
    /// fields each logged row wins, so such a reader can leave a group's earlier files alone.
    pub(crate) fn take_as_upserts(&mut self) -> Result<Vec<GroupSplit>> {
        let is_ordered = !TableConfig::for_reading(&self.properties()?).ordering.is_empty();
        let only_upserts =
            |it: &&mut GroupChange| !(is_ordered || it.may_delete || it.has_foreign_logs);
        for change in self.changes.values_mut().filter(only_upserts) {
            if let Some(logs @ [_, ..]) = appended_logs(&change.before, &change.after) {
                change.after = FileSlice { logs: logs.to_vec(), ..FileSlice::default() };
                change.before = FileSlice::default();
            }
        }
        Ok(self.take())
    }
}

/// What [`Rounds`] needs of a table that has just been opened.
pub(crate) struct Start {
    view: Arc<FileSystemView>,
    properties: Properties,
    schema: TableSchema,
}

impl Start {
    /// Fails if the table's columns or key were altered after `cursor`.
    pub(crate) fn new(table: &Table, cursor: InstantTime) -> Result<Self> {
        check_not_reshaped(&table.storage, &table.view, cursor)?;
        let (view, properties) = (table.view.clone(), table.properties.clone());
        Ok(Self { view, properties, schema: table.schema.clone() })
    }
}
