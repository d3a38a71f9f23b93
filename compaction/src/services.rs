//! The services of one table. Each step works out from the timeline what is left to do. So any
//! number of processes can run any step, and a crash leaves nothing to undo.

use std::collections::BTreeMap;
use std::sync::Arc;

use metrics::gauge;
use weir_storage::{Age, Result, fail};
use weir_table::StoredTable;
use weir_timeline::{
    Action, Attempt, CleanPlan, Instant, InstantTime, MetaClient, Retention, RewritePlan,
    SyncSettings, TableContext,
};

use crate::catalog::Registrar;
use crate::iceberg::Publisher;
use crate::rewrite::sort_columns;
use crate::strategy::{PlannedFiles, cleaning, clustering, compaction};
use crate::sync::{require_snapshot, sync_iceberg};
use crate::{Settings, Signals, Size};

/// When to plan a service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    /// Only if its trigger has fired. A clustering then merges only files of similar size.
    Due,
    /// Immediately.
    Now,
}

/// Plans and runs compaction, clustering, cleaning and archival.
#[derive(Debug)]
pub struct Services {
    pub(crate) meta_client: MetaClient,
    pub(crate) settings: Arc<Settings>,
    pub(crate) signals: Arc<Signals>,
    /// The pending plans that have been read.
    plans: BTreeMap<InstantTime, Arc<RewritePlan>>,
    /// The attempt whose lease this process holds.
    pub(crate) attempt: Option<Attempt>,
    oldest_plan: Age,
    registrar: Registrar,
}

impl Services {
    /// Reads a table, and writes nothing.
    pub async fn open(context: TableContext, settings: Settings) -> Result<Self> {
        let signals = Signals::new(Some(&settings), &context.storage);
        Self::open_with(context, Arc::new(settings), signals).await
    }

    pub(crate) async fn open_with(
        context: TableContext,
        settings: Arc<Settings>,
        signals: Arc<Signals>,
    ) -> Result<Self> {
        let age = gauge!("weir_pending_plan_age_seconds", context.storage.labels(None));
        let (oldest_plan, plans) = (Age::new(context.storage.io(), age), BTreeMap::new());
        let meta_client = MetaClient::open(context).await?;
        let services = Self {
            meta_client,
            settings,
            signals,
            plans,
            attempt: None,
            oldest_plan,
            registrar: Registrar::default(),
        };
        services.table().map(|_| services)
    }

    /// The table's metadata, as of the last refresh.
    pub fn meta_client(&self) -> &MetaClient {
        &self.meta_client
    }

    /// The table's metadata, for steps that need no more than that.
    pub fn meta_client_mut(&mut self) -> &mut MetaClient {
        &mut self.meta_client
    }

    /// The signals that report progress and backlog.
    pub fn signals(&self) -> Arc<Signals> {
        self.signals.clone()
    }

    /// The table's configuration and schema, or `None` if it has no schema yet.
    pub fn table(&self) -> Result<Option<StoredTable>> {
        let client = &self.meta_client;
        StoredTable::new(client.storage(), client.properties(), client.view(), self.settings.access)
    }

    /// Refreshes the table's metadata. Call it before any step that writes.
    pub async fn refresh(&mut self) -> Result<()> {
        self.meta_client.catch_up().await?;
        self.meta_client.publish_deferred_plan().await?;
        self.report();
        self.table().map(drop)
    }

    /// Updates the gauges of the backlog.
    pub(crate) fn report(&self) {
        let plans = self.pending_rewrites();
        let labels = || self.meta_client.storage().labels(None);
        gauge!("weir_pending_plans", labels()).set(plans.len() as f64);
        gauge!("weir_log_bytes", labels()).set(self.meta_client.view().totals().log_bytes as f64);
        self.signals.set_staleness(&self.meta_client);
        self.signals.set_sync_settings(self.meta_client.sync_settings());
        self.oldest_plan.set(plans.iter().map(|plan| self.meta_client.age(plan.time)).max());
    }

    /// Stores the retention settings that are set in `given`, and keeps the others.
    pub async fn retain(&mut self, given: Retention) -> Result<()> {
        given.check(self.meta_client.retention())?;
        self.meta_client.retain(given).await
    }

    /// Stores the sync settings that are set in `given`, and keeps the others.
    pub async fn set_sync_settings(&mut self, given: &SyncSettings) -> Result<()> {
        self.meta_client.set_sync_settings(given).await
    }

    /// Brings the table's Iceberg metadata and its catalog up to date, and returns each change in words.
    /// If the first fails, the second is still tried.
    pub async fn sync(&mut self) -> Result<Vec<String>> {
        let published =
            sync_iceberg(&mut self.meta_client, &self.signals).await.and_then(require_snapshot);
        let registered = self.registrar.sync(&mut self.meta_client).await;
        Ok(published?.into_iter().chain(registered?).collect())
    }

