//! The configuration that all parts of one sink share: the table, its schema and the options.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Fields};
use weir_storage::{Error, Result, fail};
use weir_table::options::{MissingColumns, Operation, Settings, TableType};
use weir_table::{
    BlockFormat, DELETE_FLAG, Layout, TableConfig, TableSchema, column_name, find_columns,
};
use weir_timeline::{FileSystemView, Properties};

use crate::memory::Sizing;

/// The table as it was found, before the sink has written anything.
pub(crate) struct ResolvedTable {
    pub(crate) config: Arc<WriteConfig>,
    pub(crate) properties: Properties,
    /// `None` if the table does not exist yet.
    pub(crate) view: Option<FileSystemView>,
}

#[derive(Debug)]
pub(crate) struct WriteConfig {
    pub(crate) settings: Settings,
    pub(crate) table: TableConfig,
    pub(crate) schema: TableSchema,
    /// The layout of buffered rows, whose payload is the schema's columns.
    pub(crate) layout: Layout,
    pub(crate) block_format: BlockFormat,
    /// The columns that appended rows are sorted by.
    pub(crate) sort_columns: Vec<usize>,
    pub(crate) tasks: usize,
    pub(crate) task_bytes: usize,
}

impl WriteConfig {
    /// Fails if the options do not suit this kind of table.
    pub(crate) fn new(
        settings: Settings,
        table: TableConfig,
        schema: TableSchema,
        Sizing { count: tasks, bytes: task_bytes }: Sizing,
    ) -> Result<Arc<Self>> {
        match (settings.operation, table.is_keyed()) {
            (Some(Operation::Insert), true) => fail!(
                InvalidOptions,
                "write.operation=insert would store a key twice. Use upsert, or create the table without a key"
            ),
            (Some(Operation::Upsert | Operation::Delete), false) => {
                fail!(
                    InvalidOptions,
                    "write.operation needs a key to upsert or delete by, and the table is append-only"
                )
            }
            _ => {}
        }
        let columns = schema.arrow();
        let is_text = |name: &String| {
            columns.field_with_name(name).is_ok_and(|field| *field.data_type() == DataType::Utf8)
        };
        let block_format = match (
            settings.block_format,
            table.ordering.iter().find(|name| is_text(name)),
        ) {
            (Some(BlockFormat::Parquet), Some(name))
                if table.table_type == TableType::MergeOnRead =>
            {
                fail!(
                    InvalidOptions,
                    "the ordering field `{name}` is a string, for which Spark picks wrong winners from \
                 Parquet log blocks. Set hoodie.logfile.data.block.format=avro"
                )
            }
            (_, Some(_)) => BlockFormat::Avro,
            (chosen, None) => chosen.unwrap_or(BlockFormat::Parquet),
        };
        let mut sort_keys = find_columns(
            columns,
            settings.sort_keys.as_deref().unwrap_or_default(),
            "write.buffer.sort.keys",
        )?;
        let cluster_sort_keys = settings.cluster_sort_keys.as_deref().unwrap_or_default();
        find_columns(columns, cluster_sort_keys, "clustering.plan.strategy.sort.columns")?;
        // A keyed table's files are sorted by its key.
        sort_keys.retain(|_| !table.is_keyed());
        let sort_columns = sort_keys
            .iter()
            .map(|name| columns.index_of(name))
            .collect::<Result<_, _>>()
            .map_err(Error::internal)?;
        let layout = Layout::new(columns.fields().iter().cloned(), &table.ordering);
        Ok(Arc::new(Self {
            settings,
            table,
            schema,
            layout,
            block_format,
            sort_columns,
            tasks,
            task_bytes,
        }))
    }

    /// If `given` adds to the schema, returns the evolved configuration and the changes in words.
    pub(crate) fn widened(&self, given: &Fields) -> Result<Option<(Arc<Self>, Vec<String>)>> {
        let Some((schema, changes)) = self.schema.widened(given, &self.table.fixed_columns())?
        else {
            return Ok(None);
        };
        self.table.check_evolution(self.schema.arrow().fields(), schema.arrow().fields())?;
        Ok(Some((self.with_schema(schema)?, changes)))
    }

    pub(crate) fn with_schema(&self, schema: TableSchema) -> Result<Arc<Self>> {
        Self::new(self.settings.clone(), self.table.clone(), schema, self.task_sizing())
    }

