//! An object store's failures: counted, watched for an outage, and put into few words.

use std::error::Error;
use std::fmt;
use std::iter::successors;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use metrics::counter;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use parking_lot::Mutex;
use serde::Deserialize;

use crate::message;
use crate::message::{Message, Term};

const RETRIES: &str = "weir_store_retries_total";

/// Requests that fail for less than this are no outage.
const OUTAGE_THRESHOLD: Duration = Duration::from_secs(5);

/// Since when all requests have failed, and why, once that is an outage.
static FAILING: Mutex<Option<(Instant, Option<String>)>> = Mutex::new(None);

/// Why all of this process's requests to object stores fail, if they have for some seconds.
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

/// Sees the failures that `object_store` retries without telling.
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
        let response = self.0.execute(request).await;
        match response.as_ref().map(HttpResponse::status) {
            Err(error) => record_failure(root_cause(error)),
            Ok(status) if is_transient(status.as_u16()) => record_failure(status.to_string()),
            Ok(_) => record_success(),
        }
        match response {
            // `object_store` would drop the header that says where the bucket is.
            Ok(moved) if moved.status() == 301 => {
                let region = moved.headers().get("x-amz-bucket-region");
                let region = region.and_then(|region| region.to_str().ok()).map(str::to_owned);
                Err(HttpError::new(HttpErrorKind::Unknown, WrongRegion(region)))
            }
            other => other,
        }
    }
}

/// Whether a status means that the store is down or busy, rather than that the request is wrong.
fn is_transient(status: u16) -> bool {
    matches!(status, 408 | 429 | 500 | 502..)
}

/// S3's answer to a request that was sent to another region than the bucket's, which it may name.
#[derive(Debug)]
struct WrongRegion(Option<String>);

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

/// The status of a store's refusal, which `object_store` only has in its message.
fn status(error: &dyn Error) -> Option<u16> {
    error.to_string().split_once("non-2xx status code: ")?.1.get(..3)?.parse().ok()
}

/// Whether the request may succeed if it is sent again.
pub(crate) fn is_retryable(error: &object_store::Error) -> bool {
    matches!(error, object_store::Error::Generic { .. })
        && wrong_region(error).is_none()
        && !lacks_feature(error)
}

/// Whether the store cannot be reached, is down, or throttles.
pub(crate) fn is_outage(error: &object_store::Error) -> bool {
    is_retryable(error) && status(error).is_none_or(is_transient)
}

/// Whether the store, or its client, says that it cannot do such a thing at all.
pub(crate) fn lacks_feature(error: &object_store::Error) -> bool {
    use object_store::Error::{NotImplemented, NotSupported};
    matches!(error, NotImplemented { .. } | NotSupported { .. }) || status(error) == Some(501)
}

fn root_cause(error: &dyn Error) -> String {
    let causes = successors(error.source(), |cause| Error::source(*cause));
    causes.last().map_or_else(|| error.to_string(), ToString::to_string)
}

/// The body of a store's refusal, which `object_store` only has in its message.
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

/// A store has one status for a missing file and a missing bucket.
pub(crate) fn lacks_bucket(error: &object_store::Error) -> bool {
    ErrorBody::within(&error.to_string()).is_some_and(|refusal| refusal.code == "NoSuchBucket")
}

/// What the store said, or else the error with its deepest cause, which its message leaves out.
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
        // The answer to a HEAD request has no body that would tell the two apart.
        (_, Some(503)) => {
            "The store is down, or is throttling requests. Run again once it answers".into()
        }
        _ => "Check the endpoint, the bucket and the credentials".into(),
    }
}
