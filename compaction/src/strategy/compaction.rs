//! Decides when a MOR table is compacted, and which of its file groups.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use weir_table::options::Trigger;
use weir_timeline::{
    Action, DataFileName, FileId, FileSlice, FileSystemView, InstantTime, MetaClient, partition_of,
};

use super::PlannedFiles;
use crate::Compaction;

const LARGE_LOAD_ROWS: u64 = 100_000;

/// Without `compaction.delta_commits`, a compaction is due after this many commits.
const DEFAULT_COMMITS: u64 = 5;
/// It is then spaced from the last one by a second for each so many bytes that it reads and writes.
/// That is several times as long as it takes, so a job with a backlog spends its time on intake.
const SPACING_BYTES: u64 = 10 << 20;
/// Readers open every log, so the spacing ends after this many commits.
const SPACED_COMMITS_MAX: u64 = 50;

/// Whether the table's logs get compacted: they have been, or they will be when that is due.
pub(crate) fn is_expected(meta_client: &MetaClient, settings: &Compaction) -> bool {
    meta_client.view().last_service().is_some()
        || meta_client.timeline().pending().any(|instant| instant.action == Action::Compaction)
        || settings.is_planned && due_in(meta_client, settings) != Some(Duration::ZERO)
}

/// The time until a compaction is due if nothing more is committed, or `None` if it then never
/// becomes due.
pub(crate) fn due_in(meta_client: &MetaClient, settings: &Compaction) -> Option<Duration> {
    let view = meta_client.view();
    let log_bytes = Some(view.totals().log_bytes).filter(|bytes| *bytes > 0)?;
    if log_bytes > settings.backlog_bytes {
        return Some(Duration::ZERO);
    }
    let unpublished_for = unpublished_for(meta_client);
    if unpublished_for == Some(Duration::MAX)
        || looks_empty_in_catalog(meta_client)
        || meta_client.has_mixed_base_files()
    {
        return Some(Duration::ZERO);
    }
    let requested =
        meta_client.timeline().pending().rfind(|instant| instant.action == Action::Compaction);
    let requested = requested.filter(|_| settings.trigger == Trigger::CommitsAfterRequest);
    let commits = view.writes_since_service(requested.map(|plan| plan.time));
    let since = view.last_service().or(view.first_commit())?;
    let waited = meta_client.age(since).max(unpublished_for.unwrap_or_default());
    let time_left = settings.delta_time.saturating_sub(waited);
    let for_commits = match settings.delta_commits {
        Some(wanted) => (commits >= wanted).then_some(Duration::ZERO),
        None if commits < DEFAULT_COMMITS => None,
        // The compaction should be well under way before the backlog stops intake.
        None if commits >= SPACED_COMMITS_MAX || log_bytes > settings.backlog_bytes / 4 => {
            Some(Duration::ZERO)
        }
        None => Some(spacing(view).min(settings.delta_time).saturating_sub(meta_client.age(since))),
    };
    match settings.trigger {
        Trigger::Commits | Trigger::CommitsAfterRequest => for_commits,
        Trigger::Time => Some(time_left),
        Trigger::CommitsAndTime => for_commits.map(|wait| wait.max(time_left)),
        Trigger::CommitsOrTime => Some(for_commits.map_or(time_left, |wait| wait.min(time_left))),
    }
}

fn spacing(view: &FileSystemView) -> Duration {
    let slices = view.slices().map(|(_, _, slice)| slice).filter(|slice| !slice.logs.is_empty());
    Duration::from_secs(slices.map(io_of).sum::<u64>() / SPACING_BYTES)
}

/// Whether the table is in a catalog, and readers of base files find no row until its first compaction.
fn looks_empty_in_catalog(meta_client: &MetaClient) -> bool {
    let view = meta_client.view();
    let mut bases = view.slices().filter_map(|(_, _, slice)| slice.base.as_ref());
    meta_client.guards_base_files()
        && view.last_service().is_none()
        && bases.all(|base| base.rows == 0)
}