    pub(crate) fn task_sizing(&self) -> Sizing {
        Sizing { count: self.tasks, bytes: self.task_bytes }
    }

    /// The comma-separated columns that the batch lacks, if its upserts keep their stored values.
    pub(crate) fn missing_columns(&self, batch: &RecordBatch) -> Option<String> {
        let table = &self.table;
        if !table.is_keyed() || self.settings.missing_columns == MissingColumns::Null {
            return None;
        }
        let mut absent = self.absent_columns(batch);
        absent.retain(|name| !table.is_derived(name) && *name != DELETE_FLAG);
        (!absent.is_empty()).then(|| absent.join(","))
    }

    /// The table's columns that the batch does not have.
    pub(crate) fn absent_columns(&self, batch: &RecordBatch) -> Vec<&str> {
        let (given, fields) = (batch.schema_ref().fields(), self.schema.arrow().fields());
        if fields.len() <= given.len()
            && fields.iter().zip(given).all(|(a, b)| a.name() == b.name())
        {
            return Vec::new();
        }
        let given: HashSet<_> =
            given.iter().map(|field| column_name(field.name()).to_lowercase()).collect();
        let names = fields.iter().map(|field| field.name().as_str());
        names.filter(|name| !given.contains(&name.to_lowercase())).collect()
    }

    /// The smallest size limit of a file or a log block. A row group must not be larger, because
    /// files and blocks can only end between row groups.
    pub(crate) fn least_file_bytes(&self) -> usize {
        let Settings { base_file, log_block, log_file, .. } = &self.settings;
        match self.table.table_type {
            _ if !self.table.is_keyed() => base_file.bytes,
            TableType::MergeOnRead => {
                log_block.map_or(log_file.bytes, |block| block.bytes.min(log_file.bytes))
            }
            TableType::CopyOnWrite => usize::MAX,
        }
    }

    /// Whether each commit replaces partitions, or the whole table.
    pub(crate) fn overwrites(&self) -> bool {
        matches!(self.settings.operation, Some(Operation::Overwrite | Operation::OverwriteTable))
    }

    /// Whether the index can skip the stored keys, because no new row can update or duplicate one.
    pub(crate) fn ignores_stored_keys(&self) -> bool {
        self.overwrites()
            && !(self.settings.operation == Some(Operation::Overwrite)
                && self.table.keys_can_move())
    }

    /// How many assigners a job of several processes has.
    pub(crate) fn assigners(&self) -> usize {
        if self.table.has_state_index() {
            self.settings.assigners.map_or(self.tasks, usize::from)
        } else {
            0
        }
    }

    pub(crate) fn loaders(&self) -> usize {
        self.settings.loaders.map_or(self.tasks, usize::from)
    }

    /// The memory that all write tasks together leave to the state index.
    pub(crate) fn index_bytes(&self) -> usize {
        self.tasks * self.index_share()
    }

    pub(crate) fn index_share(&self) -> usize {
        if self.table.has_state_index() { crate::memory::index_bytes(self.task_bytes) } else { 0 }
    }

    /// Whether rows are spilled to local disk until the checkpoint, so that it writes each file
    /// group once.
    pub(crate) fn writes_groups_once(&self) -> bool {
        let is_load = self.overwrites() || self.settings.operation == Some(Operation::BulkInsert);
        self.table.rewrites() || self.table.is_keyed() && is_load
    }

    /// Whether the job compacts or clusters this table.
    pub(crate) fn has_workers(&self) -> bool {
        let Settings { has_services, runs_compaction, runs_clustering, .. } = self.settings;
        let runs = if self.table.is_keyed() {
            runs_compaction && !self.table.rewrites()
        } else {
            runs_clustering
        };
        has_services && runs
    }

    /// Hudi's name for the operation of this sink's commits.
    pub(crate) fn operation(&self) -> &'static str {
        match self.settings.operation {
            Some(Operation::Delete) => "DELETE",
            Some(Operation::BulkInsert) => "BULK_INSERT",
            Some(Operation::Overwrite) => "INSERT_OVERWRITE",
            Some(Operation::OverwriteTable) => "INSERT_OVERWRITE_TABLE",
            _ if self.table.is_keyed() => "UPSERT",
            _ => "INSERT",
        }
    }

    /// Whether rows can be written to a file in arrival order, without sorting.
    pub(crate) fn streams_rows(&self) -> bool {
        !self.table.is_keyed() && self.sort_columns.is_empty()
    }
}
