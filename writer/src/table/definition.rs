//! What a table is: its type, key, ordering, partitioning and index.

use std::fmt;

use arrow::datatypes::{DataType, Schema};
use serde::{Deserialize, Serialize};
use weir_slice::{
    DerivedColumn, Deriver, KeyBuilder, PartitionStyle, Partitioner, TimeZone, column_name, terms,
    type_name,
};
use weir_storage::{Message, Result, Term, error, fail, message};

use super::partitioning::{self, PartitionTerm};
use crate::options::Settings;
use crate::options::values::{IndexType, MergeMode, TableType};

/// The bucket count of Hudi's Flink writer.
const BUCKETS_DEFAULT: u32 = 4;

/// A delete stores a decimal ordering value at this scale.
const ORDERING_SCALE_MAX: i8 = 15;

const COLUMNS_LISTED: usize = 30;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub(crate) name: String,
    pub(crate) database: Option<String>,
    pub(crate) table_type: TableType,
    /// Empty in an append-only table.
    pub(crate) key: Vec<String>,
    /// A key of one field is spelt `name:value`.
    pub(crate) is_key_named: bool,
    pub(crate) ordering: Vec<String>,
    pub(crate) partition: Vec<String>,
    /// The partition columns that weir computes from a time.
    pub(crate) derived: Vec<DerivedColumn>,
    /// The zone of those, and of input times that state none.
    pub(crate) zone: TimeZone,
    pub(crate) style: PartitionStyle,
    /// A table with a key and no buckets has the state index.
    pub(crate) buckets: Option<u32>,
    /// Set if it has that and partitions, and a key is unique across them.
    pub(crate) is_global: bool,
    pub(crate) hashed: Vec<String>,
}

impl Definition {
    /// The table that the options ask for, with the last segment of `location` as its default name.
    pub(crate) fn for_new_table(
        settings: &Settings,
        location: &str,
        schema: &Schema,
    ) -> Result<Self> {
        let columns = |names: &Option<Vec<String>>, term: Term| {
            find_columns(schema, names.as_deref().unwrap_or_default(), term)
        };
        let key = columns(&settings.key, terms::KEY)?;
        let (partition, derived) = partitioning::for_new_table(settings, schema)?;
        let hashed = columns(&settings.hashed, terms::HASHED)?;
        let buckets = match settings.index_type {
            Some(IndexType::Bucket) => Some(settings.buckets.map_or(BUCKETS_DEFAULT, u32::from)),
            Some(IndexType::State) if settings.buckets.is_some() => {
                fail!(
                    InvalidOptions,
                    [
                        "index.type=FLINK_STATE has no buckets. Leave out one of it and ",
                        terms::BUCKETS
                    ]
                )
            }
            _ => settings.buckets.map(u32::from),
        };
        let has_state = !key.is_empty() && buckets.is_none();
        let definition = Self {
            name: table_name(settings, location),
            database: settings.database_name.clone(),
            table_type: settings.table_type.unwrap_or(TableType::CopyOnWrite),
            is_key_named: key.len() == 1 && partition.len() > 1,
            ordering: columns(&settings.ordering, terms::ORDERING)?,
            style: PartitionStyle {
                is_hive: settings.is_hive_style.unwrap_or(false),
                is_url_encoded: settings.is_url_encoded.unwrap_or(false),
                date_format: None,
            },
            buckets,
            is_global: has_state && !partition.is_empty() && settings.is_global != Some(false),
            hashed: if hashed.is_empty() || has_state { key.clone() } else { hashed },
            zone: settings.time_zone.unwrap_or_default(),
            key,
            partition,
            derived,
        };
        if !definition.is_keyed()
            && (definition.buckets.is_some() || !definition.ordering.is_empty())
        {
            fail!(
                InvalidOptions,
                [
                    terms::BUCKETS,
                    " and ",
                    terms::ORDERING,
                    " need a key. Add ",
                    terms::KEY,
                    ", or remove them for an append-only table"
                ]
            );
        }
        definition.check_agrees(settings, schema)?;
        definition.check_columns(schema)?;
        Ok(definition)
    }

