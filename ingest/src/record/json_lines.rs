//! JSON that a pipeline reads back unchanged.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, Float32Type, Float64Type};
use arrow::error::ArrowError;
use arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder, WriterBuilder,
};

use crate::record::json_text::write_float;

/// Encodes the rows as JSON Lines that a pipeline reads back unchanged.
pub fn json_lines(batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
    let builder =
        WriterBuilder::new().with_explicit_nulls(true).with_encoder_factory(Arc::new(Floats));
    let mut writer = builder.build::<_, LineDelimited>(Vec::new());
    writer.write(batch)?;
    Ok(writer.into_inner())
}

/// Returns the options with which [`json_lines`] encodes values.
pub fn json_options() -> EncoderOptions {
    EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Floats))
}

/// Prints NaN and the infinities as strings, where Arrow would print null.
#[derive(Debug)]
struct Floats;

struct FloatEncoder<'a>(&'a dyn Array);

impl EncoderFactory for Floats {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let is_float = matches!(array.data_type(), DataType::Float32 | DataType::Float64);
        Ok(is_float
            .then(|| NullableEncoder::new(Box::new(FloatEncoder(array)), array.nulls().cloned())))
    }
}

impl Encoder for FloatEncoder<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        match self.0.as_primitive_opt::<Float32Type>() {
            Some(floats) => write_float(out, floats.value(row)),
            None => write_float(out, self.0.as_primitive::<Float64Type>().value(row)),
        }
    }
}
