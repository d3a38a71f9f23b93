//! Parquet and Arrow IPC.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, Float32Array, Int32Array, Int64Array, ListArray, RecordBatch, StringArray,
    StructArray, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field;
use arrow::ipc::writer::{FileWriter, StreamWriter};
use parquet::arrow::ArrowWriter;
use parquet::data_type::{Int96, Int96Type};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::{Folder, Loaded, MEMORY_BYTES, load, numbers};

fn batch(columns: Vec<(&str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

pub(super) fn ids(range: Range<i64>) -> RecordBatch {
    batch(vec![("id", Arc::new(Int64Array::from_iter_values(range)))])
}

/// Writes a row group for each batch, without size statistics, as older writers do.
pub(super) fn parquet(batches: &[RecordBatch]) -> Vec<u8> {
    let properties = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::None);
    let mut writer =
        ArrowWriter::try_new(Vec::new(), batches[0].schema(), Some(properties.build())).unwrap();
    for batch in batches {
        writer.write(batch).unwrap();
        writer.flush().unwrap();
    }
    writer.into_inner().unwrap()
}

pub(super) fn arrow_file(batches: &[RecordBatch]) -> Vec<u8> {
    let mut writer = FileWriter::try_new(Vec::new(), &batches[0].schema()).unwrap();
    batches.iter().for_each(|it| writer.write(it).unwrap());
    writer.into_inner().unwrap()
}

pub(super) fn arrow_stream(batches: &[RecordBatch]) -> Vec<u8> {
    let mut writer = StreamWriter::try_new(Vec::new(), &batches[0].schema()).unwrap();
    batches.iter().for_each(|it| writer.write(it).unwrap());
    writer.into_inner().unwrap()
}

fn in_every_form(batches: &[RecordBatch]) -> [(&'static str, Vec<u8>); 3] {
    [
        ("a.parquet", parquet(batches)),
        ("a.feather", arrow_file(batches)),
        ("a.arrows", arrow_stream(batches)),
    ]
}

#[test]
fn rows_come_in_order_in_small_chunks_that_know_their_row() {
    let batches = [ids(0..20_000), ids(20_000..20_001), ids(20_001..30_000)];
    for (name, content) in in_every_form(&batches) {
        let loaded = load(name, content, "", None);
        assert_eq!(loaded.rows(), numbers(0..30_000));
        assert!(loaded.chunks.iter().all(|it| it.batch.num_rows() <= 8192));
        assert!(loaded.chunks[1].origin(7).ends_with(&format!("{name}, row 8200")));
    }
}

#[test]
fn wide_rows_make_small_chunks_that_pin_nothing_larger() {
    let text = "x".repeat(100_000);
    let strings = StringArray::from_iter_values(std::iter::repeat_n(&text, 60));
    for (name, content) in in_every_form(&[batch(vec![("s", Arc::new(strings))])]) {
        let loaded = load(name, content, "", None);
        assert_eq!(loaded.rows(), vec![text.clone(); 60]);
        for chunk in loaded.chunks {
            assert!(chunk.batch.get_array_memory_size() <= MEMORY_BYTES / 4, "{name}");
        }
    }
}

#[test]
fn a_row_past_the_limit_is_refused_after_those_before_it() {
    let strings = StringArray::from(vec!["a".to_owned(), "x".repeat(17 << 20)]);
    let content = arrow_stream(&[batch(vec![("s", Arc::new(strings))])]);
    let loaded = load("a.arrows", content, "", None);
    loaded.assert_refused(&["a.arrows, row 2", "16 MiB"]);
    assert_eq!(loaded.delivered(), ["a"]);
}

#[test]
fn a_parquet_row_past_the_limit_is_refused_before_it_is_decoded() {
    let lists = |lengths: [usize; 4], values: ArrayRef| -> ArrayRef {
        let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
        Arc::new(ListArray::new(item, OffsetBuffer::from_lengths(lengths), values, None))
    };
    let ones = |count| Arc::new(Int32Array::from_value(1, count)) as ArrayRef;
    let texts = |count| Arc::new(StringArray::new_repeated("x".repeat(100_000), count)) as ArrayRef;
    for (column, place) in [
        (Arc::new(StringArray::from(vec!["x".repeat(129 << 20)])) as ArrayRef, "row 2"),
        (lists([3, 0, 4_300_000, 1], ones(4_300_004)), "row 4"),
        (lists([100, 170, 0, 100], texts(370)), "row 3"),
    ] {
        let parts = [column.slice(0, 0), new_null_array(column.data_type(), 1), column];
        let part = |it| RecordBatch::try_from_iter_with_nullable([("s", it, true)]).unwrap();
        let loaded = load("a.parquet", parquet(&parts.map(part)), "", None);
        loaded.assert_refused(&[place, "16 MiB", "`s`", "in this row"]);
        assert_eq!(loaded.delivered(), ["~"]);
    }
    let within = lists([100, 160, 0, 100], texts(360));
    let loaded = load("a.parquet", parquet(&[batch(vec![("s", within)])]), "", None);
    assert_eq!(loaded.rows().len(), 4);
}

#[test]
fn schemas_are_joined_by_name() {
    let int = || Arc::new(Int32Array::from(vec![1])) as ArrayRef;
    let nested = Arc::new(StructArray::from(batch(vec![("a b", int())])));
    let first = vec![("_hoodie_record_key", int()), ("ID", int()), ("s", nested)];
    let folder = Folder::new();
    folder.write("a.parquet", parquet(&[batch(first)]));
    folder.write("b.arrow", arrow_file(&[ids(2..3)]));
    folder.write("c.csv", "id,note\n3,x\n");
    let loaded = Loaded::new(folder.open("", "").unwrap(), None, None);
    assert_eq!(loaded.types(), ["ID Int64", r#"s Struct("a_b": non-null Int32)"#, "note Utf8"]);
    assert_eq!(loaded.rows(), ["1|{a b: 1}", "2", "3|x"]);

    let clash = batch(vec![("s", Arc::new(Float32Array::from(vec![1.0])))]);
    folder.write("d.parquet", parquet(&[clash]));
    Loaded::new(folder.open("", "").unwrap(), None, None).assert_refused(&[
        "`s`",
        "a.parquet",
        "d.parquet",
    ]);
}

#[test]
fn int96_timestamps_keep_distant_years() {
    let schema = Arc::new(parse_message_type("message m { required int96 t; }").unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let last_julian_day = Int96::from(vec![1000, 0, 5_373_484]);
    (column.typed::<Int96Type>().write_batch(&[last_julian_day], None, None)).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let loaded = load("a.parquet", writer.into_inner().unwrap(), "", None);
    assert_eq!(loaded.rows(), ["9999-12-31T00:00:00.000001Z"]);
}

#[test]
fn a_truncated_or_misnamed_file_is_refused() {
    for (name, content) in in_every_form(&[ids(0..1000)]) {
        for length in [0, 3, content.len() / 2] {
            load(name, &content[..length], "", None).assert_refused(&[name, "cut short"]);
        }
        load(name, "id\n1\n", "", None).assert_refused(&[name, "--format"]);
        load("a.csv", content, "", None).assert_refused(&["a.csv holds", "--format"]);
    }
}
