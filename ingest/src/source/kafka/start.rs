//! Finds where a run begins: at the table's position, or where the configuration says.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use serde::{Deserialize, Serialize};
use weir_storage::Storage;
use weir_writer::Positions;

use crate::config::kafka::{Offsets, Point, StartingOffsets, listed};
use crate::error::{bail_usage, log_info};
use crate::names::quoted;
use crate::source::kafka::client::{ANSWER_TIME, Client, known};
use crate::source::kafka::cursor;
use crate::source::kafka::cursor::{Cursor, Cursors, TopicId, VERSION};
use crate::source::kafka::data_loss::Checked;
use crate::source::kafka::streamer;
use crate::source::kafka::topic::Topic;
use crate::{setting, stored};

/// The offsets that `KafkaConfig::start` first resolved to. They are stored beside the table,
/// because its first commit may come only in a later run, when `latest` would skip the records in
/// between.
#[derive(Serialize, Deserialize)]
struct Pin {
    v: u32,
    start: String,
    offsets: Offsets,
}

/// How a run begins, including the positions to store before any record.
#[derive(Default)]
pub(crate) struct Beginning {
    pub(crate) positions: Positions,
    /// Whether the user has moved the position, which is then committed at once.
    pub(crate) is_moved: bool,
    /// Whether the topic was created anew or cut back since the table last read it.
    pub(crate) is_new_log: bool,
    /// Whether some records are read again, but perhaps not the later records for their keys in
    /// other partitions.
    pub(crate) is_rewound_unevenly: bool,
}

/// What a run without stored offsets does with the table's [`Pin`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PinUse {
    Ignore,
    Read,
    ReadAndWrite,
}

impl Topic {
    /// Sets the cursors from the `stored` positions and the configuration. It blocks until the
    /// cluster answers.
    pub(crate) async fn resume(
        &mut self,
        stored: &Positions,
        table: &Storage,
        pin: PinUse,
    ) -> Result<Beginning> {
        let before = cursor::of_topic(&self.name, stored)?;
        let (mut cursors, mut beginning) = (before.clone(), Beginning::default());
        let streamed = streamer::offsets(&self.name, stored);
        if let Some(mut offsets) = streamed.clone() {
            // Other writers can carry an old checkpoint forward.
            offsets.retain(|partition, offset| {
                before.get(partition).is_none_or(|it| it.offset < *offset)
            });
            tracing::info!("Hudi Streamer has read topic {} up to {}", self.name, listed(&offsets));
            cursors.extend(at(offsets));
        }
        if cursors.is_empty() {
            if let Some(other) =
                streamer::checkpoint(stored).filter(|_| self.config.start.is_none())
            {
                bail_usage!(
                    format!(
                        "Hudi Streamer has filled the table up to {}, which is no position in topic {}. To \
                         load that into it too, say from where, such as ",
                        quoted(other),
                        self.name
                    ),
                    setting::START,
                    " earliest"
                );
            }
            if self.config.move_to.is_some() {
                bail_usage!(
                    format!("the table has no position in topic {} to move. Use ", self.name),
                    setting::START
                );
            }
            if let Some(other) =
                cursor::topics(stored).next().filter(|_| self.config.start.is_none())
            {
                bail_usage!(
                    format!(
                        "the table is filled from topic {other}, and has never read {}. To load \
                         that into it too, say from where, such as ",
                        self.name
                    ),
                    setting::START,
                    " earliest"
                );
            }
            cursors = at(self.first_offsets(table, pin).await?);
        } else if self.config.start.is_some() && !self.config.is_repeated {
            log_info!(
                "the table has read this topic, and goes on from its position. ",
                setting::MOVE_TO,
                " moves that"
            );
        }

        let (id, stored_id) = (self.id()?, TopicId::of_table(&self.name, stored)?);
        let has_other_id = id.is_some() && stored_id.is_some() && id != stored_id;
        let mut doubted: BTreeSet<_> = before.keys().copied().filter(|_| has_other_id).collect();

        // `move_to` is still set when a job restarts after a crash, so the move is stored to apply
        // it only once.
        let (key, moved) = (format!("kafka:{}", self.name), self.config.move_to.as_ref());
        crate::stored::check_version(stored, &key, VERSION)?;
        let note =
            moved.map(|to| serde_json::json!({"v": VERSION, "moved_to": to.text}).to_string());
        let note = note.unwrap_or_default();
        if stored.get(&key).map_or("", String::as_str) != note {
            if let Some(to) = moved {
                let offsets = self.offsets_of(to)?;
                tracing::info!("the position moves to {}", listed(&offsets));
                doubted.retain(|partition| !offsets.contains_key(partition));
                beginning.is_new_log = has_other_id;
                let goes_back = |(partition, offset): (_, &i64)| {
                    before.get(partition).is_some_and(|cursor| *offset < cursor.offset)
                };
                beginning.is_rewound_unevenly = before.len() > 1
                    && matches!(to.point, Point::Offsets(_) | Point::Group(_))
                    && offsets.iter().any(goes_back);
                cursors.extend(at(offsets));
            }
            (beginning.is_moved, beginning.positions) = (true, [(key, note)].into());
        } else if moved.is_some() && !self.config.is_repeated {
            log_info!(
                "this ",
                setting::MOVE_TO,
                " has been applied. To apply it again, run once without it"
            );
        }

        let Checked { logs, has_moved, is_new_log } =
            self.check_for_loss(&mut cursors, &doubted)?;
        beginning.is_moved |= has_moved;
        beginning.is_new_log |= is_new_log;
        beginning.positions.extend(streamed.map(|_| streamer::taken_up()));
        let new_id = id.filter(|id| stored_id.as_ref() != Some(id));
        beginning.positions.extend(new_id.map(|id| id.position(&self.name)));
        let changed =
            cursors.iter().filter(|(partition, cursor)| before.get(partition) != Some(cursor));
        beginning
            .positions
            .extend(changed.map(|(partition, cursor)| cursor.position(&self.name, *partition)));
        self.monitor.begin(&cursors, &logs);
        (self.cursors, self.logs) = (cursors, logs);
        Ok(beginning)
    }

