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
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use xxhash_rust::xxh3::xxh3_64;

use super::chunk::Repeats;
use super::encoding::Encoding;
use super::flat::Flat;
use crate::schema::RECORD_KEY;

/// How many values are sampled to decide whether a column gets a dictionary.
const SAMPLE_VALUES: usize = 512;

/// The most distinct values that a sample of that size can estimate.
const DISTINCT_VALUES_MAX: usize = 16_384;

/// Dictionaries are kept small, because a merge holds one for every column of every file that it
/// reads.
pub(super) const DICTIONARY_BYTES_MAX: usize = 256 << 10;

pub(super) fn append(
    group: &mut SerializedRowGroupWriter<'_, Vec<u8>>,
    encoding: &Encoding,
    field: &FieldRef,
    parquet: &TypePtr,
    arrays: Vec<ArrayRef>,
) -> Result<()> {
    let root =
        Arc::new(Type::group_type_builder("column").with_fields(vec![parquet.clone()]).build()?);
    // Flink's reader throws on a dictionary of decimals, which Java's writers never make.
    let is_decimal = matches!(field.data_type(), DataType::Decimal128(..));
    let has_dictionary = !is_decimal && has_repeats(&arrays);
    let dictionary_bytes = DICTIONARY_BYTES_MAX.min(encoding.page_bytes);
    let flat = Flat {
        encoding,
        column: SchemaDescriptor::new(root.clone()).column(0),
        arrays: &arrays,
        repeats: if field.name() == RECORD_KEY { Repeats::Nearby } else { Repeats::Anywhere },
        dictionary_bytes_max: if has_dictionary { dictionary_bytes } else { 0 },
    };
    if flat.append(group)? {
        return Ok(());
    }
    let properties = WriterProperties::builder()
        .set_compression(encoding.compression)
        .set_data_page_size_limit(encoding.page_bytes)
        .set_dictionary_page_size_limit(dictionary_bytes)
        .set_dictionary_enabled(has_dictionary)
        .set_encoding(PageEncoding::PLAIN)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .build();
    // Column writers take their settings from a file writer, so create one that discards its
    // output.
    let lender = SerializedFileWriter::new(std::io::sink(), root, properties.into())?;
    let schema = Arc::new(Schema::new(vec![field.clone()]));
    let mut writers =
        ArrowRowGroupWriterFactory::try_new(&lender, schema)?.create_column_writers(0)?;
    for array in arrays {
        for (writer, leaf) in writers.iter_mut().zip(compute_leaves(field, &array)?) {
            writer.write(&leaf)?;
        }
    }
    writers.into_iter().try_for_each(|writer| writer.close()?.append_to_row_group(group))
}

/// Whether a sample of the values has enough repeats for a dictionary to pay off.
pub(super) fn has_repeats(arrays: &[ArrayRef]) -> bool {
    let data: Vec<_> = arrays.iter().map(Array::to_data).collect();
    let rows: usize = arrays.iter().map(Array::len).sum();
    let step = rows.div_ceil(SAMPLE_VALUES).max(1);
    let (mut seen, mut row) = (Vec::with_capacity(SAMPLE_VALUES), 0);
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
