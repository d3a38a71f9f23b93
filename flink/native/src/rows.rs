//! Passes Arrow schemas and batches between Java and Rust.

use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{RecordBatch, StructArray};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow::ipc::convert::try_schema_from_ipc_buffer;
use arrow::ipc::writer::StreamWriter;

pub(crate) fn schema(message: &[u8]) -> Result<SchemaRef> {
    Ok(Arc::new(try_schema_from_ipc_buffer(message)?))
}

/// Serialises a batch for Java, whose side of the C data interface takes no sliced arrays.
pub(crate) fn export(batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(batch)?;
    Ok(writer.into_inner()?)
}

/// Takes over a batch that Java has exported through the C data interface.
///
/// # Safety
/// The addresses are those of an exported array and its schema, which nothing else uses.
#[expect(unsafe_code, reason = "the C data interface")]
pub(crate) unsafe fn import(array: i64, schema: i64) -> Result<RecordBatch> {
    // SAFETY: as the caller promises.
    let data = unsafe {
        let schema = FFI_ArrowSchema::from_raw(schema as _);
        from_ffi(FFI_ArrowArray::from_raw(array as _), &schema)?
    };
    // Flink does not guarantee that its strings are valid UTF-8.
    for (field, column) in fields(data.data_type()).zip(data.child_data()) {
        column.validate_full().with_context(|| format!("field `{field}` has an invalid value"))?;
    }
    Ok(StructArray::from(data).into())
}

fn fields(record: &DataType) -> impl Iterator<Item = &String> {
    let fields = if let DataType::Struct(fields) = record { &fields[..] } else { &[] };
    fields.iter().map(|field| field.name())
}
