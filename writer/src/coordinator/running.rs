//! Starts and stops a coordinator, with its timeline server, table services and checkpoint queues.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures::TryFutureExt;
use futures::future::OptionFuture;
use weir_compaction::{Background, Signals, Syncing};
use weir_storage::{Error, ErrorKind, Ids, Result, Storage};
use weir_table::options::MarkersType;
use weir_timeline::{
    Claim, Committer, MarkerStore, Positions, ServerAddress, ServerPort, TimelineServer,
};

use super::{Coordination, clients};
use crate::config::{ResolvedTable, WriteConfig};
use crate::failure::{Failure, StopOnDrop};
use crate::pending::{Pending, SerialQueue};
use crate::report::Report;
use crate::{Handle, Stats};

/// Where a coordinator's tasks and services are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wiring {
    OneProcess,
    /// The write tasks run in other processes.
    Parts,
    /// The write tasks and the table services run in other processes.
    Distributed,
}

#[derive(Debug)]
pub(crate) struct RunningCoordinator {
    pub(crate) coordination: Arc<Coordination>,
    /// The source positions when the table was opened.
    pub(crate) positions: Positions,
    port: Option<(ServerPort, Arc<dyn Ids>)>,
    server: Option<TimelineServer>,
    services: Option<Background>,
    syncing: Option<Syncing>,
    prepares: SerialQueue,
    commits: SerialQueue,
    _stop: StopOnDrop,
}

impl RunningCoordinator {
    /// Takes the table over and recovers it. Under [`Wiring::Distributed`], call [`Self::serve`]
    /// next.
    pub(crate) async fn start(
        resolved: ResolvedTable,
        claim: Claim,
        services: Option<weir_compaction::Settings>,
        restored: Vec<Handle>,
        wiring: Wiring,
    ) -> Result<Self> {
        let has_remote_tasks = wiring != Wiring::OneProcess;
        let ResolvedTable { config, properties, view } = resolved;
        let (context, settings) = (claim.context().clone(), &config.settings);
        let storage = context.storage.clone();
        let is_batched = settings.markers_type != Some(MarkersType::Direct);
        // A local batch is stored so quickly that a wait or an HTTP request would cost more.
        let is_at_once = storage.is_local() && settings.markers_type.is_none();
        let interval_ms = if is_at_once { 0 } else { settings.marker_interval_ms };
        let markers = if is_batched {
            MarkerStore::batched(storage.clone(), Duration::from_millis(interval_ms.into()))
        } else {
            MarkerStore::direct(storage.clone())
        };
        // The port is bound before the take-over, so that a port in use does not fence the current
        // owner.
        let has_server = has_remote_tasks || is_batched && !is_at_once && settings.has_server;
        let port = if has_server {
            Some(ServerPort::bind(settings.server_host.as_deref(), settings.server_port).await?)
        } else {
            None
        };
        let committer = Committer::take_over(claim, properties, view).await?;
        let signals = Signals::new(services.as_ref(), &storage);
        let coordination = Arc::new(Coordination::new(
            config.clone(),
            storage.clone(),
            markers,
            committer,
            signals.clone(),
            if has_remote_tasks { config.assigners() } else { config.assigners().min(1) },
        ));
        let mut running = Self {
            positions: Positions::new(),
            port: port.map(|port| (port, context.ids.clone())),
            server: None,
            services: None,
            syncing: None,
            prepares: SerialQueue::start(storage.io()),
            commits: SerialQueue::start(storage.io()),
            _stop: StopOnDrop(coordination.failure.clone()),
            coordination: coordination.clone(),
        };
        running.positions = match coordination.recover(restored).await {
            Ok(positions) => positions,
            Err(error) => return Err(running.abort_because(error).await),
        };
        // In a distributed job the first service worker syncs, since it completes the compactions.
        if wiring != Wiring::Distributed || services.is_none() {
            running.syncing = Some(Syncing::start(context.clone(), signals.clone()));
        }
        if wiring != Wiring::Distributed {
            running.serve(Router::new());
            running.services = services.map(|services| {
                Background::start(context, services, signals, Some(coordination.fence.clone()))
            });
        }
        storage.io().spawn(coordination.keep_alive());
        Ok(running)
    }

