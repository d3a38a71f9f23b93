//! Partial rows whose key has no row, and copies, checked against a map.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::TryStreamExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use weir_writer::arrow::array::{Array, AsArray, RecordBatch, StringArray};
use weir_writer::arrow::datatypes::Int64Type;
use weir_writer::{ErrorKind, PartialUpdate, Positions, Sink};

use crate::support::rows::{Change, Row, batch, in_part, upsert, with_column};
use crate::support::{Kind, Lake, assert_fails, at, seeds};

const LARGE: [&str; 2] = ["text", "more"];

/// A row or a delete, with a value for each of the `LARGE` columns.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Event {
    part: String,
    id: i64,
    version: Option<i64>,
    values: [Option<String>; 2],
    is_delete: bool,
}

fn events(events: &[Event]) -> RecordBatch {
    let change = |Event { part, id, version, is_delete, .. }: &Event| Change {
        row: Row { part: part.clone(), id: *id, version: *version, text: String::new() },
        is_delete: *is_delete,
    };
    let rows = batch(&Vec::from_iter(events.iter().map(change))).project(&[0, 1, 2, 4]).unwrap();
    (0..2).fold(rows, |rows, column| {
        let values: StringArray = events.iter().map(|it| it.values[column].clone()).collect();
        with_column(rows, LARGE[column], Arc::new(values))
    })
}

async fn stored(lake: &Lake) -> Vec<Event> {
    let table = lake.table().open().await.unwrap();
    let batches: Vec<_> = table.scan().rows().unwrap().try_collect().await.unwrap();
    let mut rows = Vec::new();
    for batch in &batches {
        rows.extend((0..batch.num_rows()).map(|row| {
            let number = |name: &str| batch[name].as_primitive::<Int64Type>().value(row);
            let text = |name: &str| {
                let column = batch.column_by_name(name).filter(|it| it.is_valid(row))?;
                Some(column.as_string::<i32>().value(row).to_owned())
            };
            let (part, id, version) = (text("part").unwrap(), number("id"), number("version"));
            Event { part, id, version: Some(version), values: LARGE.map(text), is_delete: false }
        }));
    }
    rows.sort();
    rows
}

/// Applies one event after another. It knows nothing of batches, commits or files.
struct Model {
    is_ordered: bool,
    is_global: bool,
    winners: BTreeMap<(String, i64), Event>,
}

impl Model {
    fn key(&self, event: &Event) -> (String, i64) {
        (if self.is_global { String::new() } else { event.part.clone() }, event.id)
    }

    fn row(&self, event: &Event) -> Option<&Event> {
        self.winners.get(&self.key(event)).filter(|it| !it.is_delete)
    }

    fn wins(&self, event: &Event) -> bool {
        let earlier = self.winners.get(&self.key(event)).and_then(|it| it.version);
        !self.is_ordered
            || event.version.zip(earlier).is_none_or(|(later, earlier)| later >= earlier)
    }

    /// A null among the values is an unchanged one.
    fn apply(&mut self, mut event: Event) {
        if let Some(row) = self.row(&event) {
            event.values = [0, 1].map(|at| event.values[at].clone().or(row.values[at].clone()));
        }
        self.replace(event);
    }

    fn replace(&mut self, event: Event) {
        if self.wins(&event) {
            self.winners.insert(self.key(&event), event);
        }
    }

    fn rows(&self) -> Vec<Event> {
        let mut rows: Vec<_> = self.winners.values().filter(|it| !it.is_delete).cloned().collect();
        rows.sort();
        rows
    }
}

/// A whole row, a partial one or a delete. Versions lie around `clock`, so many come late or tie.
fn random_event(random: &mut StdRng, clock: i64) -> Event {
    let draw = random.random_range(0..12);
    Event {
        part: ["a", "a", "b"].choose(random).unwrap().to_string(),
        id: random.random_range(0..6),
        version: (draw > 0).then(|| clock + random.random_range(-3..4)),
        values: [(); 2]
            .map(|()| random.random_bool(0.5).then(|| random.random::<u16>().to_string())),
        is_delete: draw < 3,
    }
}

async fn write_events(sink: &mut Sink, rows: &[Event], marks: Vec<bool>) {
    let unchanged = |event: &Event| {
        Vec::from_iter((0..2).filter(|at| event.values[*at].is_none()).map(|at| LARGE[at]))
    };
    let partial = PartialUpdate::per_row(rows.iter().map(unchanged)).skip_unfilled(marks.into());
    sink.write_partial(&events(rows), &partial).await.unwrap();
}

