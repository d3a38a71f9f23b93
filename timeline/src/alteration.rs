//! What a commit that alters the table records, and how `hoodie.properties` follows it.
//!
//! The properties cannot change atomically with a commit. So the commit holds their new values, and
//! the file names the last alteration that it reflects. Whoever reads both brings the properties in
//! line with the commits that it sees, and the next process that writes stores them.
//!
//! The same step retires the folders that a new partition column does not fit. Spark parses the
//! name of every folder that has a partition file, even of one without live files, and throws.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_storage::Result;

use crate::{InstantTime, Properties, from_versioned, to_versioned};

/// The property with the instant of the last alteration that the properties reflect.
const LAST_KEY: &str = "weir.altered";
/// With an alteration's instant appended, the property with the values that it has replaced.
const BEFORE_PREFIX: &str = "weir.before.";

/// The write token of an alteration's files, by which its rollback knows them.
pub const ALTERATION_TOKEN: &str = "0-93471-0";

/// Values of properties. An empty value stands for an absent property.
type Values = BTreeMap<String, String>;

/// What an alteration means for a reader that follows the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RowEffect {
    /// The rows are the same as before.
    Kept,
    /// Rows were removed or have new values.
    Changed,
    /// The columns or the key have changed, so that earlier files no longer fit the table.
    Reshaped,
}

/// The part of a commit's note that marks it as an alteration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alteration {
    pub(crate) rows: RowEffect,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    properties: Values,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    retired_folders: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Replaced {
    properties: Values,
}

impl Alteration {
    /// The alteration at `instant`, which changes the properties from `before` to `after`.
    pub fn new(
        instant: InstantTime,
        rows: RowEffect,
        before: &Properties,
        after: &Properties,
    ) -> Self {
        let differing = |of: &Properties| -> Values {
            let keys = before.keys().chain(after.keys());
            keys.filter(|key| before.get(key) != after.get(key))
                .map(|key| (key.to_owned(), of.get(key).unwrap_or_default().to_owned()))
                .collect()
        };
        let (mut replaced, mut properties) = (differing(before), differing(after));
        // Only a table without commits uses this, so its earlier values are not kept.
        replaced.remove(Properties::CREATE_SCHEMA);
        if !replaced.is_empty() {
            let replaced = to_versioned(&Replaced { properties: replaced });
            properties.insert(format!("{BEFORE_PREFIX}{instant}"), replaced);
        }
        if !properties.is_empty() {
            properties.insert(LAST_KEY.to_owned(), instant.to_string());
        }
        Self { rows, properties, retired_folders: Vec::new() }
    }

    /// This alteration, after which these folders are no longer partitions. It must change a
    /// property.
    #[must_use]
    pub fn retiring(self, retired_folders: Vec<String>) -> Self {
        Self { retired_folders, ..self }
    }
}

/// The sum of a table's alterations.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Alterations {
    /// When the last one completed.
    pub(crate) last: Option<InstantTime>,
    /// When the last one that reshaped the rows completed.
    pub(crate) last_reshaping: Option<InstantTime>,
    /// The folders that the last one has retired.
    pub(crate) retired_folders: Vec<String>,
    properties: Values,
}

impl Alterations {
    pub(crate) fn add(&mut self, alteration: &Alteration, completed: InstantTime) {
        self.last = Some(completed);
        if alteration.rows == RowEffect::Reshaped {
            self.last_reshaping = Some(completed);
        }
        self.retired_folders.clone_from(&alteration.retired_folders);
        self.properties.extend(alteration.properties.clone());
    }

    /// Returns the `stored` properties as they are after exactly these alterations.
    pub(crate) fn align(&self, mut stored: Properties) -> Result<Properties> {
        let last = self.properties.get(LAST_KEY).map(String::as_str);
        match stored.get(LAST_KEY).cmp(&last) {
            Ordering::Equal => {}
            Ordering::Less => set_all(&mut stored, &self.properties),
            Ordering::Greater => {
                let is_later = |key: &&str| key.strip_prefix(BEFORE_PREFIX) > last;
                let later: Vec<_> = stored.keys().filter(is_later).map(str::to_owned).collect();
                for key in later.iter().rev() {
                    let json = stored.get(key).unwrap_or_default().as_bytes();
                    let Replaced { properties } = from_versioned("hoodie.properties", json)?;
                    set_all(&mut stored, &properties);
                    stored.remove(key);
                }
                set(&mut stored, LAST_KEY, last.unwrap_or_default());
            }
        }
        Ok(stored)
    }
}

fn set_all(properties: &mut Properties, values: &Values) {
    values.iter().for_each(|(key, value)| set(properties, key, value));
}

fn set(properties: &mut Properties, key: &str, value: &str) {
    if value.is_empty() { properties.remove(key) } else { properties.set(key, value) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn properties_of_any_age_are_aligned_with_any_number_of_alterations() {
        let (mut stages, mut sums) =
            (vec![Properties::new_table("t", None, Default::default())], Vec::new());
        let mut made = Vec::new();
        for (second, key) in [(1, "a"), (2, "b"), (3, "")] {
            let instant: InstantTime = format!("2031030405060{second}000").parse().unwrap();
            let before = stages.last().unwrap().clone();
            let mut after = before.clone();
            set(&mut after, "key", key);
            let alteration = Alteration::new(instant, RowEffect::Reshaped, &before, &after);
            set_all(&mut after, &alteration.properties);
            stages.push(after);
            made.push((alteration, instant));
        }
        for count in 0..=made.len() {
            let mut sum = Alterations::default();
            made[..count].iter().for_each(|(alteration, time)| sum.add(alteration, *time));
            sums.push(sum);
        }

        for (sum, expected) in sums.iter().zip(&stages) {
            for stored in &stages {
                assert_eq!(&sum.align(stored.clone()).unwrap(), expected);
            }
        }
    }
}
