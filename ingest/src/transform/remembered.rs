//! The transforms that a table remembers, so that a run which does not name them makes them too.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use arrow::datatypes::{DataType, FieldRef, Fields};
use serde::{Deserialize, Serialize};
use weir_storage::message;
use weir_writer::{Message, Positions, Term, column_name};

use super::editor::{Editor, Node, caseless};
use super::epochs::Epochs;
use crate::column_ids::ColumnIds;
use crate::config::columns::ColumnConfig;
use crate::config::kafka::KafkaColumn;
use crate::error::bail_usage;
use crate::names::{Names, quoted};
use crate::{setting, stored};

pub(crate) const STORED: &str = weir_table::TRANSFORMS_POSITION;
const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Transforms {
    v: u32,
    drop: BTreeSet<String>,
    rename: BTreeMap<String, String>,
    pub(crate) hash: BTreeSet<String>,
    /// The start of the hash of a fixed text, by which another key is noticed.
    key_check: Option<String>,
    pub(crate) epochs: Epochs,
    /// The columns that hold a hidden field, by which a rename of one is noticed.
    ids: ColumnIds,
    /// The names that each such column has had since the first, which is in the input's spelling.
    later_names: BTreeMap<String, BTreeSet<String>>,
    /// The paths that have yet to be checked against records. They are stored, because a run may
    /// commit its transforms before it has any records, and the next run must then check them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) unchecked: BTreeSet<String>,
    #[serde(skip)]
    key: Secret,
}

#[derive(Clone, Default, PartialEq)]
struct Secret(Vec<u8>);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

fn folded(path: &str) -> String {
    path.trim().to_lowercase()
}

/// Splits a path into its column and the rest, which is empty or starts with a dot.
fn split_first(path: &str) -> (&str, &str) {
    path.split_at(path.find('.').unwrap_or(path.len()))
}

impl Transforms {
    /// Returns those of the `stored` positions, without the key for hashes.
    pub(crate) fn of_table(stored: &Positions) -> Result<Self> {
        Ok(Self { v: VERSION, ..stored::get(stored, STORED, VERSION)?.unwrap_or_default() })
    }

    /// Whether the table's column or field at `path` holds hashes.
    pub(crate) fn hashes(&self, path: &str) -> bool {
        let parts = |path: &str| {
            Vec::from_iter(path.split('.').map(|it| caseless(it).to_ascii_lowercase()))
        };
        let mut hashed = self.hash.iter().flat_map(|it| self.spellings(it));
        hashed.any(|it| {
            parts(path).starts_with(&parts(&it))
                || parts(path) == [caseless(&it).to_ascii_lowercase()]
        })
    }

    /// Returns those of the `stored` positions, together with the ones that this run is `given`.
    pub(crate) fn new(stored: &Positions, given: &ColumnConfig) -> Result<Self> {
        let mut all = Self::of_table(stored)?;
        all.drop.extend(given.drop_columns.iter().map(|it| folded(it)));
        all.hash.extend(given.hash_columns.iter().map(|it| folded(it)));
        for (path, name) in &given.rename_columns {
            let name = name.trim();
            // A nested field's new name may be given with its path.
            let parent = path
                .trim()
                .rsplit_once('.')
                .map_or(String::new(), |(parent, _)| format!("{parent}."));
            let name = name.strip_prefix(&parent).unwrap_or(name);
            if column_name(name) != name
                || all.rename.insert(folded(path), name.to_owned()).is_some_and(|it| it != name)
            {
                bail_usage!(
                    setting::RENAME_COLUMNS,
                    format!(
                        ": {} needs one new name, of letters, digits and `_`, for the table's whole life",
                        quoted(path)
                    )
                );
            }
        }
        all.check()?;
        let renamed = given.rename_columns.iter().map(|(path, _)| path);
        let named = given.drop_columns.iter().chain(&given.hash_columns).chain(renamed);
        let named: BTreeSet<_> = named.map(|it| folded(it)).collect();
        // A run that names other columns has corrected the earlier names.
        all.unchecked.retain(|path| named.is_empty() || named.contains(path));
        all.unchecked.extend(all.new_since(stored)?.into_iter().map(|(_, path)| path));
        if given.allow_absent_columns {
            all.unchecked.clear();
        }
        if !all.hash.is_empty() {
            let Some(key) = given.hash_key.clone().filter(|key| !key.is_empty()) else {
                let columns = quoted(&Vec::from_iter(all.hash.clone()).join(","));
                bail_usage!(
                    "the table hashes {columns}. Set ",
                    setting::HASH_KEY,
                    " to the secret key for that"
                );
            };
            let check = Editor::new(Node::default(), &key, true).hash("weir")[..8].to_owned();
            if *all.key_check.get_or_insert(check.clone()) != check {
                bail_usage!(
                    setting::HASH_KEY,
                    " is not the key with which the table's columns are hashed. Set it to that one"
                );
            }
            all.key = Secret(key);
        }
        Ok(all)
    }