    /// Starts the timeline server if one is needed, with `more` routes beside those for the tasks.
    pub(crate) fn serve(&mut self, more: Router) {
        let routes = clients::routes(self.coordination.clone()).merge(more);
        self.server = self.port.take().map(|(port, ids)| {
            TimelineServer::start(port, self.coordination.markers.clone(), &*ids, routes)
        });
    }

    pub(crate) fn config(&self) -> &Arc<WriteConfig> {
        &self.coordination.config
    }

    pub(crate) fn storage(&self) -> &Storage {
        &self.coordination.storage
    }

    pub(crate) fn failure(&self) -> &Failure {
        &self.coordination.failure
    }

    pub(crate) fn address(&self) -> Option<&ServerAddress> {
        self.server.as_ref().map(TimelineServer::address)
    }

    pub(crate) fn stats(&self) -> Stats {
        *self.coordination.stats.lock()
    }

    /// Prepares the next checkpoint once its `reports` have come.
    pub(crate) fn prepare(
        &self,
        reports: impl Future<Output = Result<Vec<Report>>> + Send + 'static,
        positions: Positions,
        is_restorable: bool,
    ) -> Pending<Handle> {
        let coordination = self.coordination.clone();
        let flushing = coordination.signals.flushing();
        self.prepares.push(async move {
            let _flushing = flushing;
            let prepared = async {
                coordination
                    .prepare(coordination.failure.or(reports).await?, positions, is_restorable)
                    .await
            };
            let prepared = prepared.map_err(|error| coordination.failure.set(error));
            coordination.fence.explained(prepared).await
        })
    }

    pub(crate) fn commit(
        &self,
        handle: impl Future<Output = Result<Handle>> + Send + 'static,
    ) -> Pending<()> {
        let coordination = self.coordination.clone();
        self.commits.push(async move {
            let handle = handle.await?;
            coordination.fence.explained(coordination.commit(handle)).await
        })
    }

    /// Waits for the checkpoints and commits that have begun.
    pub(crate) async fn settle(&self) -> Result<()> {
        self.prepares.drain().await;
        self.commits.drain().await;
        self.failure().check()
    }

    /// Releases the table after a successful run. The tasks must have stopped.
    pub(crate) async fn release(&self) -> Result<()> {
        self.failure().stop();
        self.coordination.release(true).await
    }

    /// After the release, makes a final pass of the table services and a last sync, unless
    /// `cut_short` completes first.
    pub(crate) async fn finish(mut self, cut_short: impl Future<Output = ()>) -> Result<Stats> {
        let (services, mut cut_short) = (self.services.take(), pin!(cut_short));
        let passed = tokio::select! {
            biased;
            () = &mut cut_short => None,
            passed = OptionFuture::from(services.map(Background::finish)) => Some(passed.unwrap_or(Ok(()))),
        };
        let Some(passed) = passed else {
            self.stop_syncing().await;
            return Ok(self.stats());
        };
        tokio::select! {
            biased;
            () = cut_short => passed?,
            synced = self.finish_syncing() => passed.and(synced)?,
        }
        Ok(self.stats())
    }

    pub(crate) async fn finish_syncing(&mut self) -> Result<()> {
        OptionFuture::from(self.syncing.as_mut().map(Syncing::finish)).await.unwrap_or(Ok(()))
    }

    async fn stop_syncing(&mut self) {
        OptionFuture::from(self.syncing.take().map(Syncing::stop)).await;
    }

    /// Rolls back the rows that are not prepared, and releases the table. The tasks must have
    /// stopped.
    pub(crate) async fn abort(mut self) -> Result<Stats> {
        if let Some(services) = self.services.take() {
            services.stop().await;
        }
        self.failure().stop();
        // This returns the error that `stop` has just set.
        let _ = self.settle().await;
        self.coordination.release(false).await?;
        self.stop_syncing().await;
        Ok(self.stats())
    }

    /// Aborts because of `error`, and returns it. If the run turns out to be fenced, returns that
    /// instead.
    pub(crate) async fn abort_because(self, error: Error) -> Error {
        match self.abort().await {
            Err(fenced) if fenced.kind() == ErrorKind::Fenced => return fenced,
            Err(also) => tracing::debug!("the abort failed, so the next run cleans up: {also}"),
            Ok(_) => {}
        }
        error
    }
}
