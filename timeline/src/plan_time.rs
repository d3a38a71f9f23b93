//! When a compaction may be planned beside a write that is under way.
//!
//! A delta commit now and then gives a MOR group a new base file, so that a deleted row cannot show
//! again. Readers take a group's base file with the greatest instant time, so a compaction that was
//! planned after that write began would hide the file. Three rules prevent that:
//!
//! - Each such write reserves the time just before its own, and a compaction takes that if it can.
//! - A compaction with a later time leaves out the groups for which the write has marked a base file.
//! - A write that has marked one too late for that is not committed.

use weir_storage::{Result, fail};

use crate::{Action, CommitMetadata, DataFileName, InstantTime, MetaClient, RewritePlan, markers};

impl MetaClient {
    /// Whether a delta commit of this table may replace a base file.
    pub(crate) fn writes_reserve_times(&self) -> bool {
        self.properties.get("hoodie.table.type") == Some("MERGE_ON_READ")
            && self.properties.get("hoodie.record.merge.mode") != Some("COMMIT_TIME_ORDERING")
    }

    /// The time that a write has reserved, if that write may still add files. A compaction may have
    /// taken it already.
    pub fn reserved_time(&self) -> Option<InstantTime> {
        self.log_state().open.iter().find(|open| !open.is_prepared)?.reserved
    }

    /// The base files that are marked by the writes before `time`, or by all that are under way.
    pub async fn marked_base_files(&self, time: Option<InstantTime>) -> Result<Vec<String>> {
        let mut files = Vec::new();
        for open in self.log_state().open.iter().filter(|open| open.reserved.is_some()) {
            if time.is_none_or(|time| open.time < time) {
                files.extend(markers::marked_files(self.storage(), open.time).await?);
            }
        }
        files.retain(|path| DataFileName::parse(path).is_some_and(|it| it.log_version.is_none()));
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
