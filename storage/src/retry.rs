//! Decides when a failed request is sent again.
//!
//! `object_store` retries single HTTP requests, which is not enough. A store that the caller passes
//! in may not retry at all, and no store repeats a create-only write that has timed out, since only
//! reading the file back tells whether it landed. Its retries cannot be turned off in favour of these
//! either: only they can repeat the request that completes a multipart upload.

use std::time::Duration;

use async_trait::async_trait;
use object_store::retry::{RetryContext, RetryFailure, RetryPolicy};

const RETRY_TIME: Duration = Duration::from_secs(10);
/// A request that times out uses up all of the retry time, and must still get a second attempt.
const ATTEMPTS_MIN: usize = 2;
const FIRST_BACKOFF: Duration = Duration::from_millis(20);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);

/// Waits for the backoff and returns true, or returns false if no attempt is left.
pub(crate) async fn wait(attempts: usize, elapsed: Duration) -> bool {
    let should_retry = attempts < ATTEMPTS_MIN || elapsed < RETRY_TIME;
    if should_retry {
        tokio::time::sleep(LONGEST_BACKOFF.min(FIRST_BACKOFF * (1 << (attempts - 1).min(16))))
            .await;
    }
    should_retry
}

/// Applies the same backoff to the parts of a multipart upload.
#[derive(Debug)]
pub(crate) struct PartRetryPolicy;

#[async_trait]
impl RetryPolicy for PartRetryPolicy {
    async fn retry(&self, context: RetryContext) -> bool {
        // A 400 is retried, because S3 replies with it when an upload is too slow.
        let is_final = matches!(context.failure, RetryFailure::Status(status) if (401..=404).contains(&status.as_u16()));
        !is_final && wait(context.attempt, context.elapsed).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_request_that_has_timed_out_is_sent_once_more() {
        assert!(wait(1, 3 * RETRY_TIME).await);
        assert!(!wait(2, 6 * RETRY_TIME).await);
    }
}
