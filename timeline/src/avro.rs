//! Converts the records in the timeline's files between Avro and serde types, through JSON.

use apache_avro::Schema;
use apache_avro::types::Value as Avro;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use weir_storage::{Error, Result};

pub(crate) type AvroError = Box<dyn std::error::Error>;

pub(crate) fn to_value(schema: &Schema, record: &impl Serialize) -> Result<Avro, AvroError> {
    Ok(Avro::try_from(serde_json::to_value(record)?)?.resolve(schema)?)
}

pub(crate) fn from_json<T: DeserializeOwned>(mut record: Value) -> Result<T, AvroError> {
    drop_nulls(&mut record);
    Ok(serde_json::from_value(record)?)
}

/// Encodes one record as an Avro container. Fields that `record` lacks take the schema's defaults.
pub(crate) fn to_avro(schema: &Schema, record: &impl Serialize) -> Vec<u8> {
    let encode = || -> Result<_, AvroError> {
        let record = to_value(schema, record)?;
        let mut writer = apache_avro::Writer::new(schema, Vec::new())?;
        writer.append_value(record)?;
        Ok(writer.into_inner()?)
    };
    encode().expect("the timeline's records fit their schemas")
}

/// Decodes a timeline file, which is an Avro container, or JSON if it is from table version 6.
pub(crate) fn from_avro<T: DeserializeOwned>(file: &str, content: &[u8]) -> Result<T> {
    let decode = || -> Result<T, AvroError> {
        let record = match content.first() {
            None => return Err("it is empty".into()),
            Some(b'{') => serde_json::from_slice(content)?,
            Some(_) => {
                let first = apache_avro::Reader::new(content)?.next();
                Value::try_from(first.ok_or("it holds no record")??)?
            }
        };
        from_json(record)
    };
    decode().map_err(|cause| Error::damaged(file, cause))
}

// Nearly every field of Hudi's records may be null, which means the same as its default.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
