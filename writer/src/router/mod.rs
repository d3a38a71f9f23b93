//! Validates rows, gives them keys and file groups, and splits them by write task.

mod combine;
mod kinds;
mod routed;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch, UInt16Array, UInt32Array};
use arrow::row::{RowConverter, SortField};
use weir_storage::{Error, Result, error};
use weir_table::{
    Deriver, GROUP, KeyBuilder, Origin, PAYLOAD, Partitioner, Partitions, batch_bytes,
    conform_columns, with_column,
};

use self::combine::Combiner;
use crate::plan::Plan;

pub(crate) use self::routed::{GroupKey, Place, Routed};

/// Appended rows of one partition go to one task until it has had this much, so that a small
/// input makes one file.
const TURN_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub(crate) struct Router {
    plan: Arc<Plan>,
    keys: KeyBuilder,
    deriver: Deriver,
    partitioner: Partitioner,
    sort: Option<RowConverter>,
    combiner: Combiner,
    appended_bytes: usize,
}

impl Router {
    pub(crate) fn new(plan: Arc<Plan>) -> Result<Self> {
        let schema = plan.schema.arrow();
        let sort_fields = plan
            .sort_columns
            .iter()
            .map(|column| SortField::new(schema.field(*column).data_type().clone()));
        let sort = (!plan.sort_columns.is_empty())
            .then(|| RowConverter::new(sort_fields.collect()))
            .transpose();
        let sort = sort.map_err(|cause| {
            error!(InvalidOptions, "rows cannot be sorted by write.buffer.sort.keys: {cause}")
                .with_source(&cause)
        })?;
        let (keys, partitioner) =
            (plan.table.key_builder(schema)?, plan.table.partitioner(schema)?);
        Ok(Self {
            deriver: plan.table.deriver(schema)?,
            plan,
            keys,
            partitioner,
            sort,
            combiner: Combiner::default(),
            appended_bytes: 0,
        })
    }

    pub(crate) fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// Refuses the whole batch, or makes it ready to be buffered.
    pub(crate) fn check(&self, batch: &RecordBatch) -> Result<Routed> {
        let rows = batch.num_rows();
        let origin = Origin::Input(self.plan.table.zone);
        let mut columns = conform_columns(batch, self.plan.schema.arrow().fields(), origin)?;
        self.deriver.fill(&mut columns, self.is_delete(batch)?)?;
        let kinds = self.kinds(batch, &columns)?;
        let partitions = self.partitioner.split(&columns, rows)?;
        let (keys, (groups, of_row)) = match (self.plan.table.buckets, &self.sort) {
            (Some(buckets), _) => {
                let keys = self.keys.build(&columns, rows)?;
                let groups = bucket_groups(partitions, keys.buckets(buckets), buckets);
                (keys.keys, groups)
            }
            (None, _) if self.plan.table.is_keyed() => {
                (self.keys.build(&columns, rows)?.keys, partition_groups(partitions))
            }
            (None, Some(sort)) => {
                let by: Vec<_> =
                    self.plan.sort_columns.iter().map(|column| columns[*column].clone()).collect();
                (
                    sort.convert_columns(&by)
                        .and_then(|rows| rows.try_into_binary())
                        .map_err(Error::internal)?,
                    partition_groups(partitions),
                )
            }
            (None, None) => (BinaryArray::new_repeated([], rows), partition_groups(partitions)),
        };
        let own: [ArrayRef; 3] = [
            Arc::new(UInt32Array::from(of_row)),
            Arc::new(keys),
            Arc::new(UInt16Array::from(kinds)),
        ];
        Ok(Routed::new(self.plan.layout.batch(own, columns)?, groups.into()))
    }

    /// Rows that were valid once, under their partitions again.
    pub(crate) fn by_partition(&self, rows: RecordBatch) -> Result<Routed> {
        let (groups, of_row) =
            partition_groups(self.partitioner.split(&rows.columns()[PAYLOAD..], rows.num_rows())?);
        Ok(Routed::new(with_column(rows, GROUP, UInt32Array::from(of_row))?, groups.into()))
    }

    /// The rows without those that are sure to lose. A rate limit has to see all.
    pub(crate) fn combine(&mut self, routed: Routed) -> Result<Routed> {
        if !self.plan.table.is_keyed() || self.plan.settings.rate_limit > 0 {
            return Ok(routed);
        }
        self.combiner.combine(routed, &self.plan.layout)
    }

    pub(crate) fn hot_keys(&self) -> Vec<(String, f64)> {
        self.combiner.hot_keys()
    }

    /// Each task's share of the rows, in memory of its own.
    pub(crate) fn split(&mut self, routed: &Routed) -> Result<Vec<(usize, Routed)>> {
        let mut split = routed.by_task(self.plan.tasks)?;
        if let ([GroupKey { place: Place::Open, .. }], [(task, share)]) =
            (&routed.groups[..], &mut split[..])
        {
            *task = (*task + self.appended_bytes / TURN_BYTES) % self.plan.tasks;
            self.appended_bytes += batch_bytes(&share.rows).min(TURN_BYTES);
        }
        Ok(split)
    }
}

fn partition_groups(partitions: Partitions) -> (Vec<GroupKey>, Vec<u32>) {
    (
        partitions
            .paths
            .into_iter()
            .map(|path| GroupKey { partition: path.into(), place: Place::Open })
            .collect(),
        partitions.of_row,
    )
}

fn bucket_groups(
    partitions: Partitions,
    of_row: impl Iterator<Item = u32>,
    buckets: u32,
) -> (Vec<GroupKey>, Vec<u32>) {
    let paths: Vec<Arc<str>> = partitions.paths.into_iter().map(Into::into).collect();
    let group = |partition: u32, bucket| GroupKey {
        partition: paths[partition as usize].clone(),
        place: Place::Bucket(bucket),
    };
    let pairs = partitions.of_row.iter().zip(of_row);
    // With few groups, naming them all spares a look-up for each row.
    if paths.len() * buckets as usize <= partitions.of_row.len() {
        let all = (0..paths.len() as u32)
            .flat_map(|partition| (0..buckets).map(move |bucket| (partition, bucket)));
        return (
            all.map(|(p, b)| group(p, b)).collect(),
            pairs.map(|(partition, bucket)| partition * buckets + bucket).collect(),
        );
    }
    let (mut groups, mut known) = (Vec::new(), HashMap::new());
    let number = |(partition, bucket): (&u32, u32)| {
        *known.entry((*partition, bucket)).or_insert_with(|| {
            groups.push(group(*partition, bucket));
            groups.len() as u32 - 1
        })
    };
    let of_row = pairs.map(number).collect();
    (groups, of_row)
}
