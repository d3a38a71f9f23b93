//! Fills the unchanged columns of partial rows with their stored values, which Hudi's readers would
//! not do.

use futures::{StreamExt, stream};
use weir_storage::Result;
use weir_table::{Merge, Reduce, Run, SliceReader, Spills};

use super::Files;
use crate::router::GroupKey;

impl Files {
    /// Like [`Self::write`], where some rows are partial. It reads the whole group.
    pub(in crate::task) async fn write_filled(
        &mut self,
        group: &GroupKey,
        number: u32,
        rows: Run<'_>,
    ) -> Result<()> {
        let mut merge = self.fill(group, number, rows).await?;
        self.write(group, number, rows_of(&mut merge), false).await?;
        self.report.stats.rows_unfilled += self.context.masks.lost_values(merge.tally());
        Ok(())
    }

    /// Fills `rows` from `group` without writing them there. The result is buffered on local disk.
    pub(in crate::task) async fn filled(
        &mut self,
        group: &GroupKey,
        rows: Run<'_>,
    ) -> Result<Run<'static>> {
        let mut merge = self.fill(group, 0, rows).await?;
        let mut filled = Spills::new(&self.scratch, &self.context.config.layout, Reduce::Nothing);
        filled.push(rows_of(&mut merge)).await?;
        self.report.stats.rows_unfilled += self.context.masks.lost_values(merge.tally());
        filled.drain(None).await
    }

    async fn fill<'a>(
        &mut self,
        group: &GroupKey,
        number: u32,
        rows: Run<'a>,
    ) -> Result<Merge<'a>> {
        self.instant().await?;
        let own = self.own_groups.get(group).cloned();
        let slice = self.slice_with(group, own.as_ref()).await?;
        let (config, storage) = (&self.context.config, self.context.storage.clone());
        let reader =
            SliceReader::new(storage, config.layout.clone(), self.scratch.share(2), number);
        reader.fill(slice, rows, self.context.masks.columns_by_mask(config)).await
    }
}

fn rows_of<'a>(merge: &'a mut Merge<'_>) -> Run<'a> {
    stream::try_unfold(merge, |merge| async { Ok(merge.next().await?.map(|batch| (batch, merge))) })
        .boxed()
}
