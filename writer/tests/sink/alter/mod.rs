//! Alterations of every kind of table, and the writes that follow them.

mod columns;
mod crashes;
mod keys;
mod neighbours;
mod removal;

use futures::TryStreamExt;
use weir_writer::arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use weir_writer::arrow::compute::cast;
use weir_writer::arrow::datatypes::{DataType, Field, Schema};
use weir_writer::arrow::util::display::array_value_to_string;
use weir_writer::maintenance::{AlterReport, AlterRequest, MaintenanceBuilder};
use weir_writer::{DELETE_FLAG, Positions, Result, Scan, Sink, SinkBuilder, parse_type};

use crate::support::{Kind, Lake, rest};

fn keyed_lakes() -> [Lake; 4] {
    let (with_buckets, with_state) = (Lake::new, Lake::with_state_index);
    [with_buckets(Kind::Cow), with_buckets(Kind::Mor), with_state(Kind::Cow), with_state(Kind::Mor)]
}

fn lakes() -> Vec<Lake> {
    keyed_lakes().into_iter().chain([Lake::new(Kind::Append)]).collect()
}

fn request() -> AlterRequest {
    AlterRequest::default()
}

fn typed(text: &str) -> DataType {
    parse_type(text).unwrap()
}

/// A sink that gives no option that defines the table.
fn plain_builder(lake: &Lake) -> SinkBuilder {
    let usual = lake.builder();
    let builder = Sink::builder(usual.location())
        .store(lake.store.clone())
        .clock(usual.given_clock())
        .ids(usual.given_ids())
        .compute_runtime(tokio::runtime::Handle::current());
    [
        "hoodie.embed.timeline.server",
        "hoodie.table.services.enabled",
        "write.tasks",
        "write.task.max.size",
        "state.local-dir",
    ]
    .into_iter()
    .filter_map(|key| Some((key, usual.option_value(key)?)))
    .fold(builder, |builder, (key, value)| builder.option(key, value))
}

fn maintenance(lake: &Lake) -> MaintenanceBuilder {
    plain_builder(lake).maintenance()
}

/// Alters the table, after a dry run that must come to the same result and change nothing.
async fn alter(lake: &Lake, request: AlterRequest) -> Result<AlterReport> {
    let (files, rows) = (lake.files("").await, dump(lake).await);
    let expected = maintenance(lake).alter_dry_run(&request).await;
    assert_eq!(lake.files("").await, files);
    let data_files = lake.data_files().await;
    let report = maintenance(lake).alter(&request).await;
    let outcome = |report: &Result<AlterReport>| match report {
        Ok(it) => Ok((it.changes.clone(), it.rows, it.removed_rows, it.changed_rows, it.replaced)),
        Err(error) => Err(error.to_string()),
    };
    assert_eq!(outcome(&report), outcome(&expected));
    if report.is_err() {
        assert_eq!((lake.data_files().await, dump(lake).await), (data_files, rows));
    }
    assert_sound(lake).await;
    report
}

async fn assert_sound(lake: &Lake) {
    assert_eq!(lake.maintenance().verify().await.unwrap().faults, []);
    lake.assert_hudi_sees_the_live_files().await;
}

/// Rows from a header such as `id:long|text:string`, and lines such as `1|a`. A `-` is null, and a
/// line that begins with `!` is a delete.
fn batch(header: &str, lines: &[&str]) -> RecordBatch {
    let mut columns: Vec<(&str, ArrayRef)> = Vec::new();
    for (at, column) in header.split('|').enumerate() {
        let (name, type_text) = column.split_once(':').unwrap();
        let cells = lines.iter().map(|line| line.trim_start_matches('!').split('|').nth(at));
        let texts: StringArray = cells.map(|cell| cell.filter(|cell| *cell != "-")).collect();
        let values = cast(&texts, &typed(type_text)).unwrap();
        assert_eq!(values.null_count(), texts.null_count(), "{column}");
        columns.push((name, values));
    }
    if lines.iter().any(|line| line.starts_with('!')) {
        let flags = lines.iter().map(|line| line.starts_with('!').to_string());
        let flags = cast(&StringArray::from_iter_values(flags), &DataType::Boolean).unwrap();
        columns.push((DELETE_FLAG, flags));
    }
    RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|it| (it.0, it.1, true)))
        .unwrap()
}

