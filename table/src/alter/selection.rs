//! Selects the rows that have given values.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, Scalar, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::not_distinct;
use arrow::datatypes::{DataType, FieldRef, Fields};
use weir_storage::{Error, Result, error, fail};

use crate::config::columns::position_of;
use crate::keys::parse::key_part;
use crate::retype::literal;
use crate::{KEY, Kind, StoredTable, find_columns, type_name};

/// The rows in which all conditions hold.
#[derive(Debug)]
pub struct Selection {
    conditions: Vec<Condition>,
    /// The test on the keys of kept deletes, if those are selected too.
    keys: Option<KeyTest>,
}

#[derive(Debug)]
struct Condition {
    /// A column, and the fields of records within it.
    path: Vec<String>,
    value: ArrayRef,
}

#[derive(Debug)]
struct KeyTest {
    fields: Vec<String>,
    is_named: bool,
    /// The position among the fields, and the text, of each condition.
    parts: Vec<(usize, String)>,
}

impl Selection {
    /// Checks the `given` columns and values against the table. With `takes_deletes`, conditions that are all on
    /// key fields also select the kept deletes of such keys.
    pub(super) fn new(
        given: &[(String, String)],
        table: &StoredTable,
        takes_deletes: bool,
    ) -> Result<Self> {
        let condition = |(name, text): &(String, String)| {
            let (path, data_type) = find_field(table, name)?;
            // The value is not quoted, since it may be one to erase.
            let value = literal(text, &data_type, table.config.zone).ok_or_else(|| {
                error!(
                    InvalidOptions,
                    "the value for `{name}` is no {}. Give one of that type",
                    type_name(&data_type)
                )
            })?;
            Ok(Condition { path, value })
        };
        let conditions = given.iter().map(condition).collect::<Result<Vec<_>>>()?;
        let is_contradicted = |(at, one): &(usize, &Condition)| {
            conditions[..*at]
                .iter()
                .any(|other| other.path == one.path && *other.value != *one.value)
        };
        if let Some((_, Condition { path, .. })) =
            conditions.iter().enumerate().find(is_contradicted)
        {
            fail!(
                InvalidOptions,
                "all conditions must hold, and no row has two values for `{}`. Delete by each value in turn",
                path.join(".")
            );
        }
        let keys = takes_deletes.then(|| KeyTest::new(&conditions, table)).flatten();
        Ok(Self { conditions, keys })
    }

    pub(super) fn reads(&self, column: &str) -> bool {
        self.conditions.iter().any(|it| it.path[0] == column)
    }

    /// Whether a delete, which has only a key, can be selected.
    pub fn takes_deletes(&self) -> bool {
        self.keys.is_some()
    }

    /// Which of the rows and kept deletes are selected.
    pub fn matches(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        let mut has_values = BooleanBuffer::new_set(rows.num_rows());
        for Condition { path, value } in &self.conditions {
            let column = path[1..].iter().fold(rows.column_by_name(&path[0]), |record, field| {
                let record = record?.as_struct_opt()?;
                // The fields of a null record hold arbitrary values.
                record.nulls().inspect(|nulls| has_values &= nulls.inner());
                record.column_by_name(field)
            });
            let column =
                column.ok_or_else(|| Error::internal(format!("`{}` was not read", path[0])))?;
            has_values &=
                not_distinct(column, &Scalar::new(value)).map_err(Error::internal)?.values();
        }
        let keys = rows.column(KEY).as_binary::<i32>();
        let matches = |(row, kind): (usize, Kind)| match kind.is(Kind::DELETE) {
            true => Some(self.keys.as_ref().is_some_and(|test| test.holds(keys.value(row)))),
            false => Some(has_values.value(row)),
        };
        Ok(Kind::of(rows).enumerate().map(matches).collect())
    }

    pub(super) fn describe(&self) -> String {
        let names = self.conditions.iter().map(|it| format!("`{}`", it.path.join(".")));
        format!("the rows with the given {} are removed", Vec::from_iter(names).join(" and "))
    }
}

impl KeyTest {
    /// Returns `None` unless every condition is on a key field.
    fn new(conditions: &[Condition], StoredTable { config, schema }: &StoredTable) -> Option<Self> {
        let column =
            |field: &FieldRef| match conditions.iter().find(|it| it.path == [field.name().clone()])
            {
                Some(condition) => condition.value.clone(),
                None => new_null_array(field.data_type(), 1),
            };
        let columns: Vec<_> = schema.arrow().fields().iter().map(column).collect();
        let positions =
            conditions.iter().map(|it| config.key.iter().position(|key| *key == it.path[0]));
        let positions: Vec<_> = positions.collect::<Option<_>>()?;
        let built = config.key_builder(schema.arrow()).ok()?.build(&columns, 1).ok()?;
        let key = str::from_utf8(built.keys.value(0)).ok()?;
        let part = |at| Some((at, key_part(key, &config.key, at, config.is_key_named)?.to_owned()));
        let parts = positions.into_iter().map(part).collect::<Option<_>>()?;
        Some(Self { fields: config.key.clone(), is_named: config.is_key_named, parts })
    }

    fn holds(&self, key: &[u8]) -> bool {
        let key = String::from_utf8_lossy(key);
        self.parts
            .iter()
            .all(|(at, text)| key_part(&key, &self.fields, *at, self.is_named) == Some(text))
    }
}

/// Returns the stored path and the type of the column or nested field `name`.
fn find_field(table: &StoredTable, name: &str) -> Result<(Vec<String>, DataType)> {
    let mut fields: &Fields = table.schema.arrow().fields();
    let is_whole = position_of(fields.iter().map(|it| it.name().as_str()), name).is_some();
    let mut parts =
        if is_whole { vec![name] } else { name.split('.').collect() }.into_iter().peekable();
    let first = parts.peek().map(|it| (*it).to_owned());
    find_columns(table.schema.arrow(), first.as_slice(), "the condition")?;
    let mut path = Vec::new();
    while let Some(at) =
        parts.next().and_then(|part| position_of(fields.iter().map(|it| it.name().as_str()), part))
    {
        let field = &fields[at];
        path.push(field.name().clone());
        match field.data_type() {
            DataType::Struct(inner) if parts.peek().is_some() => fields = inner,
            plain if parts.peek().is_none() && !plain.is_nested() => {
                return Ok((path, plain.clone()));
            }
            _ => break,
        }
    }
    fail!(
        InvalidOptions,
        "`{name}` is no column or field of a record that holds a single value. Name one that does"
    )
}
