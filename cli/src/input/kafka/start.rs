//! Finds where a run begins: at the table's position, or where the flags say.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, bail};
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use serde::{Deserialize, Serialize};
use weir_timeline::Storage;
use weir_writer::Positions;

use super::Topic;
use super::client::{ANSWER_TIME, Client, known};
use super::flags::{Offsets, Point, Start};
use super::gap::Checked;
use super::mark::{self, Mark, Marks, TopicId, VERSION};
use super::tombstone::PlainKeys;
use crate::input::WrongCall;

/// What `--start` came to at first. It is kept beside the table, which may get its first commit
/// only in a later run, when `latest` would be past the records in between.
#[derive(Serialize, Deserialize)]
struct Pin {
    v: u32,
    start: String,
    offsets: Offsets,
}

/// What a run stores before any record.
#[derive(Default)]
pub(crate) struct Beginning {
    pub(crate) positions: Positions,
    /// The operator has moved the position, which should not wait for the first interval.
    pub(crate) is_moved: bool,
    /// The topic was created anew or cut back since the table last read it.
    pub(crate) is_new_log: bool,
    /// Some records are read again, but perhaps not the later ones of their keys in other partitions.
    pub(crate) is_rewound_unevenly: bool,
}

impl Topic {
    /// Begins where the `stored` positions say. Blocks until the cluster answers.
    pub(crate) async fn resume(
        &mut self,
        stored: &Positions,
        table: &Storage,
        may_write: bool,
    ) -> Result<Beginning> {
        let before = mark::of_topic(&self.name, stored)?;
        let (mut marks, mut beginning) = (before.clone(), Beginning::default());
        if marks.is_empty() {
            if self.flags.move_to.is_some() {
                bail!(WrongCall(format!(
                    "the table has no position in topic {} to move. Use --start",
                    self.name
                )));
            }
            if let Some(other) = mark::any_topic(stored).filter(|_| self.flags.start.is_none()) {
                bail!(WrongCall(format!(
                    "the table is filled from topic {other}, and has never read {}. To load that \
                     into it too, say from where, such as --start earliest",
                    self.name
                )));
            }
            marks = at(self.first_offsets(table, may_write).await?);
        } else if self.flags.start.is_some() {
            tracing::info!(
                "the table has read this topic, and goes on from its position. --move-to moves that"
            );
        }

        let (id, stored_id) = (self.id()?, TopicId::of_table(&self.name, stored)?);
        let has_other_id = id.is_some() && stored_id.is_some() && id != stored_id;
        let mut doubted: BTreeSet<_> = before.keys().copied().filter(|_| has_other_id).collect();

        // The flag stays in a command that is run again after a crash, and must not move twice.
        let (key, moved) = (format!("kafka:{}", self.name), self.flags.move_to.as_ref());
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
                    before.get(partition).is_some_and(|mark| *offset < mark.offset)
                };
                beginning.is_rewound_unevenly = before.len() > 1
                    && matches!(to.point, Point::Offsets(_) | Point::Group(_))
                    && offsets.iter().any(goes_back);
                marks.extend(at(offsets));
            }
            (beginning.is_moved, beginning.positions) = (true, [(key, note)].into());
        } else if moved.is_some() {
            tracing::info!(
                "this --move-to has been applied. To apply it again, run once without it"
            );
        }

        let Checked { logs, has_moved, is_new_log } = self.close_gaps(&mut marks, &doubted)?;
        beginning.is_moved |= has_moved;
        beginning.is_new_log |= is_new_log;
        let new_id = id.filter(|id| stored_id.as_ref() != Some(id));
        beginning.positions.extend(new_id.map(|id| id.position(&self.name)));
        self.plain_keys = PlainKeys::of_table(&self.name, stored)?;
        let changed = marks.iter().filter(|(partition, mark)| before.get(partition) != Some(mark));
        beginning
            .positions
            .extend(changed.map(|(partition, mark)| mark.position(&self.name, *partition)));
        self.watch.begin(&marks, &logs);
        (self.marks, self.logs) = (marks, logs);
        Ok(beginning)
    }

    async fn first_offsets(&self, table: &Storage, may_write: bool) -> Result<Offsets> {
        let path = format!(".hoodie/.weir/kafka/{}.json", self.name);
        if let Some(bytes) = table.get(&path).await? {
            let pin = serde_json::from_slice::<Pin>(&bytes).ok().filter(|pin| pin.v == VERSION);
            let pin = pin.ok_or_else(|| {
                anyhow!("{} is damaged, or from a later weir", table.absolute(&path))
            })?;
            if self.flags.start.as_ref().is_none_or(|start| start.text == pin.start) {
                return Ok(pin.offsets);
            }
        }
        let logs = self.ask(Client::logs)?;
        let mut offsets: Offsets =
            logs.iter().map(|(partition, log)| (*partition, log.start)).collect();
        let Some(start) = &self.flags.start else { return Ok(offsets) };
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

    /// The offsets of the partitions about which `start` says something.
    fn offsets_of(&self, start: &Start) -> Result<Offsets> {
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
                    Client::new(&settings)?.ask(self.patience(), &self.valve, committed)?;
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
            bail!(WrongCall(format!(
                "{:?} names offset {offset} of partition {partition}, but {problem}",
                start.text
            )));
        }
        Ok(offsets)
    }
}

fn at(offsets: Offsets) -> Marks {
    offsets.into_iter().map(|(partition, offset)| (partition, Mark::at(offset))).collect()
}

fn listed(offsets: &Offsets) -> String {
    offsets
        .iter()
        .map(|(partition, offset)| format!("{partition}:{offset}"))
        .collect::<Vec<_>>()
        .join(",")
}
