//! Consumes a run one file group, or one key range, at a time.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt32Type;
use futures::{StreamExt, TryStreamExt, stream};
use weir_storage::Result;

use crate::{GROUP, KEY, Run};

/// Splits a run where its file group changes.
pub struct Groups<'a> {
    run: Run<'a>,
    /// Rows that were read and not yet taken.
    ahead: Option<RecordBatch>,
}

impl<'a> Groups<'a> {
    /// Starts before the run's first group.
    pub fn new(run: Run<'a>) -> Self {
        Self { run: run.fuse().boxed(), ahead: None }
    }

    /// The group of the next row.
    pub async fn peek(&mut self) -> Result<Option<u32>> {
        while self.ahead.as_ref().is_none_or(|batch| batch.num_rows() == 0) {
            self.ahead = self.run.try_next().await?;
            if self.ahead.is_none() {
                return Ok(None);
            }
        }
        Ok(self.ahead.as_ref().map(|batch| numbers(batch)[0]))
    }

    /// The key of the next row.
    pub async fn peek_key(&mut self) -> Result<Option<&[u8]>> {
        self.peek().await?;
        Ok(self.ahead.as_ref().map(|batch| batch.column(KEY).as_binary::<i32>().value(0)))
    }

    /// Drops the rows of all groups before `group`.
    pub async fn skip_to(&mut self, group: u32) -> Result<()> {
        let mut earlier = self.take(move |batch| numbers(batch).partition_point(|it| *it < group));
        while earlier.try_next().await?.is_some() {}
        Ok(())
    }

    /// The rows of `group` that come next.
    pub fn rows(&mut self, group: u32) -> Run<'_> {
        self.take(move |batch| match numbers(batch) {
            [first, ..] if *first != group => 0,
            all => all.partition_point(|number| *number == group),
        })
    }

    /// The rows up to and including `last_key`, or all rows without one. The run must have a single
    /// group.
    pub fn rows_through(&mut self, last_key: Option<Vec<u8>>) -> Run<'_> {
        self.take(move |batch| {
            let keys = batch.column(KEY).as_binary::<i32>().iter();
            keys.take_while(|key| last_key.is_none() || *key <= last_key.as_deref()).count()
        })
    }

    /// Takes the first `count` rows of each batch, and ends when that is zero.
    fn take(&mut self, count: impl Fn(&RecordBatch) -> usize + Send + 'static) -> Run<'_> {
        stream::try_unfold((self, count), |(groups, count)| async move {
            groups.peek().await?;
            let rows = groups.ahead.as_ref().map_or(0, &count);
            let Some(batch) = groups.ahead.take_if(|_| rows > 0) else { return Ok(None) };
            groups.ahead =
                (rows < batch.num_rows()).then(|| batch.slice(rows, batch.num_rows() - rows));
            Ok(Some((batch.slice(0, rows), (groups, count))))
        })
        .boxed()
    }
}

fn numbers(batch: &RecordBatch) -> &[u32] {
    batch.column(GROUP).as_primitive::<UInt32Type>().values()
}
