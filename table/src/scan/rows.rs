//! Reading a table's rows.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use weir_storage::{Error, Result, Term, error, fail};
use weir_timeline::{FileSystemView, InstantTime};

use super::table::Table;
use crate::config::columns::{check_ordering, find_columns};
use crate::config::properties;
use crate::{COMMIT_TIME, Layout, PAYLOAD, Run, SliceReader, TableSchema};

/// Maps each commit's requested time to its completion time.
type Commits = BTreeMap<InstantTime, InstantTime>;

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
        let Table { storage, properties, view, schema, scratch, .. } = self.table;
        let all = Schema::new(schema.fields_with_meta());
        let (wanted, tasks) = (self.wanted.names(schema)?, self.table.tasks());
        let since = self.since.map(|text| self.table.instant(&text)).transpose()?;
        let completion = |commits: &Commits, time| commits.get(&time).copied().unwrap_or(time);
        let since = since.map(|time| completion(view.commits(), time));
        if since.is_some() && properties.get("hoodie.populate.meta.fields") == Some("false") {
            fail!(
                Unsupported,
                [
                    format!(
                        "{} does not record when a row changed. Read it without ",
                        storage.location()
                    ),
                    Term::Since
                ]
            );
        }

        let mut slices: Vec<_> = view.slices().map(|(_, _, slice)| slice.clone()).collect();
        if self.is_read_optimized {
            slices.iter_mut().for_each(|slice| slice.logs.clear());
        }
        slices.retain(|slice| slice.files().any(|file| since < Some(file.completed)));
        let has_logs = slices.iter().any(|slice| !slice.logs.is_empty());
        let ordering = if has_logs { properties::ordering(properties) } else { Vec::new() };
        check_ordering(schema.arrow(), &ordering)?;

        let is_read = |name: &String| {
            wanted.contains(name)
                || ordering.contains(name)
                || since.is_some() && name == COMMIT_TIME
        };
        let layout = Layout::new(
            all.fields().iter().filter(|field| is_read(field.name())).cloned(),
            &ordering,
        );
        let index = |name: &str| layout.payload().find(name).map(|(index, _)| PAYLOAD + index);
        let mut output = Output {
            schema: Arc::new(Schema::new(
                wanted
                    .iter()
                    .filter_map(|name| Some(all.fields().find(name)?.1.clone()))
                    .collect::<Vec<_>>(),
            )),
            columns: wanted.iter().filter_map(|name| index(name)).collect(),
            changed_by: None,
        };
        let (schema, storage) = (output.schema.clone(), storage.clone());
        let changes = since.zip(index(COMMIT_TIME)).map(|(since, column)| {
            (
                since,
                column,
                view.commits().clone(),
                view.archived_through().filter(|_| view.has_archived_after(since)),
            )
        });
        let reader = SliceReader::new(storage.clone(), layout, scratch.clone(), 0);
        let batches = async move {
            if let Some((since, column, mut commits, archived)) = changes {
                if archived.is_some() {
                    commits
                        .extend(FileSystemView::archived_commits(&storage, None, archived).await?);
                }
                output.changed_by =
                    Some((column, commits_after(&commits, completion(&commits, since))));
            }
            let output = Arc::new(output);
            let runs = slices.into_iter().map(move |slice| {
                let output = output.clone();
                reader.snapshot(slice).map(move |batch| output.of(batch?)).boxed()
            });
            Ok::<_, Error>(read_ahead(runs, tasks))
        };
        Ok(Rows { schema, batches: stream::once(batches).try_flatten().boxed() })
    }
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

fn commits_after(commits: &Commits, since: InstantTime) -> HashSet<String> {
    commits
        .iter()
        .filter(|(_, completed)| **completed > since)
        .map(|(time, _)| time.to_string())
        .collect()
}

/// Selects the rows and the columns that a scan returns.
struct Output {
    schema: SchemaRef,
    columns: Vec<usize>,
    /// The column with each row's commit time, and the times that are wanted.
    changed_by: Option<(usize, HashSet<String>)>,
}

impl Output {
    fn of(&self, mut rows: RecordBatch) -> Result<RecordBatch> {
        if let Some((column, times)) = &self.changed_by {
            let is_wanted =
                BooleanArray::from_unary(rows.column(*column).as_string::<i32>(), |time| {
                    times.contains(time)
                });
            rows = filter_record_batch(&rows, &is_wanted).map_err(Error::internal)?;
        }
        let columns = self.columns.iter().map(|column| rows.column(*column).clone()).collect();
        RecordBatch::try_new(self.schema.clone(), columns).map_err(|cause| {
            error!(Corrupt, "a file does not fit the table's schema: {cause}").with_source(&cause)
        })
    }
}

/// Reads a few file groups at once, each on its own task, and yields their rows in order.
pub(super) fn read_ahead(
    runs: impl Iterator<Item = Run<'static>> + Send + 'static,
    at_once: usize,
) -> Run<'static> {
    let start = move |mut rows: Run<'static>| {
        let (batches, queue) = mpsc::channel(4);
        let task = tokio::spawn(async move {
            while let Some(batch) = rows.next().await
                && batches.send(batch).await.is_ok()
            {}
        });
        // Report a task's panic, or it would look like the end of its rows.
        stream::unfold((queue, Some(task)), |(mut queue, mut task)| async move {
            let next = match queue.recv().await {
                Some(batch) => batch,
                None => Err(Error::internal(task.take()?.await.err()?)),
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
