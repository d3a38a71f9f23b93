//! Loads files, pipes and Kafka topics into Apache Hudi tables, exactly once.
//!
//! ```no_run
//! use weir_ingest::{FormatKind, KafkaConfig, Pipeline};
//! use weir_writer::Sink;
//!
//! # async fn mirror() -> weir_writer::Result<()> {
//! let table = Sink::builder("s3://lake/orders")
//!     .option("table.type", "MERGE_ON_READ")
//!     .option("hoodie.datasource.write.recordkey.field", "id");
//! let topic = KafkaConfig::new("kafka://broker:9092/shop.public.orders");
//! Pipeline::new(table, topic).format(FormatKind::DebeziumJson).run().await?;
//! # Ok(())
//! # }
//! ```
//!
//! Start at [`Pipeline`]. It reads a source, which is a [`FileConfig`] or a [`KafkaConfig`], parses
//! its records as a [`FormatConfig`] says, and writes them to a [`Sink`](weir_writer::Sink). A
//! [`Runner`] runs many pipelines in one process. Errors are those of `weir-writer`.
//!
//! A Parquet or Arrow decoder can panic on damaged data, and weir turns that into an error. To keep
//! such panics from being printed, the first run wraps the process's panic hook. All other panics
//! still reach the hook.

mod blocking;
mod cancellation;
mod cdc;
mod column_ids;
mod config;
mod error;
mod format;
mod health;
mod http;
mod limits;
mod names;
mod panics;
mod pipeline;
mod read_options;
mod record;
mod registry;
mod retype;
mod runner;
mod setting;
mod source;
mod stored;
mod stored_state;
mod stream;
mod syntax;
mod target;
#[cfg(test)]
mod tests;
mod threads;
mod transform;
mod unpacker;
mod workers;

pub use tokio_util::sync::CancellationToken;
pub use weir_storage::time_text::DateOrder;
pub use weir_writer;

pub use cdc::source_table::dropped_columns;
pub use config::columns::ColumnConfig;
pub use config::debezium::{DebeziumConfig, DecimalMode, OnRepeat, OnSnapshot};
pub use config::files::{FileConfig, SameContent, Subfolders};
pub use config::format::{ColumnType, FormatConfig, FormatKind};
pub use config::kafka::{KafkaColumn, KafkaConfig, OnTombstone, PartitionOffsets, StartingOffsets};
pub use config::registry::RegistryConfig;
pub use health::Health;
pub use pipeline::bookkeeping::is_bookkeeping;
pub use pipeline::builder::Pipeline;
pub use pipeline::event::{Event, Summary};
pub use pipeline::settings::SourceConfig;
pub use record::json_lines::{json_lines, json_options};
pub use runner::job::Job;
pub use runner::supervisor::{Runner, TableOutcome};
pub use stored_state::{InputPosition, Inputs, stored_text};
pub use syntax::scalar::needs_quotes;
