//! Record keys, and the hash that picks their bucket.

use arrow::array::{ArrayRef, BinaryArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Schema;
use weir_storage::{Error, Result, error};

use super::text::{ValueFormatter, Values, check_formattable};

const NULL: &[u8] = b"__null__";
const EMPTY: &[u8] = b"__empty__";

/// Makes the keys of one table.
#[derive(Clone, Debug)]
pub struct KeyBuilder {
    key_fields: Vec<KeyField>,
    is_named: bool,
}

#[derive(Clone, Debug)]
struct KeyField {
    name: String,
    column: usize,
    /// The prefix of the value: nothing, `name:` or `,name:`.
    label: Vec<u8>,
    is_hashed: bool,
}

/// The keys of a batch.
#[derive(Debug)]
pub struct Keys {
    /// Each row's record key.
    pub keys: BinaryArray,
    hashes: Vec<u32>,
}

impl Keys {
    /// Each row's bucket.
    pub fn buckets(&self, count: u32) -> impl Iterator<Item = u32> {
        self.hashes.iter().map(move |hash| (hash & 0x7FFF_FFFF) % count)
    }
}

impl KeyBuilder {
    /// Creates a builder for keys of `fields`, whose bucket is chosen by the `hashed` fields. The
    /// fields of a composite key are always formatted as `name:value`, and a single field only if
    /// `is_named`.
    pub fn new(
        schema: &Schema,
        fields: &[String],
        hashed: &[String],
        is_named: bool,
    ) -> Result<Self> {
        let is_named = is_named || fields.len() > 1;
        let field = |(position, name): (usize, &String)| {
            let column = schema.index_of(name).map_err(Error::internal)?;
            check_formattable(schema.field(column), "key")?;
            let comma = if position > 0 { "," } else { "" };
            let label = if is_named { format!("{comma}{name}:").into_bytes() } else { Vec::new() };
            Ok(KeyField { name: name.clone(), column, label, is_hashed: hashed.contains(name) })
        };
        Ok(Self {
            key_fields: fields.iter().enumerate().map(field).collect::<Result<_>>()?,
            is_named,
        })
    }

    /// The keys of the rows in `columns`, which are the schema's.
    pub fn build(&self, columns: &[ArrayRef], rows: usize) -> Result<Keys> {
        let key_fields: Vec<_> = self
            .key_fields
            .iter()
            .map(|field| (field, ValueFormatter::new(&columns[field.column])))
            .collect();
        let mut text = Vec::with_capacity(
            rows * self.key_fields.iter().map(|field| field.label.len() + 8).sum::<usize>(),
        );
        let mut offsets = Vec::with_capacity(rows + 1);
        let mut hashes = Vec::with_capacity(rows);
        offsets.push(0);
        for row in 0..rows {
            hashes
                .push(self.write(&key_fields, row, &mut text).map_err(|error| error.at_row(row))?);
            let end = i32::try_from(text.len());
            offsets.push(end.map_err(|_| {
                error!(InvalidInput, "a batch's keys exceed 2 GiB. Write smaller batches")
            })?);
        }
        Ok(Keys {
            keys: BinaryArray::new(OffsetBuffer::new(offsets.into()), text.into(), None),
            hashes,
        })
    }

    /// Appends one key, and returns Java's hash of the list of values that Hudi parses out of it.
    #[inline]
    fn write(
        &self,
        key_fields: &[(&KeyField, ValueFormatter<'_>)],
        row: usize,
        text: &mut Vec<u8>,
    ) -> Result<u32> {
        let key_start = text.len();
        let (mut hash, mut has_value) = (1u32, false);
        for (field, formatter) in key_fields {
            text.extend_from_slice(&field.label);
            let start = text.len();
            let is_null = formatter.is_null(row);
            if !is_null && !formatter.write(row, text) {
                return Err(error!(
                    InvalidInput,
                    "key field `{}` is out of range. Correct the value", field.name
                ));
            }
            let value = &text[start..];
            if matches!(formatter.values, Values::Text(_)) {
                self.check_text(field, value)?;
            }
            if field.is_hashed {
                hash = hash.wrapping_mul(31).wrapping_add(java_hash(value));
            }
            has_value |= !value.is_empty();
            if value.is_empty() {
                text.extend_from_slice(if is_null { NULL } else { EMPTY });
            }
        }
        if !has_value {
            return Err(self.no_key());
        }
        // Hudi parses only a key that has a comma, so `id:42` is hashed with its name.
        let key = &text[key_start..];
        if self.is_named && key_fields.len() == 1 && !key.contains(&b',') {
            hash = java_hash(key).wrapping_add(31);
        }
        Ok(hash)
    }

    /// Rejects text that would be mistaken for another key or hashed to another bucket, since
    /// Hudi's keys have no escaping.
    fn check_text(&self, field: &KeyField, value: &[u8]) -> Result<()> {
        let comma = value.iter().position(|byte| *byte == b',');
        let complaint = match comma {
            Some(_) if !self.is_named && value.contains(&b':') => "holds both `,` and `:`",
            Some(comma) if value[comma..].contains(&b':') => "holds a `,` and later a `:`",
            _ if self.is_named && (value == NULL || value == EMPTY) => {
                "is `__null__` or `__empty__`"
            }
            _ => return Ok(()),
        };
        Err(error!(
            InvalidInput,
            "key field `{}` {complaint} ({:.60}), which Hudi cannot tell from the punctuation of \
             its own keys. Encode the value, or choose another key",
            field.name,
            String::from_utf8_lossy(value).escape_debug().to_string()
        ))
    }

    #[cold]
    fn no_key(&self) -> Error {
        let names: Vec<_> =
            self.key_fields.iter().map(|field| format!("`{}`", field.name)).collect();
        let subject = match &names[..] {
            [only] => format!("key field {only} is"),
            _ => format!("key fields {} are all", names.join(", ")),
        };
        error!(InvalidInput, "{subject} null, empty or missing. Give every row a key")
    }
}

/// Java's `String.hashCode`, which counts UTF-16 units.
#[inline]
fn java_hash(text: &[u8]) -> u32 {
    let step = |hash: u32, unit: u32| hash.wrapping_mul(31).wrapping_add(unit);
    if text.is_ascii() {
        text.iter().copied().map(u32::from).fold(0, step)
    } else {
        String::from_utf8_lossy(text).encode_utf16().map(u32::from).fold(0, step)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::StringArray;
    use arrow::datatypes::{DataType, Field};

    use super::*;

    fn key(values: &[(&str, Option<&str>)], is_named: bool) -> Result<(String, [u32; 3])> {
        let names: Vec<_> = values.iter().map(|(name, _)| name.to_string()).collect();
        let schema = Schema::new(
            names.iter().map(|name| Field::new(name, DataType::Utf8, true)).collect::<Vec<_>>(),
        );
        let columns: Vec<_> = values
            .iter()
            .map(|(_, value)| Arc::new(StringArray::from(vec![*value])) as ArrayRef)
            .collect();
        let keys = KeyBuilder::new(&schema, &names, &names, is_named)?.build(&columns, 1)?;
        let buckets = [4, 10, 256].map(|count| keys.buckets(count).next().unwrap());
        Ok((String::from_utf8(keys.keys.value(0).to_vec()).unwrap(), buckets))
    }

    #[test]
    fn keys_and_buckets_are_javas() {
        for (values, is_named, text, buckets) in [
            (&[("id", Some("42"))][..], false, "42", [1, 3, 157]),
            (&[("id", Some("42"))], true, "id:42", [0, 6, 92]),
            (
                &[("t", Some("TXN-001")), ("a", Some("ACC-A"))],
                false,
                "t:TXN-001,a:ACC-A",
                [0, 6, 40],
            ),
            (&[("x", Some("a")), ("y", None)], false, "x:a,y:__null__", [0, 8, 128]),
            (&[("t", Some("2024-01-15 10:30:00"))], false, "2024-01-15 10:30:00", [2, 4, 94]),
            (&[("t", Some("é😀"))], false, "é😀", [3, 3, 43]),
        ] {
            assert_eq!(key(values, is_named).unwrap(), (text.to_owned(), buckets));
        }
    }

    #[test]
    fn keys_that_hudi_would_misread_are_refused() {
        for values in [
            &[("a", None)][..],
            &[("a", Some(""))],
            &[("a", Some("x:y,z"))],
            &[("a", None), ("b", Some(""))],
            &[("a", Some("1,b:2")), ("b", Some("3"))],
            &[("a", Some("__null__")), ("b", Some("3"))],
        ] {
            let error = key(values, false).unwrap_err();
            assert!(error.to_string().contains("`a`") && error.row() == Some(0), "{error}");
        }
    }
}
