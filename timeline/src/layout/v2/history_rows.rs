//! The Parquet files of the history, with one row for each instant.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, ZstdLevel};
use parquet::data_type::{ByteArray, ByteArrayType, Int32Type};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;
use parquet::record::Field;
use parquet::schema::parser::parse_message_type;
use weir_storage::{Error, Result};

use crate::layout::ArchivedInstant;
use crate::{Action, Instant, State, TableVersion};

const SCHEMA: &str = "message org.apache.hudi.avro.model.HoodieLSMTimelineInstant {
    optional binary instantTime (STRING);
    optional binary completionTime (STRING);
    optional binary action (STRING);
    optional binary metadata;
    optional binary plan;
    required int32 version;
}";
const ROW_VERSION: i32 = 1;
const ROW_GROUP_BYTES: usize = 2 << 20;

/// A commit's metadata can be large, so few rows are decoded at once.
const READ_ROWS: usize = 8;

#[derive(Default)]
pub(super) struct Row {
    time: Option<Bytes>,
    completed: Option<Bytes>,
    action: Option<Bytes>,
    pub(super) metadata: Option<Bytes>,
    plan: Option<Bytes>,
}

impl Row {
    pub(super) fn new(ArchivedInstant { instant, metadata, plan }: ArchivedInstant) -> Self {
        Self {
            time: Some(instant.time.to_string().into()),
            completed: instant.completed().map(|time| time.to_string().into()),
            action: Some(instant.action.name().into()),
            metadata: Some(metadata),
            plan,
        }
    }

    pub(super) fn instant(&self, version: TableVersion) -> Option<Instant> {
        fn text(value: &Option<Bytes>) -> Option<&str> {
            str::from_utf8(value.as_ref()?).ok()
        }
        let time = text(&self.time)?.parse().ok()?;
        let completed = text(&self.completed).and_then(|time| time.parse().ok()).unwrap_or(time);
        let action = Action::named(text(&self.action)?)?;
        Some(Instant { time, action, state: State::Completed(completed), version })
    }

    fn bytes(&self) -> usize {
        self.values().into_iter().flatten().map(Bytes::len).sum()
    }

    fn values(&self) -> [&Option<Bytes>; 5] {
        [&self.time, &self.completed, &self.action, &self.metadata, &self.plan]
    }
}

pub(super) fn read(
    name: &str,
    content: Bytes,
    mut visit: impl FnMut(Row) -> Result<()>,
) -> Result<()> {
    let damaged = |cause| Error::damaged(name, cause);
    let file = SerializedFileReader::new(content).map_err(damaged)?;
    for stored in file.get_row_iter(None).map_err(damaged)?.with_batch_size(READ_ROWS) {
        let mut row = Row::default();
        for (column, field) in stored.map_err(damaged)?.into_columns() {
            let value = match field {
                Field::Str(text) => Some(text.into()),
                Field::Bytes(bytes) => Some(Bytes::copy_from_slice(bytes.data())),
                _ => None,
            };
            match column.as_str() {
                "instantTime" => row.time = value,
                "completionTime" => row.completed = value,
                "action" => row.action = value,
                "metadata" => row.metadata = value,
                "plan" => row.plan = value,
                _ => {}
            }
        }
        visit(row)?;
    }
    Ok(())
}

/// Encodes a file in memory, which cannot fail.
pub(super) struct RowWriter {
    file: SerializedFileWriter<Vec<u8>>,
    waiting: Vec<Row>,
    waiting_bytes: usize,
}

const FITS: &str = "history rows fit their schema";

impl RowWriter {
    pub(super) fn new() -> Self {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_dictionary_enabled(false);
        for column in ["metadata", "plan"] {
            properties =
                properties.set_column_statistics_enabled(column.into(), EnabledStatistics::None);
        }
        let schema = Arc::new(parse_message_type(SCHEMA).expect(FITS));
        let file = SerializedFileWriter::new(Vec::new(), schema, properties.build().into());
        Self { file: file.expect(FITS), waiting: Vec::new(), waiting_bytes: 0 }
    }

    pub(super) fn push(&mut self, row: Row) {
        if self.waiting_bytes >= ROW_GROUP_BYTES {
            self.end_row_group().expect(FITS);
        }
        self.waiting_bytes += row.bytes();
        self.waiting.push(row);
    }

    pub(super) fn finish(mut self) -> Bytes {
        self.end_row_group().and_then(|()| self.file.into_inner()).expect(FITS).into()
    }

    fn end_row_group(&mut self) -> parquet::errors::Result<()> {
        let (rows, mut group) = (std::mem::take(&mut self.waiting), self.file.next_row_group()?);
        self.waiting_bytes = 0;
        for index in 0.. {
            let Some(mut column) = group.next_column()? else { break };
            let cells: Vec<_> =
                rows.iter().filter_map(|row| row.values().get(index).copied()).collect();
            if cells.is_empty() {
                column.typed::<Int32Type>().write_batch(
                    &vec![ROW_VERSION; rows.len()],
                    None,
                    None,
                )?;
            } else {
                let levels: Vec<_> = cells.iter().map(|cell| i16::from(cell.is_some())).collect();
                let values: Vec<_> =
                    cells.into_iter().flatten().cloned().map(ByteArray::from).collect();
                column.typed::<ByteArrayType>().write_batch(&values, Some(&levels), None)?;
            }
            column.close()?;
        }
        group.close().map(drop)
    }
}
