//! The plans of compaction, clustering and cleaning, in Hudi's formats.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use weir_storage::{Error, Result, Storage, Term, error};

use crate::avro::{from_avro, to_avro};
use crate::data_file::name_of;
use crate::{
    Action, CleanPolicy, FileId, FileSlice, Instant, InstantTime, LogPlace, State, file_path,
    record_schemas,
};

const CLUSTERING_STRATEGY: &str =
    "org.apache.hudi.client.clustering.run.strategy.SparkSortAndSizeExecutionStrategy";
const SORT_COLUMNS: &str = "hoodie.clustering.plan.strategy.sort.columns";
/// The key of a row that a clustering removes. Hudi ignores this parameter, so if Hudi runs the
/// plan, the row stays and its removal is planned again.
const OMITTED_KEY: &str = "weir.omitted.record.key.v1";
const MIB: f64 = (1 << 20) as f64;

/// A file slice with its partition and file id.
pub type Slice<'a> = (&'a str, &'a FileId, &'a FileSlice);

/// A file group that a plan reads.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedSlice {
    /// Its partition.
    #[serde(rename = "partitionPath", default)]
    pub partition: String,
    /// Its id.
    pub file_id: FileId,
    data_file_path: Option<String>,
    #[serde(default)]
    delta_file_paths: Vec<String>,
}

impl PlannedSlice {
    /// The paths of its files, relative to the table. The plan's absolute paths are not used, since
    /// the table may have moved.
    pub fn paths(&self) -> impl Iterator<Item = String> {
        let files = self.data_file_path.iter().chain(&self.delta_file_paths);
        files.filter(|file| !file.is_empty()).map(|file| file_path(&self.partition, name_of(file)))
    }
}

/// The plan of a compaction or a clustering.
#[derive(Clone, Debug, Default)]
pub struct RewritePlan {
    /// The inputs of each new base file. In a compaction that is one slice.
    pub outputs: Vec<Vec<PlannedSlice>>,
    /// The columns that a clustering sorts by.
    pub sort_by: Vec<String>,
    /// The record key of a row that a clustering leaves out.
    pub omitted_key: Option<String>,
}

/// The fields that weir reads of a compaction or clustering plan.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredRewrite {
    operations: Option<Vec<PlannedSlice>>,
    clustering_plan: Option<StoredClustering>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredClustering {
    input_groups: Vec<StoredGroup>,
    #[serde(default)]
    strategy: Value,
}

#[derive(Deserialize)]
struct StoredGroup {
    slices: Vec<PlannedSlice>,
}

async fn read_plan<T: serde::de::DeserializeOwned>(storage: &Storage, plan: &Instant) -> Result<T> {
    let path = plan.path(State::Requested);
    let content = storage.get(&path).await?.unwrap_or_default();
    from_avro(&path, &content).map_err(|_| unreadable(storage, plan))
}

pub(crate) fn unreadable(storage: &Storage, plan: &Instant) -> Error {
    let (file, table) = (storage.absolute(&plan.path(State::Requested)), storage.location());
    error!(
        Corrupt,
        [
            "the plan {file} is empty or unreadable. ",
            Term::RepairDryRun(table.to_owned()),
            " shows how it can be mended"
        ]
    )
}

impl RewritePlan {
    /// Reads the plan of a pending compaction or clustering.
    pub async fn read(storage: &Storage, plan: &Instant) -> Result<Self> {
        let content = storage.get(&plan.path(State::Requested)).await?.unwrap_or_default();
        Self::parse(&content).ok_or_else(|| unreadable(storage, plan))
    }

    pub(crate) fn parse(content: &[u8]) -> Option<Self> {
        match from_avro("", content).ok()? {
            StoredRewrite { operations: Some(slices), .. } => Some(Self {
                outputs: slices.into_iter().map(|slice| vec![slice]).collect(),
                ..Self::default()
            }),
            StoredRewrite { clustering_plan: Some(clustering), .. } => {
                let parameter = |name| clustering.strategy["strategyParams"][name].as_str();
                let sort_by = parameter(SORT_COLUMNS).unwrap_or_default().split(',').map(str::trim);
                let groups = clustering.input_groups.into_iter().map(|group| group.slices);
                Some(Self {
                    outputs: groups.filter(|slices| !slices.is_empty()).collect(),
                    sort_by: sort_by.filter(|name| !name.is_empty()).map(str::to_owned).collect(),
                    omitted_key: parameter(OMITTED_KEY).map(str::to_owned),
                })
            }
            _ => None,
        }
    }

