//! A slice's logs as the inputs of a merge, and the memory that each input needs.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use weir_storage::{Error, Result, error};
use weir_timeline::LiveFile;

use super::memory::{FAN_IN_MIN, MemoryNeed};
use super::{EXTRA_COLUMNS, SliceReader};
use crate::log::avro;
use crate::log::block::{self, Block, BlockType};
use crate::merge::spill::{QUICK_BATCH_BYTES, sort_run};
use crate::parquet_file::metadata::Footer;
use crate::region::Region;
use crate::{Kind, Reduce, Run, TableSchema};

pub(super) const SCANS_IN_FLIGHT: usize = 8;

/// Small logs stay in memory from their scan on, up to one part in this many of the merge's memory.
/// Their decoded footers may take as much again.
const HELD_LOGS_SHARE: usize = 16;

/// The memory that sorting takes for each stored byte, including the sort's working space.
const SORTING_FACTOR: usize = 32;

/// The memory for reading an Avro block. With less, it would be fetched in many small requests.
const AVRO_BYTES: usize = 4 << 20;

/// Log blocks that are read one after another, as one input of a merge.
pub(super) struct LogInput {
    blocks: Vec<InputBlock>,
    is_sorted: bool,
}

struct InputBlock {
    block: Block,
    /// The kind that its rows get.
    kind: Kind,
    is_from_weir: bool,
    /// Its footer, if that has been read and is small enough to keep.
    footer: Option<Footer>,
}

/// The memory that an input needs, or the files whose footers give an estimate of it.
enum NeedEstimate {
    Known(MemoryNeed),
    SortedFile(LiveFile),
    SortedBlocks(Vec<Region>),
}

impl NeedEstimate {
    fn of_base(base: &LiveFile) -> Self {
        if base.is_sorted { Self::SortedFile(base.clone()) } else { Self::Known(MemoryNeed::MOST) }
    }

    fn of_log_input(LogInput { blocks, is_sorted }: &LogInput) -> Self {
        let blocks = || blocks.iter().map(|it| &it.block);
        let stored: usize = blocks().map(|block| block.content.length() as usize).sum();
        let to_sort = stored.saturating_mul(SORTING_FACTOR);
        let working = match blocks().next() {
            Some(first) if *is_sorted && first.block_type == BlockType::Parquet => {
                return Self::SortedBlocks(blocks().map(|it| it.content.clone()).collect());
            }
            // The size of the largest record is unknown, and it is held both encoded and decoded.
            _ if *is_sorted => to_sort.min(AVRO_BYTES.max(stored.saturating_mul(2))),
            _ => to_sort,
        };
        let avro = blocks().filter(|block| block.block_type == BlockType::Avro);
        let fixed = avro.map(|block| avro::open_bytes(&block.schema)).max().unwrap_or(0);
        Self::Known(MemoryNeed { fixed, working })
    }
}

impl SliceReader {
    /// The memory needs of the base files, followed by those of the log inputs. The inputs keep
    /// their footers if those are small.
    pub(super) async fn needs(
        &self,
        bases: &[LiveFile],
        log_inputs: &mut [LogInput],
    ) -> Result<Vec<MemoryNeed>> {
        let count = bases.len() + log_inputs.len();
        if count <= FAN_IN_MIN {
            return Ok(vec![MemoryNeed::MOST; count]);
        }
        let estimates = bases
            .iter()
            .map(NeedEstimate::of_base)
            .chain(log_inputs.iter().map(NeedEstimate::of_log_input));
        let estimates: Vec<_> = estimates.collect();
        let (storage, wanted) = (self.storage.clone(), self.wanted(&EXTRA_COLUMNS));
        let kept_bytes_max = self.scratch.memory_bytes() / HELD_LOGS_SHARE / count;
        let needs = stream::iter(estimates).map(move |estimate| {
            let (storage, wanted) = (storage.clone(), wanted.clone());
            async move {
                let regions = match estimate {
                    NeedEstimate::Known(need) => return Ok((need, Vec::new())),
                    NeedEstimate::SortedFile(file) => vec![Region::of_file(&storage, &file).await?],
                    NeedEstimate::SortedBlocks(contents) => contents,
                };
                let (mut fixed, mut kept) = (0, Vec::new());
                let kept_bytes_max = kept_bytes_max / regions.len();
                for region in regions {
                    let footer = Footer::read(region).await?;
                    fixed = footer.open_bytes(&wanted).max(fixed);
                    kept.push(
                        Some(footer).filter(|it| it.metadata.memory_size() <= kept_bytes_max),
                    );
                }
                Ok::<_, Error>((MemoryNeed { fixed, working: 2 * QUICK_BATCH_BYTES }, kept))
            }
        });
        let (needs, footers): (Vec<_>, Vec<_>) =
            needs.buffered(SCANS_IN_FLIGHT).boxed().try_collect().await?;
        for (input, footers) in log_inputs.iter_mut().zip(footers.into_iter().skip(bases.len())) {
            input.blocks.iter_mut().zip(footers).for_each(|(block, footer)| block.footer = footer);
        }
        Ok(needs)
    }

