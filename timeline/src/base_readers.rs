//! Keeps a key from showing twice to engines that come through a catalog and read only base files.
//!
//! Under the state index, a key that leaves a MOR group gets a delete in that group's log, and its row stays
//! in the base file. No other group's base file may get the key before that delete is compacted. So in a
//! table that [guards its base files](MetaClient::guards_base_files), a key changes its base file only in a
//! commit that also compacts or replaces every group with an earlier logged delete.

use weir_storage::{Result, Term, fail};

use crate::{FileSystemView, InstantTime, MetaClient};

impl FileSystemView {
    /// The completion time of the oldest live log that may have deletes.
    fn oldest_logged_delete(&self) -> Option<InstantTime> {
        let logs = self.slices().flat_map(|(_, _, slice)| slice.logs_with_deletes());
        logs.map(|log| log.completed).min()
    }

    /// Whether a base file has rows that were written with or after a delete that is still in a log.
    fn has_rows_past_a_logged_delete(&self) -> bool {
        let Some(deleted) = self.oldest_logged_delete() else { return false };
        self.slices().any(|(_, _, slice)| {
            slice.base.as_ref().filter(|base| base.rows > 0).is_some_and(|base| {
                // A snapshot of format 1 does not say which writes a base file has.
                let is_unknown = slice.base_as_of == InstantTime::default();
                deleted <= if is_unknown { base.completed } else { slice.base_as_of }
            })
        })
    }
}

impl MetaClient {
    /// Whether this is a MOR table without buckets that has a catalog.
    pub fn guards_base_files(&self) -> bool {
        self.sync_settings().catalog().is_some() && self.may_log_moves()
    }

    fn may_log_moves(&self) -> bool {
        self.properties.is_merge_on_read() && self.view.buckets().is_none()
    }

    /// The latest instant time when the table got the catalog that it has now.
    pub fn catalog_after(&self) -> Option<InstantTime> {
        self.log_state().catalog_after
    }

    /// Whether the table guards its base files, and one of them may have a key that has left its group.
    pub fn has_unmerged_moves(&self) -> bool {
        self.guards_base_files() && self.view.oldest_logged_delete().is_some()
    }

    /// Whether the table guards its base files, and they may be of different times all the same. That is so
    /// if it had logs when it got its catalog, or if another engine or a write has made base files since.
    pub fn has_mixed_base_files(&self) -> bool {
        self.guards_base_files() && self.view.has_rows_past_a_logged_delete()
    }

    /// Fails if new catalog entries could show a key twice, now or once the work that began
    /// before the table had a catalog is completed.
    pub fn check_first_registration(&self) -> Result<()> {
        if !self.may_log_moves() {
            return Ok(());
        }
        let is_unguarded = |time| self.catalog_after().is_none_or(|after| time <= after);
        if self.log_state().open.iter().any(|open| is_unguarded(open.time)) {
            fail!(
                Unavailable,
                "the table is not in its catalog yet, since a write that began earlier is unfinished. The \
                 table's job registers it after that write. If that job has stopped, start it again"
            );
        }
        if self.view.has_rows_past_a_logged_delete()
            || self.view.oldest_logged_delete().is_some()
                && self.pending_compactions().any(is_unguarded)
        {
            fail!(
                Unavailable,
                [
                    "the table is not in its catalog until it is compacted, since engines that read only \
                     base files could see a key twice. Run ",
                    Term::ScheduleCompaction
                ]
            );
        }
        Ok(())
    }
}
