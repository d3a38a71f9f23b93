//! Pairs the delete and the insert with which Debezium reports a row whose key has changed.
//!
//! The insert lacks the row's large values, like any update. So at whichever half comes first, the
//! stored row is copied to its new key, where the insert then finds them.

use crate::cdc::header::{EventHeader, EventKind, OtherHalf};
use crate::cdc::log_position::LogPosition;
use crate::format::debezium::skim::Skimmer;
use crate::format::debezium::stamper::Stamped;
use crate::record::records::Records;

/// Returns the other half of the key change that `record` begins, if it does. On a topic, a header
/// tells. Elsewhere, the insert follows the delete at the same position in the log, possibly in the
/// `following` records.
pub(super) fn other_half(
    stamped: &Stamped,
    record: usize,
    following: Option<&dyn Records>,
) -> Option<OtherHalf> {
    let header = &stamped.headers[record];
    if !may_be_half(header) || stamped.arrivals[record].is_second_half {
        return None;
    }
    let insert = (header.kind == EventKind::Delete)
        .then(|| next_event(stamped, record, following))
        .flatten()
        .filter(|(next, _)| are_halves(header, next));
    match insert {
        Some((_, raw)) => Some(OtherHalf::Insert(raw.to_vec())),
        None => stamped.records.other_key(record).map(|key| OtherHalf::Key(key.to_vec())),
    }
}

/// Returns the insert of a key change, if `delete` and `next` are its two halves.
pub(crate) fn insert_after(delete: &[u8], next: &[u8]) -> Option<OtherHalf> {
    let [first, second] = [delete, next].map(|record| Skimmer::default().header(record));
    are_halves(&first, &second).then(|| OtherHalf::Insert(next.to_vec()))
}

fn are_halves(first: &EventHeader, second: &EventHeader) -> bool {
    (first.kind, second.kind) == (EventKind::Delete, EventKind::Insert)
        && first.source == second.source
        && may_be_half(first)
}

/// Returns whether the last of the events may be a delete whose insert is yet to be read.
pub(crate) fn may_be_cut(stamped: &Stamped) -> bool {
    let last = stamped.headers.iter().rfind(|header| header.kind != EventKind::Other);
    last.is_some_and(|header| header.kind == EventKind::Delete && may_be_half(header))
}

/// MySQL always sends whole rows.
fn may_be_half(header: &EventHeader) -> bool {
    matches!(header.kind, EventKind::Delete | EventKind::Insert)
        && header.source.position.is_some_and(|it| !matches!(it, LogPosition::Binlog { .. }))
}

fn next_event<'a>(
    stamped: &'a Stamped,
    record: usize,
    following: Option<&'a dyn Records>,
) -> Option<(EventHeader, &'a [u8])> {
    let is_event = |(header, _): &(EventHeader, _)| header.kind != EventKind::Other;
    let mut own = (record + 1..stamped.headers.len())
        .filter_map(|next| Some((stamped.headers[next], stamped.records.raw(next as u64)?)));
    own.find(is_event).or_else(|| {
        let raws = (0..following?.count()).filter_map(|next| following?.raw(next as u64));
        raws.map(|raw| (Skimmer::default().header(raw), raw)).find(is_event)
    })
}
