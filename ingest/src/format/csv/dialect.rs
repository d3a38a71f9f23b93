//! Splits a CSV record into fields.
//!
//! The `csv` crate cannot be used here: it hides whether a field was quoted, which is what tells
//! the empty string from null, and it passes over broken quoting in silence.

use memchr::memchr;
use weir_storage::message;

use crate::names::quoted;
use crate::record::record_error::RecordError;
use crate::setting;
use crate::syntax::scalar::{Form, Scalar};

#[derive(Clone, Copy)]
pub(crate) struct Dialect {
    /// An ASCII character.
    pub(crate) delimiter: u8,
    /// Whether spaces after a delimiter are padding and not data, as in `a, b, c`.
    pub(crate) is_padded: bool,
}

impl Dialect {
    /// Calls `visit` with the index and the value of each field, and returns the number of fields.
    pub(crate) fn split(
        self,
        record: &str,
        scratch: &mut String,
        mut visit: impl FnMut(usize, Scalar<'_>),
    ) -> Result<usize, RecordError> {
        let (mut rest, mut count) = (record, 0);
        loop {
            let unpadded = self.skip_spaces(rest);
            let after = if let Some(inside) = unpadded.strip_prefix('"') {
                let (text, after) = unquote(inside, scratch)?;
                let form = Form::QuotedField;
                visit(count, Scalar { text, form });
                self.skip_spaces(after)
            } else {
                let field = if self.is_padded { unpadded } else { rest };
                let end = field.bytes().position(|byte| byte == self.delimiter);
                let (text, after) = field.split_at(end.unwrap_or(field.len()));
                let form = Form::Field;
                visit(count, Scalar { text, form });
                after
            };
            count += 1;
            match after.as_bytes().first() {
                None => return Ok(count),
                Some(&byte) if byte == self.delimiter => rest = &after[1..],
                Some(_) => {
                    return Err(RecordError::new(format!(
                        "field {count} goes on after its closing quote, with {}. Put the whole \
                         field in quotes, and write each quote inside it as \"\".",
                        quoted(after)
                    )));
                }
            }
        }
    }

    fn skip_spaces(self, text: &str) -> &str {
        let is_space = |byte: &u8| *byte == b' ' && self.delimiter != b' ';
        &text[text.bytes().take_while(is_space).count()..]
    }
}

/// Splits what follows an opening quote into the field's text and what follows the closing quote.
fn unquote<'a: 'b, 'b>(
    mut rest: &'a str,
    scratch: &'b mut String,
) -> Result<(&'b str, &'a str), RecordError> {
    scratch.clear();
    loop {
        let quote = memchr(b'"', rest.as_bytes()).ok_or_else(|| {
            RecordError::new(message!(
                "a quote is never closed. Close it, or state the separator with ",
                setting::DELIMITER,
                "."
            ))
        })?;
        let (text, after) = (&rest[..quote], &rest[quote + 1..]);
        if let Some(after) = after.strip_prefix('"') {
            scratch.push_str(&rest[..=quote]);
            rest = after;
        } else if scratch.is_empty() {
            return Ok((text, after));
        } else {
            scratch.push_str(text);
            return Ok((scratch, after));
        }
    }
}
