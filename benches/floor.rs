//! The floor under a write: decoding its input and encoding its output, on every core, and no more.
//!
//! It takes the input's Parquet files, `--`, and weir's. It prints the seconds of each half.

use std::fs::File;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{env, thread};

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, RecordBatch, UInt16Array, UInt32Array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use weir_table::{
    Codec, Disk, Encoding, Layout, META_COLUMNS, ParquetWriter, RECORD_KEY, Scratch, Stamp,
    TableSchema,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Those of a task of the default size.
const ROW_GROUP_BYTES: usize = 64 << 20;
const PAGE_BYTES: usize = 1 << 20;

fn main() -> Result<()> {
    let paths: Vec<_> = env::args().skip(1).collect();
    let middle = paths.iter().position(|it| it == "--").context("give INPUT... -- OUTPUT...")?;
    let decoding = on_every_core(paths[..middle].to_vec(), |path| {
        batches(&path)?.try_for_each(|batch| batch.map(drop))
    })?;

    let first = batches(&paths[middle + 1])?.next().context("an output is empty")??;
    let schema = TableSchema::for_new_table("floor", &first.schema())?;
    let scratch = Scratch::new(Disk::new(env::temp_dir(), None), ROW_GROUP_BYTES);
    let (encoding, layout) = (
        Encoding::new(&schema, Codec::Zstd, ROW_GROUP_BYTES, PAGE_BYTES, &scratch)?,
        Layout::new(schema.arrow().fields().iter().cloned(), &[]),
    );
    let load = |path: &String| batches(path)?.map(|batch| as_buffered(&layout, &batch?)).collect();
    let outputs: Vec<Vec<RecordBatch>> =
        paths[middle + 1..].iter().map(load).collect::<Result<_>>()?;
    let encoding = on_every_core(outputs, |rows| {
        let stamp = Stamp {
            instant: Default::default(),
            task: 0,
            partition: String::new(),
            file_name: String::new(),
        };
        let mut file = ParquetWriter::new(&encoding, stamp)?;
        rows.into_iter().try_for_each(|batch| file.write(batch).map(drop))?;
        Ok(file.finish().map(drop)?)
    })?;
    println!("{decoding} {encoding}");
    Ok(())
}

fn batches(path: &str) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?;
    Ok(reader.with_batch_size(8192).build()?.map(|batch| Ok(batch?)))
}

fn as_buffered(layout: &Layout, stored: &RecordBatch) -> Result<RecordBatch> {
    let (rows, keys) = (stored.num_rows(), stored.column_by_name(RECORD_KEY).context("no keys")?);
    let own: [ArrayRef; 3] = [
        Arc::new(UInt32Array::from_value(0, rows)),
        cast(keys, &DataType::Binary)?,
        Arc::new(UInt16Array::from_value(0, rows)),
    ];
    Ok(layout.batch(own, stored.columns()[META_COLUMNS.len()..].iter().cloned())?)
}

/// Returns the seconds that all jobs took.
fn on_every_core<T: Send>(jobs: Vec<T>, work: impl Fn(T) -> Result<()> + Sync) -> Result<f64> {
    let (jobs, cores, start) =
        (Mutex::new(jobs.into_iter()), thread::available_parallelism()?, Instant::now());
    let drain = || std::iter::from_fn(|| jobs.lock().ok()?.next()).try_for_each(&work);
    thread::scope(|scope| {
        let workers: Vec<_> = (0..cores.get()).map(|_| scope.spawn(drain)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("no codec panics"))
    })?;
    Ok(start.elapsed().as_secs_f64())
}
