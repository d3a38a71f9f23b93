//! Sets up `object_store`'s retries, which are the only ones for requests to a store.
//!
//! By itself, it repeats neither a write that has timed out nor a reply that breaks off. All of
//! weir's requests may be sent twice, since a create-only write is settled by reading the file back.
//! So [`send`] reports such failures as kinds that are always retried.

use std::time::Duration;

use object_store::client::{HttpClient, HttpError, HttpErrorKind, HttpRequest, HttpResponse};
use object_store::{BackoffConfig, RetryConfig};

/// With the backoff, this many retries take about ten seconds.
pub(crate) const RETRIES_MAX: usize = 20;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);
/// The average pause between two attempts.
pub(crate) const PAUSE: Duration = Duration::from_millis(500);

pub(crate) fn config() -> RetryConfig {
    let backoff =
        BackoffConfig { init_backoff: FIRST_BACKOFF, max_backoff: LONGEST_BACKOFF, base: 3.0 };
    RetryConfig { backoff, max_retries: RETRIES_MAX, ..RetryConfig::default() }
}

/// Sends a request, and reads its whole reply.
pub(crate) async fn send(
    client: &HttpClient,
    request: HttpRequest,
) -> Result<HttpResponse, HttpError> {
    let (is_post, retryable) =
        (request.method() == "POST", |cause| HttpError::new(HttpErrorKind::Request, cause));
    let (mut head, body) = client.execute(request).await.map_err(retryable)?.into_parts();
    let body = body.bytes().await.map_err(retryable)?;
    let has_code = |code| String::from_utf8_lossy(&body).contains(&format!("<Code>{code}</Code>"));
    // S3 answers a slow upload with 400, and a bulk delete that has failed for some keys with 200.
    let status = match head.status.as_u16() {
        400 if has_code("RequestTimeout") => 408,
        200 if is_post && (has_code("InternalError") || has_code("SlowDown")) => 503,
        other => other,
    };
    head.status = status.try_into().unwrap_or(head.status);
    Ok(HttpResponse::from_parts(head, body.into()))
}
