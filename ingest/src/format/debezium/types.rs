//! Maps the Kafka Connect schema of an event to Arrow columns.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, TimeUnit};
use serde_json::Value;

use crate::cdc::mirror::Unit;
use crate::format::debezium::encoding::Encoding;
use crate::record::record_error::RecordError;

/// The type for a `VariableScaleDecimal`, which has its own scale in each row.
const ANY_SCALE: DataType = DataType::Decimal128(DECIMAL128_MAX_PRECISION, 18);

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
    let timestamp = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    let counted = |unit| {
        (
            if Unit::is_timestamp(unit) { timestamp.clone() } else { DataType::Utf8 },
            Encoding::Count(unit),
        )
    };
    let name = schema["name"].as_str().unwrap_or_default();
    let is_logical =
        name.starts_with("io.debezium.") || name.starts_with("org.apache.kafka.connect.");
    let logical = name.rsplit('.').next().filter(|_| is_logical).unwrap_or_default();
    Some(match (logical, schema["type"].as_str()?) {
        ("Decimal", _) => decimal(&schema["parameters"])?,
        ("VariableScaleDecimal", _) => (ANY_SCALE, Encoding::Decimal(0)),
        ("Date" | "IsoDate", _) => (DataType::Date32, Encoding::Date),
        ("Timestamp", _) => counted(Unit::TimestampMillis),
        ("MicroTimestamp" | "ZonedTimestamp" | "IsoTimestamp", _) => counted(Unit::TimestampMicros),
        ("NanoTimestamp", _) => counted(Unit::TimestampNanos),
        ("Time", _) => counted(Unit::TimeMillis),
        ("MicroTime", _) => counted(Unit::TimeMicros),
        ("NanoTime", _) => counted(Unit::TimeNanos),
        (_, "boolean") => (DataType::Boolean, Encoding::Plain),
        (_, "int8" | "int16" | "int32") => (DataType::Int32, Encoding::Plain),
        (_, "int64") => (DataType::Int64, Encoding::Plain),
        (_, "float" | "float32") => (DataType::Float32, Encoding::Plain),
        (_, "double" | "float64") => (DataType::Float64, Encoding::Plain),
        (_, "bytes") => (DataType::Binary, Encoding::Bytes),
        (_, "array") => {
            let (element, encoding) = of(&schema["items"])?;
            (DataType::new_list(element, true), Encoding::Each(encoding.into()))
        }
        (_, "map") if schema["keys"]["type"] == "string" => {
            let (value, encoding) = of(&schema["values"])?;
            let pair =
                vec![Field::new("key", DataType::Utf8, false), Field::new("value", value, true)];
            let entries = Field::new("entries", DataType::Struct(pair.into()), false);
            (DataType::Map(Arc::new(entries), false), Encoding::Each(encoding.into()))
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
/// `None` if they would change their meaning there.
pub(crate) fn encoding_into(
    stored: &DataType,
    given: &DataType,
    encoding: Encoding,
) -> Option<Encoding> {
    match (stored, &encoding) {
        (DataType::Int64, Encoding::Count(Unit::TimestampNanos)) => Some(Encoding::Plain),
        (_, Encoding::Count(unit)) if !unit.is_timestamp() && *stored != DataType::Utf8 => None,
        _ => holds(stored, given).then_some(encoding),
    }
}

fn holds(stored: &DataType, given: &DataType) -> bool {
    use DataType::*;
    match (stored, given) {
        (List(stored), List(given)) | (Map(stored, _), Map(given, _)) => {
            holds(stored.data_type(), given.data_type())
        }
        (Struct(stored), Struct(given)) => given.iter().all(|field| {
            stored.find(field.name()).is_none_or(|(_, it)| holds(it.data_type(), field.data_type()))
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
    let (scale, most) = (number("scale")?, DECIMAL128_MAX_PRECISION.into());
    let data_type = match number("connect.decimal.precision").unwrap_or(most) {
        digits if (1..=most).contains(&digits) && (0..=digits).contains(&scale) => {
            DataType::Decimal128(digits as u8, scale as i8)
        }
        _ => DataType::Utf8,
    };
    Some((data_type, Encoding::Decimal(scale)))
}
