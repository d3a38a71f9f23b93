//! Avro's variable-length numbers and byte strings, for delete blocks and Parquet's run lengths.
//!
//! They are written by hand because a delete block stores no schema that an Avro library could use,
//! and the `parquet` crate does not publish its own.

use bytes::{Buf, Bytes};

pub(crate) fn put_unsigned(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(crate) fn put_long(out: &mut Vec<u8>, value: i64) {
    put_unsigned(out, ((value << 1) ^ (value >> 63)) as u64);
}

pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

pub(crate) fn get_long(input: &mut Bytes) -> Option<i64> {
    let mut value = 0u64;
    for shift in (0..64).step_by(7) {
        let byte = input.try_get_u8().ok()?;
        value |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Some((value >> 1) as i64 ^ -((value & 1) as i64));
        }
    }
    None
}

pub(crate) fn get_bytes(input: &mut Bytes) -> Option<Bytes> {
    let length = usize::try_from(get_long(input)?).ok().filter(|length| *length <= input.len())?;
    Some(input.split_to(length))
}
