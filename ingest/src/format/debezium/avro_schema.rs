//! Derives a mirror's schema from an Avro schema of the source table.

use arrow::datatypes::{DataType, TimeUnit};
use serde_json::{Value, json};
use weir_table::TableSchema;
use weir_writer::column_name;

use crate::cdc::mirror::{POSITION, Unit, Units};

/// Returns the table's Avro schema for the `source` schema, and the units of its time columns,
/// which events without a schema need.
///
/// Every column is made nullable, because an event may omit a large value. Hudi has no time-of-day
/// type, so such columns become strings. A schema that is not a record is returned unchanged, for
/// the sink to reject.
pub(crate) fn table_schema(source: &str, has_position: bool) -> (String, Units) {
    let (mut schema, mut units) =
        (serde_json::from_str::<Value>(source).unwrap_or_default(), Units::new());
    let Some(fields) = schema.get_mut("fields").and_then(Value::as_array_mut) else {
        return (source.to_owned(), units);
    };
    if has_position && !fields.iter().any(|field| field["name"] == POSITION) {
        fields.push(json!({"name": POSITION, "type": "string"}));
    }
    for field in fields.iter_mut().filter_map(Value::as_object_mut) {
        let given = field.remove("type").unwrap_or_default();
        let mut branches = given.as_array().cloned().unwrap_or_else(|| vec![given]);
        branches.retain(|branch| branch != "null");
        for branch in &mut branches {
            let logical =
                branch["logicalType"].as_str().unwrap_or_default().trim_start_matches("local-");
            let Ok(unit) = serde_json::from_value::<Unit>(logical.into()) else { continue };
            let name = field.get("name").and_then(Value::as_str).unwrap_or_default();
            units.insert(column_name(name).into_owned(), unit);
            match unit {
                Unit::TimestampNanos => {
                    *branch = json!({"type": "long", "logicalType": "timestamp-micros"})
                }
                _ if !unit.is_timestamp() => *branch = json!("string"),
                _ => {}
            }
        }
        branches.insert(0, json!("null"));
        field.extend([("type".to_owned(), branches.into()), ("default".to_owned(), Value::Null)]);
    }
    let schema = schema.to_string();
    if let Ok(parsed) = TableSchema::from_avro(&schema) {
        let nested = parsed.arrow().fields().iter().filter(|it| it.data_type().is_nested());
        nested.for_each(|it| add_nested_units(it.data_type(), &column_name(it.name()), &mut units));
    }
    (schema, units)
}

/// Adds the units of the timestamps within a column. The items of a list or a map have its own `path`.
fn add_nested_units(data_type: &DataType, path: &str, units: &mut Units) {
    match data_type {
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            _ = units.insert(path.to_owned(), Unit::TimestampMillis)
        }
        DataType::Timestamp(..) => _ = units.insert(path.to_owned(), Unit::TimestampMicros),
        DataType::List(item) => add_nested_units(item.data_type(), path, units),
        DataType::Map(entries, _) => {
            if let DataType::Struct(pair) = entries.data_type() {
                add_nested_units(pair[1].data_type(), path, units);
            }
        }
        DataType::Struct(fields) => fields.iter().for_each(|field| {
            add_nested_units(
                field.data_type(),
                &format!("{path}.{}", column_name(field.name())),
                units,
            )
        }),
        _ => {}
    }
}
