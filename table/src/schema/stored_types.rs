//! Maps each Arrow type to the stored type that survives Spark's next upsert.

use std::collections::HashMap;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Fields, TimeUnit};
use weir_storage::{Result, fail};

use super::untyped::typed_fields;
use super::{COLUMNS_MAX, NESTING_MAX, list_of, map_of, timestamp};
use crate::column_name;

/// The longest name that Java's `writeUTF` accepts.
const NAME_BYTES_MAX: usize = 65_535;

/// The columns of a new table, without those whose type is not known yet.
pub(super) fn stored_fields(given: &Fields) -> Result<Fields> {
    let mut columns = 0;
    fields(&typed_fields(given), "", 0, &mut columns)
}

/// The type under which the column `name` of the `given` type is stored.
pub(crate) fn stored_type_of(name: &str, given: &DataType) -> Result<DataType> {
    stored_type(given, name, 0, &mut 0)
}

fn fields(given: &Fields, parent: &str, depth: usize, columns: &mut usize) -> Result<Fields> {
    if given.is_empty() {
        fail!(InvalidInput, "the schema has no column of a known type. Give it one");
    }
    let mut seen = HashMap::new();
    let mut stored = Vec::new();
    for field in given {
        let path = if parent.is_empty() {
            field.name().clone()
        } else {
            format!("{parent}.{}", field.name())
        };
        let name = column_name(field.name());
        if name.len() > NAME_BYTES_MAX {
            fail!(
                InvalidInput,
                "the name of column `{}...` takes {} bytes as it is stored, and the limit is 65,535. \
                 Shorten it",
                path.chars().take(60).collect::<String>(),
                name.len()
            );
        }
        // Spark's column names are case-insensitive.
        if let Some(other) = seen.insert(name.to_lowercase(), field.name()) {
            fail!(
                InvalidInput,
                "columns `{other}` and `{path}` would both be `{name}`. Rename one"
            );
        }
        let data_type = stored_type(field.data_type(), &path, depth, columns)?;
        stored.push(Field::new(name, data_type, field.is_nullable()));
    }
    Ok(stored.into())
}

fn stored_type(
    given: &DataType,
    path: &str,
    depth: usize,
    columns: &mut usize,
) -> Result<DataType> {
    use DataType::*;
    if depth >= NESTING_MAX {
        fail!(InvalidInput, "column `{path}` nests deeper than {NESTING_MAX} levels. Flatten it");
    }
    let leaf = match given {
        Dictionary(_, values) => return stored_type(values, path, depth, columns),
        RunEndEncoded(_, values) => return stored_type(values.data_type(), path, depth, columns),
        Struct(children) => return Ok(Struct(fields(children, path, depth + 1, columns)?)),
        List(item)
        | LargeList(item)
        | FixedSizeList(item, _)
        | ListView(item)
        | LargeListView(item) => {
            return Ok(list_of(
                stored_type(item.data_type(), path, depth + 1, columns)?,
                item.is_nullable(),
            ));
        }
        Map(entries, _) => match entries.data_type() {
            Struct(pair) if stored_type(pair[0].data_type(), path, depth + 1, columns)? == Utf8 => {
                let value = stored_type(pair[1].data_type(), path, depth + 1, columns)?;
                return Ok(map_of(value, pair[1].is_nullable()));
            }
            _ => fail!(
                InvalidInput,
                "column `{path}` is a map whose keys are not strings. Convert them"
            ),
        },
        Boolean => Boolean,
        Int8 | Int16 | Int32 | UInt8 | UInt16 => Int32,
        Int64 | UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 | Float32 => Float32,
        Float64 => Float64,
        Utf8 | LargeUtf8 | Utf8View => Utf8,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Date32 | Date64 => Date32,
        Timestamp(_, zone) => timestamp(TimeUnit::Microsecond, zone.is_some()),
        Decimal32(digits, scale)
        | Decimal64(digits, scale)
        | Decimal128(digits, scale)
        | Decimal256(digits, scale)
            if *digits <= DECIMAL128_MAX_PRECISION && (0..=*digits as i8).contains(scale) =>
        {
            Decimal128(*digits, *scale)
        }
        other => fail!(
            InvalidInput,
            "column `{path}` has type {other}, which Hudi on Spark cannot store. Convert it to a \
             string or a number"
        ),
    };
    *columns += 1;
    if *columns > COLUMNS_MAX {
        fail!(
            InvalidInput,
            "a table holds at most {COLUMNS_MAX} columns, nested ones included. Split it"
        );
    }
    Ok(leaf)
}
