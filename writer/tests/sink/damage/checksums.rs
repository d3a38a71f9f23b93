//! A changed bit in a data file is found, is never read as a value, and never enters a new file.

use futures::TryStreamExt;
use parquet::file::metadata::ParquetMetaDataReader;
use weir_compaction::{When, check_files};
use weir_timeline::MetaClient;
use weir_writer::{ErrorKind, Positions, Result, SinkBuilder};

use crate::support::rows::{Change, after, batch, collect, in_part, upsert};
use crate::support::{Kind, Lake, assert_fails, offline_settings};

const BLOCK_FORMATS: [&str; 2] = ["parquet", "avro"];

fn rows(ids: std::ops::Range<i64>, version: i64) -> Vec<Change> {
    ids.map(|id| in_part("p", upsert(id, version, format!("text {id} of {version}")))).collect()
}

fn one_group(lake: &Lake) -> SinkBuilder {
    lake.builder().option("hoodie.bucket.index.num.buckets", 1)
}

async fn commit(builder: SinkBuilder, changes: &[Change]) -> Result<()> {
    let mut sink = builder.open().await?;
    sink.write(&batch(changes)).await?;
    sink.checkpoint(Positions::new()).await?;
    sink.close().await.map(drop)
}

/// A base file, and a log with a block of deletes and a block of rows.
async fn base_and_log(block_format: &str) -> Lake {
    let lake = Lake::new(Kind::Mor);
    let mut changes = rows(2..6, 2);
    changes[0].is_delete = true;
    for changes in [rows(0..4, 1), changes] {
        let builder = one_group(&lake).option("hoodie.logfile.data.block.format", block_format);
        commit(builder, &changes).await.unwrap();
    }
    lake
}

async fn put_flipped(lake: &Lake, file: &str, original: &[u8], bit: usize) {
    let mut content = original.to_vec();
    content[bit / 8] ^= 1 << (bit % 8);
    lake.put(file, content).await;
}

async fn scan(lake: &Lake) -> Result<Vec<weir_writer::arrow::array::RecordBatch>> {
    lake.table().open().await?.scan().rows()?.try_collect().await
}

/// The middle of the `text` column in a base file's last row group.
fn bit_of_last_text(content: &bytes::Bytes) -> usize {
    let metadata = ParquetMetaDataReader::new().parse_and_finish(content).unwrap();
    let groups = metadata.row_groups();
    // The very last one may be too small to be copied.
    let (start, length) =
        groups[groups.len().saturating_sub(2)].columns().last().unwrap().byte_range();
    8 * (start + length / 2) as usize
}

