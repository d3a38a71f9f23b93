//! Debezium's events as Kafka Connect's JSON converter writes them.

use arrow::datatypes::Fields;

use crate::format::change_rows::read_changes;
use crate::format::debezium::sampler::observe_event;
use crate::format::debezium::translator::Translator;
use crate::format::infer::inference::Inference;
use crate::format::record_format::{Format, RecordReader};
use crate::record::dead_letter::RecordFormat;
use crate::record::record_error::RecordError;
use crate::record::records::Record;
use crate::record::rows::Rows;
use crate::target::Rules;

pub(crate) struct DebeziumJson;

impl Format for DebeziumJson {
    fn describe(&self) -> RecordFormat {
        RecordFormat::DebeziumJson
    }

    fn observe(&self, record: Record<'_>, inference: &mut Inference) -> Result<(), RecordError> {
        observe_event(record.text, inference)
    }

    fn parse(
        &self,
        reader: &mut RecordReader<'_>,
        table: &Fields,
        rules: &Rules,
    ) -> Result<Rows, RecordError> {
        let source = rules.mirror.source_table();
        let mut translator = Translator::new(rules, table, &source);
        read_changes(reader, table, rules, |Record { text, index, records }| {
            translator.translate(text, records.message_key(index), records.event(index as u64))
        })
    }
}