    /// What [`Self::sync`] would change once the `given` settings are stored.
    pub async fn sync_dry_run(&mut self, given: &SyncSettings) -> Result<Vec<String>> {
        let settings = given.over(self.meta_client.sync_settings())?;
        let published = match settings.has_iceberg {
            Some(true) => require_snapshot(Some(Publisher::dry_run(&self.meta_client).await?))?,
            Some(false) => Publisher::withdraw(self.meta_client.storage(), true).await?,
            None => None,
        };
        let registered = Registrar::dry_run(&mut self.meta_client, &settings).await?;
        Ok(published.into_iter().chain(registered).collect())
    }

    /// The pending plans of one kind, oldest first.
    pub fn pending(&self, action: Action) -> Vec<Instant> {
        self.meta_client.timeline().pending().filter(|it| it.action == action).copied().collect()
    }

    /// The pending compactions, and then the pending clusterings.
    pub(crate) fn pending_rewrites(&self) -> Vec<Instant> {
        [self.pending(Action::Compaction), self.pending(Action::Clustering)].concat()
    }

    /// The last commit that is not a clustering or an overwrite.
    pub fn newest_write(&self) -> Option<Instant> {
        self.meta_client
            .timeline()
            .commits()
            .rfind(|it| it.action != Action::ReplaceCommit)
            .copied()
    }

    pub(crate) async fn read_plan(&mut self, plan: &Instant) -> Result<Arc<RewritePlan>> {
        self.plans.retain(|time, _| self.meta_client.timeline().is_pending(*time));
        if let Some(known) = self.plans.get(&plan.time) {
            return Ok(known.clone());
        }
        let content = RewritePlan::read(self.meta_client.storage(), plan).await;
        let content = Arc::new(self.unless_completed(plan, content).await?);
        Ok(self.plans.entry(plan.time).or_insert(content).clone())
    }

    /// Replaces the error from reading a plan if another process has completed the plan since the
    /// last refresh, because its file may then have been archived.
    async fn unless_completed<T>(&self, plan: &Instant, read: Result<T>) -> Result<T> {
        let storage = self.meta_client.storage();
        if read.is_err()
            && !weir_timeline::Timeline::load(storage, plan.version).await?.is_pending(plan.time)
        {
            fail!(Unavailable, "another process has finished plan {}. Run again", plan.time);
        }
        read
    }

    /// The size of what a pending compaction or clustering reads.
    pub async fn input_of(&mut self, plan: &Instant) -> Result<Size> {
        let (content, view) = (self.read_plan(plan).await?, self.meta_client.view());
        let slices = content.outputs.iter().flatten();
        let slices = slices.filter_map(|planned| view.slice(&planned.partition, &planned.file_id));
        Ok(slices.flat_map(|it| it.files()).filter(|file| file.slice_time() < plan.time).collect())
    }

    pub(crate) async fn busy(&mut self) -> Result<PlannedFiles> {
        let mut busy = PlannedFiles::new();
        for plan in self.pending_rewrites() {
            let content = self.read_plan(&plan).await?;
            busy.extend(content.outputs.iter().flatten().flat_map(|slice| slice.paths()));
        }
        Ok(busy)
    }

    /// What clustering all small files would read, and how many files it would write.
    pub async fn clustering_dry_run(&mut self) -> Result<(Size, usize)> {
        if let Some(table) = self.table()? {
            sort_columns(&table.schema, &self.settings.clustering.sort_by)?;
        }
        let busy = self.busy().await?;
        let groups =
            clustering::groups(self.meta_client.view(), &busy, &self.settings.clustering, false);
        Ok((
            groups.iter().flatten().flat_map(|(_, _, slice)| slice.files()).collect(),
            groups.len(),
        ))
    }

    /// Plans to merge small files of an append-only table. With [`When::Due`] the caller has
    /// checked the trigger.
    pub async fn plan_clustering(&mut self, when: When) -> Result<Option<Instant>> {
        let settings = self.settings.clone();
        while let Some(table) = self.table()?.filter(|table| !table.config.is_keyed()) {
            let columns = sort_columns(&table.schema, &settings.clustering.sort_by)?;
            let name = |column: usize| table.schema.arrow().field(column).name().clone();
            let sort_by: Vec<_> = columns.into_iter().map(name).collect();
            let busy = self.busy().await?;
            let mut groups = clustering::groups(
                self.meta_client.view(),
                &busy,
                &settings.clustering,
                when == When::Due,
            );
            groups.truncate(clustering::plan_length(&groups, &settings.clustering));
            if groups.is_empty() {
                break;
            }
            let content = RewritePlan::clustering(self.meta_client.storage(), &groups, &sort_by);
            if let Some(plan) = self.request(Action::Clustering, content, None).await? {
                return Ok(Some(plan));
            }
        }
        Ok(None)
    }

