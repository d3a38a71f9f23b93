//! What a mirror remembers of its source table: its columns, its key, its truncations and its
//! snapshots.
//!
//! Each fact has the moment from which it holds. So an event that comes late, or again, or from the
//! dead letters is read as the table was at its time, and is never taken for a change.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use weir_writer::Positions;

use crate::cdc::header::Moment;
use crate::cdc::log_position::SourceMark;
use crate::cdc::snapshots::{Snapshot, Snapshots};
use crate::cdc::step::TableStep;
use crate::config::debezium::OnSnapshot;
use crate::stored;

pub(crate) const STORED: &str = "debezium-table";
const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SourceTable {
    v: u32,
    /// The current schema, as the events have it.
    pub(crate) schema: Option<Since<String>>,
    /// A new schema that has stopped a run. The next run follows it before any event, so that earlier
    /// events which it reads again are bound as the user has altered the table.
    pub(crate) pending: Option<Since<String>>,
    /// The columns that the source has or had, under their names in the table.
    pub(crate) columns: BTreeMap<String, ColumnHistory>,
    /// The columns that are gone from both the source and the table, each with the first event that
    /// lacked it.
    pub(crate) removed: BTreeMap<String, Moment>,
    /// The fields of the messages' key.
    pub(crate) key: Option<Since<Vec<String>>>,
    /// The table's own key, which the user changes when the source's has changed.
    table_key: TableKey,
    /// The latest truncation, or the start of the latest snapshot that replaced all rows.
    emptied: Option<Moment>,
    pub(crate) snapshots: Snapshots,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct TableKey {
    /// This is `None` before the table's first event.
    fields: Option<Vec<String>>,
    /// The key before that, and the latest event that the table got under it.
    former: Option<(Vec<String>, Moment)>,
}

/// A value, and the first event that had it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Since<T> {
    pub(crate) value: T,
    pub(crate) since: Moment,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ColumnHistory {
    /// The first event that had the column.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) added: Option<Moment>,
    /// What the rows from before then have in the column, if that is not null.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) backfill: Option<Backfill>,
    /// The first event that lacked the column, if the source no longer has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) dropped: Option<Moment>,
    /// The moment at which an earlier column of this name was dropped. Its values must not return.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cleared: Option<Moment>,
    /// Its earlier names, oldest first, each with the first event that no longer had it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) former_names: Vec<(String, Moment)>,
}

/// What has happened to the source's columns since some event.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct ColumnChanges<'a> {
    /// The columns whose values in that event must not return.
    pub(crate) cleared: Vec<&'a str>,
    /// The name that a column had then, and its name now.
    pub(crate) renamed: Vec<(&'a str, &'a str)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Backfill {
    /// The column's default, as text.
    Value(String),
    /// Whatever the user has given the stored row.
    Stored,
}

impl Default for SourceTable {
    fn default() -> Self {
        let (schema, pending, columns, removed, key, table_key, emptied, snapshots) =
            Default::default();
        Self { v: VERSION, schema, pending, columns, removed, key, table_key, emptied, snapshots }
    }
}

impl SourceTable {
    pub(crate) fn of_table(positions: &Positions) -> Result<Self> {
        Ok(stored::get(positions, STORED, VERSION)?.unwrap_or_default())
    }

    pub(crate) fn position(&self) -> (String, String) {
        stored::entry(STORED, self)
    }

    /// Notes the key that the table has at the start of a run, and the `latest` event before it.
    /// Returns whether the key has changed.
    pub(crate) fn note_table_key(&mut self, key: &[String], latest: Option<Moment>) -> bool {
        let former = self.table_key.fields.replace(key.to_vec()).filter(|former| former != key);
        let Some(former) = former.zip(latest) else { return false };
        self.table_key.former = Some(former);
        true
    }

    /// Returns the table's former key, if this change happened before the table got its current one.
    pub(crate) fn former_key_at(&self, change: &SourceMark) -> Option<&[String]> {
        let (key, last) = self.table_key.former.as_ref()?;
        (change.precedes(&last.source)
            || change.compare(&last.source).is_some_and(Ordering::is_eq) && !change.is_snapshot)
            .then_some(key)
    }

    /// Notes that all rows from before `moment` are removed.
    pub(crate) fn empty_at(&mut self, moment: Moment) {
        if self.emptied.is_none_or(|emptied| emptied.stamp < moment.stamp) {
            self.emptied = Some(moment);
        }
    }

    /// Returns whether this very event has already emptied the table.
    pub(crate) fn was_emptied_by(&self, event: &Moment) -> bool {
        self.emptied.is_some_and(|emptied| {
            let is_unique = event.source.position.is_some() && event.source.micros.is_some();
            emptied.source == event.source
                && (is_unique || emptied.stamp.compare_times(event.stamp).is_eq())
        })
    }

    /// Returns whether the table was emptied after this event, which then must not apply.
    pub(crate) fn voids(&self, event: &Moment) -> bool {
        self.emptied.is_some_and(|emptied| {
            let (source, start) = (&event.source, &emptied.source);
            let is_of_that_snapshot =
                source.is_snapshot && start.is_snapshot && source.position == start.position;
            // A change from before a snapshot's position may still have been committed after it.
            let is_earlier = match start.is_snapshot {
                true => event.was_emitted_before(&emptied),
                false => event.happened_before(&emptied),
            };
            is_earlier && !is_of_that_snapshot
        })
    }

    pub(crate) fn changes_since(&self, event: &Moment) -> ColumnChanges<'_> {
        let mut changes = ColumnChanges::default();
        for (name, column) in &self.columns {
            if column.cleared.is_some_and(|cleared| event.happened_before(&cleared)) {
                changes.cleared.push(name);
            }
            let former = column.former_names.iter().find(|(_, until)| event.happened_before(until));
            changes.renamed.extend(former.map(|(former, _)| (former.as_str(), name.as_str())));
        }
        let removed = self.removed.iter().filter(|(_, until)| event.happened_before(until));
        changes.cleared.extend(removed.map(|(name, _)| name.as_str()));
        changes
    }

    /// Returns the step that a later snapshot needs once it has ended, and notes its outcome.
    pub(crate) fn end_snapshot(&mut self, on_snapshot: Option<OnSnapshot>) -> Option<TableStep> {
        let Snapshot { start, may_be_cut_short, .. } = self.snapshots.take_due()?;
        if on_snapshot.is_some_and(|it| it.replaces(!may_be_cut_short)) {
            self.empty_at(start);
        }
        Some(TableStep::EndSnapshot { start: start.stamp, may_be_cut_short })
    }
}

/// Returns the columns that a mirror's source has dropped, given the table's positions. The table
/// keeps such a column, with null in each row that has changed since.
pub fn dropped_columns(positions: &Positions) -> Vec<String> {
    let columns = SourceTable::of_table(positions).unwrap_or_default().columns;
    columns.into_iter().filter_map(|(name, column)| column.dropped.map(|_| name)).collect()
}
