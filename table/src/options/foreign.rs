//! Hudi's options that weir does not implement. A name that ends in `*` stands for a family.

use weir_storage::{Message, Term, message};

/// How such an option is handled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Treatment {
    /// Ignoring it changes no row, so it is a warning.
    Warn,
    /// Ignoring it could change the data or its safety, so it is an error.
    Refuse,
}

pub(super) struct Foreign {
    pub(super) treatment: Treatment,
    /// Option names, separated by spaces. `NAME=VALUE` means that this value is accepted without a
    /// message, since it matches what weir does.
    pub(super) names: &'static str,
    pub(super) reason: fn() -> Message,
}

pub(super) const FOREIGN: &[Foreign] = &[
    Foreign {
        treatment: Treatment::Warn,
        names: "hoodie.compaction.strategy clustering.plan.* write.insert.cluster=false \
                hoodie.parquet.small.file.limit=0",
        reason: || {
            "weir compacts the most log bytes first, and sizes files by write.parquet.max.file.size alone".into()
        },
    },
    Foreign {
        treatment: Treatment::Warn,
        names: "metadata.enabled=false hoodie.metadata.enable=false metadata.compaction.delta_commits",
        reason: || "weir builds no metadata table".into(),
    },
    Foreign {
        treatment: Treatment::Warn,
        names: "index.bootstrap.enabled=true index.partition.regex=.* index.rli.*",
        reason: || {
            "the state index always knows all of the table's keys, and the bucket index needs none"
                .into()
        },
    },
    Foreign {
        treatment: Treatment::Warn,
        names: "write.precombine=true write.buffer.size write.buffer.sort.enabled \
                write.buffer.sort.continuous.drain.size write.bulk_insert.* write.sort.memory",
        reason: || "weir sorts whole buffers, and always merges the rows of a key".into(),
    },
    Foreign {
        treatment: Treatment::Warn,
        names: "write.retry.times write.retry.interval.ms write.commit.ack.timeout write.fail.fast=true \
                write.extra.metadata.enabled=false hoodie.allow.empty.commit=false \
                hoodie.clean.failed.writes.policy=LAZY \
                hoodie.markers.timeline_server_based.batch.num_threads",
        reason: || "weir's commit protocol has no such setting".into(),
    },
    Foreign {
        treatment: Treatment::Warn,
        names: "hive_sync.auto_create_db=true hive_sync.support_timestamp=true \
                hive_sync.skip_ro_suffix=false hive_sync.table.strategy=ALL hive_sync.use_jdbc=false \
                hive_sync.file_format=PARQUET hive_sync.ignore_exceptions=false hive_sync.* \
                hoodie.datasource.hive_sync.* hoodie.datasource.meta.sync.*",
        reason: || "weir registers the table as it is stored, over Thrift or in Glue".into(),
    },
    Foreign {
        treatment: Treatment::Warn,
        names: "read.streaming.skip_compaction=true read.streaming.skip_clustering=true \
                read.streaming.skip_insertoverwrite=false read.*",
        reason: || {
            "weir's readers show every write and no service. Only Flink's source has a few more options".into()
        },
    },
    Foreign {
        treatment: Treatment::Warn,
        names: "hoodie.datasource.query.* hoodie.datasource.merge.type lookup.*",
        reason: || "it is for Hudi's reader. Flink's source takes the query's type".into(),
    },
    Foreign {
        treatment: Treatment::Refuse,
        names: "source.avro-schema source.avro-schema.path",
        reason: || message!["the schema comes from the table's DDL, or from ", Term::Schema],
    },
    Foreign {
        treatment: Treatment::Refuse,
        names: "hoodie.write.auto.upgrade=false hoodie.populate.meta.fields=true changelog.enabled=false \
                cdc.enabled=false hoodie.table.cdc.enabled=false cdc.supplemental.logging.mode \
                hoodie.table.cdc.supplemental.logging.mode",
        reason: || "weir keeps a table's version, and writes meta columns and no change log".into(),
    },
    Foreign {
        treatment: Treatment::Refuse,
        names: "write.partition.overwrite.mode=DYNAMIC",
        reason: || {
            "`insert_overwrite` replaces the partitions that get rows, and `insert_overwrite_table` all".into()
        },
    },
    Foreign {
        treatment: Treatment::Refuse,
        names: "payload.class write.payload.class hoodie.datasource.write.payload.class",
        reason: || "weir runs no Java class; rows merge by `ordering.fields`".into(),
    },
    Foreign {
        treatment: Treatment::Refuse,
        names: "hoodie.datasource.write.keygenerator.class hoodie.datasource.write.keygenerator.type \
                partition.default_name=__HIVE_DEFAULT_PARTITION__ write.utc-timezone=true \
                hoodie.index.bucket.engine=SIMPLE hoodie.bucket.index.engine=SIMPLE \
                hoodie.bucket.index.partition.*",
        reason: || {
            "keys, folders and buckets follow from the key, partition and bucket options".into()
        },
    },
    Foreign {
        treatment: Treatment::Refuse,
        names: "write.ignore.failed=false hoodie.write.ignore.failed=false",
        reason: || "weir never drops a row silently".into(),
    },
    Foreign {
        treatment: Treatment::Refuse,
        names: "hoodie.write.concurrency.mode=SINGLE_WRITER hoodie.write.lock.*",
        reason: || {
            "weir takes none of Hudi's locks, so no other engine may write at the same time".into()
        },
    },
    Foreign {
        treatment: Treatment::Refuse,
        names: "path hadoop.* properties.hadoop.*",
        reason: || {
            "the table is the first argument, and credentials and endpoints come from the environment".into()
        },
    },
    Foreign {
        treatment: Treatment::Warn,
        names: "properties.*",
        reason: || "only a Kafka input takes client settings".into(),
    },
    Foreign {
        treatment: Treatment::Warn,
        names: "schema.registry.*",
        reason: || "only `weir write` and `weir run` ask a schema registry".into(),
    },
];

impl Foreign {
    /// Each name, with the value that is accepted without a message.
    pub(super) fn options(&self) -> impl Iterator<Item = (&'static str, Option<&'static str>)> {
        self.names.split_whitespace().map(|entry| match entry.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (entry, None),
        })
    }
}

/// The entry that covers `key`, and the value that is accepted without a message.
pub(super) fn find(key: &str) -> Option<(&'static Foreign, Option<&'static str>)> {
    let covers =
        |name: &str| name.strip_suffix('*').map_or(name == key, |family| key.starts_with(family));
    FOREIGN.iter().find_map(|entry| {
        entry.options().find(|(name, _)| covers(name)).map(|(_, value)| (entry, value))
    })
}
