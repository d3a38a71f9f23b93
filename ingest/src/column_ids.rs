//! Lets a stored record that names columns follow them through renames, by their field ids.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_writer::DryRun;

/// The name of each of a table's columns, by its field id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ColumnIds(BTreeMap<i32, String>);

impl From<BTreeMap<i32, String>> for ColumnIds {
    fn from(names: BTreeMap<i32, String>) -> Self {
        Self(names)
    }
}

impl ColumnIds {
    pub(crate) fn find(&self, is_wanted: impl Fn(&str) -> bool) -> Option<&String> {
        self.0.values().find(|name| is_wanted(name))
    }

    /// Takes the columns that `table` has now, and returns those from before.
    pub(crate) fn update(&mut self, table: &DryRun) -> Self {
        std::mem::replace(self, Self(table.column_ids()))
    }

    /// Returns what the column `name` is called in the `later` columns, or `None` if it was dropped.
    /// A name that was no column's stays as it is.
    pub(crate) fn name_in(&self, later: &Self, name: &str) -> Option<String> {
        match self.0.iter().find(|(_, known)| known.eq_ignore_ascii_case(name)) {
            Some((id, _)) => later.0.get(id).cloned(),
            None => Some(name.to_owned()),
        }
    }
}