    /// The plan to compact all logs of these slices.
    pub fn compaction(slices: &[Slice<'_>]) -> Vec<u8> {
        let operation = |(partition, id, slice): &Slice<'_>| {
            json!({
                "baseInstantTime": slice.files().next().and_then(|file| LogPlace::of(&file.path)).map(|it| it.slice),
                "deltaFilePaths": slice.logs.iter().map(|log| log.name()).collect::<Vec<_>>(),
                "dataFilePath": slice.base.as_ref().map(|base| base.name()),
                "fileId": id,
                "partitionPath": partition,
                "metrics": metrics(&[slice]),
            })
        };
        let plan = json!({
            "operations": slices.iter().map(operation).collect::<Vec<_>>(),
            "extraMetadata": {},
            "version": 2,
            "missingSchedulePartitions": [],
        });
        to_avro(&record_schemas::COMPACTION_PLAN, &plan)
    }

    /// The plan to merge each group of slices into one file.
    pub fn clustering(storage: &Storage, groups: &[Vec<Slice<'_>>], sort_by: &[String]) -> Vec<u8> {
        Self::replacing(
            storage,
            groups,
            (!sort_by.is_empty()).then(|| (SORT_COLUMNS, sort_by.join(","))),
        )
    }

    /// The plan of a clustering that rewrites one slice without the row that has `record_key`.
    pub fn removal(storage: &Storage, slice: Slice<'_>, record_key: &str) -> Vec<u8> {
        Self::replacing(storage, &[vec![slice]], Some((OMITTED_KEY, record_key.to_owned())))
    }

    fn replacing(
        storage: &Storage,
        groups: &[Vec<Slice<'_>>],
        parameter: Option<(&str, String)>,
    ) -> Vec<u8> {
        let info = |(partition, id, slice): &Slice<'_>| {
            json!({
                "dataFilePath": slice.base.as_ref().map(|base| storage.absolute(&base.path)),
                "deltaFilePaths": [],
                "fileId": id,
                "partitionPath": partition,
                "bootstrapFilePath": "",
            })
        };
        let group = |slices: &Vec<Slice<'_>>| {
            json!({
                "slices": slices.iter().map(info).collect::<Vec<_>>(),
                "metrics": metrics(&slices.iter().map(|slice| slice.2).collect::<Vec<_>>()),
                "extraMetadata": {},
            })
        };
        let parameters = BTreeMap::from_iter(parameter);
        let plan = json!({
            "operationType": "CLUSTER",
            "clusteringPlan": {
                "inputGroups": groups.iter().map(group).collect::<Vec<_>>(),
                "strategy": {"strategyClassName": CLUSTERING_STRATEGY, "strategyParams": parameters},
                "extraMetadata": {},
                "preserveHoodieMetadata": true,
                "missingSchedulePartitions": [],
            },
            "extraMetadata": {},
        });
        to_avro(&record_schemas::REPLACE_PLAN, &plan)
    }
}

fn metrics(slices: &[&FileSlice]) -> Value {
    let sum =
        |measure: fn(&FileSlice) -> u64| slices.iter().map(|it| measure(it)).sum::<u64>() as f64;
    let read = sum(FileSlice::bytes) / MIB;
    json!({
        "TOTAL_LOG_FILES": sum(|slice| slice.logs.len() as u64),
        "TOTAL_LOG_FILES_SIZE": sum(FileSlice::log_bytes),
        "TOTAL_IO_READ_MB": read,
        "TOTAL_IO_WRITE_MB": read,
        "TOTAL_IO_MB": 2.0 * read,
    })
}

/// The requested file of an overwrite.
pub(crate) fn overwrite() -> Vec<u8> {
    to_avro(&record_schemas::REPLACE_PLAN, &json!({}))
}

