//! Schema evolution and partial rows in jobs of several processes, checked against a map.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::TryStreamExt;
use futures::future::try_join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use weir_writer::arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch, StringArray,
};
use weir_writer::arrow::compute::cast;
use weir_writer::arrow::datatypes::DataType;
use weir_writer::maintenance::CompactRequest;
use weir_writer::parts::{Assigner, Coordinator, Keyed, Router, Task, Ticket};
use weir_writer::{ErrorKind, PartialUpdate, Positions};

use crate::distributed::{Job, start};
use crate::support::rows::{Change, batch, in_part, numbered, upsert, with_column};
use crate::support::{Kind, Lake, assert_fails};

/// The values of each id by column, as text and without nulls.
type Rows = BTreeMap<i64, BTreeMap<String, String>>;

/// A job that `weir_writer::parts` wires. Rows reach their tasks only at a checkpoint, as they do
/// in a batch job, so no part can wait for another.
struct Parts {
    coordinator: Coordinator,
    assigners: Vec<Assigner>,
    tasks: Vec<Task>,
    in_flight: Vec<Keyed>,
}

fn through_bytes(rows: Keyed) -> Keyed {
    Keyed::from_bytes(&rows.to_bytes().unwrap()).unwrap()
}

impl Parts {
    async fn open(lake: &Lake) -> Self {
        let coordinator = lake.builder().open_coordinator().await.unwrap();
        let ticket = coordinator.ticket();
        let assigner = |at| Assigner::builder(ticket, at).store(lake.store.clone()).open();
        let task = |at| Task::builder(ticket, at).store(lake.store.clone()).open();
        Self {
            assigners: try_join_all((0..ticket.assigners()).map(assigner)).await.unwrap(),
            tasks: try_join_all((0..ticket.tasks()).map(task)).await.unwrap(),
            in_flight: Vec::new(),
            coordinator,
        }
    }
}

trait Wiring {
    fn ticket(&self) -> &Ticket;
    async fn write(&mut self, routed: Vec<Keyed>);
    async fn commit(&mut self, barrier: u64);
}

impl Wiring for Parts {
    fn ticket(&self) -> &Ticket {
        self.coordinator.ticket()
    }

    async fn write(&mut self, routed: Vec<Keyed>) {
        for rows in routed.into_iter().map(through_bytes) {
            match self.assigners.get_mut(rows.task()) {
                Some(assigner) => self.in_flight.extend(assigner.assign(rows).await.unwrap()),
                None => self.in_flight.push(rows),
            }
        }
    }

    async fn commit(&mut self, _: u64) {
        for rows in self.in_flight.drain(..).map(through_bytes) {
            self.tasks[rows.task()].write(rows).await.unwrap();
        }
        let mut reports = try_join_all(self.tasks.iter_mut().map(Task::flush)).await.unwrap();
        reports.extend(self.assigners.iter_mut().map(|assigner| assigner.flush().unwrap()));
        let handle = self.coordinator.prepare(reports, Positions::new()).await.unwrap();
        self.coordinator.commit(&handle).await.unwrap();
    }
}

impl Wiring for Job {
    fn ticket(&self) -> &Ticket {
        self.coordinator.ticket()
    }

    async fn write(&mut self, routed: Vec<Keyed>) {
        self.send_routed(routed).await;
    }

    async fn commit(&mut self, barrier: u64) {
        self.checkpoint(barrier).await;
        self.committer.commit(barrier).await.unwrap();
    }
}

async fn stored(lake: &Lake) -> Rows {
    let table = lake.table().open().await.unwrap();
    let batches: Vec<_> = table.scan().rows().unwrap().try_collect().await.unwrap();
    let mut rows = Rows::new();
    for batch in &batches {
        for row in 0..batch.num_rows() {
            let values = values(batch, row);
            assert_eq!(rows.insert(values["id"].parse().unwrap(), values), None);
        }
    }
    rows
}

fn values(batch: &RecordBatch, row: usize) -> BTreeMap<String, String> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let text = |column| cast(column, &DataType::Utf8).unwrap().as_string::<i32>().value(row).into();
    columns
        .filter(|(field, column)| column.is_valid(row) && !field.name().starts_with('_'))
        .map(|(field, column)| (field.name().clone(), text(column)))
        .collect()
}

fn number(value: i64, data_type: &DataType) -> ArrayRef {
    cast(&Int64Array::from(vec![value]), data_type).unwrap()
}

/// Two routers each add a column that the other never sees, and one of the columns later widens.
/// Rows lack columns, leave `text` unchanged, are deleted, and move between partitions.
async fn check_against_a_map(lake: &Lake, job: &mut impl Wiring, seed: u64) {
    let random = &mut StdRng::seed_from_u64(seed);
    let mut routers = [(); 2].map(|()| Router::new(job.ticket()).unwrap());
    let mut model = Rows::new();
    for version in 1..=120 {
        let (id, router) = (random.random_range(0..8), random.random_range(0..2));
        let mut change =
            Change { is_delete: random.random_ratio(1, 10), ..upsert(id, version, version) };
        if lake.has_state_index() {
            change = in_part(["a", "b", "c"][random.random_range(0..3)], change);
        }
        let mut rows = batch(&[change.clone()]);
        if random.random() {
            rows.remove_column(3);
        }
        if version > 20 && random.random() {
            let (value, data_type) = if version > 70 {
                (version << 32, DataType::Int64)
            } else {
                (version, DataType::Int32)
            };
            rows = with_column(rows, ["left", "right"][router], number(value, &data_type));
        }
        let is_new = !model.contains_key(&id);
        let mut expected = model.remove(&id).unwrap_or_default();
        let mut is_skipped = false;
        let routed = if random.random_ratio(1, 4) {
            let keeps_text = rows.column_by_name("text").is_none();
            expected.retain(|column, _| keeps_text && column == "text");
            let partial = PartialUpdate::per_row([keeps_text.then_some("text")])
                .skip_unfilled(vec![is_new || random.random()].into());
            is_skipped = is_new && keeps_text;
            routers[router].route_partial(&rows, &partial)
        } else {
            routers[router].route(&rows)
        };
        job.write(routed.unwrap()).await;
        if !change.is_delete && !is_skipped {
            expected.extend(values(&rows, 0));
            model.insert(id, expected);
        }
        if version % 30 == 0 {
            job.commit(version as u64).await;
            assert_eq!(stored(lake).await, model, "seed {seed}, version {version}");
        }
    }
}

