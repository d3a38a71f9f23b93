//! Puts a run's inputs and its table together from the arguments, and writes no row.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use arrow::datatypes::{DataType, Field, Schema};
use parking_lot::Mutex;
use weir_timeline::Storage;
use weir_writer::internal::{Budget, Preview};
use weir_writer::{ErrorKind, Positions, Sink, SinkBuilder};

use super::WriteArgs;
use super::mirror::{self, Units};
use super::resume::{self, Notes};
use crate::input::{
    DELETED, Format, InputFlags, Inputs, Mirror, Order, POSITION, Rules, Topic, Valve, WrongCall,
};

const JOB_OPTION: &str = "write.client.id";
const ORDERING_OPTION: &str = "ordering.fields";
const CLIENT_PREFIX: &str = "properties.";

pub(super) struct Job<'a> {
    args: &'a WriteArgs,
    valve: &'a Valve,
    pub(super) builder: SinkBuilder,
    pub(super) budget: Budget,
    pub(super) storage: Storage,
    /// The Kafka client's settings.
    properties: BTreeMap<String, String>,
    has_name: bool,
    /// Whether a new table is to be ordered by its events' stamps.
    needs_position: bool,
    units: Units,
}

impl<'a> Job<'a> {
    pub(super) fn new(args: &'a WriteArgs, valve: &'a Valve) -> Result<Self> {
        let (mut options, mut properties) = (args.options()?, BTreeMap::new());
        options.retain(|key, value| {
            let name = key
                .strip_prefix(CLIENT_PREFIX)
                .filter(|it| args.topic().is_some() && !it.starts_with("hadoop."));
            name.map(|name| properties.insert(name.to_owned(), value.clone())).is_none()
        });
        let has_name = options.contains_key(JOB_OPTION);
        let needs_position = args.input.format == Some(Format::DebeziumJson)
            && !options.contains_key(ORDERING_OPTION);
        let builder = options
            .into_iter()
            .fold(Sink::builder(&args.table), |builder, (key, value)| builder.option(key, value));
        Ok(Self {
            args,
            valve,
            budget: builder.budget()?,
            builder: if args.take_over { builder.take_over() } else { builder },
            storage: Storage::open(&args.table)?,
            properties,
            has_name,
            needs_position,
            units: Units::new(),
        })
    }

    pub(super) fn open_inputs(&mut self) -> Result<Inputs> {
        let (args, bytes) = (self.args, self.budget.source_bytes);
        let (inputs, kind) = match args.topic() {
            Some(url) => {
                let client = (&self.properties, &*format!("weir-{}", self.storage.name()));
                let topic =
                    Topic::open(url, (&args.kafka, args.input.format), client, bytes, self.valve)?;
                let kind = format!("kafka:{}", topic.name);
                (Inputs::of_topic(topic, &args.input, bytes), kind)
            }
            None => {
                let letters = args.dead_letters.as_deref().map(Storage::open_folder).transpose();
                let folder = |it: &Storage| it.is_local().then(|| it.location().into());
                let flags = InputFlags {
                    table_folder: folder(&self.storage),
                    letters_folder: letters.context("--dead-letters")?.as_ref().and_then(folder),
                    ..args.input.clone()
                };
                let inputs = Inputs::open(&args.inputs, &flags, bytes)?;
                let kind = if inputs.is_stream() { "stdin" } else { "files" };
                (inputs, kind.to_owned())
            }
        };
        let flag = args.mirror.any().or(args.input.accept_untyped.then_some("--accept-untyped"));
        if let Some(flag) = flag.filter(|_| !inputs.may_hold_events()) {
            bail!(WrongCall(format!("{flag} goes with --format debezium-json")));
        }
        if !self.has_name {
            self.builder = self.builder.clone().option(JOB_OPTION, kind);
        }
        Ok(inputs.with_valve(self.valve))
    }

