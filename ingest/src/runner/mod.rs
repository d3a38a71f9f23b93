//! Runs many tables in one process.
//!
//! A table has a sink only during a *turn*, which is one run of its pipeline up to the end of its input. It borrows
//! the runner's threads and Kafka clients for that, and between turns it costs one task.
//! One client for each cluster notices the topics that have new messages,
//! and their tables then wait for memory from one pool.

pub(crate) mod job;
mod pattern;
mod pool;
pub(crate) mod supervisor;
mod table;
mod turn;
