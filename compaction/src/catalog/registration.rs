//! Works out the entries and the partitions that a table should have in its catalog.

use std::collections::BTreeSet;

use arrow::datatypes::{DataType, FieldRef};
use weir_storage::{Result, Term, fail};
use weir_table::{
    Access, DEFAULT_PARTITION, PartitionStyle, StoredTable, has_plain_generator, partition_value,
};
use weir_timeline::{CatalogAddress, MetaClient, SyncSettings};
use xxhash_rust::xxh3::xxh3_64;

use super::client::{
    Column, EXTERNAL_TABLE, Entry, Parameters, Partitions, Values, is_same_location,
};
use super::types::{hive_column, spark_struct};
use crate::iceberg::EMPTY_FOLDER;

const BASE_FILES_FORMAT: &str = "org.apache.hudi.hadoop.HoodieParquetInputFormat";
const MERGING_FORMAT: &str = "org.apache.hudi.hadoop.realtime.HoodieParquetRealtimeInputFormat";
const SPARK_SCHEMA: &str = "spark.sql.sources.schema";
/// A metastore's parameter holds at most this many characters.
const PARAMETER_CHARS_MAX: usize = 4000;
const TABLE_TYPE: &str = "table_type";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Registration {
    pub(super) address: CatalogAddress,
    /// The entries for Hudi's readers. The first has the table's own name.
    pub(super) entries: Vec<Entry>,
    /// The entry for Iceberg's readers, without the location of its metadata.
    pub(super) iceberg: Option<Entry>,
    /// The folders of the partitions, relative to the table.
    pub(super) folders: BTreeSet<String>,
    /// The partition columns and the style of their folders, unless a folder's whole name is its value.
    parsed_by: Option<(Vec<String>, PartitionStyle)>,
}

impl Registration {
    /// Returns `None` if the table has no catalog, or no columns yet.
    pub(super) fn of(client: &MetaClient, settings: &SyncSettings) -> Result<Option<Self>> {
        let (storage, properties) = (client.storage(), client.properties());
        let table = StoredTable::new(storage, properties, client.view(), Access::Read)?;
        let Some((StoredTable { config, schema }, address)) = table.zip(settings.catalog()) else {
            return Ok(None);
        };
        let is_glue = *address == CatalogAddress::Glue;
        let location = match storage.url().strip_prefix("s3a://") {
            Some(rest) if is_glue => format!("s3://{rest}"),
            _ => storage.url(),
        };
        let fields = schema.fields_with_meta();
        let mut keys: Vec<_> =
            config.partition.iter().filter_map(|name| Some(fields.find(name)?.1)).collect();
        // A folder has a timestamp as a number or in a pattern, neither of which an engine can parse.
        let is_parsed = has_plain_generator(properties)
            && !keys.iter().any(|key| matches!(key.data_type(), DataType::Timestamp(..)));
        let partition_keys = match keys.first() {
            Some(first) if !is_parsed => {
                let name = format!("{}_partition", hive_column(first).name);
                keys.clear();
                vec![Column { name, hive_type: "string".to_owned() }]
            }
            _ => keys.iter().map(|key| hive_column(key)).collect(),
        };
        let columns: Vec<_> = fields.iter().filter(|field| !keys.contains(field)).collect();

        let mut parameters = spark_parameters(&columns, &keys);
        // With this on, Athena would look for a metadata table.
        parameters.extend(is_glue.then(|| pair("hudi.metadata-listing-enabled", "FALSE")));
        let name = settings.table.clone().unwrap_or_else(|| catalog_name(&config.name));
        let database = config.database.as_deref().map_or("default".to_owned(), catalog_name);
        let common = Entry {
            database: settings.database.clone().unwrap_or(database),
            table_type: EXTERNAL_TABLE.to_owned(),
            location: location.clone(),
            ..Entry::default()
        };
        let entry = |suffix: &str, input_format: &str| Entry {
            name: format!("{name}{suffix}"),
            input_format: input_format.to_owned(),
            output_format: "org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat"
                .to_owned(),
            serde: "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe".to_owned(),
            serde_parameters: Parameters::from([
                pair("serialization.format", 1),
                pair("path", &location),
                pair("hoodie.query.as.ro.table", suffix == "_ro"),
            ]),
            columns: columns.iter().map(|column| hive_column(column)).collect(),
            partition_keys: partition_keys.clone(),
            parameters: parameters.clone(),
            ..common.clone()
        };
        let entries = match config.has_logs() {
            true => vec![
                entry("", MERGING_FORMAT),
                entry("_ro", BASE_FILES_FORMAT),
                entry("_rt", MERGING_FORMAT),
            ],
            false => vec![entry("", BASE_FILES_FORMAT)],
        };
        let iceberg = settings.has_iceberg().then(|| Entry {
            name: format!("{name}_iceberg"),
            location: format!("{location}{EMPTY_FOLDER}"),
            input_format: "org.apache.hadoop.mapred.FileInputFormat".to_owned(),
            output_format: "org.apache.hadoop.mapred.FileOutputFormat".to_owned(),
            serde: "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe".to_owned(),
            columns: fields.iter().map(hive_column).collect(),
            parameters: [pair("EXTERNAL", "TRUE"), pair(TABLE_TYPE, "ICEBERG")].into(),
            ..common.clone()
        });
        let folders =
            client.view().partitions().filter(|_| !partition_keys.is_empty()).cloned().collect();
        let parsed_by = is_parsed.then_some((config.partition, config.style));
        Ok(Some(Self { address: address.clone(), entries, iceberg, folders, parsed_by }))
    }

