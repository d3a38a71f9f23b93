//! Whether a pipeline is making progress, for a host's health check.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A pipeline's failing health checks. Pass it to [`Pipeline::health`](crate::Pipeline::health),
/// and keep a clone to query. A host may add checks of its own.
#[derive(Clone, Debug, Default)]
pub struct Health {
    /// For each check with a problem, the time from which it counts as failed, and the reason.
    troubles: Arc<Mutex<BTreeMap<&'static str, (Instant, String)>>>,
}

impl Health {
    /// Returns one line for each check that fails, with its reason. A healthy pipeline has none.
    pub fn failures(&self) -> Vec<String> {
        let (troubles, now) = (self.troubles.lock(), Instant::now());
        let failed = troubles.iter().filter(|(_, (from, _))| *from <= now);
        let store = weir_storage::store_outage().map(|reason| format!("store: {reason}"));
        failed.map(|(check, (_, reason))| format!("{check}: {reason}")).chain(store).collect()
    }

    /// Reports a problem with `check`, which fails unless it passes within `grace` of the first
    /// report. Returns whether this is the first report.
    pub fn fail_after(&self, check: &'static str, grace: Duration, reason: String) -> bool {
        let mut troubles = self.troubles.lock();
        let known = troubles.get(check).map(|(from, _)| *from);
        troubles.insert(check, (known.unwrap_or(Instant::now() + grace), reason));
        known.is_none()
    }

    /// Clears any problem with `check`, and returns whether there was one.
    pub fn pass(&self, check: &'static str) -> bool {
        self.troubles.lock().remove(check).is_some()
    }
}
