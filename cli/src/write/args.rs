//! The arguments of `weir write`.

use std::io::{self, IsTerminal};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use weir_ingest::{FileConfig, Job, KafkaConfig, Pipeline, RegistryConfig, SourceConfig};
use weir_writer::{Budget, Sink};

use super::flags::{ColumnFlags, DebeziumFlags, InputFlags, KafkaFlags};
use crate::maintain::sync::SyncFlags;
use crate::monitor::MetricsFlag;
use crate::options::{OptionFlags, Options};
use crate::report::spell;
use crate::usage::UsageError;

const EXAMPLES: &str = "\
Examples:
  Append a folder of files to a table, which the first run creates:
    weir write ./lake/events logs/ --partition-by 'day(at)'

  Keep the newest row of each key:
    weir write ./lake/readings readings.csv --type mor --key station,day --order-by taken_at

  Later runs need no table flags. Delete some keys:
    weir write ./lake/readings gone.csv -o write.operation=delete

  Replace the partitions that a file has rows for:
    weir write ./lake/events corrected.csv -o write.operation=insert_overwrite

  Follow a stream:
    producer | weir write s3://lake/clicks --format jsonl --commit-every 10s

  Mirror a database table from Debezium's topic:
    weir write s3://lake/orders kafka://broker:9092/shop.public.orders --format debezium-json \\
      --type mor --buckets 8 --metrics 127.0.0.1:9400

  Make a table appear in Trino, Athena and DuckDB:
    weir write s3://lake/clicks clicks/ --catalog glue --catalog-table web.clicks --iceberg

A row whose _hoodie_is_deleted is true deletes its key. After a crash, run the same command again.";

const REGISTRY_PREFIX: &str = "schema.registry.";
/// The prefix of the options that are passed to the Kafka client.
const CLIENT_PREFIX: &str = "properties.";

const TABLE: &str = "The table (stored by the first run)";

/// Write files, standard input or a Kafka topic to a table, which is created if need be
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct WriteArgs {
    /// The table's path or URL
    pub(crate) table: String,

    /// Files, folders, - for standard input, or kafka://HOST:PORT/TOPIC. Files beside a topic are a backfill [default: -]
    #[arg(value_name = "INPUT")]
    inputs: Vec<String>,

    /// Commit this often, and at the end of input [default: 30s; an overwrite or bulk_insert is one
    /// commit]
    #[arg(long, value_name = "TIME", value_parser = parse_interval)]
    commit_every: Option<Duration>,

    /// Also commit after this many rows
    #[arg(long, value_name = "N")]
    commit_rows: Option<NonZeroUsize>,

    /// Write nothing: check the input, and show the table and how many rows share a key
    #[arg(long)]
    pub(super) dry_run: bool,

    /// Load files again that the table has already taken in
    #[arg(long)]
    replay: bool,

    /// Replace another job that owns the table
    #[arg(long)]
    pub(super) take_over: bool,

    /// Keep bad records in this folder or URL, and go on [default: a bad record stops the run]
    #[arg(long, value_name = "FOLDER")]
    pub(super) dead_letters: Option<String>,

    /// Stop after all when more than this share of 1,000 records in a row are bad
    #[arg(long, value_name = "PERCENT", default_value = "50%", value_parser = parse_percent, requires = "dead_letters")]
    max_rejects: u8,

    #[command(flatten)]
    pub(super) metrics: MetricsFlag,

    /// Rewrite files at each commit (cow, the default), or add logs that readers merge (mor)
    #[arg(long = "type", value_name = "cow|mor", value_parser = parse_table_type, help_heading = TABLE)]
    table_type: Option<String>,

    /// Hudi's table version. Engines on Hudi 0.14 or 0.15, such as Athena, need 6 [default: 9]
    #[arg(long, value_name = "6|9", help_heading = TABLE)]
    table_version: Option<String>,

    /// The record key. A table without one is append-only [default: none, or the message key of
    /// Debezium's topic]
    #[arg(long, value_name = "A,B", help_heading = TABLE)]
    key: Option<String>,

    /// Of the rows of a key, the greatest value wins; on a tie, or with none, the later row
    #[arg(long, value_name = "A,B", help_heading = TABLE)]
    order_by: Option<String>,

    /// Partition columns, or year(A), month(A), day(A) and hour(A) of a time
    #[arg(long, value_name = "A,B", help_heading = TABLE)]
    partition_by: Option<String>,

    /// The zone of times that state none, and of partitions by time, such as Europe/Paris [default:
    /// UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true, help_heading = TABLE)]
    time_zone: Option<String>,

    /// Use the bucket index, with so many file groups in each partition [default: the state index]
    #[arg(long, value_name = "N", help_heading = TABLE)]
    buckets: Option<NonZeroU32>,

    /// An Avro schema (.avsc) [default: inferred from the input]
    #[arg(long, value_name = "FILE", help_heading = TABLE)]
    schema: Option<PathBuf>,

    #[command(flatten)]
    sync: SyncFlags,

    #[command(flatten, next_help_heading = "Input")]
    input: InputFlags,

    #[command(flatten, next_help_heading = "Kafka (client settings: -o properties.NAME=VALUE)")]
    kafka: KafkaFlags,

    #[command(flatten, next_help_heading = "Columns (stored in the table)")]
    columns: ColumnFlags,

    #[command(flatten, next_help_heading = "Debezium")]
    debezium: DebeziumFlags,

    #[command(flatten)]
    options: OptionFlags,
}

