//! The table versions that weir knows, and what their readers can take.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::MarkerType;

/// A table's `hoodie.table.version`, which weir never changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum TableVersion {
    /// That of Hudi 0.14 and 0.15.
    Six,
    /// That of Hudi 1.0.
    Eight,
    /// That of Hudi 1.1 and 1.2.
    #[default]
    Nine,
}

impl TableVersion {
    /// Returns `None` unless weir knows the version with this number.
    pub fn parse(number: &str) -> Option<Self> {
        [Self::Six, Self::Eight, Self::Nine].into_iter().find(|it| it.to_string() == number)
    }

    /// The type of a log's marker. With another, Hudi's rollback throws.
    pub fn log_marker(self) -> MarkerType {
        if self == Self::Six { MarkerType::Append } else { MarkerType::Create }
    }

    /// Whether a table can have more than one ordering field.
    pub fn has_several_ordering_fields(self) -> bool {
        self == Self::Nine
    }

    /// Whether its readers take timestamps without a zone. Hudi 0.15 on Spark throws on one, and 0.14
    /// returns another number.
    pub fn has_local_timestamps(self) -> bool {
        self != Self::Six
    }

    /// Whether its readers compare a logged delete's ordering value with the row's. Hudi 0.x applies a
    /// delete to a base file's row in any case.
    pub fn compares_logged_deletes(self) -> bool {
        self != Self::Six
    }

    /// Whether a table in which the later row wins ignores any ordering field that it has. Hudi 0.x uses
    /// that field among the rows of a batch or of logs, and not between those and a base file's row.
    pub fn has_merge_modes(self) -> bool {
        self != Self::Six
    }

    /// Whether its readers take the numbers in a log as a wider type that their column has got since.
    pub fn widens_logged_numbers(self) -> bool {
        self != Self::Six
    }

    /// Whether its readers can tell from a log's name that it is not committed, and so leave it unopened.
    pub fn skips_uncommitted_logs(self) -> bool {
        self != Self::Six
    }

    /// Whether a logged delete may have a null for its ordering value.
    pub fn has_null_orderings(self) -> bool {
        self != Self::Six
    }

    /// Whether all its writers find the same bucket for a key that has punctuation, and spell a single
    /// key field as `name:value` in a table with several partition fields.
    pub fn parses_keys_alike(self) -> bool {
        self != Self::Six
    }
}

impl fmt::Display for TableVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Six => "6",
            Self::Eight => "8",
            Self::Nine => "9",
        })
    }
}
