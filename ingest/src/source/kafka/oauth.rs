//! Fetches the tokens for SASL's OAUTHBEARER, by OAuth's grant for client credentials.
//!
//! librdkafka does that itself only when it is built with libcurl. Its settings keep their names here.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rdkafka::client::OAuthToken;
use serde_json::Value;
use tokio::runtime::Handle;
use url::{Url, form_urlencoded};
use weir_storage::{Clock, SystemClock, error};

use crate::error::bail_usage;
use crate::http;

const METHOD: &str = "sasl.oauthbearer.method";
const ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";
const CLIENT_ID: &str = "sasl.oauthbearer.client.id";
const SECRET: &str = "sasl.oauthbearer.client.secret";
const SCOPE: &str = "sasl.oauthbearer.scope";
const AUTHORITY: &str = "https.ca.location";

/// The settings that are for the token server, and not for librdkafka.
pub(super) const SETTINGS: [&str; 6] = [METHOD, ENDPOINT, CLIENT_ID, SECRET, SCOPE, AUTHORITY];

/// How long a token is used if neither it nor its server says when it expires.
const LIFETIME_DEFAULT: Duration = Duration::from_secs(300);

/// The error for credentials that the server refuses, which waiting does not mend.
#[derive(Debug)]
pub(super) struct Refused(reqwest::StatusCode);

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the token server has refused the client with {}", self.0)
    }
}

impl std::error::Error for Refused {}

#[derive(Clone)]
pub(crate) struct TokenServer {
    endpoint: Url,
    client_id: String,
    secret: String,
    scope: Option<String>,
    http: reqwest::Client,
    runtime: Handle,
}

impl TokenServer {
    /// Returns `None` unless the mechanism is OAUTHBEARER.
    pub(super) fn of(properties: &BTreeMap<String, String>) -> Result<Option<Self>> {
        let get = |name: &str| properties.get(name).cloned();
        let mechanism = get("sasl.mechanism").or(get("sasl.mechanisms"));
        if !mechanism.is_some_and(|it| it.eq_ignore_ascii_case("OAUTHBEARER")) {
            if let Some(name) = SETTINGS.iter().find(|name| get(name).is_some()) {
                bail_usage!("properties.{name} goes with properties.sasl.mechanism=OAUTHBEARER");
            }
            return Ok(None);
        }
        let endpoint = get(ENDPOINT)
            .and_then(|it| Url::parse(&it).ok())
            .filter(|it| it.scheme().starts_with("http"));
        let (Some(endpoint), Some(client_id), Some(secret)) =
            (endpoint, get(CLIENT_ID), get(SECRET))
        else {
            bail_usage!(
                "OAUTHBEARER needs a URL in properties.{ENDPOINT}, properties.{CLIENT_ID} and properties.{SECRET}"
            );
        };
        if get(METHOD).is_some_and(|it| !it.eq_ignore_ascii_case("oidc")) {
            bail_usage!("properties.{METHOD} can only be oidc");
        }
        let http = http::client(get(AUTHORITY).as_deref(), &[]);
        let http =
            http.map_err(|cause| error!(InvalidOptions, "properties.{AUTHORITY}: {cause:#}"))?;
        Ok(Some(Self {
            endpoint,
            client_id,
            secret,
            scope: get(SCOPE),
            http,
            runtime: Handle::current(),
        }))
    }

    pub(super) fn token(&self) -> Result<OAuthToken> {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials")
            .extend_pairs(self.scope.iter().map(|it| ("scope", it)));
        let request =
            self.http.post(self.endpoint.clone()).basic_auth(&self.client_id, Some(&self.secret));
        let request =
            request.header("content-type", "application/x-www-form-urlencoded").body(form.finish());
        let (status, reply) =
            http::ask(&self.runtime, request).context("the token server does not answer")?;
        let token = match reply["access_token"].as_str() {
            Some(token) if status.is_success() => token.to_owned(),
            _ if matches!(status.as_u16(), 400..=404) => bail!(Refused(status)),
            _ => bail!("the token server has answered {status} and no token"),
        };
        let claims = token.split('.').nth(1).and_then(|it| BASE64_URL_SAFE_NO_PAD.decode(it).ok());
        let claims: Value =
            claims.and_then(|it| serde_json::from_slice(&it).ok()).unwrap_or_default();
        // librdkafka compares the time with the system's clock, whichever clock the sink has.
        let now = SystemClock.now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let lifetime = reply["expires_in"]
            .as_u64()
            .or(claims["exp"].as_u64().map(|it| it.saturating_sub(now.as_secs())));
        let expiry = now.saturating_add(lifetime.map_or(LIFETIME_DEFAULT, Duration::from_secs));
        let principal_name = claims["sub"].as_str().unwrap_or(&self.client_id).to_owned();
        Ok(OAuthToken {
            token,
            principal_name,
            lifetime_ms: expiry.as_millis().min(i64::MAX as u128 / 1000) as i64,
        })
    }
}
