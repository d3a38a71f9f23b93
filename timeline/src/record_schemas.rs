//! The Avro schemas of the timeline's records, field for field as Java Hudi has them.

use std::sync::LazyLock;

use apache_avro::Schema;
use serde_json::{Value, json};

pub(crate) static COMMIT: LazyLock<Schema> =
    LazyLock::new(|| parse(record("HoodieCommitMetadata", commit_fields())));

pub(crate) static REPLACE: LazyLock<Schema> = LazyLock::new(|| {
    let mut fields = commit_fields();
    fields.push(optional("partitionToReplaceFileIds", map(strings())));
    parse(record("HoodieReplaceCommitMetadata", fields))
});

fn commit_fields() -> Vec<Value> {
    vec![
        optional("partitionToWriteStats", map(array(write_stat()))),
        optional("compacted", json!("boolean")),
        extra_metadata(),
        version(),
        optional("operationType", json!("string")),
    ]
}

pub(crate) static COMPACTION_PLAN: LazyLock<Schema> = LazyLock::new(|| {
    let operation = record(
        "HoodieCompactionOperation",
        [
            text("baseInstantTime"),
            optional("deltaFilePaths", strings()),
            text("dataFilePath"),
            text("fileId"),
            text("partitionPath"),
            optional("metrics", map(json!("double"))),
            text("bootstrapFilePath"),
        ],
    );
    parse(record(
        "HoodieCompactionPlan",
        [
            optional("operations", array(operation)),
            extra_metadata(),
            version(),
            strategy("HoodieCompactionStrategy", "compactorClassName"),
            json!({"name": "preserveHoodieMetadata", "type": ["boolean", "null"], "default": false}),
            optional("missingSchedulePartitions", strings()),
        ],
    ))
});

pub(crate) static REPLACE_PLAN: LazyLock<Schema> = LazyLock::new(|| {
    let slice = record(
        "HoodieSliceInfo",
        [
            text("dataFilePath"),
            optional("deltaFilePaths", strings()),
            text("fileId"),
            text("partitionPath"),
            text("bootstrapFilePath"),
            version(),
        ],
    );
    let group = record(
        "HoodieClusteringGroup",
        [
            optional("slices", array(slice)),
            optional("metrics", map(json!("double"))),
            json!({"name": "numOutputFileGroups", "type": ["int", "null"], "default": 1}),
            extra_metadata(),
            version(),
        ],
    );
    let clustering = record(
        "HoodieClusteringPlan",
        [
            optional("inputGroups", array(group)),
            strategy("HoodieClusteringStrategy", "strategyClassName"),
            extra_metadata(),
            version(),
            optional("preserveHoodieMetadata", json!("boolean")),
            optional("missingSchedulePartitions", strings()),
        ],
    );
    parse(record(
        "HoodieRequestedReplaceMetadata",
        [
            text("operationType"),
            optional("clusteringPlan", clustering),
            extra_metadata(),
            version(),
        ],
    ))
});

pub(crate) static CLEAN_PLAN: LazyLock<Schema> = LazyLock::new(|| {
    let instant = ["timestamp", "action", "state"].map(|name| required(name, json!("string")));
    let file = [text("filePath"), optional("isBootstrapBaseFile", json!("boolean"))];
    parse(record(
        "HoodieCleanerPlan",
        [
            optional("earliestInstantToRetain", record("HoodieActionInstant", instant)),
            last_commit(),
            required("policy", json!("string")),
            optional("filesToBeDeletedPerPartition", map(strings())),
            version(),
            optional(
                "filePathsToBeDeletedPerPartition",
                map(array(record("HoodieCleanFileInfo", file))),
            ),
            optional("partitionsToBeDeleted", strings()),
            extra_metadata(),
        ],
    ))
});

pub(crate) static CLEAN: LazyLock<Schema> = LazyLock::new(|| {
    let partition = record(
        "HoodieCleanPartitionMetadata",
        [
            required("partitionPath", json!("string")),
            required("policy", json!("string")),
            required("deletePathPatterns", strings()),
            required("successDeleteFiles", strings()),
            required("failedDeleteFiles", strings()),
            optional("isPartitionDeleted", json!("boolean")),
        ],
    );
    parse(record(
        "HoodieCleanMetadata",
        [
            required("startCleanTime", json!("string")),
            required("timeTakenInMillis", json!("long")),
            required("totalFilesDeleted", json!("int")),
            required("earliestCommitToRetain", json!("string")),
            last_commit(),
            required("partitionMetadata", map(partition)),
            version(),
            optional("bootstrapPartitionMetadata", map(json!("HoodieCleanPartitionMetadata"))),
            extra_metadata(),
        ],
    ))
});

pub(crate) static ROLLBACK_PLAN: LazyLock<Schema> = LazyLock::new(|| {
    let request = record(
        "HoodieRollbackRequest",
        [
            required("partitionPath", json!("string")),
            optional("fileId", json!("string")),
            optional("latestBaseInstant", json!("string")),
            list("filesToBeDeleted", json!("string")),
            optional("logBlocksToBeDeleted", map(json!("long"))),
        ],
    );
    parse(record(
        "HoodieRollbackPlan",
        [
            optional("instantToRollback", instant_info()),
            optional("RollbackRequests", array(request)),
            version(),
        ],
    ))
});