    /// The table as it is or would be made. Nothing if there is none, and no record to infer one from.
    pub(super) async fn preview(&mut self, inputs: &mut Inputs) -> Result<Option<Preview>> {
        let is_mirror = self.args.input.format == Some(Format::DebeziumJson);
        let given = self.args.avro_schema()?;
        let mut with_given = |builder: SinkBuilder, has_position| match &given {
            Some(given) if is_mirror => {
                let json;
                (json, self.units) = mirror::table_schema(given, has_position);
                builder.avro_schema(json)
            }
            Some(given) => builder.avro_schema(given),
            None => builder,
        };
        self.builder = with_given(self.builder.clone(), false);
        let preview = match self.builder.preview().await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let Some(fields) = self.infer(inputs).await? else { return Ok(None) };
                self.builder = self.builder.clone().schema(Arc::new(Schema::new(fields)));
                self.order_by_position();
                self.builder.preview().await?
            }
            Ok(preview)
                if preview.positions().is_none() && preview.is_keyed() && self.needs_position =>
            {
                self.builder = with_given(self.builder.clone(), true);
                self.order_by_position();
                self.builder.preview().await?
            }
            preview => preview?,
        };
        let is_new = preview.positions().is_none();
        self.args.input.check_column_types(preview.schema().fields(), is_new)?;
        if preview.ordering() == [POSITION]
            && self.args.input.format.is_none()
            && !inputs.may_hold_events()
        {
            bail!(WrongCall("the table mirrors Debezium's events. Pass --format debezium-json, or the --format of other input".to_owned()));
        }
        if is_mirror && !preview.is_keyed() {
            bail!(WrongCall(NO_KEY.to_owned()));
        }
        Ok(Some(preview))
    }

    fn order_by_position(&mut self) {
        if self.needs_position {
            self.builder = self.builder.clone().option(ORDERING_OPTION, POSITION);
        }
    }

    async fn infer(&self, inputs: &mut Inputs) -> Result<Option<Vec<Field>>> {
        let is_mirror = self.args.input.format == Some(Format::DebeziumJson);
        if is_mirror && !self.args.has_key()? {
            bail!(WrongCall(NO_KEY.to_owned()));
        }
        let inferred = async {
            if let Some(topic) = &mut inputs.topic {
                topic.resume(&Positions::new(), &self.storage, !self.args.dry_run).await?;
                topic.watch.start(self.storage.name());
            }
            inputs.infer_schema()
        };
        let schema = match inferred.await {
            Ok(Some(schema)) => schema,
            Err(error) if !self.valve.has_caused(&error) => return Err(error),
            _ => return Ok(None),
        };
        if !is_mirror {
            mirror::warn_of_envelopes(&schema);
        }
        let position = self.needs_position.then(|| Field::new(POSITION, DataType::Utf8, true));
        let drops_mark = !is_mirror && self.args.has_key()? && !self.args.mirror.soft_deletes;
        Ok(Some(
            schema
                .fields()
                .iter()
                .filter(|field| !(drops_mark && field.name() == DELETED))
                .map(|it| Field::clone(it).with_nullable(true))
                .chain(position)
                .collect(),
        ))
    }

    /// Has the inputs go on from the `stored` positions.
    pub(super) async fn resume(
        &self,
        inputs: &mut Inputs,
        stored: &Positions,
        table: &Preview,
    ) -> Result<Notes> {
        let mut notes =
            resume::resume(inputs, &self.storage, stored, table, self.args.replay).await?;
        let (mut is_new_log, mut is_rewound_unevenly) = (false, false);
        if let Some(topic) = &mut inputs.topic {
            // What an overwrite skipped, it would delete.
            let stored = if table.overwrites() { &Positions::new() } else { stored };
            let beginning = topic.resume(stored, &self.storage, !self.args.dry_run).await?;
            topic.watch.start(self.storage.name());
            (is_new_log, is_rewound_unevenly) =
                (beginning.is_new_log, beginning.is_rewound_unevenly);
            notes.first.extend(beginning.positions);
            notes.are_urgent = beginning.is_moved && !table.overwrites();
        }
        let mirror =
            self.args.mirror.mirror(table, &self.units, (stored, &mut notes.first), is_new_log)?;
        let orders_all_rows =
            |order: &Mutex<Order>| mirror.stores_stamps && !order.lock().has_earlier_epochs();
        if is_rewound_unevenly
            && inputs.may_hold_events()
            && !mirror.events_win
            && !mirror.order.as_deref().is_none_or(orders_all_rows)
        {
            bail!(WrongCall(UNEVEN_REWIND.to_owned()));
        }
        inputs.rules = Rules {
            evolves: table.evolves(),
            deletes_all: table.deletes_all(),
            zone: table.time_zone(),
            deletes_flattened: table.is_keyed() && !self.args.mirror.soft_deletes,
            mirror: Mirror { accepts_untyped: self.args.input.accept_untyped, ..mirror },
        };
        Ok(notes)
    }
}

const UNEVEN_REWIND: &str = "the events that this --move-to reads again would replace rows from \
    later events in other partitions. Give it a time or `earliest`, which moves all partitions \
    alike. If the topic has never gained partitions, you can pass --events-win instead";

const NO_KEY: &str = "Debezium's events change rows by their key, which this table would lack. \
    Give a new table the source's primary key with --key";
