//! The checks before each commit, which find what another engine has written in the meantime.

use std::collections::HashSet;

use weir_storage::{Result, Storage, Term, fail};
use weir_table::{
    Access, TableConfig, TableSchema, check_features, first_incompatible, stored_schema,
};
use weir_timeline::{
    Committer, DataFileName, FileSystemView, LiveFile, MetaClient, PreparedCommit,
};

use crate::config::WriteConfig;
use crate::report::Report;

/// Fails unless the table still has the configuration that the sink opened, and the schema `ours`
/// can hold all its columns.
pub(super) fn check_table(
    config: &WriteConfig,
    ours: &TableSchema,
    storage: &Storage,
    committer: &Committer,
) -> Result<()> {
    let (properties, view) = (committer.properties(), committer.view());
    check_features(storage, properties, view, Access::Write)?;
    let schema = stored_schema(storage, properties, view)?;
    if schema.is_some_and(|it| {
        first_incompatible(ours.arrow().fields(), it.arrow().fields(), true).is_some()
    }) {
        fail!(
            Conflict,
            "another writer has changed the schema of {}. Run again to use the new schema",
            storage.location()
        );
    }
    let stored = TableConfig::for_writing(
        properties,
        config.schema.arrow(),
        view.buckets().or(config.table.buckets),
        &config.table.hashed,
    )?;
    // The format of record keys was inferred from stored keys, so the properties cannot confirm it.
    if (TableConfig { is_key_named: config.table.is_key_named, ..stored.clone() }) != config.table {
        fail!(
            Conflict,
            "another writer has made {} a different table ({stored}). Run again",
            storage.location()
        );
    }
    Ok(())
}

/// Fails if an overwrite could store a key whose old row is still in the base file of another partition.
pub(super) fn check_overwrite(config: &WriteConfig, client: &MetaClient) -> Result<()> {
    if config.overwrites() && !config.ignores_stored_keys() && client.has_unmerged_moves() {
        fail!(
            Conflict,
            [
                "the table's logs have deletes or moves, so after this overwrite the catalog's readers \
                 could see a key twice. First run ",
                Term::ScheduleCompaction
            ]
        );
    }
    Ok(())
}

/// Fails if a file group has changed since the commit's files were written on top of it.
pub(super) fn check_files(
    config: &WriteConfig,
    view: &FileSystemView,
    commit: &PreparedCommit,
) -> Result<()> {
    if !config.table.is_keyed() || commit.metadata.is_overwrite() {
        return Ok(());
    }
    let mut begun = HashSet::new();
    for file in commit.metadata.files() {
        let Some(name) = DataFileName::parse(&file.path) else { continue };
        let (partition, id) = (&file.partition_path, name.file_id.clone());
        let live = match config.table.buckets {
            Some(_) => id.bucket().and_then(|bucket| view.bucket(partition, bucket)),
            None => view.slice(partition, &id).map(|slice| (&id, slice)),
        };
        let holds = match (live, name.log_version, &file.prev_base_file) {
            (None, None, None) => begun.insert(name.file_id),
            (None, Some(_), _) => begun.contains(&name.file_id),
            (Some((id, _)), Some(_), _) => *id == name.file_id,
            (Some((id, slice)), None, previous) => {
                let base = slice.base.as_ref().zip(previous.as_ref());
                // In a MOR table the new base file includes all earlier writes, so a compaction in
                // between does no harm. A deferred compaction also has those earlier writes that
                // were completed after this one began.
                let is_compacted =
                    |it: &LiveFile| it.instant < commit.instant && it.completed > slice.base_as_of;
                base.is_some_and(|(base, previous)| base.path.ends_with(previous))
                    || !config.table.rewrites()
                        && *id == name.file_id
                        && (slice.base_as_of < commit.instant
                            || slice.base.iter().any(is_compacted))
            }
            _ => false,
        };
        if !holds {
            fail!(
                Conflict,
                "another writer has changed the file group of {} since instant {} began, which \
                 cannot be committed. Let one engine write at a time, and run again",
                file.path,
                commit.instant
            );
        }
    }
    Ok(())
}

/// Fails if the table has had more than the `known` writes, because the state index lacks their
/// keys.
pub(super) fn check_writes(known: u64, storage: &Storage, view: &FileSystemView) -> Result<()> {
    if view.totals().writes != known {
        fail!(
            Conflict,
            "another writer has committed to {} during this run. Run again, which adds its keys to the index",
            storage.location()
        );
    }
    Ok(())
}

/// Fails if an overwrite would leave a global key's row in a partition that it does not replace.
pub(super) fn check_replaced(config: &WriteConfig, reports: &[Report]) -> Result<()> {
    let mut needed = reports.iter().flat_map(|report| &report.must_replace).peekable();
    if needed.peek().is_none() || config.ignores_stored_keys() {
        return Ok(());
    }
    let replaced: HashSet<_> =
        reports.iter().flat_map(|it| &it.files).map(|it| &it.partition_path).collect();
    if let Some((partition, key)) = needed.find(|(partition, _)| !replaced.contains(partition)) {
        fail!(
            Conflict,
            "the key {key:?} has a row or a kept delete in partition `{partition}`, which this overwrite \
             does not replace. Delete the key first, without an ordering value, or upsert"
        );
    }
    Ok(())
}
