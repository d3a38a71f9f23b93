//! Reads Parquet, one job for each row group.

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;
use parquet::column::page::{Page, PageReader};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::Int96Type;
use parquet::file::metadata::{
    ColumnChunkMetaData, ParquetMetaDataReader, ParquetStatisticsPolicy, RowGroupMetaData,
};
use parquet::file::serialized_reader::SerializedPageReader;
use weir_table::{Calendar, least_batch_bytes, unpack_dictionaries, with_dictionaries};

use crate::config::format::FormatKind;
use crate::format::columnar::band_file::BandFile;
use crate::format::columnar::provenance::{End, RowProvenance, damaged};
use crate::format::columnar::split::Pieces;
use crate::format::columnar::{bands, oversized, schema};
use crate::limits::{CHUNK_ROWS_MAX, ReadMemory};
use crate::names::quoted;
use crate::panics::without_panic;
use crate::record::chunk::{Chunk, share};
use crate::record::records::Provenance;
use crate::record::rows::Rows;
use crate::stream::shared_file::SharedFile;
use crate::workers::{Jobs, Output};

/// The memory that decoding a column usually takes: a page and a dictionary of 1 MiB each.
const COLUMN_WORKING_BYTES: usize = 2 << 20;
/// The memory of a column's decoders and its codec.
const DECODER_BYTES: usize = 48 << 10;

#[derive(Clone)]
pub(crate) struct Parquet {
    file: SharedFile,
    metadata: ArrowReaderMetadata,
}

impl Parquet {
    pub(crate) fn open(file: SharedFile) -> Result<Self> {
        let options =
            ArrowReaderOptions::new().with_column_stats_policy(ParquetStatisticsPolicy::SkipAll);
        let mut metadata = ArrowReaderMetadata::load(&file, options.clone())?;
        let leaves = metadata.parquet_schema().columns();
        if leaves.iter().any(|leaf| leaf.physical_type() == Type::INT96) {
            let mut types = leaves.iter().map(|leaf| leaf.physical_type());
            let fields: Vec<_> = (metadata.schema().fields().iter())
                .map(|field| int96_as_micros(field, &mut types))
                .collect();
            let options = options.with_schema(Arc::new(Schema::new(fields)));
            metadata = ArrowReaderMetadata::try_new(Arc::clone(metadata.metadata()), options)?;
        }
        Ok(Self { file, metadata })
    }

    pub(crate) fn schema(&self) -> SchemaRef {
        Arc::clone(self.metadata.schema())
    }

    pub(crate) fn has_rows(&self) -> bool {
        row_count(self.metadata.metadata().row_groups()) > 0
    }

