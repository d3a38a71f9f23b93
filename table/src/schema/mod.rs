//! A table's columns, in the forms that Arrow, Avro and Parquet each need.

mod altered;
mod field_ids;
mod from_avro;
mod stored_types;
mod to_avro;
mod to_parquet;
mod type_text;
mod untyped;
mod widen;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use serde_json::{Value, json};
use weir_storage::{Result, error, fail};
use weir_timeline::{CommitMetadata, from_versioned, to_versioned};

use self::field_ids::FieldIds;
use self::widen::Reach;

pub use field_ids::field_id;
pub(crate) use stored_types::stored_type_of;
pub(crate) use to_parquet::{decimal_bytes, parquet_type};
pub use type_text::parse_type;
pub use untyped::typed_part;
pub use widen::{Widened, first_incompatible, widen};

/// The instant that last changed a row.
pub const COMMIT_TIME: &str = "_hoodie_commit_time";
/// The commit's instant together with the number of the task that wrote the row.
pub const SEQNO: &str = "_hoodie_commit_seqno";
/// A row's key, as text.
pub const RECORD_KEY: &str = "_hoodie_record_key";
/// The folder of a row's partition, relative to the table.
pub const PARTITION_PATH: &str = "_hoodie_partition_path";
/// The five text columns that lead every data file.
pub const META_COLUMNS: [&str; 5] =
    [COMMIT_TIME, SEQNO, RECORD_KEY, PARTITION_PATH, "_hoodie_file_name"];
/// A row with `true` in this column deletes its key.
pub const DELETE_FLAG: &str = "_hoodie_is_deleted";

/// Flink's changelog mode marks deletes in this column.
pub(crate) const OPERATION: &str = "_hoodie_operation";

/// The most columns, including nested fields.
pub const COLUMNS_MAX: usize = 4096;
/// The deepest nesting, where the row itself is the first level. Each level takes four levels of
/// JSON in the Avro schema, and the parser accepts 128.
pub const NESTING_MAX: usize = 30;

/// The columns of a table, without Hudi's meta columns.
#[derive(Clone, Debug)]
pub struct TableSchema {
    arrow: SchemaRef,
    avro: Arc<Value>,
    /// A type of the Avro schema that weir reads as another one, and so cannot write.
    unwritable: Option<&'static str>,
    /// Has an id for every field, those of the meta columns included.
    field_ids: Arc<FieldIds>,
}

/// The microseconds in one unit of a stored date or timestamp.
pub(crate) fn micros_per_unit(data_type: &DataType) -> i64 {
    match data_type {
        DataType::Date32 => weir_storage::time_text::MICROS_PER_DAY,
        DataType::Timestamp(arrow::datatypes::TimeUnit::Millisecond, _) => 1000,
        _ => 1,
    }
}

impl TableSchema {
    fn new(fields: Fields, avro: Value, unwritable: Option<&'static str>) -> Self {
        let (arrow, avro) = (Arc::new(Schema::new(fields)), Arc::new(avro));
        Self { arrow, avro, unwritable, field_ids: Arc::default() }.numbered(FieldIds::default())
    }

    /// Keeps the `known` ids, and gives the next free ones to the fields that have none.
    fn numbered(self, mut known: FieldIds) -> Self {
        known.assign(&self.fields_with_meta());
        Self { field_ids: Arc::new(known), ..self }
    }

    /// The schema of a new table for rows of `given`, each type in the form that Hudi stores.
    pub fn for_new_table(table_name: &str, given: &Schema) -> Result<Self> {
        let is_data = |field: &&FieldRef| field.name() != DELETE_FLAG && !is_meta(field.name());
        let fields =
            stored_types::stored_fields(&given.fields().iter().filter(is_data).cloned().collect())?;
        check_not_reserved(&fields)?;
        let avro = to_avro::table_record(table_name, &fields);
        Ok(Self::new(fields, avro, None))
    }

    /// Reads an Avro record schema, and keeps its exact form for later commits.
    pub fn from_avro(json: &str) -> Result<Self> {
        let invalid = |cause: &dyn std::fmt::Display| {
            error!(Unsupported, "the Avro schema is invalid: {cause}")
        };
        let mut avro: Value = serde_json::from_str(json).map_err(|cause| invalid(&cause))?;
        let Some(fields) = avro.get_mut("fields").and_then(Value::as_array_mut) else {
            return Err(invalid(&"it must be of type `record`, and have `fields`"));
        };
        fields.retain(|field| !field["name"].as_str().is_some_and(is_meta));
        let (fields, unwritable) = from_avro::record_fields(&avro)?;
        Ok(Self::new(fields, avro, unwritable))
    }

    /// This schema with the field ids that its table has stored, if there are any. Fields that are
    /// not among them, such as a column that Spark has added, take the next free ids.
    pub fn with_field_ids(self, stored: Option<&str>) -> Result<Self> {
        let Some(stored) = stored else { return Ok(self) };
        Ok(self.numbered(parse_field_ids(stored)?))
    }

