//! Whether a pipeline is making progress, for a host's health check.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The checks that a pipeline fails. Give it to [`Pipeline::health`](crate::Pipeline::health), and
/// keep a clone to ask. A host may add checks of its own.
#[derive(Clone, Debug, Default)]
pub struct Health {
    /// For each check that is in trouble, from when it counts as failed, and why.
    troubles: Arc<Mutex<BTreeMap<&'static str, (Instant, String)>>>,
}

impl Health {
    /// One line for each check that fails, with its reason. A healthy pipeline has none.
    pub fn failures(&self) -> Vec<String> {
        let (troubles, now) = (self.troubles.lock(), Instant::now());
        let failed = troubles.iter().filter(|(_, (from, _))| *from <= now);
        let store = weir_storage::store_outage().map(|reason| format!("store: {reason}"));
        failed.map(|(check, (_, reason))| format!("{check}: {reason}")).chain(store).collect()
    }

    /// Has `check` fail unless it passes within `grace` of its first trouble. Returns whether this
    /// is the first.
    pub fn fail_after(&self, check: &'static str, grace: Duration, reason: String) -> bool {
        let mut troubles = self.troubles.lock();
        let known = troubles.get(check).map(|(from, _)| *from);
        troubles.insert(check, (known.unwrap_or(Instant::now() + grace), reason));
        known.is_none()
    }

    /// Ends the trouble of `check`, and returns whether it had any.
    pub fn pass(&self, check: &'static str) -> bool {
        self.troubles.lock().remove(check).is_some()
    }
}
