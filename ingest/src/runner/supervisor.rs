//! Starts and stops the tables of a runner, as its jobs and its clusters' topics come and go.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::select_all;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use weir_storage::{error, fail, log_error};
use weir_timeline::open_storage;
use weir_writer::object_store::ObjectStore;
use weir_writer::{Budget, Error, Result, SharedThreads, Sink};

use super::job::{Job, JobKind, JobMaker, TableJob, client_settings};
use super::pattern::wildcards;
use super::pool::{PROCESS_BYTES, Pool, turn_bytes};
use super::table::{HEALTH_CHECK, Shared, Table};
use crate::config::kafka::KafkaConfig;
use crate::error::into_public;
use crate::health::Health;
use crate::pipeline::event::Summary;
use crate::source::kafka::client_settings::address;
use crate::source::kafka::cluster::Cluster;

/// Runs any number of [`Job`]s in one process, under one memory ceiling.
///
/// Each table commits at its own interval, and an idle one holds no memory. A table that fails stops alone, and is
/// tried again if that can help.
///
/// ```no_run
/// # use weir_ingest::{FormatKind, Job, KafkaConfig, Pipeline, Runner};
/// # use weir_writer::Sink;
/// # async fn mirror() -> weir_writer::Result<()> {
/// let pattern = KafkaConfig::new("kafka://broker:9092/shop.public.*");
/// let job = Job::for_topics(pattern, |topic, names| {
///     let table = Sink::builder(format!("s3://lake/shop/{}", names[0]));
///     let source = KafkaConfig::new(format!("kafka://broker:9092/{topic}"));
///     Ok(Pipeline::new(table, source).format(FormatKind::DebeziumJson).into())
/// });
/// let outcomes = Runner::new([job]).memory(512 << 20).run().await?;
/// # Ok(())
/// # }
/// ```
#[must_use]
pub struct Runner {
    jobs: Vec<Job>,
    updates: Option<BoxStream<'static, Vec<Job>>>,
    ceiling_bytes: usize,
    until_caught_up: bool,
    stops_at_failure: bool,
    cancellation: CancellationToken,
    health: Health,
}

/// What a runner has done for one table.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TableOutcome {
    /// The sum of its turns.
    pub summary: Summary,
    /// The error of its last turn, if that has failed.
    pub error: Option<Error>,
}

impl Runner {
    /// Creates a runner whose ceiling is [`Self::default_ceiling`].
    pub fn new(jobs: impl IntoIterator<Item = impl Into<Job>>) -> Self {
        Self {
            jobs: jobs.into_iter().map(Into::into).collect(),
            updates: None,
            ceiling_bytes: Self::default_ceiling(),
            until_caught_up: false,
            stops_at_failure: false,
            cancellation: CancellationToken::new(),
            health: Health::default(),
        }
    }

    /// About the memory that one sink would take on this machine.
    pub fn default_ceiling() -> usize {
        Self::ceiling_for(Sink::builder("").budget().unwrap_or_default())
    }

    /// The ceiling under which a single table gets this budget.
    pub fn ceiling_for(budget: Budget) -> usize {
        turn_bytes(budget) + PROCESS_BYTES
    }

    /// Sets the memory ceiling of the whole process.
    pub fn memory(self, ceiling_bytes: usize) -> Self {
        Self { ceiling_bytes, ..self }
    }

    /// Whether the run ends once every table has read the input that there is.
    pub fn until_caught_up(self, until_caught_up: bool) -> Self {
        Self { until_caught_up, ..self }
    }

    /// Makes the first failure of a table end the run, with no retry.
    pub fn stop_at_failure(self) -> Self {
        Self { stops_at_failure: true, ..self }
    }

    /// Replaces the jobs with each item of `updates`. A table goes on undisturbed if its job has the same
    /// [revision](Job::revision), and one that has failed is tried again. An update that fails its checks is logged
    /// and ignored.
    pub fn updates(self, updates: impl Stream<Item = Vec<Job>> + Send + 'static) -> Self {
        Self { updates: Some(updates.boxed()), ..self }
    }

    /// Lets `token` stop the run. Each table then commits what it has read.
    pub fn cancellation(self, cancellation: CancellationToken) -> Self {
        Self { cancellation, ..self }
    }

    /// Reports each table's failures to `health`, under the table's location.
    pub fn health(self, health: Health) -> Self {
        Self { health, ..self }
    }

