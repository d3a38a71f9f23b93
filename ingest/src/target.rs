//! The table that records are parsed for, whose schema evolves as they are read.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use arrow::datatypes::{Field, Fields, Schema};
use parking_lot::Mutex;
use weir_table::type_name;
use weir_table::{TimeZone, widen};

use crate::cdc::mirror::{MirrorState, POSITION};
use crate::config::debezium::DebeziumConfig;
use crate::config::kafka::KafkaColumn;
use crate::limits::COLUMNS_MAX;
use crate::names;
use crate::names::Names;
use crate::names::quoted;
use crate::record::record_error::RecordError;
use crate::retype::{self, RetypeRules, TypeOrigins};
use crate::unpacker::Unpacker;

/// What a run's options and its table say about parsing.
#[derive(Clone, Default)]
pub(crate) struct Rules {
    /// The table's location, for the commands that messages name.
    pub(crate) location: String,
    /// The time zone for timestamps that have no offset.
    pub(crate) zone: TimeZone,
    pub(crate) evolves: bool,
    pub(crate) deletes_all: bool,
    pub(crate) key: Vec<String>,
    pub(crate) partition: Vec<String>,
    pub(crate) ordering: Vec<String>,
    /// Whether keys are global, so that the table can find a key's old partition by itself.
    pub(crate) is_global: bool,
    /// The partition columns that weir derives from others.
    pub(crate) derived: Vec<String>,
    pub(crate) origins: TypeOrigins,
    pub(crate) rewrites_to_widen: bool,
    pub(crate) debezium: DebeziumConfig,
    pub(crate) mirror: MirrorState,
    pub(crate) unpacker: Arc<Unpacker>,
}

impl Rules {
    /// Returns whether a row whose `__deleted` is true deletes its key.
    pub(crate) fn deletes_flattened(&self) -> bool {
        !self.key.is_empty() && !self.debezium.soft_deletes
    }

    /// Returns whether this column holds a message's key, headers or place.
    pub(crate) fn is_part_of_message(&self, column: &str) -> bool {
        KafkaColumn::ALL.into_iter().any(|it| self.unpacker.transforms().name_of(it) == column)
    }

    /// Returns whether weir fills this column, and not the source.
    pub(crate) fn fills_itself(&self, column: &str) -> bool {
        column == POSITION
            || names::is_reserved(column)
            || self.is_part_of_message(column)
            || self.derived.iter().any(|it| it == column)
    }
}

impl RetypeRules for Rules {
    fn origins(&self) -> &TypeOrigins {
        &self.origins
    }

    fn rewrites_to_widen(&self) -> bool {
        self.rewrites_to_widen
    }

    fn defines(&self, column: &str) -> bool {
        [&self.key, &self.ordering, &self.partition].into_iter().flatten().any(|it| it == column)
    }
}

pub(crate) struct Target {
    pub(crate) rules: Rules,
    fields: Mutex<Fields>,
    announced: Mutex<HashSet<String>>,
}

impl Target {
    pub(crate) fn new(table: &Schema, rules: Rules) -> Self {
        // The sink checks required columns, since a delete may omit almost everything but its key.
        let fields = table.fields().iter().filter(|field| !names::is_meta(field.name()));
        let fields = fields.map(|field| field.as_ref().clone().with_nullable(true)).collect();
        Self { rules, fields: Mutex::new(fields), announced: Mutex::default() }
    }

    pub(crate) fn fields(&self) -> Fields {
        self.fields.lock().clone()
    }

    /// Sets the columns for later records, because the table is altered to have them.
    pub(crate) fn replace_fields(&self, fields: Fields) {
        *self.fields.lock() = fields;
    }

    /// Widens the columns for later records to include `given`, if the schema may evolve. The sink
    /// rejects what cannot be added. `gets_fractions` says which whole numbers become doubles.
    pub(crate) fn evolve_schema(&self, given: &Fields, gets_fractions: impl Fn(&Field) -> bool) {
        if !self.rules.evolves {
            return;
        }
        let mut fields = self.fields.lock();
        if let Ok(Some(wider)) = widen(&fields, given, &[]) {
            *fields = wider.fields;
        }
        for (name, to) in retype::wanted(&fields, given, &self.rules, gets_fractions) {
            *fields = retype::applied(&fields, &name, &to);
        }
    }

    /// Widens the columns for records that have a schema with these `columns`. Fails if it has bytes where
    /// the table has text, or the reverse, since bytes come as hex and would be taken for text.
    pub(crate) fn take_declared(&self, columns: &Fields) -> Result<(), RecordError> {
        check_bytes(&DataType::Struct(self.fields()), &DataType::Struct(columns.clone()))?;
        self.evolve_schema(columns, |_| false);
        Ok(())
    }

    /// Logs once for each new field that it is null so far, and will be added with its first value.
    pub(crate) fn announce(&self, only_null: Vec<String>) {
        for name in only_null {
            let mut announced = self.announced.lock();
            if announced.len() < COLUMNS_MAX && announced.insert(name.clone()) {
                let name = quoted(&name);
                tracing::info!(
                    "the new field {name} is null so far. It is added with its first value, \
                     which tells its type"
                );
            }
        }
    }
}

fn check_bytes(stored: &DataType, given: &DataType) -> Result<(), RecordError> {
    use DataType::{Binary, List, Map, Struct, Utf8};
    match (stored, given) {
        (Struct(stored), Struct(given)) => {
            let mut names = Names::of(stored);
            given.iter().try_for_each(|field| match names.find(field.name(), 0) {
                Some(index) => check_bytes(stored[index].data_type(), field.data_type())
                    .map_err(|fault| fault.within(field.name())),
                None => Ok(()),
            })
        }
        (List(stored) | Map(stored, _), List(given) | Map(given, _)) => {
            check_bytes(stored.data_type(), given.data_type())
        }
        (Utf8, Binary) | (Binary, Utf8) => Err(RecordError::new(format!(
            "a schema here or in the next messages makes it {}, but the table has {}. Write to a new table.",
            type_name(given),
            type_name(stored)
        ))
        .fatal()),
        _ => Ok(()),
    }
}
