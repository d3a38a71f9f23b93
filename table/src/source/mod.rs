//! Reads a table in a stream processor such as Flink, exactly once.
//!
//! A host uses it in this order:
//!
//! 1. It describes the read as a [`Source`], and checks that with [`Source::plan`].
//! 2. One process runs a [`SplitEnumerator`]. It starts from the plan's state, or from one that the
//!    host has stored at a checkpoint.
//! 3. Each subtask asks for one split at a time, and reads it with a [`SourceReader`]. The subtask's
//!    state is that split and the number of rows that it has passed on.

mod declared;
mod enumerator;
mod planner;
mod pruning;
mod query;
mod reader;

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Fields, SchemaRef};
use object_store::ObjectStore;
use weir_storage::{Result, Storage, fail};
use weir_timeline::{Properties, Scope, Timeline, open_storage};

pub use self::enumerator::{Assignment, SplitEnumerator};
use self::planner::Progress;
pub use self::pruning::{Comparison, Operator};
use self::query::Query;
pub use self::query::is_source_option;
pub use self::reader::SourceReader;
use crate::options::{MemoryType, Options, Settings};
use crate::scan::first_commit::FirstCommit;
use crate::scan::rounds;
use crate::scan::table::MERGE_BYTES_DEFAULT;
use crate::{Table, TableConfig};

/// The least memory of a reader.
const READER_BYTES_MIN: usize = 32 << 20;

/// The kinds of row that a source gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ChangelogMode {
    /// Only inserts. A commit that updates or deletes a row is an error.
    #[default]
    InsertOnly,
    /// Inserts, the new rows of updates, and deleted rows.
    Upsert,
    /// Also the old row of each update, right before its new one.
    Retract,
}

/// What to read of which table.
#[derive(Clone)]
#[must_use]
pub struct Source {
    location: String,
    store: Option<Arc<dyn ObjectStore>>,
    /// The options other than those in `query`.
    options: Options,
    query: Query,
    columns: Fields,
    filter: Vec<Vec<Comparison>>,
    changelog: ChangelogMode,
}

/// What a host needs to know of a [`Source`] before it starts the job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SourcePlan {
    /// Whether the source follows the table for ever.
    pub is_streaming: bool,
    /// Whether it gives updates and deletes, and so needs a [`ChangelogMode`] that has them.
    pub has_updates: bool,
    /// Whether it gives every row before it updates or deletes that row.
    pub has_snapshot: bool,
    /// The number of readers, if `read.tasks` sets it.
    pub parallelism: Option<usize>,
    /// Whether the readers' memory is to come out of the host's managed memory.
    pub is_managed: bool,
    /// The least memory of a reader, in bytes.
    pub min_bytes: usize,
    /// The most memory that a reader can use, in bytes.
    pub max_bytes: usize,
    /// The enumerator's first state. It fixes what `latest` means, so that a restart skips no commit.
    pub state: Vec<u8>,
}

impl Source {
    /// A source of these columns of the table at `location`.
    pub fn new(location: impl Into<String>, columns: &SchemaRef, given: &Options) -> Result<Self> {
        let mut options = given.clone();
        options.retain(|name, _| !is_source_option(name));
        let query = Query::new(given, &Settings::new(&options)?)?;
        let (location, columns) = (location.into(), columns.fields().clone());
        let (store, filter, changelog) = Default::default();
        Ok(Self { location, store, options, query, columns, filter, changelog })
    }

    /// Reads through this store. The location is then a URL, of which only the path counts.
    pub fn store(self, store: Arc<dyn ObjectStore>) -> Self {
        Self { store: Some(store), ..self }
    }

    /// Skips the partitions in which none of these comparisons can hold. The host must still filter
    /// the rows.
    pub fn any_of(mut self, comparisons: Vec<Comparison>) -> Self {
        self.filter.push(comparisons);
        self
    }

    /// Sets the kinds of row. By default there are only inserts.
    pub fn changelog(self, changelog: ChangelogMode) -> Self {
        Self { changelog, ..self }
    }

    /// Checks the columns against the table, and the `primary_key` unless that is empty.
    pub async fn plan(&self, primary_key: &[String]) -> Result<SourcePlan> {
        let storage = self.storage()?;
        let table = match self.query.is_streaming {
            true => self.table(&storage, Scope::default()).await?,
            false => {
                self.table(&storage, Scope::completed_by(planner::end(self, &storage).await?))
                    .await?
            }
        };
        let config = TableConfig::for_reading(&table.properties);
        declared::check_key(&config, primary_key)?;
        if self.query.is_streaming && config.is_keyed() {
            table.check_commit_times("read.streaming.enabled")?;
        }
        let has_updates = self.query.is_streaming && (config.is_keyed() || !primary_key.is_empty());
        if has_updates && self.query.skips_overwrites {
            fail!(
                InvalidOptions,
                "the changes of a table with a key would not give its rows without the overwrites. \
                 Remove read.streaming.skip_insertoverwrite"
            );
        }
        let cursor = match &self.query.start {
            FirstCommit::Latest if self.query.is_streaming => {
                Some(planner::newest_settled(&storage).await?)
            }
            FirstCommit::At(text) if self.query.is_streaming => {
                Some(table.instant(text)?.previous().unwrap_or_default())
            }
            FirstCommit::At(text) => table.instant(text).map(|_| None)?,
            FirstCommit::Earliest | FirstCommit::Latest => None,
        };
        if let Some(cursor) = cursor {
            rounds::Start::new(&table, cursor)?;
        }
        let known_commit = table.view.commits().keys().next_back().copied();
        let max_bytes = table.settings.merge_memory.map_or(MERGE_BYTES_DEFAULT, |it| it.bytes);
        Ok(SourcePlan {
            is_streaming: self.query.is_streaming,
            has_updates,
            has_snapshot: cursor.is_none(),
            parallelism: table.settings.read_tasks.map(usize::from),
            is_managed: table.settings.memory_type == MemoryType::Managed,
            min_bytes: READER_BYTES_MIN.min(max_bytes),
            max_bytes,
            state: enumerator::first_state(Progress::after(cursor, known_commit)),
        })
    }

    fn storage(&self) -> Result<Storage> {
        open_storage(&self.location, self.store.clone())
    }

    /// The storage of a job that has started. A stream waits while the store is down.
    fn running_storage(&self) -> Result<Storage> {
        let storage = self.storage()?;
        Ok(if self.query.is_streaming { storage.waiting_out_outages() } else { storage })
    }

    /// Opens the table, and fails unless it has the declared columns.
    async fn table(&self, storage: &Storage, scope: Scope) -> Result<Table> {
        let (properties, settings) =
            (Properties::require(storage).await?, Settings::new(&self.options)?);
        let mut timeline = Timeline::load(storage, properties.version()).await?;
        let table =
            Table::load(storage.clone(), properties, &mut timeline, scope, settings).await?;
        declared::check_columns(&table.schema, &self.columns)?;
        Ok(table)
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("query", &self.query).finish_non_exhaustive()
    }
}
