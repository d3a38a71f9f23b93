//! Checks that weir computes the same keys, partition paths and buckets as the table's other
//! writers did.
//!
//! Their format differs between Hudi's releases and engines, and a table does not record which one
//! it has. The wrong format would turn every update into a duplicate.

use std::ops::Range;

use arrow::array::{ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::datatypes::FieldRef;
use futures::TryStreamExt;
use weir_storage::{Message, Result, Storage, Term, fail, message};
use weir_timeline::{FileSlice, FileSystemView, LiveFile, Properties};

use crate::config::features::USE_JAVA;
use crate::config::properties::possible_time_folders;
use crate::config::time_generator::check_zone_is_known;
use crate::keys::text::ValueStyle;
use crate::options::Settings;
use crate::{
    KEY, Kind, Layout, PAYLOAD, PartitionStyle, Scratch, SliceReader, TableConfig, TableSchema,
    terms,
};

/// How many files have their first rows checked, and how many rows those are.
const FILES_SAMPLED: usize = 24;
const ROWS_SAMPLED: usize = 256;

struct Sample<'a> {
    partition: &'a str,
    bucket: Option<u32>,
    file: &'a LiveFile,
}

/// A table's stored rows.
pub struct StoredKeys<'a> {
    /// The table's folder.
    pub storage: &'a Storage,
    /// Its live files.
    pub view: &'a FileSystemView,
    /// Its columns.
    pub schema: &'a TableSchema,
    /// The memory for reading them.
    pub scratch: Scratch,
}

