//! The settings with which a table's Parquet files are written, and the names that readers rely on.

use std::sync::Arc;

use arrow::datatypes::Fields;
use parquet::basic::{Compression, GzipLevel, ZstdLevel};
use parquet::schema::types::{Type, TypePtr};
use serde::{Deserialize, Serialize};
use weir_storage::{Error, Result};

use crate::schema::parquet_type;
use crate::size::count_leaves;
use crate::{Scratch, TableSchema};

pub(super) const ROOT_NAME: &str = "hoodie_record";
pub(super) const KEY_COLUMN: usize = 2;

/// The footer key for the size of the largest row, which cannot be inferred from the sizes of the
/// chunks.
pub(super) const LARGE_ROW_KEY: &str = "weir.large.row.bytes.v1";

/// A reader holds one page of each leaf. This limits their sum.
const OPEN_PAGES_BYTES_MAX: usize = 16 << 20;

/// The size of a long row group before compression: for each leaf, and at most.
const LONG_CHUNK_BYTES: usize = 128 << 10;
const LONG_ROW_GROUP_BYTES_MAX: usize = 128 << 20;

const PAGE_ROWS: usize = 20_480;

/// A merge holds a stored row group of each log and a page of each of its columns. If those are
/// large, it has to go through local disk.
const LOG_ROW_GROUP_BYTES: usize = 24 << 20;
const LOG_PAGE_BYTES: usize = 256 << 10;
const LOG_PAGE_ROWS: usize = 8192;

/// How pages are compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "these are Parquet's names")]
pub enum Codec {
    Zstd,
    Snappy,
    Gzip,
    Uncompressed,
}

/// How one table's rows are encoded.
#[derive(Clone, Debug)]
pub struct Encoding {
    pub(crate) fields: Fields,
    pub(crate) avro_with_meta: Arc<str>,
    pub(super) root: TypePtr,
    pub(super) compression: Compression,
    pub(super) page_bytes: usize,
    pub(super) page_rows: usize,
    pub(crate) row_group_bytes: usize,
    pub(super) long_row_group_bytes: usize,
    pub(super) leaves: usize,
    /// Logs last only until the next compaction, so they may be a little larger if that saves time.
    pub(super) is_for_logs: bool,
    /// Where long row groups wait.
    pub(super) scratch: Scratch,
}

impl Encoding {
    /// A row group is encoded once its rows take `row_group_bytes` of memory.
    pub fn new(
        schema: &TableSchema,
        codec: Codec,
        row_group_bytes: usize,
        page_bytes: usize,
        scratch: &Scratch,
    ) -> Result<Self> {
        let (fields, with_ids) = (schema.fields_with_meta(), schema.fields_with_ids());
        let columns =
            with_ids.iter().map(parquet_type).collect::<Result<_, _>>().map_err(Error::internal)?;
        let root = Type::group_type_builder(ROOT_NAME)
            .with_fields(columns)
            .build()
            .map_err(Error::internal)?;
        let compression = match codec {
            Codec::Zstd => Compression::ZSTD(ZstdLevel::try_new(1).map_err(Error::internal)?),
            Codec::Snappy => Compression::SNAPPY,
            Codec::Gzip => Compression::GZIP(GzipLevel::default()),
            Codec::Uncompressed => Compression::UNCOMPRESSED,
        };
        let avro_with_meta = schema.avro_with_meta().into();
        let leaves = count_leaves(&fields);
        let long_bytes = (leaves * LONG_CHUNK_BYTES).min(LONG_ROW_GROUP_BYTES_MAX);
        Ok(Self {
            fields,
            avro_with_meta,
            root: Arc::new(root),
            compression,
            page_bytes: page_bytes.min(OPEN_PAGES_BYTES_MAX / leaves),
            page_rows: PAGE_ROWS,
            row_group_bytes,
            long_row_group_bytes: long_bytes.max(row_group_bytes),
            leaves,
            is_for_logs: false,
            scratch: scratch.clone(),
        })
    }

    /// Returns a copy whose long row groups end at no more than `bytes` before compression.
    #[must_use]
    pub fn with_long_row_groups_of(&self, bytes: usize) -> Self {
        Self { long_row_group_bytes: self.long_row_group_bytes.min(bytes), ..self.clone() }
    }

    /// Returns a copy for the blocks of a log.
    pub(crate) fn for_logs(&self) -> Self {
        Self {
            is_for_logs: true,
            page_bytes: self.page_bytes.min(LOG_PAGE_BYTES),
            page_rows: LOG_PAGE_ROWS,
            row_group_bytes: self.row_group_bytes.min(LOG_ROW_GROUP_BYTES),
            // A block is held in memory whole, so none of its row groups may outgrow that memory.
            ..self.with_long_row_groups_of(self.row_group_bytes)
        }
    }
}
