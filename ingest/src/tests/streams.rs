//! Pipes, which stand in for standard input too.

use std::io::{PipeReader, PipeWriter, Write};
use std::os::fd::AsRawFd;
use std::time::Duration;

use arrow::datatypes::DataType;
use tokio::time::timeout;

use super::columnar::{arrow_file, arrow_stream, ids, parquet};
use super::{Loaded, gzip, infer, list, numbers, rows, table, text};
use crate::source::files::inputs::InputFiles;
use crate::target::Rules;
use crate::workers::Chunks;

/// Opens a pipe as an input, as process substitution does. The returned reader must live until the
/// input has opened it.
fn pipe(first: impl AsRef<[u8]>) -> (InputFiles, PipeWriter, PipeReader) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(first.as_ref()).unwrap();
    let inputs = list([format!("/dev/fd/{}", reader.as_raw_fd()).into()], "").unwrap();
    assert!(inputs.is_stream() && inputs.total_bytes().is_none());
    (inputs, writer, reader)
}

async fn next_rows(chunks: &mut Chunks) -> Result<Vec<String>, String> {
    let chunk = timeout(Duration::from_secs(30), chunks.next()).await;
    let chunk = chunk.unwrap().unwrap().map_err(text)?;
    assert_eq!(chunk.positions().pop(), None);
    Ok(rows(&chunk.batch))
}

#[test]
fn the_first_bytes_tell_the_format() {
    for content in [
        b"id\n0\n1\n".to_vec(),
        b"[id]\n0\n1".to_vec(),
        b" {\"id\":0}\n{\"id\":1}".to_vec(),
        gzip("[ {\"id\":0}, {\"id\":1} ]"),
        parquet(&[ids(0..2)]),
        arrow_file(&[ids(0..2)]),
        arrow_stream(&[ids(0..2)]),
    ] {
        let (inputs, writer, _reader) = pipe(content);
        drop(writer);
        assert_eq!(Loaded::new(inputs, None, None).rows(), numbers(0..2));
    }
}

#[tokio::test]
async fn records_are_delivered_as_they_arrive() {
    let streams = [arrow_stream(&[ids(1..2)]), arrow_stream(&[ids(23..24)])];
    let (start, end) = streams[1].split_at(20);
    for [first, half, rest] in [
        [&b"id\n1\n"[..], b"2", b"3\n"],
        [b"{\"id\":1}", b"\n{\"id\":2", b"3}"],
        [&streams[0], start, end],
    ] {
        let (mut inputs, mut writer, _reader) = pipe(first);
        let schema = infer(&mut inputs).unwrap();
        let mut chunks = inputs.read(schema, Rules::default()).unwrap();
        assert_eq!(next_rows(&mut chunks).await.unwrap(), ["1"]);
        writer.write_all(half).unwrap();
        assert!(timeout(Duration::from_millis(20), chunks.next()).await.is_err());
        writer.write_all(rest).unwrap();
        assert_eq!(next_rows(&mut chunks).await.unwrap(), ["23"]);
        // The pipe is still open, and a thread is waiting on it.
        drop(chunks);
    }
}

#[tokio::test]
async fn a_later_misfit_names_the_schema_flag() {
    for misfit in ["2.5", "007"] {
        let (mut inputs, mut writer, _reader) = pipe("id\n1\n");
        let schema = infer(&mut inputs).unwrap();
        assert_eq!(schema, table(&[("id", DataType::Int64)]));
        writeln!(writer, "{misfit}").unwrap();
        let mut chunks = inputs.read(schema, Rules::default()).unwrap();
        assert_eq!(next_rows(&mut chunks).await.unwrap(), ["1"]);
        let error = next_rows(&mut chunks).await.unwrap_err();
        assert!(error.contains("line 3, field `id`") && error.contains("--schema"), "{error}");
    }
}

#[test]
fn a_bad_record_among_the_first_leaves_no_trace_in_the_schema() {
    let (inputs, _writer, _reader) = pipe("{\"id\":1}\n{\"id\":\"x\",\"b\":}\n");
    let loaded = Loaded::new(inputs, None, None);
    loaded.assert_refused(&["line 2"]);
    assert_eq!(loaded.schema, table(&[("id", DataType::Int64)]));
    assert_eq!(loaded.delivered(), ["1"]);
}

#[test]
fn an_empty_stream_has_no_schema() {
    let (mut inputs, writer, _reader) = pipe("");
    drop(writer);
    assert!(inputs.infer_schema().unwrap().fields.is_empty());
}
