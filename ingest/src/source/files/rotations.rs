//! Guards against losing rows when a log is named as an input without its rotated files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::source::files::file_name::split_rotation;
use crate::source::files::folder;
use crate::source::files::identify::Identity;
use crate::source::files::input::InputFile;
use crate::source::files::loaded::LoadedFiles;
use crate::source::files::position::{LoadedPart, Position};
use crate::source::files::signature::StatSignature;
use crate::stream::content::content_of;
use crate::stream::file_system;

/// Fails if a log was rotated with rows that are not loaded. If all its rows were loaded before the
/// rotation, the file now under its name is marked as new, and not as changed.
pub(crate) async fn check(
    inputs: &[InputFile],
    identities: &mut [Identity],
    loaded: &LoadedFiles,
) -> Result<()> {
    let named: HashSet<_> = inputs.iter().map(InputFile::path).collect();
    let mut logs: Vec<_> = (inputs.iter().zip(identities))
        .filter(|(input, identity)| match identity {
            _ if input.folder.is_some() => false,
            Identity::Loaded { part, .. } => part.position.rows == 0,
            Identity::New | Identity::Changed => true,
            Identity::Copy(_) => false,
        })
        .filter_map(|(input, identity)| Some((input.position_key()?, input, identity)))
        .collect();
    let positions = loaded.positions(logs.iter().map(|(key, ..)| key.as_str())).await?;
    for (key, log, identity) in &mut logs {
        let Some(position) = positions.get(key) else { continue };
        let mut siblings = siblings_of(log.path());
        siblings.retain(|path| !named.contains(&**path));
        if is_rotated_whole(log, position, &siblings)? && matches!(identity, Identity::Changed) {
            **identity = Identity::New;
        }
    }
    Ok(())
}

/// Lists the files beside `log` whose names start with its stem, with rotations oldest first.
fn siblings_of(log: &Path) -> Vec<PathBuf> {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let own = name(log);
    let stem = own.split('.').next().unwrap_or_default();
    let entries = log.parent().and_then(|folder| file_system::children(folder).ok());
    let paths = entries.into_iter().flatten();
    let is_alike = |path: &PathBuf| {
        name(path).strip_prefix(stem).is_some_and(|rest| rest.starts_with(['.', '-', '_']))
    };
    let mut siblings: Vec<_> = paths.filter(is_alike).collect();
    folder::sort(&mut siblings);
    siblings
}

/// Returns whether one of the `siblings` is a rotation of the log with exactly its loaded rows.
/// Fails if a rotation has rows that are not loaded.
fn is_rotated_whole(log: &InputFile, position: &Position, siblings: &[PathBuf]) -> Result<bool> {
    let mut is_found = false;
    for path in siblings {
        let name = path.file_name().and_then(|name| name.to_str());
        let is_rotation = (name.and_then(split_rotation))
            .is_some_and(|(base, _)| Some(base.as_ref()) == log.path().file_name());
        let signature =
            file_system::info(path).map(|it| StatSignature::of(&it)).unwrap_or_default();
        // A name such as `app-20310304.jsonl` may be a rotation. Other similar names are unrelated
        // files.
        let has_date =
            name.is_some_and(|name| name.bytes().filter(u8::is_ascii_digit).count() >= 8);
        if !(is_rotation || has_date || signature.are_shared_with(position.signature)) {
            continue;
        }
        let part = LoadedPart::find(path, position).ok().flatten().filter(|_| position.rows > 0);
        let is_later = || {
            // A position without rows cannot be matched by content, so modification times decide.
            (is_found
                || position.rows == 0 && signature.is_later_than(position.signature) == Some(true))
                && content_of(path).and_then(|mut it| it.peek(0)).is_ok_and(|byte| byte.is_some())
        };
        let rows = match part {
            Some(part) if part.next_byte.is_some() => "last rows",
            Some(_) => {
                is_found |= is_rotation;
                continue;
            }
            None if is_rotation && is_later() => "rows",
            None => continue,
        };
        bail!(
            "{} was rotated to {}, whose {rows} are not loaded yet. Name the log and all its \
             rotations as inputs, or their folder.",
            log.name,
            path.display()
        );
    }
    Ok(is_found)
}
