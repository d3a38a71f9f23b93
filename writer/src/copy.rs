//! Copies current rows to other keys.
//!
//! The write tasks read the rows as they do for partial rows that change partition: they fill rows
//! that leave every column unchanged.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, RecordBatch, UInt16Array, UInt32Array,
    new_null_array,
};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, Field, Schema, UInt32Type};
use futures::{StreamExt, TryStreamExt, stream};
use weir_storage::{Error, Result, fail};
use weir_table::options::Operation;
use weir_table::{
    DELETE_FLAG, GROUP, KEY, KIND, Kind, Layout, PAYLOAD, Reduce, Run, Spills, is_same_column,
    sort_run,
};

use crate::config::WriteConfig;
use crate::intake::Intake;
use crate::router::{GroupKey, Router};
use crate::task::FillRequest;

/// The keys that are looked up in the index at once.
const LOCATED_KEYS: usize = 8192;
/// The approximate memory that a null takes.
const NULL_BYTES: usize = 8;

/// For each key to read from one file group, the positions of its copies in the call.
type Sources = BTreeMap<Vec<u8>, Vec<u32>>;

/// The copies that one call asks for.
pub(crate) struct Copies {
    /// A router of its own, so that a refused call leaves the sink's schema as it is.
    router: Router,
    from: RecordBatch,
    to: RecordBatch,
}

impl Copies {
    /// Fails unless this sink can copy rows, and the batches match.
    pub(crate) fn new(
        config: &Arc<WriteConfig>,
        from: &RecordBatch,
        to: &RecordBatch,
    ) -> Result<Self> {
        let table = &config.table;
        if !table.is_keyed() || config.settings.operation == Some(Operation::Delete) {
            fail!(
                InvalidOptions,
                "rows can only be copied by a sink that upserts into a table with a key"
            );
        }
        if from.num_rows() != to.num_rows() {
            fail!(
                InvalidInput,
                "{} row(s) are to be copied to {} row(s). Give as many of each",
                from.num_rows(),
                to.num_rows()
            );
        }
        // A delete needs the same fields to find its row.
        let mut needed = table.key.clone();
        needed.extend(table.sources_of(&table.key));
        if !table.is_global {
            needed.extend(table.sources_of(&table.partition));
            needed.extend(table.partition.iter().cloned());
        }
        let flags: ArrayRef = Arc::new(BooleanArray::from(vec![true; from.num_rows()]));
        let flags = (Arc::new(Field::new(DELETE_FLAG, DataType::Boolean, true)), flags);
        let from = columns(from)
            .filter(|(field, _)| needed.iter().any(|it| is_same_column(field.name(), it)));
        let kept = Vec::from_iter(
            (0..to.num_columns())
                .filter(|column| to.schema_ref().field(*column).name() != DELETE_FLAG),
        );
        Ok(Self {
            router: Router::new(config.clone())?,
            from: batch(from.chain([flags]))?,
            to: to.project(&kept).map_err(Error::internal)?,
        })
    }

    /// Reads all rows, and returns their copies in order, as batches of input. The inner error says
    /// that the call is refused, which leaves the sink usable.
    pub(crate) async fn read(mut self, intake: &mut Intake) -> Result<Result<Run<'static>>> {
        intake.settle_moves().await?;
        let mut by_group = HashMap::<GroupKey, Sources>::new();
        for start in (0..self.from.num_rows()).step_by(LOCATED_KEYS) {
            let rows = self.from.slice(start, LOCATED_KEYS.min(self.from.num_rows() - start));
            let routed = match self.router.check(&rows) {
                Ok((routed, _)) => routed,
                Err(error) => return Ok(Err(at_position(error, |row| start + row))),
            };
            let keys = routed.rows.column(KEY).as_binary::<i32>().iter().flatten();
            for ((key, group), position) in keys.zip(intake.locate(&routed).await?).zip(start..) {
                let Some(group) = group else { continue };
                let sources = by_group.entry(group).or_default();
                sources.entry(key.to_vec()).or_default().push(position as u32);
            }
        }
        let mut by_group = Vec::from_iter(by_group);
        by_group.sort_by_key(|(_, sources)| sources.values().next().map(|it| it[0]));

        let (context, scratch) = (intake.context(), intake.scratch());
        let (config, probe) = (context.config.clone(), context.masks.probe(&context.config)?);
        let request = |(group, sources): &(GroupKey, Sources)| {
            let keys = BinaryArray::from_iter_values(sources.keys());
            let rows = probes(keys.clone(), probe, &config.layout, scratch.batch_bytes());
            FillRequest { group: group.clone(), keys, rows }
        };
        let found = intake.fill(by_group.iter().map(request).collect());
        let found = found.map_ok(|rows| stream::iter(by_position(rows, &by_group))).try_flatten();
        let sorted = sort_run(found.boxed(), &scratch, &config.layout, Reduce::Nothing);

