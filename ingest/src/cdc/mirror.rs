//! The state that a mirror, which is a table filled from change events, keeps between runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weir_writer::{DryRun, Positions};

use crate::cdc::delivery::Deliveries;
use crate::cdc::order::EventOrder;
use crate::cdc::source_table::SourceTable;
use crate::column_ids::ColumnIds;
use crate::config::debezium::DecimalMode;
use crate::stored;

pub(crate) const STORED: &str = "debezium";
const VERSION: u32 = 2;

/// The column by which a mirror is ordered. It holds the stamp of each row's event.
pub(crate) const POSITION: &str = "_source_position";

pub(crate) type Units = BTreeMap<String, Unit>;

/// The unit of a timestamp (counted from 1970) or a time of day (counted from midnight). Tables
/// store these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Unit {
    TimestampMillis,
    TimestampMicros,
    TimestampNanos,
    TimeMillis,
    TimeMicros,
    TimeNanos,
}

impl Unit {
    pub(crate) fn is_timestamp(self) -> bool {
        matches!(self, Self::TimestampMillis | Self::TimestampMicros | Self::TimestampNanos)
    }

    pub(crate) fn nanos(self) -> i128 {
        match self {
            Self::TimestampMillis | Self::TimeMillis => 1_000_000,
            Self::TimestampMicros | Self::TimeMicros => 1000,
            Self::TimestampNanos | Self::TimeNanos => 1,
        }
    }
}

/// How the connector encodes values, which is needed to decode events that have no schema.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Encodings {
    v: u32,
    /// The epoch that the table had in stored format 1. Only dead letters in that format still need
    /// it.
    #[serde(alias = "epoch")]
    pub(crate) format_1_epoch: u16,
    /// The unit of each timestamp or time column, and of each nested timestamp by its path with dots.
    pub(crate) units: Units,
    #[serde(default)]
    pub(crate) decimals: Option<DecimalMode>,
    #[serde(default)]
    ids: ColumnIds,
}

impl Encodings {
    /// Adds this run's `units` to the stored ones, whose columns may have been renamed since.
    fn add_units(&mut self, units: &Units, table: &DryRun) {
        if self.units.is_empty() && units.is_empty() {
            return;
        }
        let before = self.ids.update(table);
        let new_name = before.names_in(&self.ids);
        let renamed = |(path, unit): (&String, &Unit)| {
            let (column, rest) = path.split_at(path.find('.').unwrap_or(path.len()));
            Some((new_name(column)? + rest, *unit))
        };
        self.units = self.units.iter().filter_map(renamed).chain(units.clone()).collect();
    }
}

/// The state that changes with every event.
#[derive(Clone, Default)]
pub(crate) struct StreamState {
    pub(crate) order: EventOrder,
    pub(crate) deliveries: Deliveries,
}

/// Its clones share their state, since the inputs of a run continue one another.
#[derive(Clone, Default)]
pub(crate) struct MirrorState {
    pub(crate) encodings: Encodings,
    pub(crate) stream: Arc<Mutex<StreamState>>,
    source_table: Arc<Mutex<Arc<SourceTable>>>,
    /// Whether the table has a column for the events' stamps.
    pub(crate) stores_stamps: bool,
    /// Whether the table is ordered by one of the source's own fields.
    pub(crate) is_ordered_by_field: bool,
    /// Whether the table had any commit when the run began.
    pub(crate) had_commits: bool,
    /// The columns that the user has added since a migration stopped the last run, each with the one
    /// value that they gave all rows, as text.
    pub(crate) filled: BTreeMap<String, Option<String>>,
}

impl MirrorState {
    /// Loads the state from the `stored` positions, and applies this run's `units` and `decimals`.
    /// Also returns the positions to commit, so that later runs remember those settings.
    pub(crate) fn load(
        table: &DryRun,
        stored: &Positions,
        units: &Units,
        decimals: Option<DecimalMode>,
        now: SystemTime,
    ) -> Result<(Self, Positions)> {
        let before =
            Encodings { v: VERSION, ..stored::get(stored, STORED, VERSION)?.unwrap_or_default() };
        let mut encodings = Encodings { decimals: decimals.or(before.decimals), ..before.clone() };
        encodings.add_units(units, table);
        let mut updates = Positions::new();
        if encodings != before {
            updates.insert(STORED.to_owned(), serde_json::to_string(&encodings)?);
        }
        let stores_stamps = table.schema().fields().find(POSITION).is_some();
        let had_commits = table.positions().is_some();
        let stream = StreamState {
            order: EventOrder::of_table(stored, had_commits, now)?,
            // An overwrite keeps none of the rows that earlier events have made.
            deliveries: match table.overwrites() {
                true => Deliveries::default(),
                false => Deliveries::of_table(stored)?,
            },
        };
        let mut source_table = SourceTable::of_table(stored)?;
        if source_table.note_table_key(table.key(), stream.deliveries.latest()) {
            updates.extend([source_table.position()]);
        }
        let state = Self {
            encodings,
            stream: Arc::new(Mutex::new(stream)),
            source_table: Arc::new(Mutex::new(Arc::new(source_table))),
            stores_stamps,
            is_ordered_by_field: !stores_stamps && !table.ordering().is_empty(),
            had_commits,
            filled: BTreeMap::new(),
        };
        Ok((state, updates))
    }

    pub(crate) fn source_table(&self) -> Arc<SourceTable> {
        self.source_table.lock().clone()
    }

    /// Makes the parsers use this state from now on.
    pub(crate) fn publish(&self, source_table: &SourceTable) {
        *self.source_table.lock() = Arc::new(source_table.clone());
    }

    /// Notes that the input may skip some events, and returns the position to commit.
    pub(crate) fn note_gap(&self) -> (String, String) {
        let deliveries = &mut self.stream.lock().deliveries;
        deliveries.note_gap();
        deliveries.position()
    }

    /// Starts a new epoch, whose events win over all earlier ones, and returns the position to
    /// commit. Returns `None` if the table stores no stamps.
    pub(crate) fn begin_epoch(&self) -> Option<(String, String)> {
        let order = &mut self.stores_stamps.then(|| self.stream.lock())?.order;
        order.begin_epoch();
        Some(order.position())
    }

    /// Returns whether every stored row has an ordering value that protects it from older events.
    pub(crate) fn protects_all_rows(&self) -> bool {
        self.is_ordered_by_field
            || self.stores_stamps && !self.stream.lock().order.has_earlier_epochs()
    }
}