    pub(crate) async fn request(
        &mut self,
        action: Action,
        content: Vec<u8>,
        reserved: Option<InstantTime>,
    ) -> Result<Option<Instant>> {
        self.table()?;
        let plan = self.meta_client.request(action, content, reserved).await?;
        self.report();
        Ok(plan.inspect(|plan| tracing::debug!("planned {} {}", action.name(), plan.time)))
    }

    /// The files that a clean would delete under `retention`.
    pub async fn clean_dry_run(
        &mut self,
        retention: Retention,
    ) -> Result<Vec<weir_timeline::LiveFile>> {
        let busy = self.busy().await?;
        let (files, _) = cleaning::outdated(&self.meta_client, retention, &busy);
        Ok(files.into_iter().map(|old| old.file.clone()).collect())
    }

    /// Finishes the pending cleans, and deletes the files that retention no longer keeps.
    pub async fn clean(&mut self) -> Result<Size> {
        let (mut cleaned, mut is_all_planned) = (Size::default(), false);
        loop {
            for plan in self.pending(Action::Clean) {
                cleaned = cleaned + self.run_clean(&plan).await?;
            }
            // Stop after one full round, since a busy writer would keep producing files to clean.
            if is_all_planned || self.meta_client.view().old_files().next().is_none() {
                return Ok(cleaned);
            }
            let oldest_snapshot = self.expire_snapshots().await?;
            let busy = self.busy().await?;
            let mut outdated =
                cleaning::outdated(&self.meta_client, self.meta_client.retention(), &busy);
            if self.meta_client.sync_settings().has_iceberg() {
                outdated = cleaning::superseded_by(oldest_snapshot, outdated);
            }
            let (files, retained) = outdated;
            if files.is_empty() {
                return Ok(cleaned);
            }
            let plan = cleaning::plan(&self.meta_client, &files, retained);
            let (is_all, content) =
                (plan.paths().count() == files.len(), plan.to_plan(self.meta_client.storage()));
            is_all_planned = self.request(Action::Clean, content, None).await?.is_some() && is_all;
        }
    }

    /// Expires the Iceberg snapshots whose files are due for cleaning, and returns the time of the oldest
    /// that is left.
    async fn expire_snapshots(&mut self) -> Result<Option<InstantTime>> {
        let client = &mut self.meta_client;
        if !client.sync_settings().has_iceberg()
            || cleaning::outdated(client, client.retention(), &PlannedFiles::new()).0.is_empty()
        {
            return Ok(None);
        }
        Ok(self.signals.publish(client).await?.oldest)
    }

    pub(crate) async fn run_clean(&mut self, instant: &Instant) -> Result<Size> {
        let storage = self.meta_client.storage().clone();
        let plan = self.unless_completed(instant, CleanPlan::read(&storage, instant).await).await?;
        let (paths, view): (PlannedFiles, _) = (plan.paths().collect(), self.meta_client.view());
        if let Some(live) = plan.paths().find(|path| view.is_live(path)) {
            fail!(
                Corrupt,
                "clean {} would delete {}, which holds current rows. Remove its files from the timeline's folder",
                instant.time,
                storage.absolute(&live)
            );
        }
        let old_files = view.all_old_files().map(|old| &old.file);
        let size = old_files.filter(|file| paths.contains(&file.path)).collect();
        self.meta_client.begin(instant).await?;
        storage.delete(&plan.paths().collect::<Vec<_>>()).await?;
        while self.meta_client.timeline().is_pending(instant.time) {
            self.meta_client.complete(instant, plan.to_record(instant.time)).await?;
        }
        tracing::debug!("cleaned {} file(s)", paths.len());
        Ok(size)
    }

    /// The instants that archival would move under `retention`.
    pub fn archival_dry_run(&self, retention: Retention) -> Vec<Instant> {
        let is_compacted = compaction::is_expected(&self.meta_client, &self.settings.compaction);
        self.meta_client.archivable(retention, is_compacted).0
    }

    /// Archives what is due, and returns the number of instants.
    pub async fn archive(&mut self) -> Result<usize> {
        self.meta_client
            .archive(compaction::is_expected(&self.meta_client, &self.settings.compaction))
            .await
    }

    /// Lets Spark upsert again, if all logs are compacted.
    pub async fn lift_upsert_guard(&mut self) -> Result<()> {
        self.meta_client.lift_upsert_guard().await
    }
}