    /// Returns this schema widened to hold `given`, and a description of each change. See
    /// [`widen`].
    pub fn widened(&self, given: &Fields, fixed: &[String]) -> Result<Option<(Self, Vec<String>)>> {
        let wider = widen(self.arrow.fields(), given, fixed)?;
        wider.map(|it| Ok((self.with_fields(&it)?, it.changes))).transpose()
    }

    /// Widens this schema to hold a prepared commit's columns, with the field ids that its files
    /// use.
    pub fn with_prepared(self, commit: &CommitMetadata, fixed: &[String]) -> Result<Self> {
        let Some(json) = commit.schema() else { return Ok(self) };
        let (prepared, ids) = (Self::from_avro(json)?, commit.field_ids());
        let schema = match ids.map(parse_field_ids).transpose()? {
            Some(ids) if ids.extends(&self.field_ids) => self.numbered(ids),
            _ => self,
        };
        let (table, given) = (schema.arrow.fields(), prepared.arrow.fields());
        match widen::widen_within(Reach::AnyDepth, table, given, fixed)? {
            Some(wider) => schema.with_fields(&wider),
            None => Ok(schema),
        }
    }

    fn with_fields(&self, Widened { fields, changes }: &Widened) -> Result<Self> {
        let mut avro = Value::clone(&self.avro);
        widen::patch_record(&mut avro, self.arrow.fields(), fields, "");
        match Self::from_avro(&avro.to_string()) {
            Ok(schema) if schema.arrow.fields() == fields => {
                Ok(schema.numbered(FieldIds::clone(&self.field_ids)))
            }
            _ => fail!(
                InvalidInput,
                "the table's Avro schema uses one type in several places, so weir cannot change it \
                 ({}). Alter the table with Spark",
                changes.join(", ")
            ),
        }
    }

    /// The columns as Arrow has them.
    pub fn arrow(&self) -> &SchemaRef {
        &self.arrow
    }

    /// The schema as commits store it.
    pub fn avro(&self) -> String {
        self.avro.to_string()
    }

    /// The field ids as commits store them.
    pub fn field_ids(&self) -> String {
        to_versioned(&self.field_ids)
    }

    /// As [`Self::fields_with_meta`], with each field's id in its metadata as `PARQUET:field_id`.
    pub fn fields_with_ids(&self) -> Fields {
        FieldIds::clone(&self.field_ids).assign(&self.fields_with_meta())
    }

    /// The name of each of the user's columns, by its field id.
    pub fn column_ids(&self) -> BTreeMap<i32, String> {
        let fields = self.fields_with_ids();
        let columns = fields.iter().skip(META_COLUMNS.len());
        columns.filter_map(|field| Some((field_id(field)?, field.name().clone()))).collect()
    }

    /// The schema as log blocks store it.
    pub(crate) fn avro_with_meta(&self) -> String {
        let meta = META_COLUMNS.map(
            |name| json!({"name": name, "type": ["null", "string"], "doc": "", "default": null}),
        );
        let mut avro = Value::clone(&self.avro);
        if let Some(fields) = avro["fields"].as_array_mut() {
            fields.splice(..0, meta);
        }
        avro.to_string()
    }

    /// The meta columns, then the table's own.
    pub fn fields_with_meta(&self) -> Fields {
        let meta = META_COLUMNS.map(|name| Arc::new(Field::new(name, DataType::Utf8, true)));
        meta.into_iter().chain(self.arrow.fields().iter().cloned()).collect()
    }

    /// Fails if rows of this schema can be read but not written.
    pub fn check_writable(&self) -> Result<()> {
        if let Some(what) = self.unwritable {
            fail!(Unsupported, "the table has {what}, which weir does not write. Use Java Hudi");
        }
        Ok(())
    }
}

fn parse_field_ids(stored: &str) -> Result<FieldIds> {
    from_versioned("the timeline's list of field ids", stored.as_bytes())
}

fn check_not_reserved(fields: &[FieldRef]) -> Result<()> {
    let is_reserved = |name: &str| {
        META_COLUMNS.iter().chain(&[DELETE_FLAG, OPERATION]).any(|it| it.eq_ignore_ascii_case(name))
    };
    if let Some(field) = fields.iter().find(|field| is_reserved(field.name())) {
        fail!(
            InvalidInput,
            "column `{}` has a name that is reserved in Hudi. Rename it",
            field.name()
        );
    }
    if let Some(field) = fields.iter().find(|field| has_union_record(field.data_type())) {
        fail!(
            InvalidInput,
            "column `{}` has a record whose fields are all named like `member0`. Hudi takes that \
             for a union, and cannot read it. Rename one of those fields",
            field.name()
        );
    }
    Ok(())
}

