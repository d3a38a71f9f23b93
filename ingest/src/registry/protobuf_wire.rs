//! Checks a Protobuf message against the limits before it is decoded, and names the field at fault.

use prost_reflect::prost::encoding::{
    DecodeContext, WireType, decode_key, decode_varint, skip_field,
};
use prost_reflect::{Kind, MessageDescriptor};

use crate::limits::{DECODED_BYTES_MAX, NESTING_MAX, RECORD_BYTES_MAX, RECORD_TOO_LONG, TOO_DEEP};
use crate::record::record_error::RecordError;

/// The memory that a decoded value takes, first by reflection and then as JSON.
const VALUE_BYTES: usize = 128;

pub(super) fn check(message: &MessageDescriptor, payload: &[u8]) -> Result<(), RecordError> {
    if payload.len() > RECORD_BYTES_MAX {
        return Err(RecordError::new(format!("{RECORD_TOO_LONG}.")));
    }
    walk(message, payload, 1, &mut 0)
}

fn walk(
    message: &MessageDescriptor,
    mut rest: &[u8],
    level: usize,
    values: &mut usize,
) -> Result<(), RecordError> {
    let malformed = |problem: &str| {
        RecordError::new(format!("{problem}, so the message does not fit its Protobuf schema."))
    };
    if level > NESTING_MAX {
        return Err(RecordError::new(TOO_DEEP));
    }
    // Fields that are not sent get their defaults.
    *values += message.fields().len();
    while !rest.is_empty() {
        let (number, wire_type) =
            decode_key(&mut rest).map_err(|_| malformed("a field has no valid number"))?;
        // Dropping the field would lose its value.
        let field = message
            .get_field(number)
            .ok_or_else(|| malformed(&format!("the field number {number} is unknown")))?;
        let mut value = || {
            let cut_short = || malformed("the bytes end early");
            *values += 1;
            if wire_type != WireType::LengthDelimited {
                return skip_field(wire_type, number, &mut rest, DecodeContext::default())
                    .map_err(|_| cut_short());
            }
            let bytes =
                decode_varint(&mut rest).ok().and_then(|length| rest.split_off(..length as usize));
            match (field.kind(), bytes.ok_or_else(cut_short)?) {
                (Kind::Message(inner), bytes) => walk(&inner, bytes, level + 1, values)?,
                (Kind::String, bytes) if str::from_utf8(bytes).is_err() => {
                    return Err(malformed("a string is not UTF-8"));
                }
                (Kind::String | Kind::Bytes, _) => {}
                (_, packed) => *values += packed.len(),
            }
            Ok(())
        };
        value().map_err(|fault| fault.within(field.name()))?;
        if *values > DECODED_BYTES_MAX / VALUE_BYTES {
            return Err(RecordError::new(
                "the message has more values than the limit of 2 million.",
            )
            .within(field.name()));
        }
    }
    Ok(())
}
