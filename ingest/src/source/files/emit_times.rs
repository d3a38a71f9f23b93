//! Finds how far the events of a mirror of stored format 1 reach.
//!
//! That format stored no emit times, so every new event wins over its rows. To keep an older file
//! from undoing them, the time is read from the newest file that the table has loaded.

use std::io::{self, BufRead, Read};
use std::path::Path;

use weir_writer::Positions;

use crate::cdc::order::Nanos;
use crate::format::debezium::skim::Skimmer;
use crate::source::files::position::{FILE, LoadedPart, Position, path_of};
use crate::stream::content::content_of;
use crate::stream::fingerprint::buffered;

/// Returns the latest emit time in the newest loaded file that is still as it was loaded.
pub(super) fn latest_loaded(stored: &Positions) -> Option<Nanos> {
    let existing = |(key, json): (&String, &String)| {
        let modified = path_of(key).metadata().and_then(|file| file.modified()).ok()?;
        Some((modified, path_of(key).to_owned(), Position::parse(key, json).ok()?))
    };
    let mut files: Vec<_> =
        stored.iter().filter(|(key, _)| key.starts_with(FILE)).filter_map(existing).collect();
    files.sort_by_key(|(modified, ..)| *modified);
    files.iter().rev().find_map(|(_, path, position)| latest_in(path, position).ok()?)
}

fn latest_in(path: &Path, position: &Position) -> io::Result<Option<Nanos>> {
    let (mut skimmer, mut latest) = (Skimmer::default(), None);
    if LoadedPart::find(path, position)?.is_some() {
        for line in buffered(content_of(path)?).take(position.bytes).split(b'\n') {
            latest = latest.max(skimmer.header(&line?).emitted.time());
        }
    }
    Ok(latest)
}
