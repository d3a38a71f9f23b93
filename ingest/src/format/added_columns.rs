//! Fills the columns that come from a message's key, headers and place, and not from its value.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{Array, ArrayRef, RecordBatch, make_array};
use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit};

use crate::cdc::change_event::Value;
use crate::config::kafka::KafkaColumn;
use crate::format::value::column::StructBuilder;
use crate::format::value::values::ParseContext;
use crate::names::Names;
use crate::record::chunk::Chunk;
use crate::record::record_error::RecordError;
use crate::syntax::json_parser::JsonParser;
use crate::syntax::scalar::TextStyle;
use crate::target::Target;
use crate::workers::Transform;

pub(crate) fn field_of(column: KafkaColumn) -> Field {
    let header =
        vec![Field::new("key", DataType::Utf8, true), Field::new("value", DataType::Binary, true)];
    let data_type = match column {
        KafkaColumn::Key => DataType::Utf8,
        KafkaColumn::Partition => DataType::Int32,
        KafkaColumn::Offset => DataType::Int64,
        KafkaColumn::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        KafkaColumn::Headers => DataType::new_list(DataType::Struct(header.into()), true),
    };
    Field::new(column.name(), data_type, true)
}

pub(crate) fn transform(target: &Arc<Target>, style: TextStyle) -> Transform {
    let target = target.clone();
    Arc::new(move |chunk| fill(chunk, &target, style))
}

fn fill(chunk: &mut Chunk, target: &Target, style: TextStyle) -> Result<()> {
    let (rules, schema, rows) = (&target.rules, chunk.batch.schema(), chunk.batch.num_rows());
    let mut names = Names::of(schema.fields());
    let mut is_wanted = |field: &&FieldRef| {
        let may_be_added = rules.is_part_of_message(field.name())
            || rules.key.contains(field.name()) && !chunk.is_of_events();
        may_be_added
            && names.find(field.name(), 0).is_none_or(|it| chunk.batch.column(it).null_count() > 0)
    };
    let wanted: Vec<_> = target.fields().iter().filter(&mut is_wanted).cloned().collect();
    if wanted.is_empty() || rows == 0 {
        return Ok(());
    }
    let build = |objects: &[Option<String>]| -> Result<Vec<ArrayRef>, RecordError> {
        let (mut builder, mut context) =
            (StructBuilder::new(&wanted)?, ParseContext::new(style, rules.zone, false));
        builder.count_from_1970(&rules.unpacker.epochs, "");
        let mut known = Names::of(&wanted);
        for object in objects {
            let mut members = JsonParser::new(object.as_deref().unwrap_or("{}")).members()?;
            members.retain(|(name, _)| known.find(name, 0).is_some());
            let members = members.into_iter().map(|(name, raw)| (name, Value::Json(raw)));
            builder.push_members(&members.collect(), true, &mut context)?;
        }
        let arrays = builder.finish().map_err(|cause| RecordError::new(cause.to_string()))?;
        Ok(arrays.into_iter().map(make_array).collect())
    };
    let mut objects: Vec<_> = (0..rows).map(|row| chunk.added(row)).collect();
    let added = build(&objects).or_else(|_| {
        // A key that does not fit its column stays null, and the sink then refuses its row.
        objects
            .iter_mut()
            .filter(|it| build(std::slice::from_ref(it)).is_err())
            .for_each(|it| *it = None);
        build(&objects)
    });
    let added =
        added.map_err(|fault| anyhow::anyhow!("{}: {}", chunk.origin(0), fault.reason()))?;

    let (mut fields, mut columns) = (schema.fields().to_vec(), chunk.batch.columns().to_vec());
    for (field, added) in wanted.into_iter().zip(added) {
        match names.find(field.name(), 0) {
            Some(index) if columns[index].data_type() == added.data_type() => {
                columns[index] = zip(&is_not_null(&columns[index])?, &columns[index], &added)?;
            }
            Some(_) => {}
            None => {
                fields.push(field);
                columns.push(added);
            }
        }
    }
    chunk.batch = RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?;
    Ok(())
}