    /// Checks all jobs, and runs them until it is cancelled or no table has more input. It fails only at those checks.
    /// The result has each table by its location, or by its topic's URL if no job could be made for that.
    pub async fn run(self) -> Result<BTreeMap<String, TableOutcome>> {
        let Self {
            jobs,
            updates,
            ceiling_bytes,
            until_caught_up,
            stops_at_failure,
            cancellation,
            health,
        } = self;
        let is_single =
            updates.is_none() && matches!(&jobs[..], [Job { kind: JobKind::Table(_), .. }]);
        let shared = Shared {
            pool: Pool::new(ceiling_bytes, !is_single),
            threads: SharedThreads::start()?,
            until_caught_up,
            stops_at_failure,
        };
        let mut supervisor = Supervisor {
            ceiling_bytes,
            shared: Arc::new(shared),
            stop: cancellation.child_token(),
            health,
            wanted: BTreeMap::new(),
            patterns: Vec::new(),
            clusters: BTreeMap::new(),
            stores: HashMap::new(),
            started: BTreeMap::new(),
            tasks: JoinSet::new(),
            outcomes: BTreeMap::new(),
        };
        let _stops_when_dropped = supervisor.stop.clone().drop_guard();
        supervisor.take(jobs)?;
        supervisor
            .supervise(updates.unwrap_or(stream::empty().boxed()))
            .await
            .map(|()| supervisor.outcomes)
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner").finish_non_exhaustive()
    }
}

struct Pattern {
    config: KafkaConfig,
    make: JobMaker,
    cluster: Cluster,
    /// The topics that have been matched against it, or `None` until its cluster has answered.
    seen: Option<Vec<String>>,
}

/// A table whose task has been started.
struct Started {
    revision: String,
    stop: CancellationToken,
    retry: Arc<Notify>,
    is_running: bool,
}

/// The brokers and the client settings of a cluster.
type ClusterKey = (String, BTreeMap<String, String>);

struct Supervisor {
    ceiling_bytes: usize,
    shared: Arc<Shared>,
    stop: CancellationToken,
    health: Health,
    /// The job of each table, and whether a pattern has made it.
    wanted: BTreeMap<String, (Job, bool)>,
    patterns: Vec<Pattern>,
    clusters: BTreeMap<ClusterKey, Cluster>,
    /// The client of each bucket.
    stores: HashMap<String, Arc<dyn ObjectStore>>,
    started: BTreeMap<String, Started>,
    tasks: JoinSet<(String, (Summary, Option<Error>))>,
    outcomes: BTreeMap<String, TableOutcome>,
}

impl Supervisor {
    async fn supervise(&mut self, mut updates: BoxStream<'static, Vec<Job>>) -> Result<()> {
        let stop = self.stop.clone();
        loop {
            self.match_topics();
            self.start_and_stop();
            let may_get_tables = !stop.is_cancelled()
                && self.patterns.iter().any(|it| !self.shared.until_caught_up || it.seen.is_none());
            let may_get_updates = !stop.is_cancelled()
                && !self.shared.until_caught_up
                && updates.size_hint().1 != Some(0);
            if self.tasks.is_empty() && !may_get_tables && !may_get_updates {
                return Ok(());
            }
            let mut clusters: Vec<_> =
                self.patterns.iter().map(|it| it.cluster.topics.clone()).collect();
            let changes: Vec<_> = clusters.iter_mut().map(|it| Box::pin(it.changed())).collect();
            let has_patterns = !changes.is_empty();
            tokio::select! {
                () = stop.cancelled(), if !stop.is_cancelled() => {}
                _ = async { select_all(changes).await }, if has_patterns && may_get_tables => {}
                Some(ended) = self.tasks.join_next() => self.note_end(ended.map_err(Error::internal)?),
                update = updates.next(), if may_get_updates => match update.map(|jobs| self.take(jobs)) {
                    None => updates = stream::empty().boxed(),
                    Some(Ok(())) => {}
                    Some(Err(error)) => log_error!["the jobs stay as they are: ", error.message()],
                },
            }
        }
    }

