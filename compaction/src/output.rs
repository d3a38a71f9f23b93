//! The base file that a worker writes, and the memory that it has for that.

use arrow::array::RecordBatch;
use weir_storage::{PART_BYTES, Result, Upload, Uploads};
use weir_table::{BaseFileWriter, Encoding, FileBytes, Scratch, TableSchema};
use weir_timeline::KeptDeletes;

use crate::{Settings, Signals};

/// How a worker's memory is divided between encoding, merging and uploading.
pub(crate) struct WorkerMemory {
    pub(crate) encoding: Encoding,
    pub(crate) scratch: Scratch,
    pub(crate) upload_bytes: usize,
}

impl WorkerMemory {
    pub(crate) fn new(schema: &TableSchema, settings: &Settings) -> Result<Self> {
        // A row group is held both decoded and encoded. A quarter of the memory is left for footers
        // and the allocator's overhead.
        let memory = settings.memory_bytes;
        let (row_group_bytes, upload_bytes) =
            ((memory / 8).min(120 << 20), (memory / 16).max(PART_BYTES));
        let merge_bytes = memory - row_group_bytes * 3 / 2 - upload_bytes - PART_BYTES - memory / 4;
        let page_bytes = (memory / 512).min(1 << 20);
        let scratch = Scratch::new(settings.disk.clone(), merge_bytes);
        let encoding =
            Encoding::new(schema, settings.codec, row_group_bytes, page_bytes, &scratch)?;
        Ok(Self { encoding, scratch, upload_bytes })
    }
}

/// A base file that is being encoded and uploaded.
pub(crate) struct Output<'a> {
    pub(crate) writer: BaseFileWriter,
    pub(crate) upload: Upload,
    pub(crate) uploads: &'a mut Uploads,
    pub(crate) signals: &'a Signals,
}

impl Output<'_> {
    pub(crate) async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        upload_throttled(&mut self.upload, self.writer.write(batch)?, self.signals).await?;
        self.uploads.check()
    }

    /// Returns the size of the file, and of its kept deletes.
    pub(crate) async fn finish(mut self) -> Result<(u64, Option<KeptDeletes>)> {
        let (last, deletes) = self.writer.finish()?;
        upload_throttled(&mut self.upload, last, self.signals).await?;
        Ok((self.upload.finish().await, deletes))
    }
}

async fn upload_throttled(upload: &mut Upload, next: FileBytes, signals: &Signals) -> Result<()> {
    for bytes in next {
        let bytes = bytes?;
        signals.throttle_io(bytes.len() as u64).await;
        upload.write(bytes).await;
    }
    Ok(())
}
