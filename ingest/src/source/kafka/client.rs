//! A Kafka client, and the metadata requests that weir makes with it.

use std::collections::BTreeMap;
use std::ops::{Deref, Range};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use tokio_util::sync::CancellationToken;
use weir_storage::error;

use crate::cancellation::check_cancelled;
use crate::config::kafka::Offsets;
use crate::source::kafka::client_settings::ClientSettings;

pub(crate) const ANSWER_TIME: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How long to retry an unknown topic. A new topic takes a moment to reach every broker.
const UNKNOWN_TOPIC_PATIENCE: Duration = Duration::from_secs(3);
/// How long to retry a topic that was seen before. A broker that has just started knows no topics.
const MISSING_TOPIC_PATIENCE: Duration = Duration::from_secs(30);
const WARNING_PAUSE: Duration = Duration::from_secs(30);
const NO_TOPIC_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";
const HEALTH_CHECK: &str = "kafka";

/// Each partition's range of offsets, up to its first open transaction.
pub(crate) type Watermarks = BTreeMap<i32, Range<i64>>;

#[derive(Default)]
pub(crate) struct ClientEvents {
    last_error: Mutex<Option<(Option<Code>, String)>>,
    warned: Mutex<Option<Instant>>,
    has_other_topic: AtomicBool,
    topic_id: Mutex<Option<String>>,
    has_seen_topic: AtomicBool,
}

impl ClientEvents {
    fn warn(&self, message: &str) {
        let mut warned = self.warned.lock();
        if warned.is_none_or(|time| time.elapsed() >= WARNING_PAUSE) {
            *warned = Some(Instant::now());
            tracing::warn!("{message}");
        }
    }
}

impl ClientContext for ClientEvents {
    fn log(&self, _: RDKafkaLogLevel, _: &str, message: &str) {
        tracing::debug!("Kafka client: {message}");
        let ids =
            message.split_once(" changed id from ").and_then(|(_, ids)| ids.split_once(" to "));
        if let Some((old, new)) = ids {
            self.has_other_topic.fetch_or(old != NO_TOPIC_ID, Ordering::Relaxed);
            *self.topic_id.lock() = Some(new.trim().to_owned()).filter(|id| id != NO_TOPIC_ID);
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // librdkafka reports a broken connection during the SASL handshake as an authentication
        // failure.
        let is_cut_off = ["Local: Broker transport failure", "Local: Timed out"]
            .iter()
            .any(|cause| reason.contains(cause));
        let code = error.rdkafka_error_code().filter(|_| !is_cut_off);
        // Every client looks up its group, but reading works without access to it.
        if !matches!(
            code,
            Some(Code::AllBrokersDown | Code::PartitionEOF | Code::GroupAuthorizationFailed)
        ) {
            *self.last_error.lock() = Some((code, reason.to_owned()));
        }
    }
}

impl ConsumerContext for ClientEvents {
    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        if let Err(error) = result {
            self.warn(&unreported(&error));
        }
    }
}

pub(crate) fn unreported(cause: &dyn std::fmt::Display) -> String {
    format!(
        "the consumer group was not told the offsets, so its lag is stale. The table has them: \
         {cause}"
    )
}

pub(crate) struct Client {
    /// This is `None` only while the client is being dropped.
    consumer: Option<BaseConsumer<ClientEvents>>,
    pub(crate) settings: ClientSettings,
}

impl Deref for Client {
    type Target = BaseConsumer<ClientEvents>;

    fn deref(&self) -> &Self::Target {
        self.consumer.as_ref().expect("the client is not dropped")
    }
}

impl Drop for Client {
    /// Closes the consumer on another thread, because closing waits for brokers that may be gone.
    fn drop(&mut self) {
        let consumer = self.consumer.take();
        thread::spawn(move || drop(consumer));
    }
}

impl Client {
    pub(crate) fn new(settings: &ClientSettings) -> Result<Self> {
        // Keeps OpenSSL from freeing its state at exit, under the client's running threads.
        openssl_sys::init();
        let consumer =
            settings.config.create_with_context(ClientEvents::default()).map_err(|error| {
                let problem = match error {
                    KafkaError::ClientConfig(_, problem, name, value) => {
                        format!(
                            "properties.{name}: {}",
                            problem.replace(&format!("\"{value}\""), "given")
                        )
                    }
                    KafkaError::ClientCreation(problem) => {
                        format!("the Kafka client refuses its properties.*: {problem}")
                    }
                    other => other.to_string(),
                };
                error!(InvalidOptions, "{problem}")
            })?;
        Ok(Self { consumer: Some(consumer), settings: settings.clone() })
    }

    /// Creates a client with topic debug logging, which [`Self::has_other_topic`] depends on.
    pub(crate) fn reader(settings: &ClientSettings) -> Result<Self> {
        let mut settings = settings.clone();
        let debug = settings
            .config
            .get("debug")
            .map_or("topic".to_owned(), |given| format!("{given},topic"));
        settings.config.set("debug", debug).set_log_level(RDKafkaLogLevel::Debug);
        Self::new(&settings)
    }

    /// Returns whether the topic was recreated. librdkafka then continues at the same offsets, and
    /// reports the change only in its debug log. That log shares a queue with the messages, so the
    /// report arrives before any message of the new topic.
    pub(crate) fn has_other_topic(&self) -> bool {
        self.context().has_other_topic.load(Ordering::Relaxed)
    }

    /// Returns the topic's id, or `None` for brokers before Kafka 2.8. Call it on a new
    /// [`Self::reader`], because `rdkafka` reveals the id only in its debug log.
    pub(crate) fn topic_id(&self) -> KafkaResult<Option<String>> {
        self.logs()?;
        let asked = Instant::now();
        while self.context().topic_id.lock().is_none() && asked.elapsed() < RETRY_PAUSE {
            self.poll(Duration::from_millis(10));
        }
        Ok(self.context().topic_id.lock().clone())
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
fn is_refusal(code: Code) -> bool {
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
