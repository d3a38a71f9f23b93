//! Drives a sink with the rows of a source, and commits them with its position.

pub(crate) mod builder;
pub(crate) mod dead_letters;
pub(crate) mod dry_run;
pub(crate) mod error_tolerance;
pub(crate) mod event;
pub(crate) mod job;
pub(crate) mod load;
pub(crate) mod retraction;
pub(crate) mod run;
pub(crate) mod settings;
