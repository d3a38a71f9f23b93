//! What a runner is given: one table's pipeline, or a pattern of topics with a table for each.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use weir_timeline::open_storage;

use super::pool::{MIB, least_ceiling};
use crate::config::files::FileConfig;
use crate::config::format::{FormatConfig, FormatKind};
use crate::config::kafka::KafkaConfig;
use crate::error::{bail_usage, into_public};
use crate::health::Health;
use crate::pipeline::builder::Pipeline;
use crate::pipeline::reading::{ORDERING_OPTION, read_options};
use crate::pipeline::settings::{PipelineSettings, SourceConfig};
use crate::setting;
use crate::source::kafka::client_settings::{ClientSettings, address, refused};

/// Makes the job of a topic, from its name and the text that each `*` of the pattern stands for.
pub(super) type JobMaker = Arc<dyn Fn(&str, &[&str]) -> weir_writer::Result<Job> + Send + Sync>;

/// One entry of a [`Runner`](crate::Runner).
#[derive(Clone)]
#[must_use]
pub struct Job {
    pub(super) kind: JobKind,
    pub(super) revision: String,
    pub(super) is_enabled: bool,
}

#[derive(Clone)]
pub(super) enum JobKind {
    Table(Box<TableJob>),
    Topics(Box<KafkaConfig>, JobMaker),
}

/// The pipelines of one table, which take turns.
#[derive(Clone)]
pub(super) struct TableJob {
    pub(super) topic: Option<PipelineSettings>,
    pub(super) files: Option<PipelineSettings>,
    pub(super) take_over: bool,
}

impl Job {
    /// A job that runs `pipeline`. The runner replaces its cancellation and its health, and sizes its memory.
    pub fn new(Pipeline(mut settings): Pipeline) -> Self {
        let source = match &settings.source {
            SourceConfig::Kafka(config) => address(&config.url).map_or("", |(_, topic)| topic),
            SourceConfig::Files(_) => "files",
        };
        if settings.table.option_value(setting::JOB_OPTION).is_none() {
            let name = format!("run:{source}");
            settings.table = settings.table.option(setting::JOB_OPTION, name);
        }
        let (topic, files) = match settings.source {
            SourceConfig::Kafka(_) => (Some(settings), None),
            SourceConfig::Files(_) => (None, Some(settings)),
        };
        Self::of(JobKind::Table(Box::new(TableJob { topic, files, take_over: false })))
    }

    /// A job that loads `files` beside the topic of `pipeline`, between the topic's commits. A table with a key needs
    /// an ordering field for this. The formats CSV, Parquet and Arrow apply to the files, Debezium's to both inputs,
    /// and any other to the topic. The format of an input that gets none is detected.
    pub fn with_backfill(pipeline: Pipeline, files: FileConfig) -> weir_writer::Result<Self> {
        let mut job = Self::new(pipeline);
        let JobKind::Table(table) = &mut job.kind else { unreachable!("a new job has a table") };
        let Some(topic) = &mut table.topic else {
            weir_storage::fail!(
                InvalidOptions,
                "a backfill goes with a pipeline that reads a topic"
            );
        };
        let mut backfill =
            PipelineSettings { source: files.into(), registry: None, ..topic.clone() };
        let given = topic.format.format;
        let is_of_files = |kind: &FormatKind| {
            matches!(kind, FormatKind::Csv | FormatKind::Parquet | FormatKind::Arrow)
        };
        backfill.format.format =
            given.filter(|it| is_of_files(it) || *it == FormatKind::DebeziumJson);
        let format = given.filter(|it| !is_of_files(it));
        topic.format = FormatConfig {
            format,
            delimiter: None,
            has_header: false,
            skip_lines: 0,
            ..topic.format.clone()
        };
        table.files = Some(backfill);
        Ok(job)
    }

    /// A job for each topic that matches the URL of `pattern`, also for those that are created later. In the topic's
    /// name, `*` stands for any text. `make` gets a topic's name, and the text that each `*` stands for.
    ///
    /// A job that is given for the same table by itself takes the place of the pattern's.
    pub fn for_topics(
        pattern: KafkaConfig,
        make: impl Fn(&str, &[&str]) -> weir_writer::Result<Self> + Send + Sync + 'static,
    ) -> Self {
        Self::of(JobKind::Topics(Box::new(pattern), Arc::new(make)))
    }

    fn of(kind: JobKind) -> Self {
        Self { kind, revision: String::new(), is_enabled: true }
    }

