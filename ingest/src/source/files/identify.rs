//! Identifies, by content, the input files that the table has loaded under any name.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, BufRead};
use std::path::Path;

use anyhow::Result;
use weir_writer::Positions;

use crate::error::unreadable;
use crate::format::hive;
use crate::source::files::copies;
use crate::source::files::copies::HeldCopy;
use crate::source::files::input::InputFile;
use crate::source::files::loaded::{LoadedFiles, REMOVED};
use crate::source::files::moves::{Matching, is_same_file};
use crate::source::files::position::{
    FILE, FORMER_FILE, LoadedPart, Position, former_key, path_of,
};
use crate::stream::content::content_of;
use crate::stream::file_system;
use crate::stream::fingerprint::{Digest, Fingerprint, HEAD_BYTES_MAX, buffered};

/// The number of files that are looked up in the archive at once.
const BATCH_FILES: usize = 8192;

/// How a file relates to what the table has loaded.
pub(crate) enum Identity {
    New,
    /// The file starts with what the table loaded from it. If it has moved, `moved_from` is the key
    /// of its old position.
    Loaded {
        part: Box<LoadedPart>,
        moved_from: Option<String>,
    },
    /// The table loaded different content from this path, and that content has not turned up
    /// elsewhere.
    Changed,
    Copy(HeldCopy),
}

/// The identities of a run's files, and the position updates that record them.
pub(crate) struct Identified {
    /// There is one for each input. A stream is always new.
    pub(crate) identities: Vec<Identity>,
    pub(crate) updates: Positions,
}

/// Positions that a file may have had under another name.
#[derive(Default)]
struct Candidates {
    by_hash: HashMap<u64, Vec<(String, Position)>>,
    /// The positions that stored format 1 wrote without a head hash, by length and hash. Any file
    /// may match one of them.
    headless: BTreeMap<u64, HashMap<Digest, Vec<(String, Position)>>>,
}

struct Identifier<'a> {
    inputs: &'a [InputFile],
    matching: Matching,
    identities: Vec<Identity>,
    /// For each file that no longer starts with the content loaded from its path, that path's
    /// position.
    displaced: HashMap<usize, Position>,
    /// The file that each position belongs to, by the position's key.
    owners: HashMap<String, usize>,
    updates: Positions,
}

/// Identifies each of the `inputs`. It blocks while it reads the files.
pub(crate) async fn identify(
    inputs: &[InputFile],
    loaded: &LoadedFiles,
    matching: Matching,
) -> Result<Identified> {
    let mut identifier = Identifier {
        inputs,
        matching,
        identities: inputs.iter().map(|_| Identity::New).collect(),
        displaced: HashMap::new(),
        owners: HashMap::new(),
        updates: Positions::new(),
    };
    let keys: Vec<_> = inputs.iter().map(InputFile::position_key).collect();
    let mut own = loaded.positions(keys.iter().flatten().map(String::as_str)).await?;
    let mut unknown = Vec::new();
    for (index, key) in keys.into_iter().enumerate() {
        let Some(key) = key else { continue };
        match own.remove(&key) {
            Some(position) if identifier.match_own(index, &key, &position)? => {}
            _ => unknown.push(index),
        }
    }
    if !matching.by_path_only && !loaded.is_empty() && !unknown.is_empty() {
        identifier.match_moved(&unknown, loaded).await?;
    }
    identifier.settle_displaced()?;
    if matching.is_keyed {
        identifier.note_absences(loaded)?;
    }
    Ok(Identified { identities: identifier.identities, updates: identifier.updates })
}

