//! Reads text columns that have a small dictionary.
//!
//! The `parquet` crate calls `memcpy` for each value of such a column. It is several times faster to
//! ask the crate for the dictionary itself, and to copy the values in chunks of a fixed size.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int32Array, RecordBatch, RecordBatchOptions, StringArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{TakeOptions, take};
use arrow::datatypes::{DataType, FieldRef, Fields, Int32Type, Schema};
use arrow::error::ArrowError;
use parquet::basic::{Encoding, EncodingMask, PageType};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};

/// A row group with fewer rows gains less than a second schema costs.
pub(super) const ROWS_MIN: i64 = 4096;
const STORED_DICTIONARY_BYTES_MAX: u64 = 8 << 10;
const CHUNK_BYTES: usize = 32;

/// Returns a file's `fields` with a dictionary type for each column of `group` that is read faster
/// so, if it has any. The batches must then go through [`unpack_dictionaries`].
pub fn with_dictionaries(fields: &Fields, group: &RowGroupMetaData) -> Option<Fields> {
    let is_dictionary = |field: &FieldRef| matches!(field.data_type(), DataType::Dictionary(..));
    let schema = group.schema_descr();
    if group.num_rows() < ROWS_MIN
        || fields.iter().any(is_dictionary)
        || fields.len() != schema.root_schema().get_fields().len()
    {
        return None;
    }
    let dictionary = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
    let mut typed = fields.to_vec();
    for (leaf, chunk) in group.columns().iter().enumerate() {
        let field = &mut typed[schema.get_column_root_idx(leaf)];
        if *field.data_type() == DataType::Utf8 && has_only_a_small_dictionary(chunk) {
            *field = field.as_ref().clone().with_data_type(dictionary.clone()).into();
        }
    }
    typed.iter().any(is_dictionary).then(|| typed.into())
}

fn has_only_a_small_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    let counted = chunk.page_encoding_stats().map(|counts| {
        let data_pages = counts.iter().filter(|it| it.page_type != PageType::DICTIONARY_PAGE);
        EncodingMask::new_from_encodings(data_pages.map(|it| &it.encoding))
    });
    let has_only_indexes =
        counted.as_ref().or(chunk.page_encoding_stats_mask()).is_some_and(|it| {
            it.is_only(Encoding::RLE_DICTIONARY) || it.is_only(Encoding::PLAIN_DICTIONARY)
        });
    let stored_bytes =
        chunk.dictionary_page_offset().map(|it| chunk.data_page_offset().abs_diff(it));
    has_only_indexes && stored_bytes.is_some_and(|it| it <= STORED_DICTIONARY_BYTES_MAX)
}

/// Turns the columns that [`with_dictionaries`] has chosen back into plain text.
pub fn unpack_dictionaries(batch: RecordBatch) -> Result<RecordBatch, ArrowError> {
    let (schema, mut columns, rows) = batch.into_parts();
    let mut fields = schema.fields().to_vec();
    for (field, column) in fields.iter_mut().zip(&mut columns) {
        if let Some(dictionary) = column.as_dictionary_opt::<Int32Type>() {
            *column = unpack(dictionary.keys(), dictionary.values().as_string())?;
            *field = field.as_ref().clone().with_data_type(DataType::Utf8).into();
        }
    }
    let schema = Schema::new_with_metadata(fields, schema.metadata.clone());
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.into(), columns, &options)
}

fn unpack(indexes: &Int32Array, texts: &StringArray) -> Result<ArrayRef, ArrowError> {
    let is_quick = indexes.null_count() == 0
        && (1..=indexes.len() / 4).contains(&texts.len())
        && texts.offsets().lengths().all(|length| length <= CHUNK_BYTES);
    if !is_quick {
        return take(texts, indexes, Some(TakeOptions { check_bounds: true }));
    }
    if texts.len() == 1 {
        return Ok(Arc::new(StringArray::new_repeated(texts.value(0), indexes.len())));
    }
    let padded = |at: usize| {
        let (text, mut chunk) = (texts.value(at).as_bytes(), [0; CHUNK_BYTES]);
        chunk[..text.len()].copy_from_slice(text);
        (chunk, text.len() as i32)
    };
    let entries: Vec<_> = (0..texts.len()).map(padded).collect();
    let picked = || indexes.values().iter().map(|index| &entries[*index as usize]);
    let (mut offsets, mut end) = (Vec::with_capacity(indexes.len() + 1), 0);
    offsets.push(0);
    offsets.extend(picked().map(|(_, length)| {
        end += length;
        end
    }));
    // Each value overwrites the padding of the one before it.
    let mut values = vec![0; end as usize + CHUNK_BYTES];
    for ((chunk, _), start) in picked().zip(&offsets) {
        values[*start as usize..][..CHUNK_BYTES].copy_from_slice(chunk);
    }
    values.truncate(end as usize);
    Ok(Arc::new(StringArray::try_new(OffsetBuffer::new(offsets.into()), values.into(), None)?))
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;
    use arrow::compute::concat_batches;
    use bytes::Bytes;
    use parquet::arrow::ArrowWriter;
    use parquet::arrow::arrow_reader::{
        ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
    };

    use super::*;

    #[test]
    fn text_comes_back_as_it_was_written_whatever_its_dictionary_holds() {
        let text = |value: fn(usize) -> Option<String>| {
            Arc::new(StringArray::from_iter((0..5000).map(value))) as ArrayRef
        };
        let written = RecordBatch::try_from_iter([
            ("number", Arc::new(Int64Array::from_iter_values(0..5000)) as ArrayRef),
            ("constant", text(|_| Some("same".into()))),
            ("short", text(|row| Some("é".repeat(row * 7 % 17)))),
            ("long", text(|row| Some("x".repeat(row % 34)))),
            ("some_null", text(|row| (row % 1500 > 0).then(|| (row % 3).to_string()))),
            ("all_null", text(|_| None)),
            ("distinct", text(|row| Some(format!("value {row}")))),
        ])
        .unwrap();
        let mut writer = ArrowWriter::try_new(Vec::new(), written.schema(), None).unwrap();
        writer.write(&written).unwrap();
        let file = Bytes::from(writer.into_inner().unwrap());

        let plain = ArrowReaderMetadata::load(&file, Default::default()).unwrap();
        let fields = with_dictionaries(plain.schema().fields(), plain.metadata().row_group(0));
        let fields = fields.unwrap();
        let is_chosen =
            |name| matches!(fields.find(name).unwrap().1.data_type(), DataType::Dictionary(..));
        assert_eq!(
            ["number", "short", "long", "distinct"].map(is_chosen),
            [false, true, true, false]
        );
        let options = ArrowReaderOptions::new().with_schema(Schema::new(fields).into());
        let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options).unwrap();
        let batches = reader.build().unwrap().map(|it| unpack_dictionaries(it.unwrap()).unwrap());
        assert_eq!(concat_batches(&written.schema(), &Vec::from_iter(batches)).unwrap(), written);
    }
}