async fn commit(builder: SinkBuilder, header: &str, lines: &[&str]) {
    let mut sink = builder.open().await.unwrap();
    sink.write(&batch(header, lines)).await.unwrap();
    sink.checkpoint(Positions::new()).await.unwrap();
    sink.close().await.unwrap();
    rest(10).await;
}

async fn write(lake: &Lake, header: &str, lines: &[&str]) {
    commit(plain_builder(lake), header, lines).await;
}

/// Creates the lake's kind of table, with the key `id` and the partition column `part` unless
/// `options` say otherwise. A keyed table is ordered by `version`.
async fn create(lake: &Lake, options: &[(&str, &str)], header: &str, lines: &[&str]) {
    let mut builder = lake.builder().schema(batch(header, &[]).schema());
    if builder.option_value("table.type").is_some() {
        builder = builder.option("ordering.fields", "version");
    }
    let builder = options.iter().fold(builder, |it, (key, value)| it.option(*key, value));
    commit(builder, header, lines).await;
}

fn header_of(schema: &Schema) -> String {
    let column = |it: &Field| format!("{}:{}", it.name(), weir_writer::type_name(it.data_type()));
    schema.fields().iter().map(|field| column(field)).collect::<Vec<_>>().join("|")
}

fn lines_of(batch: &RecordBatch) -> impl Iterator<Item = String> {
    (0..batch.num_rows()).map(|row| {
        let cell = |column: &ArrayRef| match column.is_null(row) {
            true => "-".to_owned(),
            false => array_value_to_string(column, row).unwrap(),
        };
        batch.columns().iter().map(cell).collect::<Vec<_>>().join("|")
    })
}

/// The header, and then the sorted lines.
async fn scanned(scan: Scan<'_>) -> Vec<String> {
    let rows = scan.rows().unwrap();
    let header = header_of(&rows.schema());
    let batches: Vec<_> = rows.try_collect().await.unwrap();
    let mut lines: Vec<_> = batches.iter().flat_map(lines_of).collect();
    lines.sort();
    [header].into_iter().chain(lines).collect()
}

async fn dump(lake: &Lake) -> Vec<String> {
    scanned(lake.table().open().await.unwrap().scan()).await
}

/// Each row's values in these columns, which may be meta columns.
async fn column(lake: &Lake, names: &str) -> Vec<String> {
    let table = lake.table().open().await.unwrap();
    scanned(table.scan().columns(names.split('|'))).await.split_off(1)
}

async fn properties(lake: &Lake) -> String {
    String::from_utf8(lake.get(".hoodie/hoodie.properties").await.to_vec()).unwrap()
}

const HEADER: &str = "part:string|id:long|version:long|text:string";
const KEY: &str = "hoodie.datasource.write.recordkey.field";
const PARTITION: &str = "hoodie.datasource.write.partitionpath.field";
const HIVE_STYLE: (&str, &str) = ("hoodie.datasource.write.hive_style_partitioning", "true");

/// A keyed table with the rows 1 to 4, a kept delete of 5 at version 7, and logs if it is MOR.
async fn create_with_delete(lake: &Lake, options: &[(&str, &str)]) {
    create(lake, options, HEADER, &["a|1|1|x", "a|2|1|old", "b|3|1|z", "b|5|1|gone"]).await;
    write(lake, HEADER, &["a|2|2|y", "b|4|1|-", "!b|5|7|-"]).await;
}

const ROWS: [&str; 4] = ["a|1|1|x", "a|2|2|y", "b|3|1|z", "b|4|1|-"];

fn table(header: &str, lines: &[&str]) -> Vec<String> {
    [header].iter().chain(lines).map(|line| line.to_string()).collect()
}

async fn positions(lake: &Lake) -> Positions {
    lake.table().open().await.unwrap().positions().clone()
}
