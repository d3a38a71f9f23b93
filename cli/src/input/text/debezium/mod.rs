//! Turns Debezium's change events into rows, as plain JSON that the usual parser takes.

mod event;
mod key;
mod order;
mod sampler;
mod skim;
mod stamped;
mod types;
mod wire;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use arrow::datatypes::Fields;
use parking_lot::Mutex;
use weir_writer::internal::{UNCHANGED, type_name, widen};

pub(crate) use self::event::POSITION;
use self::event::{Event, Image, Op};
pub(in crate::input) use self::key::{MessageKey, members, unquoted};
pub(crate) use self::order::Order;
pub(in crate::input) use self::order::Stamp;
pub(super) use self::sampler::Sampler;
pub(in crate::input) use self::stamped::Stamper;
pub(super) use self::stamped::of_letter as stamp_of_letter;
use self::wire::Wire;
pub(crate) use self::wire::{DecimalMode, Unit};
pub(super) use self::wire::{TIMESTAMP_MAX, TIMESTAMP_MIN};
use super::scalar::{Fault, Growth};
use crate::input::names::{IS_DELETED, Names, quoted};
use crate::input::target::Rules;

/// What it takes to mirror a source table, beside the columns.
#[derive(Clone, Default)]
pub(crate) struct Mirror {
    pub(crate) key: Vec<String>,
    pub(crate) partition: Vec<String>,
    pub(crate) ordering: Vec<String>,
    /// The table finds a key's old partition by itself.
    pub(crate) is_global: bool,
    /// Set unless a field of the source's orders the rows.
    pub(crate) order: Option<Arc<Mutex<Order>>>,
    /// The table has a column for the events' stamps.
    pub(crate) stores_stamps: bool,
    /// The user lets events replace rows that may come from later ones.
    pub(crate) events_win: bool,
    /// The `--epoch` that the table had in format 1.
    pub(crate) format_1_epoch: u16,
    /// How events without a schema write decimals, if the user has told.
    pub(crate) decimals: Option<DecimalMode>,
    /// The user takes a new column of events without a schema as it is.
    pub(crate) accepts_untyped: bool,
    /// The user vouches that the table's key is unique and never changes, whatever the messages' is.
    pub(crate) trusts_key: bool,
    /// What the numbers of a column count, in events without a schema.
    pub(crate) units: BTreeMap<String, Unit>,
    /// The user vouches that no `before` has stand-ins for its values.
    pub(crate) has_whole_rows: bool,
}

#[derive(Clone, Default)]
struct Column {
    is_key: bool,
    is_partition: bool,
    /// It takes this value to find a row.
    places_row: bool,
    is_ordering: bool,
    wire: Wire,
    /// As JSON. It stands in for a value that a `before` does not have.
    default: Option<String>,
}

pub(super) struct Translator<'a> {
    rules: &'a Rules,
    table: &'a Fields,
    names: Names,
    columns: Vec<Column>,
    /// The schema of the last event, as written, to which `columns` are bound.
    schema: String,
    rows: [String; 2],
}

/// A row of an event: each field's column if the table has it, its name, and its value as written.
type Row<'a> = Vec<(Option<usize>, std::borrow::Cow<'a, str>, &'a str)>;

impl<'a> Translator<'a> {
    pub(super) fn new(rules: &'a Rules, table: &'a Fields) -> Self {
        let (names, columns) = (Names::of(table), untyped_columns(&rules.mirror, table));
        Self { rules, table, names, columns, schema: String::new(), rows: Default::default() }
    }

