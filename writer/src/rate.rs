//! `write.rate.limit`: the rows per second for the whole job. It uses `governor` on tokio's clock.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use tokio::time::Instant;

/// Rows are admitted in this many steps per second.
const STEPS_PER_SECOND: u32 = 100;

/// How many steps may be caught up after a late wake-up.
const STEPS_OF_SLACK: u32 = 4;

/// The time since the start on tokio's clock, which tests can pause.
#[derive(Clone, Debug)]
struct Timer(Instant);

impl Clock for Timer {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

#[derive(Debug)]
pub(crate) struct RateLimit {
    limiter: RateLimiter<NotKeyed, InMemoryState, Timer, NoOpMiddleware<Duration>>,
    step_rows: usize,
}

/// The most rows that are admitted at once, or `None` if there is no limit.
pub(crate) fn step_rows(rows_per_second: u32) -> Option<usize> {
    (rows_per_second > 0).then(|| (rows_per_second / STEPS_PER_SECOND).max(1) as usize)
}

impl RateLimit {
    pub(crate) fn new(rows_per_second: u32) -> Option<Self> {
        let step_rows = step_rows(rows_per_second)?;
        let slack =
            (rows_per_second / STEPS_PER_SECOND * STEPS_OF_SLACK).max(rows_per_second / 25).max(2);
        let period = (Duration::from_secs(1) / rows_per_second).max(Duration::from_nanos(1));
        let quota = Quota::with_period(period)?.allow_burst(NonZeroU32::new(slack)?);
        let limiter = RateLimiter::direct_with_clock(quota, Timer(Instant::now()));
        // The burst is only for catching up after a delay, so it starts out used up.
        let _ = limiter.check_n(quota.burst_size());
        Some(Self { limiter, step_rows })
    }

    /// Waits until `rows` more may pass.
    pub(crate) async fn admit(&self, mut rows: usize) {
        while let Some(step) = NonZeroU32::new(rows.min(self.step_rows) as u32) {
            match self.limiter.check_n(step) {
                Ok(Err(later)) => {
                    tokio::time::sleep(later.wait_time_from(self.limiter.clock().now())).await
                }
                _ => rows -= step.get() as usize,
            }
        }
    }
}
