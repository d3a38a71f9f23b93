//! A byte range of a data file: the whole file, or one block in it. Reads are verified against the
//! checksums.

pub(crate) mod checksums;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use weir_storage::{Error, Result, Storage, fail};
use weir_timeline::LiveFile;

use self::checksums::Checksums;

/// How much is fetched at once to check a whole region.
const CHECK_BYTES: u64 = 4 << 20;

/// A file of up to this size is fetched whole. Its header, footer and rows would each take a request.
const SMALL_FILE_BYTES: u64 = 128 << 10;

#[derive(Clone, Debug)]
pub(crate) struct Region {
    storage: Storage,
    path: Arc<str>,
    offset: u64,
    length: u64,
    /// If there are any, they cover the whole region, and no byte is returned unchecked.
    checksums: Option<Arc<Checksums>>,
    /// The whole file, if it is small.
    held: Option<Bytes>,
}

impl Region {
    /// Opens a whole file. Fails if it is missing or shorter than its commit says.
    pub(crate) async fn of_file(storage: &Storage, file: &LiveFile) -> Result<Self> {
        let (name, instant, committed) = (storage.absolute(&file.path), file.instant, file.size);
        let found = match committed {
            ..=SMALL_FILE_BYTES => storage.get_if_small(&file.path, SMALL_FILE_BYTES).await?,
            _ => storage.size(&file.path).await?.map(|length| (length, None)),
        };
        match found {
            None => fail!(
                Corrupt,
                "{name} is missing, although commit {instant} lists it. Restore it from a backup; \
                 if a cleaner has removed it, read a later instant"
            ),
            Some((length, _)) if length < committed => fail!(
                Corrupt,
                "{name} is truncated: it has {length} bytes, and commit {instant} wrote \
                 {committed}. Restore it from a backup"
            ),
            Some((length, held)) => Ok(Self { held, ..Self::new(storage, &file.path, length) }),
        }
    }

    pub(crate) async fn of_new_file(storage: &Storage, path: &str) -> Result<Self> {
        match storage.size(path).await? {
            None => fail!(Unavailable, "{} was deleted as it was written", storage.absolute(path)),
            Some(length) => Ok(Self::new(storage, path, length)),
        }
    }

    fn new(storage: &Storage, path: &str, length: u64) -> Self {
        let (storage, path) = (storage.clone(), path.into());
        Self { storage, path, offset: 0, length, checksums: None, held: None }
    }

    /// The size of the file, if it is held in memory.
    pub(crate) fn held_bytes(&self) -> usize {
        self.held.as_ref().map_or(0, Bytes::len)
    }

    /// Frees the file's memory, so that each read fetches its bytes.
    pub(crate) fn release(&mut self) {
        self.held = None;
    }

    /// Returns the same region, with every read verified against `checksums`.
    pub(crate) fn with_checksums(self, checksums: Checksums) -> Result<Self> {
        if !checksums.cover(self.length) {
            return Err(self.damaged("its checksums do not cover its bytes"));
        }
        Ok(Self { checksums: Some(Arc::new(checksums)), ..self })
    }

    pub(crate) fn has_checksums(&self) -> bool {
        self.checksums.is_some()
    }

    pub(crate) fn length(&self) -> u64 {
        self.length
    }

    /// A part of this region, which must not have checksums.
    pub(crate) fn part(&self, range: Range<u64>) -> Self {
        debug_assert!(!self.has_checksums());
        Self { offset: self.offset + range.start, length: range.end - range.start, ..self.clone() }
    }

    pub(crate) async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.read_all(vec![range]).await?.pop().unwrap_or_default())
    }

    pub(crate) async fn read_all(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        if ranges.iter().any(|range| range.start >= range.end || range.end > self.length) {
            return Err(self.damaged("it has an offset outside the file"));
        }
        let Some(checksums) = &self.checksums else { return self.fetch(&ranges).await };
        let spans: Vec<_> = ranges.iter().map(|range| checksums.whole_spans(range)).collect();
        let fetched = self.fetch(&spans).await?;
        let checked = ranges.iter().zip(spans).zip(fetched).map(|((range, spans), bytes)| {
            if bytes.len() as u64 != spans.end - spans.start {
                return Err(self.damaged("it was cut short while it was read"));
            }
            if let Some(span) = checksums.first_mismatch(spans.start, &bytes) {
                let (first, last) = (self.offset + span.start, self.offset + span.end - 1);
                let cause = format!("its bytes {first} to {last} do not match their checksum");
                return Err(self.damaged(cause));
            }
            Ok(bytes
                .slice((range.start - spans.start) as usize..(range.end - spans.start) as usize))
        });
        checked.collect()
    }

    async fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let ranges = ranges.iter().map(|range| self.offset + range.start..self.offset + range.end);
        let slice = |file: &Bytes, range: Range<u64>| {
            file.slice(file.len().min(range.start as usize)..file.len().min(range.end as usize))
        };
        match &self.held {
            Some(file) => Ok(ranges.map(|range| slice(file, range)).collect()),
            None => self.storage.get_ranges(&self.path, ranges.collect()).await,
        }
    }

    /// Rounds `end` up to the end of a checksum span, so that the next read does not fetch that
    /// span again.
    pub(crate) fn aligned_end(&self, end: u64) -> u64 {
        match &self.checksums {
            Some(checksums) if end <= self.length => checksums.whole_spans(&(0..end)).end,
            _ => end,
        }
    }

    /// Verifies every byte. Returns false if the region has no checksums.
    pub(crate) async fn check_all(&self) -> Result<bool> {
        let mut start = 0;
        while self.has_checksums() && start < self.length {
            let end = self.aligned_end(self.length.min(start + CHECK_BYTES));
            self.read(start..end).await?;
            start = end;
        }
        Ok(self.has_checksums())
    }

    pub(crate) fn name(&self) -> String {
        self.storage.absolute(&self.path)
    }

    pub(crate) fn damaged<'a>(&self, cause: impl Into<Box<dyn std::error::Error + 'a>>) -> Error {
        Error::damaged(self.name(), cause)
    }
}
