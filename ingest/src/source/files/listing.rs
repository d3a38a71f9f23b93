//! Lists the files and pipes that a source's paths name.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Error, Result, bail};

use crate::config::format::FormatKind;
use crate::error::{bail_usage, unreadable};
use crate::format::hive;
use crate::format::hive::Folders;
use crate::source::files::file_name::format_of;
use crate::source::files::folder::{OwnFolders, files_of, with_rotations_first};
use crate::source::files::input::{FileIdentity, InputFile, InputKind};
use crate::source::files::signature::StatSignature;

/// A folder that is named as an input.
pub(crate) struct InputFolder {
    pub(crate) canonical: Arc<Path>,
    /// The first error in listing its subfolders, which is ignored if subfolders are skipped.
    pub(crate) nested_fault: Option<Error>,
}

/// Returns the inputs that `paths` name, without duplicates, and the folders among `paths`.
pub(crate) fn list(
    paths: &[PathBuf],
    format: Option<FormatKind>,
    own: &OwnFolders,
) -> Result<(Vec<InputFile>, Vec<InputFolder>)> {
    let standard_input = || InputFile::new("standard input", InputKind::StandardInput, format);
    if paths.iter().filter(|path| *path == "-").count() > 1 {
        bail_usage!("standard input can be read only once, but `-` is given twice.");
    }
    let (mut inputs, mut folders) = (Vec::new(), Vec::new());
    for path in &with_rotations_first(paths.to_vec()) {
        let arg = &*path.to_string_lossy();
        if arg == "-" {
            inputs.push(standard_input());
        } else if path.is_dir() {
            let canonical = fs::canonicalize(path).map_err(|error| unreadable(arg, error))?.into();
            let mut folder = InputFolder { canonical, nested_fault: None };
            inputs.extend(in_folder(path, &mut folder, format, own)?);
            folders.push(folder);
        } else if arg.contains("://") && !path.exists() {
            bail_usage!(
                "{arg} is a URL, but inputs are local files, folders, standard input or one \
                 Kafka topic alone. Download it, or pipe it in."
            );
        } else {
            let mut input = at_path(path, format)?;
            if let Some(folder) = path.parent().filter(|_| !input.is_stream()) {
                input.folders = Folders::of_given(folder)?.into();
            }
            inputs.push(input);
        }
    }
    // Change events carry whole rows, and a dead letter stores its record's own folder values.
    let takes_no_columns = |it: &&mut InputFile| {
        matches!(it.format, Some(FormatKind::DebeziumJson | FormatKind::DeadLetters))
    };
    inputs.iter_mut().filter(takes_no_columns).for_each(|input| input.folders = Arc::default());
    Ok((without_repeats(inputs)?, folders))
}

/// Removes repeated files. A file has one position, so it cannot be loaded twice in one run.
fn without_repeats(inputs: Vec<InputFile>) -> Result<Vec<InputFile>> {
    let (mut distinct, mut places) =
        (Vec::<InputFile>::with_capacity(inputs.len()), HashMap::new());
    for input in inputs {
        match input.position_key().map(|key| places.entry(key)) {
            Some(Entry::Occupied(place)) => {
                let first: &mut InputFile = &mut distinct[*place.get()];
                if !hive::agree(&first.folders.values, &input.folders.values) {
                    bail!(
                        "{} and {} are one file, in folders that give it different values. Put a \
                         copy in place of the link.",
                        first.name,
                        input.name
                    );
                }
                first.is_nested &= input.is_nested;
                continue;
            }
            Some(Entry::Vacant(place)) => drop(place.insert(distinct.len())),
            None => {}
        }
        distinct.push(input);
    }
    Ok(distinct)
}

/// Lists the files in and below `folder`, which was given as `path`.
fn in_folder(
    path: &Path,
    folder: &mut InputFolder,
    format: Option<FormatKind>,
    own: &OwnFolders,
) -> Result<Vec<InputFile>> {
    let given = Folders::of_given(path)?;
    let (mut inputs, mut previous) = (Vec::new(), (PathBuf::new(), Arc::new(given.clone())));
    for file in files_of(path, own, &mut folder.nested_fault)? {
        let below = file.parent().unwrap_or(path).strip_prefix(path)?;
        let is_nested = !below.as_os_str().is_empty();
        let mut list = || -> Result<InputFile> {
            if below != previous.0 {
                previous = (below.to_owned(), Arc::new(given.below(below, &file)?));
            }
            let (folder, folders) = (Some(folder.canonical.clone()), previous.1.clone());
            Ok(InputFile { folder, is_nested, folders, ..at_path(&file, format)? })
        };
        match list() {
            Err(fault) if is_nested => drop(folder.nested_fault.get_or_insert(fault)),
            input => inputs.push(input?),
        }
    }
    // A pipe or a socket in a subfolder would block the run, and the user did not ask for it.
    inputs.retain(|input| !(input.is_nested && input.is_stream()));
    Ok(inputs)
}

fn at_path(path: &Path, format: Option<FormatKind>) -> Result<InputFile> {
    let name = path.to_string_lossy();
    let metadata = fs::metadata(path).map_err(|error| unreadable(&name, error))?;
    let format = format.or_else(|| format_of(path));
    if !metadata.is_file() || path == Path::new("/dev/stdin") {
        return Ok(InputFile::new(&name, InputKind::Pipe(path.to_owned()), format));
    }
    let kind = InputKind::File {
        canonical: fs::canonicalize(path).map_err(|error| unreadable(&name, error))?,
        bytes: metadata.len(),
        identity: FileIdentity::of(&metadata),
        signature: StatSignature::of(&metadata),
        listed: Instant::now(),
    };
    Ok(InputFile::new(&name, kind, format))
}
