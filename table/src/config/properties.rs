//! A table's configuration, to and from `hoodie.properties`.

use arrow::datatypes::Schema;
use weir_storage::{Result, Term, error, fail};
use weir_timeline::Properties;

use super::partitioning::split_call;
use super::table_config::TableConfig;
use super::time_generator;
use crate::keys::text::ValueStyle;
use crate::keys::time_folders::TimeFolders;
use crate::options::{MergeMode, Settings, TableType};
use crate::{DerivedColumn, PartitionStyle, TableSchema, TimePart, TimeZone, terms};

pub(crate) const KEY: &str = "hoodie.table.recordkey.fields";
const PARTITION: &str = "hoodie.table.partition.fields";
const ORDERING_TWINS: [&str; 2] =
    [Properties::PRECOMBINE, "hoodie.datasource.write.precombine.field"];
const HIVE_STYLE: &str = "hoodie.datasource.write.hive_style_partitioning";
const URL_ENCODE: &str = "hoodie.datasource.write.partitionpath.urlencode";
const WRITE_PARTITION: &str = "hoodie.datasource.write.partitionpath.field";
const INDEX: &str = "hoodie.index.type";
const BUCKETS: &str = "hoodie.bucket.index.num.buckets";
const HASHED: &str = "hoodie.bucket.index.hash.field";

// The keys from here on are weir's own. Java Hudi ignores and preserves them.
const KEY_IS_NAMED: &str = "weir.key.named";
/// The terms of the partitioning, in a table that has derived columns.
const PARTITION_BY: &str = "weir.partition.by";
const PARTITION_FORMAT: &str = "weir.partition.format";
const TIME_ZONE: &str = "weir.time.zone";
/// These are `flink` in an adopted table whose keys or folders have [`ValueStyle::Flink`].
const KEY_STYLE: &str = "weir.key.style";
const FOLDER_STYLE: &str = "weir.folder.style";

impl TableConfig {
    /// Stores write options for Spark, which reads them from the properties. A Spark job without
    /// options then places keys as weir does, and builds no metadata table.
    fn record_writers_options(&self, properties: &mut Properties) {
        properties.set("hoodie.metadata.enable", false);
        properties.set("hoodie.clean.failed.writes.policy", "LAZY");
        self.record_index(properties);
    }

    /// Stores the options without which Spark's writes would store a key twice, or upgrade the table.
    pub fn record_index(&self, properties: &mut Properties) {
        properties.pin_version();
        if self.is_keyed() {
            properties.set("hoodie.spark.sql.insert.into.operation", "upsert");
            properties.set("hoodie.datasource.write.recordkey.field", self.key.join(","));
            properties.set(INDEX, if self.is_global { "GLOBAL_SIMPLE" } else { "SIMPLE" });
        }
        if let Some(buckets) = self.buckets {
            properties.set(INDEX, "BUCKET");
            properties.set(BUCKETS, buckets);
            properties.set(HASHED, self.hashed.join(","));
        }
    }

    /// Adds the settings that Java Hudi does not record to the properties of a table that it
    /// created.
    pub fn record(&self, properties: &mut Properties) {
        self.record_writers_options(properties);
        self.record_spelling(properties);
    }

    /// Stores how the table's keys and folders are spelt, where that is not as in a new table.
    pub(crate) fn record_spelling(&self, properties: &mut Properties) {
        if self.key.len() == 1 && may_name_key(properties) {
            properties.set(KEY_IS_NAMED, self.is_key_named);
        }
        for (key, style) in [(KEY_STYLE, self.key_style), (FOLDER_STYLE, self.style.values)] {
            if style == ValueStyle::Flink {
                properties.set(key, "flink");
            }
        }
        self.style.time.iter().for_each(|time| time_generator::record(time, properties));
    }

    /// The properties of a new table.
    pub fn to_properties(&self, schema: &TableSchema) -> Properties {
        let mut properties =
            Properties::new_table(&self.name, self.database.as_deref(), self.version);
        properties.set(Properties::TYPE, self.table_type.name());
        properties.set(Properties::CREATE_SCHEMA, schema.avro());
        properties.set(Properties::MERGE_MODE, self.merge_mode());
        properties.set(HIVE_STYLE, self.style.is_hive);
        properties.set(URL_ENCODE, self.style.is_url_encoded);
        properties.set("hoodie.datasource.write.drop.partition.columns", false);
        self.record_writers_options(&mut properties);
        for (key, names) in
            [(KEY, &self.key), (Properties::ORDERING, &self.ordering), (PARTITION, &self.partition)]
        {
            if !names.is_empty() {
                properties.set(key, names.join(","));
            }
        }

        properties.set(Properties::GENERATOR, plain_generator(&self.key, &self.partition));
        self.record_key_name(&mut properties);
        if !self.derived.is_empty() {
            properties.set(PARTITION_BY, self.partition_terms().join(","));
        }
        if let Some(format) = self.partition_format() {
            properties.set(PARTITION_FORMAT, format);
        }
        if !self.zone.is_utc() {
            properties.set(TIME_ZONE, self.zone);
        }
        properties
    }

