//! Gives the old rows their values in a column that the source has added. Debezium sends no events for
//! them, and only the schema's default tells what they got.

use arrow::array::{ArrayRef, make_array};
use arrow::datatypes::Field;
use weir_storage::message;
use weir_writer::Message;
use weir_writer::maintenance::AlterRequest;

use super::{Changes, Migration};
use crate::cdc::header::Moment;
use crate::cdc::mirror::POSITION;
use crate::cdc::source_table::{Backfill, ColumnHistory};
use crate::cdc::step::TableStep;
use crate::format::debezium::types::Typed;
use crate::format::value::column::StructBuilder;
use crate::format::value::values::ParseContext;
use crate::names::quoted;
use crate::record::value_text::text_of;
use crate::syntax::stand_ins;

/// What the rows from before a column was added have in it.
pub(super) enum OldRows {
    Null,
    Default(ArrayRef),
    /// The events cannot tell. This has the default that the schema states, if any.
    Unknown(Option<ArrayRef>),
}

impl Migration<'_> {
    /// Gives the old rows their values in a new column. Returns the check to make first, if the user
    /// must say what those are.
    pub(super) fn add_column(
        &self,
        typed: &Typed,
        column: &mut ColumnHistory,
        changes: &mut Changes,
    ) -> Option<TableStep> {
        let (name, dropped) = (self.name_of(typed), column.dropped);
        let is_stored = self.stored(&name).is_some();
        if let Some(dropped) = dropped.filter(|_| is_stored && column.cleared != dropped) {
            changes.add(added_again(&name), |request| self.clear(request, &name, dropped));
        }
        *column =
            ColumnHistory { added: Some(self.moment()), cleared: dropped, ..Default::default() };
        match self.old_rows(typed) {
            OldRows::Null => None,
            OldRows::Default(value) => {
                column.backfill = text_of(&value).map(Backfill::Value);
                let field = Field::new(&name, typed.field.data_type().clone(), true);
                let reason = format!("the source has added {} with a default", quoted(&name));
                changes.add(reason, |request| request.add_column(field).fill_with(&name, value));
                None
            }
            OldRows::Unknown(default) => {
                column.backfill = match self.rules.mirror.filled.get(&name) {
                    Some(value) => value.clone().map(Backfill::Value),
                    None => Some(Backfill::Stored),
                };
                let refusal = self.unknown_old_rows(typed, default.as_ref());
                // A nullable column that the user has added may keep its nulls.
                (typed.is_required || !is_stored)
                    .then_some(TableStep::RequireValues { column: name, refusal })
            }
        }
    }

    /// Rows from after the drop may have come ahead of it in other partitions, and keep their values.
    pub(super) fn clear(&self, request: AlterRequest, name: &str, dropped: Moment) -> AlterRequest {
        match self.rules.mirror.stores_stamps {
            true => request.clear_before(name, POSITION, dropped.stamp.to_string()),
            false => request.clear(name),
        }
    }

    pub(super) fn old_rows(&self, typed: &Typed) -> OldRows {
        let raw = typed.default.as_deref().filter(|raw| *raw != "null");
        let value = raw.and_then(|raw| self.decoded(typed, raw));
        let may_be_function = raw.is_some_and(may_be_function);
        match (value, raw) {
            (_, None) if !typed.is_required => OldRows::Null,
            (Some(value), _) if typed.is_required && !may_be_function => OldRows::Default(value),
            (value, _) => OldRows::Unknown(value),
        }
    }

    fn decoded(&self, typed: &Typed, raw: &str) -> Option<ArrayRef> {
        let mut builder = StructBuilder::new(&[typed.field.clone().into()]).ok()?;
        let row = vec![(typed.field.name().into(), typed.encoding.decode(raw).ok()?)];
        let mut context = ParseContext::new(self.style, self.rules.zone, false);
        builder.push_members(&row, true, &mut context).ok()?;
        builder.finish().ok()?.pop().map(make_array)
    }

    fn unknown_old_rows(&self, typed: &Typed, default: Option<&ArrayRef>) -> Message {
        let name = self.name_of(typed);
        let value = default.and_then(text_of);
        let add = self.stored(&name).is_none().then(|| self.type_change(typed));
        let fill = ("fill", format!("{name}={}", value.as_deref().unwrap_or("VALUE")));
        let command = self.command(add.into_iter().chain([fill]));
        let added = format!("the source has added the column {}", quoted(&name));
        match value.as_deref().map(quoted) {
            None => message!(
                "{added}, and the events do not say what the old rows have in it. Give them that \
                 value, and if they differ, take an incremental snapshot afterwards:",
                command
            ),
            Some(value) if typed.is_required => message!(
                "{added} with the default {value}, which Debezium also sends for a function such as \
                 now(). Fill the old rows, and if the default is a function, take an incremental \
                 snapshot afterwards:",
                command
            ),
            Some(value) => message!(
                "{added}, which may be null and has the default {value}. If it had that default \
                 from the start, fill the old rows, and if it is a function, take an incremental \
                 snapshot afterwards:",
                command,
                "\nIf the old rows are null in the source, only add the column:",
                self.command([self.addition(typed)])
            ),
        }
    }
}

/// Debezium cannot evaluate a function. It sends the type's zero in its place, or the name of a function
/// that has no parentheses.
fn may_be_function(default: &str) -> bool {
    const NAMES: [&str; 7] = [
        "CURRENT_CATALOG",
        "CURRENT_ROLE",
        "CURRENT_SCHEMA",
        "CURRENT_USER",
        "SESSION_USER",
        "SYSTEM_USER",
        "USER",
    ];
    stand_ins::is_zero(default) || NAMES.contains(&default.trim_matches('"'))
}

pub(super) fn added_again(name: &str) -> String {
    format!("the source has dropped {} and added it again", quoted(name))
}