pub(crate) static SAVEPOINT: LazyLock<Schema> = LazyLock::new(|| {
    let partition =
        [required("partitionPath", json!("string")), required("savepointDataFile", strings())];
    parse(record(
        "HoodieSavepointMetadata",
        [
            required("savepointedBy", json!("string")),
            required("savepointedAt", json!("long")),
            required("comments", json!("string")),
            required(
                "partitionMetadata",
                map(record("HoodieSavepointPartitionMetadata", partition)),
            ),
            version(),
        ],
    ))
});

pub(crate) static RESTORE_PLAN: LazyLock<Schema> = LazyLock::new(|| {
    let version = json!({"name": "version", "type": ["int", "null"], "default": 2});
    let fields =
        [list("instantsToRollback", instant_info()), version, text("savepointToRestoreTimestamp")];
    parse(record("HoodieRestorePlan", fields))
});

pub(crate) static RESTORE: LazyLock<Schema> = LazyLock::new(|| {
    parse(record(
        "HoodieRestoreMetadata",
        [
            required("startRestoreTime", json!("string")),
            required("timeTakenInMillis", json!("long")),
            required("instantsToRollback", strings()),
            required("hoodieRestoreMetadata", map(array(json!(["null", rollback()])))),
            version(),
            list("restoreInstantInfo", json!("HoodieInstantInfo")),
        ],
    ))
});

pub(crate) static ROLLBACK: LazyLock<Schema> = LazyLock::new(|| parse(rollback()));

fn rollback() -> Value {
    let partition = record(
        "HoodieRollbackPartitionMetadata",
        [
            required("partitionPath", json!("string")),
            required("successDeleteFiles", array(json!("string"))),
            required("failedDeleteFiles", array(json!("string"))),
            optional("rollbackLogFiles", map(json!("long"))),
            optional("logFilesFromFailedCommit", map(json!("long"))),
        ],
    );
    record(
        "HoodieRollbackMetadata",
        [
            required("startRollbackTime", json!("string")),
            required("timeTakenInMillis", json!("long")),
            required("totalFilesDeleted", json!("int")),
            required("commitsRollback", array(json!("string"))),
            required("partitionMetadata", map(partition)),
            version(),
            list("instantsRollback", instant_info()),
        ],
    )
}

fn write_stat() -> Value {
    let all = |names: &str, kind: Value| -> Vec<Value> {
        names.split_whitespace().map(|name| optional(name, kind.clone())).collect()
    };
    let (long, string) = (|| json!("long"), || json!("string"));
    let runtime = all("totalScanTime totalCreateTime totalUpsertTime", long());
    let fields = [
        all("fileId path prevCommit", string()),
        all("numWrites numDeletes numUpdateWrites totalWriteBytes totalWriteErrors", long()),
        all("partitionPath", string()),
        all("totalLogRecords totalLogFiles totalUpdatedRecordsCompacted numInserts", long()),
        all("totalLogBlocks totalCorruptLogBlock totalRollbackBlocks fileSizeInBytes", long()),
        all("logVersion", json!("int")),
        all("logOffset", long()),
        all("baseFile", string()),
        all("logFiles", array(string())),
        all("cdcStats", map(long())),
        all("prevBaseFile", string()),
        all("minEventTime maxEventTime", long()),
        all("runtimeStats", record("HoodieRuntimeStats", runtime)),
        all("totalLogFilesCompacted totalLogReadTimeMs totalLogSizeCompacted", long()),
        all("tempPath", string()),
        all("numUpdates", long()),
    ];
    record("HoodieWriteStat", fields.concat())
}

fn strategy(name: &str, class_field: &str) -> Value {
    let parameters = optional("strategyParams", map(json!("string")));
    optional("strategy", record(name, [text(class_field), parameters, version()]))
}

fn last_commit() -> Value {
    json!({"name": "lastCompletedCommitTimestamp", "type": "string", "default": ""})
}

fn extra_metadata() -> Value {
    optional("extraMetadata", map(json!("string")))
}

fn text(name: &str) -> Value {
    optional(name, json!("string"))
}

fn strings() -> Value {
    array(json!("string"))
}

fn instant_info() -> Value {
    let fields = [required("commitTime", json!("string")), required("action", json!("string"))];
    record("HoodieInstantInfo", fields)
}

fn parse(schema: Value) -> Schema {
    Schema::parse(schema).expect("the timeline's schemas are valid")
}

fn record(name: &str, fields: impl Into<Vec<Value>>) -> Value {
    let fields = fields.into();
    json!({"type": "record", "name": name, "namespace": "org.apache.hudi.avro.model", "fields": fields})
}

fn required(name: &str, kind: Value) -> Value {
    json!({"name": name, "type": kind})
}

fn optional(name: &str, kind: Value) -> Value {
    json!({"name": name, "type": ["null", kind], "default": null})
}

fn list(name: &str, items: Value) -> Value {
    json!({"name": name, "type": array(items), "default": []})
}

fn version() -> Value {
    json!({"name": "version", "type": ["int", "null"], "default": 1})
}

fn array(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

fn map(values: Value) -> Value {
    json!({"type": "map", "values": values})
}