#[tokio::test(start_paused = true)]
async fn verify_finds_a_changed_bit_in_every_byte_of_every_file() {
    let settings = offline_settings(&[]).0;
    for block_format in BLOCK_FORMATS {
        let lake = base_and_log(block_format).await;
        let (meta_client, _) = MetaClient::inspect(lake.context(lake.store.clone())).await.unwrap();
        let check = async |only: &str| {
            check_files(&meta_client, &settings, |file| !file.ends_with(only), |_| ())
                .await
                .unwrap()
        };
        let mut files = lake.data_files().await;
        assert_eq!(files.len(), 2);
        files.retain(|file| block_format == "avro" || file.contains(".log."));
        for file in files {
            let (original, sound) = (lake.get(&file).await, check(&file).await);
            assert_eq!((sound.damaged.len(), sound.without_checksums), (0, 0));
            for bit in (0..original.len()).map(|byte| 8 * byte + byte % 8) {
                put_flipped(&lake, &file, &original, bit).await;
                assert_eq!(check(&file).await.damaged.len(), 1, "bit {bit} of {file}");
            }
            lake.put(&file, original).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_gives_the_right_rows_or_names_the_damaged_file() {
    for block_format in BLOCK_FORMATS {
        let lake = base_and_log(block_format).await;
        let expected = scan(&lake).await.unwrap();
        for file in lake.data_files().await {
            let original = lake.get(&file).await;
            for bit in (0..8 * original.len()).step_by(211) {
                put_flipped(&lake, &file, &original, bit).await;
                match scan(&lake).await {
                    Ok(found) => assert_eq!(found, expected, "bit {bit} of {file}"),
                    failed => assert_fails(failed, ErrorKind::Corrupt, &[&file]),
                }
            }
            lake.put(&file, original).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn files_of_many_checksums_are_checked_in_little_memory() {
    let long = |id: i64| in_part("p", upsert(id, 1, format!("{id:04}").repeat(250)));
    let changes: Vec<_> = (0..1000).map(long).collect();
    for block_format in BLOCK_FORMATS {
        let lake = Lake::new(Kind::Mor);
        for changes in [&changes[..700], &changes[300..]] {
            let builder = one_group(&lake)
                .option("hoodie.logfile.data.block.format", block_format)
                .option("hoodie.parquet.compression.codec", "uncompressed");
            commit(builder, changes).await.unwrap();
        }
        let table = lake.table().option("write.merge.max_memory", 0.5).open().await.unwrap();
        assert_eq!(collect(table.scan()).await, after(Kind::Mor, &changes));
        for file in lake.data_files().await {
            let original = lake.get(&file).await;
            for byte in [100_000, 400_000, 650_000] {
                put_flipped(&lake, &file, &original, 8 * byte).await;
                let outcome = table.scan().rows().unwrap().try_collect::<Vec<_>>().await;
                assert_fails(outcome, ErrorKind::Corrupt, &[&file, "checksum"]);
            }
            lake.put(&file, original).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_compaction_takes_no_changed_row_and_no_changed_delete() {
    let lake = base_and_log("avro").await;
    let plan = lake.services(&[]).await.plan_compaction(When::Now).await.unwrap()[0];
    let (base, log) = (lake.files(".parquet").await.remove(0), lake.files(".log.").await.remove(0));
    // The second is the deleted key, `2`, and its partition, `p`.
    for (file, text) in [(&base, &b"text 0"[..]), (&log, b"2\x02\x02p"), (&log, b"text 5")] {
        let original = lake.get(file).await;
        let at = original.windows(text.len()).position(|bytes| bytes == text).unwrap();
        put_flipped(&lake, file, &original, 8 * at).await;
        let outcome = lake.services(&[]).await.run(&plan, true).await;
        assert_fails(outcome, ErrorKind::Corrupt, &[file, "checksum"]);
        assert_eq!(lake.data_files().await.len(), 2);
        lake.put(file, original).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_clustering_takes_no_changed_row() {
    let lake = Lake::new(Kind::Append);
    lake.commit(&rows(0..50, 1)).await;
    let file = lake.data_files().await.remove(0);
    lake.commit(&rows(50..100, 1)).await;
    let original = lake.get(&file).await;
    put_flipped(&lake, &file, &original, bit_of_last_text(&original)).await;

    let mut services = lake.services(&[]).await;
    let plan = services.plan_clustering(When::Now).await.unwrap().unwrap();

    assert_fails(services.run(&plan, true).await, ErrorKind::Corrupt, &[&file, "checksum"]);
    assert_eq!(lake.data_files().await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_rewrite_neither_merges_nor_copies_a_changed_row_group() {
    let lake = Lake::new(Kind::Cow);
    let builder = || {
        one_group(&lake)
            .option("write.parquet.block.size", 0.01)
            .option("write.merge.max_memory", 0.5)
    };
    commit(builder(), &rows(2000..4000, 1)).await.unwrap();
    let file = lake.data_files().await.remove(0);
    let original = lake.get(&file).await;
    put_flipped(&lake, &file, &original, bit_of_last_text(&original)).await;

    // The first change touches only the first row group, and the second touches all.
    for changes in [rows(2000..2001, 2), rows(2000..4000, 2)] {
        assert_fails(commit(builder(), &changes).await, ErrorKind::Corrupt, &[&file, "checksum"]);
    }
    assert_eq!(lake.commits().await.len(), 1);
}
