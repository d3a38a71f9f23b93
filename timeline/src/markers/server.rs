//! The timeline server: Hudi's marker routes over HTTP, private to one job.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Query, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use weir_storage::{Error, ErrorKind, Ids, Result, error, new_uuid};

use super::{FOLDER, Marker, MarkerStore, MarkerType};
use crate::InstantTime;

/// The size limit for a request's URL, and for its body.
const REQUEST_BYTES_MAX: usize = 16 << 10;

/// A bound port, on which a timeline server can be started.
#[derive(Debug)]
pub struct ServerPort(TcpListener, SocketAddr);

impl ServerPort {
    /// Binds to `host` and `port`. The host defaults to loopback, and port 0 means any free port.
    pub async fn bind(host: Option<&str>, port: u16) -> Result<Self> {
        let host = host.unwrap_or("127.0.0.1");
        let cannot_listen = |cause| {
            error!(
                InvalidOptions,
                "the timeline server cannot listen on {host}, port {port}: {cause}. Check \
                 hoodie.embed.timeline.server.host and hoodie.embed.timeline.server.port; runs \
                 that overlap need different ports"
            )
            .with_source(&cause)
        };
        let listener = TcpListener::bind((host, port)).await.map_err(cannot_listen)?;
        listener.local_addr().map(|address| Self(listener, address)).map_err(cannot_listen)
    }
}

/// How to reach a timeline server. It holds the job's token.
#[derive(Clone, Serialize, Deserialize)]
pub struct ServerAddress {
    /// The server's URL, with no path.
    pub url: String,
    /// What each request must carry as its bearer token.
    pub token: String,
}

impl fmt::Debug for ServerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerAddress").field("url", &self.url).finish_non_exhaustive()
    }
}

/// A running server. It stops when dropped.
#[derive(Debug)]
pub struct TimelineServer {
    address: ServerAddress,
    _stop: oneshot::Sender<()>,
}

impl TimelineServer {
    /// Serves the marker routes and the caller's own `routes`. All of them require the token.
    pub fn start(
        ServerPort(listener, bound): ServerPort,
        markers: Arc<MarkerStore>,
        ids: &(dyn Ids + 'static),
        routes: Router,
    ) -> Self {
        let token = new_uuid(ids).simple().to_string();
        let marker_routes = Router::new()
            .route("/create", post(create))
            .route("/dir/delete", post(delete))
            .route("/dir/exists", get(exists))
            .route("/all", get(|store, query| list(store, query, |_| true)))
            .route(
                "/append",
                get(|store, query| list(store, query, |kind| kind == MarkerType::Append)),
            )
            .route(
                "/create-and-merge",
                get(|store, query| list(store, query, |kind| kind != MarkerType::Append)),
            )
            .with_state(markers);
        let app = routes
            .nest("/v1/hoodie/marker", marker_routes)
            .layer(DefaultBodyLimit::max(REQUEST_BYTES_MAX))
            .layer(middleware::from_fn_with_state(
                Arc::<str>::from(format!("Bearer {token}")),
                guard,
            ));
        let (stop, stopped) = oneshot::channel();
        let serving =
            axum::serve(listener, app).with_graceful_shutdown(async { drop(stopped.await) });
        tokio::spawn(serving.into_future());
        Self { address: ServerAddress { url: format!("http://{bound}"), token }, _stop: stop }
    }

    /// How to reach the server.
    pub fn address(&self) -> &ServerAddress {
        &self.address
    }
}

async fn guard(State(expected): State<Arc<str>>, request: Request, next: Next) -> Response {
    let given =
        request.headers().get(header::AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
    if !bool::from(given.ct_eq(expected.as_bytes())) {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    if request.uri().query().is_some_and(|query| query.len() > REQUEST_BYTES_MAX) {
        return StatusCode::URI_TOO_LONG.into_response();
    }
    next.run(request).await
}

/// An error as an HTTP response. [`ServerClient`](crate::ServerClient) turns it back into the
/// error.
#[derive(Debug)]
pub struct ErrorResponse(pub Error);

impl From<Error> for ErrorResponse {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for ErrorResponse {
    fn into_response(self) -> Response {
        let status = match self.0.kind() {
            ErrorKind::InvalidOptions => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, Json(self.0)).into_response()
    }
}

#[derive(Deserialize)]
struct Parameters {
    markerdirpath: String,
    #[serde(default)]
    markername: String,
}

impl Parameters {
    fn instant(&self, markers: &MarkerStore) -> Result<InstantTime> {
        let inside = self.markerdirpath.strip_prefix(&markers.storage.absolute(FOLDER));
        let instant = inside.and_then(|rest| rest.strip_prefix('/')?.parse().ok());
        instant.ok_or_else(|| {
            error!(InvalidOptions, "markerdirpath is not a marker folder of this table")
        })
    }
}

type Answer<T> = Result<Json<T>, ErrorResponse>;
type Markers = State<Arc<MarkerStore>>;

async fn create(State(markers): Markers, Query(query): Query<Parameters>) -> Answer<bool> {
    let marker = Marker::parse(query.instant(&markers)?, &query.markername).ok_or_else(|| {
        error!(InvalidOptions, "markername is not a data file of this table and instant")
    })?;
    Ok(Json(markers.create(marker).await?))
}

async fn delete(State(markers): Markers, Query(query): Query<Parameters>) -> Answer<bool> {
    let instant = query.instant(&markers)?;
    let existed = !super::read(&markers.storage, instant).await?.is_empty();
    super::delete(&markers.storage, instant).await?;
    Ok(Json(existed))
}

async fn exists(State(markers): Markers, Query(query): Query<Parameters>) -> Answer<bool> {
    Ok(Json(!super::read(&markers.storage, query.instant(&markers)?).await?.is_empty()))
}

async fn list(
    State(markers): Markers,
    Query(query): Query<Parameters>,
    is_wanted: fn(MarkerType) -> bool,
) -> Answer<Vec<String>> {
    let all = super::read(&markers.storage, query.instant(&markers)?).await?;
    Ok(Json(all.iter().filter(|marker| is_wanted(marker.kind)).map(Marker::to_string).collect()))
}
