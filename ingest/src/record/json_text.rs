//! Writes single values as JSON that a pipeline reads back unchanged.

use std::fmt::Debug;
use std::io::Write;

use num_bigint::BigInt;

pub(crate) fn write_string(json: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(json, text).expect("a vector takes any text");
}

/// NaN and the infinities become strings, since JSON has no such numbers.
pub(crate) fn write_float(json: &mut Vec<u8>, value: impl Debug + Into<f64> + Copy) {
    let quote = if value.into().is_finite() { "" } else { "\"" };
    write!(json, "{quote}{value:?}{quote}").expect("a vector takes any text");
}

/// Returns the digits of a decimal whose `unscaled` integer is in big-endian two's complement.
pub(crate) fn decimal_digits(unscaled: &[u8], scale: i16) -> String {
    weir_table::spell_decimal(BigInt::from_signed_bytes_be(unscaled), scale)
}
