//! Separates a chunk's bad records from its good ones, and stops the run when most are bad.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use weir_storage::log_warning;
use weir_writer::ErrorKind;

use crate::error::bail_input;
use crate::record::chunk::Chunk;
use crate::record::record_error::past_a_message;
use crate::setting;
use crate::workers::Chunks;

/// The number of consecutive records over which the share of rejects is measured.
const WINDOW_RECORDS: u64 = 1000;
const LOGGED_MAX: u64 = 5;

/// The latest records, of which only a share may be rejects.
#[derive(Default)]
pub(crate) struct RejectWindow {
    records: u64,
    /// The record numbers of the rejects within the window.
    rejects: VecDeque<u64>,
}

impl RejectWindow {
    /// Marks the last record as a reject, and returns how many the window then has.
    fn reject_last(&mut self) -> u64 {
        self.rejects.push_back(self.records);
        while self.rejects.front().is_some_and(|first| first + WINDOW_RECORDS <= self.records) {
            self.rejects.pop_front();
        }
        self.rejects.len() as u64
    }
}

pub(crate) struct ErrorTolerance {
    /// The highest share of rejects allowed, or `None` if any bad record stops the run.
    percent_max: Option<u8>,
    is_topic: bool,
    /// Parts of a split chunk, which are returned before any new chunk.
    held: VecDeque<Chunk>,
    window: Arc<Mutex<RejectWindow>>,
    pub(crate) rejects: u64,
}

impl ErrorTolerance {
    pub(crate) fn new(
        percent_max: Option<u8>,
        is_topic: bool,
        window: Arc<Mutex<RejectWindow>>,
    ) -> Self {
        Self { percent_max, is_topic, held: VecDeque::new(), window, rejects: 0 }
    }

    pub(crate) fn hold(&mut self, chunk: Chunk) {
        self.held.push_front(chunk);
    }

    /// Returns the next held chunk, or else the next of `chunks`. This is cancel safe.
    pub(crate) async fn next(&mut self, chunks: &mut Chunks) -> Option<Result<Chunk>> {
        match self.held.pop_front() {
            Some(chunk) => Some(Ok(chunk)),
            None => chunks.next().await,
        }
    }

    /// Splits a chunk that the sink has refused around the bad record, and holds the parts to be
    /// retried. Fails if no single record is to blame, or if rejects are not tolerated.
    pub(crate) fn isolate(&mut self, chunk: Chunk, error: weir_writer::Error) -> Result<()> {
        let row = match (error.kind(), error.row()) {
            (ErrorKind::InvalidInput, Some(row)) if self.percent_max.is_some() => row,
            (ErrorKind::InvalidInput, Some(row)) if self.is_topic => {
                bail_input!(chunk.origin(row), ": ", error.message(), ". ", past_a_message())
            }
            (ErrorKind::InvalidInput, row) => {
                bail_input!(chunk.origin(row.unwrap_or(0)), ": ", error.message());
            }
            _ => return Err(error.into()),
        };
        let [before, refused, mut rest] = chunk.cut_out(row, error.message().clone());
        // Halve the rest, so that the sink does not check the same rows again for every bad record.
        let rows = rest.batch.num_rows();
        if rows > 1 {
            self.hold(rest.split_off(rows / 2));
        }
        [rest, refused, before].into_iter().for_each(|part| self.hold(part));
        Ok(())
    }

    /// Counts a written or rejected chunk, and fails if the share of rejects is too high.
    pub(crate) fn count(&mut self, chunk: &Chunk) -> Result<()> {
        let mut window = self.window.lock();
        window.records += chunk.records();
        let (Some(reason), Some(percent_max)) = (&chunk.rejection, self.percent_max) else {
            return Ok(());
        };
        self.rejects += 1;
        if self.rejects <= LOGGED_MAX || self.rejects.is_power_of_two() {
            log_warning!(format!("reject {}: {}: ", self.rejects, chunk.origin(0)), reason);
        }
        let recent = window.reject_last();
        if 100 * recent > u64::from(percent_max) * WINDOW_RECORDS {
            bail_input!(
                format!("{recent} of the last 1,000 records or fewer are rejects, which is past "),
                setting::MAX_REJECTS,
                format!(
                    " {percent_max}%. Mend the cause, or raise that. The last is {}: ",
                    chunk.origin(0)
                ),
                reason
            );
        }
        Ok(())
    }
}
