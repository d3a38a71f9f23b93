//! Computes the partition path of each row.

use std::collections::HashMap;
use std::fmt::Write;

use arrow::array::ArrayRef;
use arrow::datatypes::Schema;
use foldhash::fast::RandomState;
use serde::{Deserialize, Serialize};
use weir_storage::{Error, Result, error};

use super::text::{ValueFormatter, ValueStyle, Values, check_formattable};
use super::time_folders::{TimeFolders, TimeSource, strftime};

/// The folder of null and empty values.
pub const DEFAULT_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
const FOLDER_BYTES_MAX: usize = 255;
/// S3's keys have at most 1,024 bytes, which must also fit the table's path and a marker's folder
/// and name.
const PATH_BYTES_MAX: usize = 640;

/// How values become folder names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionStyle {
    /// Whether folders are named `field=value`.
    pub is_hive: bool,
    /// Whether characters that are unsafe in a path are written as `%XX`.
    pub is_url_encoded: bool,
    /// Whose spelling the values have.
    pub values: ValueStyle,
    /// Set if Hudi's key generator formats a column as a time.
    pub time: Option<TimeFolders>,
}

/// Makes the partition paths of one table.
#[derive(Clone, Debug)]
pub struct Partitioner {
    fields: Vec<(String, usize)>,
    style: PartitionStyle,
    /// The pattern of the folders that are named after a time.
    strftime: String,
    /// Whether a `/` in a value starts a subfolder.
    is_nested: bool,
}

/// The partitions of a batch.
#[derive(Debug, Default)]
pub struct Partitions {
    /// The distinct partition paths.
    pub paths: Vec<String>,
    /// For each row, the index of its path.
    pub of_row: Vec<u32>,
}

impl Partitioner {
    /// Creates a partitioner for `fields`. Without any, every row's path is empty.
    pub fn new(schema: &Schema, fields: &[String], style: &PartitionStyle) -> Result<Self> {
        let mut columns = Vec::new();
        for name in fields {
            let column = schema.index_of(name).map_err(Error::internal)?;
            check_formattable(schema.field(column), "partition column")?;
            columns.push((name.clone(), column));
        }
        let strftime =
            style.time.as_ref().map(|it| strftime(&it.pattern)).transpose()?.unwrap_or_default();
        Ok(Self { fields: columns, style: style.clone(), strftime, is_nested: false })
    }

    /// Lets a value such as `2031/03/04` name several levels of folders.
    #[must_use]
    pub fn nested(self, is_nested: bool) -> Self {
        Self { is_nested, ..self }
    }

    /// The partitions of the rows in `columns`, which are the schema's.
    pub fn split(&self, columns: &[ArrayRef], rows: usize) -> Result<Partitions> {
        if self.fields.is_empty() {
            return Ok(Partitions { paths: vec![String::new()], of_row: vec![0; rows] });
        }
        let formatters: Vec<_> = self
            .fields
            .iter()
            .map(|(_, column)| ValueFormatter::new(&columns[*column], self.style.values))
            .collect();
        // No pattern prints less than a minute.
        let step = |(name, _): &(String, usize)| match self.time_of(name).map(|time| &time.source) {
            Some(TimeSource::Count(unit)) => (60_000_000 / unit).max(1),
            _ => 1,
        };
        let steps: Vec<_> = self.fields.iter().map(step).collect();
        let mut partitions = Partitions { paths: Vec::new(), of_row: Vec::with_capacity(rows) };
        // A path is formatted once for each distinct value. Several values may have the same path.
        let mut by_identity = HashMap::<Vec<u8>, u32, RandomState>::default();
        let mut by_path = HashMap::<String, u32, RandomState>::default();
        let (mut identity, mut previous, mut index) = (Vec::new(), Vec::new(), 0);
        for row in 0..rows {
            identity.clear();
            let fields = formatters.iter().zip(&steps);
            fields.for_each(|(formatter, step)| identify(formatter, *step, row, &mut identity));
            if identity != previous {
                index = match by_identity.get(&identity) {
                    Some(known) => *known,
                    None => {
                        let path =
                            self.path(&formatters, row).map_err(|error| error.at_row(row))?;
                        let index = *by_path.entry(path).or_insert_with_key(|path| {
                            partitions.paths.push(path.clone());
                            partitions.paths.len() as u32 - 1
                        });
                        by_identity.insert(identity.clone(), index);
                        index
                    }
                };
                std::mem::swap(&mut identity, &mut previous);
            }
            partitions.of_row.push(index);
        }
        Ok(partitions)
    }

