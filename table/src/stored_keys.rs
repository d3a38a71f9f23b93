//! Checks that weir computes the same keys, partition paths and buckets as the table's other
//! writers did.
//!
//! Their format differs between Hudi's releases and engines, and a table does not record which one
//! it has. The wrong format would turn every update into a duplicate.

use arrow::array::{ArrayRef, AsArray, new_null_array};
use futures::TryStreamExt;
use weir_storage::{Message, Result, Storage, Term, fail, message};
use weir_timeline::{FileSystemView, LiveFile};

use crate::{KEY, Layout, PAYLOAD, Scratch, SliceReader, TableConfig, TableSchema, terms};

/// How many files have their first rows checked.
const FILES_SAMPLED: usize = 24;

struct Sample<'a> {
    partition: &'a str,
    bucket: Option<u32>,
    file: &'a LiveFile,
}

/// Fails unless weir would put a sample of the stored rows where they are. It also detects whether
/// a single-field key has the `name:` prefix, and records that in `config`.
pub async fn check_stored_keys(
    storage: &Storage,
    view: &FileSystemView,
    schema: &TableSchema,
    config: &mut TableConfig,
    scratch: Scratch,
) -> Result<()> {
    if !config.is_keyed() {
        return Ok(());
    }
    config.buckets.map(|buckets| check_groups(storage, view, buckets)).transpose()?;
    let mut samples = Vec::new();
    for (partition, id, slice) in view.slices() {
        // If the key may have a prefix, sample weir's own files too, so that a later run cannot
        // choose a different format.
        let files = slice.files().filter(|file| !file.is_sorted || config.is_key_named);
        samples.extend(files.map(|file| Sample { partition, bucket: id.bucket(), file }));
    }
    if samples.iter().any(|sample| !sample.file.is_sorted)
        && storage.has_files(".hoodie/.bucket_index").await?
    {
        fail!(
            Unsupported,
            "{} has bucket counts that vary, which weir does not maintain. Use Java Hudi",
            storage.location()
        );
    }
    samples.sort_by_key(|sample| sample.file.instant);
    let step = samples.len().div_ceil(FILES_SAMPLED).max(1);
    let fields = schema.arrow().fields();
    let is_needed = |name: &String| config.key.contains(name) || config.partition.contains(name);
    let layout = Layout::new(fields.iter().filter(|field| is_needed(field.name())).cloned(), &[]);
    let reader = SliceReader::new(storage.clone(), layout.clone(), scratch, 0);

    let mut spellings = if config.is_key_named { vec![true, false] } else { vec![false] };
    for sample in samples.iter().step_by(step).chain(samples.last()) {
        let Some(rows) = reader.unmerged(sample.file.clone()).await?.try_next().await? else {
            continue;
        };
        let column = |field: &arrow::datatypes::FieldRef| match layout.payload().find(field.name())
        {
            Some((index, _)) => rows.column(PAYLOAD + index).clone(),
            None => new_null_array(field.data_type(), rows.num_rows()),
        };
        let columns: Vec<_> = fields.iter().map(column).collect();
        let mut first_fault = None;
        spellings.retain(|&is_key_named| {
            let candidate = TableConfig { is_key_named, ..config.clone() };
            let fault = fault(&candidate, schema, sample, &columns, rows.column(KEY));
            let agrees = fault.is_none();
            first_fault = first_fault.take().or(fault);
            agrees
        });
        if let Some(fault) = first_fault.filter(|_| spellings.is_empty()) {
            fail!(Unsupported, [storage.absolute(&sample.file.path), " ", fault]);
        }
    }
    config.is_key_named = spellings[0];
    Ok(())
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

/// Describes the first row for which weir computes a different key, partition or bucket.
fn fault(
    config: &TableConfig,
    schema: &TableSchema,
    sample: &Sample<'_>,
    columns: &[ArrayRef],
    stored: &ArrayRef,
) -> Option<Message> {
    const REMEDY: &str =
        "Updates would become duplicates, so use Java Hudi, or copy the rows to a new table";
    let (builder, partitioner) =
        (config.key_builder(schema.arrow()).ok()?, config.partitioner(schema.arrow()).ok()?);
    stored.as_binary::<i32>().iter().flatten().take(256).enumerate().find_map(|(row, stored)| {
        let columns: Vec<_> = columns.iter().map(|column| column.slice(row, 1)).collect();
        // Skip a row whose key or partition weir rejects. It cannot be written again, so it cannot
        // be duplicated.
        let (keys, path) = (builder.build(&columns, 1).ok()?, partitioner.split(&columns, 1).ok()?.paths.pop()?);
        let (ours, stored) = (String::from_utf8_lossy(keys.keys.value(0)), String::from_utf8_lossy(stored));
        let bucket = config.buckets.and_then(|count| keys.buckets(count).next());
        if ours != stored {
            Some(message!["has the key `{stored}`, which weir or the table's other files spell `{ours}`. {REMEDY}"])
        } else if path != sample.partition {
            Some(message!["has the key `{stored}`, which weir would put in the folder `{path}`. {REMEDY}"])
        } else if bucket.is_some() && bucket != sample.bucket {
            Some(message![format!("has the key `{stored}`, which belongs in bucket {} of {}. Give the ", bucket?, config.buckets?), terms::BUCKETS, " and the hoodie.bucket.index.hash.field that the table was written with"])
        } else {
            None
        }
    })
}
