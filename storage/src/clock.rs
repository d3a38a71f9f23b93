//! The clock and the ids, passed in so that a seed replays any run.

use std::fmt::Debug;
use std::time::SystemTime;

use uuid::Uuid;

/// Tells the time of day. Waiting goes through tokio's timer.
pub trait Clock: Debug + Send + Sync {
    /// The time now. It may step backwards: instant times rise all the same.
    fn now(&self) -> SystemTime;
}

/// Makes the ids of file groups, runs and log entries, and the timeline server's token.
pub trait Ids: Debug + Send + Sync {
    /// 128 bits that no other call, in any process, returns.
    fn next(&self) -> u128;
}

/// The next id, as a UUID.
pub fn new_uuid(ids: &dyn Ids) -> Uuid {
    Uuid::from_u128(ids.next())
}

/// The machine's clock.
#[derive(Debug)]
pub struct SystemClock;

impl Clock for SystemClock {
    #[expect(clippy::disallowed_methods, reason = "this is the seam")]
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }
}

/// Random UUIDs.
#[derive(Debug)]
pub struct RandomIds;

impl Ids for RandomIds {
    #[expect(clippy::disallowed_methods, reason = "this is the seam")]
    fn next(&self) -> u128 {
        Uuid::new_v4().as_u128()
    }
}
