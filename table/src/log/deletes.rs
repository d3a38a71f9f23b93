//! The content of delete blocks: an Avro array of keys, each with its ordering value.
//!
//! The block stores no schema, so it is encoded by hand with the branch numbers of Hudi's union of
//! wrapper types.
//!
//! Hudi reads the int 0 as "no ordering value". So a delete whose ordering value is the int 0 or
//! the date 1970-01-01 cannot be written directly. A write task logs such a delete only after
//! checking that it wins, and uses the null branch for it. Hudi's readers treat that as a delete
//! that always applies, and weir reads it as 0 in its own logs. Where readers throw on that branch,
//! the delete has the int 0, in a block whose header says that this is its real value.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal256Array, Float64Array, Int64Array,
    RecordBatch, StringArray, UInt16Array, UInt32Array, new_null_array,
};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, TimeUnit,
    TimestampMicrosecondType, TimestampMillisecondType, i256,
};
use bytes::{Buf, BufMut, Bytes};
use futures::{StreamExt, TryStreamExt, stream};
use weir_storage::{Error, Result};

use super::block::CONTENT_VERSION;
use crate::merge::BATCH_ROWS;
use crate::region::Region;
use crate::varint::{get_bytes, get_long, put_bytes, put_long};
use crate::{Kind, Layout, PAYLOAD, Run};

const NULL: i64 = 0;
const BOOLEAN: i64 = 1;
const INT: i64 = 2;
const LONG: i64 = 3;
const FLOAT: i64 = 4;
const DOUBLE: i64 = 5;
const STRING: i64 = 7;
const DATE: i64 = 8;
const DECIMAL: i64 = 9;
const TIMESTAMP: i64 = 11;
/// The branch for several ordering values. Inside such an array, the same number means a date.
const ARRAY: i64 = 12;

/// The scale of the decimal wrapper, and so the most that an ordering field may have.
pub(crate) const DECIMAL_SCALE: i8 = 15;

/// How a block spells a delete that is ordered by the int 0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Zero {
    /// Another engine's block has no such delete.
    Never,
    AsNull,
    AsItself,
}

impl Zero {
    pub(crate) fn of(is_from_weir: bool, has_real_zeros: bool) -> Self {
        match (has_real_zeros, is_from_weir) {
            (true, _) => Self::AsItself,
            (false, true) => Self::AsNull,
            (false, false) => Self::Never,
        }
    }
}

/// Encodes the deletes of one block. They must all use the same union branch, since hudi-rs fails
/// on a mix.
#[derive(Default)]
pub(super) struct DeleteWriter {
    records: Vec<u8>,
    count: i64,
}

impl DeleteWriter {
    pub(super) fn bytes(&self) -> usize {
        self.records.len()
    }

    /// Adds a delete whose ordering values are at `row` of the `ordering` columns. Without columns,
    /// the delete always applies.
    pub(super) fn push(&mut self, key: &[u8], partition: &str, ordering: &[&ArrayRef], row: usize) {
        self.begin_record(key, partition);
        let out = &mut self.records;
        match ordering {
            [] => [INT, 0].into_iter().for_each(|number| put_long(out, number)),
            [only] => put_value(out, only, row),
            several => {
                [ARRAY, 1, several.len() as i64]
                    .into_iter()
                    .for_each(|number| put_long(out, number));
                several.iter().for_each(|column| put_value(out, column, row));
                put_long(out, 0);
            }
        }
    }

    /// Adds a delete that is ordered by the int 0, and is known to win.
    pub(super) fn push_zero(&mut self, key: &[u8], partition: &str) {
        self.begin_record(key, partition);
        put_long(&mut self.records, NULL);
    }

    fn begin_record(&mut self, key: &[u8], partition: &str) {
        for text in [key, partition.as_bytes()] {
            put_long(&mut self.records, 1);
            put_bytes(&mut self.records, text);
        }
        self.count += 1;
    }

    /// The block's content, if it has any.
    pub(super) fn finish(self) -> Option<Vec<Bytes>> {
        let mut count = Vec::new();
        put_long(&mut count, self.count);
        let length = (count.len() + self.records.len() + 1) as i32;
        let lead = [&CONTENT_VERSION.to_be_bytes()[..], &length.to_be_bytes(), &count].concat();
        (self.count > 0).then(|| vec![lead.into(), self.records.into(), Bytes::from_static(&[0])])
    }
}

/// Whether a row's single ordering value is the int 0 or the date 1970-01-01, which a delete block
/// cannot store directly.
pub fn is_ordered_by_zero(changes: &RecordBatch, layout: &Layout, row: usize) -> bool {
    let [column] = layout.ordering()[..] else { return false };
    let values = changes.column(column);
    match values.data_type() {
        DataType::Int32 => values.as_primitive::<Int32Type>().value(row) == 0,
        DataType::Date32 => values.as_primitive::<Date32Type>().value(row) == 0,
        _ => false,
    }
}

