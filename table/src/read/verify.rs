//! Checks every byte of a data file against its checksums.

use weir_storage::Result;
use weir_timeline::LiveFile;

use super::SliceReader;
use crate::log::block::{self, BlockType};
use crate::parquet_file::metadata::Footer;
use crate::region::Region;

impl SliceReader {
    /// Fails if a data file does not match its checksums, and returns false if it has none. Unlike
    /// a normal read, this checks all columns.
    pub async fn check_file(&self, file: &LiveFile) -> Result<bool> {
        if !file.is_log() {
            let region = Region::of_file(&self.storage, file).await?;
            return Footer::read(region).await?.region.check_all().await;
        }
        let mut has_checksums = true;
        for block in block::scan(&self.storage, file).await? {
            let content = match block.block_type {
                BlockType::Parquet => Footer::read(block.content).await?.region,
                BlockType::Avro | BlockType::Delete => block.content,
            };
            has_checksums &= content.check_all().await?;
        }
        Ok(has_checksums)
    }
}
