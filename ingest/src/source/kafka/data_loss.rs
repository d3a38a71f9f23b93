//! Checks that the log still has what follows a table's position.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message as _, Offset};
use weir_storage::{error, log_warning, message};
use weir_writer::Message;

use crate::cancellation::check_cancelled;
use crate::config::kafka::{Offsets, listed};
use crate::error::Halt;
use crate::setting;
use crate::source::kafka::client::{ANSWER_TIME, Client, Watermarks};
use crate::source::kafka::cursor::{Cursor, Cursors, LastRecord, TopicId};
use crate::source::kafka::topic::Topic;

const POLL_TIME: Duration = Duration::from_millis(100);

/// The result of [`Topic::check_for_loss`].
pub(crate) struct Checked {
    pub(crate) logs: Watermarks,
    /// Whether a cursor was moved because its loss was accepted.
    pub(crate) has_moved: bool,
    /// Whether the topic was recreated or truncated, so that offsets already read will be reused.
    pub(crate) is_new_log: bool,
}

impl Topic {
    pub(crate) fn id(&self) -> Result<Option<TopicId>> {
        Ok(self.ask(Client::topic_id)?.map(TopicId::new))
    }

    /// Fails with [`Halt`] if records after a cursor are gone, unless that loss is accepted,
    /// which moves the cursor. It also gives new partitions a cursor. The cursors of the `doubted`
    /// partitions come from a topic with a different id.
    pub(crate) fn check_for_loss(
        &self,
        cursors: &mut Cursors,
        doubted: &BTreeSet<i32>,
    ) -> Result<Checked> {
        let began = Instant::now();
        let (logs, is_same) = loop {
            // A runner's table must not keep its turn while it waits.
            if self.client.settings.pool.is_some() && began.elapsed() >= 4 * ANSWER_TIME {
                bail!(error!(
                    Unavailable,
                    "topic {} has records, but fetches return none", self.name
                ));
            }
            let logs = self.ask(Client::logs)?;
            if let Some(is_same) = self.compare_last_records(cursors, &logs)? {
                break (logs, is_same);
            }
        };
        // A copy of the topic on another cluster has another id, but the same records at the same
        // offsets.
        let is_other_topic = !doubted.is_empty() && !is_same.values().any(|is_same| *is_same);
        let mut is_new_log = is_other_topic;
        for partition in logs.keys() {
            cursors.entry(*partition).or_insert(Cursor::at(0));
        }
        let (mut problems, mut offsets, mut has_moved) = (Vec::new(), Offsets::new(), false);
        for (partition, cursor) in cursors.iter_mut() {
            let (offset, log) = (cursor.offset, logs.get(partition).cloned().unwrap_or_default());
            let anew = "so the topic was created anew or cut back";
            let is_replaced = is_same.get(partition) == Some(&false);
            is_new_log |= offset > log.end || is_replaced;
            let problem = if offset > log.end {
                format!(
                    "partition {partition} was read up to offset {offset} and now ends at {}, \
                     {anew}",
                    log.end
                )
            } else if is_replaced {
                format!(
                    "partition {partition} no longer has the record that was read before offset \
                     {offset}, but another, {anew}"
                )
            } else if is_other_topic && doubted.contains(partition) && offset > 0 {
                format!(
                    "partition {partition} was read up to offset {offset} of a topic with \
                     another id, so the topic was created anew"
                )
            } else if offset < log.start {
                format!(
                    "partition {partition} has lost offsets {offset}-{}, which were not read",
                    log.start - 1
                )
            } else {
                continue;
            };
            if self.config.accept_loss.as_ref().and_then(|it| it.0.get(partition)) == Some(&offset)
            {
                log_warning!(
                    "{problem}. As ",
                    setting::ACCEPT_LOSS,
                    format!(" says, it goes on at offset {}", log.start)
                );
                (*cursor, has_moved) = (Cursor::at(log.start), true);
            } else {
                problems.push(problem);
            }
            offsets.insert(*partition, offset);
        }
        if !problems.is_empty() {
            let other_way = if is_other_topic {
                message!(" (or ", setting::MOVE_TO, " earliest)")
            } else {
                Message::default()
            };
            bail!(Halt(message!(
                format!(
                    "topic {}: {}. To go on from the start of what the log has, pass ",
                    self.name,
                    problems.join("; ")
                ),
                setting::ACCEPT_LOSS,
                format!(" {}", listed(&offsets)),
                other_way
            )));
        }
        Ok(Checked { logs, has_moved, is_new_log })
    }

