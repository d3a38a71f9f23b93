//! Works out how a table's schema must evolve for a record that does not fit it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Error, Result};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use parking_lot::Mutex;
use weir_storage::message;
use weir_table::widen;
use weir_writer::ErrorKind;
use weir_writer::Message;

use crate::error::message_of;
use crate::format::infer::inference::Inference;
use crate::format::record_format::Format;
use crate::names::Names;
use crate::read_options::ReadOptions;
use crate::record::record_error::{RecordError, SchemaChange};
use crate::record::records::Records;
use crate::retype;
use crate::target::{Rules, Target};
use crate::workers::Output;

/// Reads the whole input again, and passes its records to an inference.
pub(crate) type WholeInput = Box<dyn FnOnce(&mut Inference) -> Result<()> + Send>;

pub(crate) struct SchemaEvolution {
    options: ReadOptions,
    /// This is consumed when the first new field appears.
    whole_input: Mutex<Option<WholeInput>>,
    has_looked_ahead: AtomicBool,
}

impl SchemaEvolution {
    pub(crate) fn new(options: &ReadOptions, whole_input: Option<WholeInput>) -> Self {
        let has_looked_ahead = AtomicBool::new(whole_input.is_none());
        Self { options: options.clone(), whole_input: Mutex::new(whole_input), has_looked_ahead }
    }

    /// Returns `table` with the change that fixes the record's `fault`, or the fault if there is
    /// none.
    pub(crate) fn widen(
        &self,
        (table, rules): (&Fields, &Rules),
        fault: RecordError,
        format: &(dyn Format + 'static),
        records: &dyn Records,
        record: usize,
    ) -> Result<Fields, RecordError> {
        let wanted = match fault.schema_change() {
            None => return Err(fault),
            Some((SchemaChange::To(fields), _)) => fields.clone(),
            Some((SchemaChange::Wider(wider), path)) => retyped(table, path, wider),
            Some((SchemaChange::Fraction, path)) => retyped(table, path, &DataType::Float64),
            Some((SchemaChange::NewField, _)) => {
                let new = self.new_fields((table, rules), format, records, record);
                new.map_err(|cause| RecordError::new(unsure(&cause)).fatal())?
            }
        };
        // Of all changes that need a rewrite, a single value may cause only this one.
        let gets_fractions = |field: &Field| rules.origins.is_inferred(field.name());
        if let Some((SchemaChange::Fraction, _)) = fault.schema_change() {
            let change = retype::wanted(table, &wanted, rules, gets_fractions).pop();
            return change.map(|(name, to)| retype::applied(table, &name, &to)).ok_or(fault);
        }
        match widen(table, &wanted, &[]) {
            Ok(wider) => wider.map(|wider| wider.fields).ok_or(fault),
            Err(cause) => Err(RecordError::new(message!(cause.message(), "."))),
        }
    }

    /// Infers the fields that `table` lacks. For a file this uses all of its records, and for a
    /// stream the current ones from `first` on.
    fn new_fields(
        &self,
        (table, rules): (&Fields, &Rules),
        format: &(dyn Format + 'static),
        records: &dyn Records,
        first: usize,
    ) -> Result<Fields> {
        let mut inference = self.infer_from_file(table, rules)?;
        format.begin_input(&records.location(first).input, &mut inference)?;
        format
            .infer(records, first..records.count(), &mut inference)
            .or_else(|(record, error)| if record == first { Err(error) } else { Ok(()) })?;
        inference.new_fields(table)
    }

    /// Adds to `target` every field that has a value anywhere in the file. An empty array or object
    /// that comes before that value is then stored as empty, and not as null.
    pub(crate) fn look_ahead(&self, target: &Target, output: &Output) -> Result<()> {
        if self.has_looked_ahead.load(Ordering::Acquire) {
            return Ok(());
        }
        output.wait_for_turn();
        let table = target.fields();
        let new = self.infer_from_file(&table, &target.rules)?.new_fields(&table);
        target.evolve_schema(
            &new.map_err(|cause| weir_writer::Error::new(ErrorKind::InvalidInput, unsure(&cause)))?,
            |_| false,
        );
        self.has_looked_ahead.store(true, Ordering::Release);
        Ok(())
    }

    /// Returns an inference over the whole file on the first call, and an empty inference after
    /// that.
    fn infer_from_file(&self, table: &Fields, rules: &Rules) -> Result<Inference> {
        let mut inference =
            Inference::beyond(&self.options, table, rules.mirror.encodings.decimals);
        self.whole_input.lock().take().map_or(Ok(()), |read| read(&mut inference))?;
        Ok(inference)
    }
}

fn unsure(cause: &Error) -> Message {
    message!("a new field has no sure type: ", message_of(cause))
}

/// Returns just the field at `path`, with its type changed to `leaf`. `path` lists the innermost
/// name first.
fn retyped(fields: &[FieldRef], path: &[String], leaf: &DataType) -> Fields {
    let found = path.split_last().and_then(|(name, inner)| {
        Some(with_leaf(&fields[Names::of(fields).find(name, 0)?], inner, leaf))
    });
    found.into_iter().collect()
}

fn with_leaf(field: &Field, path: &[String], leaf: &DataType) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(retyped(fields, path, leaf)),
        DataType::List(element) => DataType::List(with_leaf(element, path, leaf)),
        DataType::Map(entries, _) => match entries.data_type() {
            DataType::Struct(pair) => {
                let pair = [pair[0].clone(), with_leaf(&pair[1], path, leaf)];
                let entries = Field::new(entries.name(), DataType::Struct(pair.into()), false);
                DataType::Map(Arc::new(entries), false)
            }
            other => other.clone(),
        },
        _ => leaf.clone(),
    };
    Arc::new(field.clone().with_data_type(data_type))
}
