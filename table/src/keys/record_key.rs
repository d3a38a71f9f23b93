//! Record keys, and the hash that picks their bucket.

use arrow::array::{ArrayRef, BinaryArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Schema};
use weir_storage::{Error, Result, error};
use weir_timeline::TableVersion;

use super::text::{ValueFormatter, ValueStyle, Values, check_formattable};

pub(super) const NULL: &str = "__null__";
pub(super) const EMPTY: &str = "__empty__";

/// Makes the keys of one table.
#[derive(Clone, Debug)]
pub struct KeyBuilder {
    key_fields: Vec<KeyField>,
    is_named: bool,
    has_buckets: bool,
    style: ValueStyle,
    /// Whether all of the table's writers find the same bucket for a key that has punctuation.
    is_parsed_alike: bool,
}

#[derive(Clone, Debug)]
struct KeyField {
    name: String,
    column: usize,
    /// The prefix of the value: nothing, `name:` or `,name:`.
    label: Vec<u8>,
    is_hashed: bool,
    /// The labels that its value must not contain, or two keys could be spelt alike.
    reserved: Vec<String>,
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
    /// Creates a builder for keys of `fields`, whose bucket is chosen by the `hashed` fields if
    /// the table has buckets. The fields of a composite key are always formatted as `name:value`,
    /// and a single field only if `is_named`.
    pub fn new(
        schema: &Schema,
        fields: &[String],
        hashed: Option<&[String]>,
        is_named: bool,
    ) -> Result<Self> {
        let is_named = is_named || fields.len() > 1;
        let is_text = |name: &String| {
            schema.field_with_name(name).is_ok_and(|field| *field.data_type() == DataType::Utf8)
        };
        let field = |(position, name): (usize, &String)| {
            let column = schema.index_of(name).map_err(Error::internal)?;
            if *schema.field(column).data_type() != DataType::Binary {
                check_formattable(schema.field(column), "key")?;
            }
            let comma = if position > 0 { "," } else { "" };
            let label = if is_named { format!("{comma}{name}:").into_bytes() } else { Vec::new() };
            // The next label would end the value early. Its own could be taken for a part of an
            // earlier text.
            let own = Some(name).filter(|_| fields[..position].iter().any(is_text));
            let reserved = own.into_iter().chain(fields.get(position + 1));
            let reserved = reserved.map(|name| format!(",{name}:")).collect();
            let is_hashed = hashed.is_some_and(|hashed| hashed.contains(name));
            Ok(KeyField { name: name.clone(), column, label, is_hashed, reserved })
        };
        Ok(Self {
            key_fields: fields.iter().enumerate().map(field).collect::<Result<_>>()?,
            is_named,
            has_buckets: hashed.is_some(),
            style: ValueStyle::default(),
            is_parsed_alike: true,
        })
    }

    /// This builder for a table of `version`, whose keys have this `style`.
    #[must_use]
    pub fn spelt_as(self, style: ValueStyle, version: TableVersion) -> Self {
        Self { style, is_parsed_alike: version.parses_keys_alike(), ..self }
    }

