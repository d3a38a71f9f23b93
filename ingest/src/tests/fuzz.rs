//! Parses seeded mutations of weir's files. Each must give rows or an error, and must not panic or
//! allocate by a corrupt length. Set `WEIR_FUZZ_SEEDS=0..1000000` to search further.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray};
use futures::TryStreamExt;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use weir_timeline::DataFileName;
use weir_writer::{DELETE_FLAG, Positions, Sink, Table};

/// Caps the heap at 1 GiB, so that a huge allocation aborts the tests at once.
#[global_allocator]
static ALLOCATOR: cap::Cap<mimalloc::MiMalloc> = cap::Cap::new(mimalloc::MiMalloc, 1 << 30);

const TOKENS: [&[u8]; 16] = [
    b"\x7f\xff\xff\xff",
    b"\xff\xff\xff\xff\xff\xff\xff\xff",
    b"\xfe\xff\xff\xff\x0f",
    b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f",
    b"\0\0\0\0",
    b"99999999999999999999",
    b"2147483647",
    b"-2147483648",
    b"1e999999999",
    b"null",
    b"[[[[[[[[",
    b"{}",
    b"\"\"",
    b"\\ud800",
    "é".as_bytes(),
    b"_",
];

pub(crate) fn seeds(by_default: u64) -> Range<u64> {
    let given = std::env::var("WEIR_FUZZ_SEEDS").ok();
    let range = given.as_deref().and_then(|range| range.split_once(".."));
    range.map_or(0..by_default, |(start, end)| start.parse().unwrap()..end.parse().unwrap())
}

/// Mutated bytes, which print their seed if the test panics.
pub(crate) struct Mutant {
    seed: u64,
    pub(crate) bytes: Vec<u8>,
}

impl Drop for Mutant {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("replay with WEIR_FUZZ_SEEDS={}..{}", self.seed, self.seed + 1);
        }
    }
}

/// Mutates `original`. With `keeps_length`, outer lengths stay valid, so that the inner parsers are
/// reached.
pub(crate) fn mutant(original: &[u8], seed: u64, keeps_length: bool) -> Mutant {
    let (random, mut bytes) = (&mut StdRng::seed_from_u64(seed), original.to_vec());
    for _ in 0..random.random_range(1..=3) {
        let at = random.random_range(0..=bytes.len());
        let new = match random.random_range(0..3) {
            0 => vec![random.random()],
            1 => TOKENS[random.random_range(0..TOKENS.len())].to_vec(),
            _ => original[random.random_range(0..original.len())..]
                .iter()
                .take(random.random_range(0..24))
                .copied()
                .collect(),
        };
        let number = bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let old = if keeps_length {
            new.len()
        } else if random.random() {
            number
        } else {
            random.random_range(0..8)
        };
        bytes.splice(at..bytes.len().min(at + old), new);
    }
    if keeps_length {
        bytes.truncate(original.len());
    }
    Mutant { seed, bytes }
}

/// Creates a table with a base file, and a log with a data block and a delete block.
async fn create(table: &str, block_format: &str) {
    let numbers = |values: [i64; 3]| Arc::new(Int64Array::from(values.to_vec())) as ArrayRef;
    let rows = |version, deletes: [bool; 3]| {
        let texts: ArrayRef = Arc::new(StringArray::from(vec![Some("a"), None, Some("ccc")]));
        let deletes: ArrayRef = Arc::new(BooleanArray::from(deletes.to_vec()));
        RecordBatch::try_from_iter([
            ("id", numbers([1, 2, 3])),
            ("version", numbers([version; 3])),
            ("text", texts),
            (DELETE_FLAG, deletes),
        ])
        .unwrap()
    };
    let builder = Sink::builder(table)
        .schema(rows(0, [false; 3]).schema())
        .option("table.type", "MERGE_ON_READ")
        .option("hoodie.datasource.write.recordkey.field", "id")
        .option("ordering.fields", "version")
        .option("hoodie.bucket.index.num.buckets", 1)
        .option("hoodie.logfile.data.block.format", block_format);
    let mut sink = builder.open().await.unwrap();
    for batch in [rows(1, [false; 3]), rows(2, [true, false, true])] {
        sink.write(&batch).await.unwrap();
        sink.checkpoint(Positions::new()).await.unwrap();
    }
    sink.close().await.unwrap();
}

async fn count_rows(table: &str) -> weir_writer::Result<usize> {
    let rows = Table::open(table).await?.scan().rows()?;
    rows.try_fold(0, async |count, batch| Ok(count + batch.num_rows())).await
}

/// Disables a file's checksums, as if another writer had made it. Otherwise they would catch every
/// mutation before the parsers saw it.
fn without_checksums(mut file: Vec<u8>) -> Vec<u8> {
    let find = |file: &[u8], mark: &[u8]| Vec::from_iter(memchr::memmem::find_iter(file, mark));
    for at in find(&file, b"weir.checksums:") {
        // This is the last byte of the header entry's key, just before the entry's length.
        file[at - 5] = 6;
    }
    for at in [find(&file, b"weir.checksums"), find(&file, b"weirSUM")].concat() {
        file[at] = b'_';
    }
    file
}

async fn read_mutants(block_format: &str, file: impl Fn(&Path) -> PathBuf, is_log: bool) {
    let folder = tempfile::tempdir().unwrap();
    let table = folder.path().to_str().unwrap();
    create(table, block_format).await;
    let file = file(folder.path());
    let original = without_checksums(std::fs::read(&file).unwrap());
    std::fs::write(&file, &original).unwrap();
    assert_eq!(count_rows(table).await.unwrap(), 1);
    for seed in seeds(1000) {
        let mutant = mutant(&original, seed, is_log);
        std::fs::write(&file, &mutant.bytes).unwrap();
        let mut outcome = count_rows(table).await.map(drop);
        if !is_log && outcome.is_ok() {
            outcome = Sink::builder(table).dry_run().await.map(drop);
        }
        // A panic on another thread comes back as an error.
        assert!(!format!("{outcome:?}").contains("panicked"), "{outcome:?}");
    }
}

fn log(table: &Path) -> PathBuf {
    let mut files = std::fs::read_dir(table).unwrap().map(|entry| entry.unwrap().path());
    files.find(|file| file.to_str().unwrap().contains(".log.")).unwrap()
}

#[tokio::test]
async fn avro_and_delete_blocks() {
    read_mutants("avro", log, true).await;
}

#[tokio::test]
async fn parquet_blocks() {
    read_mutants("parquet", log, true).await;
}

#[tokio::test]
async fn properties() {
    read_mutants("avro", |table| table.join(".hoodie/hoodie.properties"), false).await;
}

#[test]
fn a_file_name_that_is_read_is_spelt_again_with_the_same_meaning() {
    for name in ["p/0-a_1-0-0_20240229235959999.parquet", ".0-a_20240229235959999.log.1_1-0-0"] {
        for seed in seeds(20_000) {
            let mutant = mutant(name.as_bytes(), seed, false);
            if let Some(read) = DataFileName::parse(&String::from_utf8_lossy(&mutant.bytes)) {
                assert_eq!(DataFileName::parse(&read.to_string()).as_ref(), Some(&read));
            }
        }
    }
}