/// Spark turns an Avro union into a record of `member0`, `member1` and so on, and Hudi turns any
/// record like that back.
fn has_union_record(data_type: &DataType) -> bool {
    let is_member = |field: &FieldRef| {
        let number = field.name().strip_prefix("member").filter(|it| !it.is_empty());
        field.is_nullable() && number.is_some_and(|it| it.bytes().all(|it| it.is_ascii_digit()))
    };
    match data_type {
        DataType::Struct(fields) => {
            fields.iter().all(is_member) || fields.iter().any(|it| has_union_record(it.data_type()))
        }
        DataType::List(inner) | DataType::Map(inner, _) => has_union_record(inner.data_type()),
        _ => false,
    }
}

/// Whether this is one of the columns that Hudi fills in itself, and that inputs cannot set.
pub fn is_meta(name: &str) -> bool {
    META_COLUMNS.contains(&name)
}

// Lists and maps use Java Hudi's names for their children. With other names, Spark's next upsert
// loses the values.
fn list_of(element: DataType, is_nullable: bool) -> DataType {
    DataType::List(Arc::new(Field::new("element", element, is_nullable)))
}

fn map_of(value: DataType, is_nullable: bool) -> DataType {
    let entry =
        vec![Field::new("key", DataType::Utf8, false), Field::new("value", value, is_nullable)];
    DataType::Map(Arc::new(Field::new("key_value", DataType::Struct(entry.into()), false)), false)
}

fn timestamp(unit: TimeUnit, is_utc: bool) -> DataType {
    DataType::Timestamp(unit, is_utc.then(|| "UTC".into()))
}

/// The value field of a map's entries.
pub fn map_value(entries: &Field) -> &FieldRef {
    match entries.data_type() {
        DataType::Struct(pair) => &pair[1],
        _ => unreachable!("the entries of an Arrow map are pairs"),
    }
}

/// A type's name as Avro and SQL users know it, for messages.
pub fn type_name(data_type: &DataType) -> String {
    let simple = match data_type {
        DataType::Boolean => "boolean",
        DataType::Int32 => "int",
        DataType::Int64 => "long",
        DataType::Float32 => "float",
        DataType::Float64 => "double",
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => "string",
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => "bytes",
        DataType::Date32 => "date",
        DataType::Timestamp(_, Some(_)) => "timestamp",
        DataType::Timestamp(_, None) => "local timestamp",
        DataType::Decimal128(precision, scale) => return format!("decimal({precision},{scale})"),
        DataType::List(element) => return format!("array<{}>", type_name(element.data_type())),
        DataType::Map(entries, _) => {
            return format!("map<{}>", type_name(map_value(entries).data_type()));
        }
        DataType::Struct(fields) => {
            let fields = fields
                .iter()
                .map(|field| format!("{}: {}", field.name(), type_name(field.data_type())));
            return format!("record<{}>", fields.collect::<Vec<_>>().join(", "));
        }
        other => return other.to_string(),
    };
    simple.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(data_type: DataType) -> Result<TableSchema> {
        TableSchema::for_new_table("t", &Schema::new(vec![Field::new("a b", data_type, true)]))
    }

    #[test]
    fn each_type_takes_its_stored_form_and_survives_avro() {
        let pair =
            DataType::Struct(vec![Field::new("x", DataType::Decimal128(10, 2), false)].into());
        for (given, expected) in [
            (DataType::Int8, DataType::Int32),
            (DataType::UInt64, DataType::Decimal128(20, 0)),
            (DataType::Utf8View, DataType::Utf8),
            (DataType::FixedSizeBinary(4), DataType::Binary),
            (timestamp(TimeUnit::Millisecond, true), timestamp(TimeUnit::Microsecond, true)),
            (timestamp(TimeUnit::Nanosecond, false), timestamp(TimeUnit::Microsecond, false)),
            (DataType::new_large_list(pair.clone(), true), list_of(pair.clone(), true)),
            (map_of(pair.clone(), false), map_of(pair, false)),
        ] {
            let schema = stored(given).unwrap();
            assert_eq!(schema.arrow().field(0), &Field::new("a_b", expected, true));
            assert_eq!(TableSchema::from_avro(&schema.avro()).unwrap().arrow(), schema.arrow());
        }
    }

    #[test]
    fn what_hudi_cannot_store_is_refused_by_name() {
        let deep = (0..=NESTING_MAX).fold(DataType::Int32, |inner, _| list_of(inner, true));
        for data_type in
            [DataType::Time64(TimeUnit::Microsecond), DataType::Decimal256(50, 0), deep]
        {
            assert!(stored(data_type).unwrap_err().to_string().contains("`a b`"));
        }
    }

    #[test]
    fn a_schema_that_refers_to_itself_is_refused() {
        let json = r#"{"type":"record","name":"n","fields":[{"name":"next","type":["null","n"]}]}"#;
        assert!(TableSchema::from_avro(json).unwrap_err().to_string().contains("`next`"));
    }
}
