//! Reads the columns that an alteration touches, before anything is written. It finds the values
//! that would be lost, the rows that would merge, and the groups that must be replaced.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use arrow::array::{ArrayRef, AsArray, BinaryBuilder, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Field, UInt32Type};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use weir_storage::{Result, fail};
use weir_table::{
    AlterPlan, Extent, GROUP, KEY, KIND, Kind, Layout, PAYLOAD, Reduce, RowCounts, RowMapping,
    Scratch, Targets, sort_run,
};
use weir_timeline::MetaClient;

use super::progress::AlterProgress;
use super::source::{Group, GroupReader, Halt, Tally};
use super::{Alterer, Checked};
use crate::workers;

/// Ends the partition in a sort key. It never occurs in UTF-8.
const SEPARATOR: u8 = 0xFF;

impl Alterer {
    pub(super) async fn check(
        &self,
        plan: Arc<AlterPlan>,
        client: &MetaClient,
        halt: &Halt,
    ) -> Result<Checked> {
        let view = client.view();
        let (mut groups, mut counts) = (Group::all(view), RowCounts::default());
        match plan.extent {
            Extent::NoGroup => groups.clear(),
            Extent::Truncation | Extent::OldPartitions(_) => {
                if let Extent::OldPartitions(age) = plan.extent {
                    let folders: Vec<_> = view.partitions().map(String::as_str).collect();
                    let time =
                        self.owner.context.clock.now().checked_sub(age).unwrap_or(UNIX_EPOCH);
                    let old = plan.before.partitions_before(&folders, time)?;
                    groups.retain(|group| old.contains(&*group.partition));
                }
                counts.removed =
                    groups.iter().flat_map(|it| it.slice.files()).map(|it| it.rows).sum();
            }
            Extent::ChangedGroups | Extent::AllGroups => {
                let scratch =
                    Scratch::new(self.settings.disk.clone(), self.settings.memory_bytes / 3);
                let mapping = RowMapping::for_checking(&plan)?;
                let source = GroupReader::new(
                    self.storage().clone(),
                    &plan,
                    mapping,
                    scratch.clone(),
                    halt,
                )?;
                let of_groups = self.count_rows(&source, groups.clone()).await?;
                if plan.may_merge_rows {
                    let check = check_keys(
                        plan.clone(),
                        source,
                        groups.clone(),
                        scratch,
                        self.show.clone(),
                    );
                    workers::run_all([check].into_iter(), 1, self.settings.runtime.clone()).await?;
                }
                of_groups.iter().for_each(|(of_group, _)| counts += *of_group);
                // A new group's base file may have a key whose old row is in another base file. The
                // logs must then all be merged in the same commit.
                let merges_logs = client.has_unmerged_moves()
                    && of_groups.iter().any(|(_, is_changed)| *is_changed);
                let mut is_changed = of_groups.into_iter().map(|(_, is_changed)| is_changed);
                groups.retain(|group| {
                    is_changed.next() == Some(true)
                        || plan.extent == Extent::AllGroups
                        || merges_logs && !group.slice.logs.is_empty()
                });
            }
        }
        Ok(Checked { plan, groups, counts })
    }

    /// Returns what happens to the rows of each group, and whether it must be replaced.
    async fn count_rows(
        &self,
        source: &GroupReader,
        groups: Vec<Group>,
    ) -> Result<Vec<(RowCounts, bool)>> {
        (self.show)(AlterProgress::CheckingRows(Group::total_bytes(&groups)));
        let (source, show) = (source.clone(), self.show.clone());
        let count = move |group: Group| {
            let (tally, bytes) = (Arc::default(), group.slice.bytes());
            let (mut rows, source, show) =
                (source.read(group.clone(), &tally), source.clone(), show.clone());
            async move {
                while rows.try_next().await?.is_some() {}
                let counts = tally.lock().counts;
                let is_changed =
                    counts.has_changes() || source.has_old_versions(group.slice).await?;
                show(AlterProgress::Checked(bytes));
                Ok((counts, is_changed))
            }
        };
        let (tasks, lent) = (self.settings.compaction.tasks, self.settings.runtime.clone());
        workers::run_all(groups.into_iter().map(count), tasks, lent).await
    }
}

/// Fails if two rows get the same key. All keys are sorted together, since rows may change their
/// partition.
async fn check_keys(
    plan: Arc<AlterPlan>,
    source: GroupReader,
    groups: Vec<Group>,
    scratch: Scratch,
    show: super::ShowProgress,
) -> Result<()> {
    show(AlterProgress::CheckingKeys(Group::total_bytes(&groups)));
    let layout = Layout::new([Arc::new(Field::new("old_key", DataType::Utf8, true))], &[]);
    let (tally, is_global) = (Arc::<Mutex<Tally>>::default(), plan.after.config.is_global);
    let rows = stream::iter(groups).flat_map({
        let tally = tally.clone();
        move |group| {
            show(AlterProgress::Checked(group.slice.bytes()));
            source.read(group, &tally)
        }
    });
    let keys = rows.map({
        let layout = layout.clone();
        move |rows| sort_keys(&Kind::upserts(&rows?)?, &tally.lock().targets, is_global, &layout)
    });
    let mut sorted = sort_run(keys.boxed(), &scratch, &layout, Reduce::Nothing);
    let (mut previous, mut previous_old) = (Vec::new(), String::new());
    while let Some(batch) = sorted.try_next().await? {
        let (keys, olds) =
            (batch.column(KEY).as_binary::<i32>(), batch.column(PAYLOAD).as_string::<i32>());
        for (key, old) in keys.iter().flatten().zip(olds.iter().map(Option::unwrap_or_default)) {
            if key == previous {
                return refuse(&plan, key, [&previous_old, old]);
            }
            key.clone_into(&mut previous);
            old.clone_into(&mut previous_old);
        }
    }
    Ok(())
}

/// Each row's new key, after its partition unless keys are global. The payload is its old key.
fn sort_keys(
    rows: &RecordBatch,
    targets: &Targets,
    is_global: bool,
    layout: &Layout,
) -> Result<RecordBatch> {
    let (mut keys, mut bytes) = (BinaryBuilder::new(), Vec::new());
    let groups = rows.column(GROUP).as_primitive::<UInt32Type>().values();
    for (group, key) in groups.iter().zip(rows.column(KEY).as_binary::<i32>().iter().flatten()) {
        bytes.clear();
        bytes.extend(if is_global { "" } else { &targets.get(*group).0 }.as_bytes());
        bytes.push(SEPARATOR);
        bytes.extend(key);
        keys.append_value(&bytes);
    }
    let groups: ArrayRef = Arc::new(UInt32Array::from_value(0, rows.num_rows()));
    let own = [groups, Arc::new(keys.finish()), rows.column(KIND).clone()];
    layout.batch(own, rows.columns().last().cloned())
}

fn refuse(plan: &AlterPlan, sort_key: &[u8], [first, second]: [&str; 2]) -> Result<()> {
    let mut parts = sort_key.splitn(2, |byte| *byte == SEPARATOR).map(String::from_utf8_lossy);
    let (partition, key) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let place =
        if partition.is_empty() { String::new() } else { format!(" in partition `{partition}`") };
    let rows = match plan.before.config.is_keyed() {
        true => format!("the rows with the keys `{first}` and `{second}`"),
        false => "two rows".to_owned(),
    };
    fail!(
        InvalidInput,
        "{rows} would both have the key `{key}`{place}, and one would be lost. Choose a key that \
         tells them apart, or remove one of them first"
    )
}
