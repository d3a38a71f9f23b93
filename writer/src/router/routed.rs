//! Valid rows on their way to a write task.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::UInt32Type;
use serde::{Deserialize, Serialize};
use weir_storage::Result;
use weir_table::{GROUP, KEY, Kind, batch_bytes, compact, take_rows, with_column};
use weir_timeline::{FileId, FileSlice, FileSystemView, file_path};
use xxhash_rust::xxh3::xxh3_64;

/// Identifies the file group that rows go to.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct GroupKey {
    pub(crate) partition: Arc<str>,
    pub(crate) id: GroupId,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum GroupId {
    /// No particular group: the table is append-only, or an assigner has yet to find the group.
    Unassigned,
    Bucket(u32),
    /// A group of the state index, and the task that writes it.
    File {
        id: FileId,
        task: usize,
    },
}

impl GroupKey {
    /// The task that writes this group. A partition's buckets go to the tasks in turn, starting at
    /// a task that the hash of its name selects.
    pub(crate) fn task(&self, tasks: usize) -> usize {
        match self.id {
            GroupId::File { task, .. } => task % tasks,
            _ => {
                (crc32fast::hash(self.partition.as_bytes()) as usize
                    + self.bucket().unwrap_or(0) as usize)
                    % tasks
            }
        }
    }

    pub(crate) fn bucket(&self) -> Option<u32> {
        if let GroupId::Bucket(bucket) = self.id { Some(bucket) } else { None }
    }

    pub(crate) fn file_id(&self) -> Option<&FileId> {
        if let GroupId::File { id, .. } = &self.id { Some(id) } else { None }
    }

    /// Finds the group's committed file slice.
    pub(crate) fn find<'a>(
        &'a self,
        view: &'a FileSystemView,
    ) -> Option<(&'a FileId, &'a FileSlice)> {
        match &self.id {
            GroupId::Unassigned => None,
            GroupId::Bucket(bucket) => view.bucket(&self.partition, *bucket),
            GroupId::File { id, .. } => Some((id, view.slice(&self.partition, id)?)),
        }
    }
}

impl fmt::Display for GroupKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self.file_id().map_or(self.partition.to_string(), |id| file_path(&self.partition, id)),
        )
    }
}

/// Rows in the layout of [`WriteConfig`](crate::config::WriteConfig). A row's group column is an
/// index into `groups`.
#[derive(Clone, Debug)]
pub(crate) struct Routed {
    pub(crate) rows: RecordBatch,
    pub(crate) groups: Arc<[GroupKey]>,
    /// The number of rows that pre-combining has dropped, and that no report has counted yet.
    pub(crate) combined: u64,
    /// Set if these are partial rows that leave this file group, whose values they still need.
    pub(crate) moved_from: Option<GroupKey>,
}

impl Routed {
    pub(crate) fn new(rows: RecordBatch, groups: Arc<[GroupKey]>) -> Self {
        Self { rows, groups, combined: 0, moved_from: None }
    }

    pub(crate) fn has_partial_rows(&self) -> bool {
        Kind::of(&self.rows).any(|kind| kind.column_mask().is_some())
    }