    fn path(&self, formatters: &[ValueFormatter<'_>], row: usize) -> Result<String> {
        let mut folders = Vec::new();
        for ((name, _), formatter) in self.fields.iter().zip(formatters) {
            let refuse =
                |complaint: &str| error!(InvalidInput, "partition field `{name}` {complaint}");
            let value = self.value(name, formatter, row).ok_or_else(|| {
                refuse("is out of range, or is not a time as the table has them. Correct the value")
            })?;
            if self.time_of(name).is_none() {
                let has_levels = self.is_nested && !value.split('/').any(str::is_empty);
                (value.split(|c| has_levels && c == '/').try_for_each(|level| self.check(level)))
                    .map_err(|complaint| refuse(&format!("holds {value:?}, {complaint}")))?;
            }
            let value = match value {
                empty if empty.is_empty() => DEFAULT_PARTITION.to_owned(),
                value if self.style.is_url_encoded => url_encode(&value),
                value => value,
            };
            let folder = if self.style.is_hive { format!("{name}={value}") } else { value };
            if folder.len() > FOLDER_BYTES_MAX {
                return Err(refuse(&format!(
                    "makes a folder name of over {FOLDER_BYTES_MAX} bytes. Shorten the value"
                )));
            }
            folders.push(folder);
            if folders.iter().map(|it| it.len() + 1).sum::<usize>() > PATH_BYTES_MAX + 1 {
                return Err(refuse(&format!(
                    "makes a partition path of over {PATH_BYTES_MAX} bytes. Shorten the values"
                )));
            }
        }
        Ok(folders.join("/"))
    }

    fn time_of(&self, field: &str) -> Option<&TimeFolders> {
        self.style.time.as_ref().filter(|time| time.column == field)
    }

    fn value(&self, field: &str, formatter: &ValueFormatter<'_>, row: usize) -> Option<String> {
        if let Some(time) = self.time_of(field) {
            return time.name(&self.strftime, formatter, row);
        }
        let mut text = Vec::new();
        let is_formatted = formatter.is_null(row) || formatter.write(row, &mut text);
        String::from_utf8(text).ok().filter(|_| is_formatted)
    }

    fn check(&self, value: &str) -> Result<(), &'static str> {
        if value.len() > FOLDER_BYTES_MAX {
            return Ok(());
        }
        if value.starts_with('.') && !self.style.is_hive {
            return Err(
                "which would be a hidden or a parent folder. Correct the value, or create the table with \
                        hoodie.datasource.write.hive_style_partitioning=true",
            );
        }
        if value == DEFAULT_PARTITION {
            return Err("which is the name of the folder for nulls. Make it null");
        }
        let looks_encoded = value
            .as_bytes()
            .windows(3)
            .any(|w| w[0] == b'%' && w[1..].iter().all(u8::is_ascii_hexdigit));
        let troubles_a_path = |c: char| c.is_ascii_control() || matches!(c, '/' | '\\' | ':' | '=');
        if !self.style.is_url_encoded && (looks_encoded || value.contains(troubles_a_path)) {
            return Err(
                "which readers would not read back as one folder name. Correct the value, or create \
                        the table with hoodie.datasource.write.partitionpath.urlencode=true",
            );
        }
        Ok(())
    }
}