    /// Changes the `properties` of a table that had the configuration `old` to this one.
    pub(super) fn record_changes(&self, old: &Self, properties: &mut Properties) {
        if self == old {
            return;
        }
        // Java Hudi records some columns twice.
        let twins = [
            (&old.key, &self.key, KEY, &[][..]),
            (&old.ordering, &self.ordering, Properties::ORDERING, &ORDERING_TWINS[..]),
            (&old.partition, &self.partition, PARTITION, &[WRITE_PARTITION][..]),
        ];
        for (_, names, key, twins) in twins.into_iter().filter(|it| it.0 != it.1) {
            let stored = twins.iter().filter(|twin| properties.get(twin).is_some());
            for key in stored.chain([&key]).collect::<Vec<_>>() {
                properties.set(key, names.join(","));
            }
        }
        if !old.is_keyed() && self.is_keyed() {
            properties.set(Properties::MERGE_MODE, self.merge_mode());
        }
        if old.key.len() != self.key.len() {
            properties.set(Properties::GENERATOR, plain_generator(&self.key, &self.partition));
            properties.remove(Properties::GENERATOR_CLASS);
            properties.remove(KEY_IS_NAMED);
            self.record_key_name(properties);
        }
        if !self.derived.is_empty() {
            properties.set(PARTITION_BY, self.partition_terms().join(","));
        }
        if old.buckets.is_none() && self.buckets.is_some() {
            properties.remove_upsert_guard();
        }
        self.record_index(properties);
    }

    /// Stores that a single key field has no name, if the key generator would suggest that it has.
    fn record_key_name(&self, properties: &mut Properties) {
        if self.key.len() == 1 && !self.is_key_named && may_name_key(properties) {
            properties.set(KEY_IS_NAMED, false);
        }
    }

    fn merge_mode(&self) -> &'static str {
        if self.ordering.is_empty() { "COMMIT_TIME_ORDERING" } else { "EVENT_TIME_ORDERING" }
    }

    /// Reads the configuration of a table that any engine created. It is enough to read and merge
    /// rows. Writing needs [`Self::for_writing`], which adds the buckets and the derived columns.
    pub fn for_reading(properties: &Properties) -> Self {
        let (key, partition) = (properties.list(KEY), partition(properties));
        let generator = generator(properties).unwrap_or(plain_generator(&key, &partition));
        Self {
            name: properties.get("hoodie.table.name").unwrap_or_default().to_owned(),
            database: properties.get("hoodie.database.name").map(str::to_owned),
            version: properties.version(),
            table_type: table_type(properties),
            is_key_named: key.len() == 1
                && generator.starts_with("COMPLEX")
                && properties.get(KEY_IS_NAMED) != Some("false"),
            key_style: key_style(properties),
            is_global: !key.is_empty() && is_global(properties),
            ordering: ordering(properties),
            style: style(properties),
            hashed: Vec::new(),
            derived: Vec::new(),
            zone: TimeZone::default(),
            buckets: None,
            key,
            partition,
        }
    }

    /// Reads the configuration of an existing table, and fails if weir cannot place rows as the
    /// table's other writers do. `buckets` and `hashed` are fallbacks for a table from Java Hudi
    /// that does not record them.
    pub fn for_writing(
        properties: &Properties,
        schema: &Schema,
        buckets: Option<u32>,
        hashed: &[String],
    ) -> Result<Self> {
        let config = Self::for_reading(properties);
        let Self { key, partition, .. } = &config;
        let generator = generator(properties).unwrap_or(plain_generator(key, partition));
        let time = match generator.trim_end_matches("_AVRO") {
            "SIMPLE" | "COMPLEX" | "NON_PARTITION" => None,
            "CUSTOM" | "TIMESTAMP" => {
                time_generator::stored(properties, schema, &time_columns(properties))?
            }
            _ => fail!(
                Unsupported,
                "the table's key generator, {generator}, is not one that weir supports. Use Java Hudi"
            ),
        };
        let stored_buckets =
            properties.get(BUCKETS).and_then(|count| count.parse().ok()).filter(|count| *count > 0);
        let index = properties.get(INDEX).map(str::to_ascii_uppercase);
        let buckets = match (index.as_deref(), stored_buckets.or(buckets)) {
            _ if key.is_empty() => None,
            (Some("SIMPLE" | "GLOBAL_SIMPLE"), _) => None,
            (None | Some("BUCKET"), Some(buckets)) => Some(buckets),
            _ => fail!(
                Unsupported,
                [
                    "the table has a key, and records no index that weir maintains. Run ",
                    Term::Adopt,
                    " on it first, with ",
                    terms::BUCKETS,
                    " N if it was written with the bucket index"
                ]
            ),
        };
        let hashed = [properties.list(HASHED), hashed.to_vec(), key.clone()]
            .into_iter()
            .find(|names| !names.is_empty());
        Ok(Self {
            ordering: if key.is_empty() { Vec::new() } else { ordering(properties) },
            style: PartitionStyle { time, ..style(properties) },
            hashed: hashed.filter(|_| !key.is_empty()).unwrap_or_default(),
            derived: derived_columns(properties)?,
            zone: time_zone(properties)?,
            buckets,
            ..config
        })
    }
}