    fn paths(&self) -> impl Iterator<Item = (Term, &String)> {
        let drops = self.drop.iter().map(|it| (setting::DROP_COLUMNS, it));
        let hashes = self.hash.iter().map(|it| (setting::HASH_COLUMNS, it));
        drops.chain(hashes).chain(self.rename.keys().map(|it| (setting::RENAME_COLUMNS, it)))
    }

    fn check(&self) -> Result<()> {
        for (flag, path) in self.paths() {
            if path.split('.').any(str::is_empty) {
                bail_usage!(
                    flag,
                    " takes the names of columns, with dots before those of nested fields"
                );
            }
        }
        // A dead letter has the new names, and is edited again when it is loaded.
        for (path, name) in &self.rename {
            let renamed = path
                .rsplit_once('.')
                .map_or(folded(name), |(parent, _)| format!("{parent}.{}", folded(name)));
            let is_within = |other: &str| {
                other
                    .strip_prefix(&renamed)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            };
            if let Some((flag, _)) =
                self.paths().find(|(_, other)| renamed != *path && is_within(other))
            {
                let (name, path) = (quoted(name), quoted(path));
                bail_usage!(
                    "{name} is the new name of {path}, so ",
                    flag,
                    " cannot name it. Name each column as the input has it"
                );
            }
        }
        Ok(())
    }

    /// Notes the table's present `columns`. A source that renames a column too would otherwise have its
    /// values stored as they come.
    pub(crate) fn follow_renames(&mut self, mut columns: BTreeMap<i32, String>) {
        let (now, mut names) = (ColumnIds::from(columns.clone()), Vec::new());
        for path in self.drop.iter().chain(&self.hash) {
            let first = split_first(path).0;
            let mut known: Vec<_> =
                self.spellings(first).iter().map(|it| caseless(it).into_owned()).collect();
            let stored =
                |name: &String| self.ids.find(|it| caseless(it).eq_ignore_ascii_case(name));
            let new: Vec<_> = (known.iter().filter_map(stored))
                .filter_map(|old| self.ids.names_in(&now)(old).filter(|new| new != old))
                .map(|it| folded(&it))
                .collect();
            known.extend(new.iter().map(|it| caseless(it).into_owned()));
            names.extend(known);
            if !new.is_empty() {
                self.later_names.entry(first.to_owned()).or_default().extend(new);
            }
        }
        columns.retain(|_, name| names.iter().any(|it| it.eq_ignore_ascii_case(&caseless(name))));
        self.ids = columns.into();
    }

    /// Returns the paths under which an input may have the field at `path`: its own, and those with the
    /// names that the table has given it.
    fn spellings(&self, path: &str) -> Vec<String> {
        let ends = path.match_indices('.').map(|(end, _)| end).chain([path.len()]);
        let renamed = ends.zip(path.split('.')).map(|(end, name)| {
            self.rename.get(&path[..end]).map_or(name.to_owned(), |new| folded(new))
        });
        let mut all = vec![path.to_owned(), renamed.collect::<Vec<_>>().join(".")];
        for name in self.later_names.get(split_first(path).0).into_iter().flatten() {
            all.extend([0, 1].map(|it| format!("{name}{}", split_first(&all[it]).1)));
        }
        all
    }

    /// Returns the name of the table's column for a part of a message.
    pub(crate) fn name_of(&self, part: KafkaColumn) -> &str {
        self.rename.get(part.name()).map_or(part.name(), String::as_str)
    }

    /// Returns the position to store, unless the `stored` ones have it or there is nothing to remember.
    pub(crate) fn position(&self, stored: &Positions) -> Option<(String, String)> {
        let entry = stored::entry(STORED, self);
        let is_needed = self.paths().next().is_some() || !self.epochs.is_empty();
        (is_needed && stored.get(STORED) != Some(&entry.1)).then_some(entry)
    }

