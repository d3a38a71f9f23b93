//! A librdkafka client, and what it reports in its callbacks.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext, TopicPartitionList};

use crate::source::kafka::oauth::{Refused, TokenServer};
use crate::source::kafka::topic_id::NO_TOPIC_ID;
use crate::threads;

const WARNING_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct ClientEvents {
    pub(super) last_error: Mutex<Option<(Option<Code>, String)>>,
    warned: Mutex<Option<Instant>>,
    /// The topics whose ids have changed. A client from a pool knows those of other tables too.
    pub(super) recreated: Mutex<BTreeSet<String>>,
    /// Whether what the client knows of a topic may be wrong, so that it must not be used again.
    pub(super) is_spoilt: AtomicBool,
    pub(super) has_seen_topic: AtomicBool,
    token_server: Option<TokenServer>,
    /// Whether the last request for a token has failed, for a cause that may pass.
    is_token_server_down: AtomicBool,
}

impl ClientEvents {
    pub(super) fn warn(&self, message: &str) {
        let mut warned = self.warned.lock();
        if warned.is_none_or(|time| time.elapsed() >= WARNING_PAUSE) {
            *warned = Some(Instant::now());
            tracing::warn!("{message}");
        }
    }
}

impl ClientContext for ClientEvents {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(
        &self,
        _: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        let server = self.token_server.as_ref().ok_or("there is no token server")?;
        let token = server.token();
        let is_down = token.as_ref().is_err_and(|cause| !cause.is::<Refused>());
        self.is_token_server_down.store(is_down, Ordering::Relaxed);
        Ok(token.map_err(|cause| format!("{cause:#}"))?)
    }

    /// librdkafka goes on fetching from a recreated topic, and tells of the new id only in its log.
    /// Asking the broker for the id would come too late for the messages in between.
    fn log(&self, _: RDKafkaLogLevel, _: &str, message: &str) {
        tracing::debug!("Kafka client: {message}");
        if let Some((before, ids)) = message.split_once(" changed id from ")
            && !ids.starts_with(NO_TOPIC_ID)
        {
            self.recreated.lock().extend(before.rsplit(' ').next().map(str::to_owned));
            self.is_spoilt.store(true, Ordering::Relaxed);
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // librdkafka reports a broken connection during the SASL handshake as an authentication
        // failure.
        let is_cut_off = ["Local: Broker transport failure", "Local: Timed out"]
            .iter()
            .any(|cause| reason.contains(cause));
        // A token server that is down may come back.
        let lacks_token = self.is_token_server_down.load(Ordering::Relaxed);
        let code = error.rdkafka_error_code().filter(|_| !is_cut_off && !lacks_token);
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

/// A librdkafka client, with its threads and connections.
pub(crate) struct Connection(pub(super) Option<BaseConsumer<ClientEvents>>);

impl Connection {
    pub(super) fn open(
        config: &ClientConfig,
        token_server: Option<TokenServer>,
    ) -> KafkaResult<Self> {
        // Keeps OpenSSL from freeing its state at exit, under the client's running threads.
        openssl_sys::init();
        tracing::debug!("a new Kafka client connects");
        let events = ClientEvents { token_server, ..ClientEvents::default() };
        Ok(Self(Some(config.create_with_context(events)?)))
    }
}

impl Drop for Connection {
    /// Closes the consumer on another thread, because closing waits for brokers that may be gone.
    fn drop(&mut self) {
        if let Some(consumer) = self.0.take() {
            // Without a thread, the consumer is closed once one is free.
            let _ = threads::spawn(move || drop(consumer));
        }
    }
}
