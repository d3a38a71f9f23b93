//! Checks the table's key against the source's, whose fields each message's key names.

use weir_storage::message;
use weir_writer::{Message, column_name};

use crate::cdc::delivery::Arrival;
use crate::cdc::header::EventKind;
use crate::cdc::source_table::{Since, SourceTable};
use crate::format::debezium::keyless::key_changes;
use crate::format::debezium::skim::Skimmer;
use crate::names::quoted;
use crate::record::record_error::RecordError;
use crate::record::records::Records;
use crate::setting;
use crate::syntax::message_key::KeyFields;
use crate::target::Rules;

/// Returns the fields of the message key of the first event that has a row, if any has.
pub(crate) fn key_of_first_row(messages: &dyn Records) -> Option<anyhow::Result<Vec<String>>> {
    let has_row = |record: &usize| {
        let header = messages.raw(*record as u64).map(|raw| Skimmer::default().header(raw));
        header.is_some_and(|it| !matches!(it.kind, EventKind::Other | EventKind::Truncate))
    };
    let (record, mut fields) = ((0..messages.count()).find(has_row)?, KeyFields::default());
    fields.read(messages.message_key(record));
    let names = fields.names().map(|names| names.iter().map(|it| column_name(it).into_owned()));
    Some(names.map(Iterator::collect).ok_or_else(|| {
        let problem = message!(
            "the message's key does not name its fields. Give the source's primary key with ",
            setting::KEY,
            "."
        );
        RecordError::new(problem).fatal().of(&messages.location(record))
    }))
}

#[derive(Default)]
pub(super) struct KeyCheck {
    fields: KeyFields,
    /// Whether the fields of the last message's key were found to agree with the table's key.
    is_settled: bool,
}

impl KeyCheck {
    /// Checks the key of the next event, and returns whether it has changed `source`.
    pub(super) fn check(
        &mut self,
        key: Option<&[u8]>,
        arrival: &Arrival,
        source: &mut SourceTable,
        rules: &Rules,
    ) -> Result<bool, Message> {
        self.is_settled &= !self.fields.read(key);
        let Some(names) = self.fields.names().filter(|_| !self.is_settled) else {
            return Ok(false);
        };
        if source.key.as_ref().is_some_and(|key| arrival.is_earlier_than(key.since)) {
            return Ok(false);
        }
        let fields: Vec<_> = names.iter().map(|name| column_name(name).into_owned()).collect();
        let is_in_key = |name: &String| rules.key.iter().any(|it| it.eq_ignore_ascii_case(name));
        let has_changed = source.key.as_ref().is_some_and(|key| key.value != fields);
        if !fields.iter().all(is_in_key) || has_changed && fields.len() != rules.key.len() {
            return Err(disagreement(&fields, rules));
        }
        self.is_settled = true;
        let is_new = has_changed || source.key.is_none();
        if is_new {
            source.key = Some(Since { value: fields, since: arrival.moment });
        }
        Ok(is_new)
    }
}

fn disagreement(fields: &[String], rules: &Rules) -> Message {
    let (theirs, ours) = (fields.join(","), rules.key.join(","));
    let trust = message!(
        "If the table's key is unique too and never changes, pass ",
        setting::TRUST_KEY,
        "."
    );
    let command = setting::alter_command(&rules.location, &key_changes(&theirs, rules));
    match (quoted(&theirs), quoted(&ours)) {
        (_, ours) if fields.is_empty() => message!(
            "the messages no longer have a key, so the source may now have several rows with one \
             {ours}. Give the source table its primary key back. ",
            trust
        ),
        (theirs, _) if rules.key.is_empty() => message!(
            "the message's key is {theirs}, and the table has none. If the source will only ever \
             get inserts, pass ",
            setting::TRUST_KEY,
            ". Otherwise give the table that key:",
            command
        ),
        (theirs, ours) => message!(
            "the message's key is {theirs} and the table's is {ours}, so rows could overwrite each \
             other or be left behind. ",
            trust,
            " Otherwise leave ",
            setting::KEY,
            " out from now on, and give the table the source's key:",
            command
        ),
    }
}
