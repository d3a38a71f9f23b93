//! The schemas of a registry, each of which is fetched once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use arrow::datatypes::Fields;
use parking_lot::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;

use super::avro::schema::Avro;
use super::client::{Document, RegistryClient};
use super::json_schema;
use super::protobuf::Protobuf;
use crate::config::registry::RegistryConfig;
use crate::health::Health;
use crate::names::quoted;
use crate::record::record_error::RecordError;

/// For this long, an id that the registry lacks is not asked for again.
const UNKNOWN_TIME: Duration = Duration::from_secs(60);
/// Binary keys can look like any number of ids, so only this many unknown ones are remembered.
const UNKNOWN_MAX: usize = 10_000;

pub(crate) enum Schema {
    Avro(Avro),
    Protobuf(Protobuf),
    Json(Fields),
    /// One that weir cannot use, with the reason.
    Refused(String),
}

pub(crate) struct Registry {
    client: RegistryClient,
    known: RwLock<HashMap<u32, Arc<Schema>>>,
    /// When each of these ids was last asked for. The lock is held during a request.
    unknown: Mutex<HashMap<u32, Instant>>,
}

impl Registry {
    pub(crate) fn new(
        config: &RegistryConfig,
        health: &Health,
        cancellation: &CancellationToken,
    ) -> Result<Self> {
        let client = RegistryClient::new(config, health, cancellation)?;
        Ok(Self { client, known: RwLock::default(), unknown: Mutex::default() })
    }

    /// Returns `None` if the registry has no schema of this id. It blocks while the registry is down.
    pub(crate) fn schema(&self, id: u32) -> Result<Option<Arc<Schema>>> {
        if let Some(schema) = self.fetched(id) {
            return Ok(Some(schema));
        }
        let mut unknown = self.unknown.lock();
        if self.fetched(id).is_none()
            && unknown.get(&id).is_none_or(|it| it.elapsed() > UNKNOWN_TIME)
        {
            match self.client.document(id)? {
                Some(document) => {
                    drop(self.known.write().insert(id, Arc::new(Schema::of(&document))))
                }
                None if unknown.len() >= UNKNOWN_MAX => unknown.clear(),
                None => drop(unknown.insert(id, Instant::now())),
            }
        }
        Ok(self.fetched(id))
    }

    pub(crate) fn fetched(&self, id: u32) -> Option<Arc<Schema>> {
        self.known.read().get(&id).cloned()
    }
}

impl Schema {
    fn of(Document { kind, text, references }: &Document) -> Self {
        let parsed = match &**kind {
            "AVRO" => Avro::parse(text, references.iter().map(|(_, it)| &**it)).map(Self::Avro),
            "PROTOBUF" => Protobuf::parse(text, references).map(Self::Protobuf),
            "JSON" => json_schema::columns(text, references).map(Self::Json),
            other => Err(RecordError::new(format!("its kind {} is unknown.", quoted(other)))),
        };
        parsed.unwrap_or_else(|fault| Self::Refused(fault.reason().to_string()))
    }
}
