//! Cancels reads from a stream, so that everything already read from it can be committed.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio_util::sync::CancellationToken;

/// The longest that a read from an idle stream blocks before it checks for cancellation.
const POLL_TIME: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// The error that a cancelled stream returns. If the stream reported a clean end instead, a partial
/// record would be taken for its last one.
#[derive(Debug)]
struct Cancelled;

impl fmt::Display for Cancelled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the pipeline was cancelled")
    }
}

impl std::error::Error for Cancelled {}

/// Fails once `token` is cancelled.
pub(crate) fn check_cancelled(token: &CancellationToken) -> io::Result<()> {
    if token.is_cancelled() { Err(io::Error::other(Cancelled)) } else { Ok(()) }
}

/// Returns whether an error comes from [`check_cancelled`].
pub(crate) fn is_cancellation(error: &(dyn std::error::Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |error| error.source());
    causes.any(|cause| {
        cause.downcast_ref().and_then(io::Error::get_ref).is_some_and(|it| it.is::<Cancelled>())
    })
}

/// A pipe whose reads fail once the token is cancelled.
pub(crate) struct CancellablePipe(pub(crate) File, pub(crate) CancellationToken);

impl Read for CancellablePipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            check_cancelled(&self.1)?;
            if poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&POLL_TIME))? > 0 {
                return self.0.read(buffer);
            }
        }
    }
}
