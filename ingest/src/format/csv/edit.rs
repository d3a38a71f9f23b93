//! Drops, renames and hashes the fields of CSV.

use crate::format::csv::header::{Header, Line};
use crate::record::record_error::{RecordError, utf8};
use crate::record::unpacked::Unpacked;
use crate::syntax::scalar::{Form, Scalar};
use crate::transform::editor::{Editor, Node};
use crate::unpacker::Unpacker;

impl Header {
    /// Returns the header that the edited records have.
    pub(crate) fn edited(&self, unpacker: &Unpacker) -> Result<Self, RecordError> {
        let Some(editor) = unpacker.editor.as_ref().filter(|_| !self.names.is_empty()) else {
            return Ok(self.clone());
        };
        let text = self.rewrite(&self.text, editor, |node, _| Ok(node.new_name.clone()))?;
        Self::parse(&Line { text, number: self.line }, Some(self.dialect.delimiter))
    }

    pub(crate) fn edit(&self, record: &[u8], unpacker: &Unpacker) -> Unpacked {
        let Some(editor) = &unpacker.editor else { return Unpacked::Same };
        let edited = utf8(record).and_then(|text| {
            // In a record with too many or too few fields, a value to hide could be in any column.
            self.fields(text, false, &mut String::new(), |_, _| Ok(()))?;
            self.rewrite(text, editor, |node, field| match self.is_blank(field) {
                true => Ok(node.is_hashed.then(String::new)),
                false => editor.text(field.text, node, node.is_hashed),
            })
        });
        edited.map_or_else(
            |_| unpacker.not_edited("CSV under its header"),
            |text| Unpacked::Text(text.into()),
        )
    }

    /// Returns a line without its dropped fields. `change` gives the new text of each other field.
    fn rewrite(
        &self,
        line: &str,
        editor: &Editor,
        change: impl Fn(&Node, Scalar<'_>) -> Result<Option<String>, RecordError>,
    ) -> Result<String, RecordError> {
        let (delimiter, mut fields) = (char::from(self.dialect.delimiter), Vec::new());
        self.dialect.split(line, &mut String::new(), |index, field| {
            let node = editor
                .root
                .child(self.names.get(index).and_then(Option::as_deref).unwrap_or_default());
            fields.extend((!node.is_dropped).then(|| {
                let changed = change(node, field)?;
                let text = changed.as_deref().unwrap_or(field.text);
                let is_quoted = field.form == Form::QuotedField && changed.as_deref() != Some("")
                    || changed.is_some() && text.contains([delimiter, '"', '\n', '\r']);
                Ok(if is_quoted {
                    format!("\"{}\"", text.replace('"', "\"\""))
                } else {
                    text.to_owned()
                })
            }));
        })?;
        Ok(fields
            .into_iter()
            .collect::<Result<Vec<_>, RecordError>>()?
            .join(&delimiter.to_string()))
    }
}