    /// Returns, for each partition that still has a record at the offset last read, whether it is
    /// the same record. Returns `None` if the logs changed meanwhile or the fetch timed out. A
    /// missing record proves nothing, since compaction and retention remove records.
    fn compare_last_records(
        &self,
        cursors: &Cursors,
        logs: &Watermarks,
    ) -> Result<Option<BTreeMap<i32, bool>>> {
        let last = |(partition, cursor): (&i32, &Cursor)| {
            let (last, log) = (cursor.last?, logs.get(partition)?);
            log.contains(&last.offset).then_some((*partition, last))
        };
        let mut left: BTreeMap<_, _> = cursors.iter().filter_map(last).collect();
        let mut is_same = BTreeMap::new();
        if left.is_empty() {
            return Ok(Some(is_same));
        }
        let reader = Client::reader(&self.client.settings)?;
        reader.fetch_from(
            left.iter().map(|(partition, last)| (*partition, Offset::Offset(last.offset))),
        )?;
        let mut heard = Instant::now();
        while !left.is_empty() {
            check_cancelled(&self.cancellation)?;
            let (partition, found) = match reader.poll(POLL_TIME) {
                Some(Ok(message)) => (message.partition(), Some(LastRecord::of(&message))),
                Some(Err(KafkaError::PartitionEOF(partition))) => (partition, None),
                Some(Err(error)) if may_be_loss(&reader, &error)? => return Ok(None),
                _ if heard.elapsed() > 2 * ANSWER_TIME => {
                    self.monitor.note_starving(left.keys().copied());
                    reader.spoil();
                    return Ok(None);
                }
                _ => continue,
            };
            if let Some(last) = left.remove(&partition) {
                heard = Instant::now();
                is_same.extend(
                    found.filter(|it| it.offset == last.offset).map(|it| (partition, it == last)),
                );
                reader.pause(&reader.list([(partition, Offset::Invalid)])?)?;
            }
        }
        Ok(Some(is_same))
    }
}

/// Returns whether `error` means that the log may have lost the records to be read. It is false for
/// errors that the client recovers from. Any other error is returned, as the client may have
/// skipped records.
pub(crate) fn may_be_loss(reader: &Client, error: &KafkaError) -> Result<bool> {
    reader.spoil();
    match error.rdkafka_error_code() {
        Some(
            Code::AutoOffsetReset
            | Code::OffsetOutOfRange
            | Code::LogTruncation
            | Code::UnknownTopicOrPartition
            | Code::UnknownTopic
            | Code::UnknownPartition,
        ) => Ok(true),
        Some(
            Code::BrokerTransportFailure
            | Code::AllBrokersDown
            | Code::Resolve
            | Code::OperationTimedOut
            | Code::RequestTimedOut
            | Code::NetworkException
            | Code::BrokerNotAvailable
            | Code::LeaderNotAvailable
            | Code::NotLeaderForPartition
            | Code::NotCoordinator
            | Code::CoordinatorNotAvailable
            | Code::CoordinatorLoadInProgress
            | Code::GroupAuthorizationFailed
            | Code::Authentication
            | Code::SSL,
        ) => Ok(false),
        _ => Err(reader
            .refusal(&reader.last_error().map_or_else(|| error.to_string(), |(_, reason)| reason))),
    }
}
