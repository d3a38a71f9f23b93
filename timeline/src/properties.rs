//! `hoodie.properties`, the file that makes a folder a table.

use std::collections::BTreeMap;
use std::fmt::Write;

use java_properties::{LineContent, PropertiesIter};
use weir_storage::{Created, Error, Result, Storage, Term, error, fail};

use crate::{TableVersion, Zone};

const PATH: &str = ".hoodie/hoodie.properties";

/// Java Hudi deletes the file before it rewrites it, and keeps this backup in the meantime.
const BACKUP_PATH: &str = ".hoodie/hoodie.properties.backup";

const VERSION: &str = "hoodie.table.version";

/// The keys and values of a table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    /// The key of the table's type.
    pub const TYPE: &str = "hoodie.table.type";
    /// The key of the rule by which a row's versions are merged.
    pub const MERGE_MODE: &str = "hoodie.record.merge.mode";
    /// The key of the ordering fields.
    pub const ORDERING: &str = "hoodie.table.ordering.fields";
    /// The older key of the ordering field.
    pub const PRECOMBINE: &str = "hoodie.table.precombine.field";
    /// The key of the key generator's kind.
    pub const GENERATOR: &str = "hoodie.table.keygenerator.type";
    /// The key of the key generator's Java class.
    pub const GENERATOR_CLASS: &str = "hoodie.table.keygenerator.class";
    /// The key of the schema that a table without commits has.
    pub const CREATE_SCHEMA: &str = "hoodie.table.create.schema";

    pub(crate) fn is_merge_on_read(&self) -> bool {
        self.get(Self::TYPE) == Some("MERGE_ON_READ")
    }

    /// The properties that every table created by weir has.
    pub fn new_table(name: &str, database: Option<&str>, version: TableVersion) -> Self {
        let checksum = crc32fast::hash(format!("{}.{name}", database.unwrap_or("")).as_bytes());
        let mut properties = Self::default();
        version.initialise(&mut properties);
        properties.set("hoodie.table.name", name);
        if let Some(database) = database {
            properties.set("hoodie.database.name", database);
        }
        properties.set("hoodie.table.checksum", checksum);
        properties.set("hoodie.table.timeline.timezone", "UTC");
        properties
    }

    /// Reads the table's properties, or returns `None` if there is no table. Fails for a table
    /// version that weir does not know.
    pub async fn load(storage: &Storage) -> Result<Option<Self>> {
        for path in [PATH, BACKUP_PATH, PATH] {
            if let Some(content) = storage.get(path).await? {
                let damaged = |cause| Error::damaged(storage.absolute(path), cause);
                // Java reads the file as Latin-1, in which each byte is one character.
                let text: String = content.iter().copied().map(char::from).collect();
                let entries = read_properties(&text).map_err(|e| damaged(e.to_string()))?;
                let properties = Self(entries.into_iter().map(|it| (it.key, it.value)).collect());
                if properties.get("hoodie.table.name").is_none() {
                    return Err(damaged("it has no hoodie.table.name".to_owned()));
                }
                properties.check_layout(storage)?;
                return Ok(Some(properties.version().read_properties(properties)));
            }
        }
        Ok(None)
    }

    /// The properties of a table that must exist.
    pub async fn require(storage: &Storage) -> Result<Self> {
        match Self::load(storage).await? {
            Some(properties) => Ok(properties),
            None => {
                fail!(NotFound, "there is no table at {}: it has no {PATH}", storage.location())
            }
        }
    }

    fn check_layout(&self, storage: &Storage) -> Result<()> {
        let table = storage.location();
        let version = self.get(VERSION).unwrap_or("0");
        if TableVersion::parse(version).is_none() {
            fail!(
                Unsupported,
                [
                    "{table} has table version {version}, and weir knows only 6, 8 and 9. A write \
                     with Hudi 0.14 or later upgrades an older table; then run ",
                    Term::Adopt,
                    ". Give a newer Hudi hoodie.write.table.version=9"
                ]
            );
        }
        for (key, known) in self.version().layout_properties() {
            if let Some(value) = self.get(key).filter(|value| !value.eq_ignore_ascii_case(known)) {
                fail!(
                    Unsupported,
                    "{table} has {key}={value}, and weir knows only `{known}`. Use Java Hudi, or \
                     copy the rows to a new table"
                );
            }
        }
        Ok(())
    }

    /// Creates the table. Fails if another writer has just created a different one.
    pub(crate) async fn create(&self, storage: &Storage) -> Result<()> {
        if storage.create(PATH, self.to_text()).await? == Created::Theirs {
            fail!(
                Conflict,
                "another writer has just created {}. Run again to write to that table",
                storage.location()
            );
        }
        Ok(())
    }

    /// Replaces the stored properties atomically.
    pub(crate) async fn replace(&self, storage: &Storage) -> Result<()> {
        storage.put(PATH, self.to_text()).await
    }

    /// A key's value, unless it is absent or empty.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Whether a key's value is `true`.
    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// The items of a key's comma list.
    pub fn list(&self, key: &str) -> Vec<String> {
        let items = self.get(key).into_iter().flat_map(|value| value.split(','));
        items.map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()).collect()
    }

    /// All keys.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Sets a key.
    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.0.insert(key.to_owned(), value.to_string());
    }

    /// Removes a key.
    pub fn remove(&mut self, key: &str) {
        self.0.remove(key);
    }

    /// The table's version.
    pub fn version(&self) -> TableVersion {
        self.get(VERSION).and_then(TableVersion::parse).unwrap_or_default()
    }

    /// These properties under the keys that the table's version stores.
    pub fn as_stored(&self) -> Self {
        self.version().stored_properties(self)
    }

    /// Keeps Java Hudi from upgrading the table when it writes. Spark takes its options from here.
    pub fn pin_version(&mut self) {
        self.set("hoodie.write.table.version", self.version());
        self.set("hoodie.write.auto.upgrade", false);
    }

    /// The zone of the table's instant times.
    pub fn zone(&self) -> Zone {
        match self.get("hoodie.table.timeline.timezone") {
            Some(zone) if zone.eq_ignore_ascii_case("UTC") => Zone::Utc,
            _ => Zone::Local,
        }
    }

    // This is written by hand because `java-properties` does not pad its `\u` escapes, which Java
    // then misreads.
    fn to_text(&self) -> String {
        let mut text = String::new();
        for (key, value) in &self.as_stored().0 {
            push_escaped(&mut text, key, true);
            text.push('=');
            push_escaped(&mut text, value, false);
            text.push('\n');
        }
        text
    }
}

