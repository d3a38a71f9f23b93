//! Works out from a request what becomes of each column.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use weir_storage::{Error, Result, error, fail};

use super::filter::RowFilter;
use super::request::{AlterRequest, Fill};
use crate::config::columns::position_of;
use crate::retype::{literal, target_type};
use crate::schema::stored_type_of;
use crate::{
    DerivedColumn, Origin, TableConfig, TimeZone, column_name, conform_columns, find_columns,
    is_same_column, type_name, widen,
};

/// One column of the altered table.
#[derive(Clone, Debug)]
pub(super) struct Column {
    /// The stored column that it continues, unless it is new.
    pub(super) source: Option<FieldRef>,
    pub(super) field: Field,
    /// Whether a float that becomes a double keeps its binary value, and not its digits.
    pub(super) widens_floats_exactly: bool,
    pub(super) is_cleared: bool,
    /// The rows in which it is cleared, unless those are all.
    pub(super) cleared_rows: Option<RowFilter>,
    /// The one value that replaces its nulls.
    pub(super) fill: Option<ArrayRef>,
}

impl Column {
    pub(super) fn name(&self) -> &String {
        self.field.name()
    }

    pub(super) fn old_name(&self) -> Option<&str> {
        self.source.as_ref().map(|source| source.name().as_str())
    }

    pub(super) fn is_renamed(&self) -> bool {
        self.old_name().is_some_and(|old| old != self.name())
    }

    pub(super) fn is_retyped(&self) -> bool {
        self.source.as_ref().is_some_and(|source| source.data_type() != self.field.data_type())
    }

    /// Whether its type changes by more than a write could change it, so that stored files do not
    /// fit the new one.
    pub(super) fn outgrows_files(&self) -> bool {
        let Some(source) = self.source.as_ref().filter(|_| self.is_retyped()) else { return false };
        let wanted = Field::clone(source).with_data_type(self.field.data_type().clone());
        let widened = widen(&Fields::from([source.clone()]), &vec![wanted.clone()].into(), &[]);
        self.widens_floats_exactly && *source.data_type() == DataType::Float32
            || !matches!(widened, Ok(Some(widened)) if *widened.fields[0] == wanted)
    }

    /// Whether its values may read differently afterwards.
    pub(super) fn is_respelt(&self) -> bool {
        self.outgrows_files() || self.fill.is_some()
    }

    fn new(name: &str, data_type: &DataType) -> Result<Self> {
        let field = Field::new(column_name(name), stored_type(name, data_type)?, true);
        Ok(Self::unchanged(None, field))
    }

    fn unchanged(source: Option<FieldRef>, field: Field) -> Self {
        let (widens_floats_exactly, is_cleared, cleared_rows, fill) = Default::default();
        Self { source, field, widens_floats_exactly, is_cleared, cleared_rows, fill }
    }
}

/// The columns of the altered table, and the changes in words.
pub(super) struct Columns {
    pub(super) all: Vec<Column>,
    pub(super) changes: Vec<String>,
}

impl Columns {
    pub(super) fn new(
        request: &AlterRequest,
        config: &TableConfig,
        schema: &Schema,
    ) -> Result<Self> {
        let kept = |field: &FieldRef| Column {
            widens_floats_exactly: request.widens_floats_exactly,
            ..Column::unchanged(Some(field.clone()), Field::clone(field))
        };
        let mut columns =
            Self { all: schema.fields().iter().map(kept).collect(), changes: Vec::new() };
        columns.drop_columns(request, config, schema)?;
        columns.rename(request, config, schema)?;
        columns.add(request)?;
        for (name, data_type) in &request.retypes {
            columns.retype(name, data_type, config)?;
        }
        for (name, rows) in &request.cleared {
            let rows = rows.as_ref().map(|rows| rows.resolve(schema)).transpose()?;
            columns.clear(name, rows, config)?;
        }
        for (name, fill) in &request.fills {
            columns.fill(name, fill, config)?;
        }
        Ok(columns)
    }

    /// The column that continues the stored one with this name.
    pub(super) fn successor(&self, old_name: &str) -> Option<&Column> {
        self.all.iter().find(|column| column.old_name() == Some(old_name))
    }

    /// The new name of a stored column that is not dropped.
    pub(super) fn new_name(&self, old_name: &str) -> String {
        self.successor(old_name).map_or(old_name, |column| column.name()).to_owned()
    }

    fn position(&self, name: &str) -> Option<usize> {
        position_of(self.all.iter().map(|it| it.name().as_str()), name).or_else(|| {
            position_of(self.all.iter().map(|it| it.old_name().unwrap_or_default()), name)
        })
    }

