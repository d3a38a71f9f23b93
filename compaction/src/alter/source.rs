//! Reads file groups as the altered table has them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use weir_storage::{Error, Result, Storage, fail};
use weir_table::{
    AlterPlan, Layout, Merge, Placement, RowCounts, RowMapping, Run, Scratch, Shuffle, SliceReader,
    Targets,
};
use weir_timeline::{FileId, FileSlice, FileSystemView};

/// A stored file group.
#[derive(Clone)]
pub(super) struct Group {
    pub(super) partition: Arc<str>,
    pub(super) id: FileId,
    pub(super) slice: FileSlice,
}

impl Group {
    /// All groups of a table. Those of one partition are adjacent.
    pub(super) fn all(view: &FileSystemView) -> Vec<Self> {
        let group = |(partition, id, slice): weir_timeline::Slice<'_>| Self {
            partition: partition.into(),
            id: id.clone(),
            slice: slice.clone(),
        };
        view.slices().map(group).collect()
    }

    pub(super) fn total_bytes(groups: &[Self]) -> u64 {
        groups.iter().map(|group| group.slice.bytes()).sum()
    }
}

/// What is learnt while groups are read.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) counts: RowCounts,
    /// The new groups, by the numbers that the rows have. Rows that are not shuffled have none.
    pub(super) targets: Targets,
}

/// Makes the workers fail at their next batch. If they were cancelled instead, an upload could land
/// after its rollback.
#[derive(Clone, Default)]
pub(super) struct Halt(Arc<AtomicBool>);

impl Halt {
    pub(super) fn set(&self) {
        self.0.store(true, Relaxed);
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.0.load(Relaxed) {
            fail!(Unavailable, "the alteration was stopped, and the table is as it was");
        }
        Ok(())
    }
}

#[derive(Clone)]
pub(super) struct GroupReader {
    pub(super) halt: Halt,
    reader: SliceReader,
    plan: Arc<AlterPlan>,
    mapping: Arc<RowMapping>,
    placement: Option<Arc<Placement>>,
}

impl GroupReader {
    pub(super) fn new(
        storage: Storage,
        plan: &Arc<AlterPlan>,
        mapping: RowMapping,
        scratch: Scratch,
        halt: &Halt,
    ) -> Result<Self> {
        let mapping = Arc::new(mapping);
        let placement = (plan.shuffle != Shuffle::None).then(|| Placement::new(&mapping));
        Ok(Self {
            halt: halt.clone(),
            reader: SliceReader::new(storage, mapping.input().clone(), scratch, 0),
            plan: plan.clone(),
            placement: placement.transpose()?.map(Arc::new),
            mapping,
        })
    }

    pub(super) fn layout(&self) -> &Layout {
        self.mapping.output()
    }

    /// Whether a purge must replace a slice for values that its logs have overwritten or deleted.
    pub(super) async fn has_old_versions(&self, slice: FileSlice) -> Result<bool> {
        let is_purged = self.plan.purges && !slice.logs.is_empty();
        let Some(selection) = self.plan.selection.as_ref().filter(|_| is_purged) else {
            return Ok(false);
        };
        // A delete without an ordering value has its key only in the log, and leaves no trace in a merge.
        if selection.takes_deletes() && slice.logs_with_deletes().next().is_some() {
            return Ok(true);
        }
        for file in slice.base.into_iter().chain(slice.logs) {
            let mut rows = self.reader.unmerged(file).await?;
            while let Some(batch) = rows.try_next().await? {
                self.halt.check()?;
                if selection.matches(&batch)?.true_count() > 0 {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// The altered rows and kept deletes of a group. Unless they are shuffled, they are in the
    /// order that a base file needs.
    pub(super) fn read(&self, group: Group, tally: &Arc<Mutex<Tally>>) -> Run<'static> {
        let (Group { partition, slice, .. }, own, tally) = (group, self.clone(), tally.clone());
        let (reader, is_keyed) = (self.reader.clone(), self.plan.before.config.is_keyed());
        let open = async move {
            match slice {
                FileSlice { base: Some(base), logs, .. } if !is_keyed && logs.is_empty() => {
                    reader.unmerged(base).await
                }
                slice => reader.compact(slice).await.map(Merge::into_run),
            }
        };
        let alter = move |stored| {
            own.halt.check()?;
            let Tally { counts, targets } = &mut *tally.lock();
            let mapped = own.mapping.map(stored?, counts)?;
            let batches = match &own.placement {
                Some(placement) => placement.place(&mapped, &partition, targets)?,
                None => vec![mapped],
            };
            let batches = batches.into_iter().filter(|batch| batch.num_rows() > 0);
            Ok::<_, Error>(stream::iter(batches.map(Ok)))
        };
        stream::once(open).try_flatten().map(alter).try_flatten().boxed()
    }
}