        // Every copy is checked before the first is written.
        let (mut checked, mut refusal) =
            (Spills::new(&scratch, &config.layout, Reduce::Nothing), None);
        let check = sorted.map(|rows| {
            let rows = rows?;
            if refusal.is_none()
                && let Err(error) = self.router.check(&copies(&rows, &self.to, &config)?)
            {
                refusal = Some(at_position(error, |row| positions(&rows).value(row) as usize));
            }
            Ok(rows)
        });
        checked.push(check.boxed()).await?;
        if let Some(error) = refusal {
            return Ok(Err(error));
        }
        let rows = checked.drain(None).await?;
        Ok(Ok(rows.map(move |rows| copies(&rows?, &self.to, &config)).boxed()))
    }
}

/// Rows of the kind `probe` with these keys, and with nulls in all columns.
fn probes(keys: BinaryArray, probe: Kind, layout: &Layout, batch_bytes: usize) -> Run<'static> {
    let step = (batch_bytes / (NULL_BYTES * layout.schema().flattened_fields().len())).max(1);
    let layout = layout.clone();
    let batches = (0..keys.len()).step_by(step).map(move |start| {
        let rows = step.min(keys.len() - start);
        let own: [ArrayRef; 3] = [
            Arc::new(UInt32Array::from_value(0, rows)),
            Arc::new(keys.slice(start, rows)),
            Arc::new(UInt16Array::from_value(probe.0, rows)),
        ];
        layout.batch(own, layout.payload().iter().map(|it| new_null_array(it.data_type(), rows)))
    });
    stream::iter(batches).boxed()
}

/// Repeats each filled row for each of its copies, and makes the copy's position its sort key. No
/// batch has a row twice, so none is larger than `rows`.
fn by_position<'a>(
    rows: RecordBatch,
    by_group: &'a [(GroupKey, Sources)],
) -> impl Iterator<Item = Result<RecordBatch>> + Send + 'a {
    let groups = rows.column(GROUP).as_primitive::<UInt32Type>().values().iter();
    let pairs = groups.zip(rows.column(KEY).as_binary::<i32>().iter().flatten());
    let positions = pairs.map(|(group, key)| &by_group[*group as usize].1[key][..]);
    let mut waiting: Vec<(u32, &[u32])> = (0..).zip(positions).collect();
    (0..).map_while(move |round| {
        waiting.retain(|(_, positions)| round < positions.len());
        let repeat = || {
            let picked = UInt32Array::from_iter_values(waiting.iter().map(|(row, _)| *row));
            let (schema, mut columns, count) = take_record_batch(&rows, &picked)?.into_parts();
            let keys = waiting.iter().map(|(_, positions)| positions[round].to_be_bytes());
            columns[GROUP] = Arc::new(UInt32Array::from_value(0, count));
            columns[KEY] = Arc::new(BinaryArray::from_iter_values(keys));
            columns[KIND] = Arc::new(UInt16Array::from_value(Kind::UPSERT.0, count));
            RecordBatch::try_new(schema, columns)
        };
        (!waiting.is_empty()).then(|| repeat().map_err(Error::internal))
    })
}

/// The positions that [`by_position`] has given to rows.
fn positions(rows: &RecordBatch) -> UInt32Array {
    let keys = rows.column(KEY).as_binary::<i32>().iter().flatten();
    UInt32Array::from_iter_values(
        keys.flat_map(<[u8]>::first_chunk).map(|it| u32::from_be_bytes(*it)),
    )
}

/// Replaces the columns that `to` has. Derived columns are left out, so that they are derived anew.
fn copies(rows: &RecordBatch, to: &RecordBatch, config: &WriteConfig) -> Result<RecordBatch> {
    let to = take_record_batch(to, &positions(rows)).map_err(Error::internal)?;
    let is_replaced = |name: &str| {
        config.table.is_derived(name)
            || to.schema_ref().fields().iter().any(|it| is_same_column(it.name(), name))
    };
    let kept = columns(rows).skip(PAYLOAD).filter(|(field, _)| !is_replaced(field.name()));
    batch(kept.chain(columns(&to)))
}

fn columns(batch: &RecordBatch) -> impl Iterator<Item = (Arc<Field>, ArrayRef)> {
    batch.schema_ref().fields().iter().cloned().zip(batch.columns().iter().cloned())
}

fn batch(columns: impl Iterator<Item = (Arc<Field>, ArrayRef)>) -> Result<RecordBatch> {
    let (fields, columns): (Vec<_>, _) = columns.unzip();
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).map_err(Error::internal)
}

/// Makes an error name its row by the position in the call.
fn at_position(error: Error, position: impl Fn(usize) -> usize) -> Error {
    match error.row() {
        Some(row) => error.at_row(position(row)),
        None => error,
    }
}
