//! The values that inference shows to the user.

use anyhow::Error;
use weir_storage::message;
use weir_writer::Message;

use crate::names::quoted;
use crate::record::location::Location;
use crate::record::record_error::RecordError;
use crate::syntax::scalar::TextStyle;

/// The state that inference carries from value to value.
#[derive(Clone)]
pub(crate) struct InferContext {
    pub(crate) style: TextStyle,
    pub(crate) location: Location,
    pub(crate) scratch: String,
}

/// A value to show the user.
#[derive(Clone)]
pub(crate) struct Example {
    location: Location,
    shown: String,
}

impl Example {
    pub(crate) fn of(text: &str, context: &InferContext) -> Self {
        Self { location: context.location.clone(), shown: quoted(text) }
    }

    pub(crate) fn message(&self, column: &str, predicate: Message) -> Error {
        let fault = RecordError::new(message!(self.shown.as_str(), " ", predicate));
        fault.within(column).fatal().of(&self.location)
    }
}
