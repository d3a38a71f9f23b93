//! A column's type as Hive spells it, and as Spark does in a table's parameters.

use arrow::datatypes::{DataType, FieldRef};
use serde_json::{Value, json};
use weir_table::map_value;

use super::client::Column;

pub(super) fn hive_column(field: &FieldRef) -> Column {
    Column { name: field.name().to_lowercase(), hive_type: hive_type(field.data_type()) }
}

/// A timestamp is `timestamp`, and not Hudi's default of `bigint`, which engines scale differently.
fn hive_type(data_type: &DataType) -> String {
    let name = match data_type {
        DataType::Boolean => "boolean",
        DataType::Int32 => "int",
        DataType::Int64 => "bigint",
        DataType::Float32 => "float",
        DataType::Float64 => "double",
        DataType::Utf8 => "string",
        DataType::Date32 => "date",
        DataType::Timestamp(..) => "timestamp",
        DataType::Decimal128(digits, scale) => return format!("decimal({digits},{scale})"),
        DataType::List(element) => return format!("array<{}>", hive_type(element.data_type())),
        DataType::Map(entries, _) => {
            return format!("map<string,{}>", hive_type(map_value(entries).data_type()));
        }
        DataType::Struct(fields) => {
            let fields =
                fields.iter().map(hive_column).map(|it| format!("{}:{}", it.name, it.hive_type));
            return format!("struct<{}>", Vec::from_iter(fields).join(","));
        }
        _ => "binary",
    };
    name.to_owned()
}

pub(super) fn spark_struct<'a>(fields: impl Iterator<Item = &'a FieldRef>) -> Value {
    let field = |field: &FieldRef| {
        let (name, nullable) = (field.name(), field.is_nullable());
        json!({"name": name, "type": spark_type(field.data_type()), "nullable": nullable, "metadata": {}})
    };
    json!({"type": "struct", "fields": Value::from_iter(fields.map(field))})
}

fn spark_type(data_type: &DataType) -> Value {
    match data_type {
        DataType::Int32 => json!("integer"),
        DataType::Int64 => json!("long"),
        DataType::Timestamp(_, None) => json!("timestamp_ntz"),
        DataType::List(element) => json!({
            "type": "array",
            "elementType": spark_type(element.data_type()),
            "containsNull": element.is_nullable(),
        }),
        DataType::Map(entries, _) => json!({
            "type": "map",
            "keyType": "string",
            "valueType": spark_type(map_value(entries).data_type()),
            "valueContainsNull": map_value(entries).is_nullable(),
        }),
        DataType::Struct(fields) => spark_struct(fields.iter()),
        other => hive_type(other).into(),
    }
}
