//! Lists the files and pipes that a source's paths name.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Error, Result, bail};
use glob::{MatchOptions, Pattern};
use percent_encoding::percent_decode_str;

use crate::config::files::FileConfig;
use crate::config::format::FormatKind;
use crate::error::{bail_input, bail_usage, unreadable};
use crate::format::hive;
use crate::format::hive::Folders;
use crate::source::files::file_name::format_of;
use crate::source::files::folder::{OwnFolders, files_of, with_rotations_first};
use crate::source::files::input::{InputFile, InputKind};
use crate::source::files::signature::StatSignature;
use crate::stream::file_info::FileKind;
use crate::stream::file_system;
use crate::stream::objects::{self, Listing, is_url};

/// A folder that is named as an input.
pub(crate) struct InputFolder {
    pub(crate) canonical: Arc<Path>,
    /// The first error in listing its subfolders, which is ignored if subfolders are skipped.
    pub(crate) nested_fault: Option<Error>,
}

#[derive(Default)]
pub(crate) struct Listed {
    /// The inputs, without duplicates.
    pub(crate) inputs: Vec<InputFile>,
    /// The folders among the paths.
    pub(crate) folders: Vec<InputFolder>,
    /// What the stores have listed, which must be kept while those inputs are read.
    pub(crate) objects: Vec<Arc<Listing>>,
}

pub(crate) fn list(
    config: &FileConfig,
    format: Option<FormatKind>,
    own: &OwnFolders,
) -> Result<Listed> {
    let standard_input = || InputFile::new("standard input", InputKind::StandardInput, format);
    if config.paths.iter().filter(|path| *path == "-").count() > 1 {
        bail_usage!("standard input can be read only once, but `-` is given twice.");
    }
    let Listed { mut inputs, mut folders, mut objects } = Listed::default();
    for path in
        with_rotations_first(config.paths.iter().map(|it| normalised(it)).collect::<Result<_>>()?)
    {
        let arg = &*path.to_string_lossy();
        if arg == "-" {
            inputs.push(standard_input());
            continue;
        }
        let (base, pattern) = split_pattern(&path)?;
        if is_url(&base)
            && (pattern.is_some() || !is_object(&base).map_err(|it| unreadable(arg, it))?)
        {
            let listing = Listing::of(&base).map_err(|error| unreadable(arg, error))?;
            if listing.is_empty() && !config.watch {
                bail_input!("{arg} names no file. Check its spelling");
            }
            objects.push(listing);
        }
        if file_system::is_folder(&base) {
            let canonical =
                file_system::canonical(&base).map_err(|error| unreadable(arg, error))?.into();
            let mut folder = InputFolder { canonical, nested_fault: None };
            let found = in_folder(&base, pattern.as_ref(), &mut folder, format, own)?;
            if found.is_empty() && pattern.is_some() && !config.watch {
                bail_input!("{arg} matches no file. Check its spelling");
            }
            inputs.extend(found);
            folders.extend(pattern.is_none().then_some(folder));
        } else {
            let mut input = at_path(&path, format)?;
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
    Ok(Listed { inputs: without_repeats(inputs)?, folders, objects })
}

/// Gives a URL the one spelling under which its files' positions are stored.
fn normalised(path: &Path) -> Result<PathBuf> {
    let Some((scheme, rest)) = path
        .to_str()
        .filter(|_| is_url(path) && !path.exists())
        .and_then(|it| it.split_once("://"))
    else {
        return Ok(path.to_owned());
    };
    let rest = rest.trim_end_matches('/');
    Ok(match &*scheme.to_ascii_lowercase() {
        "file" => percent_decode_str(rest).decode_utf8_lossy().into_owned(),
        _ if rest.split('/').next().is_some_and(|bucket| bucket.contains(':')) && scheme != "kafka" => {
            bail_usage!("an input's URL cannot have a password or a port. Credentials and endpoints come from the environment")
        }
        "s3" | "s3a" => format!("s3://{rest}"),
        scheme @ ("gs" | "az" | "abfs" | "abfss") => format!("{scheme}://{rest}"),
        _ => bail_usage!(
            "an input is a {scheme}:// URL, but inputs are files and folders on local disk, S3, GCS or Azure, \
             standard input, or one Kafka topic alone. Download it, or pipe it in."
        ),
    }
    .into())
}

fn is_object(url: &Path) -> io::Result<bool> {
    match objects::ask(url) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        // A folder of Azure's is an empty object too.
        found => found.map(|it| it.has_bytes() || url.extension().is_some()),
    }
}

/// Splits a path with wildcards into the folder above the first of them, and a pattern for the rest.
pub(super) fn split_pattern(path: &Path) -> Result<(PathBuf, Option<Pattern>)> {
    let text = path.to_str().filter(|_| !path.exists()).unwrap_or_default();
    let Some(wildcard) = text.find(['*', '?', '[']) else { return Ok((path.to_owned(), None)) };
    let (folder, rest) = text.split_at(text[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
    let Ok(pattern) = Pattern::new(rest) else {
        bail_usage!(
            "{text} is no valid pattern. `*` and `?` stand for parts of a name, and `**` for any folders"
        );
    };
    let folder = if folder.len() > 1 {
        folder.trim_end_matches('/')
    } else if folder.is_empty() {
        "."
    } else {
        folder
    };
    Ok((folder.into(), Some(pattern)))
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

/// Lists the files in and below `folder`, which was given as `path`. With a `pattern`, it lists those that
/// match, or are in a folder that does.
fn in_folder(
    path: &Path,
    pattern: Option<&Pattern>,
    folder: &mut InputFolder,
    format: Option<FormatKind>,
    own: &OwnFolders,
) -> Result<Vec<InputFile>> {
    let given = Folders::of_given(path)?;
    let (mut inputs, mut previous) = (Vec::new(), (PathBuf::new(), Arc::new(given.clone())));
    for file in files_of(path, own, &mut folder.nested_fault)? {
        let below = file.parent().unwrap_or(path).strip_prefix(path)?;
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let mut names = file.strip_prefix(path)?.ancestors().filter(|it| *it != "");
        if pattern.is_some_and(|pattern| !names.any(|it| pattern.matches_path_with(it, options))) {
            continue;
        }
        let is_nested = !below.as_os_str().is_empty() && pattern.is_none();
        let mut list = || -> Result<InputFile> {
            if below != previous.0 {
                previous = (below.to_owned(), Arc::new(given.below(below, &file)?));
            }
            let (folder, folders) =
                (pattern.is_none().then(|| folder.canonical.clone()), previous.1.clone());
            Ok(InputFile { folder, is_nested, folders, ..at_path(&file, format)? })
        };
        match list() {
            // It has been moved or deleted since the folder was listed.
            Err(_) if !is_url(&file) && file.symlink_metadata().is_err() => {}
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
    let info = file_system::info(path).map_err(|error| unreadable(&name, error))?;
    let format = format.or_else(|| format_of(path));
    if info.kind != FileKind::File || path == Path::new("/dev/stdin") {
        return Ok(InputFile::new(&name, InputKind::Pipe(path.to_owned()), format));
    }
    let kind = InputKind::File {
        canonical: file_system::canonical(path).map_err(|error| unreadable(&name, error))?,
        bytes: info.bytes,
        identity: info.identity,
        signature: StatSignature::of(&info),
        listed: Instant::now(),
    };
    Ok(InputFile::new(&name, kind, format))
}
