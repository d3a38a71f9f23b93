//! Writes the base files of the altered table, each as a new file group.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use weir_storage::{Result, Uploads};
use weir_table::{
    AlterPlan, BaseFileWriter, Groups, Kind, Reduce, RowMapping, Run, Shuffle, Stamp, Target,
    sort_run,
};
use weir_timeline::{
    ALTERATION_TOKEN, DataFileName, FileId, InstantTime, Marker, MarkerStore, MarkerType,
    TableContext, WriteStat, file_path,
};

use super::Alterer;
use super::progress::{AlterProgress, RewriteMeter};
use super::source::{Group, GroupReader, Halt, Tally};
use crate::output::{Output, WorkerMemory};
use crate::{Signals, workers};

/// What the workers share.
struct FileWriter {
    context: TableContext,
    plan: Arc<AlterPlan>,
    instant: InstantTime,
    source: GroupReader,
    memory: WorkerMemory,
    markers: Arc<MarkerStore>,
    signals: Arc<Signals>,
    delete_retention: Option<Duration>,
}

impl Alterer {
    pub(super) async fn write(
        &self,
        plan: &Arc<AlterPlan>,
        instant: InstantTime,
        groups: &[Group],
        markers: &Arc<MarkerStore>,
        halt: &Halt,
    ) -> Result<Vec<WriteStat>> {
        (self.show)(AlterProgress::Rewriting(Group::total_bytes(groups)));
        let (settings, signals) =
            (&self.settings, Signals::new(Some(&self.settings), self.storage()));
        let mut memory = WorkerMemory::new(&plan.after.schema, settings)?;
        if plan.shuffle != Shuffle::None {
            // One half is for reading, and the other for sorting.
            memory.scratch = memory.scratch.share(2);
        }
        let meter = RewriteMeter { signals: signals.clone(), show: self.show.clone() };
        let (storage, mapping) =
            (self.storage().metered(Arc::new(meter)), RowMapping::for_writing(plan, instant)?);
        let writer = Arc::new(FileWriter {
            context: self.owner.context.clone(),
            plan: plan.clone(),
            instant,
            source: GroupReader::new(storage, plan, mapping, memory.scratch.clone(), halt)?,
            memory,
            markers: markers.clone(),
            signals,
            delete_retention: settings.delete_retention,
        });
        let are_read_together = |a: &Group, b: &Group| match plan.shuffle {
            Shuffle::None | Shuffle::WithinGroup => false,
            Shuffle::WithinPartition => a.partition == b.partition,
            Shuffle::WithinTable => true,
        };
        let mut jobs: Vec<_> = groups.chunk_by(are_read_together).map(<[_]>::to_vec).collect();
        jobs.sort_by_cached_key(|groups| std::cmp::Reverse(Group::total_bytes(groups)));
        let jobs = jobs.into_iter().map(move |groups| writer.clone().write(groups));
        let files = workers::run_all(jobs, settings.compaction.tasks, settings.runtime.clone());
        Ok(files.await?.concat())
    }
}

impl FileWriter {
    async fn write(self: Arc<Self>, groups: Vec<Group>) -> Result<Vec<WriteStat>> {
        let mut uploads = Uploads::new(self.context.storage.clone(), self.memory.upload_bytes);
        let encoded = self.encode(groups, &mut uploads).await;
        let stored = uploads.settle().await;
        encoded.and_then(|files| stored.map(|()| files))
    }

    async fn encode(&self, groups: Vec<Group>, uploads: &mut Uploads) -> Result<Vec<WriteStat>> {
        let tally = Arc::<Mutex<Tally>>::default();
        let is_shuffled = self.plan.shuffle != Shuffle::None;
        if !is_shuffled {
            let Group { partition, id, .. } = &groups[0];
            let bucket = self.plan.after.config.buckets.and(id.bucket());
            tally.lock().targets.number((partition.clone(), bucket));
        }
        let (source, shared) = (self.source.clone(), tally.clone());
        let mut rows = stream::iter(groups).flat_map(move |it| source.read(it, &shared)).boxed();
        if is_shuffled {
            rows = sort_run(rows, &self.memory.scratch, self.source.layout(), Reduce::Nothing);
        }
        let (mut rows, mut files) = (Groups::new(rows), Vec::new());
        while let Some(number) = rows.peek().await? {
            let target = tally.lock().targets.get(number).clone();
            files.push(self.encode_file(target, rows.rows(number), uploads).await?);
        }
        Ok(files)
    }

    async fn encode_file(
        &self,
        (partition, bucket): Target,
        mut rows: Run<'_>,
        uploads: &mut Uploads,
    ) -> Result<WriteStat> {
        let (ids, instant) = (&*self.context.ids, self.instant);
        let (file_id, write_token) = (FileId::new(ids, bucket), ALTERATION_TOKEN.to_owned());
        let name = DataFileName { slice: None, file_id, instant, log_version: None, write_token };
        let path = file_path(&partition, &name);

        self.markers
            .create(Marker { instant, path: path.clone(), kind: MarkerType::Create })
            .await?;
        let stamp = Stamp {
            instant,
            task: 0,
            partition: partition.to_string(),
            file_name: name.to_string(),
        };
        let (encoding, layout) = (&self.memory.encoding, self.source.layout());
        let writer = BaseFileWriter::new(encoding, layout, stamp, self.delete_retention)?;
        let upload = uploads.start(path.clone(), ready(Ok(())).boxed());
        let (mut file, mut count) = (Output { writer, upload, uploads, signals: &self.signals }, 0);
        while let Some(batch) = rows.try_next().await? {
            self.source.halt.check()?;
            count += Kind::of(&batch).filter(|kind| !kind.is(Kind::DELETE)).count() as u64;
            file.write(batch).await?;
        }
        let (size, kept_deletes) = file.finish().await?;
        Ok(WriteStat {
            file_id: name.file_id.to_string(),
            path,
            partition_path: partition.to_string(),
            prev_commit: "null".to_owned(),
            num_writes: count,
            num_inserts: count,
            total_write_bytes: size,
            file_size_in_bytes: size,
            kept_deletes,
            ..WriteStat::default()
        })
    }
}