    /// Cuts the rows into consecutive pieces that each fit both limits, or have a single row.
    pub(crate) fn pieces(&self, rows_max: usize, bytes_max: usize) -> impl Iterator<Item = Self> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let mut rows = rows_max.min(self.rows.num_rows() - start);
            while rows > 1 && batch_bytes(&self.rows.slice(start, rows)) > bytes_max {
                rows = rows.div_ceil(2);
            }
            start += rows;
            (rows > 0).then(|| self.slice(start - rows..start))
        })
    }

    fn slice(&self, range: Range<usize>) -> Self {
        let combined = if range.start == 0 { self.combined } else { 0 };
        Self { rows: self.rows.slice(range.start, range.len()), combined, ..self.clone() }
    }

    /// Returns the same rows, with only those `groups` that they use.
    pub(crate) fn with_own_groups(&self) -> Result<Self> {
        let (mut numbers, mut groups) = (vec![None; self.groups.len()], Vec::new());
        let renumber = |old: &u32| {
            *numbers[*old as usize].get_or_insert_with(|| {
                groups.push(self.groups[*old as usize].clone());
                groups.len() as u32 - 1
            })
        };
        let old = self.rows.column(GROUP).as_primitive::<UInt32Type>().values().iter();
        let new = UInt32Array::from_iter_values(old.map(renumber));
        let rows = with_column(self.rows.clone(), GROUP, new)?;
        Ok(Self { rows, groups: groups.into(), ..self.clone() })
    }

    pub(crate) fn by_assigner(&self, assigners: usize) -> Result<Vec<(usize, Self)>> {
        let keys = self.rows.column(KEY).as_binary::<i32>().iter().flatten();
        self.split(assigners, (0..).zip(keys.map(|key| shard_of(key, assigners))))
    }

    /// The numbers of the rows, ordered by group and then by arrival.
    fn rows_by_group(&self) -> Vec<u32> {
        let groups = self.rows.column(GROUP).as_primitive::<UInt32Type>().values();
        let (mut places, mut start) = (vec![0; self.groups.len()], 0);
        groups.iter().for_each(|group| places[*group as usize] += 1);
        for place in &mut places {
            start += std::mem::replace(place, start);
        }
        let mut rows = vec![0; groups.len()];
        for (row, group) in (0..).zip(groups) {
            rows[places[*group as usize]] = row;
            places[*group as usize] += 1;
        }
        rows
    }

    /// `owners` has each row's number, and which of the `count` shares it goes to.
    fn split(
        &self,
        count: usize,
        owners: impl Iterator<Item = (u32, usize)>,
    ) -> Result<Vec<(usize, Self)>> {
        let (mut shares, mut combined) = (vec![Vec::new(); count], self.combined);
        owners.for_each(|(row, owner)| shares[owner].push(row));
        let take = |(owner, share): (usize, Vec<u32>)| {
            let rows = if share.len() == self.rows.num_rows() {
                compact(self.rows.clone())?
            } else {
                take_rows(&self.rows, share)?
            };
            Ok((owner, Self { rows, combined: std::mem::take(&mut combined), ..self.clone() }))
        };
        shares.into_iter().enumerate().filter(|(_, share)| !share.is_empty()).map(take).collect()
    }
}

/// Appended rows of one partition go to the same task until it has had this many bytes, so that a
/// small input makes a single file.
const TURN_BYTES: usize = 4 << 20;

/// Splits rows among write tasks.
#[derive(Debug, Default)]
pub(crate) struct Shuffle {
    appended_bytes: usize,
}

impl Shuffle {
    /// Returns each task's number and its share of the rows, which keeps no other share in memory.
    pub(crate) fn by_task(
        &mut self,
        routed: &Routed,
        tasks: usize,
    ) -> Result<Vec<(usize, Routed)>> {
        let owners: Vec<_> = routed.groups.iter().map(|group| group.task(tasks)).collect();
        let groups = routed.rows.column(GROUP).as_primitive::<UInt32Type>().values();
        // A task later copies the rows group by group, which is faster if those lie together.
        // Appended rows stay as they are, so that no open file holds a small slice of each batch.
        let rows = match routed.groups.iter().any(|group| group.id == GroupId::Unassigned) {
            true => Vec::from_iter(0..groups.len() as u32),
            false => routed.rows_by_group(),
        };
        let owned = rows.into_iter().map(|row| (row, owners[groups[row as usize] as usize]));
        let mut shares = routed.split(tasks, owned)?;
        if let ([GroupKey { id: GroupId::Unassigned, .. }], [(task, share)]) =
            (&routed.groups[..], &mut shares[..])
        {
            *task = (*task + self.appended_bytes / TURN_BYTES) % tasks;
            self.appended_bytes += batch_bytes(&share.rows).min(TURN_BYTES);
        }
        Ok(shares)
    }
}

/// The number of the assigner whose shard of the index has this key.
pub(crate) fn shard_of(key: &[u8], assigners: usize) -> usize {
    xxh3_64(key) as usize % assigners
}
