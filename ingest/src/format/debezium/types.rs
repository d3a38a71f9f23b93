//! Maps the Kafka Connect schema of an event to Arrow columns.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, TimeUnit};
use serde_json::Value;

use crate::cdc::mirror::Unit;
use crate::format::debezium::encoding::Encoding;
use crate::record::nested::map_of;
use crate::record::record_error::RecordError;

/// The type for a `VariableScaleDecimal`, which has its own scale in each row.
pub(crate) const ANY_SCALE: DataType = DataType::Decimal128(DECIMAL128_MAX_PRECISION, 18);

pub(crate) struct Typed {
    pub(crate) field: Field,
    pub(crate) encoding: Encoding,
    pub(crate) default: Option<String>,
    pub(crate) is_required: bool,
}

/// Returns the row's columns from an envelope's schema. All are nullable, since a source can drop a
/// column or omit its value.
pub(crate) fn columns(envelope: &str) -> Result<Vec<Typed>, RecordError> {
    let unknown =
        || RecordError::new("it does not describe the row of a change event.").within("schema");
    let envelope: Value = serde_json::from_str(envelope).map_err(|_| unknown())?;
    let mut parts = envelope["fields"].as_array().into_iter().flatten();
    parts
        .find(|part| part["field"] == "after" || part["field"] == "before")
        .and_then(members)
        .ok_or_else(unknown)
}

fn members(record: &Value) -> Option<Vec<Typed>> {
    let member = |schema: &Value| {
        let (data_type, encoding) = of(schema)?;
        let field = Field::new(schema["field"].as_str()?, data_type, true);
        let default = schema.get("default").map(Value::to_string);
        Some(Typed { field, encoding, default, is_required: schema["optional"] == false })
    };
    record["fields"].as_array()?.iter().map(member).collect()
}

fn of(schema: &Value) -> Option<(DataType, Encoding)> {
    let in_utc = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    let timestamp = |unit, is_wall_clock| (in_utc, Encoding::timestamp(Some(unit), is_wall_clock));
    let time = |unit| (DataType::Utf8, Encoding::Time(unit));
    let name = schema["name"].as_str().unwrap_or_default();
    let is_logical =
        name.starts_with("io.debezium.") || name.starts_with("org.apache.kafka.connect.");
    let logical = name.rsplit('.').next().filter(|_| is_logical).unwrap_or_default();
    Some(match (logical, schema["type"].as_str()?) {
        ("Decimal", _) => decimal(&schema["parameters"])?,
        ("VariableScaleDecimal", _) => (ANY_SCALE, Encoding::Decimal(0)),
        ("Date" | "IsoDate" | "StructuredDate", _) => (DataType::Date32, Encoding::Date),
        ("Timestamp", _) => timestamp(Unit::TimestampMillis, true),
        ("MicroTimestamp" | "IsoTimestamp" | "StructuredTimestamp", _) => {
            timestamp(Unit::TimestampMicros, true)
        }
        ("NanoTimestamp", _) => timestamp(Unit::TimestampNanos, true),
        ("ZonedTimestamp" | "StructuredZonedTimestamp", _) => {
            timestamp(Unit::TimestampMicros, false)
        }
        ("Time", _) => time(Unit::TimeMillis),
        ("MicroTime" | "IsoTime" | "StructuredTime" | "StructuredZonedTime", _) => {
            time(Unit::TimeMicros)
        }
        ("NanoTime", _) => time(Unit::TimeNanos),
        (_, "boolean") => (DataType::Boolean, Encoding::Plain),
        (_, "int8" | "int16" | "int32") => (DataType::Int32, Encoding::Plain),
        (_, "int64") => (DataType::Int64, Encoding::Plain),
        (_, "float" | "float32") => (DataType::Float32, Encoding::Float),
        (_, "double" | "float64") => (DataType::Float64, Encoding::Plain),
        (_, "bytes") => (DataType::Binary, Encoding::Bytes),
        (_, "array") => {
            let (element, encoding) = of(&schema["items"])?;
            (DataType::new_list(element, true), Encoding::Each(encoding.into()))
        }
        (_, "map") if schema["keys"]["type"] == "string" => {
            let (value, encoding) = of(&schema["values"])?;
            (map_of(value), Encoding::Each(encoding.into()))
        }
        (_, "struct") => {
            let (fields, encodings): (Vec<_>, _) = members(schema)?
                .into_iter()
                .map(|it| (it.field.clone(), (it.field.name().clone(), it.encoding)))
                .unzip();
            (DataType::Struct(fields.into()), Encoding::Members(encodings))
        }
        _ => (DataType::Utf8, Encoding::Plain),
    })
}

