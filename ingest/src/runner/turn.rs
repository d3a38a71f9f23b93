//! One run of a table's pipeline, with memory from the pool.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use weir_writer::Result;

use super::pool::{Grant, sized};
use crate::pipeline::builder::Pipeline;
use crate::pipeline::event::{Event, Summary};
use crate::pipeline::settings::PipelineSettings;

const TICK: Duration = Duration::from_millis(100);

/// How far a turn has come.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    /// When it began to read.
    started: Option<Instant>,
    /// When it last read something.
    advanced: Option<Instant>,
    /// Whether it has read all, and runs the table services.
    pub(super) is_maintaining: bool,
}

impl Progress {
    /// How long the turn has been reading. Opening the table does not count, so every turn gets something done.
    pub(super) fn length(&self) -> Duration {
        self.started.map(|it| it.elapsed()).unwrap_or_default()
    }

    pub(super) fn has_started(&self) -> bool {
        self.started.is_some()
    }

    pub(super) fn silence(&self) -> Duration {
        self.advanced.or(self.started).map(|it| it.elapsed()).unwrap_or_default()
    }
}

/// Runs the pipeline until it ends, `stop` is cancelled, or `must_yield` says so. It commits what it has read in
/// each case.
pub(super) async fn run(
    mut settings: PipelineSettings,
    grant: &Grant,
    stop: &CancellationToken,
    must_yield: impl Fn(Progress) -> bool,
) -> Result<Summary> {
    let (progress, cancellation) = (Arc::new(Mutex::new(Progress::default())), stop.child_token());
    let (noted, tell) = (progress.clone(), settings.on_event);
    settings.on_event = Arc::new(move |event| {
        let mut progress = noted.lock();
        match event {
            Event::Started { .. } => progress.started = Some(Instant::now()),
            Event::Progress { .. } => progress.advanced = Some(Instant::now()),
            Event::Maintaining { .. } => progress.is_maintaining = true,
            _ => {}
        }
        drop(progress);
        tell(event)
    });
    (settings.table, settings.cancellation) =
        (sized(&settings.table, grant.bytes)?, cancellation.clone());
    settings.table_stop = Some(stop.clone());
    let mut pipeline = std::pin::pin!(Pipeline(settings).run());
    loop {
        tokio::select! {
            outcome = &mut pipeline => return outcome,
            () = sleep(TICK) => {
                let now = *progress.lock();
                if must_yield(now) {
                    cancellation.cancel();
                }
            }
        }
    }
}
