//! Writes the files of an append-only table.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{BinaryArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use futures::TryStreamExt;
use weir_storage::{Error, Result};
use weir_table::{KEY, Run};
use weir_timeline::InstantTime;

use super::Files;
use crate::router::GroupKey;

impl Files {
    pub(super) async fn append(
        &mut self,
        group: &GroupKey,
        instant: InstantTime,
        mut rows: Run<'_>,
        may_stay_open: bool,
    ) -> Result<()> {
        let mut file = self.open.take_if(|open| open.group == *group);
        let keeps_open = may_stay_open || file.is_some();
        match self.open.take() {
            Some(other) if may_stay_open => drop(self.finish(other).await?),
            Some(mut other) => {
                other.end_row_group().await?;
                self.open = Some(other);
            }
            None => {}
        }
        if !self.partitions.contains(&group.partition) {
            self.find(group, instant).await?;
        }
        while let Some(batch) = rows.try_next().await? {
            let mut open = match file.take() {
                Some(open) => open,
                None => self.start_base(group, &self.new_group(group, instant))?,
            };
            open.write(self.with_new_keys(batch, instant)?).await?;
            self.uploads.check()?;
            if open.size() >= self.context.config.settings.base_file.bytes as u64 {
                self.finish(open).await?;
            } else {
                file = Some(open);
            }
        }
        match file {
            Some(open) if keeps_open => self.open = Some(open),
            Some(open) => drop(self.finish(open).await?),
            None => {}
        }
        Ok(())
    }

    /// Gives appended rows Hudi's generated keys: the instant, the task and a count.
    fn with_new_keys(&mut self, batch: RecordBatch, instant: InstantTime) -> Result<RecordBatch> {
        let (schema, mut columns, rows) = batch.into_parts();
        let mut prefix = Vec::new();
        write!(prefix, "{instant}_{}_", self.report.task).map_err(Error::internal)?;
        let mut text = Vec::with_capacity(rows * (prefix.len() + 10));
        let lengths = (self.keys_made..).take(rows).map(|count| {
            let mut digits = itoa::Buffer::new();
            let digits = digits.format(count).as_bytes();
            text.extend_from_slice(&prefix);
            text.extend_from_slice(digits);
            prefix.len() + digits.len()
        });
        let offsets = OffsetBuffer::from_lengths(lengths);
        self.keys_made += rows as u64;
        columns[KEY] = Arc::new(BinaryArray::new(offsets, text.into(), None));
        RecordBatch::try_new(schema, columns).map_err(Error::internal)
    }
}
