//! Counts an object store's failures, detects outages, and turns its errors into short messages.

use std::error::Error;
use std::fmt;
use std::iter::successors;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use metrics::counter;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use parking_lot::Mutex;
use serde::Deserialize;

use crate::message::{Message, Term};
use crate::{message, retry};

const RETRIES: &str = "weir_store_retries_total";

/// Requests must fail for this long to count as an outage.
const OUTAGE_THRESHOLD: Duration = Duration::from_secs(5);

/// The time since which all requests have failed, and the cause once that counts as an outage.
static FAILING: Mutex<Option<(Instant, Option<String>)>> = Mutex::new(None);

/// Returns the cause, if all of this process's requests to object stores have failed for several
/// seconds.
pub fn store_outage() -> Option<String> {
    FAILING.lock().as_ref()?.1.clone()
}

fn record_failure(cause: String) {
    counter!(RETRIES).increment(1);
    let mut failing = FAILING.lock();
    let (since, outage) = failing.get_or_insert_with(|| (Instant::now(), None));
    if since.elapsed() >= OUTAGE_THRESHOLD && outage.replace(cause.clone()).is_none() {
        tracing::warn!("every request to the store fails: {cause}");
    }
}

fn record_success() {
    if let Some((_, Some(_))) = FAILING.lock().take() {
        tracing::info!("the store answers again");
    }
}

/// Observes each HTTP request, including the failed ones that `object_store` retries silently.
#[derive(Debug)]
pub(crate) struct MonitoringConnector;

impl HttpConnector for MonitoringConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        counter!(RETRIES).increment(0);
        Ok(HttpClient::new(MonitoredClient(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct MonitoredClient(HttpClient);

#[async_trait]
impl HttpService for MonitoredClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let response = retry::send(&self.0, request).await;
        match response.as_ref().map(HttpResponse::status) {
            Err(error) => record_failure(root_cause(error)),
            Ok(status) if is_transient(status.as_u16()) => record_failure(status.to_string()),
            Ok(_) => record_success(),
        }
        response
    }
}

/// Whether a status means that the store is down or busy, rather than that the request is wrong.
pub(crate) fn is_transient(status: u16) -> bool {
    matches!(status, 408 | 429 | 500 | 502..)
}

/// S3's reply to a request that was sent to the wrong region. It may name the bucket's region.
#[derive(Debug)]
pub(crate) struct WrongRegion(pub(crate) Option<String>);

impl fmt::Display for WrongRegion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(region) => write!(f, "the bucket is in the region {region}"),
            None => write!(f, "the bucket is in another region"),
        }
    }
}

impl Error for WrongRegion {}

fn wrong_region<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a WrongRegion> {
    successors(Some(error), |cause| Error::source(*cause)).find_map(|cause| cause.downcast_ref())
}

/// The HTTP status of a failed request. `object_store` exposes it only in the error's text.
fn status(error: &dyn Error) -> Option<u16> {
    error.to_string().split_once("non-2xx status code: ")?.1.get(..3)?.parse().ok()
}

/// Whether the store cannot be reached, is down, or throttles.
pub(crate) fn is_outage(error: &object_store::Error) -> bool {
    matches!(error, object_store::Error::Generic { .. })
        && wrong_region(error).is_none()
        && status(error).is_none_or(is_transient)
}

/// Whether an HTTP request has failed, which the monitored client has then logged.
pub(crate) fn is_of_http(error: &(dyn Error + 'static)) -> bool {
    status(error).is_some()
        || successors(Some(error), |cause| Error::source(*cause)).any(|it| it.is::<HttpError>())
}

/// Whether the store or its client reports that it does not support the operation.
pub(crate) fn lacks_feature(error: &object_store::Error) -> bool {
    use object_store::Error::{NotImplemented, NotSupported};
    matches!(error, NotImplemented { .. } | NotSupported { .. }) || status(error) == Some(501)
}

fn root_cause(error: &dyn Error) -> String {
    let causes = successors(error.source(), |cause| Error::source(*cause));
    causes.last().map_or_else(|| error.to_string(), ToString::to_string)
}

/// The XML body of a store's error reply. `object_store` exposes it only in the error's text.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ErrorBody {
    code: String,
    #[serde(default)]
    message: String,
}

impl ErrorBody {
    fn within(text: &str) -> Option<Self> {
        quick_xml::de::from_str(&text[text.find("<Error>")?..]).ok()
    }
}

/// Whether the bucket is missing. A store replies 404 both for that and for a missing file.
pub(crate) fn lacks_bucket(error: &object_store::Error) -> bool {
    ErrorBody::within(&error.to_string())
        .is_some_and(|refusal| ["NoSuchBucket", "ContainerNotFound"].contains(&&*refusal.code))
}

/// The store's own error message if there is one, and otherwise the error with its root cause.
pub(crate) fn explain(error: &(dyn Error + 'static)) -> String {
    if let Some(wrong) = wrong_region(error) {
        return wrong.to_string();
    }
    let (text, root) = (error.to_string(), root_cause(error));
    match ErrorBody::within(&text) {
        Some(ErrorBody { code, message }) => format!("{code}: {}", message.trim_end_matches('.')),
        None if text.contains(&root) => text,
        None => format!("{text}: {root}"),
    }
}

/// What to do about an object store's error.
pub(crate) fn advice(error: &(dyn Error + 'static)) -> Message {
    const REGION: &str = "Set AWS_REGION to the bucket's region";
    let code = ErrorBody::within(&error.to_string()).map(|refusal| refusal.code);
    match (code.as_deref(), status(error)) {
        _ if wrong_region(error).is_some() => REGION.into(),
        (Some("AuthorizationHeaderMalformed" | "IllegalLocationConstraintException"), _) => {
            REGION.into()
        }
        (Some("SlowDown" | "ServerBusy"), _) | (_, Some(429)) => message![
            "The store is throttling requests. Run again, with fewer of them: raise ",
            Term::CommitInterval,
            ", or lower write.tasks and compaction.tasks"
        ],
        // The reply to a HEAD request has no body, so an outage and throttling look the same.
        (_, Some(503)) => {
            "The store is down, or is throttling requests. Run again once it answers".into()
        }
        _ => "Check the endpoint, the bucket and the credentials".into(),
    }
}
