//! The configuration and the rows of an Apache Hudi table: options, schemas, record keys, base
//! files, log blocks, the merge, the memory budget, scans and streaming reads.
//!
//! This crate is an internal part of `weir-writer`, and changes without notice. Depend on that one.

mod alter;
mod base_file;
mod budget;
mod changes;
mod config;
mod conform;
mod disk;
mod items;
mod keys;
mod log;
mod merge;
mod names;
mod numeral;
pub mod options;
mod parquet_file;
mod read;
mod region;
mod retype;
mod scan;
mod schema;
mod size;
pub mod source;
mod stamp;
mod stored_keys;
pub mod terms;
mod time_zone;
mod varint;

pub use alter::mapping::{RowCounts, RowMapping};
pub use alter::placement::{Placement, Target, Targets};
pub use alter::plan::{AlterPlan, Extent, Shuffle};
pub use alter::request::AlterRequest;
pub use alter::selection::Selection;
pub use base_file::stats::{ColumnStats, FileStats};
pub use base_file::{BaseFileSize, BaseFileWriter};
pub use budget::{Account, FixedPool, MemoryPool, Reservation};
pub use changes::{GROUP, IfUnfilled, KEY, KIND, Kind, Layout, PAYLOAD, Run, with_column};
pub use config::columns::find_columns;
pub use config::features::{Access, check_features};
pub use config::hidden::{TRANSFORMS_POSITION, check_nothing_hidden};
pub use config::partitioning::with_derived_columns;
pub use config::properties::{
    fixed_columns, has_plain_generator, record_choices, recorded_index, set_recorded_index,
};
pub use config::stored::{StoredTable, stored_schema};
pub use config::table_config::{TableConfig, table_name};
pub use conform::{Origin, conform_columns};
pub use disk::{Disk, DiskClaim};
pub use keys::derived::{DerivedColumn, Deriver, TimePart};
pub(crate) use keys::parse::key_part;
pub use keys::parse::partition_value;
pub use keys::partition::{DEFAULT_PARTITION, PartitionStyle, Partitioner, Partitions};
pub use keys::record_key::{KeyBuilder, Keys};
pub use log::deletes::is_ordered_by_zero;
pub use log::writer::{BlockFormat, LogWriter};
pub use merge::gather::take_rows;
pub use merge::groups::Groups;
pub use merge::kway::{Merge, MergeStats};
pub use merge::order::{Orderings, Version};
pub use merge::rule::Reduce;
pub use merge::sort::{Grouped, SORT_ROW_BYTES};
pub use merge::spill::{Scratch, Spills, sort_run};
pub use names::{column_name, is_same_column};
pub use numeral::{Float, Numeral, Unfit};
pub use parquet_file::calendar::{Calendar, GREGORIAN_FOOTER_ENTRY};
pub use parquet_file::dictionary::{unpack_dictionaries, with_dictionaries};
pub use parquet_file::encoding::{Codec, Encoding};
pub use parquet_file::outbox::FileBytes;
pub use parquet_file::row_group::{EncodedRows, RowGroup};
pub use parquet_file::writer::ParquetWriter;
pub use read::history::KeyHistory;
pub use read::{KeyRange, SliceReader};
pub use retype::number::spell_decimal;
pub use scan::follow::{Change, Changes};
pub use scan::rows::{Rows, Scan};
pub use scan::table::{Table, TableBuilder};
pub use schema::{
    COLUMNS_MAX, COMMIT_TIME, DELETE_FLAG, META_COLUMNS, NESTING_MAX, PARTITION_PATH, RECORD_KEY,
    SEQNO, TableSchema, Widened, field_id, first_incompatible, is_meta, map_value, parse_type,
    type_name, typed_part, widen,
};
pub use size::{batch_bytes, compact, count_leaves, held_bytes, least_batch_bytes};
pub use stamp::{Stamp, repeat_text};
pub use stored_keys::StoredKeys;
pub use time_zone::TimeZone;
