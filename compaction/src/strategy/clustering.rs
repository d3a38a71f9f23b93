//! Chooses the small files of an append-only table that are merged.

use std::collections::BTreeMap;

use weir_timeline::{Action, FileSystemView, MetaClient, Slice};

use super::{PLAN_FILES_MAX, PlannedFiles};
use crate::Clustering;

/// Files whose row counts are within this factor form a tier, and a merge takes at least this many
/// files. So each merge moves its rows up one tier. Tiers go by rows rather than bytes, since a
/// tiny file is mostly footer.
const TIER_FACTOR: usize = 4;

pub(crate) fn is_due(meta_client: &MetaClient, settings: &Clustering) -> bool {
    let requested =
        meta_client.timeline().pending().rfind(|instant| instant.action == Action::Clustering);
    meta_client.view().writes_since_service(requested.map(|plan| plan.time))
        >= settings.delta_commits
}

/// Returns groups of small files, each of which is merged into one file with its oldest rows first.
/// With `is_tiered`, a group has only files of one tier.
pub(crate) fn groups<'a>(
    view: &'a FileSystemView,
    busy: &PlannedFiles,
    settings: &Clustering,
    is_tiered: bool,
) -> Vec<Vec<Slice<'a>>> {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for slice @ (partition, _, files) in view.slices() {
        if let Some(base) = &files.base
            && files.logs.is_empty()
            && base.size < settings.small_bytes
            && !busy.contains(&base.path)
        {
            let tier = is_tiered.then(|| base.rows.max(1).ilog(TIER_FACTOR as u64));
            alike.entry((partition, tier)).or_default().push((base.instant, slice));
        }
    }
    let mut groups = Vec::new();
    for mut files in alike.into_values() {
        files.sort_by_key(|(instant, _)| *instant);
        let mut group = Vec::new();
        let mut end = |group: Vec<Slice<'a>>, bytes| {
            let is_worth_it =
                !is_tiered || group.len() >= TIER_FACTOR || bytes >= settings.small_bytes;
            groups.extend((group.len() > 1 && is_worth_it).then_some(group));
        };
        let mut bytes = 0;
        for (_, slice) in files {
            if bytes + slice.2.bytes() > settings.target_bytes || group.len() == PLAN_FILES_MAX {
                end(std::mem::take(&mut group), std::mem::take(&mut bytes));
            }
            bytes += slice.2.bytes();
            group.push(slice);
        }
        end(group, bytes);
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
    groups
}

/// How many of `groups` one plan takes.
pub(crate) fn plan_length(groups: &[Vec<Slice<'_>>], settings: &Clustering) -> usize {
    let counts = groups.iter().map(Vec::len);
    super::plan_length(counts).min(settings.groups_max)
}
