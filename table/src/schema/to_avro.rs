//! The Avro schema of stored types, named as Spark names it.

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use serde_json::{Value, json};

use super::{decimal_bytes, map_value};
use crate::column_name;

pub(super) fn table_record(table_name: &str, fields: &Fields) -> Value {
    let name = column_name(table_name);
    record(&format!("{name}_record"), &format!("hoodie.{name}"), fields)
}

fn record(name: &str, namespace: &str, fields: &Fields) -> Value {
    let inner = format!("{namespace}.{name}");
    let fields: Vec<_> = fields.iter().map(|field| entry(field, &inner)).collect();
    json!({"type": "record", "name": name, "namespace": namespace, "fields": fields})
}

pub(super) fn entry(field: &Field, namespace: &str) -> Value {
    let mut entry =
        json!({"name": field.name(), "type": avro_type(field, field.name(), namespace)});
    if field.is_nullable() {
        entry["default"] = Value::Null;
    }
    entry
}

/// `name` is that of the nearest named field. Records inside a list or a map are named after it
/// too.
fn avro_type(field: &Field, name: &str, namespace: &str) -> Value {
    let bare = bare_type(field.data_type(), name, namespace);
    if field.is_nullable() { json!(["null", bare]) } else { bare }
}

pub(super) fn bare_type(data_type: &DataType, name: &str, namespace: &str) -> Value {
    let logical = |base: &str, logical: &str| json!({"type": base, "logicalType": logical});
    match data_type {
        DataType::Boolean => json!("boolean"),
        DataType::Int32 => json!("int"),
        DataType::Int64 => json!("long"),
        DataType::Float32 => json!("float"),
        DataType::Float64 => json!("double"),
        DataType::Utf8 => json!("string"),
        DataType::Binary => json!("bytes"),
        DataType::Date32 => logical("int", "date"),
        // Only tables from other engines have these three.
        DataType::Timestamp(TimeUnit::Millisecond, Some(_)) => logical("long", "timestamp-millis"),
        DataType::Timestamp(TimeUnit::Millisecond, None) => {
            logical("long", "local-timestamp-millis")
        }
        DataType::FixedSizeBinary(size) => json!({
            "type": "fixed",
            "name": "fixed",
            "namespace": format!("{namespace}.{name}"),
            "size": size,
        }),
        DataType::Timestamp(_, Some(_)) => logical("long", "timestamp-micros"),
        DataType::Timestamp(_, None) => logical("long", "local-timestamp-micros"),
        DataType::Decimal128(precision, scale) => json!({
            "type": "fixed", "name": "fixed", "namespace": format!("{namespace}.{name}"),
            "size": decimal_bytes(*precision),
            "logicalType": "decimal", "precision": precision, "scale": scale,
        }),
        DataType::List(element) => {
            json!({"type": "array", "items": avro_type(element, name, namespace)})
        }
        DataType::Map(entries, _) => {
            json!({"type": "map", "values": avro_type(map_value(entries), name, namespace)})
        }
        DataType::Struct(fields) => record(name, namespace, fields),
        other => unreachable!("{other} is not a stored type"),
    }
}
