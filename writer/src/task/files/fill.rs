//! Fills the unchanged columns of partial rows with their stored values, which Hudi's readers would
//! not do.

use futures::{StreamExt, stream};
use weir_storage::{Error, Result, Term, error};
use weir_table::options::Unfilled;
use weir_table::{Kind, Merge, Run, SliceReader, Spills};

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
        let rows = rows_of(&mut merge, self.context.config.settings.unfilled);
        self.write(group, number, rows, false).await?;
        self.report.stats.rows_unfilled += merge.tally().unfilled;
        Ok(())
    }

    /// Fills `rows` from `group` without writing them there, and adds the upserts among the result
    /// to `filled`.
    pub(in crate::task) async fn fill_into(
        &mut self,
        filled: &mut Spills,
        group: &GroupKey,
        number: u32,
        rows: Run<'_>,
    ) -> Result<()> {
        let mut merge = self.fill(group, number, rows).await?;
        let rows = rows_of(&mut merge, self.context.config.settings.unfilled);
        filled.push(rows.map(|batch| Kind::upserts(&batch?)).boxed()).await?;
        self.report.stats.rows_unfilled += merge.tally().unfilled;
        Ok(())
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

/// The filled rows. They end with an error before a row that has lost a value, unless that is allowed.
fn rows_of<'a>(merge: &'a mut Merge<'_>, unfilled: Unfilled) -> Run<'a> {
    stream::try_unfold(merge, move |merge| async move {
        let batch = merge.next().await?;
        if let Some((key, column)) = merge.first_unfilled().filter(|_| unfilled == Unfilled::Stop) {
            return Err(lost_value(key, column));
        }
        Ok(batch.map(|batch| (batch, merge)))
    })
    .boxed()
}

fn lost_value(key: &[u8], column: &str) -> Error {
    let key = String::from_utf8_lossy(key);
    error!(
        Unfilled,
        [
            "an update of the key {key:?} leaves `{column}` unchanged, but the table has no row of \
             that key to take the value from. Run again with ",
            Term::UnfilledNull,
            " to store a null, and then have the source send that row whole"
        ]
    )
}
