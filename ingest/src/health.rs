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
    /// The checks of each table of a runner, by its location.
    tables: Arc<Mutex<BTreeMap<String, Health>>>,
}

impl Health {
    /// Returns one line for each check that fails, with its reason. A healthy pipeline has none.
    pub fn failures(&self) -> Vec<String> {
        let mut all = self.own_failures();
        for (table, health) in self.tables.lock().iter() {
            all.extend(health.own_failures().iter().map(|failure| format!("{table}: {failure}")));
        }
        all.extend(weir_storage::store_outage().map(|reason| format!("store: {reason}")));
        all
    }

    fn own_failures(&self) -> Vec<String> {
        let (troubles, now) = (self.troubles.lock(), Instant::now());
        let failed = troubles.iter().filter(|(_, (from, _))| *from <= now);
        failed.map(|(check, (_, reason))| format!("{check}: {reason}")).collect()
    }

    /// Returns the checks of one table, whose failures are listed here under its name.
    pub(crate) fn of_table(&self, location: &str) -> Self {
        self.tables.lock().entry(location.to_owned()).or_default().clone()
    }

    pub(crate) fn remove_table(&self, location: &str) {
        self.tables.lock().remove(location);
    }

    /// Clears the problems of all checks but one.
    pub(crate) fn pass_all_but(&self, check: &str) {
        self.troubles.lock().retain(|name, _| *name == check);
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
