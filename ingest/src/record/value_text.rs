//! Spells one stored value as text.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;

use crate::record::json_lines::json_lines;

/// Returns a single value as the text that a column of its type parses.
pub(crate) fn text_of(value: &ArrayRef) -> Option<String> {
    match value.data_type() {
        DataType::List(_) | DataType::Map(..) | DataType::Struct(_) => {
            let batch = RecordBatch::try_from_iter([("v", value.clone())]).ok()?;
            let row = json_lines(&batch).ok()?;
            Some(serde_json::from_slice::<serde_json::Value>(&row).ok()?["v"].to_string())
        }
        _ => array_value_to_string(value, 0).ok(),
    }
}
