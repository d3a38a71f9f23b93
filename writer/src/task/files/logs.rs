//! Writes the log files of a MOR group.

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use weir_storage::Result;
use weir_table::{Kind, Run, SliceReader};

use super::admission::{Admission, Changes, raise};
use super::delete_filter::DeleteFilter;
use super::open_file::OpenFile;
use super::{Files, OwnGroup, RowCounts};
use crate::router::GroupKey;

/// A log that is being written, with the filter of its deletes so far.
type OpenLog = (OpenFile, DeleteFilter);

impl Files {
    /// Returns the counts of the late rows, which are not logged.
    pub(super) async fn add_logs(
        &mut self,
        group: &GroupKey,
        mut own: OwnGroup,
        mut rows: Run<'_>,
    ) -> Result<RowCounts> {
        let config = self.context.config.clone();
        // Without ordering fields the later change wins in every reader, so no change needs
        // checking.
        let is_ordered = !config.table.ordering.is_empty();
        let (mut log, mut admission) = (None, None);
        let has_deletes = own.has_deletes;
        let checks_deletes = is_ordered && !config.table.version.compares_logged_deletes();
        // The rows have one change for each key, so they need not be compared with each other.
        let mut newest = self.newest_changes.get(group).cloned();
        while let Some(mut batch) = rows.try_next().await? {
            if checks_deletes && newest.is_none() && Kind::of(&batch).any(Kind::is_ordered_delete) {
                self.finish_log(group, &mut own, log.take()).await?;
                newest = Some(self.newest_change(group, &own).await?);
            }
            let changes =
                Changes { rows: &batch, layout: &config.layout, newest: newest.as_deref() };
            if is_ordered && admission.is_none() && (has_deletes || changes.need_rows()?) {
                // Reading the group waits for all uploads to finish, so an open log must be
                // finished first.
                self.finish_log(group, &mut own, log.take()).await?;
                admission = Some(self.admission(group, &own).await?);
            }
            if let Some(admission) = &mut admission {
                batch = admission.admit(changes, &self.delete_filters).await?;
            }
            if let Some(newest) = self.newest_changes.get_mut(group) {
                raise(newest, &batch, &config.layout)?;
            }
            self.log(group, &mut own, &mut log, batch).await?;
        }
        self.finish_log(group, &mut own, log).await?;
        if admission.as_ref().is_some_and(|it| it.needs_base_file)
            && !self.outdated_bases.contains(group)
        {
            self.outdated_bases.push(group.clone());
        }
        self.own_groups.insert(group.clone(), own);
        Ok(admission.map(|it| it.dropped).unwrap_or_default())
    }

    /// Adds changes to the open log. It starts one if there is none, and finishes one that is full.
    pub(super) async fn log(
        &mut self,
        group: &GroupKey,
        own: &mut OwnGroup,
        log: &mut Option<OpenLog>,
        changes: RecordBatch,
    ) -> Result<()> {
        if changes.num_rows() == 0 {
            return Ok(());
        }
        let config = self.context.config.clone();
        let (file, filter) =
            log.get_or_insert_with(|| (self.start_log(group, own), self.delete_filters.begin()));
        if !config.table.ordering.is_empty() {
            filter.add(&changes, &config.layout)?;
        }
        file.write(changes).await?;
        self.uploads.check()?;
        if file.size() >= config.settings.log_file.bytes as u64 {
            self.finish_log(group, own, log.take()).await?;
        }
        Ok(())
    }

    async fn admission(&mut self, group: &GroupKey, own: &OwnGroup) -> Result<Admission> {
        let (slice, reader) = (self.slice_with(group, Some(own)).await?, self.ordering_reader());
        Admission::open(group, slice, &reader, &mut self.delete_filters).await
    }

    /// Reads the greatest ordering value of a group, which this task then keeps up to date.
    async fn newest_change(&mut self, group: &GroupKey, own: &OwnGroup) -> Result<Vec<u8>> {
        let (slice, reader) = (self.slice_with(group, Some(own)).await?, self.ordering_reader());
        let (mut changes, mut newest) = (reader.all_changes(slice), Vec::new());
        while let Some(batch) = changes.try_next().await? {
            raise(&mut newest, &batch, reader.layout())?;
        }
        self.newest_changes.insert(group.clone(), newest.clone());
        Ok(newest)
    }

    pub(super) fn ordering_reader(&self) -> SliceReader {
        let (layout, storage) = (&self.context.config.layout, self.context.storage.clone());
        SliceReader::new(storage, layout.only_ordering(), self.scratch.share(4), 0)
    }

    pub(super) async fn finish_log(
        &mut self,
        group: &GroupKey,
        own: &mut OwnGroup,
        log: Option<OpenLog>,
    ) -> Result<()> {
        let Some((file, filter)) = log else { return Ok(()) };
        let log = self.finish(file).await?;
        if !filter.is_empty() {
            own.has_deletes = true;
            self.delete_filters.insert(group, &log.path, filter);
        }
        own.logs.push(log);
        Ok(())
    }
}
