//! What a user expects of a keyed table. It knows nothing of commits, files or caches.

use std::collections::BTreeMap;

use rand::RngExt;
use rand::rngs::StdRng;

use super::rows::{Change, Row};

/// The fields that decide between two changes of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OrderBy {
    Arrival,
    Version,
    VersionAndText,
}

impl OrderBy {
    /// The value of `ordering.fields`.
    pub(crate) fn fields(self) -> &'static str {
        match self {
            Self::Arrival => "",
            Self::Version => "version",
            Self::VersionAndText => "version,text",
        }
    }

    /// `None` for a change that has no ordering value.
    fn value(self, row: &Row) -> Option<(i64, &str)> {
        match self {
            Self::Arrival => None,
            Self::Version => Some((row.version?, "")),
            Self::VersionAndText => Some((row.version?, &row.text)),
        }
    }
}

pub(crate) struct Model {
    order_by: OrderBy,
    /// Whether a key is unique in the table, and not only in its partition.
    is_global: bool,
    /// Each key's winner, which may be a delete, with its place in the input.
    winners: BTreeMap<(String, i64), (Change, usize)>,
    changes: usize,
}

impl Model {
    pub(crate) fn new(order_by: OrderBy, is_global: bool) -> Self {
        Self { order_by, is_global, winners: BTreeMap::new(), changes: 0 }
    }

    pub(crate) fn apply(&mut self, changes: &[Change]) {
        changes.iter().for_each(|change| self.apply_one(change.clone(), false));
    }

    /// For changes from an input that has no `text` column.
    pub(crate) fn apply_without_text(&mut self, changes: &[Change]) {
        changes.iter().for_each(|change| self.apply_one(change.clone(), true));
    }

    fn apply_one(&mut self, mut change: Change, keeps_text: bool) {
        let part = if self.is_global { String::new() } else { change.row.part.clone() };
        let key = (part, change.row.id);
        let earlier = self.winners.get(&key).map(|(earlier, _)| earlier);
        let values = self
            .order_by
            .value(&change.row)
            .zip(earlier.and_then(|it| self.order_by.value(&it.row)));
        if values.is_none_or(|(later, earlier)| later >= earlier) {
            if keeps_text {
                let row = earlier.filter(|earlier| !earlier.is_delete);
                change.row.text = row.map(|it| it.row.text.clone()).unwrap_or_default();
            }
            self.winners.insert(key, (change, self.changes));
        }
        self.changes += 1;
    }

    /// How many changes it has had.
    pub(crate) fn changes(&self) -> usize {
        self.changes
    }

    pub(crate) fn rows(&self) -> Vec<Row> {
        self.rows_since(0)
    }

    /// The rows that came after this many changes.
    pub(crate) fn rows_since(&self, changes: usize) -> Vec<Row> {
        let live = self.winners.values().filter(|(it, place)| !it.is_delete && *place >= changes);
        let mut rows: Vec<_> = live.map(|(change, _)| change.row.clone()).collect();
        rows.sort();
        rows
    }
}

/// An upsert, or a delete with or without a version, in any of three partitions. Versions lie
/// around `clock`, so that many changes come late and many tie.
pub(crate) fn random_change(random: &mut StdRng, keys: i64, clock: i64) -> Change {
    let (part, id) = (format!("p{}", random.random_range(0..3)), random.random_range(0..keys));
    let draw = random.random_range(0..10);
    let version = (draw > 0).then(|| clock + random.random_range(-3..4));
    let text =
        format!("{}{}", random.random_range(0..1000), if random.random() { "" } else { "é" });
    Change { row: Row { part, id, version, text }, is_delete: draw < 3 }
}
