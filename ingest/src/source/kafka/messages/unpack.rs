//! Takes a batch's values and keys out of the registry's wire format, and edits them.

use anyhow::Result;
use rayon::prelude::*;

use super::Messages;
use crate::config::kafka::KafkaColumn;
use crate::record::records::{Provenance, Records};
use crate::record::unpacked::{Unpacked, framed};
use crate::source::kafka::parts::MessageParts;
use crate::unpacker::unpack_each;
use weir_writer::is_same_column;

impl Messages {
    /// Prepares the values and the keys for parsing. It blocks while the registry is down.
    pub(crate) fn unpack(&mut self) -> Result<()> {
        let (parts, count) = (self.parts.clone(), self.entries.len());
        let (unpacker, has_events) = (&parts.unpacker, parts.has_events);
        let is_plain = unpacker.registry.is_none() && unpacker.editor.is_none();
        if is_plain && !(0..count).any(|record| self.given(record).and_then(framed).is_some()) {
            return Ok(());
        }
        let is_complete = if has_events { vec![false; count] } else { self.note_schemas()? };
        if is_complete.contains(&false) {
            unpacker.fetch_schemas((0..count).filter_map(|record| self.given(record)))?;
            self.unpacked = unpack_each(count, |record| match self.given(record) {
                Some(value) if !is_complete[record] => self.unpack_value(record, value),
                _ => Ok(Unpacked::Same),
            })?;
        }
        let is_sampled =
            |record| self.first_avro.as_ref().is_some_and(|(first, _)| *first == record);
        // A binary key can look as if it had a schema, so the registry is not asked about unused ones.
        let uses_keys =
            has_events || !unpacker.key().is_empty() || parts.columns.contains(&KafkaColumn::Key);
        // A key's fields also fill a value's nulls and go into dead letters, so none may stay unedited.
        let is_wanted = |it: &usize| !is_complete[*it] || is_sampled(*it) || unpacker.hides();
        let wanted: Vec<_> =
            (0..count).filter(|it| !is_plain && uses_keys && is_wanted(it)).collect();
        let both_keys = |record: &usize| [self.message_key(*record), self.other_key(*record)];
        unpacker.fetch_schemas(wanted.iter().flat_map(both_keys).flatten())?;
        let unpack_keys = |record: &usize| {
            let unpack = |key: Option<&[u8]>| {
                key.map_or(Ok(None), |it| unpacker.message_key(it, has_events))
            };
            Ok([unpack(self.message_key(*record))?, unpack(self.other_key(*record))?])
        };
        let keys: Vec<_> = wanted.par_iter().map(unpack_keys).collect::<Result<_>>()?;
        for (record, [key, other_key]) in wanted.into_iter().zip(keys) {
            key.into_iter().for_each(|key| self.entries[record].key = self.keep(&key));
            other_key.into_iter().for_each(|key| self.entries[record].other_key = self.keep(&key));
        }
        Ok(())
    }

    /// Notes the columns of the messages' schemas. Returns for each message whether it is Avro that needs
    /// nothing of its key, and so is ready as it is.
    fn note_schemas(&mut self) -> Result<Vec<bool>> {
        let (parts, mut last) = (self.parts.clone(), None);
        let mut all = Vec::with_capacity(self.entries.len());
        for record in 0..self.entries.len() {
            let Some((value, (id, _))) = self.given(record).and_then(|it| Some((it, framed(it)?)))
            else {
                all.push(false);
                continue;
            };
            match last {
                Some((known, is_complete)) if known == id => all.push(is_complete),
                _ => {
                    let unpacker = &parts.unpacker;
                    let is_avro = unpacker.is_plain_avro(value)?;
                    let columns = unpacker.columns(value);
                    let has = |key: &String| {
                        columns.iter().flatten().any(|it| is_same_column(it.name(), key))
                    };
                    all.push(
                        is_avro
                            && unpacker.key().iter().all(has)
                            && !parts.columns.contains(&KafkaColumn::Key),
                    );
                    // A Protobuf schema has several types of message.
                    last = is_avro.then_some((id, all[record]));
                    if is_avro && self.first_avro.is_none() {
                        self.first_avro = unpacker.edited_json(value).map(|json| (record, json));
                    }
                    self.declared.extend(columns.filter(|it| self.declared.last() != Some(it)));
                }
            }
        }
        Ok(all)
    }

    fn unpack_value(&self, record: usize, value: &[u8]) -> Result<Unpacked> {
        let MessageParts { unpacker, has_events, columns, .. } = &*self.parts;
        let stores_key = columns.contains(&KafkaColumn::Key) && !has_events;
        let key = self.message_key(record).filter(|_| stores_key);
        if let Some(Err(fault)) = key.map(|key| unpacker.check_stored_key(key, value)) {
            return Ok(Unpacked::Hidden(fault));
        }
        unpacker.value(value, *has_events)
    }
}
