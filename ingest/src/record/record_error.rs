//! What can be wrong with one record.

use arrow::datatypes::{DataType, Fields};
use weir_storage::message;
use weir_writer::Message;
use weir_writer::{Error, ErrorKind};

use crate::error::Halt;
use crate::names::quoted;
use crate::record::location::Location;
use crate::setting;

/// What is wrong with a record. Boxed, so that results stay small on the hot path.
#[derive(Clone, Debug)]
pub(crate) struct RecordError(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    /// The path of the field at fault, with the innermost name first.
    path: Vec<String>,
    problem: Message,
    may_be_header: bool,
    schema_change: Option<SchemaChange>,
    is_fatal: bool,
    halts: bool,
}

/// A schema change that would make a record fit.
#[derive(Clone, Debug)]
pub(crate) enum SchemaChange {
    NewField,
    /// The field at fault is widened to this type.
    Wider(DataType),
    /// The field at fault holds whole numbers, and gets a fraction.
    Fraction,
    /// The record carries its own schema, with these columns.
    To(Fields),
}

impl RecordError {
    /// Creates an error. `problem` is one or more sentences that start in lower case and give the
    /// remedy.
    #[cold]
    pub(crate) fn new(problem: impl Into<Message>) -> Self {
        Self(Box::new(Details {
            path: Vec::new(),
            problem: problem.into(),
            may_be_header: false,
            schema_change: None,
            is_fatal: false,
            halts: false,
        }))
    }

    #[cold]
    pub(crate) fn within(mut self, field: &str) -> Self {
        self.0.path.push(field.to_owned());
        self
    }

    pub(crate) fn is_about_header(&self) -> bool {
        self.0.may_be_header
    }

    /// Notes that the record would make sense as the header, below a title.
    pub(crate) fn may_be_header(mut self) -> Self {
        self.0.may_be_header = true;
        self
    }

    #[cold]
    pub(crate) fn unless_evolved(mut self, schema_change: SchemaChange) -> Self {
        self.0.schema_change = Some(schema_change);
        self
    }

    /// Says `problem` instead, if the error may quote a value that `is_hidden`.
    pub(crate) fn unless_hidden(mut self, is_hidden: bool, problem: &str) -> Self {
        if is_hidden {
            self.0.path.clear();
            self.0.problem =
                format!("{problem} It is not shown, since it may hold a value to drop or to hash.")
                    .into();
        }
        self
    }

    /// Marks the error as one of the whole input, so that it stops the run even with dead letters.
    pub(crate) fn fatal(mut self) -> Self {
        self.0.is_fatal = true;
        self
    }

    /// Marks the error as fatal, and as one whose remedy alters the table. See [`Halt`].
    pub(crate) fn halting(mut self) -> Self {
        self.0.halts = true;
        self.fatal()
    }

    pub(crate) fn is_fatal(&self) -> bool {
        self.0.is_fatal
    }

    /// Returns the schema change that would fix the error, and the field's path, innermost name
    /// first.
    pub(crate) fn schema_change(&self) -> Option<(&SchemaChange, &[String])> {
        Some((self.0.schema_change.as_ref()?, &self.0.path))
    }

    /// Returns the field's name and its problem, without the location.
    pub(crate) fn reason(&self) -> Message {
        let path: Vec<_> = self.0.path.iter().rev().map(String::as_str).collect();
        match quoted(&path.join(".")) {
            _ if path.is_empty() => self.0.problem.clone(),
            field => message!("field {field}: ", &self.0.problem),
        }
    }

    /// Returns the full error for the record that starts on `line` of the input `name`.
    pub(crate) fn at(self, name: &str, line: u64) -> anyhow::Error {
        self.of(&Location { input: name.into(), partition: None, number: line })
    }

    pub(crate) fn of(self, location: &Location) -> anyhow::Error {
        let separator = if self.0.path.is_empty() { ':' } else { ',' };
        let mut message = message!("{location}{separator} ", self.reason());
        if self.0.may_be_header {
            let lines = location.number - 1;
            message = message!(
                message,
                " If this line is the header, below a title, pass ",
                setting::SKIP_LINES,
                " {lines}."
            );
        }
        if location.partition.is_some() && !self.0.is_fatal {
            message = message!(message, " ", past_a_message(), ".");
        }
        match self.0.halts {
            true => Halt(message).into(),
            false => Error::new(ErrorKind::InvalidInput, message).into(),
        }
    }
}

/// Returns the remedy for a bad record in a topic.
pub(crate) fn past_a_message() -> Message {
    message!(
        "To go on past a message, which cannot be changed, keep it aside with ",
        setting::DEAD_LETTERS,
        " FOLDER"
    )
}

pub(crate) fn not_utf8() -> RecordError {
    RecordError::new(
        "the text is not UTF-8. Save it as UTF-8 (\"CSV UTF-8\" in Excel), or convert it, as with \
         `iconv -f WINDOWS-1252 -t UTF-8` or `iconv -f UTF-16 -t UTF-8`.",
    )
}

pub(crate) fn utf8(bytes: &[u8]) -> Result<&str, RecordError> {
    str::from_utf8(bytes).map_err(|_| not_utf8())
}
