//! A dry run: checks rows as a sink would and counts their keys, but writes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryBuilder, RecordBatch, UInt32Array};
use arrow::datatypes::{SchemaRef, UInt32Type};
use futures::TryStreamExt;
use weir_storage::Result;
use weir_table::options::Operation;
use weir_table::{
    GROUP, Grouped, KEY, KIND, Layout, Reduce, Run, SORT_ROW_BYTES, Scratch, Spills, TimeZone,
    batch_bytes,
};
use weir_timeline::Positions;

use crate::config::{ResolvedTable, WriteConfig};
use crate::router::Router;

/// Describes the table that a sink would write, and checks rows as it would, but writes nothing.
/// Made by [`SinkBuilder::dry_run`](crate::SinkBuilder::dry_run).
pub struct DryRun {
    pub(crate) config: Arc<WriteConfig>,
    positions: Option<Positions>,
    /// The fields of the input from which the partition columns get their values.
    partition: Vec<String>,
    router: Router,
    /// The layout of the collected keys. Each key is prefixed with its partition.
    layout: Layout,
    scratch: Scratch,
    keys: Vec<RecordBatch>,
    key_bytes: usize,
    spills: Spills,
}

impl DryRun {
    pub(crate) fn new(ResolvedTable { config, view, .. }: ResolvedTable) -> Result<Self> {
        let (layout, scratch) =
            (Layout::new([], &[]), Scratch::new(config.settings.disk(), config.task_bytes / 4));
        Ok(Self {
            positions: view.as_ref().map(|view| view.positions().clone()),
            partition: config.table.sources_of(&config.table.partition),
            router: Router::new(config.clone())?,
            spills: Spills::new(&scratch, &layout, Reduce::ToChanges),
            keys: Vec::new(),
            key_bytes: 0,
            config,
            layout,
            scratch,
        })
    }

    /// The table's type, key and partitioning, in a line.
    pub fn description(&self) -> String {
        self.config.table.to_string()
    }

    /// The table's columns.
    pub fn schema(&self) -> SchemaRef {
        self.config.schema.arrow().clone()
    }

    /// The name of each column, by its field id. A column keeps its id when it is renamed.
    pub fn column_ids(&self) -> BTreeMap<i32, String> {
        self.config.schema.column_ids()
    }

    /// Whether a number column can get a wider type without a rewrite of the table.
    pub fn widens_in_place(&self) -> bool {
        self.config.table.widens_in_place()
    }

    /// The ordering fields.
    pub fn ordering(&self) -> &[String] {
        &self.config.table.ordering
    }

    /// The key fields.
    pub fn key(&self) -> &[String] {
        &self.config.table.key
    }

    /// The input fields that determine a row's partition.
    pub fn partition(&self) -> &[String] {
        &self.partition
    }

    /// Whether weir fills this column itself, as it does for `day(at)`.
    pub fn is_derived(&self, column: &str) -> bool {
        self.config.table.is_derived(column)
    }

    /// The time zone of input times that do not state one.
    pub fn time_zone(&self) -> TimeZone {
        self.config.table.zone
    }

    /// Whether the index is global, so that a key is unique across all partitions.
    pub fn is_global(&self) -> bool {
        self.config.table.is_global
    }

    /// Whether schema evolution is enabled.
    pub fn evolves(&self) -> bool {
        self.config.settings.evolves
    }

    /// Whether every row is a delete.
    pub fn deletes_all(&self) -> bool {
        self.config.settings.operation == Some(Operation::Delete)
    }

    /// Whether each commit replaces partitions, or the whole table.
    pub fn overwrites(&self) -> bool {
        self.config.overwrites()
    }

    /// Whether `write.operation` is `bulk_insert`.
    pub fn is_bulk(&self) -> bool {
        self.config.settings.operation == Some(Operation::BulkInsert)
    }

    /// Whether the job compacts or clusters the table.
    pub fn has_workers(&self) -> bool {
        self.config.has_workers()
    }

    /// Whether the table has a key.
    pub fn is_keyed(&self) -> bool {
        self.config.table.is_keyed()
    }

    /// The table's positions, if it exists.
    pub fn positions(&self) -> Option<&Positions> {
        self.positions.as_ref()
    }

    /// Refuses a batch that a sink would refuse, and notes its keys, which may spill to local disk.
    pub async fn check(&mut self, batch: &RecordBatch) -> Result<()> {
        let (routed, changes) = self.router.check(batch)?;
        if !changes.is_empty() {
            tracing::info!("the schema would change: {}", changes.join(", "));
            self.config = self.router.config().clone();
        }
        if !self.is_keyed() {
            return Ok(());
        }
        let groups = routed.rows.column(GROUP).as_primitive::<UInt32Type>().values();
        let (mut keys, mut joined) = (BinaryBuilder::new(), Vec::new());
        for (group, key) in
            groups.iter().zip(routed.rows.column(KEY).as_binary::<i32>().iter().flatten())
        {
            joined.clear();
            let partition =
                if self.is_global() { "" } else { &routed.groups[*group as usize].partition };
            [partition.as_bytes(), &[0], key]
                .iter()
                .for_each(|part| joined.extend_from_slice(part));
            keys.append_value(&joined);
        }
        let own: [ArrayRef; 3] = [
            Arc::new(UInt32Array::from_value(0, groups.len())),
            Arc::new(keys.finish_cloned()),
            routed.rows.column(KIND).clone(),
        ];
        let keys = self.layout.batch(own, [])?;
        self.key_bytes += batch_bytes(&keys) + SORT_ROW_BYTES * keys.num_rows();
        self.keys.push(keys);
        if self.key_bytes >= self.config.task_bytes / 4 {
            let run = self.sorted();
            self.spills.push(run).await?;
        }
        Ok(())
    }

    /// Counts the distinct keys of all rows that were checked.
    pub async fn distinct_keys(mut self) -> Result<u64> {
        let last = self.sorted();
        self.spills
            .drain(Some(last))
            .await?
            .try_fold(0, async |count, keys| Ok(count + keys.num_rows() as u64))
            .await
    }

    fn sorted(&mut self) -> Run<'static> {
        self.key_bytes = 0;
        let grouped = Grouped::new(std::mem::take(&mut self.keys));
        grouped.into_run(&self.layout, Reduce::ToChanges, self.scratch.batch_bytes())
    }
}

impl std::fmt::Debug for DryRun {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DryRun").finish_non_exhaustive()
    }
}
