//! Tells how far a table's catalog is behind, without a call to it.

use weir_storage::Result;
use weir_timeline::MetaClient;

use super::registration::Registration;
use crate::iceberg::current_metadata;
use crate::sync_record::SyncRecord;
use crate::sync_status::SyncStatus;

/// Returns `None` if the table has no catalog.
pub(crate) async fn status(client: &MetaClient) -> Result<Option<SyncStatus>> {
    let Some(wanted) = Registration::of(client, client.sync_settings())? else { return Ok(None) };
    let record = SyncRecord::load(client.storage()).await?;
    let metadata = current_metadata(client.storage()).await?.filter(|_| wanted.iceberg.is_some());
    let is_current = record.registered == Some(wanted.fingerprint())
        && record.iceberg_version == metadata.map(|(version, _)| version)
        && record.failure.is_none();
    let (since, error) = record.failure.unzip();
    // A process that was killed has recorded no failure, so the last commit is all that is known.
    let since = since.or(client.view().commits().values().max().copied());
    let delay_seconds = (!is_current).then(|| since.map_or(0, |time| client.age(time).as_secs()));
    Ok(Some(SyncStatus { target: wanted.target(), delay_seconds, error }))
}
