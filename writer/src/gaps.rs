//! Upserts that leave some columns as they are stored: those whose input lacks the columns, and
//! Debezium's for large values that have not changed.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::{Array, RecordBatch, StringArray, UInt16Array};
use parking_lot::Mutex;
use weir_storage::{Result, error};
use weir_table::{KIND, Kind, Tally, with_column};

use crate::plan::Plan;

/// Each set of unchanged columns that a sink has met, in the order of their shapes.
#[derive(Debug, Default)]
pub(crate) struct Gaps {
    shapes: Mutex<HashMap<String, usize>>,
    /// Whether some row has named unchanged columns of its own.
    has_unchanged_values: AtomicBool,
}

impl Gaps {
    /// Makes the upserts that have `unchanged` columns partial.
    pub(crate) fn mark(&self, rows: RecordBatch, unchanged: &StringArray) -> Result<RecordBatch> {
        self.has_unchanged_values.store(true, Relaxed);
        let kinds = Kind::of(&rows).enumerate().map(|(row, kind)| {
            let is_partial = kind == Kind::UPSERT && unchanged.is_valid(row);
            if is_partial { self.kind(unchanged.value(row)) } else { Ok(kind) }.map(|kind| kind.0)
        });
        let kinds = UInt16Array::from(kinds.collect::<Result<Vec<_>>>()?);
        with_column(rows, KIND, kinds)
    }

    /// Makes all upserts partial, with the same `missing` columns.
    pub(crate) fn mark_all(&self, rows: RecordBatch, missing: &str) -> Result<RecordBatch> {
        let partial = self.kind(missing)?;
        let kinds =
            Kind::of(&rows).map(|kind| if kind.is(Kind::DELETE) { kind.0 } else { partial.0 });
        let kinds = UInt16Array::from_iter_values(kinds);
        with_column(rows, KIND, kinds)
    }

    /// How many of a merge's unfilled rows have lost a value. None has if the input only lacks
    /// columns, since a new key then simply has no value there.
    pub(crate) fn lost_values(&self, tally: Tally) -> u64 {
        if self.has_unchanged_values.load(Relaxed) { tally.unfilled } else { 0 }
    }

    fn kind(&self, unchanged: &str) -> Result<Kind> {
        let mut shapes = self.shapes.lock();
        let next = shapes.len();
        Kind::partial(*shapes.entry(unchanged.to_owned()).or_insert(next)).ok_or_else(|| {
            error!(
                Unsupported,
                "rows leave over 4,000 different sets of columns unchanged. Run again. If they come \
                 from Debezium, give the source table REPLICA IDENTITY FULL"
            )
        })
    }

    /// For each shape, whether its rows have each column of the plan.
    pub(crate) fn shapes(&self, plan: &Plan) -> Vec<Vec<bool>> {
        let known = self.shapes.lock();
        let mut shapes = vec![Vec::new(); known.len()];
        for (unchanged, shape) in known.iter() {
            let fields = plan.schema.arrow().fields().iter();
            let has = |name: &String| !unchanged.split(',').any(|it| it.eq_ignore_ascii_case(name));
            shapes[*shape] = fields.map(|field| has(field.name())).collect();
        }
        shapes
    }
}