/// Returns the encoding with which to read values of the `given` type into a `stored` column, or
/// `None` if they would change their meaning there. `is_retyped` means that the source has changed
/// the column's type since.
pub(crate) fn encoding_into(
    stored: &DataType,
    given: &DataType,
    encoding: Encoding,
    is_retyped: bool,
) -> Option<Encoding> {
    match (stored, &encoding) {
        (DataType::Int64, Encoding::Timestamp(it)) if it.unit == Some(Unit::TimestampNanos) => {
            Some(Encoding::Plain)
        }
        (DataType::Utf8, Encoding::Timestamp(_)) => Some(encoding.into_column(stored, is_retyped)),
        // Stored format 1 kept the objects of the mode `structured` as they came.
        (DataType::Struct(fields), Encoding::Date | Encoding::Time(_) | Encoding::Timestamp(_))
            if fields.find("year").or(fields.find("hour")).is_some() =>
        {
            Some(Encoding::Plain)
        }
        (_, Encoding::Time(_)) if *stored != DataType::Utf8 => None,
        _ => takes(stored, given).then(|| encoding.into_column(stored, is_retyped)),
    }
}

/// Returns whether a `stored` column reads values of the `given` type with their meaning.
fn takes(stored: &DataType, given: &DataType) -> bool {
    use DataType::*;
    match (stored, given) {
        (List(stored), List(given)) | (Map(stored, _), Map(given, _)) => {
            takes(stored.data_type(), given.data_type())
        }
        (Struct(stored), Struct(given)) => given.iter().all(|field| {
            stored.find(field.name()).is_none_or(|(_, it)| takes(it.data_type(), field.data_type()))
        }),
        (Date32, Date32)
        | (Timestamp(..), Timestamp(..))
        | (Binary | FixedSizeBinary(_), Binary) => true,
        (_, Date32 | Timestamp(..) | Binary) | (Binary | FixedSizeBinary(_), _) => false,
        (Date32 | Timestamp(..), _) => *given == Utf8,
        // The other values are self-describing, so each is converted or rejected like any text.
        _ => true,
    }
}

/// Returns the type and the encoding of a decimal. A decimal that Hudi cannot hold becomes a string
/// of its digits.
fn decimal(parameters: &Value) -> Option<(DataType, Encoding)> {
    let number = |name: &str| parameters[name].as_str()?.parse::<i16>().ok();
    let (sent_scale, most) = (number("scale")?, i32::from(DECIMAL128_MAX_PRECISION));
    // PostgreSQL's scale is from -1000 to 1000, but Debezium reads its 11 bits as unsigned.
    let scale = i32::from(sent_scale) - if (1048..2048).contains(&sent_scale) { 2048 } else { 0 };
    let precision = number("connect.decimal.precision").map_or(most, i32::from);
    // Hudi's scale is from 0 to the precision, so `(5,-2)` needs `(7,0)`, and `(2,5)` needs `(5,5)`.
    let (digits, places) = ((precision - scale.min(0)).max(scale), scale.max(0));
    let data_type = if precision > 0 && digits <= most {
        DataType::Decimal128(digits as u8, places as i8)
    } else {
        DataType::Utf8
    };
    Some((data_type, Encoding::Decimal(sent_scale)))
}
