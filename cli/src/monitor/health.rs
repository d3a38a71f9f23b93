//! What `/healthz` answers: each check that fails, with its reason.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

/// For each check, from when it counts as failed, and why.
type Troubles = BTreeMap<&'static str, (Instant, String)>;

fn troubles() -> MutexGuard<'static, Troubles> {
    static TROUBLES: Mutex<Troubles> = Mutex::new(BTreeMap::new());
    TROUBLES.lock()
}

/// Has `check` fail unless it passes within `grace` of its first trouble. Says whether this is that.
pub(crate) fn fail_after(check: &'static str, grace: Duration, reason: String) -> bool {
    let mut troubles = troubles();
    let known = troubles.get(check).map(|(from, _)| *from);
    troubles.insert(check, (known.unwrap_or(Instant::now() + grace), reason));
    known.is_none()
}

/// Says whether `check` was in trouble.
pub(crate) fn pass(check: &'static str) -> bool {
    troubles().remove(check).is_some()
}

pub(super) fn failures() -> Vec<String> {
    let (troubles, now) = (troubles(), Instant::now());
    let failed = troubles.iter().filter(|(_, (from, _))| *from <= now);
    let store = weir_writer::store_outage().map(|reason| format!("store: {reason}"));
    failed.map(|(check, (_, reason))| format!("{check}: {reason}")).chain(store).collect()
}
