//! What a table that mirrors Debezium's events needs beside their columns.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::datatypes::Schema;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weir_writer::internal::Preview;
use weir_writer::{Positions, column_name};

use crate::input::{DecimalMode, Mirror, Order, POSITION, Unit};

const STORED: &str = "debezium";
const VERSION: u32 = 2;

pub(super) type Units = BTreeMap<String, Unit>;

#[derive(Clone, clap::Args)]
pub(super) struct MirrorFlags {
    /// The connector's decimal.handling.mode, for events without a schema. The table remembers it
    /// [default: a value that can be read both ways stops the run]
    #[arg(long, value_enum, value_name = "MODE", ignore_case = true)]
    decimal_handling: Option<DecimalMode>,

    /// The source sends whole old rows, so a zero or an empty string in one is its true value
    #[arg(long)]
    whole_old_rows: bool,

    /// The table's key is unique and never changes, although the messages have another
    #[arg(long)]
    trust_key: bool,

    /// Apply events over the stored rows, although those may come from later events
    #[arg(long)]
    pub(super) events_win: bool,

    /// Store `__deleted` of flattened rows as a column, and delete no row for it
    #[arg(long)]
    pub(super) soft_deletes: bool,
}

/// What the table remembers of how its events are written.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Stored {
    v: u32,
    /// Only the dead letters of format 1 still need it.
    #[serde(alias = "epoch")]
    format_1_epoch: u16,
    units: Units,
    #[serde(default)]
    decimals: Option<DecimalMode>,
}

impl Stored {
    /// Version 1 calls the epoch `epoch`, and has no `decimals`.
    fn of_table(positions: &Positions) -> Result<Self> {
        let Some(value) = positions.get(STORED) else {
            return Ok(Self { v: VERSION, ..Self::default() });
        };
        let stored = serde_json::from_str::<Self>(value).ok();
        stored.filter(|it| (1..=VERSION).contains(&it.v)).with_context(|| {
            format!("the table's position `{STORED}` is damaged, or from a later weir")
        })
    }
}

impl MirrorFlags {
    /// A flag that is given and only applies to Debezium's envelopes, if any is.
    pub(super) fn any(&self) -> Option<&'static str> {
        (self.decimal_handling.map(|_| "--decimal-handling"))
            .or(self.trust_key.then_some("--trust-key"))
            .or(self.events_win.then_some("--events-win"))
    }

    /// How events become rows. What later runs must know of that is added to `notes`. With
    /// `is_new_log`, the input takes the place of one that was read, and its events win over those.
    pub(super) fn mirror(
        &self,
        table: &Preview,
        units: &Units,
        (stored, notes): (&Positions, &mut Positions),
        is_new_log: bool,
    ) -> Result<Mirror> {
        let before = Stored::of_table(stored)?;
        let now = Stored {
            v: VERSION,
            format_1_epoch: before.format_1_epoch,
            units: before.units.clone().into_iter().chain(units.clone()).collect(),
            decimals: self.decimal_handling.or(before.decimals),
        };
        if now != before {
            notes.insert(STORED.to_owned(), serde_json::to_string(&now)?);
        }
        let stores_stamps = table.schema().fields().find(POSITION).is_some();
        let mut order = (stores_stamps || table.ordering().is_empty())
            .then(|| Order::of_table(stored, table.positions().is_some()))
            .transpose()?;
        if let Some(order) = order.as_mut().filter(|_| is_new_log && stores_stamps) {
            order.begin_epoch();
            notes.extend([order.position()]);
        }
        Ok(Mirror {
            key: table.key().to_vec(),
            partition: table.partition().to_vec(),
            ordering: table.ordering().to_vec(),
            is_global: table.is_global(),
            order: order.map(|order| Arc::new(Mutex::new(order))),
            stores_stamps,
            events_win: self.events_win || table.overwrites(),
            format_1_epoch: now.format_1_epoch,
            decimals: now.decimals,
            accepts_untyped: false,
            trusts_key: self.trust_key,
            units: now.units,
            has_whole_rows: self.whole_old_rows,
        })
    }
}

/// The table's Avro schema for the source's, and the units in which events without one count time.
///
/// Every column can be null, as when a large value is missing. Hudi has no time of day, which is
/// stored as text. A schema that is no record is left for the sink to refuse.
pub(super) fn table_schema(source: &str, has_position: bool) -> (String, Units) {
    let (mut schema, mut units) =
        (serde_json::from_str::<Value>(source).unwrap_or_default(), Units::new());
    let Some(fields) = schema.get_mut("fields").and_then(Value::as_array_mut) else {
        return (source.to_owned(), units);
    };
    if has_position && !fields.iter().any(|field| field["name"] == POSITION) {
        fields.push(json!({"name": POSITION, "type": "string"}));
    }
    for field in fields.iter_mut().filter_map(Value::as_object_mut) {
        let given = field.remove("type").unwrap_or_default();
        let mut branches = given.as_array().cloned().unwrap_or_else(|| vec![given]);
        branches.retain(|branch| branch != "null");
        for branch in &mut branches {
            let logical =
                branch["logicalType"].as_str().unwrap_or_default().trim_start_matches("local-");
            let Ok(unit) = serde_json::from_value::<Unit>(logical.into()) else { continue };
            let name = field.get("name").and_then(Value::as_str).unwrap_or_default();
            units.insert(column_name(name).into_owned(), unit);
            match unit {
                Unit::TimestampNanos => {
                    *branch = json!({"type": "long", "logicalType": "timestamp-micros"})
                }
                _ if !unit.is_timestamp() => *branch = json!("string"),
                _ => {}
            }
        }
        branches.insert(0, json!("null"));
        field.extend([("type".to_owned(), branches.into()), ("default".to_owned(), Value::Null)]);
    }
    (schema.to_string(), units)
}

/// Events that are read as plain JSON make a table of envelopes.
pub(super) fn warn_of_envelopes(inferred: &Schema) {
    let has_all = |names: &[&str]| names.iter().all(|name| inferred.fields().find(name).is_some());
    if has_all(&["op", "after", "source"]) || has_all(&["schema", "payload"]) {
        tracing::warn!(
            "the records look like Debezium's events. To mirror their rows, pass --format \
             debezium-json; if they are flattened, have the connector send them without schemas"
        );
    }
}
