//! A sorted run: a file of entries in the order of their hashes, which never changes.
//!
//! An entry is its hash, the length of its value, and the value. An empty value removes the key
//! from older runs. The length is one byte, or [`LONG`] and then four bytes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::key_hash::KeyHash;
use super::summary::Summary;

const LONG: u8 = u8::MAX;
const FILE_BUFFER_BYTES: usize = 64 << 10;

pub(super) struct RunFile {
    pub(super) path: PathBuf,
    file: File,
    pub(super) bytes: u64,
    pub(super) entries: u64,
    pub(super) summary: Summary,
}

/// The memory that one thread reuses for its look-ups.
#[derive(Default)]
pub(super) struct Lookup {
    block: Vec<u8>,
    pub(super) value: Vec<u8>,
}

impl RunFile {
    /// Reads the whole file, to fill the empty `summary`.
    pub(super) fn open(path: PathBuf, summary: Summary) -> io::Result<Self> {
        let mut cursor = Cursor::open(&path)?;
        let mut run = Self { file: File::open(&path)?, path, bytes: 0, entries: 0, summary };
        while cursor.hash != KeyHash::END {
            run.count(cursor.hash, &cursor.value);
            cursor.advance()?;
        }
        Ok(run)
    }

    fn count(&mut self, hash: KeyHash, value: &[u8]) {
        self.summary.add(hash, self.bytes);
        let head_bytes = if value.len() < usize::from(LONG) { 17 } else { 21 };
        self.bytes += (head_bytes + value.len()) as u64;
        self.entries += 1;
    }

    /// Says whether the run has the hash. If so, `lookup` has its value.
    pub(super) fn find(&self, hash: KeyHash, lookup: &mut Lookup) -> io::Result<bool> {
        if !self.summary.may_have(hash) {
            return Ok(false);
        }
        let block = self.summary.block(hash, self.bytes);
        lookup.block.resize((block.end - block.start) as usize, 0);
        self.file.read_exact_at(&mut lookup.block, block.start)?;
        let mut rest = &lookup.block[..];
        loop {
            let found = read_entry(&mut rest, &mut lookup.value)?;
            if found >= hash {
                return Ok(found == hash);
            }
        }
    }
}

/// Returns [`KeyHash::END`] after the last entry.
fn read_entry(from: &mut impl BufRead, value: &mut Vec<u8>) -> io::Result<KeyHash> {
    if from.fill_buf()?.is_empty() {
        return Ok(KeyHash::END);
    }
    let mut head = [0; 17];
    from.read_exact(&mut head)?;
    let [hash @ .., short] = head;
    let mut length = [short, 0, 0, 0];
    if short == LONG {
        from.read_exact(&mut length)?;
    }
    value.resize(u32::from_le_bytes(length) as usize, 0);
    from.read_exact(value).map(|()| KeyHash::from_bytes(hash))
}

/// Writes a run. If it is dropped before it is finished, its file is deleted.
pub(super) struct RunWriter {
    run: RunFile,
    file: BufWriter<NamedTempFile>,
    /// Whether older runs may have keys that this one removes.
    keeps_removals: bool,
}

impl RunWriter {
    /// The file is in `unfinished` until it is finished, and then moves to `path`.
    pub(super) fn create(
        (unfinished, path): (&Path, PathBuf),
        summary: Summary,
        keeps_removals: bool,
    ) -> io::Result<Self> {
        let file = NamedTempFile::new_in(unfinished)?;
        let run = RunFile { path, file: file.reopen()?, bytes: 0, entries: 0, summary };
        Ok(Self { run, file: BufWriter::with_capacity(FILE_BUFFER_BYTES, file), keeps_removals })
    }

    pub(super) fn summary_bytes(&self) -> usize {
        self.run.summary.bytes()
    }

    /// Hashes must ascend.
    pub(super) fn put(&mut self, hash: KeyHash, value: &[u8]) -> io::Result<()> {
        if value.is_empty() && !self.keeps_removals {
            return Ok(());
        }
        self.run.count(hash, value);
        let short = u8::try_from(value.len()).unwrap_or(LONG);
        self.file.write_all(&hash.to_bytes())?;
        self.file.write_all(&[short])?;
        if short == LONG {
            self.file.write_all(&(value.len() as u32).to_le_bytes())?;
        }
        self.file.write_all(value)
    }

    /// Returns `None` for a run without entries. The file is not synced, because a saved index has
    /// a checksum of each file.
    pub(super) fn finish(self) -> io::Result<Option<RunFile>> {
        if self.run.entries == 0 {
            return Ok(None);
        }
        self.file.into_inner()?.persist(&self.run.path)?;
        Ok(Some(self.run))
    }
}

/// Reads one run in order.
struct Cursor {
    file: BufReader<File>,
    hash: KeyHash,
    value: Vec<u8>,
}

impl Cursor {
    fn open(path: &Path) -> io::Result<Self> {
        let file = BufReader::with_capacity(FILE_BUFFER_BYTES, File::open(path)?);
        let mut cursor = Self { file, hash: KeyHash::END, value: Vec::new() };
        cursor.advance().map(|()| cursor)
    }

    fn advance(&mut self) -> io::Result<()> {
        self.hash = read_entry(&mut self.file, &mut self.value)?;
        Ok(())
    }
}

/// Reads several runs in order, and yields the newest value of each hash.
pub(super) struct Scan {
    cursors: Vec<Cursor>,
    value: Vec<u8>,
}

impl Scan {
    /// `runs` come oldest first.
    pub(super) fn open(runs: &[RunFile]) -> io::Result<Self> {
        let cursors = runs.iter().map(|run| Cursor::open(&run.path)).collect::<io::Result<_>>()?;
        Ok(Self { cursors, value: Vec::new() })
    }

    pub(super) fn next(&mut self) -> io::Result<Option<(KeyHash, &[u8])>> {
        let least = self.cursors.iter().map(|cursor| cursor.hash).min();
        let Some(least) = least.filter(|hash| *hash != KeyHash::END) else { return Ok(None) };
        for cursor in self.cursors.iter_mut().filter(|cursor| cursor.hash == least) {
            std::mem::swap(&mut self.value, &mut cursor.value);
            cursor.advance()?;
        }
        Ok(Some((least, &self.value)))
    }
}
