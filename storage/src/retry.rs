//! Sets up `object_store`'s retries, which every request to a store gets. Only a reader that waits out
//! an outage, and a create-only write with an unknown outcome, try again after those.
//!
//! By itself, it repeats neither a write that has timed out nor a listing that breaks off. All of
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

/// Sends a request, and reads the whole reply unless that is a file.
pub(crate) async fn send(
    client: &HttpClient,
    request: HttpRequest,
) -> Result<HttpResponse, HttpError> {
    let (is_read, retryable) =
        (request.method() == "GET", |cause| HttpError::new(HttpErrorKind::Request, cause));
    let response = client.execute(request).await.map_err(retryable)?;
    // `object_store` resumes such a download where it broke off, which a slow one depends on.
    if is_read && response.status().is_success() && response.headers().contains_key("etag") {
        return Ok(response);
    }
    let (mut head, body) = response.into_parts();
    let body = body.bytes().await.map_err(retryable)?;
    let has = |parts: [&str; 2]| parts.iter().any(|it| String::from_utf8_lossy(&body).contains(it));
    let status = match head.status.as_u16() {
        // S3 answers so if an upload is slow or cut short.
        400 if has(["<Code>RequestTimeout<", "<Code>IncompleteBody<"]) => 408,
        // A copy on S3, and a bulk delete on S3 or Azure, can fail inside a successful reply.
        200 if !is_read && has(["<Code>InternalError<", "<Code>SlowDown<"]) => 503,
        202 if has(["HTTP/1.1 500 ", "HTTP/1.1 503 "]) => 503,
        other => other,
    };
    head.status = status.try_into().unwrap_or(head.status);
    Ok(HttpResponse::from_parts(head, body.into()))
}
