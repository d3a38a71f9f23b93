//! The columns that Hive-style folders, such as `region=eu`, give to the rows of the files in them.

use std::path::{Component, Path};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, Scalar, UInt32Array};
use arrow::compute::kernels::{cmp::neq, zip::zip};
use arrow::compute::{CastOptions, cast_with_options, is_null, take};
use arrow::datatypes::{Field, FieldRef, Schema};
use percent_encoding::percent_decode;
use weir_storage::error;
use weir_table::DEFAULT_PARTITION;
use weir_writer::{Message, is_same_column};

use crate::error::{bail_usage, message_of};
use crate::format::folder_value::{folder_type, folder_value};
use crate::names;
use crate::names::{Names, quoted};
use crate::read_options::ReadOptions;
use crate::record::chunk::Chunk;
use crate::record::dead_letter::FolderValues;
use crate::stream::objects::is_url;
use crate::target::Target;
use crate::transform::editor::Node;
use crate::workers::Transform;

/// The column values that the folders above one file give it.
#[derive(Clone, Default)]
pub(crate) struct Folders {
    pub(crate) values: FolderValues,
    /// How many leading `values` come from the input path itself, and not from folders below it.
    given: usize,
    /// The values of Hive-style folders higher up the input path, above a folder that is not
    /// Hive-style. They may be unrelated to the rows, so they only fill columns that the table
    /// already has.
    distant: FolderValues,
}

impl Folders {
    /// Returns the values of the Hive-style folders at the end of the input path `folder`.
    pub(crate) fn of_given(folder: &Path) -> Result<Self> {
        let mut path = if is_url(folder) {
            folder.to_owned()
        } else {
            std::path::absolute(Path::new(".").join(folder))?
        };
        if !is_url(folder) && path.components().any(|part| part == Component::ParentDir) {
            path = path.canonicalize()?;
        }
        let is_hive_style =
            |folder: &&Path| folder.file_name().is_some_and(|it| split(it).is_some());
        let above = path.ancestors().find(|folder| !is_hive_style(folder)).unwrap_or(&path);
        let folders = Self::default().below(path.strip_prefix(above)?, folder)?;
        let value = |(name, value)| Some((unescape(name)?, unless_null(unescape(value)?)));
        let distant = above.iter().filter_map(split).filter_map(value).collect();
        Ok(Self { given: folders.values.len(), distant, ..folders })
    }

    /// Returns these values plus the distant ones that match the table's `columns`. If several
    /// folders name a column, the nearest wins.
    pub(crate) fn filling(self: &Arc<Self>, columns: &[String]) -> Arc<Self> {
        let mut folders = self.clone();
        for (name, value) in self.distant.iter().rev() {
            let is_same = |other: &String| is_same_column(other, name);
            if columns.iter().any(is_same) && !folders.values.iter().any(|it| is_same(&it.0)) {
                let folders = Arc::make_mut(&mut folders);
                folders.values.insert(0, (name.clone(), value.clone()));
                folders.given += 1;
            }
        }
        folders
    }

    /// Returns these values plus those of the folders in `relative`. Errors name the path `shown`.
    pub(crate) fn below(&self, relative: &Path, shown: &Path) -> Result<Self> {
        let mut folders = self.clone();
        for (name, value) in relative.iter().filter_map(split) {
            let (Some(name), Some(value)) = (unescape(name), unescape(value)) else {
                bail!(
                    "{}: the name of a folder gives a column, but is not UTF-8 once its % escapes \
                     are decoded. Rename it, and write % itself as %25.",
                    shown.display()
                );
            };
            let value = unless_null(value);
            match folders.values.iter().find(|(known, _)| known.eq_ignore_ascii_case(&name)) {
                Some((_, known)) if *known == value => {}
                Some(_) => bail!(
                    "{}: two of its folders give the column {} different values. Rename one of \
                     them.",
                    shown.display(),
                    quoted(&name)
                ),
                None => folders.values.push((name, value)),
            }
        }
        Ok(folders)
    }

