//! Drops, renames and hashes columns, and reads numbers as times.
//!
//! Text is edited before it is parsed, and typed rows as soon as they are decoded. So nothing that
//! infers, quotes or stores a record ever sees a value that is to be hidden.

pub(crate) mod editor;
pub(crate) mod epochs;
pub(crate) mod event;
mod json;
pub(crate) mod remembered;
mod typed;
