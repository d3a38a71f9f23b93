//! Turns Debezium's change events into typed changes of a table's rows.

use arrow::datatypes::Fields;
use weir_storage::message;
use weir_table::{type_name, widen};

use crate::cdc::change_event::{ChangeEvent, Members, Value};
use crate::cdc::mirror::MirrorState;
use crate::cdc::order::Stamp;
use crate::format::debezium::encoding::Encoding;
use crate::format::debezium::envelope::{Envelope, Image, Op};
use crate::format::debezium::key::MessageKey;
use crate::format::debezium::sampler::untyped_json;
use crate::format::debezium::{encoding, types};
use crate::names::{Names, quoted};
use crate::record::record_error::{RecordError, SchemaChange};
use crate::setting;
use crate::target::Rules;

#[derive(Clone, Default)]
struct Column {
    is_key: bool,
    is_partition: bool,
    /// Whether the column's value is needed to locate a stored row.
    places_row: bool,
    is_ordering: bool,
    encoding: Encoding,
    /// The column's default as JSON. A `before` row may hold it in place of the real value.
    default: Option<String>,
}

pub(crate) struct Translator<'a> {
    rules: &'a Rules,
    table: &'a Fields,
    names: Names,
    columns: Vec<Column>,
    /// The schema of the last event, as written, to which `columns` are bound.
    schema: String,
}

/// A row of an event. Each field has its column's index in the table, if any, its name, and its
/// unparsed value.
type Row<'a> = Vec<(Option<usize>, std::borrow::Cow<'a, str>, &'a str)>;

impl<'a> Translator<'a> {
    pub(crate) fn new(rules: &'a Rules, table: &'a Fields) -> Self {
        let (names, columns) = (Names::of(table), untyped_columns(rules, table));
        Self { rules, table, names, columns, schema: String::new() }
    }

