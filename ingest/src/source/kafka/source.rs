//! A Kafka topic as a source. Its offsets are stored in the table's commits. weir joins no consumer
//! group, and only reports its progress to one.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use arrow::datatypes::{DataType, Fields, SchemaRef};
use async_trait::async_trait;
use weir_storage::Storage;
use weir_writer::{DryRun, Positions};

use crate::config::format::FormatKind;
use crate::config::kafka::{KafkaColumn, KafkaConfig, OnTombstone};
use crate::error::bail_usage;
use crate::format::added_columns;
use crate::format::debezium::json::DebeziumJson;
use crate::format::debezium::sequencer::Sequencer;
use crate::format::debezium::source_key::key_of_first_row;
use crate::format::debezium::stamper::Stamper;
use crate::format::decoder::Decoder;
use crate::format::message_values::MessageValues;
use crate::format::record_format::Format;
use crate::health::Health;
use crate::read_options::ReadOptions;
use crate::record::records::Records;
use crate::record::unpacked::framed;
use crate::registry::schemas::Schema;
use crate::setting;
use crate::source::kafka::client::Watermarks;
use crate::source::kafka::client_pool::ClientPool;
use crate::source::kafka::fetch::Fetcher;
use crate::source::kafka::parts::MessageParts;
use crate::source::kafka::sample::Sample;
use crate::source::kafka::start::{Beginning, PinUse};
use crate::source::kafka::tombstone::{PlainKeys, Tombstones};
use crate::source::kafka::topic::Topic;
use crate::source::record_source::{
    InferredSchema, RecordSource, Resumed, SourceInfo, SourceKind, start_reading,
};
use crate::target::{Rules, Target};
use crate::workers::{Chunks, Jobs};

/// A new table's types are taken from the records that come within this time of the first.
const SAMPLE_TIME: Duration = Duration::from_millis(500);

/// The offsets that a topic had when a bounded run first sampled it. All its samples end there, since one that has
/// found no key or no format must not be followed by one that finds columns in messages that have arrived since.
pub(crate) type SampledLogs = Arc<OnceLock<Watermarks>>;

pub(crate) struct KafkaSource {
    topic: Topic,
    has_events: bool,
    options: ReadOptions,
    /// The table's storage, where the starting offsets are pinned unless this is a dry run.
    storage: Storage,
    is_dry_run: bool,
    plain_keys: PlainKeys,
    /// Whether the table's types were inferred from the topic's first records.
    is_sampled: bool,
    sampled_logs: SampledLogs,
}

impl KafkaSource {
    /// Checks the settings, without waiting for the cluster.
    pub(crate) fn open(
        config: &KafkaConfig,
        options: &ReadOptions,
        table: &Storage,
        (health, sampled_logs, pool): (&Health, &SampledLogs, Option<ClientPool>),
        is_dry_run: bool,
    ) -> Result<Self> {
        if options.format.skip_lines > 0
            || options.format.delimiter.is_some()
            || options.format.has_header
        {
            bail_usage!(
                setting::HAS_HEADER,
                ", ",
                setting::SKIP_LINES,
                " and ",
                setting::DELIMITER,
                " are for files and standard input"
            );
        }
        if config.url.contains('*') {
            bail_usage!("a pattern of topics needs a table for each. Give it to ", setting::RUNNER);
        }
        let has_events = options.format.format.is_some_and(FormatKind::has_events);
        match options.format.format {
            None | Some(FormatKind::Jsonl | FormatKind::DebeziumJson) => {}
            Some(FormatKind::Avro | FormatKind::Protobuf | FormatKind::DebeziumAvro) => {
                if options.unpacker.registry.is_none() {
                    bail_usage!(
                        "the schemas of such a topic are in a registry. Pass ",
                        setting::SCHEMA_REGISTRY
                    );
                }
            }
            Some(_) => bail_usage!(
                "a topic is read with ",
                setting::FORMAT,
                " jsonl, avro, protobuf, debezium-json or debezium-avro"
            ),
        }
        if has_events && config.tombstones == Some(OnTombstone::Delete) {
            bail_usage!(
                "Debezium's delete events delete rows, and the tombstones after them are \
                 passed over. Leave ",
                setting::TOMBSTONES,
                " out"
            );
        }
        if config.start.is_some() && config.move_to.is_some() {
            bail_usage!(
                setting::START,
                " and ",
                setting::MOVE_TO,
                " exclude each other. Give one of them"
            );
        }
        let config =
            KafkaConfig { until_caught_up: config.until_caught_up || is_dry_run, ..config.clone() };
        Ok(Self {
            topic: Topic::open(&config, options, &format!("weir-{}", table.name()), health, pool)?,
            has_events,
            options: options.clone(),
            storage: table.clone(),
            is_dry_run,
            plain_keys: PlainKeys::Unseen,
            is_sampled: false,
            sampled_logs: sampled_logs.clone(),
        })
    }

