//! A client of Confluent's schema registry API.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use url::Url;
use weir_storage::error;

use crate::cancellation::check_cancelled;
use crate::config::registry::RegistryConfig;
use crate::error::bail_usage;
use crate::health::Health;
use crate::{http, setting};

const HEALTH_CHECK: &str = "registry";
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const REFERENCES_MAX: usize = 256;
/// The registry's own codes for a missing subject, version and schema.
const MISSING: [u64; 3] = [40401, 40402, 40403];

const BASIC: &str = "basic.auth.user.info";
const BEARER: &str = "bearer.auth.token";
const AUTHORITY: &str = "ssl.ca.location";
const IDENTITY: [&str; 2] = ["ssl.certificate.location", "ssl.key.location"];

/// A schema as the registry has it.
pub(super) struct Document {
    /// `AVRO`, `PROTOBUF` or `JSON`.
    pub(super) kind: String,
    pub(super) text: String,
    /// The name and the text of each schema that it refers to, directly or not.
    pub(super) references: Vec<(String, String)>,
}

pub(super) struct RegistryClient {
    /// The URL without any credentials.
    url: Url,
    /// The user and the password, with a colon between them.
    basic: Option<String>,
    bearer: Option<String>,
    http: reqwest::Client,
    runtime: Handle,
    health: Health,
    cancellation: CancellationToken,
}

impl RegistryClient {
    pub(super) fn new(
        config: &RegistryConfig,
        health: &Health,
        cancellation: &CancellationToken,
    ) -> Result<Self> {
        let known = [BASIC, BEARER, AUTHORITY, IDENTITY[0], IDENTITY[1]];
        if let Some(name) = config.properties.keys().find(|it| !known.contains(&it.as_str())) {
            bail_usage!(format!(
                "schema.registry.{name} is unknown. The registry's settings are {}",
                known.join(", ")
            ));
        }
        let url = Url::parse(&config.url).ok().filter(|it| matches!(it.scheme(), "http" | "https"));
        let Some(mut url) = url.filter(|it| it.query().is_none()) else {
            bail_usage!(setting::SCHEMA_REGISTRY, " takes a URL such as http://registry:8081");
        };
        let property = |name: &str| config.properties.get(name).map(String::as_str);
        let in_url = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let in_url =
            (in_url != ":").then(|| percent_decode_str(&in_url).decode_utf8_lossy().into_owned());
        let _ = (url.set_username(""), url.set_password(None));
        let (basic, bearer) = (property(BASIC).map(str::to_owned).or(in_url), property(BEARER));
        if basic.is_some() && bearer.is_some()
            || bearer.is_some_and(|it| it.contains(char::is_control))
        {
            bail_usage!("give the registry either a user and a password, or a token of one line");
        }
        let http = http::client(
            property(AUTHORITY),
            &Vec::from_iter(IDENTITY.into_iter().filter_map(property)),
        )
        .map_err(|cause| error!(InvalidOptions, "the options schema.registry.ssl.*: {cause:#}"))?;
        let (health, cancellation, runtime) =
            (health.clone(), cancellation.clone(), Handle::current());
        Ok(Self {
            url,
            basic,
            bearer: bearer.map(str::to_owned),
            http,
            runtime,
            health,
            cancellation,
        })
    }

    /// Returns `None` if the registry has no schema of this id.
    pub(super) fn document(&self, id: u32) -> Result<Option<Document>> {
        let Some(main) = self.get(&["schemas", "ids", &id.to_string()], None)? else {
            return Ok(None);
        };
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let listed = |schema: &Value| schema["references"].as_array().cloned().unwrap_or_default();
        let (mut left, mut references) = (listed(&main), Vec::<(String, String)>::new());
        while let Some(reference) = left.pop() {
            let (name, subject) = (text(&reference["name"]), text(&reference["subject"]));
            if references.iter().any(|(known, _)| *known == name) {
                continue;
            }
            let path = ["subjects", &subject, "versions", &reference["version"].to_string()];
            let found = self
                .get(&path, Some("deleted=true"))?
                .filter(|_| references.len() < REFERENCES_MAX);
            let found = found.ok_or_else(|| {
                error!(
                    InvalidInput,
                    "the schema {id} refers to one that {} lacks, or to more than {REFERENCES_MAX}",
                    self.url
                )
            })?;
            left.extend(listed(&found));
            references.push((name, text(&found["schema"])));
        }
        let kind = main["schemaType"].as_str().unwrap_or("AVRO").to_owned();
        Ok(Some(Document { kind, text: text(&main["schema"]), references }))
    }

    /// Waits for as long as the registry is down. Returns `None` if it says that it has no such schema.
    fn get(&self, path: &[&str], query: Option<&str>) -> Result<Option<Value>> {
        let (registry, mut url) = (&self.url, self.url.clone());
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url.set_query(query);
        loop {
            check_cancelled(&self.cancellation)?;
            let mut request = self.http.get(url.clone());
            if let Some((user, password)) =
                self.basic.as_ref().map(|it| it.split_once(':').unwrap_or((it, "")))
            {
                request = request.basic_auth(user, Some(password));
            }
            request = self.bearer.iter().fold(request, |request, token| request.bearer_auth(token));
            let refused = |problem: String, remedy: &str| {
                error!(Unavailable, "the schema registry at {registry} {problem}. {remedy}")
            };
            let trouble = match http::ask(&self.runtime, request) {
                Ok((status, _))
                    if status.is_server_error() || matches!(status.as_u16(), 408 | 429) =>
                {
                    status.to_string()
                }
                Ok((status, reply)) => {
                    if self.health.pass(HEALTH_CHECK) {
                        tracing::info!("the schema registry answers again");
                    }
                    return match status.as_u16() {
                        200 if reply["schema"].is_string() => Ok(Some(reply)),
                        404 if reply["error_code"]
                            .as_u64()
                            .is_some_and(|it| MISSING.contains(&it)) =>
                        {
                            Ok(None)
                        }
                        401 | 403 => {
                            let remedy = format!(
                                "Check schema.registry.{BASIC} or schema.registry.{BEARER}"
                            );
                            Err(refused(format!("has answered {status}"), &remedy).into())
                        }
                        _ => Err(refused(
                            format!("has answered {status} and no schema"),
                            "Check its URL",
                        )
                        .into()),
                    };
                }
                Err(cause) if format!("{cause:#}").to_lowercase().contains("certificate") => {
                    return Err(refused(
                        format!("has failed the TLS handshake ({cause:#})"),
                        "Check the options schema.registry.ssl.*",
                    )
                    .into());
                }
                Err(cause) => format!("{cause:#}"),
            };
            let message = format!("the schema registry at {registry} does not answer: {trouble}");
            if self.health.fail_after(HEALTH_CHECK, Duration::ZERO, message.clone()) {
                tracing::warn!("{message}. weir waits for it");
            }
            thread::sleep(RETRY_PAUSE);
        }
    }
}
