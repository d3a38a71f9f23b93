//! Encodes one column of a row group, and chooses the encoding from its values.
//!
//! Pages are plain or use a dictionary. The delta encodings would be smaller, but the column readers
//! of Flink, of older Iceberg and of several other engines throw on them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, FieldRef, Schema};
use parquet::arrow::arrow_writer::{ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Encoding as PageEncoding;
use parquet::errors::Result;
use parquet::file::properties::{
    DEFAULT_WRITE_BATCH_SIZE, EnabledStatistics, WriterProperties, WriterPropertiesBuilder,
};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnDescPtr, Type, TypePtr};
use xxhash_rust::xxh3::xxh3_64;

use super::chunk::Repeats;
use super::encoding::Encoding;
use super::flat::Flat;
use super::outbox::RowGroupWriter;
use crate::schema::RECORD_KEY;

/// How many values are sampled to decide whether a column gets a dictionary.
const SAMPLE_VALUES_MIN: usize = 64;
const SAMPLE_VALUES_MAX: usize = 512;

/// The most distinct values that the largest sample can estimate.
const DISTINCT_VALUES_MAX: usize = 16_384;

/// Dictionaries are kept small, because a merge holds one for every column of every file that it
/// reads.
pub(super) const DICTIONARY_BYTES_MAX: usize = 256 << 10;

pub(super) fn append(
    group: &mut RowGroupWriter<'_>,
    encoding: &Encoding,
    field: &FieldRef,
    parquet: &TypePtr,
    first_leaf: ColumnDescPtr,
    arrays: Vec<ArrayRef>,
) -> Result<()> {
    // Flink's reader throws on a dictionary of decimals, which Java's writers never make.
    let is_decimal = matches!(field.data_type(), DataType::Decimal128(..));
    let has_dictionary = !is_decimal && has_repeats(&arrays);
    let dictionary_bytes = DICTIONARY_BYTES_MAX.min(encoding.page_bytes);
    let flat = Flat {
        encoding,
        column: first_leaf,
        arrays: &arrays,
        repeats: if field.name() == RECORD_KEY { Repeats::Nearby } else { Repeats::Anywhere },
        dictionary_bytes_max: if has_dictionary { dictionary_bytes } else { 0 },
    };
    if flat.append(group)? {
        return Ok(());
    }
    let properties = properties(encoding.page_bytes)
        .set_compression(encoding.compression)
        .set_dictionary_page_size_limit(dictionary_bytes)
        .set_dictionary_enabled(has_dictionary);
    let mut writers =
        writer_factory([(field.clone(), parquet.clone())], properties)?.create_column_writers(0)?;
    for array in arrays {
        for (writer, leaf) in writers.iter_mut().zip(compute_leaves(field, &array)?) {
            writer.write(&leaf)?;
        }
    }
    writers.into_iter().try_for_each(|writer| writer.close()?.append_to_row_group(group))
}

/// The settings for the `parquet` crate's column writers, apart from codec and dictionary.
pub(super) fn properties(page_bytes: usize) -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_data_page_size_limit(page_bytes)
        // A page's size is checked only after this many values.
        .set_write_batch_size((page_bytes / 16).clamp(1, DEFAULT_WRITE_BATCH_SIZE))
        .set_encoding(PageEncoding::PLAIN)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
}

/// Makes the `parquet` crate's writers for the leaves of some top-level columns.
pub(super) fn writer_factory(
    columns: impl IntoIterator<Item = (FieldRef, TypePtr)>,
    properties: WriterPropertiesBuilder,
) -> Result<ArrowRowGroupWriterFactory> {
    let (fields, types): (Vec<_>, _) = columns.into_iter().unzip();
    // Column writers take their settings from a file writer, so create one that discards its
    // output.
    let lender =
        SerializedFileWriter::new(std::io::sink(), root_of(types)?, properties.build().into())?;
    ArrowRowGroupWriterFactory::try_new(&lender, Arc::new(Schema::new(fields)))
}

fn root_of(columns: Vec<TypePtr>) -> Result<TypePtr> {
    Ok(Arc::new(Type::group_type_builder("columns").with_fields(columns).build()?))
}

/// Whether a sample of the values has enough repeats for a dictionary to pay off.
pub(super) fn has_repeats(arrays: &[ArrayRef]) -> bool {
    let data: Vec<_> = arrays.iter().map(Array::to_data).collect();
    let rows: usize = arrays.iter().map(Array::len).sum();
    // The chance of a repeat grows with the square of the sample, so a short column needs only a
    // small one.
    let sample = (4 * rows.isqrt()).clamp(SAMPLE_VALUES_MIN, SAMPLE_VALUES_MAX);
    let step = rows.div_ceil(sample).max(1);
    let (mut seen, mut row) = (Vec::with_capacity(sample), 0);
    for (array, data) in arrays.iter().zip(&data) {
        while row < array.len() {
            let value = match (array.data_type(), array.data_type().primitive_width()) {
                (DataType::Utf8, _) => array.as_string::<i32>().value(row).as_bytes(),
                (DataType::Binary, _) => array.as_binary::<i32>().value(row),
                (_, Some(width)) => &data.buffers()[0][(data.offset() + row) * width..][..width],
                // Parquet's own fallback decides for nested columns.
                _ => return true,
            };
            seen.extend(array.is_valid(row).then(|| xxh3_64(value)));
            row += step;
        }
        row -= array.len();
    }
    let sampled = seen.len();
    seen.sort_unstable();
    seen.dedup();
    // A sample of n from d equally likely values holds about n * n / 2d repeats.
    let repeats = sampled - seen.len();
    repeats > 0
        && (sampled * sampled / (2 * repeats)).min(seen.len() * step)
            <= (rows / 4).min(DISTINCT_VALUES_MAX)
        || seen.len() <= sampled / 4
}
