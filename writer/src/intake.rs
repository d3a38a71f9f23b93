//! The one path by which routed rows enter a sink: backpressure, the rate limit, the state index
//! and the write tasks, in that order.
//!
//! A [`Sink`](crate::Sink) has an intake with all of these stages. In a job of several processes,
//! each assigner and each write task has an intake with only its own stage.

use std::collections::HashMap;

use arrow::array::{AsArray, RecordBatch, UInt16Array, UInt32Array};
use arrow::datatypes::UInt32Type;
use futures::{StreamExt, TryStreamExt, stream};
use weir_storage::rate;
use weir_storage::{Error, Result, error};
use weir_table::{
    GROUP, Grouped, Groups, KEY, KIND, Kind, Origin, PAYLOAD, Reduce, Run, Scratch,
    conform_columns, with_column,
};

use crate::index::Assigner;
use crate::report::Report;
use crate::router::{GroupKey, Routed, Shuffle};
use crate::task::{Context, FillRequest, Tasks};

#[derive(Debug)]
pub(crate) struct Intake {
    context: Context,
    assigner: Option<Assigner>,
    /// The write tasks of this process. Without any, assigned rows collect in `outbox`.
    tasks: Option<Tasks>,
    /// Rows for the write tasks of other processes, each with the number of its task.
    outbox: Vec<(usize, Routed)>,
    shuffle: Shuffle,
    pub(crate) obeys_rate_limit: bool,
    pub(crate) waits_for_compaction: bool,
}

impl Intake {
    /// Backpressure and the rate limit apply where the write tasks are, so a row meets them once.
    pub(crate) fn new(context: Context, assigner: Option<Assigner>, tasks: Option<Tasks>) -> Self {
        Self {
            obeys_rate_limit: tasks.is_some(),
            waits_for_compaction: tasks.is_some(),
            context,
            assigner,
            tasks,
            outbox: Vec::new(),
            shuffle: Shuffle::default(),
        }
    }

    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    /// Passes rows through all stages. Partial rows that move to another partition may be held
    /// back until [`Self::settle_moves`].
    ///
    /// The rows may have another schema than earlier ones. If they lack columns that other routers
    /// have added, `keeps_missing` says whether those columns keep their stored values.
    pub(crate) async fn write(&mut self, routed: Routed, keeps_missing: bool) -> Result<()> {
        let Context { failure, control, .. } = self.context.clone();
        failure.check()?;
        if self.waits_for_compaction {
            failure.or(control.wait_for_compaction()).await?;
        }
        failure
            .unless_finished(async {
                let routed = self.adopt_schema(routed, keeps_missing).await?;
                let step_rows = rate::step_size(self.context.config.settings.rate_limit)
                    .filter(|_| self.obeys_rate_limit);
                let piece_bytes = self.tasks.as_ref().map_or(usize::MAX, Tasks::piece_bytes);
                // Halving must not make a piece smaller than the least batch.
                let piece_bytes =
                    piece_bytes.max(2 * self.context.config.layout.least_batch_bytes());
                for piece in routed.pieces(step_rows.unwrap_or(usize::MAX), piece_bytes) {
                    if step_rows.is_some() {
                        control.admit(piece.rows.num_rows()).await?;
                    }
                    if routed.moved_from.is_none() {
                        self.assign(piece).await?;
                    }
                    if self.assigner.as_ref().is_some_and(Assigner::holds_enough) {
                        self.settle_moves().await?;
                    }
                }
                // Moving rows stay together, so that their old file group is read only once.
                self.move_rows(routed.moved_from.is_some().then_some(routed)).await
            })
            .await
    }

    /// Sends on the partial rows that the assigner holds back, and the later rows of their keys.
    pub(crate) async fn settle_moves(&mut self) -> Result<()> {
        let failure = self.context.failure.clone();
        failure
            .unless_finished(async {
                while let Some(assigner) = self.assigner.as_mut().filter(|it| it.holds_rows()) {
                    let (moves, later) = assigner.take_held()?;
                    self.move_rows(moves).await?;
                    for routed in later {
                        self.assign(routed).await?;
                    }
                }
                Ok(())
            })
            .await
    }