    /// Names this version of the job's settings. An update starts a table again only if its revision has changed.
    pub fn revision(self, revision: impl Into<String>) -> Self {
        Self { revision: revision.into(), ..self }
    }

    /// Whether the job runs. One that does not still keeps a pattern from running its table.
    pub fn enabled(self, is_enabled: bool) -> Self {
        Self { is_enabled, ..self }
    }

    /// Replaces another job that owns the table, once. [`SinkBuilder::take_over`](weir_writer::SinkBuilder::take_over)
    /// would do that at every turn.
    pub fn take_over(mut self) -> Self {
        if let JobKind::Table(table) = &mut self.kind {
            table.take_over = true;
        }
        self
    }

    /// Makes the checks that need no request, for a runner with this memory ceiling. Returns the table's location in
    /// the form by which the runner knows it, unless the job is a pattern.
    pub fn check(&self, ceiling_bytes: usize) -> weir_writer::Result<Option<String>> {
        match &self.kind {
            JobKind::Table(table) => table.check(ceiling_bytes).map(Some),
            JobKind::Topics(pattern, _) => {
                client_settings(pattern, &Health::default()).map(|_| None)
            }
        }
        .map_err(into_public)
    }
}

impl From<Pipeline> for Job {
    fn from(pipeline: Pipeline) -> Self {
        Self::new(pipeline)
    }
}

// The settings are left out, since they may hold secrets.
impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").finish_non_exhaustive()
    }
}

/// Returns the settings of a client that only asks for metadata.
pub(super) fn client_settings(config: &KafkaConfig, health: &Health) -> Result<ClientSettings> {
    let settings =
        ClientSettings::new(config, "weir", crate::limits::ReadMemory::new(8 * MIB), health)?;
    settings.config.create_native_config().map_err(refused)?;
    Ok(settings)
}

impl TableJob {
    /// The settings that the table's pipelines have in common.
    pub(super) fn settings(&self) -> &PipelineSettings {
        self.topic.as_ref().or(self.files.as_ref()).expect("a job has a source")
    }

    pub(super) fn kafka(&self) -> Option<&KafkaConfig> {
        match &self.topic.as_ref()?.source {
            SourceConfig::Kafka(config) => Some(config),
            SourceConfig::Files(_) => None,
        }
    }

    pub(super) fn file_config(&self) -> Option<&FileConfig> {
        match &self.files.as_ref()?.source {
            SourceConfig::Files(config) => Some(config),
            SourceConfig::Kafka(_) => None,
        }
    }

    pub(super) fn has_backfill(&self) -> bool {
        self.topic.is_some() && self.files.is_some()
    }

    fn check(&self, ceiling_bytes: usize) -> Result<String> {
        let PipelineSettings { table, format, .. } = self.settings();
        self.topic.iter().chain(&self.files).try_for_each(|it| read_options(it, None).map(drop))?;
        self.kafka().map(|it| client_settings(it, &Health::default())).transpose()?;
        if self.kafka().is_some_and(|it| it.url.contains('*')) {
            bail_usage!("a pattern of topics needs a table for each. Give it to ", setting::RUNNER);
        }
        let is_once =
            |it: &FileConfig| it.replay || it.paths.iter().any(|path| path == Path::new("-"));
        let operation =
            table.option_value("write.operation").unwrap_or_default().to_ascii_lowercase();
        if self.file_config().is_some_and(is_once) || operation.starts_with("insert_overwrite") {
            bail_usage!(
                "an overwrite, standard input and ",
                setting::REPLAY,
                " need a run of their own, which is not interrupted"
            );
        }
        let lacks_order = table.option_value(setting::KEY_OPTION).is_some()
            && table.option_value(ORDERING_OPTION).is_none()
            && !format.format.is_some_and(FormatKind::has_events);
        let least = least_ceiling(table)?;
        if least > ceiling_bytes {
            bail_usage!(format!(
                "the table needs {} MiB of memory, and the process has {} MiB. Give it more, or set fewer or smaller tasks",
                least / MIB,
                ceiling_bytes / MIB
            ));
        }
        if self.has_backfill() && lacks_order {
            return Err(unordered_backfill());
        }
        Ok(open_storage(table.location(), table.given_store())?.location().to_owned())
    }
}

pub(super) fn unordered_backfill() -> anyhow::Error {
    let ordering = weir_writer::Term::option(ORDERING_OPTION);
    weir_storage::error!(
        InvalidOptions,
        ["rows from the files would replace newer ones from the topic. A table with a key needs ", ordering, " for a backfill"]
    )
    .into()
}
