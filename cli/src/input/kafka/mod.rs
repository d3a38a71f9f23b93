//! A Kafka topic as input. Its offsets live in the table's commits: weir joins no consumer group,
//! and only tells one how far it has come.

mod client;
mod fetch;
mod flags;
mod gap;
mod interleave;
mod key_order;
mod mark;
mod messages;
mod settings;
mod start;
mod tombstone;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rdkafka::error::KafkaResult;

use self::client::{Client, Logs};
use self::fetch::Fetcher;
pub(crate) use self::flags::KafkaFlags;
use self::flags::OnTombstone;
pub(crate) use self::gap::Gap;
use self::mark::Marks;
pub(crate) use self::settings::SCHEME;
use self::settings::Settings;
use self::tombstone::{PlainKeys, Tombstones};
pub(crate) use self::watch::Watch;
use super::flags::{Format, InputFlags, WrongCall};
use super::limits::Memory;
use super::pipeline::Jobs;
use super::target::Target;
use super::text::{Decoder, Inference, Records, Spelling, Stamper, Syntax};
use super::valve::Valve;

/// The remedy for a bad record of a topic.
pub(crate) const PAST_A_MESSAGE: &str =
    "To go on past a message, which cannot be changed, keep it aside with --dead-letters FOLDER";

/// How long a run that is meant to end waits at its start for a cluster that does not answer.
const START_PATIENCE: Duration = Duration::from_secs(60);
/// A new table's types are taken from the records that come within this time of the first.
const SAMPLE_TIME: Duration = Duration::from_millis(500);

pub(crate) struct Topic {
    pub(crate) name: Arc<str>,
    pub(crate) watch: Arc<Watch>,
    client: Arc<Client>,
    flags: KafkaFlags,
    syntax: Arc<Syntax>,
    valve: Valve,
    /// Where the run begins, and what the logs had then.
    marks: Marks,
    logs: Logs,
    plain_keys: PlainKeys,
    is_sampled: bool,
}

impl Topic {
    /// Checks the settings, without waiting for the cluster. `properties` are the client's.
    pub(crate) fn open(
        url: &str,
        (flags, format): (&KafkaFlags, Option<Format>),
        (properties, group): (&BTreeMap<String, String>, &str),
        memory_bytes: usize,
        valve: &Valve,
    ) -> Result<Self> {
        let syntax = match format {
            None | Some(Format::Jsonl) => Syntax::Json,
            Some(Format::DebeziumJson) => Syntax::Debezium,
            Some(_) => {
                bail!(WrongCall("a topic is read with --format jsonl or debezium-json".to_owned()))
            }
        };
        if matches!(syntax, Syntax::Debezium) && flags.tombstones == Some(OnTombstone::Delete) {
            bail!(WrongCall(
                "Debezium's delete events delete rows, and the tombstones after them are passed \
                 over. Leave --tombstones out"
                    .to_owned()
            ));
        }
        let client = Arc::new(Client::new(&Settings::new(
            url,
            properties,
            group,
            Memory::new(memory_bytes),
        )?)?);
        Ok(Self {
            name: client.settings.topic.as_str().into(),
            watch: Watch::new(client.clone()),
            client,
            flags: flags.clone(),
            syntax: Arc::new(syntax),
            valve: valve.clone(),
            marks: Marks::new(),
            logs: Logs::new(),
            plain_keys: PlainKeys::Unseen,
            is_sampled: false,
        })
    }

    fn patience(&self) -> Option<Duration> {
        (self.flags.until_caught_up && self.logs.is_empty()).then_some(START_PATIENCE)
    }

    fn ask<T>(&self, question: impl Fn(&Client) -> KafkaResult<T>) -> Result<T> {
        self.client.ask(self.patience(), &self.valve, question)
    }

    /// Blocks until records have named a column. They are read again later.
    pub(super) fn infer(&mut self, inference: &mut Inference, memory: Memory) -> Result<()> {
        self.is_sampled = matches!(*self.syntax, Syntax::Json);
        let has_unread = self.logs.iter().any(|(partition, log)| {
            self.marks.get(partition).is_some_and(|mark| mark.offset < log.end)
        });
        if !self.flags.until_caught_up && !has_unread {
            tracing::info!("the table is made once topic {} gets a record", self.name);
        }
        let (mut fetcher, mut first, mut bytes) = (Fetcher::new(self), None, 0);
        while let Some(messages) = fetcher.next(memory.block_bytes())? {
            inference
                .observe(&self.syntax, &messages, 0..messages.count())
                .map_err(|(_, error)| error)?;
            if inference.has_columns() {
                bytes += messages.memory_bytes();
                let has_waited = first.get_or_insert_with(Instant::now).elapsed() >= SAMPLE_TIME;
                if has_waited || bytes >= memory.sample_bytes() {
                    break;
                }
            }
        }
        Ok(())
    }

    pub(super) fn read(
        self,
        target: &Arc<Target>,
        flags: &InputFlags,
        memory: Memory,
        jobs: &Jobs,
    ) -> Result<()> {
        let syntax = (self.syntax.clone(), Spelling::new(flags, self.is_sampled));
        let decoder = Decoder::new(syntax, target, flags, memory, None);
        let table = &target.rules.mirror;
        let (mut stamper, mut tombstones) = match *self.syntax {
            Syntax::Debezium => (Stamper::new(target).filter(|_| table.stores_stamps), None),
            _ => (None, Tombstones::new(&self, table)),
        };
        let mut fetcher = Fetcher::new(&self);
        if stamper.is_none() && !table.key.is_empty() {
            fetcher = fetcher.interleaved(table, memory.fetch_bytes().0 / 2);
        }
        while let Some(mut messages) = fetcher.next(memory.block_bytes())? {
            // The messages before a tombstone that stops the run come first, and may have a fault too.
            let outcome = tombstones.as_mut().map_or(Ok(()), |it| it.make_deletes(&mut messages));
            if messages.count() > 0 {
                let (bytes, is_new_log) = (messages.memory_bytes(), messages.is_new_log);
                let mut records: Arc<dyn Records> = Arc::new(messages);
                if let Some(stamper) = &mut stamper {
                    records = stamper.of_topic(records, fetcher.partitions(), is_new_log);
                }
                decoder.submit((records, bytes), (), jobs)?;
            }
            outcome?;
        }
        Ok(())
    }
}
