//! How a run reads: the options that follow from its settings, and its source.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use weir_storage::Storage;
use weir_timeline::open_storage;
use weir_writer::{ErrorKind, Positions};

use crate::cdc::delivery;
use crate::config::format::FormatKind;
use crate::error::bail_usage;
use crate::limits::ReadMemory;
use crate::pipeline::dead_letters::letters_folder;
use crate::pipeline::settings::{PipelineSettings, SourceConfig};
use crate::read_options::ReadOptions;
use crate::registry::schemas::Registry;
use crate::setting;
use crate::source::files::folder::OwnFolders;
use crate::source::files::source::FileSource;
use crate::source::files::watch::{Watch, is_outdated_listing};
use crate::source::kafka::cursor;
use crate::source::kafka::source::{KafkaSource, SampledLogs};
use crate::source::record_source::RecordSource;
use crate::transform::remembered::Transforms;
use crate::unpacker::{UnpackSettings, Unpacker};

pub(crate) const ORDERING_OPTION: &str = "ordering.fields";
const PARTITION_OPTION: &str = "hoodie.datasource.write.partitionpath.field";
const EVOLUTION_OPTION: &str = "write.schema.evolution.enabled";

pub(crate) const INTERVAL_DEFAULT: Duration = Duration::from_secs(30);

/// Returns the transforms of the table that has these positions, with those that the settings add.
pub(super) fn transforms(settings: &PipelineSettings, stored: &Positions) -> Result<Transforms> {
    let mut transforms = Transforms::new(stored, &settings.columns)?;
    let schema = settings.avro_schema.as_deref().and_then(|json| serde_json::from_str(json).ok());
    // A mirror has units of its own.
    if let Some(schema) =
        schema.filter(|_| !settings.format.format.is_some_and(FormatKind::has_events))
    {
        transforms.epochs.state(&schema, "");
    }
    Ok(transforms)
}

pub(super) fn unpacker(
    settings: &PipelineSettings,
    registry: Option<Arc<Registry>>,
    transforms: Transforms,
    key: Vec<String>,
) -> Arc<Unpacker> {
    let format = settings.format.format;
    Unpacker::new(UnpackSettings { registry, transforms, format, key })
}

pub(crate) fn read_options(
    settings: &PipelineSettings,
    registry: Option<Arc<Registry>>,
) -> Result<ReadOptions> {
    let names = |key: &str| {
        let names = settings.table.option_value(key).into_iter().flat_map(|names| names.split(','));
        names.map(|name| name.trim().to_owned())
    };
    // A partition field may stand within a function, as in `day(at)`.
    let within = |name: String| Some(name.split_once('(')?.1.strip_suffix(')')?.to_owned());
    let defining =
        [setting::KEY_OPTION, ORDERING_OPTION, PARTITION_OPTION].into_iter().flat_map(names);
    if settings.format.delimiter.is_some_and(|it| !it.is_ascii() || b"\"\n\r".contains(&it)) {
        bail_usage!(setting::DELIMITER, " must be an ASCII character, and no quote or line end");
    }
    if settings.max_rejects.is_some_and(|it| it > 100 || settings.dead_letters.is_none()) {
        bail_usage!(
            setting::MAX_REJECTS,
            " is a percentage of at most 100, and goes with ",
            setting::DEAD_LETTERS
        );
    }
    let transforms = transforms(settings, &Positions::new())?;
    Ok(ReadOptions {
        unpacker: unpacker(settings, registry, transforms, names(setting::KEY_OPTION).collect()),
        format: settings.format.clone(),
        debezium: settings.debezium.clone(),
        memory: ReadMemory::new(settings.table.budget()?.source_bytes),
        cancellation: settings.cancellation.clone(),
        keeps_zeros: settings.avro_schema.is_none(),
        ordering_fields: names(ORDERING_OPTION).collect(),
        defining_columns: defining.chain(names(PARTITION_OPTION).filter_map(within)).collect(),
        is_frozen: names(EVOLUTION_OPTION).any(|value| value.eq_ignore_ascii_case("false")),
        lacks_key: settings.table.option_value(setting::KEY_OPTION).is_none(),
        keeps_rejects: settings.dead_letters.is_some(),
    })
}

