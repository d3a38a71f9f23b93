//! What the coordinator tells tasks and assigners of the table.

use std::collections::VecDeque;

use weir_storage::Result;
use weir_timeline::{FileSlice, InstantTime, View};

use super::Coordination;
use crate::control::{Listing, Lookup, News, Stamp};
use crate::router::GroupKey;

/// More than the checkpoints that can wait for their commit.
const STAMPS_KEPT: usize = 256;
/// In a smaller file, the footer counts for too much.
const TELLING_ROWS_MIN: u64 = 1000;
const FILES_SAMPLED: usize = 1000;

/// How far the run has come. It is apart from the books, which a commit holds for long.
#[derive(Debug, Default)]
pub(super) struct Progress {
    pub(super) committed: u64,
    /// The table after so many checkpoints, for those that changed it.
    stamps: VecDeque<(u64, Stamp)>,
    row_bytes: Option<f64>,
    /// After so many checkpoints or fewer, an index and the table may have had different rows.
    ragged_through: u64,
}

impl Progress {
    /// Notes the table after `checkpoints`, whose last commit is `instant`.
    pub(super) fn note(&mut self, checkpoints: u64, instant: Option<InstantTime>, view: &View) {
        let completed = instant.and_then(|instant| view.commits().get(&instant).copied());
        let stamp = instant.zip(completed).map(|(instant, completed)| Stamp {
            instant,
            completed,
            writes: view.totals().writes,
        });
        self.stamps.push_back((checkpoints, stamp.unwrap_or_default()));
        if self.stamps.len() > STAMPS_KEPT {
            self.stamps.pop_front();
        }
        let bases =
            view.slices().take(FILES_SAMPLED).filter_map(|(_, _, slice)| slice.base.as_ref());
        let telling = bases.filter(|base| base.rows >= TELLING_ROWS_MIN);
        let (bytes, rows) = telling.fold((0, 0), |(bytes, rows), base| {
            let of_deletes = base.kept_deletes.map_or(0, |deletes| deletes.bytes);
            (bytes + base.size.saturating_sub(of_deletes), rows + base.rows)
        });
        self.row_bytes = (rows > 0).then(|| bytes as f64 / rows as f64);
    }
}

impl Coordination {
    pub(crate) async fn look_up(&self, group: &GroupKey) -> Lookup {
        let books = self.books.lock().await;
        let view = books.committer.view();
        let found = group.find(view);
        Lookup {
            has_partition: view.has_partition(&group.partition),
            file_id: found.map(|(id, _)| id.clone()),
            base: found.and_then(|(_, slice)| slice.base.clone()),
            has_deletes: found.is_some_and(|(_, slice)| {
                slice.kept_deletes().keys > 0 || slice.logs_with_deletes().next().is_some()
            }),
        }
    }

    pub(crate) async fn slice(&self, group: &GroupKey) -> (FileSlice, InstantTime) {
        let books = self.books.lock().await;
        let found = group.find(books.committer.view());
        (found.map(|(_, slice)| slice.clone()).unwrap_or_default(), books.committed_through)
    }

    pub(crate) async fn groups(&self) -> Listing {
        let books = self.books.lock().await;
        let News { stamp, row_bytes, .. } = self.news(0);
        let slices = books.committer.view().slices();
        let groups = slices
            .map(|(partition, id, slice)| (partition.into(), id.clone(), slice.clone()))
            .collect();
        Listing { stamp: stamp.unwrap_or_default(), now: books.committer.now(), row_bytes, groups }
    }

    /// The count of writes shows one that another engine's clock has put before the stamp.
    pub(crate) async fn follows(&self, stamp: Stamp) -> Result<bool> {
        let committer = &self.books.lock().await.committer;
        let view = committer.view();
        let adds_up = view
            .writes_after(stamp.completed)
            .is_none_or(|later| stamp.writes + later == view.totals().writes);
        Ok(adds_up && committer.is_committed(stamp.instant).await?)
    }

    /// How many commits this run has made, and the bytes of the table's logs.
    pub(crate) async fn backlog(&self) -> (u64, u64) {
        let log_bytes = self.books.lock().await.committer.view().totals().log_bytes;
        (self.stats.borrow().commits, log_bytes)
    }

    /// Tells that the parts ended the last of so many checkpoints at different rows.
    pub(crate) fn note_ragged(&self, checkpoints: u64) {
        self.progress.send_modify(|progress| progress.ragged_through = checkpoints);
    }

    pub(crate) fn news(&self, checkpoints: u64) -> News {
        let progress = self.progress.borrow();
        let stamp = progress
            .stamps
            .iter()
            .rfind(|(after, _)| *after <= checkpoints)
            .filter(|_| checkpoints == 0 || checkpoints > progress.ragged_through)
            .map(|(_, stamp)| *stamp);
        News { committed: progress.committed, stamp, row_bytes: progress.row_bytes }
    }
}
