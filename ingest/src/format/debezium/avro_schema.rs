//! Derives a mirror's schema from an Avro schema of the source table.

use serde_json::{Value, json};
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
    (schema.to_string(), units)
}
