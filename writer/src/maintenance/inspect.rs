//! A table's timeline, status and faults, and the repair of those.

use std::collections::HashSet;

use weir_compaction::{Services, Status, check_files, check_rows};
use weir_storage::{Message, Result};
use weir_table::{Access, StoredTable};
use weir_timeline::{Fault, Instant, MetaClient, Properties, Timeline};

use super::builder::MaintenanceBuilder;
use super::reports::{Check, Event, Repair, TimelineEntry, VerifyReport};

impl MaintenanceBuilder {
    /// The instants of the active timeline, oldest first.
    pub async fn timeline(&self) -> Result<Vec<TimelineEntry>> {
        let storage = self.context()?.storage;
        let properties = Properties::require(&storage).await?;
        let timeline = Timeline::load(&storage, properties.version()).await?;
        let mut commits = timeline.summaries(&storage).await?;
        let entry = |it: &Instant| TimelineEntry {
            commit: it.action.is_commit().then(|| commits.remove(&it.time)).flatten(),
            instant: it.time,
            completed: it.completed(),
            action: it.action.name(),
            state: it.state.name(),
        };
        Ok(timeline.instants().map(entry).collect())
    }

    /// The table's size, backlog, pending plans, positions and skew. No data file is read.
    pub async fn status(&self) -> Result<Status> {
        let (_, settings) = self.settings(Access::Read)?;
        Services::open(self.context()?, settings).await?.status().await
    }

    /// Reads the whole table. Faults in its files and keys are listed in the report, and are not
    /// errors.
    pub async fn verify(&self) -> Result<VerifyReport> {
        let (_, settings) = self.settings(Access::Read)?;
        let (client, listed) = MetaClient::inspect(self.context()?).await?;
        let lost: HashSet<_> =
            listed.iter().filter(|it| it.loses_rows()).map(|it| &*it.file).collect();
        let on_read = |bytes| (self.notify)(Event::Checked(bytes));
        self.start_check(Check::Checksums, &client);
        let checked = check_files(&client, &settings, |file| lost.contains(file), on_read).await?;
        let (mut rows, mut in_rows) = (0, Vec::new());
        if let Some(table) =
            StoredTable::new(client.storage(), client.properties(), client.view(), Access::Read)?
        {
            self.start_check(Check::Rows, &client);
            let is_unreadable =
                |file: &str| lost.contains(file) || checked.damaged.contains_key(file);
            (rows, in_rows) =
                check_rows(&client, &table, &settings, is_unreadable, on_read).await?;
        }
        let in_files = checked.damaged.into_values().chain(in_rows).map(Message::from);
        Ok(VerifyReport {
            faults: listed.iter().map(Fault::message).chain(in_files).collect(),
            repairable: listed.iter().filter(|fault| fault.remedy().is_some()).count(),
            files: client.view().slices().flat_map(|(_, _, slice)| slice.files()).count() as u64,
            files_without_checksums: checked.without_checksums,
            rows,
        })
    }

    /// Repairs what can be repaired without losing a row: stray files, unreadable plans and
    /// unmarked partitions. Returns each fault that a listing of the table shows, whether it was
    /// repaired or not.
    pub async fn repair(&self) -> Result<Vec<Repair>> {
        self.repairs(Access::Write).await
    }

    /// What [`Self::repair`] would do.
    pub async fn repair_dry_run(&self) -> Result<Vec<Repair>> {
        self.repairs(Access::Read).await
    }

    async fn repairs(&self, access: Access) -> Result<Vec<Repair>> {
        let (_, settings) = self.settings(access)?;
        let (client, faults) = MetaClient::inspect(self.context()?).await?;
        let mut repairs = Vec::new();
        for fault in &faults {
            let error = match access {
                Access::Write => client.repair(fault, settings.timeout).await.err(),
                Access::Read => None,
            };
            repairs.push(Repair { fault: fault.message(), remedy: fault.remedy(), error });
        }
        Ok(repairs)
    }

    pub(super) fn start_check(&self, check: Check, client: &MetaClient) {
        let bytes = client.view().slices().map(|(_, _, slice)| slice.bytes()).sum();
        (self.notify)(Event::CheckStarted(check, bytes));
    }
}
