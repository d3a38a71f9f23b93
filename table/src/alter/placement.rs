//! Gives altered rows and kept deletes their new record keys, partitions and buckets.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, UInt32Array};
use arrow::compute::{cast, filter, filter_record_batch};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;
use weir_storage::{Error, ErrorKind, Result};

use super::columns::Column;
use super::mapping::{RowMapping, at_key};
use crate::keys::parse::key_bytes;
use crate::retype::{convert_or_null, parse_or_null};
use crate::{
    GROUP, KEY, KeyBuilder, Kind, PAYLOAD, Partitioner, Partitions, key_part, partition_value,
    with_column,
};

/// A new file group: its partition, and its bucket if the table has buckets.
pub type Target = (Arc<str>, Option<u32>);

/// Numbers the new file groups that rows are sent to.
#[derive(Debug, Default)]
pub struct Targets {
    all: Vec<Target>,
    numbers: HashMap<Target, u32>,
}

impl Targets {
    /// The group that has this number in a batch.
    pub fn get(&self, number: u32) -> &Target {
        &self.all[number as usize]
    }

    /// The number of a group, which is added if it is new.
    pub fn number(&mut self, target: Target) -> u32 {
        *self.numbers.entry(target).or_insert_with_key(|target| {
            self.all.push(target.clone());
            self.all.len() as u32 - 1
        })
    }
}

/// The builders of whichever of the keys and the partitions change, for one set of columns.
#[derive(Debug)]
struct Builders {
    keys: Option<KeyBuilder>,
    partitions: Option<Partitioner>,
}

/// Places the rows that a [`RowMapping`] makes.
#[derive(Debug)]
pub struct Placement {
    mapping: Arc<RowMapping>,
    of_rows: Builders,
    of_deletes: Builders,
    /// The key and partition columns, which a delete has only as text in its key and its folder.
    delete_columns: Vec<Column>,
}

impl Placement {
    /// The mapping's plan must shuffle rows.
    pub fn new(mapping: &Arc<RowMapping>) -> Result<Self> {
        let (plan, config) = (&mapping.plan, &mapping.plan.after.config);
        let builders = |fields: Vec<Field>| {
            let schema = Schema::new(fields);
            // A row's bucket is only known from its key.
            let needs_keys = plan.builds_keys || config.buckets.is_some();
            Ok::<_, Error>(Builders {
                keys: needs_keys.then(|| config.key_builder(&schema)).transpose()?,
                partitions: plan
                    .builds_partitions
                    .then(|| config.partitioner(&schema))
                    .transpose()?,
            })
        };
        let columns = || mapping.columns.iter().map(|(column, _)| column);
        let is_named =
            |it: &&Column| config.key.iter().chain(&config.partition).any(|name| name == it.name());
        let delete_columns: Vec<_> = columns().filter(is_named).cloned().collect();
        let as_in_delete = |column: &Column| match column.outgrows_files() {
            true => column.field.clone(),
            false => column.field.clone().with_data_type(DataType::Utf8),
        };
        Ok(Self {
            of_rows: builders(columns().map(|column| column.field.clone()).collect())?,
            of_deletes: builders(delete_columns.iter().map(as_in_delete).collect())?,
            mapping: mapping.clone(),
            delete_columns,
        })
    }