impl WriteArgs {
    /// The topic among the inputs. Fails if there are several.
    fn topic_url(&self) -> Result<Option<&String>> {
        match Vec::from_iter(self.inputs.iter().filter(|it| it.starts_with(KafkaConfig::SCHEME)))[..]
        {
            [_, _, ..] => {
                bail!(UsageError("a table is filled from one topic at a time. Keep one".to_owned()))
            }
            ref one => Ok(one.first().copied()),
        }
    }

    /// The files among the inputs, if there is a topic too.
    pub(super) fn backfill(&self) -> Option<FileConfig> {
        let files: Vec<_> =
            self.inputs.iter().filter(|it| !it.starts_with(KafkaConfig::SCHEME)).cloned().collect();
        (!files.is_empty() && files.len() < self.inputs.len())
            .then(|| self.input.file_config(&files))
    }

    /// The topic's settings, if the inputs have one.
    pub(crate) fn topic(&self) -> Result<Option<KafkaConfig>> {
        Ok(if let SourceConfig::Kafka(topic) = self.source(&mut self.options()?)? {
            Some(topic)
        } else {
            None
        })
    }

    /// Returns the job that the arguments describe. `finish` adds the host's settings to its pipeline.
    pub(crate) fn job(&self, finish: impl FnOnce(Pipeline) -> Pipeline) -> Result<Job> {
        let pipeline = finish(self.pipeline(false)?.0.spelling(spell));
        let job = match self.backfill() {
            Some(files) => Job::with_backfill(pipeline, files)?,
            None => Job::new(pipeline),
        };
        Ok(if self.take_over { job.take_over() } else { job })
    }

    /// Returns the pipeline of the topic or else of the files, and its memory budget.
    pub(super) fn pipeline(&self, take_over: bool) -> Result<(Pipeline, Budget)> {
        let mut options = self.options()?;
        let (source, registry) = (self.source(&mut options)?, registry(&mut options)?);
        let table = options
            .into_iter()
            .fold(Sink::builder(&self.table), |table, (key, value)| table.option(key, value));
        let table = if take_over { table.take_over() } else { table };
        let budget = table.budget()?;
        let mut pipeline = Pipeline::new(table, source)
            .format(self.input.format_config())
            .columns(self.columns.config())
            .debezium(self.debezium.config());
        pipeline = registry.into_iter().fold(pipeline, Pipeline::schema_registry);
        pipeline = self.avro_schema()?.into_iter().fold(pipeline, Pipeline::avro_schema);
        pipeline = self.commit_every.into_iter().fold(pipeline, Pipeline::commit_every);
        pipeline = self.commit_rows.into_iter().fold(pipeline, Pipeline::commit_rows);
        if let Some(folder) = &self.dead_letters {
            pipeline = pipeline.dead_letters(folder).max_rejects(self.max_rejects);
        }
        Ok((pipeline, budget))
    }