/// How long a commit has waited for a compaction that lets Iceberg's readers see it. The wait is endless
/// if they see nothing yet.
fn unpublished_for(meta_client: &MetaClient) -> Option<Duration> {
    match meta_client.sync_settings().has_iceberg().then(|| meta_client.view().base_state())? {
        Some(state) => Some(meta_client.age(state.lacks_from?)),
        None => Some(Duration::MAX),
    }
}

/// The most that the next round of plans may read and write. Iceberg's readers see only a compaction
/// that covers every group, so there is no limit once they have waited for the trigger's time. Nor is
/// there one while a catalog's readers could otherwise see a moved key twice.
pub(crate) fn io_bytes_max(meta_client: &MetaClient, settings: &Compaction) -> u64 {
    let is_timed = unpublished_for(meta_client) >= Some(settings.delta_time);
    if is_timed || meta_client.has_unmerged_moves() { u64::MAX } else { settings.target_io_bytes }
}

/// Whether a run that has changed `rows` should end with a compaction. It does if those rows, or the
/// rows in logs, are many and a large part of the table.
pub(crate) fn ends_large_load(view: &FileSystemView, settings: &Compaction, rows: u64) -> bool {
    let slices = || view.slices().map(|(_, _, slice)| slice);
    let in_logs: u64 = slices().flat_map(|slice| &slice.logs).map(|log| log.rows).sum();
    let in_base_files: u64 = slices().filter_map(|slice| Some(slice.base.as_ref()?.rows)).sum();
    settings.trigger == Trigger::CommitsOrTime
        && rows.max(in_logs) >= LARGE_LOAD_ROWS.max(in_base_files / 10)
}

/// A file group with the files that a plan would compact.
pub(crate) type Planned<'a> = (&'a str, &'a FileId, FileSlice);

/// Chooses the groups with the most log bytes until `io_bytes` is used up. The last group may
/// exceed it. With a `reserved` time, only the files that were completed before that time are
/// included.
pub(crate) fn slices<'a>(
    view: &'a FileSystemView,
    busy: &PlannedFiles,
    io_bytes: u64,
    reserved: Option<InstantTime>,
) -> Vec<Planned<'a>> {
    // Hudi's readers throw if a group is in two pending plans, whichever files those name.
    let group_of = |path| Some((partition_of(path), DataFileName::parse(path)?.file_id));
    let busy: HashSet<_> = busy.iter().map(String::as_str).filter_map(group_of).collect();
    let is_before = |completed| reserved.is_none_or(|time| completed < time);
    let planned = |(partition, id, slice): (&'a str, &'a FileId, &'a FileSlice)| {
        let logs: Vec<_> =
            slice.logs.iter().filter(|it| is_before(it.completed)).cloned().collect();
        let has_work = !logs.is_empty()
            && slice.base.as_ref().is_none_or(|base| is_before(base.completed))
            && !busy.contains(&(partition, id.clone()));
        has_work.then(|| (partition, id, FileSlice { logs, base: slice.base.clone(), ..*slice }))
    };
    let mut slices: Vec<_> = view.slices().filter_map(planned).collect();
    slices.sort_by_cached_key(|(_, _, slice)| Reverse(slice.log_bytes()));
    let mut spent = 0;
    slices.retain(|slice| {
        let has_room = spent < io_bytes;
        spent += io_of(&slice.2);
        has_room
    });
    slices
}

/// Whether a plan at the `reserved` time must leave out a group that has earlier logs, because the
/// group's base file was completed later.
pub(crate) fn leaves_a_group_out(view: &FileSystemView, reserved: InstantTime) -> bool {
    view.slices().any(|(_, _, slice)| {
        slice.base.as_ref().is_some_and(|base| base.completed >= reserved)
            && slice.logs.iter().any(|log| log.completed < reserved)
    })
}

/// The bytes that compacting the slice reads, plus an estimate of those it writes.
pub(crate) fn io_of(slice: &FileSlice) -> u64 {
    slice.bytes() + slice.base.as_ref().map_or(slice.bytes(), |base| base.size)
}

/// How many of `slices` one plan takes.
pub(crate) fn plan_length(slices: &[Planned<'_>]) -> usize {
    super::plan_length(slices.iter().map(|(_, _, slice)| slice.files().count()))
}
