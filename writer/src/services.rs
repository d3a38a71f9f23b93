//! What the table services are told, from the options.

use weir_storage::Result;
use weir_table::Access;
use weir_table::options::{Options, Settings, warn_of_ignored};
use weir_timeline::Retention;

use crate::memory;

/// For a command that runs services and nothing else: their settings, and the retention given.
/// One that only reads takes any table that weir can read.
pub fn offline_settings(
    given: &Options,
    only_reads: bool,
) -> Result<(weir_compaction::Settings, Retention)> {
    let settings = Settings::new(given)?;
    let workers = memory::size_workers(&settings, memory::available_bytes());
    let mut services = weir_compaction::Settings::new(&settings, workers, None);
    if only_reads {
        services.access = Access::Read;
    }
    warn_of_ignored(given);
    Ok((services, settings.retention()))
}