    /// Makes `jobs` the wanted ones, if all pass their checks.
    fn take(&mut self, jobs: Vec<Job>) -> Result<()> {
        let (mut wanted, mut patterns) = (BTreeMap::new(), Vec::new());
        for job in jobs {
            match (job.check(self.ceiling_bytes)?, &job.kind) {
                (Some(table), _) if wanted.contains_key(&table) => {
                    fail!(InvalidOptions, "two jobs write {table}. Keep one")
                }
                (Some(table), _) => drop(wanted.insert(table, (job, false))),
                (None, JobKind::Topics(config, make)) if job.is_enabled => {
                    let (config, make, cluster) =
                        (config.as_ref().clone(), make.clone(), self.cluster(config)?);
                    patterns.push(Pattern { config, make, cluster, seen: None });
                }
                (None, _) => {}
            }
        }
        // The checks of topics that got no job are made again.
        let is_unmade = |name: &&String| name.starts_with(KafkaConfig::SCHEME);
        self.outcomes.keys().filter(is_unmade).for_each(|name| self.health.remove_table(name));
        self.outcomes.retain(|name, _| !is_unmade(&name));
        (self.wanted, self.patterns) = (wanted, patterns);
        self.forget_unused_clusters();
        self.started.retain(|_, table| table.is_running);
        self.started.values().for_each(|table| table.retry.notify_waiters());
        Ok(())
    }

    /// A client with a former address or password would go on failing the health check.
    fn forget_unused_clusters(&mut self) {
        let of_tables = self.wanted.values().filter_map(|(job, _)| table_job(job)?.kafka());
        let used = Vec::from_iter(of_tables.chain(self.patterns.iter().map(|it| &it.config)));
        self.clusters.retain(|(brokers, properties), _| {
            let is_at_brokers = |url| address(url).is_ok_and(|(it, _)| it == brokers);
            used.iter().any(|it| it.properties == *properties && is_at_brokers(&it.url))
        });
    }

    fn cluster(&mut self, config: &KafkaConfig) -> Result<Cluster> {
        let brokers = address(&config.url).map_err(into_public)?.0;
        match self.clusters.entry((brokers.to_owned(), config.properties.clone())) {
            Entry::Occupied(known) => Ok(known.get().clone()),
            Entry::Vacant(new) => {
                let settings =
                    client_settings(config, &self.health.of_table(&format!("kafka://{brokers}")));
                Ok(new
                    .insert(settings.and_then(|it| Cluster::start(&it)).map_err(into_public)?)
                    .clone())
            }
        }
    }

    /// Makes a job for each topic that a pattern has not seen yet.
    fn match_topics(&mut self) {
        let mut made = Vec::new();
        for Pattern { config, make, cluster, seen } in &mut self.patterns {
            let topics = cluster.topics.borrow_and_update();
            let (brokers, pattern) = address(&config.url).unwrap_or_default();
            let Some(names) = &topics.names else {
                if let Some(fault) =
                    topics.fault.as_ref().filter(|_| self.shared.until_caught_up && seen.is_none())
                {
                    made.push((
                        config.url.clone(),
                        Err(error!(Unavailable, "Kafka does not answer: {fault}")),
                    ));
                    *seen = Some(Vec::new());
                }
                continue;
            };
            if seen.as_ref().is_some_and(|seen| seen.iter().eq(names)) {
                continue;
            }
            if seen.is_none() && !names.iter().any(|it| wildcards(pattern, it).is_some()) {
                tracing::warn!("no topic matches {} so far", config.url);
            }
            let known = seen.replace(names.iter().cloned().collect()).unwrap_or_default();
            for topic in names.iter().filter(|it| known.binary_search(it).is_err()) {
                made.extend(
                    wildcards(pattern, topic)
                        .map(|texts| (format!("kafka://{brokers}/{topic}"), make(topic, &texts))),
                );
            }
        }
        for (topic, job) in made {
            if let Err(error) = job.and_then(|job| self.add_made(job)) {
                log_error!["{topic} gets no table: ", error.message()];
                self.health.of_table(&topic).fail_after(
                    HEALTH_CHECK,
                    Duration::ZERO,
                    error.to_string(),
                );
                self.outcomes.entry(topic).or_default().error = Some(error);
            }
        }
    }

    fn add_made(&mut self, job: Job) -> Result<()> {
        let Some(table) = job.check(self.ceiling_bytes)? else {
            fail!(InvalidOptions, "a pattern's job must be that of one table")
        };
        let topic = |job: &Job| Some(table_job(job)?.kafka()?.url.clone());
        match self.wanted.entry(table) {
            Entry::Vacant(new) => drop(new.insert((job, true))),
            Entry::Occupied(other) if other.get().1 && topic(&other.get().0) != topic(&job) => {
                fail!(
                    InvalidOptions,
                    "{} is the table of another topic. Give each its own",
                    other.key()
                )
            }
            Entry::Occupied(_) => {}
        }
        Ok(())
    }

