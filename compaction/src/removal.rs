//! Plans to take one row out of an append-only table.

use arrow::array::AsArray;
use futures::TryStreamExt;
use weir_storage::Result;
use weir_table::{Layout, PAYLOAD, RECORD_KEY, Scratch, SliceReader};
use weir_timeline::{Action, RewritePlan};

use crate::services::Services;

impl Services {
    /// Returns whether `partition` has a row with this record key. If it does, this also tries to
    /// plan a clustering that omits the row. Run the pending plans and call this again, until it
    /// returns false.
    pub async fn plan_removal(&mut self, partition: &str, record_key: &str) -> Result<bool> {
        let (Some(table), busy) = (self.table()?, self.busy().await?) else { return Ok(false) };
        let fields = table.schema.fields_with_meta();
        let layout = Layout::new(fields.iter().filter(|it| it.name() == RECORD_KEY).cloned(), &[]);
        let scratch = Scratch::new(self.settings.disk.clone(), self.settings.memory_bytes / 2);
        let storage = self.meta_client.storage();
        let (reader, mut content) = (SliceReader::new(storage.clone(), layout, scratch, 0), None);
        for slice @ (_, _, files) in self.meta_client.view().slices().filter(|it| it.0 == partition)
        {
            let has_row = reader.snapshot(files.clone()).try_any(async |batch| {
                batch.column(PAYLOAD).as_string::<i32>().iter().any(|key| key == Some(record_key))
            });
            if !has_row.await? {
                continue;
            }
            if files.files().any(|file| busy.contains(&file.path)) {
                return Ok(true);
            }
            content = Some(RewritePlan::removal(storage, slice, record_key));
            break;
        }
        let Some(content) = content else { return Ok(false) };
        self.request(Action::Clustering, content, None).await.map(|_| true)
    }
}