    pub(crate) fn is_keyed(&self) -> bool {
        !self.key.is_empty()
    }

    pub(crate) fn has_state_index(&self) -> bool {
        self.is_keyed() && self.buckets.is_none()
    }

    /// Whether the state index holds a key once for each partition.
    pub(crate) fn scopes_keys(&self) -> bool {
        !self.is_global && !self.partition.is_empty()
    }

    /// Whether a key's row can change its partition.
    pub(crate) fn judges_moves(&self) -> bool {
        self.is_global && !self.key_tells_partition()
    }

    /// Whether all rows of a key have the same partition.
    pub(crate) fn key_tells_partition(&self) -> bool {
        let is_key = |name: &String| self.key.contains(name);
        self.partition.iter().all(|name| is_key(name) || is_key(self.source_of(name)))
    }

    fn derived_column(&self, name: &str) -> Option<&DerivedColumn> {
        self.derived.iter().find(|derived| derived.name() == name)
    }

    /// Whether weir computes this column, which the input so never lacks.
    pub(crate) fn is_derived(&self, name: &str) -> bool {
        self.derived_column(name).is_some()
    }

    /// The column of the input that gives this one its values: itself, unless it is derived.
    pub(crate) fn source_of<'a>(&'a self, name: &'a String) -> &'a String {
        self.derived_column(name).map_or(name, |derived| &derived.source)
    }

    /// The columns of the input that give these their values, each once.
    pub(crate) fn sources_of(&self, names: &[String]) -> Vec<String> {
        let mut sources = Vec::new();
        for source in names.iter().map(|name| self.source_of(name)) {
            if !sources.contains(source) {
                sources.push(source.clone());
            }
        }
        sources
    }

    /// A field among the `absent` ones without which rows cannot be placed. A delete needs none if
    /// keys are global, and may have a derived column in place of its time.
    pub(crate) fn absent_partition_field(
        &self,
        absent: &[&str],
        has_upserts: bool,
    ) -> Option<&String> {
        let is_absent = |name: &String| absent.contains(&name.as_str());
        let needed =
            self.partition.iter().filter(|name| has_upserts || !self.is_global && is_absent(name));
        needed.map(|name| self.source_of(name)).find(|source| is_absent(source))
    }

    /// The columns whose types never widen. Spark fails on the deletes in old logs once an
    /// ordering field is wider.
    pub(crate) fn fixed_columns(&self) -> Vec<String> {
        self.ordering.iter().cloned().chain(self.derived.iter().map(DerivedColumn::name)).collect()
    }

    /// The partitioning as its option gives it.
    pub(super) fn partition_terms(&self) -> Vec<String> {
        let term =
            |name: &String| self.derived_column(name).map_or(name.clone(), |it| it.to_string());
        self.partition.iter().map(term).collect()
    }

    /// The table's `write.partition.format`.
    pub(super) fn partition_format(&self) -> Option<&str> {
        self.derived.iter().find_map(DerivedColumn::pattern).or(self.style.date_format.as_deref())
    }

    /// Whether a commit rewrites the base files of the groups that it changes.
    pub(crate) fn rewrites(&self) -> bool {
        self.is_keyed() && self.table_type == TableType::CopyOnWrite
    }

    pub(crate) fn key_builder(&self, schema: &Schema) -> Result<KeyBuilder> {
        KeyBuilder::new(schema, &self.key, &self.hashed, self.is_key_named)
    }

    pub(crate) fn partitioner(&self, schema: &Schema) -> Result<Partitioner> {
        let is_nested = self.derived.iter().any(|derived| derived.pattern().is_some());
        Ok(Partitioner::new(schema, &self.partition, &self.style)?.nested(is_nested))
    }

    pub(crate) fn deriver(&self, schema: &Schema) -> Result<Deriver> {
        Deriver::new(schema, &self.derived, self.zone)
    }

