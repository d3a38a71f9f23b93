//! What weir needs of a catalog.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use weir_storage::Result;

pub(super) type Parameters = BTreeMap<String, String>;

/// A partition's value for each partition key.
pub(super) type Values = Vec<String>;

/// The location of each partition.
pub(super) type Partitions = BTreeMap<Values, String>;

pub(super) const EXTERNAL_TABLE: &str = "EXTERNAL_TABLE";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Column {
    pub(super) name: String,
    /// The type as Hive spells it.
    pub(super) hive_type: String,
}

/// The parts of a table's entry that weir sets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) database: String,
    pub(super) name: String,
    pub(super) table_type: String,
    pub(super) location: String,
    pub(super) input_format: String,
    pub(super) output_format: String,
    pub(super) serde: String,
    pub(super) serde_parameters: Parameters,
    pub(super) columns: Vec<Column>,
    pub(super) partition_keys: Vec<Column>,
    pub(super) parameters: Parameters,
}

impl Entry {
    pub(super) fn full_name(&self) -> String {
        format!("{}.{}", self.database, self.name)
    }
}

/// Whether two URLs name one folder. Catalogs and engines spell S3's scheme and local paths in several
/// ways.
pub(super) fn is_same_location(one: &str, other: &str) -> bool {
    fn parts(url: &str) -> (&str, &str) {
        let (scheme, rest) = url.split_once(":/").unwrap_or(("file", url));
        (if matches!(scheme, "s3a" | "s3n") { "s3" } else { scheme }, rest.trim_matches('/'))
    }
    parts(one) == parts(other)
}

#[async_trait]
pub(super) trait Catalog: Sync {
    /// An entry with all its fields, so that an update loses none that weir does not know.
    type Whole: Send;

    /// Reads the stored entry of this one's name.
    async fn table(&self, entry: &Entry) -> Result<Option<(Entry, Self::Whole)>>;

    /// Creates the entry and its database, unless they exist.
    async fn create_table(&self, entry: &Entry) -> Result<()>;

    async fn update_table(&self, entry: &Entry, stored: (Entry, Self::Whole)) -> Result<()>;

    /// Drops the entry if it exists, and none of its files.
    async fn drop_table(&self, entry: &Entry) -> Result<()>;

    /// Lists the registered partitions, each with whether it differs from how `entry` and `wanted`
    /// would have it.
    async fn partitions(
        &self,
        entry: &Entry,
        wanted: &Partitions,
    ) -> Result<BTreeMap<Values, bool>>;

    /// Adds those of the partitions that are missing.
    async fn add_partitions(&self, entry: &Entry, partitions: &Partitions) -> Result<()>;

    /// Gives registered partitions these locations, and the entry's columns.
    async fn update_partitions(&self, entry: &Entry, partitions: &Partitions) -> Result<()>;

    /// Drops those of the partitions that exist, and none of their files.
    async fn drop_partitions(&self, entry: &Entry, partitions: &BTreeSet<Values>) -> Result<()>;
}
