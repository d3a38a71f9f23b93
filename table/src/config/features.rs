//! Refuses a table with a feature that weir would misread or leave stale.

use weir_storage::{Message, Result, Storage, Term, fail, message};
use weir_timeline::{FileSystemView, Properties};

use super::properties::{table_type, unused_ordering};
use crate::options::TableType;
use crate::terms;

pub(crate) const USE_JAVA: &str = "Use Java Hudi, or copy the rows to a new table";

/// The kind of use that a feature prevents. Each kind requires all the earlier ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    ReadBaseFiles,
    MergeLogs,
    Write,
}

struct Feature {
    prevents: Use,
    name: &'static str,
    /// A property key, or a prefix of keys if it ends in a dot.
    key: &'static str,
    /// The values under which the table does not have the feature.
    harmless: &'static [&'static str],
    remedy: fn() -> Message,
}

const fn feature(
    prevents: Use,
    name: &'static str,
    key: &'static str,
    harmless: &'static [&'static str],
) -> Feature {
    Feature { prevents, name, key, harmless, remedy: || USE_JAVA.into() }
}

const METADATA_TABLE: Feature = Feature {
    remedy: || {
        message![
            "Run ",
            Term::Adopt,
            ", which removes it, and give every Java writer hoodie.metadata.enable=false"
        ]
    },
    ..feature(Use::Write, "a metadata table", "hoodie.table.metadata.partitions", &[])
};

const FEATURES: &[Feature] = &[
    feature(
        Use::ReadBaseFiles,
        "base files other than Parquet",
        "hoodie.table.base.file.format",
        &["PARQUET"],
    ),
    feature(Use::ReadBaseFiles, "bootstrapped files", "hoodie.bootstrap.base.path", &[]),
    feature(
        Use::ReadBaseFiles,
        "files without their partition columns",
        "hoodie.datasource.write.drop.partition.columns",
        &["false"],
    ),
    feature(
        Use::MergeLogs,
        "a custom merger",
        Properties::MERGE_MODE,
        &["EVENT_TIME_ORDERING", "COMMIT_TIME_ORDERING"],
    ),
    feature(Use::MergeLogs, "a custom merge rule", "hoodie.record.merge.property.", &[]),
    feature(Use::MergeLogs, "a partial update mode", "hoodie.table.partial.update.mode", &["NONE"]),
    feature(Use::MergeLogs, "empty meta columns", "hoodie.populate.meta.fields", &["true"]),
    METADATA_TABLE,
    Feature { key: "hoodie.table.metadata.partitions.inflight", ..METADATA_TABLE },
    feature(Use::Write, "change data capture (CDC)", "hoodie.table.cdc.enabled", &["false"]),
    feature(Use::Write, "consistent hashing", "hoodie.index.bucket.engine", &["SIMPLE"]),
    feature(
        Use::Write,
        "dates split into folders",
        "hoodie.datasource.write.slash.separated.date.partitioning",
        &["false"],
    ),
    feature(
        Use::Write,
        "timestamps spelt as text in keys",
        "hoodie.datasource.write.keygenerator.consistent.logical.timestamp.enabled",
        &["false"],
    ),
];

/// What a caller is about to do with a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It only reads.
    Read,
    /// It writes rows, or runs services.
    Write,
}

/// Fails if the table has a feature that weir does not support for this kind of `access`.
pub fn check_features(
    storage: &Storage,
    properties: &Properties,
    view: &FileSystemView,
    access: Access,
) -> Result<()> {
    let wanted = match (access, table_type(properties)) {
        (Access::Write, _) => Use::Write,
        (Access::Read, TableType::MergeOnRead) => Use::MergeLogs,
        (Access::Read, TableType::CopyOnWrite) => Use::ReadBaseFiles,
    };
    let (table, verb) =
        (storage.location(), if wanted == Use::Write { "maintain" } else { "read" });
    for feature in FEATURES.iter().filter(|feature| feature.prevents <= wanted) {
        let is_its_key = |key: &&str| {
            *key == feature.key || feature.key.ends_with('.') && key.starts_with(feature.key)
        };
        for key in properties.keys().filter(is_its_key) {
            let is_harmless = |value: &&str| {
                feature.harmless.iter().any(|harmless| harmless.eq_ignore_ascii_case(value))
            };
            if let Some(value) = properties.get(key).filter(|value| !is_harmless(value)) {
                let Feature { name, remedy, .. } = feature;
                fail!(
                    Unsupported,
                    ["{table} has {name} ({key}={value}), which weir does not {verb}. ", remedy()]
                );
            }
        }
    }
    if let Some(field) = unused_ordering(properties).filter(|_| access == Access::Write) {
        fail!(
            Unsupported,
            [
                "{table} has the precombine field `{field}`, and a payload class under which the later \
                 row wins, so Hudi's releases pick different rows. Run ",
                Term::Adopt,
                " with ",
                terms::ORDERING,
                " {field} to let the greater value win, or with the option \
                 hoodie.write.record.merge.mode=COMMIT_TIME_ORDERING to let the later row win"
            ]
        );
    }
    if view.has_column_ids() {
        fail!(
            Unsupported,
            "{table} uses schema on read, whose renamed columns weir does not {verb}. {USE_JAVA}"
        );
    }
    Ok(())
}
