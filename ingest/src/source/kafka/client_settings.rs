//! A topic's address, and the settings of its clients.

use anyhow::Result;
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use weir_storage::{error, message};
use weir_writer::Message;

use crate::config::kafka::KafkaConfig;
use crate::error::bail_usage;
use crate::health::Health;
use crate::limits::ReadMemory;
use crate::setting;
use crate::source::kafka::client_pool::ClientPool;
use crate::source::kafka::oauth::{self, TokenServer};

/// The memory that librdkafka uses for each fetched message besides its bytes, with a margin.
const MESSAGE_OVERHEAD_BYTES: usize = 1024;

/// Returns the settings that keep records from being lost or read twice. Each has its name, its
/// value, and the message for a user who tries to change it.
fn fixed_settings() -> [(&'static str, &'static str, Message); 6] {
    const REPORTED: &str = "offsets are reported to the group after each commit";
    let seeking =
        message!("use ", setting::START, ", ", setting::MOVE_TO, " or ", setting::ACCEPT_LOSS);
    [
        ("enable.auto.commit", "false", REPORTED.into()),
        ("enable.auto.offset.store", "false", REPORTED.into()),
        ("auto.offset.reset", "error", seeking),
        ("isolation.level", "read_committed", "only committed records are read".into()),
        ("enable.partition.eof", "true", "weir needs to see the end of a partition".into()),
        ("allow.auto.create.topics", "false", "weir creates no topic".into()),
    ]
}

#[derive(Clone)]
pub(crate) struct ClientSettings {
    pub(crate) brokers: String,
    pub(crate) topic: String,
    pub(crate) config: ClientConfig,
    pub(crate) health: Health,
    pub(crate) token_server: Option<TokenServer>,
    pub(crate) pool: Option<ClientPool>,
}

impl ClientSettings {
    /// Builds the settings. Offsets are reported to `group`, unless the properties name another
    /// group.
    pub(crate) fn new(
        KafkaConfig { url, properties: given, .. }: &KafkaConfig,
        group: &str,
        memory: ReadMemory,
        health: &Health,
    ) -> Result<Self> {
        let (brokers, topic) = address(url)?;
        let (ahead_bytes, fetch_bytes) = memory.fetch_bytes();
        let mut config = ClientConfig::new();
        config
            .set("client.id", "weir")
            .set("group.id", group)
            .set("queued.max.messages.kbytes", (ahead_bytes / 2048).to_string())
            .set("queued.min.messages", (ahead_bytes / MESSAGE_OVERHEAD_BYTES).to_string())
            .set("fetch.max.bytes", fetch_bytes.to_string())
            .set("message.max.bytes", fetch_bytes.to_string())
            // The queue is small and fills often, so the default backoff of a second would leave
            // the reader idle.
            .set("fetch.queue.backoff.ms", "5")
            .set("fetch.wait.max.ms", "100")
            .set("reconnect.backoff.max.ms", "2000")
            .set("socket.keepalive.enable", "true")
            .set("check.crcs", "true");
        // The built-in OpenSSL does not know where this system keeps its certificates.
        if !given.keys().any(|name| name.starts_with("ssl.ca.")) {
            config.set("ssl.ca.location", "probe");
        }
        for (name, value) in
            given.iter().filter(|(name, _)| !oauth::SETTINGS.contains(&name.as_str()))
        {
            // librdkafka accepts a topic setting with or without the `topic.` prefix.
            let bare = name.strip_prefix("topic.").unwrap_or(name);
            let instead = match fixed_settings().into_iter().find(|fixed| fixed.0 == bare) {
                Some((_, fixed, instead)) => {
                    Some(instead).filter(|_| !value.eq_ignore_ascii_case(fixed))
                }
                None => matches!(name.as_str(), "bootstrap.servers" | "metadata.broker.list")
                    .then(|| "the brokers are those of the kafka:// URL".into()),
            };
            if let Some(instead) = instead {
                bail_usage!("properties.{name} cannot be set: ", instead);
            }
            config.set(name, value);
        }
        for (name, value, _) in fixed_settings() {
            config.set(name, value);
        }
        config.set("bootstrap.servers", brokers);
        Ok(Self {
            brokers: brokers.to_owned(),
            topic: topic.to_owned(),
            config,
            health: health.clone(),
            token_server: TokenServer::of(given)?,
            pool: None,
        })
    }
}

/// Splits `url` into brokers and topic, which may be a pattern. The error does not quote it, since it may hold a password.
pub(crate) fn address(url: &str) -> Result<(&str, &str)> {
    let is_name = |text: &str, others: &str| {
        !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || others.contains(it))
    };
    let parts = KafkaConfig::split_url(url);
    let Some(parts) =
        parts.filter(|(brokers, topic)| is_name(brokers, ".-_:,[]") && is_name(topic, ".-_*"))
    else {
        bail_usage!(
            "a topic is given as kafka://HOST:PORT/TOPIC, with commas between several \
                 brokers. Credentials and other settings go in the options properties.NAME"
        );
    };
    Ok(parts)
}

/// Returns the error for settings that librdkafka refuses. It quotes no value.
pub(crate) fn refused(error: KafkaError) -> weir_writer::Error {
    let problem = match error {
        KafkaError::ClientConfig(_, problem, name, value) => {
            format!("properties.{name}: {}", problem.replace(&format!("\"{value}\""), "given"))
        }
        KafkaError::ClientCreation(problem) => {
            format!("the Kafka client refuses its properties.*: {problem}")
        }
        other => other.to_string(),
    };
    error!(InvalidOptions, "{problem}")
}
