//! Chooses the instant time of a compaction that is planned while a write is in progress.
//!
//! A delta commit sometimes writes a new base file for a MOR group, so that a deleted row cannot
//! reappear. Readers use the base file with the greatest instant time, so a compaction that was
//! planned after the write began would hide that file. Three rules prevent this:
//!
//! - Each such write reserves the time just before its own, and a compaction takes that if it can.
//! - A compaction with a later time leaves out the groups for which the write has marked a base file.
//! - A write that marks its base file after such a compaction was planned is not committed.

use weir_storage::{Result, fail};

use crate::data_file::is_log;
use crate::{Action, CommitMetadata, InstantTime, MetaClient, Properties, RewritePlan, markers};

impl MetaClient {
    /// Whether a delta commit of this table may replace a base file, and no plan is deferred for it.
    pub(crate) fn writes_reserve_times(&self) -> bool {
        self.properties.is_merge_on_read()
            && self.properties.get(Properties::MERGE_MODE) != Some("COMMIT_TIME_ORDERING")
            && !self.version().layout().names_logs_after_slices()
    }

    /// The instant time that the write in progress has reserved, unless that write is prepared. A
    /// compaction may already have used it.
    pub fn reserved_time(&self) -> Option<InstantTime> {
        self.log_state().open.iter().find(|open| !open.is_prepared)?.reserved
    }

    /// The base files that open writes have marked. With a `time`, only the writes before it count.
    pub async fn marked_base_files(&self, time: Option<InstantTime>) -> Result<Vec<String>> {
        let mut files = Vec::new();
        for open in self.log_state().open.iter().filter(|open| open.reserved.is_some()) {
            if time.is_none_or(|time| open.time < time) {
                files.extend(markers::marked_files(self.storage(), open.time).await?);
            }
        }
        files.retain(|path| !is_log(path));
        Ok(files)
    }

    /// Fails if a compaction with a later time than the commit's would hide one of its base files.
    pub(crate) async fn check_base_files(
        &self,
        instant: InstantTime,
        metadata: &CommitMetadata,
    ) -> Result<()> {
        if !self.writes_reserve_times() {
            return Ok(());
        }
        let mut groups = Vec::new();
        for file in metadata.files().filter(|file| file.log_version.is_none()) {
            let id = file.file_id.as_str().into();
            let slice = self.view.slice(&file.partition_path, &id);
            groups.extend(slice.map(|slice| (file, id, slice)));
        }
        let mut planned = Vec::new();
        for plan in self.timeline.pending().filter(|_| !groups.is_empty()) {
            if plan.action == Action::Compaction && plan.time > instant {
                planned.extend(RewritePlan::read(self.storage(), plan).await?.outputs.concat());
            }
        }
        for (file, id, slice) in groups {
            if slice.base.as_ref().is_some_and(|base| base.instant > instant)
                || planned.iter().any(|it| it.file_id == id && it.partition == file.partition_path)
            {
                fail!(
                    Conflict,
                    "a compaction was planned for the file group of {} while instant {} was \
                     rewriting it, so that instant cannot be committed. Run again",
                    file.path,
                    instant
                );
            }
        }
        Ok(())
    }
}