async fn compare(seed: u64) {
    let random = &mut StdRng::seed_from_u64(seed);
    let kind = *[Kind::Cow, Kind::Mor].choose(random).unwrap();
    let lake = if random.random_bool(0.3) { Lake::new(kind) } else { Lake::with_state_index(kind) };
    let (is_ordered, allows_nulls) = (random.random_bool(0.8), random.random_bool(0.3));
    let is_global = lake.has_state_index() && random.random_bool(0.7);
    let mut model = Model { is_ordered, is_global, winners: BTreeMap::new() };
    let (mut clock, mut losses) = (0, 0);
    for _run in 0..2 {
        let mut builder = lake
            .with_services(&[("compaction.delta_commits", "2")])
            .schema(events(&[]).schema())
            .option("ordering.fields", if is_ordered { "version" } else { "" })
            .option("write.unfilled", if allows_nulls { "null" } else { "stop" })
            .option("write.batch.size", [256.0, 0.001, 0.0001].choose(random).unwrap())
            .option("write.merge.max_memory", [8.0, 0.1].choose(random).unwrap());
        if lake.has_state_index() {
            builder = builder.option("index.global.enabled", is_global);
        }
        let (mut sink, mut commits) = (builder.open().await.unwrap(), Vec::new());
        for _batch in 0..20 {
            clock += random.random_range(0..2);
            let count = random.random_range(1..12);
            let mut rows: Vec<_> = (0..count).map(|_| random_event(random, clock)).collect();
            match random.random_range(0..6) {
                0 => {
                    let mut to: Vec<_> = rows.iter().map(|_| random_event(random, clock)).collect();
                    to.iter_mut().for_each(|it| it.version = it.version.or(Some(clock)));
                    let [from_keys, to_keys] =
                        [&rows, &to].map(|it| events(it).project(&[0, 1, 2]).unwrap());
                    sink.copy_rows(&from_keys, &to_keys).await.unwrap();
                    let copy = |(from, to): (&Event, Event)| {
                        let values = model.row(from)?.values.clone();
                        Some(Event { values, is_delete: false, ..to })
                    };
                    let copies: Vec<_> = rows.iter().zip(to).filter_map(copy).collect();
                    copies.into_iter().for_each(|copy| model.replace(copy));
                }
                1 => {
                    rows.iter_mut().for_each(|it| it.values = [Some(clock.to_string()), None]);
                    sink.write(&events(&rows).project(&[0, 1, 2, 3, 4]).unwrap()).await.unwrap();
                    rows.into_iter().for_each(|event| model.apply(event));
                }
                _ => {
                    let mut marks = Vec::new();
                    for event in &rows {
                        let is_partial = !event.is_delete && event.values.contains(&None);
                        let is_unfilled = is_partial && model.row(event).is_none();
                        let is_loss = is_unfilled && model.wins(event);
                        let is_marked = is_loss && !allows_nulls || random.random_bool(0.3);
                        losses += u64::from(is_loss && !is_marked);
                        marks.push(is_marked);
                        if !(is_unfilled && is_marked) {
                            model.apply(event.clone());
                        }
                    }
                    write_events(&mut sink, &rows, marks).await;
                }
            }
            if random.random_ratio(1, 4) {
                sink.settle_moves().await.unwrap();
                commits.push(sink.checkpoint(Positions::new()));
            }
        }
        sink.settle_moves().await.unwrap();
        commits.push(sink.checkpoint(Positions::new()));
        futures::future::try_join_all(commits).await.unwrap();
        let stats = sink.close().await.unwrap();
        assert_eq!(stats.rows_in, stats.rows_written + stats.rows_deleted + stats.rows_merged);
        assert!(losses > 0 || stats.rows_unfilled == 0, "seed {seed}");
        assert_eq!(stored(&lake).await, model.rows(), "seed {seed}");
        if lake.has_state_index() && random.random() {
            lake.erase_caches();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn partial_rows_redeliveries_and_copies_give_what_a_map_holds() {
    for seed in seeds(0..40) {
        compare(seed).await;
    }
}

async fn write_without_text(sink: &mut Sink, change: Change) -> weir_writer::Result<()> {
    let rows = batch(&[change]).project(&[0, 1, 2]).unwrap();
    sink.write_partial(&rows, &PartialUpdate::per_row([["text"]])).await?;
    sink.settle_moves().await
}

#[tokio::test(start_paused = true)]
async fn an_unchanged_value_that_no_row_has_stops_the_sink_or_is_null() {
    let lakes = [Kind::Cow, Kind::Mor].map(|kind| [Lake::new(kind), Lake::with_state_index(kind)]);
    for lake in lakes.into_iter().flatten() {
        let delete = |id| Change { is_delete: true, ..upsert(id, 2, "") };
        let mut sink = lake.builder().option("ordering.fields", "version").open().await.unwrap();
        sink.write(&batch(&[upsert(1, 1, "one"), upsert(2, 1, "two"), delete(2)])).await.unwrap();
        // This row loses to the delete.
        write_without_text(&mut sink, upsert(2, 1, "")).await.unwrap();
        sink.checkpoint(at(1)).await.unwrap();
        sink.close().await.unwrap();

        // The key never had a row, or lost it in an earlier commit or in this one.
        let moved = |id| in_part("new", upsert(id, 3, ""));
        for unfilled in [upsert(3, 3, ""), upsert(2, 3, ""), upsert(1, 3, ""), moved(2), moved(1)] {
            for batch_size in [256.0, 0.0001] {
                let lake = lake.frozen();
                let builder = || lake.builder().option("write.batch.size", batch_size);
                let write = async |sink: &mut Sink| {
                    sink.write(&batch(&[delete(1), upsert(4, 1, "four")])).await?;
                    write_without_text(sink, unfilled.clone()).await?;
                    sink.checkpoint(at(2)).await
                };
                let mut sink = builder().open().await.unwrap();
                let key = format!("\"{}\"", unfilled.row.id);
                let parts = [&key, "`text`", "write.unfilled=null"];
                assert_fails(write(&mut sink).await, ErrorKind::Unfilled, &parts);
                sink.abort().await.unwrap();
                assert_eq!(lake.state().await, (vec![upsert(1, 1, "one").row], 1));

                let mut sink = builder().option("write.unfilled", "null").open().await.unwrap();
                write(&mut sink).await.unwrap();
                assert_eq!(sink.close().await.unwrap().rows_unfilled, 1);
                let rows = stored(&lake).await;
                let row = rows.iter().find(|it| it.id == unfilled.row.id).unwrap();
                assert_eq!((rows.len(), &row.values), (2, &[None, None]));
            }
        }
    }
}
