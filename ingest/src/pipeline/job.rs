//! Resolves a run's source and table from the settings, without writing any row.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use arrow::datatypes::{DataType, Field, Fields, Schema};
use weir_storage::Storage;
use weir_storage::log_warning;
use weir_timeline::{Properties, open_storage};
use weir_writer::{DryRun, ErrorKind, Positions, SinkBuilder};

use crate::cancellation::is_cancellation;
use crate::cdc::mirror::{MirrorState, POSITION, Units};
use crate::cdc::source_table::SourceTable;
use crate::cdc::step::TableStep;
use crate::config::debezium::OnRepeat;
use crate::config::format::FormatKind;
use crate::error::bail_usage;
use crate::format::debezium::avro_schema::table_schema;
use crate::format::infer::column_types::check_column_types;
use crate::limits::ReadMemory;
use crate::names::DELETED;
use crate::pipeline::dead_letters::letters_folder;
use crate::pipeline::error_tolerance::ErrorTolerance;
use crate::pipeline::settings::{PipelineSettings, SourceConfig};
use crate::pipeline::steps::filled_columns;
use crate::read_options::ReadOptions;
use crate::retype::TypeOrigins;
use crate::setting;
use crate::source::files::source::FileSource;
use crate::source::kafka::source::KafkaSource;
use crate::source::record_source::{InferredSchema, Resumed, Source, SourceInfo, SourceKind};
use crate::target::Rules;

const JOB_OPTION: &str = "write.client.id";
const ORDERING_OPTION: &str = "ordering.fields";
const PARTITION_OPTION: &str = "hoodie.datasource.write.partitionpath.field";
const NULL_PARTITION_OPTION: &str = "write.delete.null-partition";
const EVOLUTION_OPTION: &str = "write.schema.evolution.enabled";

const MAX_REJECTS_DEFAULT: u8 = 50;
const INTERVAL_DEFAULT: Duration = Duration::from_secs(30);
/// An interval that is longer than any run, but can be added to an `Instant` without overflow.
const INTERVAL_MAX: Duration = Duration::from_secs(1 << 32);

pub(crate) struct Job<'a> {
    pub(crate) settings: &'a PipelineSettings,
    /// The user's builder, with the job's name and the table's schema.
    pub(crate) builder: SinkBuilder,
    pub(crate) storage: Storage,
    pub(crate) source: Box<dyn Source>,
    /// The inferred columns whose names had to change.
    pub(crate) renamed: Vec<(String, String)>,
    /// This and `resumed` are set by [`Self::resume`].
    pub(crate) rules: Rules,
    pub(crate) resumed: Resumed,
    options: ReadOptions,
    /// The units of the events' time columns, according to the given schema.
    units: Units,
    /// Where the types of a new table came from.
    origins: Option<TypeOrigins>,
    /// This and `due_step` are set by [`Self::resume`] too. These positions go with the first rows.
    pub(crate) with_first_rows: Positions,
    /// A step that an earlier run has left, with the positions to store once it is taken.
    pub(crate) due_step: Option<(TableStep, Positions)>,
}

impl<'a> Job<'a> {
    pub(crate) fn open(settings: &'a PipelineSettings) -> Result<Self> {
        let (mut builder, options) = (settings.table.clone(), read_options(settings)?);
        let storage = open_storage(builder.location(), builder.given_store())?;
        let source = open_source(settings, &options, &storage)?;
        let SourceInfo { job_name, may_hold_events, kind, .. } = source.describe();
        let debezium = &settings.debezium;
        let only_for_events = [
            (setting::DECIMAL_HANDLING, debezium.decimal_handling.is_some()),
            (setting::TRUST_KEY, debezium.trust_key),
            (setting::EVENTS_WIN, debezium.events_win && !matches!(kind, SourceKind::Log { .. })),
            (setting::ACCEPT_UNTYPED, debezium.accept_untyped),
            (setting::ON_SNAPSHOT, debezium.on_snapshot.is_some()),
            (setting::ON_REPEAT, debezium.on_repeat.is_some()),
        ];
        if let Some((given, _)) =
            only_for_events.into_iter().find(|(_, is_set)| *is_set && !may_hold_events)
        {
            bail_usage!(given, " goes with ", setting::FORMAT, " debezium-json");
        }
        if builder.option_value(JOB_OPTION).is_none() {
            builder = builder.option(JOB_OPTION, job_name);
        }
        // A null partition in a delete is safe to allow: if an event may have lost its old
        // partition, the run stops before the sink sees it.
        let has_events = settings.format.format == Some(FormatKind::DebeziumJson);
        if has_events && builder.option_value(NULL_PARTITION_OPTION).is_none() {
            builder = builder.option(NULL_PARTITION_OPTION, true);
        }
        let (renamed, rules, resumed, units, origins, with_first_rows, due_step) =
            Default::default();
        Ok(Self {
            settings,
            builder,
            storage,
            source,
            renamed,
            rules,
            resumed,
            options,
            units,
            origins,
            with_first_rows,
            due_step,
        })
    }

