//! Limits on inputs, and the division of the memory for reading.

pub(crate) use weir_table::{COLUMNS_MAX, NESTING_MAX};

pub(crate) const RECORD_BYTES_MAX: usize = 16 << 20;
/// The most memory that the arrays of one record may take. Nulls take much more there than in the input.
pub(crate) const DECODED_BYTES_MAX: usize = 16 * RECORD_BYTES_MAX;
pub(crate) const CHUNK_ROWS_MAX: usize = 8192;

pub(crate) const RECORD_TOO_LONG: &str = "the record is larger than the limit of 16 MiB";
pub(crate) const TOO_DEEP: &str = "values are nested deeper than the limit of 30 levels. Flatten \
     them, or store the inner part as a string.";
pub(crate) const TOO_MANY_COLUMNS: &str = "there are more columns than the limit of 4,096";

/// The memory for reading.
///
/// Half goes to decoding jobs and a quarter to the first records of a stream. The rest covers
/// read buffers and the chunk that is being handed over.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReadMemory(usize);

#[cfg(test)]
impl Default for ReadMemory {
    fn default() -> Self {
        Self::new(0)
    }
}

impl ReadMemory {
    pub(crate) fn new(bytes: usize) -> Self {
        Self(bytes.clamp(1 << 20, 1 << 30))
    }

    pub(crate) fn jobs_bytes(self) -> usize {
        self.0 / 2
    }

    /// Returns how many text parsing jobs fit in the memory at once.
    pub(crate) fn workers_max(self) -> usize {
        (self.jobs_bytes() / (6 * self.block_bytes())).max(2)
    }

    /// Returns how many bytes a Kafka client may prefetch, and how many it may fetch in one request
    /// before decompression.
    pub(crate) fn fetch_bytes(self) -> (usize, usize) {
        ((self.0 / 8).min(32 << 20), (self.0 / 64).clamp(64 << 10, 1 << 20))
    }

    pub(crate) fn sample_bytes(self) -> usize {
        (self.0 / 4).min(16 << 20)
    }

    /// Returns the size limit of a chunk. It is below the record limit, so only a batch that has to
    /// be split can hold an oversized record.
    pub(crate) fn chunk_bytes(self) -> usize {
        (self.0 / 8).min(RECORD_BYTES_MAX / 2)
    }

    /// Returns the size limit of a Parquet page, which must be decompressed whole. It is the memory
    /// of all tasks, but never less than what DuckDB writes by default.
    pub(crate) fn page_bytes_max(self) -> usize {
        (8 * self.0).max(128 << 20)
    }

    /// Returns how much the open columns of a Parquet row group may take. With more, it is read in
    /// bands.
    pub(crate) fn open_columns_bytes(self) -> usize {
        self.0.max(24 << 20)
    }

    /// Returns how much the open columns of one band may take.
    pub(crate) fn band_bytes(self) -> usize {
        self.0 / 4
    }

    /// Returns how much text one job parses.
    pub(crate) fn block_bytes(self) -> usize {
        (self.0 / 32).min(1 << 20)
    }

    /// Like [`Self::block_bytes`], for records of this many columns. A job takes time for each
    /// column, so it needs enough records to make up for that.
    pub(crate) fn block_bytes_for(self, columns: usize) -> usize {
        let least_bytes = weir_table::least_batch_bytes(columns);
        self.block_bytes().max((self.0 / 32).clamp(least_bytes / 2, 2 * least_bytes))
    }
}
