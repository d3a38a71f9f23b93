//! Reads which files a completed clean has deleted.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use weir_storage::Result;

use crate::avro::from_avro;
use crate::data_file::name_of;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CleanMetadata {
    partition_metadata: BTreeMap<String, CleanedPartition>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CleanedPartition {
    success_delete_files: Vec<String>,
}

/// The names of the deleted files, by partition.
pub(super) fn deleted_files(file: &str, content: &[u8]) -> Result<Vec<(String, BTreeSet<String>)>> {
    let partitions = from_avro::<CleanMetadata>(file, content)?.partition_metadata.into_iter();
    let names = |it: CleanedPartition| {
        it.success_delete_files.iter().map(|path| name_of(path).to_owned()).collect()
    };
    Ok(partitions.map(|(partition, cleaned)| (partition, names(cleaned))).collect())
}
