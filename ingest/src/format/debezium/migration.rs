//! Works out what a change of the source's schema means for the table.
//!
//! Debezium sends no event for a migration. The next change just has another schema, and this
//! compares that with the previous one.

use arrow::array::{ArrayRef, RecordBatch, make_array};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use arrow::util::display::array_value_to_string;
use weir_storage::message;
use weir_table::{type_name, widen};
use weir_writer::maintenance::AlterRequest;
use weir_writer::{Message, column_name};

use crate::cdc::delivery::{Arrival, Delivery};
use crate::cdc::header::Moment;
use crate::cdc::mirror::POSITION;
use crate::cdc::source_table::{Backfill, ColumnHistory, Since, SourceTable};
use crate::cdc::step::TableStep;
use crate::format::debezium::types::Typed;
use crate::format::debezium::{encoding, types};
use crate::format::value::column::StructBuilder;
use crate::format::value::scalar::TextStyle;
use crate::format::value::values::ParseContext;
use crate::names::{self, quoted};
use crate::record::json_lines::json_lines;
use crate::retype::{self, RetypeRules, keeps_values};
use crate::setting;
use crate::target::Rules;

/// An event whose schema may differ from the source's current one.
pub(super) struct Migration<'a> {
    pub(super) rules: &'a Rules,
    pub(super) style: TextStyle,
    pub(super) table: Fields,
    /// The columns of the event's schema.
    pub(super) columns: &'a [Typed],
    pub(super) arrival: &'a Arrival,
    /// Whether the table has no rows yet.
    pub(super) is_empty: bool,
}

/// Steps to take, with the table's columns and the source's state after them.
pub(super) struct Stage {
    pub(super) steps: Vec<TableStep>,
    pub(super) fields: Fields,
    pub(super) source: SourceTable,
    /// Whether the table then matches the schema. If not, there is another stage.
    pub(super) is_last: bool,
}

/// What the rows from before a column was added have in it.
enum OldRows {
    Null,
    Default(ArrayRef),
    /// The events cannot tell. This has the default that the schema states, if any.
    Unknown(Option<ArrayRef>),
}

/// An alteration, and a clause for each of its reasons.
#[derive(Default)]
struct Changes {
    request: AlterRequest,
    reasons: Vec<String>,
}

impl Changes {
    fn add(&mut self, reason: String, change: impl FnOnce(AlterRequest) -> AlterRequest) {
        self.request = change(std::mem::take(&mut self.request));
        self.reasons.push(reason);
    }

    fn step(self) -> Option<TableStep> {
        let Self { request, reasons } = self;
        (!reasons.is_empty()).then(|| TableStep::Alter { request, reason: reasons.join(", and ") })
    }
}

