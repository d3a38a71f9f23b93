//! What an event says besides its rows, which is enough to put it in order.

use serde::{Deserialize, Serialize};

use crate::cdc::log_position::SourceMark;
use crate::cdc::order::{Emitted, Stamp};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct EventHeader {
    pub(crate) emitted: Emitted,
    pub(crate) kind: EventKind,
    pub(crate) source: SourceMark,
    /// A hash of the event's schema, if it has one.
    pub(crate) schema: Option<u64>,
    /// A hash of the operation and the new row.
    pub(crate) content: u64,
    /// Whether the event is an update that seems to leave out a large value.
    pub(crate) is_partial: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum EventKind {
    /// A tombstone, a malformed record, or a message that changes no row.
    #[default]
    Other,
    Insert,
    Update,
    Delete,
    Truncate,
    /// A row of a snapshot that reads the table in one go, and marks its first and its last row.
    Snapshot {
        is_first: bool,
        is_last: bool,
    },
    /// A row of a snapshot whose extent is unknown.
    Read {
        is_incremental: bool,
    },
}

impl EventKind {
    /// Returns whether the event comes from the database's log.
    pub(crate) fn is_streamed(self) -> bool {
        matches!(self, Self::Insert | Self::Update | Self::Delete | Self::Truncate)
    }
}

/// An event's place both in the stream and in the database's log. The default precedes every event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Moment {
    pub(crate) stamp: Stamp,
    pub(crate) source: SourceMark,
}

impl Moment {
    /// Returns whether this event was emitted before `other`. If the connector's clock has stepped
    /// back between them, the log corrects that.
    pub(crate) fn was_emitted_before(&self, other: &Self) -> bool {
        self.stamp < other.stamp && !self.source.follows(&other.source)
    }

    /// Returns whether this change happened before `other`, even if it was emitted again later.
    pub(crate) fn happened_before(&self, other: &Self) -> bool {
        self.was_emitted_before(other) || self.source.precedes(&other.source)
    }
}

/// What the parser must know about an event that it cannot see in the event alone.
#[derive(Clone, Debug, Default)]
pub(crate) struct EventContext {
    pub(crate) moment: Moment,
    /// Whether this is an update that the source has made before a change that the table has. If the
    /// table lacks its row, that was deleted since.
    pub(crate) is_outdated: bool,
    /// Whether the row replaces the stored one whatever their ordering values, as a later snapshot's
    /// does.
    pub(crate) replaces: bool,
    /// This is set on the first of the two events that change a row's key.
    pub(crate) other_half: Option<OtherHalf>,
}

/// A change of a row's key comes as a delete and an insert. This tells one of them the other's key.
#[derive(Clone, Debug)]
pub(crate) enum OtherHalf {
    /// The other key, as a message's header has it.
    Key(Vec<u8>),
    /// The whole insert, which follows the delete in the input.
    Insert(Vec<u8>),
}