/// The partition columns that weir computes.
fn derived_columns(properties: &Properties) -> Result<Vec<DerivedColumn>> {
    let (terms, columns) = (properties.list(PARTITION_BY), properties.list(PARTITION));
    let derived = |(term, column): (&String, &String)| {
        let (source, part) = match (properties.get(PARTITION_FORMAT), split_call(term)) {
            (Some(pattern), _) => (term.as_str(), Some(TimePart::Formatted(pattern.to_owned()))),
            (None, Some((function, source))) => (source, TimePart::of_function(function)),
            (None, None) => (term.as_str(), None),
        };
        let derived = part.map(|part| DerivedColumn { source: source.to_owned(), part });
        derived.filter(|derived| derived.name() == *column).ok_or_else(|| {
            error!(
                Unsupported,
                "the table derives its column `{column}` as `{term}`, which this weir does not \
                 know. Use the weir that made the table"
            )
        })
    };
    terms.iter().zip(&columns).filter(|(term, column)| term != column).map(derived).collect()
}

pub(crate) fn time_zone(properties: &Properties) -> Result<TimeZone> {
    properties.get(TIME_ZONE).unwrap_or("UTC").parse().map_err(|cause| {
        error!(
            Unsupported,
            "cannot use the table's {TIME_ZONE}: {cause} that this weir knows. Upgrade weir"
        )
    })
}

/// Like [`TableConfig::fixed_columns`], for use before the table's schema is known.
pub fn fixed_columns(properties: &Properties) -> Result<Vec<String>> {
    let derived = derived_columns(properties)?;
    Ok(ordering(properties).into_iter().chain(derived.iter().map(DerivedColumn::name)).collect())
}

/// Whether the table is partitioned and a key is unique across its partitions.
fn is_global(properties: &Properties) -> bool {
    let is_global = |index: &str| index.eq_ignore_ascii_case("GLOBAL_SIMPLE");
    properties.get(INDEX).is_some_and(is_global) && properties.get(PARTITION).is_some()
}

/// The index that the table records for its writers.
pub fn recorded_index(properties: &Properties) -> Option<&str> {
    properties.get(INDEX)
}

/// Records the index for the table's writers.
pub fn set_recorded_index(properties: &mut Properties, index: &str) {
    properties.set(INDEX, index);
}

pub(crate) fn table_type(properties: &Properties) -> TableType {
    if properties.get(Properties::TYPE) == Some("MERGE_ON_READ") {
        TableType::MergeOnRead
    } else {
        TableType::CopyOnWrite
    }
}

/// The fields that decide between two rows of a key.
pub(crate) fn ordering(properties: &Properties) -> Vec<String> {
    match properties.get(Properties::MERGE_MODE) {
        Some("COMMIT_TIME_ORDERING") => Vec::new(),
        _ if properties.get(Properties::ORDERING).is_some() => {
            properties.list(Properties::ORDERING)
        }
        _ => properties.list(Properties::PRECOMBINE),
    }
}

fn plain_generator(key: &[String], partition: &[String]) -> &'static str {
    match (key.len(), partition.len()) {
        (_, 0) => "NON_PARTITION",
        (0 | 1, 1) => "SIMPLE",
        _ => "COMPLEX",
    }
}

/// The type of the table's key generator. A stored class overrides the stored type, and an unknown
/// class is returned unchanged.
fn generator(properties: &Properties) -> Option<&str> {
    let Some(class) = properties.get(Properties::GENERATOR_CLASS) else {
        return properties.get(Properties::GENERATOR);
    };
    let name = class
        .strip_prefix("org.apache.hudi.keygen.")
        .and_then(|name| name.strip_suffix("KeyGenerator"));
    Some(match name.map(|name| name.trim_end_matches("Avro")) {
        Some("Simple") => "SIMPLE",
        Some("Complex") => "COMPLEX",
        Some("Nonpartitioned") => "NON_PARTITION",
        Some("TimestampBased") => "TIMESTAMP",
        Some("Custom") => "CUSTOM",
        _ => class,
    })
}