    /// Groups the logs' blocks into inputs in merge order, and collects the column masks of partial
    /// blocks.
    pub(super) async fn log_inputs(
        &self,
        logs: Vec<LiveFile>,
    ) -> Result<(Vec<LogInput>, Vec<Vec<bool>>)> {
        let storage = self.storage.clone();
        let scans = stream::iter(logs).map(move |log| {
            let storage = storage.clone();
            async move { Ok::<_, Error>((block::scan(&storage, &log).await?, log.is_sorted)) }
        });
        let (mut files, mut schema) = (scans.buffered(SCANS_IN_FLIGHT).boxed(), Arc::from(""));
        let (mut log_inputs, mut column_masks) = (Vec::<LogInput>::new(), Vec::new());
        let mut held_bytes = 0;
        while let Some((mut blocks, is_sorted)) = files.try_next().await? {
            held_bytes += blocks.first().map_or(0, |block| block.content.held_bytes());
            if held_bytes > self.scratch.memory_bytes() / HELD_LOGS_SHARE {
                blocks.iter_mut().for_each(|block| block.content.release());
            }
            // Every block repeats its schema. Share one copy, since there may be thousands of logs.
            for block in &mut blocks {
                if block.schema != schema {
                    schema = block.schema.clone();
                }
                block.schema = schema.clone();
            }
            // In weir's logs, a key's deletes come before its data.
            let (sorted, unsorted): (Vec<_>, _) = blocks
                .into_iter()
                .partition(|block| is_sorted && block.block_type != BlockType::Delete);
            for block in unsorted {
                let kind = if block.is_partial {
                    self.partial_kind(&block, &mut column_masks)?
                } else {
                    Kind::UPSERT
                };
                let block = InputBlock { block, kind, is_from_weir: is_sorted, footer: None };
                match log_inputs.last_mut() {
                    Some(last) if !last.is_sorted => last.blocks.push(block),
                    _ => log_inputs.push(LogInput { blocks: vec![block], is_sorted: false }),
                }
            }
            if !sorted.is_empty() {
                let own = |block| InputBlock {
                    block,
                    kind: Kind::UPSERT,
                    is_from_weir: true,
                    footer: None,
                };
                log_inputs.push(LogInput {
                    blocks: sorted.into_iter().map(own).collect(),
                    is_sorted: true,
                });
            }
        }
        Ok((log_inputs, column_masks))
    }

    fn partial_kind(&self, block: &Block, column_masks: &mut Vec<Vec<bool>>) -> Result<Kind> {
        let changed = TableSchema::from_avro(&block.schema)?.fields_with_meta();
        let changed: HashSet<_> = changed.iter().map(|field| field.name()).collect();
        let column_mask: Vec<_> =
            self.layout.payload().iter().map(|field| changed.contains(field.name())).collect();
        let index =
            column_masks.iter().position(|known| *known == column_mask).unwrap_or_else(|| {
                column_masks.push(column_mask);
                column_masks.len() - 1
            });
        Kind::partial(index).ok_or_else(|| {
            error!(
                Unsupported,
                "{} follows too many partial updates. Compact the table",
                block.content.name()
            )
        })
    }

    pub(super) fn log_input(
        &self,
        LogInput { blocks, is_sorted }: LogInput,
        reduce: Reduce,
    ) -> Run<'static> {
        let reader = if is_sorted { self.clone() } else { self.share(2) };
        let scratch = reader.scratch.clone();
        let read = move |InputBlock { block, kind, is_from_weir, footer }| match footer {
            Some(footer) => {
                let rows = footer.rows(None, reader.wanted(&EXTRA_COLUMNS), reader.scratch.clone());
                reader.to_layout(rows, block.content, kind, &EXTRA_COLUMNS)
            }
            None => reader.block(block, kind, is_from_weir),
        };
        let rows = stream::iter(blocks).flat_map(read).boxed();
        if is_sorted { rows } else { sort_run(rows, &scratch, &self.layout, reduce) }
    }
}
