//! The clock and the id generator. Both are passed in, so that a seed can replay any run.

use std::fmt::Debug;
use std::time::SystemTime;

use uuid::Uuid;

/// A source of the time of day. It is not used for waiting, which goes through tokio's timer.
pub trait Clock: Debug + Send + Sync {
    /// The current time. It may step backwards, and instant times will still increase.
    fn now(&self) -> SystemTime;
}

/// Generates the ids of file groups, runs and decision log entries, and the timeline server's
/// token.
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