/// Writes one ordering value. Dates and timestamps are written as plain numbers, because Spark
/// throws on their wrapper types.
fn put_value(out: &mut Vec<u8>, column: &dyn Array, row: usize) {
    let mut number =
        |branch, value| [branch, value].into_iter().for_each(|number| put_long(out, number));
    match column.data_type() {
        DataType::Int32 => number(INT, column.as_primitive::<Int32Type>().value(row).into()),
        DataType::Date32 => number(INT, column.as_primitive::<Date32Type>().value(row).into()),
        DataType::Int64 => number(LONG, column.as_primitive::<Int64Type>().value(row)),
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            number(LONG, column.as_primitive::<TimestampMillisecondType>().value(row))
        }
        DataType::Timestamp(..) => {
            number(LONG, column.as_primitive::<TimestampMicrosecondType>().value(row))
        }
        DataType::Boolean => {
            put_long(out, BOOLEAN);
            out.push(column.as_boolean().value(row).into());
        }
        DataType::Float32 => {
            put_long(out, FLOAT);
            out.put_f32_le(column.as_primitive::<Float32Type>().value(row));
        }
        DataType::Float64 => {
            put_long(out, DOUBLE);
            out.put_f64_le(column.as_primitive::<Float64Type>().value(row));
        }
        DataType::Utf8 => {
            put_long(out, STRING);
            put_bytes(out, column.as_string::<i32>().value(row).as_bytes());
        }
        DataType::Decimal128(_, scale) => {
            let factor = i256::from_i128(10i128.pow((DECIMAL_SCALE - scale).max(0) as u32));
            let bytes = (i256::from_i128(column.as_primitive::<Decimal128Type>().value(row))
                * factor)
                .to_be_bytes();
            let padding =
                bytes.windows(2).take_while(|pair| pair[0] as i8 == pair[1] as i8 >> 7).count();
            put_long(out, DECIMAL);
            put_bytes(out, &bytes[padding..]);
        }
        other => unreachable!("{other} was accepted as an ordering field"),
    }
}

#[derive(Clone)]
enum Value {
    Null,
    /// A time that a Java writer has given in microseconds, whatever the column's unit.
    Micros(i64),
    Flag(bool),
    Whole(i64),
    Fraction(f64),
    Text(Bytes),
    Decimal(i256),
}

struct DeleteReader {
    content: Region,
    layout: Layout,
    group: u32,
    zero: Zero,
    input: Bytes,
    left_in_chunk: u64,
    is_done: bool,
}

/// Reads a block's deletes in their stored order. Nothing is fetched until the run is polled.
pub(crate) fn read(content: Region, layout: Layout, group: u32, zero: Zero) -> Run<'static> {
    let open = async move {
        let mut input = content.read(0..content.length()).await?;
        if input.try_get_i32() != Ok(CONTENT_VERSION) || input.try_get_i32().is_err() {
            return Err(content.damaged("a delete block has an unknown version"));
        }
        let mut reader =
            DeleteReader { content, layout, group, zero, input, left_in_chunk: 0, is_done: false };
        Ok(stream::iter(std::iter::from_fn(move || (!reader.is_done).then(|| reader.next_batch()))))
    };
    stream::once(open).try_flatten().boxed()
}

impl DeleteReader {
    fn next_batch(&mut self) -> Result<RecordBatch> {
        let (mut keys, mut kinds) = (Vec::new(), Vec::new());
        let mut columns = vec![Vec::new(); self.layout.ordering().len()];
        let mut values = Vec::new();
        while keys.len() < BATCH_ROWS {
            let record = self.record(&mut values);
            self.is_done = !matches!(record, Some(Some(_)));
            let Some(key) =
                record.ok_or_else(|| self.content.damaged("a delete block cannot be read"))?
            else {
                break;
            };
            let is_ordered = !columns.is_empty() && values.len() == columns.len();
            keys.push(key);
            kinds.push(if is_ordered { Kind::DELETE.0 } else { Kind::UNORDERED_DELETE.0 });
            values.resize(columns.len(), Value::Null);
            columns.iter_mut().zip(values.drain(..)).for_each(|(column, value)| column.push(value));
        }
        let mut payload: Vec<_> = self
            .layout
            .payload()
            .iter()
            .map(|field| new_null_array(field.data_type(), keys.len()))
            .collect();
        for (index, values) in self.layout.ordering().iter().zip(columns) {
            let column = &mut payload[index - PAYLOAD];
            *column = to_array(&values, column.data_type())?;
            if column.null_count()
                != values.iter().filter(|value| matches!(value, Value::Null)).count()
            {
                return Err(self
                    .content
                    .damaged("a delete's ordering value is not of the ordering field's type"));
            }
        }
        let groups = UInt32Array::from_value(self.group, keys.len());
        let own: [ArrayRef; 3] = [
            Arc::new(groups),
            Arc::new(BinaryArray::from_iter_values(keys)),
            Arc::new(UInt16Array::from(kinds)),
        ];
        self.layout.batch(own, payload)
    }