    /// Returns the rows and then the deletes of a batch from `partition`, each with its new key and
    /// with the number of its new group among the `targets`.
    pub fn place(
        &self,
        mapped: &RecordBatch,
        partition: &str,
        targets: &mut Targets,
    ) -> Result<Vec<RecordBatch>> {
        let rows = Kind::upserts(mapped)?;
        let columns = &rows.columns()[PAYLOAD..];
        let mut placed = vec![self.build(&self.of_rows, &rows, columns, partition, targets)?];
        if rows.num_rows() < mapped.num_rows() {
            let deletes = Kind::filter(mapped, |kind| kind.is(Kind::DELETE))?;
            let (deletes, columns) = self.restore(&deletes, partition).map_err(Error::internal)?;
            let mut place = |start: usize, rows: usize| {
                let columns: Vec<_> = columns.iter().map(|it| it.slice(start, rows)).collect();
                self.build(
                    &self.of_deletes,
                    &deletes.slice(start, rows),
                    &columns,
                    partition,
                    targets,
                )
            };
            match place(0, deletes.num_rows()) {
                Ok(all) => placed.push(all),
                // No row can come for a key that the altered table refuses, so its delete goes.
                Err(error) if error.kind() == ErrorKind::InvalidInput => {
                    placed.extend((0..deletes.num_rows()).filter_map(|row| place(row, 1).ok()));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(placed)
    }

    fn build(
        &self,
        builders: &Builders,
        batch: &RecordBatch,
        columns: &[ArrayRef],
        partition: &str,
        targets: &mut Targets,
    ) -> Result<RecordBatch> {
        let (rows, named) = (batch.num_rows(), |error| at_key(&error, batch));
        let keys = builders.keys.as_ref().map(|it| it.build(columns, rows));
        let keys = keys.transpose().map_err(named)?;
        let Partitions { paths, of_row } = match &builders.partitions {
            Some(partitioner) => partitioner.split(columns, rows).map_err(named)?,
            None => Partitions { paths: vec![partition.to_owned()], of_row: vec![0; rows] },
        };
        let paths: Vec<Arc<str>> = paths.into_iter().map(Arc::from).collect();
        let count = self.mapping.plan.after.config.buckets;
        let mut buckets = keys.as_ref().zip(count).map(|(keys, count)| keys.buckets(count));
        let number = |path: u32| {
            let bucket = buckets.as_mut().and_then(Iterator::next);
            targets.number((paths[path as usize].clone(), bucket))
        };
        let groups = UInt32Array::from_iter_values(of_row.into_iter().map(number));
        let batch = with_column(batch.clone(), GROUP, groups)?;
        match &keys {
            Some(keys) => with_column(batch, KEY, keys.keys.clone()),
            None => Ok(batch),
        }
    }

    /// Restores the key and partition columns of deletes. It leaves out a delete with a value that
    /// the new type cannot hold, since no row can come for that key.
    fn restore(
        &self,
        deletes: &RecordBatch,
        partition: &str,
    ) -> Result<(RecordBatch, Vec<ArrayRef>), ArrowError> {
        let (old, rows) = (&self.mapping.plan.before.config, deletes.num_rows());
        let (mut columns, mut stays) = (Vec::new(), vec![true; rows]);
        for column in &self.delete_columns {
            let position =
                |names: &[String]| names.iter().position(|it| Some(&**it) == column.old_name());
            let texts: StringArray = if let Some(at) = position(&old.key) {
                let part =
                    |key| key_part(str::from_utf8(key).ok()?, &old.key, at, old.is_key_named);
                deletes.column(KEY).as_binary::<i32>().iter().map(|key| part(key?)).collect()
            } else {
                let value = position(&old.partition)
                    .and_then(|at| partition_value(partition, &old.partition, at, &old.style));
                std::iter::repeat_n(value, rows).collect()
            };
            let Some(source) = column.source.as_ref().filter(|_| column.outgrows_files()) else {
                columns.push(Arc::new(texts) as ArrayRef);
                continue;
            };
            let stored = match source.data_type() {
                // A timestamp is spelt as its stored number.
                time @ DataType::Timestamp(..) => cast(&cast(&texts, &DataType::Int64)?, time)?,
                DataType::Binary => Arc::new(key_bytes(&texts)),
                other => parse_or_null(&texts, other, old.zone)?,
            };
            let conversion = self.mapping.conversion(column);
            let values = convert_or_null(&stored, column.field.data_type(), conversion)?;
            for (row, stays) in stays.iter_mut().enumerate() {
                *stays &= values.is_valid(row) || texts.is_null(row);
            }
            columns.push(values);
        }
        let stays = BooleanArray::from(stays);
        let columns = columns.iter().map(|column| filter(column, &stays));
        Ok((filter_record_batch(deletes, &stays)?, columns.collect::<Result<_, _>>()?))
    }
}