    /// Submits the row groups that are not loaded yet. Returns an [`End`] if no rows are left,
    /// since no chunk will then mark the file as fully loaded.
    pub(crate) fn read(
        self,
        rows: &Arc<RowProvenance>,
        memory: ReadMemory,
        jobs: &Jobs,
    ) -> Result<Option<End>> {
        let groups = self.metadata.metadata().row_groups();
        let file_rows = row_count(groups);
        let leaves = self.metadata.parquet_schema().num_columns();
        let (chunk_bytes, mut end_row) = (memory.chunk_bytes().max(least_batch_bytes(leaves)), 0);
        for (index, group) in groups.iter().enumerate() {
            let group_start = end_row;
            end_row += row_count(&groups[index..=index]);
            let first_row = group_start.max(rows.loaded_rows);
            if first_row >= end_row {
                continue;
            }
            let found =
                without_panic(|| oversized::find(&self.file, group, memory.page_bytes_max()))
                    .map_err(|error| {
                        damaged(&rows.origin(first_row), FormatKind::Parquet, error)
                    })?;
            if let Some((row, problem)) = found {
                return Err(rows.refuse(group_start + row as u64, &anyhow!(problem)));
            }
            let row_bytes = self.decoded_bytes(group) / (end_row - group_start) as usize + 1;
            // A quarter of the chunk is left for rows that are wider than the average.
            let batch_rows = (chunk_bytes * 3 / 4 / row_bytes).clamp(1, CHUNK_ROWS_MAX);
            let batch_bytes = batch_rows * row_bytes;
            let batches = (end_row - first_row).div_ceil(batch_rows as u64) as usize;
            let bands = without_panic(|| self.bands(group, memory))
                .map_err(|error| damaged(&rows.origin(first_row), FormatKind::Parquet, error))?;
            let working_bytes: usize = match bands.is_empty() {
                false => memory.band_bytes(),
                true => (group.columns().iter())
                    .map(|column| size(column.uncompressed_size()).min(COLUMN_WORKING_BYTES))
                    .sum(),
            };
            let spare_bytes = (jobs.bytes_per_worker()).saturating_sub(working_bytes + batch_bytes);
            let queued = (spare_bytes / batch_bytes).clamp(1, batches);
            let job = RowGroupJob {
                parquet: self.clone(),
                rows: Arc::clone(rows),
                index,
                bands,
                skipped_rows: (first_row - group_start) as usize,
                next_row: first_row,
                end_row,
                file_rows,
                batch_rows,
                chunk_bytes,
            };
            let bytes = working_bytes + (queued + 1).min(batches) * batch_bytes;
            jobs.submit(bytes, queued, |output| job.run(output))?;
        }
        Ok((rows.loaded_rows >= file_rows)
            .then(|| End { rows: file_rows, input_bytes: rows.bytes_left.unwrap_or(0) }))
    }

    /// Returns the leaves of each band, or no bands if all columns can be open at once.
    fn bands(&self, group: &RowGroupMetaData, memory: ReadMemory) -> Result<Vec<Vec<usize>>> {
        let fits = |leaves: &[usize]| leaves.iter().sum::<usize>() <= memory.open_columns_bytes();
        let whole = |column: &ColumnChunkMetaData| size(column.uncompressed_size()) + DECODER_BYTES;
        if fits(&Vec::from_iter(group.columns().iter().map(whole))) {
            return Ok(Vec::new());
        }
        let open = |it| Ok(oversized::open_bytes(&self.file, group, it)? + DECODER_BYTES);
        let leaf_bytes = group.columns().iter().map(open).collect::<Result<Vec<_>>>()?;
        if fits(&leaf_bytes) {
            return Ok(Vec::new());
        }
        let schema = self.metadata.schema();
        let wanted = schema::wanted_columns(schema);
        Ok(bands::plan(schema.fields(), &wanted, &leaf_bytes, memory.band_bytes()))
    }

    /// Estimates the size of a row group as Arrow arrays.
    fn decoded_bytes(&self, group: &RowGroupMetaData) -> usize {
        let column_bytes = |column: &ColumnChunkMetaData| {
            let values = size(column.num_values());
            let descriptor = column.column_descr();
            let width = match column.column_type() {
                _ if descriptor.type_precision() > 0 => 16,
                Type::BOOLEAN => 1,
                Type::INT32 | Type::FLOAT => 4,
                Type::INT64 | Type::INT96 | Type::DOUBLE => 8,
                Type::FIXED_LEN_BYTE_ARRAY => size(descriptor.type_length().into()),
                Type::BYTE_ARRAY => match column.unencoded_byte_array_data_bytes() {
                    Some(bytes) => 4 + size(bytes) / values.max(1),
                    None => (size(column.uncompressed_size()) / values.max(1) + 4)
                        .max(self.mean_dictionary_entry_bytes(column).unwrap_or(0)),
                },
            };
            values.saturating_mul(width)
        };
        (group.columns().iter().map(column_bytes)).fold(0, usize::saturating_add)
    }