/// Appends bytes that identify a value's folder, and are cheaper to compute than its name. Numbers
/// within one `step` have the same folder.
fn identify(formatter: &ValueFormatter<'_>, step: i64, row: usize, out: &mut Vec<u8>) {
    out.push(formatter.is_null(row).into());
    match &formatter.values {
        _ if formatter.is_null(row) => {}
        Values::Int(values) | Values::Date(values) => out.extend(values[row].to_le_bytes()),
        Values::Long(values) => {
            out.extend(values[row].div_euclid(step).to_le_bytes());
        }
        _ => {
            formatter.write(row, out);
            // This byte ends the value, since it never occurs in UTF-8.
            out.push(0xFF);
        }
    }
}

/// Escapes a value as Hudi does, which leaves spaces and non-ASCII characters unchanged.
fn url_encode(value: &str) -> String {
    let mut encoded = String::new();
    for c in value.chars() {
        // Writing to a `String` cannot fail.
        let _ = if c.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(c) {
            write!(encoded, "%{:02X}", u32::from(c))
        } else {
            write!(encoded, "{c}")
        };
    }
    encoded
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Array, StringArray, TimestampMicrosecondArray};
    use arrow::datatypes::{DataType, Field};

    use super::*;

    fn paths(column: impl Array + 'static, style: &PartitionStyle) -> Result<Vec<String>> {
        let schema = Schema::new(vec![Field::new("p", column.data_type().clone(), true)]);
        let rows = column.len();
        let split =
            Partitioner::new(&schema, &["p".into()], style)?.split(&[Arc::new(column)], rows)?;
        Ok(split.of_row.iter().map(|index| split.paths[*index as usize].clone()).collect())
    }

    #[test]
    fn values_become_javas_folders() {
        let style =
            PartitionStyle { is_hive: true, is_url_encoded: true, ..PartitionStyle::default() };
        let values =
            StringArray::from(vec![Some("a/b c+é"), None, Some(""), Some(".."), Some("a/b c+é")]);
        let null = "p=__HIVE_DEFAULT_PARTITION__";
        assert_eq!(
            paths(values, &style).unwrap(),
            ["p=a%2Fb c+é", null, null, "p=..", "p=a%2Fb c+é"]
        );

        let style = PartitionStyle {
            time: Some(TimeFolders {
                column: "p".into(),
                pattern: "yyyy/MM/dd/HH".into(),
                zone: Default::default(),
                source: TimeSource::Count(1),
            }),
            ..PartitionStyle::default()
        };
        let times =
            TimestampMicrosecondArray::from(vec![Some(1_700_000_000_000_000), Some(-1), None]);
        assert_eq!(
            paths(times, &style).unwrap(),
            ["2023/11/14/22", "1969/12/31/23", "1970/01/01/00"]
        );
    }

    #[test]
    fn a_path_must_fit_a_key_of_s3() {
        let schema = Schema::new(vec![arrow::datatypes::Field::new("p", DataType::Utf8, true)]);
        let partitioner =
            Partitioner::new(&schema, &["p"; 3].map(String::from), &PartitionStyle::default());
        let values = StringArray::from(vec!["x".repeat(212), "x".repeat(213)]);
        let error = partitioner.unwrap().split(&[std::sync::Arc::new(values)], 2).unwrap_err();
        assert!(error.row() == Some(1) && error.to_string().contains("over 640 bytes"));
    }

    #[test]
    fn values_that_would_escape_or_hide_a_folder_are_refused() {
        for value in [
            "..",
            ".hoodie",
            "/etc",
            "a/b",
            "a\nb",
            "c:d",
            "a%2Fb",
            DEFAULT_PARTITION,
            &"x".repeat(256),
        ] {
            let error = paths(StringArray::from(vec!["fine", value]), &PartitionStyle::default())
                .unwrap_err();
            assert!(
                error.row() == Some(1) && error.to_string().contains("`p`"),
                "{value}: {error}"
            );
        }
    }
}
