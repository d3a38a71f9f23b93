//! Infers and parses the values in the names of Hive-style folders, in the same way as CSV fields.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, make_array, new_null_array};
use arrow::datatypes::{DataType, FieldRef};
use weir_table::TimeZone;
use weir_writer::Message;

use crate::format::infer::evidence::Evidence;
use crate::format::infer::example::InferContext;
use crate::format::value::column::ColumnBuilder;
use crate::format::value::values::ParseContext;
use crate::read_options::ReadOptions;
use crate::record::location::Location;
use crate::syntax::scalar::{Form, Scalar, TextStyle};

/// Returns the style of folder values. Programs write these names, so numbers have a decimal point,
/// and `month=01` fits a numeric column.
fn style(options: &ReadOptions) -> TextStyle {
    TextStyle { decimal_comma: false, keeps_zeros: false, ..options.text_style(false) }
}

/// Infers a column's type from its folder `values`, each paired with a file to name in errors.
pub(crate) fn folder_type(
    column: &str,
    values: &[(&Arc<str>, &str)],
    options: &ReadOptions,
) -> Result<DataType> {
    let (mut seen, style) = (Evidence::default(), style(options));
    let mut context = InferContext { style, location: Location::default(), scratch: String::new() };
    for &(file, text) in values {
        context.location = Location { input: file.clone(), partition: None, number: 1 };
        seen.observe(Scalar { text, form: Form::QuotedField }, &mut context);
    }
    seen.data_type(column, style)
}

/// Parses `text` into an array of one value, or returns why it does not fit `field`.
pub(crate) fn folder_value(
    field: &FieldRef,
    text: Option<&str>,
    zone: TimeZone,
    options: &ReadOptions,
) -> Result<ArrayRef, Message> {
    let Some(text) = text else { return Ok(new_null_array(field.data_type(), 1)) };
    let mut context = ParseContext::new(style(options), zone, false);
    let mut column = ColumnBuilder::new(field).map_err(|fault| fault.reason())?;
    let value = Scalar { text, form: Form::QuotedField };
    column.push_scalar(value, &mut context).map_err(|fault| fault.reason())?;
    column.finish().map(make_array).map_err(|error| error.to_string().into())
}