    /// Restores the values that a dead letter kept. They were already checked against its record.
    pub(crate) fn of_letter(values: FolderValues) -> Self {
        Self { given: values.len(), values, distant: Vec::new() }
    }
}

fn split(folder: &std::ffi::OsStr) -> Option<(&[u8], &[u8])> {
    let name = folder.as_encoded_bytes();
    let at = memchr::memchr(b'=', name).filter(|at| *at > 0)?;
    Some((&name[..at], &name[at + 1..]))
}

fn unless_null(value: String) -> Option<String> {
    Some(value).filter(|value| value != DEFAULT_PARTITION)
}

/// Decodes percent escapes, and leaves `+` as it is. Spark escapes some ASCII characters, and
/// pyarrow also escapes all non-ASCII bytes.
fn unescape(text: &[u8]) -> Option<String> {
    percent_decode(text).decode_utf8().ok().map(String::from)
}

/// Returns the folder values in a file's path, for an old position that did not store them.
pub(crate) fn values_of_path(file: &Path) -> FolderValues {
    let folders = Folders::default().below(file.parent().unwrap_or(file), file);
    folders.map(|folders| folders.values).unwrap_or_default()
}

/// Returns whether no column has different values in the two sets. If one does, files with equal
/// content yield different rows.
pub(crate) fn agree(one: &FolderValues, other: &FolderValues) -> bool {
    one.iter().all(|(name, value)| other.iter().all(|it| it.0 != *name || it.1 == *value))
}

fn check_not_edited(file: &str, folders: &Folders, options: &ReadOptions) -> Result<()> {
    let Some(editor) = &options.unpacker.editor else { return Ok(()) };
    let is_edited = |it: &Node| it.is_dropped || it.is_hashed || it.new_name.is_some();
    if let Some((name, _)) = folders.values.iter().find(|(it, _)| is_edited(editor.root.child(it)))
    {
        bail_usage!(format!(
            "{file} has {} from the name of a folder, which the table's positions keep, so it cannot be \
             dropped, renamed or hashed. Rename the folder",
            quoted(name)
        ));
    }
    Ok(())
}

/// Infers a field for each column that a folder of the `files` gives a value, except the `known`
/// ones.
pub(crate) fn infer<'a>(
    files: impl Iterator<Item = (&'a Arc<str>, &'a Folders)>,
    known: &[FieldRef],
    options: &ReadOptions,
) -> Result<Vec<Field>> {
    let (mut known, mut names) = (Names::of(known), Names::default());
    let mut columns: Vec<(&str, Vec<_>)> = Vec::new();
    for (file, folders) in files {
        check_not_edited(file, folders, options)?;
        for (name, value) in folders.values.iter().filter(|it| !names::is_reserved(&it.0)) {
            let Some(value) = value.as_deref().filter(|_| known.find(name, 0).is_none()) else {
                continue;
            };
            let index = names.find(name, 0).unwrap_or_else(|| {
                columns.push((name, Vec::new()));
                names.push(name)
            });
            columns[index].1.push((file, value));
        }
    }
    let field = |(name, values): (&str, Vec<_>)| {
        Ok(Field::new(name, folder_type(name, &values, options)?, true))
    };
    columns.into_iter().map(field).collect()
}

/// The columns of one file's folders, in the table's types.
pub(crate) struct FolderColumns {
    values: Arc<FolderValues>,
    columns: Vec<FolderColumn>,
}

struct FolderColumn {
    field: FieldRef,
    /// An array of one value, or why the folder's text does not fit. The error is reported only if
    /// a row needs the value.
    value: Result<ArrayRef, Message>,
    /// Whether a file that also has this column must match the folder's value. This holds for
    /// folders below the input path.
    must_agree: bool,
}

