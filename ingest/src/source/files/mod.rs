//! Local files, folders and pipes.

mod archive;
mod copies;
mod emit_times;
mod file_name;
pub(crate) mod folder;
mod identify;
pub(crate) mod input;
pub(crate) mod inputs;
mod letter_order;
mod listing;
pub(crate) mod loaded;
mod moves;
pub(crate) mod position;
pub(crate) mod resume;
mod rotations;
mod signature;
pub(crate) mod source;
mod subfolders;
pub(crate) mod watch;