    /// Returns the next delete's key, `Some(None)` at the end, or `None` if the block is damaged.
    /// The ordering values go into `values`.
    fn record(&mut self, values: &mut Vec<Value>) -> Option<Option<Bytes>> {
        let input = &mut self.input;
        if self.left_in_chunk == 0 {
            self.left_in_chunk = chunk_length(input)?;
            if self.left_in_chunk == 0 {
                return Some(None);
            }
        }
        self.left_in_chunk -= 1;
        let mut text = || if get_long(input)? == 0 { Some(Bytes::new()) } else { get_bytes(input) };
        let (key, _partition) = (text()?, text()?);
        values.clear();
        match get_long(input)? {
            NULL if self.zero == Zero::AsNull => values.push(Value::Whole(0)),
            NULL => {}
            ARRAY if get_long(input)? == 0 => {}
            ARRAY => {
                while let length @ 1.. = chunk_length(input)? {
                    for _ in 0..length {
                        values.push(get_value(get_long(input)?, input)?);
                    }
                }
            }
            branch => match get_value(branch, input)? {
                // Java's default value, which means that the delete has none.
                Value::Whole(0) if branch == INT && self.zero != Zero::AsItself => {}
                value => values.push(value),
            },
        }
        Some(Some(key))
    }
}

/// The number of items in the next chunk of an Avro array.
fn chunk_length(input: &mut Bytes) -> Option<u64> {
    let length = get_long(input)?;
    if length < 0 {
        get_long(input)?;
    }
    Some(length.unsigned_abs())
}

fn get_value(branch: i64, input: &mut Bytes) -> Option<Value> {
    Some(match branch {
        NULL => Value::Null,
        BOOLEAN => Value::Flag(input.try_get_u8().ok()? != 0),
        INT | LONG | DATE | ARRAY => Value::Whole(get_long(input)?),
        TIMESTAMP => Value::Micros(get_long(input)?),
        FLOAT => Value::Fraction(input.try_get_f32_le().ok()?.into()),
        DOUBLE => Value::Fraction(input.try_get_f64_le().ok()?),
        STRING => Value::Text(get_bytes(input)?),
        DECIMAL => {
            let bytes = get_bytes(input)?;
            let mut wide = [(*bytes.first()? as i8 >> 7) as u8; 32];
            wide[32usize.checked_sub(bytes.len())?..].copy_from_slice(&bytes);
            Value::Decimal(i256::from_be_bytes(wide))
        }
        _ => return None,
    })
}

/// The values as a column of type `to`, with nulls for those of another type.
fn to_array(values: &[Value], to: &DataType) -> Result<ArrayRef> {
    macro_rules! collect {
        ($array:ty, $variant:ident($value:ident) => $convert:expr) => {
            values
                .iter()
                .map(|each| if let Value::$variant($value) = each { $convert } else { None })
                .collect::<$array>()
        };
    }
    let wide: ArrayRef = match to {
        DataType::Boolean => Arc::new(collect!(BooleanArray, Flag(flag) => Some(*flag))),
        DataType::Float32 | DataType::Float64 => {
            Arc::new(collect!(Float64Array, Fraction(number) => Some(*number)))
        }
        DataType::Utf8 => Arc::new(collect!(StringArray, Text(text) => str::from_utf8(text).ok())),
        DataType::Decimal128(..) => {
            let decimals = collect!(Decimal256Array, Decimal(number) => Some(*number));
            Arc::new(decimals.with_precision_and_scale(76, DECIMAL_SCALE).map_err(Error::internal)?)
        }
        _ => Arc::new(Int64Array::from_iter(values.iter().map(|value| match value {
            Value::Whole(number) => Some(*number),
            Value::Micros(micros) => Some(micros.div_euclid(crate::schema::micros_per_unit(to))),
            _ => None,
        }))),
    };
    cast(&wide, to).map_err(Error::internal)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn javas_timestamp_is_read_in_the_unit_of_its_column() {
        let millis = DataType::Timestamp(arrow::datatypes::TimeUnit::Millisecond, None);
        let mut encoded = Vec::new();
        put_long(&mut encoded, 7_000);
        let value = get_value(TIMESTAMP, &mut encoded.into()).unwrap();
        assert_eq!(
            &to_array(&[value], &millis).unwrap(),
            &to_array(&[Value::Whole(7)], &millis).unwrap()
        );
    }

    #[test]
    fn a_delete_without_an_ordering_value_has_javas_bytes() {
        let mut block = DeleteWriter::default();
        block.push(b"TXN-002", "2024/01/15/11", &[], 0);
        assert_eq!(
            block.finish().unwrap().concat(),
            b"\0\0\0\x03\0\0\0\x1c\x02\x02\x0eTXN-002\x02\x1a2024/01/15/11\x04\0\0"
        );
    }
}
