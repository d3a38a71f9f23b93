//! Rewrites a COW group's base file with its changes.

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt};
use weir_storage::{Error, Result};
use weir_table::{Groups, KeyRange, Merge, MergeStats, Reduce, Run, SliceReader, repeat_text};

use super::{Files, OwnGroup};
use crate::router::GroupKey;

impl Files {
    pub(super) async fn rewrite(
        &mut self,
        group: &GroupKey,
        number: u32,
        mut own: OwnGroup,
        changes: Run<'_>,
    ) -> Result<()> {
        let mut file = self.start_base(group, &own)?;
        let stamp = self.stamp(group, own.instant, String::new());
        let (layout, stamps) = (self.stamped.clone(), [stamp.instant.to_string(), stamp.seqno()]);
        let changes = changes.map(move |batch| {
            let (_, mut columns, rows) = batch?.into_parts();
            columns.extend(stamps.iter().map(|text| repeat_text(text, rows)));
            RecordBatch::try_new(layout.schema().clone(), columns).map_err(Error::internal)
        });
        let reader = SliceReader::new(
            self.context.storage.clone(),
            self.stamped.clone(),
            self.scratch.clone(),
            number,
        );
        let (mut changes, mut tally) = (Groups::new(changes.boxed()), MergeStats::default());
        let mut deletes = Groups::new(reader.kept_deletes(own.base.clone()));
        let (reduce, batch_bytes) =
            (Reduce::ToRewrittenRows, self.scratch.for_two_runs().batch_bytes());
        for KeyRange { rows, last_key, copy } in
            reader.key_ranges(own.base.take(), &self.encoding).await?
        {
            let next_key = changes.peek_key().await?;
            let is_untouched = next_key.is_none_or(|key| Some(key) > last_key.as_deref());
            if let Some(stored) = copy.filter(|_| is_untouched) {
                file.copy(stored.fetch().await?).await?;
                let mut deletes = deletes.rows_through(last_key);
                while let Some(batch) = deletes.try_next().await? {
                    file.write(batch).await?;
                }
                self.uploads.check()?;
                continue;
            }
            let runs =
                vec![deletes.rows_through(last_key.clone()), rows, changes.rows_through(last_key)];
            let mut merge = Merge::new(&self.stamped, reduce, batch_bytes, runs);
            while let Some(batch) = merge.next().await? {
                file.write(batch).await?;
                self.uploads.check()?;
            }
            tally += merge.tally();
        }
        file.set_tally(tally);
        own.set_base(self.finish(file).await?);
        self.own_groups.insert(group.clone(), own);
        Ok(())
    }
}