impl Identifier<'_> {
    /// Compares a file with the position stored for its path, and returns whether that identifies
    /// it.
    fn match_own(&mut self, index: usize, key: &str, position: &Position) -> Result<bool> {
        let input = &self.inputs[index];
        let is_unchanged = input.signature().is_unchanged_since(position.signature)
            && position.whole
            && Some(position.bytes) >= input.bytes_left();
        let part = match is_unchanged {
            true => Ok(Some(LoadedPart::whole(position))),
            false => LoadedPart::find(input.path(), position),
        };
        match part.map_err(|error| unreadable(&input.name, error))? {
            Some(_) if position.deletes != self.matching.deletes => return Ok(true),
            // A position without rows matches too easily, so it counts only if the file has not
            // grown.
            Some(mut part) if position.rows > 0 || part.next_byte.is_none() => {
                if position.is_away && !is_same_file(input, (key, &part), self.matching)? {
                    self.updates.insert(key.to_owned(), REMOVED.to_owned());
                    return Ok(true);
                }
                (part.position.signature, part.position.is_away) = (input.signature(), false);
                if part.position != *position {
                    self.updates.insert(key.to_owned(), part.position.to_json());
                }
                self.owners.insert(key.to_owned(), index);
                self.identities[index] = Identity::Loaded { part: part.into(), moved_from: None };
                return Ok(true);
            }
            None if position.rows > 0 => drop(self.displaced.insert(index, position.clone())),
            _ => {}
        }
        Ok(false)
    }

    async fn match_moved(&mut self, unknown: &[usize], loaded: &LoadedFiles) -> Result<()> {
        let mut known = Candidates::default();
        for entry in loaded.recent_positions() {
            let (key, position) = entry?;
            known.add(key.to_owned(), position);
        }
        // A log that was rotated since stored format 1 may have grown, so the hash of the whole
        // file would not find it.
        for (index, position) in self.displaced.iter().filter(|(_, it)| it.head.is_none()) {
            known.add(self.inputs[*index].position_key().unwrap_or_default(), position.clone());
        }
        for batch in unknown.chunks(BATCH_FILES) {
            let whole_bytes_max = loaded.manifest.headless_bytes;
            let hashes = batch.iter().map(|it| index_hashes(&self.inputs[*it], whole_bytes_max));
            let hashes = hashes.collect::<Result<Vec<_>>>()?;
            let mut archived = Candidates::default();
            let wanted = hashes.iter().flatten().copied().collect();
            for (key, position) in loaded.archived_under(&wanted).await? {
                archived.by_hash.entry(position.index_hash()).or_default().push((key, position));
            }
            for (&index, hashes) in batch.iter().zip(&hashes) {
                let under =
                    |hash| known.by_hash.get(hash).into_iter().chain(archived.by_hash.get(hash));
                // If a file's only row has grown, its head hash has changed, but a rename keeps its
                // inode.
                let signature = self.inputs[index].signature();
                let same_inode = (known.by_hash.iter().filter(|(hash, _)| !hashes.contains(hash)))
                    .flat_map(|(_, positions)| positions)
                    .filter(|(_, position)| position.signature.are_shared_with(signature));
                let alike: Vec<_> = (hashes.iter().flat_map(under).flatten().chain(same_inode))
                    .filter(|(key, position)| self.may_be(index, key, position))
                    .collect();
                self.match_candidates(index, &alike, &known)?;
            }
        }
        Ok(())
    }

    /// Returns whether `position` could belong to the file at `index`, provided that the content
    /// matches.
    fn may_be(&self, index: usize, key: &str, position: &Position) -> bool {
        let input = &self.inputs[index];
        // A file that is changed back to an earlier content has changed, and has not moved.
        let is_earlier_content =
            || self.displaced.contains_key(&index) && path_of(key) == input.path();
        position.rows > 0
            && !is_earlier_content()
            && hive::agree(&position.folders, &input.folders.values)
    }

    fn match_candidates(
        &mut self,
        index: usize,
        alike: &[&(String, Position)],
        known: &Candidates,
    ) -> Result<()> {
        if alike.is_empty() && known.headless.is_empty() {
            return Ok(());
        }
        let input = &self.inputs[index];
        let mut lengths: Vec<_> = alike.iter().map(|(_, position)| position.bytes).collect();
        lengths.extend(known.headless.keys());
        lengths.sort_unstable();
        lengths.dedup();
        let (mut found, mut longest) = (Vec::new(), 0);
        let scanned = LoadedPart::scan(input.path(), lengths, |prefix| {
            let (bytes, digest) = (prefix.bytes(), prefix.digest());
            let headless = known.headless.get(&bytes).and_then(|by_digest| by_digest.get(&digest));
            let headless =
                headless.into_iter().flatten().filter(|it| self.may_be(index, &it.0, &it.1));
            let same =
                alike.iter().copied().filter(|(_, it)| (it.bytes, it.xxh3) == (bytes, digest));
            found.extend(same.chain(headless).map(|(key, it)| (key, prefix.part(it))));
            longest = bytes;
        });
        unless_damaged(scanned, input)?;
        let (mut same_operation, other_operation): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|(_, it)| it.position.deletes == self.matching.deletes);
        // If a moved file is now deleted instead of loaded, or the reverse, its old position is
        // dropped, just as it would have been replaced under the old name.
        for (key, part) in other_operation {
            if self.holder(key, &part.position, input).is_none() {
                self.updates.entry(key.clone()).or_insert_with(|| REMOVED.to_owned());
            }
        }
        let best = same_operation.last().map(|(_, part)| part.position.bytes);
        same_operation.retain(|(_, part)| Some(part.position.bytes) == best);
        // A replay leaves a former position beside the current one, and a copy must not claim it.
        same_operation.sort_by_key(|(key, _)| key.starts_with(FORMER_FILE));
        let (mut original, mut doubt) = (None, Ok(()));
        for (key, part) in same_operation {
            match self.holder(key, &part.position, input) {
                Some(holder) => original = Some(holder),
                None if original.is_some() && key.starts_with(FORMER_FILE) => {}
                None => match is_same_file(input, (key, &part), self.matching) {
                    Ok(true) => {
                        self.take_over(index, key, part);
                        return Ok(());
                    }
                    other => doubt = other.map(drop),
                },
            }
        }
        // In a keyed table, a file that is longer than the original is a later export and not a
        // copy.
        let is_copy = |holder: &Path| copies::is_start_of(input.path(), holder);
        let original = original.filter(|holder| !self.matching.is_keyed || is_copy(holder));
        // A copy that is still being made ends before the loaded part does.
        let unfinished = || {
            (alike.iter())
                .filter(|(_, it)| it.bytes > longest && it.deletes == self.matching.deletes)
                .filter_map(|(key, position)| self.holder(key, position, input))
                .find(|holder| is_copy(holder))
        };
        if let Some(original) = original.or_else(unfinished) {
            self.identities[index] = Identity::Copy(HeldCopy::new(input, &original));
            return Ok(());
        }
        doubt
    }

    /// Returns the file other than `input` that still has the content of `position`, if there is
    /// one.
    fn holder(&self, key: &str, position: &Position, input: &InputFile) -> Option<Box<Path>> {
        if let Some(&owner) = self.owners.get(key) {
            return Some(self.inputs[owner].path().into());
        }
        let path = path_of(key);
        // One file can have two paths, through another mount or a hard link.
        let is_other =
            file_system::info(path).is_ok_and(|it| Some(it.identity) != input.identity());
        let holds = || matches!(LoadedPart::find(path, position), Ok(Some(_)));
        (!key.starts_with(FORMER_FILE) && is_other && holds()).then(|| path.into())
    }

    /// Moves the position under `key` to the file at `index`.
    fn take_over(&mut self, index: usize, key: &str, mut part: LoadedPart) {
        let input = &self.inputs[index];
        part.position.folders.clone_from(&input.folders.values);
        (part.position.signature, part.position.is_away) = (input.signature(), false);
        self.owners.insert(key.to_owned(), index);
        // Another file may have moved to the old path, as in a rotation.
        self.updates.entry(key.to_owned()).or_insert_with(|| REMOVED.to_owned());
        self.updates.extend(input.position_key().map(|key| (key, part.position.to_json())));
        let moved_from = Some(key.to_owned());
        self.identities[index] = Identity::Loaded { part: part.into(), moved_from };
    }

    /// Marks the positions whose files have gone, and have not turned up under another name.
    fn note_absences(&mut self, loaded: &LoadedFiles) -> Result<()> {
        for entry in loaded.recent_positions() {
            let (key, position) = entry?;
            let is_settled =
                position.is_away || self.owners.contains_key(key) || self.updates.contains_key(key);
            if key.starts_with(FILE)
                && position.rows > 0
                && !is_settled
                && !file_system::exists(path_of(key))
            {
                let position = Position { is_away: true, ..position };
                self.updates.insert(key.to_owned(), position.to_json());
            }
        }
        Ok(())
    }

    /// Marks displaced files as changed, unless they are new and took the name of a moved file.
    fn settle_displaced(&mut self) -> Result<()> {
        for (index, position) in std::mem::take(&mut self.displaced) {
            let input = &self.inputs[index];
            let key = input.position_key().unwrap_or_default();
            let has_moved = self.owners.contains_key(&key);
            if !has_moved {
                // The old content may come back under another name.
                self.updates.insert(former_key(&key, &position), position.to_json());
            }
            // A file that was edited after a backup was made still has the same head.
            let is_edited = || {
                position
                    .head
                    .map_or(Ok(false), |head| index_hashes(input, 0).map(|it| it.contains(&head.0)))
            };
            if matches!(self.identities[index], Identity::New)
                && position.deletes == self.matching.deletes
                && (!has_moved || is_edited()?)
            {
                self.identities[index] = Identity::Changed;
            }
        }
        Ok(())
    }
}