    /// The keys of the rows in `columns`, which are the schema's.
    pub fn build(&self, columns: &[ArrayRef], rows: usize) -> Result<Keys> {
        let key_fields: Vec<_> = self
            .key_fields
            .iter()
            .map(|field| (field, ValueFormatter::new(&columns[field.column], self.style)))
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
            if let (Values::Text(texts), false) = (&formatter.values, is_null) {
                self.check_text(field, texts.value(row))?;
            }
            if field.is_hashed {
                hash = hash.wrapping_mul(31).wrapping_add(java_hash(value));
            }
            has_value |= !value.is_empty();
            if value.is_empty() {
                text.extend_from_slice(if is_null { NULL } else { EMPTY }.as_bytes());
            }
        }
        if !has_value {
            return Err(self.no_key());
        }
        // Hudi parses only a key that has a comma, so `id:42` is hashed with its name.
        let key = &text[key_start..];
        if self.has_buckets && self.is_named && key_fields.len() == 1 && !key.contains(&b',') {
            hash = java_hash(key).wrapping_add(31);
        }
        Ok(hash)
    }

    /// Rejects text that would be mistaken for another key or hashed to another bucket, since
    /// Hudi's keys have no escaping.
    fn check_text(&self, field: &KeyField, value: &str) -> Result<()> {
        const PUNCTUATION: &str = "which Hudi cannot tell from the punctuation of its own keys. \
                                   Encode the value, or choose another key";
        const BUCKET: &str = "so Hudi would look for the key in another bucket. Encode the value, \
                              or use a table without buckets";
        let comma = value.bytes().position(|byte| byte == b',');
        let reserved = comma.and_then(|_| field.reserved.iter().find(|it| value.contains(*it)));
        let is_parsed = self.key_fields.len() > 1 || self.is_named && self.has_buckets;
        let (complaint, consequence) = match (reserved, comma.filter(|_| self.has_buckets)) {
            (Some(label), _) => (format!("holds `{label}`"), PUNCTUATION),
            (_, Some(_)) if !self.is_named && value.contains(':') => {
                ("holds both `,` and `:`".to_owned(), BUCKET)
            }
            (_, Some(comma)) if value[comma..].contains(':') => {
                ("holds a `,` and later a `:`".to_owned(), BUCKET)
            }
            (_, Some(_)) if self.is_named && !self.is_parsed_alike => {
                ("holds a `,`".to_owned(), BUCKET)
            }
            _ if self.has_buckets
                && !self.is_named
                && !self.is_parsed_alike
                && value.contains(':') =>
            {
                ("holds a `:`".to_owned(), BUCKET)
            }
            _ if is_parsed && [NULL, EMPTY].contains(&value) => {
                ("is `__null__` or `__empty__`".to_owned(), PUNCTUATION)
            }
            _ => return Ok(()),
        };
        Err(error!(
            InvalidInput,
            "key field `{}` {complaint} ({:.60}), {consequence}",
            field.name,
            value.escape_debug().to_string()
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

    use arrow::array::{Int32Array, StringArray};
    use arrow::datatypes::Field;

    use super::*;
    use crate::key_part;

    fn key(values: &[(&str, Option<&str>)], is_named: bool) -> Result<(String, [u32; 3])> {
        let names: Vec<_> = values.iter().map(|(name, _)| name.to_string()).collect();
        let schema = Schema::new(
            names.iter().map(|name| Field::new(name, DataType::Utf8, true)).collect::<Vec<_>>(),
        );
        let columns: Vec<_> = values
            .iter()
            .map(|(_, value)| Arc::new(StringArray::from(vec![*value])) as ArrayRef)
            .collect();
        let keys = KeyBuilder::new(&schema, &names, Some(&names), is_named)?.build(&columns, 1)?;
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

    fn key_without_buckets(columns: &[ArrayRef]) -> Result<String> {
        let names = &["a", "b", "c"].map(str::to_owned)[..columns.len()];
        let field = |(name, it): (_, &ArrayRef)| Field::new(name, it.data_type().clone(), true);
        let schema = Schema::new(names.iter().zip(columns).map(field).collect::<Vec<_>>());
        let keys = KeyBuilder::new(&schema, names, None, false)?.build(columns, 1)?;
        Ok(String::from_utf8(keys.keys.value(0).to_vec()).unwrap())
    }

    fn text(value: &str) -> ArrayRef {
        Arc::new(StringArray::from(vec![value]))
    }

    #[test]
    fn without_buckets_a_key_may_have_punctuation_as_long_as_it_gives_its_values_back() {
        let (url, number) = ("https://a.test/?at=1,2&to=x,b:", Arc::new(Int32Array::from(vec![7])));
        assert_eq!(key_without_buckets(&[text(url)]).unwrap(), url);
        assert_eq!(key_without_buckets(&[number, text(url)]).unwrap(), format!("a:7,b:{url}"));
        assert!(key_without_buckets(&[text("1,b:2"), text("3")]).is_err());
        assert!(key_without_buckets(&[text("1"), text("2,b:3")]).is_err());

        let names = ["a", "b", "c"].map(str::to_owned);
        let pieces = ["", "x", ",", ":", ",b", ",c", "b:", "c:", ",a:", ",b:", ",c:", "__null__"];
        for n in 0..pieces.len().pow(4) {
            let [a, b, c, d] = [0, 1, 2, 3].map(|at| pieces[n / pieces.len().pow(at) % 12]);
            let values = [a.to_owned(), format!("{b}{c}"), d.to_owned()];
            let Ok(key) = key_without_buckets(&values.each_ref().map(|it| text(it))) else {
                let is_awkward =
                    |it: &String| it.contains(",b:") || it.contains(",c:") || it == "__null__";
                assert!(values.concat().is_empty() || values.iter().any(is_awkward), "{values:?}");
                continue;
            };
            for (at, value) in values.iter().enumerate() {
                assert_eq!(key_part(&key, &names, at, true), Some(&value[..]), "{key}");
            }
        }
    }

    #[test]
    fn bytes_are_spelt_in_hex() {
        let bytes = |value: &[u8]| Arc::new(BinaryArray::from(vec![value])) as ArrayRef;
        assert_eq!(key_without_buckets(&[bytes(b"\0\xAB,:")]).unwrap(), "00ab2c3a");
        assert_eq!(key_without_buckets(&[bytes(b""), bytes(b"\x0F")]).unwrap(), "a:__empty__,b:0f");
        assert!(key_without_buckets(&[bytes(b"")]).is_err());
    }
}
