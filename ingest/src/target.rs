//! The table that records are parsed for, whose columns grow with them.

use std::collections::HashSet;

use arrow::datatypes::{Fields, Schema};
use parking_lot::Mutex;
use weir_table::{TimeZone, widen};

use crate::cdc::mirror::MirrorState;
use crate::config::debezium::DebeziumConfig;
use crate::limits::COLUMNS_MAX;
use crate::names;
use crate::names::quoted;

/// What a run's options and its table say about parsing.
#[derive(Clone, Default)]
pub(crate) struct Rules {
    /// The zone of times that state none.
    pub(crate) zone: TimeZone,
    pub(crate) evolves: bool,
    pub(crate) deletes_all: bool,
    pub(crate) key: Vec<String>,
    pub(crate) partition: Vec<String>,
    pub(crate) ordering: Vec<String>,
    /// The table finds a key's old partition by itself.
    pub(crate) is_global: bool,
    pub(crate) debezium: DebeziumConfig,
    pub(crate) mirror: MirrorState,
}

impl Rules {
    /// Whether a row whose `__deleted` is true deletes its key.
    pub(crate) fn deletes_flattened(&self) -> bool {
        !self.key.is_empty() && !self.debezium.soft_deletes
    }
}

pub(crate) struct Target {
    pub(crate) rules: Rules,
    fields: Mutex<Fields>,
    announced: Mutex<HashSet<String>>,
}

impl Target {
    pub(crate) fn new(table: &Schema, rules: Rules) -> Self {
        // Whether a column may be null is for the sink to say: a delete needs little but its key.
        let fields = table.fields().iter().filter(|field| !names::is_meta(field.name()));
        let fields = fields.map(|field| field.as_ref().clone().with_nullable(true)).collect();
        Self { rules, fields: Mutex::new(fields), announced: Mutex::default() }
    }

    pub(crate) fn fields(&self) -> Fields {
        self.fields.lock().clone()
    }

    /// Has later records parsed into what `given` adds too. What cannot be added, the sink refuses.
    pub(crate) fn evolve_schema(&self, given: &Fields) {
        let mut fields = self.fields.lock();
        if let Ok(Some(wider)) = widen(&fields, given, &[])
            && self.rules.evolves
        {
            *fields = wider.fields;
        }
    }

    /// Says once of each new field that it waits for a value.
    pub(crate) fn announce(&self, only_null: Vec<String>) {
        for name in only_null {
            let mut announced = self.announced.lock();
            if announced.len() < COLUMNS_MAX && announced.insert(name.clone()) {
                let name = quoted(&name);
                tracing::info!(
                    "the new field {name} is null so far. It is added with its first value, which tells its type"
                );
            }
        }
    }
}
