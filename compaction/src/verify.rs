//! Finds the faults that show only in the content of data files: checksum mismatches, files that
//! cannot be decoded, and duplicate keys.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use weir_storage::{ErrorKind, Result};
use weir_table::{
    GROUP, KEY, KIND, Layout, RECORD_KEY, Reduce, Scratch, SliceReader, StoredTable, sort_run,
};
use weir_timeline::{FileSlice, MetaClient};

use crate::Settings;

/// How many duplicate keys of a partition are named.
const KEYS_NAMED: u64 = 10;

/// What the checksums of a table's current files show.
#[derive(Debug, Default)]
pub struct CheckedFiles {
    /// The fault of each damaged file, by the file's full path.
    pub damaged: BTreeMap<String, String>,
    /// How many files have no checksums, since another engine or an early weir wrote them.
    pub without_checksums: u64,
}

/// Checks every byte of every current file, except the `lost` ones, which are known to be missing
/// or truncated. `on_file` gets the size of each.
pub async fn check_files(
    meta_client: &MetaClient,
    settings: &Settings,
    lost: impl Fn(&str) -> bool,
    on_file: impl Fn(u64),
) -> Result<CheckedFiles> {
    let scratch = Scratch::new(settings.disk.clone(), settings.memory_bytes);
    let storage = meta_client.storage();
    let reader = SliceReader::new(storage.clone(), Layout::new([], &[]), scratch, 0);
    let mut checked = CheckedFiles::default();
    for (_, _, slice) in meta_client.view().slices() {
        for file in slice.files() {
            on_file(file.size);
            let path = storage.absolute(&file.path);
            if lost(&path) {
                continue;
            }
            match reader.check_file(file).await {
                Ok(has_checksums) => checked.without_checksums += u64::from(!has_checksums),
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                Err(fault) => drop(checked.damaged.insert(path, fault.to_string())),
            }
        }
    }
    Ok(checked)
}

/// Reads every current row, and returns their number and the faults. Groups with one of the
/// `lost` files, which are known to be missing or damaged, are passed over.
pub async fn check_rows(
    meta_client: &MetaClient,
    table: &StoredTable,
    settings: &Settings,
    lost: impl Fn(&str) -> bool,
    on_group: impl Fn(u64) + Send + Sync,
) -> Result<(u64, Vec<String>)> {
    let scratch = Scratch::new(settings.disk.clone(), settings.memory_bytes).share(2);
    let all = table.schema.fields_with_meta();
    let key = all.find(RECORD_KEY).map(|(_, field)| field).filter(|_| table.config.is_keyed());
    let layout = Layout::new(
        table.schema.arrow().fields().iter().chain(key).cloned(),
        table.config.log_ordering(),
    );
    let (storage, keys_alone) = (meta_client.storage(), Layout::new([], &[]));
    let reader = SliceReader::new(storage.clone(), layout, scratch.clone(), 0);
    let mut partitions = BTreeMap::<_, Vec<FileSlice>>::new();
    for (partition, _, slice) in meta_client.view().slices() {
        if !slice.files().any(|file| lost(&storage.absolute(&file.path))) {
            partitions
                .entry(if table.config.is_global { "" } else { partition })
                .or_default()
                .push(slice.clone());
        }
    }

    let (faults, mut rows) = (Mutex::new(Vec::new()), 0);
    let note = |fault: String| faults.lock().push(fault);
    for (partition, slices) in partitions {
        let read = |slice: FileSlice| {
            on_group(slice.bytes());
            // A damaged file stops the read of its own group only.
            reader.snapshot(slice).take_while(|batch| {
                let damage = batch.as_ref().err().filter(|it| it.kind() != ErrorKind::Unavailable);
                std::future::ready(damage.map(|error| note(error.to_string())).is_none())
            })
        };
        let mut batches = stream::iter(slices).flat_map(read).boxed();
        if table.config.is_keyed() {
            let keys = batches.map(|batch| {
                let batch = batch?;
                let keys = batch.column(batch.num_columns() - 1).as_string::<i32>().clone();
                let keys = Arc::new(BinaryArray::from(keys));
                keys_alone
                    .batch([batch.column(GROUP).clone(), keys, batch.column(KIND).clone()], [])
            });
            batches = sort_run(keys.boxed(), &scratch, &keys_alone, Reduce::Nothing);
        }
        let place =
            if partition.is_empty() { String::new() } else { format!(" in partition {partition}") };
        let (mut previous, mut copies, mut duplicates) = (Vec::new(), 0, 0);
        while let Some(batch) = batches.try_next().await? {
            rows += batch.num_rows() as u64;
            for key in batch
                .column(KEY)
                .as_binary::<i32>()
                .iter()
                .flatten()
                .filter(|_| table.config.is_keyed())
            {
                if copies == 0 || key != previous {
                    key.clone_into(&mut previous);
                    copies = 0;
                }
                copies += 1;
                duplicates += u64::from(copies == 2);
                if copies == 2 && duplicates <= KEYS_NAMED {
                    note(format!(
                        "the key {:?} is a duplicate{place}",
                        String::from_utf8_lossy(key)
                    ));
                }
            }
        }
        if duplicates > KEYS_NAMED {
            note(format!("{} more keys are duplicates{place}", duplicates - KEYS_NAMED));
        }
    }
    Ok((rows, faults.into_inner()))
}