    /// Builds the source from the inputs. For a topic, it moves the client's settings out of
    /// `options`.
    fn source(&self, options: &mut Options) -> Result<SourceConfig> {
        let refuse = |message: &str| Err(UsageError(message.to_owned()).into());
        if let Some(url) = self.topic_url()? {
            if self.replay {
                return refuse("--replay is for files. --move-to earliest reads a topic again");
            }
            if self.input.watch && self.backfill().is_none() {
                return refuse("--watch is for files. A topic is followed without it");
            }
            let mut topic = self.kafka.config(url);
            options.retain(|key, value| {
                let name = key.strip_prefix(CLIENT_PREFIX).filter(|it| !it.starts_with("hadoop."));
                name.map(|name| topic.properties.insert(name.to_owned(), value.clone())).is_none()
            });
            return Ok(topic.into());
        }
        if let Some(flag) = self.kafka.any() {
            bail!(UsageError(format!("{flag} goes with a kafka:// input")));
        }
        if self.inputs.is_empty() && io::stdin().is_terminal() {
            return refuse(
                "there is no input. Name a file or a folder, pipe records in, or pass `-` to \
                 type them.",
            );
        }
        let paths = if self.inputs.is_empty() { &["-".to_owned()][..] } else { &self.inputs };
        let mut files = self.input.file_config(paths);
        files.replay = self.replay;
        Ok(files.into())
    }

    fn avro_schema(&self) -> Result<Option<String>> {
        let Some(path) = &self.schema else { return Ok(None) };
        let json = std::fs::read_to_string(path)
            .map_err(|cause| UsageError(format!("cannot read {}: {cause}", path.display())))?;
        Ok(Some(json.trim_start_matches('\u{FEFF}').to_owned()))
    }

    /// Returns all options, including those that the shorthand flags set.
    fn options(&self) -> Result<Options> {
        let of_table = [
            ("--schema-registry", "schema.registry.url", self.kafka.schema_registry.clone()),
            ("--type", "table.type", self.table_type.clone()),
            ("--table-version", "hoodie.write.table.version", self.table_version.clone()),
            ("--key", "hoodie.datasource.write.recordkey.field", self.key.clone()),
            ("--order-by", "ordering.fields", self.order_by.clone()),
            (
                "--partition-by",
                "hoodie.datasource.write.partitionpath.field",
                self.partition_by.clone(),
            ),
            ("--on-unfilled", "write.unfilled", self.debezium.on_unfilled.clone()),
            ("--time-zone", "hoodie.keygen.timebased.timezone", self.time_zone.clone()),
            (
                "--buckets",
                "hoodie.bucket.index.num.buckets",
                self.buckets.map(|count| count.to_string()),
            ),
        ];
        self.options.gather(&[&of_table[..], &self.sync.shorthands()].concat())
    }
}

fn parse_table_type(text: &str) -> Result<String, &'static str> {
    match text.to_ascii_uppercase().as_str() {
        "COW" | "COPY_ON_WRITE" => Ok("COPY_ON_WRITE".to_owned()),
        "MOR" | "MERGE_ON_READ" => Ok("MERGE_ON_READ".to_owned()),
        _ => Err("give cow or mor"),
    }
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let interval = humantime::parse_duration(text).ok().filter(|interval| !interval.is_zero());
    interval.ok_or("give a time above zero with its unit, such as 500ms, 30s or 5m")
}

fn parse_percent(text: &str) -> Result<u8, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok().filter(|percent| *percent <= 100);
    percent.ok_or("give a whole percentage, such as 5%. At 100% rejects never stop the run")
}

/// Moves the registry's settings out of `options`.
fn registry(options: &mut Options) -> Result<Option<RegistryConfig>> {
    let mut properties = Options::new();
    options.retain(|key, value| {
        key.strip_prefix(REGISTRY_PREFIX)
            .map(|name| properties.insert(name.to_owned(), value.clone()))
            .is_none()
    });
    let Some(mut config) = properties.remove("url").map(RegistryConfig::new) else {
        let stray = properties
            .keys()
            .next()
            .map(|name| format!("{REGISTRY_PREFIX}{name} goes with --schema-registry"));
        return stray.map_or(Ok(None), |message| Err(UsageError(message).into()));
    };
    config.properties = properties;
    Ok(Some(config))
}
