//! The native half of weir's Flink connector: what `weir.flink.Native` declares.
//!
//! It turns Java's values into calls of the sink's and the source's parts. Its only rules of its own are
//! those for Flink's changelog (`routing`) and Flink's defaults (`options`).

mod columns;
mod exports;
mod flag;
mod java;
mod logs;
mod messages;
mod options;
mod parts;
mod recorder;
mod routing;
mod rows;
mod s3;
mod source;
mod spelling;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