    fn format(&self) -> Arc<dyn Format> {
        match self.has_events {
            true => Arc::new(DebeziumJson),
            false => Arc::new(MessageValues(self.options.unpacker.clone())),
        }
    }

    /// Reads messages as the table needs them from now on.
    fn adapt_to(&mut self, table: &DryRun, rules: &Rules) -> Result<()> {
        let (schema, given) = (table.schema(), &self.topic.config.kafka_columns);
        let stored = |column: &KafkaColumn| {
            schema.field_with_name(rules.unpacker.transforms().name_of(*column)).ok()
        };
        if let Some(new) = given.iter().find(|it| stored(it).is_none() && !rules.evolves) {
            bail_usage!(format!(
                "the table has no column {}, and its schema may not evolve",
                new.name()
            ));
        }
        self.options.unpacker = rules.unpacker.clone();
        self.topic.parts = Arc::new(MessageParts {
            unpacker: rules.unpacker.clone(),
            has_events: self.has_events,
            columns: KafkaColumn::ALL
                .into_iter()
                .filter(|it| given.contains(it) || stored(it).is_some())
                .collect(),
            has_binary_key: stored(&KafkaColumn::Key)
                .is_some_and(|it| *it.data_type() == DataType::Binary),
        });
        Ok(())
    }

    async fn seek(&mut self, stored: &Positions, uses_pin: bool) -> Result<Beginning> {
        let pin = match (uses_pin, self.is_dry_run) {
            (false, _) => PinUse::Ignore,
            (true, true) => PinUse::Read,
            (true, false) => PinUse::ReadAndWrite,
        };
        let beginning = self.topic.resume(stored, &self.storage, pin).await?;
        self.plain_keys = PlainKeys::of_table(&self.topic.name, stored)?;
        self.topic.monitor.start(&self.storage);
        Ok(beginning)
    }

    fn submit(&self, target: &Arc<Target>, jobs: &Jobs) -> Result<()> {
        let (rules, memory) = (&target.rules, self.options.memory);
        let style = self.options.text_style(self.is_sampled);
        let decoder = Decoder::new(self.format(), style, target, &self.options, None);
        let (known, added) = (target.fields(), self.topic.parts.fields()?);
        let new: Fields =
            added.iter().filter(|it| known.find(it.name()).is_none()).cloned().collect();
        target.evolve_schema(&new, |_| false);
        jobs.set_transforms([added_columns::transform(target, style)]);
        if self.has_events {
            return self.submit_events(Sequencer::new(target, decoder, jobs), rules);
        }
        let mut tombstones = Tombstones::new(&self.topic, rules, self.plain_keys);
        let mut fetcher = Fetcher::new(&self.topic);
        if !rules.key.is_empty() {
            fetcher = fetcher.interleaved(rules, self.waiting_bytes());
        }
        while let Some(mut messages) = fetcher.next(memory.block_bytes())? {
            // The messages before a fatal tombstone are still submitted, so that any error in them
            // is reported first.
            let outcome = tombstones.as_mut().map_or(Ok(()), |it| it.make_deletes(&mut messages));
            for columns in &messages.declared {
                target.take_declared(columns).map_err(|it| it.of(&messages.location(0)))?;
            }
            if messages.count() > 0 {
                let bytes = messages.memory_bytes();
                decoder.submit((Arc::new(messages), bytes), (), jobs)?;
            }
            outcome?;
        }
        Ok(())
    }

    fn submit_events(&self, mut sequencer: Sequencer<'_>, rules: &Rules) -> Result<()> {
        let is_ordered_by_stamps = rules.mirror.stores_stamps && !rules.key.is_empty();
        let mut fetcher =
            Fetcher::new(&self.topic).gated(is_ordered_by_stamps, self.waiting_bytes());
        let mut stamper = Stamper::new(rules);
        while let Some(messages) = fetcher.next(self.options.memory.block_bytes())? {
            if messages.count() > 0 {
                let (bytes, is_new_log) = (messages.memory_bytes(), messages.is_new_log);
                let stamped =
                    stamper.of_topic(Arc::new(messages), fetcher.partitions(), is_new_log);
                sequencer.submit((stamped, bytes), None, ())?;
            }
        }
        Ok(())
    }

    /// The memory for messages that wait for those of other partitions.
    fn waiting_bytes(&self) -> usize {
        self.options.memory.fetch_bytes().0 / 2
    }

    /// Moves to where a new table begins, and says so if that means waiting for a record.
    async fn seek_sample(&mut self) -> Result<()> {
        self.seek(&Positions::new(), true).await?;
        if self.topic.config.until_caught_up {
            self.topic.logs = self.sampled_logs.get_or_init(|| self.topic.logs.clone()).clone();
        }
        let topic = &self.topic;
        let has_unread = topic.logs.iter().any(|(partition, log)| {
            topic.cursors.get(partition).is_some_and(|cursor| cursor.offset < log.end)
        });
        if !topic.config.until_caught_up && !has_unread {
            tracing::info!("the table is made once topic {} gets a record", topic.name);
        }
        Ok(())
    }

