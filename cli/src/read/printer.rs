//! Turns batches into the bytes of an output format, as they come.

use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow::array::{Array, ArrayData, ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow::util::pretty::pretty_format_batches_with_schema;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use weir_writer::GREGORIAN_FOOTER_ENTRY;

use super::csv;
use crate::report::escaped;

/// The table format sizes its columns to fit a page of this many rows.
const PAGE_ROWS: usize = 1000;
const ROW_GROUP_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Table,
    Csv,
    #[value(alias = "json", alias = "ndjson")]
    Jsonl,
    Parquet,
}

pub(super) enum Printer {
    Table { schema: SchemaRef, page: Vec<RecordBatch>, has_printed: bool },
    Csv { header: Vec<u8> },
    Jsonl,
    Parquet(Box<ArrowWriter<Vec<u8>>>),
}

impl Printer {
    pub(super) fn new(format: Format, schema: SchemaRef) -> Result<Self> {
        Ok(match format {
            Format::Table => Self::Table { schema, page: Vec::new(), has_printed: false },
            Format::Csv => Self::Csv { header: csv::header(&schema) },
            Format::Jsonl => Self::Jsonl,
            Format::Parquet => {
                let (key, value) = GREGORIAN_FOOTER_ENTRY;
                let properties = (WriterProperties::builder().set_compression(Compression::SNAPPY))
                    .set_key_value_metadata(Some(vec![KeyValue::new(
                        key.to_owned(),
                        value.to_owned(),
                    )]))
                    .build();
                Self::Parquet(ArrowWriter::try_new(Vec::new(), schema, Some(properties))?.into())
            }
        })
    }

    pub(super) fn write(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        if !matches!(self, Self::Parquet(_)) {
            for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
                ensure!(
                    is_printable(&column.to_data()),
                    "column `{}` holds a date or time beyond the year 262,000, which has no \
                     text. Use --format parquet",
                    field.name()
                );
            }
        }
        match self {
            Self::Table { schema, page, has_printed } => {
                page.push(batch.clone());
                if page.iter().map(RecordBatch::num_rows).sum::<usize>() < PAGE_ROWS {
                    return Ok(Vec::new());
                }
                *has_printed = true;
                table(schema, &std::mem::take(page))
            }
            Self::Csv { header } => csv::append_rows(std::mem::take(header), batch),
            Self::Jsonl => Ok(weir_ingest::json_lines(batch)?),
            Self::Parquet(writer) => {
                writer.write(batch)?;
                if writer.memory_size() >= ROW_GROUP_BYTES {
                    writer.flush()?;
                }
                Ok(std::mem::take(writer.inner_mut()))
            }
        }
    }

    /// Returns the rows that the table format has buffered to size its columns.
    pub(super) fn flush(&mut self) -> Result<Vec<u8>> {
        match self {
            Self::Table { schema, page, .. } if page.iter().any(|it| it.num_rows() > 0) => {
                table(schema, &std::mem::take(page))
            }
            _ => Ok(Vec::new()),
        }
    }

    pub(super) fn finish(self) -> Result<Vec<u8>> {
        match self {
            Self::Table { schema, page, has_printed } if !page.is_empty() || !has_printed => {
                table(&schema, &page)
            }
            Self::Table { .. } | Self::Jsonl => Ok(Vec::new()),
            Self::Csv { header } => Ok(header),
            Self::Parquet(writer) => Ok(writer.into_inner()?),
        }
    }
}

/// Returns whether Arrow can format every date and timestamp in `data`. For one that is out of
/// range, it would print its error message as the value.
fn is_printable(data: &ArrayData) -> bool {
    const DAYS_MAX: u64 = 95_000_000;
    let mut rows = (0..data.len()).filter(|row| data.is_valid(*row));
    match data.data_type() {
        DataType::Date32 => {
            rows.all(|row| u64::from(data.buffer::<i32>(0)[row].unsigned_abs()) < DAYS_MAX)
        }
        DataType::Timestamp(unit, _) => {
            let units_per_day =
                if *unit == TimeUnit::Millisecond { 86_400_000 } else { 86_400_000_000 };
            rows.all(|row| data.buffer::<i64>(0)[row].unsigned_abs() / units_per_day < DAYS_MAX)
        }
        _ => data.child_data().iter().all(is_printable),
    }
}

/// Lays out a page as a table. Values are escaped first, so that the columns line up.
fn table(schema: &SchemaRef, page: &[RecordBatch]) -> Result<Vec<u8>> {
    let as_text = |field: &FieldRef| Field::new(field.name(), DataType::Utf8, true);
    let schema = Arc::new(Schema::new(schema.fields().iter().map(as_text).collect::<Fields>()));
    let cells = |column: &ArrayRef| {
        let formatter = ArrayFormatter::try_new(column, &FormatOptions::default())?;
        let cell =
            |row| Ok(Some(escaped(&formatter.value(row).try_to_string()?).replace('\t', "\\t")));
        Ok(Arc::new((0..column.len()).map(cell).collect::<Result<StringArray>>()?) as ArrayRef)
    };
    let mut shown = Vec::new();
    for batch in page {
        let columns = batch.columns().iter().map(cells).collect::<Result<_>>()?;
        shown.push(RecordBatch::try_new(schema.clone(), columns)?);
    }
    Ok(format!("{}\n", pretty_format_batches_with_schema(schema, &shown)?).into_bytes())
}