/// Whether the table's key generator uses the values of its key and partition fields as they are.
pub fn has_plain_generator(properties: &Properties) -> bool {
    let is_plain =
        |it: &str| matches!(it.trim_end_matches("_AVRO"), "SIMPLE" | "COMPLEX" | "NON_PARTITION");
    generator(properties).is_none_or(is_plain) && style(properties).values == ValueStyle::Spark
}

/// The partition columns that the key generator formats as times, as far as the properties tell.
fn time_columns(properties: &Properties) -> Vec<String> {
    let typed = [properties.list(PARTITION), properties.list(WRITE_PARTITION)].concat();
    let is_time = |name: &String| {
        generator(properties).is_some_and(|it| it.starts_with("TIMESTAMP"))
            || typed.iter().any(|it| it.eq_ignore_ascii_case(&format!("{name}:TIMESTAMP")))
    };
    partition(properties).into_iter().filter(is_time).collect()
}

/// The ways in which the key generator may name the table's folders, the likeliest first.
pub(crate) fn possible_time_folders(
    properties: &Properties,
    schema: &Schema,
    settings: &Settings,
) -> Result<Vec<Option<TimeFolders>>> {
    let mut columns = time_columns(properties);
    let mut possible = Vec::from_iter(columns.is_empty().then_some(None));
    // Hudi 0.x does not store which of the custom generator's fields is a time.
    if columns.is_empty() && generator(properties).is_some_and(|it| it.starts_with("CUSTOM")) {
        columns = partition(properties);
    }
    for column in &columns {
        possible.extend(
            time_generator::possible(properties, schema, column, settings)?.into_iter().map(Some),
        );
    }
    Ok(possible)
}

/// The ordering field of a table that says that the later row wins, if Hudi's readers then differ on
/// which row does.
pub(super) fn unused_ordering(properties: &Properties) -> Option<&str> {
    let is_in_doubt = !properties.version().has_merge_modes()
        && properties.get(Properties::MERGE_MODE) == Some("COMMIT_TIME_ORDERING")
        && properties.get(KEY).is_some();
    properties.get(Properties::ORDERING).filter(|_| is_in_doubt)
}

/// Stores what the `settings` of an adoption choose where the properties leave it open.
pub fn record_choices(properties: &mut Properties, settings: &Settings) {
    if unused_ordering(properties).is_some() && settings.ordering.is_some() {
        properties.set(Properties::MERGE_MODE, "EVENT_TIME_ORDERING");
    } else if unused_ordering(properties).is_some()
        && settings.merge_mode == Some(MergeMode::CommitTime)
    {
        ORDERING_TWINS
            .into_iter()
            .chain([Properties::ORDERING])
            .for_each(|key| properties.remove(key));
    }
    if let Some(zone) =
        settings.time_zone.filter(|it| !it.is_utc() && properties.get(TIME_ZONE).is_none())
    {
        properties.set(TIME_ZONE, zone);
    }
}

fn value_style(properties: &Properties, key: &str) -> ValueStyle {
    if properties.get(key) == Some("flink") { ValueStyle::Flink } else { ValueStyle::Spark }
}

/// Whose spelling the values in the table's keys have.
pub(crate) fn key_style(properties: &Properties) -> ValueStyle {
    value_style(properties, KEY_STYLE)
}

/// Whether the table's key generator may format a single-field key as `name:value`.
pub(crate) fn may_name_key(properties: &Properties) -> bool {
    generator(properties).is_some_and(|generator| generator.starts_with("COMPLEX"))
}

/// The partition fields, or none if the folder names hold a formatted time rather than the fields'
/// values.
pub(crate) fn plain_partition(properties: &Properties) -> Vec<String> {
    let splits_dates =
        properties.is_on("hoodie.datasource.write.slash.separated.date.partitioning");
    if splits_dates
        || time_generator::is_configured(properties)
        || style(properties).values != ValueStyle::Spark
    {
        return Vec::new();
    }
    partition(properties)
}

/// The partition fields, without the `:TYPE` that Java may add to each.
fn partition(properties: &Properties) -> Vec<String> {
    let typed = properties.list(PARTITION);
    typed.iter().filter_map(|field| field.split(':').next()).map(str::to_owned).collect()
}

/// How partition values are formatted in folder names.
pub(crate) fn style(properties: &Properties) -> PartitionStyle {
    let (is_hive, is_url_encoded) = (properties.is_on(HIVE_STYLE), properties.is_on(URL_ENCODE));
    PartitionStyle {
        is_hive,
        is_url_encoded,
        values: value_style(properties, FOLDER_STYLE),
        time: None,
    }
}