    /// Finds a column by its new name, or else by its old one. An error begins with `change`.
    pub(super) fn find(&self, name: &str, change: &str) -> Result<usize> {
        if let Some(at) = self.position(name) {
            return Ok(at);
        }
        let schema = Schema::new(self.all.iter().map(|it| it.field.clone()).collect::<Fields>());
        let found = find_columns(&schema, &[name.to_owned()], change)?;
        schema.index_of(&found[0]).map_err(Error::internal)
    }

    fn drop_columns(
        &mut self,
        request: &AlterRequest,
        config: &TableConfig,
        schema: &Schema,
    ) -> Result<()> {
        for name in find_columns(schema, &request.dropped, "the drop")? {
            // A column that the new key still has is not found when that key is resolved.
            let leaves_key = |role: &&str| *role == KEY_ROLE && request.key.is_some();
            if let Some(role) = roles(config, &name).find(|role| !leaves_key(role)) {
                let remedy = match role {
                    KEY_ROLE => "Give the table another key",
                    _ => "Keep it, or copy the rows to a new table",
                };
                fail!(InvalidOptions, "`{name}` is {role}, and cannot be dropped. {remedy}");
            }
            self.all.retain(|column| *column.name() != name);
            self.changes.push(format!("`{name}` is dropped"));
        }
        if self.all.is_empty() {
            fail!(InvalidOptions, "every column would be dropped. Keep one");
        }
        Ok(())
    }

    fn rename(
        &mut self,
        request: &AlterRequest,
        config: &TableConfig,
        schema: &Schema,
    ) -> Result<()> {
        let (old, new): (Vec<_>, Vec<_>) = request.renames.iter().cloned().unzip();
        let mut renames = Vec::new();
        for (old, new) in find_columns(schema, &old, "the rename")?.into_iter().zip(new) {
            check_not_derived(config, &old, "renamed")?;
            if new.is_empty() {
                fail!(InvalidOptions, "the new name of `{old}` is empty. Give it one");
            }
            let new = column_name(&new).into_owned();
            let derived = config.derived.iter().filter(|it| it.source == old).map(|it| {
                (it.name(), DerivedColumn { source: new.clone(), part: it.part.clone() }.name())
            });
            renames.extend([(old.clone(), new.clone())].into_iter().chain(derived));
        }
        for (old, new) in renames.into_iter().filter(|(old, new)| old != new) {
            let Some(column) = self.all.iter_mut().find(|it| it.old_name() == Some(&old)) else {
                fail!(InvalidOptions, "`{old}` is both renamed and dropped. Choose one");
            };
            column.field.set_name(&new);
            self.changes.push(format!("`{old}` is renamed to `{new}`"));
        }
        for column in self.all.iter().filter(|column| column.is_renamed()) {
            let (old, new) = (column.old_name().unwrap_or_default(), column.name());
            if self.all.iter().filter(|it| it.name().eq_ignore_ascii_case(new)).count() > 1 {
                fail!(
                    InvalidOptions,
                    "`{old}` cannot be renamed to `{new}`, which another column is called. Drop or \
                     rename that one too"
                );
            }
        }
        Ok(())
    }

    fn add(&mut self, request: &AlterRequest) -> Result<()> {
        let is_filled =
            |name: &str| request.fills.iter().any(|(filled, _)| is_same_column(filled, name));
        let typed = request.retypes.iter().map(|(name, data_type)| (name, data_type));
        let typed: Vec<_> =
            typed.filter(|(name, _)| is_filled(name) && self.position(name).is_none()).collect();
        let added = request.added.iter().map(|field| (field.name(), field.data_type()));
        for (name, data_type) in added.chain(typed) {
            let column = Column::new(name, data_type)?;
            let added_as = type_name(column.field.data_type());
            let stored = self.all.iter().find(|column| is_same_column(column.name(), name));
            match stored.map(|stored| type_name(stored.field.data_type())) {
                None => {
                    self.changes.push(format!("`{}` is added as {added_as}", column.name()));
                    self.all.push(column);
                }
                Some(stored) if stored != added_as && !is_filled(name) => fail!(
                    InvalidOptions,
                    "`{name}` cannot be added as {added_as}, since the table has it as {stored}. \
                     Change its type instead"
                ),
                Some(_) => {}
            }
        }
        Ok(())
    }