impl StoredKeys<'_> {
    /// The configuration with which weir writes a table that has these `properties`. Fails if the `settings`
    /// disagree with the table, or if the stored keys do.
    pub async fn config_for_writing(
        &self,
        properties: &Properties,
        settings: &Settings,
    ) -> Result<TableConfig> {
        let columns = self.schema.arrow();
        let hashed = settings.hashed.as_deref().unwrap_or_default();
        let hashed = crate::find_columns(columns, hashed, terms::HASHED)?;
        let buckets = self.view.buckets().or(settings.buckets.map(u32::from));
        let mut config = TableConfig::for_writing(properties, columns, buckets, &hashed)?;
        config.check_agrees(settings, columns)?;
        config.check_columns(columns)?;
        self.check(&mut config).await.map(|()| config)
    }

    /// Fails unless weir would put a sample of the stored rows where they are. It also detects whether
    /// a single-field key has the `name:` prefix, and records that in `config`.
    pub async fn check(&self, config: &mut TableConfig) -> Result<()> {
        if !config.is_keyed() && (self.view.has_own_commits() || config.partition.is_empty()) {
            return Ok(());
        }
        self.check_logged_deletes(config).await?;
        config.buckets.map(|buckets| check_groups(self.storage, self.view, buckets)).transpose()?;
        // If the key may have a prefix, sample weir's own files too, so that a later run cannot
        // choose a different format.
        let mut samples = self.files();
        samples.retain(|it| !it.file.is_sorted || config.is_key_named);
        if samples.iter().any(|sample| !sample.file.is_sorted)
            && self.storage.has_files(".hoodie/.bucket_index").await?
        {
            fail!(
                Unsupported,
                "{} has bucket counts that vary, which weir does not maintain. Use Java Hudi",
                self.storage.location()
            );
        }
        let step = samples.len().div_ceil(FILES_SAMPLED).max(1);
        let samples: Vec<_> = samples.iter().step_by(step).chain(samples.last()).collect();
        let remedy = match self.may_differ(&config.key) || self.may_differ(&config.partition) {
            true => message![
                "If Hudi's Flink writer has made the table, run ",
                Term::Adopt,
                " on it first"
            ],
            false => USE_JAVA.into(),
        };
        *config =
            self.first_that_fits(with_either_name(config), &samples, ROWS_SAMPLED, remedy).await?;
        Ok(())
    }

    /// Finds out how the table's other writers have spelt its keys and its folders, and stores that in
    /// `properties`. If there is any doubt, it reads all rows, so that none is ever spelt in a second way.
    pub async fn establish(&self, properties: &mut Properties, settings: &Settings) -> Result<()> {
        let config = TableConfig::for_reading(properties);
        let styles = |names: &[String], stored| match self.may_differ(names)
            && stored == ValueStyle::Spark
        {
            true => vec![ValueStyle::Spark, ValueStyle::Flink],
            false => vec![stored],
        };
        let mut candidates = Vec::new();
        for time in possible_time_folders(properties, self.schema.arrow(), settings)? {
            let plain = if time.is_none() { &config.partition[..] } else { &[] };
            for values in styles(plain, config.style.values) {
                for key_style in styles(&config.key, config.key_style) {
                    let style =
                        PartitionStyle { values, time: time.clone(), ..config.style.clone() };
                    candidates.push(TableConfig { key_style, style, ..config.clone() });
                }
            }
        }
        let files = self.files();
        match &candidates[..] {
            [] => fail!(
                Unsupported,
                "the table's key generator formats a column whose type holds no time"
            ),
            [only] if only.style.time.is_none() => return Ok(()),
            [first, second, ..]
                if files.is_empty()
                    && first.style.time.is_some()
                    && first.style != second.style =>
            {
                fail!(
                    InvalidOptions,
                    "the table has no rows that show how its folders are named. Set write.partition.format"
                )
            }
            _ => {}
        }
        let remedy = match candidates.iter().any(|it| it.style.time.is_some()) {
            true => message![
                "Give the pattern of its folders as write.partition.format, and their zone as ",
                terms::TIME_ZONE
            ],
            false => USE_JAVA.into(),
        };
        let candidates = candidates.iter().flat_map(with_either_name).collect();
        let found =
            self.first_that_fits(candidates, &Vec::from_iter(&files), usize::MAX, remedy).await?;
        if let Some(time) = &found.style.time {
            check_zone_is_known(time, properties, settings)?;
        }
        found.record_spelling(properties);
        Ok(())
    }

    /// Fails if another writer's log has a delete that Hudi's releases apply differently. The table's rows would
    /// change for its readers once weir compacts it.
    async fn check_logged_deletes(&self, config: &TableConfig) -> Result<()> {
        if config.version.compares_logged_deletes() || config.ordering.is_empty() {
            return Ok(());
        }
        let ordering =
            self.schema.arrow().fields().iter().filter(|it| config.ordering.contains(it.name()));
        let layout = Layout::new(ordering.cloned(), &config.ordering);
        let reader = SliceReader::new(self.storage.clone(), layout, self.scratch.clone(), 0);
        let logs = self.view.slices().flat_map(|(_, _, slice)| slice.logs_with_deletes());
        for log in Vec::from_iter(logs.filter(|log| !log.is_sorted)) {
            let changes = reader
                .clone()
                .compact(FileSlice { logs: vec![log.clone()], ..FileSlice::default() })
                .await?;
            if changes
                .into_run()
                .try_any(async |batch| Kind::of(&batch).any(Kind::is_ordered_delete))
                .await?
            {
                fail!(
                    Unsupported,
                    [
                        format!(
                            "{} has deletes with ordering values, ",
                            self.storage.absolute(&log.path)
                        ),
                        "for which Hudi 0.x and 1.x return different rows. First compact the table with the release \
                         whose rows you want. Those of Hudi 1.x you also get from ",
                        Term::ScheduleCompaction
                    ]
                );
            }
        }
        Ok(())
    }

    /// Whether Hudi's writers spell any of these columns differently.
    fn may_differ(&self, names: &[String]) -> bool {
        let mut fields = self.schema.arrow().fields().iter();
        fields.any(|it| names.contains(it.name()) && ValueStyle::matters_for(it.data_type()))
    }

    /// The live files, oldest first.
    fn files(&self) -> Vec<Sample<'_>> {
        let mut all = Vec::new();
        for (partition, id, slice) in self.view.slices() {
            all.extend(slice.files().map(|file| Sample { partition, bucket: id.bucket(), file }));
        }
        all.sort_by_key(|sample| sample.file.instant);
        all
    }

    /// Returns the first of the `candidates` under which up to `rows_max` rows of each sample belong where
    /// they are.
    async fn first_that_fits(
        &self,
        mut candidates: Vec<TableConfig>,
        samples: &[&Sample<'_>],
        rows_max: usize,
        remedy: Message,
    ) -> Result<TableConfig> {
        let (fields, TableConfig { key, partition, .. }) =
            (self.schema.arrow().fields(), &candidates[0]);
        let is_needed = |name: &String| key.contains(name) || partition.contains(name);
        let layout =
            Layout::new(fields.iter().filter(|field| is_needed(field.name())).cloned(), &[]);
        let reader =
            SliceReader::new(self.storage.clone(), layout.clone(), self.scratch.clone(), 0);
        for sample in samples {
            let (mut batches, mut left) = (reader.unmerged(sample.file.clone()).await?, rows_max);
            while left > 0
                && let Some(rows) = batches.try_next().await?
            {
                let count = rows.num_rows().min(left);
                let (rows, mut first_fault) = (self.with_all_columns(&rows, &layout), None);
                candidates.retain(|candidate| {
                    let fault = fault(candidate, self.schema, sample, &rows, 0..count, &remedy);
                    let agrees = fault.is_none();
                    first_fault = first_fault.take().or(fault);
                    agrees
                });
                if let Some(fault) = first_fault.filter(|_| candidates.is_empty()) {
                    fail!(Unsupported, [self.storage.absolute(&sample.file.path), " ", fault]);
                }
                left -= count;
            }
        }
        Ok(candidates.swap_remove(0))
    }

    /// Returns the schema's columns, with nulls for those that were not read, and then the stored keys.
    fn with_all_columns(&self, rows: &RecordBatch, layout: &Layout) -> Vec<ArrayRef> {
        let column = |field: &FieldRef| match layout.payload().find(field.name()) {
            Some((index, _)) => rows.column(PAYLOAD + index).clone(),
            None => new_null_array(field.data_type(), rows.num_rows()),
        };
        self.schema.arrow().fields().iter().map(column).chain([rows.column(KEY).clone()]).collect()
    }
}

