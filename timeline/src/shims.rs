//! The old names that the command's `input` and `write` modules still use. They go when those do.

use weir_storage::Result;
pub use weir_storage::{Clock, Ids, RandomIds, Stall, SystemClock, time_text};

/// A [`weir_storage::Storage`] with its former constructors.
#[derive(Clone, Debug)]
pub struct Storage(weir_storage::Storage);

impl Storage {
    /// Use [`crate::open_storage`].
    pub fn open(location: &str) -> Result<Self> {
        crate::open_storage(location, None).map(Self)
    }

    /// Use [`weir_storage::Storage::open`].
    pub fn open_folder(location: &str) -> Result<Self> {
        weir_storage::Storage::open(location).map(Self)
    }
}

impl std::ops::Deref for Storage {
    type Target = weir_storage::Storage;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
