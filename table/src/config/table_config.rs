//! A table's configuration: its type, key, ordering, partitioning and index.

use std::fmt;

use arrow::datatypes::{DataType, Fields, Schema};
use serde::{Deserialize, Serialize};
use weir_storage::{Message, Result, Term, error, fail, message};
use weir_timeline::TableVersion;

use super::columns::{check_new_columns, check_ordering, find_columns};
use super::partitioning::{self, PartitionTerm};
use crate::keys::text::ValueStyle;
use crate::options::{IndexType, MergeMode, Settings, TableType};
use crate::{
    DerivedColumn, Deriver, KeyBuilder, PartitionStyle, Partitioner, TimeZone, terms, type_name,
};

/// The bucket count of Hudi's Flink writer.
const BUCKETS_DEFAULT: u32 = 4;

/// A table's configuration, which all parts of weir share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableConfig {
    /// Its name.
    pub name: String,
    /// The database that it belongs to.
    pub database: Option<String>,
    /// Its table version.
    pub version: TableVersion,
    /// COW or MOR.
    pub table_type: TableType,
    /// The key fields. There are none in an append-only table.
    pub key: Vec<String>,
    /// Whether a single-field key is formatted as `name:value`.
    pub is_key_named: bool,
    /// Whose spelling the values in its keys have.
    pub key_style: ValueStyle,
    /// The fields that decide between two rows of a key.
    pub ordering: Vec<String>,
    /// The columns whose values name the folders.
    pub partition: Vec<String>,
    /// The partition columns that weir computes from a time.
    pub derived: Vec<DerivedColumn>,
    /// The time zone of the derived columns, and of input times that state none.
    pub zone: TimeZone,
    /// How partition values are formatted in folder names.
    pub style: PartitionStyle,
    /// The number of buckets. A keyed table without buckets uses the state index.
    pub buckets: Option<u32>,
    /// Whether the table is partitioned, uses the state index, and has keys that are unique across
    /// partitions.
    pub is_global: bool,
    /// The key fields that pick the bucket.
    pub hashed: Vec<String>,
}

