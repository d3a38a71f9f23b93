//! A data file that is being written: its encoder, its upload and its statistics for the commit.

use arrow::array::RecordBatch;
use weir_storage::{Result, Upload};
use weir_table::{BaseFileWriter, EncodedRows, FileBytes, Kind, LogWriter, MergeStats};
use weir_timeline::{DataFileName, InstantTime, LiveFile, WriteStat, file_path};

use crate::router::GroupKey;

pub(super) enum Encoder {
    Base(Box<BaseFileWriter>),
    Log(Box<LogWriter>),
}

pub(super) struct OpenFile {
    pub(super) group: GroupKey,
    instant: InstantTime,
    encoder: Encoder,
    upload: Upload,
    stat: WriteStat,
}

impl OpenFile {
    pub(super) fn new(
        group: GroupKey,
        name: DataFileName,
        replaced: Option<&LiveFile>,
        encoder: Encoder,
        upload: Upload,
    ) -> Self {
        let mut stat = WriteStat {
            file_id: name.file_id.to_string(),
            path: file_path(&group.partition, &name),
            partition_path: group.partition.to_string(),
            prev_commit: replaced.map_or("null".to_owned(), |base| base.instant.to_string()),
            prev_base_file: replaced
                .and_then(|base| base.path.rsplit('/').next())
                .map(str::to_owned),
            ..WriteStat::default()
        };
        if name.log_version.is_some() {
            stat.prev_commit = name.slice.clone().unwrap_or_else(|| name.instant.to_string());
            (stat.log_version, stat.log_offset) = (name.log_version, Some(0));
            (stat.base_file, stat.log_files) = (Some(String::new()), Some(vec![name.to_string()]));
        }
        Self { group, instant: name.instant, encoder, upload, stat }
    }

    /// The bytes that are encoded so far.
    pub(super) fn size(&self) -> u64 {
        self.upload.size()
    }

    pub(super) async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let deletes = Kind::of(&batch).filter(|kind| kind.is(Kind::DELETE)).count() as u64;
        let rows = batch.num_rows() as u64 - deletes;
        self.stat.num_writes += rows;
        let next = match &mut self.encoder {
            Encoder::Base(writer) => {
                self.stat.num_inserts += rows;
                writer.write(batch)?
            }
            Encoder::Log(writer) => {
                // Under the bucket index no writer knows whether a key is new.
                self.stat.num_update_writes += rows;
                self.stat.num_deletes += writer.count_deletes(&batch);
                writer.write(&batch)?
            }
        };
        upload_all(&mut self.upload, next).await
    }

    /// Copies an encoded row group from another base file.
    pub(super) async fn copy(&mut self, stored: EncodedRows) -> Result<()> {
        let Encoder::Base(writer) = &mut self.encoder else { unreachable!("no log is rewritten") };
        self.stat.num_writes += stored.rows() as u64;
        upload_all(&mut self.upload, writer.copy(stored)?).await
    }

    /// Encodes the rows that a base file has buffered, which frees their memory.
    pub(super) async fn end_row_group(&mut self) -> Result<()> {
        if let Encoder::Base(writer) = &mut self.encoder {
            upload_all(&mut self.upload, writer.end_row_group()?).await?;
        }
        Ok(())
    }

    /// Makes the statistics count a rewritten file's changes, rather than all its rows.
    pub(super) fn set_tally(&mut self, MergeStats { inserted, updated, deleted, .. }: MergeStats) {
        (self.stat.num_inserts, self.stat.num_update_writes, self.stat.num_deletes) =
            (inserted, updated, deleted);
    }

    /// Hands the last bytes to the upload, which may still be under way on return.
    pub(super) async fn finish(mut self) -> Result<(WriteStat, InstantTime)> {
        let (last, kept_deletes) = match self.encoder {
            Encoder::Base(writer) => writer.finish()?,
            Encoder::Log(writer) => (writer.finish()?, None),
        };
        upload_all(&mut self.upload, last).await?;
        let size = self.upload.finish().await;
        Ok((
            WriteStat {
                total_write_bytes: size,
                file_size_in_bytes: size,
                kept_deletes,
                ..self.stat
            },
            self.instant,
        ))
    }
}

async fn upload_all(upload: &mut Upload, next: FileBytes) -> Result<()> {
    for bytes in next {
        upload.write(bytes?).await;
    }
    Ok(())
}
