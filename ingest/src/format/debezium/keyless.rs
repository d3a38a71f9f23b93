//! Decides which events apply to a table without a key, in which an insert that comes again would be
//! a second row.

use weir_storage::message;
use weir_writer::Message;

use crate::cdc::delivery::{Arrival, Delivery};
use crate::cdc::header::{EventHeader, EventKind};
use crate::cdc::mirror::POSITION;
use crate::cdc::snapshots::Membership;
use crate::cdc::source_table::SourceTable;
use crate::config::debezium::OnRepeat;
use crate::setting;
use crate::target::Rules;

/// Returns whether an event applies, or else has provably been applied before. `is_spread` means
/// that the input is a topic of several partitions.
pub(super) fn applies(
    header: &EventHeader,
    arrival: &Arrival,
    is_spread: bool,
    source: &SourceTable,
    rules: &Rules,
) -> Result<bool, Message> {
    match header.kind {
        EventKind::Update | EventKind::Delete => return Err(needs_key(rules)),
        EventKind::Read { is_incremental: true } => {
            return Err(message!(
                "the rows of an incremental snapshot replace stored rows by their key, which this \
                 table lacks. Write to a new table with a ",
                setting::KEY,
                "."
            ));
        }
        // One that comes again is known by its position.
        EventKind::Truncate => return Ok(true),
        _ => {}
    }
    match (delivery(header, arrival, is_spread, source), rules.debezium.on_repeat) {
        (Delivery::First, _) => Ok(true),
        (Delivery::Repeated, _) | (_, Some(OnRepeat::Skip)) => Ok(false),
        (_, Some(OnRepeat::Keep)) => Ok(true),
        (_, None) => Err(message!(
            "the table may already have this event, and has no key to tell. If the connector has \
             restarted, or these events have been loaded before, pass ",
            setting::ON_REPEAT,
            " skip. If they are new, pass ",
            setting::ON_REPEAT,
            " keep. To be sure of the rows, then take a new snapshot and pass ",
            setting::ON_SNAPSHOT,
            " replace."
        )),
    }
}

/// Fails if a later snapshot has been interrupted, and so has doubled the rows that it did send.
pub(super) fn check_interruption(source: &SourceTable, rules: &Rules) -> Result<(), Message> {
    if !source.snapshots.is_later_interrupted() || rules.debezium.on_repeat.is_some() {
        return Ok(());
    }
    Err(message!(
        "the source has not finished its snapshot, so the table has that snapshot's rows twice. To \
         mend that, ",
        new_snapshot()
    ))
}

pub(crate) fn new_snapshot() -> Message {
    message!(
        "take a new snapshot, and pass ",
        setting::ON_REPEAT,
        " skip and ",
        setting::ON_SNAPSHOT,
        " replace."
    )
}

pub(crate) fn needs_key(rules: &Rules) -> Message {
    message!(
        "this event changes a row, and a table without a key takes only inserts. Give the table the \
         source's primary key, or other columns that are unique and never change:",
        setting::alter_command(&rules.location, &key_changes("COLUMNS", rules))
    )
}

/// Returns the alteration that gives the table this key.
pub(super) fn key_changes(key: &str, rules: &Rules) -> Vec<(&'static str, String)> {
    let needs_order = rules.key.is_empty() && rules.mirror.stores_stamps;
    let order = needs_order.then(|| ("order-by", POSITION.to_owned()));
    [("key", key.to_owned())].into_iter().chain(order).collect()
}

fn delivery(
    header: &EventHeader,
    arrival: &Arrival,
    is_spread: bool,
    source: &SourceTable,
) -> Delivery {
    let is_late = arrival.overtaken_by.is_some()
        || matches!(header.kind, EventKind::Snapshot { is_first, .. }
            if source.snapshots.membership(&arrival.moment, is_first) == Membership::Past);
    if arrival.is_reread || is_late && !is_spread {
        return Delivery::Doubtful;
    }
    if is_late {
        // Its partition was delayed.
        return Delivery::First;
    }
    let snapshot = source.snapshots.latest().filter(|it| it.is_later);
    match arrival.delivery {
        Delivery::First if snapshot.is_some_and(|it| it.may_include(&header.source)) => {
            Delivery::Doubtful
        }
        // A connector that crashes may have sent an event to one partition, and not yet an earlier
        // one to another.
        Delivery::Repeated if is_spread => Delivery::Doubtful,
        delivery => delivery,
    }
}