impl Candidates {
    fn add(&mut self, key: String, position: Position) {
        let list = match position.head {
            Some(head) => self.by_hash.entry(head.0).or_default(),
            None => {
                self.headless.entry(position.bytes).or_default().entry(position.xxh3).or_default()
            }
        };
        list.push((key, position));
    }
}

/// Returns the hashes under which a file's position may be indexed: its heads, and the hash of all
/// of it if it has at most `whole_bytes_max`.
fn index_hashes(input: &InputFile, whole_bytes_max: u64) -> Result<HashSet<u64>> {
    let mut start = Fingerprint::default();
    let mut is_whole = || -> io::Result<bool> {
        let mut content = buffered(content_of(input.path())?);
        start.read_to(whole_bytes_max.max(HEAD_BYTES_MAX as u64), &mut content)?;
        Ok(whole_bytes_max > 0 && content.fill_buf()?.is_empty())
    };
    let whole = unless_damaged(is_whole(), input)?.then(|| start.digest());
    Ok(start.heads().into_iter().chain(whole).map(|digest| digest.0).collect())
}

/// An unfinished copy is cut short, and is known by as much as it has. Any other error may pass, and would
/// make a loaded file count as new.
fn unless_damaged<T: Default>(read: io::Result<T>, input: &InputFile) -> Result<T> {
    match read {
        Err(error) if error.kind() == crate::stream::content::DAMAGED => Ok(T::default()),
        read => read.map_err(|error| crate::error::unreadable(&input.name, error)),
    }
}