/// The configuration as it is, and without the name in its key if that has one.
fn with_either_name(config: &TableConfig) -> Vec<TableConfig> {
    let unnamed =
        config.is_key_named.then(|| TableConfig { is_key_named: false, ..config.clone() });
    [config.clone()].into_iter().chain(unnamed).collect()
}

fn check_groups(storage: &Storage, view: &FileSystemView, buckets: u32) -> Result<()> {
    let table = storage.location();
    let mut previous = None;
    for (partition, id, _) in view.slices() {
        if id.bucket().is_none_or(|bucket| bucket >= buckets) {
            fail!(
                Unsupported,
                [
                    "{table} has the file group {id}, which is not one of {buckets} buckets. Give \
                 the count that it was written with as ",
                    terms::BUCKETS,
                    ", or if it has none, run ",
                    Term::Adopt,
                    " without that"
                ]
            );
        }
        if previous.replace((partition, id.bucket())) == Some((partition, id.bucket())) {
            fail!(
                Corrupt,
                "{table} has two file groups for the bucket of {id} in partition `{partition}`. \
                 Overwrite that partition with Spark"
            );
        }
    }
    Ok(())
}

/// Describes the first of the `rows` for which weir computes a different key, partition or bucket. The last
/// of the `columns` has the stored keys.
fn fault(
    config: &TableConfig,
    schema: &TableSchema,
    sample: &Sample<'_>,
    columns: &[ArrayRef],
    rows: Range<usize>,
    remedy: &Message,
) -> Option<Message> {
    let builder = config.key_builder(schema.arrow()).ok()?;
    let partitioner = match config.partitioner(schema.arrow()) {
        Ok(partitioner) => partitioner,
        Err(error) => {
            return config
                .style
                .time
                .as_ref()
                .map(|_| message!["has folders in another pattern: ", error.message()]);
        }
    };
    let part: Vec<_> = columns.iter().map(|column| column.slice(rows.start, rows.len())).collect();
    let keys = config.is_keyed().then(|| builder.build(&part, rows.len())).transpose();
    let (keys, folders) = match (keys, partitioner.split(&part, rows.len())) {
        (Ok(keys), Ok(folders)) => (keys, folders),
        _ if rows.len() > 1 => {
            return rows
                .into_iter()
                .find_map(|row| fault(config, schema, sample, columns, row..row + 1, remedy));
        }
        (_, Err(_)) if config.style.time.is_some() => {
            return Some(message![
                "has a partition value that weir cannot read as a time. ",
                remedy
            ]);
        }
        // A row whose key or partition weir rejects cannot be written again, so it cannot be duplicated.
        _ => return None,
    };
    let buckets: Vec<_> =
        keys.iter().zip(config.buckets).flat_map(|(it, count)| it.buckets(count)).collect();
    part.last()?.as_binary::<i32>().iter().flatten().enumerate().find_map(|(row, stored)| {
        let (path, stored) = (&folders.paths[folders.of_row[row] as usize], String::from_utf8_lossy(stored));
        let ours = keys.as_ref().map(|it| String::from_utf8_lossy(it.keys.value(row)));
        if let Some(ours) = ours.filter(|ours| *ours != stored) {
            Some(message![
                "has the key `{stored}`, which weir or the table's other files spell `{ours}`, so updates \
                 would become duplicates. ",
                remedy
            ])
        } else if path != sample.partition {
            Some(message!["has the key `{stored}`, which weir would put in the folder `{path}`. ", remedy])
        } else {
            let bucket = buckets.get(row).filter(|it| Some(**it) != sample.bucket)?;
            Some(message![
                format!("has the key `{stored}`, which belongs in bucket {bucket} of {}. Give the ", config.buckets?),
                terms::BUCKETS,
                " and the hoodie.bucket.index.hash.field that the table was written with"
            ])
        }
    })
}
