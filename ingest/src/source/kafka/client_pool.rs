//! The idle Kafka clients of one cluster, which the tables of a runner take turns with.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::source::kafka::connection::Connection;

/// How many idle clients are kept, and for how long. Each has a few threads and connections.
const IDLE_MAX: usize = 12;
const IDLE_TIME_MAX: Duration = Duration::from_secs(60);

/// The settings in which two clients must agree, for one to stand in for the other.
pub(super) type Settings = BTreeMap<String, String>;

pub(crate) struct ClientPool<C = Connection>(Arc<Mutex<State<C>>>);

struct State<C> {
    /// The oldest comes first.
    idle: Vec<(Settings, Instant, C)>,
    topic_ids: BTreeMap<String, String>,
    /// This rises when a topic has been made anew. Earlier clients may know the old one, and are not kept.
    generation: u64,
}

impl<C> ClientPool<C> {
    /// Returns the newest idle client with these settings, and the generation for [`Self::put`].
    pub(super) fn take(&self, settings: &Settings) -> (Option<C>, u64) {
        let mut state = self.0.lock();
        let found = state.idle.iter().rposition(|(its, ..)| its == settings);
        (found.map(|at| state.idle.remove(at).2), state.generation)
    }

    pub(super) fn put(&self, settings: Settings, client: C, generation: u64) {
        let mut state = self.0.lock();
        if generation == state.generation {
            state.idle.push((settings, Instant::now(), client));
        }
        if state.idle.len() > IDLE_MAX {
            state.idle.remove(0);
        }
    }

    pub(super) fn note_id(&self, topic: &str, id: &str) {
        let mut state = self.0.lock();
        if state.topic_ids.insert(topic.to_owned(), id.to_owned()).is_some_and(|old| old != id) {
            state.generation += 1;
            state.idle.clear();
        }
    }

    pub(super) fn close_unused(&self) {
        self.0.lock().idle.retain(|(_, since, _)| since.elapsed() < IDLE_TIME_MAX);
    }
}

impl<C> Default for ClientPool<C> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(State {
            idle: Vec::new(),
            topic_ids: BTreeMap::new(),
            generation: 0,
        })))
    }
}

impl<C> Clone for ClientPool<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_reused_unless_its_settings_or_a_topic_have_changed() {
        let (pool, plain) = (ClientPool::<i32>::default(), Settings::new());
        let other = Settings::from([("debug".to_owned(), "topic".to_owned())]);
        pool.note_id("orders", "old");
        (0..20).for_each(|client| pool.put(plain.clone(), client, 0));
        assert_eq!([pool.take(&other).0, pool.take(&plain).0], [None, Some(19)]);
        assert_eq!(pool.0.lock().idle.len(), IDLE_MAX - 1);

        pool.note_id("orders", "new");
        pool.put(plain.clone(), 19, 0);
        assert_eq!(pool.take(&plain), (None, 1));
    }
}
