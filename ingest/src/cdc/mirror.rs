//! What a table that mirrors a database remembers of its change events.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weir_writer::{DryRun, Positions};

use crate::cdc::order::EventOrder;
use crate::config::debezium::DecimalMode;
use crate::stored;

const STORED: &str = "debezium";
const VERSION: u32 = 2;

/// The column that holds the stamp of a row's event, by which a mirror is ordered.
pub(crate) const POSITION: &str = "_source_position";

pub(crate) type Units = BTreeMap<String, Unit>;

/// What a number counts, since 1970 or since midnight. Tables store these names.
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

/// How the table's events are written, which events without a schema do not tell.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Encodings {
    v: u32,
    /// The epoch that the table had in format 1. Only the dead letters of that time still need it.
    #[serde(alias = "epoch")]
    pub(crate) format_1_epoch: u16,
    /// What the numbers of each column of times count.
    pub(crate) units: Units,
    #[serde(default)]
    pub(crate) decimals: Option<DecimalMode>,
}

#[derive(Clone, Default)]
pub(crate) struct MirrorState {
    pub(crate) encodings: Encodings,
    /// Set unless a field of the source's orders the rows.
    pub(crate) order: Option<Arc<Mutex<EventOrder>>>,
    /// The table has a column for the events' stamps.
    pub(crate) stores_stamps: bool,
}

impl MirrorState {
    /// The state in the `stored` positions, with the `units` and `decimals` that this run was told.
    /// Also returns the positions by which later runs will know those.
    pub(crate) fn load(
        table: &DryRun,
        stored: &Positions,
        units: &Units,
        decimals: Option<DecimalMode>,
    ) -> Result<(Self, Positions)> {
        let before =
            Encodings { v: VERSION, ..stored::get(stored, STORED, VERSION)?.unwrap_or_default() };
        let mut encodings = Encodings { decimals: decimals.or(before.decimals), ..before.clone() };
        encodings.units.extend(units.clone());
        let mut updates = Positions::new();
        if encodings != before {
            updates.insert(STORED.to_owned(), serde_json::to_string(&encodings)?);
        }
        let stores_stamps = table.schema().fields().find(POSITION).is_some();
        let order = (stores_stamps || table.ordering().is_empty())
            .then(|| EventOrder::of_table(stored, table.positions().is_some()))
            .transpose()?;
        let order = order.map(|order| Arc::new(Mutex::new(order)));
        Ok((Self { encodings, order, stores_stamps }, updates))
    }

    /// Has the coming events win over all earlier ones, and returns the position that says so.
    pub(crate) fn begin_epoch(&self) -> Option<(String, String)> {
        let mut order = self.order.as_ref().filter(|_| self.stores_stamps)?.lock();
        order.begin_epoch();
        Some(order.position())
    }

    /// Whether every stored row has an ordering value that an older event loses to.
    pub(crate) fn protects_all_rows(&self) -> bool {
        self.order.as_ref().is_none_or(|it| self.stores_stamps && !it.lock().has_earlier_epochs())
    }
}
