//! Passes Arrow schemas and batches between Java and Rust.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::convert::try_schema_from_ipc_buffer;
use arrow::ipc::writer::StreamWriter;

pub(crate) fn schema(message: &[u8]) -> Result<SchemaRef> {
    Ok(Arc::new(try_schema_from_ipc_buffer(message)?))
}

/// Serialises a batch for Java.
pub(crate) fn export(batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(batch)?;
    Ok(writer.into_inner()?)
}
