//! Computes the partition path of each row.

use std::collections::HashMap;
use std::fmt::Write;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Schema, TimeUnit};
use chrono::DateTime;
use serde::{Deserialize, Serialize};
use weir_storage::{Error, Result, error, fail};

use super::text::{ValueFormatter, Values, check_formattable};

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
    /// The Java pattern in which Hudi's key generator formats a date or timestamp column, in UTC.
    /// weir writes to such tables but does not create them, since Spark cannot filter on that
    /// column.
    pub date_format: Option<String>,
}

/// Makes the partition paths of one table.
#[derive(Clone, Debug)]
pub struct Partitioner {
    fields: Vec<(String, usize)>,
    style: PartitionStyle,
    dates: Option<Dates>,
    /// Whether a `/` in a value starts a subfolder.
    is_nested: bool,
}

#[derive(Clone, Debug)]
struct Dates {
    strftime: String,
    /// How many of a timestamp's units make a minute, the finest that a pattern prints.
    units_per_minute: i64,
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
        let dates = style.date_format.as_deref().map(|pattern| {
            let only = if let [(_, column)] = &columns[..] {
                Some(schema.field(*column).data_type())
            } else {
                None
            };
            let units_per_minute = match only {
                Some(DataType::Timestamp(TimeUnit::Millisecond, _)) => 60_000,
                Some(DataType::Timestamp(..) | DataType::Date32) => 60_000_000,
                _ => fail!(
                    InvalidOptions,
                    "write.partition.format needs one partition column, a date or a timestamp"
                ),
            };
            Ok(Dates { strftime: strftime(pattern)?, units_per_minute })
        });
        let (style, dates) = (style.clone(), dates.transpose()?);
        Ok(Self { fields: columns, style, dates, is_nested: false })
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
        let formatters: Vec<_> =
            self.fields.iter().map(|(_, column)| ValueFormatter::new(&columns[*column])).collect();
        let mut partitions = Partitions { paths: Vec::new(), of_row: Vec::with_capacity(rows) };
        // A path is formatted once for each distinct value. Several values may have the same path.
        let mut by_identity = HashMap::<Vec<u8>, u32>::new();
        let mut by_path = HashMap::<String, u32>::new();
        let (mut identity, mut previous, mut index) = (Vec::new(), Vec::new(), 0);
        for row in 0..rows {
            identity.clear();
            formatters.iter().for_each(|formatter| self.identify(formatter, row, &mut identity));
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

    /// Appends bytes that identify a value's folder, and are cheaper to compute than its name.
    fn identify(&self, formatter: &ValueFormatter<'_>, row: usize, out: &mut Vec<u8>) {
        out.push(formatter.is_null(row).into());
        match &formatter.values {
            _ if formatter.is_null(row) => {}
            Values::Int(values) | Values::Date(values) => out.extend(values[row].to_le_bytes()),
            Values::Long(values) => {
                let step = self.dates.as_ref().map_or(1, |dates| dates.units_per_minute);
                out.extend(values[row].div_euclid(step).to_le_bytes());
            }
            _ => {
                formatter.write(row, out);
                // This byte ends the value, since it never occurs in UTF-8.
                out.push(0xFF);
            }
        }
    }

    fn path(&self, formatters: &[ValueFormatter<'_>], row: usize) -> Result<String> {
        let mut folders = Vec::new();
        for ((name, _), formatter) in self.fields.iter().zip(formatters) {
            let refuse =
                |complaint: &str| error!(InvalidInput, "partition field `{name}` {complaint}");
            let value = self
                .value(formatter, row)
                .ok_or_else(|| refuse("is out of range. Correct the value"))?;
            if self.dates.is_none() {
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

    fn value(&self, formatter: &ValueFormatter<'_>, row: usize) -> Option<String> {
        let Some(dates) = &self.dates else {
            let mut text = Vec::new();
            let is_formatted = formatter.is_null(row) || formatter.write(row, &mut text);
            return String::from_utf8(text).ok().filter(|_| is_formatted);
        };
        let minutes = match &formatter.values {
            Values::Date(days) if !formatter.is_null(row) => i64::from(days[row]) * 24 * 60,
            Values::Long(times) if !formatter.is_null(row) => {
                times[row].div_euclid(dates.units_per_minute)
            }
            // Java Hudi treats a null as the number 1 in the column's unit.
            Values::Date(_) => 24 * 60,
            _ => 0,
        };
        Some(DateTime::from_timestamp(minutes * 60, 0)?.format(&dates.strftime).to_string())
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

pub(super) fn strftime(pattern: &str) -> Result<String> {
    const PIECES: [(&str, &str); 8] = [
        ("yyyy", "%Y"),
        ("MM", "%m"),
        ("dd", "%d"),
        ("HH", "%H"),
        ("mm", "%M"),
        ("/", "/"),
        ("-", "-"),
        ("_", "_"),
    ];
    let (mut rest, mut format) = (pattern, String::new());
    while let Some((java, piece)) = PIECES.iter().find(|(java, _)| rest.starts_with(java)) {
        rest = &rest[java.len()..];
        format.push_str(piece);
    }
    // In Java a doubled piece means something else. For example, `MMMM` is the month's name.
    let is_doubled =
        ["%Y%Y", "%m%m", "%d%d", "%H%H", "%M%M"].iter().any(|twice| format.contains(twice));
    // Minutes (`mm`) without hours are almost certainly a typo for the month (`MM`).
    let is_mistyped = format.contains("%M") && !format.contains("%H");
    if !rest.is_empty() || is_mistyped || is_doubled || pattern.split('/').any(str::is_empty) {
        fail!(
            InvalidOptions,
            "write.partition.format `{pattern}` is not a pattern that weir prints. Use yyyy, MM, \
             dd, HH and mm, with `/`, `-` or `_` between them"
        );
    }
    Ok(format)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Array, StringArray, TimestampMicrosecondArray};
    use arrow::datatypes::Field;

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
        let style = PartitionStyle { is_hive: true, is_url_encoded: true, date_format: None };
        let values =
            StringArray::from(vec![Some("a/b c+é"), None, Some(""), Some(".."), Some("a/b c+é")]);
        let null = "p=__HIVE_DEFAULT_PARTITION__";
        assert_eq!(
            paths(values, &style).unwrap(),
            ["p=a%2Fb c+é", null, null, "p=..", "p=a%2Fb c+é"]
        );

        let style = PartitionStyle {
            date_format: Some("yyyy/MM/dd/HH".into()),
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
