//! Reading a table's rows.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use weir_storage::{Error, Message, Result, Term, error, fail};

use super::split::{Since, Split};
use super::split_reader::{KeyColumns, OldRows, SplitReader};
use super::table::Table;
use crate::config::columns::find_columns;
use crate::{Run, TableSchema};

/// What to read of a [`Table`].
#[must_use]
pub struct Scan<'a> {
    pub(super) table: &'a Table,
    pub(super) wanted: Projection,
    pub(super) is_read_optimized: bool,
    pub(super) since: Option<String>,
}

impl Table {
    /// Begins a read, by default of all rows and columns.
    pub fn scan(&self) -> Scan<'_> {
        Scan { table: self, wanted: Projection::default(), is_read_optimized: false, since: None }
    }
}

impl<'a> Scan<'a> {
    /// Reads only these columns, in this order.
    pub fn columns(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.wanted.columns = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Also reads Hudi's five meta columns, which come first.
    pub fn with_meta_columns(mut self) -> Self {
        self.wanted.has_meta_columns = true;
        self
    }

    /// Reads only base files, without the changes in logs.
    pub fn read_optimized(self) -> Self {
        Self { is_read_optimized: true, ..self }
    }

    /// Reads only the current rows that were last changed by a commit completed after `instant`. It
    /// takes the same formats as [`as_of`](crate::TableBuilder::as_of). A commit's requested time
    /// is treated as its completion time.
    pub fn since(self, instant: impl Into<String>) -> Self {
        Self { since: Some(instant.into()), ..self }
    }

    /// The rows, a file group at a time. They must be polled within a tokio runtime.
    pub fn rows(self) -> Result<Rows> {
        let Table { storage, view, .. } = self.table;
        let reader = self.table.split_reader(self.wanted.names(&self.table.schema)?);
        let since = self.since.map(|text| self.table.instant(&text)).transpose()?;
        if since.is_some() {
            self.table.check_commit_times(Term::Since)?;
        }
        let (schema, tasks) = (Arc::new(Schema::new(reader.fields())), self.table.tasks());
        let (storage, view, wanted) = (storage.clone(), view.clone(), schema.clone());
        let batches = async move {
            let since = match since {
                Some(time) => Some(Since::named(&storage, &view, time).await?),
                None => None,
            };
            let splits = Split::of_rows(&view, self.is_read_optimized, since.as_ref());
            let runs = splits.into_iter().map(move |(_, split)| reader.read(split));
            Ok::<_, Error>(read_ahead(runs, tasks).map(move |rows| without_kinds(rows?, &wanted)))
        };
        Ok(Rows { schema, batches: stream::once(batches).try_flatten().boxed() })
    }
}

impl Table {
    pub(super) fn split_reader(&self, columns: Vec<String>) -> SplitReader {
        SplitReader {
            storage: self.storage.clone(),
            scratch: self.scratch.clone(),
            schema: self.schema.clone(),
            keys: KeyColumns::of(&self.properties),
            columns,
            old_rows: OldRows::DeletedKeys,
        }
    }

    /// Fails unless the rows record their commit times, which `option` needs.
    pub(crate) fn check_commit_times(&self, option: impl Into<Message>) -> Result<()> {
        let has_meta_fields = self.properties.get("hoodie.populate.meta.fields");
        if has_meta_fields.is_some_and(|it| it.eq_ignore_ascii_case("false")) {
            let table = self.storage.location();
            fail!(
                Unsupported,
                ["{table} does not record when a row changed. Read it without ", option.into()]
            );
        }
        Ok(())
    }
}

fn without_kinds(rows: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let (_, mut columns, _) = rows.into_parts();
    columns.pop();
    RecordBatch::try_new(schema.clone(), columns).map_err(|cause| {
        error!(Corrupt, "a file does not fit the table's schema: {cause}").with_source(&cause)
    })
}

/// The columns that a read asks for.
#[derive(Clone, Default)]
pub(super) struct Projection {
    columns: Option<Vec<String>>,
    has_meta_columns: bool,
}

impl Projection {
    pub(super) fn names(&self, schema: &TableSchema) -> Result<Vec<String>> {
        let all = &Schema::new(schema.fields_with_meta());
        let names = |schema: &Schema| {
            schema.fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>()
        };
        let chosen = match &self.columns {
            Some(chosen) if chosen.is_empty() => {
                fail!(InvalidOptions, [Term::Columns, " names no column"])
            }
            Some(chosen) => find_columns(all, chosen, Term::Columns)?,
            None => names(schema.arrow()),
        };
        let meta = crate::META_COLUMNS.map(str::to_owned);
        let meta = meta.into_iter().filter(|name| self.has_meta_columns && !chosen.contains(name));
        Ok(meta.chain(chosen.iter().cloned()).collect())
    }
}

/// Reads a few file groups at once, each on its own task, and yields their rows in order.
pub(super) fn read_ahead(
    runs: impl Iterator<Item = Run<'static>> + Send + 'static,
    at_once: usize,
) -> Run<'static> {
    let start = move |mut rows: Run<'static>| {
        let (batches, queue) = mpsc::channel(4);
        // Dropping the set ends the task, which might otherwise wait out an outage for nobody.
        let mut task = tokio::task::JoinSet::new();
        task.spawn(async move {
            while let Some(batch) = rows.next().await
                && batches.send(batch).await.is_ok()
            {}
        });
        // Report a task's panic, or it would look like the end of its rows.
        stream::unfold((queue, task), |(mut queue, mut task)| async move {
            let next = match queue.recv().await {
                Some(batch) => batch,
                None => Err(Error::internal(task.join_next().await?.err()?)),
            };
            Some((next, (queue, task)))
        })
    };
    // Start the tasks of the next runs before the current run is drained.
    let mut runs = runs.map(start);
    let mut begun: VecDeque<_> = runs.by_ref().take(at_once - 1).collect();
    let next = move || {
        begun.extend(runs.next());
        begun.pop_front()
    };
    stream::iter(std::iter::from_fn(next)).flatten().boxed()
}

/// A stream of a table's rows.
pub struct Rows {
    schema: SchemaRef,
    batches: Run<'static>,
}

impl Rows {
    /// The columns of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.batches.poll_next_unpin(context)
    }
}
