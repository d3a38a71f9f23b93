//! A Kafka client, and the metadata requests that weir makes with it.

use std::collections::BTreeMap;
use std::ops::{Deref, Range};
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use tokio_util::sync::CancellationToken;
use weir_storage::error;

use crate::cancellation::check_cancelled;
use crate::config::kafka::Offsets;
use crate::source::kafka::client_pool::Settings;
use crate::source::kafka::client_settings::{ClientSettings, refused};
use crate::source::kafka::connection::{ClientEvents, Connection};
use crate::source::kafka::topic_id::topic_id;

pub(crate) const ANSWER_TIME: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How long to retry an unknown topic. A new topic takes a moment to reach every broker.
const UNKNOWN_TOPIC_PATIENCE: Duration = Duration::from_secs(3);
/// How long to retry a topic that was seen before. A broker that has just started knows no topics.
const MISSING_TOPIC_PATIENCE: Duration = Duration::from_secs(30);
pub(super) const HEALTH_CHECK: &str = "kafka";

/// Each partition's range of offsets, up to its first open transaction.
pub(crate) type Watermarks = BTreeMap<i32, Range<i64>>;

/// A client for one topic. If its settings have a pool, it takes its connection from there, and returns it.
pub(crate) struct Client {
    connection: Connection,
    /// The settings and the generation under which the connection goes back to the pool.
    lease: (Settings, u64),
    pub(crate) settings: ClientSettings,
}

impl Deref for Client {
    type Target = BaseConsumer<ClientEvents>;

    fn deref(&self) -> &Self::Target {
        self.connection.0.as_ref().expect("the client is not dropped")
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let Some(pool) = self.settings.pool.clone().filter(|_| self.unassign().is_ok()) else {
            return;
        };
        // This frees what was fetched of the partitions. No later poll would return it.
        while self.poll(Duration::from_millis(1)).is_some() {}
        if !self.context().is_spoilt.load(Ordering::Relaxed) && self.last_error().is_none() {
            self.context().has_seen_topic.store(false, Ordering::Relaxed);
            let (settings, generation) = std::mem::take(&mut self.lease);
            pool.put(settings, Connection(self.connection.0.take()), generation);
        }
    }
}

impl Client {
    /// A client that can also read and report the offsets of its group.
    pub(crate) fn new(settings: &ClientSettings) -> Result<Self> {
        Self::open(settings.clone(), &[])
    }

    /// A client that fetches messages. It has topic debug logging, which [`Self::has_other_topic`] depends on.
    pub(crate) fn reader(settings: &ClientSettings) -> Result<Self> {
        let mut settings = settings.clone();
        let debug = settings
            .config
            .get("debug")
            .map_or("topic".to_owned(), |given| format!("{given},topic"));
        settings.config.set("debug", debug).set_log_level(RDKafkaLogLevel::Debug);
        Self::open(settings, &["group.id"])
    }

    /// A connection from the pool may differ in the `irrelevant` settings.
    fn open(settings: ClientSettings, irrelevant: &[&str]) -> Result<Self> {
        let all = settings.config.config_map().into_iter();
        let relevant = all.filter(|(name, _)| !irrelevant.contains(name));
        let key: Settings =
            relevant.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let (idle, generation) = settings.pool.as_ref().map(|it| it.take(&key)).unwrap_or_default();
        let connection = idle
            .map_or_else(|| Connection::open(&settings.config, settings.token_server.clone()), Ok)
            .map_err(refused)?;
        let client = Self { connection, lease: (key, generation), settings };
        // A token is fetched when the client is polled, and no request is sent before that.
        if client.settings.token_server.is_some() {
            client.serve_events();
        }
        Ok(client)
    }

    /// Begins to fetch more partitions. An earlier user of the connection may have paused them.
    pub(crate) fn fetch_from(
        &self,
        offsets: impl IntoIterator<Item = (i32, Offset)>,
    ) -> KafkaResult<()> {
        let list = self.list(offsets)?;
        self.resume(&list.clone())?;
        self.incremental_assign(&list)?;
        if self.settings.pool.is_some() {
            // A client that is connected already would wait up to a second before it looks a new topic
            // up. If this request fails, that lookup still follows.
            let _ = self.fetch_metadata(Some(&self.settings.topic), RETRY_PAUSE);
        }
        Ok(())
    }

    /// Returns whether the topic was recreated. librdkafka then continues at the same offsets, and
    /// reports the change only in its debug log. That log shares a queue with the messages, so the
    /// report arrives before any message of the new topic.
    pub(crate) fn has_other_topic(&self) -> bool {
        let events = self.context();
        events.is_spoilt.load(Ordering::Relaxed)
            && events.recreated.lock().contains(&self.settings.topic)
    }

    /// Keeps the connection out of the pool.
    pub(crate) fn spoil(&self) {
        self.context().is_spoilt.store(true, Ordering::Relaxed);
    }

    /// Returns the topic's id, or `None` for brokers before Kafka 2.8.
    pub(crate) fn topic_id(&self) -> KafkaResult<Option<String>> {
        let id = topic_id(self.client().native_client(), &self.settings.topic, ANSWER_TIME)?;
        if let Some((pool, id)) = self.settings.pool.as_ref().zip(id.as_ref()) {
            pool.note_id(&self.settings.topic, id);
        }
        Ok(id)
    }