fn push_escaped(text: &mut String, plain: &str, is_key: bool) {
    for (at, unit) in plain.encode_utf16().enumerate() {
        // Writing to a `String` cannot fail.
        let _ = match u8::try_from(unit).map(char::from) {
            Ok(c @ ('\\' | ':' | '=' | '#' | '!')) => write!(text, "\\{c}"),
            Ok(' ') if is_key || at == 0 => write!(text, "\\ "),
            Ok(c @ ' '..='~') => write!(text, "{c}"),
            _ => write!(text, "\\u{unit:04X}"),
        };
    }
}

/// A key and its value in a properties file.
pub struct Property {
    /// The line on which it starts.
    pub line: usize,
    /// The text before the `=`, `:` or space.
    pub key: String,
    /// The text after it.
    pub value: String,
}

/// The entries of a Java properties file, in their order.
pub fn read_properties(text: &str) -> Result<Vec<Property>> {
    let (text, mut entries) = (join_surrogates(text), Vec::new());
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        let line = line.map_err(|cause| error!(InvalidOptions, "{cause}").with_source(&cause))?;
        let number = line.line_number();
        if let LineContent::KVPair(key, value) = line.consume_content() {
            entries.push(Property { line: number, key, value });
        }
    }
    Ok(entries)
}

/// Replaces each escaped surrogate pair with its character. Java writes a character beyond U+FFFF
/// as two `\u` escapes, which `java-properties` rejects.
fn join_surrogates(text: &str) -> String {
    let unit = |escape: &str| u16::from_str_radix(escape.strip_prefix("\\u")?, 16).ok();
    let pair = |text: &str| {
        let units = [unit(text.get(..6)?)?, unit(text.get(6..12)?)?];
        char::decode_utf16(units).next()?.ok().filter(|it| it.len_utf16() == 2)
    };
    let (mut joined, mut rest) = (String::new(), text);
    while let Some(at) = rest.find('\\') {
        joined.push_str(&rest[..at]);
        rest = &rest[at..];
        if let Some(character) = pair(rest) {
            joined.push(character);
            rest = &rest[12..];
        } else {
            let (escape, after) = rest.split_at(if rest.starts_with("\\\\") { 2 } else { 1 });
            joined.push_str(escape);
            rest = after;
        }
    }
    joined + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checksum_is_javas() {
        let checksum = |database| {
            Properties::new_table("trips", database, TableVersion::Nine).0["hoodie.table.checksum"]
                .clone()
        };
        assert_eq!(checksum(Some("default")), "2200697520");
        assert_eq!(checksum(None), "3761586722");
    }

    #[test]
    fn any_name_reads_back() {
        for name in ["𠮷田", "😀😀", "\\uD842\\uDFB7", "\\𠮷", "é\u{80}"] {
            let text = Properties::new_table(name, None, TableVersion::Nine).to_text();
            let entries = read_properties(&text).unwrap();
            assert_eq!(
                entries.iter().find(|it| it.key == "hoodie.table.name").unwrap().value,
                name
            );
        }
    }

    #[test]
    fn a_value_cannot_become_another_key() {
        let mut properties = Properties::default();
        properties.set("name", " a\nb=c:\\é");
        assert_eq!(properties.to_text(), "name=\\ a\\u000Ab\\=c\\:\\\\\\u00E9\n");
        let read = java_properties::read(properties.to_text().as_bytes()).unwrap();
        assert_eq!(Properties(read.into_iter().collect()), properties);
    }
}