    /// The entry and its catalog, in words.
    pub(super) fn target(&self) -> String {
        format!("{} in {}", self.entries[0].full_name(), self.address)
    }

    /// The catalog, and the database and the name of each entry.
    pub(super) fn names(&self) -> (CatalogAddress, Vec<(String, String)>) {
        let entries = self.entries.iter().chain(&self.iceberg);
        (self.address.clone(), entries.map(|it| (it.database.clone(), it.name.clone())).collect())
    }

    /// Whether a stored entry, of whatever name, is for this table's folder.
    pub(super) fn owns(&self, stored: &Entry) -> bool {
        is_same_location(stored.location.trim_end_matches(EMPTY_FOLDER), &self.entries[0].location)
    }

    /// A hash of all that is registered, by which another process can tell whether that is current.
    pub(super) fn fingerprint(&self) -> u64 {
        xxh3_64(format!("{self:?}").as_bytes())
    }

    pub(super) fn partitions<'a>(
        &self,
        folders: impl IntoIterator<Item = &'a String>,
    ) -> Partitions {
        let location = &self.entries[0].location;
        folders
            .into_iter()
            .map(|folder| (self.values(folder), format!("{location}/{folder}")))
            .collect()
    }

    /// Engines show a value as it is registered, so it must not keep the folder's escapes.
    fn values(&self, folder: &str) -> Values {
        let Some((columns, style)) = &self.parsed_by else { return vec![folder.to_owned()] };
        let value = |at| {
            partition_value(folder, columns, at, style).unwrap_or(DEFAULT_PARTITION.to_owned())
        };
        (0..columns.len()).map(value).collect()
    }
}

/// Returns the `wanted` entry with other people's parameters from the `stored` one. Fails if that is
/// not this table's.
pub(super) fn merged(wanted: &Entry, stored: &Entry, address: &CatalogAddress) -> Result<Entry> {
    let is_iceberg = |it: &Entry| {
        it.parameters.get(TABLE_TYPE).is_some_and(|it| it.eq_ignore_ascii_case("iceberg"))
    };
    let fault = match &stored.location {
        place if place.is_empty() => Some("is a view, or has no location".to_owned()),
        place if !is_same_location(place, &wanted.location) => {
            Some(format!("points at {place}, and not at {}", wanted.location))
        }
        _ => (is_iceberg(stored) != is_iceberg(wanted))
            .then(|| "is of another table format".to_owned()),
    };
    if let Some(fault) = fault {
        let name = wanted.full_name();
        fail!(
            Conflict,
            [
                "{name} in {address} {fault}, so weir leaves it alone. Choose another name with ",
                Term::CatalogTable
            ]
        );
    }
    let mut entry = stored.clone();
    entry.parameters.retain(|key, _| !key.starts_with(SPARK_SCHEMA));
    entry.parameters.extend(wanted.parameters.clone());
    entry.serde_parameters.extend(wanted.serde_parameters.clone());
    let Entry { location, parameters, serde_parameters, .. } = entry;
    Ok(Entry { location, parameters, serde_parameters, ..wanted.clone() })
}

pub(super) fn pair(key: impl Into<String>, value: impl ToString) -> (String, String) {
    (key.into(), value.to_string())
}

fn catalog_name(name: &str) -> String {
    name.to_ascii_lowercase().replace(|it: char| !it.is_ascii_alphanumeric(), "_")
}

/// The parameters by which Spark knows a table for one of Hudi's.
fn spark_parameters(columns: &[&FieldRef], keys: &[&FieldRef]) -> Parameters {
    // Without `EXTERNAL`, a metastore makes the table managed, and dropping it deletes its files.
    let mut parameters =
        Parameters::from([pair("EXTERNAL", "TRUE"), pair("spark.sql.sources.provider", "hudi")]);
    let schema: Vec<_> =
        spark_struct(columns.iter().chain(keys).copied()).to_string().chars().collect();
    let pieces: Vec<String> = schema.chunks(PARAMETER_CHARS_MAX).map(String::from_iter).collect();
    let names = keys.iter().map(|key| key.name().clone()).collect();
    for (count, item, texts) in [("numParts", "part", pieces), ("numPartCols", "partCol", names)] {
        parameters.extend(
            (!texts.is_empty()).then(|| pair(format!("{SPARK_SCHEMA}.{count}"), texts.len())),
        );
        parameters.extend(
            texts
                .iter()
                .enumerate()
                .map(|(at, text)| pair(format!("{SPARK_SCHEMA}.{item}.{at}"), text)),
        );
    }
    parameters
}