    /// Takes the rows that are ready for the write tasks of other processes.
    pub(crate) fn take_outbox(&mut self) -> Vec<(usize, Routed)> {
        std::mem::take(&mut self.outbox)
    }

    /// Ends a checkpoint after the rows so far, and returns the assigner's report of it.
    pub(crate) fn assigner_barrier(&mut self) -> Option<Report> {
        let assigner = self.assigner.as_mut()?;
        if assigner.holds_rows() {
            self.context.failure.set(error!(
                InvalidOptions,
                "a checkpoint began while partial rows waited. Call `Sink::settle_moves` first"
            ));
        }
        Some(assigner.barrier())
    }

    /// Ends a checkpoint after the rows so far. The result has one report from the assigner and
    /// from each write task, and comes when their files are durable.
    pub(crate) fn barrier(&mut self) -> impl Future<Output = Result<Vec<Report>>> + Send + use<> {
        let assigned = self.assigner_barrier();
        let written = self.tasks.as_ref().map(Tasks::barrier);
        async move {
            let written = futures::future::OptionFuture::from(written).await.transpose()?;
            Ok(written.into_iter().flatten().chain(assigned).collect())
        }
    }

    /// Stops the write tasks, and waits until none of their uploads is under way.
    pub(crate) async fn stop_tasks(&mut self) {
        if let Some(tasks) = self.tasks.take() {
            tasks.stop().await;
        }
    }

    /// Stops the write tasks, and saves the committed part of the index for the next run.
    pub(crate) async fn close(mut self) -> Result<()> {
        self.stop_tasks().await;
        match self.assigner {
            Some(assigner) => assigner.close().await,
            None => Ok(()),
        }
    }

    /// Evolves the schema by what the rows add to it, and converts the rows to the result.
    ///
    /// Routers evolve their schemas independently. The coordinator merges those, so that all files
    /// agree on each column's type and field id.
    async fn adopt_schema(&mut self, mut routed: Routed, keeps_missing: bool) -> Result<Routed> {
        if routed.rows.schema_ref() == self.context.config.layout.schema() {
            return Ok(routed);
        }
        let given = routed.rows.project(&Vec::from_iter(PAYLOAD..routed.rows.num_columns()));
        let given = given.map_err(Error::internal)?;
        if let Some((wanted, _)) = self.context.config.widened(given.schema_ref().fields())? {
            self.settle_moves().await?;
            let merged = self.context.control.evolve_schema(&wanted.schema).await?;
            self.context.config = wanted.with_schema(merged)?;
            self.assigner.iter_mut().for_each(|it| it.evolve_schema(&self.context.config));
            self.tasks.iter().for_each(|tasks| tasks.evolve_schema(&self.context.config));
        }
        let Context { config, masks, .. } = &self.context;
        let fields = config.schema.arrow().fields();
        let columns = conform_columns(&given, fields, Origin::Input(config.table.zone))?;
        let own = [GROUP, KEY, KIND].map(|column| routed.rows.column(column).clone());
        routed.rows = config.layout.batch(own, columns)?;
        if keeps_missing && let Some(missing) = config.missing_columns(&given) {
            routed.rows = masks.mark_all(routed.rows, &missing)?;
        }
        Ok(routed)
    }

    async fn assign(&mut self, routed: Routed) -> Result<()> {
        let assigned = match &mut self.assigner {
            Some(assigner) => assigner.assign(routed).await?,
            None => routed,
        };
        self.send(&assigned).await
    }

    async fn send(&mut self, routed: &Routed) -> Result<()> {
        let Some(tasks) = &mut self.tasks else {
            self.outbox.extend(self.shuffle.by_task(routed, self.context.config.tasks)?);
            return Ok(());
        };
        for (task, rows) in self.shuffle.by_task(routed, tasks.count())? {
            tasks.write(task, rows).await?;
        }
        Ok(())
    }

