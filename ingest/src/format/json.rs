//! JSON objects, each of which is a row.

use arrow::datatypes::Fields;

use crate::format::infer::inference::Inference;
use crate::format::record_format::{Format, RecordReader, with_delete_marks};
use crate::record::dead_letter::RecordFormat;
use crate::record::record_error::RecordError;
use crate::record::records::Record;
use crate::record::rows::Rows;
use crate::syntax::json_parser::JsonParser;
use crate::target::Rules;

pub(crate) struct Json;

impl Format for Json {
    fn describe(&self) -> RecordFormat {
        RecordFormat::Jsonl
    }

    fn observe(&self, record: Record<'_>, inference: &mut Inference) -> Result<(), RecordError> {
        if inference.skips_bad_records {
            let mut parser = JsonParser::of_record(record.text)?;
            parser.raw().and_then(|_| parser.finish())?;
        }
        let mut parser = JsonParser::of_record(record.text)?;
        inference.observe_object(&mut parser)?;
        parser.finish()
    }

    fn parse(
        &self,
        reader: &mut RecordReader<'_>,
        table: &Fields,
        rules: &Rules,
    ) -> Result<Rows, RecordError> {
        let fields = with_delete_marks(table, rules.deletes_flattened());
        let batch = reader.read(fields, table.len(), |record, builder, context| {
            let mut parser = JsonParser::of_record(record.text)?;
            builder.push_object(&mut parser, true, context)?;
            parser.finish().map(|()| 1)
        })?;
        // A column that is missing from the batch is null, and not unchanged: these records may
        // have been parsed before another one added it.
        Ok(Rows::whole(batch))
    }
}
