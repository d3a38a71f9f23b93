//! Finds the column that a name in the input stands for.

use std::collections::HashMap;

use arrow::datatypes::FieldRef;
use weir_storage::message;
use weir_writer::Message;
use weir_writer::column_name;

use crate::setting;

pub(crate) use weir_storage::quoted;
pub(crate) use weir_table::is_meta;

/// The column that marks a row as a delete. It is never part of an inferred schema.
pub(crate) const IS_DELETED: &str = weir_writer::DELETE_FLAG;

/// The column that marks a flattened change event as a delete.
pub(crate) const DELETED: &str = "__deleted";

/// The prefix of the fields that flattening adds, such as `__source_ts_ms`.
pub(crate) const ADDED_PREFIX: &str = "__";

/// Returns whether an inferred schema leaves this column out.
pub(crate) fn is_reserved(name: &str) -> bool {
    is_meta(name) || name.eq_ignore_ascii_case(IS_DELETED)
}

/// The names of the columns of a record, or of the fields of a struct.
#[derive(Clone, Default)]
pub(crate) struct Names {
    stored: Vec<String>,
    /// Stored names, and every other spelling seen so far, so that each is resolved only once.
    by_spelling: HashMap<String, usize>,
    /// The value is `None` if several columns differ only in letter case.
    by_lower_case: HashMap<String, Option<usize>>,
}

impl Names {
    pub(crate) fn of(fields: &[FieldRef]) -> Self {
        let mut names = Self::default();
        for field in fields {
            names.push(field.name());
        }
        names
    }

    /// Adds a column, and returns its index.
    pub(crate) fn push(&mut self, given: &str) -> usize {
        let index = self.stored.len();
        let stored = column_name(given).into_owned();
        self.by_lower_case
            .entry(stored.to_ascii_lowercase())
            .and_modify(|only| *only = None)
            .or_insert(Some(index));
        self.by_spelling.insert(stored.clone(), index);
        self.stored.push(stored);
        index
    }

    /// Returns the index of the column for `given`. Names mostly come in order, so a correct
    /// `guess` saves a hash look-up.
    pub(crate) fn find(&mut self, given: &str, guess: usize) -> Option<usize> {
        if self.stored.get(guess).is_some_and(|name| name == given) {
            return Some(guess);
        }
        if let Some(&index) = self.by_spelling.get(given) {
            return Some(index);
        }
        let stored = column_name(given);
        let index = match self.by_spelling.get(&*stored) {
            Some(&index) => index,
            None => (*self.by_lower_case.get(&stored.to_ascii_lowercase())?)?,
        };
        self.by_spelling.insert(given.to_owned(), index);
        Some(index)
    }

    pub(crate) fn stored(&self, index: usize) -> &str {
        &self.stored[index]
    }

    /// Returns the column whose name is most similar to `given`, if any is similar enough.
    pub(crate) fn nearest(&self, given: &str) -> Option<usize> {
        let wanted = column_name(given).to_ascii_lowercase();
        let likeness = |name: &String| strsim::jaro(&wanted, &name.to_ascii_lowercase());
        let known = self.stored.iter().filter(|_| wanted.len() <= 100).map(likeness).enumerate();
        known.filter(|it| it.1 > 0.8).max_by(|a, b| a.1.total_cmp(&b.1)).map(|(index, _)| index)
    }

    /// Returns the message that the table has no column for `given`, with the remedy.
    pub(crate) fn unknown(&self, given: &str) -> Message {
        let suggestion =
            self.nearest(given).map(|it| format!(" (the nearest is `{}`)", self.stored[it]));
        message!(
            format!(
                "the table has no column {}{}. Rename it or remove it from the input, or add \
                 it with ",
                quoted(given),
                suggestion.unwrap_or_default()
            ),
            setting::SCHEMA,
            " and write.schema.evolution.enabled=true."
        )
    }
}

/// Fails if two names map to the same column.
pub(crate) fn check_distinct<'a>(given: impl IntoIterator<Item = &'a str>) -> Result<(), String> {
    let mut seen = HashMap::new();
    for name in given {
        if let Some(first) = seen.insert(column_name(name).to_ascii_lowercase(), name) {
            return Err(collision(first, name));
        }
    }
    Ok(())
}

pub(crate) fn collision(first: &str, second: &str) -> String {
    let (a, b) = (quoted(first), quoted(second));
    if first == second {
        format!("the name {a} is there twice. Rename or remove one of the two.")
    } else if first.eq_ignore_ascii_case(second) {
        format!("the names {a} and {b} differ only in letter case. Rename one of them.")
    } else {
        let stored = quoted(&column_name(first));
        format!("the names {a} and {b} would both be stored as {stored}. Rename one of them.")
    }
}

/// Adds the field `given` of the struct at `parent` to `renamed`, if its stored name differs.
pub(crate) fn note_renaming(parent: &str, given: &str, renamed: &mut Vec<(String, String)>) {
    let stored = column_name(given);
    if stored != given {
        let pair = (path(parent, given), path(parent, &stored));
        if !renamed.contains(&pair) {
            renamed.push(pair);
        }
    }
}

pub(crate) fn path(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") }
}