/// Returns the columns to which this run's settings give a type.
pub(super) fn stated_columns(settings: &PipelineSettings) -> Vec<String> {
    let schema = settings.avro_schema.as_deref().and_then(|json| serde_json::from_str(json).ok());
    let schema: serde_json::Value = schema.unwrap_or_default();
    let fields = schema["fields"].as_array().into_iter().flatten();
    let names = fields.filter_map(|field| field["name"].as_str());
    let paths = settings.format.column_types.iter().map(|it| &*it.path);
    names
        .chain(paths.flat_map(|path| path.split('.').take(1).chain([path])))
        .map(str::to_owned)
        .collect()
}

/// What a run keeps from one pass over its source to the next.
pub(crate) struct Run<'a> {
    pub(crate) settings: &'a PipelineSettings,
    pub(crate) registry: Option<Arc<Registry>>,
    /// This is set if the run keeps loading the files that arrive.
    pub(crate) watch: Option<Arc<Watch>>,
    pub(crate) sampled: SampledLogs,
}

impl Run<'_> {
    fn own_folders(&self, table: &Storage) -> Result<OwnFolders> {
        let letters = self.settings.dead_letters.as_deref().map(letters_folder).transpose()?;
        Ok(OwnFolders::of(table, letters.as_ref()))
    }

    pub(super) fn open_source(
        &self,
        options: &ReadOptions,
        table: &Storage,
    ) -> Result<Box<dyn RecordSource>> {
        let settings = self.settings;
        Ok(match &settings.source {
            SourceConfig::Kafka(config) => Box::new(KafkaSource::open(
                config,
                options,
                table,
                (&settings.health, &self.sampled, settings.kafka_clients.clone()),
                settings.is_dry_run,
            )?),
            SourceConfig::Files(config) => {
                let folders = (table, &self.own_folders(table)?);
                Box::new(FileSource::open(
                    config,
                    options,
                    &settings.table,
                    folders,
                    self.watch.as_deref(),
                )?)
            }
        })
    }

    /// Waits until the watched inputs may have something to load. Returns false if none are watched, or
    /// once the run is cancelled.
    pub(super) async fn wait_for_files(&self) -> Result<bool> {
        let settings = self.settings;
        if self.watch.is_none() || settings.turns.is_some() {
            return Ok(false);
        }
        let table = open_storage(settings.table.location(), settings.table.given_store())?;
        let pause = || tokio::time::sleep(settings.commit_every.unwrap_or(INTERVAL_DEFAULT));
        while settings.cancellation.run_until_cancelled(pause()).await.is_some() {
            if self.has_new_files(&table)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Lists the watched inputs, and returns whether they may have something to load.
    pub(crate) fn has_new_files(&self, table: &Storage) -> Result<bool> {
        let (Some(watch), SourceConfig::Files(config)) = (&self.watch, &self.settings.source)
        else {
            return Ok(false);
        };
        match watch.has_news(config, &self.own_folders(table)?) {
            Err(error) if is_outdated_listing(&error) => Ok(false),
            outcome => outcome,
        }
    }

    /// Returns whether a look has failed only because a file has moved, so that the next one goes on.
    pub(super) fn can_refresh_files(&self, error: &anyhow::Error) -> bool {
        let watch = self.watch.as_ref().filter(|_| is_outdated_listing(error));
        watch
            .inspect(|watch| watch.refresh_files())
            .inspect(|_| tracing::debug!("{error:#}"))
            .is_some()
    }

    /// Returns whether the settings leave the format to a topic's schemas, and those are Debezium's.
    pub(super) async fn has_avro_events(&self) -> Result<bool> {
        let (settings, table) = (self.settings, &self.settings.table);
        let is_topic = matches!(settings.source, SourceConfig::Kafka(_));
        if self.registry.is_none() || settings.format.format.is_some() || !is_topic {
            return Ok(false);
        }
        let positions = match table.table().open().await {
            Err(error) if error.kind() == ErrorKind::NotFound => Positions::default(),
            table => table?.positions().clone(),
        };
        // A table that has read a topic says what it is, so that a quiet topic is not waited for.
        let is_mirror = positions.contains_key(delivery::STORED);
        if is_mirror || cursor::topics(&positions).next().is_some() {
            return Ok(is_mirror);
        }
        let (options, storage) = (
            read_options(settings, self.registry.clone())?,
            open_storage(table.location(), table.given_store())?,
        );
        self.open_source(&options, &storage)?.has_avro_events().await
    }
}
