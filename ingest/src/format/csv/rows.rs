//! Parses CSV records into rows, using their header.

use std::sync::Arc;

use anyhow::Result;
use arrow::datatypes::{FieldRef, Fields};
use weir_storage::message;

use crate::format::csv::header::Header;
use crate::format::infer::inference::Inference;
use crate::format::record_format::{Format, RecordReader, with_delete_marks};
use crate::names::{DELETED, Names};
use crate::record::dead_letter::RecordFormat;
use crate::record::record_error::RecordError;
use crate::record::records::Record;
use crate::record::rows::Rows;
use crate::syntax::scalar::Scalar;
use crate::target::{Rules, Target};
use crate::{names, setting};

impl Format for Header {
    fn describe(&self) -> RecordFormat {
        RecordFormat::Csv { header: self.text.clone(), delimiter: self.dialect.delimiter.into() }
    }

    fn observe_header(&self, name: &str, inference: &mut Inference) -> Result<()> {
        inference.observe_header(&self.names).map_err(|fault| fault.at(name, self.line))
    }

    fn observe(&self, record: Record<'_>, inference: &mut Inference) -> Result<(), RecordError> {
        let (is_near_top, scratch) = (record.is_near_top(), &mut String::new());
        if inference.skips_bad_records {
            self.fields(record.text, is_near_top, scratch, |_, _| Ok(()))?;
        }
        self.fields(record.text, is_near_top, scratch, |field, value| {
            if !self.is_blank(value) {
                inference.observe_field(field, value);
            }
            Ok(())
        })
    }

    fn parse(
        &self,
        reader: &mut RecordReader<'_>,
        table: &Fields,
        rules: &Rules,
    ) -> Result<Rows, RecordError> {
        let (fields, by_field) = bind(self, &with_delete_marks(table, rules.deletes_flattened()));
        let (own, mut scratch) = (fields.len(), String::new());
        let batch = reader.read(fields, own, |record, builder, context| {
            if record.is_last() {
                self.check_last(record.text)?;
            }
            let visit = |at: usize, value: Scalar<'_>| match by_field[at] {
                Binding::Column(index) => builder.columns[index].push_scalar(value, context),
                Binding::Ignored => Ok(()),
                Binding::New => {
                    let name = self.names[at].as_deref().unwrap_or_default();
                    context.has_dropped_empty |= !value.is_null();
                    context.unknown(name, self.is_blank(value), &Names::default())
                }
            };
            self.fields(record.text, record.is_near_top(), &mut scratch, visit).map(|()| 1)
        })?;
        Ok(Rows::named(batch))
    }
}

/// The table column, if any, that a field of a CSV header maps to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Binding {
    Column(usize),
    Ignored,
    New,
}

/// Returns the table's columns that the header names, in the table's order, and the binding of each
/// header field.
fn bind(header: &Header, table: &[FieldRef]) -> (Vec<FieldRef>, Vec<Binding>) {
    let mut names = Names::of(table);
    let mut filled_by = vec![None; table.len()];
    let mut by_field = vec![Binding::Ignored; header.names.len()];
    for (field, given) in header.names.iter().enumerate() {
        match given.as_deref().filter(|it| !names::is_meta(it)).map(|it| names.find(it, field)) {
            Some(Some(index)) => filled_by[index] = Some(field),
            Some(None) => by_field[field] = Binding::New,
            None => {}
        }
    }
    let mut columns = Vec::new();
    for (column, field) in table.iter().zip(filled_by) {
        if let Some(field) = field {
            by_field[field] = Binding::Column(columns.len());
            columns.push(Arc::clone(column));
        }
    }
    (columns, by_field)
}

/// Rejects a name that the table lacks, unless the schema may evolve and the name is clearly new.
pub(crate) fn check_header(header: &Header, target: &Target) -> Result<(), RecordError> {
    let table = target.fields();
    let (named, by_field) = bind(header, &table);
    let absent: Vec<_> = table.iter().filter(|it| !named.contains(it)).cloned().collect();
    let new = header.names.iter().zip(by_field).filter(|(_, binding)| *binding == Binding::New);
    let is_mark =
        |name| names::is_reserved(name) || target.rules.deletes_flattened() && name == DELETED;
    for given in new.filter_map(|(given, _)| given.as_deref()).filter(|it| !is_mark(it)) {
        let mut problem = Names::of(&table).unknown(given);
        if named.is_empty() {
            if target.rules.unpacker.hides() {
                problem =
                    "the line is not shown, since it may hold a value to drop or to hash.".into();
            }
            problem = problem.and(message!(
                " No name on this line is a column of the table: if it is a title, pass ",
                setting::SKIP_LINES,
                "; if it is data, add a header; or state the ",
                setting::DELIMITER,
                "."
            ));
        }
        // A misspelt name would add a column, and leave the intended column null.
        if named.is_empty() || !target.rules.evolves || Names::of(&absent).nearest(given).is_some()
        {
            return Err(RecordError::new(problem));
        }
    }
    Ok(())
}