    /// Opens the source again, because it may have skipped input based on outdated positions.
    pub(crate) fn reopen_source(&mut self) -> Result<()> {
        self.source = open_source(self.settings, &self.options, &self.storage)?;
        Ok(())
    }

    fn is_mirror(&self) -> bool {
        self.settings.format.format == Some(FormatKind::DebeziumJson)
    }

    fn has_key(&self) -> bool {
        self.builder.option_value(setting::KEY_OPTION).is_some()
    }

    /// Returns the existing table, or the one that would be created. Returns `None` if there is no
    /// table and no record to infer one from.
    pub(crate) async fn resolve_table(&mut self) -> Result<Option<DryRun>> {
        if self.is_mirror() && !self.has_key() && Properties::load(&self.storage).await?.is_none() {
            let key = match self.source.infer_key().await {
                Err(error) if is_cancellation(&*error) => return Ok(None),
                key => key?,
            };
            if !key.is_empty() {
                self.builder = self.builder.clone().option(setting::KEY_OPTION, key.join(","));
            }
        }
        // A new mirror has its events' stamps, unless the user orders it by a field.
        let needs_position = self.is_mirror() && self.options.ordering_fields.is_empty();
        self.use_given_schema(false);
        let table = match self.builder.dry_run().await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let Some(mut fields) = self.infer().await? else { return Ok(None) };
                if needs_position {
                    fields.push(Field::new(POSITION, DataType::Utf8, true));
                    self.order_by_stamps();
                }
                self.builder = self.builder.clone().schema(Arc::new(Schema::new(fields)));
                self.builder.dry_run().await?
            }
            Ok(table) if table.positions().is_none() && needs_position => {
                if self.settings.avro_schema.is_none() {
                    bail_usage!(
                        "a new mirror takes its source's types from `Pipeline::avro_schema`, \
                         and not from the sink's builder"
                    );
                }
                self.use_given_schema(true);
                self.order_by_stamps();
                self.builder.dry_run().await?
            }
            table => table?,
        };
        if table.positions().is_none() && self.origins.is_none() {
            let mut origins = TypeOrigins::of_new_table([]);
            origins.state(table.schema().fields().iter().map(|field| field.name().clone()));
            self.origins = Some(origins);
        }
        let format = &self.settings.format;
        check_column_types(
            &format.column_types,
            table.schema().fields(),
            table.positions().is_none(),
        )?;
        if table.ordering() == [POSITION]
            && format.format.is_none()
            && !self.source.describe().may_hold_events
        {
            bail_usage!(
                "the table mirrors Debezium's events. Pass ",
                setting::FORMAT,
                " debezium-json, or the ",
                setting::FORMAT,
                " of other input"
            );
        }
        Ok(Some(table))
    }

    /// An append-only table has the stamps too, but nothing to order by them.
    fn order_by_stamps(&mut self) {
        if self.has_key() {
            self.builder = self.builder.clone().option(ORDERING_OPTION, POSITION);
        }
    }

    fn use_given_schema(&mut self, has_position: bool) {
        let Some(mut json) = self.settings.avro_schema.clone() else { return };
        if self.is_mirror() {
            (json, self.units) = table_schema(&json, has_position);
        }
        self.builder = self.builder.clone().avro_schema(json);
    }

    /// Infers the columns of a new table. Returns `None` if the source ends or is cancelled before
    /// any record.
    async fn infer(&mut self) -> Result<Option<Vec<Field>>> {
        let InferredSchema { fields, renamed, mut declared } =
            match self.source.infer_schema().await {
                Err(error) if is_cancellation(&*error) => return Ok(None),
                inferred => inferred?,
            };
        if self.is_mirror() {
            declared.extend(fields.iter().map(|field| field.name().clone()));
        } else {
            warn_of_envelopes(&fields);
        }
        (self.renamed, self.origins) = (renamed, Some(TypeOrigins::of_new_table(declared)));
        let drops_mark =
            !self.is_mirror() && self.has_key() && !self.settings.debezium.soft_deletes;
        let kept = fields.iter().filter(|field| !(drops_mark && field.name() == DELETED));
        Ok((!fields.is_empty())
            .then(|| kept.map(|it| Field::clone(it).with_nullable(true)).collect()))
    }

    /// Returns the time between commits, which is [`INTERVAL_MAX`] for an operation that commits
    /// once.
    pub(crate) fn commit_interval(&self, table: &DryRun) -> Result<Duration> {
        let PipelineSettings { commit_every, commit_rows, .. } = self.settings;
        if commit_every.is_some_and(|interval| interval.is_zero()) {
            bail_usage!(setting::COMMIT_EVERY, " must be above zero");
        }
        if table.overwrites() && (commit_every.is_some() || commit_rows.is_some()) {
            bail_usage!(
                "an overwrite is one commit, since a second would replace the first. Leave ",
                setting::COMMIT_EVERY,
                " and ",
                setting::COMMIT_ROWS,
                " out"
            );
        }
        let is_one_commit = table.overwrites() || table.is_bulk() && commit_every.is_none();
        if is_one_commit && self.source.describe().kind == (SourceKind::Log { is_bounded: false }) {
            bail_usage!(
                "this write.operation commits at the end of the input, which a topic has \
                 with ",
                setting::UNTIL_CAUGHT_UP
            );
        }
        let default = if is_one_commit { INTERVAL_MAX } else { INTERVAL_DEFAULT };
        Ok(commit_every.unwrap_or(default).min(INTERVAL_MAX))
    }

    /// Resumes the source from the `stored` positions, and sets the rules for parsing.
    pub(crate) async fn resume(&mut self, stored: &Positions, table: &DryRun) -> Result<()> {
        let mut debezium = self.settings.debezium.clone();
        // An overwrite leaves no row that its events could undo.
        debezium.events_win |= table.overwrites();
        debezium.on_repeat = debezium.on_repeat.or(table.overwrites().then_some(OnRepeat::Keep));
        let (mut mirror, updates) = MirrorState::load(
            table,
            stored,
            &self.units,
            debezium.decimal_handling,
            self.builder.given_clock().now(),
        )?;
        let stored_origins = TypeOrigins::of_table(stored)?;
        let mut origins = self.origins.clone().unwrap_or_else(|| stored_origins.clone());
        origins.state(stated_columns(self.settings));
        self.with_first_rows =
            origins.position().filter(|_| origins != stored_origins).into_iter().collect();
        let mut source_table = SourceTable::clone(&mirror.source_table());
        if source_table.pending.is_some() {
            mirror.filled = filled_columns(&self.builder, &source_table).await?;
        }
        self.due_step = (source_table.end_snapshot(debezium.on_snapshot))
            .map(|step| (step, [source_table.position()].into()));
        mirror.publish(&source_table);
        let columns = table.schema();
        let columns = columns.fields().iter().map(|field| field.name().clone());
        self.rules = Rules {
            location: self.storage.location().to_owned(),
            derived: columns.filter(|name| table.is_derived(name)).collect(),
            origins,
            zone: table.time_zone(),
            evolves: table.evolves(),
            deletes_all: table.deletes_all(),
            key: table.key().to_vec(),
            partition: table.partition().to_vec(),
            ordering: table.ordering().to_vec(),
            is_global: table.is_global(),
            debezium,
            mirror,
        };
        self.resumed = self.source.resume(stored, table, &self.rules).await?;
        self.resumed.first.extend(updates);
        Ok(())
    }

    pub(crate) fn error_tolerance(&self) -> ErrorTolerance {
        let percent_max = (self.settings.dead_letters.as_ref())
            .map(|_| self.settings.max_rejects.unwrap_or(MAX_REJECTS_DEFAULT));
        ErrorTolerance::new(
            percent_max,
            matches!(self.source.describe().kind, SourceKind::Log { .. }),
        )
    }
}

