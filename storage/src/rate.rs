//! A rate limit on rows or bytes, on tokio's timer so that it also works in simulated time.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use tokio::time::Instant;

/// A large amount is admitted in steps, of which this many make one second.
const STEPS_PER_SECOND: u32 = 100;

/// How many steps may be caught up after a late wake-up.
const STEPS_OF_SLACK: u32 = 4;

/// Gives `governor` the time of tokio's timer, which also does the waiting.
#[derive(Clone, Debug)]
struct Timer(Instant);

impl Clock for Timer {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

/// Admits a fixed amount each second, shared among all callers.
#[derive(Debug)]
pub struct RateLimit {
    limiter: RateLimiter<NotKeyed, InMemoryState, Timer, NoOpMiddleware<Duration>>,
    step_size: usize,
}

/// The most that a limit admits at once, or `None` if the rate is 0 and there is no limit.
pub fn step_size(per_second: u32) -> Option<usize> {
    (per_second > 0).then(|| (per_second / STEPS_PER_SECOND).max(1) as usize)
}

impl RateLimit {
    /// Returns `None` for a rate of 0, which means no limit.
    pub fn new(per_second: u32) -> Option<Self> {
        let step_size = step_size(per_second)?;
        let slack = (per_second / (STEPS_PER_SECOND / STEPS_OF_SLACK)).max(2);
        let period = (Duration::from_secs(1) / per_second).max(Duration::from_nanos(1));
        let quota = Quota::with_period(period)?.allow_burst(NonZeroU32::new(slack)?);
        let limiter = RateLimiter::direct_with_clock(quota, Timer(Instant::now()));
        // The burst is only for catching up, so it is spent at the start. That cannot fail.
        let _ = limiter.check_n(quota.burst_size());
        Some(Self { limiter, step_size })
    }

    /// Waits until `amount` more may pass.
    pub async fn admit(&self, mut amount: usize) {
        while let Some(step) = NonZeroU32::new(amount.min(self.step_size) as u32) {
            match self.limiter.check_n(step) {
                Ok(Err(later)) => {
                    tokio::time::sleep(later.wait_time_from(self.limiter.clock().now())).await
                }
                _ => amount -= step.get() as usize,
            }
        }
    }
}