    /// Fails unless the columns exist, and have types that can serve as what they are.
    pub(crate) fn check_columns(&self, schema: &Schema) -> Result<()> {
        if let Some(name) =
            self.key.iter().chain(&self.partition).find(|name| schema.index_of(name).is_err())
        {
            fail!(
                Unsupported,
                "the table's key or partition field `{name}` is no top-level column. Use Java Hudi"
            );
        }
        if let Some(name) = self.hashed.iter().find(|name| !self.key.contains(name)) {
            fail!(
                InvalidOptions,
                "hoodie.bucket.index.hash.field names `{name}`, which is not part of the key. Remove it"
            );
        }
        check_ordering(schema, &self.ordering)?;
        self.key_builder(schema)?;
        self.deriver(schema)?;
        self.partitioner(schema).map(drop)
    }

    /// Fails, naming each, if options contradict the table.
    pub(crate) fn check_agrees(&self, settings: &Settings, schema: &Schema) -> Result<()> {
        let list =
            |names: &[String]| if names.is_empty() { "none".to_owned() } else { names.join(",") };
        let columns = |given: &Option<Vec<String>>| {
            given.as_ref().map(|given| {
                list(&find_columns(schema, given, Term::Columns).unwrap_or_else(|_| given.clone()))
            })
        };
        // The stored columns, such as `at_day`, name the partitioning as well as `day(at)` does.
        let partition = settings.partition.as_ref().map(|given| {
            let term = |text: &String| {
                PartitionTerm::resolve(text, schema).map_or(text.clone(), |it| it.text())
            };
            let given: Vec<_> = given.iter().map(term).collect();
            list(&if given == self.partition { self.partition_terms() } else { given })
        });
        let text =
            |value: Option<&dyn ToString>| value.map_or("none".to_owned(), ToString::to_string);
        let mode = |has_ordering| {
            if has_ordering { "EVENT_TIME_ORDERING" } else { "COMMIT_TIME_ORDERING" }.to_owned()
        };
        let index = |has_buckets| if has_buckets { "BUCKET" } else { "FLINK_STATE" }.to_owned();
        let given_and_stored = [
            (Term::option("hoodie.table.name"), settings.table_name.clone(), self.name.clone()),
            (
                Term::option("hoodie.database.name"),
                settings.database_name.clone(),
                text(self.database.as_ref().map(|it| it as _)),
            ),
            (
                terms::TABLE_TYPE,
                settings.table_type.map(|it| it.name().to_owned()),
                self.table_type.name().to_owned(),
            ),
            (terms::KEY, columns(&settings.key), list(&self.key)),
            (terms::ORDERING, columns(&settings.ordering), list(&self.ordering)),
            (terms::PARTITION, partition, list(&self.partition_terms())),
            (terms::TIME_ZONE, settings.time_zone.map(String::from), self.zone.to_string()),
            (
                terms::BUCKETS,
                settings.buckets.map(|it| it.to_string()),
                text(self.buckets.as_ref().map(|it| it as _)),
            ),
            (
                Term::option("index.type"),
                settings
                    .index_type
                    .filter(|it| self.is_keyed() || *it == IndexType::Bucket)
                    .map(|it| index(it == IndexType::Bucket)),
                if self.is_keyed() { index(self.buckets.is_some()) } else { text(None) },
            ),
            (
                Term::option("index.global.enabled"),
                settings
                    .is_global
                    .filter(|_| self.has_state_index() && !self.partition.is_empty())
                    .map(|it| it.to_string()),
                self.is_global.to_string(),
            ),
            (
                Term::option("hoodie.bucket.index.hash.field"),
                columns(&settings.hashed),
                list(&self.hashed),
            ),
            (
                Term::option("hoodie.write.record.merge.mode"),
                settings.merge_mode.map(|it| mode(it == MergeMode::EventTime)),
                mode(!self.ordering.is_empty()),
            ),
            (
                Term::option("hoodie.datasource.write.hive_style_partitioning"),
                settings.is_hive_style.map(|it| it.to_string()),
                self.style.is_hive.to_string(),
            ),
            (
                Term::option("hoodie.datasource.write.partitionpath.urlencode"),
                settings.is_url_encoded.map(|it| it.to_string()),
                self.style.is_url_encoded.to_string(),
            ),
            (
                Term::option("write.partition.format"),
                settings.partition_format.clone(),
                self.partition_format().unwrap_or("none").to_owned(),
            ),
        ];
        let faults = given_and_stored.into_iter().filter_map(|(option, given, stored)| {
            let given = given.filter(|given| *given != stored)?;
            Some(message![
                option,
                " is {given}, but the table has {stored}. Leave it out, or write to a new \
                 table"
            ])
        });
        match faults.collect::<Vec<_>>() {
            faults if faults.is_empty() => Ok(()),
            faults => Err(error!(InvalidOptions, [Message::lines(faults)])),
        }
    }
}

impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.table_type.name())?;
        match self.buckets {
            Some(buckets) => write!(f, ", key {}, {buckets} bucket(s)", self.key.join(","))?,
            None if self.is_keyed() => {
                let scope = if self.scopes_keys() { " within each partition" } else { "" };
                write!(f, ", key {}{scope}, state index", self.key.join(","))?
            }
            None => write!(f, ", append-only")?,
        }
        let terms = self.partition_terms();
        for (label, names) in [("ordered by", &self.ordering), ("partitioned by", &terms)] {
            if !names.is_empty() {
                write!(f, ", {label} {}", names.join(","))?;
            }
        }
        if let Some(format) = self.partition_format() {
            write!(f, " as {format}")?;
        }
        if self.zone.is_utc() { Ok(()) } else { write!(f, ", time zone {}", self.zone) }
    }
}

pub(crate) fn table_name(settings: &Settings, location: &str) -> String {
    settings
        .table_name
        .clone()
        .unwrap_or_else(|| location.rsplit('/').next().unwrap_or_default().to_owned())
}

/// Fails unless rows, and deletes in a log, can be ordered by these columns.
pub(crate) fn check_ordering(schema: &Schema, ordering: &[String]) -> Result<()> {
    use DataType::*;
    for name in ordering {
        match schema.field_with_name(name).map(|field| field.data_type()) {
            Ok(Boolean | Int32 | Int64 | Float32 | Float64 | Utf8 | Date32 | Timestamp(..)) => {}
            Ok(Decimal128(_, scale)) if *scale <= ORDERING_SCALE_MAX => {}
            Ok(other) => fail!(
                InvalidOptions,
                "`{name}` has type {}, which rows cannot be ordered by. Choose a number with up to \
                 {ORDERING_SCALE_MAX} decimals, a date, a timestamp or a string",
                type_name(other)
            ),
            Err(_) => fail!(
                Unsupported,
                "the table's ordering field `{name}` is no top-level column. Use Java Hudi"
            ),
        }
    }
    Ok(())
}

/// The stored names of columns that `option` gives in either spelling and any letter case.
pub(crate) fn find_columns(
    schema: &Schema,
    names: &[String],
    option: impl Into<Message>,
) -> Result<Vec<String>> {
    let option = option.into();
    let stored = || schema.fields().iter().map(|field| field.name());
    let mut found = Vec::new();
    for name in names {
        let wanted = column_name(name);
        let Some(column) = stored().find(|stored| stored.eq_ignore_ascii_case(&wanted)) else {
            let mut known: Vec<_> = stored().map(String::as_str).collect();
            if known.len() > COLUMNS_LISTED {
                known.sort_by_key(|known| strsim::damerau_levenshtein(known, &wanted));
                known.splice(COLUMNS_LISTED.., ["..."]);
            }
            fail!(
                InvalidOptions,
                [
                    &option,
                    format!(
                        " names `{name}`, which is no column. The columns are {}",
                        known.join(", ")
                    )
                ]
            );
        };
        if found.contains(column) {
            fail!(InvalidOptions, [&option, " names `{name}` twice. Remove one"]);
        }
        found.push(column.clone());
    }
    Ok(found)
}