    /// Returns the change that an event makes, or `None` if it makes none, as for a tombstone.
    pub(crate) fn translate<'e>(
        &mut self,
        record: &'e str,
        message_key: Option<&[u8]>,
        stamp: Option<Stamp>,
    ) -> Result<Option<ChangeEvent<'e>>, RecordError> {
        let Some(event) = Envelope::parse(record, &self.schema)? else { return Ok(None) };
        if let Some(schema) = event.new_schema {
            self.bind(schema)?;
        }
        let before = event.before.map(|image| self.row(image)).transpose()?;
        let after = event.after.map(|image| self.row(image)).transpose()?;
        if let Some(MessageKey::Fields(fields)) =
            message_key.filter(|_| !self.rules.debezium.trust_key).and_then(MessageKey::parse)
        {
            self.check_key(&fields, &event, before.as_ref())?;
        }
        let MirrorState { stores_stamps, encodings, .. } = &self.rules.mirror;
        let position = stores_stamps.then(|| {
            stamp.map_or_else(|| event.format_1_position(encodings.format_1_epoch), String::from)
        });
        let old = self.left_behind(event.op, before.as_ref(), after.as_ref(), &event)?;
        let delete = old.map(|old| self.delete_of(old, &event)).transpose()?;
        let (new, mut unchanged) = (after.filter(|_| event.op != Op::Delete), Vec::new());
        let upsert = new.map(|new| self.upsert_of(new, &mut unchanged)).transpose()?;
        Ok(Some(ChangeEvent { delete, upsert, unchanged, position }))
    }

    /// Sets the columns' encodings from an event's `schema`, which is empty if the event has none.
    fn bind(&mut self, schema: &str) -> Result<(), RecordError> {
        let mut columns = untyped_columns(self.rules, self.table);
        let typed = if schema.is_empty() { Vec::new() } else { types::columns(schema)? };
        let fields: Fields = typed.iter().map(|column| column.field.clone()).collect();
        if self.rules.evolves && !matches!(widen(self.table, &fields, &[]), Ok(None)) {
            return Err(RecordError::new("the table lacks a column of this event.")
                .unless_evolved(SchemaChange::To(fields)));
        }
        for (guess, typed) in typed.into_iter().enumerate() {
            if let Some(index) = self.names.find(typed.field.name(), guess) {
                let (given, stored) = (typed.field.data_type(), self.table[index].data_type());
                columns[index].encoding = types::encoding_into(stored, given, typed.encoding)
                    .ok_or_else(|| {
                        let (given, stored) = (type_name(given), type_name(stored));
                        let problem = format!(
                            "the source now sends {given}, and the table has {stored}. Write a \
                             new snapshot to a new table."
                        );
                        RecordError::new(problem).within(typed.field.name())
                    })?;
                columns[index].default = typed.default;
            }
        }
        (self.columns, self.schema) = (columns, schema.to_owned());
        Ok(())
    }

    /// Checks the table's key against the source's key, whose `fields` the message key names.
    fn check_key(
        &mut self,
        fields: &[(std::borrow::Cow<'_, str>, &str)],
        event: &Envelope<'_>,
        before: Option<&Row<'_>>,
    ) -> Result<(), RecordError> {
        let key = &self.rules.key;
        let mut is_in_key =
            |name| self.names.find(name, 0).is_some_and(|it| self.columns[it].is_key);
        let harm = if !fields.iter().all(|(name, _)| is_in_key(name)) {
            "rows could overwrite each other"
        } else if (1..key.len()).contains(&fields.len())
            && event.op == Op::Update
            && before.is_none()
        {
            "an update that changes the rest of it would leave the old row behind"
        } else {
            return Ok(());
        };
        let names = fields.iter().map(|(name, _)| &**name).collect::<Vec<_>>().join(",");
        Err(RecordError::new(message!(
            format!(
                "the message's key is {} and the table's is {}, so {harm}. Write to a new \
                 table whose ",
                quoted(&names),
                quoted(&key.join(","))
            ),
            setting::KEY,
            " is the message's. If the table's key is unique too and never changes, pass ",
            setting::TRUST_KEY,
            "."
        ))
        .fatal())
    }

    fn row<'e>(&mut self, image: Image<'e>) -> Result<Row<'e>, RecordError> {
        let members = image.members()?.into_iter().enumerate();
        Ok(members.map(|(guess, (name, raw))| (self.names.find(&name, guess), name, raw)).collect())
    }

    /// Returns the old row if it must be deleted, because the event deletes it or changes its key
    /// or partition.
    fn left_behind<'r, 'e>(
        &self,
        op: Op,
        before: Option<&'r Row<'e>>,
        after: Option<&Row<'_>>,
        event: &Envelope<'_>,
    ) -> Result<Option<&'r Row<'e>>, RecordError> {
        if op == Op::Insert {
            return Ok(None);
        }
        let mut has_moved = op == Op::Delete;
        for (index, column) in self.columns.iter().enumerate() {
            if !column.places_row {
                continue;
            }
            match before.filter(|row| !self.is_stand_in(row, index, event)) {
                Some(before) => {
                    has_moved |= after.is_some_and(|it| value(it, index) != value(before, index))
                }
                None if column.is_key && op == Op::Update => {}
                None => return Err(unplaced(column.is_key).within(self.names.stored(index))),
            }
        }
        Ok(before.filter(|_| has_moved))
    }

    /// Returns whether an old row lacks the real value of the column at `index`. Unless the replica
    /// identity is full, PostgreSQL sends only the key, and zeros or defaults for the other
    /// required columns.
    fn is_stand_in(&self, row: &Row<'_>, index: usize, event: &Envelope<'_>) -> bool {
        let is_blank = |column: Option<usize>, raw: &str| {
            encoding::is_zero(raw)
                || column.is_some_and(|it| self.columns[it].default.as_deref() == Some(raw))
        };
        let Some(raw) = value(row, index) else { return true };
        // Only a schema gives a column's default, so without one any value may be the default.
        let may_be_default =
            self.schema.is_empty() && event.op == Op::Delete && !self.columns[index].is_key;
        let is_suspect = is_blank(Some(index), raw);
        if !(is_suspect || may_be_default)
            || self.rules.debezium.whole_old_rows
            || event.is_of_mysql()
        {
            return false;
        }
        let is_other = |column: &Option<usize>| {
            column.is_none_or(|it| it != index && !self.columns[it].is_key)
        };
        let others = || row.iter().filter(|(column, ..)| is_other(column));
        let blanks = others().filter(|(column, _, raw)| is_blank(*column, raw)).count();
        // Distrusting an ordering value only makes the delete win, but distrusting a partition
        // value stops the run, so that needs more evidence.
        let is_nearly_empty =
            blanks > 0 && (!self.columns[index].places_row || blanks + 1 >= others().count());
        // A key of zero is trusted unless another field has a value, and so may be the source's
        // key.
        (is_suspect || is_nearly_empty)
            && 2 * blanks >= others().count()
            && (!self.columns[index].is_key || blanks < others().count())
    }

    /// Returns the values of an old row that locate it and order its delete.
    fn delete_of<'e>(
        &self,
        old: &Row<'e>,
        event: &Envelope<'_>,
    ) -> Result<Members<'e>, RecordError> {
        let mut members = Members::new();
        for (index, name, raw) in
            old.iter().filter_map(|(index, name, raw)| Some(((*index)?, name, raw)))
        {
            let Column { places_row, is_ordering, encoding, .. } = &self.columns[index];
            if *places_row || *is_ordering && !self.is_stand_in(old, index, event) {
                members.push((name.clone(), encoding.decode(raw).map_err(|it| it.within(name))?));
            }
        }
        Ok(members)
    }

    /// Returns the values of a new row. Columns with a placeholder for a large value are added to
    /// `unchanged` instead.
    fn upsert_of<'e>(
        &self,
        new: Row<'e>,
        unchanged: &mut Vec<usize>,
    ) -> Result<Members<'e>, RecordError> {
        // The extra slot is for the ordering value, which is added later.
        let mut members = Members::with_capacity(new.len() + 1);
        for (index, name, raw) in new {
            let value = match index.map(|index| (index, &self.columns[index])) {
                Some((_, column)) if !encoding::is_placeholder(raw) => column.encoding.decode(raw),
                Some((_, column)) if column.is_partition => Err(unplaced(false)),
                // This leaves a null in the column, so the row is rejected later.
                Some((_, column)) if column.is_key || column.is_ordering => continue,
                Some((index, _)) => {
                    unchanged.push(index);
                    continue;
                }
                None => untyped_json(raw, self.rules.debezium.accept_untyped).map(Value::Json),
            };
            let value = value.map_err(|fault| fault.within(&name))?;
            members.push((name, value));
        }
        Ok(members)
    }
}