    /// Returns a fetcher whose first change event is the earliest one of all partitions.
    fn sample_fetcher(&self) -> Fetcher<'_> {
        let fetcher = Fetcher::new(&self.topic);
        if self.has_events { fetcher.gated(true, self.waiting_bytes()) } else { fetcher }
    }
}

#[async_trait(?Send)]
impl RecordSource for KafkaSource {
    fn describe(&self) -> SourceInfo {
        SourceInfo {
            job_name: format!("kafka:{}", self.topic.name),
            kind: SourceKind::Log { is_bounded: self.topic.config.until_caught_up },
            total_bytes: None,
            may_hold_events: self.has_events,
        }
    }

    /// Blocks until the topic has a value whose schema the registry has, or one without a schema.
    async fn has_avro_events(&mut self) -> Result<bool> {
        let Some(registry) = self.options.unpacker.registry.clone() else { return Ok(false) };
        self.seek_sample().await?;
        let mut fetcher = Fetcher::new(&self.topic);
        while let Some(messages) = fetcher.next(self.options.memory.block_bytes())? {
            for value in (0..messages.count()).filter_map(|record| messages.given(record)) {
                match framed(value).map(|(id, _)| registry.fetched(id)) {
                    Some(Some(schema)) => {
                        return Ok(matches!(&*schema, Schema::Avro(it) if it.is_of_events()));
                    }
                    None if value.starts_with(b"{") => return Ok(false),
                    _ => {}
                }
            }
        }
        Ok(false)
    }

    /// Blocks until the topic has an event with a row, and returns the fields of its message's key.
    async fn infer_key(&mut self) -> Result<Vec<String>> {
        self.seek_sample().await?;
        let (mut fetcher, mut others) =
            (self.sample_fetcher(), Sample::new(&self.topic, &self.options));
        while let Some(messages) = fetcher.next(self.options.memory.block_bytes())? {
            if let Some(key) = key_of_first_row(&messages) {
                return key;
            }
            // This reports messages in another format, of which there might be no end.
            others.observe(&messages, &*self.format())?;
        }
        Ok(Vec::new())
    }

    /// Blocks until a record has given a column. The sampled records are read again when loading.
    async fn infer_schema(&mut self) -> Result<InferredSchema> {
        self.seek_sample().await?;
        self.is_sampled = !self.has_events;
        let (memory, mut sample) = (self.options.memory, Sample::new(&self.topic, &self.options));
        let (mut fetcher, mut first, mut bytes) = (self.sample_fetcher(), None, 0);
        while let Some(messages) = fetcher.next(memory.block_bytes())? {
            sample.observe(&messages, &*self.format())?;
            if sample.has_columns() {
                bytes += messages.memory_bytes();
                let has_waited = first.get_or_insert_with(Instant::now).elapsed() >= SAMPLE_TIME;
                if has_waited || bytes >= memory.sample_bytes() {
                    break;
                }
            }
        }
        sample.finish()
    }

    async fn resume(
        &mut self,
        stored: &Positions,
        table: &DryRun,
        rules: &Rules,
    ) -> Result<Resumed> {
        self.adapt_to(table, rules)?;
        // An overwrite ignores the stored offsets, since it would delete any rows that it skipped. For
        // the same reason, it begins where the table once did only if it is told so again.
        let uses_pin =
            !table.overwrites() || table.positions().is_none() || self.topic.config.start.is_some();
        let stored = if table.overwrites() { &Positions::new() } else { stored };
        let Beginning { mut positions, is_moved, is_new_log, is_rewound_unevenly } =
            self.seek(stored, uses_pin).await?;
        if is_new_log {
            positions.extend(rules.mirror.begin_epoch());
        }
        if self.has_events && (is_moved || is_new_log) {
            positions.extend([rules.mirror.note_gap()]);
        }
        if is_rewound_unevenly
            && !rules.key.is_empty()
            && !rules.debezium.events_win
            && !rules.mirror.protects_all_rows()
        {
            bail_usage!(
                "the messages that this ",
                setting::MOVE_TO,
                " reads again would replace rows from later ones in other partitions. Give \
                 it a time or `earliest`, which moves all partitions alike. If the topic has \
                 never gained partitions, you can pass ",
                setting::EVENTS_WIN,
                " instead"
            );
        }
        Ok(Resumed {
            first: positions,
            is_urgent: is_moved && !table.overwrites(),
            listener: Some(Box::new(self.topic.monitor.clone())),
            ..Resumed::default()
        })
    }

    fn read(self: Box<Self>, schema: SchemaRef, rules: Rules) -> Result<Chunks> {
        start_reading(&schema, rules, self.options.memory, move |target, jobs| {
            self.submit(target, jobs)
        })
    }
}
