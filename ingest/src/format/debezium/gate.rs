//! Tells which of a topic's messages must wait for the other partitions.
//!
//! Stamps order the events of one key, so partitions can mostly be read at their own speeds. But a
//! change of the schema or the key, and the start or the end of a snapshot, concern all partitions.
//! So does a row that changes its key, which moves from one partition to another.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::cdc::header::EventKind;
use crate::cdc::order::Nanos;
use crate::format::debezium::skim::Skimmer;
use crate::format::debezium::stamper::or_sent;
use crate::record::unpacked::{Unpacked, framed};
use crate::syntax::message_key::KeyFields;
use crate::unpacker::Unpacker;

pub(crate) struct Gate {
    unpacker: Arc<Unpacker>,
    skimmer: Skimmer,
    key: KeyFields,
}

/// What decides when an event has its turn.
#[derive(Clone, Copy)]
pub(crate) struct Turn {
    pub(crate) emitted: Option<Nanos>,
    /// A hash of the schema, the key's fields, and whether the event is part of a snapshot. An event
    /// waits if its shape differs from the previous event's.
    pub(crate) shape: u64,
    /// Whether the event waits in any case.
    pub(crate) is_step: bool,
}

impl Gate {
    pub(crate) fn new(unpacker: Arc<Unpacker>) -> Self {
        Self { unpacker, skimmer: Skimmer::default(), key: KeyFields::default() }
    }

    /// Returns a message's turn, or `None` if it is no event. `is_half` means that it is one half of
    /// a key change.
    pub(crate) fn turn(
        &mut self,
        (key, value): (Option<&[u8]>, Option<&[u8]>),
        sent_millis: Option<i64>,
        is_half: bool,
    ) -> Option<Turn> {
        // Any error comes again when the message's batch is unpacked.
        let unpacked = framed(value?).and(value).and_then(|it| self.unpacker.value(it, true).ok());
        let header = self.skimmer.header(if let Some(Unpacked::Text(json)) = &unpacked {
            json
        } else {
            value?
        });
        let (is_snapshot, is_step) = match header.kind {
            EventKind::Other => return None,
            EventKind::Snapshot { is_first, is_last } => (true, is_first || is_last),
            kind => (false, is_half || kind == EventKind::Truncate),
        };
        let unpacked = key
            .filter(|it| framed(it).is_some())
            .and_then(|it| self.unpacker.message_key(it, true).ok()?);
        self.key.read(unpacked.as_deref().or(key));
        let names = self.key.names().unwrap_or_default().iter();
        let seed = header.schema.unwrap_or_default() ^ u64::from(is_snapshot);
        let shape = names.fold(seed, |seed, name| xxh3_64_with_seed(name.as_bytes(), seed));
        Some(Turn { emitted: or_sent(header.emitted, sent_millis).time(), shape, is_step })
    }
}