    /// An event's rows: none for a tombstone, and a delete first if the row has moved.
    pub(super) fn translate(
        &mut self,
        record: &str,
        message_key: Option<&[u8]>,
        stamp: Option<Stamp>,
    ) -> Result<&[String], Fault> {
        let Some(event) = Event::parse(record, &self.schema)? else { return Ok(&[]) };
        if let Some(schema) = event.new_schema {
            self.bind(schema)?;
        }
        let before = event.before.map(|image| self.row(image)).transpose()?;
        let after = event.after.map(|image| self.row(image)).transpose()?;
        if let Some(MessageKey::Fields(fields)) =
            message_key.filter(|_| !self.rules.mirror.trusts_key).and_then(MessageKey::parse)
        {
            self.check_key(&fields, &event, before.as_ref())?;
        }
        let position = match (self.rules.mirror.stores_stamps, stamp) {
            (false, _) => String::new(),
            (_, Some(stamp)) => format!(r#""{POSITION}":"{stamp}","#),
            (_, None) => {
                let position = event.format_1_position(self.rules.mirror.format_1_epoch);
                format!(r#""{POSITION}":"{position}","#)
            }
        };
        let mut rows = std::mem::take(&mut self.rows);
        let mut count = 0;
        if let Some(old) = self.left_behind(event.op, before.as_ref(), after.as_ref(), &event)? {
            self.write_delete(old, &event, &position, &mut rows[0])?;
            count += 1;
        }
        if let Some(new) = after.filter(|_| event.op != Op::Delete) {
            self.write_upsert(&new, &position, &mut rows[count])?;
            count += 1;
        }
        self.rows = rows;
        Ok(&self.rows[..count])
    }

    /// Takes the encodings from an event's schema, which is empty if it has none.
    fn bind(&mut self, schema: &str) -> Result<(), Fault> {
        let mut columns = untyped_columns(&self.rules.mirror, self.table);
        let typed = if schema.is_empty() { Vec::new() } else { types::columns(schema)? };
        let fields: Fields = typed.iter().map(|column| column.field.clone()).collect();
        if self.rules.evolves && !matches!(widen(self.table, &fields, &[]), Ok(None)) {
            return Err(Fault::new("the table lacks a column of this event.")
                .unless_grown(Growth::To(fields)));
        }
        for (guess, typed) in typed.into_iter().enumerate() {
            if let Some(index) = self.names.find(typed.field.name(), guess) {
                let (given, stored) = (typed.field.data_type(), self.table[index].data_type());
                columns[index].wire = types::wire_into(stored, given, typed.wire).ok_or_else(|| {
                    let (given, stored) = (type_name(given), type_name(stored));
                    let problem = format!("the source now sends {given}, and the table has {stored}. Write a new snapshot to a new table.");
                    Fault::new(problem).within(typed.field.name())
                })?;
                columns[index].default = typed.default;
            }
        }
        (self.columns, self.schema) = (columns, schema.to_owned());
        Ok(())
    }

    /// Holds the table's key against the source's, which the message's key names.
    fn check_key(
        &mut self,
        fields: &[(std::borrow::Cow<'_, str>, &str)],
        event: &Event<'_>,
        before: Option<&Row<'_>>,
    ) -> Result<(), Fault> {
        let key = &self.rules.mirror.key;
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
        Err(Fault::new(format!(
            "the message's key is {} and the table's is {}, so {harm}. Write to a new table whose \
             --key is the message's. If the table's key is unique too and never changes, pass --trust-key.",
            quoted(&names),
            quoted(&key.join(","))
        ))
        .fatal())
    }

    fn row<'e>(&mut self, image: Image<'e>) -> Result<Row<'e>, Fault> {
        let members = image.members()?.into_iter().enumerate();
        Ok(members.map(|(guess, (name, raw))| (self.names.find(&name, guess), name, raw)).collect())
    }

    /// The old row, if the event removes it from under its key and partition.
    fn left_behind<'r, 'e>(
        &self,
        op: Op,
        before: Option<&'r Row<'e>>,
        after: Option<&Row<'_>>,
        event: &Event<'_>,
    ) -> Result<Option<&'r Row<'e>>, Fault> {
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

    /// Whether an old row lacks its true value for a column. Unless its replica identity is full,
    /// PostgreSQL sends only the key, and zeros or defaults for the other required columns.
    fn is_stand_in(&self, row: &Row<'_>, index: usize, event: &Event<'_>) -> bool {
        let is_blank = |column: Option<usize>, raw: &str| {
            wire::is_zero(raw)
                || column.is_some_and(|it| self.columns[it].default.as_deref() == Some(raw))
        };
        let Some(raw) = value(row, index) else { return true };
        // Only a schema tells a column's default, so without one any value may be that.
        let may_be_default =
            self.schema.is_empty() && event.op == Op::Delete && !self.columns[index].is_key;
        let is_suspect = is_blank(Some(index), raw);
        if !(is_suspect || may_be_default)
            || self.rules.mirror.has_whole_rows
            || event.is_of_mysql()
        {
            return false;
        }
        let is_other = |column: &Option<usize>| {
            column.is_none_or(|it| it != index && !self.columns[it].is_key)
        };
        let others = || row.iter().filter(|(column, ..)| is_other(column));
        let blanks = others().filter(|(column, _, raw)| is_blank(*column, raw)).count();
        // Doubt about an ordering value only makes a delete win, but about a partition stops the run.
        let is_nearly_empty =
            blanks > 0 && (!self.columns[index].places_row || blanks + 1 >= others().count());
        // A key of zero is true, unless another field is the source's key.
        (is_suspect || is_nearly_empty)
            && 2 * blanks >= others().count()
            && (!self.columns[index].is_key || blanks < others().count())
    }

    fn write_delete(
        &self,
        old: &Row<'_>,
        event: &Event<'_>,
        position: &str,
        out: &mut String,
    ) -> Result<(), Fault> {
        begin(out, position);
        for (index, name, raw) in
            old.iter().filter_map(|(index, name, raw)| Some(((*index)?, name, raw)))
        {
            let Column { places_row, is_ordering, wire, .. } = &self.columns[index];
            if *places_row || *is_ordering && !self.is_stand_in(old, index, event) {
                write_member(self.names.stored(index), wire, raw, out)
                    .map_err(|it| it.within(name))?;
            }
        }
        let _infallible = write!(out, r#""{IS_DELETED}":true}}"#);
        Ok(())
    }

    fn write_upsert(&self, new: &Row<'_>, position: &str, out: &mut String) -> Result<(), Fault> {
        begin(out, position);
        let mut unchanged = Vec::new();
        for (index, name, raw) in new {
            let written = match index.map(|index| (&self.columns[index], self.names.stored(index)))
            {
                Some((column, _)) if wire::is_placeholder(raw) && column.is_partition => {
                    Err(unplaced(false))
                }
                Some((_, stored)) if wire::is_placeholder(raw) => {
                    unchanged.push(stored);
                    Ok(())
                }
                Some((column, stored)) => write_member(stored, &column.wire, raw, out),
                None => sampler::write_untyped(name, raw, self.rules.mirror.accepts_untyped, out),
            };
            written.map_err(|fault| fault.within(name))?;
        }
        let _infallible = match unchanged[..] {
            [] => write!(out, r#""{UNCHANGED}":null}}"#),
            _ => write!(out, r#""{UNCHANGED}":"{}"}}"#, unchanged.join(",")),
        };
        Ok(())
    }
}

fn untyped_columns(mirror: &Mirror, table: &Fields) -> Vec<Column> {
    let column = |field: &arrow::datatypes::FieldRef| Column {
        is_key: mirror.key.contains(field.name()),
        is_partition: mirror.partition.contains(field.name()),
        places_row: mirror.key.contains(field.name())
            || !mirror.is_global && mirror.partition.contains(field.name()),
        is_ordering: mirror.ordering.contains(field.name()),
        wire: Wire::of_column(
            field.data_type(),
            mirror.units.get(field.name()).copied(),
            mirror.decimals,
        ),
        default: None,
    };
    table.iter().map(column).collect()
}

fn value<'e>(row: &Row<'e>, index: usize) -> Option<&'e str> {
    row.iter().find(|(column, ..)| *column == Some(index)).map(|(.., raw)| *raw)
}

fn begin(out: &mut String, position: &str) {
    out.clear();
    out.push('{');
    out.push_str(position);
}

/// A stored name needs no escapes.
fn write_member(stored: &str, wire: &Wire, raw: &str, out: &mut String) -> Result<(), Fault> {
    out.push('"');
    out.push_str(stored);
    out.push_str("\":");
    wire.write(raw, out).map(|()| out.push(','))
}

#[cold]
fn unplaced(is_key: bool) -> Fault {
    let (role, other_way) = if is_key {
        ("key", "make the source's primary key the --key")
    } else {
        (
            "partition",
            "write to a new table without --buckets, whose index finds a key in any partition",
        )
    };
    Fault::new(format!(
        "the event does not tell the row's old {role}, so the old row would stay. Have the source \
         send whole old rows (PostgreSQL: ALTER TABLE ... REPLICA IDENTITY FULL), or {other_way}. If \
         it sends them, and this value is true, pass --whole-old-rows."
    ))
    .fatal()
}
