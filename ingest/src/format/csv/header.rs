//! Parses a CSV header, and checks records against it.

use weir_storage::message;
use weir_table::Numeral;

use crate::format::csv::dialect::Dialect;
use crate::limits::{COLUMNS_MAX, TOO_MANY_COLUMNS};
use crate::names::quoted;
use crate::record::record_error::RecordError;
use crate::setting;
use crate::syntax::scalar::{Form, Scalar, labels_totals, means_missing};

pub(crate) const DELIMITERS: [u8; 4] = *b",;\t|";

/// An owned copy of a record near the top of the input, with its line number.
pub(crate) struct Line {
    pub(crate) text: String,
    pub(crate) number: u64,
}

#[derive(Clone)]
pub(crate) struct Header {
    pub(crate) dialect: Dialect,
    /// A column without a name is `None`, and its values must be empty. An empty input has no
    /// names.
    pub(crate) names: Vec<Option<String>>,
    pub(crate) line: u64,
    pub(crate) text: String,
    /// Whether the comma is only assumed, because the header has no delimiter and none was set.
    is_delimiter_assumed: bool,
    /// Whether the names are quoted, in which case the writer may have quoted nulls too.
    is_quoted: bool,
}

impl Header {
    /// Returns the header of an empty input.
    pub(crate) fn empty() -> Self {
        let (names, text) = Default::default();
        Self {
            dialect: plain(b','),
            names,
            line: 1,
            text,
            is_delimiter_assumed: true,
            is_quoted: false,
        }
    }

    pub(crate) fn parse(line: &Line, delimiter: Option<u8>) -> Result<Self, RecordError> {
        let mut dialect = plain(delimiter.unwrap_or(b','));
        let (mut names, mut spaced, mut unspaced) = (Vec::new(), 0, 0);
        dialect.split(&line.text, &mut String::new(), |index, field| {
            let name = field.text.trim();
            if name.is_empty() || names.len() > COLUMNS_MAX {
                return;
            }
            if index > 0 && field.form == Form::Field {
                let is_spaced = field.text.starts_with(' ');
                spaced += usize::from(is_spaced);
                unspaced += usize::from(!is_spaced);
            }
            names.resize(index.min(COLUMNS_MAX), None);
            names.push(Some(name.to_owned()));
        })?;
        if names.len() > COLUMNS_MAX {
            return Err(RecordError::new(format!("{TOO_MANY_COLUMNS}. Leave some out.")));
        }
        // R and pandas write their row labels under an empty name.
        if let Some(first) = names.first_mut() {
            first.get_or_insert_default();
        }
        dialect.is_padded = spaced > 0 && unspaced == 0;
        Ok(Self {
            dialect,
            names,
            line: line.number,
            text: line.text.clone(),
            is_delimiter_assumed: delimiter.is_none(),
            is_quoted: line.text.starts_with('"') && line.text.ends_with('"'),
        })
    }

