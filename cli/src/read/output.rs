//! The file that `--output` names.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::printer::Format;
use crate::usage::UsageError;

/// Returns the format that a file's extension implies, or `None` if it implies none.
pub(super) fn format_of(path: &Path) -> Result<Option<Format>> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    match extension.as_str() {
        "csv" => Ok(Some(Format::Csv)),
        "parquet" => Ok(Some(Format::Parquet)),
        "jsonl" | "ndjson" | "json" => Ok(Some(Format::Jsonl)),
        "" | "txt" => Ok(None),
        other => Err(UsageError(format!(
            "weir does not write .{other} files. Name a .csv, .jsonl or .parquet file, or give \
             --format"
        ))
        .into()),
    }
}

/// Writes the file with `fill`. A regular file is replaced only once all rows are written.
pub(super) async fn write(path: &Path, fill: impl AsyncFnOnce(&File) -> Result<()>) -> Result<()> {
    let written = async {
        let old = path.symlink_metadata().ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return fill(&File::create(path)?).await;
        }
        let permissions = old.map_or(PermissionsExt::from_mode(0o666), |old| old.permissions());
        let folder = std::path::absolute(path)?.with_file_name("");
        let file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
        fill(file.as_file()).await?;
        file.persist(path)?;
        Ok(())
    };
    written.await.with_context(|| format!("{} was not written", path.display()))
}