    async fn first_offsets(&self, table: &Storage, pin: PinUse) -> Result<Offsets> {
        let path = format!(".hoodie/.weir/kafka/{}.json", self.name);
        let may_write = pin == PinUse::ReadAndWrite;
        if pin != PinUse::Ignore
            && let Some(bytes) = table.get(&path).await?
        {
            let pin: Pin =
                stored::parse(&table.absolute(&path), &String::from_utf8_lossy(&bytes), VERSION)?;
            if self.config.start.as_ref().is_none_or(|start| start.text == pin.start) {
                return Ok(pin.offsets);
            }
        }
        let logs = self.ask(Client::logs)?;
        let mut offsets: Offsets =
            logs.iter().map(|(partition, log)| (*partition, log.start)).collect();
        let Some(start) = &self.config.start else { return Ok(offsets) };
        offsets.extend(self.offsets_of(start)?);
        if may_write && start.point == Point::Earliest {
            table.delete(&[path]).await?;
        } else if may_write {
            let pin = Pin { v: VERSION, start: start.text.clone(), offsets: offsets.clone() };
            table.put(&path, serde_json::to_vec(&pin)?).await?;
        }
        tracing::info!("topic {} is read from {}", self.name, listed(&offsets));
        Ok(offsets)
    }

    /// Resolves `start` to offsets, for the partitions that it covers.
    fn offsets_of(&self, start: &StartingOffsets) -> Result<Offsets> {
        let logs = self.ask(Client::logs)?;
        let each = |offset| logs.keys().map(move |partition| (*partition, offset));
        let ends = logs.iter().map(|(partition, log)| (*partition, log.end));
        let offsets = match &start.point {
            Point::Earliest => {
                return Ok(logs.iter().map(|(partition, log)| (*partition, log.start)).collect());
            }
            Point::Latest => return Ok(ends.collect()),
            Point::Millis(time) => {
                return Ok(ends
                    .chain(self.ask(|client| client.offsets_at(each(Offset::Offset(*time))))?)
                    .collect());
            }
            Point::Offsets(offsets) => offsets.clone(),
            Point::Group(group) => {
                let mut settings = self.client.settings.clone();
                settings.config.set("group.id", group);
                let committed = |member: &Client| {
                    known(
                        &member
                            .committed_offsets(member.list(each(Offset::Invalid))?, ANSWER_TIME)?,
                    )
                };
                let offsets =
                    Client::new(&settings)?.ask(self.patience(), &self.cancellation, committed)?;
                if offsets.is_empty() {
                    bail!(
                        "the group {group:?} has no offsets for topic {}. Check its name",
                        self.name
                    );
                }
                offsets
            }
        };
        for (partition, offset) in &offsets {
            let problem = match logs.get(partition) {
                None => format!(
                    "topic {} has only {} partition(s), which count from 0",
                    self.name,
                    logs.len()
                ),
                Some(log) if (log.start..=log.end).contains(offset) => continue,
                Some(log) => {
                    format!("that partition starts at offset {} and ends at {}", log.start, log.end)
                }
            };
            bail_usage!(format!(
                "{:?} names offset {offset} of partition {partition}, but {problem}",
                start.text
            ));
        }
        Ok(offsets)
    }
}

fn at(offsets: Offsets) -> Cursors {
    offsets.into_iter().map(|(partition, offset)| (partition, Cursor::at(offset))).collect()
}
