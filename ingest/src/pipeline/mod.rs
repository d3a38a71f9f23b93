//! Drives a sink with the rows of a source, and commits them with its position.

pub(crate) mod bookkeeping;
pub(crate) mod builder;
mod changed_keys;
mod dead_letters;
mod dry_run;
mod error_tolerance;
pub(crate) mod event;
mod job;
mod load;
mod rejected_keys;
mod retraction;
mod run;
pub(crate) mod settings;
mod steps;
mod write;
