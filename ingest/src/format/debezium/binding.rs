//! Binds the columns of an event's schema to those of the table.
//!
//! An event from before a migration is bound as the table has changed since: a renamed column goes to
//! its new name, and the value of a column that was dropped and added again is left out.

use arrow::datatypes::{FieldRef, Fields};
use weir_storage::message;
use weir_table::{type_name, widen};
use weir_writer::{column_name, is_same_column};

use crate::cdc::header::Moment;
use crate::cdc::source_table::{Backfill, ColumnChanges, ColumnHistory, SourceTable};
use crate::format::debezium::encoding::Encoding;
use crate::format::debezium::types;
use crate::names::Names;
use crate::record::record_error::{RecordError, SchemaChange};
use crate::setting;
use crate::syntax::message_key::members;
use crate::syntax::stand_ins;
use crate::target::Rules;

#[derive(Clone, Default)]
pub(super) struct Column {
    pub(super) is_key: bool,
    pub(super) is_partition: bool,
    /// Whether the column's value is needed to locate a stored row.
    pub(super) places_row: bool,
    pub(super) is_ordering: bool,
    pub(super) encoding: Encoding,
    /// The column's default as JSON. A `before` row may hold it in place of the real value.
    pub(super) default: Option<String>,
    hashed_zeros: Vec<String>,
}

impl Column {
    /// Returns whether `raw` is a value that PostgreSQL makes up for an old row.
    pub(super) fn is_blank(&self, raw: &str) -> bool {
        stand_ins::is_zero(raw)
            || self.default.as_deref() == Some(raw)
            || !self.hashed_zeros.is_empty() && self.is_hashed_zero(raw)
    }

    /// The fields of an object, such as a decimal with its scale, are hashed one by one.
    fn is_hashed_zero(&self, raw: &str) -> bool {
        match members(raw) {
            Some(fields) => fields.iter().all(|(_, raw)| self.is_blank(raw)),
            None => self.hashed_zeros.iter().any(|it| it == raw.trim_matches('"')),
        }
    }
}

pub(super) struct Binding<'a> {
    /// The schema as written, which is empty for events that have none.
    pub(super) schema: String,
    /// The table's columns.
    pub(super) columns: Vec<Column>,
    /// What has happened to the columns since the event.
    pub(super) changes: ColumnChanges<'a>,
    /// The event's columns that do not go to their namesakes, each with its name in the table, or
    /// with `None` if it is left out.
    pub(super) aliases: Vec<(String, Option<&'a str>)>,
    /// The table's columns that the event lacks, and in which the old rows were given values.
    pub(super) backfilled: Vec<(usize, Moment, &'a Backfill)>,
}

impl<'a> Binding<'a> {
    pub(super) fn untyped(rules: &Rules, table: &Fields) -> Self {
        let column = |field: &FieldRef| Column {
            is_key: rules.key.contains(field.name()),
            is_partition: rules.partition.contains(field.name()),
            places_row: rules.key.contains(field.name())
                || !rules.is_global && rules.partition.contains(field.name()),
            is_ordering: rules.ordering.contains(field.name()),
            encoding: Encoding::of_column(
                field.data_type(),
                field.name(),
                &rules.mirror.encodings.units,
                rules.mirror.encodings.decimals,
            ),
            default: None,
            hashed_zeros: rules.unpacker.hashed_zeros(field.name()),
        };
        let (schema, changes, aliases, backfilled) = Default::default();
        Self { schema, columns: table.iter().map(column).collect(), changes, aliases, backfilled }
    }

    pub(super) fn new(
        (schema, changes): (&str, ColumnChanges<'a>),
        rules: &Rules,
        table: &Fields,
        source: &'a SourceTable,
    ) -> Result<Self, RecordError> {
        let (mut binding, mut names) = (Self::untyped(rules, table), Names::of(table));
        let mut typed = if schema.is_empty() { Vec::new() } else { types::columns(schema)? };
        let sent: Vec<_> =
            typed.iter().map(|it| column_name(it.field.name()).to_string()).collect();
        typed.retain_mut(|typed| match alias(typed.field.name(), &sent, &changes, source) {
            None => true,
            Some(alias) => {
                binding.aliases.push((typed.field.name().clone(), alias));
                alias.map(|alias| typed.field.set_name(alias)).is_some()
            }
        });
        let fields: Fields = typed.iter().map(|column| column.field.clone()).collect();
        if rules.evolves && !matches!(widen(table, &fields, &[]), Ok(None)) {
            return Err(RecordError::new("the table lacks a column of this event.")
                .unless_evolved(SchemaChange::To(fields)));
        }
        let current = source.schema.as_ref().filter(|it| it.value != schema && !schema.is_empty());
        let current = current.and_then(|it| types::columns(&it.value).ok()).unwrap_or_default();
        let mut is_sent = vec![schema.is_empty(); table.len()];
        for (guess, typed) in typed.into_iter().enumerate() {
            let Some(index) = names.find(typed.field.name(), guess) else { continue };
            let (given, stored) = (typed.field.data_type(), table[index].data_type());
            let is_retyped = current.iter().any(|it| {
                is_same_column(it.field.name(), table[index].name())
                    && it.field.data_type() != given
            });
            let Some(encoding) = types::encoding_into(stored, given, typed.encoding, is_retyped)
            else {
                let (given, stored) = (type_name(given), type_name(stored));
                let change = ("type", format!("{}={given}", table[index].name()));
                let problem = message!(
                    "the source sends {given}, and the table has {stored}. Run:",
                    setting::alter_command(&rules.location, &[change])
                );
                return Err(RecordError::new(problem).within(typed.field.name()).halting());
            };
            let column = &mut binding.columns[index];
            (column.encoding, column.default, is_sent[index]) = (encoding, typed.default, true);
        }
        for (name, ColumnHistory { added, backfill, .. }) in &source.columns {
            if let (Some(added), Some(backfill)) = (added, backfill)
                && let Some(index) = names.find(name, 0).filter(|index| !is_sent[*index])
            {
                binding.backfilled.push((index, *added, backfill));
            }
        }
        Ok(Self { schema: schema.to_owned(), changes, ..binding })
    }
}

/// Returns where the event's column `given` goes, unless that is its namesake. `sent` has all the
/// event's columns.
fn alias<'a>(
    given: &str,
    sent: &[String],
    changes: &ColumnChanges<'a>,
    source: &SourceTable,
) -> Option<Option<&'a str>> {
    let name = column_name(given);
    let is_it = |other: &str| other.eq_ignore_ascii_case(&name);
    let is_sent = |other: &str| sent.iter().any(|it| it.eq_ignore_ascii_case(other));
    // An event from a delayed partition may have the new name already, and a later column the old one.
    let applies = |(former, own): &&(&str, &str)| {
        is_sent(former) && (!is_sent(own) || !source.columns.contains_key(*former))
    };
    let renames = || changes.renamed.iter().filter(applies);
    if let Some((_, own)) = renames().find(|(former, _)| is_it(former)) {
        return Some(Some(*own).filter(|own| !changes.cleared.contains(own)));
    }
    let mut gone = changes.cleared.iter().chain(renames().map(|(_, own)| own));
    gone.any(|it| is_it(it)).then_some(None)
}