    /// Fills partial rows from the file groups that they leave, deletes them there, and writes them
    /// to their new groups. Only the task of an old group can fill them.
    async fn move_rows(&mut self, moves: impl IntoIterator<Item = Routed>) -> Result<()> {
        let (mut requests, mut moved) = (Vec::new(), Vec::new());
        for moving in moves {
            match moving.moved_from.clone().filter(|_| self.tasks.is_some()) {
                Some(old_group) => {
                    requests.push(self.fill_request(&old_group, &moving.rows)?);
                    moved.push((old_group, moving));
                }
                None => self.send(&moving).await?,
            }
        }
        let mut filled = Groups::new(self.fill(requests));
        while let Some(number) = filled.peek().await? {
            let (old_group, moving) = &moved[number as usize];
            let groups = moving.rows.column(GROUP).as_primitive::<UInt32Type>().values();
            let new_groups: HashMap<_, _> = keys(&moving.rows).zip(groups).collect();
            let mut filled = filled.rows(number);
            while let Some(rows) = filled.try_next().await? {
                self.send(&deletes(&rows, old_group)?).await?;
                let groups = UInt32Array::from_iter_values(keys(&rows).map(|key| *new_groups[key]));
                let rows = with_column(rows, GROUP, groups)?;
                self.send(&Routed::new(rows, moving.groups.clone())).await?;
            }
        }
        Ok(())
    }

    fn fill_request(&self, group: &GroupKey, rows: &RecordBatch) -> Result<FillRequest> {
        let (layout, keys) = (&self.context.config.layout, rows.column(KEY).as_binary().clone());
        let rows = with_column(rows.clone(), GROUP, UInt32Array::from_value(0, rows.num_rows()))?;
        let batch_bytes = self.scratch().batch_bytes();
        let rows = Grouped::new(vec![rows]).take(&[0], layout, Reduce::Nothing, batch_bytes);
        Ok(FillRequest { group: group.clone(), keys, rows })
    }

    /// See [`Tasks::fill`].
    pub(crate) fn fill(&self, requests: Vec<FillRequest>) -> Run<'static> {
        self.tasks.as_ref().map_or_else(|| stream::empty().boxed(), |tasks| tasks.fill(requests))
    }

    /// Returns the only file group that can have a row of each key. No moves may be waiting.
    pub(crate) async fn locate(&mut self, routed: &Routed) -> Result<Vec<Option<GroupKey>>> {
        if let Some(assigner) = &mut self.assigner {
            return assigner.locate(routed).await;
        }
        let numbers = routed.rows.column(GROUP).as_primitive::<UInt32Type>().values().iter();
        Ok(numbers.map(|number| Some(routed.groups[*number as usize].clone())).collect())
    }

    /// The disk and the memory for rows that are on their way to a task.
    pub(crate) fn scratch(&self) -> Scratch {
        let piece_bytes = self.tasks.as_ref().map_or(0, Tasks::piece_bytes);
        Scratch::new(self.context.config.settings.disk(), piece_bytes)
    }
}

fn keys(rows: &RecordBatch) -> impl Iterator<Item = &[u8]> {
    rows.column(KEY).as_binary::<i32>().iter().flatten()
}

/// Deletes that remove the keys of `rows` from `group`, whatever their ordering values are there.
fn deletes(rows: &RecordBatch, group: &GroupKey) -> Result<Routed> {
    let kinds = UInt16Array::from_value(Kind::UNORDERED_DELETE.0, rows.num_rows());
    let groups = UInt32Array::from_value(0, rows.num_rows());
    let rows = with_column(with_column(rows.clone(), KIND, kinds)?, GROUP, groups)?;
    Ok(Routed::new(rows, [group.clone()].into()))
}
