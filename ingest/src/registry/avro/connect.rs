//! Recovers the Kafka Connect schema of a change event from the Avro schema that Confluent's converter
//! has made of it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::shape::{items, kind_of};

/// Returns the schema as Connect's JSON converter writes it, or `None` unless `envelope` is a change
/// event's. It describes only the row, since it is repeated in each event.
pub(super) fn event_schema(envelope: &Value) -> Option<String> {
    let field = |name: &str| items(&envelope["fields"]).find(|field| field["name"] == name);
    let [_, after, ..] = [field("before")?, field("after")?, field("source")?, field("op")?];
    Some(json!({"type": "struct", "fields": [of_field(after)]}).to_string())
}

fn of_field(field: &Value) -> Value {
    let mut schema = of_type(&field["type"]);
    schema["field"] = field["name"].clone();
    if schema.get("default").is_none() && !field["default"].is_null() {
        schema["default"] = default(&field["default"], &schema);
    }
    schema
}

fn of_type(avro: &Value) -> Value {
    let member = items(avro).find(|member| kind_of(member) != "null");
    let (avro, is_optional) = (member.unwrap_or(avro), avro.is_array());
    let mut schema = match kind_of(avro) {
        "record" => {
            json!({"type": "struct", "fields": Value::from_iter(items(&avro["fields"]).map(of_field))})
        }
        "array" => json!({"type": "array", "items": of_type(&avro["items"])}),
        "map" => {
            json!({"type": "map", "keys": {"type": "string"}, "values": of_type(&avro["values"])})
        }
        "int" => json!({"type": avro["connect.type"].as_str().unwrap_or("int32")}),
        "long" => json!({"type": "int64"}),
        "fixed" => json!({"type": "bytes"}),
        "enum" => json!({"type": "string"}),
        other => json!({"type": other}),
    };
    schema["optional"] = is_optional.into();
    let by_logical_type = match avro["logicalType"].as_str().unwrap_or_default() {
        "decimal" => Some("org.apache.kafka.connect.data.Decimal"),
        "date" => Some("io.debezium.time.Date"),
        "time-millis" => Some("io.debezium.time.Time"),
        "time-micros" => Some("io.debezium.time.MicroTime"),
        "timestamp-millis" => Some("io.debezium.time.Timestamp"),
        "timestamp-micros" => Some("io.debezium.time.MicroTimestamp"),
        _ => None,
    };
    if let Some(name) = avro["connect.name"].as_str().or(by_logical_type) {
        schema["name"] = name.into();
    }
    if let Some(parameters) = avro.get("connect.parameters") {
        schema["parameters"] = parameters.clone();
    } else if avro["logicalType"] == "decimal" {
        let digits = |name: &str| avro[name].as_i64().unwrap_or(0).to_string();
        schema["parameters"] =
            json!({"scale": digits("scale"), "connect.decimal.precision": digits("precision")});
    }
    if let Some(value) = avro.get("connect.default") {
        schema["default"] = default(value, &schema);
    }
    schema
}

/// Avro spells each byte of a default as a character, and Connect uses base64.
fn default(value: &Value, schema: &Value) -> Value {
    match value.as_str().filter(|_| schema["type"] == "bytes") {
        Some(text) => {
            BASE64_STANDARD.encode(Vec::from_iter(text.chars().map(|it| it as u8))).into()
        }
        None => value.clone(),
    }
}
