//! Detects commits to which another engine has given an instant time in the past.
//!
//! Spark's `ALTER TABLE` takes its instant time from the JVM's time zone rather than the table's.
//! West of UTC that time is hours in the past, so an earlier commit's schema counts as the newest,
//! and the new column vanishes. If the time falls among the archived commits, Hudi's readers also
//! stop seeing those.

use std::collections::BTreeSet;

use serde::Deserialize;
use weir_storage::{Result, Storage, fail};

use crate::{CommitMetadata, FileSystemView, Instant, InstantTime, Timeline, commit_file};

/// Fails if a commit is misdated. Skips the commits in `checked`, and returns those that the next
/// call can skip.
pub(crate) async fn check(
    storage: &Storage,
    (timeline, view): (&Timeline, &FileSystemView),
    checked: &BTreeSet<InstantTime>,
) -> Result<BTreeSet<InstantTime>> {
    let commits = || {
        let instants = timeline.all_files().map(|(instant, _)| instant);
        instants.filter(|it| it.action.is_commit() && it.completed().is_some())
    };
    let unchecked = commits().filter(|commit| !checked.contains(&commit.time));
    let (hidden, active): (Vec<_>, Vec<_>) =
        unchecked.partition(|commit| Some(commit.time) <= view.archived_through());
    if let Some(commit) = first_unarchived(storage, &hidden).await? {
        return refuse(storage, commit, &lost_columns(storage, commit, view).await?);
    }
    for commit in active.into_iter().filter(|commit| view.alters_schema(commit.time)) {
        let lost = lost_columns(storage, commit, view).await?;
        // Another engine may drop a column on purpose. weir never does, so fail only if the next
        // commit is weir's.
        let later = timeline.commits().filter(|it| it.completed() > commit.completed());
        if let Some(next) = later.min_by_key(|it| it.completed()).filter(|_| !lost.is_empty())
            && read(storage, next).await?.note("a commit")?.is_some()
        {
            return refuse(storage, commit, &lost);
        }
    }
    Ok(commits().map(|commit| commit.time).collect())
}

/// The first of `commits` that lies among the archived ones, and that the history does not have.
async fn first_unarchived<'a>(
    storage: &Storage,
    commits: &[&'a Instant],
) -> Result<Option<&'a Instant>> {
    let (Some(first), Some(last)) = (commits.first(), commits.last()) else { return Ok(None) };
    let (history, mut archived) = (first.version.history(storage).await?, BTreeSet::new());
    for file in history.files_between(first.time.previous(), Some(last.time)).await? {
        let mut note = |instant: Instant, _: &[u8]| {
            archived.insert(instant.time);
            Ok(())
        };
        // An archiver has merged the file in the meantime, and it runs this check itself.
        if !history.visit(&file, &mut note).await? {
            return Ok(None);
        }
    }
    let newest = history.newest().await?;
    let is_lost = |it: &&Instant| Some(it.time) <= newest && !archived.contains(&it.time);
    Ok(commits.iter().copied().find(is_lost))
}

/// A commit that has been archived meanwhile reads as empty.
async fn read(storage: &Storage, commit: &Instant) -> Result<CommitMetadata> {
    let path = commit.path(commit.state);
    match storage.get(&path).await? {
        Some(content) => commit_file::decode(&storage.absolute(&path), &content),
        None => Ok(CommitMetadata::default()),
    }
}

/// The columns of a commit's schema that the table lacks.
async fn lost_columns(
    storage: &Storage,
    commit: &Instant,
    view: &FileSystemView,
) -> Result<Vec<String>> {
    let (mut columns, kept) = (names(read(storage, commit).await?.schema()), names(view.schema()));
    columns.retain(|name| !kept.contains(name) && !name.starts_with("_hoodie_"));
    Ok(columns)
}

fn names(avro_schema: Option<&str>) -> Vec<String> {
    #[derive(Deserialize)]
    struct Record {
        fields: Vec<Field>,
    }
    #[derive(Deserialize)]
    struct Field {
        name: String,
    }
    let record = avro_schema.and_then(|json| serde_json::from_str::<Record>(json).ok());
    record.into_iter().flat_map(|record| record.fields).map(|field| field.name).collect()
}

fn refuse<T>(storage: &Storage, commit: &Instant, columns: &[String]) -> Result<T> {
    let loss = match columns {
        [] => "its changes".to_owned(),
        _ => format!("the column(s) `{}` that it adds", columns.join("`, `")),
    };
    fail!(
        Unsupported,
        "another engine has dated commit {} before commits that came earlier, so the table lacks \
         {loss}. Spark's ALTER TABLE does that in a JVM whose time zone is behind UTC. Delete the \
         files {}*, and make the change again in a JVM that has -Duser.timezone=UTC",
        commit.time,
        storage.absolute(&format!("{}/{}", commit.version.layout().folder(), commit.time))
    )
}