/// What a clean deletes.
#[derive(Clone, Debug, Default)]
pub struct CleanPlan {
    /// The policy that chose the files.
    pub policy: CleanPolicy,
    /// The earliest commit that is retained. Java Hudi assumes that nothing older is left to clean.
    pub earliest_retained: Option<Instant>,
    /// The newest commit when it was planned.
    pub last_commit: Option<InstantTime>,
    /// The savepoints that it honours.
    pub savepoints: Vec<InstantTime>,
    /// The names of the files, by partition.
    pub files: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredClean {
    earliest_instant_to_retain: Option<Value>,
    #[serde(default)]
    last_completed_commit_timestamp: String,
    policy: CleanPolicy,
    #[serde(default)]
    file_paths_to_be_deleted_per_partition: BTreeMap<String, Vec<Value>>,
    #[serde(default)]
    extra_metadata: BTreeMap<String, String>,
}

const SAVEPOINTS: &str = "savepointed_timestamps";

impl CleanPlan {
    /// Reads the plan of a pending clean.
    pub async fn read(storage: &Storage, plan: &Instant) -> Result<Self> {
        let stored: StoredClean = read_plan(storage, plan).await?;
        let retained = |instant: Value| {
            let time = instant["timestamp"].as_str()?.parse().ok()?;
            let action = Action::named(instant["action"].as_str()?)?;
            Some(Instant { time, action, state: State::Completed(time), version: plan.version })
        };
        let names = |files: Vec<Value>| {
            files
                .iter()
                .filter_map(|it| Some(name_of(it["filePath"].as_str()?).to_owned()))
                .collect()
        };
        let savepoints =
            stored.extra_metadata.get(SAVEPOINTS).into_iter().flat_map(|it| it.split(','));
        let files = stored.file_paths_to_be_deleted_per_partition.into_iter();
        Ok(Self {
            policy: stored.policy,
            earliest_retained: stored.earliest_instant_to_retain.and_then(retained),
            last_commit: stored.last_completed_commit_timestamp.parse().ok(),
            savepoints: savepoints.filter_map(|time| time.parse().ok()).collect(),
            files: files.map(|(partition, files)| (partition, names(files))).collect(),
        })
    }

    /// The files, relative to the table.
    pub fn paths(&self) -> impl Iterator<Item = String> {
        let files = self.files.iter();
        files
            .flat_map(|(partition, names)| names.iter().map(move |name| file_path(partition, name)))
    }

    /// The content of the requested file.
    pub fn to_plan(&self, storage: &Storage) -> Vec<u8> {
        let files = self.files.iter().map(|(partition, names)| {
            let info = |name| {
                json!({"filePath": storage.absolute(&file_path(partition, name)), "isBootstrapBaseFile": false})
            };
            (partition, names.iter().map(info).collect::<Vec<_>>())
        });
        let retained = self.earliest_retained.map(
            |it| json!({"timestamp": it.time, "action": it.action.name(), "state": "COMPLETED"}),
        );
        let plan = json!({
            "earliestInstantToRetain": retained,
            "lastCompletedCommitTimestamp": text(self.last_commit),
            "policy": self.policy,
            "filesToBeDeletedPerPartition": {},
            "version": 2,
            "filePathsToBeDeletedPerPartition": files.collect::<BTreeMap<_, _>>(),
            "partitionsToBeDeleted": [],
            "extraMetadata": self.extra_metadata(),
        });
        to_avro(&record_schemas::CLEAN_PLAN, &plan)
    }

    /// The content of the completed file, for the clean with the instant time `time`.
    pub fn to_record(&self, time: InstantTime) -> Vec<u8> {
        let partitions = self.files.iter().map(|(partition, names)| {
            let outcome = json!({
                "partitionPath": partition, "policy": self.policy, "deletePathPatterns": names,
                "successDeleteFiles": names, "failedDeleteFiles": [], "isPartitionDeleted": false,
            });
            (partition, outcome)
        });
        let record = json!({
            "startCleanTime": time,
            "timeTakenInMillis": 0,
            "totalFilesDeleted": self.paths().count(),
            "earliestCommitToRetain": text(self.earliest_retained.map(|instant| instant.time)),
            "lastCompletedCommitTimestamp": text(self.last_commit),
            "partitionMetadata": partitions.collect::<BTreeMap<_, _>>(),
            "version": 2,
            "bootstrapPartitionMetadata": {},
            "extraMetadata": self.extra_metadata(),
        });
        to_avro(&record_schemas::CLEAN, &record)
    }

    fn extra_metadata(&self) -> Value {
        let times: Vec<_> = self.savepoints.iter().map(InstantTime::to_string).collect();
        if times.is_empty() { json!({}) } else { json!({SAVEPOINTS: times.join(",")}) }
    }
}

fn text(time: Option<InstantTime>) -> String {
    time.map(String::from).unwrap_or_default()
}
