//! The filter of expired keys. It tells which file groups may have a key, in 8 bytes of disk per
//! key.
//!
//! All groups share one sorted file, so that a look-up costs one read however many groups there
//! are. Each mark in it has 48 bits of a key's hash, and 16 bits of its group's number, called the
//! tag.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use weir_storage::Result;

use super::folder::failure;

const NAME: &str = "expired";
const PAGE_MARKS: usize = 512;
const TAG: u64 = 0xFFFF;

pub(super) struct ExpiredKeys {
    folder: PathBuf,
    file: Option<File>,
    /// Each page's first mark.
    fences: Vec<u64>,
    pub(super) marks: usize,
}

pub(super) fn mark(hash: u64, group: u32) -> u64 {
    hash & !TAG | u64::from(tag(group))
}

pub(super) fn tag(group: u32) -> u16 {
    group as u16
}

impl ExpiredKeys {
    pub(super) fn open(folder: PathBuf) -> Result<Self> {
        let file = match File::open(folder.join(NAME)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
            opened => Some(opened.map_err(|cause| failure(&folder, cause))?),
        };
        let mut expired = Self { file, folder, fences: Vec::new(), marks: 0 };
        for mark in expired.all() {
            let mark = mark.map_err(|cause| failure(&expired.folder, cause))?;
            expired.fences.extend(expired.marks.is_multiple_of(PAGE_MARKS).then_some(mark));
            expired.marks += 1;
        }
        Ok(expired)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.marks == 0
    }

    fn all(&self) -> impl Iterator<Item = io::Result<u64>> + Send + use<> {
        let mut file =
            self.file.as_ref().map(|_| File::open(self.folder.join(NAME)).map(BufReader::new));
        std::iter::from_fn(move || {
            let mut bytes = [0; 8];
            match file
                .as_mut()?
                .as_mut()
                .map_err(|cause| io::Error::from(cause.kind()))
                .and_then(|it| it.read_exact(&mut bytes))
            {
                Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => None,
                outcome => Some(outcome.map(|()| u64::from_be_bytes(bytes))),
            }
        })
    }

    /// Calls `found` with the tag of each group that may have a key with this hash.
    pub(super) fn find(&self, hash: u64, mut found: impl FnMut(u16)) -> Result<()> {
        let (Some(file), least) = (&self.file, mark(hash, 0)) else { return Ok(()) };
        let first = self.fences.partition_point(|fence| *fence < least).saturating_sub(1);
        let mut bytes = [0; 8 * PAGE_MARKS];
        for page in (first..self.fences.len()).take_while(|page| self.fences[*page] <= least | TAG)
        {
            let bytes = &mut bytes[..8 * PAGE_MARKS.min(self.marks - page * PAGE_MARKS)];
            file.read_exact_at(bytes, (8 * page * PAGE_MARKS) as u64)
                .map_err(|cause| failure(&self.folder, cause))?;
            let (marks, _) = bytes.as_chunks();
            let later = marks[marks.partition_point(|it| u64::from_be_bytes(*it) < least)..].iter();
            later
                .map(|it| u64::from_be_bytes(*it))
                .take_while(|it| *it <= least | TAG)
                .for_each(|it| found(it as u16));
        }
        Ok(())
    }

    /// Starts a new filter, which takes over the marks whose tags are wanted.
    pub(super) fn next<F: Fn(u16) -> bool>(
        &self,
        is_wanted: F,
    ) -> Result<FilterWriter<impl Iterator<Item = io::Result<u64>> + use<F>>> {
        let file = tempfile::NamedTempFile::new_in(&self.folder)
            .map_err(|cause| failure(&self.folder, cause))?;
        let old = self
            .all()
            .filter(move |mark| mark.as_ref().map_or(true, |mark| is_wanted(*mark as u16)));
        Ok(FilterWriter {
            folder: self.folder.clone(),
            old: old.peekable(),
            file: BufWriter::new(file),
            last: None,
        })
    }
}

pub(super) struct FilterWriter<I: Iterator> {
    folder: PathBuf,
    old: std::iter::Peekable<I>,
    file: BufWriter<tempfile::NamedTempFile>,
    last: Option<u64>,
}

impl<I: Iterator<Item = io::Result<u64>>> FilterWriter<I> {
    /// Marks must be added in ascending order.
    pub(super) fn add(&mut self, mark: u64) -> Result<()> {
        self.copy_through(mark)
            .and_then(|()| self.write(mark))
            .map_err(|cause| failure(&self.folder, cause))
    }

    fn copy_through(&mut self, mark: u64) -> io::Result<()> {
        while let Some(old) = self.old.next_if(|old| old.as_ref().map_or(true, |old| *old <= mark))
        {
            self.write(old?)?;
        }
        Ok(())
    }

    fn write(&mut self, mark: u64) -> io::Result<()> {
        if self.last.replace(mark) == Some(mark) {
            Ok(())
        } else {
            self.file.write_all(&mark.to_be_bytes())
        }
    }

    pub(super) fn finish(mut self) -> Result<ExpiredKeys> {
        let copied = self.copy_through(u64::MAX);
        let stored =
            copied.and_then(|()| Ok(self.file.into_inner()?.persist(self.folder.join(NAME))?));
        stored.map_err(|cause| failure(&self.folder, cause))?;
        ExpiredKeys::open(self.folder)
    }
}