fn untyped_columns(rules: &Rules, table: &Fields) -> Vec<Column> {
    let column = |field: &arrow::datatypes::FieldRef| Column {
        is_key: rules.key.contains(field.name()),
        is_partition: rules.partition.contains(field.name()),
        places_row: rules.key.contains(field.name())
            || !rules.is_global && rules.partition.contains(field.name()),
        is_ordering: rules.ordering.contains(field.name()),
        encoding: Encoding::of_column(
            field.data_type(),
            rules.mirror.encodings.units.get(field.name()).copied(),
            rules.mirror.encodings.decimals,
        ),
        default: None,
    };
    table.iter().map(column).collect()
}

fn value<'e>(row: &Row<'e>, index: usize) -> Option<&'e str> {
    row.iter().find(|(column, ..)| *column == Some(index)).map(|(.., raw)| *raw)
}

#[cold]
fn unplaced(is_key: bool) -> RecordError {
    let (role, other_way) = if is_key {
        ("key", message!("make the source's primary key the ", setting::KEY))
    } else {
        (
            "partition",
            message!(
                "write to a new table without ",
                setting::BUCKETS,
                ", whose index finds a key in any partition"
            ),
        )
    };
    RecordError::new(message!(
        "the event does not tell the row's old {role}, so the old row would stay. \
                 Have the source send whole old rows (PostgreSQL: ALTER TABLE ... REPLICA \
                 IDENTITY FULL), or ",
        other_way,
        ". If it sends them, and this value is true, pass ",
        setting::WHOLE_OLD_ROWS,
        "."
    ))
    .fatal()
}