impl Migration<'_> {
    /// Returns the next stage on the way to `schema`, or `None` if nothing changes. Fails with the
    /// remedy where the change is ambiguous, or would lose values.
    pub(super) fn next_stage(
        &self,
        schema: &str,
        before: &SourceTable,
    ) -> Result<Option<Stage>, Message> {
        let (mut source, mut fields, mut steps) = (before.clone(), self.table.clone(), Vec::new());
        if self.rules.evolves && !self.is_empty {
            let previous = before.schema.as_ref().and_then(|it| types::columns(&it.value).ok());
            self.follow_renames(&mut source)?;
            self.check_types(&previous.unwrap_or_default())?;
            if let Some(stage) = self.drop_former_columns(&source) {
                return Ok(Some(stage));
            }
            let mut changes = Changes::default();
            for typed in self.columns.iter().filter(|it| self.is_new(it, before)) {
                let name = self.name_of(typed);
                // A column that has been renamed is live already.
                if source.columns.get(&name).is_none_or(|column| column.dropped.is_some()) {
                    let column = source.columns.entry(name).or_default();
                    steps.extend(self.add_column(typed, column, &mut changes));
                }
            }
            let given = self.columns.iter().map(|it| it.field.clone()).collect();
            for (name, to) in retype::wanted(&fields, &given, self.rules, |_| true) {
                fields = retype::applied(&fields, &name, &to);
                changes.add(retype::reason(&name, &to), |request| request.retype(name, to));
            }
            steps.extend(changes.step());
        }
        self.note_columns(&mut source);
        if source.schema.as_ref().is_none_or(|current| current.value != schema) {
            source.schema = Some(Since { value: schema.to_owned(), since: self.moment() });
        }
        let fields = self.widened(fields, self.columns.iter());
        let has_changed = source != *before || fields != self.table;
        Ok(has_changed.then_some(Stage { steps, fields, source, is_last: true }))
    }

    /// Returns what an event from before the current schema shows about the time in between. If it
    /// lacks a column that both earlier and later events have, that was dropped and added again.
    pub(super) fn look_back(&self, before: &SourceTable) -> Option<Stage> {
        let Arrival { overtaken_by, delivery, is_reread, moment, .. } = *self.arrival;
        let is_late = delivery == Delivery::First && !is_reread && self.rules.evolves;
        let latest = overtaken_by.filter(|_| is_late && self.rules.mirror.stores_stamps)?;
        let (mut source, mut changes) = (before.clone(), Changes::default());
        let mut current = None;
        for (name, column) in &mut source.columns {
            let is_known = column.added.is_some_and(|added| added.happened_before(&moment));
            if column.dropped.is_some() || !is_known || self.sends(name, column) {
                continue;
            }
            let current = current.get_or_insert_with(|| {
                before.schema.as_ref().and_then(|it| types::columns(&it.value).ok())
            });
            let typed = current.iter().flatten().find(|it| self.name_of(it) == *name);
            *column =
                ColumnHistory { added: Some(latest), cleared: Some(moment), ..column.clone() };
            changes.add(added_again(name), |request| self.clear(request, name, moment));
            if let Some(OldRows::Default(value)) = typed.map(|it| self.old_rows(it)) {
                column.backfill = text_of(&value).map(Backfill::Value);
                changes.request = changes.request.fill_with(name, value);
            }
        }
        let is_gone = |typed: &&Typed| {
            let name = self.name_of(typed);
            let is_it = |(own, column): (&String, &ColumnHistory)| {
                *own == name || column.former_names.contains(&name)
            };
            !before.removed.contains(&name) && !before.columns.iter().any(is_it)
        };
        for typed in self.columns.iter().filter(is_gone) {
            let column = ColumnHistory { dropped: Some(latest), ..ColumnHistory::default() };
            source.columns.insert(self.name_of(typed), column);
        }
        let fields = self.widened(self.table.clone(), self.columns.iter().filter(is_gone));
        let steps = changes.step().into_iter().collect();
        (source != *before).then_some(Stage { steps, fields, source, is_last: true })
    }

    fn moment(&self) -> Moment {
        self.arrival.moment
    }

    fn stored(&self, name: &str) -> Option<&FieldRef> {
        self.table.iter().find(|field| field.name().eq_ignore_ascii_case(name))
    }

    /// Returns the name that a column of the event has in the table, or would get there.
    fn name_of(&self, typed: &Typed) -> String {
        let name = column_name(typed.field.name());
        self.stored(&name).map_or_else(|| name.to_string(), |field| field.name().clone())
    }

    fn typed(&self, name: &str) -> Option<&Typed> {
        self.columns.iter().find(|it| column_name(it.field.name()).eq_ignore_ascii_case(name))
    }

    fn sends(&self, name: &str, column: &ColumnHistory) -> bool {
        self.typed(name).is_some() || column.former_names.iter().any(|it| self.typed(it).is_some())
    }

    /// Returns whether the source's previous schema lacks this column. A table that has stored no
    /// schema yet stands in for it.
    fn is_new(&self, typed: &Typed, source: &SourceTable) -> bool {
        let name = self.name_of(typed);
        !names::is_reserved(&name)
            && match source.schema {
                Some(_) => source.columns.get(&name).is_none_or(|it| it.dropped.is_some()),
                None => self.stored(&name).is_none(),
            }
    }

    /// Returns the columns that the source had until now, and that the event lacks.
    fn gone(&self, source: &SourceTable) -> Vec<String> {
        let live = source.columns.iter().filter(|(_, column)| column.dropped.is_none());
        let mut names: Vec<_> = match source.schema {
            Some(_) => live.map(|(name, _)| name.clone()).collect(),
            None => self.table.iter().map(|field| field.name().clone()).collect(),
        };
        names.retain(|name| self.typed(name).is_none() && !self.rules.fills_itself(name));
        names.sort_by_key(|name| self.table.find(name).map(|(index, _)| index));
        names
    }

    /// Stops at a column that may have been renamed, unless the user has already altered the table.
    /// In that case this notes what they did.
    fn follow_renames(&self, source: &mut SourceTable) -> Result<(), Message> {
        let is_lost =
            |it: &&Typed| !self.is_new(it, source) && self.stored(&self.name_of(it)).is_none();
        if let Some(lost) = self.columns.iter().filter(|it| !is_control(it)).find(is_lost) {
            return Err(self.lost(lost));
        }
        let mut new: Vec<_> = self.columns.iter().filter(|it| self.is_new(it, source)).collect();
        let mut pairs = Vec::new();
        let mut gone = self.gone(source);
        // The columns that the table has lost are paired in the order of the previous schema.
        let previous = source.schema.as_ref().and_then(|it| types::columns(&it.value).ok());
        let previous = previous.unwrap_or_default();
        let was = |name: &str| previous.iter().position(|it| self.name_of(it) == name);
        gone.sort_by_key(|name| was(name));
        for name in gone {
            let declared = was(&name).map(|index| previous[index].field.data_type());
            let old = declared.or(self.stored(&name).map(|field| field.data_type()));
            let is_lost = self.stored(&name).is_none();
            let successor = new.iter().position(|typed| {
                let its_name = self.name_of(typed);
                let is_prepared = self.stored(&its_name).is_some()
                    && (is_lost || !source.columns.contains_key(&its_name));
                is_prepared == is_lost && old.is_some_and(|old| is_alike(old, typed))
            });
            match successor.map(|index| self.name_of(new.remove(index))) {
                Some(new_name) if is_lost => {
                    let mut column = source.columns.remove(&name).unwrap_or_default();
                    column.former_names.push(name);
                    source.removed.remove(&new_name);
                    source.columns.insert(new_name, column);
                }
                Some(new_name) => pairs.push((name, new_name)),
                None => {}
            }
        }
        if pairs.is_empty() { Ok(()) } else { Err(self.maybe_renamed(&pairs)) }
    }

    fn maybe_renamed(&self, pairs: &[(String, String)]) -> Message {
        let stale = pairs.iter().filter(|(_, new)| self.stored(new).is_some());
        let stale: Vec<_> = stale.map(|(_, new)| ("drop", new.clone())).collect();
        let renames = pairs.iter().map(|(old, new)| ("rename", format!("{old}={new}")));
        let drops = pairs.iter().map(|(old, _)| ("drop", old.clone()));
        let list = pairs.iter().map(|(old, new)| format!("{} by {}", quoted(old), quoted(new)));
        message!(
            format!("the source has replaced {}. ", Vec::from_iter(list).join(" and ")),
            "The events cannot tell a new name from a new column. If it was renamed, run:",
            self.command(stale.iter().cloned().chain(renames)),
            "\nIf it was dropped, and the other one is new, run:",
            self.command(stale.iter().cloned().chain(drops))
        )
    }

    fn lost(&self, typed: &Typed) -> Message {
        let name = self.name_of(typed);
        message!(
            format!(
                "the source still has the column {}, which the table has lost. ",
                quoted(&name)
            ),
            "If it was renamed there, rename it back. Otherwise add it again, and then take an \
             incremental snapshot to fill it:",
            self.command([self.addition(typed)])
        )
    }

    /// Stops at a new type for which the source may have changed the old rows' values, or that a
    /// column which defines the table cannot take.
    fn check_types(&self, previous: &[Typed]) -> Result<(), Message> {
        for typed in self.columns {
            let (name, new) = (self.name_of(typed), typed.field.data_type());
            let old = previous.iter().find(|it| it.field.name() == typed.field.name());
            let (Some(old), Some(stored)) = (old, self.stored(&name)) else { continue };
            let (old, stored) = (old.field.data_type(), stored.data_type());
            if old == new || stored == new || self.rules.origins.is_stated(&name) {
                continue;
            }
            let why = match keeps_values(old, new) {
                false => "The source may have changed the old rows' values without any event.",
                true if self.rules.defines(&name) && !retype::is_spelt_alike(stored, new) => {
                    "It is a key, ordering or partition column, which is never retyped unaided."
                }
                true => continue,
            };
            let (old, new) = (type_name(old), type_name(new));
            return Err(message!(
                format!("the source has changed {} from {old} to {new}. {why} Run:", quoted(&name)),
                self.command([self.type_change(typed)]),
                "\nIf that finds values that would change, drop the column and add it again \
                 instead, and take an incremental snapshot to fill it."
            ));
        }
        Ok(())
    }

    /// Drops the columns that the source has dropped and now adds again, where they cannot simply be
    /// cleared. The next stage then finds them new.
    fn drop_former_columns(&self, before: &SourceTable) -> Option<Stage> {
        let (mut source, mut changes) = (before.clone(), Changes::default());
        let mut fields = self.table.to_vec();
        for typed in self.columns {
            let name = self.name_of(typed);
            let (Some(column), Some(stored)) = (source.columns.get(&name), self.stored(&name))
            else {
                continue;
            };
            let can_be_cleared = stored.data_type() == typed.field.data_type()
                && !matches!(self.old_rows(typed), OldRows::Unknown(_));
            if column.dropped.is_some() && column.cleared != column.dropped && !can_be_cleared {
                let dropped = column.dropped;
                let column = ColumnHistory { dropped, cleared: dropped, ..Default::default() };
                source.columns.insert(name.clone(), column);
                fields.retain(|field| *field.name() != name);
                changes.add(added_again(&name), |request| request.drop_column(&name));
            }
        }
        Some(Stage { steps: vec![changes.step()?], fields: fields.into(), source, is_last: false })
    }

    /// Gives the old rows their values in a new column. Returns the check to make first, if the user
    /// must say what those are.
    fn add_column(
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
                column.backfill = Some(Backfill::Stored);
                let refusal = self.unknown_old_rows(typed, default.as_ref());
                // A nullable column that the user has added may keep its nulls.
                (typed.is_required || !is_stored)
                    .then_some(TableStep::RequireValues { column: name, refusal })
            }
        }
    }

    /// Rows from after the drop may have come ahead of it in other partitions, and keep their values.
    fn clear(&self, request: AlterRequest, name: &str, dropped: Moment) -> AlterRequest {
        match self.rules.mirror.stores_stamps {
            true => request.clear_before(name, POSITION, dropped.stamp.to_string()),
            false => request.clear(name),
        }
    }

    fn old_rows(&self, typed: &Typed) -> OldRows {
        let raw = typed.default.as_deref().filter(|raw| *raw != "null");
        let value = raw.and_then(|raw| self.decoded(typed, raw));
        // Debezium cannot evaluate a function, and sends the type's zero in its place.
        let may_be_function = raw.is_some_and(|raw| raw != "false" && encoding::is_zero(raw));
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

    /// Records which columns the source has from now on.
    fn note_columns(&self, source: &mut SourceTable) {
        for typed in self.columns {
            let name = self.name_of(typed);
            source.removed.remove(&name);
            let column = source.columns.entry(name).or_default();
            (column.added, column.dropped) = (column.added.or(Some(self.moment())), None);
        }
        let SourceTable { columns, removed, .. } = source;
        columns.retain(|name, column| {
            if self.typed(name).is_some() {
                return true;
            }
            if column.dropped.is_none() {
                tracing::info!(
                    "the source has dropped {}, which is null from now on",
                    quoted(name)
                );
                (column.dropped, column.backfill) = (Some(self.moment()), None);
            }
            let is_stored = self.stored(name).is_some();
            if !is_stored {
                removed.extend(column.former_names.drain(..).chain([name.clone()]));
            }
            is_stored
        });
    }

    /// Returns `fields` with what the sink can add of these `columns` without a rewrite. The parser
    /// reports any that cannot be added.
    fn widened<'t>(&self, fields: Fields, columns: impl Iterator<Item = &'t Typed>) -> Fields {
        let given = columns.map(|it| it.field.clone()).collect();
        let wider = widen(&fields, &given, &[]).ok().flatten().filter(|_| self.rules.evolves);
        wider.map_or(fields, |wider| wider.fields)
    }

    fn type_change(&self, typed: &Typed) -> (&'static str, String) {
        ("type", format!("{}={}", self.name_of(typed), type_name(typed.field.data_type())))
    }

    fn addition(&self, typed: &Typed) -> (&'static str, String) {
        ("add", self.type_change(typed).1)
    }

    fn command(&self, changes: impl IntoIterator<Item = (&'static str, String)>) -> Message {
        setting::alter_command(&self.rules.location, &Vec::from_iter(changes))
    }
}

fn is_control(typed: &Typed) -> bool {
    names::is_reserved(&column_name(typed.field.name()))
}

/// Returns whether a new column could be one of the type `old` under another name.
fn is_alike(old: &DataType, new: &Typed) -> bool {
    let new = new.field.data_type();
    old == new || old.is_numeric() && new.is_numeric() && keeps_values(old, new)
}

fn added_again(name: &str) -> String {
    format!("the source has dropped {} and added it again", quoted(name))
}

/// Returns a single value as the text that a column of its type parses.
fn text_of(value: &ArrayRef) -> Option<String> {
    match value.data_type() {
        DataType::List(_) | DataType::Map(..) | DataType::Struct(_) => {
            let batch = RecordBatch::try_from_iter([("v", value.clone())]).ok()?;
            let row = json_lines(&batch).ok()?;
            Some(serde_json::from_slice::<serde_json::Value>(&row).ok()?["v"].to_string())
        }
        _ => array_value_to_string(value, 0).ok(),
    }
}
