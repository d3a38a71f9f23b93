//! Prepares a checkpoint once every member has reported it, and commits when the keeper says so.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use weir_storage::{Result, error, fail};
use weir_timeline::{Positions, to_versioned};

use super::cuts::{Cut, Cuts};
use super::member::Event;
use super::protocol::{Delivery, Situation, Work};
use super::saved::{Mark, Saved};
use crate::coordinator::Coordination;
use crate::task::Report;

/// A caller that waits for longer asks again.
const WAIT_MAX: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct Gatherer {
    coordination: Arc<Coordination>,
    submission: String,
    is_restored: bool,
    cuts: Mutex<Cuts>,
    situation: Mutex<Situation>,
    books: tokio::sync::Mutex<Books>,
    /// How many checkpoints are prepared.
    prepared: watch::Sender<u64>,
}

#[derive(Debug)]
struct Books {
    inboxes: Vec<Inbox>,
    /// By the number of checkpoints that it covers, from the last committed one on.
    saved: BTreeMap<u64, Saved>,
}

#[derive(Debug, Default)]
struct Inbox {
    reports: VecDeque<(Cut, Report)>,
    has_ended: bool,
}

impl Books {
    fn covering(&self, checkpoints: u64) -> &Saved {
        let at_most = self.saved.range(..=checkpoints).next_back();
        at_most.or(self.saved.first_key_value()).expect("one is always kept").1
    }
}

impl Gatherer {
    pub(super) fn new(
        coordination: Arc<Coordination>,
        first: Saved,
        submission: String,
        is_restored: bool,
    ) -> Self {
        let inboxes = (0..coordination.reporters).map(|_| Inbox::default()).collect();
        Self {
            coordination,
            submission,
            is_restored,
            cuts: Mutex::default(),
            situation: Mutex::default(),
            books: Books { inboxes, saved: BTreeMap::from([(0, first)]) }.into(),
            prepared: watch::Sender::default(),
        }
    }

    pub(super) fn due(&self, event: Event, ended: u64) -> Result<Vec<Cut>> {
        self.coordination.failure.check()?;
        Ok(match event {
            Event::Barrier(barrier) => self.cuts.lock().at_barrier(barrier, ended),
            Event::Aborted(barrier) => self.cuts.lock().at_abort(barrier, ended),
            Event::End => vec![Cut::End],
        })
    }

    pub(super) async fn deliver(&self, Delivery { cut, report }: Delivery) -> Result<()> {
        let (books, failure) = (&mut *self.books.lock().await, &self.coordination.failure);
        let report = report.map_err(|error| failure.set(error))?;
        let inbox = books.inboxes.get_mut(report.task);
        let inbox = inbox.ok_or_else(|| error!(InvalidOptions, "the job has no such task"))?;
        inbox.reports.push_back((cut, report));
        inbox.has_ended = cut == Cut::End;
        self.prepare_all(books).await.map_err(|error| failure.set(error))
    }

    /// A member that has ended has nothing in the checkpoints of the others.
    async fn prepare_all(&self, books: &mut Books) -> Result<()> {
        while books.inboxes.iter().all(|inbox| inbox.has_ended || !inbox.reports.is_empty())
            && books.inboxes.iter().any(|inbox| !inbox.reports.is_empty())
        {
            let checkpoint = *self.prepared.borrow();
            let next = |(task, inbox): (usize, &mut Inbox)| {
                let nothing = || (Cut::End, Report { task, checkpoint, ..Report::default() });
                inbox.reports.pop_front().unwrap_or_else(nothing)
            };
            let (cuts, reports): (Vec<_>, Vec<_>) =
                books.inboxes.iter_mut().enumerate().map(next).unzip();
            if cuts.iter().any(|cut| *cut == Cut::Late || *cut != cuts[0]) {
                self.coordination.note_ragged(checkpoint + 1);
            }
            let Saved { job, sequence, .. } = books.covering(checkpoint);
            let (job, mut sequence, mut positions) = (job.clone(), *sequence, Positions::new());
            if reports.iter().any(|report| report.instant.is_some()) {
                sequence += 1;
                positions = Mark { sequence, submission: self.submission.clone() }.to_positions();
            }
            let commits = self.coordination.prepare(reports, positions, true).await?.commits;
            books.saved.insert(checkpoint + 1, Saved { job, sequence, commits });
            self.prepared.send_replace(checkpoint + 1);
        }
        Ok(())
    }

    /// Waits a while for so many checkpoints to be prepared.
    pub(super) async fn has_prepared(&self, checkpoints: u64) -> Result<bool> {
        let mut prepared = self.prepared.subscribe();
        let enough = prepared.wait_for(|prepared| *prepared >= checkpoints);
        let in_time = async { Ok(tokio::time::timeout(WAIT_MAX, enough).await.is_ok()) };
        self.coordination.failure.or(in_time).await
    }

    /// What the host must store for a barrier, or for the end. Nothing while files are written.
    pub(super) async fn save(&self, cut: Cut) -> Result<Option<String>> {
        let Cut::Barrier(barrier) = cut else {
            return Ok(Some(to_versioned(self.end().await?.covering(u64::MAX))));
        };
        let checkpoints = self.cuts.lock().ended_by(barrier);
        if !self.has_prepared(checkpoints).await? {
            return Ok(None);
        }
        Ok(Some(to_versioned(self.books.lock().await.covering(checkpoints))))
    }

    /// Every member has ended. After a restore, one that had done so before is not run again.
    async fn end(&self) -> Result<tokio::sync::MutexGuard<'_, Books>> {
        let mut books = self.books.lock().await;
        if !self.is_restored && books.inboxes.iter().any(|inbox| !inbox.has_ended) {
            fail!(Unavailable, "the input has ended, but not every task has reported. Run again");
        }
        books.inboxes.iter_mut().for_each(|inbox| inbox.has_ended = true);
        self.prepare_all(&mut books).await.map(|()| books)
    }

    /// Commits all before a barrier. At the end it also lets the table go.
    pub(super) async fn commit(&self, cut: Cut) -> Result<()> {
        let barrier = if let Cut::Barrier(barrier) = cut { Some(barrier) } else { None };
        let checkpoints = barrier.map_or(u64::MAX, |it| self.cuts.lock().ended_by(it));
        let handle = self.books.lock().await.covering(checkpoints).handle();
        if self.has_ended() {
            return Ok(());
        }
        self.coordination.fence.explained(self.coordination.commit(handle)).await?;
        let (commits, log_bytes) = self.coordination.backlog().await;
        if let Some(barrier) = barrier {
            self.cuts.lock().complete(barrier);
            let saved = &mut self.books.lock().await.saved;
            while saved.len() > 1 && saved.first_key_value().is_some_and(|it| *it.0 < checkpoints) {
                saved.pop_first();
            }
        } else {
            self.coordination.failure.stop();
            self.coordination.release(true).await?;
        }
        let situation = &mut *self.situation.lock();
        *situation = Situation { commits, log_bytes, has_ended: barrier.is_none(), ..*situation };
        Ok(())
    }

    pub(super) fn has_ended(&self) -> bool {
        self.situation.lock().has_ended
    }

    pub(super) fn situation(&self, leader: Option<Work>) -> Situation {
        let situation = &mut *self.situation.lock();
        if let Some(Work { runs_plan, is_compacting }) = leader {
            situation.runs_plan = runs_plan;
            self.coordination.signals.set_compacting(is_compacting);
        }
        Situation { is_flushing: self.cuts.lock().begun() > *self.prepared.borrow(), ..*situation }
    }
}
