//! Watches the end offsets of many topics with one client, so that a quiet table needs none of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::watch;

use crate::config::kafka::Offsets;
use crate::source::kafka::client::{ANSWER_TIME, Client, is_refusal};
use crate::source::kafka::client_pool::ClientPool;
use crate::source::kafka::client_settings::ClientSettings;

const PAUSE: Duration = Duration::from_millis(500);
/// How often the cluster is asked for new topics and partitions.
const LISTING_PAUSE: Duration = Duration::from_secs(5);

/// What a cluster has last answered.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Topics {
    /// The name of every topic, or `None` until the first answer.
    pub(crate) names: Option<BTreeSet<String>>,
    /// The end offsets of the topics that are watched.
    pub(crate) ends: BTreeMap<String, Offsets>,
    /// Why the last request has failed, if it has.
    pub(crate) fault: Option<String>,
    /// Whether the cluster has refused that request, so that waiting does not help.
    is_refused: bool,
}

impl Topics {
    /// Whether a request would only wait.
    pub(crate) fn is_silent(&self) -> bool {
        (self.names.is_none() || self.fault.is_some()) && !self.is_refused
    }
}

/// Its thread ends once this and every receiver are dropped.
#[derive(Clone)]
pub(crate) struct Cluster {
    watched: Arc<Mutex<BTreeSet<String>>>,
    pub(crate) topics: watch::Receiver<Topics>,
    pub(crate) clients: ClientPool,
}

impl Cluster {
    pub(crate) fn start(settings: &ClientSettings) -> Result<Self> {
        let (client, (sender, topics)) =
            (Client::new(settings)?, watch::channel(Topics::default()));
        let cluster = Self { watched: Arc::default(), topics, clients: ClientPool::default() };
        let clients = cluster.clients.clone();
        let mut watcher = Watcher {
            client,
            watched: cluster.watched.clone(),
            partitions: BTreeMap::new(),
            listed: None,
        };
        thread::Builder::new().name("weir-cluster".to_owned()).spawn(move || {
            while !sender.is_closed() {
                let mut topics = sender.borrow().clone();
                watcher.refresh(&mut topics);
                sender.send_if_modified(|known| {
                    *known != topics && {
                        *known = topics;
                        true
                    }
                });
                clients.close_unused();
                thread::sleep(PAUSE);
            }
            watcher.client.settings.health.pass(super::client::HEALTH_CHECK);
        })?;
        Ok(cluster)
    }

    pub(crate) fn watch(&self, topic: &str) {
        self.watched.lock().insert(topic.to_owned());
    }
}

struct Watcher {
    client: Client,
    watched: Arc<Mutex<BTreeSet<String>>>,
    /// The partitions of every topic, and when they were listed.
    partitions: BTreeMap<String, Vec<i32>>,
    listed: Option<Instant>,
}

impl Watcher {
    fn refresh(&mut self, topics: &mut Topics) {
        self.client.serve_events();
        let (listed, mut answer) = (self.listed, self.ask(topics));
        // The request may have named a topic that has been deleted since the listing.
        if answer.is_err() && listed.is_some() && self.listed == listed {
            self.listed = None;
            answer = self.ask(topics);
        }
        let (code, fault) = answer.err().map(|error| self.client.cause_of(&error)).unzip();
        (topics.is_refused, topics.fault) = (code.flatten().is_some_and(is_refusal), fault);
        match &topics.fault {
            None => self.client.note_answer(),
            Some(reason) => {
                self.listed = None;
                self.client.note_silence(reason);
            }
        }
    }

    fn ask(&mut self, topics: &mut Topics) -> KafkaResult<()> {
        if self.listed.is_none_or(|time| time.elapsed() >= LISTING_PAUSE) {
            let metadata = self.client.fetch_metadata(None, ANSWER_TIME)?;
            self.partitions.clear();
            for topic in metadata.topics().iter().filter(|it| it.error().is_none()) {
                // A partition without a leader would hold the answer for all others up.
                let led = topic.partitions().iter().filter(|it| it.leader() >= 0).map(|it| it.id());
                self.partitions.insert(topic.name().to_owned(), led.collect());
            }
            topics.ends.retain(|topic, _| self.partitions.contains_key(topic));
            (topics.names, self.listed) =
                (Some(self.partitions.keys().cloned().collect()), Some(Instant::now()));
        }
        let (mut wanted, watched) = (TopicPartitionList::new(), self.watched.lock().clone());
        for (topic, partitions) in self.partitions.iter().filter(|(it, _)| watched.contains(*it)) {
            partitions
                .iter()
                .try_for_each(|it| wanted.add_partition_offset(topic, *it, Offset::End))?;
        }
        if wanted.count() > 0 {
            for element in self.client.offsets_for_times(wanted, ANSWER_TIME)?.elements() {
                if let (Ok(()), Offset::Offset(end)) = (element.error(), element.offset()) {
                    topics
                        .ends
                        .entry(element.topic().to_owned())
                        .or_default()
                        .insert(element.partition(), end);
                }
            }
        }
        Ok(())
    }
}