fn read_options(settings: &PipelineSettings) -> Result<ReadOptions> {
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
    Ok(ReadOptions {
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
fn stated_columns(settings: &PipelineSettings) -> Vec<String> {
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

fn open_source(
    settings: &PipelineSettings,
    options: &ReadOptions,
    table: &Storage,
) -> Result<Box<dyn Source>> {
    Ok(match &settings.source {
        SourceConfig::Kafka(config) => Box::new(KafkaSource::open(
            config,
            options,
            table,
            &settings.health,
            settings.is_dry_run,
        )?),
        SourceConfig::Files(config) => {
            let letters = settings.dead_letters.as_deref().map(letters_folder).transpose()?;
            Box::new(FileSource::open(config, options, &settings.table, table, letters.as_ref())?)
        }
    })
}

/// Warns if the columns look like Debezium's envelope, which plain JSON would store as it is.
fn warn_of_envelopes(inferred: &Fields) {
    let has_all = |names: &[&str]| names.iter().all(|name| inferred.find(name).is_some());
    if has_all(&["op", "after", "source"]) || has_all(&["schema", "payload"]) {
        log_warning!(
            "the records look like Debezium's events. To mirror their rows, pass ",
            setting::FORMAT,
            " debezium-json; if they are flattened, have the connector send them without \
                 schemas"
        );
    }
}
