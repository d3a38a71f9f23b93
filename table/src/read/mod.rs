//! Reading a file slice: its base file and its logs, merged.

pub(crate) mod changelog;
pub(crate) mod history;
mod log_inputs;
mod memory;
mod verify;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch, UInt16Array, UInt32Array};
use arrow::datatypes::{DataType, Field, Fields};
use futures::{StreamExt, TryStreamExt, stream};
use weir_storage::{Error, Result, Storage, error, fail};
use weir_timeline::{FileSlice, LiveFile};

use self::log_inputs::SCANS_IN_FLIGHT;
use self::memory::MergeMemory;
use crate::log::block::{self, Block, BlockType};
use crate::log::{avro, deletes};
use crate::merge::BATCH_ROWS;
use crate::merge::spill::sort_run;
use crate::parquet_file::metadata::Footer;
use crate::parquet_file::reader;
use crate::region::Region;
use crate::schema::OPERATION;
use crate::{
    DELETE_FLAG, Encoding, KIND, Kind, Layout, Merge, Origin, RECORD_KEY, Reduce, RowGroup, Run,
    Scratch, Spills, base_file, conform_columns, with_column,
};

/// The columns that are read from a log in addition to the layout's payload.
const EXTRA_COLUMNS: [(&str, DataType); 3] =
    [(RECORD_KEY, DataType::Utf8), (DELETE_FLAG, DataType::Boolean), (OPERATION, DataType::Utf8)];

/// The approximate memory that a null takes.
const NULL_BYTES: usize = 8;

/// Reads the files of one table, into one layout.
#[derive(Clone, Debug)]
pub struct SliceReader {
    storage: Storage,
    layout: Layout,
    scratch: Scratch,
    /// The number that the rows get as their file group.
    group: u32,
    /// If set, the payload's other columns are not read, and are null.
    only: Option<Arc<HashSet<String>>>,
}

/// The stored rows in one key range, which begins where the previous range ends.
pub struct KeyRange {
    /// The rows. Nothing is fetched until they are polled.
    pub rows: Run<'static>,
    /// The last key in the range, or `None` for the final range, which is unbounded.
    pub last_key: Option<Vec<u8>>,
    /// The same rows as a row group, if a new file can copy it without decoding.
    pub copy: Option<RowGroup>,
}

impl SliceReader {
    /// A reader of the layout's payload, which may name meta columns too.
    pub fn new(storage: Storage, layout: Layout, scratch: Scratch, group: u32) -> Self {
        Self { storage, scratch: scratch.for_layout(&layout), layout, group, only: None }
    }

