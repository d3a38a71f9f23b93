//! A table's columns and partitioning as Iceberg describes them.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weir_table::{StoredTable, field_id, has_plain_generator};
use weir_timeline::Properties;

/// Iceberg numbers the fields of partition specs from here.
pub(super) const FIRST_PARTITION_ID: i32 = 1000;

/// As in Iceberg, only this many columns get statistics, so that a wide table's manifests stay small.
const COLUMNS_WITH_STATS_MAX: usize = 100;

/// Every field is optional, since Spark's rewrites make required ones nullable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct NestedField {
    id: i32,
    name: String,
    required: bool,
    #[serde(rename = "type")]
    field_type: Type,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Type {
    Primitive(String),
    Nested(Box<Nested>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "kebab-case")]
enum Nested {
    Struct { fields: Vec<NestedField> },
    List { element_id: i32, element: Type, element_required: bool },
    Map { key_id: i32, key: Type, value_id: i32, value: Type, value_required: bool },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename = "struct", rename_all = "kebab-case")]
pub(super) struct Schema {
    pub(super) schema_id: i32,
    pub(super) fields: Vec<NestedField>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct PartitionSpec {
    pub(super) spec_id: i32,
    pub(super) fields: Vec<PartitionField>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct PartitionField {
    name: String,
    transform: String,
    source_id: i32,
    field_id: i32,
}

/// What manifests need to know of a table's columns.
pub(super) struct TableLayout {
    /// All columns, with their field ids.
    pub(super) columns: Fields,
    /// The columns of the identity partitioning.
    pub(super) partition: Vec<FieldRef>,
    /// The partition columns, and then the others that get statistics.
    pub(super) with_stats: Vec<FieldRef>,
}

impl TableLayout {
    pub(super) fn new(table: &StoredTable, properties: &Properties) -> Self {
        use DataType::*;
        let columns = table.schema.fields_with_ids();
        // Readers still skip files by the bounds of a partition column that is left out.
        let names = table.config.partition.iter().filter(|_| has_plain_generator(properties));
        let partition = names.filter_map(|name| Some(columns.find(name)?.1.clone()));
        let partition: Vec<_> = partition
            .filter(|it| matches!(it.data_type(), Utf8 | Boolean | Int32 | Int64 | Date32))
            .collect();
        let others =
            columns.iter().filter(|it| !it.data_type().is_nested() && !partition.contains(it));
        let with_stats =
            partition.iter().chain(others.take(COLUMNS_WITH_STATS_MAX)).cloned().collect();
        Self { columns, partition, with_stats }
    }

    pub(super) fn schema(&self, schema_id: i32) -> Schema {
        Schema { schema_id, fields: self.columns.iter().map(|it| NestedField::of(it)).collect() }
    }

    /// Returns the table's own spec for the id 0, and one without fields for the id 1. That is for a
    /// file whose rows may differ in a partition column, as nulls and empty strings share a folder.
    pub(super) fn spec(&self, spec_id: i32) -> PartitionSpec {
        let field = |(column, field_id): (&FieldRef, i32)| PartitionField {
            name: column.name().clone(),
            transform: "identity".to_owned(),
            source_id: id_of(column),
            field_id,
        };
        let fields = self.partition_of(spec_id).iter().zip(FIRST_PARTITION_ID..).map(field);
        PartitionSpec { spec_id, fields: fields.collect() }
    }

    pub(super) fn partition_of(&self, spec_id: i32) -> &[FieldRef] {
        if spec_id == 0 { &self.partition } else { &[] }
    }
}

pub(super) fn id_of(field: &Field) -> i32 {
    field_id(field).expect("every field of a table has an id")
}

impl NestedField {
    fn of(field: &Field) -> Self {
        let (id, name) = (id_of(field), field.name().clone());
        Self { id, name, required: false, field_type: Type::of(field.data_type()) }
    }
}

impl Type {
    fn of(data_type: &DataType) -> Self {
        let nested = match (data_type, &children(data_type)[..]) {
            (DataType::Struct(_), fields) => {
                Nested::Struct { fields: fields.iter().map(|it| NestedField::of(it)).collect() }
            }
            (DataType::List(_), [element]) => Nested::List {
                element_id: id_of(element),
                element: Self::of(element.data_type()),
                element_required: false,
            },
            (DataType::Map(..), [key, value]) => Nested::Map {
                key_id: id_of(key),
                key: Self::of(key.data_type()),
                value_id: id_of(value),
                value: Self::of(value.data_type()),
                value_required: false,
            },
            _ => return Self::Primitive(primitive(data_type)),
        };
        Self::Nested(nested.into())
    }

    /// The id, the name and the type of each field directly inside this one.
    fn children(&self) -> Vec<(i32, &str, &Self)> {
        let Self::Nested(nested) = self else { return Vec::new() };
        match &**nested {
            Nested::Struct { fields } => named(fields),
            Nested::List { element_id, element, .. } => vec![(*element_id, "element", element)],
            Nested::Map { key_id, key, value_id, value, .. } => {
                vec![(*key_id, "key", key), (*value_id, "value", value)]
            }
        }
    }
}

fn named(fields: &[NestedField]) -> Vec<(i32, &str, &Type)> {
    fields.iter().map(|it| (it.id, it.name.as_str(), &it.field_type)).collect()
}

fn children(data_type: &DataType) -> Vec<FieldRef> {
    match data_type {
        DataType::Struct(fields) => fields.to_vec(),
        DataType::List(element) => vec![element.clone()],
        DataType::Map(entries, _) => children(entries.data_type()),
        _ => Vec::new(),
    }
}

fn primitive(data_type: &DataType) -> String {
    let name = match data_type {
        DataType::Boolean => "boolean",
        DataType::Int8 | DataType::Int16 | DataType::Int32 => "int",
        DataType::Int64 => "long",
        DataType::Float32 => "float",
        DataType::Float64 => "double",
        DataType::Utf8 => "string",
        DataType::Date32 => "date",
        DataType::Timestamp(_, Some(_)) => "timestamptz",
        DataType::Timestamp(_, None) => "timestamp",
        DataType::Decimal128(digits, scale) => return format!("decimal({digits}, {scale})"),
        DataType::FixedSizeBinary(length) => return format!("fixed[{length}]"),
        _ => "binary",
    };
    name.to_owned()
}

/// Whether Iceberg's readers read a value of the type `from` as a `to`.
fn promotes(from: &str, to: &str) -> bool {
    fn decimal(name: &str) -> Option<(u8, &str)> {
        let (digits, scale) = name.strip_prefix("decimal(")?.split_once(',')?;
        Some((digits.parse().ok()?, scale))
    }
    match decimal(from).zip(decimal(to)) {
        Some(((digits, scale), (more, same))) => digits <= more && scale == same,
        None => from == to || matches!((from, to), ("int", "long") | ("float", "double")),
    }
}

/// Whether Iceberg's readers can read a file's column of the type `stored` as the table has it.
pub(super) fn is_readable_as(stored: &DataType, wanted: &DataType) -> bool {
    use DataType::*;
    match (stored, wanted) {
        (Struct(stored), Struct(wanted)) => wanted.iter().all(|field| {
            stored
                .find(field.name())
                .is_none_or(|(_, it)| is_readable_as(it.data_type(), field.data_type()))
        }),
        (List(_), List(_)) | (Map(..), Map(..)) => (children(stored).iter().zip(children(wanted)))
            .all(|(stored, wanted)| is_readable_as(stored.data_type(), wanted.data_type())),
        (Timestamp(..), Timestamp(..)) | (Binary, Utf8) => true,
        _ => !stored.is_nested() && promotes(&primitive(stored), &primitive(wanted)),
    }
}

impl Schema {
    fn all_fields(&self) -> BTreeMap<i32, (&str, &Type)> {
        let (mut all, mut left) = (BTreeMap::new(), named(&self.fields));
        while let Some((id, name, field_type)) = left.pop() {
            all.insert(id, (name, field_type));
            left.extend(field_type.children());
        }
        all
    }

    pub(super) fn last_id(&self) -> i32 {
        self.all_fields().into_keys().next_back().unwrap_or(0)
    }

    /// Whether manifests that were written under `earlier` mean the same under this schema and
    /// `spec`. A partition value must keep its type, and any other may be promoted.
    pub(super) fn continues(&self, earlier: &Self, spec: &PartitionSpec) -> bool {
        let own = self.all_fields();
        earlier.all_fields().into_iter().all(|(id, (name, old))| match (own.get(&id), old) {
            (Some((same, Type::Primitive(new))), Type::Primitive(old)) if *same == name => {
                old == new || promotes(old, new) && spec.fields.iter().all(|it| it.source_id != id)
            }
            (Some((same, Type::Nested(_))), Type::Nested(_)) => *same == name,
            _ => false,
        })
    }

    /// The name mapping, by which readers find the columns of a file that has no field ids.
    pub(super) fn name_mapping(&self) -> String {
        fn mapping(fields: Vec<(i32, &str, &Type)>) -> Value {
            let field = |(id, name, field_type): (i32, &str, &Type)| match field_type.children() {
                inner if inner.is_empty() => json!({"field-id": id, "names": [name]}),
                inner => json!({"field-id": id, "names": [name], "fields": mapping(inner)}),
            };
            fields.into_iter().map(field).collect()
        }
        mapping(named(&self.fields)).to_string()
    }
}
