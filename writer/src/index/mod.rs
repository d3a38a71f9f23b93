//! The state index: which file group has each key.
//!
//! The table is the truth, and the index a cache of it on local disk. `docs/architecture.md` has
//! the design.

mod assigner;
mod buffer;
mod changes;
mod compactor;
mod entry;
mod expired;
mod expiry;
mod figures;
mod folder;
mod groups;
mod keys;
mod load;
mod place;
mod run_writer;
mod search;
mod slots;
mod sorted_keys;
mod store;
mod table_keys;
mod tree;

use std::sync::Arc;
use std::time::SystemTime;

use weir_storage::Result;
use weir_table::{Scratch, type_name};

use self::entry::Entry;
use self::expired::Expired;
use self::folder::{Folder, Manifest};
use self::groups::Groups;
use self::store::Store;
use self::table_keys::TableKeys;
use crate::flushes::Flushes;
use crate::plan::Plan;
use crate::task::Context;

pub(crate) use self::assigner::Assigner;

/// Is told how many keys are read, and of how many.
pub(crate) type Progress = Arc<dyn Fn(u64, u64) + Send + Sync>;

/// The part of the index that one assigner has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shard {
    pub(crate) number: usize,
    pub(crate) count: usize,
}

/// Where an assigner works.
#[derive(Clone)]
pub(crate) struct Setting {
    pub(crate) context: Context,
    pub(crate) shard: Shard,
    /// Whether the write tasks are in other processes, where they cannot pass rows to each other.
    pub(crate) has_remote_tasks: bool,
    pub(crate) progress: Option<Progress>,
    /// The checkpoints that are being flushed, to which the index's compaction yields.
    pub(crate) flushes: Flushes,
}

impl Setting {
    /// For the only assigner of a sink in one process.
    pub(crate) fn local(context: Context, progress: Option<Progress>) -> Self {
        let shard = Shard { number: 0, count: 1 };
        Self { progress, has_remote_tasks: false, ..Self::remote(context, shard) }
    }

    pub(crate) fn remote(context: Context, shard: Shard) -> Self {
        Self { context, shard, has_remote_tasks: true, progress: None, flushes: Flushes::default() }
    }

    fn rules(&self) -> String {
        let Plan { table, layout, .. } = &*self.context.plan;
        let types: Vec<_> = layout
            .ordering()
            .iter()
            .map(|it| type_name(layout.schema().field(*it).data_type()))
            .collect();
        serde_json::json!([
            table.key,
            table.is_key_named,
            table.ordering,
            types,
            table.partition,
            table.is_global
        ])
        .to_string()
    }

    /// How many seconds an entry stays.
    fn lifetime(&self) -> u32 {
        self.context.plan.settings.ttl.0.as_secs().try_into().unwrap_or(u32::MAX)
    }

    fn expires(&self) -> bool {
        !self.context.plan.settings.ttl.0.is_zero()
    }

    /// The time as entries have it.
    fn seconds(&self) -> u32 {
        if !self.expires() {
            return 0;
        }
        let since_1970 =
            self.context.clock.now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        since_1970.as_secs().try_into().unwrap_or(u32::MAX)
    }

    fn scratch(&self) -> Scratch {
        let plan = &self.context.plan;
        Scratch::new(plan.settings.disk(), plan.index_bytes() / self.shard.count / 8)
    }
}

/// One assigner's entries.
struct Index {
    store: Store,
    expired: Expired,
    groups: Groups,
    table: TableKeys,
    /// When entries last expired.
    swept: u32,
    /// Whether nothing has happened since the state was last kept.
    is_kept: bool,
    /// Last, so that the files outlive their users.
    folder: Folder,
}

impl Index {
    /// Whether a key which has been fetched has one that counts.
    fn has_entry(&self, key: &[u8]) -> bool {
        let value = self.store.buffer.get(key);
        value.as_deref().and_then(Entry::decode).is_some_and(|entry| self.groups.knows(entry.group))
    }

    fn make_room(&mut self) -> Result<()> {
        if self.store.make_room()? { self.measure() } else { Ok(()) }
    }

    /// Brings the figures up to date. Fails if the files are past their limit.
    fn measure(&mut self) -> Result<()> {
        let (figures, tree, keys) = (&self.store.figures, &self.store.tree, self.groups.keys());
        figures.keys.set(keys as f64);
        let marks = self.expired.marks as u64;
        figures.live_bytes.set(tree.live_bytes(keys.saturating_sub(marks)) + 8.0 * marks as f64);
        figures.waiting_runs.set(tree.waiting_runs() as f64);
        self.folder.measure().map(|bytes| figures.disk_bytes.set(bytes as f64))
    }

    /// Holds on to the present state. The result lacks its stamp.
    fn set_aside(&mut self, setting: &Setting) -> Result<Manifest> {
        self.store.flush()?;
        let tree = self.store.tree.clone();
        let held = tree.hold_files()?;
        self.folder.set_aside()?;
        let (groups, seqno) = (self.groups.stored(), tree.seqno());
        drop(held);
        self.measure()?;
        self.is_kept = true;
        Ok(Manifest {
            rules: setting.rules(),
            groups,
            seqno,
            swept: self.swept,
            ..Manifest::default()
        })
    }
}