    /// The rows of a slice, as Hudi's snapshot query has them.
    pub fn snapshot(&self, slice: FileSlice) -> Run<'static> {
        let reader = self.clone();
        match slice {
            FileSlice { base: Some(base), logs, .. } if logs.is_empty() => {
                self.base_file(base, false)
            }
            _ => stream::once(async move { reader.merge(slice).await.map(Merge::into_run) })
                .try_flatten()
                .boxed(),
        }
    }

    /// The rows of a base file as a run, sorted if its writer did not do that.
    pub fn sorted_base(&self, base: LiveFile) -> Run<'static> {
        if base.is_sorted {
            return self.base_file(base, true);
        }
        let half = self.share(2);
        sort_run(half.base_file(base, true), &half.scratch, &self.layout, Reduce::Nothing)
    }

    /// Like [`Self::sorted_base`], but split into one range for each row group, if a file with
    /// `encoding` could copy the row groups.
    pub async fn key_ranges(
        &self,
        base: Option<LiveFile>,
        encoding: &Encoding,
    ) -> Result<Vec<KeyRange>> {
        let last = |rows| KeyRange { rows, last_key: None, copy: None };
        let base = match base {
            Some(base) if base.is_sorted => base,
            Some(unsorted) => return Ok(vec![last(self.sorted_base(unsorted))]),
            None => return Ok(vec![last(stream::empty().boxed())]),
        };
        let region = Region::of_file(&self.storage, &base).await?;
        let (footer, key) = (Footer::read(region.clone()).await?, [(RECORD_KEY, DataType::Utf8)]);
        let wanted = self.wanted(&key);
        let rows = |row_group| {
            let rows = footer.clone().rows(row_group, wanted.clone(), self.scratch.for_two_runs());
            self.to_layout(rows, region.clone(), Kind::STORED, &key)
        };
        let Some(groups) = RowGroup::all(&footer, encoding, &self.scratch) else {
            return Ok(vec![last(rows(None))]);
        };
        let ranges = groups.into_iter().enumerate().map(|(index, group)| KeyRange {
            rows: rows(Some(index)),
            last_key: Some(group.last_key.clone()),
            copy: group.is_worth_copying.then_some(group),
        });
        Ok(ranges.chain([last(stream::empty().boxed())]).collect())
    }

    /// The rows of any file, in its own order and without its deletes.
    pub async fn unmerged(&self, file: LiveFile) -> Result<Run<'static>> {
        if !file.is_log() {
            return Ok(self.base_file(file, true));
        }
        let blocks = block::scan(&self.storage, &file).await?;
        let whole = blocks
            .into_iter()
            .filter(|block| block.block_type != BlockType::Delete && !block.is_partial);
        let reader = self.clone();
        let rows =
            stream::iter(whole).flat_map(move |block| reader.block(block, Kind::UPSERT, false));
        Ok(rows.map(|batch| Kind::upserts(&batch?)).boxed())
    }

    fn share(&self, parts: usize) -> Self {
        Self { scratch: self.scratch.share(parts), ..self.clone() }
    }

    /// The layout that rows are read into.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The rows of a slice as Hudi's readers return them, sorted by key.
    pub async fn merge(mut self, slice: FileSlice) -> Result<Merge<'static>> {
        let bases = slice.base.into_iter().collect();
        let (base, logs) = self.runs(bases, slice.logs, Reduce::ToChanges).await?;
        Ok(self.merged(Reduce::ToReadRows, base.into_iter().chain(logs).collect()))
    }

    /// The content of the slice's next base file, sorted by key: its rows, and the deletes that
    /// must still suppress older rows.
    pub async fn compact(self, slice: FileSlice) -> Result<Merge<'static>> {
        self.with_deletes(slice, Reduce::ToChanges, Reduce::ToCompactedRows).await
    }

    /// Like [`Self::compact`], with the kinds of [`Reduce::ToMarkedRows`].
    pub async fn compact_marked(self, slice: FileSlice) -> Result<Merge<'static>> {
        self.with_deletes(slice, Reduce::ToChanges, Reduce::ToMarkedRows).await
    }

    /// Every row and delete of a slice, by key and then oldest first.
    pub fn all_changes(&self, slice: FileSlice) -> Run<'static> {
        let merge = self.clone().with_deletes(slice, Reduce::Nothing, Reduce::Nothing);
        stream::once(merge).map_ok(Merge::into_run).try_flatten().boxed()
    }

    async fn with_deletes(
        mut self,
        FileSlice { base, logs, .. }: FileSlice,
        among_logs: Reduce,
        reduce: Reduce,
    ) -> Result<Merge<'static>> {
        let (rows, logs) = self.runs(base.iter().cloned().collect(), logs, among_logs).await?;
        let deletes = base.filter(|base| base.kept_deletes.is_some());
        let deletes = deletes.map(|base| self.kept_deletes(Some(base)));
        Ok(self.merged(reduce, deletes.into_iter().chain(rows).chain(logs).collect()))
    }

    /// The deletes that a base file keeps, in the order of their keys.
    pub fn kept_deletes(&self, base: Option<LiveFile>) -> Run<'static> {
        let Some(base) = base.filter(|base| base.kept_deletes.is_some()) else {
            return stream::empty().boxed();
        };
        let row_bytes = NULL_BYTES * self.layout.schema().flattened_fields().len();
        let batch_rows = (self.scratch.batch_bytes() / row_bytes).clamp(1, BATCH_ROWS);
        let reader = self.clone();
        let open = async move {
            let file = Region::of_file(&reader.storage, &base).await?;
            let deletes = base_file::read_deletes(file.clone(), batch_rows).await?;
            let key = [(RECORD_KEY, DataType::Utf8)];
            Ok::<_, Error>(reader.to_layout(deletes, file, Kind::KEPT_DELETE, &key))
        };
        stream::once(open).try_flatten().boxed()
    }

    /// The deletes in the delete blocks of `logs`, by key and then oldest first.
    pub fn logged_deletes(&self, logs: Vec<LiveFile>) -> Run<'static> {
        let (reader, storage) = (self.clone(), self.storage.clone());
        let scan = move |log: LiveFile| {
            let storage = storage.clone();
            async move {
                let mut blocks = block::scan(&storage, &log).await?;
                blocks.retain(|block| block.block_type == BlockType::Delete);
                let blocks = blocks.into_iter().map(move |block| Ok((block, log.is_sorted)));
                Ok::<_, Error>(stream::iter(blocks))
            }
        };
        let blocks = stream::iter(logs).map(scan).buffered(SCANS_IN_FLIGHT).try_flatten();
        let read = move |(block, is_from_weir)| reader.block(block, Kind::UPSERT, is_from_weir);
        let deletes = blocks.map_ok(read).try_flatten().boxed();
        sort_run(deletes, &self.scratch, &self.layout, Reduce::Nothing)
    }

    /// The winning row or delete of each key in `logs`.
    pub async fn logged_changes(mut self, logs: Vec<LiveFile>) -> Result<Run<'static>> {
        let (_, logs) = self.runs(Vec::new(), logs, Reduce::ToChanges).await?;
        if !self.layout.column_masks().is_empty() {
            fail!(Unsupported, "another engine has logged partial updates");
        }
        Ok(self.merged(Reduce::ToChanges, logs).into_run())
    }

    /// Returns the winners among `changes`, and fills each partial update from earlier changes or
    /// from the slice. Each of the `column_masks` says which columns one kind of partial update
    /// sets.
    pub async fn fill<'a>(
        mut self,
        slice: FileSlice,
        changes: Run<'a>,
        column_masks: Vec<Vec<bool>>,
    ) -> Result<Merge<'a>> {
        let as_stored = |batch: Result<RecordBatch>| {
            let batch = batch?;
            let kinds = Kind::of(&batch).map(|kind| kind.0 | Kind::STORED.0);
            let kinds = UInt16Array::from_iter_values(kinds);
            with_column(batch, KIND, kinds)
        };
        let stored = self.clone().compact(slice).await?.into_run().map(as_stored).boxed();
        self.layout = self.layout.with_column_masks(column_masks);
        Ok(self.merged(Reduce::ToFilledChanges, vec![stored, changes]))
    }

    fn merged<'a>(&self, reduce: Reduce, runs: Vec<Run<'a>>) -> Merge<'a> {
        Merge::new(&self.layout, reduce, self.scratch.batch_bytes(), runs)
    }

    /// Opens runs that fit into memory together: one for each base file, and those of the logs. If
    /// necessary, the oldest logs are first merged on disk with `reduce`. It also adds the logs'
    /// column masks to the layout.
    async fn runs(
        &mut self,
        bases: Vec<LiveFile>,
        logs: Vec<LiveFile>,
        reduce: Reduce,
    ) -> Result<(Vec<Run<'static>>, Vec<Run<'static>>)> {
        let (mut log_inputs, column_masks) = self.log_inputs(logs).await?;
        // Partial updates are filled from the other rows of their key, so all rows must be kept.
        let reduce = if column_masks.is_empty() { reduce } else { Reduce::Nothing };
        self.layout = self.layout.with_column_masks(column_masks);
        let mut needs = self.needs(&bases, &mut log_inputs).await?;
        let with = |scratch| Self { scratch, ..self.clone() };
        let open = |(log_input, scratch)| with(scratch).log_input(log_input, reduce);

        let (memory, spiller) = (MergeMemory::new(&self.scratch), with(self.scratch.share(4)));
        // No file is open while spills are merged, so they get the memory of the open files. A merge
        // can hold two batches of each spill.
        let merge_bytes = memory.of_open_files(&self.layout) / 2;
        let mut spills =
            Spills::new(&spiller.scratch, &self.layout, reduce).with_merges_of(merge_bytes);
        loop {
            let (of_bases, of_logs) = needs.split_at(bases.len());
            let next_bytes = 2 * spiller.scratch.batch_bytes();
            let count = memory.to_spill(of_bases, of_logs, spills.reading_bytes(), next_bytes);
            if count == 0 {
                break;
            }
            let shares = memory.shares(&of_logs[..count], 0);
            needs.drain(bases.len()..bases.len() + count);
            let oldest = log_inputs.drain(..count).zip(shares).map(open).collect();
            spills.push(spiller.merged(reduce, oldest).into_run()).await?;
        }
        let mut shares = memory.shares(&needs, spills.reading_bytes());
        let mut logs = spills.take_runs().await?;
        logs.extend(log_inputs.into_iter().zip(shares.split_off(bases.len())).map(open));
        let bases = bases.into_iter().zip(shares);
        Ok((bases.map(|(base, scratch)| with(scratch).sorted_base(base)).collect(), logs))
    }

    fn block(&self, block: Block, kind: Kind, is_from_weir: bool) -> Run<'static> {
        let Block { block_type, schema, has_real_zeros, content, .. } = block;
        let rows = match block_type {
            BlockType::Delete => {
                let zero = deletes::Zero::of(is_from_weir, has_real_zeros);
                return deletes::read(content, self.layout.clone(), self.group, zero);
            }
            BlockType::Avro => avro::read(content.clone(), schema, self.scratch.clone()),
            BlockType::Parquet => {
                reader::read(content.clone(), self.wanted(&EXTRA_COLUMNS), self.scratch.clone())
            }
        };
        self.to_layout(rows, content, kind, &EXTRA_COLUMNS)
    }

    fn base_file(&self, base: LiveFile, with_keys: bool) -> Run<'static> {
        let reader = self.clone();
        let open = async move {
            let region = Region::of_file(&reader.storage, &base).await?;
            let extra = &[(RECORD_KEY, DataType::Utf8)][..with_keys.into()];
            let rows = reader::read(region.clone(), reader.wanted(extra), reader.scratch.clone());
            Ok::<_, Error>(reader.to_layout(rows, region, Kind::STORED, extra))
        };
        stream::once(open).try_flatten().boxed()
    }

    fn wanted(&self, extra: &[(&str, DataType)]) -> Arc<HashSet<String>> {
        let payload = self.layout.payload().iter().map(|field| field.name().as_str());
        let payload = payload.filter(|name| self.only.as_ref().is_none_or(|it| it.contains(*name)));
        Arc::new(
            payload.chain(extra.iter().map(|(name, _)| *name)).map(str::to_lowercase).collect(),
        )
    }

    /// Converts a file's batches to the layout. `extra` lists the key column, followed by the
    /// columns that mark deletes.
    fn to_layout(
        &self,
        rows: Run<'static>,
        file: Region,
        kind: Kind,
        extra: &[(&str, DataType)],
    ) -> Run<'static> {
        let extra: Fields = extra
            .iter()
            .map(|(name, data_type)| Field::new(*name, data_type.clone(), true))
            .collect();
        let (layout, group) = (self.layout.clone(), self.group);
        let convert = move |batch: RecordBatch| {
            let conform = |fields| {
                conform_columns(&batch, fields, Origin::Stored).map_err(|cause| {
                    error!(Unsupported, "{} does not fit the table's schema: {cause}", file.name())
                        .with_source(&cause)
                })
            };
            let (payload, extra, rows) =
                (conform(layout.payload())?, conform(&extra)?, batch.num_rows());
            let keys = match extra.first() {
                Some(keys) if keys.null_count() > 0 => {
                    return Err(file.damaged("a row has no record key"));
                }
                Some(keys) => BinaryArray::from(keys.as_string::<i32>().clone()),
                None => BinaryArray::new_repeated([], rows),
            };
            let kinds = match &extra[..] {
                [_, flags, operations]
                    if flags.null_count() < rows || operations.null_count() < rows =>
                {
                    let marks = flags.as_boolean().iter().zip(operations.as_string::<i32>());
                    let is_delete = |mark| matches!(mark, (Some(true), _) | (_, Some("D" | "-U")));
                    UInt16Array::from_iter_values(
                        marks.map(|mark| if is_delete(mark) { Kind::DELETE.0 } else { kind.0 }),
                    )
                }
                _ => UInt16Array::from_value(kind.0, rows),
            };
            let own: [ArrayRef; 3] =
                [Arc::new(UInt32Array::from_value(group, rows)), Arc::new(keys), Arc::new(kinds)];
            layout.batch(own, payload)
        };
        rows.map(move |batch| convert(batch?)).boxed()
    }
}