    /// Stops the tables whose jobs are gone or have changed, and starts those that have no task.
    fn start_and_stop(&mut self) {
        // A table may still belong to a pattern whose cluster has not answered.
        let is_complete = self.patterns.iter().all(|it| it.seen.is_some());
        for (table, Started { revision, stop, .. }) in &self.started {
            if self
                .wanted
                .get(table)
                .map_or(is_complete, |(job, _)| !job.is_enabled || job.revision != *revision)
            {
                stop.cancel();
            }
        }
        let is_due = |(table, (job, _)): &(&String, &(Job, bool))| {
            job.is_enabled && !self.started.contains_key(*table)
        };
        let due: Vec<_> = self
            .wanted
            .iter()
            .filter(is_due)
            .map(|(table, (job, _))| (table.clone(), job.clone()))
            .collect();
        for (location, job) in
            due.into_iter().filter(|_| !self.stop.is_cancelled()).collect::<Vec<_>>()
        {
            let (stop, retry) = (self.stop.child_token(), Arc::new(Notify::new()));
            let table = self.table(&location, &job, (stop.clone(), retry.clone()));
            self.started.insert(
                location.clone(),
                Started { revision: job.revision, stop, retry, is_running: true },
            );
            let span = tracing::info_span!("job", table = location);
            if let Err(error) = &table {
                span.in_scope(|| log_error!["the table cannot be started: ", error.message()]);
                let health = self.health.of_table(&location);
                health.fail_after(HEALTH_CHECK, Duration::ZERO, error.to_string());
            }
            let run = async move {
                match table {
                    Ok(table) => (location, Box::pin(table.run()).await),
                    Err(error) => (location, (Summary::default(), Some(error))),
                }
            };
            self.tasks.spawn(run.instrument(span));
        }
    }

    fn table(
        &mut self,
        location: &str,
        job: &Job,
        signals: (CancellationToken, Arc<Notify>),
    ) -> Result<Table> {
        let mut job = table_job(job).expect("only a table's job is wanted").clone();
        let bucket = location.splitn(4, '/').take(3).collect::<Vec<_>>().join("/");
        let given = job.settings().table.given_store();
        // Unlike the name of the table, the location as given keeps the escapes of a URL.
        let store = given.clone().or(self.stores.get(&bucket).cloned());
        let storage = open_storage(job.settings().table.location(), store)?;
        if let Some(client) = storage.client().filter(|_| given.is_none()) {
            self.stores.insert(bucket, client.clone());
            for settings in job.topic.iter_mut().chain(&mut job.files) {
                settings.table = settings.table.clone().store(client.clone());
            }
        }
        let mut topic = None;
        if let Some(config) = job.kafka() {
            let (name, cluster) =
                (address(&config.url).map_err(into_public)?.1, self.cluster(config)?);
            cluster.watch(name);
            topic = Some((name.to_owned(), cluster));
        }
        Ok(Table::new(
            (job, storage),
            topic,
            self.shared.clone(),
            self.health.of_table(location),
            signals,
        ))
    }

    fn note_end(&mut self, (table, (summary, error)): (String, (Summary, Option<Error>))) {
        let outcome = self.outcomes.entry(table.clone()).or_default();
        let earlier = std::mem::replace(&mut outcome.summary, summary);
        outcome.summary.stats += earlier.stats;
        outcome.summary.rejected += earlier.rejected;
        let Entry::Occupied(mut started) = self.started.entry(table.clone()) else { return };
        if started.get().stop.is_cancelled() && !self.stop.is_cancelled() {
            // An update has stopped it, and may have a new job for it.
            tracing::info!("{table} is stopped, and other commands can take it");
            started.remove();
            self.health.remove_table(&table);
            outcome.error = None;
            return;
        }
        started.get_mut().is_running = false;
        if error.is_some() && self.shared.stops_at_failure {
            self.stop.cancel();
        }
        outcome.error = error;
    }
}

fn table_job(job: &Job) -> Option<&TableJob> {
    if let JobKind::Table(table) = &job.kind { Some(table) } else { None }
}