impl FolderColumns {
    /// Returns the transform that adds the values of `folders` to a file's rows, or `None` if there
    /// are none. `new` has the columns that the table lacked at the start of the run.
    pub(crate) fn transform(
        folders: &Folders,
        target: &Target,
        new: &[Field],
        options: &ReadOptions,
    ) -> Option<Transform> {
        if folders.values.is_empty() {
            return None;
        }
        let table = target.fields();
        let new: Vec<_> = new.iter().cloned().map(Arc::new).collect();
        let find =
            |fields: &[FieldRef], name| Some(fields[Names::of(fields).find(name, 0)?].clone());
        let mut columns = Vec::new();
        for (index, (name, text)) in folders.values.iter().enumerate() {
            let must_agree = index >= folders.given;
            // If the schema is fixed, an unknown column in the input path itself is ignored, so
            // that the user can load the files of one such folder.
            let may_add = must_agree || target.rules.evolves;
            let field = find(&table, name).or_else(|| find(&new, name).filter(|_| may_add));
            columns.extend(field.map(|field| {
                let value = folder_value(&field, text.as_deref(), target.rules.zone, options);
                FolderColumn { field, value, must_agree }
            }));
        }
        let columns = Self { values: Arc::new(folders.values.clone()), columns };
        Some(Arc::new(move |chunk| columns.add_to(chunk)))
    }

    /// Adds the folders' values to each row of the chunk that has no value of its own.
    fn add_to(&self, chunk: &mut Chunk) -> Result<()> {
        chunk.folders = Some(self.values.clone());
        let rows = chunk.batch.num_rows();
        if rows == 0 {
            return Ok(());
        }
        let schema = chunk.batch.schema();
        let (mut fields, mut arrays) = (schema.fields().to_vec(), chunk.batch.columns().to_vec());
        let mut names = Names::of(&fields);
        for column in &self.columns {
            let refuse = |row, problem: Message| {
                let name = quoted(column.field.name());
                error!(
                    InvalidInput,
                    [chunk.origin(row), ", field {name}, which its folder gives: ", problem]
                )
            };
            let own = names.find(column.field.name(), 0);
            let own_values = own.map(|at| &arrays[at]).filter(|it| it.logical_null_count() < rows);
            let (field, array) = match (own_values, &column.value) {
                (Some(array), Err(_)) if array.logical_null_count() == 0 => continue,
                (_, Err(problem)) => return Err(refuse(0, problem.clone()).into()),
                (None, Ok(value)) => {
                    let repeated = take(value, &UInt32Array::from(vec![0; rows]), None)?;
                    (Field::clone(&column.field), repeated)
                }
                (Some(array), Ok(value)) => {
                    let array = column
                        .fill(array, value)
                        .map_err(|(row, it)| refuse(row, message_of(&it)))?;
                    (Field::new(column.field.name(), array.data_type().clone(), true), array)
                }
            };
            let field = Arc::new(field.with_nullable(true));
            match own {
                Some(at) => (fields[at], arrays[at]) = (field, array),
                None => {
                    fields.push(field);
                    arrays.push(array);
                }
            }
        }
        let schema = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        chunk.batch = RecordBatch::try_new_with_options(schema, arrays, &options)?;
        Ok(())
    }
}

impl FolderColumn {
    /// Returns the file's `own` values, with nulls replaced by the folder's `value`. An error
    /// carries the index of its row.
    fn fill(&self, own: &ArrayRef, value: &ArrayRef) -> Result<ArrayRef, (usize, anyhow::Error)> {
        let has_gaps = own.logical_null_count() > 0;
        if value.is_null(0) || !(has_gaps || self.must_agree) {
            return Ok(own.clone());
        }
        let compare = || -> Result<_> {
            let strict = CastOptions { safe: false, ..CastOptions::default() };
            let value = Scalar::new(cast_with_options(value, own.data_type(), &strict)?);
            let differs = neq(own, &value)?.iter().position(|differs| differs == Some(true));
            Ok((differs, if has_gaps { zip(&is_null(own)?, &value, own)? } else { own.clone() }))
        };
        match compare().map_err(|error| (0, error))? {
            (Some(row), _) if self.must_agree => Err((
                row,
                anyhow!(
                    "the file has another value for it. Correct the file or rename the folder; or \
                     name that folder itself as the input, so that the file's values count."
                ),
            )),
            (_, filled) => Ok(filled),
        }
    }
}
