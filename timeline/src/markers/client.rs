//! Calls to a timeline server.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use weir_storage::{ErrorKind, Result, Storage, error};

use super::server::ServerAddress;
use super::{Marker, folder};

/// Each request takes two file descriptors if the server is in this process, and there may be only
/// 1,024.
const MARKERS_IN_FLIGHT_MAX: usize = 64;
const MARKER_ATTEMPTS: usize = 3;

/// A reply may wait for storage's retries, or for the host to prepare a checkpoint.
const REPLY_TIME_MAX: Duration = Duration::from_secs(600);

/// A task's connection to its coordinator's timeline server.
#[derive(Clone, Debug)]
pub struct ServerClient {
    http: reqwest::Client,
    address: ServerAddress,
    storage: Storage,
    markers_in_flight: Arc<Semaphore>,
}

impl ServerClient {
    /// A client of the server of the table in `storage`.
    pub fn new(address: ServerAddress, storage: Storage) -> Result<Self> {
        // The server speaks plain HTTP, and its token must not pass through a proxy.
        let http = reqwest::Client::builder()
            .no_proxy()
            .timeout(REPLY_TIME_MAX)
            .tls_certs_only([])
            .build();
        let http = http.map_err(|cause| {
            error!(Unavailable, "cannot make an HTTP client: {cause}").with_source(&cause)
        })?;
        Ok(Self {
            http,
            address,
            storage,
            markers_in_flight: Arc::new(Semaphore::new(MARKERS_IN_FLIGHT_MAX)),
        })
    }

    /// Returns once the marker is durable.
    pub async fn create_marker(&self, marker: &Marker) -> Result<()> {
        let parameters = [
            ("markerdirpath", self.storage.absolute(&folder(marker.instant))),
            ("markername", marker.to_string()),
            ("basepath", self.storage.location().to_owned()),
        ];
        let _permit = self.markers_in_flight.acquire().await;
        let create = || self.post::<bool>("/v1/hoodie/marker/create", &parameters);
        let mut outcome = create().await;
        for _ in 1..MARKER_ATTEMPTS {
            if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
                outcome = create().await;
            }
        }
        outcome.map(drop)
    }

    /// Calls a route. An error on the server is returned with its kind and message.
    pub async fn post<T: DeserializeOwned>(
        &self,
        route: &str,
        parameters: &[(&str, String)],
    ) -> Result<T> {
        self.send(self.request(route).query(parameters)).await
    }

    /// As [`Self::post`], with a body of JSON.
    pub async fn post_json<T: DeserializeOwned>(
        &self,
        route: &str,
        body: &(impl Serialize + Sync),
    ) -> Result<T> {
        self.send(self.request(route).json(body)).await
    }

    fn request(&self, route: &str) -> reqwest::RequestBuilder {
        self.http.post(format!("{}{route}", self.address.url)).bearer_auth(&self.address.token)
    }

    async fn send<T: DeserializeOwned>(&self, request: reqwest::RequestBuilder) -> Result<T> {
        let url = &self.address.url;
        let exchange = self.storage.io().spawn(async move {
            let response = request.send().await?;
            Ok::<_, reqwest::Error>((response.status(), response.bytes().await?))
        });
        let failure = |cause: &dyn std::error::Error| {
            error!(
                Unavailable,
                "the timeline server at {url} failed: {cause}. Check that tasks can reach hoodie.embed.timeline.server.host, and start the job again"
            ).with_source(cause)
        };
        let (status, body) = exchange.await.map_err(|e| failure(&e))?.map_err(|e| failure(&e))?;
        if !status.is_success() {
            return Err(serde_json::from_slice(&body)
                .unwrap_or_else(|_| failure(&std::io::Error::other(status.to_string()))));
        }
        serde_json::from_slice(&body).map_err(|cause| failure(&cause))
    }
}
