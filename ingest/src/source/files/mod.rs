//! Local files, folders and pipes.

pub(crate) mod archive;
pub(crate) mod copies;
pub(crate) mod file_name;
pub(crate) mod folder;
pub(crate) mod identify;
pub(crate) mod input;
pub(crate) mod inputs;
pub(crate) mod letter_order;
pub(crate) mod listing;
pub(crate) mod loaded;
pub(crate) mod moves;
pub(crate) mod position;
pub(crate) mod resume;
pub(crate) mod rotations;
pub(crate) mod signature;
pub(crate) mod source;
pub(crate) mod subfolders;
