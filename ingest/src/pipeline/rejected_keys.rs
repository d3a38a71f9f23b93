//! Keeps a rejected event from leaving a stale large value in the table.
//!
//! A rejected event may have changed a large value. A later event of its key that leaves the value
//! out would then be completed from the stored row, which still has the old one. So such an event is
//! rejected too, until the key gets a whole row or its dead letters are loaded.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use weir_storage::error;
use weir_writer::Positions;

use crate::cdc::header::Moment;
use crate::cdc::key_digest::KeyDigest;
use crate::cdc::order::Stamp;
use crate::format::debezium::translator::key_of_rejected;
use crate::record::chunk::Chunk;
use crate::record::rows::EventFacts;
use crate::stored;
use crate::target::Rules;

pub(crate) const STORED: &str = "debezium-rejected";
const VERSION: u32 = 1;
const KEYS_MAX: usize = 1024;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct RejectedKeys {
    v: u32,
    /// Each key, with the stamp of its latest rejected event.
    keys: BTreeMap<KeyDigest, Stamp>,
    /// The stamp of the latest rejected event for whose key there was no room. It stands for all
    /// keys.
    any_key: Option<Stamp>,
    #[serde(skip)]
    has_changed: bool,
}

impl RejectedKeys {
    pub(crate) fn of_table(positions: &Positions) -> Result<Self> {
        Ok(Self { v: VERSION, ..stored::get(positions, STORED, VERSION)?.unwrap_or_default() })
    }

    /// Returns the position to store, if it has changed since the last call.
    pub(crate) fn take_position(&mut self) -> Option<(String, String)> {
        std::mem::take(&mut self.has_changed).then(|| match self.is_empty() {
            // An empty value removes a position.
            true => (STORED.to_owned(), String::new()),
            false => stored::entry(STORED, self),
        })
    }

    fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.any_key.is_none()
    }

    /// Notes that the record of `chunk` has become a dead letter.
    pub(crate) fn note_letter(&mut self, chunk: &Chunk, rules: &Rules) {
        let (Some(stamp), Some((record, message_key))) = (chunk.stamp(), chunk.first_raw()) else {
            return;
        };
        let key =
            key_of_rejected(record, message_key, &rules.key).filter(|_| !rules.key.is_empty());
        // The insert that follows a rejected half of a key change would find no row.
        let new_key = chunk.events().find_map(|(_, facts, _)| Some(facts.copy?.to));
        key.into_iter().chain(new_key).for_each(|key| self.reject(key, stamp));
    }

    fn reject(&mut self, key: KeyDigest, stamp: Stamp) {
        match self.keys.len() < KEYS_MAX || self.keys.contains_key(&key) {
            true => drop(self.keys.insert(key, stamp.max(self.stamp_of(key).unwrap_or(stamp)))),
            false => self.any_key = self.any_key.max(Some(stamp)),
        }
        self.has_changed = true;
    }

    fn stamp_of(&self, key: KeyDigest) -> Option<Stamp> {
        self.keys.get(&key).copied()
    }

    /// Fails at the first row of `chunk` that would take a value which may be stale.
    pub(crate) fn check(&self, chunk: &Chunk) -> weir_writer::Result<()> {
        let Some(row) = self.first_stale_row(chunk) else { return Ok(()) };
        let error = error!(
            InvalidInput,
            "the event leaves out a large value, which an earlier event that was rejected may have \
             changed. Load the dead letters in their order, or take a new snapshot"
        );
        Err(error.at_row(row))
    }

    fn first_stale_row(&self, chunk: &Chunk) -> Option<usize> {
        if self.is_empty() {
            return None;
        }
        let (mut any_key, mut changed) = (self.any_key, BTreeMap::new());
        for (record, facts, Moment { stamp, .. }) in chunk.events() {
            let of = |key| changed.get(&key).copied().unwrap_or_else(|| self.stamp_of(key));
            let rejected = of(facts.key).max(facts.copy.and_then(|copy| of(copy.from)));
            let takes_values = facts.is_partial || facts.copy.is_some();
            if takes_values && rejected.max(any_key).is_some_and(|it| it < stamp) {
                return Some(chunk.first_row_of(record));
            }
            if rejected.is_some_and(|it| it <= stamp) {
                changed.insert(facts.key, None);
            }
            any_key = any_key.filter(|it| *it != stamp);
        }
        None
    }

    /// Notes that the events of `chunk` are written.
    pub(crate) fn pass(&mut self, chunk: &Chunk) {
        if self.is_empty() {
            return;
        }
        for (_, EventFacts { key, .. }, Moment { stamp, .. }) in chunk.events() {
            if self.stamp_of(key).is_some_and(|rejected| rejected <= stamp) {
                self.has_changed |= self.keys.remove(&key).is_some();
            }
            self.has_changed |= self.any_key.take_if(|it| *it == stamp).is_some();
        }
    }

    /// Forgets `any_key` if it is from before a snapshot that began at `start`.
    pub(crate) fn forget_before(&mut self, start: Stamp) {
        self.has_changed |= self.any_key.take_if(|it| *it < start).is_some();
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_position_of_format_2_is_read() {
        crate::stored::assert_kept::<super::RejectedKeys>(
            r#"{"v":1,"keys":{"340282366920938463463374607431768211455":"s00000001-0000000000000000002-000000000000003"},"any_key":null}"#,
        );
    }
}
