//! Chooses the old files that the retention policy no longer needs.

use std::collections::BTreeSet;

use weir_timeline::{
    Action, CleanPlan, CleanPolicy, Instant, InstantTime, MetaClient, OldFile, Retention, State,
    partition_of,
};

use super::{PLAN_FILES_MAX, PlannedFiles};

/// The files to delete, and the earliest commit that stays readable. With Iceberg metadata, the files
/// of the latest snapshot and of all later states stay too.
pub(crate) fn outdated<'a>(
    meta_client: &'a MetaClient,
    retention: Retention,
    busy: &PlannedFiles,
) -> (Vec<&'a OldFile>, Option<Instant>) {
    let (view, retained) = (meta_client.view(), earliest_retained(meta_client, retention));
    let savepoints: Vec<_> = meta_client.timeline().savepoints().collect();
    // A compaction that was still pending at a savepoint had not replaced its inputs yet, so the
    // savepoint needs them.
    let is_saved = |old: &OldFile| {
        savepoints.iter().any(|it| *it != old.by && (old.file.instant..old.at).contains(it))
    };
    // A write that is under way may be reading the files that were live when it began.
    let reads_files =
        |it: &&Instant| matches!(it.action, Action::DeltaCommit | Action::ReplaceCommit);
    let oldest_write = meta_client.timeline().pending().find(reads_files);
    let is_read = |old: &OldFile| oldest_write.is_some_and(|write| write.time < old.at);
    let mut files = Vec::new();
    for (partition, id, old_files) in view.old_files() {
        let is_outdated = |old: &OldFile, kept_from: Option<InstantTime>| match retention.policy() {
            CleanPolicy::FileVersions => kept_from.is_none_or(|kept| old.by < kept),
            _ => retained.is_some_and(|retained| old.by < retained.time),
        };
        // Each old slice was replaced by a different instant, so those instants count the versions.
        // A replaced group keeps no version.
        let versions = view.slice(partition, id).map_or(0, |_| retention.file_versions() - 1);
        let ends: BTreeSet<_> = old_files.iter().map(|old| old.by).collect();
        let kept_from = ends.into_iter().rev().take(versions).next_back();
        let needless = old_files.iter().filter(|old| {
            is_outdated(old, kept_from)
                && !is_saved(old)
                && !is_read(old)
                && !busy.contains(&old.file.path)
        });
        files.extend(needless);
    }
    if files.is_empty() || !meta_client.sync_settings().has_iceberg() {
        return (files, retained);
    }
    superseded_by(view.base_state().map(|state| state.as_of), (files, retained))
}

/// Keeps only the files that were superseded up to `time`. The plan then claims no earliest commit if
/// it leaves any out, since Hudi's cleaner would not look for them again.
pub(crate) fn superseded_by(
    time: Option<InstantTime>,
    (mut files, retained): (Vec<&OldFile>, Option<Instant>),
) -> (Vec<&OldFile>, Option<Instant>) {
    let count = files.len();
    files.retain(|old| Some(old.superseded()) <= time);
    let is_all = files.len() == count;
    (files, retained.filter(|_| is_all))
}

fn earliest_retained(meta_client: &MetaClient, retention: Retention) -> Option<Instant> {
    let timeline = meta_client.timeline();
    let version = meta_client.version();
    let at =
        |time| Instant { time, action: Action::Commit, state: State::Completed(time), version };
    let retained = match retention.policy() {
        CleanPolicy::Commits => {
            let by_count = *timeline.commits().nth_back(retention.commits() - 1)?;
            let cutoff = meta_client.time_before(retention.min_age());
            let is_young = !retention.min_age().is_zero() && by_count.completed() > Some(cutoff);
            if is_young { at(cutoff.min(by_count.time)) } else { by_count }
        }
        CleanPolicy::Hours => {
            let (newest, cutoff) =
                (*timeline.commits().next_back()?, meta_client.time_before(retention.age()));
            if newest.time < cutoff && newest.completed() < Some(cutoff) {
                newest
            } else {
                at(cutoff.min(newest.time))
            }
        }
        CleanPolicy::FileVersions => return None,
    };
    // Judge a compaction by its completion time, since readers that began before then still use its
    // inputs.
    let old_files = meta_client.view().all_old_files();
    let young = old_files.filter(|old| Some(old.at) > retained.completed()).map(|old| old.by);
    let writes = timeline.pending().filter(|it| it.action.is_commit()).map(|it| it.time);
    let earliest = young.chain(writes).min().filter(|time| *time < retained.time);
    Some(earliest.map_or(retained, at))
}

/// The plan to delete `files`, or as many as one plan takes.
pub(crate) fn plan(
    meta_client: &MetaClient,
    files: &[&OldFile],
    retained: Option<Instant>,
) -> CleanPlan {
    let mut plan = CleanPlan {
        policy: meta_client.retention().policy(),
        earliest_retained: retained.filter(|_| files.len() <= PLAN_FILES_MAX),
        last_commit: meta_client.timeline().commits().next_back().map(|commit| commit.time),
        savepoints: meta_client.timeline().savepoints().collect(),
        ..CleanPlan::default()
    };
    for OldFile { file, .. } in files.iter().take(PLAN_FILES_MAX) {
        let partition = partition_of(&file.path).to_owned();
        plan.files.entry(partition).or_default().push(file.name().to_owned());
    }
    plan
}
