//! CSV that `weir write` reads back unchanged.
//!
//! Arrow's writer prints a null and an empty string alike, and refuses nested values.

use anyhow::Result;
use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use arrow::json::writer::{NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};

enum Column<'a> {
    Plain(ArrayFormatter<'a>),
    Nested(NullableEncoder<'a>),
}

pub(super) fn header(schema: &Schema) -> Vec<u8> {
    let names: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    (names.join(",") + "\n").into_bytes()
}

pub(super) fn append_rows(mut out: Vec<u8>, batch: &RecordBatch) -> Result<Vec<u8>> {
    let (json_options, text_options) = (weir_ingest::json_options(), FormatOptions::default());
    let (schema, mut columns) = (batch.schema_ref(), Vec::new());
    for (field, array) in schema.fields().iter().zip(batch.columns()) {
        columns.push(if field.data_type().is_nested() {
            Column::Nested(make_encoder(field, array, &json_options)?)
        } else {
            Column::Plain(ArrayFormatter::try_new(array, &text_options)?)
        });
    }
    let (header, nulls, is_alone) = (header(schema), row_of_nulls(schema), columns.len() == 1);
    let (mut text, mut nested) = (String::new(), Vec::new());
    for row in 0..batch.num_rows() {
        if batch.columns().iter().all(|array| array.is_null(row)) {
            out.extend_from_slice(&nulls);
            continue;
        }
        let start = out.len();
        for (column, array) in columns.iter_mut().zip(batch.columns()) {
            match column {
                _ if array.is_null(row) => {}
                Column::Plain(formatter) => {
                    text.clear();
                    formatter.value(row).write(&mut text)?;
                    append_field(&mut out, text.as_bytes(), is_alone);
                }
                Column::Nested(encoder) => {
                    nested.clear();
                    encoder.encode(row, &mut nested);
                    append_field(&mut out, &nested, is_alone);
                }
            }
            out.push(b',');
        }
        out.pop();
        out.push(b'\n');
        // A row that equals the header is quoted, so that it is not read back as a repeated header.
        if out[start..] == header {
            out.insert(start + schema.field(0).name().len(), b'"');
            out.insert(start, b'"');
        }
    }
    Ok(out)
}

/// Returns the line for a row of only nulls. Readers skip a line of only separators, so this has
/// `""` in a column where that means null, or else `\N` in every column.
fn row_of_nulls(schema: &Schema) -> Vec<u8> {
    let can_be_empty = |it: &DataType| matches!(it, DataType::Utf8 | DataType::Binary);
    let mut fields = vec![""; schema.fields().len()];
    match schema.fields().iter().position(|field| !can_be_empty(field.data_type())) {
        Some(index) => fields[index] = "\"\"",
        None => fields.fill("\\N"),
    }
    (fields.join(",") + "\n").into_bytes()
}

fn append_field(out: &mut Vec<u8>, field: &[u8], is_alone: bool) {
    if !needs_quotes(field, is_alone) {
        return out.extend_from_slice(field);
    }
    out.push(b'"');
    for byte in field {
        out.extend(std::iter::repeat_n(*byte, if *byte == b'"' { 2 } else { 1 }));
    }
    out.push(b'"');
}

fn needs_quotes(field: &[u8], is_alone: bool) -> bool {
    field.iter().any(|byte| matches!(byte, b',' | b'"' | b'\n' | b'\r'))
        || str::from_utf8(field).is_ok_and(weir_ingest::needs_quotes)
        || field.starts_with("\u{feff}".as_bytes())
        // A header with one column has no separator, so a reader could mistake any of these for
        // one.
        || is_alone && field.iter().any(|byte| matches!(byte, b';' | b'\t' | b'|'))
}