    pub(crate) fn list(
        &self,
        offsets: impl IntoIterator<Item = (i32, Offset)>,
    ) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(&self.settings.topic, partition, offset)?;
        }
        Ok(list)
    }

    pub(crate) fn logs(&self) -> KafkaResult<Watermarks> {
        let metadata = self.fetch_metadata(Some(&self.settings.topic), ANSWER_TIME)?;
        let topic =
            metadata.topics().first().ok_or(KafkaError::MetadataFetch(Code::UnknownTopic))?;
        if let Some(error) = topic.error() {
            return Err(KafkaError::MetadataFetch(error.into()));
        }
        self.context().has_seen_topic.store(true, Ordering::Relaxed);
        let at = |offset| self.offsets_at(topic.partitions().iter().map(|it| (it.id(), offset)));
        let (starts, ends) = (at(Offset::Beginning)?, at(Offset::End)?);
        let log = |id: i32| Some((id, *starts.get(&id)?..*ends.get(&id)?));
        let logs: Option<Watermarks> =
            topic.partitions().iter().map(|partition| log(partition.id())).collect();
        logs.ok_or(KafkaError::MetadataFetch(Code::LeaderNotAvailable))
    }

    /// Returns the first offset at or after each time, for the partitions that have one.
    pub(crate) fn offsets_at(
        &self,
        times: impl IntoIterator<Item = (i32, Offset)>,
    ) -> KafkaResult<Offsets> {
        known(&self.offsets_for_times(self.list(times)?, ANSWER_TIME)?)
    }

    /// Retries `question` until it succeeds, fails permanently, or `patience` runs out. The health
    /// check fails while it waits.
    pub(crate) fn ask<T>(
        &self,
        patience: Option<Duration>,
        cancellation: &CancellationToken,
        question: impl Fn(&Self) -> KafkaResult<T>,
    ) -> Result<T> {
        let (asked, mut unknown_since) = (Instant::now(), None);
        loop {
            check_cancelled(cancellation)?;
            let error = match question(self) {
                Ok(answer) => {
                    self.note_answer();
                    return Ok(answer);
                }
                Err(error) => error,
            };
            let (cause, reason) = self.cause_of(&error);
            let topic = &self.settings.topic;
            match cause {
                Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => {
                    let was_there = self.context().has_seen_topic.load(Ordering::Relaxed);
                    let wait =
                        if was_there { MISSING_TOPIC_PATIENCE } else { UNKNOWN_TOPIC_PATIENCE };
                    if unknown_since.get_or_insert_with(Instant::now).elapsed() >= wait {
                        return Err(error!(
                            Unavailable,
                            "{} has no topic {topic}. Check its name, or create it",
                            self.settings.brokers
                        )
                        .into());
                    }
                }
                Some(code) if is_refusal(code) => return Err(self.refusal(&reason)),
                _ if patience.is_some_and(|patience| asked.elapsed() >= patience) => {
                    return Err(error!(
                        Unavailable,
                        "{}. Check the address, and properties.security.protocol",
                        self.silence(&reason)
                    )
                    .into());
                }
                _ => self.note_silence(&reason),
            }
            thread::sleep(RETRY_PAUSE);
        }
    }

    /// Returns the code and the reason for `error`. A request often only says that it failed, and
    /// the client's error events say why.
    pub(crate) fn cause_of(&self, error: &KafkaError) -> (Option<Code>, String) {
        self.serve_events();
        let own = (error.rdkafka_error_code(), error.to_string());
        if own.0.is_some_and(|code| is_refusal(code) || code == Code::UnknownTopicOrPartition) {
            return own;
        }
        self.last_error().unwrap_or(own)
    }

    pub(crate) fn last_error(&self) -> Option<(Option<Code>, String)> {
        self.context().last_error.lock().clone()
    }

    /// Runs the client's pending callbacks. It discards messages, so no partition may be assigned.
    pub(crate) fn serve_events(&self) {
        while self.poll(Duration::from_millis(10)).is_some() {}
    }

    pub(crate) fn note_answer(&self) {
        self.context().last_error.lock().take();
        if self.settings.health.pass(HEALTH_CHECK) {
            tracing::info!("Kafka answers again");
        }
    }

    pub(crate) fn note_silence(&self, reason: &str) {
        let message = self.silence(reason);
        self.context().warn(&format!("{message}. weir waits for it"));
        self.settings.health.fail_after(HEALTH_CHECK, Duration::ZERO, message);
    }

    fn silence(&self, reason: &str) -> String {
        format!("Kafka at {} does not answer: {reason}", self.settings.brokers)
    }

    pub(crate) fn refusal(&self, reason: &str) -> Error {
        error!(
            Unavailable,
            "topic {} at {} cannot be read: {reason}. Check the properties.* options, and the \
             topic's access rights",
            self.settings.topic,
            self.settings.brokers
        )
        .into()
    }
}

/// Returns the numeric offsets in `list`, and omits logical ones such as `Offset::End`.
pub(crate) fn known(list: &TopicPartitionList) -> KafkaResult<Offsets> {
    let mut offsets = Offsets::new();
    for element in list.elements() {
        element.error()?;
        if let Offset::Offset(offset) = element.offset() {
            offsets.insert(element.partition(), offset);
        }
    }
    Ok(offsets)
}

/// Returns whether the error is permanent, so that retrying is useless.
pub(crate) fn is_refusal(code: Code) -> bool {
    matches!(
        code,
        Code::Authentication
            | Code::SaslAuthenticationFailed
            | Code::UnsupportedSASLMechanism
            | Code::SSL
            | Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::InvalidTopic
    )
}
