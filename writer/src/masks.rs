//! The column masks of partial rows. A mask names the columns that an upsert leaves unchanged.
//!
//! A row does not carry its mask. Its [`Kind`] holds the mask's number in a registry, of which each
//! process has its own.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use arrow::array::{Array, BooleanArray, RecordBatch, StringArray, UInt16Array};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weir_storage::{Error, Result, error};
use weir_table::{IfUnfilled, KIND, Kind, with_column};

use crate::config::WriteConfig;

/// Numbers the masks that a process has seen. A mask is a comma-separated list of column names.
#[derive(Debug, Default)]
pub(crate) struct MaskRegistry {
    masks: Mutex<Numbered>,
}

#[derive(Debug, Default)]
struct Numbered {
    by_number: Vec<String>,
    numbers: HashMap<String, usize>,
}

/// The masks that one batch uses, which travel with it to another process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ExportedMasks {
    by_number: BTreeMap<usize, String>,
}

impl MaskRegistry {
    /// Gives each upsert its own mask. One with a null in `unchanged` stays a whole row.
    pub(crate) fn mark_each(
        &self,
        rows: RecordBatch,
        unchanged: &StringArray,
        skipped: Option<&BooleanArray>,
    ) -> Result<RecordBatch> {
        let kinds = Kind::of(&rows).enumerate().map(|(row, kind)| {
            if kind != Kind::UPSERT || unchanged.is_null(row) {
                return Ok(kind.0);
            }
            let is_skipped = skipped.is_some_and(|it| it.is_valid(row) && it.value(row));
            let rule = if is_skipped { IfUnfilled::Skip } else { IfUnfilled::Report };
            Ok(self.kind(unchanged.value(row))?.with_rule(rule).0)
        });
        let kinds = UInt16Array::from(kinds.collect::<Result<Vec<_>>>()?);
        with_column(rows, KIND, kinds)
    }

    /// Adds the `missing` columns to the mask of every upsert.
    pub(crate) fn mark_all(&self, rows: RecordBatch, missing: &str) -> Result<RecordBatch> {
        map_kinds(rows, |kind| match kind.column_mask() {
            _ if kind.is(Kind::DELETE) => Ok(kind),
            None => self.kind(missing),
            Some(number) => {
                let both = format!("{},{missing}", self.masks.lock().by_number[number]);
                Ok(self.kind(&both)?.with_rule(kind.rule()))
            }
        })
    }

    pub(crate) fn export(&self, rows: &RecordBatch) -> ExportedMasks {
        let used: BTreeSet<_> = Kind::of(rows).filter_map(Kind::column_mask).collect();
        let masks = &self.masks.lock().by_number;
        ExportedMasks {
            by_number: used.into_iter().map(|number| (number, masks[number].clone())).collect(),
        }
    }

    /// Renumbers the masks of rows that come from another process.
    pub(crate) fn import(&self, rows: RecordBatch, masks: &ExportedMasks) -> Result<RecordBatch> {
        map_kinds(rows, |kind| {
            match kind.column_mask().map(|number| masks.by_number.get(&number)) {
                None => Ok(kind),
                Some(mask) => {
                    let mask = mask.ok_or_else(|| Error::internal("a row lacks its mask"))?;
                    Ok(self.kind(mask)?.with_rule(kind.rule()))
                }
            }
        })
    }

    /// The kind of a row that sets no column and always wins. Filling it yields the current row of
    /// its key, if there is one.
    pub(crate) fn probe(&self, config: &WriteConfig) -> Result<Kind> {
        let all: Vec<_> = config.schema.arrow().fields().iter().map(|it| &it.name()[..]).collect();
        Ok(Kind(self.kind(&all.join(","))?.with_rule(IfUnfilled::Skip).0 | Kind::FORCED.0))
    }

    /// For each mask in the order of their numbers, whether its rows set each column of the table.
    pub(crate) fn columns_by_mask(&self, config: &WriteConfig) -> Vec<Vec<bool>> {
        let columns_set = |mask: &String| {
            let is_set = |name: &String| !mask.split(',').any(|it| it.eq_ignore_ascii_case(name));
            config.schema.arrow().fields().iter().map(|field| is_set(field.name())).collect()
        };
        self.masks.lock().by_number.iter().map(columns_set).collect()
    }

    fn kind(&self, mask: &str) -> Result<Kind> {
        let Numbered { by_number, numbers } = &mut *self.masks.lock();
        let number = *numbers.entry(mask.to_owned()).or_insert_with(|| {
            by_number.push(mask.to_owned());
            by_number.len() - 1
        });
        Kind::partial(number).ok_or_else(|| {
            error!(
                Unsupported,
                "rows leave over 2,000 different sets of columns unchanged. Run again. If they come \
                 from Debezium, give the source table REPLICA IDENTITY FULL"
            )
        })
    }
}

/// Replaces each row's kind, and calls `map` only once for each distinct kind.
fn map_kinds(rows: RecordBatch, map: impl Fn(Kind) -> Result<Kind>) -> Result<RecordBatch> {
    let mut mapped = BTreeMap::new();
    let kinds = Kind::of(&rows).map(|kind| match mapped.entry(kind.0) {
        Entry::Occupied(known) => Ok(*known.get()),
        Entry::Vacant(new) => Ok(*new.insert(map(kind)?.0)),
    });
    let kinds = UInt16Array::from(kinds.collect::<Result<Vec<_>>>()?);
    with_column(rows, KIND, kinds)
}