    /// Calls `visit` with the index and the value of each named column.
    ///
    /// If the record has the wrong number of fields, that error takes precedence over any from
    /// `visit`, since the values may be in the wrong columns.
    pub(crate) fn fields(
        &self,
        record: &str,
        is_near_top: bool,
        scratch: &mut String,
        mut visit: impl FnMut(usize, Scalar<'_>) -> Result<(), RecordError>,
    ) -> Result<(), RecordError> {
        let (mut result, mut stray) = (Ok(()), None);
        let is_all_null = self.is_row_of_nulls(record);
        let count = self.dialect.split(record, scratch, |index, field| {
            let field = if is_all_null { Scalar { text: "", ..field } } else { field };
            if let Some(Some(name)) = self.names.get(index) {
                if result.is_ok() {
                    result = visit(index, field).map_err(|fault| fault.within(name));
                }
            } else if stray.is_none() && !field.text.trim().is_empty() {
                stray = Some((index + 1, quoted(field.text)));
            }
        });
        if is_near_top && self.is_delimiter_assumed {
            self.check_single_column(record)?;
        }
        let (count, line, columns) = (count?, self.line, self.names.len());
        if let Some((number, value)) = stray {
            let fault = RecordError::new(format!(
                "field {number} holds {value}, but the header on line {line} names no column \
                 {number}. Quote a value that contains the separator, or name the column."
            ));
            return Err(if is_near_top { fault.may_be_header() } else { fault });
        }
        if count < columns {
            let missing = self.names[count..].iter().flatten().next();
            return Err(RecordError::new(format!(
                "the record ends after {count} of the {columns} fields that the header on line \
                 {line} has. Complete or remove it, and quote any value that spans lines."
            ))
            .within(missing.map_or("", String::as_str)));
        }
        if columns > 1 && self.is_repeated_by(record) {
            return Err(RecordError::new(
                "the header stands here again, as when files are joined with `cat`. Remove the \
                 line, or give the files one by one; if it is data, quote it differently.",
            ));
        }
        result
    }

    /// Returns whether `field` means null in a column whose type is not known yet. `NA` does not,
    /// since it can also be real text.
    pub(crate) fn is_blank(&self, field: Scalar<'_>) -> bool {
        let text = field.text.trim();
        (field.form == Form::Field || self.is_quoted) && text != "NA" && means_missing(text)
    }

    /// Rejects the input's last record if it is a label such as `Total` followed by numbers.
    pub(crate) fn check_last(&self, record: &str) -> Result<(), RecordError> {
        match self.totals_label(record)? {
            Some((index, label)) => Err(RecordError::new(format!(
                "{label} seems to label a row of totals, which is not a record. Remove the row; \
                 if it is data, put the label in quotes."
            ))
            .within(self.names.get(index).and_then(Option::as_deref).unwrap_or_default())),
            None => Ok(()),
        }
    }

    /// Returns the position and the text of the label, if the record looks like a row of totals.
    pub(crate) fn totals_label(
        &self,
        record: &str,
    ) -> Result<Option<(usize, String)>, RecordError> {
        let (mut label, mut numbers, mut others) = (None, 0, 0);
        self.dialect.split(record, &mut String::new(), |index, Scalar { text, form }| {
            let is_number = |mark: &u8| Numeral::parse(text.trim(), *mark).is_some();
            match text.trim() {
                "" => {}
                _ if label.is_none() && form == Form::Field && labels_totals(text) => {
                    label = Some((index, quoted(text)));
                }
                _ if label.is_some() && b".,".iter().any(is_number) => numbers += 1,
                _ => others += 1,
            }
        })?;
        Ok(label.filter(|_| numbers > 0 && others == 0))
    }

    /// Fails if `record` has a delimiter that the header lacks. Otherwise a whole table under a
    /// title line could be loaded as one column of text.
    fn check_single_column(&self, record: &str) -> Result<(), RecordError> {
        let Some(&separator) = separators_in(record).first().filter(|found| **found != b',') else {
            return Ok(());
        };
        Err(RecordError::new(message!(
            format!(
                "this line is separated by {}, but the header on line {} is not. If the \
                 input has only one column, pass ",
                shown(separator),
                self.line
            ),
            setting::DELIMITER,
            " ','."
        ))
        .may_be_header())
    }

    /// Returns whether every field is `\N`. That is how weir exports a row of null strings, because
    /// a line of only delimiters is skipped.
    fn is_row_of_nulls(&self, record: &str) -> bool {
        record.starts_with("\\N")
            && record.split(char::from(self.dialect.delimiter)).all(|field| field == "\\N")
    }

    fn is_repeated_by(&self, record: &str) -> bool {
        record.trim_start_matches('\u{feff}') == self.text
    }
}

fn plain(delimiter: u8) -> Dialect {
    Dialect { delimiter, is_padded: false }
}

pub(crate) fn count_fields(record: &str, delimiter: u8) -> usize {
    (plain(delimiter).split(record, &mut String::new(), |_, _| {})).unwrap_or(0)
}

pub(crate) fn separators_in(record: &str) -> Vec<u8> {
    (DELIMITERS.into_iter()).filter(|&delimiter| count_fields(record, delimiter) > 1).collect()
}

pub(crate) fn shown(delimiter: u8) -> String {
    match delimiter {
        b'\t' => "tabs".to_owned(),
        other => format!("`{}`", char::from(other)),
    }
}