impl TableConfig {
    /// The table that the options ask for, with the last segment of `location` as its default name.
    pub fn for_new_table(settings: &Settings, location: &str, schema: &Schema) -> Result<Self> {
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
        let version = settings.table_version.unwrap_or_default();
        if version == TableVersion::Eight {
            fail!(InvalidOptions, [terms::TABLE_VERSION, " of a new table is 6 or 9"]);
        }
        check_new_columns(version, &Fields::empty(), schema.fields())?;
        let config = Self {
            version,
            name: table_name(settings, location),
            database: settings.database_name.clone(),
            table_type: settings.table_type.unwrap_or(TableType::CopyOnWrite),
            is_key_named: key.len() == 1 && partition.len() > 1 && version.parses_keys_alike(),
            key_style: ValueStyle::default(),
            ordering: columns(&settings.ordering, terms::ORDERING)?,
            style: PartitionStyle {
                is_hive: settings.is_hive_style.unwrap_or(false),
                is_url_encoded: settings.is_url_encoded.unwrap_or(false),
                ..PartitionStyle::default()
            },
            buckets,
            is_global: has_state && !partition.is_empty() && settings.is_global != Some(false),
            hashed: if hashed.is_empty() || has_state { key.clone() } else { hashed },
            zone: settings.time_zone.unwrap_or_default(),
            key,
            partition,
            derived,
        };
        if !config.is_keyed() && (config.buckets.is_some() || !config.ordering.is_empty()) {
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
        config.check_agrees(settings, schema)?;
        config.check_columns(schema)?;
        Ok(config)
    }

    /// Whether it has a key.
    pub fn is_keyed(&self) -> bool {
        !self.key.is_empty()
    }

    /// Whether a key finds its file group through the state index.
    pub fn has_state_index(&self) -> bool {
        self.is_keyed() && self.buckets.is_none()
    }

    /// Whether it is MOR.
    pub fn has_logs(&self) -> bool {
        self.table_type == TableType::MergeOnRead
    }

    /// The ordering fields that a read needs to merge logs. A COW table needs none, since its base
    /// files have one row for each key.
    pub fn log_ordering(&self) -> &[String] {
        if self.has_logs() { &self.ordering } else { &[] }
    }

    /// Whether a row that moves to another partition needs an explicit delete in its old one.
    pub fn needs_retractions(&self) -> bool {
        self.is_keyed() && !self.key_determines_partition() && !self.is_global
    }

    /// Whether keys in the state index are unique only within a partition.
    pub fn scopes_keys(&self) -> bool {
        !self.is_global && !self.partition.is_empty()
    }

    /// Whether the index has to handle keys that move between partitions.
    pub fn keys_can_move(&self) -> bool {
        self.is_global && !self.key_determines_partition()
    }

    /// Whether the key determines the partition.
    pub fn key_determines_partition(&self) -> bool {
        let is_key = |name: &String| self.key.contains(name);
        self.partition.iter().all(|name| is_key(name) || is_key(self.source_of(name)))
    }

    fn derived_column(&self, name: &str) -> Option<&DerivedColumn> {
        self.derived.iter().find(|derived| derived.name() == name)
    }

    /// Whether weir derives this column, so that the input need not have it.
    pub fn is_derived(&self, name: &str) -> bool {
        self.derived_column(name).is_some()
    }

    /// The input column that this column is derived from, or the column itself if it is not
    /// derived.
    pub fn source_of<'a>(&'a self, name: &'a String) -> &'a String {
        self.derived_column(name).map_or(name, |derived| &derived.source)
    }

    /// The distinct [source columns](Self::source_of) of these columns.
    pub fn sources_of(&self, names: &[String]) -> Vec<String> {
        let mut sources = Vec::new();
        for source in names.iter().map(|name| self.source_of(name)) {
            if !sources.contains(source) {
                sources.push(source.clone());
            }
        }
        sources
    }

    /// Returns a field in `absent` that is needed to find a row's partition. A delete needs no such
    /// field if keys are global, and may give a derived column in place of its source.
    pub fn absent_partition_field(&self, absent: &[&str], has_upserts: bool) -> Option<&String> {
        let is_absent = |name: &String| absent.contains(&name.as_str());
        let needed =
            self.partition.iter().filter(|name| has_upserts || !self.is_global && is_absent(name));
        needed.map(|name| self.source_of(name)).find(|source| is_absent(source))
    }

    /// The columns whose types never widen. Spark fails on the deletes in old logs once an
    /// ordering field is wider.
    pub fn fixed_columns(&self) -> Vec<String> {
        self.ordering.iter().cloned().chain(self.derived.iter().map(DerivedColumn::name)).collect()
    }

    /// The partition terms, in the form that the option takes.
    pub(super) fn partition_terms(&self) -> Vec<String> {
        let term =
            |name: &String| self.derived_column(name).map_or(name.clone(), |it| it.to_string());
        self.partition.iter().map(term).collect()
    }

    /// The table's `write.partition.format`.
    pub(super) fn partition_format(&self) -> Option<&str> {
        self.derived.iter().find_map(DerivedColumn::pattern).or(self
            .style
            .time
            .as_ref()
            .map(|it| &*it.pattern))
    }

    /// Whether a commit rewrites the base files of the groups that it changes.
    pub fn rewrites(&self) -> bool {
        self.is_keyed() && self.table_type == TableType::CopyOnWrite
    }

    /// Creates the builder of record keys for rows with this schema.
    pub fn key_builder(&self, schema: &Schema) -> Result<KeyBuilder> {
        KeyBuilder::new(
            schema,
            &self.key,
            self.buckets.map(|_| &self.hashed[..]),
            self.is_key_named,
        )
        .map(|builder| builder.spelt_as(self.key_style, self.version))
    }

    /// Creates the builder of partition paths for rows with this schema.
    pub fn partitioner(&self, schema: &Schema) -> Result<Partitioner> {
        let is_nested = self.derived.iter().any(|derived| derived.pattern().is_some());
        Ok(Partitioner::new(schema, &self.partition, &self.style)?.nested(is_nested))
    }

    /// Creates the [`Deriver`] for rows with this schema.
    pub fn deriver(&self, schema: &Schema) -> Result<Deriver> {
        Deriver::new(schema, &self.derived, self.zone)
    }

    /// Fails unless the key, partition and ordering columns exist and have suitable types.
    pub fn check_columns(&self, schema: &Schema) -> Result<()> {
        if let Some(name) =
            self.key.iter().chain(&self.partition).find(|name| schema.index_of(name).is_err())
        {
            fail!(
                Unsupported,
                "the table's key or partition field `{name}` is not a top-level column. Use Java Hudi"
            );
        }
        if let Some(name) = self.hashed.iter().find(|name| !self.key.contains(name)) {
            fail!(
                InvalidOptions,
                "hoodie.bucket.index.hash.field names `{name}`, which is not part of the key. Remove it"
            );
        }
        if self.ordering.len() > 1 && !self.version.has_several_ordering_fields() {
            fail!(
                InvalidOptions,
                [
                    terms::ORDERING,
                    format!(
                        " can have only one field in table version {}. Choose one",
                        self.version
                    )
                ]
            );
        }
        check_ordering(schema, &self.ordering)?;
        self.key_builder(schema)?;
        self.deriver(schema)?;
        self.partitioner(schema).map(drop)
    }

    /// Fails if any options contradict the table, and lists all of them.
    pub fn check_agrees(&self, settings: &Settings, schema: &Schema) -> Result<()> {
        let list =
            |names: &[String]| if names.is_empty() { "none".to_owned() } else { names.join(",") };
        let columns = |given: &Option<Vec<String>>| {
            given.as_ref().map(|given| {
                list(&find_columns(schema, given, Term::Columns).unwrap_or_else(|_| given.clone()))
            })
        };
        // The option may name a derived column by its stored name, `at_day`, as well as by
        // `day(at)`.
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
            (
                terms::TABLE_VERSION,
                settings.table_version.map(|it| it.to_string()),
                self.version.to_string(),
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
            (crate::terms::HASHED, columns(&settings.hashed), list(&self.hashed)),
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
            let remedy = if option == terms::KEY || option == terms::BUCKETS {
                message!["change the table with ", Term::Alter]
            } else {
                message!["write to a new table"]
            };
            Some(message![
                option,
                " is {given}, but the table has {stored}. Leave it out, or ",
                remedy
            ])
        });
        match faults.collect::<Vec<_>>() {
            faults if faults.is_empty() => Ok(()),
            faults => Err(error!(InvalidOptions, [Message::lines(faults)])),
        }
    }
}

