//! Drives a sink with the rows of a source, and commits them with its position.

pub(crate) mod bookkeeping;
pub(crate) mod builder;
mod changed_keys;
mod dead_letters;
mod dry_run;
pub(crate) mod error_tolerance;
pub(crate) mod event;
pub(crate) mod expiry;
mod job;
mod load;
pub(crate) mod reading;
mod rejected_keys;
mod retraction;
mod run;
pub(crate) mod settings;
mod steps;
mod write;