fn lakes() -> impl Iterator<Item = (Lake, u64)> {
    let kinds = [Kind::Mor, Kind::Cow];
    kinds.map(Lake::new).into_iter().chain(kinds.map(Lake::with_state_index)).zip(0..)
}

#[tokio::test]
async fn parts_evolve_the_schema_and_fill_partial_rows_that_move() {
    for (lake, seed) in lakes() {
        check_against_a_map(&lake, &mut Parts::open(&lake).await, seed).await;
    }
}

#[tokio::test]
async fn a_job_with_barriers_evolves_the_schema_and_fills_partial_rows_that_move() {
    for (lake, seed) in lakes() {
        let mut job = Job::open(&lake, start(&lake, "a", None)).await.unwrap();
        check_against_a_map(&lake, &mut job, 100 + seed).await;
        job.stop().await;
    }
}

#[tokio::test]
async fn one_batch_can_move_a_partial_row_several_times() {
    let lake = Lake::with_state_index(Kind::Mor);
    lake.commit(&numbered(0..6)).await;
    let mut job = Parts::open(&lake).await;
    let moves = ["a", "b", "c"].map(|part| (0..6).map(move |id| in_part(part, upsert(id, 2, ""))));
    let rows = batch(&Vec::from_iter(moves.into_iter().flatten())).project(&[0, 1, 2]).unwrap();
    job.write(Router::new(job.ticket()).unwrap().route(&rows).unwrap()).await;
    job.commit(1).await;
    let expected: Vec<_> = (0..6).map(|id| in_part("c", upsert(id, 2, id)).row).collect();
    assert_eq!(lake.rows().await, expected);
    let stats = job.coordinator.close().await.unwrap();
    assert_eq!((stats.rows_in, stats.rows_moved), (18, 18));
}

#[tokio::test]
async fn a_task_fails_if_two_routers_disagree_on_a_new_column() {
    let lake = Lake::new(Kind::Mor);
    let mut job = Parts::open(&lake).await;
    let [first, second] = [number(1, &DataType::Int32), Arc::new(StringArray::from(vec!["one"]))]
        .map(|extra| with_column(batch(&numbered(0..1)), "extra", extra))
        .map(|rows| Router::new(job.ticket()).unwrap().route(&rows).unwrap().remove(0));
    let task = &mut job.tasks[first.task()];
    task.write(first).await.unwrap();
    assert_fails(task.write(second).await, ErrorKind::InvalidInput, &["`extra`"]);
    assert_fails(task.flush().await, ErrorKind::InvalidInput, &["`extra`"]);
}

#[tokio::test]
async fn a_task_fails_at_an_unchanged_value_that_no_row_has() {
    for (lake, _) in lakes() {
        let mut job = Parts::open(&lake).await;
        let rows = batch(&numbered(7..8)).project(&[0, 1, 2]).unwrap();
        let mut router = Router::new(job.ticket()).unwrap();
        job.write(router.route_partial(&rows, &PartialUpdate::per_row([["text"]])).unwrap()).await;
        let rows = through_bytes(job.in_flight.remove(0));
        let task = &mut job.tasks[rows.task()];
        task.write(rows).await.unwrap();
        assert_fails(task.flush().await, ErrorKind::Unfilled, &["\"7\"", "`text`"]);
    }
}

#[tokio::test]
async fn a_task_that_has_seen_only_floats_fills_them_from_a_file_of_doubles() {
    let lake = Lake::new(Kind::Mor);
    let mut job = Parts::open(&lake).await;
    let [mut narrow, mut wide] = [(); 2].map(|()| Router::new(job.ticket()).unwrap());
    let with_x = |id, x: f64, data_type| {
        let x = cast(&Float64Array::from(vec![x]), &data_type).unwrap();
        with_column(batch(&[upsert(id, 1, "")]), "x", x)
    };
    let floats = narrow.route(&with_x(0, 0.1, DataType::Float32)).unwrap();
    let mut doubles =
        (1..).map(|id| (id, wide.route(&with_x(id, 1e-300, DataType::Float64)).unwrap()));
    let (other, doubles) = doubles.find(|(_, rows)| rows[0].task() != floats[0].task()).unwrap();
    for (barrier, rows) in (1..).zip([floats.clone(), floats, doubles]) {
        job.write(rows).await;
        job.commit(barrier).await;
    }
    let mut services = lake.maintenance().open().await.unwrap();
    services.compact(&CompactRequest::default().schedule(true)).await.unwrap();
    assert_eq!(lake.files(".parquet").await.len(), 3, "the floats' group was compacted");

    job.write(narrow.route(&batch(&[upsert(0, 2, "later")])).unwrap()).await;
    job.commit(4).await;
    let rows = stored(&lake).await;
    assert_eq!([&rows[&0]["text"], &rows[&0]["x"], &rows[&other]["x"]], ["later", "0.1", "1e-300"]);
}