impl fmt::Display for TableConfig {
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
        if self.version != TableVersion::default() {
            write!(f, ", table version {}", self.version)?;
        }
        if self.zone.is_utc() { Ok(()) } else { write!(f, ", time zone {}", self.zone) }
    }
}

/// The name that the options give a new table, or else the last segment of its location.
pub fn table_name(settings: &Settings, location: &str) -> String {
    settings
        .table_name
        .clone()
        .unwrap_or_else(|| location.rsplit('/').next().unwrap_or_default().to_owned())
}

impl TableConfig {
    /// Whether a number column can get a wider type while the stored files stay.
    pub fn widens_in_place(&self) -> bool {
        !self.has_logs() || self.version.widens_logged_numbers()
    }

    /// Fails if a sink cannot go from the `old` columns to the `new` ones.
    pub fn check_evolution(&self, old: &Fields, new: &Fields) -> Result<()> {
        let mut pairs = old.iter().zip(new).filter(|_| !self.widens_in_place());
        let is_widened = |old: &DataType, new: &DataType| old != new && old.is_numeric();
        if let Some((old, new)) =
            pairs.find(|(old, new)| is_widened(old.data_type(), new.data_type()))
        {
            fail!(
                InvalidInput,
                [
                    format!(
                        "`{}` would be widened to {}, and Hudi 0.x could then not read the table's logs. Give it that type with ",
                        old.name(),
                        type_name(new.data_type())
                    ),
                    Term::Alter
                ]
            );
        }
        check_new_columns(self.version, old, new)
    }
}