    /// Returns `None` if records stay as they are. The values of the `hashed` columns are hashes already.
    pub(crate) fn editor(&self, hashed: &BTreeSet<String>) -> Option<Editor> {
        let mut root = Node::default();
        for path in self.drop.iter().flat_map(|it| self.spellings(it)) {
            root.change(&path, &|it| it.is_dropped = true);
        }
        for path in self.hash.difference(hashed).flat_map(|it| self.spellings(it)) {
            root.change(&path, &|it| it.is_hashed = true);
        }
        self.rename
            .iter()
            .for_each(|(path, name)| root.change(path, &|it| it.new_name = Some(name.clone())));
        let hides = !self.drop.is_empty() || !self.hash.is_empty();
        self.paths().next().map(|_| Editor::new(root, &self.key.0, hides))
    }

    /// Fails if a transform that the table does not have yet is for one of its `columns`. Its old rows
    /// would keep their values.
    pub(crate) fn check_new(
        &self,
        stored: &Positions,
        columns: &Fields,
        location: &str,
    ) -> Result<()> {
        for (flag, path) in self.new_since(stored)? {
            let path = &path;
            let names = match flag == setting::RENAME_COLUMNS {
                true => vec![path.clone()],
                false => self.spellings(path),
            };
            // A dot may be part of a column's own name, as in a CSV header.
            let find_either = |name: &String| {
                find(columns, name).or_else(|_| find(columns, &column_name(name))).ok()
            };
            let Some(found) = names.iter().find_map(find_either) else { continue };
            let change = match self.rename.get(path).filter(|_| flag == setting::RENAME_COLUMNS) {
                Some(name) if *name == found => continue,
                Some(name) => ("rename", format!("{found}={name}")),
                None => ("drop", found.clone()),
            };
            let remedy = match path.contains('.') {
                true => Message::from(" Write to a new table"),
                false => message!(
                    " Write to a new table, or first run:",
                    setting::alter_command(location, &[change])
                ),
            };
            bail_usage!(
                format!("the table already has {} as it came, which ", quoted(path)),
                flag,
                " would not change.",
                remedy
            );
        }
        Ok(())
    }

    /// Returns the transforms that a table with the `stored` positions does not have yet.
    fn new_since(&self, stored: &Positions) -> Result<Vec<(Term, String)>> {
        let known = Self::of_table(stored)?;
        let new = self.paths().filter(|new| !known.paths().any(|it| it == *new));
        Ok(new.map(|(flag, path)| (flag, path.clone())).collect())
    }

    /// Fails if no record has had the column of a new transform so far, since its name may be wrong.
    /// Returns whether there were any to check, which changes the [position](Self::position).
    pub(crate) fn check_seen(&mut self, editor: &Editor, columns: &Fields) -> Result<bool> {
        let is_missing = |path: &String| {
            self.unchecked.contains(path)
                && !editor.root.has_seen(path)
                && !path.starts_with("_kafka_")
        };
        let Some((flag, path)) = self.paths().find(|(_, path)| is_missing(path)) else {
            return Ok(!std::mem::take(&mut self.unchecked).is_empty());
        };
        let remedy = match find(columns, path).unwrap_or_else(|similar| similar) {
            similar if similar.is_empty() => "Name the column as the input has it.".to_owned(),
            similar => format!("Did you mean {}?", quoted(&similar)),
        };
        bail_usage!(
            flag,
            format!(" names {}, which the first records do not have. {remedy}", quoted(path)),
            " If only later records have it, pass ",
            setting::ALLOW_ABSENT_COLUMNS
        )
    }
}

/// Returns the stored name of the field at `path`, or else that of a similar one, which may be empty.
fn find(columns: &Fields, path: &str) -> Result<String, String> {
    let (names, (first, rest)) = (Names::of(columns), path.split_once('.').unwrap_or((path, "")));
    let is_it = |column: &&FieldRef| caseless(column.name()).eq_ignore_ascii_case(&caseless(first));
    match columns.iter().find(is_it) {
        Some(column) if rest.is_empty() => Ok(column.name().clone()),
        Some(column) => {
            let mut inner = column.data_type();
            while let DataType::List(element) = inner {
                inner = element.data_type();
            }
            if let DataType::Struct(fields) = inner {
                find(fields, rest)
            } else {
                Err(String::new())
            }
        }
        None => {
            Err(names.nearest(first).map_or(String::new(), |index| columns[index].name().clone()))
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_position_of_format_2_is_read() {
        crate::stored::assert_kept::<super::Transforms>(
            r#"{"v":1,"drop":["ssn"],"rename":{"zip":"postcode"},"hash":["email"],"key_check":"0123abcd","epochs":{"at":"timestamp-millis"},"ids":{"7":"mail"},"later_names":{"email":["mail"]},"unchecked":["ssn"]}"#,
        );
    }
}