    /// Returns the mean size of the column's dictionary entries, if it has a dictionary. Older
    /// writers do not record decoded sizes, and dictionary encoding hides how long the values are.
    fn mean_dictionary_entry_bytes(&self, column: &ColumnChunkMetaData) -> Option<usize> {
        column.dictionary_page_offset()?;
        let file = Arc::new(self.file.clone());
        let mut pages = SerializedPageReader::new(file, column, 0, None).ok()?;
        match pages.get_next_page().ok()?? {
            Page::DictionaryPage { buf, num_values, .. } => {
                buf.len().checked_div(num_values as usize)
            }
            _ => None,
        }
    }
}

struct RowGroupJob {
    parquet: Parquet,
    rows: Arc<RowProvenance>,
    index: usize,
    bands: Vec<Vec<usize>>,
    skipped_rows: usize,
    /// This and the next two fields count rows from the start of the file.
    next_row: u64,
    end_row: u64,
    file_rows: u64,
    batch_rows: usize,
    chunk_bytes: usize,
}

impl RowGroupJob {
    fn run(self, output: &Output) -> Result<()> {
        let Parquet { file, metadata } = &self.parquet;
        let (file_bytes, mut next_row) = (file.bytes(), self.next_row);
        let wanted = schema::wanted_columns(metadata.schema());
        let projection = ProjectionMask::roots(metadata.parquet_schema(), wanted.clone());
        let calendar = Calendar::of(metadata.metadata().file_metadata(), &projection);
        without_panic(|| check_int96(file, metadata.metadata().row_group(self.index)))
            .map_err(|error| anyhow!("{}: {error}", self.rows.name))?;
        let batches: Box<dyn Iterator<Item = Result<RecordBatch>>> = match self.bands.len() {
            0 | 1 => Box::new(self.decode(metadata, projection)?),
            _ => Box::new(self.decode_in_bands(&wanted)?),
        };
        for batch in batches {
            let batch = batch?;
            let batch = calendar.rebase(batch).map_err(|it| anyhow!("{}: {it}", self.rows.name))?;
            for piece in Pieces::new(batch, 0, self.chunk_bytes) {
                let first_row = next_row;
                let piece = piece.map_err(|error| self.rows.refuse(first_row, &error))?;
                next_row += piece.num_rows() as u64;
                let input_bytes = share(file_bytes, next_row, self.file_rows)
                    - share(file_bytes, first_row, self.file_rows);
                let is_last = next_row == self.file_rows;
                let rows = Arc::clone(&self.rows);
                output.send(Chunk::new(
                    Rows::named(piece),
                    input_bytes,
                    rows,
                    first_row,
                    is_last,
                ))?;
            }
        }
        Ok(())
    }

    /// Returns the job's rows, with the columns of `projection`.
    fn decode(
        &self,
        metadata: &ArrowReaderMetadata,
        projection: ProjectionMask,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<'_>> {
        let (file, mut next_row) = (self.parquet.file.clone(), self.next_row);
        let packed = self.bands.is_empty().then(|| self.with_dictionaries()).flatten();
        let (is_packed, metadata) = (packed.is_some(), packed.unwrap_or_else(|| metadata.clone()));
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata)
            .with_row_groups(vec![self.index])
            .with_projection(projection)
            .with_batch_size(self.batch_rows);
        if self.skipped_rows > 0 {
            builder = builder.with_offset(self.skipped_rows);
        }
        let damaged_at = |row, error| damaged(&self.rows.origin(row), FormatKind::Parquet, error);
        let mut batches =
            without_panic(|| Ok(builder.build()?)).map_err(|error| damaged_at(next_row, error))?;
        Ok(std::iter::from_fn(move || {
            (next_row < self.end_row).then(|| {
                let batch = without_panic(|| {
                    let batch = batches.next().context("a row group lacks rows")??;
                    Ok(if is_packed { unpack_dictionaries(batch)? } else { batch })
                });
                let batch = batch.map_err(|error| damaged_at(next_row, error))?;
                next_row += batch.num_rows() as u64;
                Ok(batch)
            })
        }))
    }

    /// The file's metadata with dictionary types, if those make this row group faster to read.
    fn with_dictionaries(&self) -> Option<ArrowReaderMetadata> {
        let (schema, file) = (self.parquet.metadata.schema(), self.parquet.metadata.metadata());
        let fields = with_dictionaries(schema.fields(), file.row_group(self.index))?;
        let schema = Schema::new_with_metadata(fields, schema.metadata.clone());
        let options = ArrowReaderOptions::new().with_schema(schema.into());
        ArrowReaderMetadata::try_new(Arc::clone(file), options).ok()
    }

    fn decode_in_bands(
        &self,
        wanted: &[usize],
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let metadata = &self.parquet.metadata;
        let fields = metadata.schema().fields().iter().map(bands::with_plain_values);
        let plain = Schema::new(Vec::from_iter(fields));
        let fields = plain.project(wanted)?.fields;
        let metadata = if plain.fields() == metadata.schema().fields() {
            metadata.clone()
        } else {
            let options = ArrowReaderOptions::new().with_schema(Arc::new(plain));
            ArrowReaderMetadata::try_new(Arc::clone(metadata.metadata()), options)?
        };
        let decode = |leaves: &Vec<usize>| {
            self.decode(
                &metadata,
                ProjectionMask::leaves(metadata.parquet_schema(), leaves.clone()),
            )
        };
        Ok(bands::join_all(fields, BandFile::of(self.bands.iter().map(decode))?))
    }
}

