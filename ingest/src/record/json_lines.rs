//! JSON that a pipeline reads back unchanged.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, Float32Type, Float64Type};
use arrow::error::ArrowError;
use arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder, WriterBuilder,
};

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
        let mut print = |value: &dyn std::fmt::Debug, is_finite| {
            let quote = if is_finite { "" } else { "\"" };
            // Writing to a vector cannot fail.
            let _ = write!(out, "{quote}{value:?}{quote}");
        };
        match self.0.as_primitive_opt::<Float32Type>() {
            Some(floats) => print(&floats.value(row), floats.value(row).is_finite()),
            None => {
                let double = self.0.as_primitive::<Float64Type>().value(row);
                print(&double, double.is_finite());
            }
        }
    }
}