    fn retype(&mut self, name: &str, wanted: &DataType, config: &TableConfig) -> Result<()> {
        let at = self.find(name, "the new type")?;
        let column = &mut self.all[at];
        let data_type = target_type(column.field.data_type(), &stored_type(name, wanted)?);
        if data_type == *column.field.data_type() {
            return Ok(());
        }
        let (name, old) = (column.name(), column.old_name().unwrap_or_default());
        if column.is_retyped() {
            fail!(InvalidOptions, "`{name}` is given two types. Choose one");
        }
        check_not_derived(config, old, "retyped")?;
        if data_type == DataType::Utf8 && config.ordering.iter().any(|it| it == old) {
            fail!(
                InvalidOptions,
                "`{name}` is an ordering field, and as text its values would be in another order, \
                 with 10 before 9. Choose a number or a time, or copy the rows to a new table"
            );
        }
        let (from, to) = (type_name(column.field.data_type()), type_name(&data_type));
        self.changes.push(format!("`{name}` changes from {from} to {to}"));
        column.field.set_data_type(data_type);
        Ok(())
    }

    fn clear(&mut self, name: &str, rows: Option<RowFilter>, config: &TableConfig) -> Result<()> {
        let at = self.find(name, "the clearing")?;
        let column = &mut self.all[at];
        let name = column.name().clone();
        if let Some(role) = roles(config, column.old_name().unwrap_or_default()).next() {
            fail!(InvalidOptions, "`{name}` is {role}, and cannot be cleared. Keep its values");
        }
        if column.is_cleared {
            // Both clearings are made if the one that reaches further is.
            let both = column.cleared_rows.take().zip(rows);
            if both.as_ref().is_some_and(|(one, other)| one.column != other.column) {
                fail!(InvalidOptions, "`{name}` is cleared by two different columns. Choose one");
            }
            column.cleared_rows =
                both.map(|(one, other)| if one.text < other.text { other } else { one });
        } else if column.source.is_some() {
            (column.is_cleared, column.cleared_rows) = (true, rows);
            column.field.set_nullable(true);
            self.changes.push(format!("`{name}` is cleared"));
        }
        Ok(())
    }

    fn fill(&mut self, name: &str, fill: &Fill, config: &TableConfig) -> Result<()> {
        let at = self.find(name, "the fill")?;
        let column = &mut self.all[at];
        check_not_derived(config, column.old_name().unwrap_or_default(), "filled")?;
        if column.fill.is_some() {
            fail!(InvalidOptions, "`{}` is filled twice. Choose one value", column.name());
        }
        let value = fill_value(&column.field, fill, config.zone)?;
        if value.is_valid(0) {
            column.fill = Some(value);
            self.changes.push(format!("the nulls of `{}` are filled", column.name()));
        }
        Ok(())
    }
}

const KEY_ROLE: &str = "a key field";

/// What a stored column does in its table.
fn roles(config: &TableConfig, name: &str) -> impl Iterator<Item = &'static str> {
    let is_in = |names: &[String]| names.iter().any(|it| it == name);
    let roles = [
        (is_in(&config.key), KEY_ROLE),
        (is_in(&config.ordering), "an ordering field"),
        (is_in(&config.partition), "a partition column"),
        (is_in(&config.sources_of(&config.partition)), "what the table is partitioned by"),
    ];
    roles.into_iter().filter_map(|(has_it, role)| has_it.then_some(role))
}

fn check_not_derived(config: &TableConfig, name: &str, participle: &str) -> Result<()> {
    match config.derived.iter().find(|derived| derived.name() == name) {
        Some(DerivedColumn { source, .. }) => fail!(
            InvalidOptions,
            "`{name}` is derived from `{source}`, and cannot be {participle} by itself. Change `{source}`"
        ),
        None => Ok(()),
    }
}

fn stored_type(name: &str, data_type: &DataType) -> Result<DataType> {
    stored_type_of(name, data_type).map_err(|cause| error!(InvalidOptions, [cause.message()]))
}

fn fill_value(field: &Field, fill: &Fill, zone: TimeZone) -> Result<ArrayRef> {
    let (name, data_type) = (field.name(), field.data_type());
    match fill {
        Fill::Text(text) => literal(text, data_type, zone).ok_or_else(|| {
            let form = match data_type {
                DataType::Binary => ", in hex",
                nested if nested.is_nested() => ", as JSON",
                _ => "",
            };
            let data_type = type_name(data_type);
            error!(
                InvalidOptions,
                "`{name}` cannot be filled with `{text}`. Give a value that fits {data_type}{form}"
            )
        }),
        Fill::Value(value) if value.len() == 1 => {
            let given = RecordBatch::try_from_iter([(name, value.clone())]);
            let fields = Fields::from([Arc::new(field.clone())]);
            conform_columns(&given.map_err(Error::internal)?, &fields, Origin::Input(zone))
                .map(|mut columns| columns.remove(0))
                .map_err(|cause| error!(InvalidOptions, ["cannot fill: ", cause.message()]))
        }
        Fill::Value(values) => {
            fail!(InvalidOptions, "`{name}` is filled with {} values. Give it one", values.len())
        }
    }
}