/// Returns the share of the file's bytes that its first `rows` rows account for.
pub(crate) fn bytes_before(file: &SharedFile, rows: u64) -> io::Result<u64> {
    let metadata = ParquetMetaDataReader::new().parse_and_finish(file)?;
    Ok(share(file.bytes(), rows, row_count(metadata.row_groups())))
}

fn row_count(groups: &[RowGroupMetaData]) -> u64 {
    (groups.iter().map(|group| size(group.num_rows()) as u64)).sum()
}

/// Clamps a size from the footer, which may be corrupt, to a usable range.
fn size(number: i64) -> usize {
    number.clamp(0, 1 << 40) as usize
}

/// Returns `field` with its INT96 timestamps typed as UTC microseconds, which is what Spark writes.
/// In the reader's default of nanoseconds, a year such as 9999 would silently overflow.
fn int96_as_micros(field: &FieldRef, leaves: &mut dyn Iterator<Item = Type>) -> FieldRef {
    let data_type = match field.data_type() {
        nested if nested.is_nested() => {
            schema::map_children(nested, &mut |child| int96_as_micros(child, leaves))
        }
        _ if leaves.next() == Some(Type::INT96) => {
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
        }
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// Fails if an INT96 timestamp is finer than a microsecond. Impala and Hive write nanoseconds,
/// which reading them as microseconds would silently drop.
fn check_int96(file: &SharedFile, group: &RowGroupMetaData) -> Result<()> {
    for column in group.columns().iter().filter(|column| column.column_type() == Type::INT96) {
        let rows = size(group.num_rows());
        let pages = SerializedPageReader::new(Arc::new(file.clone()), column, rows, None)?;
        let mut reader =
            ColumnReaderImpl::<Int96Type>::new(column.column_descr_ptr(), Box::new(pages));
        let (mut values, mut definitions, mut repetitions) = (Vec::new(), Vec::new(), Vec::new());
        loop {
            let (.., levels) = reader.read_records(
                CHUNK_ROWS_MAX,
                Some(&mut definitions),
                Some(&mut repetitions),
                &mut values,
            )?;
            let nanos = |words: &[u32]| u64::from(words[1]) << 32 | u64::from(words[0]);
            if values.iter().any(|value| nanos(value.data()) % 1000 != 0) {
                bail!(
                    "column {} has timestamps that are finer than a microsecond, which Hudi cannot \
                     store. Round them, or export them as strings.",
                    quoted(&column.column_path().string())
                );
            } else if levels == 0 {
                break;
            }
            values.clear();
            definitions.clear();
            repetitions.clear();
        }
    }
    Ok(())
}
